"""Move one block of a tensor's row-major bytes, whatever the tensor's strides and device."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ..formats.saved.header import BLOCK_BYTES
from ..loading.device import cuda as cudas
from ..storage.buffers import Buffers

_INTEGER_OF_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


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
        """Return the block as a view of the tensor's memory, or None unless that is on the host and in order."""
        tensor = self.tensor
        if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_conj() or tensor.is_neg():
            return None
        flat = tensor.as_strided((tensor.numel(),), (1,))
        return flat.view(torch.uint8)[self.offset : self.offset + self.size].numpy()

    def pairs(self, buffer: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield views of the tensor that cover the block, each with its place in the flat bytes ``buffer``."""
        tensor = self.tensor
        width = tensor.element_size()
        if width in _INTEGER_OF_WIDTH and not tensor.is_conj() and not tensor.is_neg():
            # torch cannot copy every dtype with strides, and NaNs keep their bits.
            tensor = tensor.view(_INTEGER_OF_WIDTH[width])
        flat = buffer.view(tensor.dtype)
        start = 0
        for view in _cover(tensor, self.offset // width, (self.offset + self.size) // width):
            yield view, flat[start : start + view.numel()].view(view.shape)
            start += view.numel()


def _cover(tensor: torch.Tensor, start: int, stop: int) -> Iterator[torch.Tensor]:
    """Yield views that hold the elements start..stop, counted in row-major order."""
    if stop - start == tensor.numel():
        yield tensor
        return
    row_size = math.prod(tensor.shape[1:])
    while start < stop:
        first, within = divmod(start, row_size)
        if within or stop - start < row_size:
            end = min(stop, (first + 1) * row_size)
            yield from _cover(tensor[first], within, end - first * row_size)
        else:
            end = stop - stop % row_size
            yield tensor[first : end // row_size]
        start = end


def blocks_of(tensors: dict[str, torch.Tensor]) -> list[Block]:
    """Return the blocks of all tensors, in order. An empty tensor has none."""
    blocks = []
    for name, tensor in tensors.items():
        count = -(-tensor.nbytes // BLOCK_BYTES)
        blocks += [Block(tensor, name, number) for number in range(count)]
    return blocks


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
        """Return the block's bytes on the host. Without ``copy``, they may be the tensor's own memory."""
        if staging := self._staging.get(block.tensor.device):
            with staging.lend(block.size) as pinned, staging.cuda.side():
                for view, flat in block.pairs(pinned):
                    # Left to the copy, torch would conjugate the host buffer before the bytes had arrived.
                    staging.cuda.copy(flat, view.resolve_conj().resolve_neg())
                staging.cuda.record().synchronize()
                data = self._buffer(block)
                data[:] = pinned.numpy()
                return data
        in_place = block.in_place()
        if in_place is not None and not copy:
            return in_place
        data = self._buffer(block)
        if in_place is not None:
            data[:] = in_place
            return data
        for view, flat in block.pairs(torch.from_numpy(data)):
            flat.copy_(view)
        return data

    def put(self, block: Block, fill: Callable[[np.ndarray], None]) -> None:
        """Have ``fill`` write the block's bytes into an array, and bring them into the tensor."""
        if staging := self._staging.get(block.tensor.device):
            with staging.lend(block.size) as pinned, torch.inference_mode(block.tensor.is_inference()):
                fill(pinned.numpy())
                for view, flat in block.pairs(pinned):
                    staging.cuda.copy(view, flat)
            return
        in_place = block.in_place()
        if in_place is not None:
            fill(in_place)
        else:
            data = self._buffer(block)
            fill(data)
            with torch.inference_mode(block.tensor.is_inference()):
                for view, flat in block.pairs(torch.from_numpy(data)):
                    view.copy_(flat)

    def finish(self) -> None:
        """Wait until the copies that ``put`` has started have reached the GPUs."""
        for staging in self._staging.values():
            staging.cuda.record().synchronize()
