"""Chooses by measurement whether a user's Python code runs on the loader's threads or on the caller's.

Threads speed up code that waits for a disk or releases the GIL. Code that holds the GIL runs at half speed on them,
and slows the training loop too. Nothing but the clock can tell which kind a dataset is.
"""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter
from typing import TypeVar

from ..base.threads import ordered_map

T = TypeVar("T")
R = TypeVar("R")

_TRIAL_SECONDS = 0.05
_STAY = 30  # times as long as the two trials took, so that the slower way costs a few per cent at most


@dataclass
class _Phase:
    """A stretch of tasks that run one way. It may span passes."""

    threads: int
    least_tasks: int
    least_seconds: float
    tasks: int = 0
    seconds: float = 0.0

    @property
    def is_over(self) -> bool:
        return self.tasks >= self.least_tasks and self.seconds >= self.least_seconds


class Pace:
    """Tries both ways in turn, stays with the faster for a while, and tries again. The caller's time counts too."""

    def __init__(self, threads: int, on_useless_threads: Callable[[], None]) -> None:
        self.threads, self._on_useless_threads = threads, on_useless_threads
        self._phases = [_Phase(0, 1, 0), *self._trials()]  # The first task pays for imports and caches.

    def _trials(self) -> list[_Phase]:
        return [_Phase(0, 2, _TRIAL_SECONDS), _Phase(self.threads, 2 * self.threads, _TRIAL_SECONDS)]

    def _current(self) -> _Phase:
        if self._phases[-1].is_over:
            alone, threaded = self._phases[-2:]
            useless = alone.seconds / alone.tasks < 0.95 * threaded.seconds / threaded.tasks
            stay = _Phase(0 if useless else self.threads, 1, _STAY * (alone.seconds + threaded.seconds))
            self._phases = [stay, *self._trials()]
            if useless:
                self._on_useless_threads()
        return next(phase for phase in self._phases if not phase.is_over)

    def map(self, work: Callable[[T], R], tasks: Iterable[T], ahead: int) -> Generator[R, None, None]:
        """As ``ordered_map``."""
        tasks = iter(tasks)
        for first in tasks:
            phase, since = self._current(), perf_counter()

            def of_phase(phase: _Phase = phase, first: T = first, began: float = since - phase.seconds) -> Iterator[T]:
                for count, task in enumerate(itertools.chain([first], tasks), phase.tasks + 1):
                    yield task
                    if count >= phase.least_tasks and perf_counter() - began >= phase.least_seconds:
                        return

            with closing(ordered_map(work, of_phase(), phase.threads, ahead)) as results:
                for result in results:
                    yield result
                    now = perf_counter()
                    phase.tasks, phase.seconds, since = phase.tasks + 1, phase.seconds + now - since, now
