"""Sending a batch from a worker process to the loader. Its pixels stay uint8, as they do on the way to a GPU.

The final conversions, such as ``ToTensor`` and ``Normalize``, then run in the main process or on its device.
"""

import functools
import os
import pickle
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import get_worker_info

from ...base.tensors import as_array, as_tensor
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
_MAX_ARRAYS = 16  # of one batch that the shared memory has room for


class _SharedArray(NamedTuple):
    """A reference to an array in a ``SharedBuffer``."""

    row: int
    stamp: int
    shape: tuple[int, ...]
    dtype: np.dtype


class SharedBuffer:
    """Shared memory for the batches on their way from the workers. Unlike torch's per-tensor memory, it is reused."""

    def __init__(self, workers: int, prefetch: int) -> None:
        self._slots = prefetch + 2  # A worker gets its next task just before the loader takes its oldest batch.
        self._memory = SampleCache(workers * self._slots * _MAX_ARRAYS, is_charged=False)
        self._sent = 0

    def put(self, arrays: list[np.ndarray]) -> list[_SharedArray | None]:
        """Store one batch's arrays, in a worker. Return a reference to each, or None for one that found no room."""
        worker: Any = get_worker_info()
        self._sent += 1
        slot = worker.id * self._slots + self._sent % self._slots
        first_row = slot * _MAX_ARRAYS
        stamp = os.getpid() << 40 | self._sent
        references: list[_SharedArray | None] = [None] * len(arrays)
        for number, array in enumerate(arrays[:_MAX_ARRAYS]):
            if self._memory.put_one(first_row + number, stamp, (), array):
                references[number] = _SharedArray(first_row + number, stamp, array.shape, array.dtype)
        return references

    def take(self, reference: _SharedArray, memory: Buffers) -> np.ndarray:
        """Copy an array out into ``memory``, in the main process."""
        out = memory.empty(reference.shape, reference.dtype)
        if not self._memory.read(np.array([reference.row]), np.array([reference.stamp]), out[None])[0]:
            raise RuntimeError("A worker's batch has left the shared memory before it was read.")
        return out


class _SmallTensor(NamedTuple):
    """A small tensor as an array, which is quicker to send."""

    array: np.ndarray


class _LargeArray(NamedTuple):
    """A large array as a tensor, which torch sends in shared memory of its own instead of through the pipe."""

    tensor: torch.Tensor


def _is_large_array(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.nbytes > _SMALL and not values.dtype.hasobject


def _packed(values: Any) -> Any:
    """Wrap each array and tensor so that it goes the quicker way: a small one through the pipe, a large one past it."""
    if isinstance(values, Images):
        values.pixels = _packed(values.pixels)
        values.memory = FRESH
    elif _is_large_array(values):
        return _LargeArray(as_tensor(np.ascontiguousarray(values)))
    elif type(values) is torch.Tensor and values.nbytes <= _SMALL and (array := as_array(values)) is not None:
        return _SmallTensor(array)
    if type(values) in (list, Collated):
        return type(values)(map(_packed, values))
    return values


def _unpacked(values: Any, buffer: SharedBuffer, memory: Buffers) -> Any:
    if isinstance(values, Images):
        values.pixels = _unpacked(values.pixels, buffer, memory)
        values.memory = memory
    if type(values) is _SharedArray:
        return buffer.take(values, memory)
    if type(values) is _LargeArray:
        return values.tensor.numpy()
    if type(values) is _SmallTensor:
        return torch.from_numpy(values.array)
    if type(values) in (list, Collated):
        return type(values)(_unpacked(value, buffer, memory) for value in values)
    return values


@dataclass(frozen=True)
class WorkerBatch:
    """An unfinished batch, as a worker sends it."""

    batch: Batch
    stages: bytes  # the remaining stages, pickled. worker_init_fn may have changed the transform.


def _send(buffer: SharedBuffer, fixed_size_names: list[str], stages: bytes, batch: Batch) -> list[WorkerBatch]:
    """Move the batch's large arrays into shared memory. ``buffer`` can reuse its own only for those of a fixed size."""
    values: dict[str, Any] = dict(batch.values)
    large = {}
    for name in fixed_size_names:
        array = values[name].pixels if isinstance(values[name], Images) else values[name]
        if _is_large_array(array):
            large[name] = array
    references = buffer.put(list(large.values()))
    for name, reference in zip(large, references, strict=True):
        if reference is None:
            continue
        if isinstance(values[name], Images):
            values[name].pixels = reference
        else:
            values[name] = reference
    packed = {name: _packed(value) for name, value in values.items()}
    return [WorkerBatch(Batch(None, batch.indices, None, batch.sizes, values=packed), stages)]


def with_sending(runner: Runner, pipeline: Pipeline, buffer: SharedBuffer) -> Runner:
    """Return a worker's runner, which stops before the device steps and sends the batch. Its tasks are one batch."""
    fixed_size_names = [name for name in pipeline.packer.names if pipeline.fields[name].stacks]
    remaining_stages = pickle.dumps([*pipeline.device_steps, pipeline.packer.batches])
    send = functools.partial(_send, buffer, fixed_size_names, remaining_stages)
    stages = pipeline.stages([send])
    worker_stages = stages[: stages.index(send) + 1]
    return replace(runner, stages=[*worker_stages, *runner.transfer.closing])


_loaded = functools.lru_cache(4)(pickle.loads)


def receive(sent: WorkerBatch, buffer: SharedBuffer, table: Table | None, transfer: Transfer) -> Any:
    """Run the remaining stages on a worker's batch, and return the finished batch."""
    values = {name: _unpacked(value, buffer, transfer.memory) for name, value in sent.batch.values.items()}
    batch = replace(sent.batch, table=table, memory=transfer.memory, values=values)
    (finished,) = run([*transfer.upload, *_loaded(sent.stages), *transfer.closing], batch)
    return finished
