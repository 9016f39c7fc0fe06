"""Detects monkey patches in a library's class or module. Patched code must be called, not replaced by a fast path."""

import functools
import sys
import types
from typing import Any

_LIBRARIES = {"emnist_io", "numpy", "PIL", "timm", "torch", "torchvision", *sys.stdlib_module_names} - {"unittest"}
_CALLED_FOR_SAMPLES = ("__call__", "__getitem__", "__getitems__", "__iter__", "__len__")


def is_library_code(function: Any) -> bool:
    """Return whether ``function`` was written in one of the known libraries.

    This goes by the function's globals, since ``functools.wraps`` copies a function's name and module.
    """
    function = getattr(function, "__func__", function)
    if isinstance(function, functools.partial | functools.partialmethod):
        return False
    if isinstance(function, types.FunctionType):
        module = function.__globals__.get("__name__", "")
    else:
        module = type(function).__module__
    return module.partition(".")[0] in _LIBRARIES


def has_patches(namespace: type | types.ModuleType) -> bool:
    """Return whether a library's class or module holds a function from elsewhere. Base classes are not checked."""
    for name, value in vars(namespace).items():
        if name.startswith("__") and name not in _CALLED_FOR_SAMPLES:
            continue
        is_function = callable(value) or isinstance(value, classmethod | functools.partialmethod)
        if is_function and not isinstance(value, type) and not is_library_code(value):
            return True
    return False
