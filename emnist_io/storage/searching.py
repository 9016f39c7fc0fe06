"""The binary search of the kernels that find a row's part, or the fetched extent that holds a byte."""

import numba
import numpy as np


@numba.njit(inline="always")
def last_at_most(firsts: np.ndarray, count: int, value: int) -> int:
    """The place of the last of the sorted ``firsts[:count]`` that is at most ``value``, or 0 if none is."""
    at, left = 0, count
    while left > 1:  # The steps depend on `count` alone, which leaves the compiler free to do without a branch.
        half = left // 2
        at, left = at + half * (firsts[at + half] <= value), left - half
    return at
