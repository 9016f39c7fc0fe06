"""Fetches samples ahead of the tasks that read them, when they come from a cold disk or a network.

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
from ..sampling.block_shuffle import Stream
from .executor import Results
from .tasks import Task

_SCATTERED_ROWS = 512  # in a task of scattered samples, each of which may cost a request
LARGE_ROW = 64 << 10  # bytes, from which a scattered read costs little more than one in a run
_STAGE_BYTES = 32 << 20
_PROBES, _PAUSE = 16, 0.05  # samples that are looked at to see whether data is slow, and seconds between two looks


def _locate(table: Table, samples: np.ndarray) -> list[Ranges]:
    rows = table.rows_of(samples)
    return [ranges for column in table.columns.values() for ranges in column.locate(rows)]


def _is_slow(table: Table, samples: np.ndarray) -> bool:
    """Judging by a few of these samples, whether they have to be waited for."""
    located = _locate(table, samples[:: -(-len(samples) // _PROBES)].copy()) if len(samples) else []
    return any(len(each.which) and each.store.is_slow(each.which, each.offsets) for each in located)


def rows_of_a_task(table: Table, samples: np.ndarray | Stream, windows: np.ndarray | None, usual: int) -> int:
    """The size of a shuffled pass's tasks. A batch waits for its whole task, so slow data gets smaller tasks."""
    most = _SCATTERED_ROWS if windows is None else len(samples) // max(1, len(windows)) // 4
    return max(1, most) if most < usual and _is_slow(table, samples[:_SCATTERED_ROWS]) else usual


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
    for each in fetches if os.getpid() == process else ():  # A forked child reads for itself.
        result_of(each)


class Prefetcher:
    """Fetches ahead for one pass. Only ``_fetch`` runs on another thread than the caller's."""

    def __init__(self, table: Table, window_mb: float, windows: np.ndarray | None = None) -> None:
        """With shuffle="blocks", ``windows`` says where each window ends among the samples."""
        self._table, self._windows, self._limit = table, windows, int(window_mb * 2**19)
        self._stages: deque[_Stage] = deque()
        self._undelivered: deque[int] = deque()  # where each task that is under way ends
        self._pool: Pool[_Stage, None] | None = None
        self._loans, self._rows, self._process = Loans(3), 0, os.getpid()
        self._buffers = 0  # how many have been allocated
        self._is_private = False  # see Intent
        self.stays_slow = ""  # a file that scattered reads have been seen to stay slow from

    def _allocate(self, size: int) -> np.ndarray:
        # A task that is still reading may keep the last stage but one alive for a moment.
        until = monotonic() + 0.25 * (self._buffers == 2)
        while (memory := self._loans.reclaim()) is None and monotonic() < until:
            sleep(0.001)
        self._buffers += memory is None
        if memory is None or len(memory) < size:
            room = size + size // 8  # Pages that are never written cost nothing.
            memory = unshared(room) if self._is_private else np.empty(room, np.uint8)
            if memory is None:
                raise MemoryError(f"{room:,} bytes cannot be had for the samples that are read ahead. Lower window_mb.")
        self._loans.lend(memory, lent := np.frombuffer(memory.data, np.uint8, size))
        return lent

    def _hold(self, stage: _Stage) -> None:
        located, intent = _locate(self._table, stage.samples), Intent(stage.start > 0, self._is_private)
        stage.held = hold(located, 2 * max(self._limit, _STAGE_BYTES), self._allocate, intent)
        for ranges in located:
            if isinstance(ranges.store, PrefetchingStore) and ranges.store.stays_slow:
                self.stays_slow = ranges.store.files[0].path
            if ranges.verify:
                ranges.verify()

    def _fetch(self, stage: _Stage) -> None:
        try:
            if _is_slow(self._table, stage.samples):
                self._hold(stage)
        except BaseException as error:
            # Damage is left for the read to report, so that the batches before it are still delivered.
            if isinstance(error, Unreachable) or not isinstance(error, DataError):
                return stage.fetched.set_exception(error)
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
        """Without windows the first stage is one task, and each further one is twice as long, up to a limit."""
        if self._windows is not None and start < self._windows[-1:].sum():
            return int(self._windows[np.searchsorted(self._windows, start, "right")])
        size = sum(int(sizes.sum()) for _, _, sizes in by_store(_locate(self._table, task.samples)).values())
        most = min(_STAGE_BYTES, self._limit) * len(task.samples) // max(1, size)
        self._rows = max(len(task.samples), min(2 * self._rows, most, 1 << 17))
        return start + self._rows

    def _staged(self, tasks: Iterator[Task], start: int, waits_here: bool) -> Iterator[Task]:
        self._is_private = not waits_here and unshared(1) is not None
        waiting, unstaged, staged, drawn = deque[Task](), list[np.ndarray](), start, start

        def draw() -> bool:
            nonlocal drawn
            if (task := next(tasks, None)) is not None:
                waiting.append(task)
                unstaged.append(task.samples)
                drawn += len(task.samples)
            return task is not None

        while waiting or draw():
            task = waiting.popleft()
            end = start + len(task.samples)
            while (not self._stages or self._stages[-1].start < end) and (staged < drawn or draw()):
                wanted = self._end_of_stage(staged, task)
                while drawn < wanted and draw():
                    pass
                samples, rest = np.split(np.concatenate(unstaged), [wanted - staged])
                self._stages.append(_Stage(staged, samples))
                unstaged[:], staged = [rest], staged + len(samples)
            self._undelivered.append(end)
            self._begin(end if waits_here else self._undelivered[0])
            fetches = [stage.fetched for stage in self._stages if stage.start < end and stage.end > start]
            _wait_for(self._process, fetches if waits_here else [])
            yield task if waits_here else replace(task, wait=functools.partial(_wait_for, self._process, fetches))
            start = end

    def _tasks(self, tasks: Iterator[Task], waits_here: bool) -> Iterator[Task]:
        start, next_look = 0, 0.0
        for task in tasks:
            if monotonic() >= next_look and isinstance(task.samples, np.ndarray):
                if _is_slow(self._table, task.samples):
                    yield from self._staged(itertools.chain([task], tasks), start, waits_here)
                    return
                next_look = monotonic() + _PAUSE
            start += len(task.samples)
            self._undelivered.append(start)
            yield task

    def run(self, execute: Callable[[Iterable[Task]], Results], tasks: Iterable[Task], in_processes: bool) -> Results:
        """``execute(tasks)``. Worker processes cannot see what is held, but find it in the page or the disk cache."""
        return self._releasing(execute(self._tasks(iter(tasks), in_processes)))

    def _releasing(self, results: Results) -> Results:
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
