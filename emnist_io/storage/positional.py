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
_PIECE_BYTES, _PIECE_RANGES = 4 << 20, 512  # that one thread reads before it looks whether it should go on
_AROUND = 1 << 20  # bytes that are read around a row while the page cache is being filled
_SMALL = 256 << 20  # bytes. Data of this size is better read whole than row by row, from the start.
_TRIAL_SECONDS = 3.0  # of cold reads, after which larger data is read whole too if the page cache has kept all of it
_PROBES = 8  # bytes of a read that are looked up in the page cache, to learn whether the files are cold
_SOON, _LATE = 0.05, 1.0  # the shortest and the longest pause between two such looks, in seconds
_MANY = 1 << 16  # ranges. A read of this many looks anew, even during the pause.
_chance = random.Random()  # The user's own generator must not be drawn from.

_Piece = tuple[int, np.ndarray, np.ndarray, np.ndarray]  # a file, and the offsets, sizes and starts of ranges in it
# "filling" is a cold read that also brings the bytes around it into the page cache. "direct" bypasses the page cache.
_Way = Literal["warm", "cold", "filling", "direct"]


@kernel
def _read_ranges(descriptor: int, offsets: np.ndarray, sizes: np.ndarray, targets: np.ndarray) -> bool:
    """Read each range to its target address, and neighboring ones in one call. False if a read fails."""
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


@kernel
def _ask_for(descriptor: int, offsets: np.ndarray, sizes: np.ndarray) -> None:
    """Have the disk start on all of these ranges at once."""
    for index in range(len(offsets)):
        if sizes[index]:  # A size of 0 would mean the rest of the file.
            _advise(descriptor, offsets[index], sizes[index], _WILL_NEED)


def disk_reads() -> int:
    """The blocks of 512 bytes that this thread has had read from a disk. Always 0 where that is not counted."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock if hasattr(resource, "RUSAGE_THREAD") else 0


class PositionalStore(PrefetchingStore):
    """A store that opens each file for each call, and reads without the GIL.

    It probes the page cache to learn whether the files are cold, which means that reads go to the disk. Cold reads are
    shared among threads.
    """

    process_local: tuple[str, ...] = (
        "_held", "_next_look", "_pause", "_is_cold", "_witness", "_evicts", "_asked", "_bypassed", "_probed"
    )  # fmt: skip

    def start_in_process(self) -> None:
        super().start_in_process()
        self._next_look, self._pause, self._is_cold = 0.0, _SOON, False
        self._probed = 0  # places that the last look was given
        self._witness: tuple[int, int, float] | None = None  # the file and offset of the first cold read, and when
        self._evicts = False  # whether the page cache has been seen to drop the bytes of that read
        self._asked: set[int] = set()  # the stretches of _AROUND bytes that have been read whole
        self._bypassed = 0  # bytes that have been read past the page cache since it was last tried

    def _is_cached(self, number: int, offset: int) -> bool:
        """Whether the page cache has this byte. If the system will not say, whether all files fit half the memory."""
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
        return disk_reads() == before  # The question starts a read, which a quick disk ends before the answer.

    def note_cold(self) -> None:
        self._is_cold, self._pause, self._next_look, self._probed = True, _SOON, monotonic() + _SOON, _PROBES

    def is_slow(self, which: np.ndarray, offsets: np.ndarray) -> bool:
        now, count = monotonic(), len(which)
        # What was found for one row says little of a whole batch.
        if count and (now >= self._next_look or count >= _MANY or min(count, _PROBES) > self._probed):
            self._next_look, self._probed, step = now + self._pause, min(count, _PROBES), -(-count // _PROBES)
            places = zip(which[step // 2 :: step].tolist(), offsets[step // 2 :: step].tolist(), strict=True)
            # A file's first pages were read when it was opened, and so say nothing of the rest.
            self._is_cold = not all(self._is_cached(number, at) for number, at in places if at >= mmap.PAGESIZE)
            self._pause = _SOON if self._is_cold or self._evicts else min(2 * self._pause, _LATE)
        return self._is_cold

    def _is_worth_filling(self) -> bool:
        """Whether the page cache is likely to keep all files. Its size cannot be known, as others share it."""
        if (size := self.lengths.sum()) > resources.memory() // 2 or self._evicts:
            return False
        if self._witness is None:
            return bool(size <= _SMALL)
        self._evicts = not self._is_cached(*self._witness[:2])
        return not self._evicts and bool(size <= _SMALL or monotonic() > self._witness[2] + _TRIAL_SECONDS)

    def _is_worth_bypassing(self, size: int) -> bool:
        """Whether the page cache would drop ``size`` further bytes before they are needed again."""
        if self._bypassed > self.lengths.sum():  # An epoch has passed, and memory may have become free.
            self._bypassed, self._evicts, self._witness = 0, False, None
        if not self._evicts and self._witness:
            self._evicts = not self._is_cached(*self._witness[:2])
        self._bypassed += size * self._evicts
        return self._evicts or bool(self.lengths.sum() > resources.memory())

    def _read_past_the_page_cache(self, out: np.ndarray, piece: _Piece) -> bool:
        """O_DIRECT takes a sixth of the processor time. False if the piece or its file system does not suit it."""
        number, offsets, sizes, starts = piece
        targets, file = out.ctypes.data + starts, self.files[number]
        if ((offsets | sizes | targets) % PAGE).any():
            return False
        if self._is_cached(number, int(offsets[0] + _chance.randrange(int(sizes[0])))):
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

    def _read_piece(self, out: np.ndarray, way: _Way, piece: _Piece) -> None:
        """Read ranges of one file. The array ``out`` is passed, as a thread may outlive an interrupted caller."""
        number, offsets, sizes, starts = piece
        stop_if_abandoned()
        if way == "direct" and self._read_past_the_page_cache(out, piece):
            return
        with (file := self.files[number]).opened() as descriptor:
            if way != "warm" and _CAN_ADVISE:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)  # The kernel's own guesses would be wrong.
                first = int(self._firsts[number])
                for start in np.unique(offsets // _AROUND * _AROUND).tolist() if way == "filling" else ():
                    if first + start not in self._asked:
                        stop_if_abandoned()
                        self._asked.add(first + start)
                        for within in range(0, _AROUND, 128 << 10):  # The kernel may cut longer advice short.
                            os.posix_fadvise(descriptor, start + within, 128 << 10, _WILL_NEED)
                _ask_for(descriptor, offsets, sizes)
            done = _read_ranges(descriptor, offsets, sizes, out.ctypes.data + starts)
        file.check()  # afterwards, to see a change made during the read
        if not done:
            raise unreadable(file.path)

    def _read(self, ranges: Extents, out: np.ndarray, starts: np.ndarray, way: _Way) -> None:
        (which, offsets, sizes), is_cold = ranges, way != "warm"
        weights, pieces = np.maximum(sizes, _PIECE_BYTES // _PIECE_RANGES), []
        share = int(weights.sum()) // (2 * _THREADS) if is_cold else _PIECE_BYTES  # so that no thread is idle for long
        load = min(_PIECE_BYTES, max(_PIECE_BYTES // 8, share))
        for number, positions in groups(which):
            loads = np.cumsum(weights[positions]) // load
            for some in np.split(positions, np.flatnonzero(np.diff(loads)) + 1) if loads[-1] else [positions]:
                pieces.append((number, offsets[some], sizes[some], starts[some]))
        threads = min(_THREADS, len(pieces)) if is_cold and len(pieces) > 1 else 0
        for _ in ordered_map(functools.partial(self._read_piece, out, way), pieces, threads, ahead=4):
            pass
        if is_cold and self._witness is None:
            self._witness = int(which[-1]), int(offsets[-1]), monotonic()

    def read_at_once(self, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray, starts: np.ndarray) -> None:
        """A few ranges of the first file, with no look at the page cache."""
        self._read_piece(as_bytes(out), "warm", (0, offsets, sizes, starts))

    def read_directly(
        self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray, starts: np.ndarray | None
    ) -> None:
        starts = self.starts_in(out, which, offsets, sizes, starts)
        is_cold = self.is_slow(which, offsets) and len(which) > 0
        way: _Way = "warm" if not is_cold else "filling" if self._is_worth_filling() else "cold"
        self._read((which, offsets, sizes), as_bytes(out), starts, way)

    def read_ahead(self, extents: Extents, out: np.ndarray, starts: np.ndarray, intent: Intent) -> None:
        which, offsets, sizes = extents
        counts = -(-sizes // _PIECE_BYTES)  # A long extent is shared among the threads.
        within = (np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)) * _PIECE_BYTES
        parts = np.minimum(np.repeat(sizes, counts) - within, _PIECE_BYTES)
        ranges = np.repeat(which, counts), np.repeat(offsets, counts) + within, parts
        way: _Way = "filling" if intent.more_follow and self._is_worth_filling() else "cold"
        if intent.is_private and not (offsets % PAGE).any() and self._is_worth_bypassing(len(out)):
            way = "direct"
        self._read(ranges, out, np.repeat(starts, counts) + within, way)
