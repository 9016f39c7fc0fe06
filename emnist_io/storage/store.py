"""The base class of stores, which read byte ranges of files."""

import resource
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..base.errors import DataError, data_error
from .files import File


class Ranges(NamedTuple):
    """Bytes that a read is going to need, so that they can be prefetched."""

    store: "Store"
    which: np.ndarray  # the number of each range's file
    offsets: np.ndarray
    sizes: np.ndarray
    verify: Callable[[], None] | None = None  # checks that are best made along with the fetching


class Store(ABC):
    """A list of files, from which many byte ranges are read in one call. It is thread-safe and picklable.

    It holds no descriptor between calls, so ``ulimit -n`` does not bound the number of files. A file that has
    changed since it was opened gives ``DataError``.
    """

    is_remote = False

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

    def locate(self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Ranges]:
        """Return what to prefetch for a ``gather`` of these ranges."""
        return []

    @property
    def unchecked(self) -> "Store":
        """A store of the same bytes that verifies nothing, for a reader that has checksums of its own."""
        return self

    def is_slow(self, which: np.ndarray, offsets: np.ndarray) -> bool:
        """Return whether bytes such as these must come from a disk or a network, and not from memory. It is cheap."""
        return False

    def forget(self, number: int) -> None:
        """Drop every cached copy of this file's bytes, because some of them were corrupt."""
        return None

    def starts_in(
        self, out: np.ndarray, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, starts: np.ndarray | None
    ) -> np.ndarray:
        """Return where in ``out`` each range of a ``gather`` goes. Raises unless all fit their files and ``out``."""
        outside = np.flatnonzero((offsets < 0) | (sizes < 0) | (sizes > self.lengths[which] - offsets))
        if outside.size:
            index = outside[0]
            file = self.files[which[index]]
            end = int(offsets[index]) + int(sizes[index])
            problem = f"data is expected here, but the file has {file.size:,} bytes. It is truncated."
            raise data_error(file.path, f"byte {end:,}", problem)
        if starts is None:
            if sizes.sum() != out.nbytes:
                raise ValueError(f"The ranges have {sizes.sum():,} bytes, but out has {out.nbytes:,}.")
            starts = np.cumsum(sizes) - sizes
        elif (starts < 0).any() or (starts + sizes > out.nbytes).any():
            raise ValueError(f"The ranges do not fit the {out.nbytes:,} bytes of out.")
        return starts

    def read(self, number: int, offset: int, size: int) -> np.ndarray:
        """Return one range of file ``number``."""
        out = np.empty(min(size, self.files[number].size), np.uint8)  # A corrupt size must not be allocated.
        self.gather(np.array([number], np.int32), np.array([offset], np.int64), np.array([size], np.int64), out)
        return out


def groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct key, with the positions that hold it."""
    if not len(keys):
        return
    order = np.argsort(keys, kind="stable")
    cuts = np.flatnonzero(np.diff(keys[order])) + 1
    for positions in np.split(order, cuts):
        yield int(keys[positions[0]]), positions


def unreadable(path: str) -> DataError:
    return data_error(path, None, "the system could not read from the file. Check the disk or the mount.")


_counted = Counter[str]()


def note_fetched(size: int) -> None:
    """Count bytes that have come over the network."""
    _counted["network"] += size  # Two threads may lose a count, which does no harm.


def so_far() -> dict[str, int]:
    """Return the bytes that this process has read from disk and network. What the page cache had does not count."""
    return {"disk": 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock, "network": _counted["network"]}
