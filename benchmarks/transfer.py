"""Ways to get batches onto a GPU. Each timing ends with a synchronize."""

import importlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from emnist_io import FrameDataset, Loader, open_dataset
from emnist_io.base import resources
from emnist_io.transforms import Compose, Normalize, RandomHorizontalFlip, RandomResizedCrop, ToTensor

from . import augmenting_peers, photograph_peers
from .measure import Result, drain, faster, rates
from .reference import torchvision
from .stores import PILATUS, Stores
from .training import train

DEVICE = "cuda"
PHOTOGRAPHS = 8192


def _moved(batches: Any) -> None:
    drain([tensor.to(DEVICE, non_blocking=True) for tensor in batch] for batch in batches)


def samples(stores: Stores) -> Iterator[Result]:
    data, (images, labels) = open_dataset(stores.path("hdf5")), stores.tensors
    stock = DataLoader(
        TensorDataset(images / 255, labels), 256, True, num_workers=2, pin_memory=True, persistent_workers=True
    )
    loaders = {
        "pageable": Loader(data, 256, True),
        "pinned": Loader(data, 256, True, pin_memory=True),
        "overlapped": Loader(data, 256, True, device=DEVICE),
        "resident": Loader(open_dataset(stores.path("hdf5"), cache="device"), 256, True, device=DEVICE),
        "stock": stock,
    }
    found = rates(len(data), {name: lambda each=each: _moved(each) for name, each in loaders.items()})
    for name in list(loaders)[:-1]:
        yield faster(f"to the GPU, {name}", found[name], found["stock"], "DataLoader, pin_memory", None)


def dali(stores: Stores) -> Iterator[Result]:
    from emnist_io.dali import DaliLoader

    data = open_dataset(stores.path("tar-png"), cache="none")
    loaders = {"dali": DaliLoader(data, 256, True, device=DEVICE), "native": Loader(data, 256, True, device=DEVICE)}
    found = rates(len(data), {name: lambda each=each: drain(each) for name, each in loaders.items()}, 3)
    yield faster("to the GPU, tar of png through DALI", found["dali"], found["native"], "our loader", None)


def _against_stock(what: str, ours: Any, theirs: Any, batch_size: int) -> Result:
    """Our loader with its default threads, against the stock DataLoader at the better of two worker counts."""
    loaders: dict[str, Any] = {"ours": Loader(ours, batch_size, True, device=DEVICE)}
    for workers in {max(1, resources.cores() // 2), resources.cores()}:
        options: Any = {"num_workers": workers, "pin_memory": True, "persistent_workers": True}
        loaders[f"torchvision, {workers} workers"] = DataLoader(theirs, batch_size, True, **options)
    found = rates(len(ours), {name: partial(_moved, each) for name, each in loaders.items()}, 3)
    best = max(list(found)[1:], key=found.__getitem__)
    return faster(f"to the GPU, {what}", found["ours"], found[best], best, None)


def augmented(stores: Stores) -> Iterator[Result]:
    steps = augmenting_peers.affine()
    ours, theirs = open_dataset(stores.path("hdf5"), transform=steps), augmenting_peers.Pictures(*stores.tensors, steps)
    yield _against_stock("RandomAffine and Normalize", ours, theirs, 256)


def _photograph_folder(stores: Stores) -> Path:
    return stores.photographs(PHOTOGRAPHS)[0].parent.parent


def photographs(stores: Stores) -> Iterator[Result]:
    folder, steps = _photograph_folder(stores), photograph_peers.steps()
    ours, theirs = (
        open_dataset(folder, transform=steps, cache="none"),
        torchvision().datasets.ImageFolder(folder, steps),
    )
    yield _against_stock("photographs", ours, theirs, 64)


def dali_photographs(stores: Stores) -> Iterator[Result]:
    from emnist_io.dali import DaliLoader

    steps = Compose([RandomResizedCrop(224), RandomHorizontalFlip(), ToTensor(), Normalize(0.45, 0.22)])
    data = open_dataset(_photograph_folder(stores), transform=steps, cache="none")
    loaders = {"dali": DaliLoader(data, 64, True, device=DEVICE), "native": Loader(data, 64, True, device=DEVICE)}
    found = rates(len(data), {name: lambda each=each: drain(each) for name, each in loaders.items()}, 3)
    yield faster("to the GPU, photographs through DALI", found["dali"], found["native"], "our loader", None)


def decoding(stores: Stores) -> Iterator[Result]:
    """Where our kernel starts to beat the host, which ``decode="auto"`` goes by. Files hold up to 512 MB of counts."""
    for side in (64, 128, 256, 512, 1024, 2048):
        counts = np.random.default_rng(0).poisson(2, (4, side, side)).astype(np.uint16)
        count = min(1 << 14, (512 << 20) // counts[0].nbytes)
        frames = FrameDataset(stores.frames(f"counts-{side}", counts, count), cache="none")
        loaders = {way: Loader(frames, 4, device=DEVICE, decode=way) for way in ("device", "host")}
        found = rates(count, {way: partial(drain, loader) for way, loader in loaders.items()}, 3)
        what = f"frames of {counts[0].nbytes >> 10:,} KiB, decoded on the GPU"
        yield faster(what, found["device"], found["host"], "on the host", None, " frames/s")


def bandwidth(stores: Stores) -> Iterator[Result]:
    frames = FrameDataset(stores.frames("raw", np.ones((1, *PILATUS), np.int32), 100, compress=False))
    pinned = frames[:2].pin_memory() if torch.cuda.is_available() else frames[:2]
    target, loader = torch.empty_like(pinned, device=DEVICE), Loader(frames, 2, device=DEVICE)
    runs = {"ours": lambda: drain(loader), "copy": lambda: [target.copy_(pinned, non_blocking=True) for _ in range(50)]}
    found = rates(50 * pinned.nbytes // 10**6, runs)
    yield faster("frames to the GPU", found["ours"], found["copy"], "a pinned copy", 0.8, " MB/s")


def wait(stores: Stores) -> Iterator[Result]:
    for name in ("jsonargparse", "matplotlib"):  # python -m train needs them, and would only fail.
        importlib.import_module(name)
    report = train(stores, "--data", stores.source, "--epochs", 2)
    yield Result(
        "CNN, waiting for data",
        f"{report['samples_per_second']:,.0f}/s",
        "",
        100 * report["data_wait_fraction"],
        2,
        True,
        "%",
    )
