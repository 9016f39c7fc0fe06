"""Notices when the user's code was written for values in 0..255, but is given floats in 0..1."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..base.errors import DataWarning

# Dividing by 255 shrinks an image's range of values 255-fold. Normalising afterwards wins back at most a factor of 10.
_LEAST_SHRINKING, _MOST_SHRINKING = 25, 256
_SAMPLES = 8  # that are looked at


def _extremes(value: Any) -> tuple[float, float]:
    """The least and the greatest value of an image of floats. For anything else, both are 0."""
    if isinstance(value, torch.Tensor):
        is_floats = value.is_floating_point() and value.layout == torch.strided and value.numel() > 0
        value = value.detach()
    else:
        is_floats = isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 0
    return (float(value.min()), float(value.max())) if is_floats else (0, 0)


def checked_map(name: str, function: Callable[[Any], Any], images: list[Any]) -> list[Any]:
    """Calls the function on each image, and warns if it seems to divide floats in 0..1 by 255."""
    before = [_extremes(image) for image in images[:_SAMPLES]]  # now, because the function may work in place
    results = list(map(function, images))
    shrunk = []
    for (low, high), image, result in zip(before, images, results, strict=False):
        if low < high:
            least, greatest = _extremes(result)
            is_shrunk = _LEAST_SHRINKING * (greatest - least) < high - low < _MOST_SHRINKING * (greatest - least)
            # A few features of an image, such as the mean of each row, have a small range too.
            shrunk.append(0 <= low and high <= 1 and is_shrunk and 4 * np.prod(result.shape) >= np.prod(image.shape))
    if shrunk and all(shrunk):
        message = (
            f"transform: {name} is given floats in 0..1, but seems to divide them by 255. If it was written for PIL "
            "images, start the pipeline with torchvision's ToPILImage(). For tensors of bytes, pass dtype=torch.uint8."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    return results
