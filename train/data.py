"""From the flags to opened datasets: the demo set, a download, a conversion, the parts that are held out."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from emnist_io import DataError, convert, open_dataset
from emnist_io.base import resources
from emnist_io.cli.loaders import our_shards
from emnist_io.datasets.images import ImageDataset, open_as_found
from emnist_io.datasets.inspecting import schema_of
from emnist_io.datasets.pairing import check_scales, with_classes_of
from emnist_io.emnist import splits
from emnist_io.emnist.demo import demo_files
from emnist_io.emnist.download import download
from emnist_io.formats.registry import common_format
from emnist_io.loading import order
from emnist_io.schema import outside
from emnist_io.schema.arrays import idx
from emnist_io.schema.classes import are_numbers
from emnist_io.schema.readers import arguments_of
from emnist_io.storage.atomic import one_at_a_time
from emnist_io.storage.files import identity
from emnist_io.storage.paths import absolute, exists, expand, isdir, isfile

from .settings import Settings
from .steps import check_augmentation, for_testing

_SUFFIXES = {"csv": ".csv", "hdf5": ".h5", "files": "", "tar": ""}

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
        return self.whole.targets if self.train is self.whole else self.whole.targets[self.train.indices]


_WORDS = {"test": ("test", "t10k"), "val": ("val", "valid", "validation")}  # for "train" in a file's name


def _beside(path: str, part: str = "test") -> str | None:
    """The existing file or folder that is named like ``path``, but with a word for ``part`` in the place of "train"."""
    folder, name = os.path.split(absolute(path))
    found = (os.path.join(folder, word.join(name.rsplit("train", 1))) for word in _WORDS[part])
    return next(filter(exists, found), None) if "train" in name else None


def _locate(settings: Settings, say: Say) -> tuple[str, str | None]:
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
    """What the name of an array in the training data would be for the "test" or the "val" data."""
    return name and name.replace("train", part).replace("Train", part.capitalize())


def _names_in(path: str) -> set[str]:
    return {os.path.basename(name) for name in open_dataset(path, fields="__key__", cache="none")[:]}


def _labels_of(settings: Settings, path: str, test_path: str, part: str) -> str | None:
    """The ``labels=`` for the "test" or the "val" data: its own flag, or else what follows from ``--labels``.

    The training data's table of labels serves only if it names its samples, and the two datasets share no name.
    """
    if (given := getattr(settings, f"{part}_labels")) or not settings.labels or not isfile(settings.labels):
        return given or _of_part(settings.labels, part)
    folder, name = os.path.split(absolute(settings.labels))
    if beside := _beside(settings.labels, part):
        return beside
    if (other := _beside(folder, part)) and isfile(os.path.join(other, name)):
        return os.path.join(other, name)
    has_names = outside.is_text_table(settings.labels) and isdir(path) and isdir(test_path)
    return settings.labels if has_names and _names_in(path).isdisjoint(_names_in(test_path)) else None


def _options(paths: list[str], settings: Settings, images: str | None, labels: str | None) -> dict[str, Any]:
    given = {
        "label": settings.label,
        "images": images,
        "labels": labels,
        "shape": settings.shape,
        "pixels": settings.pixels,
        "mode": settings.mode,
    }
    unused = {"label", "images"} - {
        *arguments_of(common_format(paths)),
        *["label"] * outside.is_file_or_array(labels),
    }
    return {name: value for name, value in given.items() if value is not None and name not in unused}


def _checked(path: Any, **options: Any) -> ImageDataset:
    """Labels are checked later, as only some tasks need them, and the classes are matched later too."""
    dataset = open_as_found(path, **options)
    if problem := schema_of(dataset).unknown_scale:
        raise DataError(problem)
    return dataset


def _open(paths: list[str], settings: Settings, options: dict[str, Any], say: Say) -> tuple[ImageDataset, float]:
    """The dataset, and the seconds that converting it took."""
    found, path = common_format(paths), paths[0]
    wanted = "tar" if settings.loader == "webdataset" else settings.format
    if wanted is None or (wanted == found and (settings.loader != "webdataset" or our_shards(paths[0]))):
        return _checked(paths, cache=settings.cache, **options), 0.0
    sources = paths + [beside for each in paths if found == "idx" and (beside := idx.labels_beside(each))]
    sources += [options["labels"]] if outside.is_file_or_array(options.get("labels")) else []
    key = hashlib.sha256(repr((identity(sources), paths, options, wanted)).encode()).hexdigest()[:20]
    folder, seconds = resources.cache_folder("converted", key), 0.0
    with one_at_a_time(folder):
        dest = next(folder.glob("[!.]*"), None)
        if dest is None:
            start, source = perf_counter(), _checked(paths, **options)
            # CSV can say that it is EMNIST only through its name.
            schema = schema_of(source)
            name = f"emnist-{schema.split}-train" if schema.split and schema.images.dtype == "uint8" else "data"
            dest = convert(source, folder / (name + _SUFFIXES[wanted]), format=wanted)
            seconds = perf_counter() - start
            say(f"Converted {path} to {wanted} in {seconds:.1f} s. Later runs reuse {dest}")
    return _checked(dest, cache=settings.cache), seconds


def _sized(dataset: ImageDataset, path: str, settings: Settings) -> ImageDataset:
    """With ``--image-size``, gives the dataset the transform for testing. The data module replaces it for training."""
    if settings.image_size:
        return dataset.with_transform(for_testing(settings.image_size))
    if not schema_of(dataset).images.shape:
        raise ValueError(f"{path} has images of several sizes. Pass --image-size N, such as 224.")
    return dataset


def _check_labels(dataset: ImageDataset, path: str, flag: str) -> None:
    if dataset.targets.min() < 0:
        raise ValueError(
            f"{path} has samples with no label, and --task ocr needs them. Pass {flag}, or try --task read. "
            + schema_of(dataset).no_labels
        )


def _open_part(
    path: str, test_path: str, part: str, settings: Settings, options: dict[str, Any], say: Say
) -> tuple[ImageDataset | None, float]:
    """Opens the "test" or the "val" data, and returns it with the seconds that converting it took.

    ``options`` are those of the training data. The dataset is None if no flag named it, and the labels that were
    guessed for it do not fit.
    """
    labels, paths = _labels_of(settings, path, test_path, part), expand(test_path)
    own = _options(paths, settings, _of_part(settings.images, part), labels)
    if settings.format == "csv" and common_format(expand(path)) != "csv":
        # CSV keeps no names, so the classes must be matched before it is written.
        classes = open_dataset(path, cache="none", **options).classes
        own |= {} if are_numbers(classes) else {"classes": classes}
    try:
        return _open(paths, settings, own, say)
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
    """The "test" or the "val" data, with the size, the scale and the classes of the training data."""
    _check_labels(tested, test_path, f"--{part}-labels")
    tested = _sized(tested, test_path, settings)
    if (found := tested[0][0].shape) != whole[0][0].shape:
        raise ValueError(f"{test_path} has images of {tuple(found)}, unlike {path}.")
    check_scales(whole, tested)
    matched = with_classes_of(whole, tested)
    assert matched is not None
    if any(ours != theirs for ours, theirs in zip(whole.classes, matched.classes, strict=False)):
        hint = "Only one of them has names for its classes."
        if "csv" in (schema_of(whole).format, schema_of(matched).format):
            hint += " CSV keeps EMNIST's classes only under a name such as emnist-balanced-test.csv."
        raise ValueError(f"{test_path} has other classes than {path}, so an accuracy would mean nothing. {hint}")
    return matched


def _hold_out(data: Data, count: int, seed: int) -> Subset[Any]:
    """Takes ``count`` samples out of the training data."""
    rows = np.arange(len(data.whole)) if data.train is data.whole else np.array(data.train.indices)
    shuffled = rows[order.permutation(len(rows), seed, 0)]
    data.train, held = (Subset(data.whole, np.sort(part).tolist()) for part in (shuffled[count:], shuffled[:count]))
    return held


def _add_test_data(data: Data, path: str, test_path: str | None, settings: Settings, options: Any, say: Say) -> None:
    tested, seconds = _open_part(path, test_path, "test", settings, options, say) if test_path else (None, 0.0)
    data.conversion_seconds += seconds
    # The test.csv beside a Kaggle competition's train.csv has no labels.
    if test_path is None or tested is None or not (settings.test_data or schema_of(tested).labelled):
        if len(data.whole) < 2:
            raise ValueError(f"{path} has one sample, which cannot be both trained and tested on.")
        data.test = _hold_out(data, max(1, len(data.whole) // 10), 0)
        return say(f"Test: {len(data.test):,} of those, held out, as there is no --test-data")
    data.test = _matched(tested, test_path, "test", data.whole, path, settings)
    data.classes = max(data.classes, data.test.classes, key=len)
    say(f"Test: {len(tested):,} images from {test_path}")


def _add_val_data(data: Data, path: str, test_path: str | None, settings: Settings, options: Any, say: Say) -> None:
    if settings.val_data:
        if test_path and expand(settings.val_data) == expand(test_path):
            raise ValueError(
                f"{test_path} is the test data, which must not choose the best epoch too. Drop --val-data."
            )
        found, seconds = _open_part(path, settings.val_data, "val", settings, options, say)
        assert found is not None
        data.val = _matched(found, settings.val_data, "val", data.whole, path, settings)
        data.classes = max(data.classes, data.val.classes, key=len)
        data.conversion_seconds += seconds
        say(f"Validation: {len(data.val):,} images from {settings.val_data}")
    elif count := int(len(data.train) * settings.val_fraction):
        data.val = _hold_out(data, count, order.derive_seed(settings.seed, "validation"))
        say(f"Validation: {count:,} training images, held out, as there is no --val-data")
    elif settings.patience:
        raise ValueError("--patience needs validation. Pass --val-data, or a larger --val-fraction.")
    else:
        say("Validation: none, so the last epoch counts as the best")


def prepare(settings: Settings, say: Say) -> Data:
    path, test_path = _locate(settings, say)
    options = _options(paths := expand(path), settings, settings.images, settings.labels)
    whole, seconds = _open(paths, settings, options, say)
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
    _add_test_data(data, path, test_path, settings, options, say)
    _add_val_data(data, path, test_path, settings, options, say)
    return data
