"""Give several functions the same block copy-on-write, so that reading it with torch costs no copy."""

import torch

from ..loading.feeds import Feed, ReaderFeed, Task
from ..loading.loader import Loader
from ..plans.plan import Reader
from ..storage.buffers import Loans


def lazy_copy(block: torch.Tensor) -> torch.Tensor | None:
    """None where torch cannot make one: the function is not public, and needs host memory that torch allocated."""
    try:
        return torch._lazy_clone(block) if block.is_cpu else None
    except (AttributeError, RuntimeError):
        return None


class _TorchMemoryFeed(ReaderFeed):
    """Lends out lazy copies of its buffers. Refilling one that is still in use therefore harms nobody."""

    def __init__(self, reader: Reader, threads: int) -> None:
        super().__init__(reader)
        # A storage for each block. Sharing it again for a later block would move it from under NumPy's views.
        self.task_rows = 1
        self._loans = Loans(3 * threads + 3)

    def produce(self, task: Task) -> list[torch.Tensor]:
        source, buffer = self.reader.source, self._loans.reclaim()
        if buffer is None or len(buffer) != len(task.indices) * source.row_bytes:
            buffer = torch.empty(len(task.indices) * source.row_bytes, dtype=torch.uint8)
        self.reader.fill(task.indices, buffer.numpy().view(source.dtype).reshape(-1, *source.shape))
        if (lent := lazy_copy(buffer)) is None:
            lent = buffer
        else:
            self._loans.lend(buffer, lent.untyped_storage())
        return [self.reader.cast(lent.view(self.reader.stored_dtype).view(-1, *source.shape))]


class SharingLoader(Loader):
    def _make_feed(self, reader: Reader | None) -> Feed:
        on_host = reader is not None and reader.source.row_bytes and self._target.type == "cpu"
        return _TorchMemoryFeed(reader, self.num_workers) if reader and on_host else super()._make_feed(reader)
