"""Validates the user's indices before any column sees them."""

import operator
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset


def as_indices(index: Any, count: int) -> np.ndarray:
    """Convert a slice, a boolean mask, or indices in any order to an int64 array of indices below ``count``."""
    if isinstance(index, slice):
        return np.arange(*index.indices(count))
    if isinstance(index, range):
        index = np.arange(index.start, index.stop, index.step)
    indices = np.asarray(index.cpu() if isinstance(index, torch.Tensor) else index)
    if indices.dtype == np.bool_ and indices.shape == (count,):
        return np.flatnonzero(indices)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise TypeError(f"An index is an integer, a slice or a list of integers, not {index!r:.80}.")
    if not indices.size:
        return np.empty(0, np.int64)
    low = int(indices.min())
    high = int(indices.max())
    if low < -count or high >= count:
        bad_index = high if high >= count else low
        raise IndexError(f"Index {bad_index} is out of range for {count:,} samples.")
    indices = np.ascontiguousarray(indices, np.int64)
    if low < 0:
        return np.where(indices < 0, indices + count, indices)
    return indices


def is_one_index(index: Any) -> bool:
    return hasattr(index, "__index__") and getattr(index, "ndim", 0) == 0


def as_one_index(index: Any) -> int | None:
    """Return ``index`` as an int if it selects one sample, and None if it selects several."""
    if isinstance(index, tuple):  # NumPy and h5py would read it as one index for each axis.
        raise TypeError(f"{index!r:.60} is a tuple. Pass a list for several samples, or index twice: data[i][...].")
    return operator.index(index) if is_one_index(index) else None


def rows_of_subset(subset: Subset[Any]) -> np.ndarray | None:
    """Return the rows that a ``Subset`` selects from its dataset, or None if any of its indices is not a valid row."""
    indices = subset.indices
    try:
        if not isinstance(indices, list | tuple | range | np.ndarray | torch.Tensor):
            indices = [indices[place] for place in range(len(indices))]  # pandas goes by label, not by position.
        return as_indices(indices, len(subset.dataset))  # type: ignore[arg-type]
    except (TypeError, ValueError, LookupError):
        return None
