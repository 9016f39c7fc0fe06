"""A hash that identifies a table's samples, wherever and in whichever format they are stored."""

import hashlib
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..base.errors import DataError, Undecodable
from .field import LABEL
from .table import Table


def _as_classes(labels: np.ndarray) -> np.ndarray:
    """Return labels in the form that is hashed: whole floats and one-hot rows as class numbers, others as they are."""
    is_matrix = labels.ndim == 2 and labels.shape[1] > 1
    if is_matrix and ((labels == 0) | (labels == 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.dtype.kind != "f" or (np.isfinite(labels).all() and (labels % 1 == 0).all()):
        return np.ascontiguousarray(labels, "<i8")
    return np.ascontiguousarray(labels, "<f8")


def digest_of(table: Table) -> str:
    """Return a hash of all labels and the last image. It does not depend on which rows are chosen."""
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
        if last_row.dtype == lead.dtype:  # An image of an unexpected size is left out.
            for value in last_row:
                if isinstance(value, np.ndarray | np.generic):
                    digest.update(value.tobytes())
                else:
                    digest.update(ascii(value).encode())
    return digest.hexdigest()[:16]


def with_digest(table: Table) -> Table:
    """Return the table with its digest computed now. Its labels must not change afterwards."""
    with suppress(DataError):  # The error is raised when the loader reaches that image.
        return replace(table, digest=digest_of(table.uncached()))
    return table
