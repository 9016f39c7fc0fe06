"""What a loader derives from its dataset and options: the pipeline, the transfer, the backend and the runner."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from ..base import resources
from ..datasets.adapters.queries import pipeline_of
from ..datasets.changes import DatasetSnapshot
from ..datasets.pipeline import Pipeline
from ..table.table import Table
from .device.transfer import Transfer, transfer_to
from .execution.memory_budget import default_threads
from .execution.runners import Backend, CollateOptions, Runner, batch_runner
from .execution.worker_options import WorkerOptions
from .sampling.fingerprint import identity_of

# The arguments are the pipeline (None if Python must run per sample), the transfer, decode= and the number of threads.
MakeBackend = Callable[[Pipeline | None, Transfer, str, int], Backend | None]


@dataclass(frozen=True)
class Options:
    """The loader's options that determine how indices become a batch."""

    collate_options: CollateOptions
    workers: WorkerOptions
    device: torch.device
    pin_memory: bool
    decode: str
    make_backend: MakeBackend
    skips_errors: bool
    window_mb: float


class Prepared:
    """Everything that a loader derives from its dataset. It is replaced when the dataset or an option changes."""

    def __init__(self, dataset: Any, options: Options) -> None:
        self.dataset = dataset
        self.options = options
        self.snapshot = DatasetSnapshot(dataset)
        self.pipeline = pipeline_of(dataset)
        untransformed = pipeline_of(dataset, ignore_transforms=True)
        self.table = untransformed.table if untransformed else None
        self.threads = options.workers.num_workers or default_threads(self.pipeline)  # or processes
        self.corrupt: dict[int, str] = {}  # the error message of each sample that errors="skip" has dropped
        self._cores = resources.cores()  # There are fewer once the other ranks have started.

    def refreshed(self, options: Options) -> "Prepared":
        """Return this object, or a new one if the dataset, the options or the number of cores has changed."""
        if options != self.options or resources.cores() != self._cores:
            return Prepared(self.dataset, options)
        if not self.snapshot.has_changed():
            return self
        replacement = Prepared(self.dataset, options)
        if "transfer" in vars(self):  # Keep its pinned memory.
            replacement.transfer = self.transfer
        return replacement

    @cached_property
    def identity(self) -> dict[str, str]:
        """The entries by which a saved state identifies the dataset."""
        return identity_of(self.dataset, self.table)

    @cached_property
    def transfer(self) -> Transfer:
        return transfer_to(self.options.device, self.options.pin_memory, self.threads)

    @cached_property
    def backend(self) -> Backend | None:
        options = self.options
        pipeline = options.collate_options.whole_batches(self.dataset)
        return options.make_backend(pipeline, self.transfer, options.decode, self.threads)

    @cached_property
    def runner(self) -> Runner:
        keeps_custom_code = self.options.workers.keeps_custom_code
        if self.backend:
            return batch_runner(self.backend, self.transfer, keeps_custom_code)
        return self.options.collate_options.sample_runner(self.dataset, self.transfer, keeps_custom_code)

    @property
    def table_in_use(self) -> Table | None:
        """The table that the transforms read, which is ``table`` behind their cache."""
        pipeline = self.runner.pipeline or self.pipeline
        return pipeline.table if pipeline else self.table

    @property
    def in_processes(self) -> bool:
        return self.options.workers.use_processes(self.runner.runs_custom_code)

    @property
    def lookahead(self) -> int:
        """How many batches torch would ask the sampler for before it delivers the first."""
        workers = self.options.workers
        if self.in_processes:
            return self.threads * workers.prefetch
        return workers.num_workers * workers.prefetch

    def for_non_integer_keys(self) -> "Prepared":
        """Return a version for a sampler that yields lists or slices instead of integers."""
        collate_options = replace(self.options.collate_options, has_plain_keys=False)
        return Prepared(self.dataset, replace(self.options, collate_options=collate_options))
