"""EMNIST's conventions: its images are stored transposed, and the labels of its letters start at 1."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..base.errors import data_error
from ..emnist import splits
from ..formats.content import Description
from .choices import as_a_field, choice, undecided
from .options import Options


@dataclass(frozen=True)
class Convention:
    """How one file's images and labels are to be understood."""

    split: str | None
    transposed: bool
    first_label: int
    why: str

    @classmethod
    def of(cls, path: str, options: Options, described: Description | None = None) -> "Convention":
        """Return the convention of the file ``path``. ``described`` is its description, if we wrote it."""
        if described is not None:
            if options.split and described.split and options.split != described.split:
                problem = f"holds the split {described.split!r}, not {options.split!r}. Drop split=."
                raise data_error(path, None, problem)
            if options.split and not described.split and options.transpose is None:
                problem = "was converted without being known as EMNIST, so it may be upright or not."
                raise data_error(path, None, f"{problem} Also pass transpose=True or False (--[no-]transpose).")
            detected = cls(described.split or options.split, False, 0, "written by emnist-io, so read as stored")
        elif split := options.split or splits.split_of(path):
            source = "split=" if options.split else "its name"
            why = f"EMNIST {split} by {source}, so stored transposed"
            detected = cls(split, True, splits.SPLITS[split].first_label, why)
        else:
            detected = cls(None, False, 0, "not named as a published file of EMNIST, so read as stored")
        if options.transpose is None:
            return detected
        why = f"{detected.why}; transpose={options.transpose} overrides"
        return replace(detected, transposed=options.transpose, why=why)

    def for_bare_rows(self, path: str, options: Options) -> "Convention":
        """Return the convention for rows with no header, as in Kaggle's CSV files.

        People copy those into other formats as they are.
        """
        if self.split:
            return self
        split = splits.split_in_name(path)
        if not split:
            return self
        as_published = f"{os.path.splitext(path)[0]}.csv"
        if splits.split_of(as_published):
            return self.of(as_published, options)
        if options.transpose is not None:
            return self
        choices = [choice("if it is stored as those are", split=split), choice("if it is upright", transpose=False)]
        raise undecided(path, "is named much like EMNIST's published files, which are stored transposed.", choices)

    def labels(self, values: np.ndarray, place: Callable[[int], tuple[str, str | None]], name: str = "") -> np.ndarray:
        """Return a file's labels as checked int64, counted from 0. ``name`` is their field's, if they have one."""
        if self.split:
            low = self.first_label
            high = low + len(splits.SPLITS[self.split].classes) - 1
            expected = f"the labels of EMNIST {self.split} are {low}..{high}."
        else:
            high = 1 << 53  # Up to here, float64 holds every whole number.
            low = -high
            expected = f"labels are whole numbers. {as_a_field(name)}"
        if values.dtype.kind not in "iu":
            values = values.astype(np.float64)
        is_right = (values >= low) & (values <= high)
        if values.dtype.kind == "f":
            is_right &= values == np.floor(values)
        wrong = np.flatnonzero(~is_right)
        if len(wrong):
            raise data_error(*place(int(wrong[0])), f"found the label {values[wrong[0]]:g}, but {expected}")
        return np.subtract(values, self.first_label, dtype=np.int64, casting="unsafe")


AS_STORED = Convention(None, False, 0, "read as stored")
