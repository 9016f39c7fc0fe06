"""Refuse validation data that lacks a class of the training data, and so numbers its classes differently."""

import gc
import os
import re
import weakref
from collections.abc import Iterator
from typing import Any

from ...base.errors import DataError
from ...formats.listing import is_clutter
from ...schema import names
from ...schema.choices import choice, undecided
from ...schema.schema import Schema
from ...storage.paths import isdir, subfolders

_EVALUATION = re.compile(r"validation|valid|val|testing|test", re.IGNORECASE)
_SPELLINGS = ("train", "training", "Train", "Training", "TRAIN")

_open_datasets: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


class UnlikeTraining(DataError):
    """The classes are numbered unlike those of the training data."""


def _subsets_in(schema: Schema) -> set[str]:
    """Return which of "train", "val" and "test" the nearest name mentions: the labels', the data's or its folder's."""
    nearest_first = [os.path.basename(path) for path in schema.external_paths]
    nearest_first += reversed(schema.paths[0].split("/")[-2:])
    for name in nearest_first:
        if subsets := names.subsets(name):
            return subsets
    return set()


def _training_folders_beside(path: str) -> Iterator[str]:
    """Yield the training folders that exist: data/train for data/val, and data/train/images for data/val/images."""
    above, name = os.path.split(path)
    top, parent = os.path.split(above)
    for folder, subset, below in ((above, name, ""), (top, parent, name)):
        siblings = [*(_EVALUATION.sub(word, subset) for word in _SPELLINGS), *_SPELLINGS]
        for sibling in dict.fromkeys(siblings):
            candidate = os.path.join(folder, sibling, below).rstrip("/")
            if sibling != subset and isdir(candidate):
                yield candidate


def _difference(schema: Schema, where: str, trained: list[str]) -> DataError | None:
    """Return the error for classes that are numbered unlike ``trained``, those of the training data at ``where``."""
    classes = schema.class_names
    if all(name == trained_name for name, trained_name in zip(classes, trained, strict=False)):
        return None
    lacking = [name for name in trained if name not in classes]
    added = sorted(set(classes) - set(trained))
    # Data that is not named as a part of a dataset, and has other classes, is another dataset.
    if set(trained).isdisjoint(classes) or (added and not _subsets_in(schema)):
        return None
    if lacking:
        problem = f"lacks the class {lacking[0]!r} of {where}"
    elif added:
        problem = f"has the class {added[-1]!r}, unlike {where}"
    else:
        problem = f"has its classes in another order than {where}"
    all_classes = [*trained, *added]
    if len(all_classes) <= 12:
        remedy = choice(classes=all_classes)
    else:
        remedy = "classes= with the training data's classes"
    problem += ", so the two would be numbered differently."
    return undecided(schema.paths[0], problem, [remedy], kind=UnlikeTraining)


def _unlike_a_folder(schema: Schema) -> DataError | None:
    if schema.format != "files" or len(schema.paths) > 1 or not isdir(schema.paths[0]):
        return None
    folder = next(_training_folders_beside(schema.paths[0]), None)
    if folder is None or not set(schema.class_names) <= set(subfolders(schema.paths[0])):
        return None
    return _difference(schema, folder, sorted(name for name in subfolders(folder) if not is_clutter(name)))


def _unlike_an_open_dataset(schema: Schema) -> DataError | None:
    for other in [dataset._schema for dataset in _open_datasets.values()]:
        if set(schema.class_names) < set(other.class_names):
            error = _difference(schema, other.paths[0], other.class_names)
            if error:
                return error
    return None


def remember_classes(dataset: Any) -> None:
    """Keep a weak reference to a dataset with named classes, to compare the datasets that are opened later."""
    if dataset._schema.class_names:
        _open_datasets[id(dataset)] = dataset


def unlike_training(schema: Schema, labels: Any) -> DataError | None:
    """Return the error for classes that differ from those of a training folder nearby, or of an open dataset.

    ``labels`` is the user's labels=. With labels in memory, the images' folder says nothing of their split.
    """
    if not schema.class_names:
        return None
    are_in_memory = labels is not None and not isinstance(labels, str | os.PathLike)
    if "train" in _subsets_in(schema) and not are_in_memory:
        return None
    if not are_in_memory and (error := _unlike_a_folder(schema)):
        return error
    if _unlike_an_open_dataset(schema):
        gc.collect()  # That dataset may be garbage already.
        return _unlike_an_open_dataset(schema)
    return None
