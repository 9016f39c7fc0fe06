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
    """Write the whole history as CSV. Lightning's CSVLogger would delete the earlier epochs when a run is resumed."""
    names = list(dict.fromkeys(["epoch", "train_loss", *(name for row in history for name in row)]))
    with atomic_file(path, overwrite=True) as partial, open(partial, "w", newline="") as file:
        writer = csv.DictWriter(file, names)
        writer.writeheader()
        writer.writerows(history)


def _outline(history: list[dict[str, Any]]) -> list[tuple[int, float | None]]:
    """Return enough of a history to tell whether two checkpoints come from the same run."""
    return [(row["epoch"], row.get("val_accuracy")) for row in history]


class Keeping(Callback):
    """Writes last.ckpt every few steps, best.ckpt after each best epoch so far, and metrics.csv after each epoch.

    Of equally good epochs the latest counts as the best, so without validation the last epoch does. Lightning's
    ModelCheckpoint is not used, because it forgets the best score when a run's folder has moved, and then overwrites
    the best checkpoint.
    """

    def __init__(self, folder: Path, every: int, resumed: str | None) -> None:
        self.last = folder / "last.ckpt"
        self.best = folder / "best.ckpt"
        self._every = every
        self._resumed = resumed
        self._to_beat = -math.inf

    def _take_over(self, resumed: Path, model: Any) -> float:
        """Give a resumed run its best.ckpt, and return the score to beat.

        That is the best.ckpt beside the resumed checkpoint if both come from one run, and otherwise the resumed one.
        """
        checkpoint = read_checkpoint(resumed)
        beside = resumed.with_name("best.ckpt")
        if beside.exists():
            best = read_checkpoint(beside)
            epochs = _outline(model.history)
            best_epochs = _outline(best.get("history", []))
            is_in_place = self.best.exists() and self.best.samefile(beside)
            epochs_agree = best_epochs[: len(epochs)] == epochs[: len(best_epochs)]
            # best.ckpt is written first, so a kill can leave it one epoch ahead.
            if best_epochs and len(best_epochs) <= len(epochs) + 1 and epochs_agree:
                if not is_in_place:
                    write_checkpoint(best, self.best)
                return float(best["history"][-1].get(model.monitored, -math.inf))
            if best_epochs and is_in_place:
                raise FileExistsError(f"{beside} is from another run than {resumed}. Move it, or pass a new --run-dir.")
        write_checkpoint(checkpoint, self.best)
        return -math.inf

    def on_fit_start(self, trainer: Trainer, model: Any) -> None:
        if self._resumed:
            score = None
            if trainer.is_global_zero:
                score = self._take_over(Path(self._resumed), model)
            self._to_beat = trainer.strategy.broadcast(score)  # type: ignore[assignment]

    def on_train_batch_end(self, trainer: Trainer, model: Any, *args: Any) -> None:
        if trainer.global_step % self._every == 0 and not trainer.is_last_batch:
            trainer.save_checkpoint(self.last)

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        row = model.end_epoch()
        score = row.get(model.monitored, -math.inf)
        if score >= self._to_beat or model.monitored not in row:
            self._to_beat = score
            trainer.save_checkpoint(self.best)
        trainer.save_checkpoint(self.last)
        figures = []
        if row["train_loss"] is not None:
            figures.append(f"loss {row['train_loss']:.3f}")
        if "val_accuracy" in row:
            figures.append(f"validation accuracy {row['val_accuracy']:.2%}")
        if "mean" in model.monitored and math.isfinite(score):
            figures.append(f"mean over the classes {score:.2%}")
        model.print(f"Epoch {row['epoch']} of {trainer.max_epochs}: {', '.join(figures)}")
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
