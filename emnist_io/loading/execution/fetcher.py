"""``Fetcher``, which turns a pass's batches of indices into batches of data, on threads or in worker processes.

It prefetches, and discards what it has prefetched wherever ``DataLoader``, which does not, would give something else:
when the dataset or the sampler has changed, and when a sample raises an error.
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
from .prefetch import Prefetcher, shuffled_task_rows
from .skipping import SkippingRunner, SkipState
from .tasks import Task
from .workers import WorkerPool, runner_in_worker

_Due = Generator[tuple[Task, int, Iterator[Any]], None, None]  # a task, a batch's number in it, and the task's batches


def _never() -> bool:
    return False


def _each_batch(results: Results, chunk_room: int, after_task: Callable[[], object]) -> _Due:
    """Yield one entry per batch. The receiver takes the batch itself from the entry's iterator."""
    with ExitStack() as stack:
        stack.enter_context(closing(results))
        stack.enter_context(more_room(chunk_room))
        for task, batches in results:
            after_task()
            iterator = iter(batches)
            for number in range(len(task.sizes)):
                yield task, number, iterator
            del batches, iterator  # so that their memory is free while the next task is waited for


def _report_slow(prefetcher: Prefetcher, on_slow_reads: Callable[[str], object]) -> None:
    if prefetcher.slow_path:
        on_slow_reads(prefetcher.slow_path)


class Fetcher:
    """The source of one pass's batches, in order. After an error it goes on with the next batch.

    ``has_peers`` says that other ranks take a step whatever happens on this one, so that it must have a batch.
    ``chunk_room`` is how many more bytes of decoded chunks must be kept.
    """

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
        """Return the next batch's task, its number in that task and the batch itself, or None after the last."""
        while self._batches.fill(self._lookahead + 1):
            if self._batches.is_outdated or self._has_changed():
                self._follow_change()
            if self._due is None:
                self.start()
            has_arrived = False
            try:
                task, number, task_batches = next(self._due)  # type: ignore[arg-type]
                if self._row_checks and self._have_rows_changed(task, number):
                    self._follow_change()
                    continue
                has_arrived = True
                batch = next(task_batches)
            except BaseException as error:
                if self._recover(error, has_arrived):
                    continue
                raise
            self._batches.pop()
            return task, number, batch
        self.stop()
        return None

    def stop(self) -> None:
        """Discard what has been prefetched. The next ``fetch`` starts again with the batch that is due."""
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
        """Plan again after a change. It may recur at every batch, so the rest of the pass is not prefetched."""
        self.stop()
        self._batches.is_outdated = False
        self._groups_batches = False
        self._reads_ahead = not self._follows_changes
        self._refresh()

    def _refresh(self) -> None:
        if self._follows_changes:
            self._prepared = self._prepared.refreshed(self._prepared.options)

    def _recover(self, error: BaseException, has_arrived: bool) -> bool:
        """Handle an error. Return whether to fetch again, since it may belong to a later batch than the one due."""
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
        """Start any worker processes. Threads start when the first batch is fetched."""
        prepared = self._prepared
        table = prepared.table_in_use
        self._watch_for_changes()
        rest = self._batches.rest()
        is_known = rest is not None and table is not None and self._batches.are_rows_of(table.count)
        rows = 1
        if is_known and self._can_group():
            rows = prepared.runner.task_rows
        if rest is None or table is None or not is_known or not self._reads_ahead:
            results = self._execute(rows, self._batches.tasks(rows))
            self._due = _each_batch(results, 0, _never)
            return
        if self._is_shuffled:
            rows = shuffled_task_rows(table, rest.samples, rest.windows, rows)
        prefetcher = Prefetcher(table, prepared.options.window_mb, rest.windows)
        tasks = self._batches.tasks(rows, starts_small=not self._totals["samples"])
        results = prefetcher.run(partial(self._execute, rows), tasks, prepared.in_processes)
        self._due = _each_batch(results, self._chunk_room, partial(_report_slow, prefetcher, self._on_slow_reads))

    def _watch_for_changes(self) -> None:
        prepared = self._prepared
        if self._follows_changes and prepared.pipeline:
            self._has_changed = prepared.snapshot.watch()
            self._row_checks = []
            if prepared.options.collate_options.takes_rows:
                self._row_checks = prepared.snapshot.row_checks

    def _can_group(self) -> bool:
        """Return whether a task may have several batches."""
        prepared = self._prepared
        is_run_by_batch = prepared.in_processes or (prepared.runner.waits_for_caller and prepared.options.skips_errors)
        return self._groups_batches and not is_run_by_batch

    def _execute(self, rows: int, tasks: Iterable[Task]) -> Results:
        prepared = self._prepared
        options = prepared.options
        runner = prepared.runner
        skips = None
        if options.skips_errors:
            count = len(prepared.dataset) if self._has_peers else None
            skips = SkipState(count, prepared.corrupt)
        if prepared.in_processes:
            runner.warm_up()
            workers = self._pool.workers_for(prepared, partial(runner_in_worker, options.collate_options, skips))
            return workers.execute(tasks, self._generator_for_workers(), runner.transfer, self._totals)
        batch_size = self._batches.due_size()
        task_rows = max(1, rows // batch_size) * batch_size
        threads = prepared.threads if runner.ahead else 0
        budget = budget_for(runner.footprint, task_rows, threads, options.workers.prefetch, self._max_tasks_ahead())
        if skips:
            runner = SkippingRunner(runner, prepared.dataset, skips)
        return execute(runner, tasks, budget, prepared.threads, self._totals, options.workers.timeout)

    def _max_tasks_ahead(self) -> int | None:
        """Return how many tasks may start before their batch is due, or None if only memory limits that."""
        if not self._reads_ahead:
            return 0
        if self._batches.rest() is None:
            return self._lookahead
        return None
