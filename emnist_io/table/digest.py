"""A hash that identifies a table's samples, wherever and in whichever format they are stored."""

import hashlib
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..base.errors import DataError, Undecodable
from .field import LABEL
from .table import Table


def _as_classes(labels: np.ndarray) -> np.ndarray:
    """Whole floats and one-hot rows are hashed as the classes that they stand for, and other targets as they are."""
    if (
        labels.ndim == 2
        and labels.shape[1] > 1
        and ((labels == 0) | (labels == 1)).all()
        and (labels.sum(1) == 1).all()
    ):
        labels = labels.argmax(axis=1)
    is_whole = labels.dtype.kind != "f" or bool(np.isfinite(labels).all() and (labels % 1 == 0).all())
    return np.ascontiguousarray(labels, "<i8" if is_whole else "<f8")


def digest_of(table: Table) -> str:
    """Of all labels and the last image, whichever rows are chosen."""
    if table.digest:
        return table.digest
    lead = table.lead
    labels = table.columns.get(LABEL)
    digest = hashlib.sha256()
    if labels and not labels.dtype.hasobject:
        for rows in labels.slabs():
            digest.update(_as_classes(labels.take(rows)).data)
    with suppress(Undecodable):  # What becomes of such an image is for the loader to decide.
        last_row = lead.take_any_size(np.arange(max(0, lead.count - 1), lead.count))
        for last in last_row if last_row.dtype == lead.dtype else ():  # An image of an odd size is left out.
            digest.update(last.tobytes() if isinstance(last, np.ndarray | np.generic) else ascii(last).encode())
    return digest.hexdigest()[:16]


def with_digest(table: Table) -> Table:
    """The table with its digest taken now. Its labels must not change."""
    with suppress(DataError):  # It is raised when that image is due.
        return replace(table, digest=digest_of(table.uncached()))
    return table
