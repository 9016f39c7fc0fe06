"""From indices to tensors, for one dataset. Datasets, loaders and ``apply`` all read through this."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ..base import timing
from ..base.threads import ordered_map
from ..codecs.pixels import scale
from ..storage.buffers import FRESH, Buffers
from ..table.column import Column
from ..table.field import torch_dtype

SHARED_BYTES = 32 << 20  # A read this large is shared among threads.


@dataclass(eq=False)
class Reader:
    source: Column  # with its cache, if it has one
    stored: Column  # without
    labels: np.ndarray | None  # None for frames
    dtype: torch.dtype  # of what is delivered
    stored_dtype: torch.dtype  # NumPy has no bfloat16, so a source may hold such values as integers
    scaled: bool = False  # pixels, to be divided by 255
    resident: dict[Any, Any] | None = field(default=None, repr=False)  # by device, with cache="device"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"resident": None if self.resident is None else {}}

    def fill(self, indices: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        """The rows as stored."""
        if not out.size:
            return
        if threads < 2 or out.nbytes < SHARED_BYTES:
            self.source.read(indices, out)
            return
        step = max(1, SHARED_BYTES // 4 // self.source.row_bytes)

        def share(start: int) -> timing.Tally:
            tally = timing.start_tally()
            self.source.read(indices[start : start + step], out[start : start + step])
            return tally

        for tally in ordered_map(share, range(0, len(indices), step), threads):
            timing.count("decoded_bytes", tally["decoded_bytes"])
            timing.count("decode", tally["decode"] / threads)

    def cast(self, stored: torch.Tensor) -> torch.Tensor:
        """On whichever device ``stored`` is, with the same result on each."""
        if not self.scaled:
            return stored.to(self.dtype)
        wide = stored.to(torch.float64 if self.dtype == torch.float64 else torch.float32)
        # With a plain 255, CUDA would multiply by the reciprocal and differ in the last bit.
        return wide.div_(wide.new_full((), 255)).to(self.dtype)

    def images(
        self, indices: np.ndarray, threads: int = 1, buffers: tuple[Buffers, Buffers] = (FRESH, FRESH)
    ) -> np.ndarray | torch.Tensor:
        """As delivered. An array where NumPy has the dtype, because slicing one is much cheaper."""
        rows = buffers[0].empty((len(indices), *self.source.shape), self.source.dtype)
        self.fill(indices, rows, threads)
        if self.scaled and self.dtype == torch.float32:
            out = buffers[1].empty(rows.shape, np.dtype(np.float32))
            scale(rows.reshape(-1), out.reshape(-1))
            return out
        if self.dtype == self.stored_dtype == torch_dtype(rows.dtype):
            return rows
        return self.cast(torch.from_numpy(rows).view(self.stored_dtype))

    def fingerprint(self) -> str:
        """The same for the same samples, wherever and in whichever format they are stored."""
        digest = hashlib.sha256(b"" if self.labels is None else self.labels.astype("<i8").tobytes())
        digest.update(self.source.take(np.arange(self.source.count)[-1:]).tobytes())
        return f"{self.source.count} x {self.source.shape}, {digest.hexdigest()[:16]}"
