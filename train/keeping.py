"""What a run writes as it goes: last.ckpt, best.ckpt and metrics.csv."""

import csv
import math
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.plugins.io import TorchCheckpointIO

from emnist_io.storage.atomic import atomic_file

from .checkpoints import read_checkpoint, write_checkpoint


class CheckedIO(TorchCheckpointIO):
    """Makes Lightning write checkpoints atomically and with our version, and check them when it reads them."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, path)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)


def write_metrics(history: list[dict[str, Any]], path: Path) -> None:
    """Writes the whole history as CSV. Lightning's CSVLogger would delete the earlier epochs when a run is resumed."""
    names = list(dict.fromkeys(["epoch", "train_loss", *(name for row in history for name in row)]))
    with atomic_file(path, overwrite=True) as partial, open(partial, "w", newline="") as file:
        writer = csv.DictWriter(file, names)
        writer.writeheader()
        writer.writerows(history)


def _outline(history: list[dict[str, Any]]) -> list[tuple[int, float | None]]:
    """Enough of a history to tell whether two checkpoints come from the same run."""
    return [(row["epoch"], row.get("val_accuracy")) for row in history]


class Keeping(Callback):
    """Writes last.ckpt every few steps, best.ckpt after each best epoch so far, and metrics.csv after each epoch.

    Of equally good epochs the latest counts as the best, so without validation the last epoch does. Lightning's
    ModelCheckpoint is not used, because it forgets the best score when a run's folder has moved, and then overwrites
    the best checkpoint.
    """

    def __init__(self, folder: Path, every: int, resumed: str | None) -> None:
        self.last, self.best, self._every, self._resumed = folder / "last.ckpt", folder / "best.ckpt", every, resumed
        self._to_beat = -math.inf

    def _take_over(self, resumed: Path, model: Any) -> float:
        """Gives a resumed run its best.ckpt, and returns the score to beat.

        That is the best.ckpt beside the resumed checkpoint if both come from one run, and otherwise the resumed one.
        """
        checkpoint, beside = read_checkpoint(resumed), resumed.with_name("best.ckpt")
        if beside.exists():
            found = read_checkpoint(beside)
            ours, theirs = _outline(model.history), _outline(found.get("history", []))
            # best.ckpt is written first, so a kill can leave it one epoch ahead.
            if theirs and len(theirs) <= len(ours) + 1 and theirs[: len(ours)] == ours[: len(theirs)]:
                if not (self.best.exists() and self.best.samefile(beside)):
                    write_checkpoint(found, self.best)
                return float(found["history"][-1].get(model.monitored, -math.inf))
            if theirs and self.best.exists() and self.best.samefile(beside):
                raise FileExistsError(f"{beside} is from another run than {resumed}. Move it, or pass a new --run-dir.")
        write_checkpoint(checkpoint, self.best)
        return -math.inf

    def on_fit_start(self, trainer: Trainer, model: Any) -> None:
        if self._resumed:
            score = self._take_over(Path(self._resumed), model) if trainer.is_global_zero else None
            self._to_beat = trainer.strategy.broadcast(score)  # type: ignore[assignment]

    def on_train_batch_end(self, trainer: Trainer, model: Any, *args: Any) -> None:
        if trainer.global_step % self._every == 0 and not trainer.is_last_batch:
            trainer.save_checkpoint(self.last)

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        row = model.end_epoch()
        if (score := row.get(model.monitored, -math.inf)) >= self._to_beat or model.monitored not in row:
            self._to_beat = score
            trainer.save_checkpoint(self.best)
        trainer.save_checkpoint(self.last)
        words = [f"loss {row['train_loss']:.3f}"] if row["train_loss"] is not None else []
        words += [f"validation accuracy {row['val_accuracy']:.2%}"] if "val_accuracy" in row else []
        words += [f"mean over the classes {score:.2%}"] if "mean" in model.monitored and math.isfinite(score) else []
        model.print(f"Epoch {row['epoch']} of {trainer.max_epochs}: {', '.join(words)}")
        if trainer.is_global_zero:
            write_metrics(model.history, self.last.with_name("metrics.csv"))


class Patience(EarlyStopping):
    """Early stopping that heeds this run's ``--patience`` and not the checkpoint's.

    A run that has used up its patience trains no further when it is resumed.
    """

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        trainer.should_stop = self.wait_count >= self.patience
