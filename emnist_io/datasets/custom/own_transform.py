"""Finds the transform that a custom dataset holds, so that it can be named, and is not applied twice."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from ...transforms.adapters.from_torchvision import read
from ...transforms.adapters.libraries import in_order, is_albumentations, is_stock, name_of, parts_of
from ...transforms.ops.conversions import Conversion
from .layout import misfit


def _is_transform(name: str, value: Any) -> bool:
    if not callable(value) or "target" in name or "label" in name:
        return False
    return is_stock(value) or is_albumentations(value) or bool(parts_of(value)) or "transform" in name


def transform_attribute(dataset: Any) -> str | None:
    """The name of the attribute that has a dataset's transform for its images, if it has one."""
    while isinstance(dataset, Subset | ConcatDataset) and "transform" not in vars(dataset):
        dataset = dataset.dataset if isinstance(dataset, Subset) else dataset.datasets[0]
    return next((name for name, value in getattr(dataset, "__dict__", {}).items() if _is_transform(name, value)), None)


def _scales_bytes(written: Any) -> bool:
    transform = read(written)
    if not isinstance(transform, Conversion):
        return False
    dtype, scales = transform.conversion_of(torch.uint8)
    return scales and dtype.is_floating_point


def refuse_second_transform(dataset: Any, image: Any, transform: Any) -> None:
    """Raises if the first sample's image shows that the class has scaled or normalized it already."""
    is_tensor = isinstance(image, torch.Tensor)
    if not (image.is_floating_point() if is_tensor else isinstance(image, np.ndarray) and image.dtype.kind == "f"):
        return
    if attribute := transform_attribute(dataset):
        problem = f"its image has floats, so the dataset seems to apply its attribute {attribute!r} still."
        remedy = f"Return the image from before that, or set {attribute} to None, and pass all of it as transform=."
        raise misfit(0, f"{problem} {remedy}")
    if is_tensor and is_albumentations(next(in_order(transform))):
        problem = "its image is a tensor of floats, so the dataset seems to apply Albumentations itself still."
        raise misfit(0, f"{problem} Return the image from before that.")
    if is_tensor and (scaling := next(filter(_scales_bytes, in_order(transform)), None)):
        problem = f"its image is a tensor of floats, but {name_of(scaling)} is for one that has yet to be scaled."
        remedy = "Return the image from before the dataset's own transform, or pass only what is left to do."
        raise misfit(0, f"{problem} {remedy}")
