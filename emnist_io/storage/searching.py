"""The binary search of the kernels that find a row's part, or the fetched extent that holds a byte."""

import numba
import numpy as np


@numba.njit(inline="always")
def last_at_most(firsts: np.ndarray, count: int, value: int) -> int:
    """Return the index of the last of the sorted ``firsts[:count]`` that is at most ``value``, or 0 if none is."""
    index = 0
    left = count
    while left > 1:  # The steps depend on `count` alone, which leaves the compiler free to do without a branch.
        half = left // 2
        index += half * (firsts[index + half] <= value)  # a product and not an `if`, for the same reason
        left -= half
    return index
