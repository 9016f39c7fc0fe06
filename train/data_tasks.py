"""The tasks with no model: eigenvalues, and loading alone."""

import math
from time import perf_counter
from typing import Any

import torch
from lightning.fabric import Fabric
from torch import distributed

from emnist_io import apply, per_stack
from emnist_io.cli import workloads
from emnist_io.cli.loaders import make_loader

from .data import Data, Say
from .settings import Settings


class _Job:
    """Runs the task on each batch, and keeps its own time so that the rest is the wait for data."""

    def __init__(self, task: str) -> None:
        self._task = task
        self.seconds = 0.0

    def __call__(self, images: torch.Tensor, labels: torch.Tensor | None = None) -> Any:
        start = perf_counter()
        if labels is not None and self._task == "read":
            result: Any = workloads.checksum(images, labels)
        else:
            result = workloads.eigen_magnitudes(images)
        self.seconds += perf_counter() - start
        return result


def _from_all_ranks(values: list[Any]) -> list[Any]:
    if not distributed.is_initialized():
        return values
    by_rank: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(by_rank, values)
    return [value for rank_values in by_rank for value in rank_values]


def _one_epoch(data: Data, settings: Settings, loader: Any, job: _Job) -> int | float:
    """Run the job over all samples, and return a checksum of its results."""
    if settings.task == "read":
        checksum = sum(job(*batch) for batch in loader)
        return sum(_from_all_ranks([checksum])) % workloads.CHECKSUM_MODULUS
    if settings.loader == "native":
        values = apply(data.train, {"eigen": per_stack(job, size=settings.batch_size)})["eigen"].tolist()
    else:
        values = _from_all_ranks([value for images, _ in loader for value in job(images).tolist()])
    return round(math.fsum(values), 4)  # fsum is exact, so the order plays no part.


def run_passes(data: Data, settings: Settings, say: Say) -> dict[str, Any]:
    """Time the task over the epochs, and return the report."""
    if settings.devices * settings.nodes > 1:
        Fabric(accelerator="cpu", devices=settings.devices, num_nodes=settings.nodes, strategy="ddp").launch()
    loader = make_loader(
        settings.loader, data.train, settings.batch_size, settings.order, settings.seed, num_workers=settings.workers
    )
    if settings.loader == "dali":
        say(loader.backend)
    _Job(settings.task)(*data.whole[:2])  # Loading compiled code is no part of the rate.
    job = _Job(settings.task)
    start = perf_counter()
    checksums = {_one_epoch(data, settings, loader, job) for _ in range(settings.num_epochs)}
    seconds = perf_counter() - start
    if len(checksums) > 1:
        raise ValueError(f"The epochs gave different checksums: {sorted(checksums)}.")
    return {
        "samples_per_second": settings.num_epochs * len(data.train) / seconds,
        "data_wait_fraction": 1 - job.seconds / seconds,
        "seconds": seconds,
        "checksum": checksums.pop(),
    }
