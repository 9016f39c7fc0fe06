"""The Lightning module."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch.nn import functional
from torchmetrics import CatMetric, MeanMetric

from .models import network
from .scores import Answers


class Classifier(LightningModule):
    """Trains and scores the network that the settings name.

    ``history`` has a row of figures for each finished epoch, and is kept in checkpoints. ``answers`` has the result for
    each sample of the latest validation or test.
    """

    def __init__(self, shape: list[int], classes: list[str], settings: dict[str, Any]) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.network = network(settings, shape, len(classes))
        self.history: list[dict[str, Any]] = []
        self.register_buffer("offsets", torch.zeros(len(classes)), persistent=False)
        # Looking for NaN would make the host wait for a GPU in each step.
        self._loss = MeanMetric("disable")
        self._evaluated = CatMetric("disable")
        self._validated: dict[str, float] = {}

    @property
    def monitored(self) -> str:
        """The figure by which the best epoch is chosen."""
        if self.hparams["settings"]["balance"]:
            return "val_class_mean_accuracy"
        return "val_accuracy"

    def balance(self, labels: torch.Tensor) -> None:
        """Make the network learn as if all classes among these training labels were equally common.

        Each class's log frequency is added to its score in the loss, so the network need not learn the frequencies.
        """
        offsets = self.get_buffer("offsets")
        counts = labels.bincount(minlength=len(offsets))
        offsets.copy_((counts.clamp(min=1) / len(labels)).log())
        offsets[counts == 0] = 0  # A class with no sample must never win.

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(images)

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        images = batch[0]
        labels = batch[1]
        loss = functional.cross_entropy(self(images) + self.offsets, labels)
        self._loss.update(loss.detach(), torch.full_like(loss, len(labels)))
        if self.trainer.loggers:
            self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
        images = batch[0]
        labels = batch[1]
        scores = self(images).float()
        losses = functional.cross_entropy(scores + self.offsets, labels, reduction="none")
        self._evaluated.update(torch.stack([labels, scores.argmax(1), losses], 1))

    test_step = validation_step

    def on_test_epoch_end(self) -> None:
        # The answers themselves are gathered, not their means, so the result is the same on any number of ranks.
        labels, guesses, losses = self._evaluated.compute().reshape(-1, 3).double().cpu().numpy().T
        self.answers = Answers(labels.astype(np.int64), guesses.astype(np.int64), losses, self.hparams["classes"])
        self._evaluated.reset()

    def on_validation_epoch_end(self) -> None:
        self.on_test_epoch_end()
        self._validated = {f"val_{name}": value for name, value in self.answers.summary().items()}
        self.log_dict(self._validated)

    def end_epoch(self) -> dict[str, Any]:
        """Add the epoch's row to the history, and return it."""
        loss = float(self._loss.compute()) if self._loss.update_called else None
        self.history.append({"epoch": self.current_epoch + 1, "train_loss": loss} | self._validated)
        self._loss.reset()
        return self.history[-1]

    def configure_optimizers(self) -> Any:
        rate = self.hparams["settings"]["learning_rate"]
        optimizer = torch.optim.AdamW(self.parameters(), rate, weight_decay=0.05, fused=True)
        steps = max(10, int(self.trainer.estimated_stepping_batches))
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps, pct_start=0.25)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.history

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint.get("history", [])
        for schedule in checkpoint["lr_schedulers"]:  # Keep this run's length, which --epochs may have raised.
            del schedule["total_steps"], schedule["_schedule_phases"]
