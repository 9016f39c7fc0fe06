"""The progress bar of long jobs."""

from typing import Any

from .errors import printable


def progress_bar(total: int, unit: str, show: bool | None, title: str | None = None) -> Any:
    """With ``show=None`` it appears only on a terminal."""
    from tqdm import tqdm

    return tqdm(
        total=total, desc=title and printable(title), unit=f" {unit}", disable=None if show is None else not show
    )
