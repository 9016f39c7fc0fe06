"""The order of ``shuffle="blocks"``: runs of adjacent samples, divided among the ranks and mixed within windows.

Like ``order``, these are pure functions on which saved states rely, so their results must never change.

With W ranks there are W shards, and position p of the epoch is sample p // W of shard p % W. After any step the ranks
together have consumed a prefix of those positions, so one number is enough to resume from.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...base.compiling import kernel
from .order import derive_seed, shuffle_between


@dataclass(frozen=True)
class SampleRuns:
    """Samples in storage order, cut into runs of adjacent ones."""

    edges: np.ndarray  # from 0 to the number of samples
    samples: np.ndarray | None = None  # None if sample i is at position i

    def only(self, is_left: np.ndarray) -> "SampleRuns":
        """Return the runs with only the samples that the mask ``is_left`` selects."""
        samples = np.arange(self.edges[-1]) if self.samples is None else self.samples
        positions = np.flatnonzero(is_left[samples])
        edges = np.unique(np.searchsorted(positions, self.edges))
        return SampleRuns(edges, samples[positions])


@kernel
def _mix(
    run_starts: np.ndarray, sizes: np.ndarray, seed: int, out: np.ndarray, ends: np.ndarray, scratch: np.ndarray
) -> None:
    """Fill ``out`` with one window's positions, in rounds that each take about one from every run.

    A batch then has samples from as many runs as it can. ``ends`` is zeros, one more than the longest run, and
    ``scratch`` has room for that run.
    """
    rounds = len(ends) - 1
    for filling in range(2):  # The first time only counts each round.
        for run in range(len(sizes)):
            size = sizes[run]
            if filling:
                for offset in range(size):
                    scratch[offset] = run_starts[run] + offset
                shuffle_between(scratch, (0, size), seed + 1 + run)
            # The run's samples lie rounds / size apart, which is kept as a quotient and a remainder.
            turn, remainder = divmod(run * 7919 % rounds, size)  # Short runs must not all fall into the same rounds.
            stride, stride_remainder = divmod(rounds, size)
            for offset in range(size):
                if filling:
                    out[ends[turn + 1]] = scratch[offset]
                ends[turn + 1] += 1
                turn += stride
                remainder += stride_remainder
                if remainder >= size:
                    turn += 1
                    remainder -= size
        total = 0
        for turn in range(0 if filling else rounds):  # Replace each round's count with its start.
            count = ends[turn + 1]
            ends[turn + 1] = total
            total += count
    shuffle_between(out, ends, seed)


def _ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _shuffled_runs(count: int, groups: int, seed: int) -> np.ndarray:
    """Return ``count`` run numbers, group after group. Each group gets one of every ``groups`` adjacent runs."""
    group_of = np.arange(_ceil_div(count, groups) * groups) % groups
    shuffle_between(group_of, np.arange(0, len(group_of) + 1, groups), derive_seed(seed, "groups"))
    group_of = group_of[:count]
    order = np.argsort(group_of, kind="stable")
    shuffle_between(order, np.cumsum([0, *np.bincount(group_of)]), derive_seed(seed, "runs"))
    return order


@dataclass(frozen=True)
class LazyIndices:
    """A sequence of sample indices that is computed on demand. Slicing gives an array, and mixes only its windows."""

    window: Callable[[int], np.ndarray]  # the samples of the window with this number
    bounds: np.ndarray  # where each window begins, and where the last ends
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def part(self, positions: slice) -> "LazyIndices":
        """Return a slice that is still lazy."""
        chosen = range(self.start, self.stop)[positions]
        return replace(self, start=chosen.start, stop=max(chosen.start, chosen.stop))

    def __getitem__(self, positions: slice) -> np.ndarray:
        part = self.part(positions)
        pieces = [np.empty(0, np.int64)]
        first_window = np.searchsorted(self.bounds, part.start, "right") - 1
        end_window = np.searchsorted(self.bounds, part.stop)
        for number in range(first_window, end_window):
            offset = self.bounds[number]
            pieces.append(self.window(number)[max(0, part.start - offset) : part.stop - offset])
        return np.concatenate(pieces)


def _shard_start(count: int, ranks: int, shard: int) -> int:
    """Return where a shard begins when ``count`` samples are split as evenly as possible."""
    return count // ranks * shard + min(shard, count % ranks)


def _shard_indices(
    runs: SampleRuns, window_runs: int, ranks: int, shard: int, seed: int
) -> tuple[LazyIndices, np.ndarray]:
    """Return the samples of one of the ``ranks`` shards, and where each of its windows ends."""
    count = int(runs.edges[-1])
    all_sizes = np.diff(runs.edges)
    low = _shard_start(count, ranks, shard)
    high = _shard_start(count, ranks, shard + 1)
    if low == high:
        return LazyIndices(np.arange, np.zeros(1, np.int64), 0, 0), np.empty(0, np.int64)

    # Line up the shuffled runs, and take the samples from low to high.
    groups = ranks * _ceil_div(len(all_sizes), ranks * window_runs)
    order = _shuffled_runs(len(all_sizes), groups, seed)
    ends = np.cumsum(all_sizes[order])
    starts = ends - all_sizes[order]
    in_shard = (ends > low) & (starts < high)
    run_starts = (runs.edges[order] + np.maximum(low - starts, 0))[in_shard]
    sizes = (np.minimum(ends, high) - np.maximum(starts, low))[in_shard]

    whole_runs = len(sizes)
    if ranks > 1:
        whole_runs -= 2  # The first and the last may be shared with the neighboring shards.
    windows = max(1, _ceil_div(whole_runs, window_runs))
    cuts = (np.arange(windows + 1) * len(sizes) // windows).tolist()
    bounds = np.cumsum([0, *sizes])[cuts]

    @functools.lru_cache(1)
    def mixed(window: int) -> np.ndarray:
        in_window = slice(cuts[window], cuts[window + 1])
        positions = np.empty(bounds[window + 1] - bounds[window], np.int64)
        round_ends = np.zeros(sizes[in_window].max() + 1, np.int64)
        window_seed = derive_seed(seed, shard, window) >> 1
        _mix(run_starts[in_window], sizes[in_window], window_seed, positions, round_ends, np.empty_like(round_ends))
        if runs.samples is None:
            return positions
        return runs.samples[positions]

    return LazyIndices(mixed, bounds, 0, high - low), bounds[1:]


def remaining_indices(
    runs: SampleRuns,
    window_runs: int,
    history: Sequence[Sequence[int]],
    consumed: int,
    rank: int,
    seed: int,
    epoch: int,
) -> tuple[LazyIndices, np.ndarray]:
    """Return the samples that a rank has yet to read, and where each window ends among them.

    ``history`` has each world size that the epoch has had, with how many samples had been consumed when it began. At
    each change the remaining samples are shuffled and sharded again.
    """
    if len(history) > 1:
        is_left = np.ones(runs.edges[-1], np.bool_)
        for (ranks, start), (_, end) in itertools.pairwise(history):
            for shard in range(ranks):
                samples, _ = _shard_indices(runs, window_runs, ranks, shard, derive_seed(seed, epoch, start))
                done = len(range(shard, end - start, ranks))
                is_left[samples[:done]] = False
            runs = runs.only(is_left)
    ranks, start = history[-1]
    if (runs.edges[-1] + start - consumed) % ranks == 0:  # All shards have as much left, so each rank keeps its own.
        done = len(range(rank, consumed - start, ranks))
        shard = rank
    else:
        done, shard = divmod(consumed - start + rank, ranks)
    samples, ends = _shard_indices(runs, window_runs, ranks, shard, derive_seed(seed, epoch, start))
    return samples.part(slice(done, None)), ends[ends > done] - done
