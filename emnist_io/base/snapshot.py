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
        """``read`` must go on giving the very same objects. They need not be able to compare themselves."""
        self._object_readers.append(read)
        self._objects.extend(read())

    def add_attributes(self, owner: Any, names: Iterable[str]) -> None:
        """For two or more attributes. Those that ``owner`` lacks are left out."""
        present = [name for name in names if hasattr(owner, name)]
        self.add_objects(partial(operator.attrgetter(*present), owner))

    def add_value(self, read: Callable[[], Any]) -> None:
        """``read`` must go on giving an equal value."""
        self._value_readers.append(read)
        self._values.append(read())

    def has_changed(self) -> bool:
        objects: list[Any] = []
        for read_objects in self._object_readers:
            objects += read_objects()
        if len(objects) != len(self._objects) or True in map(operator.is_not, objects, self._objects):
            return True
        return bool(self._values) and [*map(operator.call, self._value_readers)] != self._values

    def __reduce__(self) -> tuple[Any, ...]:
        return _Outdated, ()


class _Outdated(Snapshot):
    """A copy of a snapshot. It cannot see the copies of the objects."""

    def has_changed(self) -> bool:
        return True


_list_item = c_function("PyList_GetItem", "intp", "intp", "intp")


@brief_kernel
def _hold_other_objects(one: int, other: int, count: int, rows: np.ndarray) -> bool:
    """For the ids of two lists of that length. Python would touch each object, and wait for the memory each time."""
    for row in rows:
        if not 0 <= row < count or _list_item(one, row) != _list_item(other, row):
            return True
    return False


@brief_kernel
def _hold_other_values(one: np.ndarray, other: np.ndarray, rows: np.ndarray) -> bool:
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
        """For the samples of one batch."""


class _ListEntries(Entries):
    def __init__(self, values: list[Any]) -> None:
        self._values = values
        self.copy = list(map(copy.copy, values)) if list in set(map(type, values)) else values.copy()

    def have_changed(self) -> bool:
        return _differ(self._values, self.copy)

    def have_changed_at(self, rows: np.ndarray) -> bool:
        now = self._values
        before = self.copy
        if len(now) != len(before):
            return True
        if not _hold_other_objects(id(now), id(before), len(now), rows):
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
        self._values = values.view(f"u{values.itemsize}") if self._are_words else values
        self.copy = self._values.copy()

    def have_changed(self) -> bool:
        if self._are_words:
            return not np.array_equal(self._values, self.copy)
        return self._values.tobytes() != self.copy.tobytes()

    def have_changed_at(self, rows: np.ndarray) -> bool:
        if self._are_words and not _hold_other_values(self._values, self.copy, rows):
            return False
        return self._values[rows].tobytes() != self.copy[rows].tobytes()


def entries_of(values: Any) -> list[Entries]:
    """For a list, an array or a tensor. Nothing else is expected to change in place, and gives an empty list."""
    if isinstance(values, torch.Tensor):
        values = as_array(values)
    if isinstance(values, np.ndarray):
        return [_ArrayEntries(np.asarray(values))]
    return [_ListEntries(values)] if isinstance(values, list) else []
