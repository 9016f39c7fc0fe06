"""Columns of labels. They follow the user's array, so that changing it and the images in place keeps them paired."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..base.errors import DataError
from .column import Column, objects
from .in_memory import InMemory


def _plain(label: Any) -> Any:
    """Return a label as a Python value. A list of labels may hold tensors of one number."""
    return label.item() if hasattr(label, "item") else label


class CompactLabels(InMemory):
    """Labels that are kept in as few bytes as they need, and read as int64, until ``current_labels`` hands them out."""

    def __init__(self, parts: Sequence[np.ndarray]) -> None:
        largest = max((max(-int(part.min()), int(part.max())) for part in parts if len(part)), default=0)
        super().__init__(np.concatenate(parts, dtype=np.min_scalar_type(-largest - 1), casting="unsafe"))
        self.dtype = np.dtype(np.int64)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = self.rows.take(indices)

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        out[places] = self.rows.take(indices)


class UnverifiedLabels(CompactLabels):
    """Labels from an index that may be stale. Each is compared with its file before it is handed out.

    ``checks`` has a function for each part that needs one, which raises for rows of that part that have changed.
    """

    def __init__(self, parts: Sequence[np.ndarray], checks: Sequence[Callable[[np.ndarray], None] | None]) -> None:
        super().__init__(parts)
        self._checks = checks
        self._starts = np.cumsum([0, *map(len, parts)])
        self._is_proven = np.zeros(self.count, np.bool_)

    def prove(self, indices: np.ndarray) -> None:
        """Compare these labels with their files, unless that has been done already."""
        indices = indices[~self._is_proven[indices]]
        for check, start, stop in zip(self._checks, self._starts, self._starts[1:], strict=False):
            rows = indices[(start <= indices) & (indices < stop)]
            if check and len(rows):
                check(rows - start)
        self._is_proven[indices] = True

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self.prove(indices)
        super().read(indices, out)

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        self.prove(indices)
        super().read_to(indices, out, places)


class ListOfLabels:
    """The user's list of labels, with as much of an array's interface as ``FollowingLabels`` needs."""

    dtype = np.dtype(object)

    def __init__(self, labels: list[Any]) -> None:
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return objects([self.labels[index] for index in indices.tolist()])

    def copy(self) -> np.ndarray:
        return objects(self.labels)


class FollowingLabels(InMemory):
    """The labels that were made from ``source``. A row that has changed there since is converted again."""

    def __init__(self, labels: np.ndarray, source: np.ndarray | ListOfLabels) -> None:
        super().__init__(labels)
        self.source = source
        self._seen = source.copy()
        self._label_of = dict(zip(map(_plain, self._seen.tolist()), labels.tolist(), strict=True))
        self._are_numbers = all(code == label for code, label in self._label_of.items())

    def _converted(self, code: object) -> int:
        if code in self._label_of:
            return int(self._label_of[code])
        if self._are_numbers and isinstance(code, int | float) and float(code).is_integer():
            return int(code)
        raise DataError(f"labels= now has {code!r}, which is none of its classes. Open the data again.")

    def catch_up(self, indices: np.ndarray) -> None:
        """Convert those of these labels again that have changed in ``source``."""
        differs = self.source[indices] != self._seen[indices]
        if differs.any():
            changed = indices[differs]
            rows = self.source[changed]
            self.rows[changed] = [self._converted(code) for code in map(_plain, rows.tolist())]
            self._seen[changed] = rows

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self.catch_up(indices)
        super().read(indices, out)

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        self.catch_up(indices)
        super().read_to(indices, out, places)


class TargetsInList(InMemory):
    """Floats or rows that are read from the user's list."""

    is_users = True

    def __init__(self, targets: list[Any], dtype: np.dtype) -> None:
        super().__init__(np.array(targets, dtype))
        self.targets = targets

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = [self.targets[index] for index in indices.tolist()]

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        out[places] = self.take(indices)


def labels_sharing(labels: np.ndarray, source: np.ndarray | ListOfLabels | None) -> InMemory:
    """Return a column of ``labels`` that follows ``source``, the user's array that they were made from, if any."""
    if source is None or len(source) != len(labels):
        return InMemory(labels)
    if isinstance(source, np.ndarray) and source.dtype == np.int64:
        if source.flags.writeable and np.array_equal(source, labels):
            return InMemory(source)
    return FollowingLabels(labels, source)


def _caught_up(column: InMemory) -> np.ndarray:
    if isinstance(column, FollowingLabels):
        column.catch_up(np.arange(column.count))
    return column.rows


def current_labels(column: InMemory) -> np.ndarray:
    """Return all labels in the column's own memory, so that the user can change them in place."""
    if isinstance(column, UnverifiedLabels):
        column.prove(np.arange(column.count))
    if isinstance(column, CompactLabels):
        column.rows = column.rows.astype(np.int64, copy=False)
    if isinstance(column, TargetsInList):
        return column.take(np.arange(column.count))
    if not column.rows.flags.writeable:  # pandas lends its memory only for reading.
        column.rows = column.rows.copy()
    return _caught_up(column)


def largest_label(column: Column) -> int:
    """Return the largest label, without reading any file."""
    assert isinstance(column, InMemory)
    return int(_caught_up(column).max())


def changeable_arrays(column: InMemory) -> list[Any]:
    """Return the arrays and lists through which the user can change these labels."""
    if isinstance(column, FollowingLabels):
        return [_caught_up(column), getattr(column.source, "labels", column.source)]
    if isinstance(column, TargetsInList):
        return [column.targets]
    if column.rows.dtype != column.dtype:  # Compact labels have not been handed out.
        return []
    return [column.rows]
