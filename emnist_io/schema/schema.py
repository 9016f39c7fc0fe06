"""The result of opening a dataset."""

from dataclasses import dataclass, field

import numpy as np
import torch

from ..base.errors import DataError
from ..table.column import Column
from ..table.field import IMAGE, LABEL
from ..table.table import Table


def are_numbers(classes: list[str] | tuple[str, ...] | None) -> bool:
    """Whether the classes have no other names than their labels."""
    return all(name.isdecimal() and int(name) == label for label, name in enumerate(classes or ()))


@dataclass(frozen=True)
class Schema:
    """A dataset's columns by their roles, with their classes, and how each was found."""

    paths: list[str]
    format: str
    table: Table  # the wanted fields, and the masks if masks= was given
    counts: tuple[int | None, ...] = (None,)  # of each part's samples
    labeled: bool = False
    has_targets: bool = False  # whether the labels are floats or rows, which stand for no classes
    classes: list[str] | None = None
    corrupt_classes: DataError | None = None  # The samples can be used without their classes' names.
    split: str | None = None
    transposed: bool = False
    stored: torch.dtype | None = None  # the dtype that the images have in their files, if all have the same
    has_names: bool = False  # whether the samples have names of their own, and not only numbers
    bound: dict[str, str] = field(default_factory=dict)  # for each role, its name in the data
    external_paths: tuple[str, ...] = ()  # the files and folders that images=, labels= and masks= name
    notes: tuple[str, ...] = ()  # what was detected, and why

    @property
    def images(self) -> Column:
        return self.table.columns[IMAGE]

    @property
    def where(self) -> str:
        if len(self.paths) > 1:
            return f"{self.paths[0]!r} and {len(self.paths) - 1} more"
        return repr(self.paths[0])

    @property
    def labels(self) -> np.ndarray:
        return self.table.columns[LABEL].take(np.arange(self.table.count))

    @property
    def class_names(self) -> list[str]:
        """The classes' names. Empty unless the labels are delivered, and the names are more than their numbers."""
        if LABEL not in self.table.fields or not self.labeled or are_numbers(self.classes):
            return []
        return self.classes or []
