"""The sample cache: some bytes for each row of a column, in memory that worker processes share.

A cache's region of the arena holds a header, an index with the place of each row's entry, and the entries. An entry is
its size, its file's stamp and its bytes. It is in the index only while it is whole, so a killed worker leaves no
half-written entry. Readers take no lock: they check after a copy that the entry is still the same one.
"""

import mmap
import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.context import get_spawning_popen
from typing import Any, TypeVar

import numpy as np

from ..base.compiling import copy_bytes, kernel, prefetch
from ..base.errors import log_once
from .arena import Arena, own_arena

T = TypeVar("T")

# Places and lengths count words of 8 bytes.
_IS_OPEN, _END, _ENTRIES, _BYTES, _INDEX = range(5)  # the four words of the header, and the start of the index
_HEAD = 2  # an entry's size and stamp

NO_STAMPS = np.zeros(1, np.int64)  # for rows whose files are not looked at
_UNMAPPED = np.zeros(_INDEX, np.int64)


@kernel
def _copy_entries(
    words: np.ndarray,
    rows: np.ndarray,
    stamps: np.ndarray,
    skip: int,
    is_whole: bool,
    out: np.ndarray,
    hits: np.ndarray,
) -> None:
    """Copy each row's entry from the region ``words`` into ``out``, and mark it in ``hits``. See ``read``."""
    size = out.shape[1]
    base = np.int64(words.ctypes.data)
    last_place = len(words) - _HEAD - (skip + size + 7) // 8
    for number in range(len(rows)):
        if number + 12 < len(rows):
            prefetch(base + 8 * (_INDEX + rows[number + 12]))
            for line in range(0, min(size + 8 * _HEAD, 1024), 64):
                prefetch(base + 8 * words[_INDEX + rows[number + 4]] + line)
        place = words[_INDEX + rows[number]]
        stamp = stamps[min(number, len(stamps) - 1)]
        if not 0 < place <= last_place or words[place + 1] != stamp:
            continue
        if words[place] == skip + size or (words[place] > skip + size and not is_whole):
            copy_bytes(np.int64(out.ctypes.data) + number * size, base + 8 * (place + _HEAD) + skip, size)
            hits[number] = words[_INDEX + rows[number]] == place and words[place + 1] == stamp
    if not words[_IS_OPEN]:
        hits[:] = False


def _rows_of_bytes(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1).view(np.uint8)


def _close(arena: Arena, start: int, is_charged: bool) -> None:
    """Mark a cache's region as closed and free its memory, if this process owns it."""
    if os.getpid() != arena.owner:
        return
    with arena.locked():
        header = np.frombuffer(os.pread(arena.descriptor, 8 * _INDEX, start), np.int64)
        os.pwrite(arena.descriptor, bytes(8), start)  # Clear _IS_OPEN.
        freed = arena.free(start, start + arena.region_bytes)
        if freed and is_charged:
            arena.charge(-int(header[_BYTES]))


class SampleCache:
    """A cache with an entry of bytes for each of ``count`` rows. Its memory is freed when its process drops it.

    Forked and spawned processes share it. Any other copy starts empty.
    """

    def __init__(self, count: int, is_charged: bool) -> None:
        """Make an empty cache. Unless it ``is_charged``, it takes entries whatever is left of the memory budget."""
        self.count = count
        self._is_charged = is_charged
        self._arena: Arena | None = None
        self._start = 0
        self._words = _UNMAPPED
        try:
            arena = own_arena()
            self._start = arena.new_region()
            os.pwrite(arena.descriptor, np.int64(1).tobytes(), self._start)
        except OSError as error:
            log_once(f"Samples are not cached, as there is no shared memory ({error.strerror}). Is `ulimit -f` set?")
            return
        weakref.finalize(self, _close, arena, self._start, is_charged).atexit = False
        self._arena = arena

    @property
    def has_memory(self) -> bool:
        return self._arena is not None

    def renewed(self) -> "SampleCache":
        """Return this cache, or a new one in a process whose parent has dropped this one."""
        is_closed = self._words is not _UNMAPPED and not self._words[_IS_OPEN]
        if is_closed:
            return SampleCache(self.count, self._is_charged)
        return self

    def __getstate__(self) -> dict[str, Any]:
        if get_spawning_popen() is None:
            return {"count": self.count, "is_charged": self._is_charged}
        return {name: value for name, value in vars(self).items() if name != "_words"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_arena" in state:
            vars(self).update(state, _words=_UNMAPPED)
        else:
            SampleCache.__init__(self, **state)

    def _mapped(self, more: int = 0) -> np.ndarray:
        """Return the region, mapped to ``more`` words past its end, or as much as there is address space for."""
        words = self._words
        while self._arena and (words is _UNMAPPED or len(words) < words[_END] + more):
            pages = int(words[_END] + more) * 12 // mmap.PAGESIZE + 1  # with room to grow by a half
            try:
                words = self._arena.map(self._start, pages * mmap.PAGESIZE)
            except OSError:
                break
            self._words = words
        return words

    def _indexed(self) -> np.ndarray | None:
        """Return the mapped region if its index may be read, or else None.

        Until there has been an entry, reading the index would take memory that has not been counted.
        """
        words = self._mapped()
        if words[_END] and len(words) >= _INDEX + self.count:
            return words
        return None

    @property
    def entries(self) -> int:
        return int(self._mapped()[_ENTRIES])

    @property
    def nbytes(self) -> int:
        return int(self._mapped()[_BYTES])

    def lacks(self, rows: np.ndarray) -> np.ndarray:
        """Return for each row whether it has no entry, not even an outdated one."""
        words = self._indexed()
        if words is None:
            return np.ones(len(rows), np.bool_)
        return np.asarray(words[_INDEX + rows] == 0)

    def read(
        self, rows: np.ndarray, stamps: np.ndarray, out: np.ndarray, skip: int = 0, is_whole: bool = True
    ) -> np.ndarray:
        """Fill each row of ``out`` from its entry, after ``skip`` bytes. Returns for each whether it was a hit.

        An entry counts if it has the stamp, and if its rest fills the row. With ``is_whole`` it must not be longer.
        """
        hits = np.zeros(len(rows), np.bool_)
        if not len(rows):
            return hits
        words = self._indexed()
        if words is not None:
            _copy_entries(words, rows, stamps, skip, is_whole, _rows_of_bytes(out), hits)
        return hits

    def use(self, row: int, stamp: int, function: Callable[[np.ndarray], T]) -> T | None:
        """Call a function on an entry's bytes, which it must neither change nor keep. None if the entry is gone."""
        words = self._mapped()
        place = int(words[_INDEX + row])
        if not 0 < place < len(words) - _HEAD:
            return None
        size = int(words[place])
        data = words[place + _HEAD :].view(np.uint8)[:size]
        if words[place + 1] != stamp or not 0 < size == len(data):
            return None
        result = function(data)
        is_same_entry = words[_INDEX + row] == place and words[place + 1] == stamp
        if is_same_entry and words[_IS_OPEN]:
            return result
        return None

    def put(self, rows: np.ndarray, stamps: np.ndarray, values: np.ndarray) -> None:
        """Cache as many rows of ``values`` as fit, and free the entries that they outdate."""
        if self._arena is None or not len(rows):
            return
        size = values[0].nbytes
        length = _HEAD + (size + 7) // 8
        stamps = np.broadcast_to(stamps, len(rows))
        # `new` has the positions in `rows` that need a new entry. A row that is repeated counts once.
        if (np.diff(rows) > 0).all():
            new = np.arange(len(rows))
        else:
            _, first_positions = np.unique(rows, return_index=True)
            new = np.sort(first_positions)
        words = self._indexed()
        if words is not None:
            has_entry = words[_INDEX + rows[new]] > 0
            for number in new[has_entry].tolist():
                self.put_one(int(rows[number]), int(stamps[number]), (), values[number])
            new = new[~has_entry]
        with self._arena.locked():
            first, count = self._allocate(length, len(new))
        if not count:
            return
        chosen = slice(None) if count == len(rows) else new[:count]
        entries = np.empty((count, length), np.int64)
        entries[:, 0] = size
        entries[:, 1] = stamps[chosen]
        entries[:, _HEAD:].view(np.uint8)[:, :size] = _rows_of_bytes(values[chosen])
        if self._write(first, [entries]):
            with self._arena.locked():
                self._enter(rows[chosen], first + length * np.arange(count))

    def put_one(self, row: int, stamp: int, notes: Sequence[int], value: np.ndarray) -> bool:
        """Cache one row, with some int64 ``notes`` before its value. Returns whether it was written."""
        if self._arena is None:
            return False
        size = 8 * len(notes) + value.nbytes
        rows = np.array([row])
        with self._arena.locked():
            place = self._place_for(rows, stamp, size)
        if not place or not self._write(place, [np.array([size, stamp, *notes]), value]):
            return False
        with self._arena.locked():
            self._enter(rows, place)
        return True

    def _write(self, place: int, parts: list[np.ndarray]) -> bool:
        """Write the arrays end to end at ``place``, and return whether all of it was written.

        Writing through the mapping would take nearly twice as long, since each new page is first zeroed.
        """
        assert self._arena is not None
        buffers: list[Any] = list(map(np.ascontiguousarray, parts))
        with suppress(OSError):
            written = os.pwritev(self._arena.descriptor, buffers, self._start + 8 * place)
            return written == sum(part.nbytes for part in parts)
        return False

    def _place_for(self, rows: np.ndarray, stamp: int, size: int) -> int:
        """Return the place for a new entry of the one row in ``rows``, or 0 if there is no room or no need.

        An outdated entry gives up its place or its pages.
        """
        if not self.lacks(rows)[0]:
            words = self._mapped()
            place = int(words[_INDEX + rows[0]])
            if len(words) < words[_END] or words[place + 1] == stamp:
                return 0
            if words[place] == size:
                words[_INDEX + rows[0]] = 0
                words[_ENTRIES] -= 1
                return place
            self._drop(rows)
        place, count = self._allocate(_HEAD + (size + 7) // 8, 1)
        return place if count else 0

    def _drop(self, rows: np.ndarray) -> None:
        """Take these rows' entries out of the index, and free their whole pages."""
        assert self._arena is not None
        for row in rows.tolist():
            words = self._mapped()
            place = int(words[_INDEX + row])
            words[_INDEX + row] = 0
            words[_ENTRIES] -= 1
            if place < len(words):
                start = self._start + 8 * place
                freed = self._arena.free(start, start + 8 * _HEAD + int(words[place]))
                self._count_bytes(words, -freed)

    def _allocate(self, length: int, count: int) -> tuple[int, int]:
        """Make room for up to ``count`` entries. Returns the place of the first, and how many fit.

        A cache's very first entry also pays for the index.
        """
        assert self._arena is not None
        words = self._mapped()
        end = int(words[_END])
        first = end or _INDEX + self.count
        room = self._arena.room() if self._is_charged else self._arena.region_bytes
        furthest_end = min(end + room // 8, self._arena.region_bytes // 16)
        count = min(count, (furthest_end - first) // length)
        if count <= 0 or not words[_IS_OPEN]:
            return first, 0
        new_end = first + count * length
        words = self._mapped(new_end - end)
        if len(words) < new_end:
            return first, 0
        words[_END] = new_end
        self._count_bytes(words, 8 * (new_end - end))
        return first, count

    def _enter(self, rows: np.ndarray, places: np.ndarray | int) -> None:
        """Put entries that have been written whole into the index."""
        words = self._mapped()
        index = words[_INDEX:]
        if words[_IS_OPEN]:
            self._drop(rows[index[rows] > 0])  # Another thread has had the same sample meanwhile.
            index[rows] = places
            words[_ENTRIES] += len(rows)

    def _count_bytes(self, words: np.ndarray, size: int) -> None:
        assert self._arena is not None
        words[_BYTES] += size
        if self._is_charged:
            self._arena.charge(size)
