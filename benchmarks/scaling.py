"""Time and private memory at 1x and 10x the data, with a cache budget far below its size."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from torch.utils.data import Subset

from emnist_io import convert, open_dataset

from .measure import Result
from .stores import WAYS, Stores

BUDGET_MB = 32
_WATCHED = """
import sys, threading, time, torch
def private():
    lines = open("/proc/self/status")
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(("RssAnon", "RssShmem")))
def watch():
    global peak
    while True:
        peak = max(peak, private())
        time.sleep(0.01)
path = sys.argv[1]
{before}
base = peak = private()
threading.Thread(target=watch, daemon=True).start()
{warm}
start = time.perf_counter()
{code}
print(max(peak, private()) - base, time.perf_counter() - start)
"""


def peak_of(code: str, path: Path, before: str = "", warm: str = "") -> tuple[int, float]:
    """Peak private bytes over ``import torch`` and ``before``, and the seconds of ``code``, in a fresh process."""
    script = _WATCHED.format(before=before, warm=warm, code=code)
    environment = os.environ | {"EMNIST_IO_CACHE_MB": str(BUDGET_MB)}
    printed = subprocess.run(
        [sys.executable, "-c", script, path], env=environment, stdout=subprocess.PIPE, check=True
    ).stdout
    return int(printed.split()[0]), float(printed.split()[1])


def _round_trip(source: Path, dest: Path, way: str, count: int) -> tuple[int, float]:
    """Convert to the format, and read one shuffled epoch of it."""
    warm = f"""import emnist_io as e
def trip(source, dest):
    e.convert(source, dest, progress=False, **{WAYS[way]})
    return sum(len(labels) for _, labels in e.Loader(e.open_dataset(dest), 256, "blocks"))
trip(torch.utils.data.Subset(e.open_dataset(path), range(300)), "{dest}/warm")"""
    found = peak_of(f"assert trip(e.open_dataset(path, cache='none'), '{dest}/data') == {count}", source, warm=warm)
    shutil.rmtree(dest)
    return found


def tenfold(stores: Stores) -> Iterator[Result]:
    small, large = stores.path("hdf5"), stores.folder / "tenfold.h5"
    data = open_dataset(small)
    convert(Subset(data, np.tile(np.arange(len(data)), 10).tolist()), large, progress=False)
    for way in ("hdf5", "hdf5-lz4", "csv", "tar-npy", "tar-png", "files-png"):
        _, once = _round_trip(small, stores.folder / "trip", way, len(data))
        peak, tenfold = _round_trip(large, stores.folder / "trip", way, 10 * len(data))
        what = f"{way}: convert and read 10x the data, private memory"
        yield Result(what, f"{tenfold:.1f} s", f"1x the data: {once:.1f} s", peak / 1e6, BUDGET_MB + 300, True, " MB")
