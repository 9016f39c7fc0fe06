"""The RNG for augmentation. Each sample has a seed, and its random parameters are a pure function of that seed."""

import numpy as np
import torch

from .compiling import brief_kernel, inner_kernel, kernel

_GOLDEN = 0x9E3779B97F4A7C15
_ODD = 0xD1342543DE82EF95


def seeds_at(seed: int, positions: np.ndarray) -> np.ndarray:
    """Return the seeds of the samples at these positions of an epoch's order."""
    return positions.astype(np.uint64) * np.uint64(_GOLDEN) + np.uint64(seed)


def varied(seeds: np.ndarray, use: int | np.ndarray) -> np.ndarray:
    """Return independent seeds for another use of the same samples. Use 0 has the seeds themselves."""
    return seeds + np.atleast_1d(use).astype(np.uint64) * np.uint64(_ODD)


@inner_kernel
def _mixed(bits: np.uint64) -> np.uint64:
    """Apply the output function of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@brief_kernel
def _fill_uniform(seeds: np.ndarray, step: int, out: np.ndarray) -> None:
    for sample in range(len(seeds)):
        state = _mixed(_mixed(seeds[sample]) + np.uint64(step) * np.uint64(_ODD))
        for column in range(out.shape[1]):
            state += np.uint64(_GOLDEN)
            out[sample, column] = np.int64(_mixed(state) >> np.uint64(11)) * 2.0**-53


def uniform(seeds: np.ndarray, step: int, count: int) -> np.ndarray:
    """Return ``count`` numbers in [0, 1) for each sample. Different values of ``step`` give independent numbers."""
    out = np.empty((len(seeds), count))
    _fill_uniform(seeds, step, out)
    return out


def as_seeds(drawn: np.ndarray) -> np.ndarray:
    """Turn one ``uniform`` number of each sample into a seed for more numbers."""
    return np.ascontiguousarray(drawn).view(np.uint64)


@kernel
def _fill_noise(seeds: np.ndarray, out: np.ndarray) -> None:
    half = out.shape[1] // 2
    for sample in range(len(seeds)):
        state = _mixed(seeds[sample])
        lower = out[sample][:half]
        upper = out[sample][half:]
        for pair in range(np.uint64(half)):
            bits = _mixed(state + pair * np.uint64(_GOLDEN))
            lower[pair] = np.float32(np.int32(bits & np.uint64(0xFFFFFF))) * np.float32(2.0**-24)
            upper[pair] = np.float32(np.int32(bits >> np.uint64(40))) * np.float32(2.0**-24)


def noise(seeds: np.ndarray, count: int) -> np.ndarray:
    """Return two rows of ``count`` float32 numbers in [0, 1) for each seed. This is meant for per-pixel noise."""
    out = np.empty((len(seeds), 2 * count), np.float32)
    _fill_noise(seeds, out)
    return out.reshape(len(seeds), 2, count)


def normal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return standard normal numbers from two arrays of uniform ones, by the method of Box and Muller."""
    return np.asarray(np.sqrt(-2 * np.log(1 - first)) * np.cos(2 * np.pi * second))


def new_seeds(count: int) -> np.ndarray:
    """Return seeds from torch's global generator, for samples that are read outside our loaders."""
    return torch.empty(count, dtype=torch.int64, device="cpu").random_().numpy().view(np.uint64)
