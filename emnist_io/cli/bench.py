"""``bench``: how should this data be stored and loaded, on this disk?"""

import argparse
import gc
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from ..base import resources
from ..base.choices import BENCH_FORMATS
from ..base.errors import DataError
from ..charts import bar_chart, write_png
from ..conversion import convert
from ..datasets.adapters.queries import pipeline_of, schema_of
from ..datasets.files.open_dataset import open_as_found
from ..storage.atomic import write_json
from ..storage.urls.names import shown
from ..table.cached import is_cached
from . import workloads
from .console import format_table, say
from .loaders import make_loader
from .source import open_images

_EPOCHS = {"first_cold": "first epoch, cold", "first_warm": "first epoch, warm", "later": "later epoch"}


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        return [entry for entry in path.rglob("*") if entry.is_file()]
    return [path]


def _evict(path: Path) -> bool:
    """Ask the kernel to drop the files from its page cache. Returns False if this system cannot."""
    if not hasattr(os, "posix_fadvise"):
        return False
    gc.collect()  # Pages that an earlier dataset still maps would stay.
    for file in _files(path):
        with open(file, "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return True


def _epoch(loader: Any, task: str) -> int:
    """Run one epoch of the task, and return the checksum of its data."""
    total = 0
    for images, labels in loader:
        total += workloads.checksum(images, labels)
        if task == "eigen":
            workloads.eigen_magnitudes(images)
    return total % workloads.CHECKSUM_MODULUS


def _measure(
    path: Path, kind: str, batch_size: int, dtype: torch.dtype, expected: int, args: argparse.Namespace
) -> dict[str, Any]:
    """Return the rate in each of ``_EPOCHS``, for one copy and one loader. Each must give the expected checksum."""
    rates: dict[str, Any] = {}
    loader = None
    for epoch in _EPOCHS:
        if epoch == "first_cold" and not _evict(path):
            rates[epoch] = None
            continue
        start = perf_counter()
        if epoch != "later":
            dataset = open_as_found(path, dtype=dtype, cache=args.cache)
            loader = make_loader(kind, dataset, batch_size, True, 0)
        checksum = _epoch(loader, args.task)
        rates[epoch] = len(dataset) / (perf_counter() - start)
        if checksum != expected:
            raise DataError(
                f"{path.name} through the {kind} loader gave the checksum {checksum}, but the source has {expected}."
            )
    # webdataset reads the shards itself, and never our cache. CSV is parsed only once, so it always counts as cached.
    pipeline = pipeline_of(dataset)
    is_kept = schema_of(dataset).format == "csv" or (pipeline is not None and is_cached(pipeline.table))
    return rates | {"cached": kind != "webdataset" and is_kept}


def _warm_up(path: Path, kind: str, dtype: torch.dtype, args: argparse.Namespace) -> None:
    dataset = open_as_found(path, dtype=dtype, cache=args.cache)
    _epoch(make_loader(kind, dataset, 4, True, 0), args.task)


def _convert_timed(source: Any, dest: Path, name: str) -> tuple[Path, dict[str, Any]]:
    """Write the source in the format ``name``. Returns the copy's path, and its figures for the report."""
    start = perf_counter()
    path = convert(source, dest, progress=False, **BENCH_FORMATS[name])
    seconds = perf_counter() - start
    disk_bytes = sum(file.stat().st_blocks * 512 for file in _files(path))
    return path, {"convert_seconds": seconds, "bytes": disk_bytes}


def _rows(source: Any, dtype: torch.dtype, folder: Path, args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yield a row of the report for each format, loader and batch size that go together."""
    expected = _epoch(make_loader("native", source, 1024, False, 0), "read")
    loaders = list(args.loaders)
    for name in args.formats:
        try:
            # A few samples first, so that compiling and importing are not taken for the format's time.
            first_samples = Subset(source, range(min(8, len(source))))
            trial = convert(first_samples, folder / f"trial-{name}", progress=False, **BENCH_FORMATS[name])
        except DataError as error:
            say(f"Passing over {name}: {error}", file=sys.stderr)
            continue
        path, storage = _convert_timed(source, folder / name, name)
        for kind in list(loaders):
            if kind == "webdataset" and not name.startswith("tar"):
                continue
            try:
                _warm_up(trial, kind, dtype, args)
            except ImportError as error:
                say(f"Passing over {kind}: {error}", file=sys.stderr)
                loaders.remove(kind)
                continue
            for batch_size in args.batch_sizes:
                print(f"Timing {name}, {kind}, batches of {batch_size}", file=sys.stderr)
                rates = _measure(path, kind, batch_size, dtype, expected, args)
                setup = {"format": name, "loader": kind, "batch_size": batch_size}
                yield {**setup, **rates, **storage, "checksum": expected}


def _source(row: dict[str, Any]) -> str:
    return "cache" if row["cached"] else "files"


def _winners(rows: list[dict[str, Any]]) -> Iterator[str]:
    """Yield sentences that name the fastest rows.

    A later epoch from the cache is a copy from memory whatever the format, so cached rows are ranked apart.
    """
    contests = {"first epoch": ("first_warm", rows)}
    for source in ("files", "cache"):
        contests[f"later epochs from the {source}"] = "later", [row for row in rows if _source(row) == source]
    for contest, (epoch, candidates) in contests.items():
        if candidates:
            best = max(candidates, key=lambda row: row[epoch])
            yield f"Fastest {contest}: {best['format']}, {best['loader']} loader, batches of {best['batch_size']}."
    if any(row["cached"] for row in rows):
        yield "Rows from the cache hold only while the data fits there. With --cache none, only CSV is cached."


def _table(rows: list[dict[str, Any]]) -> str:
    lines = [["format", "loader", "later from", "batch", *_EPOCHS.values(), "convert s", "MB"]]
    for row in rows:
        rates = ["-" if row[epoch] is None else f"{row[epoch]:,.0f}" for epoch in _EPOCHS]
        stored = [f"{row['convert_seconds']:.2f}", f"{row['bytes'] / 1e6:.1f}"]
        lines.append([row["format"], row["loader"], _source(row), str(row["batch_size"]), *rates, *stored])
    return format_table(lines, text_columns=3)


def _scratch_folder(requested: str | None, data_path: str) -> Path:
    """Return the folder for the converted copies. By default it is the data's, so that the same disk is timed."""
    if requested:
        return Path(requested)
    beside = os.path.dirname(data_path)
    if os.access(beside, os.W_OK) and os.stat(beside).st_mode & 0o222:
        return Path(beside)
    return Path(resources.cache_folder())


def _chart(rows: list[dict[str, Any]], batch_size: int, title: str) -> Any:
    """Return a bar chart of the rows with this batch size, with a panel for each epoch that was timed."""
    bars = {}
    for row in sorted(rows, key=lambda row: row["cached"]):
        if row["batch_size"] == batch_size:
            prefix = "(cached) " if row["cached"] else ""
            bars[f"{prefix}{row['format']}, {row['loader']}"] = row
    panels = {}
    for epoch, heading in _EPOCHS.items():
        if rows[0][epoch]:
            panels[heading] = {name: row[epoch] for name, row in bars.items()}
    highlighted = [name for name in bars if name.endswith("native")]
    return bar_chart(panels, highlighted, title, "samples/s")


def run(args: argparse.Namespace) -> None:
    """Time copies of the data in each format, print a table, and write bench.json and bench.png."""
    if args.fields or args.masks:
        raise ValueError("bench times images with their labels, so it takes no --fields or --masks.")
    dataset = open_images(args)
    schema = schema_of(dataset)
    dtype = torch.float32
    if schema.images.dtype == np.uint8:
        dtype = torch.uint8
        dataset = open_images(args, dtype=dtype)
    source = Subset(dataset, range(min(args.samples, len(dataset))))

    scratch = _scratch_folder(args.scratch, schema.paths[0])
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".emnist-io-bench-", dir=scratch) as folder:
        rows = list(_rows(source, dtype, Path(folder), args))
    if not rows:
        raise ValueError("None of these formats and loaders go together here. webdataset needs a tar format.")

    out = Path(args.out)
    report = {"path": shown(args.path), "samples": len(source), "task": args.task, "cache": args.cache, "rows": rows}
    write_json(report, out / "bench.json")
    batch_size = max(args.batch_sizes)
    name = os.path.basename(schema.paths[0])
    title = f"{name}: {len(source):,} samples, shuffled batches of {batch_size}, task {args.task}"
    write_png(_chart(rows, batch_size, title), out / "bench.png")

    say(f"Samples/s on {len(source):,} samples, stored in {scratch}. A first epoch includes opening, with a cold or")
    print(f"a warm page cache. All delivered the same data.\n\n{_table(rows)}\n")
    say(*_winners(rows))
    say(f"Wrote {out / 'bench.json'} and {out / 'bench.png'}")
