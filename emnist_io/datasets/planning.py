"""Find the plan behind a dataset. The other packages look inside datasets through this module alone."""

import os
from dataclasses import replace
from typing import Any

from torch.utils.data import Subset

from ..formats.assembly import Contents
from ..plans.plan import Plan
from .base import PlannedDataset
from .indices import as_indices


def refuse_path(dataset: object) -> None:
    """A string has a length and items, and so would pass for a dataset."""
    if isinstance(dataset, str | bytes | os.PathLike):
        raise TypeError(f"{dataset!r} is a path, not a dataset. Open it with open_dataset or FrameDataset.")


def contents_of(dataset: PlannedDataset) -> Contents:
    return dataset._contents


def contents_under(dataset: Any) -> Contents | None:
    """What was opened, for one of our datasets or a ``Subset`` of one. None for any other dataset."""
    if type(dataset) is Subset:
        return contents_under(dataset.dataset)
    return dataset._contents if isinstance(dataset, PlannedDataset) else None


def plan_for(dataset: Any, ignore_transforms: bool = False) -> Plan | None:
    """The plan that gives this dataset's samples. None if they depend on Python code that runs for each one."""
    if isinstance(dataset, PlannedDataset):
        runs_python = dataset._is_overridden() or (dataset._transforms() and not ignore_transforms)
        return None if runs_python else dataset._plan
    if type(dataset) is Subset and (plan := plan_for(dataset.dataset, ignore_transforms)):
        return replace(plan, table=plan.table.choose(as_indices(dataset.indices, plan.table.count)))
    return None
