"""The result of opening a dataset."""

from dataclasses import dataclass, field

import numpy as np
import torch

from ..base.errors import DataError
from ..table.column import Column
from ..table.field import IMAGE, LABEL, Field
from ..table.table import Table
from .classes import are_numbers


@dataclass(frozen=True)
class Schema:
    """A dataset's columns by their roles, with their classes, and how each was found."""

    paths: list[str]
    format: str
    table: Table  # the wanted fields, and the masks if masks= was given
    labelled: bool = False
    split: str | None = None
    classes: list[str] | None = None
    transposed: bool = False
    notes: tuple[str, ...] = ()  # what was detected, and why
    bound: dict[str, str] = field(default_factory=dict)  # for a role, the own name of the field that it was found in
    counts: tuple[int | None, ...] = (None,)  # of each part's samples
    has_targets: bool = False  # whether the labels are floats or rows, which stand for no classes
    class_fault: str = ""  # as in Part
    # The next three are errors for whoever trains on the data, but not for a command that only looks at it.
    unknown_scale: str = ""  # if the values may be pixels or not. They then keep their scale.
    no_labels: str = ""  # if labels are wanted and none were found. Each is then -1.
    unlike_training: str = ""  # if the classes are numbered unlike those of a training folder beside the data
    may_have_labels: bool = False  # whether `no_labels` offers a way to get some
    stored: torch.dtype | None = None  # the dtype that the images have in their files, if all have the same
    has_names: bool = False  # whether the samples have names of their own, and not only numbers
    further_paths: tuple[str, ...] = ()  # the files and folders that images=, labels= and masks= name
    more_fields: dict[str, Field] = field(default_factory=dict)  # those of the table that labels= names

    @property
    def images(self) -> Column:
        return self.table.columns[IMAGE]

    @property
    def where(self) -> str:
        return repr(self.paths[0]) + (f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else "")

    @property
    def labels(self) -> np.ndarray:
        return self.table.columns[LABEL].take(np.arange(self.table.count))

    @property
    def class_names(self) -> list[str]:
        """Empty unless the labels are delivered, and the classes have other names than their numbers."""
        has_names = LABEL in self.table.fields and self.labelled and not are_numbers(self.classes)
        return self.classes or [] if has_names else []

    @property
    def questions(self) -> list[str]:
        return [*filter(None, [self.unknown_scale, self.no_labels, self.unlike_training])]

    def check(self, needs_labels: bool = True, aligns_classes: bool = False) -> None:
        """Raise what opening has left open. ``aligns_classes``: the caller matches them with the training data's.

        Whoever does without labels must still not pass over what may be the labels.
        """
        no_labels = self.no_labels if needs_labels or self.may_have_labels else ""
        if problem := self.unknown_scale or no_labels or ("" if aligns_classes else self.unlike_training):
            raise DataError(problem)
