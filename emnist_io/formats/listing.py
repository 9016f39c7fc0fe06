"""The result of opening a file: its columns under their stored names, and what its metadata declares about them."""

import functools
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..base.errors import DataError
from ..table.column import Column
from ..table.field import Field, field_name
from ..table.table import FieldColumn
from .content import Description

# What a file's metadata can say of an array: NeXus's signal, Hugging Face's ClassLabel, or a dimension scale.
SIGNAL = "signal"
CLASSES = "classes"
AXIS = "axis"

# The rows in `Array.head`, if a row is a single value and if it is larger.
_HEAD_VALUES = 100_000
_HEAD_ROWS = 16

_MOST_LISTED = 12  # arrays that an error names


def is_clutter(name: str) -> bool:
    """Return whether this is a file that operating systems, editors or people leave among the data."""
    name = os.path.basename(name)
    return name.startswith(".") or name == "__MACOSX" or name.lower().partition(".")[0] == "readme"


class NamedFields:
    """The fields that a file or folder has under its own names. Nothing is read until one is asked for."""

    def describe(self, count: int | None) -> dict[str, Field]:
        """Return the fields that have ``count`` rows, or all if that is None. Only a few rows of each are read."""
        return {}

    def open(self, name: str) -> FieldColumn | None:
        """Open a field, or return None if there is no such field."""
        return None

    def on_offer(self, count: int | None) -> dict[str, Field]:
        """Return the result of ``describe`` under the names that ``fields=`` takes."""
        described = self.describe(count)
        renamed = {field_name(name): field for name, field in described.items() if not name.startswith("/")}
        return {name: replace(field, name=name) for name, field in renamed.items()}

    def has(self, name: str) -> bool:
        return self.open(name) is not None


class Layered(NamedFields):
    """Two sets of fields as one. Where both have a name, the field of ``first`` is taken."""

    def __init__(self, first: NamedFields, second: NamedFields) -> None:
        self._first = first
        self._second = second

    def describe(self, count: int | None) -> dict[str, Field]:
        return self._second.describe(count) | self._first.describe(count)

    def open(self, name: str) -> FieldColumn | None:
        return self._first.open(name) or self._second.open(name)

    def has(self, name: str) -> bool:
        return self._first.has(name) or self._second.has(name)


@dataclass(frozen=True)
class Array:
    """A named array or column of a file, which has not been read yet."""

    field: Field  # of one row
    count: int | None  # None for a single value, which opens as one row
    open: Callable[[], FieldColumn]
    declared: str | None = None  # SIGNAL, CLASSES or AXIS
    encoded: Callable[[], FieldColumn] | None = None  # for encoded images: opens them without decoding
    class_names: list[str] | None = None  # that the file gives for its numbers
    follows_exif: bool = False  # whether the library that wrote these images applies their EXIF orientation

    @property
    def shape(self) -> tuple[int | None, ...]:
        if self.count is None:
            return ()
        return (self.count, *self.field.shape)

    @property
    def row_size(self) -> int:
        """The number of values in a row, or 0 unless they are numbers of one shape."""
        if not self.field.stacks:
            return 0
        return math.prod(side or 0 for side in self.field.shape)

    @functools.cached_property
    def head(self) -> np.ndarray:
        """The first rows: many if each is one value, and else a few."""
        column = self.open()[1]
        most_rows = _HEAD_VALUES if self.row_size <= 1 else _HEAD_ROWS
        return column.take(np.arange(min(column.count, most_rows)))


Arrays = dict[str, Array]


def array_of(opened: FieldColumn, declared: str | None = None) -> Array:
    """Return the ``Array`` for a column that is already open."""
    field, column = opened
    return Array(field, column.count, functools.partial(tuple, opened), declared)  # type: ignore[arg-type]


def listing(arrays: Mapping[str, Any]) -> str:
    """Format the names and shapes of arrays for an error. Anything with a ``shape`` will do, such as h5py's."""
    entries = [f"{key!r} {array.shape}" for key, array in arrays.items()]
    if not entries:
        return "none"
    text = ", ".join(entries[:_MOST_LISTED])
    if len(entries) > _MOST_LISTED:
        text += f" and {len(entries) - _MOST_LISTED} more"
    return text


class Listed(NamedFields):
    """The fields of a file whose arrays have been listed."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = {name: array for name, array in arrays.items() if name and array.count is not None}

    def describe(self, count: int | None) -> dict[str, Field]:
        fields = {}
        for name, array in self._arrays.items():
            if count not in (None, array.count):
                continue
            if array.encoded:  # The dtype and shape of encoded images are known only once they are opened.
                fields[name] = array.open()[0]
            else:
                fields[name] = array.field
        return fields

    def has(self, name: str) -> bool:
        return name in self._arrays

    def open(self, name: str) -> FieldColumn | None:
        if not self.has(name):
            return None
        return self._arrays[name].open()


class ArrayFile:
    """A file of arrays or columns. The only array of a format that has no names is called "".

    Its arrays and its ``fields`` can still be opened once the file has been closed.
    """

    described: Description | None = None  # if it holds samples that we wrote
    holds_results = False  # of `apply`
    has_rows = False  # whether the format says that the first axis counts the rows of a table, or pages
    is_column_major = False  # as MATLAB's files are

    def __init__(self, path: str, arrays: Arrays) -> None:
        self.path = path
        self._arrays = arrays
        self.unreadable: dict[str, DataError] = {}  # arrays of a kind that is not read, such as pickles
        self.missing: dict[str, DataError] = {}  # links to files that are not there, as far as `arrays` has met them

    @property
    def arrays(self) -> Arrays:
        return self._arrays

    @property
    def has_names(self) -> bool:
        return "" not in self._arrays

    @property
    def fields(self) -> NamedFields:
        return Listed(self.arrays)

    def find(self, name: str) -> Array | None:
        """Return one array, where possible without listing the others."""
        if name in self.unreadable:
            raise self.unreadable[name]
        return self.arrays.get(name)

    def signal(self) -> str | None:
        """Return the name of the array that the file declares to be its data, if there is just one."""
        return None

    def linked_files(self) -> set[str]:
        """Return the real paths of the other files that hold this one's data."""
        return set()

    def contents_later(self) -> Callable[..., list[str]]:
        """Return a function that names all that the file holds. It still works once the file has been closed."""
        return functools.partial(sorted, {*self.arrays, *self.unreadable} - {""})

    def grouped_arrays(self) -> dict[str, bool]:
        """Map each array that is inside a group to whether it has two or three axes or is an encoded image."""
        return {}

    def gathered(self, groups: list[str], name: str) -> Arrays:
        """Return the arrays of the first of ``groups``, each with a row for every group. All groups have ``name``."""
        raise NotImplementedError

    def every_column(self) -> list[Column]:
        """Open all numeric arrays, for ``verify``. Checksums that reading would skip are checked now."""
        return [array.open()[1] for array in self.arrays.values() if array.count and array.row_size]
