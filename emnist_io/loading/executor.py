"""The one executor: it runs tasks on threads, delivers them in order, and keeps the time of each stage."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from ..base import resources, timing
from ..base.draws import seeds_at
from ..base.threads import ordered_map
from ..plans.plan import Plan
from ..table import column
from .order import Steps, derive_seed
from .pacing import Pace
from .transfer import Deliver, Transfer

STAGES = ("read", "decode", "transform", "copy")
_MOST_THREADS = 8  # by default; past this the GIL and the memory bus leave little to gain


@dataclass(frozen=True)
class Task:
    """One or more batches, read together."""

    samples: Any  # an int64 array, or for a dataset with no plan whatever its sampler yields
    sizes: list[int]  # of the batches
    seed: tuple[int, ...] = ()  # the loader's seed, the epoch and the rank
    positions: Sequence[int] = ()  # how many samples of the epoch are consumed after each batch
    starts: Sequence[int] = ()  # where each batch begins in the epoch's order
    draws: tuple[int, ...] = ()  # all that its samples' draws depend on, besides their places in that order

    places: np.ndarray | None = None  # what stands for those places, if they do not follow from ``starts``
    wait: Callable[[], None] | None = None  # returns once its samples have been fetched

    def seeds(self) -> np.ndarray | None:
        """Each sample's seed. None for a task that belongs to no epoch."""
        if not self.draws:
            return None
        return seeds_at(_seed_of_draws(self.draws), self.places_in_order())

    def places_in_order(self) -> np.ndarray:
        if self.places is not None:
            return self.places
        places = [np.arange(start, start + size) for start, size in zip(self.starts, self.sizes, strict=True)]
        return np.concatenate(places) if len(places) > 1 else places[0]


@functools.lru_cache(16)
def _seed_of_draws(parts: tuple[int, ...]) -> int:
    return derive_seed(*parts, "draws")


class Runner(ABC):
    """Makes the batches of one task. Several threads use a runner at once."""

    transfer: Transfer
    plan: Plan | None = None  # if it runs one
    task_rows = 1  # how many samples a task should have
    row_bytes = 0  # of a delivered sample; 0 if threads cannot share the read of one batch
    decoders: dict[str, str] = {}  # in words, for each column that is not read in its own way
    handed_over: dict[str, tuple[int, str]] = {}  # for a column, how many of its steps run elsewhere, and where
    random = False  # whether a plan's steps draw, here or elsewhere, so that the ranks must agree on the seed
    runs_python = False  # whether the user's code is called for each sample, on more than its label

    @abstractmethod
    def start(self, task: Task, threads: int) -> Deliver:
        """Do all that a loader thread can do. ``threads`` further threads may share a large read."""


def default_threads() -> int:
    return min(resources.cores(), _MOST_THREADS)


def tasks_of(
    samples: np.ndarray, steps: Steps, rows: int, skipped: int = 0, seed: tuple[int, ...] = (), dealt: bool = False
) -> Iterator[Task]:
    """The batches of ``steps``, grouped into tasks of about ``rows`` rows. ``skipped`` samples came before them.

    Samples that were ``dealt`` have other places with another number of ranks, so their draws go by their numbers.
    """
    group, start = max(1, rows // int(steps.sizes.max(initial=1))), 0
    columns = steps.sizes, steps.consumed + skipped, steps.starts + skipped
    for first in range(0, len(steps.sizes), group):
        sizes, positions, starts = (each[first : first + group].tolist() for each in columns)
        # The rank is left out of the draws, because the places are those in the order of all ranks together.
        some = samples[start : start + sum(sizes)]
        yield Task(some, sizes, seed, positions, starts, seed[:2], some if dealt else None)
        start += sum(sizes)


def timed_start(runner: Runner, task: Task, threads: int) -> tuple[Deliver, timing.Tally]:
    """Time that no stage claims counts as reading."""
    tally, began = timing.start_tally(), perf_counter()
    if task.wait:
        task.wait()
    deliver = runner.start(task, threads)
    tally["read"] += max(0.0, perf_counter() - began - sum(tally[stage] for stage in STAGES))
    return deliver, tally


def execute(
    runner: Runner,
    tasks: Iterable[Task],
    batch_size: int,
    threads: int,
    prefetch: int,
    totals: timing.Tally,
    timeout: float = 0,
    pace: Pace | None = None,
) -> Generator[tuple[Task, Iterable[Any]], None, None]:
    """Each task with its batches. Seconds per stage, summed over the threads, are added to ``totals``."""
    sharing = 0
    if batch_size >= threads > 1 and batch_size * runner.row_bytes >= 4 * column.LARGE_READ_BYTES:
        # Several batches of this size in flight for each thread would fill the memory. They share one instead.
        sharing, threads = threads, 1

    def start(task: Task) -> tuple[Task, Deliver, timing.Tally]:
        return task, *timed_start(runner, task, sharing)

    started = pace.map(start, tasks, prefetch) if pace else ordered_map(start, tasks, threads, prefetch, timeout)
    with closing(started) as results:
        for task, deliver, tally in results:
            own = timing.start_tally()
            batches = deliver()
            for name, amount in (*tally.items(), *own.items()):
                totals[name] += amount
            del deliver
            yield task, batches
