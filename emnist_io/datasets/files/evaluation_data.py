"""Make sure that a model is evaluated on data that means what its training data meant."""

from typing import Any

import torch
from torch.utils.data import ConcatDataset, Subset

from ...schema.choices import undecided
from ...schema.scale import AS_STORED, largest_value
from ...table.field import IMAGE
from ..adapters.queries import opened_in
from .images import ImageDataset

_SCALED = 2  # Images with no larger value than this are on about the scale of pixels that were divided by 255.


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
    classes, own = max((each.class_names for each in trained), key=len), dataset._schema.class_names
    # A target_transform may be what aligns them already.
    if all(a == b for a, b in zip(classes, own, strict=False)) or dataset.target_transform is not None:
        return dataset
    return dataset._with_classes(classes, f"the training data {trained[0].where}")


def check_scales(training: Any, dataset: Any) -> None:
    """Refuses a pair of which one is divided by 255 and the other, with values far above 1, is not."""
    if not opened_in(dataset):
        return
    found = [x for x in (*opened_in(training), *opened_in(dataset)) if IMAGE in x.table.fields and x.format != "frames"]
    pixels = [each for each in found if each.table.fields[IMAGE].dtype == torch.uint8]
    for other in (each for each in found if pixels and each.table.fields[IMAGE].dtype != torch.uint8):
        if (largest := largest_value(other.images)) > _SCALED:
            problem = f"is divided by 255, but {other.where} has values up to {largest:g} and keeps them."
            raise undecided(pixels[0].paths[0], f"{problem} So their scales differ.", [f"{AS_STORED} of both"])
