"""Data larger than the page cache: both shuffles against the disk's sequential rate and against threaded pread."""

import os
import random
import shutil
import statistics
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from emnist_io import DataWarning, Loader, convert, open_dataset

from .measure import Result, faster
from .page_cache import disk_bytes, small_page_cache
from .stores import Stores

SIZE = 2 << 30
SHAPES = {"784 B": (1, 28, 28), "12 KB": (3, 64, 64), "150 KB": (3, 224, 224)}
_THREADS = (1, 2, 4, 8, 16, 32, 64)
_SECONDS = 4.0  # of scattered reads, as a whole epoch of them takes minutes

Figures = dict[str, float]


def made(dest: Path, shape: tuple[int, ...], format: str, size: int = SIZE) -> Path:
    """At least ``size`` bytes of noise, with 47 classes in no order."""
    row, generator = int(np.prod(shape)), np.random.default_rng(0)
    stored = row if format == "hdf5" else -(-(row + 128) // 512) * 512 + 3 * 512  # with tar's headers and the label
    pixels = generator.integers(0, 256, ((64 << 20) // row, *shape), np.uint8)
    some = open_dataset(pixels, labels=generator.integers(0, 47, len(pixels)), dtype=torch.uint8)
    rows: Any = np.arange(-(-size // stored)) % len(some)
    path = dest if dest.exists() else convert(Subset(some, rows), dest, format=format, progress=False)
    os.sync()  # Pages that have yet to be written cannot be dropped.
    return path


def files_of(path: Path) -> list[Path]:
    return sorted(path.glob("*.tar")) if path.is_dir() else [path]


def _sequential(path: Path) -> Figures:
    buffer, start, total = bytearray(4 << 20), perf_counter(), 0
    for each in files_of(path):
        with each.open("rb", buffering=0) as file:
            while size := file.readinto(buffer):
                total += size
    return {"rate": total / (perf_counter() - start)}


def _pread(path: Path, row: int, threads: int, seconds: float) -> Figures:
    """It only reads: it makes no batches and checks nothing."""

    def read(end: float) -> int:
        count = 0
        while perf_counter() < end:
            descriptor, size = random.choice(opened)
            os.pread(descriptor, row, random.randrange(size // row) * row)
            count += 1
        return count

    with ExitStack() as stack, ThreadPoolExecutor(threads) as pool:
        opened = [(stack.enter_context(each.open("rb")).fileno(), each.stat().st_size) for each in files_of(path)]
        start = perf_counter()
        return {"rate": sum(pool.map(read, [start + seconds] * threads)) / (perf_counter() - start)}


def _ours(path: Path, shuffle: bool | str, seconds: float = np.inf) -> Figures:
    """The rate includes the wait for the first batch. "first" and "disk" also include opening the files."""
    before, began = disk_bytes(), perf_counter()
    data = open_dataset(path, dtype=torch.uint8)
    loader, count, first, start = Loader(data, 256, shuffle, seed=random.getrandbits(30)), 0, 0.0, perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        for _, labels in loader:
            count, first = count + len(labels), first or perf_counter() - began
            if perf_counter() > start + seconds:
                break
    end = perf_counter()
    return {"rate": count / (end - start), "count": count, "first": first, "disk": (disk_bytes() - before) / count}


def _in_turns(path: Path, runs: dict[Any, Callable[[], Figures]], repeats: int = 3) -> dict[Any, Figures]:
    found: dict[Any, list[Figures]] = {name: [] for name in runs}
    for _ in range(repeats):
        for name, run in runs.items():
            with small_page_cache(files_of(path)):
                found[name].append(run())
    return {name: {key: statistics.median(x[key] for x in each) for key in each[0]} for name, each in found.items()}


def blocks(path: Path, name: str) -> Iterator[Result]:
    found = _in_turns(path, {"disk": partial(_sequential, path), "ours": partial(_ours, path, "blocks")}, 5)
    ours = found["ours"]
    stored = sum(each.stat().st_size for each in files_of(path)) / ours["count"]
    rates = ours["rate"] * stored / 1e6, found["disk"]["rate"] / 1e6
    yield faster(f"{name}, blocks", *rates, "sequential read", 0.6, " MB/s")
    yield Result(f"{name}, blocks: disk bytes for each stored byte", "", "", ours["disk"] / stored, 1.3, True)
    yield Result(f"{name}, blocks: first batch", "", "", ours["first"], 2, True, " s")


def scattered(path: Path, name: str, row: int) -> Iterator[Result]:
    tried = _in_turns(path, {threads: partial(_pread, path, row, threads, 0.7) for threads in _THREADS}, 1)
    best = max(tried, key=lambda threads: tried[threads]["rate"])
    runs = {"pread": partial(_pread, path, row, best, _SECONDS), "ours": partial(_ours, path, True, _SECONDS)}
    found = _in_turns(path, {**runs})
    yield faster(f"{name}, shuffle=True", found["ours"]["rate"], found["pread"]["rate"], f"pread, {best} threads", 1)
    target = 8 if row < 4096 else None
    yield Result(f"{name}, shuffle=True: disk bytes for each byte", "", "", found["ours"]["disk"] / row, target, True)


def cold_disk(stores: Stores) -> Iterator[Result]:
    for format in ("hdf5", "tar"):
        for size, shape in SHAPES.items():
            (folder := stores.folder / "cold").mkdir()
            path = made(folder / "data", shape, format)
            yield from blocks(path, f"{format}, {size}")
            yield from scattered(path, f"{format}, {size}", int(np.prod(shape)))
            shutil.rmtree(folder)


def leaving(stores: Stores) -> Iterator[Result]:
    path = made(stores.folder / "leaving.h5", SHAPES["784 B"], "hdf5")
    for shuffle in (True, "blocks"):
        waits = []
        for seed in range(5):
            with small_page_cache([path]), warnings.catch_warnings():
                warnings.simplefilter("ignore", DataWarning)
                batches: Any = iter(Loader(open_dataset(path), 256, shuffle, seed=seed))
                for _ in range(1 + 40 * seed):
                    next(batches)
                start = perf_counter()
                batches.close()
                waits.append(perf_counter() - start)
        yield Result(f"leaving a loop with shuffle={shuffle}, the longest of 5", "", "", max(waits), unit=" s")
    path.unlink()
