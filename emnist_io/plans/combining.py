"""Plans made of other plans, end to end or side by side, and plans of tensors.

Each function returns None if no plan can give those samples. They are then loaded one at a time.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..table.column import Chosen, Column, InMemory, Wrapper
from ..table.field import Field, as_array, numpy_dtype, torch_dtype
from ..table.joined import joined
from ..table.table import Table, Typed
from .plan import Packing, Plan, names_in, renamed
from .steps import Step


class _Finished(Wrapper):
    """A column that runs its steps as it is read, so that it can be joined to a column with different steps."""

    def __init__(self, plan: Plan, name: str) -> None:
        super().__init__(plan.table.columns[name])
        self._plan, self._name, self._dtype = plan, name, plan.field(name).dtype
        self.dtype, self.kernel_decodable = numpy_dtype(self._dtype), False
        self.shape = tuple(side or 0 for side in plan.field(name).shape)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        values = torch.as_tensor(self._plan.finish(self._name, self.inner.take(indices)))
        torch.from_numpy(out).view(values.dtype).copy_(values)


def _numbered(packing: Packing) -> Packing:
    """The packing with numbers for names, so that two packings of one structure are equal."""
    return renamed(packing, {name: str(number) for number, name in enumerate(names_in(packing))})


def end_to_end(plans: Sequence[Plan]) -> Plan | None:
    """The samples of one plan after those of another. They must be packed alike, with the same dtypes and shapes."""
    first = plans[0]
    if any(_numbered(plan.packing) != _numbered(first.packing) for plan in plans):
        return None
    columns: dict[str, Typed] = {}
    steps: dict[str, tuple[Step, ...]] = {}
    for names in zip(*(names_in(plan.packing) for plan in plans), strict=True):
        name, each = names[0], list(zip(plans, names, strict=True))
        if len({(plan.field(own).dtype, plan.field(own).shape) for plan, own in each}) > 1:
            return None
        stored = {(plan.table.fields[own].dtype, plan.table.fields[own].shape) for plan, own in each}
        if len(stored) == 1 and all(plan.steps[own] == first.steps[name] for plan, own in each):
            columns[name] = first.table.fields[name], joined([plan.table.columns[own] for plan, own in each])
            steps[name] = first.steps[name]
        elif first.field(name).stacks and not any(
            step.random or step.runs_python for plan, own in each for step in plan.steps[own]
        ):
            columns[name], steps[name] = (first.field(name), joined([_Finished(*pair) for pair in each])), ()
        else:
            return None
    table, tables = Table.of(columns), [plan.table for plan in plans]
    if all(plan.packing == first.packing and plan.steps == first.steps for plan in plans):
        shared = [name for name in first.table.spares if all(name in each.spares for each in tables)]
        spares = {x: (first.table.spares[x][0], joined([each.spares[x][1] for each in tables])) for x in shared}
        pictures = [each.pictures for each in tables if each.pictures]
        table = replace(table, spares=spares, pictures=joined(pictures) if len(pictures) == len(tables) else None)
    if any(plan.table.rows is not None for plan in plans):
        starts = np.cumsum([0, *(plan.table.lead.count for plan in plans[:-1])])
        rows = (plan.table.rows_of(np.arange(plan.table.count)) for plan in plans)
        table = table.choose(np.concatenate([some + start for some, start in zip(rows, starts, strict=True)]))
    return Plan(table, steps, first.packing)


def side_by_side(plans: dict[str, Plan], as_dict: bool) -> Plan | None:
    """Samples that hold one sample of each plan: in a tuple, or in a dict with these keys."""
    if len({plan.table.count for plan in plans.values()}) > 1 or any(plan.of_several_sizes for plan in plans.values()):
        return None
    columns: dict[str, Typed] = {}
    steps, packings = {}, {}
    for number, (key, plan) in enumerate(plans.items()):
        names = {name: f"{number}/{name}" for name in plan.table.columns}
        for old, new in names.items():
            column: Column = plan.table.columns[old]
            columns[new] = (
                plan.table.fields[old],
                column if plan.table.rows is None else Chosen(column, plan.table.rows),
            )
            steps[new] = plan.steps[old]
        packings[key] = renamed(plan.packing, names)
    return Plan(Table.of(columns), steps, packings if as_dict else tuple(packings.values()))


def of_array(values: Any) -> Plan | None:
    """The rows of an array of numbers or of an ordinary tensor on the host, which is not copied."""
    tensor = type(values) is torch.Tensor and values.is_cpu and not values.requires_grad
    if tensor and values.dtype == torch.bfloat16 and values.layout == torch.strided:
        rows = as_array(values.view(torch.int16))
    else:
        rows = as_array(values) if tensor else values if type(values) in (np.ndarray, np.memmap) else None
    if rows is None or not rows.ndim or rows.dtype.char not in "?bBhHiIlLqQefdFD" or not rows.dtype.isnative:
        return None
    field = Field("", values.dtype if tensor else torch_dtype(rows.dtype), rows.shape[1:])
    return Plan(Table.of({"rows": (field, InMemory(np.asarray(rows)))}), {"rows": ()}, "rows")
