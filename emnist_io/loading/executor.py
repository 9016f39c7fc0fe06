"""The one executor: it runs tasks on threads, delivers them in order, and keeps the time of each stage."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from ..base import resources, timing
from ..base.threads import ordered_map
from .flight import flight_for
from .runners import Runner
from .tasks import Task

Results = Generator[tuple[Task, Iterable[Any]], None, None]  # each task, with its batches

STAGES = ("read", "decode", "transform", "copy")


@contextmanager
def timed() -> Iterator[timing.Tally]:
    """The seconds of each stage within the block. Time that no stage claims counts as reading."""
    with timing.own_tally() as tally, timing.stage("read"):
        yield tally


def add_to(totals: timing.Tally, tally: Mapping[str, float]) -> None:
    for name, amount in tally.items():
        totals[name] += amount


def _finished(runner: Runner, started: Any, threads: int, totals: timing.Tally) -> Iterator[Any]:
    for piece in runner.pieces(started, threads):
        with timed() as tally:
            batches = runner.finish(piece)
        add_to(totals, tally)
        yield from batches


def execute(
    runner: Runner,
    tasks: Iterable[Task],
    batch_size: int,
    threads: int,
    prefetch: int,
    totals: timing.Tally,
    timeout: float = 0,
) -> Results:
    """Starts each task on a thread, and finishes it on the caller's. Seconds per stage are added to ``totals``."""
    rows = max(1, runner.task_rows // batch_size) * batch_size
    flight = flight_for(runner.footprint, rows, threads if runner.ahead else 0, prefetch)
    # For the pictures that are decoded ahead of the user's code.
    decoders = min(threads, max(1, resources.flight_budget() // max(1, runner.footprint.picture)))

    def start(task: Task) -> tuple[Task, Any, timing.Tally]:
        with timed() as tally:
            if task.wait:
                task.wait()
            return task, runner.start(task, flight), tally

    with closing(ordered_map(start, tasks, flight.threads, flight.ahead, timeout)) as results:
        for task, started, tally in results:
            add_to(totals, tally)
            batches = _finished(runner, started, decoders, totals)
            del started  # so that its memory is free as soon as its batches are
            yield task, batches
