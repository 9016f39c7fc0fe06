"""What opening a file returns, what a writer is given, and the rules that all formats share."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..base.errors import data_error
from ..emnist import splits
from ..table.column import SLAB_BYTES, Names
from ..table.field import IMAGE, LABEL, ROLES, Field, numpy_dtype
from ..table.layout import Layout
from ..table.table import Typed

NO_LABEL = -1


def field_name(own: str) -> str:
    """How ``fields=`` spells a name from the data. One that is also a role's name gets a slash before it."""
    return f"/{own}" if own in ROLES else own


def as_a_field(own: str) -> str:
    """The remedy for values that are not labels."""
    if not own:
        return 'For other targets, use torch\'s StackDataset(open_dataset(..., fields="image"), targets).'
    return f'Ask for other targets with fields=("image", "{field_name(own)}").'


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
    classes: tuple[str, ...] | None = None
    mode: str | None = None
    exif: bool = False
    array: np.ndarray | None = None  # that was given in the place of a path
    # What a format needs to know of the fields that are wanted. `opening` works these out.
    roles: tuple[str, ...] = (IMAGE, LABEL)  # those that the format itself is to find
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


@dataclass(frozen=True)
class Description:
    """What our own files record. They are stored upright, with labels from 0."""

    split: str | None
    classes: list[str] | None
    shape: tuple[int | None, ...]  # of the images: C, H, W

    def plain(self) -> dict[str, Any]:
        return {"split": self.split, "classes": self.classes, "shape": list(self.shape)}


@dataclass(frozen=True)
class Convention:
    """How one file's images and labels are to be understood."""

    split: str | None
    transposed: bool
    first_label: int
    why: str

    @classmethod
    def of(cls, path: str, options: Options, described: Description | None = None) -> "Convention":
        if described is not None:
            if options.split and described.split and options.split != described.split:
                raise data_error(
                    path, None, f"holds the split {described.split!r}, not {options.split!r}. Drop split=."
                )
            if options.split and not described.split and options.transpose is None:
                problem = "was converted without being known as EMNIST, so it may be upright or not."
                raise data_error(path, None, f"{problem} Also pass transpose=True or False (--[no-]transpose).")
            found = cls(described.split or options.split, False, 0, "written by emnist-io, so read as stored")
        elif split := options.split or splits.split_of(path):
            why = f"EMNIST {split} by {'split=' if options.split else 'its name'}, so stored transposed"
            found = cls(split, True, splits.SPLITS[split].first_label, why)
        else:
            found = cls(None, False, 0, "not named as EMNIST, so read as stored")
        if options.transpose is None:
            return found
        return replace(found, transposed=options.transpose, why=f"{found.why}; transpose={options.transpose} overrides")

    def labels(self, values: np.ndarray, place: Callable[[int], tuple[str, str | None]], name: str = "") -> np.ndarray:
        """A file's labels as checked int64, counted from 0. ``name`` is their field's own, if they have one."""
        if self.split:
            low, high = self.first_label, self.first_label + len(splits.SPLITS[self.split].classes) - 1
            expected = f"the labels of EMNIST {self.split} are {low}..{high}."
        else:
            low, high, expected = -(1 << 53), 1 << 53, f"labels are whole numbers. {as_a_field(name)}"
        values = values.astype(np.float64)
        wrong = np.flatnonzero(~((values >= low) & (values <= high) & (values == np.floor(values))))
        if len(wrong):
            raise data_error(*place(int(wrong[0])), f"found the label {values[wrong[0]]:g}, but {expected}")
        return values.astype(np.int64) - self.first_label


class OwnFields:
    """The fields that a file or folder has under its own names. Nothing is read until one is asked for."""

    def describe(self, count: int | None) -> dict[str, Field]:
        """The fields that have ``count`` rows, or all if that is None. It reads only a few rows of each."""
        return {}

    def open(self, name: str) -> Typed | None:
        """None if there is no such field."""
        return None

    def on_offer(self, count: int | None) -> dict[str, Field]:
        """``describe``, by the names that ``fields=`` takes."""
        found = {field_name(name): each for name, each in self.describe(count).items() if not name.startswith("/")}
        return {name: replace(each, name=name) for name, each in found.items()}

    def has(self, name: str) -> bool:
        return self.open(name) is not None


class Layered(OwnFields):
    """Two sets of fields as one. Where both have a name, the field of ``first`` is taken."""

    def __init__(self, first: OwnFields, second: OwnFields) -> None:
        self._first, self._second = first, second

    def describe(self, count: int | None) -> dict[str, Field]:
        return self._second.describe(count) | self._first.describe(count)

    def open(self, name: str) -> Typed | None:
        return self._first.open(name) or self._second.open(name)

    def has(self, name: str) -> bool:
        return self._first.has(name) or self._second.has(name)


@dataclass
class Part:
    """One file or folder, opened. It has the roles of ``Options.roles``, where it could find them."""

    path: str
    convention: Convention
    own: OwnFields = field(default_factory=OwnFields)
    images: Typed | None = None  # as they lie in the file
    layout: Layout | None = None  # of the images; of the first, if they differ in size
    labels: np.ndarray | None = None
    classes: list[str] | None = None
    sorted_classes: bool = False  # The labels only count the names in sorted order, so other parts may add names.
    class_fault: str = ""  # the error for whoever asks for the classes, if their names cannot be read
    pixels: bool | None = None  # None: the values decide
    keys: Callable[[], Names] | None = None  # where each sample has a name
    rows: int | None = None  # the number of samples, where the format knows that without opening a column
    keys_are_paths: bool = False  # relative to `path`
    shape: tuple[int | None, ...] = ()  # (C, H, W) of the images, as a file of ours records it
    ours: bool = False  # written by emnist-io, and so with the channels first
    bound: dict[str, str] = field(default_factory=dict)  # for a role, the own name of the field that it was found in
    notes: list[str] = field(default_factory=list)  # what was detected and why
    doubts: list[str] = field(default_factory=list)  # warnings that another reading may be meant

    @property
    def count(self) -> int | None:
        """The number of samples. None for a table of which no column has been opened yet."""
        return self.images[1].count if self.images else self.rows if self.labels is None else len(self.labels)


@dataclass(frozen=True)
class Content:
    """What a writer is given. ``blocks`` yields some samples' values for each field, with images upright (C, H, W)."""

    count: int
    fields: dict[str, Field]
    blocks: Iterator[dict[str, np.ndarray]]
    row_bytes: int  # of one sample, roughly
    split: str | None = None
    classes: list[str] | None = None

    @property
    def description(self) -> Description:
        return Description(self.split, self.classes, self.fields[IMAGE].shape if IMAGE in self.fields else ())

    @property
    def labelled(self) -> bool:
        return LABEL in self.fields

    def dtype(self, name: str = IMAGE) -> np.dtype:
        return numpy_dtype(self.fields[name].dtype)


def block_rows(row_bytes: int) -> int:
    """How many samples go into one of a ``Content``'s blocks."""
    return max(1, min(4096, SLAB_BYTES // row_bytes))


def check_version(path: str, found: object, newest: int) -> None:
    if type(found) is not int or found < 1:
        raise data_error(path, None, f"the format version is {found!r}, which is not valid. The file is damaged.")
    if found > newest:
        raise data_error(
            path, None, f"the format version is {found}, but this release reads up to {newest}. Upgrade emnist-io."
        )


def is_clutter(name: str) -> bool:
    """Files that operating systems, editors and people leave among the data."""
    name = os.path.basename(name)
    return name.startswith(".") or name == "__MACOSX" or name.lower().partition(".")[0] == "readme"
