"""The resources of this process: its rank's share of the cores and the memory, and a folder for derived files."""

import functools
import math
import os
import re
import resource
import weakref
from pathlib import Path

import torch
from torch import distributed
from torch.utils.data import get_worker_info

_CGROUPS = Path("/sys/fs/cgroup")
_MEMORY_OF_PROCESS = Path("/proc/self/statm")
_DEFAULT_IN_FLIGHT_BYTES = 512 << 20
_reserved: "weakref.WeakKeyDictionary[object, int]" = weakref.WeakKeyDictionary()


@functools.cache
def _cgroup_values(controller: str, name: str) -> list[list[str]]:
    """Return the words of one control file, in this process's cgroup and in each one above it."""
    try:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    values = []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        for folder in (Path(group), *Path(group).parents):
            control_file = _CGROUPS / controller / str(folder).lstrip("/") / name
            try:
                values.append(control_file.read_text().split())
            except OSError:
                continue
    return values


def _number_from_environment(*names: str) -> int:
    """Return the first number that one of these variables starts with, or 0. Slurm may add more, as in "8(x2)"."""
    for name in names:
        if match := re.match(r"[0-9]+", os.environ.get(name, "")):
            return int(match[0])
    return 0


def _slurm_tasks() -> int:
    return _number_from_environment("SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE") or 1


def process_group() -> tuple[int, int]:
    """Return the rank and the world size."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def _ranks_on_node() -> int:
    if ranks := _number_from_environment("LOCAL_WORLD_SIZE"):
        return ranks
    if (tasks := _slurm_tasks()) > 1:
        return tasks
    # Lightning's own launchers, and torch's spawn, give only the number of ranks on all nodes together.
    if "LOCAL_RANK" in os.environ:
        ranks = _number_from_environment("WORLD_SIZE")
    if not ranks:
        _, ranks = process_group()
    if ranks <= 1:
        return 1
    return min(ranks, torch.cuda.device_count() or ranks)


def _cgroup_core_limits() -> list[int]:
    """Return the CPU quota of each cgroup that has one, in whole cores."""
    version_2 = _cgroup_values("", "cpu.max")
    quotas = _cgroup_values("cpu", "cpu.cfs_quota_us")
    periods = _cgroup_values("cpu", "cpu.cfs_period_us")
    version_1 = [quota + period for quota, period in zip(quotas, periods, strict=False)]
    return [math.ceil(int(quota) / int(period)) for quota, period in [*version_2, *version_1] if quota.isdigit()]


def cores() -> int:
    """Return this rank's share of the cores that affinity and the cgroup quota allow."""
    on_machine = os.cpu_count() or 1
    tasks = _slurm_tasks()
    ranks = _ranks_on_node()
    allowed = on_machine
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))

    # Slurm may have bound each task to its share already. Only ranks within one task then divide that further.
    per_task = _number_from_environment("SLURM_CPUS_PER_TASK")
    if not per_task:
        on_node = _number_from_environment("SLURM_CPUS_ON_NODE") or on_machine
        per_task = on_node // tasks
    if tasks > 1 and allowed <= per_task:
        ranks = max(1, ranks // tasks)

    allowed = min([allowed, *_cgroup_core_limits()])
    return max(1, allowed // ranks)


def memory() -> int:
    """Return the bytes of RAM, or the limit of the cgroup or of ``ulimit`` if that is lower."""
    cgroup_limits = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    limits = [int(limit) for (limit,) in cgroup_limits if limit.isdigit()]
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_RSS):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            limits.append(limit)
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def _free_address_space() -> int | None:
    """Return the bytes that ``ulimit -v`` leaves, if it is set. torch alone takes gigabytes of it."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY or not _MEMORY_OF_PROCESS.exists():
        return None
    used_pages = int(_MEMORY_OF_PROCESS.read_text().split()[0])
    return max(0, limit - used_pages * os.sysconf("SC_PAGE_SIZE"))


def _size_from_environment(variable: str) -> int | None:
    """Return in bytes the size that a variable gives in megabytes, or None if it is not set."""
    setting = os.environ.get(variable)
    if not setting:
        return None
    if not setting.isdigit():
        raise ValueError(f"{variable} must be a whole number of megabytes, not {setting!r}.")
    return int(setting) << 20


def in_flight_budget() -> int:
    """Return the memory budget for the batches that one loader is preparing, whatever its number of threads."""
    return _size_from_environment("EMNIST_IO_FLIGHT_MB") or _DEFAULT_IN_FLIGHT_BYTES


def cache_budget() -> int:
    """Return the bytes that all caches of this process and of its workers may hold together."""
    if (setting := _size_from_environment("EMNIST_IO_CACHE_MB")) is not None:
        return setting
    share = memory() // 4 // _ranks_on_node()
    free = _free_address_space()
    if free is None:
        return share
    return min(share, free // 4)


def unreserved(taken: int) -> int:
    """Return the cache budget less the reservations and ``taken`` bytes. In a worker, return its share of that."""
    worker = get_worker_info()
    processes = worker.num_workers if worker else 1
    left = cache_budget() - sum(list(_reserved.values())) - taken
    return left // processes


def reserve(owner: object, size: int, taken: int = 0) -> bool:
    """Set the share of the budget that ``owner`` holds for as long as it lives, if that much is free.

    ``taken`` bytes are in use without a reservation. A worker can reserve only its share.
    """
    others = sum(held for holder, held in list(_reserved.items()) if holder is not owner)
    worker = get_worker_info()
    processes = worker.num_workers if worker else 1
    if size and taken + others + size > cache_budget() // processes:
        return False
    _reserved[owner] = size
    return True


def cache_folder(*parts: str) -> Path:
    """Return a folder for downloads, conversions and indexes. It is not created here."""
    if folder := os.environ.get("EMNIST_IO_CACHE_DIR"):
        return Path(folder, *parts)
    import platformdirs

    return Path(platformdirs.user_cache_dir("emnist-io"), *parts)
