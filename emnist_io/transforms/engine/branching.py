"""The steps that send the samples of one batch different ways."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...base import rng
from ...table.field import Field
from ..ops.containers import RandomOrder, Routing
from .stacking import Group, InGroups, rejoin, split_by
from .step import Batch, Compound, Fields, Line, Step, lines_of, output_of, run


def either(*fields: Field) -> Field:
    """The field of a batch in which each sample is like one of these."""
    first = fields[0]
    if len({(field.dtype, field.is_pil, len(field.shape)) for field in fields}) > 1:
        return first.unknown()
    axes = zip(*(field.shape for field in fields), strict=True)
    return replace(first, shape=tuple(sides[0] if len(set(sides)) == 1 else None for sides in axes))


@dataclass(frozen=True)
class Routed(Compound, InGroups):
    """A ``RandomApply``, ``RandomChoice`` or ``RandomOrder``: each branch runs on the samples that have drawn it."""

    routing: Routing  # which draws the routes. Its own transforms are not used.
    branches: tuple[tuple[Step, ...], ...]
    number: int

    is_random = True

    @property
    def steps(self) -> tuple[Step, ...]:  # type: ignore[override]
        return tuple(step for branch in self.branches for step in branch)

    def output(self, fields: Fields) -> Fields:
        outputs = [output_of(branch, fields) for branch in self.branches]
        if isinstance(self.routing, RandomOrder):
            outputs.append(fields)  # so that a size that any branch changes is not known
        return fields | {name: either(*(output[name] for output in outputs)) for name in self.names}

    def describe(self, name: str) -> list[Line]:
        inner = [line._replace(name=f"  {line.name}") for line in lines_of(self.steps, name)]
        return [Line(type(self.routing).__name__), *inner] if inner else []

    def _turn(self, branches: np.ndarray, batch: Batch) -> Iterator[Group]:
        for positions, group in split_by(branches, batch, self.names):
            yield positions, run(self.branches[branches[positions[0]]], group)

    def groups(self, batch: Batch) -> Iterator[Group]:
        assert batch.seeds is not None
        *earlier, last = self.routing._routes(functools.partial(rng.uniform, batch.seeds, self.number)).T
        for branches in earlier:
            rejoin(batch, list(self._turn(branches, batch)), self.names)
        return self._turn(last, batch)


@dataclass(frozen=True)
class BySize(Compound, InGroups):
    """The first step gives the images several sizes, and the last gives them one again.

    In between, the images of each size stay together, which spares taking the batch apart into single images.
    """

    steps: tuple[Step, ...]

    def groups(self, batch: Batch) -> Iterator[Group]:
        first, *others = self.steps
        assert isinstance(first, InGroups)
        for positions, group in first.groups(batch):
            run(others, group).settle()
            yield positions, group
