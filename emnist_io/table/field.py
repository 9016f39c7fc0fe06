"""What one part of a sample is."""

import functools
from dataclasses import dataclass

import numpy as np
import torch

IMAGE, LABEL = "image", "label"


@dataclass(frozen=True)
class Field:
    """The name, dtype and shape of one part of every sample."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]


@functools.cache
def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    """The dtype in which a column holds such values. Those that NumPy lacks, such as bfloat16, travel as integers."""
    try:
        return torch.empty(0, dtype=dtype).numpy().dtype
    except TypeError:
        return np.dtype(f"i{dtype.itemsize}")


def as_array(tensor: torch.Tensor) -> np.ndarray | None:
    """A view of an ordinary tensor on the host. None for any other: sparse, with a gradient, on a GPU, a subclass."""
    try:
        return tensor.numpy() if type(tensor) is torch.Tensor else None
    except (TypeError, RuntimeError):
        return None
