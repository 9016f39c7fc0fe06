"""The GPU tests, then the GPU cases, with no network: python -m benchmarks.gpu_check [FILE.csv] [--cases CASE ...]"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from emnist_io import convert, open_dataset
from emnist_io.cli.console import format_table, run_command

from . import tables
from .rows import NOT_RUN

SAMPLES = 112_800  # as in EMNIST's balanced split


def _noise(folder: Path) -> Path:
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (SAMPLES, 28, 28), np.uint8)
    labels = random.integers(0, 47, SAMPLES)
    return convert(open_dataset(images, labels=labels), folder / "noise.h5", progress=False)


def _outcome_of(tests: "subprocess.CompletedProcess[str]") -> str:
    if tests.returncode:
        return tables.FAILED
    summary = tests.stdout.splitlines()[-1]
    if "passed" not in summary:
        return NOT_RUN
    return tables.PARTLY_RUN if "skipped" in summary else tables.DONE


def check(cases: Mapping[str, tables.Case], data: Path | None, out: Path) -> int:
    """Run the GPU tests and ``cases``, and return the exit status, which is 0 only if everything has run.

    It needs no installation, and only torch, NumPy, Numba, h5py, Pillow, Lightning and pytest.
    A test or a case that lacks a library is reported as not run.
    """
    root = Path(__file__).resolve().parent.parent
    out.mkdir(parents=True, exist_ok=True)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "pytest", "-q", "-ra", "tests/gpu"]
    tests = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    (out / "gpu-tests.txt").write_text(tests.stdout)
    print(tests.stdout, flush=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("EMNIST_IO_CACHE_DIR", cache)
        outcomes = {"tests": _outcome_of(tests), **tables.run(cases, data or _noise(Path(cache)), out)}
    print(format_table([["", "outcome"], *map(list, outcomes.items())]))
    return 0 if set(outcomes.values()) == {tables.DONE} else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="by default images of noise, which load as fast as any")
    parser.add_argument("--cases", nargs="*", choices=tables.ON_A_GPU, default=tables.ON_A_GPU, help="by default all")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    if not torch.cuda.is_available():
        raise ValueError(f"torch {torch.__version__} finds no CUDA GPU, so there is nothing to check.")
    return check({name: tables.ON_A_GPU[name] for name in args.cases}, args.data, args.out)


if __name__ == "__main__":
    sys.exit(run_command(main))
