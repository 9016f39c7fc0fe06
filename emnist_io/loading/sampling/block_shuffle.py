"""The order of ``shuffle="blocks"``: runs of neighboring samples, dealt to ranks and mixed within windows.

Like ``order``, these are pure functions on which saved states rely, so their results must never change.

Each of W ranks has a stream of samples, and place p of the epoch is sample p // W of stream p % W. After any step the
ranks together have had a prefix of those places, so one number says where a run stands.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...base.compiling import kernel
from .order import derive_seed, shuffle_between


@dataclass(frozen=True)
class Runs:
    """Samples in the order in which they are stored, cut into runs."""

    edges: np.ndarray  # from 0 to the number of samples
    samples: np.ndarray | None = None  # None if each lies at the place of its own number

    def only(self, is_left: np.ndarray) -> "Runs":
        samples = np.arange(self.edges[-1]) if self.samples is None else self.samples
        places = np.flatnonzero(is_left[samples])
        return Runs(np.unique(np.searchsorted(places, self.edges)), samples[places])


@kernel
def _mix(firsts: np.ndarray, sizes: np.ndarray, seed: int, out: np.ndarray, ends: np.ndarray, own: np.ndarray) -> None:
    """Fill ``out`` with one window's places, in rounds that each take about one from every run.

    A batch so draws on as many runs as it can. ``ends`` is zeros, one more than the longest run, and ``own`` is room
    for that run.
    """
    rounds = len(ends) - 1
    for filling in range(2):  # The first time only counts each round.
        for run in range(len(sizes)):
            size = sizes[run]
            if filling:
                for at in range(size):
                    own[at] = firsts[run] + at
                shuffle_between(own, (0, size), seed + 1 + run)
            turn, rest = divmod(run * 7919 % rounds, size)  # Short runs must not all fall into the same rounds.
            whole, part = divmod(rounds, size)
            for at in range(size):
                if filling:
                    out[ends[turn + 1]] = own[at]
                ends[turn + 1] += 1
                turn, rest = turn + whole, rest + part
                if rest >= size:
                    turn, rest = turn + 1, rest - size
        total = 0
        for turn in range(0 if filling else rounds):
            ends[turn + 1], total = total, total + ends[turn + 1]
    shuffle_between(out, ends, seed)


def _dealt(count: int, groups: int, seed: int) -> np.ndarray:
    """The numbers of ``count`` runs, group after group. Each group gets one from every stretch of ``groups`` runs."""
    group = np.arange(-(-count // groups) * groups) % groups
    shuffle_between(group, np.arange(0, len(group) + 1, groups), derive_seed(seed, "groups"))
    order = np.argsort(group[:count], kind="stable")
    shuffle_between(order, np.cumsum([0, *np.bincount(group[:count])]), derive_seed(seed, "runs"))
    return order


@dataclass(frozen=True)
class Stream:
    """Some samples in order. Slicing gives an array, and mixes only the windows that it needs."""

    window: Callable[[int], np.ndarray]  # the samples of the window with this number
    bounds: np.ndarray  # where each window begins, and where the last ends
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def part(self, places: slice) -> "Stream":
        chosen = range(self.start, self.stop)[places]
        return replace(self, start=chosen.start, stop=max(chosen.start, chosen.stop))

    def __getitem__(self, places: slice) -> np.ndarray:
        part, pieces = self.part(places), [np.empty(0, np.int64)]
        for number in range(
            np.searchsorted(self.bounds, part.start, "right") - 1, np.searchsorted(self.bounds, part.stop)
        ):
            first = self.bounds[number]
            pieces.append(self.window(number)[max(0, part.start - first) : part.stop - first])
        return np.concatenate(pieces)


def _stream(runs: Runs, window: int, ranks: int, number: int, seed: int) -> tuple[Stream, np.ndarray]:
    """One of the ranks' streams, and where each of its windows ends. ``window`` counts runs."""
    count, sizes = int(runs.edges[-1]), np.diff(runs.edges)
    low, high = (count // ranks * each + min(each, count % ranks) for each in (number, number + 1))
    if low == high:
        return Stream(np.arange, np.zeros(1, np.int64), 0, 0), np.empty(0, np.int64)
    order = _dealt(len(sizes), ranks * -(-len(sizes) // (ranks * window)), seed)
    ends = np.cumsum(sizes[order])
    starts = ends - sizes[order]
    mine = (ends > low) & (starts < high)  # The first and the last may be shared with the neighboring streams.
    firsts = (runs.edges[order] + np.maximum(low - starts, 0))[mine]
    sizes = (np.minimum(ends, high) - np.maximum(starts, low))[mine]
    windows = max(1, -(-(len(sizes) - 2 * (ranks > 1)) // window))
    cuts = (np.arange(windows + 1) * len(sizes) // windows).tolist()
    bounds = np.cumsum([0, *sizes])[cuts]

    @functools.lru_cache(1)
    def mixed(at: int) -> np.ndarray:
        its_runs, places = slice(cuts[at], cuts[at + 1]), np.empty(bounds[at + 1] - bounds[at], np.int64)
        rounds = np.zeros(sizes[its_runs].max() + 1, np.int64)
        _mix(
            firsts[its_runs], sizes[its_runs], derive_seed(seed, number, at) >> 1, places, rounds, np.empty_like(rounds)
        )
        return places if runs.samples is None else runs.samples[places]

    return Stream(mixed, bounds, 0, high - low), bounds[1:]


def rest_of_stream(
    runs: Runs, window: int, history: Sequence[Sequence[int]], consumed: int, rank: int, seed: int, epoch: int
) -> tuple[Stream, np.ndarray]:
    """What a rank has yet to read, and where each window ends in that.

    ``history`` has each number of ranks that the epoch has had, with how many samples had been consumed when it
    began. At each change the samples that are left are dealt anew.
    """
    is_left = np.ones(runs.edges[-1] if len(history) > 1 else 0, np.bool_)
    for (ranks, start), (_, end) in zip(history, history[1:], strict=False):
        for number in range(ranks):
            samples, _ = _stream(runs, window, ranks, number, derive_seed(seed, epoch, start))
            is_left[samples[: len(range(number, end - start, ranks))]] = False
        runs = runs.only(is_left)
    ranks, start = history[-1]
    done, number = divmod(consumed - start + rank, ranks)
    if (runs.edges[-1] + start - consumed) % ranks == 0:  # The streams have equal rests, so each rank keeps its own.
        done, number = len(range(rank, consumed - start, ranks)), rank
    samples, ends = _stream(runs, window, ranks, number, derive_seed(seed, epoch, start))
    return samples.part(slice(done, None)), ends[ends > done] - done
