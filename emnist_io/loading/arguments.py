"""Validation of ``Loader``'s arguments."""

from typing import Any

import numpy as np


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def check_iterable(distributed: bool | None, errors: str) -> None:
    """Raise for the options that an ``IterableDataset`` does not support."""
    if distributed:
        raise ValueError("distributed=True cannot split an IterableDataset. Let the dataset yield its rank's share.")
    if errors == "skip":
        raise ValueError('errors="skip" needs a map-style dataset. An IterableDataset must skip samples itself.')


def check_counts(minimum: int, **counts: Any) -> None:
    """Raise unless each keyword argument is None or an integer of at least ``minimum``."""
    for name, value in counts.items():
        if value is not None and (not hasattr(value, "__index__") or value < minimum):
            raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def check_window(window_mb: Any) -> None:
    if not _is_number(window_mb) or not 0 < window_mb < np.inf:
        raise ValueError(f"window_mb must be a number of megabytes above 0, not {window_mb!r}.")


def check_pad(pad: Any, makes_batches: bool) -> None:
    if not _is_number(pad):
        raise ValueError(f"pad must be the number to fill with, such as 0, not {pad!r}.")
    if not makes_batches:
        raise ValueError("pad= is for batches that the loader makes, and not for a collate_fn or batch_size=None.")
