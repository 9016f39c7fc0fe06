"""torch gives each thread that calls it a team of OpenMP threads. Ours fill the cores already, and so go without."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

# Each sets the size of the calling thread's team alone. torch.set_num_threads would also change every later thread's.
_SETTERS = ("omp_set_num_threads", "MKL_Set_Num_Threads_Local")


@functools.cache
def _setters() -> dict[str, Callable[[int], object]]:
    """Those that this build of torch is linked with."""
    library = ctypes.CDLL(torch._C.__file__)
    return {name: getattr(library, name) for name in _SETTERS if hasattr(library, name)}


def disable_openmp() -> None:
    """From now on, torch runs the calling thread's work on that thread."""
    torch.get_num_threads()  # torch sizes a thread's team at its first use, and would undo what follows.
    for setter in _setters().values():
        setter(1)


@contextmanager
def without_openmp() -> Iterator[None]:
    """For brief work on the user's thread. A team would spin for milliseconds after it, on the cores that we need."""
    size = torch.get_num_threads()
    set_size = _setters().get("omp_set_num_threads", int)
    try:
        set_size(1)
        yield
    finally:
        set_size(size)
