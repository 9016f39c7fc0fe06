"""Each rank takes its share of the cores and of the memory, once."""

import os

import pytest
import torch

import made
from emnist_io import convert, open_dataset
from emnist_io.base import resources
from emnist_io.datasets.adapters.queries import pipeline_of


@pytest.fixture(autouse=True)
def node(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(resources, "_cgroup_values", lambda *names: [])
    for name in [name for name in os.environ if name.startswith(("SLURM_", "LOCAL_", "WORLD_"))]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("allowed", "variables", "cores"),
    [
        (12, "SLURM_NTASKS_PER_NODE=8", 12),
        (12, "SLURM_NTASKS_PER_NODE=8 SLURM_CPUS_PER_TASK=12 LOCAL_WORLD_SIZE=8", 12),
        (12, "SLURM_STEP_TASKS_PER_NODE=8(x2) SLURM_CPUS_ON_NODE=96", 12),
        (96, "SLURM_NTASKS_PER_NODE=8 SLURM_CPUS_PER_TASK=12", 12),  # not bound
        (8, "SLURM_NTASKS_PER_NODE=2 SLURM_CPUS_ON_NODE=8", 4),  # not bound, on a part of the node
        (48, "SLURM_NTASKS_PER_NODE=1 SLURM_CPUS_PER_TASK=48 LOCAL_WORLD_SIZE=4", 12),  # torchrun within one task
        (96, "LOCAL_RANK=3 WORLD_SIZE=8", 12),  # Lightning's own launcher
        (96, "", 96),
    ],
)
def test_cores_are_divided_once(monkeypatch, allowed, variables, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(allowed), raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert resources.cores() == cores


def test_ranks_under_lightnings_launcher_share_the_cache_even_if_rank_0_opened_its_data_first(monkeypatch):
    monkeypatch.setattr(resources, "memory", lambda: 4 * 100_000)
    monkeypatch.setattr(resources, "_reserved", type(resources._reserved)())
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    data = open_dataset(convert(made.numbered("a.h5", 1000), "b.h5", compression="lz4"))
    column = pipeline_of(data).table.columns["image"]
    assert column.in_memory
    monkeypatch.setenv("LOCAL_RANK", "0"), monkeypatch.setenv("WORLD_SIZE", "8")  # two nodes of four GPUs
    assert resources.cache_budget() == 25_000
    assert torch.equal(data[:][0], open_dataset("a.h5")[:][0]) and not column.in_memory
