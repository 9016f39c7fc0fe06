"""The plan: all that is needed to turn sample numbers into samples."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..storage.buffers import FRESH, Buffers
from ..table.column import read_on_threads
from ..table.field import Field, torch_dtype
from ..table.table import Table
from .steps import Step, Values

Packing = str | tuple["Packing", ...] | dict[str, "Packing"]  # a sample, with a column's name in each value's place


def pack(packing: Packing, values: Mapping[str, list[Any]], sequence: type) -> list[Any]:
    """Each name has a list of values, one for each sample or batch. Gives those samples or batches, packed."""
    if isinstance(packing, str):
        return values[packing]
    parts = packing.values() if isinstance(packing, dict) else packing
    rows = zip(*(pack(part, values, sequence) for part in parts), strict=True)
    if isinstance(packing, dict):
        return [dict(zip(packing, row, strict=True)) for row in rows]
    return list(map(sequence, rows))


@dataclass(frozen=True)
class Plan:
    """A table, the steps that follow the read of each column, and how the results are packed. It never changes."""

    table: Table
    steps: dict[str, tuple[Step, ...]]
    packing: Packing

    def field(self, name: str) -> Field:
        """A field as it is delivered."""
        return functools.reduce(lambda field, step: step.output(field), self.steps[name], self.table.fields[name])

    def only(self, name: str) -> "Plan":
        """The plan that reads one column, and delivers it unpacked."""
        return Plan(replace(self.table, columns={name: self.table.columns[name]}), {name: self.steps[name]}, name)

    def finish(self, name: str, values: Values, memory: Buffers = FRESH) -> Values:
        """Run a column's steps on values that were read from it."""
        if (dtype := self.table.fields[name].dtype) != torch_dtype(self.table.columns[name].dtype):
            values = torch.as_tensor(values).view(dtype)  # NumPy lacks the dtype, so the column holds its bits.
        for step in self.steps[name]:
            values = step(values, memory)
        return values

    def read(self, samples: np.ndarray, threads: int = 0) -> dict[str, Any]:
        """Each column's values for these samples, before the steps."""
        rows, found = self.table.rows_of(samples), {}
        for name, column in self.table.columns.items():
            found[name] = np.empty((len(rows), *column.shape), column.dtype)
            read_on_threads(column, rows, threads, found[name])
        return found

    def run(self, samples: np.ndarray, threads: int = 0) -> dict[str, Any]:
        """Each field of these samples, on the host."""
        return {name: torch.as_tensor(self.finish(name, each)) for name, each in self.read(samples, threads).items()}
