"""Files with a CRC-32 for each block. A block is verified the first time that any of it is read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..base.errors import data_error
from ..base.threads import Once
from .checksum import crc32
from .files import File
from .mapped import MappedStore
from .store import Store


@dataclass(frozen=True)
class Region:
    """The part of a file that the checksums cover."""

    file: File
    start: int
    size: int
    checksums: Sequence[int]


def check_block(path: str, place: str, data: np.ndarray, expected: int) -> None:
    if (found := crc32(data)) != expected:
        raise data_error(
            path, place, f"the checksum is {found:08x}, but {expected:08x} was stored. Copy the file again."
        )


class CheckedStore(Store):
    """Verifies the blocks that a range touches before it hands the range out."""

    def __init__(self, regions: Sequence[Region], block: int) -> None:
        super().__init__([region.file for region in regions])
        self._regions, self._block = regions, block
        self._unchecked = MappedStore(self.files)
        self._starts = np.array([region.start for region in regions])
        self._firsts = np.cumsum([0, *(len(region.checksums) for region in regions)])
        self._verified, self._ctimes = Once(int(self._firsts[-1])), [file.ctime for file in self.files]

    def _verify(self, blocks: np.ndarray) -> None:
        for block in blocks.tolist():
            number = int(np.searchsorted(self._firsts, block, "right")) - 1
            region, within = self._regions[number], int(block - self._firsts[number])
            start = region.start + within * self._block
            end = min(start + self._block, region.start + region.size)
            data = self._unchecked.read(number, start, end - start)
            check_block(region.file.path, f"bytes {start:,}..{end - 1:,}", data, region.checksums[within])

    def verify_file(self, number: int) -> None:
        self._verified.ensure(np.arange(self._firsts[number], self._firsts[number + 1]), self._verify, 4)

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
        if (ctimes := [file.ctime for file in self.files]) != self._ctimes:
            self._verified, self._ctimes = Once(int(self._firsts[-1])), ctimes
        if self._verified.left:
            # A little past each range too. In a tar that is where the label and the end marker lie.
            within, last = offsets - self._starts[which], self._firsts[which + 1] - 1
            low, high = (
                np.minimum(self._firsts[which] + at // self._block, last) for at in (within, within + sizes + 4096)
            )
            between = [np.arange(low[member], high[member]) for member in np.flatnonzero(high - low > 1)]
            before = np.maximum(self._firsts[which], self._firsts[which] + (within - 1024) // self._block)
            self._verified.ensure(np.concatenate([before, low, high, *between]), self._verify, 4)
