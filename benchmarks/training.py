"""``python -m train``: accuracy, the wait for data, the demo's length, and what the profiler costs."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from .measure import Result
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


def demo(stores: Stores) -> Iterator[Result]:
    start = perf_counter()
    train(stores, EMNIST_IO_CACHE_DIR=str(stores.folder / "cache"), NUMBA_CACHE_DIR=str(stores.folder / "compiled"))
    yield Result("the demo, with nothing drawn or compiled yet", "", "", perf_counter() - start, 90, True, " s")


def profiler_cost(stores: Stores) -> Iterator[Result]:
    """Two runs differ by more than 1% here, so the profiler's own calls are timed instead."""
    from lightning.pytorch import Trainer

    from emnist_io import Loader, open_dataset
    from emnist_io.lightning import ThroughputProfiler
    from train.ocr import Classifier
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
