"""What a user's function may return: one value, or a dict or a tuple of values."""

from typing import Any

import numpy as np
import torch

from .results import Varying

Key = str | int | None  # a value's key in a returned dict, or its place in a tuple. None if it was returned alone.


def values_in(found: Any) -> dict[Key, Any]:
    if not isinstance(found, dict | tuple):
        return {None: found}
    if isinstance(found, dict) and not all(isinstance(key, str) and key.strip(".") and "/" not in key for key in found):
        raise TypeError(f"it returned the keys {list(found)}, but each must be a name with no slash")
    if not found:
        raise TypeError(f"it returned an empty {type(found).__name__}")
    return dict(found.items() if isinstance(found, dict) else enumerate(found))


def as_returned(values: dict[Key, Any]) -> Any:
    """The opposite of ``values_in``."""
    return values[None] if None in values else tuple(values.values()) if 0 in values else values


def as_tensor(found: Any) -> torch.Tensor:
    if not isinstance(found, torch.Tensor):
        if not isinstance(found, np.ndarray | np.generic | int | float | complex | list | tuple):
            raise TypeError(f"it returned {type(found).__name__}, but a tensor, an array or a number is needed")
        found = torch.from_numpy(np.array(found))
    return found.detach() if found.requires_grad else found


def rows_of_stack(found: Any, frames: int, is_reduced: bool) -> torch.Tensor | Varying:
    """Checks that a function returned a row for each frame of a stack. Rows of different lengths stay a list."""
    if isinstance(found, list) and len(found) == frames and any(hasattr(row, "__len__") for row in found):
        rows = list(map(as_tensor, found))
        if len({row.shape for row in rows}) > 1:
            return rows
        found = torch.stack(rows) if isinstance(found[0], torch.Tensor) else found
    found = as_tensor(found)
    if not found.ndim or (len(found) != frames and not (is_reduced and len(found) == 1)):
        one = ", or one row that is reduced already (keepdim=True)" if is_reduced else ""
        raise ValueError(f"it returned shape {tuple(found.shape)}, not a row for each of {frames} frames{one}")
    return found
