"""Opens many files on all cores. h5py holds one lock for all of its calls, so threads would gain nothing."""

import multiprocessing
import pickle
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress

from ..base import resources
from .part import Part

_LEAST_FILES = 128  # for each process. Opening fewer takes less time than starting the process.
_MOST_PROCESSES = 16
_SHARE = 32  # files in one task

_open_one: Callable[[str], Part | None]  # Only the forked processes set it.


def _start(open_one: Callable[[str], Part | None]) -> None:
    global _open_one
    _open_one = open_one
    warnings.simplefilter("error")


def _opened(paths: list[str]) -> bytes | None:
    """Return the files' parts, pickled. None at any error or warning, which the parent meets by opening them itself."""
    with suppress(Exception):
        return pickle.dumps(list(map(_open_one, paths)))
    return None


def open_many(open_one: Callable[[str], Part | None], paths: list[str]) -> list[Part | None]:
    """Return ``list(map(open_one, paths))``, for local files."""
    processes = min(resources.cores(), len(paths) // _LEAST_FILES, _MOST_PROCESSES)
    parts = list(map(open_one, paths[:1]))  # This loads the compiled code, which the processes inherit.
    if processes > 1 and sys.platform == "linux" and not multiprocessing.current_process().daemon:
        pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _start, (open_one,))
        shares = [paths[start : start + _SHARE] for start in range(1, len(paths), _SHARE)]
        try:
            with suppress(BrokenExecutor, OSError):
                for pickled in pool.map(_opened, shares):
                    if pickled is None:
                        break
                    parts += pickle.loads(pickled)
        finally:
            pool.shutdown(cancel_futures=True)
    return parts + list(map(open_one, paths[len(parts) :]))
