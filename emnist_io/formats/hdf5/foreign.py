"""Find images, labels and class names in other people's HDF5. Where more than one choice fits, ask."""

import math
import posixpath
import re

import h5py
import numpy as np

from ...base import limits
from ...base.errors import NotImages, data_error
from ..labels import is_one_hot
from ..parts import Options, square_side
from . import heap
from .arrays import is_numeric, numeric_arrays, open_array
from .library import FAULTS, datasets, listing, lookup

Arrays = dict[str, h5py.Dataset]

LABEL_NAMES = ("labels", "label")
_SUBSET_WORDS = {"train", "test", "val", "valid", "validation"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


def _words(key: str) -> set[str]:
    return set(re.split(r"[^a-z0-9]+", key.lower()))


def _could_be_labels(dataset: h5py.Dataset) -> bool:
    if math.prod(dataset.shape[1:]) == 1 or (dataset.ndim == 2 and dataset.shape[0] == 1):
        return True
    if dataset.ndim != 2 or not dataset.size:
        return False
    return bool(is_one_hot(open_array(dataset).take(np.arange(min(len(dataset), 16)))).all())


def _could_be_images(dataset: h5py.Dataset, size: int | None) -> bool:
    values = math.prod(dataset.shape[1:])
    if dataset.ndim != 2:
        return dataset.ndim in (3, 4) and values > 1
    return values > 1 and (values - size in (0, 1) if size else bool(square_side(values) or square_side(values - 1)))


def check_is_array(file: h5py.File, key: str) -> None:
    if not isinstance(lookup(file, key), h5py.Dataset):
        raise data_error(file.filename, key, f"is a group. Name an array: {listing(datasets(file[key], key + '/'))}.")


def find_images(path: str, everything: Arrays, size: int | None, options: Options) -> str:
    """The key of the images."""
    arrays = numeric_arrays(everything)
    free = {key: dataset for key, dataset in arrays.items() if key not in options.taken}
    fitting = {key: d for key, d in free.items() if _could_be_images(d, size) and not _could_be_labels(d)}
    # Arrays of one length in one group are fields of the same samples, so one that is called the images is those.
    if len({(posixpath.dirname(key), len(dataset)) for key, dataset in fitting.items()}) == 1:
        fitting = {key: d for key, d in fitting.items() if posixpath.basename(key) in ("images", "image")} or fitting
    fitting = {key: dataset for key, dataset in fitting.items() if key not in options.claimed} or fitting
    if len(fitting) != 1:
        what = "several arrays could be the images" if fitting else "no array looks like images (flat rows need shape=)"
        remedy = "Pass images= (--images), or fields= for other samples than images, or for frames --key."
        raise data_error(path, None, f"{what}: {listing(fitting or arrays)}. {remedy}", NotImages)
    return next(iter(fitting))


def find_labels(path: str, everything: Arrays, images: str, count: int, options: Options) -> str | None:
    """The key of the labels that go with ``images``."""
    others = {key: d for key, d in numeric_arrays(everything).items() if key != images and key not in options.taken}
    named = {key: dataset for key, dataset in others.items() if _words(posixpath.basename(key)) & _LABEL_WORDS}
    others = {key: dataset for key, dataset in others.items() if key in named or key not in options.claimed}
    # An array beside the images that is called just that is meant, unless another's name could mean labels too.
    # If it holds something else, that is an error, and no reason to take an array of ids.
    if len(rivals := [key for key, dataset in named.items() if len(dataset) == count]) == 1:
        called = posixpath.split(rivals[0]) in [(posixpath.dirname(images), name) for name in LABEL_NAMES]
        if called and not _words(posixpath.basename(images)) & _SUBSET_WORDS:
            return rivals[0]
    fitting = {k: d for k, d in others.items() if (len(d) == count or d.shape == (1, count)) and _could_be_labels(d)}
    if (
        not fitting
        and named
        and not any(d.ndim > 1 and _could_be_images(d, None) for k, d in others.items() if k not in named)
    ):
        problem = f'{listing(named)} cannot be the labels of {count:,} images. Pass labels=, labels="none" or fields=.'
        raise data_error(path, None, problem)
    # With train_x, train_y, test_x and test_y of one length, the names still leave one choice.
    beside = {key: d for key, d in fitting.items() if posixpath.dirname(key) == posixpath.dirname(images)}
    fitting = beside or fitting
    if subset := _words(images) & _SUBSET_WORDS:
        fitting = {key: dataset for key, dataset in fitting.items() if _words(key) & _SUBSET_WORDS <= subset}
        fitting = {key: dataset for key, dataset in fitting.items() if subset & _words(key)} or fitting
    words = {
        key: dataset
        for key, dataset in everything.items()
        if dataset.shape[:1] == (count,)
        and not is_numeric(dataset.dtype)
        and _words(key) & _LABEL_WORDS
        and key not in options.claimed
    }
    if words and not fitting.keys() & named.keys():
        problem = f'{listing(words)} holds no numbers, as labels must. Name it in fields=, or pass labels="none".'
        raise data_error(path, None, problem)
    if len(fitting) > 1:
        raise data_error(path, None, f"several arrays could be the labels: {listing(fitting)}. Pass labels=.")
    return next(iter(fitting), None)


def class_names(everything: Arrays) -> list[str] | None:
    lists = [
        dataset
        for key, dataset in everything.items()
        if "class" in key.lower() and dataset.ndim == 1 and h5py.check_string_dtype(dataset.dtype)
    ]
    if len(lists) != 1 or lists[0].nbytes > limits.MANIFEST_BYTES:
        return None
    try:
        stored = None if heap.is_damaged(lists[0]) else lists[0].asstr("utf-8", "replace")[()]
    except FAULTS:
        stored = None
    if stored is None:
        raise data_error(lists[0].file.filename, lists[0].name, "the class names are damaged. Copy the file again.")
    names = [str(name) for name in stored]
    return names if len(set(names)) == len(names) else None  # With repeats it has a name for each sample.
