"""The two types that the data path is made of: a batch, and a step that changes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...storage.buffers import FRESH, Buffers
from ...table.field import IMAGE, Field
from ...table.table import Table
from ..ops.images import Images

Fields = dict[str, Field]
Stage = Callable[[Any], Any]  # a step, or another link of the data path, such as the upload


@dataclass
class Batch:
    """All fields of some samples. They may be several of the user's batches, which are cut apart at the end.

    A field's ``values`` have one of these forms:

    - an array with a row for each sample, as it was read. Rows that do not stack, such as text, are objects.
    - ``Images``, once a step has had images or masks of one shape.
    - a list with an item for each sample: ``Images`` of one if the shapes differ, or what custom code returned.
    """

    table: Table | None  # None for a dataset that only Python can read
    indices: Any  # the samples' numbers as an array, or else the list of keys that a sampler gave
    seeds: np.ndarray | None  # one for each sample, if any step is random
    sizes: list[int]  # of the user's batches
    memory: Buffers = FRESH
    threads: int = 0  # how many extra threads may share a large piece of the work
    room: int = 0  # the memory budget in bytes for the images that those threads decode at once
    values: dict[str, Any] = field(default_factory=dict)
    has_fixed_seed: bool = False  # whether the loader has a seed, on which all built-in transforms must then depend

    def __len__(self) -> int:
        return len(self.indices)

    def select(self, positions: np.ndarray | slice, names: Iterable[str]) -> "Batch":
        """Return some of the samples, with some of their fields."""
        indices = _selected(self.indices, positions)
        seeds = None if self.seeds is None else self.seeds[positions]
        values = {name: _selected(self.values[name], positions) for name in names}
        sizes = [len(indices)]
        return Batch(
            self.table, indices, seeds, sizes, self.memory, self.threads, self.room, values, self.has_fixed_seed
        )

    def apply_pending_crops(self) -> None:
        """Carry out any pending crop, which frees the memory of the full-size images."""
        for values in self.values.values():
            stacks = values if isinstance(values, list) else [values]
            for images in stacks:
                if isinstance(images, Images):
                    images.gather()

    def split(self) -> Iterator["Batch"]:
        """Yield each of the user's batches by itself."""
        start = 0
        for size in self.sizes:
            yield self.select(slice(start, start + size), self.values)
            start += size

    def name_of(self, position: int, name: str = IMAGE) -> str:
        """Return where one sample's value is stored, for an error."""
        assert self.table is not None
        return self.table.name_of(name, self.indices[position])


def _selected(values: Any, positions: np.ndarray | slice) -> Any:
    if isinstance(values, Images):
        return values.holding(values.pixels[positions])
    if isinstance(values, list) and not isinstance(positions, slice):
        return [values[position] for position in positions.tolist()]
    return values[positions]


class Line(NamedTuple):
    """What ``explain()`` says of one thing that a step does."""

    name: str
    why: str = ""  # the reason that it runs a sample at a time; empty if it runs on whole batches
    where: str = ""  # if that is neither the host nor the loader's device
    unless: str = ""  # the case in which it runs a sample at a time after all


class Scaling(NamedTuple):
    """``(image - shift) / divisor``, with one number for all channels or a number for each."""

    shift: tuple[float, ...] = (0.0,)
    divisor: tuple[float, ...] = (1.0,)


class Step(ABC):
    """Takes a batch and gives it back changed. A step is thread-safe and picklable, and may write to the batch."""

    on_any_device = False  # It can follow the upload.
    is_random = False  # It needs the samples' seeds.
    runs_custom_code = False
    custom_parts = 0  # at how many places it calls code that is not a library's
    is_splittable = False  # It gives the same if each part of a batch is given to it alone, and it is worth threads.

    @property
    def names(self) -> tuple[str, ...]:
        """The fields that the step looks at or changes."""
        return (IMAGE,)

    def output(self, fields: Fields) -> Fields:
        """Return the fields of the step's result, for a batch with these."""
        return fields

    def scaling(self, image: Field) -> Scaling | None:
        """Return the step's scaling, if it only changes the dtype and the scale of such images.

        Another library can then do its work.
        """
        return None

    def for_warm_up(self) -> "Step | None":
        """Return a step that runs the same compiled loops on sample 0 and calls no custom code, if there is one."""
        return None if self.runs_custom_code else self

    @abstractmethod
    def describe(self, name: str) -> list[Line]:
        """Return what the step does to one of its ``names``."""

    @abstractmethod
    def __call__(self, batch: Batch) -> Batch: ...


class Compound(Step):
    """Base of the steps that run other steps."""

    steps: tuple[Step, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([IMAGE, *(name for step in self.steps for name in step.names)]))

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return any(step.is_random for step in self.steps)

    @property
    def runs_custom_code(self) -> bool:  # type: ignore[override]
        return any(step.runs_custom_code for step in self.steps)

    @property
    def custom_parts(self) -> int:  # type: ignore[override]
        return sum(step.custom_parts for step in self.steps)

    @property
    def is_splittable(self) -> bool:  # type: ignore[override]
        return not self.runs_custom_code

    def output(self, fields: Fields) -> Fields:
        return output_of(self.steps, fields)

    def describe(self, name: str) -> list[Line]:
        return lines_of(self.steps, name)


def run(stages: Iterable[Stage], batch: Any) -> Any:
    """Run a batch through the stages. This is the data path's one loop, and ``Pipeline.stages`` lists its stages."""
    for stage in stages:
        batch = stage(batch)
    return batch


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Yield the steps, each followed by those within it."""
    for step in steps:
        yield step
        if isinstance(step, Compound):
            yield from all_steps(step.steps)


def output_of(steps: Iterable[Step], fields: Fields) -> Fields:
    """Return the fields after all of the steps."""
    for step in steps:
        fields = step.output(fields)
    return fields


def lines_of(steps: Iterable[Step], name: str) -> list[Line]:
    """Return what the steps do to one field, for ``explain()``."""
    return [line for step in steps if name in step.names for line in step.describe(name)]
