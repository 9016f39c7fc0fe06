import gc
import resource
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import made
from emnist_io import Loader, open_dataset
from emnist_io.base import resources


@pytest.mark.parametrize("suffix", ["tar", "h5"])
def test_600_files_under_ulimit_256(suffix):
    images = made.glyphs(600, 4)[0]
    for number, image in enumerate(images):
        if suffix == "tar":
            made.tar(f"{number:04d}.tar", [("a.npy", made.npy(image)), ("a.cls", b"%d" % number)])
        else:
            made.h5(f"{number:04d}.h5", x=image[None], y=[number])
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        batches = list(Loader(open_dataset(f"*.{suffix}"), 500, True))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert sorted(made.flat(made.labels_of(batches))) == list(range(600))
    assert all(np.array_equal((batch[:, 0] * 255).round(), images[labels]) for batch, labels in batches)


@pytest.mark.parametrize("breaks", [False, True])
def test_200_epochs_leave_threads_descriptors_and_objects_flat(loader_class, breaks):
    loader = loader_class(open_dataset(made.numbered("a.h5", 40)), 10, True)

    def after(epochs):
        for _ in range(epochs):
            for _ in loader:
                if breaks:
                    break
        gc.collect()
        return np.array([threading.active_count(), psutil.Process().num_fds(), len(gc.get_objects())])

    first = after(5)
    assert (after(200) - first <= (0, 0, 100)).all()


def test_the_budget_is_shared_and_comes_back(monkeypatch):
    gc.collect()
    monkeypatch.setattr(resources, "_reserved", type(resources._reserved)())
    monkeypatch.setenv("EMNIST_IO_CACHE_MB", "1")
    path = made.h5("a.h5", {"compression": "gzip"}, x=made.glyphs(1000)[0])
    first = open_dataset(path, labels="none")
    assert "kept in memory" in repr(first) and "kept in memory" not in repr(open_dataset(path, labels="none"))
    del first
    gc.collect()
    assert "kept in memory" in repr(open_dataset(path, labels="none"))


@pytest.mark.skipif(not Path("/proc/self/cgroup").exists(), reason="needs Linux")
def test_cores_and_memory_follow_the_cgroup_and_the_ranks(monkeypatch):
    limits = {"cpu.max": [["max", "100000"], ["600000", "100000"]], "memory.max": [["max"], [str(1 << 30)]]}
    monkeypatch.setattr(resources, "_cgroup_values", lambda controller, name: limits.get(name, []))
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert (resources.cores(), resources.cache_budget()) == (3, 1 << 27)


def test_importing_the_package_imports_no_front_end():
    heavy = "lightning", "nvidia.dali", "matplotlib", "kagglehub", "webdataset"
    assert made.python("-c", f"import sys, emnist_io; print([m for m in {heavy} if m in sys.modules])").stdout == "[]\n"
