"""The number of threads for a pass, and how many tasks it may have in progress within its memory budget."""

import math
from typing import NamedTuple

from ...base import resources
from ...datasets.pipeline import Pipeline
from ...table.field import Field, role_of
from ...transforms.engine.step import Fields

_GATHERING_THREADS = 4  # which fill the memory bus, if all that they do is copy rows


def default_threads(pipeline: Pipeline | None) -> int:
    """Return the number of threads without ``num_workers``. Decoding and augmenting get all of this rank's cores."""
    if pipeline is None or pipeline.host_steps:
        return resources.cores()
    columns = pipeline.table.columns.values()
    if any(column.undeferred.uncached.costly or column.dtype.hasobject for column in columns):
        return resources.cores()
    return min(resources.cores(), _GATHERING_THREADS)


def bytes_of(field: Field) -> int:
    """Return the bytes of one sample of ``field``, or 0 if that varies or is not known."""
    if not field.dtype or not field.stacks:
        return 0
    return math.prod(field.shape) * field.dtype.itemsize  # type: ignore[arg-type]


def _itemsize(field: Field) -> int:
    """Return the bytes of one element, assuming 4 if the dtype is not known."""
    return field.dtype.itemsize if field.dtype else 4


def _estimate(fields: Fields, pipeline: Pipeline) -> int:
    """Estimate the bytes of one sample with these fields. Where a size varies, the stored size is assumed."""
    total = 0
    table = pipeline.table
    for name, field in fields.items():
        stored = name if name in table.columns else role_of(name)
        if field.stacks or stored not in table.columns:
            total += bytes_of(field)
            continue
        growth = max(1, _itemsize(field) // _itemsize(table.fields[stored]))
        total += table.columns[stored].row_bytes * growth
    return total


class Footprint(NamedTuple):
    """The bytes that a task needs while it is in progress."""

    row: int = 0  # for each of its samples
    image: int = 0  # for the one image that it holds at full size

    @classmethod
    def of(cls, pipeline: Pipeline) -> "Footprint":
        """Estimate the footprint. A task holds what it has read, and the input and output of its current step."""
        table = pipeline.table
        fields = table.fields
        is_deferred = table.lead.is_deferred
        before = 0 if is_deferred else pipeline.row_bytes
        peak = before
        for step in pipeline.steps:
            fields = step.output(fields)
            after = _estimate(fields, pipeline)
            peak = max(peak, before + after)
            before = after
        if not is_deferred:
            return cls(peak)
        encoded = table.lead.stored_bytes if table.encoded_images else 0
        return cls(peak + encoded, 2 * table.lead.row_bytes)


class MemoryBudget(NamedTuple):
    """How the threads and the memory of a pass are divided among its tasks."""

    threads: int  # the threads that each start a task
    ahead: float  # the tasks in progress for each of those
    sharing: int  # the threads that share one task's work
    room: int  # bytes for the images that those decode at once


ALONE = MemoryBudget(0, 0, 0, 0)  # for a task that runs on the calling thread alone


def budget_for(footprint: Footprint, rows: int, threads: int, prefetch: int, most: int | None = None) -> MemoryBudget:
    """Return the budget for tasks of ``rows`` rows, of which at most ``most`` may start early.

    If there is no task for each thread, the threads share fewer tasks.
    """
    budget = resources.in_flight_budget()
    task_bytes = rows * footprint.row + footprint.image
    fitting = max(2, budget // max(1, task_bytes))
    tasks = min(threads * prefetch, fitting - 1)  # One more is being delivered.
    if most is not None:
        tasks = min(tasks, most)
    starting = min(threads, tasks)
    if not starting:
        return MemoryBudget(0, 0, threads, budget)
    sharing = -(-threads // starting)
    return MemoryBudget(starting, tasks / starting, sharing, budget // starting)
