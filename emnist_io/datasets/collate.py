"""Lets the stock DataLoader take a whole batch from one read.

torch hands the result of ``__getitems__`` to ``default_collate``, which would take a stacked batch apart
and stack it again. It picks its method by the type of the first sample, so ours have a type of their own.
"""

from collections import UserList
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from ..plans.plan import Plan, pack
from ..table.field import IMAGE, INDEX, LABEL, MASK


class Sample(tuple[Any, ...]):
    """A sample that is a tuple. In a batch, its values at the places ``listed`` are kept as a list."""

    listed: Iterable[Any] = ()


class NamedSample(dict[str, Any]):
    """A sample that is a dict. In a batch, its values under the keys ``listed`` are kept as a list."""

    listed: Iterable[Any] = ()


def unstack(values: dict[str, Any]) -> dict[str, list[Any]]:
    """Each field's values, one for each sample. Labels and indices become Python's integers."""

    def each(name: str, batch: Any) -> list[Any]:
        if isinstance(batch, list):
            return batch
        return batch.tolist() if name in (LABEL, INDEX) and batch.dtype == torch.int64 else list(batch.unbind())

    return {name: each(name, batch) for name, batch in values.items()}


def _marked(sample: Any, listed: Iterable[Any] = ()) -> Any:
    marked = NamedSample(sample) if isinstance(sample, dict) else Sample(sample)
    marked.listed = listed
    return marked


def as_samples(plan: Plan, values: dict[str, list[Any]]) -> list[Any]:
    """Plain tuples or dicts, unless torch would collate one of their fields wrongly: JSON, or arrays that differ."""
    samples, packing, fields = pack(plan.packing, values, tuple), plan.packing, plan.table.fields
    places = packing.items() if isinstance(packing, dict) else () if isinstance(packing, str) else enumerate(packing)
    listed = [place for place, name in places if name not in (IMAGE, MASK) and not fields[str(name)].stacks]
    return [_marked(sample, listed) for sample in samples] if listed else samples


def as_batch(plan: Plan, values: dict[str, Any], indices: np.ndarray, sequence: type) -> Any:
    stacked = values | {name: plan.stacked(name, values[name], indices) for name in plan.listed}
    return pack(plan.packing, {name: [each] for name, each in stacked.items()}, sequence)[0]


class Stacked(UserList[Any]):
    """A list of samples that is still one batch. It is unstacked only if a ``collate_fn`` looks past the first."""

    def __init__(
        self, samples: Iterable[Any] | None = None, batch: tuple[Plan, dict[str, Any], np.ndarray] | None = None
    ) -> None:
        """``batch`` is a plan, the values that it gave, and the samples' indices."""
        self.batch, self._samples = batch, list(samples or ())

    @property
    def data(self) -> list[Any]:
        if self.batch is not None:
            self.data = as_samples(self.batch[0], unstack(self.batch[1]))
        return self._samples

    @data.setter
    def data(self, samples: list[Any]) -> None:
        self._samples, self.batch = samples, None

    def __len__(self) -> int:
        return len(self._samples if self.batch is None else self.batch[2])

    def __getitem__(self, index: Any) -> Any:
        if self.batch is None or index != 0 or not len(self):
            return self.data[index]
        plan, values, _ = self.batch
        (first,) = as_samples(plan, unstack({name: each[:1] for name, each in values.items()}))
        return _marked(first, getattr(first, "listed", ()))


def _collate(samples: Any, *, collate_fn_map: Any = None) -> Any:
    if isinstance(samples, Stacked) and samples.batch is not None:
        return as_batch(*samples.batch, list)
    first, batch = samples[0], {}
    for place in first if isinstance(first, dict) else range(len(first)):
        values = [sample[place] for sample in samples]
        batch[place] = values if place in first.listed else collate(values, collate_fn_map=collate_fn_map)
    return batch if isinstance(first, dict) else list(batch.values())


default_collate_fn_map[Sample] = default_collate_fn_map[NamedSample] = _collate
