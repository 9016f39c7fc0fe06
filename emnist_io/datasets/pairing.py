"""Make sure that a model is evaluated on data that means what its training data meant."""

import warnings
from typing import Any

import torch
from torch.utils.data import ConcatDataset, Subset

from ..base.errors import DataWarning
from ..formats.classes import are_numbers
from ..formats.opening import Contents
from ..formats.readings.choices import undecided
from ..formats.readings.scale import AS_STORED, largest_value
from ..table.field import IMAGE, LABEL
from .images import ImageDataset
from .inspecting import opened_in, transform_of

_SCALED = 2  # Images with no larger value than this are on about the scale of pixels that were divided by 255.


def _names(contents: Contents) -> list[str] | None:
    has_names = LABEL in contents.table.fields and contents.labelled and not are_numbers(contents.classes)
    return contents.classes if has_names else None


def with_classes_of(training: Any, dataset: Any) -> Any:
    """``dataset``, with each class under the label that it has in ``training``. Neither is changed.

    That needs names for the classes on both sides. A class that the training data lacks is an error, unless it comes
    after all of those.
    """
    if type(dataset) is Subset:
        inner = with_classes_of(training, dataset.dataset)
        return dataset if inner is dataset.dataset else Subset(inner, dataset.indices)
    if type(dataset) is ConcatDataset:
        parts = [with_classes_of(training, part) for part in dataset.datasets]
        return dataset if all(a is b for a, b in zip(parts, dataset.datasets, strict=True)) else ConcatDataset(parts)
    trained = opened_in(training)
    if not trained or not isinstance(dataset, ImageDataset):
        return dataset
    classes, own = max((_names(each) or [] for each in trained), key=len), _names(dataset._contents) or []
    # A target_transform may be what aligns them already.
    if all(a == b for a, b in zip(classes, own, strict=False)) or dataset.target_transform is not None:
        return dataset
    return dataset._with_classes(classes, f"the training data {trained[0].where}")


def check_scales(training: Any, dataset: Any) -> None:
    """Refuses a pair of which one is divided by 255 and the other, with values far above 1, is not.

    With a transform on either it only warns, as the transform may make up for that.
    """
    if not opened_in(dataset):
        return
    found = [x for x in (*opened_in(training), *opened_in(dataset)) if IMAGE in x.table.fields and x.format != "frames"]
    pixels = [each for each in found if each.table.fields[IMAGE].dtype == torch.uint8]
    for other in (each for each in found if pixels and each.table.fields[IMAGE].dtype != torch.uint8):
        if (largest := largest_value(other.images)) > _SCALED:
            problem = f"is divided by 255, but {other.where} has values up to {largest:g} and keeps them."
            error = undecided(pixels[0].paths[0], f"{problem} So their scales differ.", [f"{AS_STORED} of both"])
            if transform_of(training) is None and transform_of(dataset) is None:
                raise error
            warnings.warn(str(error), DataWarning, stacklevel=2)
            return
