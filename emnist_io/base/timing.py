"""Per-stage counters. Any layer adds to the tally of the task that its thread is running."""

import threading
from collections import defaultdict
from time import perf_counter

Tally = defaultdict[str, float]

_current = threading.local()


class own_tally:
    """A context in which the thread counts in a new tally, or in the given one. Its earlier tally is then restored."""

    def __init__(self, tally: Tally | None = None) -> None:
        self._tally: Tally = defaultdict(float) if tally is None else tally

    def __enter__(self) -> Tally:
        self._outer = getattr(_current, "tally", None)
        _current.tally = self._tally
        return self._tally

    def __exit__(self, *exception: object) -> None:
        _current.tally = self._outer


def add(tally: Tally, threads: int) -> None:
    """Add the tally of one of ``threads`` helper threads, which worked in parallel on this thread's task."""
    for name, amount in tally.items():
        if name == "decoded_bytes":
            count(name, amount)
        else:
            seconds = amount / max(1, threads)
            count(name, seconds)
            _current.claimed = getattr(_current, "claimed", 0.0) + seconds


def count(name: str, amount: float) -> None:
    """Add ``amount`` to a counter of this thread's tally, if it has a tally."""
    tally = getattr(_current, "tally", None)
    if tally is not None:
        tally[name] += amount


class stage:
    """A context that adds the seconds spent in it to a stage, less those that nested stages claim."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._claimed_before = getattr(_current, "claimed", 0.0)
        self._start = perf_counter()

    def __exit__(self, *exception: object) -> None:
        claimed = self._claimed_before + perf_counter() - self._start
        count(self._name, max(0.0, claimed - getattr(_current, "claimed", 0.0)))
        _current.claimed = claimed
