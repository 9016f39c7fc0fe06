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
    """Return the names in an attribute, which is a list of them or has them between colons or commas."""
    return [name for entry in np.ravel(value) for name in re.split(r"[:,]", text_of(entry))]


def _default_group(file: h5py.File) -> str:
    """Return the path that the "default" attributes lead to from the root, which is empty if there are none."""
    path = ""
    for _ in range(DEPTH):
        name = text_of(file[path or "/"].attrs.get("default", "")).strip("/.")
        if not name or not isinstance(file.get(posixpath.join(path, name)), h5py.Group):
            break
        path = posixpath.join(path, name)
    return path


def signals(file: h5py.File, everything: dict[str, h5py.Dataset]) -> list[str]:
    """Return the arrays that NXdata groups name as their data. If the file has a default group, only that one's."""
    default = _default_group(file)
    declared = []
    # A group that holds only soft links has no array in `everything`, so the usual place is always looked at.
    for key in dict.fromkeys([default, "entry/data", *map(posixpath.dirname, everything)]):
        group = file.get(key or "/")
        if isinstance(group, h5py.Group) and "signal" in group.attrs:
            name = text_of(group.attrs["signal"])
            if name in list(group):
                declared.append(posixpath.join(key, name))
    if not declared:  # Older files mark the array itself.
        return [key for key, array in everything.items() if _is_marked_as_signal(array)]
    if posixpath.dirname(declared[0]) == default:
        return declared[:1]
    return declared


def _is_marked_as_signal(dataset: h5py.Dataset) -> bool:
    return dataset.ndim > 1 and text_of(dataset.attrs.get("signal")) == "1"


def is_axis(dataset: h5py.Dataset) -> bool:
    """Return whether an array is a dimension scale or a NeXus axis."""
    if dataset.ndim != 1:
        return False
    named = _names(dataset.parent.attrs.get("axes", []))
    return bool(dataset.is_scale or "axis" in dataset.attrs or posixpath.basename(dataset.name) in named)


def series(group: object) -> list[str]:
    """Return the names data_000001, data_000002, ... in a group of an Eiger master file."""
    if not isinstance(group, h5py.Group):
        return []
    return sorted(name for name in group if re.fullmatch(r"data_\d{6}", name))


def open_series(group: h5py.Group) -> FieldColumn:
    """Open the members of a series as one column. Each is closed before the next is opened."""
    names = series(group)
    path = group.file.filename
    columns: list[Column] = []
    for number, name in enumerate(names):
        if int(name[5:]) != int(names[0][5:]) + number:
            raise data_error(path, group.name, f"the series of frames has a gap before {name}.")
        columns.append(open_array(child(group, name)))
        first = columns[0]
        last = columns[-1]
        if (last.shape, last.dtype) != (first.shape, first.dtype):
            unlike = f"{last.dtype} {last.shape}, but the first are {first.dtype} {first.shape}"
            raise data_error(path, name, f"has frames of {unlike}.")
    return typed(joined(columns))


def linked_files(group: object) -> set[str]:
    """Return the real paths of the files that a group's external links and virtual arrays lead to."""
    if not isinstance(group, h5py.Group):
        return set()
    names = []
    for name in group:
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            names.append(link.filename)
            continue
        item = group.get(name)
        if isinstance(item, h5py.Dataset) and item.is_virtual:
            names += [source.file_name for source in item.virtual_sources()]
    return {os.path.realpath(os.path.join(os.path.dirname(group.file.filename), name)) for name in names}
