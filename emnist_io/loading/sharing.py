"""Lets several threads share the steps of one large batch, when there is no room for a batch on each."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from ..base import timing
from ..base.threads import ordered_map
from ..datasets.pipeline import Pipeline
from ..storage.buffers import FRESH
from ..table.field import IMAGE, role_of
from ..table.pictures import Picture
from ..transforms.stacking import as_images, joined
from ..transforms.step import Batch, Compound, Step, run

_PARTS = 4  # for each thread, so that all finish at about the same time


@dataclass(frozen=True)
class Shared(Compound):
    """Runs its steps on parts of the batch, side by side, if the batch has threads for that."""

    steps: tuple[Step, ...]

    def _threads(self, batch: Batch) -> int:
        """As many as have room for the batch's largest picture."""
        threads, pictures = min(batch.threads, len(batch)), batch.values[IMAGE]
        if threads < 2 or not isinstance(pictures[0], Picture):
            return threads
        largest = max(picture.size for picture in pictures)
        return min(threads, batch.room // (2 * largest))

    def _on_part(self, part: Batch) -> tuple[Batch, timing.Tally]:
        with timing.own_tally() as tally, timing.stage("transform"):
            run(self.steps, part).settle()
        return part, tally

    def __call__(self, batch: Batch) -> Batch:
        if (threads := self._threads(batch)) < 2:
            return run(self.steps, batch)
        given = [name for name in self.names if name in batch.values]
        bare = replace(batch, memory=FRESH, threads=0, values={name: batch.values.pop(name) for name in given})
        positions = np.array_split(np.arange(len(batch)), min(len(batch), _PARTS * threads))
        slices = (slice(rows[0], rows[-1] + 1) for rows in positions)
        parts = []
        for part, tally in ordered_map(self._on_part, (bare.select(rows, given) for rows in slices), threads):
            timing.add(tally, threads)
            parts.append(part)
        for name in parts[0].values:
            pieces = [as_images(part.values[name], role_of(name), FRESH) for part in parts]
            batch.values[name] = joined(positions, pieces, batch.memory)
        return batch


def with_sharing(pipeline: Pipeline) -> Pipeline:
    """The same pipeline, with its first steps in a ``Shared``. The closing conversions are too quick to gain by it."""
    steps = list(itertools.takewhile(lambda step: step.takes_parts, pipeline.steps))
    while steps and steps[-1].on_any_device:
        steps.pop()
    if not steps or IMAGE not in pipeline.table.columns:
        return pipeline
    return replace(pipeline, steps=(Shared(tuple(steps)), *pipeline.steps[len(steps) :]))
