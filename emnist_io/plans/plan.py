"""The plan: all that is needed to turn sample numbers into samples."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..base.errors import DataError
from ..storage.buffers import FRESH, Buffers
from ..table.column import read_on_threads
from ..table.field import IMAGE, MASK, Field, torch_dtype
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


def names_in(packing: Packing) -> list[str]:
    parts = packing.values() if isinstance(packing, dict) else packing
    return [packing] if isinstance(packing, str) else [name for part in parts for name in names_in(part)]


def renamed(packing: Packing, names: Mapping[str, str]) -> Packing:
    return pack(packing, {old: [new] for old, new in names.items()}, tuple)[0]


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
        return Plan(self.table.only([name]), {name: self.steps[name]}, name)

    @functools.cached_property
    def row_bytes(self) -> int:
        """How much is read for one sample."""
        return sum(column.row_bytes for column in self.table.columns.values())

    @functools.cached_property
    def of_several_sizes(self) -> list[str]:
        """The images and the masks, if they differ in size from sample to sample."""
        return [name for name in (IMAGE, MASK) if name in self.table.fields and not self.table.fields[name].stacks]

    def finish(self, name: str, values: Values, memory: Buffers = FRESH) -> Any:
        """Run a column's steps on values that were read from it. Values that do not stack become a list."""
        field, column = self.table.fields[name], self.table.columns[name]
        if column.dtype.hasobject:
            if field.dtype is None:
                return list(values)
            return [torch.as_tensor(self._through_steps(name, each, FRESH)) for each in values]
        if field.dtype is not None and field.dtype != torch_dtype(column.dtype):
            values = torch.as_tensor(values).view(field.dtype)  # NumPy lacks the dtype, so the column holds its bits.
        return self._through_steps(name, values, memory)

    def _through_steps(self, name: str, values: Values, memory: Buffers) -> Values:
        for step in self.steps[name]:
            values = step(values, memory)
        return values

    def _name_of(self, name: str, sample: int) -> str:
        return self.table.columns[name].name_of(int(self.table.rows_of(np.array([sample]))[0]))

    def check_masks(self, values: dict[str, Any], samples: np.ndarray) -> None:
        """Images of one size were compared with their masks at open. Others can only be compared as they are read."""
        if self.of_several_sizes and IMAGE in values and MASK in values:
            for sample, image, mask in zip(samples, values[IMAGE], values[MASK], strict=True):
                if image.shape[-2:] != mask.shape[-2:]:
                    sizes = f"is {tuple(mask.shape[-2:])}, but its image is {tuple(image.shape[-2:])}"
                    raise DataError(f"{self._name_of(MASK, sample)}: the mask of sample {sample} {sizes}.")

    def stacked(self, values: dict[str, Any], samples: np.ndarray) -> dict[str, Any]:
        """One batch's values, with its images and its masks each in one tensor. That needs them to be of one size."""
        values = dict(values)
        for name in self.of_several_sizes if len(samples) else ():
            first = values[name][0]
            for sample, each in zip(samples, values[name], strict=True):
                if each.shape != first.shape:
                    resize = "a collate_fn" if MASK in values else "a collate_fn or a transform"
                    raise DataError(
                        f"{self._name_of(name, sample)}: the {name} has shape {tuple(each.shape)}, but "
                        f"{self._name_of(name, samples[0])} has {tuple(first.shape)}. All {name}s of a batch must be "
                        f"alike. Use batch_size=1, or {resize} that gives them one size."
                    )
            values[name] = torch.stack(values[name])
        return values

    def read(self, samples: np.ndarray, threads: int = 0) -> dict[str, Any]:
        """Each column's values for these samples, before the steps."""
        rows, found = self.table.rows_of(samples), {}
        for name, column in self.table.columns.items():
            found[name] = np.empty((len(rows), *column.shape), column.dtype)
            read_on_threads(column, rows, threads, found[name])
        self.check_masks(found, samples)
        return found

    def run(self, samples: np.ndarray, threads: int = 0) -> dict[str, Any]:
        """Each field of these samples on the host: a tensor, or a list if its values do not stack."""
        values = {name: self.finish(name, each) for name, each in self.read(samples, threads).items()}
        return {name: torch.from_numpy(each) if type(each) is np.ndarray else each for name, each in values.items()}
