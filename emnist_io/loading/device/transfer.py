"""The stages that move a task's values from the thread that reads them to the target device."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...base import timing
from ...base.tensors import as_array
from ...datasets.read_step import Load
from ...storage.buffers import shared_buffers
from ...table.field import torch_dtype
from ...transforms.engine.step import Batch, Stage
from ...transforms.ops.images import Images
from . import cuda as cudas
from .nested import leaves_of, map_tensors, pinned

_ALIGNMENT = 256
_LEAF_TYPES = (Load, Images)  # Each of these is uploaded as one array.


class Transfer:
    """The stages that bring batches to a device. This class serves the CPU, and every device that is not a CUDA GPU.

    The stages are properties, since an object that kept its own methods would be freed only by the garbage collector.
    """

    def __init__(self, device: torch.device, pin: bool, threads: int) -> None:
        self.device = device
        self.memory = shared_buffers(self, 6 * threads + 6)
        self._pins = pin and cudas.can_pin()

    @property
    def upload(self) -> list[Stage]:
        """The stages that come before the steps that can run on the device."""
        return []

    @property
    def closing(self) -> list[Stage]:
        """The stages that receive the finished batches."""
        if self._pins:
            return [self._pin, self._move]
        return [self._move]

    @property
    def first_on_caller(self) -> Stage:
        """The first stage that must run on the caller's thread."""
        return self._move

    def _pin(self, batches: list[Any]) -> Any:
        with timing.stage("copy"):
            return pinned(batches)

    def _move(self, batches: list[Any]) -> Any:
        if self.device.type == "cpu":
            return batches
        with timing.stage("copy"):
            return map_tensors(lambda tensor: tensor.to(self.device), batches)


def _values_of(leaf: Any) -> Any:
    return leaf.pixels if isinstance(leaf, Images) else leaf


def _as_load(leaf: Any) -> Load | None:
    """Return a ``Load`` that writes ``leaf`` into a byte buffer.

    Return None for what such a buffer cannot hold, like a sparse tensor, and for what is on the device already.
    """
    if isinstance(leaf, Load):
        return leaf
    values = _values_of(leaf)
    array = values if isinstance(values, np.ndarray) else as_array(values)
    if array is None:
        return None
    return Load(array.shape, array.dtype, functools.partial(np.copyto, src=array))


@dataclass
class _Sent:
    """An upload that has been started."""

    payload: Any  # a Batch, or a list of finished batches
    tensors: list[torch.Tensor | None]  # for each of its leaves, or None if that was not in the buffer
    size: int  # of the buffer, in bytes
    done: cudas.Event


def _nested(payload: Any) -> Any:
    return payload.values if isinstance(payload, Batch) else payload


class CudaTransfer(Transfer):
    """A transfer that packs a task's arrays into one pinned buffer, and uploads it in one copy on a side stream."""

    def __init__(self, cuda: cudas.Cuda, threads: int) -> None:
        super().__init__(cuda.device, False, threads)
        self.cuda = cuda
        self.staging = cudas.Staging(cuda, threads + 2)

    @property
    def upload(self) -> list[Stage]:
        return [self._send, self._receive]

    @property
    def closing(self) -> list[Stage]:
        return [self._hand_out]

    @property
    def first_on_caller(self) -> Stage:
        return self._receive

    def _send(self, payload: Any) -> _Sent:
        with self.cuda.beside_captures():
            return self._start_upload(payload)

    def _start_upload(self, payload: Any) -> _Sent:
        loads = [_as_load(leaf) for leaf in leaves_of(_nested(payload), _LEAF_TYPES)]
        layout = {}  # for each leaf in the buffer, its load and its byte range
        size = 0
        for number, load in enumerate(loads):
            if load is not None:
                end = size + int(np.prod(load.shape)) * load.dtype.itemsize
                layout[number] = (load, slice(size, end))
                size = -(-end // _ALIGNMENT) * _ALIGNMENT

        def fill(buffer: np.ndarray) -> None:
            for load, byte_range in layout.values():
                load.fill(buffer[byte_range].view(load.dtype).reshape(load.shape))

        uploaded = self.staging.upload(size, fill)
        tensors: list[torch.Tensor | None] = [None] * len(loads)
        for number, (load, byte_range) in layout.items():
            tensor = uploaded[byte_range].view(torch_dtype(load.dtype)).view(load.shape)
            if load.on_arrival:
                tensor = load.on_arrival(tensor)
            tensors[number] = tensor
        return _Sent(payload, tensors, size, self.cuda.record())

    def _receive(self, sent: _Sent) -> Any:
        """Make the caller's stream wait for the upload, and return the payload with its leaves on the device."""
        leaves = [_values_of(leaf) for leaf in leaves_of(_nested(sent.payload), _LEAF_TYPES)]
        made_on_device = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.is_cuda]  # as by DALI
        self.cuda.hand_over(sent.done, [*(tensor for tensor in sent.tensors if tensor is not None), *made_on_device])
        tensors = iter(sent.tensors)

        def arrived(leaf: Any) -> Any:
            tensor = next(tensors)
            if tensor is None:
                tensor = _values_of(leaf).to(self.device)
            elif isinstance(leaf, Load) and leaf.on_receipt:
                tensor = leaf.on_receipt(tensor)
            elif 8 * tensor.nbytes < sent.size:
                # Labels are often kept for a whole epoch. As views they would keep the images' memory with them.
                tensor = tensor.clone()
            else:
                tensor = tensor.data  # Autograd refuses some changes in place to a view.
            if isinstance(leaf, Images):
                return leaf.holding(tensor)
            return tensor

        moved = map_tensors(arrived, _nested(sent.payload), _LEAF_TYPES)
        if not isinstance(sent.payload, Batch):
            return moved
        sent.payload.values = moved
        return sent.payload

    def _hand_out(self, batches: list[Any]) -> Iterator[Any]:
        return self._one_by_one(batches, self.cuda.callers_stream(), self.cuda.record_on_callers())

    def _one_by_one(self, batches: list[Any], assembled_on: Any, done: cudas.Event) -> Iterator[Any]:
        """Yield the batches. If the caller changes streams between two, the new stream must wait for the steps too."""
        for batch in batches:
            if self.cuda.callers_stream() != assembled_on:
                self.cuda.hand_over(done, [leaf for leaf in leaves_of(batch) if isinstance(leaf, torch.Tensor)])
            yield batch


def transfer_to(device: torch.device, pin: bool, threads: int) -> Transfer:
    cuda = cudas.cuda_for(device)
    if cuda is None:
        return Transfer(device, pin, threads)
    return CudaTransfer(cuda, threads)
