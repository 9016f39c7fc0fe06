"""Labels that follow the user's own array, so that changing it and the images in place keeps them paired."""

from collections.abc import Sequence

import numpy as np

from ..base.errors import DataError
from .column import InMemory


def _codes(rows: np.ndarray) -> np.ndarray:
    """One value for each row. A longer row is one-hot."""
    flat = rows.reshape(len(rows), -1)
    return flat[:, 0] if flat.shape[1] == 1 else flat.argmax(axis=1)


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


class FollowingLabels(InMemory):
    """The labels that were made from ``source``. A row that has changed there since is converted again."""

    def __init__(self, labels: np.ndarray, source: np.ndarray) -> None:
        super().__init__(labels)
        self.source, self._seen = source, source.copy()
        self._label_of = dict(zip(_codes(source).tolist(), labels.tolist(), strict=True))
        self._are_numbers = all(code == label for code, label in self._label_of.items())

    def _converted(self, code: object) -> int:
        if code in self._label_of:
            return int(self._label_of[code])
        if self._are_numbers and isinstance(code, int | float) and float(code).is_integer():
            return int(code)
        raise DataError(f"labels= now has {code!r}, which is none of its classes. Open the data again.")

    def catch_up(self, indices: np.ndarray) -> None:
        differs = self.source[indices] != self._seen[indices]
        if differs.any():
            changed = indices[differs.reshape(len(indices), -1).any(axis=1)]
            rows = self.source[changed]
            self.rows[changed] = [self._converted(code) for code in _codes(rows).tolist()]
            self._seen[changed] = rows

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self.catch_up(indices)
        super().read(indices, out)

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        self.catch_up(indices)
        super().read_to(indices, out, places)


def labels_sharing(labels: np.ndarray, source: np.ndarray | None) -> InMemory:
    """A column of ``labels``, which were made from the user's array ``source``, if there is one."""
    if source is None or len(source) != len(labels):
        return InMemory(labels)
    if source.dtype == np.int64 and source.flags.writeable and np.array_equal(source, labels):
        return InMemory(source)
    return FollowingLabels(labels, source)


def _caught_up(column: InMemory) -> np.ndarray:
    if isinstance(column, FollowingLabels):
        column.catch_up(np.arange(column.count))
    return column.rows


def current_labels(column: InMemory) -> np.ndarray:
    """The column's own memory, which the user may change."""
    if isinstance(column, CompactLabels):
        column.rows = column.rows.astype(np.int64, copy=False)
    return _caught_up(column)


def changeable_arrays(column: InMemory) -> list[np.ndarray]:
    """The arrays through which the user can change these labels."""
    if isinstance(column, FollowingLabels):
        return [_caught_up(column), column.source]
    return [column.rows] if column.rows.dtype == column.dtype else []
