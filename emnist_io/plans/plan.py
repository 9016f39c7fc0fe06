"""The plan: all that is needed to turn sample numbers into samples."""

import functools
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ..base import draws
from ..base.errors import DataError, OddSize
from ..storage.buffers import FRESH, Buffers
from ..table.column import read_on_threads
from ..table.field import IMAGE, MASK, Field, torch_dtype
from ..table.table import Table
from .steps import Step

Packing = str | tuple["Packing", ...] | dict[str, "Packing"]  # a sample, with a column's name in each value's place


def pack(packing: Packing, values: Mapping[str, list[Any]], sequence: type) -> list[Any]:
    """Puts values into the tuples and dicts of ``packing``. ``sequence`` is the class that stands for its tuples.

    ``values`` has a list for each column, with an item for each sample or batch. So has the result.
    """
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
        return self._fields[name]

    @functools.cached_property
    def _fields(self) -> dict[str, Field]:
        fields = self.table.fields
        return {
            x: functools.reduce(lambda field, step: step.output(field), self.steps[x], fields[x]) for x in self.steps
        }

    @functools.cached_property
    def loosened(self) -> "Plan":
        """The plan that allows pictures of several sizes, for when this plan has raised ``OddSize``.

        A plan that assumes nothing about its pictures' sizes returns itself.
        """
        return replace(self, table=self.table.loosened()) if self.table.spares else self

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

    @functools.cached_property
    def listed(self) -> list[str]:
        """The fields whose steps may give lists. ``stacked`` must then make a batch of each list."""
        names = [name for name, steps in self.steps.items() if name in (IMAGE, MASK) or steps]
        return [name for name in names if not self.field(name).stacks]

    @functools.cached_property
    def random(self) -> bool:
        return any(step.random for steps in self.steps.values() for step in steps)

    @functools.cached_property
    def runs_python(self) -> bool:
        return any(step.runs_python for steps in self.steps.values() for step in steps)

    def steps_on_host(self, name: str) -> int:
        """How many of a column's steps come before the upload."""
        if not self.field(name).stacks:
            return len(self.steps[name])
        return max((number + 1 for number, step in enumerate(self.steps[name]) if step.on_host), default=0)

    def largest(self, name: str) -> int | None:
        """The most bytes that one sample of a column has within its steps. None if that cannot be known."""
        field, sizes = self.table.fields[name], []
        for step in self.steps[name]:
            sizes.append(step.largest(field))
            field = step.output(field)
        return None if None in sizes else max(filter(None, sizes), default=0)

    def finish(
        self,
        name: str,
        values: Any,
        seeds: np.ndarray | None = None,
        memory: Callable[[Any], Buffers] = lambda use: FRESH,
        part: slice = slice(None),
    ) -> Any:
        """Runs a column's steps, or a ``part`` of them, on its values. Values that do not stack become a list.

        ``memory`` gives the buffers for a step's result, when called with the column's name and the step's number.
        """
        field, column, steps = self.table.fields[name], self.table.columns[name], self.steps[name]
        if column.dtype.hasobject and not any(step.takes_objects for step in steps):
            if field.dtype is None:
                return list(values)
            return [torch.as_tensor(functools.reduce(lambda x, step: step(x, FRESH), steps, each)) for each in values]
        if not (part.start or column.dtype.hasobject) and field.dtype not in (None, torch_dtype(column.dtype)):
            values = torch.as_tensor(values).view(field.dtype)  # NumPy lacks the dtype, so the column holds its bits.
        if seeds is not None and "/" in name:
            # Each part of a StackDataset has a prefix of its own, and so draws of its own, shared by image and mask.
            seeds = draws.varied(seeds, zlib.crc32(name.rpartition("/")[0].encode()) << 31)
        for number in range(len(steps))[part]:
            values = steps[number](values, memory((name, number)), seeds)
        return values

    def _name_of(self, name: str, sample: int) -> str:
        return self.table.columns[name].name_of(int(self.table.rows_of(np.array([sample]))[0]))

    def check_masks(self, values: dict[str, Any], samples: np.ndarray) -> None:
        """Raises if a mask has another size than its image.

        Images of one size were compared with their masks at opening. Images of several sizes are compared here.
        """
        if self.of_several_sizes and IMAGE in values and MASK in values:
            for sample, image, mask in zip(samples, values[IMAGE], values[MASK], strict=True):
                if image.shape[-2:] != mask.shape[-2:]:
                    sizes = f"is {tuple(mask.shape[-2:])}, but its image is {tuple(image.shape[-2:])}"
                    raise DataError(f"{self._name_of(MASK, sample)}: the mask of sample {sample} {sizes}.")

    def check_moved_masks(self, values: dict[str, Any]) -> None:
        """Raises if the user's code in a transform has changed an image's size, as that code never sees the mask."""
        if IMAGE in self.listed and MASK in values and any(step.runs_python for step in self.steps[IMAGE]):
            for number, image in enumerate(values[IMAGE]):
                size = tuple((self.field(MASK) if self.field(MASK).stacks else values[MASK][number]).shape[-2:])
                if isinstance(image, torch.Tensor | np.ndarray) and tuple(image.shape[-2:]) != size:
                    raise ValueError(
                        f"transform made an image {tuple(image.shape[-2:])}, but its mask is {size}. "
                        "Your own transform sees only the image. The steps of emnist_io.transforms change both."
                    )

    def stacked(self, name: str, values: Any, samples: Any) -> Any:
        """One batch of a field that is ``listed``, as torch would collate it. Tensors must be of one size for that."""
        if not isinstance(values, list) or not values:
            return values
        for sample, each in zip(samples, values, strict=True) if isinstance(first := values[0], torch.Tensor) else ():
            if each.shape != first.shape:
                raise DataError(
                    f"{self._name_of(name, sample)}: the {name} has shape {tuple(each.shape)}, but "
                    f"{self._name_of(name, samples[0])} has {tuple(first.shape)}. All {name}s of a batch must be "
                    "alike. Use a transform that ends in one size, such as Resize(256) and CenterCrop(224), or a "
                    "collate_fn, or batch_size=1."
                )
        return default_collate(values)

    def read(self, samples: np.ndarray, threads: int = 0) -> dict[str, Any]:
        """Each column's values for these samples, before the steps."""
        if len(samples) and not 0 <= samples.min() <= samples.max() < self.table.count:  # The kernels check no bounds.
            outside = samples.max() if samples.min() >= 0 else samples.min()
            raise IndexError(f"Index {outside} is out of range for {self.table.count:,} samples.")
        rows, found = self.table.rows_of(samples), {}
        for name, column in self.table.columns.items():
            found[name] = np.empty((len(rows), *column.shape), column.dtype)
            read_on_threads(column, rows, threads, found[name])
        self.check_masks(found, samples)
        return found

    def _run(self, samples: np.ndarray, threads: int, seeds: np.ndarray | None) -> dict[str, Any]:
        values = {name: self.finish(name, each, seeds) for name, each in self.read(samples, threads).items()}
        self.check_moved_masks(values)
        return {name: torch.from_numpy(each) if type(each) is np.ndarray else each for name, each in values.items()}

    def run(self, samples: np.ndarray, threads: int = 0) -> tuple["Plan", dict[str, Any]]:
        """Reads these samples and runs their steps. Returns the plan that did so, and the values of each field.

        That plan is ``loosened`` if a picture had an unexpected size. Values are a tensor, or a list if they do not
        stack.
        """
        seeds = draws.take(len(samples)) if self.random else None
        try:
            return self, self._run(samples, threads, seeds)
        except OddSize:
            return self.loosened, self.loosened._run(samples, threads, seeds)
