"""Turns off torch's intra-op parallelism for a single thread.

torch gives each thread that calls it a pool of OpenMP threads. The loader's threads fill the cores already, and so go
without. The setting is made through OpenMP's and MKL's C functions. If torch has neither, nothing is changed.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

# Each sets the thread count for the calling thread alone. torch.set_num_threads would also affect every later thread.
_SETTERS = ("omp_set_num_threads", "MKL_Set_Num_Threads_Local")


@functools.cache
def _setters() -> dict[str, Callable[[int], object]]:
    """Return those of ``_SETTERS`` that this build of torch is linked with, by name."""
    library = ctypes.CDLL(torch._C.__file__)
    return {name: getattr(library, name) for name in _SETTERS if hasattr(library, name)}


def disable_openmp() -> None:
    """Make torch run the calling thread's work on that thread alone, from now on."""
    torch.get_num_threads()  # torch sizes a thread's OpenMP pool at its first use, and would undo what follows.
    for setter in _setters().values():
        setter(1)


@contextmanager
def without_openmp() -> Iterator[None]:
    """Turn OpenMP off within a ``with`` block, for brief work on the user's thread.

    OpenMP's threads would spin for milliseconds after that work, on the cores that the loader needs.
    """
    size = torch.get_num_threads()
    set_size = _setters().get("omp_set_num_threads", int)  # `int` stands in for a function that does nothing.
    try:
        set_size(1)
        yield
    finally:
        set_size(size)
