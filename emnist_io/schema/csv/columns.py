"""Which columns of a table are the image, which the label, and which only number the rows."""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ...base.errors import data_error
from ...formats.csv import parsing
from ...formats.csv.dialect import Top
from ...formats.series import pixel_order, unnumbered
from ...table.layout import Layout
from ..axes import color_side, image_size, label_end, label_end_undecided, layout_of, square_side
from ..choices import choice, undecided
from ..convention import Convention
from ..names import LABEL_NAMES, ROW_NUMBER_NAMES, suggests_labels
from ..options import Options

_MOST_CLASSES = 62  # A column that counts up further than EMNIST has classes may be row numbers.


@dataclass(frozen=True)
class Columns(parsing.Columns):
    """The columns of a CSV file's image (the base class's run) and of its label (the single column)."""

    why: str = ""  # in words, for `inspect`
    named_shape: tuple[int, ...] | None = None
    label_choices: tuple[str, ...] = ()  # if it has no label: the arguments that would give it one

    def layout(self, path: str, given: tuple[int, ...] | None, convention: Convention) -> Layout:
        """Return the layout of the images. ``given`` is the user's ``shape=``."""
        if self.named_shape:
            return layout_of(path, self.named_shape, given, convention, channels_last=False)
        return layout_of(path, (self.size,), given, convention)


def shape_in_names(names: list[str] | None) -> tuple[int, ...] | None:
    """Return the image shape that column names such as 1x1 ... 28x28 give, or None."""
    positions = [name for name in names or [] if re.fullmatch(r"[1-9]\d{0,8}(x[1-9]\d{0,8}){1,2}", name)]
    shape = max((tuple(map(int, position.split("x"))) for position in positions), default=None)
    if shape and np.prod(shape) == len(positions):
        return shape
    return None


def _named_label(names: list[str]) -> int | None:
    """Return the column that has a label's name, or else the one at an end whose name is unlike all others."""
    label_columns = [column for column, name in enumerate(names) if name.lower() in LABEL_NAMES]
    if len(label_columns) == 1:
        return label_columns[0]
    stems = [re.sub(r"\d+", "", name) for name in names]
    odd_ends = [end for end in (0, len(names) - 1) if stems.count(stems[end]) == 1]
    if len(odd_ends) == 1 and len(set(stems)) == 2:
        return odd_ends[0]
    return None


class _ColumnChooser:
    """Divides a table's columns into row numbers, the image and the label.

    Args:
        count: The number of columns.
        names: The names in the header, if there is one.
        size: The number of values in an image. If that is None, any square will do.
        label: The user's ``label=``.
        first_column: The first column's values in the first block of rows.
    """

    def __init__(
        self,
        path: str,
        count: int,
        names: list[str] | None,
        size: int | None,
        label: str | None,
        first_column: np.ndarray,
    ) -> None:
        self._path = path
        self._count = count
        self._names = names or []
        self._size = size
        self._label = label
        self._first_column = first_column
        self._start = 0  # the first column that is not row numbers
        self._note = ""
        if self._has_row_numbers():
            self._start = 1
            self._note = "; the first column numbers the rows"
        self._width = count - self._start  # of the image and the label together

    def choose(self, default: str | None, blocks: Iterable[np.ndarray]) -> Columns:
        if self._label is None:
            return self._detect_label(default, blocks)
        if self._label == "none":
            return self._ignore_label()
        return self._given_label(self._label)

    def _fits_an_image(self, values: int) -> bool:
        if self._size:
            return values == self._size
        return values > 1 and square_side(values) is not None

    def _has_row_numbers(self) -> bool:
        if self._names:
            return self._names[0].lower() in ROW_NUMBER_NAMES and self._label != self._names[0]
        is_increasing = len(self._first_column) > 0 and bool((np.diff(self._first_column) > 0).all())
        values = self._count
        if self._label != "none":
            values -= 1
        return is_increasing and not self._fits_an_image(values) and self._fits_an_image(values - 1)

    def _label_in_header(self) -> int | None:
        if not self._names:
            return None
        column = _named_label(self._names[self._start :])
        return None if column is None else self._start + column

    def _with_label(self, column: int, why: str) -> Columns:
        if column not in (self._start, self._count - 1):
            problem = f"the label is column {column + 1} of {self._count}. It must be the first or the last."
            raise data_error(self._path, "header", problem)
        if not self._fits_an_image(self._width - 1):
            raise self._size_error("a label and ")
        image_start = self._start
        if column == self._start:
            image_start += 1
        return Columns(image_start, self._width - 1, column, why=why + self._note)

    def _with_label_at_end(self, end: str, why: str) -> Columns:
        column = self._start if end == "first" else self._count - 1
        return self._with_label(column, f"label {end}, {why}")

    def _without_label(self, why: str) -> Columns:
        return Columns(self._start, self._width, None, why=why + self._note)

    def _size_error(self, label_part: str) -> Exception:
        image = f"an image of {self._size} values" if self._size else "a square image"
        problem = f"{self._width} values, which is not {label_part}{image}. For other sizes pass shape=."
        return data_error(self._path, "first row", problem)

    def _given_label(self, label: str) -> Columns:
        if label in ("first", "last"):
            return self._with_label_at_end(label, "by label=")
        if label in self._names:
            return self._with_label(self._names.index(label), f"label in column {label!r}, by label=")
        header = "it has no header"
        if self._names:
            header = f"its columns are {', '.join(self._names[:3])} ... {self._names[-1]}"
        problem = f'no column is named {label!r}: {header}. label= also takes "first" or "last".'
        raise data_error(self._path, "header", problem)

    def _ignore_label(self) -> Columns:
        column = self._label_in_header()
        if self._fits_an_image(self._width):
            return self._without_label("no label, by label=")
        if column is None:
            raise self._size_error("")
        return replace(self._with_label(column, "label passed over, by label="), single=None)

    def _detect_label(self, default: str | None, blocks: Iterable[np.ndarray]) -> Columns:
        column = self._label_in_header()
        if column is not None and suggests_labels(self._names[column]):
            return self._with_label(column, f"label in column {self._names[column]!r}, by its name")
        if self._fits_an_image(self._width):
            return self._without_label("no label, as the image takes every column")

        has_one_extra_column = self._fits_an_image(self._width - 1)
        if has_one_extra_column and not self._start and not default:
            self._refuse_possible_row_numbers()
        if column is not None:
            name = self._names[column]
            if default:
                return self._with_label(column, f"label in column {name!r}, by its name")
            chosen = self._with_label(column, f"no label, as {name!r} is not called one")
            return replace(chosen, single=None, label_choices=(choice(label=name),))
        if not has_one_extra_column:
            raise self._size_error("a label (or none) and ")
        return self._label_by_values(default, blocks)

    def _refuse_possible_row_numbers(self) -> None:
        if len(self._first_column) > _MOST_CLASSES and (np.diff(self._first_column) == 1).all():
            choices = [choice("for row numbers", label="none"), choice("for labels", label="first")]
            raise undecided(self._path, "counts up, so it may be row numbers or labels.", choices, "column 1")

    def _label_by_values(self, default: str | None, blocks: Iterable[np.ndarray]) -> Columns:
        start = self._start
        # Names that say nothing are not overruled by values.
        if self._names and unnumbered(self._names[start:]) and default is None:
            raise label_end_undecided(self._path)
        end = label_end(block[:, [start, start + 1, -2, -1]] for block in blocks)
        if end is not None:
            return self._with_label_at_end(end, "as that column is unlike the pixel beside it")
        if default is None:
            raise label_end_undecided(self._path)
        return self._with_label_at_end(default, "as in Kaggle's files")


def _color_image_size(column_count: int) -> int | None:
    """Return the size of a square color image that leaves up to two columns over, unless a gray one fits too."""
    sizes = [column_count - other_columns for other_columns in range(3)]
    if any(map(square_side, sizes)):
        return None
    return next(filter(color_side, sizes), None)


def choose(
    path: str, top: Top, options: Options, convention: Convention, default: str | None, blocks: Iterable[np.ndarray]
) -> Columns:
    """Decide which columns are the image and the label.

    ``blocks`` yields rows, and is read only as far as needed. ``default`` is the end at which the label lies, "first"
    or "last", if neither the header nor the values show it.
    """
    named_shape = None if options.shape else shape_in_names(top.names)
    if named_shape:
        size: int | None = math.prod(named_shape)
    else:
        size = image_size(options, convention) or _color_image_size(top.dialect.columns)

    blocks = iter(blocks)
    first_block = next(blocks)
    label = options.label if isinstance(options.label, str) else None
    chooser = _ColumnChooser(path, top.dialect.columns, top.names, size, label, first_block[:, 0])
    chosen = chooser.choose(default, itertools.chain([first_block], blocks))
    order = pixel_order(path, (top.names or [])[chosen.start : chosen.start + chosen.size])

    guessed_no_label = chosen.single is None and options.label is None and not top.names and chosen.size >= 4
    if guessed_no_label and top.dialect.trailing and label_end([first_block[:, [0, 1, -2, -1]]]) == "first":
        problem = 'is empty in every row, and the first looks like a label. If there is no label, pass label="none".'
        raise data_error(path, f"column {top.dialect.columns + 1}", problem)
    return replace(chosen, named_shape=named_shape, order=tuple(order) if order else None)
