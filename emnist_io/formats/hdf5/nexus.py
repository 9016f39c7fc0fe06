"""What NeXus attributes, Eiger's links and HDF5's dimension scales say about a file's arrays."""

import os
import posixpath
import re
from typing import Any

import h5py
import numpy as np

from ...base.errors import data_error
from ...table.column import Column
from ...table.joined import joined
from ...table.table import FieldColumn, typed
from .arrays import open_array
from .library import DEPTH, child, text_of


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


def series(group: object) -> list[str]:
    """An Eiger master file's data_000001, data_000002, ..."""
    if not isinstance(group, h5py.Group):
        return []
    return sorted(name for name in group if re.fullmatch(r"data_\d{6}", name))


def open_series(group: h5py.Group) -> FieldColumn:
    """The members of a series, end to end. Each is closed before the next is opened."""
    names, path, columns = series(group), group.file.filename, list[Column]()
    for number, name in enumerate(names):
        if int(name[5:]) != int(names[0][5:]) + number:
            raise data_error(path, group.name, f"the series of frames has a gap before {name}.")
        columns.append(open_array(child(group, name)))
        first, last = columns[0], columns[-1]
        if (last.shape, last.dtype) != (first.shape, first.dtype):
            unlike = f"{last.dtype} {last.shape}, but the first are {first.dtype} {first.shape}"
            raise data_error(path, name, f"has frames of {unlike}.")
    return typed(joined(columns))


def linked_files(group: object) -> set[str]:
    """The real paths of the files that a group's external links and virtual arrays lead to."""
    if not isinstance(group, h5py.Group):
        return set()
    names = []
    for name in group:
        if isinstance(link := group.get(name, getlink=True), h5py.ExternalLink):
            names.append(link.filename)
        elif isinstance(item := group.get(name), h5py.Dataset) and item.is_virtual:
            names += [source.file_name for source in item.virtual_sources()]
    return {os.path.realpath(os.path.join(os.path.dirname(group.file.filename), name)) for name in names}
