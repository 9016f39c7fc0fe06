"""Random numbers for augmentation. Each sample has a seed, and all of its draws are a pure function of that seed."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch

from .compiling import brief_kernel

T = TypeVar("T")
R = TypeVar("R")

_GOLDEN, _ODD = 0x9E3779B97F4A7C15, 0xD1342543DE82EF95

_current = threading.local()


def seeds_at(seed: int, positions: np.ndarray) -> np.ndarray:
    """The seeds of the samples at these positions of an epoch's order."""
    return positions.astype(np.uint64) * np.uint64(_GOLDEN) + np.uint64(seed)


def varied(seeds: np.ndarray, use: int | np.ndarray) -> np.ndarray:
    """Independent seeds for another use of the same samples. Use 0 has the seeds themselves."""
    return seeds + np.atleast_1d(use).astype(np.uint64) * np.uint64(_ODD)


@brief_kernel
def _mixed(bits: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@brief_kernel
def _fill_uniform(seeds: np.ndarray, step: int, out: np.ndarray) -> None:
    for sample in range(len(seeds)):
        state = _mixed(_mixed(seeds[sample]) + np.uint64(step) * np.uint64(_ODD))
        for draw in range(out.shape[1]):
            state += np.uint64(_GOLDEN)
            out[sample, draw] = np.int64(_mixed(state) >> np.uint64(11)) * 2.0**-53


def uniform(seeds: np.ndarray, step: int, count: int) -> np.ndarray:
    """``count`` numbers in [0, 1) for each sample. Steps with different numbers get independent ones."""
    out = np.empty((len(seeds), count))
    _fill_uniform(seeds, step, out)
    return out


class Offer:
    """Within a ``with`` block, ``take`` on this thread gives these seeds. With None, nothing is on offer.

    This is how a loader's seeds reach our steps through calls that have no place for them, such as ``__getitems__``.
    """

    def __init__(self, seeds: np.ndarray | None) -> None:
        self.seeds, self.taken = seeds, 0

    def __enter__(self) -> "Offer":
        self._outer, _current.offer = getattr(_current, "offer", None), self
        return self

    def __exit__(self, *exception: object) -> None:
        _current.offer = self._outer


def _are_offered() -> bool:
    offer = getattr(_current, "offer", None)
    return offer is not None and offer.seeds is not None and len(offer.seeds) > 0


def take(count: int) -> np.ndarray:
    """Seeds for ``count`` samples: those on offer, or outside our loaders new ones from torch's global generator."""
    if not _are_offered():
        return torch.empty(count, dtype=torch.int64, device="cpu").random_().numpy().view(np.uint64)
    offer = _current.offer
    first, offer.taken = offer.taken, offer.taken + count
    if first == 0 and count == len(offer.seeds):
        return offer.seeds
    use, place = np.divmod(np.arange(first, first + count), len(offer.seeds))
    return varied(offer.seeds[place], use)


def for_each(function: Callable[[T], R], samples: Sequence[T]) -> list[R]:
    """Calls ``function`` on each sample. If seeds are on offer, each call is offered only that of its own sample."""
    if not _are_offered():
        return [function(sample) for sample in samples]
    results, seeds = [], take(len(samples))[:, None]
    with Offer(seeds) as offer:
        for offer.seeds, sample in zip(seeds, samples, strict=True):
            offer.taken = 0
            results.append(function(sample))
    return results
