"""The one list of cases, and how they are run. Each case fills the table of its name in docs/benchmarks.md."""

import json
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

from emnist_io.cli.console import format_table
from emnist_io.storage.atomic import write_json

from .cases import (
    cache,
    cores,
    custom,
    frames,
    gpu,
    headline,
    large,
    own_code,
    photographs,
    reading,
    recipes,
    saving,
    scans,
    training,
)
from .harness import machine
from .rows import NOT_RUN, Row
from .stores import Stores

Case = Callable[[Stores], Iterable[Row]]

DONE = "done"
PARTLY_RUN = "partly run"
FAILED = "failed"

CASES: dict[str, Case] = {
    "headline": headline.against_dataloader,
    "recipes": recipes.against_dataloader,
    "compiling": recipes.first_batches,
    "custom": custom.against_the_unedited_class,
    "own-code": own_code.against_dataloader,
    "cache": cache.against_dataloader,
    "cache-memory": cache.peak_memory,
    "starting": cache.starting,
    "photographs": photographs.against_peers,
    "epochs": training.under_both_loaders,
    "reading": reading.later_epochs,
    "opening": reading.first_epochs,
    "beyond-memory": large.against_peers,
    "disk-and-network": large.against_the_hardware,
    "in-flight": cores.prefetch_memory,
    "gil": cores.gil_shares,
    "memory": large.memory,
    "frames": frames.against_h5py,
    "scans": scans.against_loops,
    "apply": frames.functions,
    "eigenvalues": frames.eigenvalues,
    "saving": saving.against_peers,
    "ocr": training.ocr,
}
ON_A_GPU: dict[str, Case] = {
    "gpu-loading": gpu.loading,
    "gpu-recipes": gpu.recipes,
    "gpu-threads": gpu.threads,
    "gpu-idle": gpu.idle_shares,
    "gpu-epochs": gpu.epochs,
    "gpu-dali": gpu.dali,
    "gpu-frames": gpu.frames,
}


def as_text(rows: list[Row], with_targets: bool = True) -> str:
    """Format the rows as a table. The targets are for whoever changes the code, so the manual leaves them out."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row.cells))
    if not with_targets:
        headings = [heading for heading in headings if heading != "target"]
    return format_table([headings, *([row.cells.get(heading, "") for heading in headings] for row in rows)])


def results_in(out: Path, name: str) -> tuple[str, list[Row]]:
    """Return the machine that a case last ran on, and its rows."""
    saved = json.loads((out / f"{name}.json").read_text())
    if saved["failure"]:
        raise ValueError(f"The case {name} did not run to its end: {saved['failure']}")
    return saved["machine"], [Row(**row) for row in saved["rows"]]


def _run_case(name: str, case: Case, stores: Stores, out: Path) -> str:
    rows: list[Row] = []

    def write(failure: str) -> None:
        write_json({"machine": machine(), "rows": list(map(asdict, rows)), "failure": failure}, out / f"{name}.json")

    os.sync()
    try:
        for row in case(stores):
            rows.append(row)
            write("It was stopped.")
    except Exception as error:
        write(f"{type(error).__name__}: {error}")
        traceback.print_exc()
        return NOT_RUN if isinstance(error, ImportError) else FAILED
    finally:
        print(f"\n{name}\n\n{as_text(rows) if rows else ''}\n", flush=True)
    write("")
    lacks_rows = not rows or any(NOT_RUN in cell for row in rows for cell in row.cells.values())
    return PARTLY_RUN if lacks_rows else DONE


def run(cases: Mapping[str, Case], source: Path, out: Path) -> dict[str, str]:
    """Run the cases, and return how each ended. One that lacks a library is not run.

    Each row is written to ``out`` as it comes.
    """
    out.mkdir(parents=True, exist_ok=True)
    print(machine(), flush=True)
    outcomes = {}
    with tempfile.TemporaryDirectory(dir=out) as folder:
        stores = Stores(source.resolve(), Path(folder).resolve())
        for name, case in cases.items():
            print(f"{time.strftime('%X')} Running {name}", file=sys.stderr, flush=True)
            outcomes[name] = _run_case(name, case, stores, out)
    return outcomes
