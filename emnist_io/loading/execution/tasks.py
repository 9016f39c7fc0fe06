"""The unit of a loader's work: a few neighboring batches of the order."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.rng import seeds_at
from ..sampling.block_shuffle import Stream
from ..sampling.order import Schedule, derive_seed


@dataclass
class Task:
    """One or more batches, read together."""

    samples: Any  # an int64 array, or a list of whatever a sampler has yielded
    sizes: list[int]  # of the batches
    seed: tuple[int, ...] = ()  # the loader's seed, the epoch and the rank, or else torch's base seed and the rank
    positions: Sequence[int] = ()  # how many samples of the epoch are consumed after each batch
    starts: Sequence[int] = ()  # where each batch begins in the epoch's order
    draws: tuple[int, ...] = ()  # all that its samples' draws depend on, besides their places in that order

    places: np.ndarray | None = None  # what stands for those places, if they do not follow from ``starts``
    wait: Callable[[], None] | None = None  # returns once its samples have been fetched

    @property
    def has_fixed_seed(self) -> bool:
        """Whether ``seed`` begins with the loader's own, and so has an epoch too."""
        return len(self.seed) == 3

    @functools.cached_property
    def offsets(self) -> list[int]:
        """Where each batch begins in ``samples``."""
        return [0, *itertools.accumulate(self.sizes[:-1])]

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


def tasks_of(
    samples: np.ndarray | Stream,
    steps: Schedule,
    rows: int,
    seed: tuple[int, ...],
    draws: tuple[int, ...],
    dealt: bool = False,
    starts_small: bool = False,
) -> Iterator[Task]:
    """The batches of ``steps``, grouped into tasks of about ``rows`` rows. With ``starts_small`` they grow to that.

    Samples that were ``dealt`` have other places with another number of ranks, so their draws go by their numbers.
    """
    group = max(1, rows // int(steps.sizes.max(initial=1)))
    start = 0
    columns = steps.sizes, steps.consumed, steps.starts
    firsts = [0]
    for size in (group // 16, group // 4) if starts_small and group >= 16 else ():
        firsts.append(firsts[-1] + size)
    bounds = itertools.chain(firsts[:-1], itertools.count(firsts[-1], group))
    for first, last in itertools.pairwise(bounds):
        sizes, positions, starts = (each[first:last].tolist() for each in columns)
        if not sizes:
            return
        chosen = samples[start : start + sum(sizes)]
        yield Task(chosen, sizes, seed, positions, starts, draws, chosen if dealt else None)
        start += sum(sizes)
