"""Snapshots of the user's objects, which tell whether those objects have changed since."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

from .compiling import brief_kernel, c_function
from .tensors import as_array


class Snapshot:
    """Some objects and values as they were. Comparing them is quick enough to do for every batch."""

    def __init__(self) -> None:
        self._object_readers: list[Callable[[], Iterable[Any]]] = []
        self._objects: list[Any] = []
        self._value_readers: list[Callable[[], Any]] = []
        self._values: list[Any] = []

    def add_objects(self, read: Callable[[], Iterable[Any]]) -> None:
        """Watch the objects that ``read`` returns. They are compared by identity, and so need no ``__eq__``."""
        self._object_readers.append(read)
        self._objects.extend(read())

    def add_attributes(self, owner: Any, names: Iterable[str]) -> None:
        """Watch two or more attributes by identity. Those that ``owner`` lacks are left out."""
        present = [name for name in names if hasattr(owner, name)]
        self.add_objects(partial(operator.attrgetter(*present), owner))

    def add_value(self, read: Callable[[], Any]) -> None:
        """Watch the value that ``read`` returns. It is compared by equality."""
        self._value_readers.append(read)
        self._values.append(read())

    def has_changed(self) -> bool:
        objects: list[Any] = []
        for read_objects in self._object_readers:
            objects += read_objects()
        if len(objects) != len(self._objects) or True in map(operator.is_not, objects, self._objects):
            return True
        if not self._values:
            return False
        return [*map(operator.call, self._value_readers)] != self._values

    def __reduce__(self) -> tuple[Any, ...]:
        return _Outdated, ()


class _Outdated(Snapshot):
    """A copied or unpickled snapshot. It cannot see the copies of the objects, so it always reports a change."""

    def has_changed(self) -> bool:
        return True


_list_item = c_function("PyList_GetItem", "intp", "intp", "intp")


@brief_kernel
def _objects_differ_at(one: int, other: int, count: int, rows: np.ndarray) -> bool:
    """Return whether two lists of length ``count``, given by their ids, hold different objects at any of ``rows``.

    Python would touch each object, and wait for the memory each time.
    """
    for row in rows:
        if not 0 <= row < count or _list_item(one, row) != _list_item(other, row):
            return True
    return False


@brief_kernel
def _values_differ_at(one: np.ndarray, other: np.ndarray, rows: np.ndarray) -> bool:
    for row in rows:
        if not 0 <= row < len(one) or one[row] != other[row]:
            return True
    return False


class Entries(ABC):
    """A list or an array with an entry for each sample, such as its label, and a copy of it."""

    copy: Any

    @abstractmethod
    def have_changed(self) -> bool: ...

    @abstractmethod
    def have_changed_at(self, rows: np.ndarray) -> bool:
        """Return whether the entries of one batch's samples have changed."""


class _ListEntries(Entries):
    def __init__(self, values: list[Any]) -> None:
        self._values = values
        if list in set(map(type, values)):
            self.copy = list(map(copy.copy, values))
        else:
            self.copy = values.copy()

    def have_changed(self) -> bool:
        return _differ(self._values, self.copy)

    def have_changed_at(self, rows: np.ndarray) -> bool:
        now = self._values
        before = self.copy
        if len(now) != len(before):
            return True
        if not _objects_differ_at(id(now), id(before), len(now), rows):
            return False
        return any(_differ([now[row]], [before[row]]) for row in rows.tolist())


def _differ(one: list[Any], other: list[Any]) -> bool:
    try:
        return one != other
    except (RuntimeError, ValueError):  # An entry has been replaced by a tensor or an array.
        return True


class _ArrayEntries(Entries):
    def __init__(self, values: np.ndarray) -> None:
        self._are_words = values.ndim == 1 and values.itemsize in (1, 2, 4, 8) and not values.dtype.hasobject
        if self._are_words:
            values = values.view(f"u{values.itemsize}")
        self._values = values
        self.copy = self._values.copy()

    def have_changed(self) -> bool:
        if self._are_words:
            return not np.array_equal(self._values, self.copy)
        return self._values.tobytes() != self.copy.tobytes()

    def have_changed_at(self, rows: np.ndarray) -> bool:
        if self._are_words and not _values_differ_at(self._values, self.copy, rows):
            return False
        return self._values[rows].tobytes() != self.copy[rows].tobytes()


def entries_of(values: Any) -> list[Entries]:
    """Return a list with the ``Entries`` that watches a list, an array or a tensor.

    Nothing else is expected to change in place, so any other value gives an empty list.
    """
    if isinstance(values, torch.Tensor):
        values = as_array(values)
    if isinstance(values, np.ndarray):
        return [_ArrayEntries(np.asarray(values))]
    if isinstance(values, list):
        return [_ListEntries(values)]
    return []
