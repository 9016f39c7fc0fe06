"""The store of remote files: it reads the disk cache, and fetches what is missing with many requests in flight."""

import errno
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, field

import numpy as np

from ...base import resources
from ...base.compiling import copy_bytes, kernel
from ...base.errors import Unreachable, data_error
from ...base.threads import ordered_map, result_of, stop_if_abandoned
from ..buffers import as_bytes
from ..prefetch_buffer import Extents, Intent, PrefetchingStore
from ..store import groups, note_fetched
from ..urls import access
from ..urls.clients import IN_FLIGHT, IgnoresRange
from ..urls.retry import ask, changed
from .cache import BLOCK, SEGMENT, DiskCache, Segment, runs_of
from .version import RemoteVersion
from .view import MOST_SEGMENTS, View

_BYTES_IN_FLIGHT = 64 << 20
_AROUND = 64  # blocks that are fetched around a small row, if the rest of its file will be wanted too
_PATIENCE = 10.0  # seconds to wait for a segment that another rank is fetching into
_SMALL = 256 << 20  # bytes, which are soon fetched in any order


@kernel
def _mark(needed: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> None:
    for index in range(len(offsets)):
        for block in range(offsets[index] // BLOCK, (offsets[index] + sizes[index] + BLOCK - 1) // BLOCK):
            needed[block] = True


@kernel
def _hand_out(data: int, start: int, end: int, pieces: np.ndarray, out: int) -> None:
    """Copy into the result whatever each piece needs of a segment's bytes ``start`` to ``end``.

    Those bytes lie at the address ``data``, and the result at ``out``. ``pieces`` is as in ``_Job``.
    """
    for index in range(pieces.shape[1]):
        low, high = max(start, pieces[0, index]), min(end, pieces[0, index] + pieces[1, index])
        if low < high:
            copy_bytes(out + pieces[2, index] + low - pieces[0, index], data + low - start, high - low)


@dataclass
class _Job:
    """What one read needs of one segment."""

    number: int  # of the file
    place: int  # of the segment in it
    pieces: np.ndarray  # offsets in the segment, sizes, and offsets in the result
    segment: Segment = field(init=False)
    sound: np.ndarray = field(init=False)  # blocks that the open segment is now known to hold
    requests: int = 0  # that have yet to arrive


class _Reading:
    """One read. The caller's thread starts the requests, and takes each answer into the cache and the result."""

    def __init__(self, store: "RemoteStore", out: np.ndarray, widen: bool) -> None:
        self._store, self._out, self._widen = store, out, widen
        self._flying: deque[tuple[_Job, int, np.ndarray, Future[None]]] = deque()
        self._open: dict[int, _Job] = {}
        self._bytes, self._scratch = 0, np.empty(SEGMENT, np.uint8)

    def _deliver(self, job: _Job, first: int, data: np.ndarray) -> None:
        if not np.may_share_memory(data, self._out):
            _hand_out(data.ctypes.data, first * BLOCK, first * BLOCK + len(data), job.pieces, self._out.ctypes.data)

    def _room_for(self, job: _Job, first: int, last: int, scratch: np.ndarray | None = None) -> np.ndarray:
        """The memory to read these blocks into. That is the result itself, if one piece alone covers them all."""
        (offsets, sizes, _), start, end = job.pieces, first * BLOCK, min(last * BLOCK, job.segment.length)
        if len(touched := np.flatnonzero((offsets < end) & (offsets + sizes > start))) == 1:
            offset, size, target = job.pieces[:, touched[0]].tolist()
            if offset <= start and end <= offset + size:
                return self._out[target + start - offset :][: end - start]
        return np.empty(end - start, np.uint8) if scratch is None else scratch[: end - start]

    def _finish(self, job: _Job) -> None:
        job.requests -= 1
        if not job.requests:
            if view := self._store.view:
                view.add(job.number, job.place, job.segment, job.sound)
            self._open.pop(id(job)).segment.close()

    def _take_oldest(self) -> None:
        job, first, data, future = self._flying[0]
        result_of(future)
        self._flying.popleft()
        self._bytes -= len(data)
        note_fetched(len(data))
        self._deliver(job, first, data)
        job.sound[first:][: -(-len(data) // BLOCK)] = job.segment.write(first, data)
        self._finish(job)

    def _request(self, job: _Job, first: int, last: int) -> None:
        while len(self._flying) >= IN_FLIGHT or self._bytes >= _BYTES_IN_FLIGHT:
            self._take_oldest()
        file, data = self._store.files[job.number], self._room_for(job, first, last)
        start = job.place * SEGMENT + first * BLOCK
        future = ask(file.source, lambda client: client.read(file.source, file.status, start, data.data))
        self._flying.append((job, first, data, future))
        self._bytes, job.requests = self._bytes + len(data), job.requests + 1

    def _begin(self, job: _Job, waits: bool) -> bool:
        """Deliver what the cache has of a job, and request the rest.

        With ``waits``, it does nothing and returns False if another thread or rank is fetching into the segment.
        """
        job.segment = self._store.open_segment(job.number, job.place)
        self._open[id(job)], (needed, job.sound) = job, np.zeros((2, job.segment.blocks), np.bool_)
        _mark(needed, job.pieces[0], job.pieces[1])
        if (needed & ((sums := job.segment.stored_sums()) == 0)).any():
            if not job.segment.claim() and waits:
                self._open.pop(id(job)).segment.close()
                return False
            sums = job.segment.stored_sums()
        missing, job.requests = needed & (sums == 0), 1
        for first, last in runs_of(needed & ~missing):
            if job.segment.read(first, data := self._room_for(job, first, last, self._scratch), sums):
                self._deliver(job, first, data)
                job.sound[first:last] = True
            else:
                missing[first:last] = True
        if self._widen and job.segment.descriptor is not None:
            near = np.logical_or.reduceat(missing, np.arange(0, len(missing), _AROUND))
            missing |= np.repeat(near, _AROUND)[: len(missing)] & (sums == 0)
        for first, last in runs_of(missing):
            self._request(job, first, last)
        self._finish(job)
        return True

    def run(self, jobs: list[_Job]) -> None:
        since = time.monotonic()
        while jobs:
            left = []
            for job in jobs:
                stop_if_abandoned()
                if not self._begin(job, waits=time.monotonic() < since + _PATIENCE):
                    left.append(job)
            while self._flying:
                self._take_oldest()
            since = time.monotonic() if len(left) < len(jobs) else since
            time.sleep(0.005 * bool(jobs := left))

    def close(self) -> None:
        for *_, future in self._flying:
            future.cancel()
        for job in self._open.values():
            job.segment.close()


class RemoteStore(PrefetchingStore):
    """A store of remote files, which reads through the disk cache.

    If the files fit both the cache and the memory, blocks that have been verified once are read from a mapping
    (``View``) from then on.
    """

    files: list[RemoteVersion]  # type: ignore[assignment]
    is_remote = True
    process_local = (*PrefetchingStore.process_local, "cache", "view", "_fits")

    def __init__(self, files: Sequence[RemoteVersion], maps: bool = True) -> None:
        """Without ``maps`` each read verifies its blocks, which suits reading a file once."""
        self._maps = maps
        super().__init__(files)

    def start_in_process(self) -> None:
        super().start_in_process()
        self.cache, size = DiskCache(), int(self.lengths.sum())
        self._fits = size + size // 512 + 2 * BLOCK * len(self.files) <= self.cache.limit
        is_small = size <= resources.memory() // 2 and (-(-self.lengths // SEGMENT)).sum() <= MOST_SEGMENTS
        self.view = View(self.lengths) if self._maps and self._fits and is_small else None

    def after_fork(self) -> None:
        self._held = []
        if self.view:
            self.view.lock = threading.Lock()

    def _current_view(self) -> View | None:
        if self.view:
            self.view.look_for_evictions()
            self.view = View(self.lengths) if self.view.is_stale else self.view
        return self.view

    def is_slow(self, which: np.ndarray, offsets: np.ndarray) -> bool:
        return not ((view := self._current_view()) and view.has((which, offsets, np.ones_like(offsets))))

    @property
    def stays_slow(self) -> bool:
        return not self._fits or bool(self.lengths.sum() > _SMALL)

    def forget(self, number: int) -> None:
        self.cache.remove(self.files[number].key, self.files[number].size)
        if self.view:
            self.view.is_stale = True

    def open_segment(self, number: int, place: int) -> Segment:
        """Segment ``place`` of file ``number`` in the disk cache. The caller must close it."""
        file = self.files[number]
        return self.cache.open(file.key, place, min(SEGMENT, file.size - place * SEGMENT))

    def _jobs(self, ranges: Extents, starts: np.ndarray) -> list[_Job]:
        """Cut the ranges at the borders of segments, and make a job of each segment's pieces."""
        which, offsets, sizes = ranges
        counts = np.where(sizes > 0, (offsets + sizes - 1) // SEGMENT - offsets // SEGMENT + 1, 0)
        of = np.repeat(np.arange(len(sizes)), counts)
        places = offsets[of] // SEGMENT + np.arange(len(of)) - (np.cumsum(counts) - counts)[of]
        low = np.maximum(offsets[of], places * SEGMENT)
        high = np.minimum((offsets + sizes)[of], (places + 1) * SEGMENT)
        pieces = np.stack([low - places * SEGMENT, high - low, starts[of] + low - offsets[of]])
        keys = which[of].astype(np.int64) << 32 | places
        return [_Job(key >> 32, key & 0xFFFFFFFF, np.ascontiguousarray(pieces[:, at])) for key, at in groups(keys)]

    def _download(self, number: int) -> None:
        """For a server that ignores Range."""
        file = self.files[number]

        def take(offset: int, data: bytes) -> None:
            place, within = divmod(offset, SEGMENT)
            with closing(self.open_segment(number, place)) as segment:
                segment.write(within // BLOCK, np.frombuffer(data, np.uint8))

        future = ask(file.source, lambda client: client.read_whole(file.source, file.status, take))
        try:
            result_of(future)
        finally:
            future.cancel()

    def _is_cached(self, job: _Job) -> bool:
        with closing(self.open_segment(job.number, job.place)) as segment:
            return bool(segment.stored_sums().all())

    def _read_or_download(self, ranges: Extents, out: np.ndarray, starts: np.ndarray, widen: bool) -> None:
        for is_last in (False, True):
            jobs = self._jobs(ranges, starts)
            with closing(_Reading(self, out, widen)) as reading, suppress(IgnoresRange):
                return reading.run(jobs)
            if is_last or not self._fits:
                break
            for _ in ordered_map(self._download, {job.number for job in jobs if not self._is_cached(job)}, 8):
                pass
        problem = "the server ignores Range, so the data can only be fetched whole, but the disk cache cannot hold it."
        remedy = "Raise EMNIST_IO_DISK_CACHE_MB, or use a server that heeds Range, such as nginx."
        raise data_error(self.files[ranges[0][0]].path, None, f"{problem} {remedy}", Unreachable)

    def _read(self, ranges: Extents, out: np.ndarray, starts: np.ndarray, widen: bool) -> None:
        try:
            self._read_or_download(ranges, out, starts, widen)
        except (Unreachable, FileNotFoundError, PermissionError) as error:
            if isinstance(error, OSError):
                gone = error.errno == errno.ENOENT
                problem = str(changed(error.filename, "removed")) if gone else f"{error.filename}: {error.strerror}."
                error = Unreachable(problem)
            access.current().failures.append(error)
            raise error from None

    def read_directly(
        self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray, starts: np.ndarray | None
    ) -> None:
        if not ((view := self._current_view()) and view.copy((which, offsets, sizes), starts, out)):
            self._read(
                (which, offsets, sizes), as_bytes(out), self.starts_in(out, which, offsets, sizes, starts), False
            )

    def read_ahead(self, extents: Extents, out: np.ndarray, starts: np.ndarray, intent: Intent) -> None:
        self._read(extents, out, starts, intent.more_follow and self._fits)
