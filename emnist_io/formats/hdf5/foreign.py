"""Find images, labels and class names in other people's HDF5. Where more than one choice fits, ask."""

import math
import posixpath
import re

import h5py
import numpy as np

from ...base import limits
from ...base.errors import NotImages, data_error
from ...table.column import Column
from ..parts import square_side
from .arrays import is_numeric, numeric_arrays, open_array
from .library import datasets, listing, lookup

Arrays = dict[str, h5py.Dataset]

_SUBSET_WORDS = {"train", "test", "val", "valid", "validation"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


def _words(key: str) -> set[str]:
    return set(re.split(r"[^a-z0-9]+", key.lower()))


def _is_one_hot(values: np.ndarray) -> np.ndarray:
    return np.asarray(((values == 1).sum(axis=1) == 1) & ((values != 0).sum(axis=1) == 1))


def _could_be_labels(dataset: h5py.Dataset) -> bool:
    if math.prod(dataset.shape[1:]) == 1 or (dataset.ndim == 2 and dataset.shape[0] == 1):
        return True
    if dataset.ndim != 2 or not dataset.size:
        return False
    return bool(_is_one_hot(open_array(dataset).take(np.arange(min(len(dataset), 16)))).all())


def _could_be_images(dataset: h5py.Dataset, size: int | None) -> bool:
    values = math.prod(dataset.shape[1:])
    if dataset.ndim != 2:
        return dataset.ndim in (3, 4) and values > 1
    return values > 1 and (values - size in (0, 1) if size else bool(square_side(values) or square_side(values - 1)))


def find(file: h5py.File, images: str | None, labels: str | None, size: int | None) -> tuple[str, str | None]:
    """The keys of the images and of their labels."""
    for key in (images, labels):
        if key is not None and key != "none" and not isinstance(lookup(file, key), h5py.Dataset):
            raise data_error(
                file.filename, key, f"is a group. Name an array: {listing(datasets(file[key], key + '/'))}."
            )
    if images is not None and labels is not None:
        return images, None if labels == "none" else labels
    arrays = numeric_arrays(file)
    if images is None:
        fitting = {k: d for k, d in arrays.items() if _could_be_images(d, size) and not _could_be_labels(d)}
        if len(fitting) != 1:
            what = (
                "several arrays could be the images"
                if fitting
                else "no array looks like images (flat rows need shape=)"
            )
            problem = f"{what}: {listing(fitting or arrays)}. Pass images= (--images), or for frames --key."
            raise data_error(file.filename, None, problem, NotImages)
        images = next(iter(fitting))
    if labels is not None:
        return images, None if labels == "none" else labels
    return images, _labels_for(file, images.strip("/"), arrays)


def _labels_for(file: h5py.File, images: str, arrays: Arrays) -> str | None:
    count = (file[images].shape or (0,))[0]
    others = {key: dataset for key, dataset in arrays.items() if key != images}
    named = {key: dataset for key, dataset in others.items() if _words(posixpath.basename(key)) & _LABEL_WORDS}
    fitting = {k: d for k, d in others.items() if (len(d) == count or d.shape == (1, count)) and _could_be_labels(d)}
    if (
        not fitting
        and named
        and not any(d.ndim > 1 and _could_be_images(d, None) for k, d in others.items() if k not in named)
    ):
        problem = f'{listing(named)} cannot be the labels of {count:,} images. Pass labels=, or labels="none".'
        raise data_error(file.filename, None, problem)
    # With train_x, train_y, test_x and test_y of one length, the names still leave one choice.
    beside = {key: d for key, d in fitting.items() if posixpath.dirname(key) == posixpath.dirname(images)}
    fitting = beside or fitting
    if subset := _words(images) & _SUBSET_WORDS:
        fitting = {key: dataset for key, dataset in fitting.items() if _words(key) & _SUBSET_WORDS <= subset}
        fitting = {key: dataset for key, dataset in fitting.items() if subset & _words(key)} or fitting
    words = {
        key: dataset
        for key, dataset in datasets(file).items()
        if dataset.shape[:1] == (count,) and not is_numeric(dataset) and _words(key) & _LABEL_WORDS
    }
    if words and not fitting.keys() & named.keys():
        problem = f'{listing(words)} holds no numbers, as labels must. Pass labels= with another array, or "none".'
        raise data_error(file.filename, None, problem)
    if len(fitting) > 1:
        raise data_error(file.filename, None, f"several arrays could be the labels: {listing(fitting)}. Pass labels=.")
    return next(iter(fitting), None)


def read_labels(dataset: h5py.Dataset, count: int, complete: bool) -> tuple[np.ndarray, bool]:
    """The labels as a flat array, and whether they were one-hot."""
    path = dataset.file.filename
    source: Column = open_array(dataset, complete)
    if dataset.shape == (1, count):
        return source.take(np.zeros(1, np.int64))[0], False
    if source.count != count or len(source.shape) > 1 and dataset.size != count:
        raise data_error(path, dataset.name, f"has shape {dataset.shape}, but there are {count:,} images.")
    if dataset.size == count:
        return source.take(np.arange(count)).reshape(-1), False
    labels = np.empty(count, np.int64)
    for rows in source.slabs():
        values = source.take(rows)
        if not _is_one_hot(values).all():
            place = f"{dataset.name}, row {rows[np.argmin(_is_one_hot(values))]}"
            raise data_error(path, place, "is not one-hot: one 1 among zeros was expected.")
        labels[rows] = values.argmax(axis=1)
    return labels, True


def class_names(file: h5py.File) -> list[str] | None:
    lists = [
        dataset
        for key, dataset in datasets(file).items()
        if "class" in key.lower() and dataset.ndim == 1 and h5py.check_string_dtype(dataset.dtype)
    ]
    if len(lists) != 1 or lists[0].nbytes > limits.MANIFEST_BYTES:
        return None
    names = [str(name) for name in lists[0].asstr("utf-8", "replace")[()]]
    return names if len(set(names)) == len(names) else None  # With repeats it has a name for each sample.
