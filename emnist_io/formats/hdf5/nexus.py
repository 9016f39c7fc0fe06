"""What NeXus attributes and HDF5's dimension scales say about a file's arrays."""

import posixpath
import re
from typing import Any

import h5py
import numpy as np

from .library import DEPTH, text_of


def _names(value: Any) -> list[str]:
    return [name for each in np.ravel(value) for name in re.split(r"[:,]", text_of(each))]


def signals(file: h5py.File, everything: dict[str, h5py.Dataset]) -> list[str]:
    """The arrays that NXdata groups name as their data. If the file names a default group, that one's alone."""
    default = ""
    for _ in range(DEPTH):
        step = text_of(file[default or "/"].attrs.get("default", "")).strip("/.")
        if not step or not isinstance(file.get(posixpath.join(default, step)), h5py.Group):
            break
        default = posixpath.join(default, step)
    found = []
    # A group that holds only soft links has no array in `everything`, so the usual place is always looked at.
    for key in dict.fromkeys([default, "entry/data", *map(posixpath.dirname, everything)]):
        group = file.get(key or "/")
        if isinstance(group, h5py.Group) and "signal" in group.attrs:
            if (name := text_of(group.attrs["signal"])) in list(group):
                found.append(posixpath.join(key, name))
    if found and posixpath.dirname(found[0]) == default:
        return found[:1]
    # Older files mark the array itself.
    return found or [
        key for key, array in everything.items() if array.ndim > 1 and text_of(array.attrs.get("signal")) == "1"
    ]


def is_axis(dataset: h5py.Dataset) -> bool:
    if dataset.ndim != 1:
        return False
    named = _names(dataset.parent.attrs.get("axes", []))
    return bool(dataset.is_scale or "axis" in dataset.attrs or posixpath.basename(dataset.name) in named)
