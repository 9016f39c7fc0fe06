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
    """Where a table's rows have their image, which is the run, and their label, which is the single column."""

    why: str = ""  # in words, for `inspect`
    named_shape: tuple[int, ...] | None = None
    label_choices: tuple[str, ...] = ()  # if it has no label: the arguments that would give it one

    def layout(self, path: str, given: tuple[int, ...] | None, convention: Convention) -> Layout:
        if self.named_shape:
            return layout_of(path, self.named_shape, given, convention, channels_last=False)
        return layout_of(path, (self.size,), given, convention)


def shape_in_names(names: list[str] | None) -> tuple[int, ...] | None:
    """Columns named 1x1 ... 28x28 give the shape."""
    places = [name for name in names or [] if re.fullmatch(r"[1-9]\d{0,8}(x[1-9]\d{0,8}){1,2}", name)]
    shape = max((tuple(map(int, place.split("x"))) for place in places), default=None)
    return shape if shape and np.prod(shape) == len(places) else None


def _named_label(names: list[str]) -> int | None:
    known = [column for column, name in enumerate(names) if name.lower() in LABEL_NAMES]
    if len(known) == 1:
        return known[0]
    stems = [re.sub(r"\d+", "", name) for name in names]
    odd = [end for end in (0, len(names) - 1) if stems.count(stems[end]) == 1]
    return odd[0] if len(odd) == 1 and len(set(stems)) == 2 else None


def _choose(
    path: str,
    count: int,
    names: list[str] | None,
    size: int | None,
    label: str | None,
    default: str | None,
    blocks: Iterable[np.ndarray],
    first_column: np.ndarray,
) -> Columns:
    def fits(values: int) -> bool:
        return values == size if size else values > 1 and square_side(values) is not None

    numbered = len(first_column) > 0 and bool((np.diff(first_column) > 0).all())
    if names:
        start = int(names[0].lower() in ROW_NUMBER_NAMES and label != names[0])
    else:
        start = int(numbered and not fits(count - (label != "none")) and fits(count - 1 - (label != "none")))
    left = count - start
    index = "; the first column numbers the rows" if start else ""

    def with_label(column: int, why: str) -> Columns:
        if column not in (start, count - 1):
            problem = f"the label is column {column + 1} of {count}. It must be the first or the last."
            raise data_error(path, "header", problem)
        if not fits(left - 1):
            raise wrong_size("a label and ")
        return Columns(start + (column == start), left - 1, column, why=why + index)

    def wrong_size(label_part: str) -> Exception:
        image = f"an image of {size} values" if size else "a square image"
        problem = f"{left} values, which is not {label_part}{image}. For other sizes pass shape=."
        return data_error(path, "first row", problem)

    if label in ("first", "last"):
        return with_label(start if label == "first" else count - 1, f"label {label}, by label=")
    if label not in (None, "none"):
        if not names or label not in names:
            has = f"its columns are {', '.join(names[:3])} ... {names[-1]}" if names else "it has no header"
            raise data_error(
                path, "header", f'no column is named {label!r}: {has}. label= also takes "first" or "last".'
            )
        return with_label(names.index(label), f"label in column {label!r}, by label=")
    named = _named_label(names[start:]) if names else None
    if label == "none":
        if fits(left):
            return Columns(start, left, None, why="no label, by label=" + index)
        if named is None:
            raise wrong_size("")
        return replace(with_label(start + named, "label passed over, by label="), single=None)
    counts_up = len(first_column) > _MOST_CLASSES and (np.diff(first_column) == 1).all()
    is_named = names and named is not None and suggests_labels(names[start + named])
    if counts_up and not (start or default or is_named or fits(left)) and fits(left - 1):
        choices = [choice("for row numbers", label="none"), choice("for labels", label="first")]
        raise undecided(path, "counts up, so it may be row numbers or labels.", choices, "column 1")
    if names and named is not None and (is_named or not fits(left)):
        name = names[start + named]
        if is_named or default:
            return with_label(start + named, f"label in column {name!r}, by its name")
        passed_over = with_label(start + named, f"no label, as {name!r} is not called one")
        return replace(passed_over, single=None, label_choices=(choice(label=name),))
    if fits(left):
        return Columns(start, left, None, why="no label, as the image takes every column" + index)
    if not fits(left - 1):
        raise wrong_size("a label (or none) and ")
    if names and unnumbered(names[start:]) and default is None:  # Names that say nothing are not overruled by values.
        raise label_end_undecided(path)
    end = label_end(block[:, [start, start + 1, -2, -1]] for block in blocks)
    if end is None and default is None:
        raise label_end_undecided(path)
    why = "as that column is unlike the pixel beside it" if end else "as in Kaggle's files"
    return with_label(start if (end or default) == "first" else count - 1, f"label {end or default}, {why}")


def choose(
    path: str, top: Top, options: Options, convention: Convention, default: str | None, blocks: Iterable[np.ndarray]
) -> Columns:
    """Decide which columns are the image and the label.

    ``blocks`` yields rows, and is read only as far as needed. ``default`` is the end at which the label lies, "first"
    or "last", if neither the header nor the values show it.
    """
    named_shape = None if options.shape else shape_in_names(top.names)
    size = math.prod(named_shape) if named_shape else image_size(options, convention)
    if not size and not any(square_side(top.dialect.columns - others) for others in range(3)):
        size = next(
            (top.dialect.columns - others for others in range(3) if color_side(top.dialect.columns - others)), None
        )
    first = next(rest := iter(blocks))
    every = itertools.chain([first], rest)
    label = options.label if isinstance(options.label, str) else None
    chosen = _choose(path, top.dialect.columns, top.names, size, label, default, every, first[:, 0])
    order = pixel_order(path, (top.names or [])[chosen.start : chosen.start + chosen.size])
    guessed_none = chosen.single is None and options.label is None and not top.names and chosen.size >= 4
    if guessed_none and top.dialect.trailing and label_end([first[:, [0, 1, -2, -1]]]) == "first":
        problem = 'is empty in every row, and the first looks like a label. If there is no label, pass label="none".'
        raise data_error(path, f"column {top.dialect.columns + 1}", problem)
    return replace(chosen, named_shape=named_shape, order=tuple(order) if order else None)
