"""Each speed and memory target beside its baseline: python -m benchmarks.targets FILE.csv [GROUP ...]"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from emnist_io.cli.console import format_table, run_command
from emnist_io.storage.atomic import write_json

from . import augmenting, fields, frames, functions, loading, saving, scaling, training
from .measure import Result, machine
from .stores import Stores

Benchmark = Callable[[Stores], Iterator[Result]]

GROUPS: dict[str, list[Benchmark]] = {
    "loading": [
        loading.against_the_limit,
        loading.without_mappings,
        loading.against_h5py,
        loading.text,
        loading.png,
        loading.start_up,
    ],
    "fields": [fields.four_fields, fields.combined],
    "transforms": [augmenting.affine, augmenting.normalize, augmenting.python_code, augmenting.cifar],
    "script": [augmenting.script],
    "frames": [frames.against_h5py, frames.against_silx],
    "apply": [functions.stack_sizes, functions.one_read, functions.eigen, functions.against_libertem],
    "saving": [saving.against_peers],
    "scaling": [scaling.tenfold],
    "training": [training.ocr, training.demo, training.profiler_cost],
}


def run_group(name: str, benchmarks: Sequence[Benchmark], source: Path, out: Path) -> None:
    results: list[Result] = []
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as folder:
        stores = Stores(source.resolve(), Path(folder).resolve())
        for benchmark in benchmarks:
            print(f"Running {name}: {benchmark.__name__}", file=sys.stderr, flush=True)
            os.sync()
            try:
                results.extend(benchmark(stores))
            except (ImportError, FileNotFoundError) as error:
                print(f"Not run, or not in full: {benchmark.__name__} ({error})")
    rows = [[each.what, each.ours, each.baseline, f"{each.value:,.2f}{each.unit}", each.verdict] for each in results]
    text = f"{machine()}\n\n{format_table([[name, 'emnist-io', 'baseline', 'result', 'target'], *rows])}\n"
    write_json({"machine": machine(), "results": list(map(asdict, results))}, out / f"{name}.json")
    (out / f"{name}.md").write_text(text)
    print(text, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    if unknown := set(args.groups) - GROUPS.keys():
        parser.error(f"unknown groups: {', '.join(unknown)}")
    args.csv.stat()
    for name in args.groups or GROUPS:
        run_group(name, GROUPS[name], args.csv, args.out)


if __name__ == "__main__":
    sys.exit(run_command(main))
