"""Run a feed's tasks on threads, in order, and keep the time of each stage."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from time import perf_counter
from typing import Any

import numpy as np

from ..base import timing
from ..base.threads import ordered_map
from ..plans.plan import SHARED_BYTES
from .feeds import Feed, Task

STAGES = ("read", "decode", "transform", "copy")


def tasks_of(
    indices: np.ndarray, sizes: np.ndarray, positions: np.ndarray, rows: int, key: tuple[int, ...]
) -> Iterator[Task]:
    """Batches that follow each other in ``indices``, grouped into tasks of about ``rows`` rows."""
    group = max(1, rows // int(sizes.max(initial=1)))
    start = 0
    for first in range(0, len(sizes), group):
        some = sizes[first : first + group].tolist()
        yield Task(indices[start : start + sum(some)], some, key, positions[first : first + group].tolist())
        start += sum(some)


def run(
    feed: Feed, tasks: Iterable[Task], batch_size: int, threads: int, prefetch: int, totals: timing.Tally
) -> Generator[tuple[Task, Iterable[Any]], None, None]:
    """Each task with its batches. Seconds per stage, summed over the threads, are added to ``totals``."""
    feed.threads = 1
    if batch_size >= threads > 1 and batch_size * feed.row_bytes >= 4 * SHARED_BYTES and feed.shares_reads:
        # Several batches of this size in flight for each thread would fill the memory. They share one instead.
        feed.threads, threads = threads, 1

    def produce(task: Task) -> tuple[Task, Any, timing.Tally]:
        tally, start = timing.start_tally(), perf_counter()
        produced = feed.produce(task)
        tally["read"] += max(0.0, perf_counter() - start - sum(tally[stage] for stage in STAGES))
        return task, produced, tally

    with closing(ordered_map(produce, tasks, threads, prefetch)) as results:
        for task, produced, tally in results:
            own = timing.start_tally()
            batches = feed.deliver(task, produced)
            for name, amount in (*tally.items(), *own.items()):
                totals[name] += amount
            del produced
            yield task, batches
