"""Decides where a loader's tasks run: on threads, in worker processes, or on the caller's own thread."""

import functools
import logging
import os
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from ..base import timing
from .executor import Runner, Task, execute
from .pacing import Pace
from .processes import Around, Workers, runner_in_worker


@functools.cache
def _advise_processes() -> None:
    logging.getLogger("emnist_io").warning(
        "Threads do not speed up the Python code of this dataset or transform, so it runs on one core. "
        "Pass processes=True to Loader to run it in worker processes, as DataLoader does."
    )


@dataclass
class Dispatch:
    """Keeps what outlasts a pass. It reads a loader's options at each pass, because users and Lightning set them."""

    has_worker_init: bool  # whether the user passed one. Lightning adds its own later, which must start no processes.
    expects_cores: bool  # whether the user asked for several workers
    _persistent: Workers | None = field(default=None, init=False)
    _pace: Pace | None = field(default=None, init=False)

    def anew(self) -> "Dispatch":
        """A copy with no workers and no timings, for a dataset that has changed or for another process."""
        return replace(self)

    def uses_processes(self, loader: Any, runner: Runner) -> bool:
        if not loader.num_workers or loader.processes is False or loader.decode in ("device", "opencl"):
            return False
        if self.has_worker_init or (loader.processes and runner.plan and runner.plan.runs_python):
            return True
        implied = (
            loader.persistent_workers or loader.prefetch_factor or loader.timeout or loader.multiprocessing_context
        )
        return runner.runs_python and bool(loader.processes or implied)

    def _workers(self, loader: Any, runner: Runner, ahead: int, around: Around) -> Workers:
        """The persistent workers. A pass that begins within another must not reset those, and gets its own."""
        if self._persistent is not None and not self._persistent.is_busy and self._persistent.owner == os.getpid():
            return self._persistent
        persists, batched = loader.persistent_workers and self._persistent is None, loader.batch_sampler is not None
        workers = Workers(
            loader.dataset,
            functools.partial(runner_in_worker, loader.collate_fn, batched, runner.plan is not None, around),
            loader.worker_init_fn,
            num_workers=loader.num_workers,
            prefetch_factor=ahead,
            timeout=loader.timeout,
            multiprocessing_context=loader.multiprocessing_context,
            persistent_workers=persists,
        )
        self._persistent = workers if persists else self._persistent
        return workers

    def execute(
        self, loader: Any, runner: Runner, tasks: Iterable[Task], seed: int, totals: timing.Tally, around: Around
    ) -> Generator[tuple[Task, Iterable[Any]], None, None]:
        """As ``executor.execute``. ``seed`` is for worker processes that start now. ``around`` wraps the runner."""
        threads, ahead = loader.num_workers, loader.prefetch_factor or loader.prefetch
        if self.uses_processes(loader, runner):
            return self._workers(loader, runner, ahead, around).execute(tasks, seed, runner.transfer, totals)
        runs_python, runner = runner.runs_python, around(runner) if around else runner
        if not (runs_python and threads) or loader.timeout:
            return execute(runner, tasks, loader.batch_size or 1, threads, ahead, totals, loader.timeout)
        if self._pace is None or self._pace.threads != threads:
            self._pace = Pace(threads, _advise_processes if self.expects_cores else lambda: None)
        return execute(runner, tasks, loader.batch_size or 1, threads, ahead, totals, pace=self._pace)
