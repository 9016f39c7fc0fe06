"""Keeps all the custom code of one sample together, in torchvision's order.

Custom code may pass state along. A transform may pick an angle, for example, which ``target_transform`` then reports.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ...base import timing
from .batched import BatchedTransform
from .custom_code import PerSampleCalls, call_of
from .stacking import joined
from .step import Batch, Compound, Line, Step, lines_of, run

_BETWEEN = "because it stands between two pieces of custom code, which run together for each sample"


@dataclass(frozen=True)
class PerSample(Compound):
    """Takes one sample after another through all of its steps."""

    steps: tuple[Step, ...]

    custom_parts = 1

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for step in self.steps for name in step.names))

    def describe(self, name: str) -> list[Line]:
        return [line if line.why else Line(line.name, _BETWEEN) for line in lines_of(self.steps, name)]

    @functools.cached_property
    def _with_original_objects(self) -> list[Step]:
        """The same steps with torchvision's own objects, which are quicker than ours for a single image."""
        steps: list[Step] = []
        for step in self.steps:
            if isinstance(step, BatchedTransform) and step.can_run_per_sample:
                step = PerSampleCalls((call_of(step.written),), step.has_mask)
            last = steps[-1] if steps else None
            if isinstance(last, PerSampleCalls) and isinstance(step, PerSampleCalls):
                steps[-1] = last.then(step)
            else:
                steps.append(step)
        return steps

    def __call__(self, batch: Batch) -> Batch:
        present = [name for name in self.names if name in batch.values]
        # torchvision's objects use torch's global generator, so they would ignore the loader's seed.
        steps = self.steps if batch.has_fixed_seed else self._with_original_objects
        if len(steps) == 1 and isinstance(steps[0], PerSampleCalls):
            return steps[0](batch)
        with timing.stage("transform"):
            samples = [batch.select(slice(position, position + 1), present) for position in range(len(batch))]
            samples = [run(steps, sample) for sample in samples]
            positions = list(np.arange(len(batch))[:, None])
            for name in present:
                del batch.values[name]
            for name in samples[0].values:
                batch.values[name] = joined(positions, [sample.values[name] for sample in samples], batch.memory)
        return batch


def _split_off(steps: Iterable[Step]) -> tuple[list[Step], list[Step]]:
    """Return the steps that do not depend on any custom code before them, and the others."""
    independent: list[Step] = []
    dependent: list[Step] = []
    touched: set[str] = set()
    for step in steps:
        if step.custom_parts or not touched.isdisjoint(step.names):
            dependent.append(step)
            touched.update(step.names)
        else:
            independent.append(step)
    return independent, dependent


def with_custom_code_together(steps: Sequence[Step]) -> list[Step]:
    """Return the steps with all custom code and whatever must run between its parts in one ``PerSample``."""
    if sum(step.custom_parts for step in steps) < 2:
        return list(steps)
    before, rest = _split_off(steps)
    after, between = _split_off(reversed(rest))
    return [*before, PerSample(tuple(reversed(between))), *reversed(after)]
