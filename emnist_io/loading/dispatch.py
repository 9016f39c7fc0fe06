"""Where a loader's work runs. The user's code runs where ``DataLoader`` would run it, and all else on threads."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .processes import Workers


class DefaultWorkers(int):
    """A ``num_workers`` that the user has not given. It stays one when Lightning rebuilds the loader."""


@dataclass(frozen=True)
class WorkerOptions:
    """A loader's options as they are at the start of a pass. Users and Lightning may set them at any time."""

    count: int
    processes: bool | None
    can_fork: bool  # DALI and our GPU kernel cannot work in another process.
    has_own_init: bool  # whether the user passed a worker_init_fn. Lightning adds one, which starts no processes.
    worker_init_fn: Callable[[int], None] | None
    prefetch_factor: int | None
    timeout: float
    multiprocessing_context: Any
    persistent_workers: bool

    @property
    def _allow_processes(self) -> bool:
        return self.count > 0 and self.can_fork and self.processes is not False

    @property
    def _ask_for_processes(self) -> bool:
        of_processes = self.prefetch_factor, self.timeout, self.multiprocessing_context, self.persistent_workers
        is_given = not isinstance(self.count, DefaultWorkers)
        return is_given or bool(self.processes) or self.has_own_init or any(of_processes)

    def use_processes(self, runs_user_code: bool) -> bool:
        return self._allow_processes and (self.has_own_init or (runs_user_code and self._ask_for_processes))

    @property
    def keep_user_code(self) -> bool:
        """Whether the user's code runs on the caller's thread."""
        return not self.use_processes(True) and not (self.processes is False and self.count > 0)


class WorkerPool:
    """Keeps a loader's persistent workers."""

    def __init__(self) -> None:
        self._persistent: Workers | None = None

    def workers(self, options: WorkerOptions, dataset: Any, make_runner: Any, ahead: int) -> Workers:
        """A pass that begins within another must not reset the persistent workers, and gets its own."""
        if self._persistent is not None and not self._persistent.is_busy and self._persistent.owner == os.getpid():
            return self._persistent
        persists = options.persistent_workers and self._persistent is None
        workers = Workers(
            dataset,
            make_runner,
            options.worker_init_fn,
            num_workers=int(options.count),
            prefetch_factor=ahead,
            timeout=options.timeout,
            multiprocessing_context=options.multiprocessing_context,
            persistent_workers=persists,
        )
        if persists:
            self._persistent = workers
        return workers
