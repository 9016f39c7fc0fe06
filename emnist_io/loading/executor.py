"""The one executor: it runs tasks on threads, delivers them in order, and keeps the time of each stage."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from ..base import resources, timing
from ..base.threads import ordered_map
from ..table import column
from .runners import Runner
from .tasks import Task

Results = Generator[tuple[Task, Iterable[Any]], None, None]  # each task, with its batches

STAGES = ("read", "decode", "transform", "copy")
_MOST_THREADS = 8  # by default; past this the GIL and the memory bus leave little to gain


def default_threads() -> int:
    return min(resources.cores(), _MOST_THREADS)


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
    starting, sharing = threads if runner.ahead else 0, 0
    if batch_size >= threads > 1 and batch_size * runner.row_bytes >= 4 * column.LARGE_READ_BYTES:
        # Several batches of this size in flight for each thread would fill the memory. They share one instead.
        starting, sharing = 1, threads

    def start(task: Task) -> tuple[Task, Any, timing.Tally]:
        with timed() as tally:
            if task.wait:
                task.wait()
            return task, runner.start(task, sharing), tally

    with closing(ordered_map(start, tasks, starting, prefetch, timeout)) as results:
        for task, started, tally in results:
            add_to(totals, tally)
            batches = _finished(runner, started, threads, totals)
            del started  # so that its memory is free as soon as its batches are
            yield task, batches
