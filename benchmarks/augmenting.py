"""Transforms and users' own Python code, against torchvision in the stock DataLoader, DALI and FFCV."""

import importlib
import itertools
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Subset

from emnist_io import Loader, convert, open_dataset
from emnist_io.base import resources
from train.models import network

from . import augmenting_peers as peers
from .loading import BATCH
from .measure import Result, drain, faster, installed, rates, seconds
from .reference import torchvision
from .stores import Stores

_CORES = resources.cores()
_THREADS = sorted({1, _CORES})
_SLOW_SAMPLES = 5120  # in an epoch of what runs a sample at a time. Its workers persist, so their start is not timed.
_DALI_SAMPLES = 25_600
OURS, IN_STOCK = "emnist-io", "emnist-io's dataset in DataLoader"
TORCHVISION, DALI = "torchvision in DataLoader", "DALI on the CPU"


def _stock(dataset: Any, workers: int) -> DataLoader[Any]:
    return DataLoader(dataset, BATCH, True, num_workers=workers, persistent_workers=workers > 0)


def _best(runs: dict[str, tuple[int, Callable[[], object]]], repeats: int) -> Callable[[str], tuple[float, str]]:
    """Times the runs, each of which has a count of samples. Gives the best rate of those whose name has a prefix."""
    found = seconds({name: run for name, (_, run) in runs.items()}, repeats)
    return lambda prefix: max((runs[name][0] / found[name], name) for name in runs if name.startswith(prefix))


def affine_rates(stores: Stores, bilinear: bool = False) -> dict[str, float]:
    """Samples/s of each contender, at its best settings. DALI is left out if it is not installed."""
    images, labels = stores.tensors
    data = open_dataset(stores.path("hdf5"), cache="none", transform=peers.affine(bilinear))
    theirs = peers.Pictures(images[:_SLOW_SAMPLES], labels[:_SLOW_SAMPLES], peers.affine(bilinear))
    runs: dict[str, Any] = {f"{OURS}/": (len(data), partial(drain, Loader(data, BATCH, True)))}
    for workers in (0, _CORES):
        runs[f"{IN_STOCK}/{workers}"] = len(data), partial(drain, _stock(data, workers))
        runs[f"{TORCHVISION}/{workers}"] = len(theirs), partial(drain, _stock(theirs, workers))
    for threads, draws in itertools.product(_THREADS, (True, False)) if installed("nvidia.dali") else ():
        run = peers.dali_affine(images[:_DALI_SAMPLES], labels[:_DALI_SAMPLES], bilinear, draws, threads)
        runs[f"{DALI}/{threads} {draws}"] = min(len(labels), _DALI_SAMPLES), run
    best = _best(runs, 5)
    return {name: best(f"{name}/")[0] for name in dict.fromkeys(each.partition("/")[0] for each in runs)}


def affine(stores: Stores) -> Iterator[Result]:
    importlib.import_module("nvidia.dali")
    for bilinear, targets in ((False, (100, 8)), (True, (60, 5))):
        found = affine_rates(stores, bilinear)
        what = f"RandomAffine, {'bilinear' if bilinear else 'nearest'}, and Normalize"
        for peer, target in zip((TORCHVISION, DALI), targets, strict=True):
            yield faster(what, found[OURS], found[peer], peer, target)
        yield faster(f"{what}, {IN_STOCK}", found[IN_STOCK], found[TORCHVISION], TORCHVISION, None)


def normalize(stores: Stores) -> Iterator[Result]:
    opened = partial(open_dataset, stores.path("hdf5"), cache="none")
    datasets = {
        "plain": opened(),
        "Normalize alone": opened(transform=torchvision().transforms.Normalize([peers.MEAN], [peers.STD])),
        "a target_transform": opened(target_transform=lambda label: label + 1),
    }
    found = rates(len(datasets["plain"]), {x: partial(drain, Loader(datasets[x], BATCH, True)) for x in datasets}, 21)
    for name, target in (("Normalize alone", 0.8), ("a target_transform", None)):
        yield faster(name, found[name], found["plain"], "no transform", target)


def cifar(stores: Stores) -> Iterator[Result]:
    """On 50,000 images of noise, as neither loader's speed depends on the values."""
    tv, random = torchvision().transforms, np.random.default_rng(0)
    images, labels = random.integers(0, 256, (50_000, 3, 32, 32), np.uint8), random.integers(0, 10, 50_000)
    scaled = tv.Normalize(peers.CIFAR_MEAN, peers.CIFAR_STD)
    steps = tv.Compose([tv.RandomCrop(32, 4), tv.RandomHorizontalFlip(), tv.ToTensor(), scaled, tv.RandomErasing()])
    path = convert(open_dataset(images, labels=labels), stores.folder / "cifar.h5", progress=False)
    runs: dict[str, Any] = {
        "ours": partial(drain, Loader(open_dataset(path, cache="none", transform=steps), BATCH, True))
    }
    for table, how in ((True, "its table"), (False, "torch")):
        for threads in _THREADS:
            run = peers.ffcv_cifar(images, labels, stores.folder / "cifar.beton", table, threads)
            runs[f"FFCV, {threads} threads, normalised by {how}"] = run
    best = _best({name: (len(labels), run) for name, run in runs.items()}, 9)
    yield faster("the CIFAR recipe", best("ours")[0], *best("FFCV"), 2)


def _trained(model: str, loader: Any, test: tuple[torch.Tensor, torch.Tensor]) -> tuple[float, float]:
    """An ordinary training loop. Gives the seconds of its one epoch, and the accuracy after it."""
    net = network({"model": model}, [1, 28, 28], int(test[1].max()) + 1)
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=len(loader))
    start = perf_counter()
    for images, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(images), labels).backward()
        optimizer.step()
        schedule.step()
    elapsed = perf_counter() - start
    with torch.no_grad():
        guesses = torch.cat([net.eval()(some).argmax(1) for some in test[0].split(1024)])
    return elapsed, float((guesses == test[1]).float().mean())


def script(stores: Stores) -> Iterator[Result]:
    """One epoch on nine tenths of the rows, for three seeds. The accuracy is that on the other tenth."""
    (images, labels), steps = stores.tensors, peers.affine()
    rows = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)).tolist()
    held, rows = rows[: len(rows) // 10], rows[len(rows) // 10 :]
    test, theirs = ((images[held] / 255 - peers.MEAN) / peers.STD, labels[held]), peers.Pictures(images, labels, steps)
    loaders: dict[str, Callable[[], Any]] = {
        "ours": lambda: Loader(Subset(open_dataset(stores.path("hdf5"), transform=steps), rows), BATCH, True),
        **{f"{n} workers": partial(DataLoader, Subset(theirs, rows), BATCH, True, num_workers=n) for n in (0, _CORES)},
    }
    for model in ("mlp", "cnn"):
        found: dict[str, list[tuple[float, float]]] = {name: [] for name in loaders}
        for seed in range(3):
            for name, make in loaders.items():
                torch.manual_seed(seed)
                found[name].append(_trained(model, make(), test))
        times = {name: statistics.median(elapsed for elapsed, _ in each) for name, each in found.items()}
        words = {
            name: f"{times[name]:.1f} s, {min(a for _, a in each):.2%} to {max(a for _, a in each):.2%}"
            for name, each in found.items()
        }
        best = min(list(times)[1:], key=times.__getitem__)
        yield Result(
            f"an epoch of the {model.upper()}", words["ours"], f"{best}: {words[best]}", times[best] / times["ours"]
        )
