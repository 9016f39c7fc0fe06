"""The pieces decoded last, so that neighbouring reads do not decode them again."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from ..base.threads import ProcessLocal

RECENT_BYTES = 64 << 20  # for the whole process, however many files are open


class _Pieces(ProcessLocal):
    def start_in_process(self) -> None:
        self.lock = threading.Lock()
        self.kept: OrderedDict[object, np.ndarray] = OrderedDict()
        self.underway: dict[object, Future[np.ndarray]] = {}
        self.size = 0


_pieces = _Pieces()
_owners = itertools.count()


class Recent:
    """One reader's view of the shared store."""

    def __init__(self) -> None:
        self._owner = next(_owners)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Recent, ()

    def get(self, numbers: tuple[int, ...], make: Callable[..., np.ndarray]) -> np.ndarray:
        """``make(*numbers)``, unless its result is still kept or another thread is already at it."""
        key = (self._owner, numbers)
        with _pieces.lock:
            if key in _pieces.kept:
                _pieces.kept.move_to_end(key)
                return _pieces.kept[key]
            mine = key not in _pieces.underway
            future = _pieces.underway.setdefault(key, Future())
        if not mine:
            return future.result()
        try:
            piece = make(*numbers)
        except BaseException as error:
            with _pieces.lock:
                del _pieces.underway[key]
            future.set_exception(error)
            raise
        with _pieces.lock:
            del _pieces.underway[key]
            _pieces.kept[key] = piece
            _pieces.size += piece.nbytes
            while _pieces.size > RECENT_BYTES and len(_pieces.kept) > 2:
                _pieces.size -= _pieces.kept.popitem(last=False)[1].nbytes
        future.set_result(piece)
        return piece
