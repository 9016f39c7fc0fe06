"""What needs a GPU. Without one, all but the decoding on the device runs on the CPU, which shows only that it works."""

import random
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset, TensorDataset

from emnist_io import FrameDataset, Loader, open_dataset
from emnist_io import transforms as ours

from .. import recipe_book as book
from ..harness import CORES, Run, alone, race, with_each
from ..reference import torchvision
from ..resnet import resnet18
from ..rows import NOT_RUN, Row, against, figure, rounded
from ..stores import PILATUS, Stores
from .frames import read_with_h5py

_BASELINE = "DataLoader with pin_memory"


def _device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _on_device(batch: Any) -> Any:
    if isinstance(batch, list):
        return [_on_device(value) for value in batch]
    return batch.to(_device(), non_blocking=True) if isinstance(batch, torch.Tensor) else batch


def _moving(loader: DataLoader[Any]) -> Run:
    def run() -> float:
        for batch in loader:
            _on_device(batch)
        return len(loader.dataset)  # type: ignore[arg-type]

    return run


def _plain(stores: Stores, way: str) -> Run:
    if way == _BASELINE:
        data = TensorDataset(stores.tensors[0] / 255, stores.tensors[1])
        return _moving(DataLoader(data, 256, True, num_workers=2, pin_memory=True, persistent_workers=True))
    options: dict[str, Any] = {}
    if way == "pinned":
        options["pin_memory"] = True
    elif way != "pageable":
        options["device"] = _device()
    dataset = open_dataset(stores.path("hdf5"), cache="device" if way == "resident" else "auto")
    return _moving(Loader(dataset, 256, True, **options))


def loading(stores: Stores) -> Iterator[Row]:
    stores.path("hdf5")
    ways = ("pageable", "pinned", "overlapped", "resident")
    rates = race({way: partial(_plain, stores, way) for way in (*ways, _BASELINE)}, 3)
    return (against(way, rates, way, _BASELINE) for way in ways)


def _our_loader(stores: Stores, name: str, workers: int = 0) -> Loader:
    """Return our loader for a recipe. Only timm's recipe needs torchvision."""
    return book.native_loader(stores, name, device=_device(), num_workers=workers)


def _baseline_loader(stores: Stores, name: str, workers: int) -> DataLoader[Any]:
    recipe = book.RECIPES[name]
    dataset = book.torchvision_dataset(stores, recipe.data, recipe.make_transform(torchvision().transforms))
    return book.baseline_loader(dataset, name, workers, pin_memory=True)


def _ours(stores: Stores, name: str, workers: int = 0) -> Run:
    return _moving(_our_loader(stores, name, workers))


def _baseline(stores: Stores, name: str, workers: int) -> Run:
    return _moving(_baseline_loader(stores, name, workers))


def recipes(stores: Stores) -> Iterator[Row]:
    stores.path("hdf5")
    stores.patches()
    stores.jpeg_folder()
    stores.lines()
    for name in book.RECIPES:
        rates = race({"ours": partial(_ours, stores, name), _BASELINE: partial(_baseline, stores, name, CORES)}, 1)
        row = against(name, rates, "ours", _BASELINE)
        if "ours" in rates:
            row = Row(row.cells | {"emnist-io": f"{rounded(rates['ours'])}/s"}, row.value)
        yield row


def _frames(path: Path, decode: str, workers: int = 0, size: int = 4) -> Run:
    return _moving(Loader(FrameDataset(path, cache="none"), size, device=_device(), decode=decode, num_workers=workers))


def threads(stores: Stores) -> Iterator[Row]:
    stores.patches()
    stores.jpeg_folder()
    starts = {name: partial(_ours, stores, name) for name in (book.TRIVIAL, book.IMAGENET, book.VIEWS)}
    counts = sorted({*(1 << power for power in range(CORES.bit_length())), CORES})
    for name, start in starts.items():
        contenders = {f"{count} threads": partial(start, count) for count in counts}
        rates = race(contenders, 1)
        yield Row({"": name} | {key: f"{rounded(rates[key])}/s" if key in rates else NOT_RUN for key in contenders})


class _PillowImages(Dataset[Any]):
    """The ImageNet recipe as ``ImageFolder`` runs it, written with Pillow alone, since torchvision may be absent."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = Image.open(self._paths[index]).convert("RGB")
        side = int(min(image.size) * random.uniform(0.08, 1) ** 0.5)
        left, top = (random.randint(0, length - side) for length in image.size)
        crop = image.crop((left, top, left + side, top + side)).resize((224, 224), Image.Resampling.BILINEAR)
        flipped = ImageOps.mirror(crop) if random.random() < 0.5 else crop
        pixels = torch.from_numpy(np.array(flipped)).permute(2, 0, 1)
        return (pixels.contiguous() / 255 - book.MEAN[0]) / book.STD[0], index % 10


def _idle_share(stores: Stores, is_ours: bool) -> float:
    """Return the share of a training loop's time that is saved if its batch is on the device already."""
    loader: DataLoader[Any] = _our_loader(stores, book.IMAGENET)
    if not is_ours:
        loader = book.baseline_loader(_PillowImages(stores.jpeg_paths()), book.IMAGENET, CORES, pin_memory=True)
    layers = [torch.nn.Conv2d(channels, 64, 3, 2) for channels in (3, 64, 64, 64)]
    net = torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()).to(_device())
    optimizer = torch.optim.SGD(net.parameters(), 1e-3)

    def seconds(batches: Any) -> float:
        start = time.perf_counter()
        for images, labels in map(_on_device, batches):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(net(images), labels)
            loss.backward()
            optimizer.step()
        loss.item()  # which waits for the GPU
        return time.perf_counter() - start

    seconds(loader)
    without_loading = seconds([_on_device(next(iter(loader)))] * len(loader))
    with_loading = seconds(loader)
    return max(0.0, 1 - without_loading / with_loading)


def idle_shares(stores: Stores) -> Iterator[Row]:
    stores.jpeg_folder()
    for name, is_ours in ((_BASELINE, False), ("Loader", True)):
        yield figure(f"the GPU's idle share under {name}", 100 * alone(partial(_idle_share, stores, is_ours)), "%")


def _resnet_epoch(stores: Stores, workers: int | None) -> Run:
    """Return a training epoch under ``DataLoader``, or, if ``workers`` is None, under ours with its default cache."""
    batch_size = book.BATCHES["jpegs"]
    if workers is None:
        transform = book.RECIPES[book.IMAGENET].make_transform(ours)
        data = open_dataset(stores.jpeg_folder(), transform=transform, mode="RGB")
        loader: DataLoader[Any] = Loader(data, batch_size, True, device=_device())
    else:
        options: dict[str, Any] = {"num_workers": workers, "pin_memory": True, "persistent_workers": True}
        loader = DataLoader(_PillowImages(stores.jpeg_paths()), batch_size, True, **options)
    net = resnet18(10).to(_device())
    optimizer = torch.optim.SGD(net.parameters(), 1e-3, momentum=0.9)

    def run() -> float:
        for images, labels in map(_on_device, loader):
            optimizer.zero_grad()
            with torch.autocast(_device(), torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(net(images), labels)
            loss.backward()
            optimizer.step()
        return len(loader.dataset)  # type: ignore[arg-type]

    return run


def epochs(stores: Stores) -> Iterator[Row]:
    stores.jpeg_folder()
    baseline = with_each(_resnet_epoch, (max(1, CORES // 2), CORES), stores)
    rates = race({"ours": partial(_resnet_epoch, stores, None), _BASELINE: baseline}, 3)
    yield against("epochs of a ResNet-18 on JPEGs, from the second", rates, "ours", _BASELINE)


def _through_dali(stores: Stores) -> Run:
    from emnist_io.dali import DaliLoader

    return _moving(book.native_loader(stores, book.IMAGENET, DaliLoader, device=_device()))


def dali(stores: Stores) -> Iterator[Row]:
    stores.jpeg_folder()
    rates = race({"dali": partial(_through_dali, stores), "Loader": partial(_ours, stores, book.IMAGENET)}, 3)
    yield against("JPEGs through DaliLoader", rates, "dali", "Loader")


def _pinned_copy() -> Run:
    source = torch.ones(2, *PILATUS, dtype=torch.int32, pin_memory=torch.cuda.is_available())
    target = torch.empty_like(source, device=_device())
    return lambda: sum(len(target.copy_(source, non_blocking=True)) for _ in range(50))


def frames(stores: Stores) -> Iterator[Row]:
    raw = stores.frames("raw", np.ones((1, *PILATUS), np.int32), 100, compress=False)
    rates = race({"ours": partial(_frames, raw, "auto", 0, 2), "a pinned copy": _pinned_copy}, 3)
    yield against("uncompressed frames", rates, "ours", "a pinned copy", 0.8)
    path = stores.pilatus()
    rates = race({"ours": partial(_frames, path, "device"), "h5py": partial(read_with_h5py, path)}, 3)
    yield against("Pilatus-sized frames, decoded on the GPU", rates, "ours", "h5py", 20)
    for side in (64, 128, 256, 512, 1024, 2048):  # Where our kernel starts to win is what decode="auto" goes by.
        counts = np.random.default_rng(0).poisson(2, (4, side, side)).astype(np.uint16)
        path = stores.frames(f"counts-{side}", counts, min(1 << 14, (512 << 20) // counts[0].nbytes))
        rates = race({"ours": partial(_frames, path, "device"), "on the host": partial(_frames, path, "host")}, 3)
        yield against(f"frames of {counts[0].nbytes >> 10:,} KiB, decoded on the GPU", rates, "ours", "on the host")
