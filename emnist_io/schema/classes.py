"""One list of classes for all parts of a dataset, or for two datasets."""

from collections.abc import Sequence

import numpy as np

from ..base.errors import data_error
from ..emnist import splits
from .folders import refuse_false_friends
from .part import NO_LABEL, Part


def _class_names(part: Part) -> list[str] | None:
    if part.convention.split:
        return list(splits.SPLITS[part.convention.split].classes)
    if part.classes and part.labels is not None and part.labels.max() >= len(part.classes):
        return None  # Names that do not cover the labels are not their names.
    return part.classes


def are_numbers(classes: Sequence[str] | None) -> bool:
    """Whether the classes have no other names than their labels."""
    return all(name.isdecimal() and int(name) == label for label, name in enumerate(classes or ()))


def renumbered(
    path: str, labels: np.ndarray, names: Sequence[str] | None, classes: Sequence[str], what: str
) -> np.ndarray:
    """``labels``, whose classes are ``names``, as places in ``classes``. ``what`` says where that list is from."""
    used, inverse = np.unique(labels, return_inverse=True)
    places = {name: place for place, name in enumerate(classes)}
    own = {label: names[label] if names and label >= 0 else str(label) for label in used.tolist()}
    own = {label: name for label, name in own.items() if label != NO_LABEL or name in places}
    if unknown := [name for name in own.values() if name not in places]:
        if not are_numbers(names):
            more = f" and {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
            raise data_error(path, None, f"has samples of the class {unknown[0]!r}{more}, which {what} lacks.")
        if outside := [label for label in own if not 0 <= label < len(classes)]:
            raise data_error(path, None, f"has the label {outside[-1]}, but {what} has {len(classes):,} names.")
        return labels
    return np.array([places[own[label]] if label in own else label for label in used.tolist()], np.int64)[inverse]


def from_signs(parts: list[Part], given: Sequence[str] | None) -> None:
    """Labels that are only -1 and 1 are two classes, as in CelebA, though -1 otherwise stands for no label."""
    labelled = [part.labels for part in parts if part.labels is not None and not part.ours and not part.classes]
    if len(labelled) < len(parts) or any(((labels != 1) & (labels != -1)).any() for labels in labelled):
        return
    if min(map(np.min, labelled)) < max(map(np.max, labelled)):
        for part, labels in zip(parts, labelled, strict=True):
            part.labels = (labels > 0).astype(np.int64)
            part.classes = ["-1", "1"] if given is None or "-1" in given else None


def common_classes(parts: list[Part], given: Sequence[str] | None) -> list[str] | None:
    """The dataset's classes, which are ``given`` if classes= was. The parts' labels are renumbered to fit them."""
    first = max(parts, key=lambda part: len(_class_names(part) or ()))
    for part in parts:
        if (part.labels is None) != (first.labels is None):
            raise data_error(part.path, None, f"only one of this and {first.path} has labels.")
        if bool(part.convention.split) != bool(first.convention.split):
            raise data_error(part.path, None, f"only one of this and {first.path} is named as EMNIST. Pass split=.")
    if given is None and len(parts) > 1 and any(part.sorted_classes for part in parts):
        lists = [part.classes or [] for part in parts]
        if all(part.keys_are_paths and part.by_folders and "label" not in part.bound for part in parts):
            refuse_false_friends([part.path for part in parts], lists)
        if all(part.sorted_classes for part in parts):
            given = sorted({name for each in lists for name in each})
    if given is not None:
        for part in parts:
            if part.labels is not None:
                part.labels = renumbered(part.path, part.labels, _class_names(part), given, "classes=")
        return list(given)
    for part in parts:
        ours, theirs = _class_names(part) or [], _class_names(first) or []
        if any(mine != other for mine, other in zip(ours, theirs, strict=False)):
            problem = f"has other classes than {first.path}, so their labels cannot be mixed."
            raise data_error(part.path, None, f"{problem} To match them by name, list all of them in classes=.")
    return _class_names(first) if all(map(_class_names, parts)) else None
