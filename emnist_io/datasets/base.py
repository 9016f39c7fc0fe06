"""What all of our datasets have in common: indexing them runs a plan."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate

from ..base import resources, timing
from ..formats.opening import Contents
from ..plans.plan import Packing, Plan, names_in
from ..plans.steps import Step
from ..table.cached import with_cache
from ..table.column import LARGE_READ_BYTES
from ..table.field import IMAGE, LABEL, MASK, ROLES, Field, listing
from .collate import Stacked, as_batch, as_samples, unstack
from .indices import as_indices, as_one_index

CACHES = ("auto", "none", "host", "device")

Transform = Callable[[Any], Any] | None


Fields = str | Sequence[str] | Mapping[str, str]


def as_packing(fields: Fields) -> Packing:
    """A checked ``fields=``: one name gives bare values, a sequence of names tuples, and a mapping dicts."""
    packing: Any = fields if isinstance(fields, str) else dict(fields) if isinstance(fields, Mapping) else None
    packing = tuple(fields) if packing is None and isinstance(fields, Sequence) else packing
    names = (
        [packing]
        if isinstance(packing, str)
        else list(packing.values() if isinstance(packing, dict) else packing or ())
    )
    if not names or not all(isinstance(name, str) and name.strip("/") for name in names):
        raise ValueError(f'fields must be names, such as ("image", "label") or {{"x": "image"}}, not {fields!r:.80}.')
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"fields names {twice!r} twice. Ask for it once, and clone it where you need a copy.")
    return packing


class PlannedDataset(Dataset[Any]):
    """A dataset whose samples are those of a plan, after its transforms."""

    transform: Transform = None
    target_transform: Transform = None

    def __init__(self, contents: Contents, cache: str, image_steps: tuple[Step, ...], packing: Packing) -> None:
        table = contents.table.only(names_in(packing))
        columns = {name: with_cache(column, cache) for name, column in table.columns.items()}
        steps = {name: image_steps if name == IMAGE else () for name in columns}
        self._contents, self._plan = contents, Plan(replace(table, columns=columns), steps, packing)

    def _offered(self) -> dict[str, Field]:
        raise NotImplementedError

    @functools.cached_property
    def fields(self) -> dict[str, Field]:
        """Every name that ``fields=`` can take, each with the ``dtype``, ``shape`` and ``kind`` of its values."""
        offered = self._offered() | self._contents.table.fields | {x: self._plan.field(x) for x in self._plan.steps}
        return {name: offered[name] for name in (*ROLES, *offered) if name in offered}

    def _others(self) -> str:
        """For the repr: the fields that are delivered, unless they are the usual ones."""
        names = names_in(self._plan.packing)
        return (
            "" if names in ([IMAGE], [IMAGE, LABEL]) else f"; fields {listing({x: self._plan.field(x) for x in names})}"
        )

    def __len__(self) -> int:
        return self._plan.table.count

    def _is_overridden(self) -> bool:
        """Whether a user's subclass decides what a sample is, so that running the plan alone would be wrong."""
        owners = (next(c for c in type(self).__mro__ if name in vars(c)) for name in ("__getitem__", "__len__"))
        return any(owner is not PlannedDataset for owner in owners)

    def _transforms(self) -> dict[str, Callable[[Any], Any]]:
        given = {IMAGE: self.transform, LABEL: self.target_transform}
        for name, argument in ((IMAGE, "transform"), (LABEL, "target_transform")):
            if given[name] is not None and name not in self._plan.steps:
                raise ValueError(f"{argument} is called on the field {name!r}, which fields= leaves out.")
        return {name: transform for name, transform in given.items() if transform is not None}

    def _run(self, indices: np.ndarray) -> dict[str, Any]:
        large = len(indices) > 1 and len(indices) * self._plan.row_bytes >= LARGE_READ_BYTES
        return self._plan.run(indices, resources.cores() if large else 0)

    def _samples(self, indices: np.ndarray) -> list[Any]:
        values = unstack(self._run(indices))
        with timing.stage("transform"):
            values |= {name: list(map(transform, values[name])) for name, transform in self._transforms().items()}
        for image, mask in zip(values[IMAGE], values[MASK], strict=True) if self.transform and MASK in values else ():
            if isinstance(image, torch.Tensor) and image.shape[-2:] != mask.shape[-2:]:
                raise ValueError(
                    f"transform made an image {tuple(image.shape[-2:])}, but its mask is {tuple(mask.shape[-2:])}. "
                    "A transform sees only the image. To resize or crop both, use a collate_fn."
                )
        return as_samples(self._plan, values)

    def __getitem__(self, index: Any) -> Any:
        if (one := as_one_index(index)) is not None:
            return self._samples(as_indices([one], self._plan.table.count))[0]
        indices = as_indices(index, self._plan.table.count)
        if self._transforms() and len(indices):
            batch = default_collate(self._samples(indices))
            return tuple(batch) if isinstance(self._plan.packing, tuple) else batch
        return as_batch(self._plan, self._run(indices), indices, tuple)

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        if self._is_overridden() or (len(indices) and as_one_index(indices[0]) is None):
            return [self[index] for index in indices]
        checked = as_indices(indices, len(self))
        if self._transforms() or isinstance(self._plan.packing, str):
            return self._samples(checked)
        return Stacked(batch=(self._plan, self._run(checked), checked))
