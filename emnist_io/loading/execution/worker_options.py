"""Where a loader's work runs. Custom code runs where ``DataLoader`` would run it, and all else on threads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class WorkerOptions:
    """A loader's options as they are at the start of a pass. Users and Lightning may set them at any time."""

    num_workers: int
    processes: bool | None
    can_fork: bool  # DALI and our GPU kernel cannot work in another process.
    has_custom_init: bool  # whether the user passed a worker_init_fn. Lightning adds one, which starts no processes.
    worker_init_fn: Callable[[int], None] | None
    prefetch: int  # tasks for each worker
    timeout: float
    multiprocessing_context: Any
    persistent_workers: bool

    def use_processes(self, runs_custom_code: bool) -> bool:
        """Return whether the work runs in worker processes instead of threads."""
        if not self.can_fork or self.processes is False:
            return False
        if self.num_workers:
            return runs_custom_code or self.has_custom_init
        return runs_custom_code and bool(self.processes)

    @property
    def keeps_custom_code(self) -> bool:
        """Whether custom code runs on the caller's thread."""
        return self.processes is not False and not self.use_processes(True)
