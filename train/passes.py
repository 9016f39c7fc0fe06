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
        self._task, self.seconds = task, 0.0

    def __call__(self, images: torch.Tensor, labels: torch.Tensor | None = None) -> Any:
        start = perf_counter()
        found = (
            workloads.checksum(images, labels)
            if labels is not None and self._task == "read"
            else workloads.eigen_magnitudes(images)
        )
        self.seconds += perf_counter() - start
        return found


def _from_all_ranks(values: list[Any]) -> list[Any]:
    if not distributed.is_initialized():
        return values
    everyone: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(everyone, values)
    return [value for each in everyone for value in each]


def _one_pass(data: Data, settings: Settings, loader: Any, job: _Job) -> int | float:
    if settings.task == "read":
        return sum(_from_all_ranks([sum(job(*batch) for batch in loader)])) % workloads.CHECKSUM_MODULUS
    if settings.loader == "native":
        values = apply(data.train, {"eigen": per_stack(job, size=settings.batch_size)})["eigen"].tolist()
    else:
        values = _from_all_ranks([value for images, _ in loader for value in job(images).tolist()])
    return round(math.fsum(values), 4)  # fsum is exact, so the order plays no part.


def run_passes(data: Data, settings: Settings, say: Say) -> dict[str, Any]:
    if settings.devices * settings.nodes > 1:
        Fabric(accelerator="cpu", devices=settings.devices, num_nodes=settings.nodes, strategy="ddp").launch()
    loader = make_loader(
        settings.loader, data.train, settings.batch_size, settings.order, settings.seed, num_workers=settings.workers
    )
    if settings.loader == "dali":
        say(loader.backend)
    _Job(settings.task)(*data.whole[:2])  # Loading compiled code is no part of the rate.
    job, start = _Job(settings.task), perf_counter()
    checksums = {_one_pass(data, settings, loader, job) for _ in range(settings.passes)}
    seconds = perf_counter() - start
    if len(checksums) > 1:
        raise ValueError(f"The epochs gave different checksums: {sorted(checksums)}.")
    return {
        "samples_per_second": settings.passes * len(data.train) / seconds,
        "data_wait_fraction": 1 - job.seconds / seconds,
        "seconds": seconds,
        "checksum": checksums.pop(),
    }
