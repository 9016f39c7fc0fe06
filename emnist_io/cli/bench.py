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
    return [each for each in path.rglob("*") if each.is_file()] if path.is_dir() else [path]


def _evict(path: Path) -> bool:
    """Ask the kernel to drop the files from its page cache."""
    if not hasattr(os, "posix_fadvise"):
        return False
    gc.collect()  # Pages that an earlier dataset still maps would stay.
    for file in _files(path):
        with open(file, "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return True


def _epoch(loader: Any, task: str) -> int:
    total = 0
    for images, labels in loader:
        total += workloads.checksum(images, labels)
        if task == "eigen":
            workloads.eigen_magnitudes(images)
    return total % workloads.CHECKSUM_MODULUS


def _measure(
    path: Path, kind: str, batch_size: int, dtype: torch.dtype, expected: int, args: argparse.Namespace
) -> dict[str, Any]:
    """The rate in each of ``_EPOCHS``, for one copy and one loader. Each epoch must give the expected checksum."""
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
        found = _epoch(loader, args.task)
        rates[epoch] = len(dataset) / (perf_counter() - start)
        if found != expected:
            raise DataError(
                f"{path.name} through the {kind} loader gave the checksum {found}, but the source has {expected}."
            )
    # webdataset reads the shards itself, and never our cache. CSV is parsed only once, so it always counts as cached.
    pipeline = pipeline_of(dataset)
    is_kept = schema_of(dataset).format == "csv" or (pipeline is not None and is_cached(pipeline.table))
    return rates | {"cached": kind != "webdataset" and is_kept}


def _rows(source: Any, dtype: torch.dtype, folder: Path, args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    expected, loaders = _epoch(make_loader("native", source, 1024, False, 0), "read"), list(args.loaders)
    for name in args.formats:
        try:
            # A few samples first, so that compiling and importing are not taken for the format's time.
            trial = convert(
                Subset(source, range(min(8, len(source)))),
                folder / f"trial-{name}",
                progress=False,
                **BENCH_FORMATS[name],
            )
        except DataError as error:
            say(f"Passing over {name}: {error}", file=sys.stderr)
            continue
        start = perf_counter()
        path = convert(source, folder / name, progress=False, **BENCH_FORMATS[name])
        stored = {
            "convert_seconds": perf_counter() - start,
            "bytes": sum(f.stat().st_blocks * 512 for f in _files(path)),
        }
        for kind in [each for each in loaders if each != "webdataset" or name.startswith("tar")]:
            try:
                _epoch(make_loader(kind, open_as_found(trial, dtype=dtype, cache=args.cache), 4, True, 0), args.task)
            except ImportError as error:
                say(f"Passing over {kind}: {error}", file=sys.stderr)
                loaders.remove(kind)
                continue
            for batch_size in args.batch_sizes:
                print(f"Timing {name}, {kind}, batches of {batch_size}", file=sys.stderr)
                rates = _measure(path, kind, batch_size, dtype, expected, args)
                yield {
                    "format": name,
                    "loader": kind,
                    "batch_size": batch_size,
                    **rates,
                    **stored,
                    "checksum": expected,
                }


def _source(row: dict[str, Any]) -> str:
    return "cache" if row["cached"] else "files"


def _winners(rows: list[dict[str, Any]]) -> Iterator[str]:
    """Sentences that name the fastest rows.

    A later epoch from the cache is a copy from memory whatever the format, so cached rows are ranked apart.
    """
    contests = {"first epoch": ("first_warm", rows)}
    for source in ("files", "cache"):
        contests[f"later epochs from the {source}"] = "later", [row for row in rows if _source(row) == source]
    for words, (epoch, some) in contests.items():
        if best := max(some, key=lambda row: row[epoch], default=None):
            yield f"Fastest {words}: {best['format']}, {best['loader']} loader, batches of {best['batch_size']}."
    if any(row["cached"] for row in rows):
        yield "Rows from the cache hold only while the data fits there. With --cache none, only CSV is cached."


def _table(rows: list[dict[str, Any]]) -> str:
    lines = [["format", "loader", "later from", "batch", *_EPOCHS.values(), "convert s", "MB"]]
    for row in rows:
        rates = ["-" if row[epoch] is None else f"{row[epoch]:,.0f}" for epoch in _EPOCHS]
        stored = [f"{row['convert_seconds']:.2f}", f"{row['bytes'] / 1e6:.1f}"]
        lines.append([row["format"], row["loader"], _source(row), str(row["batch_size"]), *rates, *stored])
    return format_table(lines, text_columns=3)


def run(args: argparse.Namespace) -> None:
    if args.fields or args.masks:
        raise ValueError("bench times images with their labels, so it takes no --fields or --masks.")
    dataset = open_images(args)
    schema = schema_of(dataset)
    dtype = torch.uint8 if schema.images.dtype == np.uint8 else torch.float32
    dataset = open_images(args, dtype=dtype) if dtype != torch.float32 else dataset
    source = Subset(dataset, range(min(args.samples, len(dataset))))
    beside = os.path.dirname(schema.paths[0])
    writable = os.access(beside, os.W_OK) and os.stat(beside).st_mode & 0o222
    scratch = Path(args.scratch or (beside if writable else resources.cache_folder()))
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".emnist-io-bench-", dir=scratch) as folder:
        rows = list(_rows(source, dtype, Path(folder), args))
    if not rows:
        raise ValueError("None of these formats and loaders go together here. webdataset needs a tar format.")
    out, size = Path(args.out), max(args.batch_sizes)
    write_json(
        {"path": shown(args.path), "samples": len(source), "task": args.task, "cache": args.cache, "rows": rows},
        out / "bench.json",
    )
    drawn = {
        f"{'(cached) ' * row['cached']}{row['format']}, {row['loader']}": row
        for row in sorted(rows, key=lambda row: row["cached"])
        if row["batch_size"] == size
    }
    panels = {
        title: {name: row[epoch] for name, row in drawn.items()} for epoch, title in _EPOCHS.items() if rows[0][epoch]
    }
    title = (
        f"{os.path.basename(schema.paths[0])}: {len(source):,} samples, shuffled batches of {size}, task {args.task}"
    )
    write_png(
        bar_chart(panels, [name for name in drawn if name.endswith("native")], title, "samples/s"), out / "bench.png"
    )
    say(f"Samples/s on {len(source):,} samples, stored in {scratch}. A first epoch includes opening, with a cold or")
    print(f"a warm page cache. All delivered the same data.\n\n{_table(rows)}\n")
    say(*_winners(rows))
    say(f"Wrote {out / 'bench.json'} and {out / 'bench.png'}")
