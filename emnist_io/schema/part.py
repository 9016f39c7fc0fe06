"""One file or folder of a dataset, with the roles that were found in it."""

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from ..formats.content import Description
from ..formats.listing import OwnFields
from ..table.column import Names
from ..table.layout import Layout
from ..table.table import Typed
from .convention import Convention
from .options import Options

NO_LABEL = -1


class Values(enum.Enum):
    """What the values of some images say about their scale."""

    PIXELS = enum.auto()
    DIM = enum.auto()  # whole numbers that stay well below 255, as those of dark pixels do, and of low counts too
    BINARY = enum.auto()  # whole numbers that are all 0 or 1
    OTHER = enum.auto()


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
    values: Values | None = None  # where reading the file has shown that already
    unknown_scale: str = ""  # as in Schema
    follows_exif: bool = False  # as in `Array`
    by_folders: bool = False  # whether the labels are the folders that the samples lie in
    keys: Callable[[], Names] | None = None  # where each sample has a name
    rows: int | None = None  # the number of samples, where the format knows that without opening a column
    sample_paths: Callable[[], list[str]] | None = None  # if each sample is a file. `keys` are then relative to `path`.
    shape: tuple[int | None, ...] = ()  # (C, H, W) of the images, as a file of ours records it
    ours: bool = False  # written by emnist-io, and so with the channels first
    bound: dict[str, str] = field(default_factory=dict)  # for a role, the own name of the field that it was found in
    notes: list[str] = field(default_factory=list)  # what was detected and why
    label_choices: list[str] = field(default_factory=list)  # if it has no labels: arguments that would give it some
    label_hint: str = ""  # if it has no labels: what else the error should say
    # Names all that seems to go with single samples, also what only some have, or what cannot be read as a field.
    companions: Callable[[], Iterable[str]] = tuple
    linked_files: set[str] = field(default_factory=set)  # the real paths of the files whose data it includes

    @classmethod
    def of(cls, path: str, options: Options, own: OwnFields, described: Description | None = None) -> "Part":
        """``described`` is for data that we wrote."""
        part = cls(path, Convention.of(path, options, described), own, ours=described is not None)
        if described:
            part.classes, part.shape = described.classes, described.shape
        return part

    @property
    def keys_are_paths(self) -> bool:
        return self.sample_paths is not None

    @property
    def count(self) -> int | None:
        """The number of samples. None for a table of which no column has been opened yet."""
        return self.images[1].count if self.images else self.rows if self.labels is None else len(self.labels)
