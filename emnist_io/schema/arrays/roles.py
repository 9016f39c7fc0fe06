"""Which of several named arrays or columns holds the images, and which the labels."""

import math
import posixpath
import re
from collections.abc import Callable

import numpy as np

from ...base.errors import NotImages, data_error
from ...formats.listing import AXIS, CLASSES, SIGNAL, Array, Arrays, listing
from ...table.field import IMAGE, field_name
from .. import names
from ..axes import color_side, square_side
from ..choices import NO_LABELS, choice, undecided
from ..options import Options

_FEW = 4  # Labels of no more samples than this may all differ.
_POSITIONAL = re.compile(r"arr_[0-9]+")  # as numpy.savez calls the arrays that it was given no names for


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
    if array.encoded or len(array.shape) != 2:
        return bool(array.encoded) or (len(array.shape) in (3, 4) and (values > 1 or None in array.shape))
    return values > 1 and (values - size in (0, 1) if size else bool(square_side(values) or square_side(values - 1)))


def _narrowed(arrays: Arrays, keep: Callable[[str], object]) -> Arrays:
    """Those that pass the test, or all if none does."""
    return {key: array for key, array in arrays.items() if keep(key)} or arrays


def find_images(path: str, arrays: Arrays, size: int | None, options: Options) -> str:
    """The name of the images. ``size`` is the number of values in one, if that is known."""
    if arrays.keys() == {""}:
        return ""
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
        if color_side(array.row_size) or names.says_images(key) or (array.count == array.row_size and is_alone)
    }
    fitting = _narrowed(fitting, lambda key: arrays[key].declared == SIGNAL)
    if "images" in fitting and all(len(array.shape) == 2 for key, array in fitting.items() if key != "images"):
        fitting = {"images": fitting["images"]}  # The others are single images, such as a dark frame.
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
    (key,) = fitting
    for name in (posixpath.join(posixpath.dirname(key), word) for word in ("images", "image")):
        is_passed_over = name != key and name in free and free[name].field.dtype and not free[name].field.stacks
        if is_passed_over and name not in options.claimed and not could_be_images(free[name], size):
            problem = "holds flat rows of varying length, whose heights and widths are not known."
            remedy = f"Reshape them in a dataset of your own, which can take them with fields={field_name(name)!r}."
            raise data_error(path, name, f"{problem} {remedy}", NotImages)
    return key


def coordinates(arrays: Arrays) -> set[str]:
    """The axes, and each of an "x" and a "y" of the same shape."""
    pairs = names.mirrored(arrays).items()
    found = {one for one, other in pairs if arrays[one].row_size == 1 and arrays[one].shape == arrays[other].shape}
    return found | {key for key, array in arrays.items() if array.declared == AXIS}


def has_values_for_each_row(arrays: Arrays, images: str) -> bool:
    """Whether another array, which is no axis, goes with the first axis of the images."""
    passed_over = {images, *coordinates(arrays)}
    others = [array for key, array in arrays.items() if key not in passed_over and not names.is_bookkeeping(key)]
    return any(has_a_label_each(array, arrays[images].count) for array in others)


def single_labels(arrays: Arrays) -> Arrays:
    """The arrays that are called a label and hold one value."""
    return {
        key: array
        for key, array in arrays.items()
        if names.last_step(key).lower() in names.LABEL_NAMES | {"cls"} and array.shape in ((), (1,), (1, 1))
    }


def are_whole(values: np.ndarray) -> bool:
    """Whether most values are whole. Not all need be, so that one corrupt label raises and does not hide the rest."""
    return values.dtype.kind in "biu" or (values.dtype.kind == "f" and (values == np.floor(values)).mean() > 0.9)


def repeats(array: Array) -> bool:
    """Whether its values could be classes: whole numbers or text, of which some come more than once."""
    if array.field.kind == "text":
        return 2 * len({*array.head.tolist()}) <= len(array.head)
    if array.row_size != 1 and array.count != 1:
        return True  # one-hot
    return are_whole(array.head) and (array.head.size <= _FEW or len(np.unique(array.head)) < array.head.size)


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
    named = {key: each for key, each in others.items() if each.declared == CLASSES or names.suggests_labels(key)}
    beside = [posixpath.join(posixpath.dirname(images), name) for name in ("labels", "label")]
    plain = [key for key in beside if key in named and not names.subsets(names.last_step(images))]
    fitting = {
        key: each
        for key, each in named.items()
        if has_a_label_each(each, count)
        and (names.says_labels(key) or each.declared == CLASSES or repeats(each))
        and (key in plain or not key.endswith("names"))
    }
    if plain and not fitting.keys() & plain:
        misfit = named[plain[0]]
        if misfit.count == count and len(misfit.shape) == 2 and misfit.field.stacks and misfit.head.sum() <= 32:
            return plain[0]  # Reading it names the row that is not one-hot.
        if misfit.field.kind != "text" or not fitting:  # Text of another length may name the classes of "y".
            raise _misfit(path, {plain[0]: misfit}, count, options)
    fitting = _narrowed(_going_with(images, fitting), lambda key: others[key].declared == CLASSES)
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


def _beside(images: str, arrays: Arrays, options: Options) -> Arrays:
    passed_over = {images, *options.taken, *coordinates(arrays)}
    return {key: array for key, array in arrays.items() if key not in passed_over and array.count is not None}


def possible_labels(arrays: Arrays, images: str, options: Options) -> list[str]:
    """The arrays that could be the labels of ``images`` by their values, whatever they are called."""
    fitting = {
        key: array
        for key, array in _beside(images, arrays, options).items()
        if key not in options.claimed and (names.may_number_classes(key) or not names.is_bookkeeping(key))
        if has_a_label_each(array, arrays[images].count or 0)
    }
    return [
        key for key, array in _going_with(images, fitting).items() if not array.field.stacks or are_whole(array.head)
    ]


def find_labels(path: str, arrays: Arrays, images: str, options: Options) -> str | None:
    """The name of the labels that go with ``images``, or None if no name says which they are."""
    if key := _named_labels(path, _beside(images, arrays, options), images, arrays[images].count or 0, options):
        return key
    if not all(map(_POSITIONAL.fullmatch, arrays)):
        return None
    fitting = {key: arrays[key] for key in possible_labels(arrays, images, options) if repeats(arrays[key])}
    if len(fitting) > 1:
        raise _several(path, fitting)
    return next(iter(fitting), None)
