"""Ways to get batches onto a GPU. Each timing ends with a synchronize."""

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from emnist_io import FrameDataset, Loader, open_dataset
from emnist_io.transforms import Compose, Normalize, RandomHorizontalFlip, RandomResizedCrop, ToTensor

from .measure import Result, drain, faster, rates
from .stores import PILATUS, Stores
from .training import train

DEVICE = "cuda"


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


def photographs(stores: Stores) -> Iterator[Result]:
    """Made-up colour JPEGs of COCO's sizes, so that this needs no files."""
    from emnist_io.dali import DaliLoader

    random, folder = np.random.default_rng(0), stores.folder / "colours"
    folder.mkdir()
    for number in range(1280):
        coarse = Image.fromarray(random.integers(0, 256, (120, 160, 3), np.uint8))
        coarse.resize((640, 400 + number % 100), Image.Resampling.BICUBIC).save(folder / f"{number}.jpg", quality=90)
    steps = Compose([RandomResizedCrop(224), RandomHorizontalFlip(), ToTensor(), Normalize(0.45, 0.22)])
    data = open_dataset(folder, transform=steps, cache="none")
    loaders = {"dali": DaliLoader(data, 64, True, device=DEVICE), "native": Loader(data, 64, True, device=DEVICE)}
    found = rates(len(data), {name: lambda each=each: drain(each) for name, each in loaders.items()}, 3)
    yield faster("to the GPU, colour photographs through DALI", found["dali"], found["native"], "our loader", None)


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
