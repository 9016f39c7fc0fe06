"""The user's arguments."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..storage.paths import absolute, isfile
from ..table.column import Column
from ..table.field import IMAGE, INDEX, KEY, LABEL, MASK, own_name

MASK_NAMES = ("masks", "mask", "mask.png", "mask.npy")  # where "mask" is looked for, if masks= does not say
_POSITIONS = ("first", "last", "none")  # what label= takes besides a name


def is_external(value: Any) -> bool:
    """Whether an argument is another file or an array. A plain word is a name in the data, whatever files there are."""
    if isinstance(value, str):
        return "." in value and isfile(absolute(value))
    return value is not None


def length_of(value: Any) -> int | None:
    """Return the length of an argument that is a list or an array."""
    if isinstance(value, list | tuple):
        return len(value)
    shape = getattr(value, "shape", None)
    return shape[0] if shape else None


@dataclass(frozen=True)
class Options:
    """Those arguments of ``open_dataset`` that bear on reading. The properties only restate them."""

    fields: tuple[str, ...] = (IMAGE, LABEL)
    images: Any = None  # Each of these three is a name in the data, a path or an array.
    labels: Any = None
    masks: Any = None
    label: str | tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None
    split: str | None = None
    transpose: bool | None = None
    shape: tuple[int, ...] | None = None
    mode: str | None = None
    exif: bool | None = None
    dtype: torch.dtype | None = None
    pixels: bool | None = None
    encoding: str | None = None
    cache: str = "auto"
    array: Column | None = None  # that was given in the place of a path
    by_emnist_class: bool = False  # whether the user called a class such as EmnistHDF5Dataset

    @functools.cached_property
    def images_name(self) -> str | None:
        """What images= says, if that is a name in the data."""
        return None if is_external(self.images) else self.images

    @property
    def labels_name(self) -> str | None:
        """What labels= says, if that is text."""
        if isinstance(self.labels, str):
            return self.labels.removeprefix("/")
        return None

    @property
    def has_given_labels(self) -> bool:
        return self.labels is not None and self.labels_name != "none"

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The column that label= names, or the one-hot columns that it lists."""
        if self.label is None or self.label in _POSITIONS:
            return ()
        if isinstance(self.label, str):
            return (self.label,)
        return self.label

    @property
    def label_column(self) -> str | None:
        return self.label_columns[0] if len(self.label_columns) == 1 else None

    @property
    def has_masks(self) -> bool:
        return MASK in self.fields or self.masks is not None

    @functools.cached_property
    def needs_images(self) -> bool:
        """Whether the images are to be found in the data. Numbers and keys alone need them too, for their count."""
        if IMAGE in self.fields:
            return not is_external(self.images)
        unread = {INDEX, KEY}
        if self.labels_name == "none":
            unread.add(LABEL)
        return bool(self.fields) and unread.issuperset(self.fields)

    @property
    def needs_labels(self) -> bool:
        """Whether the labels are wanted, and labels= does not say where they are."""
        return LABEL in self.fields and self.labels is None

    @property
    def looks_for_labels(self) -> bool:
        return self.needs_labels and self.label != "none"

    @functools.cached_property
    def taken(self) -> tuple[str, ...]:
        """The names in the data that labels= or masks= binds. They can never be the images."""
        names = []
        if isinstance(self.masks, str):
            names.append(self.masks.removeprefix("/"))
        if self.has_given_labels and self.labels_name is not None:
            names.append(self.labels_name)
        if MASK in self.fields and self.masks is None:
            names += MASK_NAMES
        return tuple(names)

    @functools.cached_property
    def claimed(self) -> tuple[str, ...]:
        """All names in the data that are asked for. If several arrays could fill a role, another is preferred."""
        return (*filter(None, map(own_name, self.fields)), *self.taken)

    def for_the_data(self) -> "Options":
        """Return the options without a label= that names a column of the file that labels= names."""
        if self.label_columns and is_external(self.labels):
            return replace(self, label=None)
        return self
