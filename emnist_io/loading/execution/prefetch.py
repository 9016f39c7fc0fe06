"""Prefetching of stored bytes ahead of the tasks that read them, when they come from a cold disk or a network.

The order is cut into stages: the windows of ``shuffle="blocks"``, or else stretches of a few megabytes. The bytes of
two stages are held at a time, so that one is fetched while the other is read. Data in memory is left alone.
"""

import functools
import itertools
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field, replace
from time import monotonic, sleep

import numpy as np

from ...base.errors import DataError, DataWarning, Unreachable, printable
from ...base.threads import Pool, result_of
from ...storage.buffers import Loans, unshared
from ...storage.prefetch_buffer import Intent, PrefetchBuffer, PrefetchingStore, by_store, hold
from ...storage.store import Ranges
from ...table.table import Table
from ..sampling.block_shuffle import LazyIndices
from .executor import Results
from .tasks import Task

_SCATTERED_ROWS = 512  # in a task of scattered samples, each of which may cost a request
LARGE_ROW = 64 << 10  # bytes, from which a scattered read costs little more than one in a run
_STAGE_BYTES = 32 << 20
_PROBES = 16  # samples that are probed to see whether the data is slow
_PROBE_INTERVAL = 0.05  # seconds


def _locate(table: Table, samples: np.ndarray) -> list[Ranges]:
    """Return the byte ranges that these samples are read from."""
    rows = table.rows_of(samples)
    return [ranges for column in table.columns.values() for ranges in column.locate(rows)]


def _is_slow(table: Table, samples: np.ndarray) -> bool:
    """Return whether reading these samples means waiting, judging by a few of them."""
    if not len(samples):
        return False
    stride = -(-len(samples) // _PROBES)
    located = _locate(table, samples[::stride].copy())
    return any(len(ranges.which) and ranges.store.is_slow(ranges.which, ranges.offsets) for ranges in located)


def shuffled_task_rows(table: Table, samples: np.ndarray | LazyIndices, windows: np.ndarray | None, usual: int) -> int:
    """Return the rows per task of a shuffled pass. A batch waits for its whole task, so slow data gets smaller ones."""
    if windows is None:
        limit = _SCATTERED_ROWS
    else:
        limit = len(samples) // max(1, len(windows)) // 4
    if limit < usual and _is_slow(table, samples[:_SCATTERED_ROWS]):
        return max(1, limit)
    return usual


def warn_of_scattered_reads(path: str) -> None:
    message = (
        f"{printable(path)}: the data is not in memory, so with shuffle=True each sample is a small read of its own. "
        'Pass shuffle="blocks", which reads large pieces and mixes the samples nearly as well.'
    )
    warnings.warn(message, DataWarning, stacklevel=2)


@dataclass
class _Stage:
    """A stretch of the order whose bytes are fetched together, and held until all of it has been delivered."""

    start: int  # among the samples of the pass
    samples: np.ndarray
    fetched: "Future[None]" = field(default_factory=Future)
    is_begun: bool = False
    held: list[PrefetchBuffer] = field(default_factory=list)

    @property
    def end(self) -> int:
        return self.start + len(self.samples)


def _wait_for(process: int, fetches: list["Future[None]"]) -> None:
    if os.getpid() != process:  # A forked child reads for itself.
        return
    for fetch in fetches:
        result_of(fetch)


class _Lookahead:
    """The coming tasks, taken early from their iterator so that their samples can be cut into stages."""

    def __init__(self, tasks: Iterator[Task], start: int) -> None:
        self._tasks = tasks
        self._unstaged: list[np.ndarray] = []
        self.waiting: deque[Task] = deque()  # taken, but not passed on yet
        self.taken = start  # where the last task that was taken ends
        self.staged = start  # where the last stage ends

    def take(self) -> bool:
        """Take one more task. Return False if there is none."""
        task = next(self._tasks, None)
        if task is None:
            return False
        self.waiting.append(task)
        self._unstaged.append(task.samples)
        self.taken += len(task.samples)
        return True

    def has_unstaged(self) -> bool:
        """Return whether any sample is left for a stage, taking a task to find out."""
        return self.staged < self.taken or self.take()

    def cut_stage(self, end: int) -> _Stage:
        """Return the next stage, which ends at ``end`` or with the pass."""
        while self.taken < end and self.take():
            pass
        samples, rest = np.split(np.concatenate(self._unstaged), [end - self.staged])
        stage = _Stage(self.staged, samples)
        self._unstaged = [rest]
        self.staged = stage.end
        return stage


class Prefetcher:
    """The prefetching for one pass. All but ``_fetch`` runs on the caller's thread.

    With shuffle="blocks", ``windows`` says where each window ends among the samples.
    """

    def __init__(self, table: Table, window_mb: float, windows: np.ndarray | None = None) -> None:
        self._table = table
        self._windows = windows
        self._limit = int(window_mb * 2**19)
        self._stages: deque[_Stage] = deque()
        self._undelivered: deque[int] = deque()  # where each task in progress ends
        self._pool: Pool[_Stage, None] | None = None
        self._loans = Loans(3)
        self._rows = 0  # of the latest stage, without windows
        self._process = os.getpid()
        self._buffers = 0  # how many have been allocated
        self._is_private = False  # see Intent
        self.slow_path = ""  # a file that scattered reads have been seen to stay slow from

    def _allocate(self, size: int) -> np.ndarray:
        """Return a buffer for a stage, reusing that of an earlier stage if it is free and large enough."""
        deadline = monotonic()
        if self._buffers == 2:
            deadline += 0.25  # A task that is still reading may keep the last stage but one alive for a moment.
        memory = self._loans.reclaim()
        while memory is None and monotonic() < deadline:
            sleep(0.001)
            memory = self._loans.reclaim()
        if memory is None:
            self._buffers += 1
        if memory is None or len(memory) < size:
            room = size + size // 8  # Pages that are never written cost nothing.
            memory = unshared(room) if self._is_private else np.empty(room, np.uint8)
            if memory is None:
                raise MemoryError(f"{room:,} bytes cannot be had for the samples that are read ahead. Lower window_mb.")
        lent = np.frombuffer(memory.data, np.uint8, size)
        self._loans.lend(memory, lent)
        return lent

    def _hold(self, stage: _Stage) -> None:
        """Read the stage's bytes into memory, and verify their checksums."""
        located = _locate(self._table, stage.samples)
        intent = Intent(stage.start > 0, self._is_private)
        stage.held = hold(located, 2 * max(self._limit, _STAGE_BYTES), self._allocate, intent)
        for ranges in located:
            if isinstance(ranges.store, PrefetchingStore) and ranges.store.stays_slow:
                self.slow_path = ranges.store.files[0].path
            if ranges.verify:
                ranges.verify()

    def _fetch(self, stage: _Stage) -> None:
        try:
            if _is_slow(self._table, stage.samples):
                self._hold(stage)
        except BaseException as error:
            # Corrupt data is left for the read to report, so that the batches before it are still delivered.
            if isinstance(error, Unreachable) or not isinstance(error, DataError):
                stage.fetched.set_exception(error)
                return
        stage.fetched.set_result(None)

    def _begin(self, needed: int) -> None:
        """Start fetching the first two stages, and any stage that begins before sample ``needed``."""
        for number, stage in enumerate(self._stages):
            if not stage.is_begun and os.getpid() == self._process and (number < 2 or stage.start < needed):
                self._pool = self._pool or Pool(self._fetch, 1)
                self._pool.forget_done()
                self._pool.submit(stage)
                stage.is_begun = True

    def _end_of_stage(self, start: int, task: Task) -> int:
        """Return where the stage that begins at ``start`` ends.

        Without windows the first stage is one task, and each later one is twice as long, up to a limit.
        """
        if self._windows is not None and len(self._windows) and start < self._windows[-1]:
            return int(self._windows[np.searchsorted(self._windows, start, "right")])
        ranges_by_store = by_store(_locate(self._table, task.samples))
        task_bytes = sum(int(sizes.sum()) for _, _, sizes in ranges_by_store.values())
        max_rows = min(_STAGE_BYTES, self._limit) * len(task.samples) // max(1, task_bytes)
        self._rows = max(len(task.samples), min(2 * self._rows, max_rows, 1 << 17))
        return start + self._rows

    def _staged(self, tasks: Iterator[Task], start: int, waits_here: bool) -> Iterator[Task]:
        """Yield the tasks while their stages are fetched. Unless it ``waits_here``, each task waits for its own."""
        self._is_private = not waits_here and unshared(1) is not None
        coming = _Lookahead(tasks, start)
        while coming.waiting or coming.take():
            task = coming.waiting.popleft()
            end = start + len(task.samples)
            # Plan up to the first stage that begins after this task.
            while (not self._stages or self._stages[-1].start < end) and coming.has_unstaged():
                self._stages.append(coming.cut_stage(self._end_of_stage(coming.staged, task)))
            self._undelivered.append(end)
            self._begin(end if waits_here else self._undelivered[0])
            fetches = [stage.fetched for stage in self._stages if stage.start < end and stage.end > start]
            if waits_here:
                _wait_for(self._process, fetches)
                yield task
            else:
                yield replace(task, wait=functools.partial(_wait_for, self._process, fetches))
            start = end

    def _tasks(self, tasks: Iterator[Task], waits_here: bool) -> Iterator[Task]:
        """Yield the tasks unchanged until a probe finds the data slow, and prefetch for them from then on."""
        start = 0
        next_probe = 0.0
        for task in tasks:
            if monotonic() >= next_probe and isinstance(task.samples, np.ndarray):
                if _is_slow(self._table, task.samples):
                    yield from self._staged(itertools.chain([task], tasks), start, waits_here)
                    return
                next_probe = monotonic() + _PROBE_INTERVAL
            start += len(task.samples)
            self._undelivered.append(start)
            yield task

    def run(self, execute: Callable[[Iterable[Task]], Results], tasks: Iterable[Task], in_processes: bool) -> Results:
        """Return ``execute(tasks)``, with prefetching.

        Worker processes cannot see the buffers, but find the bytes in the page cache or the disk cache.
        """
        return self._releasing(execute(self._tasks(iter(tasks), in_processes)))

    def _releasing(self, results: Results) -> Results:
        """Yield the results. Free each stage once it is delivered, and start fetching the next."""
        try:
            with closing(results):
                for result in results:
                    delivered = self._undelivered.popleft()
                    if self._stages:
                        while self._stages and self._stages[0].end <= delivered:
                            self._stages.popleft().held.clear()
                        self._begin(self._undelivered[0] if self._undelivered else 0)
                    yield result
        finally:
            if self._pool:
                self._pool.close(0.0)
            self._stages.clear()
