"""The user's arguments."""

from dataclasses import dataclass
from typing import Any

import torch

from ..table.column import Column
from ..table.field import IMAGE, LABEL


@dataclass(frozen=True)
class Options:
    """A dataset's arguments that bear on reading."""

    split: str | None = None
    transpose: bool | None = None
    shape: tuple[int, ...] | None = None
    cache: str = "auto"
    pixels: bool | None = None
    images: Any = None  # Each of these three is a name inside the data, a path or an array.
    labels: Any = None
    masks: Any = None
    label: str | None = None
    one_hot: tuple[str, ...] = ()  # the columns that label= lists, in which case `label` is None
    classes: tuple[str, ...] | None = None
    mode: str | None = None
    exif: bool | None = None
    dtype: torch.dtype | None = None
    array: Column | None = None  # that was given in the place of a path
    # What a reader needs to know of the fields that are wanted. `opening` works these out.
    roles: tuple[str, ...] = (IMAGE, LABEL)  # those that the reader is to find in the data
    has_masks: bool = False
    # The data's own names that are asked for. If several arrays could fill a role, an unclaimed array is preferred.
    claimed: tuple[str, ...] = ()
    taken: tuple[str, ...] = ()  # the claimed names that labels= or masks= binds, which can never fill another role

    @property
    def labels_name(self) -> str | None:
        """What labels= says, if that is text."""
        return self.labels.removeprefix("/") if isinstance(self.labels, str) else None

    @property
    def has_given_labels(self) -> bool:
        return self.labels is not None and self.labels_name != "none"

    @property
    def label_column(self) -> str | None:
        """What label= says, if that is a name."""
        return None if self.label in ("first", "last", "none") else self.label

    @property
    def finds_labels(self) -> bool:
        return LABEL in self.roles and self.label != "none"
