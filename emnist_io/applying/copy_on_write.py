"""Give several functions the same block copy-on-write, so that reading it with torch costs no copy."""

from typing import Any

import torch

from ..datasets.read_step import Load
from ..loading.device.transfer import Transfer
from ..storage.buffers import Loans
from ..table.field import torch_dtype
from ..transforms.engine.step import Batch, Stage


def lazy_copy(block: torch.Tensor) -> torch.Tensor | None:
    """Return a copy-on-write clone of the block, or None if torch cannot make one.

    torch's function for this is not public, and works only on host memory that torch allocated. So callers fall back to
    an ordinary copy.
    """
    if not block.is_cpu:
        return None
    try:
        return torch._lazy_clone(block)
    except (AttributeError, RuntimeError):
        return None


class SharingTransfer(Transfer):
    """A transfer that delivers copy-on-write clones of its buffers. Refilling a buffer never changes such a clone.

    A task must be one block, because cloning a storage again for a later block would move its memory from under NumPy's
    views.
    """

    def __init__(self, threads: int) -> None:
        super().__init__(torch.device("cpu"), False, threads)
        self._loans = Loans(3 * threads + 3)

    @property
    def upload(self) -> list[Stage]:
        return [self._read]

    def _read(self, batch: Any) -> Any:
        if isinstance(batch, Batch):
            for name, values in batch.values.items():
                if isinstance(values, Load):
                    batch.values[name] = self._filled(values)
        return batch

    def _filled(self, load: Load) -> torch.Tensor:
        buffer = self._loans.reclaim()
        if buffer is None or buffer.shape != load.shape:
            buffer = torch.empty(load.shape, dtype=torch_dtype(load.dtype), device="cpu")
        load.fill(buffer.numpy())
        clone = lazy_copy(buffer)
        if clone is None:
            return buffer
        self._loans.lend(buffer, clone.untyped_storage())
        return clone
