"""From the flags to opened datasets: the demo set, a download, a conversion, the parts that are held out."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch

from emnist_io import DataError, convert, open_dataset
from emnist_io.base import resources
from emnist_io.cli import inputs
from emnist_io.cli.loaders import our_shards
from emnist_io.datasets.adapters.queries import schema_of
from emnist_io.datasets.files.evaluation_data import check_scales, with_classes_of
from emnist_io.datasets.files.images import ImageDataset
from emnist_io.datasets.files.open_dataset import open_as_found, open_questions, raise_questions
from emnist_io.emnist import splits
from emnist_io.emnist.demo import demo_files
from emnist_io.emnist.download import download
from emnist_io.loading.sampling import order
from emnist_io.schema.choices import NoLabels, UnknownScale
from emnist_io.schema.schema import are_numbers
from emnist_io.storage.atomic import atomic_file, one_at_a_time
from emnist_io.storage.paths import absolute, exists, expand, isdir, isfile

from .held_out import Division
from .settings import Settings
from .split_column import parts_of
from .transforms import check_augmentation, for_testing

_NAMES = {"test": "Test", "val": "Validation"}
_SUFFIXES = {"csv": ".csv", "hdf5": ".h5", "files": "", "tar": ""}

_PARTS = ".parts.npy"  # beside a converted copy, which has no split column

Say = Callable[[str], None]


@dataclass
class Data:
    """The datasets of one run. ``train`` is ``whole``, or a ``Subset`` of it without the samples that are held out."""

    train: Any
    test: Any
    whole: ImageDataset  # all that --data names
    classes: list[str]
    conversion_seconds: float
    val: Any = None

    @property
    def training_labels(self) -> torch.Tensor:
        if self.train is self.whole:
            return self.whole.targets
        return self.whole.targets[self.train.indices]


_WORDS = {"test": ("test", "t10k"), "val": ("val", "valid", "validation")}  # for "train" in a file's name


def _beside(path: str, part: str = "test") -> str | None:
    """Return the existing file or folder that is named like ``path``, but with a word for ``part`` for "train"."""
    folder, name = os.path.split(absolute(path))
    before, train, after = name.rpartition("train")
    if not train:
        return None
    candidates = (os.path.join(folder, before + word + after) for word in _WORDS[part])
    return next(filter(exists, candidates), None)


def _locate(settings: Settings, say: Say) -> tuple[str, str | None]:
    """Return the paths of the training and the test data, after making or downloading them if need be."""
    if settings.data is None:
        say("No --data, so this runs on a SYNTHETIC demo set drawn from fonts. It is not EMNIST.")
        say("For real EMNIST: python -m train --data balanced (from Kaggle), or --data YOUR_FILE.")
        train, test = demo_files()
    elif splits.names_a_split(settings.data):
        train, test = download(settings.data)
    else:
        return settings.data, settings.test_data or _beside(settings.data)
    return str(train), settings.test_data or str(test)


def _of_part(name: str | None, part: str) -> str | None:
    """Return what the name of an array in the training data would be for the "test" or the "val" data."""
    if not name:
        return name
    return name.replace("train", part).replace("Train", part.capitalize())


def _names_in(path: str) -> set[str]:
    return {os.path.basename(name) for name in open_dataset(path, fields="__key__", cache="none")[:]}


def _labels_of(settings: Settings, path: str, test_path: str, part: str) -> str | None:
    """Return the ``labels=`` for the "test" or the "val" data: its own flag, or else what follows from ``--labels``.

    The training data's table of labels serves only if it names its samples, and the two datasets share no name.
    """
    if given := getattr(settings, f"{part}_labels"):
        return given
    if not settings.labels or not isfile(settings.labels):
        return _of_part(settings.labels, part)
    folder, name = os.path.split(absolute(settings.labels))
    if beside := _beside(settings.labels, part):
        return beside
    other_folder = _beside(folder, part)
    if other_folder and isfile(os.path.join(other_folder, name)):
        return os.path.join(other_folder, name)
    has_names = inputs.may_name_samples(settings.labels) and isdir(path) and isdir(test_path)
    if has_names and _names_in(path).isdisjoint(_names_in(test_path)):
        return settings.labels
    return None


def _options(paths: list[str], settings: Settings, images: str | None, labels: str | None) -> dict[str, Any]:
    given = {
        "label": settings.label,
        "images": images,
        "labels": labels,
        "shape": settings.shape,
        "pixels": settings.pixels,
        "mode": settings.mode,
        "encoding": settings.text_encoding,
    }
    return inputs.options_for(paths, given)


def _checked(path: Any, **options: Any) -> ImageDataset:
    """Open a dataset, and raise if its scale is unknown.

    Labels are checked later, as only some tasks need them, and the classes are matched later too.
    """
    dataset = open_as_found(path, **options)
    raise_questions(dataset, lambda question: isinstance(question, UnknownScale))
    return dataset


class _Opened(NamedTuple):
    dataset: ImageDataset
    parts: np.ndarray  # each sample's "train", "val" or "test"
    conversion_seconds: float


def _is_readable_as(paths: list[str], format: str, loader: str) -> bool:
    return inputs.is_stored_as(paths, format) and (loader != "webdataset" or bool(our_shards(paths[0])))


def _open(paths: list[str], settings: Settings, options: dict[str, Any], column: str | None, say: Say) -> _Opened:
    """Open the data, or a cached copy in the format that the flags ask for. ``column`` is as ``--split-column``."""
    wanted = "tar" if settings.loader == "webdataset" else settings.format
    if wanted is None or _is_readable_as(paths, wanted, settings.loader):
        dataset = _checked(paths, cache=settings.cache, **options)
        return _Opened(dataset, parts_of(dataset, paths, options, column), 0.0)
    described = inputs.identity_of_files(paths, options), paths, options, column, wanted
    folder = resources.cache_folder("converted", hashlib.sha256(repr(described).encode()).hexdigest()[:20])
    seconds = 0.0
    with one_at_a_time(folder):
        dest = next(folder.glob("[!.]*"), None)
        if dest is None:
            start = perf_counter()
            source = _checked(paths, **options)
            with atomic_file(folder / _PARTS, overwrite=True) as partial, open(partial, "wb") as file:
                np.save(file, parts_of(source, paths, options, column))
            # CSV can say that it is EMNIST only through its name.
            schema = schema_of(source)
            name = "data"
            if schema.split and schema.images.dtype == "uint8":
                name = f"emnist-{schema.split}-train"
            dest = convert(source, folder / (name + _SUFFIXES[wanted]), format=wanted)
            seconds = perf_counter() - start
            say(f"Converted {paths[0]} to {wanted} in {seconds:.1f} s. Later runs reuse {dest}")
    return _Opened(_checked(dest, cache=settings.cache), np.load(folder / _PARTS), seconds)


def _sized(dataset: ImageDataset, path: str, settings: Settings) -> ImageDataset:
    """With ``--image-size``, give the dataset the transform for testing. The data module replaces it for training."""
    if settings.image_size:
        return dataset.with_transform(for_testing(settings.image_size))
    if not schema_of(dataset).images.shape:
        raise ValueError(f"{path} has images of several sizes. Pass --image-size N, such as 224.")
    return dataset


def _check_labels(dataset: ImageDataset, path: str, flag: str) -> None:
    if dataset.targets.min() < 0:
        raise ValueError(
            f"{path} has samples with no label, and --task ocr needs them. Pass {flag}, or try --task read. "
            + " ".join(str(question) for question in open_questions(dataset) if isinstance(question, NoLabels))
        )


def _open_part(
    path: str, test_path: str, part: str, settings: Settings, options: dict[str, Any], say: Say
) -> tuple[ImageDataset | None, float]:
    """Open the "test" or the "val" data, and return it with the seconds that converting it took.

    ``options`` are those of the training data. The dataset is None if no flag named it, and the labels that were
    guessed for it do not fit.
    """
    labels = _labels_of(settings, path, test_path, part)
    paths = expand(test_path)
    part_options = _options(paths, settings, _of_part(settings.images, part), labels)
    if settings.format == "csv" and not inputs.is_stored_as(expand(path), "csv"):
        # CSV keeps no names, so the classes must be matched before it is written.
        classes = open_dataset(path, cache="none", **options).classes
        if not are_numbers(classes):
            part_options["classes"] = classes
    try:
        dataset, _, seconds = _open(paths, settings, part_options, "none", say)
        return dataset, seconds
    except DataError as error:
        if not labels or getattr(settings, f"{part}_labels"):
            raise
        if getattr(settings, f"{part}_data"):
            raise DataError(f"{error} The labels of --{part}-data can be named with --{part}-labels.") from None
        say(f"{test_path} is not tested on, as it does not open with the labels {labels}: {error}")
        return None, 0.0


def _matched(
    tested: ImageDataset, test_path: str, part: str, whole: ImageDataset, path: str, settings: Settings
) -> Any:
    """Return the "test" or the "val" data, with the size, the scale and the classes of the training data."""
    _check_labels(tested, test_path, f"--{part}-labels")
    tested = _sized(tested, test_path, settings)
    shape = tested[0][0].shape
    if shape != whole[0][0].shape:
        raise ValueError(f"{test_path} has images of {tuple(shape)}, unlike {path}.")
    check_scales(whole, tested)
    matched = with_classes_of(whole, tested)
    assert matched is not None
    if any(trained != name for trained, name in zip(whole.classes, matched.classes, strict=False)):
        hint = "Only one of them has names for its classes."
        if "csv" in (schema_of(whole).format, schema_of(matched).format):
            hint += " CSV keeps EMNIST's classes only under a name such as emnist-balanced-test.csv."
        raise ValueError(f"{test_path} has other classes than {path}, so an accuracy would mean nothing. {hint}")
    return matched


class _Dividing:
    """Finds the test and the validation data: in other files, by a column, or else among the training data."""

    def __init__(self, data: Data, parts: np.ndarray, path: str, settings: Settings, options: Any, say: Say) -> None:
        self._data = data
        self._parts = parts
        self._path = path
        self._settings = settings
        self._options = options
        self._say = say
        self.division = Division(data.whole, path, settings.copies)
        self.division.set_aside(np.flatnonzero(parts != "train"))
        # These come first, so that test data in other files is compared with them.
        self._marked_for_validation = None
        if not settings.val_data:
            self._marked_for_validation = self._by_column("val")

    def _from_files(self, path: str, part: str) -> Any:
        """Open a part that lies in other files.

        Return None for test data that no flag named, and that has no labels, as a Kaggle competition's test.csv.
        """
        data = self._data
        dataset, seconds = _open_part(self._path, path, part, self._settings, self._options, self._say)
        data.conversion_seconds += seconds
        if dataset is None or not (getattr(self._settings, f"{part}_data") or schema_of(dataset).labeled):
            return None
        matched = _matched(dataset, path, part, data.whole, self._path, self._settings)
        data.classes = max(data.classes, matched.classes, key=len)
        apart = self.division.keep_apart(matched, path, _NAMES[part].lower())
        self._say(f"{_NAMES[part]}: {len(apart):,} images from {path}")
        return apart

    def _by_column(self, part: str) -> Any:
        rows = np.flatnonzero(self._parts == part)
        if not len(rows):
            return None
        held = self.division.hold_out(rows, _NAMES[part].lower())
        self._say(f"{_NAMES[part]}: {len(held):,} of those, as their column says")
        return held

    def test_data(self, path: str | None) -> Any:
        dataset = None
        if path:
            dataset = self._from_files(path, "test")
        if not dataset:
            dataset = self._by_column("test")
        if dataset:
            return dataset
        if len(self.division.rows) < 2:
            raise ValueError(f"{self._path} has one sample, which cannot be both trained and tested on.")
        held = self.division.hold_out_some(max(1, len(self.division.rows) // 10), 0, "test")
        self._say(f"Test: {len(held):,} of those, held out, as there is no --test-data")
        return held

    def val_data(self) -> Any:
        settings = self._settings
        dataset = self._marked_for_validation
        if settings.val_data:
            dataset = self._from_files(settings.val_data, "val")
        if dataset:
            return dataset
        if count := int(len(self.division.rows) * settings.val_fraction):
            held = self.division.hold_out_some(count, order.derive_seed(settings.seed, "validation"), "validation")
            self._say(f"Validation: {len(held):,} training images, held out, as there is no --val-data")
            return held
        if settings.patience:
            raise ValueError("--patience needs validation. Pass --val-data, or a larger --val-fraction.")
        self._say("Validation: none, so the last epoch counts as the best")
        return None


def prepare(settings: Settings, say: Say) -> Data:
    """Open the data that the settings name, and for --task ocr divide it into training, validation and test data."""
    path, test_path = _locate(settings, say)
    paths = expand(path)
    options = _options(paths, settings, settings.images, settings.labels)
    column = settings.split_column if settings.task == "ocr" else "none"
    whole, parts, seconds = _open(paths, settings, options, column, say)
    shape = " x ".join(map(str, schema_of(whole).images.shape)) or "several sizes"
    whole = _sized(whole, path, settings)
    say(f"Data: {len(whole):,} images of {shape} ({schema_of(whole).format}) from {path}")
    if settings.task != "ocr":
        return Data(whole, None, whole, [], seconds)
    _check_labels(whole, path, "--labels")
    if len(whole) > 1 and len(whole.targets.unique()) < 2:
        only = whole.classes[int(whole.targets[0])]
        raise ValueError(f"Every sample of {path} has the class {only!r}, so there is nothing to learn. Pass --labels.")
    check_augmentation(settings, whole)
    data = Data(whole, None, whole, whole.classes, seconds)
    dividing = _Dividing(data, parts, path, settings, options, say)
    data.test = dividing.test_data(test_path)
    data.val = dividing.val_data()
    data.train = dividing.division.training
    if data.train is not whole:
        say(f"Training: {len(data.train):,} images, none of which is a copy of one that is held out")
    return data
