"""Per-stage counters. Any layer adds to the tally of the task that its thread is running."""

import threading
from collections import defaultdict
from time import perf_counter

Tally = defaultdict[str, float]

_current = threading.local()


def start_tally() -> Tally:
    tally: Tally = defaultdict(float)
    _current.tally = tally
    return tally


def count(name: str, amount: float) -> None:
    tally = getattr(_current, "tally", None)
    if tally is not None:
        tally[name] += amount


class stage:
    """Adds the seconds spent in a ``with`` block to a stage. Stages do not nest."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._start = perf_counter()

    def __exit__(self, *exception: object) -> None:
        count(self._name, perf_counter() - self._start)
