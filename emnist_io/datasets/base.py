"""What all of our datasets have in common: indexing them runs a plan."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import Dataset, default_collate

from ..base import resources, timing
from ..formats.assembly import Contents
from ..plans.plan import Packing, Plan, pack
from ..plans.steps import Step
from ..table.cached import with_cache
from ..table.field import IMAGE, LABEL
from .collate import Stacked, unstack
from .indices import as_indices, as_one_index

CACHES = ("auto", "none", "host", "device")

Transform = Callable[[Any], Any] | None


class PlannedDataset(Dataset[Any]):
    transform: Transform = None
    target_transform: Transform = None

    def __init__(self, contents: Contents, cache: str, image_steps: tuple[Step, ...], packing: Packing) -> None:
        columns = {name: with_cache(column, cache) for name, column in contents.table.columns.items()}
        steps = {name: image_steps if name == IMAGE else () for name in columns}
        self._contents, self._plan = contents, Plan(replace(contents.table, columns=columns), steps, packing)

    def __len__(self) -> int:
        return self._plan.table.count

    def _is_overridden(self) -> bool:
        """Whether a user's subclass decides what a sample is, so that running the plan alone would be wrong."""
        owners = (next(c for c in type(self).__mro__ if name in vars(c)) for name in ("__getitem__", "__len__"))
        return any(owner is not PlannedDataset for owner in owners)

    def _transforms(self) -> dict[str, Callable[[Any], Any]]:
        given = {IMAGE: self.transform, LABEL: self.target_transform}
        return {name: transform for name, transform in given.items() if transform is not None}

    def _run(self, indices: np.ndarray) -> dict[str, Any]:
        return self._plan.run(indices, resources.cores() if len(indices) > 1 else 0)

    def _samples(self, indices: np.ndarray) -> list[Any]:
        values = unstack(self._run(indices))
        with timing.stage("transform"):
            values |= {name: list(map(transform, values[name])) for name, transform in self._transforms().items()}
        return pack(self._plan.packing, values, tuple)

    def __getitem__(self, index: Any) -> Any:
        if (one := as_one_index(index)) is not None:
            return self._samples(as_indices([one], self._plan.table.count))[0]
        indices = as_indices(index, self._plan.table.count)
        if self._transforms() and len(indices):
            return tuple(default_collate(self._samples(indices)))
        return pack(self._plan.packing, {name: [batch] for name, batch in self._run(indices).items()}, tuple)[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        if self._is_overridden() or (len(indices) and as_one_index(indices[0]) is None):
            return [self[index] for index in indices]
        checked = as_indices(indices, len(self))
        if self._transforms() or isinstance(self._plan.packing, str):
            return self._samples(checked)
        return Stacked(batch=self._run(checked), packing=self._plan.packing)
