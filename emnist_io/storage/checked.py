"""Checksums for stored bytes: one for each block of a file, and one for each row.

A block is verified the first time that any of it is read, which costs little if the file is in memory. From a cold disk
or a network it would multiply what is read, so there the rows' own checksums are used, if the files have them.
"""

import contextvars
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ..base.errors import DataError, data_error
from ..base.threads import Once
from .buffers import as_bytes
from .checksum import crc32, crc32_of_each
from .files import File
from .prefetch_buffer import PrefetchingStore
from .store import Ranges, Store
from .store_choice import open_store

COPY_AGAIN = "Copy the file again."
_STEP_BYTES = 4 << 20  # that a thread verifies before another may take over

_whole_blocks = contextvars.ContextVar("whole_blocks", default=False)


@contextmanager
def in_whole_blocks() -> Iterator[None]:
    """Within the ``with`` block, reads verify whole blocks even on a slow store, and so the bytes between rows too."""
    token = _whole_blocks.set(True)
    try:
        yield
    finally:
        _whole_blocks.reset(token)


def _mismatch(path: str, place: str, actual: int, expected: int, remedy: str = COPY_AGAIN) -> DataError:
    return data_error(path, place, f"the checksum is {actual:08x}, but {expected:08x} was stored. {remedy}")


def check_block(path: str, place: str, data: np.ndarray, expected: int) -> None:
    """Raise ``DataError`` unless ``data`` has the expected CRC-32."""
    actual = crc32(data)
    if actual != expected:
        raise _mismatch(path, place, actual, expected)


def _check_ranges(
    ranges: Ranges, out: np.ndarray, starts: np.ndarray, expected: np.ndarray, seed: int = 0, remedy: str = COPY_AGAIN
) -> None:
    """Verify ranges that have been read into ``out``. At the first mismatch, drop its file from caches and raise."""
    store, which, offsets, sizes, _ = ranges
    actual = crc32_of_each(as_bytes(out), starts, sizes, seed)
    corrupt = np.flatnonzero(actual != expected)
    if corrupt.size:
        index = int(corrupt[0])
        number = int(which[index])
        offset = int(offsets[index])
        size = int(sizes[index])
        store.forget(number)
        place = f"bytes {offset:,}..{offset + size - 1:,}"
        raise _mismatch(store.files[number].path, place, actual[index], expected[index], remedy)


@dataclass(frozen=True)
class RowSums:
    """The CRC-32 of each row of a column.

    If the checksums also cover a header that is not read with the rows, as in .npy members, ``seed`` is the CRC-32 of
    that header.
    """

    values: np.ndarray
    seed: int = 0

    @functools.cached_property
    def _are_valid(self) -> np.ndarray:
        """A mask of the remote rows that have been verified. Verifying blocks would fetch bytes no sample needs."""
        return np.zeros(len(self.values), np.bool_)

    def gather(self, rows: np.ndarray, ranges: Ranges, out: np.ndarray, starts: np.ndarray | None) -> bool:
        """Read and check these rows if their store is slow or remote, and return whether that was done."""
        store = ranges.store.unchecked
        _, which, offsets, sizes, _ = ranges
        is_slow = (isinstance(store, PrefetchingStore) and store.is_holding) or store.is_slow(which, offsets)
        if not (is_slow or store.is_remote) or _whole_blocks.get():
            return False
        store.gather(which, offsets, sizes, out, starts)
        if is_slow or not self._are_valid[rows].all():
            if starts is None:
                starts = np.cumsum(sizes) - sizes
            _check_ranges(Ranges(store, which, offsets, sizes), out, starts, self.values[rows], self.seed)
        if store.is_remote:
            self._are_valid[rows] = True
        return True


@dataclass(frozen=True)
class Region:
    """The part of a file that the checksums cover."""

    file: File
    start: int
    size: int
    checksums: Sequence[int]


class CheckedStore(Store):
    """A store of files with a checksum for each block. A block is verified before any range in it is handed out.

    Each block is verified once, and again after a file's ctime has changed.
    """

    def __init__(self, regions: Sequence[Region], block: int, remedy: str = COPY_AGAIN) -> None:
        super().__init__([region.file for region in regions])
        self._block = block
        self._remedy = remedy
        self._unchecked = open_store(self.files)
        self._starts, self._sizes = np.array([(region.start, region.size) for region in regions], np.int64).T
        self._checksums = np.concatenate([np.array(region.checksums, np.uint32) for region in regions])
        # The blocks of all files are numbered consecutively. This is the number of each file's first block.
        self._firsts = np.cumsum([0, *(len(region.checksums) for region in regions)])
        self._verified = Once(int(self._firsts[-1]))
        self._ctimes = [file.ctime for file in self.files]

    @property
    def unchecked(self) -> Store:
        return self._unchecked

    def _verify(self, blocks: np.ndarray) -> None:
        which = (np.searchsorted(self._firsts, blocks, "right") - 1).astype(np.int32)
        within = (blocks - self._firsts[which]) * self._block
        offsets = self._starts[which] + within
        sizes = np.minimum(self._block, self._sizes[which] - within)
        data = np.empty(sizes.sum(), np.uint8)
        self._unchecked.gather(which, offsets, sizes, data)
        ranges = Ranges(self._unchecked, which, offsets, sizes)
        _check_ranges(ranges, data, np.cumsum(sizes) - sizes, self._checksums[blocks], remedy=self._remedy)

    def verify_file(self, number: int) -> None:
        blocks = np.arange(self._firsts[number], self._firsts[number + 1])
        self._verified.ensure(blocks, self._verify, max(1, 4 * _STEP_BYTES // self._block))

    def _verify_around(self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, step: int) -> None:
        """Verify the blocks that these ranges touch, ``step`` bytes at a time.

        A little before and past each range is included. In a tar that is where the label and the end marker lie.
        """
        if not self._verified.left:
            return
        within = offsets - self._starts[which]
        first_of_file = self._firsts[which]
        last_of_file = self._firsts[which + 1] - 1
        low = np.minimum(first_of_file + within // self._block, last_of_file)
        high = np.minimum(first_of_file + (within + sizes + 4096) // self._block, last_of_file)
        between = [np.arange(low[index], high[index]) for index in np.flatnonzero(high - low > 1)]
        before = np.maximum(first_of_file, first_of_file + (within - 1024) // self._block)
        blocks = np.concatenate([before, low, high, *between])
        self._verified.ensure(blocks, self._verify, max(1, step // self._block))

    def locate(self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Ranges]:
        verify = functools.partial(self._verify_around, which, offsets, sizes, 8 * _STEP_BYTES)
        return [Ranges(self._unchecked, which, offsets, sizes, verify)]

    def gather(
        self,
        which: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        out: np.ndarray,
        starts: np.ndarray | None = None,
    ) -> None:
        self._unchecked.gather(which, offsets, sizes, out, starts)
        # The read comes first, because it is what notices that a file may have been overwritten.
        ctimes = [file.ctime for file in self.files]
        if ctimes != self._ctimes:
            self._verified = Once(int(self._firsts[-1]))
            self._ctimes = ctimes
        self._verify_around(which, offsets, sizes, _STEP_BYTES)
