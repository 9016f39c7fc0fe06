"""One list of classes for all parts of a dataset, or for two datasets."""

import os
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from ..base.errors import data_error
from ..emnist import splits
from .folders import refuse_unrelated_classes
from .options import Options
from .part import NO_LABEL, Labels, Part
from .schema import are_numbers


def _class_names(part: Part) -> list[str] | None:
    if part.convention.split:
        return list(splits.SPLITS[part.convention.split].classes)
    if not isinstance(part.labels, Labels):
        return part.listed_classes
    classes = part.labels.classes
    if classes and part.labels.values.max() >= len(classes):
        return None  # Names that do not cover the labels are not their names.
    return classes


def _names_of_labels(labels: list[int], names: list[str] | None, classes: Container[str]) -> dict[int, str]:
    """Return each label's class name. -1 has none, unless "-1" is among ``classes``."""
    name_of = {}
    for label in labels:
        name = str(label)
        if names and label >= 0:
            name = names[label]
        if label != NO_LABEL or name in classes:
            name_of[label] = name
    return name_of


def renumbered(path: str, labels: np.ndarray, names: list[str] | None, classes: Sequence[str], what: str) -> np.ndarray:
    """Return ``labels``, whose classes are ``names``, as indices into ``classes``, a list that comes from ``what``."""
    used, inverse = np.unique(labels, return_inverse=True)
    place_of = {name: place for place, name in enumerate(classes)}
    name_of = _names_of_labels(used.tolist(), names, place_of)
    unknown = [name for name in name_of.values() if name not in place_of]
    if unknown and not are_numbers(names):
        listed = repr(unknown[0])
        if len(unknown) > 1:
            listed += f" and {len(unknown) - 1:,} more"
        raise data_error(path, None, f"has samples of the class {listed}, which {what} lacks.")
    if unknown:
        outside = [label for label in name_of if not 0 <= label < len(classes)]
        if outside:
            raise data_error(path, None, f"has the label {outside[-1]}, but {what} has {len(classes):,} names.")
        return labels
    places = [place_of[name_of[label]] if label in name_of else label for label in used.tolist()]
    return np.array(places, np.int64)[inverse]


def _with_signs_as_classes(parts: list[Part], given: Sequence[str] | None) -> list[Part]:
    """Make two classes of labels that are only -1 and 1, as in CelebA, though -1 otherwise stands for no label."""
    all_labels = [part.labels for part in parts if isinstance(part.labels, Labels) and not part.is_ours]
    if len(all_labels) < len(parts) or any(labels.classes or (abs(labels.values) != 1).any() for labels in all_labels):
        return parts
    if min(labels.values.min() for labels in all_labels) == max(labels.values.max() for labels in all_labels):
        return parts
    classes = None
    if given is None or "-1" in given:
        classes = ["-1", "1"]
    signed = [replace(labels, values=(labels.values > 0).astype(np.int64), classes=classes) for labels in all_labels]
    return [replace(part, labels=labels) for part, labels in zip(parts, signed, strict=True)]


def _check_alike(parts: list[Part], fullest: Part) -> None:
    for part in parts:
        if isinstance(part.labels, Labels) != isinstance(fullest.labels, Labels):
            raise data_error(part.path, None, f"only one of this and {fullest.path} has labels.")
        if bool(part.convention.split) != bool(fullest.convention.split):
            raise data_error(part.path, None, f"only one of this and {fullest.path} is named as EMNIST. Pass split=.")


def _merged_names(parts: list[Part]) -> list[str] | None:
    """Return the classes of several parts that each only count their own names in sorted order."""
    all_labels = [part.labels for part in parts if isinstance(part.labels, Labels)]
    if len(all_labels) < 2 or not any(labels.are_sorted_names for labels in all_labels):
        return None
    lists = [labels.classes or [] for labels in all_labels]
    if all(part.sample_paths for part in parts) and all(labels.are_folders for labels in all_labels):
        refuse_unrelated_classes([part.path for part in parts], lists)
    if not all(labels.are_sorted_names for labels in all_labels):
        return None
    return sorted({name for names in lists for name in names})


def _numbered_by(part: Part, classes: Sequence[str]) -> Part:
    if not isinstance(part.labels, Labels):
        return part
    values = renumbered(part.path, part.labels.values, _class_names(part), classes, "classes=")
    return replace(part, labels=replace(part.labels, values=values))


def with_common_classes(parts: list[Part], options: Options) -> tuple[list[Part], list[str] | None]:
    """Return the parts with labels that fit one list of classes, and that list. It is classes=, if that was given."""
    if isinstance(options.labels, str | os.PathLike | None):  # An array's numbers are taken as they are.
        parts = _with_signs_as_classes(parts, options.classes)
    fullest = max(parts, key=lambda part: len(_class_names(part) or ()))
    _check_alike(parts, fullest)
    classes = options.classes or _merged_names(parts)
    if classes is not None:
        return [_numbered_by(part, classes) for part in parts], list(classes)
    all_names = _class_names(fullest) or []
    for part in parts:
        names = _class_names(part) or []
        if names != all_names[: len(names)]:
            problem = f"has other classes than {fullest.path}, so their labels cannot be mixed."
            raise data_error(part.path, None, f"{problem} To match them by name, list all of them in classes=.")
    if all(map(_class_names, parts)):
        return parts, all_names
    return parts, None
