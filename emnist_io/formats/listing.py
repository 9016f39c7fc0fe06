"""What a format gives: a file's columns under their own names, with what the file itself declares about them."""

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
SIGNAL, CLASSES, AXIS = "signal", "classes", "axis"

_HEAD_VALUES, _HEAD_ROWS = 100_000, 16


def is_clutter(name: str) -> bool:
    """Files that operating systems, editors and people leave among the data."""
    name = os.path.basename(name)
    return name.startswith(".") or name == "__MACOSX" or name.lower().partition(".")[0] == "readme"


class NamedFields:
    """The fields that a file or folder has under its own names. Nothing is read until one is asked for."""

    def describe(self, count: int | None) -> dict[str, Field]:
        """The fields that have ``count`` rows, or all if that is None. It reads only a few rows of each."""
        return {}

    def open(self, name: str) -> FieldColumn | None:
        """None if there is no such field."""
        return None

    def on_offer(self, count: int | None) -> dict[str, Field]:
        """``describe``, by the names that ``fields=`` takes."""
        found = {field_name(name): each for name, each in self.describe(count).items() if not name.startswith("/")}
        return {name: replace(each, name=name) for name, each in found.items()}

    def has(self, name: str) -> bool:
        return self.open(name) is not None


class Layered(NamedFields):
    """Two sets of fields as one. Where both have a name, the field of ``first`` is taken."""

    def __init__(self, first: NamedFields, second: NamedFields) -> None:
        self._first, self._second = first, second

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
    encoded: Callable[[], FieldColumn] | None = None  # for pictures: opens them undecoded
    class_names: list[str] | None = None  # that the file gives for its numbers
    follows_exif: bool = False  # whether the library that wrote these pictures turns them by their tags

    @property
    def shape(self) -> tuple[int | None, ...]:
        return () if self.count is None else (self.count, *self.field.shape)

    @property
    def row_size(self) -> int:
        """The number of values in a row, or 0 unless they are numbers of one shape."""
        return math.prod(side or 0 for side in self.field.shape) if self.field.stacks else 0

    @functools.cached_property
    def head(self) -> np.ndarray:
        """The first rows: many if each is one value, and else a few."""
        column = self.open()[1]
        return column.take(np.arange(min(column.count, _HEAD_VALUES if self.row_size <= 1 else _HEAD_ROWS)))


Arrays = dict[str, Array]


def array_of(opened: FieldColumn, declared: str | None = None) -> Array:
    """For a column that is open already."""
    return Array(opened[0], opened[1].count, functools.partial(tuple, opened), declared)  # type: ignore[arg-type]


def listing(arrays: Mapping[str, Any]) -> str:
    """The names and shapes of arrays, for an error. Anything with a ``shape`` will do, such as h5py's datasets."""
    listed = [f"{key!r} {array.shape}" for key, array in arrays.items()]
    return ", ".join(listed[:12]) + (f" and {len(listed) - 12} more" if len(listed) > 12 else "") or "none"


class Listed(NamedFields):
    """The fields of a file whose arrays have been listed."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = {name: array for name, array in arrays.items() if name and array.count is not None}

    def describe(self, count: int | None) -> dict[str, Field]:
        fitting = {name: array for name, array in self._arrays.items() if count in (None, array.count)}
        return {name: array.open()[0] if array.encoded else array.field for name, array in fitting.items()}

    def has(self, name: str) -> bool:
        return name in self._arrays

    def open(self, name: str) -> FieldColumn | None:
        return self._arrays[name].open() if self.has(name) else None


class ArrayFile:
    """A file of arrays or columns. The only array of a format that has no names is called "".

    Its arrays and its ``fields`` can still be opened once the file has been closed.
    """

    described: Description | None = None  # if it holds samples that we wrote
    holds_results = False  # of `apply`
    has_rows = False  # whether the format says that the first axis counts the rows of a table, or pages
    is_column_major = False  # as MATLAB's files are

    def __init__(self, path: str, arrays: Arrays) -> None:
        self.path, self._arrays = path, arrays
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
        """One array, where possible without listing the others."""
        if name in self.unreadable:
            raise self.unreadable[name]
        return self.arrays.get(name)

    def signal(self) -> str | None:
        """The name of the array that the file declares to be its data, if there is just one."""
        return None

    def linked_files(self) -> set[str]:
        """The real paths of the other files that hold this one's data."""
        return set()

    def contents_later(self) -> Callable[..., list[str]]:
        """A function that names all that the file holds. It can still be called once the file has been closed."""
        return functools.partial(sorted, {*self.arrays, *self.unreadable} - {""})

    def grouped_arrays(self) -> dict[str, bool]:
        """The arrays that lie in groups, with whether each has two or three axes or is an encoded picture."""
        return {}

    def gathered(self, groups: list[str], name: str) -> Arrays:
        """The arrays of the first of ``groups``, each with a row for every group. All of them have ``name``."""
        raise NotImplementedError

    def every_column(self) -> list[Column]:
        """All of the file's numbers, for ``verify``. Checksums that reading would pass over are checked now."""
        return [array.open()[1] for array in self.arrays.values() if array.count and array.row_size]
