"""The library's only thread pool, an ordered ``map`` on it, and the state that threads share."""

import contextvars
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import numpy as np

from .openmp import disable_openmp

T = TypeVar("T")
R = TypeVar("R")

_THREAD_NAME = "emnist-io"
_PATIENCE = 1.0  # the most seconds that closing an iterator waits for its threads
_POLL_SECONDS = 0.02  # between two checks of whether the work that is waiting has been abandoned

# One event for each pool that this thread works for, directly or through nested pools. It is set when that pool closes.
_closing_events = contextvars.ContextVar[tuple[threading.Event, ...]]("closings", default=())


class Abandoned(Exception):
    """Raised on a pool's thread to end work whose result nobody will take."""


def stop_if_abandoned() -> None:
    """Raise ``Abandoned`` if a pool that this thread works for has closed. Call it between the pieces of long work."""
    if any(closing.is_set() for closing in _closing_events.get()):
        raise Abandoned


def result_of(future: Future[R]) -> R:
    """Return ``future.result()``, unless the work that needs it is abandoned first."""
    while not future.done() and not futures.wait([future], _POLL_SECONDS).done:
        stop_if_abandoned()
    return future.result()


class Pool(Generic[T, R]):
    """A thread pool that runs ``work`` on each task. ``pending`` has the tasks and their futures, oldest first."""

    def __init__(self, work: Callable[[T], R], threads: int) -> None:
        self._work = work
        self._threads = threads
        self.pending = deque[tuple[T, Future[R]]]()
        self._start()

    def _start(self) -> None:
        started = self._started = list[threading.Thread]()
        self._closing = threading.Event()
        context = contextvars.copy_context()
        closings = (*_closing_events.get(), self._closing)

        def start_thread() -> None:
            started.append(threading.current_thread())
            for variable, value in context.items():
                variable.set(value)
            _closing_events.set(closings)
            disable_openmp()

        self._executor = ThreadPoolExecutor(self._threads, _THREAD_NAME, start_thread)
        self._process = os.getpid()

    def _follow_fork(self) -> None:
        """In a forked child, which has none of its parent's threads, start new ones and submit the tasks again."""
        if self._process != os.getpid():
            self._start()
            self.pending = deque((task, self._executor.submit(self._work, task)) for task, _ in self.pending)

    def submit(self, task: T) -> None:
        self._follow_fork()
        self.pending.append((task, self._executor.submit(self._work, task)))

    def forget_done(self) -> None:
        """Drop the oldest tasks that are done. This is for tasks whose results are of no interest."""
        while self.pending and self.pending[0][1].done():
            self.pending.popleft()

    def oldest(self, timeout: float) -> R:
        """Remove the oldest task and return its result. A ``timeout`` of 0 waits without limit."""
        self._follow_fork()
        if timeout and not futures.wait([self.pending[0][1]], timeout).done:
            raise TimedOut(f"Loading timed out after {timeout} seconds.")
        if _closing_events.get():  # This pool works for another one, which may be closed meanwhile.
            result_of(self.pending[0][1])
        return self.pending.popleft()[1].result()

    def close(self, patience: float | None) -> None:
        """Wait up to ``patience`` seconds for the tasks that have begun. Their threads end with them."""
        if os is None or self._process != os.getpid():  # At exit, the interpreter may have cleared the module.
            return
        self._closing.set()
        running = [future for _, future in self.pending if not future.cancel()]
        self._executor.shutdown(wait=False)
        if not futures.wait(running, patience).not_done:
            for thread in set(self._started) - {threading.current_thread()}:
                thread.join(patience)


class TimedOut(RuntimeError):
    """A result did not come within the timeout."""


def ordered_map(
    work: Callable[[T], R], tasks: Iterable[T], threads: int, ahead: float = 2, timeout: float = 0
) -> Generator[R, None, None]:
    """Run ``map`` on threads, with at most ``ahead`` tasks per thread outstanding. Closing it ends the threads.

    When a task's error is raised, no other task is running any more, so their memory can be used again. With a
    ``timeout``, a result that takes more seconds to come raises RuntimeError, and its thread is left behind.
    """
    if threads == 0:
        yield from map(work, tasks)
        return
    pool = Pool(work, threads)
    patience = None
    try:
        for task in tasks:
            pool.submit(task)
            if len(pool.pending) > round(threads * ahead):
                yield pool.oldest(timeout)
        while pool.pending:
            yield pool.oldest(timeout)
    except (KeyboardInterrupt, TimedOut):
        patience = 0.0
        raise
    except GeneratorExit:
        # The garbage collector closes an abandoned generator wherever it happens to run: perhaps on one of these
        # threads, or while a lock is held that they need. Waiting with no limit would then never end.
        patience = _PATIENCE
        raise
    finally:
        pool.close(patience)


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

_NEW = 0
_BUSY = 1
_DONE = 2


class Once(ProcessLocal):
    """Numbered pieces of work, each done once, by whichever thread needs it first.

    A Ctrl-C can land between any two lines, and so could skip the line that gives a claim up. A claim is therefore a
    lock that is held in a ``with`` block, which the interpreter itself releases, and it counts only while it is held.
    """

    process_local = ("_lock", "_claims", "_state", "left")

    def __init__(self, count: int) -> None:
        self._count = count
        super().__init__()

    def start_in_process(self) -> None:
        self._lock = threading.Lock()
        self._claims = dict[Any, np.ndarray]()
        self._state = np.zeros(self._count, np.uint8)
        self.left = self._count  # It may be too high after a Ctrl-C, which only costs a needless check.

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._claims = {}
        self._state[self._state == _BUSY] = _NEW

    def _claim(self, claim: Any, pieces: np.ndarray, step: int) -> tuple[np.ndarray, Any]:
        """Claim up to ``step`` pieces that nobody is working on.

        Returns them and None. If there are none, the second value is the claim to wait for instead.
        """
        with self._lock:
            for other_claim, its_pieces in list(self._claims.items()):
                if not other_claim.locked():
                    unfinished = its_pieces[self._state[its_pieces] == _BUSY]
                    self._state[unfinished] = _NEW
                    del self._claims[other_claim]
            claimed = pieces[self._state[pieces] == _NEW][:step]
            if len(claimed):
                self._claims[claim] = claimed
                self._state[claimed] = _BUSY
                return claimed, None
            for other_claim, its_pieces in self._claims.items():
                if pieces[0] in its_pieces:
                    return claimed, other_claim
            return claimed, None

    def ensure(self, pieces: np.ndarray, work: Callable[[np.ndarray], None], step: int) -> None:
        """Return when all ``pieces`` are done. Taking ``step`` at a time lets other threads share the rest."""
        pieces = np.unique(pieces[self._state[pieces] != _DONE])
        while True:
            pieces = pieces[self._state[pieces] != _DONE]
            if not len(pieces):
                return
            claim = threading.Lock()
            with claim:
                claimed, other_claim = self._claim(claim, pieces, step)
                if len(claimed):
                    work(claimed)
                    with self._lock:
                        self._state[claimed] = _DONE
                        self.left -= len(claimed)
            if other_claim is not None:
                with other_claim:  # Wait for the thread that holds it.
                    pass
