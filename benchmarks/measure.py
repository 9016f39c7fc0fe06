"""Timing on a noisy machine: contenders take turns, and only medians and their ratios are reported."""

import gc
import importlib.util
import os
import platform
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from emnist_io.base import resources


@dataclass(frozen=True)
class Result:
    what: str
    ours: str
    baseline: str
    value: float
    target: float | None = None
    at_most: bool = False
    unit: str = "x"

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        met = self.value <= self.target if self.at_most else self.value >= self.target
        return f"{'at most' if self.at_most else 'at least'} {self.target:g}{self.unit}: {'met' if met else 'MISSED'}"


def faster(what: str, ours: float, theirs: float, name: str, target: float | None, unit: str = "/s") -> Result:
    """From two rates."""
    digits = 0 if min(ours, theirs) >= 100 else 1
    return Result(what, f"{ours:,.{digits}f}{unit}", f"{name}: {theirs:,.{digits}f}{unit}", ours / theirs, target)


def installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # The package above it is missing too.
        return False


def drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


Run = Callable[[], object]


def seconds(runs: Mapping[str, Run], repeats: int = 5, warm: bool = True, before: Run = tuple) -> dict[str, float]:
    """The median of each. With ``warm``, an untimed round comes first, for imports and compiled code.

    ``before`` is called ahead of each run, and is not timed.
    """
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(repeats + warm):
        gc.collect()
        for name, run in runs.items():
            before()
            start = perf_counter()
            run()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name].append(perf_counter() - start)
    return {name: statistics.median(each[warm:]) for name, each in times.items()}


def rates(count: float, runs: Mapping[str, Run], repeats: int = 5, before: Run = tuple) -> dict[str, float]:
    return {name: count / each for name, each in seconds(runs, repeats, before=before).items()}


def private_bytes(pid: int) -> int:
    """Of a process and its children, without the page cache that they map. Needs Linux."""
    import psutil

    total = 0
    for process in (parent := psutil.Process(pid), *parent.children(recursive=True)):
        try:
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
        except OSError:
            continue
        total += sum(int(line.split()[1]) << 10 for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem")))
    return total


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if os.path.exists("/proc/cpuinfo") else ""
    cpu = next((line.partition(": ")[2] for line in info.splitlines() if "model name" in line), platform.machine())
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{resources.cores()} cores of {cpu}, {gpu}, Python {platform.python_version()}, torch {torch.__version__}"
