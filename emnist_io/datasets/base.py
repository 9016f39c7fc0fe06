"""What all of our datasets have in common: indexing them runs a plan."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from torch.utils.data import Dataset

from ..base import resources
from ..formats.opening import Contents
from ..plans.plan import Packing, Plan, names_in
from ..plans.steps import Step
from ..table.cached import cached
from ..table.column import LARGE_READ_BYTES
from ..table.field import IMAGE, LABEL, ROLES, Field, listing
from ..transforms.planning import transformed
from ..transforms.reading import read, settings_of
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
    _transformed: tuple[Any, Plan] | None = None  # the transforms as they were last read, and the plan with them

    def __init__(self, contents: Contents, cache: str, image_steps: tuple[Step, ...], packing: Packing) -> None:
        table = cached(contents.table.only(names_in(packing)), cache)
        steps = {name: image_steps if name == IMAGE else () for name in table.columns}
        self._contents, self._plan = contents, Plan(table, steps, packing)

    def _offered(self) -> dict[str, Field]:
        raise NotImplementedError

    @functools.cached_property
    def fields(self) -> dict[str, Field]:
        """A dict of every name that ``fields=`` can take.

        Each value has a ``dtype``, a ``shape`` with None for an axis that varies, and a ``kind``, which is "array",
        "picture", "text", "bytes" or "json".
        """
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

    def _overrides(self, *methods: str) -> bool:
        """Whether a user's subclass decides what a sample is, so that running the plan alone would be wrong."""
        owners = (
            next(c for c in type(self).__mro__ if name in vars(c)) for name in ("__getitem__", "__len__", *methods)
        )
        return any(owner is not PlannedDataset for owner in owners)

    def _with_transforms(self) -> Plan:
        """The plan with the transforms as they are now. They are looked at each time, as any part may have changed."""
        if self.transform is None and self.target_transform is None:
            return self._plan
        given = settings_of(self.transform), self.target_transform
        if (known := self._transformed) is None or known[0] != given:
            for name, argument in ((IMAGE, "transform"), (LABEL, "target_transform")):
                if getattr(self, argument) is not None and name not in self._plan.steps:
                    raise ValueError(f"{argument} is called on the field {name!r}, which fields= leaves out.")
            entries = () if self.transform is None else read(self.transform)
            known = self._transformed = given, transformed(self._plan, entries, self.target_transform)
        return known[1]

    def with_transform(self, transform: Transform) -> Self:
        """The same samples with another ``transform``. The two datasets share their open files and their cache."""
        other = copy.copy(self)
        other.transform = transform
        other._with_transforms()  # so that a transform that cannot work fails here
        return other

    def _run(self, plan: Plan, indices: np.ndarray) -> tuple[Plan, dict[str, Any]]:
        large = len(indices) > 1 and len(indices) * plan.row_bytes >= LARGE_READ_BYTES
        return plan.run(indices, resources.cores() if large else 0)

    def __getitem__(self, index: Any) -> Any:
        one, plan = as_one_index(index), self._with_transforms()
        indices = as_indices(index if one is None else [one], plan.table.count)
        plan, values = self._run(plan, indices)
        return as_batch(plan, values, indices, tuple) if one is None else as_samples(plan, unstack(values))[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        if self._overrides() or (len(indices) and as_one_index(indices[0]) is None):
            return [self[index] for index in indices]
        checked = as_indices(indices, len(self))
        plan, values = self._run(self._with_transforms(), checked)
        if isinstance(plan.packing, str) or self._overrides("__getitems__"):
            return as_samples(plan, unstack(values))
        return Stacked(batch=(plan, values, checked))
