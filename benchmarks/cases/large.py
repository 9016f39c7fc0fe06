"""Data that is larger than the page cache, or behind HTTP, and the memory that many samples take."""

import multiprocessing
import os
import random
import shutil
import time
import urllib.request
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from emnist_io import DataWarning, Loader, open_dataset
from emnist_io.loading.sampling.block_sizes import WINDOW_MB

from ..harness import CORES, Run, Start, drain, megabytes_and_rate, race, with_each
from ..page_cache import small_page_cache
from ..peers import readers
from ..rows import Row, against, figure, ranking
from ..servers import Proxy, nginx
from ..stores import Stores
from . import reading

_SIZE = 2 << 30
_SHAPE = (3, 64, 64)
_ROW = 3 * 64 * 64
_SECONDS = 3.0  # for which a slow epoch is timed. It must read more than the page cache holds.
_DELAY = 0.03  # seconds that the proxy adds to each request
_CACHE_MB = 32
_MANY = 27_000_000
_LABELS = 1_000_000


@contextmanager
def _noise(stores: Stores, shape: tuple[int, ...] = _SHAPE, size: int = _SIZE) -> Iterator[Stores]:
    """Yield separate ``Stores`` of noise, which are deleted afterwards."""
    path = stores.noise("noise", shape, size)
    try:
        yield Stores(path, path.parent)
    finally:
        shutil.rmtree(path.parent)


def _cold(stores: Stores) -> AbstractContextManager[None]:
    warnings.simplefilter("ignore", DataWarning)
    os.sync()  # Pages that have yet to be written cannot be dropped.
    return small_page_cache([path for path in stores.folder.rglob("*") if path.stat().st_size >= 1 << 20])


def against_peers(stores: Stores) -> list[Row]:
    ways = {
        'emnist-io, HDF5, "blocks"': (partial(reading.ours, "hdf5", shuffle="blocks"), (0,)),
        'emnist-io, tar of npy, "blocks"': (partial(reading.ours, "tar-npy", shuffle="blocks"), (0,)),
        "emnist-io, HDF5, full shuffle": (partial(reading.ours, "hdf5"), (0,)),
        "FFCV, quasi-random": (partial(readers.ffcv, fits=False), (CORES,)),
        **reading.PEERS,
    }
    with _noise(stores) as large:
        cold = partial(_cold, large)
        contenders = {
            name: with_each(reading.later_epoch, workers, reader, large, _SECONDS, cold)
            for name, (reader, workers) in ways.items()
        }
        return ranking(race(contenders, 3), "samples a second")


def _sequential(stores: Stores) -> Run:
    def run() -> float:
        buffer = bytearray(4 << 20)
        with _cold(stores), stores.path("hdf5").open("rb", buffering=0) as file:
            return sum(iter(lambda: file.readinto(buffer), 0)) / _ROW

    return run


def _pread(stores: Stores, threads: int) -> Run:
    """Return a run of random reads. It makes no batches and checks nothing."""
    descriptor = os.open(stores.path("hdf5"), os.O_RDONLY)
    pool = ThreadPoolExecutor(threads)

    def read(end: float) -> int:
        count = 0
        while time.perf_counter() < end:
            count += len(os.pread(descriptor, _ROW, random.randrange(_SIZE // _ROW) * _ROW)) // _ROW
        return count

    def run() -> float:
        with _cold(stores):
            return sum(pool.map(read, [time.perf_counter() + _SECONDS] * threads))

    return run


def _proxy(upstream: int, pipe: Any) -> None:
    with Proxy(upstream, _DELAY) as proxy:
        pipe.send(proxy.url)
        pipe.recv()


@contextmanager
def _served(folder: Path) -> Iterator[str]:
    """Serve the folder, and yield its URL. The proxy has a process of its own."""
    with nginx(folder) as port:
        pipe, child_pipe = multiprocessing.Pipe()
        process = multiprocessing.get_context("forkserver").Process(target=_proxy, args=(port, child_pipe))
        process.start()
        try:
            yield pipe.recv()
        finally:
            process.kill()


def _over_http(url: str, cache: Path, how: str) -> Run:
    os.environ |= {"EMNIST_IO_CACHE_DIR": str(cache), "no_proxy": "127.0.0.1"}

    def run() -> float:
        shutil.rmtree(cache, ignore_errors=True)
        cache.mkdir()
        if how == "download":
            with urllib.request.urlopen(url) as answer, (cache / "copy").open("wb") as file:
                shutil.copyfileobj(answer, file, 1 << 20)
        else:
            drain(Loader(open_dataset(url, dtype=torch.uint8), reading.BATCH, "blocks"))
        return _SIZE / _ROW

    return run


def against_the_hardware(stores: Stores) -> Iterator[Row]:
    """Yield ratios only, since our own rates on the disk are in the table against the peers."""
    with _noise(stores) as large:

        def ours(shuffle: bool | str) -> Start:
            reader = partial(reading.ours, "hdf5", shuffle=shuffle)
            return partial(reading.later_epoch, reader, large, _SECONDS, partial(_cold, large), 0)

        contenders: dict[str, Start | list[Start]] = {
            "blocks": ours("blocks"),
            "full": ours(True),
            "one sequential read": partial(_sequential, large),
            "threads that call `pread`": with_each(_pread, (8, 32), large),
        }
        rates = race(contenders, 3)
        with _served(large.folder) as url:
            ways = {"http": "loader", "a plain download": "download"}
            rates |= race(
                {name: partial(_over_http, f"{url}/hdf5", large.folder / how, how) for name, how in ways.items()}, 3
            )
    for row in (
        against('a cold disk, `"blocks"`', rates, "blocks", "one sequential read", 0.6),
        against("a cold disk, `shuffle=True`", rates, "full", "threads that call `pread`", 1),
        against("HTTP, first epoch", rates, "http", "a plain download", 0.7),
    ):
        yield Row({heading: cell for heading, cell in row.cells.items() if heading != "emnist-io"}, row.value)


def _cold_epoch(stores: Stores) -> Run:
    os.environ["EMNIST_IO_CACHE_MB"] = str(_CACHE_MB)

    def run() -> float:
        with _cold(stores):
            drain(Loader(open_dataset(stores.path("hdf5"), dtype=torch.uint8), reading.BATCH, "blocks"))
        return 1

    return run


def _opening(folder: Path, labels: Any) -> Run:
    return lambda: len(open_dataset(folder, labels=labels, fields=("label", "__key__"))) // _LABELS


def _labeled_folder(stores: Stores) -> tuple[Path, Path]:
    """Return a folder of empty files, since no image is read, and a table that names them in a shuffled order."""
    folder = stores.folder / "million"
    table = stores.folder / "million.csv"
    names = [f"{number // 1000:03}/{number:07}.png" for number in range(_LABELS)]
    for name in names[::1000]:
        (folder / name).parent.mkdir(parents=True)
    for name in names:
        os.mknod(f"{folder}/{name}")
    order = np.random.default_rng(0).permutation(_LABELS).tolist()
    table.write_text("file,label,age\n" + "".join(f"{names[n]},class{n % 1000},{n % 90}\n" for n in order))
    return folder, table


def memory(stores: Stores) -> Iterator[Row]:
    for count in (_MANY // 10, _MANY):
        with _noise(stores, (1, 28, 28), 784 * count) as large:
            megabytes, _ = megabytes_and_rate(partial(_cold_epoch, large))
        yield figure(f"an epoch of {count:,} rows of 28 x 28", megabytes, " MB", most=_CACHE_MB + WINDOW_MB + 300)
    folder, table = _labeled_folder(stores)
    bare_megabytes, bare_rate = megabytes_and_rate(partial(_opening, folder, "none"))
    megabytes, rate = megabytes_and_rate(partial(_opening, folder, table))
    yield figure(
        f"what a table of {_LABELS:,} labels adds to opening: memory", megabytes - bare_megabytes, " MB", most=400
    )
    yield figure("the same: time", 1 / rate - 1 / bare_rate, " s", most=5)
