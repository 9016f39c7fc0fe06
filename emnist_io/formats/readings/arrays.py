"""Which of several named arrays or columns holds the images, and which the labels."""

import functools
import math
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.errors import NotImages, data_error
from ...table.field import IMAGE, LABEL, Field
from ...table.table import Typed
from ..parts import Options, field_name
from . import names
from .axes import colour_side, square_side
from .choices import NO_LABELS, choice, doubt, undecided

AXIS = "axis"
_EVIDENCE_ROWS = 100_000
_FEW = 4  # Labels of no more samples than this may all differ.


@dataclass(frozen=True)
class Array:
    """A named array or column of a file, which has not been read yet."""

    field: Field  # of one row
    count: int | None  # None for a single value, which opens as one row
    open: Callable[[], Typed]
    declared: str | None = None  # IMAGE, LABEL or AXIS, if the file's own metadata says what it is
    as_images: Callable[[], Typed] | None = None  # for encoded pictures: opens them with their palettes applied

    @property
    def shape(self) -> tuple[int | None, ...]:
        return () if self.count is None else (self.count, *self.field.shape)

    @property
    def row_size(self) -> int:
        """The number of values in a row, or 0 unless they are numbers of one shape."""
        return math.prod(side or 0 for side in self.field.shape) if self.field.stacks else 0

    @functools.cached_property
    def head(self) -> np.ndarray:
        """The first rows: many if each is one value, and else a few."""
        column = self.open()[1]
        return column.take(np.arange(min(column.count, _EVIDENCE_ROWS if self.row_size <= 1 else 16)))


Arrays = dict[str, Array]


def listing(arrays: Mapping[str, Any]) -> str:
    """The names and shapes of arrays, for an error. Anything with a ``shape`` will do, such as h5py's datasets."""
    listed = [f"{key!r} {array.shape}" for key, array in arrays.items()]
    return ", ".join(listed[:12]) + (f" and {len(listed) - 12} more" if len(listed) > 12 else "") or "none"


def is_one_hot(rows: np.ndarray) -> np.ndarray:
    return np.asarray(((rows == 1).sum(axis=1) == 1) & ((rows != 0).sum(axis=1) == 1))


def has_a_label_each(array: Array, count: int | None) -> bool:
    """Whether its shape is that of labels for ``count`` samples, or for any number if that is None."""
    if array.field.kind == "text":
        return array.count is not None and count in (None, array.count)
    if len(array.shape) == 2 and array.count == 1 and array.row_size and count in (None, array.row_size):
        return True
    if not (array.count and array.row_size) or count not in (None, array.count):
        return False
    return array.row_size == 1 or (len(array.shape) == 2 and bool(is_one_hot(array.head).all()))


def could_be_images(array: Array, size: int | None) -> bool:
    values = array.row_size
    if array.as_images or len(array.shape) != 2:
        return bool(array.as_images) or (len(array.shape) in (3, 4) and (values > 1 or None in array.shape))
    return values > 1 and (values - size in (0, 1) if size else bool(square_side(values) or square_side(values - 1)))


def _narrowed(arrays: Arrays, keep: Callable[[str], object]) -> Arrays:
    """Those that pass the test, or all if none does."""
    return {key: array for key, array in arrays.items() if keep(key)} or arrays


def find_images(path: str, arrays: Arrays, size: int | None, options: Options) -> str:
    """The name of the images. ``size`` is the number of values in one, if that is known."""
    free = {key: array for key, array in arrays.items() if key not in options.taken}
    fitting = {
        key: array
        for key, array in free.items()
        if could_be_images(array, size) and (len(free) == 1 or not has_a_label_each(array, None))
    }
    is_alone = sum(math.prod(filter(None, array.shape)) > 1 for array in free.values()) == 1
    fitting = fitting or {
        key: array
        for key, array in free.items()
        if len(array.shape) == 2 and array.row_size > 1
        if colour_side(array.row_size) or names.says_images(key) or (array.count == array.row_size and is_alone)
    }
    fitting = _narrowed(fitting, lambda key: arrays[key].declared == IMAGE)
    # Arrays of one length in one group are fields of the same samples, so their names tell them apart.
    if len({(posixpath.dirname(key), array.count) for key, array in fitting.items()}) == 1:
        fitting = _narrowed(fitting, lambda key: names.last_step(key) in ("images", "image"))
        fitting = _narrowed(fitting, lambda key: not (names.says_labels(key) or names.says_masks(key)))
    fitting = _narrowed(fitting, lambda key: key not in options.claimed)
    if len(fitting) > 1:
        choices = [*(choice(images=key) for key in fitting), "FrameDataset's key= (--key) for frames"]
        raise undecided(path, f"several arrays could be the images: {listing(fitting)}.", choices, kind=NotImages)
    if not fitting:
        remedy = "Pass images= (--images), or fields= for other samples than images, or for frames --key."
        problem = f"no array looks like images (flat rows need shape=): {listing(arrays)}. {remedy}"
        raise data_error(path, None, problem, NotImages)
    return next(iter(fitting))


def is_coordinate(key: str, arrays: Arrays) -> bool:
    """Whether it is an axis, or one of an "x" and a "y" of the same shape."""
    found = names.words(key)
    mirrored = found ^ {"x", "y"} if len(found & {"x", "y"}) == 1 else None
    return arrays[key].declared == AXIS or (
        arrays[key].row_size == 1
        and any(names.words(other) == mirrored and each.shape == arrays[key].shape for other, each in arrays.items())
    )


def are_whole(values: np.ndarray) -> bool:
    """Whether most values are whole. Not all need be, so that one damaged label raises and does not hide the rest."""
    return values.dtype.kind in "biu" or (values.dtype.kind == "f" and (values == np.floor(values)).mean() > 0.9)


def repeats(array: Array) -> bool:
    """Whether its values could be classes: whole numbers or text, of which some come more than once."""
    if array.field.kind == "text":
        return 2 * len({*array.head.tolist()}) <= len(array.head)
    if array.row_size != 1 and array.count != 1:
        return True  # one-hot
    return are_whole(array.head) and (array.head.size <= _FEW or len(np.unique(array.head)) < array.head.size)


def counts_classes(array: Array) -> bool:
    """Whether its numbers start at 0 or 1 and leave few gaps, as classes do and ages or exposures do not."""
    if not array.field.stacks:
        return False
    found = np.unique(array.head).astype(np.float64)
    return bool(found[0] <= 1 and found[-1] - found[0] < max(64, 2 * len(found)))


def _going_with(images: str, arrays: Arrays) -> Arrays:
    """The arrays in the images' group and subset, so that train_x gets train_y even if test_y is as long."""
    arrays = _narrowed(arrays, lambda key: posixpath.dirname(key) == posixpath.dirname(images))
    if not (subset := names.subsets(images)):
        return arrays
    return _narrowed({key: each for key, each in arrays.items() if names.subsets(key) <= subset}, names.subsets)


def _several(path: str, arrays: Arrays) -> Exception:
    choices = [*(choice(labels=key) for key in arrays), NO_LABELS]
    return undecided(path, f"several arrays could be the labels: {listing(arrays)}.", choices)


def _misfit(path: str, named: Arrays, count: int, options: Options) -> Exception:
    choices = []
    for key, array in named.items():
        if array.count == count and len(array.shape) > 2 and options.masks is None:
            choices.append(choice("if those are masks", masks=key, fields=(IMAGE, "mask")))
        if array.count == count:
            choices.append(choice("to get them as they are", fields=(IMAGE, field_name(key))))
    problem = f"{listing(named)} cannot be the labels of {count:,} images, which are a number, a name or a one-hot row."
    return undecided(path, problem, [*choices, NO_LABELS])


def _named_labels(path: str, others: Arrays, images: str, count: int, options: Options) -> str | None:
    """The array that is called the labels. If it does not fit, that is an error and no reason to take another."""
    named = {key: each for key, each in others.items() if each.declared == LABEL or names.suggests_labels(key)}
    beside = [posixpath.join(posixpath.dirname(images), name) for name in ("labels", "label")]
    plain = [key for key in beside if key in named and not names.subsets(names.last_step(images))]
    fitting = {
        key: each
        for key, each in named.items()
        if has_a_label_each(each, count)
        and (names.says_labels(key) or each.declared == LABEL or repeats(each))
        and (key in plain or not key.endswith("names"))
    }
    if plain and not fitting.keys() & plain:
        if (misfit := named[plain[0]]).count == count and len(misfit.shape) == 2 and misfit.head.sum() <= 32:
            return plain[0]  # Reading it names the row that is not one-hot.
        if misfit.field.kind != "text" or not fitting:  # Text of another length may name the classes of "y".
            raise _misfit(path, {plain[0]: misfit}, count, options)
    fitting = _narrowed(_going_with(images, fitting), lambda key: others[key].declared == LABEL)
    fitting = _narrowed(fitting, names.says_labels)
    fitting = _narrowed(fitting, lambda key: key not in options.claimed)
    fitting = _narrowed(fitting, lambda key: key in plain and sum(x.field.stacks for x in fitting.values()) < 2)
    if len(fitting) > 1:
        raise _several(path, fitting)
    misfits = _going_with(images, {k: x for k, x in named.items() if names.says_labels(k) and x.field.dtype})
    alone = not any(could_be_images(each, None) for key, each in others.items() if key not in named)
    misfits = {k: x for k, x in misfits.items() if (alone or x.count == count) and k not in options.claimed}
    if misfits and not fitting:
        raise _misfit(path, misfits, count, options)
    return next(iter(fitting), None)


def find_labels(path: str, arrays: Arrays, images: str, count: int, options: Options, doubts: list[str]) -> str | None:
    """The name of the labels that go with ``images``, or None if there are none. It may add to ``doubts``."""
    others = {
        key: array
        for key, array in arrays.items()
        if key != images and key not in options.taken and array.count is not None and not is_coordinate(key, arrays)
    }
    if (key := _named_labels(path, others, images, count, options)) or count == 1:
        return key
    unnamed = {
        key: array
        for key, array in others.items()
        if key not in options.claimed and not names.is_bookkeeping(key) and has_a_label_each(array, count)
    }
    unnamed = _going_with(images, unnamed)
    numbers = {key: array for key, array in unnamed.items() if array.field.stacks and are_whole(array.head)}
    if len(fitting := {key: array for key, array in numbers.items() if repeats(array)}) > 1:
        raise _several(path, fitting)
    for key, array in fitting.items():
        if not counts_classes(array):
            problem = f"{key!r} is read as the labels, but neither its name nor its values say that it holds classes."
            doubts.append(doubt(path, problem, [choice("if it does", labels=key), NO_LABELS]))
        return key
    rest = {key: x for key, x in others.items() if names.may_number_classes(key) and key not in options.claimed}
    rest |= {key: array for key, array in unnamed.items() if array.field.kind == "text"}
    if unsure := numbers | {key: x for key, x in rest.items() if has_a_label_each(x, count) and repeats(x)}:
        problem = f"no array is called the labels, so every label is -1. They might be {listing(unsure)}."
        doubts.append(doubt(path, problem, [*(choice(labels=key) for key in unsure), NO_LABELS]))
    return None


def label_columns(columns: Arrays) -> list[str]:
    """The columns of a table that could be its labels: those that are called so, or else all that could be classes."""
    fitting = {
        name: column
        for name, column in columns.items()
        if not names.is_bookkeeping(name) and not is_coordinate(name, columns)
    }
    for is_called in (lambda name: name.lower() in names.LABEL_NAMES, names.suggests_labels):
        if called := [name for name in fitting if is_called(name)]:
            return called
    return [name for name, column in fitting.items() if has_a_label_each(column, None) and repeats(column)]
