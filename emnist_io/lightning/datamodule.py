"""Loaders for a Trainer."""

import os
from collections.abc import Callable
from typing import Any

from lightning.pytorch import LightningDataModule

from ..datasets.adapters.queries import transform_of, with_transform
from ..datasets.base import Transform
from ..datasets.files.evaluation_data import check_scales, with_classes_of
from ..datasets.files.open_dataset import open_as_found, open_dataset, raise_questions
from ..datasets.files.training_classes import UnlikeTraining
from ..emnist import splits
from ..emnist.download import download
from ..loading.loader import Loader
from ..loading.sampling.sampler import Order
from ..loading.sampling.torch_samplers import draw_seed
from ..transforms.engine.planning import may_normalize, normalizes, only_augments


def _open_for_evaluation(path: Any) -> Any:
    dataset = open_as_found(path)
    raise_questions(dataset, lambda question: not isinstance(question, UnlikeTraining))  # We match the classes.
    return dataset


def _opened(data: Any, transform: Transform, is_evaluated: bool = False) -> Any:
    """Return ``data`` as a dataset with this transform, or None if it is None."""
    if not isinstance(data, str | os.PathLike | list):
        dataset = data
    elif is_evaluated:
        dataset = _open_for_evaluation(data)
    else:
        dataset = open_dataset(data)
    if dataset is None or transform is None:
        return dataset
    return with_transform(dataset, transform)


class EmnistDataModule(LightningDataModule):
    """A Lightning data module that gives shuffled batches for training, and ordered batches for evaluation.

    The batches come from ``Loader``, and are delivered on the trainer's GPU if it has one. A checkpoint holds the
    training loader's position, so that a run can resume in the middle of an epoch.

    Where the classes have names, the labels of the validation and test data are renumbered to match the training
    data's. A class that the training data lacks is an error, and so are images on another scale.

    Args:
        data: The training data: a dataset, a path or a list of paths for ``open_dataset``, or the name of an EMNIST
            split to download, such as ``"balanced"``.
        test_data: A dataset, a path or a list of paths, for testing and predicting. If ``data`` names a split, the
            default is that split's test set.
        val_data: A dataset, a path or a list of paths, for validating. Without it there is no validation.
        transform: The transform for the training data, in the place of the dataset's own. The dataset that you pass is
            not changed.
        eval_transform: The transform for validating, testing and predicting, in the place of those datasets' own. A
            ``Normalize`` belongs in both transforms, and it is an error if only training has it.
        batch_size: The number of samples in a batch, on each rank. A ``batch_sampler`` overrides it for training.
        **options: Further arguments for ``Loader``. ``shuffle``, ``sampler``, ``batch_sampler``, ``drop_last`` and
            ``batch_transform`` apply to training alone.

    Attributes:
        train_data: The training dataset with its transform. It is ``None`` until Lightning has called ``setup``.
        val_data: The validation dataset after ``setup``, or ``None`` if no ``val_data`` was given.
        test_data: The test dataset after ``setup``, or ``None`` if there is none.
        batch_size: The batch size for the loaders that are made from now on.
    """

    def __init__(
        self,
        data: Any,
        test_data: Any = None,
        *,
        val_data: Any = None,
        transform: Transform = None,
        eval_transform: Transform = None,
        batch_size: int = 128,
        **options: Any,
    ) -> None:
        super().__init__()
        self.batch_size = batch_size
        self._data = data
        self._val_data = val_data
        self._test_data = test_data
        self._options = options
        self._transform = transform
        self._eval_transform = eval_transform
        self.train_data: Any = None
        self.val_data: Any = None
        self.test_data: Any = None
        self._make_loader: Callable[..., Any] = Loader
        if test_data is not None or val_data is not None or splits.names_a_split(data):
            self._check_transforms()

    def _check_transforms(self) -> None:
        """Refuse transforms that would give evaluation other images than training.

        A model that is trained on normalized images and evaluated on plain ones fails, and nothing says why.
        """
        transform = self._transform
        if transform is None and normalizes(transform_of(self._data)):
            transform = transform_of(self._data)
        self._check_training_transform("batch_transform", self._options.get("batch_transform"))
        self._check_training_transform("transform", transform or None)  # An empty one counts as none.

    def _evaluation_transforms(self) -> list[Any]:
        """Return the transform of each evaluation dataset, with None for one that has no transform."""
        if self._eval_transform is not None:
            return [self._eval_transform]
        return [transform_of(data) for data in (self._val_data, self._test_data) if data is not None] or [None]

    def _check_training_transform(self, name: str, transform: Any) -> None:
        evaluation_transforms = self._evaluation_transforms()
        evaluation_may_normalize = all(map(may_normalize, evaluation_transforms))
        if normalizes(transform) and not evaluation_may_normalize:
            raise ValueError(
                f"{name} applies to training alone, and normalizes. Put the Normalize in eval_transform too."
            )
        if transform is None or self._eval_transform is not None:
            return
        if may_normalize(transform):
            is_matched = evaluation_may_normalize
        else:
            is_matched = None not in evaluation_transforms
        if not is_matched and not only_augments(transform):
            raise ValueError(
                f"{name} applies to training alone, so validation and testing would get other images. If it "
                "normalizes or resizes, pass that part as eval_transform too. "
                "If not, pass eval_transform=Compose([])."
            )

    def setup(self, stage: str) -> None:
        if self.train_data is not None:
            return
        data = self._data
        test_data = self._test_data
        if splits.names_a_split(data):
            data, downloaded_test_data = download(data)
            if test_data is None:
                test_data = downloaded_test_data
        training = _opened(data, self._transform)
        validation = _opened(self._val_data, self._eval_transform, is_evaluated=True)
        testing = _opened(test_data, self._eval_transform, is_evaluated=True)
        check_scales(training, validation)
        check_scales(training, testing)
        validation = with_classes_of(training, validation)
        testing = with_classes_of(training, testing)
        self.train_data = training
        self.val_data = validation
        self.test_data = testing

    def _loader(self, dataset: Any, **options: Any) -> Any:
        # A batch_sampler makes the batches itself, and torch allows no batch_size but 1 beside it.
        size = self.batch_size if options.get("batch_sampler") is None else 1
        # By keyword: Lightning cannot rebuild, for predicting, a loader that got batch_size by position.
        return self._make_loader(dataset, batch_size=size, **options)

    def _options_on_device(self) -> dict[str, Any]:
        device = None
        if self.trainer and self.trainer.strategy.root_device.type == "cuda":
            device = self.trainer.strategy.root_device
        return {"device": device, **self._options}

    def train_dataloader(self) -> Any:
        shuffle = self._options.get("sampler") is None and self._options.get("batch_sampler") is None
        options = {"shuffle": shuffle, **self._options_on_device()}
        if options["shuffle"] and options.get("distributed") is None:
            options["distributed"] = True
        loader = self._loader(self.train_data, **options)
        if options.get("distributed") and options.get("seed") is None and isinstance(loader.sampler, Order):
            loader.sampler.seed = self._common_seed()  # Unlike seed=, this gives way to a checkpoint's.
        return loader

    def _common_seed(self) -> int:
        """Return one seed for all ranks. Rank 0 takes it from torch's RNG, so runs differ unless seeded alike."""
        seed = draw_seed(self._options.get("generator"))
        if self.trainer:
            return self.trainer.strategy.broadcast(seed)
        return seed

    def _evaluation_loader(self, dataset: Any) -> Any:
        training_only = {
            "shuffle": False,
            "drop_last": False,
            "batch_transform": None,
            "sampler": None,
            "batch_sampler": None,
        }
        return self._loader(dataset, **{"distributed": True, **self._options_on_device(), **training_only})

    def val_dataloader(self) -> Any:
        if self.val_data is None:
            return []
        return self._evaluation_loader(self.val_data)

    def test_dataloader(self) -> Any:
        if self.test_data is None:
            raise ValueError("Testing and predicting need EmnistDataModule(data, test_data).")
        return self._evaluation_loader(self.test_data)

    def predict_dataloader(self) -> Any:
        return self.test_dataloader()


def use_loader(module: EmnistDataModule, make_loader: Callable[..., Any]) -> None:
    """Have the module call ``make_loader`` in the place of ``Loader``, as ``python -m train --loader`` needs."""
    module._make_loader = make_loader
