"""What this process may use: its rank's share of the cores and the memory, and a folder for derived files."""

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
_FLIGHT_BYTES = 512 << 20
_reserved: "weakref.WeakKeyDictionary[object, int]" = weakref.WeakKeyDictionary()


@functools.cache
def _cgroup_values(controller: str, name: str) -> list[list[str]]:
    """The words of one control file, in this process's cgroup and in each one above it."""
    try:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    found = []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                try:
                    found.append((_CGROUPS / controller / str(folder).lstrip("/") / name).read_text().split())
                except OSError:
                    continue
    return found


def _number(*names: str) -> int:
    """From the first of these variables that has one, or 0. Slurm may add more, as in "8(x2)"."""
    found = (re.match(r"[0-9]+", os.environ.get(name, "")) for name in names)
    return next((int(each[0]) for each in found if each), 0)


def _slurm_tasks() -> int:
    return _number("SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE") or 1


def process_group() -> tuple[int, int]:
    """Rank and world size."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def _ranks_on_node() -> int:
    if ranks := _number("LOCAL_WORLD_SIZE"):
        return ranks
    if (tasks := _slurm_tasks()) > 1:
        return tasks
    # Lightning's own launchers, and torch's spawn, give only the number of ranks on all nodes together.
    ranks = _number("WORLD_SIZE") if "LOCAL_RANK" in os.environ else 0
    ranks = ranks or process_group()[1]
    return min(ranks, torch.cuda.device_count() or ranks) if ranks > 1 else 1


def cores() -> int:
    """This rank's share of the cores that affinity and the cgroup quota allow."""
    on_machine, tasks, ranks = os.cpu_count() or 1, _slurm_tasks(), _ranks_on_node()
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else on_machine
    # Slurm may have bound each task to its share already. Only ranks within one task then divide that further.
    of_task = _number("SLURM_CPUS_PER_TASK") or (_number("SLURM_CPUS_ON_NODE") or on_machine) // tasks
    if tasks > 1 and allowed <= of_task:
        ranks = max(1, ranks // tasks)
    version_1 = zip(_cgroup_values("cpu", "cpu.cfs_quota_us"), _cgroup_values("cpu", "cpu.cfs_period_us"), strict=False)
    for quota, period in [*_cgroup_values("", "cpu.max"), *(q + p for q, p in version_1)]:
        if quota.isdigit():
            allowed = min(allowed, math.ceil(int(quota) / int(period)))
    return max(1, allowed // ranks)


def memory() -> int:
    """Bytes of RAM, or the limit of the cgroup or of ``ulimit`` if that is lower."""
    found = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    limits = [int(limit) for (limit,) in found if limit.isdigit()]
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_RSS):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            limits.append(limit)
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def _free_address_space() -> int | None:
    """What ``ulimit -v`` leaves, if it is set. torch alone takes gigabytes of it."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY or not _MEMORY_OF_PROCESS.exists():
        return None
    return max(0, limit - int(_MEMORY_OF_PROCESS.read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE"))


def _megabytes(variable: str) -> int | None:
    """In bytes, if the variable is set."""
    setting = os.environ.get(variable)
    if setting and not setting.isdigit():
        raise ValueError(f"{variable} must be a whole number of megabytes, not {setting!r}.")
    return int(setting) << 20 if setting else None


def in_flight_budget() -> int:
    """Bytes that one pass of a loader may have under way, whatever its number of threads."""
    return _megabytes("EMNIST_IO_FLIGHT_MB") or _FLIGHT_BYTES


def cache_budget() -> int:
    """Bytes that all caches of this process and of its workers may hold together."""
    if (setting := _megabytes("EMNIST_IO_CACHE_MB")) is not None:
        return setting
    share = memory() // 4 // _ranks_on_node()
    free = _free_address_space()
    return share if free is None else min(share, free // 4)


def unreserved(taken: int) -> int:
    """What is left of the budget beside the reservations and ``taken`` bytes. In a worker, its share of that."""
    worker = get_worker_info()
    return (cache_budget() - sum(list(_reserved.values())) - taken) // (worker.num_workers if worker else 1)


def reserve(owner: object, size: int, taken: int = 0) -> bool:
    """Set the share of the budget that ``owner`` holds for as long as it lives, if that much is free.

    ``taken`` bytes are in use without a reservation. A worker can reserve only its share.
    """
    others = sum(held for holder, held in list(_reserved.items()) if holder is not owner)
    worker = get_worker_info()
    if size and taken + others + size > cache_budget() // (worker.num_workers if worker else 1):
        return False
    _reserved[owner] = size
    return True


def cache_folder(*parts: str) -> Path:
    """A folder for downloads, conversions and indexes. It is not created here."""
    if folder := os.environ.get("EMNIST_IO_CACHE_DIR"):
        return Path(folder, *parts)
    import platformdirs

    return Path(platformdirs.user_cache_dir("emnist-io"), *parts)
