"""Which samples a rank gets, in which order and in which batches. Pure functions; no I/O.

Saved loader states rely on these giving the same result in every release, which is why the shuffle is
written out here: NumPy and torch do not promise that of theirs.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from ...base.compiling import kernel


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends on all of ``parts``."""
    return int.from_bytes(hashlib.sha256(" ".join(map(str, parts)).encode()).digest()[:8], "little") >> 1


@kernel
def shuffle_between(values: np.ndarray, bounds: np.ndarray | tuple[int, int], seed: int) -> None:
    """Fisher-Yates within each window, driven by SplitMix64."""
    state = np.uint64(seed)
    for window in range(len(bounds) - 1):
        part = values[bounds[window] : bounds[window + 1]]
        for last in range(len(part) - 1, 0, -1):
            state += np.uint64(0x9E3779B97F4A7C15)
            bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            bits ^= bits >> np.uint64(31)
            # The top 64 bits of bits * (last + 1), for last < 2**32. A remainder would be several times slower.
            size, half = np.uint64(last + 1), np.uint64(32)
            other = ((bits >> half) * size + ((bits & np.uint64(0xFFFFFFFF)) * size >> half)) >> half
            part[last], part[other] = part[other], part[last]


def permutation(count: int, seed: int, epoch: int) -> np.ndarray:
    order = np.arange(count, dtype=np.int64)
    shuffle_between(order, np.array([0, count], np.int64), derive_seed(seed, epoch))
    return order


def block_permutation(blocks: np.ndarray, window: int, seed: int, epoch: int) -> np.ndarray:
    """What ``shuffle="blocks"`` means in a state of version 1. Sample i lies in ``blocks[i]``.

    The blocks are shuffled, and then the samples within each ``window`` blocks.
    """
    _, block_of = np.unique(blocks, return_inverse=True)
    turn = permutation(int(block_of.max()) + 1 if len(blocks) else 0, seed, epoch)
    window_of = turn[block_of] // window
    order = np.argsort(window_of, kind="stable")
    bounds = np.concatenate([[0], np.cumsum(np.bincount(window_of))])
    shuffle_between(order, bounds, derive_seed(seed, epoch, "windows"))
    return order


@dataclass(frozen=True)
class Schedule:
    """One rank's batches, as positions in what is left of the epoch's order.

    A step takes the next run of the order and deals it to the ranks in slices, so that after any step the
    ranks together have had a prefix of the order. One number then says where a run stands.
    """

    starts: np.ndarray
    sizes: np.ndarray
    consumed: np.ndarray  # by all ranks together, after each step
    padding: int  # samples that all ranks together repeat

    def take(self, order: np.ndarray, consumed: int = 0) -> np.ndarray:
        """This rank's samples, batch after batch. Padding repeats the start of the epoch's whole ``order``."""
        total = int(self.sizes.sum())
        if total == len(order) - consumed and not self.padding:
            return order[consumed:]
        within = consumed + np.arange(total) - np.repeat(np.cumsum(self.sizes) - self.sizes, self.sizes)
        return order[(np.repeat(self.starts, self.sizes) + within) % len(order)]


def steps(count: int, batch_size: int, drop_last: bool, rank: int, world_size: int) -> Schedule:
    """Every rank gets the same number of steps and no empty batch; samples repeat only if there are too few."""
    full, rest = divmod(count, batch_size * world_size)
    last_steps = padding = 0
    if rest and not drop_last:
        last_steps = 1
        if rest < world_size and full and batch_size > 1:
            full, rest, last_steps = full - 1, rest + batch_size * world_size, 2
        padding = max(0, world_size - rest)
    sizes = np.full((full + last_steps) * world_size, batch_size, np.int64)
    if last_steps:
        slots = last_steps * world_size
        even, larger = divmod(rest + padding, slots)
        sizes[-slots:] = even + (np.arange(slots) < larger)
    ends = np.cumsum(sizes)
    consumed = np.minimum(ends[world_size - 1 :: world_size], count)
    return Schedule((ends - sizes)[rank::world_size], sizes[rank::world_size], consumed, padding)
