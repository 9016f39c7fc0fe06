"""The steps that send the samples of one batch through different branches."""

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
    """Return the field of a batch in which each sample is like one of these fields."""
    first = fields[0]
    if len({(field.dtype, field.is_pil, len(field.shape)) for field in fields}) > 1:
        return first.unknown()
    axes = zip(*(field.shape for field in fields), strict=True)
    return replace(first, shape=tuple(sides[0] if len(set(sides)) == 1 else None for sides in axes))


@dataclass(frozen=True)
class Routed(Compound, InGroups):
    """A ``RandomApply``, ``RandomChoice`` or ``RandomOrder``. Each branch runs on the samples that are routed to it."""

    routing: Routing  # chooses each sample's branches. Its own transforms are not used.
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
        if not inner:
            return []
        return [Line(type(self.routing).__name__), *inner]

    def _run_branches(self, choices: np.ndarray, batch: Batch) -> Iterator[Group]:
        """Run each sample through one branch. ``choices`` has the branch's number for each sample."""
        for positions, group in split_by(choices, batch, self.names):
            branch = self.branches[choices[positions[0]]]
            yield positions, run(branch, group)

    def groups(self, batch: Batch) -> Iterator[Group]:
        assert batch.seeds is not None
        uniform = functools.partial(rng.uniform, batch.seeds, self.number)
        *earlier_rounds, last_round = self.routing._routes(uniform).T  # Only RandomOrder has several rounds.
        for choices in earlier_rounds:
            rejoin(batch, list(self._run_branches(choices, batch)), self.names)
        return self._run_branches(last_round, batch)


@dataclass(frozen=True)
class BySize(Compound, InGroups):
    """A run of steps of which the first gives the images several sizes, and the last gives them one again.

    In between, the images of each size stay together, which spares taking the batch apart into single images.
    """

    steps: tuple[Step, ...]

    def groups(self, batch: Batch) -> Iterator[Group]:
        first, *others = self.steps
        assert isinstance(first, InGroups)
        for positions, group in first.groups(batch):
            run(others, group).apply_pending_crops()
            yield positions, group
