"""Which samples a rank gets, in which order and in which batches. Pure functions; no I/O.

Saved loader states rely on these giving the same result in every release, which is why the shuffle is
written out here: NumPy and torch do not promise that of theirs.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from ...base.compiling import kernel


def derive_seed(*parts: object) -> int:
    """Return a 63-bit seed that depends on all of ``parts``."""
    text = " ".join(map(str, parts))
    digest = hashlib.sha256(text.encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


@kernel
def shuffle_between(values: np.ndarray, bounds: np.ndarray | tuple[int, int], seed: int) -> None:
    """Shuffle ``values`` in place between each two neighboring ``bounds``, by Fisher-Yates with SplitMix64."""
    state = np.uint64(seed)
    for window in range(len(bounds) - 1):
        part = values[bounds[window] : bounds[window + 1]]
        for last in range(len(part) - 1, 0, -1):
            state += np.uint64(0x9E3779B97F4A7C15)
            bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            bits ^= bits >> np.uint64(31)
            # The top 64 bits of bits * (last + 1), for last < 2**32. A remainder would be several times slower.
            size = np.uint64(last + 1)
            half = np.uint64(32)
            other = ((bits >> half) * size + ((bits & np.uint64(0xFFFFFFFF)) * size >> half)) >> half
            part[last], part[other] = part[other], part[last]


def permutation(count: int, seed: int, epoch: int) -> np.ndarray:
    order = np.arange(count, dtype=np.int64)
    shuffle_between(order, np.array([0, count], np.int64), derive_seed(seed, epoch))
    return order


def block_permutation(blocks: np.ndarray, window: int, seed: int, epoch: int) -> np.ndarray:
    """Return the order of ``shuffle="blocks"`` in a state of version 1. Sample i lies in ``blocks[i]``.

    The blocks are shuffled, and then the samples within each ``window`` blocks.
    """
    _, block_of = np.unique(blocks, return_inverse=True)
    block_count = int(block_of.max()) + 1 if len(blocks) else 0
    position_of_block = permutation(block_count, seed, epoch)
    window_of = position_of_block[block_of] // window
    order = np.argsort(window_of, kind="stable")
    bounds = np.concatenate([[0], np.cumsum(np.bincount(window_of))])
    shuffle_between(order, bounds, derive_seed(seed, epoch, "windows"))
    return order


@dataclass(frozen=True)
class Schedule:
    """One rank's batches, as positions in what is left of the epoch's order.

    Each training step takes the next samples of the order and gives every rank a slice of them. After any step the
    ranks together have consumed a prefix of the order, so one number is enough to resume from.
    """

    starts: np.ndarray
    sizes: np.ndarray
    consumed: np.ndarray  # by all ranks together, after each step
    padding: int  # samples that all ranks together repeat

    def take(self, order: np.ndarray, consumed: int = 0) -> np.ndarray:
        """Return this rank's samples, batch after batch. Padding repeats the start of the epoch's whole ``order``."""
        total = int(self.sizes.sum())
        if total == len(order) - consumed and not self.padding:
            return order[consumed:]
        batch_offsets = np.cumsum(self.sizes) - self.sizes
        within_batch = np.arange(total) - np.repeat(batch_offsets, self.sizes)
        return order[(consumed + np.repeat(self.starts, self.sizes) + within_batch) % len(order)]


def steps(count: int, batch_size: int, drop_last: bool, rank: int, world_size: int) -> Schedule:
    """Return one rank's batches for ``count`` samples.

    Every rank gets the same number of steps and no empty batch. Samples repeat only if there are too few for that.
    """
    full_steps, remainder = divmod(count, batch_size * world_size)
    short_steps = 0
    padding = 0
    if remainder and not drop_last:
        short_steps = 1
        if remainder < world_size and full_steps and batch_size > 1:
            # Some ranks would get nothing, so spread the last full step and the remainder over two steps.
            full_steps -= 1
            remainder += batch_size * world_size
            short_steps = 2
        padding = max(0, world_size - remainder)
    sizes = np.full((full_steps + short_steps) * world_size, batch_size, np.int64)
    if short_steps:
        short_batches = short_steps * world_size
        size, larger_batches = divmod(remainder + padding, short_batches)
        last_sizes = sizes[-short_batches:]
        last_sizes[:] = size
        last_sizes[:larger_batches] += 1
    ends = np.cumsum(sizes)
    starts = ends - sizes
    consumed = np.minimum(ends[world_size - 1 :: world_size], count)
    return Schedule(starts[rank::world_size], sizes[rank::world_size], consumed, padding)
