"""What decides how far we scale to many cores, as far as two can show it: prefetch memory, and the GIL."""

import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numba
import numpy as np
from PIL import Image

from emnist_io import FrameDataset, Loader, open_dataset
from emnist_io import transforms as T
from emnist_io.base.compiling import c_function

from ..harness import Run, alone, drain, epoch_of, megabytes_and_rate, race
from ..recipe_book import RECIPES, TRIVIAL, our_loader
from ..rows import Row, figure, rounded
from ..stores import Stores

_WORKERS = (2, 17, 64)
_STEP = 0.05  # seconds that the training loop takes for a batch, so that the loader gets as far ahead as it may
_INTERVAL = 250_000  # nanoseconds between two probes
_FREE = 6_000  # nanoseconds within which a free GIL is taken
_PROBING = 3  # seconds

_clock_gettime = c_function("clock_gettime", "int32", "int32", "uintp")


def _slow_loop(path: Path, workers: int) -> Run:
    if path.is_dir():
        transform = T.Compose([T.Resize(256), T.CenterCrop(224)])
        loader: Loader[Any] = Loader(
            open_dataset(path, fields="image", transform=transform, cache="none"), 4, num_workers=workers
        )
    else:
        loader = Loader(FrameDataset(path), 16, num_workers=workers)
    loader.dataset[0]

    def run() -> float:
        for _ in loader:
            time.sleep(_STEP)
        return 1

    return run


def _large_jpegs(stores: Stores) -> Path:
    folder = stores.folder / "large-jpegs"
    folder.mkdir()
    Image.open(stores.jpeg_paths()[0]).convert("RGB").resize((6000, 4000)).save(folder / "00.jpg", quality=90)
    for number in range(1, 48):
        (folder / f"{number:02}.jpg").hardlink_to(folder / "00.jpg")
    return folder


def _with_workers(stores: Stores, workers: int) -> Run:
    return epoch_of(our_loader(stores, TRIVIAL, num_workers=workers), len(stores.patches()[1]))


def prefetch_memory(stores: Stores) -> Iterator[Row]:
    counts = np.random.default_rng(0).poisson(0.3, (1, 2048, 1024)).astype(np.int32)
    paths = {
        "frames of 8 MB, in batches of 16": stores.frames("8-mb", counts, 384),
        "JPEGs of 24 megapixels, in batches of 4": _large_jpegs(stores),
    }
    for what, path in paths.items():
        peaks = {f"{n} workers": megabytes_and_rate(partial(_slow_loop, path, n))[0] for n in _WORKERS}
        yield Row({"": what} | {heading: f"{rounded(peak)} MB" for heading, peak in peaks.items()})
    stores.patches()
    rates = race({f"{n} workers": partial(_with_workers, stores, n) for n in _WORKERS})
    yield Row({"": f"the rate of {TRIVIAL}"} | {heading: f"{rounded(rate)}/s" for heading, rate in rates.items()})


@numba.njit(nogil=True)
def _spin_until(nanoseconds: int, now: np.ndarray) -> int:
    while True:
        _clock_gettime(time.CLOCK_MONOTONIC, now.ctypes.data)
        if now[0] * 1_000_000_000 + now[1] >= nanoseconds:
            return int(now[0] * 1_000_000_000 + now[1])


def gil_share(work: Callable[[], object]) -> float:
    """Return the share of its time in which ``work`` holds the GIL.

    Another thread asks for the GIL at regular times. A probe that has to wait counts, as do those that it waits past.
    """
    now = np.zeros(2, np.int64)
    held = 0
    done = threading.Event()
    _spin_until(0, now)

    def keep_working() -> None:
        while not done.is_set():
            work()

    worker = threading.Thread(target=keep_working)
    worker.start()
    probes = _PROBING * 10**9 // _INTERVAL
    probe = 0
    first = time.monotonic_ns() + 10**8
    while probe < probes:
        asked = _spin_until(first + probe * _INTERVAL, now)
        waited = time.monotonic_ns() - asked
        probe = (asked - first) // _INTERVAL + 1
        if waited > _FREE:
            passed = (asked + waited - first) // _INTERVAL + 1 - probe
            held += 1 + passed
            probe += passed
    done.set()
    worker.join()
    return held / probe


def _of_recipe(stores: Stores, name: str) -> float:
    mock.patch("emnist_io.loading.prepared.default_threads", return_value=0).start()  # One thread does all the work.
    loader = our_loader(stores, name) if name in RECIPES else Loader(FrameDataset(stores.pilatus()))
    next(iter(loader))
    return gil_share(partial(drain, loader))


def _of_controls() -> tuple[float, float]:
    return gil_share(partial(sum, range(1000))), gil_share(partial(time.sleep, 0.1))


def gil_shares(stores: Stores) -> Iterator[Row]:
    stores.path("hdf5")
    stores.patches()
    stores.jpeg_folder()
    stores.lines()
    stores.pilatus()
    always, never = alone(_of_controls)
    if always < 0.9 or never > 0.02:
        raise ValueError(f"The probe found {always:.0%} for a Python loop and {never:.0%} for a sleep.")
    for name in (*RECIPES, "Pilatus-sized frames"):
        is_large = name not in RECIPES or RECIPES[name].data == "jpegs"
        yield figure(name, 100 * alone(partial(_of_recipe, stores, name)), "%", most=5 if is_large else 10)
