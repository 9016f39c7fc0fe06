"""torch's own constructors follow its default device, which is the user's to set and must change none of our data."""

from typing import Any

import torch


def as_tensor(values: Any) -> torch.Tensor:
    """A tensor stays where it is, and anything else becomes one on the CPU. An array is not copied."""
    return values if isinstance(values, torch.Tensor) else torch.as_tensor(values, device="cpu")
