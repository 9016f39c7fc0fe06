import gc
import importlib.util
import os
import random
import socket

import numpy as np
import pytest
import torch

import made
from benchmarks import reference
from clock import own_clock  # noqa: F401
from emnist_io import Loader
from emnist_io.storage import safe_mmap
from serving import moto_port, nginx_port, own_cache, s3, server, web  # noqa: F401


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMNIST_IO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(made.ROOT), os.environ.get("PYTHONPATH")])))
        patch.setenv("GLOO_SOCKET_IFNAME", next(name for _, name in socket.if_nameindex() if name.startswith("lo")))
        patch.setenv("OMP_NUM_THREADS", "1")
        for name in [x for x in os.environ if x.lower().endswith("_proxy") or x.startswith(("AWS_", "FSSPEC_", "HF_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "HF_TOKEN_PATH"):
            patch.setenv(name, os.devnull)
        patch.delenv("EMNIST_IO_CACHE_MB", raising=False)
        patch.delenv("EMNIST_IO_DISK_CACHE_MB", raising=False)
        torch.set_num_threads(1)  # Tests run side by side.
        yield


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """The libraries that earlier tests have imported would make each garbage collection take a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        assert host in (None, "127.0.0.1", "localhost", "::1"), f"a test tried to reach {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test runs in its own folder, and Lightning's environment variables do not outlive it."""
    monkeypatch.chdir(tmp_path)
    before = dict(os.environ)
    yield
    for name in os.environ.keys() - before.keys():
        del os.environ[name]


@pytest.fixture(params=["mapped", "positional"])
def either_store(request, monkeypatch):
    """Runs a test on mapped files, and again as on a system where the guard of a mapping cannot be set up."""
    assert safe_mmap.guard() is not None
    if request.param == "positional":
        monkeypatch.setattr(safe_mmap, "guard", lambda: None)


@pytest.fixture
def no_charts(monkeypatch):
    """Drawing a run's four charts takes longer than these runs. Those in a process of their own still draw them."""
    for name in ("draw", "draw_confusion", "draw_curves", "draw_predictions"):
        monkeypatch.setattr(f"train.ocr.{name}", lambda *arguments: None)


@pytest.fixture(params=["native", "dali"])
def loader_class(request):
    if request.param == "native":
        return Loader
    made.require_module("nvidia.dali")
    from emnist_io.dali import DaliLoader

    return DaliLoader


@pytest.fixture
def v1():
    try:
        return reference.torchvision().transforms
    except ModuleNotFoundError:
        made.require(False, "torchvision")


@pytest.fixture
def v2(v1):
    return v1.v2


@pytest.fixture
def timm(v1):
    try:
        return reference.timm()
    except ModuleNotFoundError:
        made.require(False, "timm")


@pytest.fixture
def A():
    made.require_module("albumentations")
    return reference.albumentations()


@pytest.fixture(params=["v1", "v2"])
def tv(request):
    """Each generation of torchvision's transforms."""
    return request.getfixturevalue(request.param)


if importlib.util.find_spec("hypothesis"):  # tests/gpu runs without it.
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("seeded")
