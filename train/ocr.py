"""Train and test a classifier under Lightning."""

import os
import sys
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch.nn import functional

from emnist_io.cli.charts import contact_sheet, write_png
from emnist_io.cli.loaders import make_loader
from emnist_io.lightning import EmnistDataModule, ThroughputProfiler
from emnist_io.lightning.datamodule import use_loader

from .checkpoints import read_checkpoint, write_checkpoint
from .data import Data, Say
from .models import network
from .settings import PATHS, Settings
from .steps import for_training


class Classifier(LightningModule):
    def __init__(self, shape: list[int], classes: list[str], settings: dict[str, Any]) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = network(settings["model"], shape, len(classes))
        self.accuracy = float("nan")

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        return functional.cross_entropy(self.network(batch[0]), batch[1])

    def on_validation_epoch_start(self) -> None:
        self._counts = torch.zeros(2, dtype=torch.int64, device=self.device)

    def validation_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
        self._counts[0] += (self.network(batch[0]).argmax(1) == batch[1]).sum()
        self._counts[1] += len(batch[1])

    def on_validation_epoch_end(self) -> None:
        # Counts, not a mean of means, so that the result is the same on any number of ranks.
        right, seen = self.trainer.strategy.reduce(self._counts, reduce_op="sum").tolist()
        self.accuracy = right / seen
        if self.trainer.state.fn == "fit":
            self.print(f"Epoch {self.current_epoch + 1} of {self.trainer.max_epochs}: accuracy {self.accuracy:.2%}")

    def configure_optimizers(self) -> Any:
        rate = self.hparams["settings"]["learning_rate"]
        optimizer = torch.optim.AdamW(self.parameters(), rate, weight_decay=0.05, fused=True)
        steps = max(10, int(self.trainer.estimated_stepping_batches))
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps, pct_start=0.25)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for schedule in checkpoint["lr_schedulers"]:  # Keep this run's length, which --epochs may have raised.
            del schedule["total_steps"], schedule["_schedule_phases"]


class _DataModule(EmnistDataModule):
    def __init__(self, data: Data, settings: Settings, shape: list[int]) -> None:
        options: Any = {"batch_size": settings.batch_size, "seed": settings.seed, "num_workers": settings.workers}
        super().__init__(
            data.train, data.test, transform=for_training(settings, shape), shuffle=settings.order, **options
        )
        self._kind = settings.loader
        use_loader(self, self._chosen_loader)

    def _chosen_loader(self, dataset: Any, **options: Any) -> Any:
        loader = make_loader(self._kind, dataset, **options)
        if self._kind == "dali" and options["shuffle"] and self.trainer and self.trainer.is_global_zero:
            print(loader.backend)
        return loader


class _CheckedIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, path)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)


class _KeepLast(Callback):
    def __init__(self, path: Path, every: int) -> None:
        self._path, self._every = path, every

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any) -> None:
        if trainer.global_step % self._every == 0 and not trainer.is_last_batch:
            trainer.save_checkpoint(self._path)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.save_checkpoint(self._path)


def _draw_predictions(model: Classifier, data: Data, path: Path) -> None:
    chosen = torch.linspace(0, len(data.test) - 1, min(48, len(data.test))).long().tolist()
    images, labels = zip(*(data.test[index] for index in chosen), strict=True)
    with torch.no_grad():
        guesses = model.network.cpu().eval()(torch.stack(images)).argmax(1).tolist()
    pairs = [(data.classes[guess], data.classes[label]) for guess, label in zip(guesses, labels, strict=True)]
    captions = [guess if guess == label else f"{guess} ({label})" for guess, label in pairs]
    title = "Predictions on test images. Wrong ones are red, with the label in brackets."
    write_png(contact_sheet(torch.stack(images), captions, title, [guess != label for guess, label in pairs]), path)


def _is_a_path(name: str, value: str) -> bool:
    """A flag for labels may also be a name in the data, such as "labels", which a folder may share."""
    return os.path.isfile(value) if name.endswith("labels") else os.path.exists(value)


def train_ocr(data: Data, settings: Settings, folder: Path, say: Say) -> dict[str, Any]:
    seed_everything(settings.seed, verbose=False)
    paths = {name: getattr(settings, name) for name in PATHS}
    kept = settings.to_keep() | {name: os.path.abspath(p) for name, p in paths.items() if p and _is_a_path(name, p)}
    shape = list(data.whole[0][0].shape)
    model = Classifier(shape, data.classes, kept)
    profiler, checkpoint, bar = ThroughputProfiler(verbose=False), folder / "last.ckpt", sys.stdout.isatty()
    trainer = Trainer(
        max_epochs=settings.passes,
        devices=settings.devices,
        num_nodes=settings.nodes,
        callbacks=[profiler, _KeepLast(checkpoint, settings.checkpoint_every), *[TQDMProgressBar(10)] * bar],
        plugins=[_CheckedIO()],
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=bar,
        num_sanity_val_steps=0,
        use_distributed_sampler=False,  # Every loader here splits the samples itself.
    )
    module = _DataModule(data, settings, shape)
    say(f"If this is interrupted, go on with: python -m train --resume {checkpoint}")
    trainer.fit(model, module, ckpt_path=settings.resume)
    report = dict(profiler.report)
    if not report:
        say(f"{settings.resume} has no steps left, so it is only tested. Raise --epochs to train on.")
        trainer.validate(model, module, verbose=False)
        report = {"samples_per_second": 0.0, "data_wait_fraction": 0.0}
        checkpoint = Path(str(settings.resume))
    if trainer.is_global_zero:
        _draw_predictions(model, data, folder / "predictions.png")
    return report | {"accuracy": model.accuracy, "checkpoint": str(checkpoint)}
