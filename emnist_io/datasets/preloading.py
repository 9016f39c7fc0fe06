"""``cache="host"``: fills a pipeline's caches at once."""

from functools import partial

import numpy as np

from ..base import resources
from ..base.threads import ordered_map
from ..table.cached_images import CachedImages
from ..table.column import Column
from ..table.deferred import Deferred
from ..table.encoded_images import decoded_together
from ..transforms.engine.caching import CachedDecode
from ..transforms.engine.step import Batch, Compound, Stage, Step, run
from .pipeline import Pipeline
from .read_step import Read


def _cached_decode(steps: tuple[Step, ...]) -> CachedDecode:
    first = steps[0]
    if isinstance(first, CachedDecode):
        return first
    assert isinstance(first, Compound)
    return _cached_decode(first.steps)


def _fill(pipeline: Pipeline, column: Column, rows: np.ndarray) -> None:
    if not isinstance(column, CachedImages):
        column.take_any_size(rows)
    elif column.is_as_decoded:
        for image in decoded_together(column.take(rows)):
            image.pixels()  # Decoding it caches it.
    else:
        stages: list[Stage] = [Read(pipeline.table, {}), _cached_decode(pipeline.steps).until_cache]
        run(stages, Batch(pipeline.table, rows, None, [len(rows)]))


def fill_caches(pipeline: Pipeline) -> None:
    """Read all rows of each column whose cache is not full yet, on all cores."""
    for column in pipeline.table.columns.values():
        if isinstance(column, Deferred):
            column = column.inner
        if any(cache.entries < cache.count for cache in column.caches()):
            for _ in ordered_map(partial(_fill, pipeline, column), column.slabs(), resources.cores()):
                pass
