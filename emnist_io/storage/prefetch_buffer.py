"""Prefetch buffers: bytes that were fetched in large pieces, and stay in memory until their samples have been read."""

import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..base.compiling import copy_bytes, kernel, prefetch
from ..base.threads import ProcessLocal, ordered_map
from .buffers import as_bytes
from .files import File
from .searching import last_at_most
from .store import Ranges, Store

GAP = 4096  # bytes between two ranges that are read along with them. A disk gives whole pages anyway.
_SCATTERED = 16 << 10  # the mean size below which a request costs far more than its bytes
PAGE = 4096
_LONG = 64 << 10  # the mean size from which extents are whole pages, so that a disk can write straight into memory
_STORES = 16  # that are read from at once
_AHEAD = 4  # ranges whose first lines are fetched while this one is copied

Extents = tuple[np.ndarray, np.ndarray, np.ndarray]  # files, offsets and sizes: sorted, and apart from each other


class Intent(NamedTuple):
    """What is known of the reads that will follow a fetch."""

    more_follow: bool = False  # The rest of the files is wanted too.
    is_private: bool = False  # No other process will look for the bytes, and the memory is from `unshared`.


def _whole_pages(sizes: np.ndarray) -> np.ndarray:
    return -(-sizes // PAGE) * PAGE


def _room_for(sizes: np.ndarray) -> np.ndarray:
    """Return the memory that each extent takes. Long extents get whole pages, so that each starts on a page."""
    if sizes.sum() >= _LONG * len(sizes):
        return _whole_pages(sizes)
    return sizes


@kernel
def _copy_held(
    held: np.ndarray, wanted: np.ndarray, sizes: np.ndarray, targets: np.ndarray, sources: np.ndarray
) -> None:
    """Copy each wanted range that lies within one held extent to its address in ``targets``.

    ``held`` is a ``PrefetchBuffer.table``, and ``wanted`` has the ranges' places (see ``PrefetchingStore``).
    A range that is found gets its address in ``sources``. A range whose entry there is not 0 was copied by an earlier
    call, so it is skipped and marked -1.
    """
    firsts = held[0]
    for index in range(len(wanted)):
        extent = last_at_most(firsts, len(firsts), wanted[index])
        if sources[index]:
            sources[index] = -1
        elif held[0, extent] <= wanted[index] and wanted[index] + sizes[index] <= held[1, extent]:
            sources[index] = held[2, extent] + wanted[index] - held[0, extent]
    for index in range(len(wanted)):
        if index + _AHEAD < len(wanted) and sources[index + _AHEAD] > 0:
            for line in range(0, min(sizes[index + _AHEAD], 1024) + 63, 64):
                prefetch(sources[index + _AHEAD] + line)
        if sources[index] > 0:
            copy_bytes(targets[index], sources[index], sizes[index])


class PrefetchBuffer:
    """Extents that have been fetched into memory. The store keeps only a weak reference, so dropping this frees them.

    ``table`` has three rows: each extent's first place, its end, and its address in ``memory``.
    """

    def __init__(self, firsts: np.ndarray, sizes: np.ndarray, memory: np.ndarray, starts: np.ndarray) -> None:
        self.memory = memory
        self.table = np.stack([firsts, firsts + sizes, memory.ctypes.data + starts])


class PrefetchingStore(Store, ProcessLocal):
    """Base of the stores that can prefetch. ``gather`` copies what is held, and a subclass reads the rest.

    An extent is a range of a file into which neighboring ranges have been merged. A place is a byte's position when
    all files are laid end to end.
    """

    process_local: tuple[str, ...] = ("_held",)

    def __init__(self, files: Sequence[File]) -> None:
        Store.__init__(self, files)
        # With the files laid end to end, and too far apart to be merged, one number says where a byte is.
        self._firsts = np.cumsum(_whole_pages(self.lengths) + 2 * GAP) - _whole_pages(self.lengths)
        ProcessLocal.__init__(self)

    def start_in_process(self) -> None:
        # The list is replaced and never changed, so it needs no lock.
        self._held: list[weakref.ref[PrefetchBuffer]] = []

    @abstractmethod
    def read_directly(
        self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray, starts: np.ndarray | None
    ) -> None:
        """Read as ``gather`` does, but without looking in the prefetch buffers."""

    @abstractmethod
    def read_ahead(self, extents: Extents, out: np.ndarray, starts: np.ndarray, intent: Intent) -> None:
        """Read as ``gather`` does, with many concurrent requests. If more follow, nearby bytes may be cached too."""

    @property
    @abstractmethod
    def stays_slow(self) -> bool:
        """Whether scattered reads will be slow for long, as the files do not soon end up in memory."""

    def locate(self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Ranges]:
        return [Ranges(self, which, offsets, sizes)]

    @property
    def is_holding(self) -> bool:
        """Whether any of this store's prefetch buffers is alive."""
        return any(reference() for reference in self._held)

    def extents(self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> Extents:
        """Return the ranges with neighbors merged. One outside its file is dropped here, and reported when read."""
        is_valid = (offsets >= 0) & (sizes > 0) & (sizes <= self.lengths[which] - offsets)
        places = (self._firsts[which] + offsets)[is_valid]
        ends = np.sort(places + sizes[is_valid])
        places = np.sort(places)
        is_first = np.ones(len(places), np.bool_)
        is_first[1:] = places[1:] > ends[:-1] + GAP
        places = places[is_first]
        ends = ends[np.roll(is_first, -1)]
        files = np.searchsorted(self._firsts, places, "right") - 1
        offsets = places - self._firsts[files]
        ends = ends - self._firsts[files]
        if (ends - offsets).sum() >= _LONG * len(offsets):
            offsets = offsets // PAGE * PAGE
            ends = np.minimum(_whole_pages(ends), self.lengths[files])
        return files.astype(np.int32), offsets, ends - offsets

    def hold(self, extents: Extents, memory: np.ndarray, intent: Intent) -> PrefetchBuffer:
        """Fetch the extents into ``memory``. They are served from there for as long as the result is kept."""
        which, offsets, sizes = extents
        room = _room_for(sizes)
        starts = np.cumsum(room) - room
        is_scattered = len(memory) < _SCATTERED * len(sizes)
        self.read_ahead(extents, memory, starts, Intent(intent.more_follow and is_scattered, intent.is_private))
        held = PrefetchBuffer(self._firsts[which] + offsets, sizes, memory, starts)
        alive = [reference for reference in self._held if reference()]
        self._held = [*alive, weakref.ref(held)]
        return held

    def gather(
        self,
        which: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        out: np.ndarray,
        starts: np.ndarray | None = None,
    ) -> None:
        if not self._held:
            return self.read_directly(which, offsets, sizes, out, starts)
        alive = [held for reference in self._held if (held := reference())]
        if not alive:
            return self.read_directly(which, offsets, sizes, out, starts)
        starts = self.starts_in(out, which, offsets, sizes, starts)
        sources = np.zeros(len(sizes), np.int64)
        places = self._firsts[which] + offsets
        targets = as_bytes(out).ctypes.data + starts
        for held in alive:
            _copy_held(held.table, places, np.ascontiguousarray(sizes), targets, sources)
            if sources.all():
                return
        rest = np.flatnonzero(sources == 0)
        self.read_directly(which[rest], offsets[rest], sizes[rest], out, starts[rest])


def by_store(located: list[Ranges]) -> dict[PrefetchingStore, Extents]:
    """Return for each store the extents that cover its share of these ranges."""
    ranges_by_store: dict[PrefetchingStore, list[Ranges]] = {}
    for ranges in located:
        assert isinstance(ranges.store, PrefetchingStore)
        ranges_by_store.setdefault(ranges.store, []).append(ranges)
    extents = {}
    for store, share in ranges_by_store.items():
        which = np.concatenate([ranges.which for ranges in share])
        offsets = np.concatenate([ranges.offsets for ranges in share])
        sizes = np.concatenate([ranges.sizes for ranges in share])
        extents[store] = store.extents(which, offsets, sizes)
    return extents


def hold(
    located: list[Ranges], most: int, allocate: Callable[[int], np.ndarray] | None = None, intent: Intent | None = None
) -> list[PrefetchBuffer]:
    """Prefetch the first ``most`` bytes of these ranges, into one allocation. Returns a buffer for each store."""
    shares = []
    total = 0
    for store, (which, offsets, sizes) in by_store(located).items():
        fitting = int(np.searchsorted(np.cumsum(sizes), most - total, "right"))
        if fitting:
            extents = which[:fitting], offsets[:fitting], sizes[:fitting]
            size = int(_room_for(sizes[:fitting]).sum())
            shares.append((store, extents, slice(total, total + size)))
            total += size + -size % PAGE  # Each share starts on a page.
    memory = allocate(total) if allocate else np.empty(total, np.uint8)

    def fetch(share: tuple[PrefetchingStore, Extents, slice]) -> PrefetchBuffer:
        store, extents, part = share
        return store.hold(extents, memory[part], intent or Intent())

    threads = min(len(shares), _STORES) if len(shares) > 1 else 0
    return list(ordered_map(fetch, shares, threads))
