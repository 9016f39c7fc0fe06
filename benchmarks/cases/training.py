"""Whole trainings: an ordinary loop under both loaders, and ``python -m train``."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Subset

from emnist_io import Loader, open_dataset

from ..harness import CORES, alone
from ..paper import KINDS, photograph
from ..recipe_book import GRAY_MEAN, GRAY_STD, torchvision_dataset
from ..reference import torchvision
from ..rows import Row, figure, times
from ..stores import Stores

_TRAINING = 40_960
_HELD_OUT = 10_240
_SEEDS = range(3)


def _one_epoch(stores: Stores, model: str, kind: Any, seed: int) -> tuple[float, float]:
    """Train for one epoch, and return its seconds and the accuracy after it."""
    from train.models import network

    tv = torchvision().transforms
    images, labels = stores.tensors
    transform = tv.Compose([tv.TrivialAugmentWide(), tv.ToTensor(), tv.Normalize(GRAY_MEAN, GRAY_STD)])
    rows = np.random.default_rng(0).permutation(len(labels)).tolist()
    data = Subset(torchvision_dataset(stores, "digits", transform), rows[:_TRAINING])
    held_out = rows[-_HELD_OUT:]
    next(iter(Loader(data, 256)))  # Compiled loops are loaded before the clock starts.
    torch.manual_seed(seed)
    loader = kind(data, 256, True, num_workers=CORES)
    net = network({"model": model}, [1, 28, 28], int(labels.max()) + 1)
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=len(loader))
    start = perf_counter()
    for inputs, targets in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(inputs), targets).backward()
        optimizer.step()
        schedule.step()
    seconds = perf_counter() - start
    plain = (images[held_out] / 255 - GRAY_MEAN[0]) / GRAY_STD[0]
    with torch.no_grad():
        predictions = torch.cat([net.eval()(batch).argmax(1) for batch in plain.split(1024)])
    return seconds, float((predictions == labels[held_out]).float().mean())


def under_both_loaders(stores: Stores) -> Iterator[Row]:
    stores.path("hdf5")
    for model in ("mlp", "cnn"):
        runs = []
        for seed in _SEEDS:
            runs.append([alone(partial(_one_epoch, stores, model, kind, seed)) for kind in (DataLoader, Loader)])
        cells = {"": model.upper()}
        medians = []
        for heading, of_loader in zip(("`DataLoader`", "`Loader`"), zip(*runs, strict=True), strict=True):
            seconds, accuracies = zip(*of_loader, strict=True)
            medians.append(statistics.median(seconds))
            cells[heading] = f"{medians[-1]:.1f} s, {100 * min(accuracies):.1f} to {max(accuracies):.1%}"
        yield Row(cells | {"ratio": times(medians[0] / medians[1])})


def _train(stores: Stores, *arguments: object, **environment: str) -> dict[str, Any]:
    report = stores.folder / "report.json"
    command = [sys.executable, "-m", "train", *map(str, arguments), "--report", str(report)]
    subprocess.run(command, cwd=stores.folder, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)
    return dict(json.loads(report.read_text()))


def _predict_accuracies(stores: Stores) -> dict[str, float]:
    """Return the accuracy of ``predict``, in percent, on synthetic photographs of test images."""
    from train.checkpoints import read_model
    from train.predict import read

    model = read_model(str(stores.folder / "run"))
    path = stores.folder / "photograph.jpg"
    test = open_dataset(stores.source.with_name(stores.source.name.replace("train", "test")), dtype=torch.uint8)
    images, labels = test[np.random.default_rng(1).choice(len(test), 300, replace=False)]
    names = [model.classes[label] for label in labels]

    def accuracy(kind: str, length: int = 1) -> float:
        """Return the percentage of correct characters. A line with too many or too few counts as all wrong."""
        right = 0
        for at in range(0, len(names), length):
            photograph(list(images[at : at + length, 0].numpy()), kind, at).save(path, quality=85)
            text = read(str(path), model)["text"]
            if len(text) == length:
                right += sum(map(str.__eq__, text, names[at:]))
        return 100 * right / len(names)

    plain = 100 * float((model.network(images / 255).argmax(1) == labels).float().mean())
    accuracies = {"the images themselves": plain} | {kind: accuracy(kind) for kind in KINDS}
    return accuracies | {"lines of six on ruled paper": accuracy(KINDS[2], 6)}


def _profilers_share(stores: Stores) -> float:
    """Return the profiler's share of the time. Two runs differ by more than 1% here, so its own calls are timed."""
    from lightning.pytorch import Trainer

    from emnist_io.lightning import ThroughputProfiler
    from train.classifier import Classifier
    from train.settings import Settings

    spent = 0.0

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> None:
            nonlocal spent
            start = perf_counter()
            function(*arguments)
            spent += perf_counter() - start

        return run

    class Timed(ThroughputProfiler):
        on_train_batch_start = timed(ThroughputProfiler.on_train_batch_start)
        on_train_batch_end = timed(ThroughputProfiler.on_train_batch_end)

        def on_train_start(self, trainer: Any, pl_module: Any) -> None:
            super().on_train_start(trainer, pl_module)
            profiler = trainer.profiler  # whose start and stop are now ThroughputProfiler's
            profiler.start = timed(profiler.start)
            profiler.stop = timed(profiler.stop)

    data = open_dataset(stores.path("hdf5"))
    profiler = Timed(warmup_steps=0, verbose=False)
    model = Classifier(list(data[0][0].shape), data.classes, Settings().to_keep())
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    Trainer(max_steps=100, devices=1, callbacks=[profiler], **quiet).fit(model, Loader(data, 128, True))  # type: ignore[arg-type]
    return float(spent / profiler.report["seconds"])


def ocr(stores: Stores) -> Iterator[Row]:
    report = _train(stores, "--data", stores.source, "--format", "hdf5", "--epochs", 3, "--run-dir", "run")
    yield figure("the default CNN after 3 epochs: accuracy", 100 * report["accuracy"], "%", least=86)
    yield figure("the same: waiting for data", 100 * report["data_wait_fraction"], "%", most=2)
    for kind, percent in alone(partial(_predict_accuracies, stores)).items():
        yield figure(f"`predict` with that model: {kind}", percent, "%")
    yield figure("`ThroughputProfiler`'s share of a step", 100 * alone(partial(_profilers_share, stores)), "%", most=1)
    start = perf_counter()
    _train(stores, EMNIST_IO_CACHE_DIR=str(stores.folder / "cache"), NUMBA_CACHE_DIR=str(stores.folder / "compiled"))
    yield figure("the demo, with no data generated and nothing compiled yet", perf_counter() - start, " s", most=90)
