"""The progress bar of long jobs."""

from typing import Any

from .errors import printable


def progress_bar(total: int, unit: str, show: bool | None, title: str | None = None) -> Any:
    """Return a tqdm progress bar. With ``show=None`` it appears only on a terminal."""
    from tqdm import tqdm

    if title:
        title = printable(title)
    disable = None if show is None else not show
    return tqdm(total=total, desc=title, unit=f" {unit}", disable=disable)
