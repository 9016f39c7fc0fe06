"""Move one block of a tensor's row-major bytes, whatever the tensor's strides and device."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ..formats.saved.header import BLOCK_BYTES
from ..loading.device import cuda as cudas
from ..storage.buffers import Buffers

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class Block:
    """The ``number``-th run of ``BLOCK_BYTES`` of a tensor, counted in row-major order. Each block has one checksum."""

    tensor: torch.Tensor
    name: str
    number: int

    @property
    def offset(self) -> int:
        return self.number * BLOCK_BYTES

    @property
    def size(self) -> int:
        return min(BLOCK_BYTES, self.tensor.nbytes - self.offset)

    def in_place(self) -> np.ndarray | None:
        """The tensor's own bytes, if they are on the host and in order."""
        tensor = self.tensor
        if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_conj() or tensor.is_neg():
            return None
        flat = tensor.as_strided((tensor.numel(),), (1,))
        return flat.view(torch.uint8)[self.offset : self.offset + self.size].numpy()

    def pairs(self, buffer: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Views of the tensor that cover the block, each with its place in the flat bytes ``buffer``."""
        tensor, width = self.tensor, self.tensor.element_size()
        if width in _BITS and not tensor.is_conj() and not tensor.is_neg():
            tensor = tensor.view(_BITS[width])  # torch cannot copy every dtype with strides, and NaNs keep their bits.
        flat, at = buffer.view(tensor.dtype), 0
        for view in _cover(tensor, self.offset // width, (self.offset + self.size) // width):
            yield view, flat[at : at + view.numel()].view(view.shape)
            at += view.numel()


def _cover(tensor: torch.Tensor, start: int, stop: int) -> Iterator[torch.Tensor]:
    """Views that hold the elements start..stop, counted in row-major order."""
    if stop - start == tensor.numel():
        yield tensor
        return
    row = math.prod(tensor.shape[1:])
    while start < stop:
        first, within = divmod(start, row)
        if within or stop - start < row:
            end = min(stop, (first + 1) * row)
            yield from _cover(tensor[first], within, end - first * row)
        else:
            end = stop - stop % row
            yield tensor[first : end // row]
        start = end


def blocks_of(tensors: dict[str, torch.Tensor]) -> list[Block]:
    return [Block(t, name, number) for name, t in tensors.items() for number in range(-(-t.nbytes // BLOCK_BYTES))]


class Mover:
    """Copies blocks between tensors and host memory. It is thread-safe.

    It holds only a few blocks of memory, which are pinned where a GPU is involved.
    """

    def __init__(self, tensors: dict[str, torch.Tensor], threads: int) -> None:
        self._buffers = Buffers(2 * threads + 3)
        self._staging: dict[torch.device, cudas.Staging] = {}
        for device in {tensor.device for tensor in tensors.values()}:
            if cuda := cudas.cuda_for(device):
                cuda.catch_up()  # The caller's stream may still be computing these tensors.
                self._staging[device] = cudas.Staging(cuda, threads + 2)

    def _buffer(self, block: Block) -> np.ndarray:
        return self._buffers.empty((block.size,), np.dtype(np.uint8))

    def get(self, block: Block, copy: bool = False) -> np.ndarray:
        """The block's bytes on the host. Without ``copy``, they may be the tensor's own memory."""
        if staging := self._staging.get(block.tensor.device):
            with staging.lend(block.size) as pinned, staging.cuda.side():
                for view, flat in block.pairs(pinned):
                    # Left to the copy, torch would conjugate the host buffer before the bytes had arrived.
                    staging.cuda.copy(flat, view.resolve_conj().resolve_neg())
                staging.cuda.record().synchronize()
                data = self._buffer(block)
                data[:] = pinned.numpy()
                return data
        own = block.in_place()
        if own is not None and not copy:
            return own
        data = self._buffer(block)
        if own is not None:
            data[:] = own
            return data
        for view, flat in block.pairs(torch.from_numpy(data)):
            flat.copy_(view)
        return data

    def put(self, block: Block, fill: Callable[[np.ndarray], None]) -> None:
        """Has ``fill`` write the block's bytes into an array, and brings them into the tensor."""
        if staging := self._staging.get(block.tensor.device):
            with staging.lend(block.size) as pinned, torch.inference_mode(block.tensor.is_inference()):
                fill(pinned.numpy())
                for view, flat in block.pairs(pinned):
                    staging.cuda.copy(view, flat)
        elif (own := block.in_place()) is not None:
            fill(own)
        else:
            data = self._buffer(block)
            fill(data)
            with torch.inference_mode(block.tensor.is_inference()):
                for view, flat in block.pairs(torch.from_numpy(data)):
                    view.copy_(flat)

    def finish(self) -> None:
        """Waits until the copies that ``put`` has started have reached the GPUs."""
        for staging in self._staging.values():
            staging.cuda.record().synchronize()
