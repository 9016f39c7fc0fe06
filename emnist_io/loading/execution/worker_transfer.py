"""How a batch gets from a worker process to the loader: with its pixels still bytes, as they cross to a GPU.

The closing conversions, such as ``ToTensor`` and ``Normalize``, then run in the main process or on its device.
"""

import functools
import itertools
import os
import pickle
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import get_worker_info

from ...base.tensors import as_array
from ...datasets.packing import Collated
from ...datasets.pipeline import Pipeline
from ...storage.buffers import FRESH, Buffers
from ...storage.sample_cache import SampleCache
from ...table.table import Table
from ...transforms.engine.step import Batch, run
from ...transforms.ops.images import Images
from ..device.transfer import Transfer
from .runners import Runner

_SMALL = 1 << 16  # bytes that go through torch's pipe at once. Sending any tensor takes a millisecond.
_MOST_ARRAYS = 16  # of one batch that the dock has places for


class _Docked(NamedTuple):
    row: int
    stamp: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Dock:
    """Shared memory for the batches that are under way. Unlike torch's for each tensor, it is used again."""

    def __init__(self, workers: int, prefetch: int) -> None:
        self._slots = prefetch + 2  # A worker gets its next task just before the loader takes its oldest batch.
        self._memory = SampleCache(workers * self._slots * _MOST_ARRAYS, is_charged=False)
        self._sent = 0

    def put(self, arrays: list[np.ndarray]) -> list[_Docked | None]:
        """In a worker, for one batch. None stands for an array that has found no place."""
        worker: Any = get_worker_info()
        self._sent += 1
        first = (worker.id * self._slots + self._sent % self._slots) * _MOST_ARRAYS
        stamp = os.getpid() << 40 | self._sent
        docked: list[_Docked | None] = [None] * len(arrays)
        for number, array in enumerate(arrays[:_MOST_ARRAYS]):
            if self._memory.put_one(first + number, stamp, (), array):
                docked[number] = _Docked(first + number, stamp, array.shape, array.dtype)
        return docked

    def take(self, docked: _Docked, memory: Buffers) -> np.ndarray:
        out = memory.empty(docked.shape, docked.dtype)
        if not self._memory.read(np.array([docked.row]), np.array([docked.stamp]), out[None])[0]:
            raise RuntimeError("A worker's batch has left the shared memory before it was read.")
        return out


class _SmallTensor(NamedTuple):
    array: np.ndarray


def _packed(values: Any) -> Any:
    if isinstance(values, Images):
        values.gather()
        values.memory = FRESH
    elif type(values) is torch.Tensor and values.nbytes <= _SMALL and (array := as_array(values)) is not None:
        return _SmallTensor(array)
    return type(values)(map(_packed, values)) if type(values) in (list, Collated) else values


def _unpacked(values: Any) -> Any:
    if type(values) is _SmallTensor:
        return torch.from_numpy(values.array)
    return type(values)(map(_unpacked, values)) if type(values) in (list, Collated) else values


@dataclass(frozen=True)
class Shipped:
    batch: Batch
    docked: dict[str, _Docked]  # the pixels of those of its fields that are in the dock
    stages: bytes  # those that are left, pickled. worker_init_fn may have changed the transform.


def _ship(dock: Dock, of_one_size: list[str], stages: bytes, batch: Batch) -> list[Shipped]:
    values = {name: _packed(value) for name, value in batch.values.items()}
    pixels = {name: values[name].pixels for name in of_one_size if isinstance(values[name], Images)}
    large = {name: array for name, array in pixels.items() if isinstance(array, np.ndarray) and array.nbytes > _SMALL}
    places = dock.put(list(large.values()))
    docked = dict(itertools.compress(zip(large, places, strict=True), places))
    for name in docked:
        values[name] = values[name].holding(large[name][:0])
    return [Shipped(Batch(None, batch.indices, None, batch.sizes, values=values), docked, stages)]  # type: ignore[arg-type]


def with_shipping(runner: Runner, pipeline: Pipeline, dock: Dock) -> Runner:
    """A worker's runner, whose tasks are one batch each."""
    of_one_size = [name for name in pipeline.packer.names if pipeline.fields[name].stacks]
    left = pickle.dumps([*pipeline.device_steps, pipeline.packer.batches])
    ship = functools.partial(_ship, dock, of_one_size, left)
    stages = pipeline.stages([ship])
    return replace(runner, stages=[*stages[: stages.index(ship) + 1], *runner.transfer.closing])


_loaded = functools.lru_cache(4)(pickle.loads)


def received(shipped: Shipped, dock: Dock, table: Table | None, transfer: Transfer) -> Any:
    """The finished batch."""
    values = {name: _unpacked(value) for name, value in shipped.batch.values.items()}
    for name, docked in shipped.docked.items():
        values[name].pixels = dock.take(docked, transfer.memory)
        values[name].memory = transfer.memory
    batch = replace(shipped.batch, table=table, memory=transfer.memory, values=values)
    (finished,) = run([*transfer.upload, *_loaded(shipped.stages), *transfer.closing], batch)
    return finished
