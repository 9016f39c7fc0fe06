"""The one executor: it runs tasks on threads, delivers them in order, and keeps the time of each stage."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from ..base import resources, timing
from ..base.threads import ordered_map
from ..table import column
from .transfer import Deliver

STAGES = ("read", "decode", "transform", "copy")
_MOST_THREADS = 8  # by default; past this the GIL and the memory bus leave little to gain


@dataclass(frozen=True)
class Task:
    """One or more batches, read together."""

    samples: Any  # an int64 array, or for a dataset with no plan whatever its sampler yields
    sizes: list[int]  # of the batches
    seed: tuple[int, ...] = ()  # the loader's seed, the epoch and the rank
    positions: Sequence[int] = ()  # how many samples of the epoch are consumed after each batch


class Runner(ABC):
    """Makes the batches of one task. Several threads use a runner at once."""

    task_rows = 1  # how many samples a task should have
    row_bytes = 0  # of a delivered sample; 0 if threads cannot share the read of one batch

    @abstractmethod
    def start(self, task: Task, threads: int) -> Deliver:
        """Do all that a loader thread can do. ``threads`` further threads may share a large read."""


def default_threads() -> int:
    return min(resources.cores(), _MOST_THREADS)


def tasks_of(
    samples: np.ndarray, sizes: np.ndarray, positions: np.ndarray, rows: int, seed: tuple[int, ...] = ()
) -> Iterator[Task]:
    """Batches that follow each other in ``samples``, grouped into tasks of about ``rows`` rows."""
    group = max(1, rows // int(sizes.max(initial=1)))
    start = 0
    for first in range(0, len(sizes), group):
        some = sizes[first : first + group].tolist()
        yield Task(samples[start : start + sum(some)], some, seed, positions[first : first + group].tolist())
        start += sum(some)


def execute(
    runner: Runner, tasks: Iterable[Task], batch_size: int, threads: int, prefetch: int, totals: timing.Tally
) -> Generator[tuple[Task, list[Any]], None, None]:
    """Each task with its batches. Seconds per stage, summed over the threads, are added to ``totals``."""
    sharing = 0
    if batch_size >= threads > 1 and batch_size * runner.row_bytes >= 4 * column.LARGE_READ_BYTES:
        # Several batches of this size in flight for each thread would fill the memory. They share one instead.
        sharing, threads = threads, 1

    def start(task: Task) -> tuple[Task, Deliver, timing.Tally]:
        tally, began = timing.start_tally(), perf_counter()
        deliver = runner.start(task, sharing)
        tally["read"] += max(0.0, perf_counter() - began - sum(tally[stage] for stage in STAGES))
        return task, deliver, tally

    with closing(ordered_map(start, tasks, threads, prefetch)) as results:
        for task, deliver, tally in results:
            own = timing.start_tally()
            batches = deliver()
            for name, amount in (*tally.items(), *own.items()):
                totals[name] += amount
            del deliver
            yield task, batches
