"""The contract of a store, and the portable one, which uses positional reads."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from ..base.compiling import c_function, kernel
from ..base.errors import DataError, data_error
from .buffers import as_bytes
from .files import File

_pread = c_function("pread", "int64", "int32", "uintp", "int64", "int64")


class Store(ABC):
    """Reads many byte ranges of many files in one call. It is thread-safe and picklable.

    It holds no descriptor between calls, so ``ulimit -n`` does not bound the number of files. A file that has
    changed since it was opened gives ``DataError``.
    """

    def __init__(self, files: Sequence[File]) -> None:
        self.files = list(files)
        self.lengths = np.array([file.size for file in files], np.int64)

    @abstractmethod
    def gather(
        self,
        which: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        out: np.ndarray,
        starts: np.ndarray | None = None,
    ) -> None:
        """Fill ``out`` with the ranges ``offsets[i]:+sizes[i]`` of the files ``which[i]``.

        They go end to end, or each to the byte ``starts[i]`` of ``out``.
        """

    def read(self, number: int, offset: int, size: int) -> np.ndarray:
        out = np.empty(min(size, self.files[number].size), np.uint8)  # A damaged size must not be allocated.
        self.gather(np.array([number], np.int32), np.array([offset], np.int64), np.array([size], np.int64), out)
        return out


def groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct key, with the positions that hold it."""
    order = np.argsort(keys, kind="stable")
    cuts = np.flatnonzero(np.diff(keys[order])) + 1
    for positions in np.split(order, cuts) if len(keys) else ():
        yield int(keys[positions[0]]), positions


def unreadable(path: str) -> DataError:
    return data_error(path, None, "the system could not read from the file. Check the disk or the mount.")


@kernel
def _read_ranges(descriptor: int, offsets: np.ndarray, sizes: np.ndarray, targets: np.ndarray) -> bool:
    """Read each range to its target address, and neighbouring ones in one call. False if a read fails."""
    index = 0
    while index < len(offsets):
        offset, target, size = offsets[index], targets[index], 0
        while index < len(offsets) and offsets[index] == offset + size and targets[index] == target + size:
            size, index = size + sizes[index], index + 1
        while size:
            got = _pread(descriptor, target, size, offset)
            if got <= 0:
                return False
            offset, target, size = offset + got, target + got, size - got
    return True


class PositionalStore(Store):
    """Opens each file for each call, and reads with ``pread``, without the GIL."""

    def gather(
        self,
        which: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        out: np.ndarray,
        starts: np.ndarray | None = None,
    ) -> None:
        for index in np.flatnonzero((offsets < 0) | (sizes < 0) | (sizes > self.lengths[which] - offsets))[:1]:
            file, end = self.files[which[index]], int(offsets[index]) + int(sizes[index])
            problem = f"data is expected here, but the file has {file.size:,} bytes. It is cut."
            raise data_error(file.path, f"byte {end:,}", problem)
        if starts is None:
            if sizes.sum() != out.nbytes:
                raise ValueError(f"The ranges have {sizes.sum():,} bytes, but out has {out.nbytes:,}.")
            starts = np.cumsum(sizes) - sizes
        elif (starts < 0).any() or (starts + sizes > out.nbytes).any():
            raise ValueError(f"The ranges do not fit the {out.nbytes:,} bytes of out.")
        targets = as_bytes(out).ctypes.data + starts
        for number, positions in groups(which):
            file = self.files[number]
            with file.opened() as descriptor:
                done = _read_ranges(descriptor, offsets[positions], sizes[positions], targets[positions])
            file.check()  # afterwards, to see a change made during the read
            if not done:
                raise unreadable(file.path)
