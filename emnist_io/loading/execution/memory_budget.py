"""How many threads a pass gets, and how many tasks it has under way. That is bounded in bytes."""

import math
from typing import NamedTuple

from ...base import resources
from ...datasets.pipeline import Pipeline
from ...table.field import Field, role_of
from ...transforms.engine.step import Fields

_GATHERING_THREADS = 4  # which fill the memory bus, if all that they do is copy rows


def default_threads(pipeline: Pipeline | None) -> int:
    """Decoding and augmenting may use all of this rank's cores."""
    if pipeline is None or pipeline.host_steps:
        return resources.cores()
    is_costly = any(
        column.undeferred.uncached.costly or column.dtype.hasobject for column in pipeline.table.columns.values()
    )
    return resources.cores() if is_costly else min(resources.cores(), _GATHERING_THREADS)


def bytes_of(field: Field) -> int:
    """Of one sample. It is 0 if that varies or is not known."""
    return math.prod(field.shape) * field.dtype.itemsize if field.dtype and field.stacks else 0  # type: ignore[arg-type]


def _estimate(fields: Fields, pipeline: Pipeline) -> int:
    """Of one sample with these fields. Where a size varies, it is taken to be as it was stored."""
    total, table = 0, pipeline.table
    for name, field in fields.items():
        stored = name if name in table.columns else role_of(name)
        if field.stacks or stored not in table.columns:
            total += bytes_of(field)
            continue
        itemsizes = [each.dtype.itemsize if each.dtype else 4 for each in (field, table.fields[stored])]
        total += table.columns[stored].row_bytes * max(1, itemsizes[0] // itemsizes[1])
    return total


class Footprint(NamedTuple):
    """The memory that a task needs while it is under way."""

    row: int = 0  # for each of its samples
    picture: int = 0  # for the one picture that it has at full size

    @classmethod
    def of(cls, pipeline: Pipeline) -> "Footprint":
        """A task holds what it has read, and the input and the output of the step that it is at."""
        table, fields = pipeline.table, pipeline.table.fields
        is_deferred = table.lead.is_deferred
        before = most = 0 if is_deferred else pipeline.row_bytes
        for step in pipeline.steps:
            fields = step.output(fields)
            after = _estimate(fields, pipeline)
            before, most = after, max(most, before + after)
        if not is_deferred:
            return cls(most)
        encoded = table.lead.stored_bytes if table.encoded_images else 0
        return cls(most + encoded, 2 * table.lead.row_bytes)


class MemoryBudget(NamedTuple):
    threads: int  # that each start a task
    ahead: float  # the tasks that are under way for each of those
    sharing: int  # the threads that share one task's work
    room: int  # bytes for the pictures that those decode at once


ALONE = MemoryBudget(0, 0, 0, 0)


def budget_for(footprint: Footprint, rows: int, threads: int, prefetch: int, most: int | None = None) -> MemoryBudget:
    """For tasks of so many ``rows``, of which ``most`` may be begun early.

    If there is no task for each thread, the threads share fewer tasks.
    """
    budget = resources.in_flight_budget()
    fitting = max(2, budget // max(1, rows * footprint.row + footprint.picture))
    tasks = min(threads * prefetch, fitting - 1)  # One more is being delivered.
    if most is not None:
        tasks = min(tasks, most)
    starting = min(threads, tasks)
    if not starting:
        return MemoryBudget(0, 0, threads, budget)
    return MemoryBudget(starting, tasks / starting, -(-threads // starting), budget // starting)
