"""The GPU check must run where little is installed, and lose no result."""

import json
import os
from pathlib import Path

import made

ABSENT = (
    "braceexpand hdf5plugin hypothesis imagecodecs isal jsonargparse kagglehub matplotlib nvidia pandas "
    "platformdirs polars psutil pyopencl safetensors transformers webdataset"
)
HIDING = f"""if True:
    import importlib.metadata as metadata, sys
    sys.modules.update(dict.fromkeys({ABSENT.split()}))
    find = metadata.distribution  # torchmetrics imports what it finds listed as installed.
    metadata.distribution = lambda name: find("absent" if name in {ABSENT.split()} else name)
"""
SCRIPT = """if True:
    import sys
    from functools import partial
    from pathlib import Path
    import delivering, made
    from benchmarks import gpu_check
    from benchmarks.cases import gpu
    from benchmarks.harness import race
    from benchmarks.rows import against

    assert delivering.delivers_the_truth(made.numbered("b.h5", 20))
    delivering.delivers_every_field(Path(), cache="auto", transform=None)
    list(delivering.augmented(Path()))

    def broken(stores):
        yield against("a row", race({"ours": partial(gpu._plain, stores, "pageable")}, 1), "ours", "ours")
        raise RuntimeError("out of luck")

    gpu_check.SAMPLES = 600
    cases = {"broken": broken, "lacking": lambda stores: [stores.pilatus()]}
    sys.exit(gpu_check.check(cases, None, Path("out").resolve()))
"""


def test_it_runs_with_few_libraries_names_what_it_skips_and_keeps_results_before_a_failure():
    Path("sitecustomize.py").write_text(HIDING)
    paths = os.pathsep.join(map(str, [Path.cwd(), made.ROOT, made.ROOT / "tests"]))
    bare = {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = made.python("-c", SCRIPT, check=False, env=os.environ | bare)
    assert done.returncode == 1 and Path("out/lacking.json").exists(), done.stderr
    broken, lacking = (json.loads(Path(f"out/{name}.json").read_text()) for name in ("broken", "lacking"))
    assert [row["value"] for row in broken["rows"]] == [1] and "luck" in broken["failure"]
    assert "hdf5plugin" in lacking["failure"]
    outcomes = [line.replace("|", " ").split(maxsplit=1) for line in done.stdout.splitlines()[-3:]]
    assert [(name, outcome.strip()) for name, outcome in outcomes] == [
        ("tests", "not run"),
        ("broken", "failed"),
        ("lacking", "not run"),
    ]
    tests = Path("out/gpu-tests.txt").read_text()
    assert "could not import 'hdf5plugin'" in tests and "needs a CUDA GPU" in tests and " error" not in tests
