"""Give several functions the same block copy-on-write, so that one that only reads costs no copy."""

import weakref
from collections import deque

import torch

from ..feeds import Feed, ReaderFeed, Task
from ..loader import Loader
from ..reader import Reader


def lazy_copy(block: torch.Tensor) -> torch.Tensor | None:
    """None where torch cannot make one: the function is not public, and needs host memory that torch allocated."""
    try:
        return torch._lazy_clone(block) if block.is_cpu else None
    except (AttributeError, RuntimeError):
        return None


class _TorchMemoryFeed(ReaderFeed):
    """Lends out lazy copies of its buffers. Refilling one that is still in use therefore harms nobody."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self._free: deque[torch.Tensor] = deque()

    def _buffer(self, size: int) -> torch.Tensor:
        try:
            buffer = self._free.pop()
        except IndexError:
            return torch.empty(size, dtype=torch.uint8)
        return buffer if len(buffer) == size else torch.empty(size, dtype=torch.uint8)

    def produce(self, task: Task) -> list[torch.Tensor]:
        source = self.reader.source
        buffer = self._buffer(len(task.indices) * source.row_bytes)
        self.reader.fill(task.indices, buffer.numpy().view(source.dtype).reshape(-1, *source.shape))
        if (lent := lazy_copy(buffer)) is None:
            lent = buffer
        else:
            weakref.finalize(lent.untyped_storage(), self._free.append, buffer).atexit = False
        return list(self.reader.cast(lent.view(self.reader.stored_dtype).view(-1, *source.shape)).split(task.sizes))


class SharingLoader(Loader):
    def _make_feed(self, reader: Reader | None) -> Feed:
        on_host = reader is not None and reader.source.row_bytes and self._target.type == "cpu"
        return _TorchMemoryFeed(reader) if reader and on_host else super()._make_feed(reader)
