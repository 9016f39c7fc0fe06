"""Which columns of a table are the image, which the label, and which only number the rows."""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ...base.errors import data_error
from ...table.layout import Layout
from ..parts import Convention, Options, image_size, layout_of, square_side
from .dialect import Top

LABEL_NAMES = {"label", "labels", "class", "classes", "target", "targets", "y", "digit", "category"}
INDEX_NAMES = {"", "unnamed: 0", "index", "id", "imageid", "image_id"}
_MOST_CLASSES = 62  # A column that counts up further than EMNIST has classes may be row numbers.
_EVIDENCE_ROWS = 200_000


@dataclass(frozen=True)
class Columns:
    start: int  # of the image
    size: int
    label: int | None
    why: str
    named_shape: tuple[int, ...] | None = None

    def layout(self, path: str, options: Options, convention: Convention) -> Layout:
        if self.named_shape:
            return layout_of(path, self.named_shape, options, convention, channels_last=False)
        return layout_of(path, (self.size,), options, convention)


def shape_in_names(names: list[str] | None) -> tuple[int, ...] | None:
    """Columns named 1x1 ... 28x28 give the shape."""
    places = [name for name in names or [] if re.fullmatch(r"[1-9]\d{0,8}(x[1-9]\d{0,8}){1,2}", name)]
    shape = tuple(map(int, places[-1].split("x"))) if places else None
    return shape if shape and np.prod(shape) == len(places) else None


def _check_order(path: str, names: list[str]) -> None:
    """Pixels are taken in the order of their columns, so names such as pixel0, pixel1, ... must count up."""
    if len({re.sub(r"[0-9]+", "0", name) for name in names}) == 1:
        numbers = [[int(number) for number in re.findall(r"[0-9]{1,18}", name)] for name in names]
        for at in range(1, len(names)):
            if numbers[at] < numbers[at - 1]:
                problem = f"{names[at]!r} comes after {names[at - 1]!r}. Put the pixels' columns in order."
                raise data_error(path, "header", problem)


def _unlike(one: np.ndarray, other: np.ndarray) -> float:
    """The largest gap between two columns' distributions (the Kolmogorov-Smirnov distance)."""
    points = np.concatenate([one, other])
    below = [np.searchsorted(np.sort(column), points, "right") for column in (one, other)]
    return float(np.abs(below[0] - below[1]).max() / len(one))


def label_end(corners: Iterable[np.ndarray]) -> str | None:
    """ "first" or "last", from blocks of the first two and last two columns; None if the values do not say.

    A corner pixel takes the same values as the pixel next to it, and a label does not. The rows may be
    sorted by label, so this reads on until the two ends differ.
    """
    seen = np.empty((0, 4))
    for block in corners:
        seen = np.concatenate([seen[-_EVIDENCE_ROWS:], block])
        if not len(seen):
            continue
        # Most rows, not all: one damaged label must not move the label to the other end.
        whole = [(seen[:, end] == np.floor(seen[:, end])).mean() >= 0.5 for end in (0, 3)]
        if whole[0] != whole[1]:
            return "first" if whole[0] else "last"
        first, last = _unlike(seen[:, 0], seen[:, 1]), _unlike(seen[:, 3], seen[:, 2])
        if max(first, last) >= max(0.2, 2.5 * min(first, last)):
            return "first" if first > last else "last"
    return None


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
        return values == size if size else square_side(values) is not None

    numbered = len(first_column) > 0 and bool((np.diff(first_column) > 0).all())
    if names:
        start = int(names[0].lower() in INDEX_NAMES and label != names[0])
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
        return Columns(start + (column == start), left - 1, column, why + index)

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
            return Columns(start, left, None, "no label, by label=" + index)
        if named is None:
            raise wrong_size("")
        found = with_label(start + named, "label passed over, by label=")
        return Columns(found.start, found.size, None, found.why)
    counts_up = len(first_column) > _MOST_CLASSES and (np.diff(first_column) == 1).all()
    is_named = names and named is not None and names[start + named].lower() in LABEL_NAMES
    if counts_up and not (start or default or is_named or fits(left)) and fits(left - 1):
        problem = 'counts up, so it may be row numbers or labels. Pass label="none" or label="first".'
        raise data_error(path, "column 1", problem)
    if names and named is not None and (is_named or not fits(left)):
        return with_label(start + named, f"label in column {names[start + named]!r}, by its name")
    if fits(left):
        return Columns(start, left, None, "no label, as the image takes every column" + index)
    if not fits(left - 1):
        raise wrong_size("a label (or none) and ")
    end = label_end(block[:, [start, start + 1, -2, -1]] for block in blocks)
    if end is None and default is None:
        raise data_error(
            path, None, 'the label may be the first column or the last. Pass label="first" or label="last" (--label).'
        )
    why = "as that column is unlike the pixel beside it" if end else "as in Kaggle's files"
    return with_label(start if (end or default) == "first" else count - 1, f"label {end or default}, {why}")


def choose(
    path: str, top: Top, options: Options, convention: Convention, default: str | None, blocks: Iterable[np.ndarray]
) -> Columns:
    """``blocks`` yields rows, and is read only as far as needed. ``default``: the label's end, if they do not say."""
    named_shape = None if options.shape else shape_in_names(top.names)
    size = math.prod(named_shape) if named_shape else image_size(options, convention)
    first = next(rest := iter(blocks))
    every = itertools.chain([first], rest)
    chosen = _choose(path, top.dialect.columns, top.names, size, options.label, default, every, first[:, 0])
    _check_order(path, (top.names or [])[chosen.start : chosen.start + chosen.size])
    guessed_none = chosen.label is None and options.label is None and not top.names and chosen.size >= 4
    if guessed_none and top.dialect.trailing and label_end([first[:, [0, 1, -2, -1]]]) == "first":
        problem = 'is empty in every row, and the first looks like a label. If there is no label, pass label="none".'
        raise data_error(path, f"column {top.dialect.columns + 1}", problem)
    return replace(chosen, named_shape=named_shape)
