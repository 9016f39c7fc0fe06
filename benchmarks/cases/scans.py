"""Scans: a ring detector, and a dark and gain correction, against plain h5py loops and LiberTEM."""

import functools
import multiprocessing
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from emnist_io import FrameDataset, apply, per_mask, per_stack

from ..harness import CORES, Run, Start, race, with_each
from ..rows import Row, against
from ..stores import Stores

Function = Callable[[np.ndarray], np.ndarray]
EXECUTORS = ("inline", "dask")


@functools.cache
def _ring() -> np.ndarray:
    radius = np.hypot(*(np.indices((128, 128)) - 64))
    return ((radius >= 20) & (radius <= 50)).astype(np.float32)


def _detect(stack: np.ndarray) -> np.ndarray:
    return np.asarray(stack.reshape(-1, 128 * 128).astype(np.float32) @ _ring().reshape(-1))


@functools.cache
def _dark_and_gain() -> np.ndarray:
    return np.random.default_rng(1).random((2, 1024, 1024), np.float32)


def _correct(stack: np.ndarray) -> np.ndarray:
    dark, gain = _dark_and_gain()
    return np.asarray(((stack - dark) * gain).sum((-2, -1)))


def _loop(path: Path, function: Function, by_rows: bool) -> np.ndarray:
    import hdf5plugin  # noqa: F401

    with h5py.File(path) as file:
        array = file["data"]
        scan_dims = 1 if by_rows else 2
        return np.ravel([function(array[index]) for index in np.ndindex(array.shape[:scan_dims])])


def _checked(compute: Callable[[], Any], path: Path, function: Function) -> Run:
    """Check ``compute`` on two frames, and return its run. A whole loop would leave the allocator in another state."""
    import hdf5plugin  # noqa: F401

    with h5py.File(path) as file:
        first = np.ravel([function(frame) for frame in file["data"][0, :2]])
    np.testing.assert_allclose(np.ravel(compute())[:2], first, rtol=1e-3)
    return lambda: np.size(compute())


def _plain(path: Path, function: Function, by_rows: bool) -> Run:
    return _checked(partial(_loop, path, function, by_rows), path, function)


def _ours(path: Path, function: Function, thread_safe: bool) -> Run:
    functions = {"result": per_stack(function, numpy=True, thread_safe=thread_safe)}
    return _checked(
        lambda: apply(FrameDataset(path, frame_dims=2), functions, progress=False)["result"].numpy(), path, function
    )


def _masked(path: Path) -> Run:
    functions = {"result": per_mask(_ring())}
    return _checked(
        lambda: apply(FrameDataset(path, frame_dims=2), functions, progress=False)["result"].numpy(), path, _detect
    )


def libertem_context(executor: str) -> Any:
    from libertem.api import Context

    multiprocessing.set_start_method("spawn", force=True)  # as Dask starts its workers
    options = {"cpus": CORES, "gpus": 0} if executor == "dask" else {}
    context = Context.make_with(executor, **options)
    Finalize(None, context.close, exitpriority=100)  # A process of multiprocessing runs no atexit handlers.
    return context


def _libertem(path: Path, executor: str) -> Run:
    context = libertem_context(executor)
    analysis = context.create_mask_analysis([_ring], context.load("hdf5", path=str(path), ds_path="data"))
    return _checked(lambda: context.run(analysis).mask_0.raw_data, path, _detect)


def _race(path: Path, function: Function, **extra: list[Start]) -> dict[str, float]:
    ours = {"default": partial(_ours, path, function, False), "thread-safe": partial(_ours, path, function, True)}
    return race({**ours, "a plain h5py loop": with_each(_plain, (True, False), path, function), **extra})


def against_loops(stores: Stores) -> Iterator[Row]:
    path = stores.scan((128, 192), 128)
    rates = _race(path, _detect, LiberTEM=with_each(_libertem, EXECUTORS, path), per_mask=[partial(_masked, path)])
    yield against("ring detector, `per_mask`", rates, "per_mask", "a plain h5py loop", 1.8)
    yield against("ring detector, `per_mask`", rates, "per_mask", "LiberTEM", 1.5)
    yield against("ring detector, custom function", rates, "default", "a plain h5py loop")
    yield against("ring detector, custom function, `thread_safe=True`", rates, "thread-safe", "a plain h5py loop")
    rates = _race(stores.scan((8, 16), 1024), _correct)
    yield against("dark and gain", rates, "default", "a plain h5py loop", 1.5)
    yield against("dark and gain, `thread_safe=True`", rates, "thread-safe", "a plain h5py loop", 1.5)
