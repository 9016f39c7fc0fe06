"""Runs tasks in torch's worker processes, where ``DataLoader`` would run the user's code. The order stays ours."""

import functools
import os
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, get_worker_info

from ..base import timing
from ..transforms.step import run
from .executor import Results, add_to, timed
from .order import derive_seed
from .runners import Recipe, Runner
from .skipping import Skipping, Skips
from .tasks import Task
from .transfer import Transfer

MakeRunner = Callable[[Any], Runner]  # for a dataset


def runner_in_worker(recipe: Recipe, skips: Skips | None, dataset: Any) -> Runner:
    """The loader's runner again, for the worker's own copy of the dataset."""
    runner = recipe.runner(dataset, Transfer(torch.device("cpu"), False, 0), keeps_user_code=False)
    return Skipping(runner, dataset, skips) if skips else runner


@dataclass
class _Server:
    """What a worker is given as its dataset. Its items are tasks, and their values are batches."""

    dataset: Any
    make_runner: MakeRunner
    user_init: Callable[[int], None] | None

    @functools.cached_property
    def _runner(self) -> Runner:
        """Made in the worker, after ``worker_init_fn``, which may change the dataset."""
        return self.make_runner(self.dataset)

    def __getitem__(self, task: Task) -> tuple[list[Any], dict[str, float]]:
        if self.user_init is None:  # Otherwise the user's own seeding, if any, must stand.
            # All three are the same algorithm, and with one seed two of them would give the same numbers.
            seeds = {name: derive_seed(*task.seed, task.positions[0], name) for name in ("random", "numpy", "torch")}
            random.seed(seeds["random"])
            np.random.seed(divmod(seeds["numpy"], 2**32))
            torch.default_generator.manual_seed(seeds["torch"])
        with timed() as tally:
            pieces = self._runner.pieces(self._runner.start(task), 0)
            return [batch for piece in pieces for batch in self._runner.finish(piece)], tally


def _start_worker(number: int) -> None:
    info: Any = get_worker_info()
    server = info.dataset
    # A worker_init_fn finds its copy of the dataset here, and so does code in the dataset.
    object.__setattr__(info, "dataset", server.dataset)
    if server.user_init is not None:
        server.user_init(number)


def _as_it_is(result: Any) -> Any:
    return result


class _Feed:
    """torch's sampler: it yields the tasks of the current pass, and notes each one that a worker is given."""

    tasks: Iterable[Task]
    given: deque[Task]

    def __iter__(self) -> Iterator[Task]:
        given = self.given
        for task in self.tasks:
            given.append(task)
            yield task


class Workers:
    """One set of worker processes, which serves one pass at a time. ``options`` are ``DataLoader``'s."""

    def __init__(self, dataset: Any, make_runner: MakeRunner, worker_init_fn: Any, **options: Any) -> None:
        self._feed, self._generator, self.is_busy = _Feed(), torch.Generator(), False
        self.owner = os.getpid()
        self._loader: DataLoader[Any] = DataLoader(
            _Server(dataset, make_runner, worker_init_fn),  # type: ignore[arg-type]
            batch_size=None,
            sampler=self._feed,
            collate_fn=_as_it_is,
            worker_init_fn=_start_worker,
            generator=self._generator,
            **options,
        )

    def execute(self, tasks: Iterable[Task], seed: int, transfer: Transfer, totals: timing.Tally) -> Results:
        """As ``executor.execute``. New workers derive their seeds from ``seed``."""
        given = self._feed.given = deque[Task]()
        self._feed.tasks, self.is_busy = tasks, True
        self._generator.manual_seed(seed)
        try:
            for batches, tally in self._loader:
                with timing.own_tally() as own:
                    batches = run([*transfer.upload, *transfer.closing], batches)
                add_to(totals, tally)
                add_to(totals, own)
                yield given.popleft(), batches
                if os.getpid() != self.owner:
                    raise RuntimeError("A forked process cannot go on with its parent's workers. Begin a new pass.")
        finally:
            self._feed.tasks, self.is_busy = (), False
