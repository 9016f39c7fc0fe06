"""Conversions between tensors and arrays that copy nothing."""

from typing import Any

import numpy as np
import torch


def as_tensor(values: Any) -> torch.Tensor:
    """A tensor stays where it is, and anything else becomes one on the CPU. An array is not copied."""
    # torch's constructors follow its default device, which is the user's to set and must change none of our data.
    return values if isinstance(values, torch.Tensor) else torch.as_tensor(values, device="cpu")


def as_array(tensor: torch.Tensor) -> np.ndarray | None:
    """A view of an ordinary tensor on the host. None for any other: sparse, with a gradient, on a GPU, a subclass."""
    try:
        return tensor.numpy() if type(tensor) is torch.Tensor else None
    except (TypeError, RuntimeError):
        return None
