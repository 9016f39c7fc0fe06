"""Runs a group of benchmarks, and writes their results."""

import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from emnist_io.cli.console import format_table
from emnist_io.storage.atomic import write_json

from .measure import Result, machine
from .stores import Stores

Benchmark = Callable[[Stores], Iterator[Result]]


def _write(name: str, results: list[Result], skipped: list[str], out: Path) -> str:
    rows = [[each.what, each.ours, each.baseline, f"{each.value:,.2f}{each.unit}", each.verdict] for each in results]
    table = format_table([[name, "emnist-io", "baseline", "result", "target"], *rows])
    text = "\n".join([machine(), "", table, "", *(f"Not run, or not in full: {each}" for each in skipped)])
    write_json({"machine": machine(), "results": list(map(asdict, results)), "skipped": skipped}, out / f"{name}.json")
    (out / f"{name}.md").write_text(text + "\n")
    return text


def run_group(name: str, benchmarks: Sequence[Benchmark], source: Path, out: Path) -> bool:
    """Each result is written as it comes, so a later crash loses none. False if a benchmark failed."""
    results: list[Result] = []
    skipped, sound = list[str](), True
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as folder:
        stores = Stores(source.resolve(), Path(folder).resolve())
        for benchmark in benchmarks:
            print(f"Running {name}: {benchmark.__name__}", file=sys.stderr, flush=True)
            os.sync()
            try:
                for result in benchmark(stores):
                    results.append(result)
                    _write(name, results, skipped, out)
            except Exception as error:
                skipped.append(f"{benchmark.__name__} ({type(error).__name__}: {error})")
                if not isinstance(error, ImportError | FileNotFoundError):
                    sound = False
                    traceback.print_exc()
                _write(name, results, skipped, out)
    print(_write(name, results, skipped, out), flush=True)
    return sound
