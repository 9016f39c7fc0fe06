"""Finds the transform that a custom dataset holds, so that it can be named, and is not applied twice."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from ...transforms.adapters.from_torchvision import read
from ...transforms.adapters.libraries import flattened, is_albumentations, is_library_transform, name_of, parts_of
from ...transforms.ops.conversions import Conversion
from .layout import misfit


def _is_transform(name: str, value: Any) -> bool:
    if not callable(value) or "target" in name or "label" in name:
        return False
    return is_library_transform(value) or is_albumentations(value) or bool(parts_of(value)) or "transform" in name


def transform_attribute(dataset: Any) -> str | None:
    """Return the name of the attribute that holds a dataset's image transform, or None."""
    while isinstance(dataset, Subset | ConcatDataset) and "transform" not in vars(dataset):
        dataset = dataset.dataset if isinstance(dataset, Subset) else dataset.datasets[0]
    for name, value in getattr(dataset, "__dict__", {}).items():
        if _is_transform(name, value):
            return str(name)
    return None


def _scales_bytes(transform: Any) -> bool:
    """Return whether a transform scales uint8 to floats, as ``ToTensor`` does."""
    built_in = read(transform)
    if not isinstance(built_in, Conversion):
        return False
    dtype, scales = built_in.conversion_of(torch.uint8)
    return scales and dtype.is_floating_point


def refuse_second_transform(dataset: Any, image: Any, transform: Any) -> None:
    """Raise if the first sample's image shows that the dataset has scaled or normalized it already."""
    is_tensor = isinstance(image, torch.Tensor)
    if is_tensor:
        has_floats = image.is_floating_point()
    else:
        has_floats = isinstance(image, np.ndarray) and image.dtype.kind == "f"
    if not has_floats:
        return
    if attribute := transform_attribute(dataset):
        problem = f"its image has floats, so the dataset seems to apply its attribute {attribute!r} still."
        remedy = f"Return the image from before that, or set {attribute} to None, and pass all of it as transform=."
        raise misfit(0, f"{problem} {remedy}")
    if not is_tensor:
        return
    if is_albumentations(next(flattened(transform))):
        problem = "its image is a tensor of floats, so the dataset seems to apply Albumentations itself still."
        raise misfit(0, f"{problem} Return the image from before that.")
    scaling = next(filter(_scales_bytes, flattened(transform)), None)
    if scaling:
        problem = f"its image is a tensor of floats, but {name_of(scaling)} is for one that has yet to be scaled."
        remedy = "Return the image from before the dataset's own transform, or pass only what is left to do."
        raise misfit(0, f"{problem} {remedy}")
