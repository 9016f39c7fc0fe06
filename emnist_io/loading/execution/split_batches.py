"""Lets several threads share the steps of one large batch, when there is no room for a batch on each."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from ...base import timing
from ...base.threads import ordered_map
from ...datasets.custom.get_items import GetItems
from ...datasets.pipeline import Pipeline
from ...storage.buffers import FRESH
from ...table.field import IMAGE, role_of
from ...transforms.engine.stacking import as_images, joined
from ...transforms.engine.step import Batch, Compound, Step, run

_PARTS = 4  # for each thread, so that all finish at about the same time
_PART_BYTES = 6 << 20  # of pixels, at least. Each part costs as much Python as a whole batch, and that holds the GIL.


@dataclass(frozen=True)
class Shared(Compound):
    """Runs its steps on parts of the batch, side by side, if the batch has threads for that."""

    steps: tuple[Step, ...]

    def _parts_and_threads(self, batch: Batch) -> tuple[int, int]:
        """There are only as many threads as have room for the batch's largest picture."""
        images, threads = batch.values[IMAGE], batch.threads
        if isinstance(images, list):  # A custom dataset has given these.
            return 1, 1
        if images.dtype == object:
            sizes = [image.size for image in images]
            size, threads = sum(sizes), min(threads, batch.room // max(1, 2 * max(sizes)))
        else:
            size = images.nbytes
        parts = min(len(batch), _PARTS * threads, size // _PART_BYTES)
        return parts, min(threads, parts)

    def _on_part(self, part: Batch) -> tuple[Batch, timing.Tally]:
        with timing.own_tally() as tally, timing.stage("transform"):
            run(self.steps, part).settle()
        return part, tally

    def __call__(self, batch: Batch) -> Batch:
        count, threads = self._parts_and_threads(batch) if batch.threads > 1 else (1, 1)
        if threads < 2:
            return run(self.steps, batch)
        given = [name for name in self.names if name in batch.values]
        bare = replace(batch, memory=FRESH, threads=0, values={name: batch.values.pop(name) for name in given})
        positions = np.array_split(np.arange(len(batch)), count)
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
    start = int(bool(pipeline.steps) and isinstance(pipeline.steps[0], GetItems) and not pipeline.steps[0].steps)
    steps = list(itertools.takewhile(lambda step: step.takes_parts, pipeline.steps[start:]))
    while steps and steps[-1].on_any_device:
        steps.pop()
    if not steps or IMAGE not in pipeline.table.columns:
        return pipeline
    return replace(
        pipeline, steps=(*pipeline.steps[:start], Shared(tuple(steps)), *pipeline.steps[start + len(steps) :])
    )
