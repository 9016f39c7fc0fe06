"""Per-stage counters. Any layer adds to the tally of the task that its thread is running."""

import threading
from collections import defaultdict
from time import perf_counter

Tally = defaultdict[str, float]

_current = threading.local()


class own_tally:
    """Within this, the thread counts in a new tally, or in the given one. Afterwards it counts in its earlier one."""

    def __init__(self, tally: Tally | None = None) -> None:
        self._tally: Tally = defaultdict(float) if tally is None else tally

    def __enter__(self) -> Tally:
        self._outer = getattr(_current, "tally", None)
        _current.tally = self._tally
        return self._tally

    def __exit__(self, *exception: object) -> None:
        _current.tally = self._outer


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
