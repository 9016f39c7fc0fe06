"""What a saved state says about its dataset, so that it is refused by a loader of other samples."""

from typing import Any

import numpy as np
from torch.utils.data import Subset

from ...datasets.adapters.queries import ours_under, parts_of, pipeline_of
from ...table.digest import digest_of
from ...table.table import Table
from .order import derive_seed


def fingerprint(table: Table) -> str:
    """Text that identifies the samples, wherever and in whichever format they are stored."""
    lead = table.lead
    subset = "" if table.rows is None else f", subset {derive_seed(table.rows.astype('<i8').tobytes().hex()):x}"
    return f"{lead.count} x {lead.shape}, {digest_of(table)}{subset}"


def _structure(dataset: Any) -> str:
    """The parts of a dataset, and the rows that are chosen from them. No code of the user's is asked for a sample."""
    if (parts := parts_of(dataset)) is None:
        bare = pipeline_of(dataset, ignore_transforms=True)
        return fingerprint(bare.table) if bare else f"{len(dataset) if hasattr(dataset, '__len__') else 'some'} samples"
    rows = np.asarray(dataset.indices, object).tolist() if type(dataset) is Subset else ()
    return f"{[_structure(part) for part in parts.values()]} {[str(row) for row in rows]}"


def identity_of(dataset: Any, table: Table | None) -> dict[str, str]:
    """The entries of a state. ``table`` is the dataset's, if it has one."""
    if table and ours_under(dataset):
        return {"dataset": fingerprint(table)}
    count = len(dataset) if hasattr(dataset, "__len__") else "some"
    return {"dataset": f"{count} samples", "rows": f"{derive_seed(_structure(dataset)):x}"}
