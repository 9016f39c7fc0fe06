"""An LRU cache of decoded chunks, so that neighboring reads do not decode them again."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from ..base.threads import ProcessLocal

CHUNK_CACHE_BYTES = 64 << 20  # for the whole process, however many files are open


class _Chunks(ProcessLocal):
    """The process's decoded chunks, least recently used first, and the locks of those that are being decoded."""

    def start_in_process(self) -> None:
        self.lock = threading.Lock()
        self.kept: OrderedDict[object, np.ndarray] = OrderedDict()
        self.claims: dict[object, threading.Lock] = {}  # each counts only while it is held, as in threads.Once
        self.size = 0


_chunks = _Chunks()
_owners = itertools.count()
_more_room: dict[object, int] = {}


@contextmanager
def more_room(size: int) -> Iterator[None]:
    """Keep ``size`` bytes more within the ``with`` block."""
    token = object()
    _more_room[token] = size
    try:
        yield
    finally:
        del _more_room[token]


def _keep(key: object, chunk: np.ndarray) -> np.ndarray:
    with _chunks.lock:
        _chunks.kept[key] = chunk
        _chunks.size += chunk.nbytes
        del _chunks.claims[key]
        room = CHUNK_CACHE_BYTES + sum(_more_room.copy().values())
        while _chunks.size > room and len(_chunks.kept) > 2:
            _chunks.size -= _chunks.kept.popitem(last=False)[1].nbytes
    return chunk


class ChunkCache:
    """One reader's handle on the process's cache of decoded chunks. Readers share the room, but never the chunks.

    A pickled copy starts with no chunks.
    """

    def __init__(self) -> None:
        self._owner = next(_owners)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ChunkCache, ()

    def get(self, numbers: tuple[int, ...], make: Callable[..., np.ndarray]) -> np.ndarray:
        """Return the cached result of ``make(*numbers)``. On a miss, one thread makes it while the others wait."""
        key = (self._owner, numbers)
        while True:
            claim = threading.Lock()
            with claim:
                with _chunks.lock:
                    if key in _chunks.kept:
                        _chunks.kept.move_to_end(key)
                        return _chunks.kept[key]
                    holder = _chunks.claims.get(key)
                    if holder is None or not holder.locked():
                        holder = claim
                        _chunks.claims[key] = claim
                if holder is claim:
                    return _keep(key, make(*numbers))
            with holder:  # Wait for the thread that is decoding it.
                pass
