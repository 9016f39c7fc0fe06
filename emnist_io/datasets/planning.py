"""Find the plan behind a dataset. The other packages look inside datasets through this module alone."""

import copy
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, StackDataset, Subset, TensorDataset

from ..base import draws
from ..formats.opening import Contents
from ..plans.combining import end_to_end, of_array, side_by_side
from ..plans.plan import Plan, names_in
from ..table.field import IMAGE, MASK
from .base import PlannedDataset, Transform
from .indices import as_indices, is_one_index


def refuse_path(dataset: object) -> None:
    """A string has a length and items, and so would pass for a dataset."""
    if isinstance(dataset, str | bytes | os.PathLike):
        raise TypeError(f"{dataset!r} is a path, not a dataset. Open it with open_dataset or FrameDataset.")


def contents_of(dataset: PlannedDataset) -> Contents:
    return dataset._contents


def opened_in(dataset: Any, subclasses: bool = True) -> list[Contents]:
    """What was opened, for one of our datasets, or ``Subset``s and ``ConcatDataset``s of them. Else it is empty.

    Without ``subclasses``, a subclass that decides what a sample is does not count as ours.
    """
    if type(dataset) is Subset:
        return opened_in(dataset.dataset, subclasses)
    if type(dataset) is ConcatDataset:
        found = [opened_in(part, subclasses) for part in dataset.datasets]
        return [each for some in found for each in some] if all(found) else []
    return (
        [dataset._contents] if isinstance(dataset, PlannedDataset) and (subclasses or not dataset._overrides()) else []
    )


def ours_under(dataset: Any) -> PlannedDataset | None:
    """One of our datasets, or the one under any number of ``Subset``s."""
    if type(dataset) is Subset:
        return ours_under(dataset.dataset)
    return dataset if isinstance(dataset, PlannedDataset) else None


def _parts(dataset: Any) -> dict[Any, Any] | None:
    """What one of torch's own datasets is made of. A subclass may do anything, and so does not count."""
    if type(dataset) is Subset:
        return {0: dataset.dataset}
    if type(dataset) is TensorDataset:
        return dict(enumerate(dataset.tensors))
    if type(dataset) in (ConcatDataset, StackDataset):
        return dataset.datasets if isinstance(dataset.datasets, dict) else dict(enumerate(dataset.datasets))
    return None


def plan_for(dataset: Any, ignore_transforms: bool = False) -> Plan | None:
    """The plan that gives this dataset's samples. None if the dataset's own Python code decides what they are."""
    if isinstance(dataset, PlannedDataset):
        if ignore_transforms:
            return None if dataset._overrides() else dataset._plan
        return None if dataset._overrides("__getitems__") else dataset._with_transforms()
    if (parts := _parts(dataset)) is None:
        return of_array(dataset)
    plans = {key: found for key, part in parts.items() if (found := plan_for(part, ignore_transforms))}
    if len(plans) < len(parts) or not plans:
        return None
    plan: Plan | None
    if type(dataset) is Subset:
        try:
            plan = replace(plans[0], table=plans[0].table.choose(as_indices(dataset.indices, plans[0].table.count)))
        except TypeError:
            return None  # Its indices are not numbers, but lists or slices perhaps.
    elif type(dataset) is ConcatDataset:
        plan = end_to_end(list(plans.values()))
    else:
        plan = side_by_side(plans, as_dict=isinstance(getattr(dataset, "datasets", None), dict))
    return plan if plan and plan.table.count == len(dataset) else None


def why_no_plan(dataset: Any) -> str:
    """Why ``plan_for`` gives None for this dataset, in words for the user."""
    name = type(dataset).__name__
    if isinstance(dataset, PlannedDataset):
        return f"{name} has a __getitem__, __getitems__ or __len__ of its own"
    if (parts := _parts(dataset)) is None:
        return f"{name} is not one of our datasets; convert() can write its samples in one of our formats"
    if lacking := [part for part in parts.values() if plan_for(part) is None]:
        return why_no_plan(lacking[0])
    if type(dataset) is Subset:
        return "the Subset's indices are not numbers"
    return f"the parts of the {name} differ in their fields, shapes or random transforms"


def is_plain(dataset: Any) -> bool:
    """Whether it is one of our datasets, or a ``Subset`` of one, with no method of a user's in between."""
    return (ours := ours_under(dataset)) is not None and not ours._overrides("__getitems__")


def read_samples(dataset: Any, keys: list[Any], seeds: np.ndarray | None, by_item: bool = False) -> Sequence[Any]:
    """What torch's ``DataLoader`` would read for one batch. Our datasets draw from the samples' ``seeds``.

    The seeds are not passed through a user's own class, which may seed torch's generator to get one draw twice.
    """
    if type(dataset) is Subset and all(type(key) is int for key in keys):
        return read_samples(dataset.dataset, [dataset.indices[key] for key in keys], seeds, by_item)
    if type(dataset) is ConcatDataset and all(map(is_one_index, keys)):
        return _read_by_part(dataset, as_indices(keys, len(dataset)), seeds)
    if is_plain(dataset):
        with draws.Offer(seeds):
            return dataset.__getitems__(keys)
    many = None if by_item else getattr(dataset, "__getitems__", None)
    return many(keys) if many else [dataset[key] for key in keys]


def _read_by_part(dataset: ConcatDataset[Any], indices: np.ndarray, seeds: np.ndarray | None) -> list[Any]:
    samples: list[Any] = [None] * len(indices)
    starts = [0, *dataset.cumulative_sizes]
    parts = np.searchsorted(starts, indices, "right") - 1
    for part in np.unique(parts).tolist():
        places = np.flatnonzero(parts == part)
        keys, own = (indices[places] - starts[part]).tolist(), None if seeds is None else seeds[places]
        # torch reads the parts of a ConcatDataset by __getitem__ alone. For ours, a batch gives the same.
        found = read_samples(dataset.datasets[part], keys, own, by_item=True)
        for place, sample in zip(places.tolist(), list(found), strict=True):
            samples[place] = sample
    return samples


def with_transform(dataset: Any, transform: Transform) -> Any:
    """``PlannedDataset.with_transform``, also through any ``Subset`` and ``ConcatDataset``."""
    if type(dataset) is Subset:
        return Subset(with_transform(dataset.dataset, transform), dataset.indices)
    if type(dataset) is ConcatDataset:
        return ConcatDataset([with_transform(part, transform) for part in dataset.datasets])
    if not isinstance(dataset, PlannedDataset):
        raise TypeError(f"A {type(dataset).__name__} cannot be given a transform here. Give it one where it is made.")
    return dataset.with_transform(transform)


def transform_of(dataset: Any) -> Transform:
    return getattr(dataset if (ours := _first_of_ours(dataset)) is None else ours, "transform", None)


def snapshot(dataset: Any) -> Any:
    """A value that stays equal for as long as ``plan_for`` would give the same plan. It is much quicker to make."""
    if isinstance(dataset, PlannedDataset):
        return id(dataset._plan), dataset._with_transforms().steps
    if type(dataset) is torch.Tensor and dataset.layout == torch.strided:
        return dataset.data_ptr(), dataset.shape, dataset.stride(), dataset.dtype, dataset.requires_grad
    chosen = dataset.indices if type(dataset) is Subset else None
    if isinstance(chosen, torch.Tensor | np.ndarray):
        chosen = (chosen.numpy(force=True) if isinstance(chosen, torch.Tensor) else chosen).tobytes()
    return id(dataset), copy.copy(chosen), {key: snapshot(part) for key, part in (_parts(dataset) or {}).items()}


def place_of_images(dataset: Any) -> int | str:
    """Where a sample that is a tuple or a dict has its image. Unless ``fields=`` says otherwise, it is first."""
    while type(dataset) in (Subset, ConcatDataset):
        dataset = dataset.dataset if type(dataset) is Subset else dataset.datasets[0]
    packing = dataset._plan.packing if isinstance(dataset, PlannedDataset) else ()
    places = packing.items() if isinstance(packing, dict) else enumerate(packing)
    return next((place for place, name in places if name == IMAGE), 0)


def _first_of_ours(dataset: Any) -> PlannedDataset | None:
    while parts := _parts(dataset):
        dataset = next(iter(parts.values()))
    return dataset if isinstance(dataset, PlannedDataset) else None


def has_masks(dataset: Any) -> bool:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return (ours := _first_of_ours(dataset)) is not None and MASK in ours._plan.steps


def lacks_images(dataset: Any) -> bool:
    """Whether ``place_of_images`` would lead to one of our fields that is not the image."""
    return (ours := _first_of_ours(dataset)) is not None and IMAGE not in ours._plan.steps


def columns_in_role(plan: Plan, role: str) -> list[str]:
    """The column of that name, or those of the parts of a ``StackDataset``, which have numbers before it."""
    names = names_in(plan.packing)
    return [role] if role in names else [name for name in names if re.fullmatch(rf"([0-9]+/)+{role}", name)]


def name_of_images(plan: Plan) -> str:
    """The column that DALI and ``apply`` work on: the images, or else the first."""
    return (columns_in_role(plan, IMAGE) or names_in(plan.packing))[0]
