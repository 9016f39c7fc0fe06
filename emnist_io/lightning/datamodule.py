"""Loaders for a Trainer."""

import os
from collections.abc import Callable
from typing import Any

from lightning.pytorch import LightningDataModule

from ..datasets.images import open_dataset
from ..emnist import splits
from ..emnist.download import download
from ..loading.loader import Loader


def _opened(data: Any) -> Any:
    return open_dataset(data) if isinstance(data, str | os.PathLike | list) else data


class EmnistDataModule(LightningDataModule):
    """Shuffled training batches and ordered test batches, delivered on the trainer's GPU.

    Args:
        data: A dataset, what ``open_dataset`` takes, or the name of an EMNIST split to download.
        test_data: Likewise, for validating, testing and predicting. A split brings its own.
        batch_size: On each rank.
        **options: For ``Loader``. The order, ``drop_last`` and ``batch_transform`` apply to training alone.
    """

    def __init__(self, data: Any, test_data: Any = None, *, batch_size: int = 128, **options: Any) -> None:
        super().__init__()
        self.batch_size = batch_size
        self._data, self._test_data, self._options = data, test_data, options
        self.train_data: Any = None
        self.test_data: Any = None
        self._make_loader: Callable[..., Any] = Loader
        self._train_loader: Any = None
        self._saved: dict[str, Any] | None = None

    def setup(self, stage: str) -> None:
        if self.train_data is not None:
            return
        data, test_data = self._data, self._test_data
        if isinstance(data, str) and data in splits.SPLITS and not os.path.exists(data):
            data, downloaded = download(data)
            test_data = downloaded if test_data is None else test_data
        self.train_data, self.test_data = _opened(data), _opened(test_data)

    def _loader(self, dataset: Any, **options: Any) -> Any:
        # By keyword: Lightning cannot rebuild, for predicting, a loader that got batch_size by position.
        return self._make_loader(dataset, batch_size=self.batch_size, **options)

    def _options_on_device(self) -> dict[str, Any]:
        device = self.trainer.strategy.root_device if self.trainer else None
        return {"device": device if device is not None and device.type == "cuda" else None, **self._options}

    def train_dataloader(self) -> Any:
        shuffle = self._options.get("sampler") is None and self._options.get("batch_sampler") is None
        self._train_loader = self._loader(self.train_data, **{"shuffle": shuffle, **self._options_on_device()})
        if self._saved is not None and hasattr(self._train_loader, "load_state_dict"):
            self._train_loader.load_state_dict(self._saved)
        self._saved = None
        return self._train_loader

    def val_dataloader(self) -> Any:
        if self.test_data is None:
            return []
        training_only = {
            "shuffle": False,
            "drop_last": False,
            "batch_transform": None,
            "sampler": None,
            "batch_sampler": None,
        }
        return self._loader(self.test_data, **self._options_on_device() | training_only)

    def test_dataloader(self) -> Any:
        if self.test_data is None:
            raise ValueError("Testing and predicting need EmnistDataModule(data, test_data).")
        return self.val_dataloader()

    def predict_dataloader(self) -> Any:
        return self.test_dataloader()

    # Lightning saves the loader's state too, but drops it if the model reads estimated_stepping_batches, as
    # OneCycleLR needs: that makes the loader before the checkpoint's loop state is there. Ours comes earlier.
    def state_dict(self) -> dict[str, Any]:
        return {"loader": self._train_loader.state_dict()} if hasattr(self._train_loader, "state_dict") else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict.get("loader")


def use_loader(module: EmnistDataModule, make_loader: Callable[..., Any]) -> None:
    """Have the module call ``make_loader`` in the place of ``Loader``, as ``python -m train --loader`` needs."""
    module._make_loader = make_loader
