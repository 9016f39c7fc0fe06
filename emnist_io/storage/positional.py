"""The store that reads with ``pread``. It suits a cold disk, where a page fault would read far more than a row."""

import fcntl
import functools
import mmap
import os
import random
import resource
from time import monotonic
from typing import Literal

import numpy as np

from ..base import resources
from ..base.compiling import c_function, kernel
from ..base.threads import ordered_map, stop_if_abandoned
from .buffers import as_bytes
from .prefetch_buffer import PAGE, Extents, Intent, PrefetchingStore
from .store import groups, unreadable

_pread = c_function("pread", "int64", "int32", "uintp", "int64", "int64")
_advise = c_function("posix_fadvise", "int32", "int32", "int64", "int64", "int32")
_CAN_ADVISE = hasattr(os, "posix_fadvise")
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)

_THREADS = 16  # They mostly wait, so their number does not depend on the cores.
# The most that one thread reads before it checks whether it should go on.
_PIECE_BYTES = 4 << 20
_PIECE_RANGES = 512
_AROUND = 1 << 20  # bytes that are read around a row while the page cache is being filled
_SMALL = 256 << 20  # bytes. Data of this size is better read whole than row by row, from the start.
_TRIAL_SECONDS = 3.0  # of cold reads, after which larger data is read whole too if the page cache has kept all of it
_PROBES = 8  # bytes of a read that are looked up in the page cache, to learn whether the files are cold
_SOON = 0.05  # seconds: the shortest pause between two such probes
_LATE = 1.0  # and the longest
_MANY = 1 << 16  # ranges. A read of this many probes again, even during the pause.
_rng = random.Random()  # The user's global RNG must not be advanced.

_Piece = tuple[int, np.ndarray, np.ndarray, np.ndarray]  # a file, and the offsets, sizes and starts of ranges in it
# "filling" is a cold read that also brings the bytes around it into the page cache. "direct" bypasses the page cache.
_Mode = Literal["warm", "cold", "filling", "direct"]


@kernel
def _read_ranges(descriptor: int, offsets: np.ndarray, sizes: np.ndarray, targets: np.ndarray) -> bool:
    """Read each range to its target address, and neighboring ones in one call. False if a read fails."""
    index = 0
    while index < len(offsets):
        offset = offsets[index]
        target = targets[index]
        size = 0
        while index < len(offsets) and offsets[index] == offset + size and targets[index] == target + size:
            size += sizes[index]
            index += 1
        while size:
            got = _pread(descriptor, target, size, offset)
            if got <= 0:
                return False
            offset += got
            target += got
            size -= got
    return True


@kernel
def _advise_will_need(descriptor: int, offsets: np.ndarray, sizes: np.ndarray) -> None:
    """Have the disk start on all of these ranges at once."""
    for index in range(len(offsets)):
        if sizes[index]:  # A size of 0 would mean the rest of the file.
            _advise(descriptor, offsets[index], sizes[index], _WILL_NEED)


def disk_reads() -> int:
    """Return how many blocks of 512 bytes this thread has read from a disk. Always 0 where that is not counted."""
    if not hasattr(resource, "RUSAGE_THREAD"):
        return 0
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock


class PositionalStore(PrefetchingStore):
    """A store that opens each file for each call, and reads without the GIL.

    It probes the page cache to learn whether the files are cold, which means that reads go to the disk. Cold reads are
    shared among threads.
    """

    process_local: tuple[str, ...] = (
        "_held",
        "_next_probe",
        "_pause",
        "_is_cold",
        "_first_cold_read",
        "_evicts",
        "_filled",
        "_bypassed",
        "_probed",
    )

    def start_in_process(self) -> None:
        super().start_in_process()
        self._next_probe = 0.0
        self._pause = _SOON
        self._is_cold = False
        self._probed = 0  # places that the last probe was given
        # The file, the offset and the time of the first cold read.
        self._first_cold_read: tuple[int, int, float] | None = None
        self._evicts = False  # whether the page cache has been seen to drop the bytes of that read
        self._filled: set[int] = set()  # the stretches of _AROUND bytes that have been read whole
        self._bypassed = 0  # bytes that have been read past the page cache since it was last tried

    def _is_cached(self, number: int, offset: int) -> bool:
        """Return whether the page cache has this byte.

        If the system will not say, return whether all files fit into half the memory.
        """
        try:
            descriptor = os.open(self.files[number].path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
                before = disk_reads()
                os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT)
            finally:
                os.close(descriptor)
        except BlockingIOError:
            return False
        except (OSError, AttributeError):
            return bool(self.lengths.sum() <= resources.memory() // 2)
        return disk_reads() == before  # The probe starts a read, which a quick disk ends before the call returns.

    def note_cold(self) -> None:
        """Record that a read has gone to the disk, so that the files count as cold until the next probe."""
        self._is_cold = True
        self._pause = _SOON
        self._next_probe = monotonic() + _SOON
        self._probed = _PROBES

    def is_slow(self, which: np.ndarray, offsets: np.ndarray) -> bool:
        now = monotonic()
        count = len(which)
        # What was found for one row says little of a whole batch.
        if count and (now >= self._next_probe or count >= _MANY or min(count, _PROBES) > self._probed):
            self._next_probe = now + self._pause
            self._probed = min(count, _PROBES)
            step = -(-count // _PROBES)
            places = zip(which[step // 2 :: step].tolist(), offsets[step // 2 :: step].tolist(), strict=True)
            # A file's first pages were read when it was opened, and so say nothing of the rest.
            cached = (self._is_cached(number, offset) for number, offset in places if offset >= mmap.PAGESIZE)
            self._is_cold = not all(cached)
            if self._is_cold or self._evicts:
                self._pause = _SOON
            else:
                self._pause = min(2 * self._pause, _LATE)
        return self._is_cold

    def _is_worth_filling(self) -> bool:
        """Return whether the page cache is likely to keep all files. Its size is unknown, as others share it."""
        size = self.lengths.sum()
        if size > resources.memory() // 2 or self._evicts:
            return False
        if self._first_cold_read is None:
            return bool(size <= _SMALL)
        number, offset, read_at = self._first_cold_read
        self._evicts = not self._is_cached(number, offset)
        if self._evicts:
            return False
        return bool(size <= _SMALL or monotonic() > read_at + _TRIAL_SECONDS)

    def _is_worth_bypassing(self, size: int) -> bool:
        """Return whether the page cache would drop ``size`` more bytes before they are needed again."""
        if self._bypassed > self.lengths.sum():  # An epoch has passed, and memory may have become free.
            self._bypassed = 0
            self._evicts = False
            self._first_cold_read = None
        if not self._evicts and self._first_cold_read:
            number, offset, _ = self._first_cold_read
            self._evicts = not self._is_cached(number, offset)
        if self._evicts:
            self._bypassed += size
        return self._evicts or bool(self.lengths.sum() > resources.memory())

    def _read_past_the_page_cache(self, out: np.ndarray, piece: _Piece) -> bool:
        """Read a piece with O_DIRECT, which takes a sixth of the processor time.

        Returns False if the piece or its file system does not suit that.
        """
        number, offsets, sizes, starts = piece
        targets = out.ctypes.data + starts
        file = self.files[number]
        if ((offsets | sizes | targets) % PAGE).any():
            return False
        if self._is_cached(number, int(offsets[0] + _rng.randrange(int(sizes[0])))):
            return False
        with file.opened() as descriptor:
            try:
                fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
            except OSError:
                return False
            done = _read_ranges(descriptor, offsets, sizes, targets)
        file.check()
        return bool(done)

    @property
    def stays_slow(self) -> bool:
        return self._evicts or bool(self.lengths.sum() > resources.memory() // 2)

    def _fill_page_cache(self, descriptor: int, number: int, offsets: np.ndarray) -> None:
        """Have the disk bring the stretch of ``_AROUND`` bytes around each offset into the page cache, once."""
        first = int(self._firsts[number])
        for start in np.unique(offsets // _AROUND * _AROUND).tolist():
            if first + start in self._filled:
                continue
            stop_if_abandoned()
            self._filled.add(first + start)
            for within in range(0, _AROUND, 128 << 10):  # The kernel may cut longer advice short.
                os.posix_fadvise(descriptor, start + within, 128 << 10, _WILL_NEED)

    def _read_piece(self, out: np.ndarray, mode: _Mode, piece: _Piece) -> None:
        """Read ranges of one file. The array ``out`` is passed, as a thread may outlive an interrupted caller."""
        number, offsets, sizes, starts = piece
        stop_if_abandoned()
        if mode == "direct" and self._read_past_the_page_cache(out, piece):
            return
        file = self.files[number]
        with file.opened() as descriptor:
            if mode != "warm" and _CAN_ADVISE:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)  # The kernel's own guesses would be wrong.
                if mode == "filling":
                    self._fill_page_cache(descriptor, number, offsets)
                _advise_will_need(descriptor, offsets, sizes)
            done = _read_ranges(descriptor, offsets, sizes, out.ctypes.data + starts)
        file.check()  # afterwards, to see a change made during the read
        if not done:
            raise unreadable(file.path)

    def _read(self, ranges: Extents, out: np.ndarray, starts: np.ndarray, mode: _Mode) -> None:
        """Cut the ranges into pieces of similar cost, and read those, on threads if the files are cold."""
        which, offsets, sizes = ranges
        is_cold = mode != "warm"
        costs = np.maximum(sizes, _PIECE_BYTES // _PIECE_RANGES)
        piece_cost = _PIECE_BYTES
        if is_cold:
            share = int(costs.sum()) // (2 * _THREADS)  # so that no thread is idle for long
            piece_cost = min(_PIECE_BYTES, max(_PIECE_BYTES // 8, share))

        pieces = []
        for number, positions in groups(which):
            piece_numbers = np.cumsum(costs[positions]) // piece_cost
            if piece_numbers[-1]:
                parts = np.split(positions, np.flatnonzero(np.diff(piece_numbers)) + 1)
            else:
                parts = [positions]
            for part in parts:
                pieces.append((number, offsets[part], sizes[part], starts[part]))

        threads = 0
        if is_cold and len(pieces) > 1:
            threads = min(_THREADS, len(pieces))
        for _ in ordered_map(functools.partial(self._read_piece, out, mode), pieces, threads, ahead=4):
            pass
        if is_cold and self._first_cold_read is None:
            self._first_cold_read = int(which[-1]), int(offsets[-1]), monotonic()

    def read_at_once(self, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray, starts: np.ndarray) -> None:
        """Read a few ranges of the first file, without probing the page cache."""
        self._read_piece(as_bytes(out), "warm", (0, offsets, sizes, starts))

    def read_directly(
        self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray, starts: np.ndarray | None
    ) -> None:
        starts = self.starts_in(out, which, offsets, sizes, starts)
        is_cold = self.is_slow(which, offsets) and len(which) > 0
        mode: _Mode
        if not is_cold:
            mode = "warm"
        elif self._is_worth_filling():
            mode = "filling"
        else:
            mode = "cold"
        self._read((which, offsets, sizes), as_bytes(out), starts, mode)

    def read_ahead(self, extents: Extents, out: np.ndarray, starts: np.ndarray, intent: Intent) -> None:
        which, offsets, sizes = extents
        # A long extent is cut into parts, so that the threads can share it.
        counts = -(-sizes // _PIECE_BYTES)
        part_numbers = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        within = part_numbers * _PIECE_BYTES
        part_sizes = np.minimum(np.repeat(sizes, counts) - within, _PIECE_BYTES)
        ranges = np.repeat(which, counts), np.repeat(offsets, counts) + within, part_sizes

        mode: _Mode = "cold"
        if intent.more_follow and self._is_worth_filling():
            mode = "filling"
        if intent.is_private and not (offsets % PAGE).any() and self._is_worth_bypassing(len(out)):
            mode = "direct"
        self._read(ranges, out, np.repeat(starts, counts) + within, mode)
