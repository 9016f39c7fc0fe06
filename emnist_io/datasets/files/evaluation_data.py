"""Makes sure that evaluation data has the same classes and pixel scale as the training data."""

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
    """Return ``dataset`` with each class under the label that it has in ``training``. Neither is changed.

    That needs names for the classes on both sides. A class that the training data lacks is an error, unless it comes
    after all of those.
    """
    if type(dataset) is Subset:
        inner = with_classes_of(training, dataset.dataset)
        if inner is dataset.dataset:
            return dataset
        return Subset(inner, dataset.indices)
    if type(dataset) is ConcatDataset:
        parts = [with_classes_of(training, part) for part in dataset.datasets]
        if all(new is old for new, old in zip(parts, dataset.datasets, strict=True)):
            return dataset
        return ConcatDataset(parts)
    trained = opened_in(training)
    if not trained or not isinstance(dataset, ImageDataset):
        return dataset
    classes = max((schema.class_names for schema in trained), key=len)
    is_aligned = all(name == other for name, other in zip(classes, dataset._schema.class_names, strict=False))
    if is_aligned or dataset.target_transform is not None:  # A target_transform may be what aligns them already.
        return dataset
    return dataset._with_classes(classes, f"the training data {trained[0].where}")


def check_scales(training: Any, dataset: Any) -> None:
    """Raise if one dataset is divided by 255 and the other, with values far above 1, is not."""
    if not opened_in(dataset):
        return
    scaled = []
    unscaled = []
    for schema in (*opened_in(training), *opened_in(dataset)):
        if IMAGE not in schema.table.fields or schema.format == "frames":
            continue
        if schema.table.fields[IMAGE].dtype == torch.uint8:
            scaled.append(schema)
        else:
            unscaled.append(schema)
    if not scaled:
        return
    for schema in unscaled:
        largest = largest_value(schema.images)
        if largest > _SCALED:
            problem = f"is divided by 255, but {schema.where} has values up to {largest:g} and keeps them."
            raise undecided(scaled[0].paths[0], f"{problem} So their scales differ.", [f"{AS_STORED} of both"])
