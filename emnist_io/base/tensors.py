"""Conversions between tensors and arrays that copy nothing."""

from typing import Any

import numpy as np
import torch


def as_tensor(values: Any) -> torch.Tensor:
    """Return a tensor as it is, and anything else as a tensor on the CPU. An array is not copied."""
    if isinstance(values, torch.Tensor):
        return values
    # torch's constructors follow its default device, which is the user's to set and must change none of our data.
    return torch.as_tensor(values, device="cpu")


def as_array(tensor: torch.Tensor) -> np.ndarray | None:
    """Return a view of an ordinary CPU tensor. None for any other: sparse, with a gradient, on a GPU, a subclass."""
    if type(tensor) is not torch.Tensor:
        return None
    try:
        return tensor.numpy()
    except (TypeError, RuntimeError):
        return None
