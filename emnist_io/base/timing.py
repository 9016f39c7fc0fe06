"""Per-stage counters. Any layer adds to the tally of the task that its thread is running."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

Tally = defaultdict[str, float]

_current = threading.local()


@contextmanager
def own_tally() -> Iterator[Tally]:
    """Within this, the thread counts in a new tally. Afterwards it counts in its earlier one again."""
    outer = getattr(_current, "tally", None)
    tally: Tally = defaultdict(float)
    _current.tally = tally
    try:
        yield tally
    finally:
        _current.tally = outer


def add(tally: Tally, threads: int) -> None:
    """Counts what one of so many threads has done for this thread's task, side by side with the others."""
    for name, amount in tally.items():
        if name == "decoded_bytes":
            count(name, amount)
        else:
            count(name, amount / max(1, threads))
            _current.claimed = getattr(_current, "claimed", 0.0) + amount / max(1, threads)


def count(name: str, amount: float) -> None:
    tally = getattr(_current, "tally", None)
    if tally is not None:
        tally[name] += amount


class stage:
    """Adds the seconds spent in a ``with`` block to a stage, less those that other stages claim within it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._claimed_before = getattr(_current, "claimed", 0.0)
        self._start = perf_counter()

    def __exit__(self, *exception: object) -> None:
        claimed = self._claimed_before + perf_counter() - self._start
        count(self._name, max(0.0, claimed - getattr(_current, "claimed", 0.0)))
        _current.claimed = claimed
