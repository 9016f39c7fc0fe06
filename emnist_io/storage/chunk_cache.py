"""The pieces decoded last, so that neighboring reads do not decode them again."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from ..base.threads import ProcessLocal

CHUNK_CACHE_BYTES = 64 << 20  # for the whole process, however many files are open


class _Pieces(ProcessLocal):
    """The process's decoded pieces, least recently used first, and the locks of those that are being decoded."""

    def start_in_process(self) -> None:
        self.lock = threading.Lock()
        self.kept: OrderedDict[object, np.ndarray] = OrderedDict()
        self.underway: dict[object, threading.Lock] = {}  # each counts only while it is held, as in threads.Once
        self.size = 0


_pieces = _Pieces()
_owners = itertools.count()
_more_room: dict[object, int] = {}


@contextmanager
def more_room(size: int) -> Iterator[None]:
    """Keep ``size`` bytes more within the ``with`` block."""
    _more_room[asker := object()] = size
    try:
        yield
    finally:
        del _more_room[asker]


def _keep(key: object, piece: np.ndarray) -> np.ndarray:
    with _pieces.lock:
        _pieces.kept[key] = piece
        _pieces.size += piece.nbytes
        del _pieces.underway[key]
        room = CHUNK_CACHE_BYTES + sum(_more_room.copy().values())
        while _pieces.size > room and len(_pieces.kept) > 2:
            _pieces.size -= _pieces.kept.popitem(last=False)[1].nbytes
    return piece


class ChunkCache:
    """One reader's handle on the process's cache of decoded pieces. Readers share the room, but never the pieces.

    A pickled copy starts with no pieces.
    """

    def __init__(self) -> None:
        self._owner = next(_owners)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ChunkCache, ()

    def get(self, numbers: tuple[int, ...], make: Callable[..., np.ndarray]) -> np.ndarray:
        """The kept result of ``make(*numbers)``. If there is none, one thread makes it while the others wait."""
        key = (self._owner, numbers)
        while True:
            claim = threading.Lock()
            with claim:
                with _pieces.lock:
                    if key in _pieces.kept:
                        _pieces.kept.move_to_end(key)
                        return _pieces.kept[key]
                    other = _pieces.underway.get(key)
                    if is_mine := other is None or not other.locked():
                        _pieces.underway[key] = claim
                if is_mine:
                    return _keep(key, make(*numbers))
            with other or claim:
                pass
