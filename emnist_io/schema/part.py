"""One file or folder of a dataset, with the images and the labels that were found in it."""

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..base.errors import DataError
from ..formats.content import Description
from ..formats.listing import NamedFields
from ..table.column import Column
from ..table.field import Field
from ..table.in_memory import Names
from ..table.layout import Layout
from ..table.table import FieldColumn
from .convention import Convention
from .options import Options

NO_LABEL = -1


class Values(enum.Enum):
    """What the values of some images say about their scale."""

    PIXELS = enum.auto()
    SMALL_WHOLE = enum.auto()  # whole numbers in 0..255, in a type that does not say that they are pixels
    BINARY = enum.auto()  # whole numbers that are all 0 or 1
    OTHER = enum.auto()


@dataclass(frozen=True)
class Images:
    """A part's images, as they lie in the file."""

    field: Field
    column: Column
    layout: Layout | None  # None until the headers of encoded images have been read
    name: str | None = None  # in the data
    values: Values | None = None  # where reading the file has shown that already
    follows_exif: bool = False  # whether the library that wrote them turns them by their tags

    @property
    def typed(self) -> FieldColumn:
        return self.field, self.column


@dataclass(frozen=True)
class Labels:
    """A part's labels."""

    values: np.ndarray
    classes: list[str] | None = None
    name: str | None = None  # in the data
    are_sorted_names: bool = False  # The labels only count the names in sorted order, so other parts may add names.
    are_folders: bool = False
    note: str = ""  # how they were found
    check: Callable[[np.ndarray], None] | None = None  # if they are from an index: raises if these rows have changed


@dataclass(frozen=True)
class MissingLabels:
    """The answer for a part in which no labels were found."""

    choices: tuple[str, ...] = ()  # arguments that would give it some
    hint: str = ""

    def with_choices(self, *choices: str) -> "MissingLabels":
        return replace(self, choices=(*self.choices, *choices))


@dataclass(frozen=True)
class Part:
    """One file or folder of a dataset."""

    path: str
    convention: Convention
    fields: NamedFields
    described: Description | None = None  # if emnist-io wrote it
    rows: int | None = None  # the number of samples, where that is known without opening a column
    keys: Callable[[], Names] | None = None  # if each sample has a name
    sample_paths: Callable[[], list[str]] | None = None  # if each sample is a file
    class_names: list[str] | DataError | None = None  # that the file lists, or why they cannot be read
    images: Images | None = None
    labels: Labels | MissingLabels = MissingLabels()
    mask_name: str | None = None  # of the masks that the file itself pairs with the images
    contents: Callable[[], Iterable[str]] = tuple  # names all else that it holds, which `convert` must not lose
    linked_files: frozenset[str] = frozenset()  # the real paths of the files whose data it includes
    notes: tuple[str, ...] = ()  # what was detected, and why

    @classmethod
    def of(cls, path: str, options: Options, fields: NamedFields, described: Description | None = None) -> "Part":
        class_names = described.classes if described else None
        return cls(path, Convention.of(path, options, described), fields, described, class_names=class_names)

    @property
    def is_ours(self) -> bool:
        return self.described is not None

    @property
    def listed_classes(self) -> list[str] | None:
        return self.class_names if isinstance(self.class_names, list) else None

    @property
    def count(self) -> int | None:
        """The number of samples. None for a table of which no column has been opened yet."""
        if self.images:
            return self.images.column.count
        if isinstance(self.labels, Labels):
            return len(self.labels.values)
        return self.rows

    def with_note(self, note: str) -> "Part":
        return replace(self, notes=(*self.notes, note))


def counts_of(parts: list[Part]) -> list[int]:
    return [part.count or 0 for part in parts]


def have_counts(parts: list[Part]) -> bool:
    return all(part.count is not None for part in parts)
