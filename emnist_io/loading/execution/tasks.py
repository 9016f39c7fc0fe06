"""The unit of a loader's work: a few neighboring batches of the order."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.rng import seeds_at
from ..sampling.block_shuffle import LazyIndices
from ..sampling.order import Schedule, derive_seed


@dataclass
class Task:
    """One or more batches, read together."""

    samples: Any  # an int64 array, or a list of whatever a sampler has yielded
    sizes: list[int]  # of the batches
    seed: tuple[int, ...] = ()  # the loader's seed, the epoch and the rank, or else torch's base seed and the rank
    positions: Sequence[int] = ()  # how many samples of the epoch are consumed after each batch
    starts: Sequence[int] = ()  # where each batch begins in the epoch's order
    rng_key: tuple[int, ...] = ()  # what the random parameters depend on, besides the positions in that order

    rng_positions: np.ndarray | None = None  # what replaces those positions, if they do not follow from ``starts``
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
        """Return each sample's seed, or None for a task that belongs to no epoch."""
        if not self.rng_key:
            return None
        return seeds_at(_seed_of_key(self.rng_key), self.sample_positions())

    def sample_positions(self) -> np.ndarray:
        """Return each sample's position in the epoch, from which its seed is derived."""
        if self.rng_positions is not None:
            return self.rng_positions
        per_batch = [np.arange(start, start + size) for start, size in zip(self.starts, self.sizes, strict=True)]
        if len(per_batch) > 1:
            return np.concatenate(per_batch)
        return per_batch[0]


@functools.lru_cache(16)
def _seed_of_key(rng_key: tuple[int, ...]) -> int:
    return derive_seed(*rng_key, "draws")


def tasks_of(
    samples: np.ndarray | LazyIndices,
    steps: Schedule,
    rows: int,
    seed: tuple[int, ...],
    rng_key: tuple[int, ...],
    is_block_shuffled: bool = False,
    starts_small: bool = False,
) -> Iterator[Task]:
    """Yield the batches of ``steps`` in tasks of about ``rows`` rows. With ``starts_small``, tasks grow to that size.

    A block shuffle puts samples at other positions with another number of ranks, so their seeds go by their indices.
    """
    batches_per_task = max(1, rows // int(steps.sizes.max(initial=1)))
    first_batches = [0]
    if starts_small and batches_per_task >= 16:
        for size in (batches_per_task // 16, batches_per_task // 4):
            first_batches.append(first_batches[-1] + size)
    bounds = itertools.chain(first_batches[:-1], itertools.count(first_batches[-1], batches_per_task))
    start = 0
    for first, last in itertools.pairwise(bounds):
        sizes = steps.sizes[first:last].tolist()
        if not sizes:
            return
        positions = steps.consumed[first:last].tolist()
        starts = steps.starts[first:last].tolist()
        indices = samples[start : start + sum(sizes)]
        rng_positions = indices if is_block_shuffled else None
        yield Task(indices, sizes, seed, positions, starts, rng_key, rng_positions)
        start += sum(sizes)
