"""The store of remote files: it reads the disk cache, and fetches what is missing with many concurrent requests."""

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
def _mark_blocks(needed: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> None:
    """Set ``needed`` for each block that these ranges touch."""
    for index in range(len(offsets)):
        for block in range(offsets[index] // BLOCK, (offsets[index] + sizes[index] + BLOCK - 1) // BLOCK):
            needed[block] = True


@kernel
def _copy_pieces(data: int, start: int, end: int, pieces: np.ndarray, out: int) -> None:
    """Copy into the result whatever each piece needs of a segment's bytes ``start`` to ``end``.

    Those bytes lie at the address ``data``, and the result at ``out``. ``pieces`` is as in ``_Job``.
    """
    for index in range(pieces.shape[1]):
        offset = pieces[0, index]
        low = max(start, offset)
        high = min(end, offset + pieces[1, index])
        if low < high:
            copy_bytes(out + pieces[2, index] + low - offset, data + low - start, high - low)


@dataclass
class _Job:
    """What one read needs of one segment."""

    number: int  # of the file
    place: int  # of the segment in it
    pieces: np.ndarray  # offsets in the segment, sizes, and offsets in the result
    segment: Segment = field(init=False)
    verified: np.ndarray = field(init=False)  # blocks that the open segment is now known to hold
    requests: int = 0  # that have yet to arrive


class _Read:
    """One read. The caller's thread starts the requests, and takes each answer into the cache and the result."""

    def __init__(self, store: "RemoteStore", out: np.ndarray, widen: bool) -> None:
        self._store = store
        self._out = out
        self._widen = widen
        # Each request that has not been taken yet: its job, its first block, the memory that it fills, and its future.
        self._requests: deque[tuple[_Job, int, np.ndarray, Future[None]]] = deque()
        self._open: dict[int, _Job] = {}
        self._bytes = 0
        self._scratch = np.empty(SEGMENT, np.uint8)

    def _deliver(self, job: _Job, first: int, data: np.ndarray) -> None:
        """Copy the blocks from ``first`` on into the result, unless they were read straight into it."""
        if not np.may_share_memory(data, self._out):
            _copy_pieces(data.ctypes.data, first * BLOCK, first * BLOCK + len(data), job.pieces, self._out.ctypes.data)

    def _room_for(self, job: _Job, first: int, last: int, scratch: np.ndarray | None = None) -> np.ndarray:
        """Return the memory to read these blocks into. It is the result itself, if one piece alone covers them."""
        offsets, sizes, _ = job.pieces
        start = first * BLOCK
        end = min(last * BLOCK, job.segment.length)
        touched = np.flatnonzero((offsets < end) & (offsets + sizes > start))
        if len(touched) == 1:
            offset, size, target = job.pieces[:, touched[0]].tolist()
            if offset <= start and end <= offset + size:
                return self._out[target + start - offset :][: end - start]
        if scratch is None:
            return np.empty(end - start, np.uint8)
        return scratch[: end - start]

    def _finish(self, job: _Job) -> None:
        """Count one of a job's requests as done. After the last, add its segment to the view and close it."""
        job.requests -= 1
        if not job.requests:
            if view := self._store.view:
                view.add(job.number, job.place, job.segment, job.verified)
            self._open.pop(id(job)).segment.close()

    def _take_oldest(self) -> None:
        """Wait for the oldest request, and put its bytes into the result and the cache."""
        job, first, data, future = self._requests[0]
        result_of(future)
        self._requests.popleft()
        self._bytes -= len(data)
        note_fetched(len(data))
        self._deliver(job, first, data)
        blocks = -(-len(data) // BLOCK)
        job.verified[first : first + blocks] = job.segment.write(first, data)
        self._finish(job)

    def _request(self, job: _Job, first: int, last: int) -> None:
        while len(self._requests) >= IN_FLIGHT or self._bytes >= _BYTES_IN_FLIGHT:
            self._take_oldest()
        file = self._store.files[job.number]
        data = self._room_for(job, first, last)
        start = job.place * SEGMENT + first * BLOCK
        future = ask(file.source, lambda client: client.read(file.source, file.status, start, data.data))
        self._requests.append((job, first, data, future))
        self._bytes += len(data)
        job.requests += 1

    def _begin(self, job: _Job, waits: bool) -> bool:
        """Deliver what the cache has of a job, and request the rest.

        With ``waits``, it does nothing and returns False if another thread or rank is fetching into the segment.
        """
        job.segment = self._store.open_segment(job.number, job.place)
        self._open[id(job)] = job
        needed, job.verified = np.zeros((2, job.segment.blocks), np.bool_)
        _mark_blocks(needed, job.pieces[0], job.pieces[1])
        sums = job.segment.stored_sums()
        if (needed & (sums == 0)).any():
            if not job.segment.claim() and waits:
                self._open.pop(id(job)).segment.close()
                return False
            sums = job.segment.stored_sums()

        job.requests = 1  # for this call, so that the job cannot finish before all of its requests have started
        missing = needed & (sums == 0)
        for first, last in runs_of(needed & ~missing):
            data = self._room_for(job, first, last, self._scratch)
            if job.segment.read(first, data, sums):
                self._deliver(job, first, data)
                job.verified[first:last] = True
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
        """Do all jobs. One whose segment someone else is fetching into is put off, for up to ``_PATIENCE``."""
        last_progress = time.monotonic()
        while jobs:
            postponed = []
            for job in jobs:
                stop_if_abandoned()
                if not self._begin(job, waits=time.monotonic() < last_progress + _PATIENCE):
                    postponed.append(job)
            while self._requests:
                self._take_oldest()
            if len(postponed) < len(jobs):
                last_progress = time.monotonic()
            jobs = postponed
            time.sleep(0.005 if jobs else 0.0)

    def close(self) -> None:
        for *_, future in self._requests:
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
        """Make a store. Without ``maps`` each read verifies its blocks, which suits reading a file once."""
        self._maps = maps
        super().__init__(files)

    def start_in_process(self) -> None:
        super().start_in_process()
        self.cache = DiskCache()
        size = int(self.lengths.sum())
        self._fits = size + size // 512 + 2 * BLOCK * len(self.files) <= self.cache.limit
        segments = (-(-self.lengths // SEGMENT)).sum()
        is_small = size <= resources.memory() // 2 and segments <= MOST_SEGMENTS
        self.view: View | None = None
        if self._maps and self._fits and is_small:
            self.view = View(self.lengths)

    def after_fork(self) -> None:
        self._held = []
        if self.view:
            self.view.lock = threading.Lock()

    def _current_view(self) -> View | None:
        if self.view:
            self.view.look_for_evictions()
            if self.view.is_stale:
                self.view = View(self.lengths)
        return self.view

    def is_slow(self, which: np.ndarray, offsets: np.ndarray) -> bool:
        view = self._current_view()
        return view is None or not view.has((which, offsets, np.ones_like(offsets)))

    @property
    def stays_slow(self) -> bool:
        return not self._fits or bool(self.lengths.sum() > _SMALL)

    def forget(self, number: int) -> None:
        self.cache.remove(self.files[number].key, self.files[number].size)
        if self.view:
            self.view.is_stale = True

    def open_segment(self, number: int, place: int) -> Segment:
        """Open segment ``place`` of file ``number`` in the disk cache. The caller must close it."""
        file = self.files[number]
        return self.cache.open(file.key, place, min(SEGMENT, file.size - place * SEGMENT))

    def _jobs(self, ranges: Extents, starts: np.ndarray) -> list[_Job]:
        """Cut the ranges at the borders of segments, and make a job of each segment's pieces."""
        which, offsets, sizes = ranges
        counts = np.where(sizes > 0, (offsets + sizes - 1) // SEGMENT - offsets // SEGMENT + 1, 0)
        # From here on, each array has an element for each piece.
        of_range = np.repeat(np.arange(len(sizes)), counts)
        range_offsets = offsets[of_range]
        within_range = np.arange(len(of_range)) - (np.cumsum(counts) - counts)[of_range]
        places = range_offsets // SEGMENT + within_range
        low = np.maximum(range_offsets, places * SEGMENT)
        high = np.minimum((offsets + sizes)[of_range], (places + 1) * SEGMENT)
        pieces = np.stack([low - places * SEGMENT, high - low, starts[of_range] + low - range_offsets])
        keys = which[of_range].astype(np.int64) << 32 | places
        return [
            _Job(number=key >> 32, place=key & 0xFFFFFFFF, pieces=np.ascontiguousarray(pieces[:, positions]))
            for key, positions in groups(keys)
        ]

    def _download(self, number: int) -> None:
        """Download a whole file into the disk cache, from a server that ignores Range."""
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
        """Read the ranges. If the server ignores Range, download their files whole and try once more."""
        for is_last in (False, True):
            jobs = self._jobs(ranges, starts)
            with closing(_Read(self, out, widen)) as reading, suppress(IgnoresRange):
                return reading.run(jobs)
            if is_last or not self._fits:
                break
            uncached = {job.number for job in jobs if not self._is_cached(job)}
            for _ in ordered_map(self._download, uncached, threads=8):
                pass
        problem = "the server ignores Range, so the data can only be fetched whole, but the disk cache cannot hold it."
        remedy = "Raise EMNIST_IO_DISK_CACHE_MB, or use a server that heeds Range, such as nginx."
        raise data_error(self.files[ranges[0][0]].path, None, f"{problem} {remedy}", Unreachable)

    def _read(self, ranges: Extents, out: np.ndarray, starts: np.ndarray, widen: bool) -> None:
        """Read the ranges. A server's failure is raised as ``Unreachable``, and recorded for ``accessing``."""
        try:
            self._read_or_download(ranges, out, starts, widen)
        except (Unreachable, FileNotFoundError, PermissionError) as error:
            if isinstance(error, OSError):
                if error.errno == errno.ENOENT:
                    problem = str(changed(error.filename, "removed"))
                else:
                    problem = f"{error.filename}: {error.strerror}."
                error = Unreachable(problem)
            access.current().failures.append(error)
            raise error from None

    def read_directly(
        self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray, starts: np.ndarray | None
    ) -> None:
        ranges = which, offsets, sizes
        view = self._current_view()
        if view is not None and view.copy(ranges, starts, out):
            return
        self._read(ranges, as_bytes(out), self.starts_in(out, which, offsets, sizes, starts), False)

    def read_ahead(self, extents: Extents, out: np.ndarray, starts: np.ndarray, intent: Intent) -> None:
        self._read(extents, out, starts, intent.more_follow and self._fits)
