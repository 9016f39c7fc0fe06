"""The executor, which runs tasks on threads, delivers them in order, and times each stage."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from ...base import resources, timing
from ...base.threads import ordered_map
from .memory_budget import MemoryBudget
from .runners import Runner
from .tasks import Task

Results = Generator[tuple[Task, Iterable[Any]], None, None]  # each task, with its batches

STAGES = ("read", "decode", "transform", "copy")  # Time that no other stage claims counts as reading.


def add_to(totals: timing.Tally, tally: Mapping[str, float]) -> None:
    for name, amount in tally.items():
        totals[name] += amount


def _finished(runner: Runner, started: Any, threads: int, totals: timing.Tally) -> Iterator[Any]:
    for piece in runner.pieces(started, threads):
        with timing.own_tally(totals), timing.stage("read"):
            batches = runner.finish(piece)
        yield from batches


def execute(
    runner: Runner, tasks: Iterable[Task], budget: MemoryBudget, threads: int, totals: timing.Tally, timeout: float = 0
) -> Results:
    """Start each task on a loader thread, and finish it on the caller's thread.

    ``budget`` limits the tasks in progress. Seconds per stage are added to ``totals``.
    """
    # The threads that decode images ahead of custom code.
    decoders = min(threads, max(1, resources.in_flight_budget() // max(1, runner.footprint.image)))

    def start(task: Task) -> tuple[Task, Any, Mapping[str, float]]:
        if not runner.ahead and not task.wait:
            return task, runner.start(task, budget), {}
        with timing.own_tally() as tally, timing.stage("read"):
            if task.wait:
                task.wait()
            return task, runner.start(task, budget), tally

    with closing(ordered_map(start, tasks, budget.threads, budget.ahead, timeout)) as results:
        for task, started, tally in results:
            add_to(totals, tally)
            batches = _finished(runner, started, decoders, totals)
            del started  # so that its memory is free as soon as its batches are
            yield task, batches
