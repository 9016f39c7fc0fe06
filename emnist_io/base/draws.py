"""Random numbers for augmentation. Each sample has a seed, and all of its draws are a pure function of that seed."""

import numpy as np
import torch

from .compiling import brief_kernel

_GOLDEN, _ODD = 0x9E3779B97F4A7C15, 0xD1342543DE82EF95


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


def new_seeds(count: int) -> np.ndarray:
    """For samples that are read outside our loaders: seeds from torch's global generator."""
    return torch.empty(count, dtype=torch.int64, device="cpu").random_().numpy().view(np.uint64)
