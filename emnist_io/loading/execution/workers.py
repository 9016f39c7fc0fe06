"""Execution of tasks in torch's worker processes, where ``DataLoader`` would run custom code."""

import functools
import os
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import DataLoader, get_worker_info

from ...base import timing
from ...datasets.adapters.queries import leaves_of
from ...datasets.adapters.torchvision_datasets import SharedFolders
from ...transforms.engine.step import run
from ..device.transfer import Transfer
from ..prepared import Prepared
from ..sampling.order import derive_seed
from .executor import Results, add_to
from .runners import CollateOptions, Runner
from .skipping import SkippingRunner, SkipState, WithoutSkipped
from .tasks import Task
from .worker_transfer import SharedBuffer, WorkerBatch, receive, with_sending

MakeRunner = Callable[[Any, SharedBuffer], Runner]  # for a dataset


def runner_in_worker(
    collate_options: CollateOptions, skips: SkipState | None, dataset: Any, buffer: SharedBuffer
) -> Runner:
    """Rebuild the loader's runner for the worker's own copy of the dataset."""
    runner = collate_options.runner(dataset, Transfer(torch.device("cpu"), False, 0), keeps_custom_code=False)
    if runner.pipeline and collate_options.whole_batches(dataset):
        runner = with_sending(runner, runner.pipeline, buffer)
    if skips:
        return SkippingRunner(runner, dataset, skips)
    return runner


@dataclass
class _TaskDataset:
    """The dataset that a worker is given. Its keys are tasks, and its items are their batches."""

    dataset: Any
    make_runner: MakeRunner
    user_init: Callable[[int], None] | None
    folders: SharedFolders
    buffer: SharedBuffer

    @functools.cached_property
    def _runner(self) -> Runner:
        """The runner, which is made in the worker after ``worker_init_fn``, since that may change the dataset."""
        return self.make_runner(self.dataset, self.buffer)

    def __getitem__(self, task: Task) -> tuple[list[Any], dict[str, float]]:
        # With seed=, custom code's random numbers are the same in any worker. A worker_init_fn's seeding must stand.
        if task.has_fixed_seed and self.user_init is None:
            # All three are the same algorithm, and with one seed two of them would give the same numbers.
            seeds = {name: derive_seed(*task.seed, task.positions[0], name) for name in ("random", "numpy", "torch")}
            random.seed(seeds["random"])
            np.random.seed(divmod(seeds["numpy"], 2**32))
            torch.default_generator.manual_seed(seeds["torch"])
        with timing.own_tally() as tally, timing.stage("read"):
            pieces = self._runner.pieces(self._runner.start(task), 0)
            batches = [batch for piece in pieces for batch in self._runner.finish(piece)]
        return batches, dict(tally)


def _start_worker(number: int) -> None:
    info: Any = get_worker_info()
    task_dataset = info.dataset
    # worker_init_fn and the dataset's own code expect get_worker_info().dataset to be the user's dataset, and not our
    # wrapper. This reaches into torch, and tests pin it.
    object.__setattr__(info, "dataset", task_dataset.dataset)
    if task_dataset.user_init is not None:
        task_dataset.user_init(number)


def _identity(result: Any) -> Any:
    return result


class _TaskSampler(Iterator[Task]):
    """The sampler of the inner ``DataLoader``. It yields the current pass's tasks, and records each one given out."""

    def __init__(self) -> None:
        self.tasks: Iterator[Task] = iter(())
        self.given: deque[Task] = deque()
        self.requests = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Task:
        self.requests += 1
        self.given.append(next(self.tasks))
        return self.given[-1]


def _raising(error: Exception) -> Iterator[Any]:
    """Return an iterator that raises ``error`` when its first batch is asked for."""
    try:
        raise error
    finally:
        del error  # Its traceback refers to this frame.
    yield


class Workers:
    """One set of worker processes, which serves one pass at a time."""

    def __init__(self, prepared: Prepared, make_runner: MakeRunner) -> None:
        options = prepared.options.workers
        self._sampler = _TaskSampler()
        self._table = prepared.table_in_use
        self.owner = os.getpid()
        folders = SharedFolders(leaves_of(prepared.dataset))
        self._buffer = SharedBuffer(prepared.threads, options.prefetch)
        task_dataset = _TaskDataset(prepared.dataset, make_runner, options.worker_init_fn, folders, self._buffer)
        self._loader: DataLoader[Any] = DataLoader(
            task_dataset,  # type: ignore[arg-type]
            batch_size=None,
            sampler=self._sampler,
            num_workers=prepared.threads,
            collate_fn=_identity,
            timeout=options.timeout,
            worker_init_fn=_start_worker,
            multiprocessing_context=options.multiprocessing_context,
            prefetch_factor=options.prefetch,
            persistent_workers=options.persistent_workers,
        )

    def execute(
        self, tasks: Iterable[Task], generator: torch.Generator, transfer: Transfer, totals: timing.Tally
    ) -> Results:
        """Run tasks like ``executor.execute``, but start at once. New workers get their seeds from ``generator``."""
        self._sampler.tasks = iter(tasks)
        self._sampler.given.clear()
        self._loader.generator = generator
        return self._results(iter(self._loader), transfer, totals)

    def _finished(self, batch: Any, transfer: Transfer) -> Any:
        if type(batch) is WithoutSkipped:
            if not batch.size:
                return batch
            return batch._replace(batch=self._finished(batch.batch, transfer))
        if type(batch) is WorkerBatch:
            return receive(batch, self._buffer, self._table, transfer)
        (moved,) = run([*transfer.upload, *transfer.closing], [batch])
        return moved

    def _results(self, answers: Iterator[Any], transfer: Transfer, totals: timing.Tally) -> Results:
        sampler = self._sampler
        while sampler.given:
            if os.getpid() != self.owner:
                raise RuntimeError("A forked process cannot go on with its parent's workers. Begin a new pass.")
            requests = sampler.requests
            try:
                batches, tally = next(answers)
            except Exception as error:
                if sampler.requests == requests:  # torch asks for a task after each answer, even after an error.
                    raise
                batches = _raising(error.with_traceback(None))  # torch's frames would keep the workers alive.
            else:
                add_to(totals, tally)
                with timing.own_tally(totals):
                    batches = [self._finished(batch, transfer) for batch in batches]
            yield sampler.given.popleft(), batches


class WorkerPool:
    """The holder of an iterator's persistent workers, which last until the dataset or the options change."""

    def __init__(self) -> None:
        self._workers: Workers | None = None
        self._made_for: tuple[Any, ...] = ()

    def workers_for(self, prepared: Prepared, make_runner: MakeRunner) -> Workers:
        needed = (prepared, os.getpid())
        if self._workers is not None and needed == self._made_for:
            return self._workers
        workers = Workers(prepared, make_runner)
        if prepared.options.workers.persistent_workers:
            self._workers = workers
            self._made_for = needed
        return workers
