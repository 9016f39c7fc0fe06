"""The only threads and queues, and the state that threads share."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")

_THREAD_NAME = "emnist-io"


def ordered_map(
    work: Callable[[T], R], tasks: Iterable[T], threads: int, ahead: int = 2, timeout: float = 0
) -> Generator[R, None, None]:
    """``map`` on threads, with at most ``ahead`` tasks per thread outstanding. Closing it ends the threads.

    With a ``timeout``, a result that takes more seconds to come raises RuntimeError, and its thread is left behind.
    """
    if threads == 0:
        yield from map(work, tasks)
        return
    pool = ThreadPoolExecutor(threads, _THREAD_NAME)
    pending: deque[Future[R]] = deque()
    wait = True

    def oldest() -> R:
        nonlocal wait
        if timeout and not futures.wait([pending[0]], timeout).done:
            wait = False
            raise RuntimeError(f"Loading timed out after {timeout} seconds.")
        return pending.popleft().result()

    try:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > threads * ahead:
                yield oldest()
        while pending:
            yield oldest()
    except KeyboardInterrupt:
        wait = False
        raise
    finally:
        # The garbage collector can close this generator on one of its own threads, which cannot join itself.
        on_worker = threading.current_thread().name.startswith(_THREAD_NAME)
        pool.shutdown(wait=wait and not on_worker, cancel_futures=True)


class ProcessLocal:
    """Base of objects with locks or handles, which are made anew after a fork and after unpickling."""

    process_local: tuple[str, ...] = ()  # the attributes that start_in_process sets

    def __init__(self) -> None:
        self.start_in_process()
        _instances.add(self)

    def start_in_process(self) -> None:
        raise NotImplementedError

    def after_fork(self) -> None:
        self.start_in_process()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self.process_local}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        ProcessLocal.__init__(self)


_instances: "weakref.WeakSet[ProcessLocal]" = weakref.WeakSet()


def _after_fork() -> None:
    for instance in list(_instances):
        instance.after_fork()


os.register_at_fork(after_in_child=_after_fork)

_NEW, _BUSY, _DONE = 0, 1, 2


class Once(ProcessLocal):
    """Numbered pieces of work, each done once, by whichever thread needs it first."""

    process_local = ("_changed", "_state", "left")

    def __init__(self, count: int) -> None:
        self._count = count
        super().__init__()

    def start_in_process(self) -> None:
        self._changed = threading.Condition()
        self._state = np.zeros(self._count, np.uint8)
        self.left = self._count

    def after_fork(self) -> None:
        self._changed = threading.Condition()
        self._state[self._state == _BUSY] = _NEW

    def ensure(self, pieces: np.ndarray, work: Callable[[np.ndarray], None], step: int) -> None:
        """Return when all ``pieces`` are done. Taking ``step`` at a time lets other threads share the rest."""
        pieces = np.unique(pieces[self._state[pieces] != _DONE])
        while len(pieces):
            with self._changed:
                pieces = pieces[self._state[pieces] != _DONE]
                mine = pieces[self._state[pieces] == _NEW][:step]
                if not len(mine):
                    if len(pieces):
                        self._changed.wait()
                    continue
                self._state[mine] = _BUSY
            outcome = _NEW
            try:
                work(mine)
                outcome = _DONE
            finally:
                with self._changed:
                    self._state[mine] = outcome
                    self.left -= len(mine) * (outcome == _DONE)
                    self._changed.notify_all()
