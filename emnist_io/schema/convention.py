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
            found = cls(None, False, 0, "not named as a published file of EMNIST, so read as stored")
        if options.transpose is None:
            return found
        return replace(found, transposed=options.transpose, why=f"{found.why}; transpose={options.transpose} overrides")

    def for_bare_rows(self, path: str, options: Options) -> "Convention":
        """For rows with no header, as in Kaggle's CSV files. People copy those into other formats as they are."""
        if self.split or not (split := splits.split_in_name(path)):
            return self
        if splits.split_of(as_published := f"{os.path.splitext(path)[0]}.csv"):
            return self.of(as_published, options)
        if options.transpose is not None:
            return self
        choices = [choice("if it is stored as those are", split=split), choice("if it is upright", transpose=False)]
        raise undecided(path, "is named much like EMNIST's published files, which are stored transposed.", choices)

    def labels(self, values: np.ndarray, place: Callable[[int], tuple[str, str | None]], name: str = "") -> np.ndarray:
        """A file's labels as checked int64, counted from 0. ``name`` is their field's own, if they have one."""
        if self.split:
            low, high = self.first_label, self.first_label + len(splits.SPLITS[self.split].classes) - 1
            expected = f"the labels of EMNIST {self.split} are {low}..{high}."
        else:
            low, high, expected = -(1 << 53), 1 << 53, f"labels are whole numbers. {as_a_field(name)}"
        values = values if values.dtype.kind in "iu" else values.astype(np.float64)
        is_right = (values >= low) & (values <= high)
        if values.dtype.kind == "f":
            is_right &= values == np.floor(values)
        if len(wrong := np.flatnonzero(~is_right)):
            raise data_error(*place(int(wrong[0])), f"found the label {values[wrong[0]]:g}, but {expected}")
        return np.subtract(values, self.first_label, dtype=np.int64, casting="unsafe")


AS_STORED = Convention(None, False, 0, "read as stored")
