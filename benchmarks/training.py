"""``python -m train``: accuracy, the wait for data, the demo's length, and what the profiler costs."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch

from emnist_io import Loader, open_dataset

from .measure import Result, faster
from .paper import KINDS, photograph
from .stores import Stores


def train(stores: Stores, *arguments: object, **environment: str) -> dict[str, Any]:
    report = stores.folder / "report.json"
    command = [sys.executable, "-m", "train", *map(str, arguments), "--report", str(report)]
    subprocess.run(command, cwd=stores.folder, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)
    return dict(json.loads(report.read_text()))


def ocr(stores: Stores) -> Iterator[Result]:
    report = train(stores, "--data", stores.source, "--format", "hdf5", "--epochs", 3)
    rate = f"{report['samples_per_second']:,.0f}/s"
    yield Result("CNN, accuracy after 3 epochs", rate, "", 100 * report["accuracy"], 86, unit="%")
    yield Result("CNN, waiting for data", rate, "", 100 * report["data_wait_fraction"], 2, True, "%")


def best(stores: Stores) -> Iterator[Result]:
    start, config = perf_counter(), Path(__file__).parent.parent / "configs" / "best.yaml"
    report = train(stores, "--config", config, "--data", stores.source, "--format", "hdf5", "--run-dir", "best")
    rate = f"{report['samples_per_second']:,.0f}/s"
    yield Result("configs/best.yaml, accuracy", rate, "", 100 * report["accuracy"], 88.5, unit="%")
    yield Result("configs/best.yaml, the whole run", rate, "", (perf_counter() - start) / 60, 40, True, " min")


def predicting(stores: Stores) -> Iterator[Result]:
    """With the model that ``best`` has trained, on synthetic photographs of test images."""
    from train.checkpoints import read_model
    from train.predict import read

    model, path = read_model(str(stores.folder / "best")), stores.folder / "photograph.jpg"
    test = open_dataset(stores.source.with_name(stores.source.name.replace("train", "test")), dtype=torch.uint8)
    images, labels = test[np.random.default_rng(1).choice(len(test), 300, replace=False)]
    names = [model.classes[label] for label in labels]

    def accuracy(kind: str, length: int = 1) -> float:
        """A line with too many or too few characters counts as all wrong."""
        right = 0
        for at in range(0, len(names), length):
            photograph(list(images[at : at + length, 0].numpy()), kind, at).save(path, quality=85)
            if len(text := read(str(path), model)["text"]) == length:
                right += sum(map(str.__eq__, text, names[at:]))
        return 100 * right / len(names)

    plain, even = 100 * float((model.network(images / 255).argmax(1) == labels).float().mean()), accuracy(KINDS[0])
    yield faster("predict, even light", even, plain, "the samples themselves", None, "%")
    for kind, target in zip(KINDS[1:], (0.9, 0.85), strict=True):
        yield faster(f"predict, {kind}", accuracy(kind), even, "even light", target, "%")
    yield faster("predict, lines of six on ruled paper", accuracy(KINDS[2], 6), even, "even light", None, "%")


def demo(stores: Stores) -> Iterator[Result]:
    start = perf_counter()
    train(stores, EMNIST_IO_CACHE_DIR=str(stores.folder / "cache"), NUMBA_CACHE_DIR=str(stores.folder / "compiled"))
    yield Result("the demo, with nothing drawn or compiled yet", "", "", perf_counter() - start, 90, True, " s")


def profiler_cost(stores: Stores) -> Iterator[Result]:
    """Two runs differ by more than 1% here, so the profiler's own calls are timed instead."""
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
            profiler.start, profiler.stop = timed(profiler.start), timed(profiler.stop)

    data, profiler = open_dataset(stores.path("hdf5")), Timed(warmup_steps=0, verbose=False)
    model = Classifier(list(data[0][0].shape), data.classes, Settings().to_keep())
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    Trainer(max_steps=100, devices=1, callbacks=[profiler], **quiet).fit(model, Loader(data, 128, True))  # type: ignore[arg-type]
    yield Result(
        "ThroughputProfiler's share of a CNN step", "", "", 100 * spent / profiler.report["seconds"], 1, True, "%"
    )
