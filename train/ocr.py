"""Train, validate and test a classifier under Lightning."""

import importlib.util
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.accelerators import AcceleratorRegistry, CUDAAccelerator
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.loggers import TensorBoardLogger

from emnist_io.cli.loaders import make_loader
from emnist_io.lightning import EmnistDataModule, ThroughputProfiler
from emnist_io.lightning.datamodule import use_loader
from emnist_io.lightning.verdict import draw, with_remedies
from emnist_io.transforms import Compose

from .advice import remedies
from .callbacks import CheckedIO, Keeping, Patience, write_metrics
from .charts import draw_confusion, draw_curves, draw_predictions
from .checkpoints import model_of, read_checkpoint
from .classifier import Classifier
from .data import Data, Say
from .settings import PATHS, Settings, program
from .transforms import for_testing, for_training


class _DataModule(EmnistDataModule):
    """The data module with the loader that ``--loader`` names."""

    def __init__(self, data: Data, settings: Settings, shape: list[int]) -> None:
        options: Any = {"batch_size": settings.batch_size, "seed": settings.seed, "num_workers": settings.workers}
        options["shuffle"] = settings.order
        transform = for_training(settings, shape)
        if settings.augment:  # It has been checked, so the module need not refuse an evaluation without it.
            if settings.image_size:
                options["eval_transform"] = for_testing(settings.image_size)
            else:
                options["eval_transform"] = Compose([])
        super().__init__(data.train, data.test, val_data=data.val, transform=transform, **options)
        self._kind = settings.loader
        use_loader(self, self._chosen_loader)

    def _chosen_loader(self, dataset: Any, **options: Any) -> Any:
        loader = make_loader(self._kind, dataset, **options)
        if self._kind == "dali" and options["shuffle"] and self.trainer and self.trainer.is_global_zero:
            print(loader.backend)
        return loader


def _accelerator(settings: Settings) -> str:
    if settings.accelerator == "auto":  # Lightning would take MPS, where BatchNorm has faults with the channels last.
        return "cuda" if CUDAAccelerator.is_available() else "cpu"
    name = "cuda" if settings.accelerator == "gpu" else settings.accelerator
    if not AcceleratorRegistry.get(name).is_available():
        raise ValueError(f"--accelerator {settings.accelerator}: torch finds no such device on this machine.")
    return name


def _has_compiler() -> bool:
    if "CXX" in os.environ:
        return bool(shutil.which(os.environ["CXX"]))
    return bool(shutil.which("g++") or shutil.which("clang++"))


def check_machine(settings: Settings) -> None:
    """Raise if this machine lacks a device, a library or a compiler that the flags need."""
    if _accelerator(settings) == "cpu" and str(settings.precision).startswith("16"):
        raise ValueError(f"--precision {settings.precision} needs a GPU. On a CPU, pass bf16-mixed.")
    if settings.logger == "tensorboard" and not importlib.util.find_spec("tensorboard"):
        raise ImportError("--logger tensorboard needs that library. Run: pip install tensorboard")
    if settings.compile and not _has_compiler():
        raise ValueError("--compile needs a C++ compiler, and none was found. Install g++, or name one in $CXX.")


def _is_a_path(name: str, value: str) -> bool:
    """Whether a flag's value is a path. That of labels may be a name in the data, which a folder may share."""
    if name.endswith("labels"):
        return os.path.isfile(value)
    return os.path.exists(value)


def _classifier(data: Data, settings: Settings) -> Classifier:
    kept = settings.to_keep()
    for name in PATHS:
        value = getattr(settings, name)
        if value and _is_a_path(name, value):
            kept[name] = os.path.abspath(value)
    if settings.resume:
        before = read_checkpoint(settings.resume)["hyper_parameters"]["classes"]
        if before != data.classes:
            raise ValueError(f"{settings.resume} was trained on other classes, such as {before[:3]}. Start a new run.")
    model = Classifier(list(data.whole[0][0].shape), data.classes, kept)
    if settings.balance:
        model.balance(data.training_labels)
    if settings.accelerator == "mps":
        model.network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    if settings.compile:
        model.compile()  # in place, so that the weights keep their names
    return model


def _trainer(settings: Settings, folder: Path, callbacks: list[Callback]) -> Trainer:
    shows_progress = sys.stdout.isatty()
    if shows_progress:
        callbacks = [*callbacks, TQDMProgressBar(10)]
    logger: TensorBoardLogger | bool = False
    if settings.logger == "tensorboard":
        logger = TensorBoardLogger(folder, "tensorboard", "", default_hp_metric=False)
    precision: Any = {"16": "16-mixed", "bf16": "bf16-mixed"}.get(str(settings.precision), settings.precision)
    return Trainer(
        max_epochs=settings.num_epochs,
        accelerator=_accelerator(settings),
        devices=settings.devices,
        num_nodes=settings.nodes,
        precision=precision,
        callbacks=callbacks,
        plugins=[CheckedIO()],
        logger=logger,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=shows_progress,
        num_sanity_val_steps=0,
        use_distributed_sampler=False,  # Every loader here splits the samples itself.
    )


def _load_the_best(trainer: Trainer, model: Classifier, path: Path) -> int | None:
    """Load the best checkpoint's weights into the model, and return its epoch if that is known.

    Only rank 0 reads the file, as the nodes may share no disk.
    """
    checkpoint = read_checkpoint(path) if trainer.is_global_zero else {}
    weights, history = trainer.strategy.broadcast((checkpoint.get("state_dict"), checkpoint.get("history")))
    model.load_state_dict(weights)  # type: ignore[arg-type]
    return history[-1]["epoch"] if history else None


def train_ocr(data: Data, settings: Settings, folder: Path, say: Say) -> dict[str, Any]:
    """Train a classifier, test its best epoch, write the charts to ``folder``, and return the report."""
    seed_everything(settings.seed, verbose=False)
    model = _classifier(data, settings)
    profiler = ThroughputProfiler(verbose=False)
    keeping = Keeping(folder, settings.checkpoint_every, settings.resume)
    module = _DataModule(data, settings, model.hparams["shape"])
    callbacks: list[Callback] = [profiler, keeping]
    if settings.patience:
        callbacks.append(Patience(model.monitored, 0, settings.patience, mode="max", check_on_train_epoch_end=False))
    trainer = _trainer(settings, folder, callbacks)
    last = keeping.last
    say(f"If this is interrupted, go on with: {program()} --resume {shlex.quote(str(last))}")
    trainer.fit(model, module, ckpt_path=settings.resume)

    if profiler.report:
        report = with_remedies(profiler.report, remedies(settings))
        if trainer.current_epoch < settings.num_epochs:
            epochs = "epoch" if settings.patience == 1 else "epochs"
            say(f"Stopped, as validation has not improved for {settings.patience} {epochs}.")
    else:
        say(f"{settings.resume} has no steps left, so it is only tested. Raise --epochs or --patience to train on.")
        report = {"samples_per_second": 0.0, "data_wait_fraction": 0.0}
        last = Path(str(settings.resume))

    best_epoch = _load_the_best(trainer, model, keeping.best)
    trainer.test(model, module, verbose=False)
    if trainer.is_global_zero:
        write_metrics(model.history, folder / "metrics.csv")
        draw_predictions(model_of(model.hparams, model.state_dict()), data.test, folder / "predictions.png")
        draw_curves(model.history, best_epoch, folder / "curves.png")
        draw_confusion(model.answers, folder / "confusion.png")
        if profiler.report:
            draw(report, folder / "profile.png")
    scores = model.answers.summary()
    return report | {
        "accuracy": scores["accuracy"],
        "class_mean_accuracy": scores["class_mean_accuracy"],
        "checkpoint": str(last),
        "best_checkpoint": str(keeping.best),
        "best_epoch": best_epoch,
        "history": model.history,
        "class_accuracy": model.answers.by_class(),
        "most_confused": model.answers.most_confused(),
    }
