"""The dataset's identity in a saved state, by which a loader of other samples refuses that state."""

from typing import Any

import numpy as np
from torch.utils.data import Subset

from ...datasets.adapters.queries import ours_under, parts_of, pipeline_of
from ...table.digest import digest_of
from ...table.table import Table
from .order import derive_seed


def fingerprint(table: Table) -> str:
    """Return text that identifies the samples, wherever and in whichever format they are stored."""
    lead = table.lead
    text = f"{lead.count} x {lead.shape}, {digest_of(table)}"
    if table.rows is not None:
        rows_hash = derive_seed(table.rows.astype("<i8").tobytes().hex())
        text += f", subset {rows_hash:x}"
    return text


def _sample_count(dataset: Any) -> str:
    if hasattr(dataset, "__len__"):
        return f"{len(dataset)} samples"
    return "some samples"


def _structure(dataset: Any) -> str:
    """Describe the parts of a dataset and the rows chosen from them, without asking custom code for a sample."""
    parts = parts_of(dataset)
    if parts is None:
        pipeline = pipeline_of(dataset, ignore_transforms=True)
        if pipeline:
            return fingerprint(pipeline.table)
        return _sample_count(dataset)
    rows = []
    if type(dataset) is Subset:
        rows = np.asarray(dataset.indices, object).tolist()
    return f"{[_structure(part) for part in parts.values()]} {[str(row) for row in rows]}"


def identity_of(dataset: Any, table: Table | None) -> dict[str, str]:
    """Return the entries of a state that identify the dataset. ``table`` is the dataset's, if it has one."""
    if table and ours_under(dataset):
        return {"dataset": fingerprint(table)}
    return {"dataset": _sample_count(dataset), "rows": f"{derive_seed(_structure(dataset)):x}"}
