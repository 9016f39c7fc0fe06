"""Lets kernels call the C libraries that come with imagecodecs."""

import ctypes
import functools
import importlib

from llvmlite import binding


@functools.cache
def link(codec: str, *functions: str) -> bool:
    """Make these functions of a codec's library callable from kernels, and return whether that succeeded.

    Each is linked under its own name with the prefix ``emnist_io_``.

    imagecodecs does not promise to export them, so each caller has a slower way that goes through Python.
    """
    try:
        # A lookup in the module also searches the libraries that the module needs.
        library = ctypes.CDLL(importlib.import_module(f"imagecodecs._{codec}").__file__)
        for name in functions:
            binding.add_symbol(f"emnist_io_{name}", ctypes.cast(library[name], ctypes.c_void_p).value)
    except (ImportError, OSError, AttributeError):
        return False
    return True
