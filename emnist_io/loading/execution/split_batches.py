"""Splitting one large batch among several threads, when the memory budget has no room for a batch on each."""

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
class SplitBatch(Compound):
    """A step that runs its steps on parts of the batch in parallel, if the batch has been given threads for that."""

    steps: tuple[Step, ...]

    def _parts_and_threads(self, batch: Batch) -> tuple[int, int]:
        """Return the numbers of parts and of threads. Each thread must have room for the batch's largest image."""
        images = batch.values[IMAGE]
        threads = batch.threads
        if isinstance(images, list):  # A custom dataset has given these.
            return 1, 1
        if images.dtype == object:
            sizes = [image.size for image in images]
            size = sum(sizes)
            threads = min(threads, batch.room // max(1, 2 * max(sizes)))
        else:
            size = images.nbytes
        parts = min(len(batch), _PARTS * threads, size // _PART_BYTES)
        return parts, min(threads, parts)

    def _on_part(self, part: Batch) -> tuple[Batch, timing.Tally]:
        with timing.own_tally() as tally, timing.stage("transform"):
            run(self.steps, part).apply_pending_crops()
        return part, tally

    def __call__(self, batch: Batch) -> Batch:
        if batch.threads < 2:
            return run(self.steps, batch)
        count, threads = self._parts_and_threads(batch)
        if threads < 2:
            return run(self.steps, batch)
        names = [name for name in self.names if name in batch.values]
        source = replace(batch, memory=FRESH, threads=0, values={name: batch.values.pop(name) for name in names})
        positions = np.array_split(np.arange(len(batch)), count)
        slices = (slice(rows[0], rows[-1] + 1) for rows in positions)
        inputs = (source.select(rows, names) for rows in slices)
        parts = []
        for part, tally in ordered_map(self._on_part, inputs, threads):
            timing.add(tally, threads)
            parts.append(part)
        for name in parts[0].values:
            pieces = [as_images(part.values[name], role_of(name), FRESH) for part in parts]
            batch.values[name] = joined(positions, pieces, batch.memory)
        return batch


def with_batch_splitting(pipeline: Pipeline) -> Pipeline:
    """Return the pipeline with its first steps in a ``SplitBatch``. The final conversions are too quick to gain."""
    start = 0
    if pipeline.steps and isinstance(pipeline.steps[0], GetItems) and not pipeline.steps[0].steps:
        start = 1
    steps = list(itertools.takewhile(lambda step: step.is_splittable, pipeline.steps[start:]))
    while steps and steps[-1].on_any_device:
        steps.pop()
    if not steps or IMAGE not in pipeline.table.columns:
        return pipeline
    before = pipeline.steps[:start]
    after = pipeline.steps[start + len(steps) :]
    return replace(pipeline, steps=(*before, SplitBatch(tuple(steps)), *after))
