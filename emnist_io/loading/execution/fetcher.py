"""Turns one pass's batches of indices into batches of data, on threads or in worker processes.

It reads ahead, and takes that back wherever ``DataLoader``, which does not, would give something else: when the dataset
or the sampler has changed, and when a sample raises an error.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import torch

from ...base import timing
from ...base.errors import Unreachable
from ...base.threads import TimedOut
from ...datasets.changes import RowCheck
from ...datasets.indices import as_indices
from ...storage.chunk_cache import more_room
from ..prepared import Prepared
from ..sampling.index_batches import IndexBatches
from .executor import Results, execute
from .memory_budget import budget_for
from .prefetch import Prefetcher, rows_of_a_task
from .skipping import Skipping, Skips
from .tasks import Task
from .workers import WorkerPool, runner_in_worker

_Due = Generator[tuple[Task, int, Iterator[Any]], None, None]  # a task, a batch's number in it, and the task's batches


def _never() -> bool:
    return False


def _each_batch(results: Results, room: int, after_task: Callable[[], object]) -> _Due:
    with ExitStack() as stack:
        stack.enter_context(closing(results))
        stack.enter_context(more_room(room))
        for task, batches in results:
            after_task()
            made = iter(batches)
            for number in range(len(task.sizes)):
                yield task, number, made
            del batches, made  # so that their memory is free while the next task is waited for


def _report_slow(ahead: Prefetcher, on_slow_reads: Callable[[str], object]) -> None:
    if ahead.stays_slow:
        on_slow_reads(ahead.stays_slow)


class Fetcher:
    """Gives the batches of one pass in order. After an error it goes on with the next batch."""

    def __init__(
        self,
        prepared: Prepared,
        batches: IndexBatches,
        pool: WorkerPool,
        generator_for_workers: Callable[[], torch.Generator],
        totals: timing.Tally,
        *,
        is_shuffled: bool,
        has_peers: bool,
        chunk_room: int,
        on_slow_reads: Callable[[str], object],
    ) -> None:
        """``has_peers`` says that other ranks take a step whatever this one meets, so that it must have a batch.

        ``chunk_room`` is how many more bytes of decoded chunks must be kept.
        """
        self._prepared = prepared
        self._batches = batches
        self._pool = pool
        self._generator_for_workers = generator_for_workers
        self._totals = totals
        self._is_shuffled = is_shuffled
        self._has_peers = has_peers
        self._chunk_room = chunk_room
        self._on_slow_reads = on_slow_reads
        self._lookahead = prepared.lookahead
        self._follows_changes = not self._lookahead  # torch's workers have the dataset as it was when they began.
        self._groups_batches = True  # whether a task may have several batches
        self._reads_ahead = True
        self._due: _Due | None = None
        self._has_changed: Callable[[], bool] = _never
        self._row_checks: list[RowCheck] = []

    def fetch(self) -> tuple[Task, int, Any] | None:
        """The next batch, with its task and its number in that. None after the last."""
        while self._batches.ask(self._lookahead + 1):
            if self._batches.is_outdated or self._has_changed():
                self._follow_change()
            if self._due is None:
                self.start()
            has_arrived = False
            try:
                task, number, made = next(self._due)  # type: ignore[arg-type]
                if self._row_checks and self._have_rows_changed(task, number):
                    self._follow_change()
                    continue
                has_arrived = True
                batch = next(made)
            except BaseException as error:
                if self._recover(error, has_arrived):
                    continue
                raise
            self._batches.pop()
            return task, number, batch
        self.stop()
        return None

    def stop(self) -> None:
        """Drops what has been read ahead. The next ``fetch`` starts again with the batch that is due."""
        due = self._due
        self._due = None
        if due is not None:
            due.close()

    def _have_rows_changed(self, task: Task, number: int) -> bool:
        samples = task.samples
        if len(task.sizes) > 1:
            start = task.offsets[number]
            rows = samples[start : start + task.sizes[number]]
        else:
            rows = as_indices(samples, len(self._prepared.dataset))
        for check in self._row_checks:
            if check(rows):
                return True
        return False

    def _follow_change(self) -> None:
        """What has changed once may change for every batch, so the rest of the pass is not read ahead."""
        self.stop()
        self._batches.is_outdated = False
        self._groups_batches = False
        self._reads_ahead = not self._follows_changes
        self._refresh()

    def _refresh(self) -> None:
        if self._follows_changes:
            self._prepared = self._prepared.refreshed(self._prepared.options)

    def _recover(self, error: BaseException, has_arrived: bool) -> bool:
        """Returns whether to fetch again, because the error may belong to a later batch than the one that is due."""
        prepared = self._prepared
        if prepared.in_processes and has_arrived and isinstance(error, Exception):
            self._batches.pop()  # The workers go on, as torch's do.
            return False
        self.stop()
        if prepared.in_processes or not isinstance(error, Exception) or isinstance(error, TimedOut | Unreachable):
            return False  # The batch is not to blame, and stays due.
        runner = prepared.runner
        if self._groups_batches and runner.pipeline and not (has_arrived and runner.waits_for_caller):
            self._groups_batches = False
            self._refresh()
            return True
        self._batches.pop()
        return False

    def start(self) -> None:
        """Starts any worker processes. Threads start when the first batch is fetched."""
        prepared = self._prepared
        table = prepared.table_in_use
        if self._follows_changes and prepared.pipeline:
            self._has_changed = prepared.snapshot.watch()
            self._row_checks = prepared.snapshot.row_checks if prepared.options.recipe.takes_rows else []
        rest = self._batches.rest()
        is_known = rest is not None and table is not None and self._batches.are_rows_of(table.count)
        rows = prepared.runner.task_rows if is_known and self._can_group() else 1
        if rest is None or table is None or not is_known or not self._reads_ahead:
            self._due = _each_batch(self._execute(rows, self._batches.tasks(rows)), 0, _never)
            return
        if self._is_shuffled:
            rows = rows_of_a_task(table, rest.samples, rest.windows, rows)
        ahead = Prefetcher(table, prepared.options.window_mb, rest.windows)
        tasks = self._batches.tasks(rows, starts_small=not self._totals["samples"])
        results = ahead.run(partial(self._execute, rows), tasks, prepared.in_processes)
        self._due = _each_batch(results, self._chunk_room, partial(_report_slow, ahead, self._on_slow_reads))

    def _can_group(self) -> bool:
        prepared = self._prepared
        is_run_by_batch = prepared.in_processes or (prepared.runner.waits_for_caller and prepared.options.skips_errors)
        return self._groups_batches and not is_run_by_batch

    def _execute(self, rows: int, tasks: Iterable[Task]) -> Results:
        prepared = self._prepared
        options = prepared.options
        runner = prepared.runner
        skips = None
        if options.skips_errors:
            skips = Skips(len(prepared.dataset) if self._has_peers else None, prepared.corrupt)
        if prepared.in_processes:
            runner.warm_up()
            workers = self._pool.workers_for(prepared, partial(runner_in_worker, options.recipe, skips))
            return workers.execute(tasks, self._generator_for_workers(), runner.transfer, self._totals)
        batch_size = self._batches.due_size()
        flight = budget_for(
            runner.footprint,
            max(1, rows // batch_size) * batch_size,
            prepared.threads if runner.ahead else 0,
            options.workers.prefetch,
            self._most_ahead(),
        )
        runner = Skipping(runner, prepared.dataset, skips) if skips else runner
        return execute(runner, tasks, flight, prepared.threads, self._totals, options.workers.timeout)

    def _most_ahead(self) -> int | None:
        """How many tasks may be begun before their batch is due. None if only memory limits that."""
        if not self._reads_ahead:
            return 0
        return self._lookahead if self._batches.rest() is None else None
