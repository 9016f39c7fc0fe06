"""What a user's function may return: one value, or a dict or a tuple of values."""

from typing import Any

import numpy as np
import torch

from .results import Varying

Key = str | int | None  # a value's key in a returned dict, or its place in a tuple. None if it was returned alone.


def values_in(returned: Any) -> dict[Key, Any]:
    """Return the values in what a function returned, by their keys."""
    if not isinstance(returned, dict | tuple):
        return {None: returned}
    if not returned:
        raise TypeError(f"it returned an empty {type(returned).__name__}")
    if isinstance(returned, tuple):
        return dict(enumerate(returned))
    if not all(isinstance(key, str) and key.strip(".") and "/" not in key for key in returned):
        raise TypeError(f"it returned the keys {list(returned)}, but each must be a name with no slash")
    return dict(returned.items())


def as_returned(values: dict[Key, Any]) -> Any:
    """Return the values in the form that the function returned them in. This undoes ``values_in``."""
    if None in values:
        return values[None]
    if 0 in values:
        return tuple(values.values())
    return values


def as_tensor(value: Any) -> torch.Tensor:
    """Return one value of a function as a tensor without gradients."""
    if not isinstance(value, torch.Tensor):
        if not isinstance(value, np.ndarray | np.generic | int | float | complex | list | tuple):
            raise TypeError(f"it returned {type(value).__name__}, but a tensor, an array or a number is needed")
        value = torch.from_numpy(np.array(value))
    return value.detach() if value.requires_grad else value


def rows_of_stack(value: Any, frames: int, is_reduced: bool) -> torch.Tensor | Varying:
    """Check that a function returned a row for each frame of a stack. Rows of different lengths stay a list."""
    if isinstance(value, list) and len(value) == frames and any(hasattr(row, "__len__") for row in value):
        rows = list(map(as_tensor, value))
        if len({row.shape for row in rows}) > 1:
            return rows
        if isinstance(value[0], torch.Tensor):
            value = torch.stack(rows)
    value = as_tensor(value)
    if not value.ndim or (len(value) != frames and not (is_reduced and len(value) == 1)):
        alternative = ", or one row that is reduced already (keepdim=True)" if is_reduced else ""
        raise ValueError(f"it returned shape {tuple(value.shape)}, not a row for each of {frames} frames{alternative}")
    return value
