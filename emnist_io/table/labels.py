"""Labels that follow the user's own array, so that changing it and the images in place keeps them paired."""

import numpy as np

from ..base.errors import DataError
from .column import InMemory


def _codes(rows: np.ndarray) -> np.ndarray:
    """One value for each row. A longer row is one-hot."""
    flat = rows.reshape(len(rows), -1)
    return flat[:, 0] if flat.shape[1] == 1 else flat.argmax(axis=1)


class FollowingLabels(InMemory):
    """The labels that were made from ``source``. A row that has changed there since is converted again."""

    def __init__(self, labels: np.ndarray, source: np.ndarray) -> None:
        super().__init__(labels)
        self._source, self._seen = source, source.copy()
        self._label_of = dict(zip(_codes(source).tolist(), labels.tolist(), strict=True))
        self._are_numbers = all(code == label for code, label in self._label_of.items())

    def _converted(self, code: object) -> int:
        if code in self._label_of:
            return int(self._label_of[code])
        if self._are_numbers and isinstance(code, int | float) and float(code).is_integer():
            return int(code)
        raise DataError(f"labels= now has {code!r}, which is none of its classes. Open the data again.")

    def catch_up(self, indices: np.ndarray) -> None:
        differs = self._source[indices] != self._seen[indices]
        if differs.any():
            changed = indices[differs.reshape(len(indices), -1).any(axis=1)]
            rows = self._source[changed]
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


def current_labels(column: InMemory) -> np.ndarray:
    """The column's own memory."""
    if isinstance(column, FollowingLabels):
        column.catch_up(np.arange(column.count))
    return column.rows
