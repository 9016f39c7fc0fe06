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
    """Return for each row whether it is one 1 among zeros."""
    return np.asarray(((rows == 1).sum(axis=1) == 1) & ((rows != 0).sum(axis=1) == 1))


def has_a_label_each(array: Array, count: int | None) -> bool:
    """Whether its shape is that of labels for ``count`` samples, or for any number if that is None."""
    if array.field.kind == "text":
        return array.count is not None and count in (None, array.count)
    is_row_vector = len(array.shape) == 2 and array.count == 1
    if is_row_vector and array.row_size and count in (None, array.row_size):
        return True
    if not (array.count and array.row_size) or count not in (None, array.count):
        return False
    return array.row_size == 1 or (len(array.shape) == 2 and bool(is_one_hot(array.head).all()))


def could_be_images(array: Array, size: int | None) -> bool:
    """Whether its shape is that of images. ``size`` is the number of values in one, if that is known."""
    values = array.row_size
    if array.encoded:
        return True
    if len(array.shape) in (3, 4):
        return values > 1 or None in array.shape
    if len(array.shape) != 2 or values <= 1:
        return False
    # A flat row may hold a label too.
    if size:
        return values in (size, size + 1)
    return bool(square_side(values) or square_side(values - 1))


def _narrowed(arrays: Arrays, keep: Callable[[str], object]) -> Arrays:
    """Return the arrays whose names pass the test, or all if none does."""
    return {key: array for key, array in arrays.items() if keep(key)} or arrays


def _image_candidates(arrays: Arrays, size: int | None) -> Arrays:
    """Return the arrays that have the shape of images. If there are none, return those that may be flat images."""
    candidates = {}
    for key, array in arrays.items():
        if could_be_images(array, size) and (len(arrays) == 1 or not has_a_label_each(array, None)):
            candidates[key] = array
    if candidates:
        return candidates

    others_are_scalars = sum(math.prod(filter(None, array.shape)) > 1 for array in arrays.values()) == 1
    for key, array in arrays.items():
        if len(array.shape) != 2 or array.row_size <= 1:
            continue
        is_lone_square = others_are_scalars and array.count == array.row_size
        if color_side(array.row_size) or names.says_images(key) or is_lone_square:
            candidates[key] = array
    return candidates


def _likeliest_images(candidates: Arrays, options: Options) -> Arrays:
    """Narrow the candidates down by what the file declares, and by their names."""
    best = _narrowed(candidates, lambda key: candidates[key].declared == SIGNAL)
    if "images" in best and all(len(array.shape) == 2 for key, array in best.items() if key != "images"):
        best = {"images": best["images"]}  # The others are single images, such as a dark frame.
    # Arrays of one length in one group are fields of the same samples, so their names tell them apart.
    if len({(posixpath.dirname(key), array.count) for key, array in best.items()}) == 1:
        best = _narrowed(best, lambda key: names.basename(key) in ("images", "image"))
        best = _narrowed(best, lambda key: not (names.says_labels(key) or names.says_masks(key)))
    return _narrowed(best, lambda key: key not in options.claimed)


def _refuse_ragged_images(path: str, arrays: Arrays, chosen: str, size: int | None, options: Options) -> None:
    """Raise if the array that is called the images was not chosen only because its rows vary in length."""
    for word in ("images", "image"):
        name = posixpath.join(posixpath.dirname(chosen), word)
        if name == chosen or name not in arrays or name in options.claimed:
            continue
        array = arrays[name]
        is_ragged = array.field.dtype and not array.field.stacks
        if is_ragged and not could_be_images(array, size):
            problem = "holds flat rows of varying length, whose heights and widths are not known."
            remedy = f"Reshape them in a dataset of your own, which can take them with fields={field_name(name)!r}."
            raise data_error(path, name, f"{problem} {remedy}", NotImages)


def find_images(path: str, arrays: Arrays, size: int | None, options: Options) -> str:
    """Return the name of the images. ``size`` is the number of values in one, if that is known."""
    if arrays.keys() == {""}:
        return ""
    available = {key: array for key, array in arrays.items() if key not in options.taken}
    candidates = _likeliest_images(_image_candidates(available, size), options)
    if len(candidates) > 1:
        choices = [*(choice(images=key) for key in candidates), "FrameDataset's key= (--key) for frames"]
        raise undecided(path, f"several arrays could be the images: {listing(candidates)}.", choices, kind=NotImages)
    if not candidates:
        remedy = "Pass images= (--images), or fields= for other samples than images, or for frames --key."
        problem = f"no array looks like images (flat rows need shape=): {listing(arrays)}. {remedy}"
        raise data_error(path, None, problem, NotImages)
    (key,) = candidates
    _refuse_ragged_images(path, available, key, size, options)
    return key


def coordinates(arrays: Arrays) -> set[str]:
    """Return the names of the declared axes, and of each "x" and "y" that have the same shape."""
    keys = {key for key, array in arrays.items() if array.declared == AXIS}
    for key, partner in names.mirrored(arrays).items():
        if arrays[key].row_size == 1 and arrays[key].shape == arrays[partner].shape:
            keys.add(key)
    return keys


def has_values_for_each_row(arrays: Arrays, images: str) -> bool:
    """Whether another array, which is no axis, goes with the first axis of the images."""
    passed_over = {images, *coordinates(arrays)}
    others = [array for key, array in arrays.items() if key not in passed_over and not names.is_bookkeeping(key)]
    return any(has_a_label_each(array, arrays[images].count) for array in others)


def single_labels(arrays: Arrays) -> Arrays:
    """Return the arrays that are called a label and hold one value."""
    return {
        key: array
        for key, array in arrays.items()
        if names.basename(key).lower() in names.LABEL_NAMES | {"cls"} and array.shape in ((), (1,), (1, 1))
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
    """Return the arrays in the images' group and subset, so that train_x gets train_y even if test_y is as long."""
    arrays = _narrowed(arrays, lambda key: posixpath.dirname(key) == posixpath.dirname(images))
    subset = names.subsets(images)
    if not subset:
        return arrays
    arrays = {key: array for key, array in arrays.items() if names.subsets(key) <= subset}
    return _narrowed(arrays, names.subsets)


def _several_labels_error(path: str, arrays: Arrays) -> Exception:
    choices = [*(choice(labels=key) for key in arrays), NO_LABELS]
    return undecided(path, f"several arrays could be the labels: {listing(arrays)}.", choices)


def _misfit_error(path: str, named: Arrays, count: int, options: Options) -> Exception:
    choices = []
    for key, array in named.items():
        if array.count == count and len(array.shape) > 2 and options.masks is None:
            choices.append(choice("if those are masks", masks=key, fields=(IMAGE, "mask")))
        if array.count == count:
            choices.append(choice("to get them as they are", fields=(IMAGE, field_name(key))))
    problem = f"{listing(named)} cannot be the labels of {count:,} images, which are a number, a name or a one-hot row."
    return undecided(path, problem, [*choices, NO_LABELS])


def _plainly_named_labels(named: Arrays, images: str) -> list[str]:
    """Return the arrays beside the images that are called just "labels" or "label"."""
    if names.subsets(names.basename(images)):
        return []
    keys = [posixpath.join(posixpath.dirname(images), name) for name in ("labels", "label")]
    return [key for key in keys if key in named]


def _fitting_labels(named: Arrays, plain: list[str], count: int) -> Arrays:
    """Return those of the arrays with a label's name that could be the labels of ``count`` images."""
    fitting = {}
    for key, array in named.items():
        if not has_a_label_each(array, count):
            continue
        holds_classes = names.says_labels(key) or array.declared == CLASSES or repeats(array)
        lists_class_names = key.endswith("names") and key not in plain
        if holds_classes and not lists_class_names:
            fitting[key] = array
    return fitting


def _likeliest_labels(fitting: Arrays, plain: list[str], images: str, options: Options) -> Arrays:
    """Narrow the fitting arrays down by what the file declares, and by their names."""
    best = _narrowed(_going_with(images, fitting), lambda key: fitting[key].declared == CLASSES)
    best = _narrowed(best, names.says_labels)
    best = _narrowed(best, lambda key: key not in options.claimed)
    if sum(array.field.stacks for array in best.values()) < 2:
        best = _narrowed(best, lambda key: key in plain)
    return best


def _misfit_labels(others: Arrays, named: Arrays, images: str, count: int, options: Options) -> Arrays:
    """Return the arrays that are meant as the labels of ``images``, given that none fits."""
    misfits = {key: array for key, array in named.items() if names.says_labels(key) and array.field.dtype}
    misfits = _going_with(images, misfits)
    if any(could_be_images(array, None) for key, array in others.items() if key not in named):
        # Labels of another length may belong to those other images.
        misfits = {key: array for key, array in misfits.items() if array.count == count}
    return {key: array for key, array in misfits.items() if key not in options.claimed}


def _named_labels(path: str, others: Arrays, images: str, count: int, options: Options) -> str | None:
    """Return the array that is called the labels. If it does not fit, that is an error, not a cue to take another."""
    named = {key: array for key, array in others.items() if array.declared == CLASSES or names.suggests_labels(key)}
    plain = _plainly_named_labels(named, images)
    fitting = _fitting_labels(named, plain, count)
    if plain and fitting.keys().isdisjoint(plain):
        misfit = named[plain[0]]
        if misfit.count == count and len(misfit.shape) == 2 and misfit.field.stacks and misfit.head.sum() <= 32:
            return plain[0]  # Reading it names the row that is not one-hot.
        if misfit.field.kind != "text" or not fitting:  # Text of another length may name the classes of "y".
            raise _misfit_error(path, {plain[0]: misfit}, count, options)

    fitting = _likeliest_labels(fitting, plain, images, options)
    if len(fitting) > 1:
        raise _several_labels_error(path, fitting)
    if fitting:
        return next(iter(fitting))
    if misfits := _misfit_labels(others, named, images, count, options):
        raise _misfit_error(path, misfits, count, options)
    return None


def _beside(images: str, arrays: Arrays, options: Options) -> Arrays:
    """Return the arrays that have rows, and no role yet."""
    passed_over = {images, *options.taken, *coordinates(arrays)}
    return {key: array for key, array in arrays.items() if key not in passed_over and array.count is not None}


def possible_labels(arrays: Arrays, images: str, options: Options) -> list[str]:
    """Return the arrays that could be the labels of ``images`` by their values, whatever they are called."""
    fitting = {}
    for key, array in _beside(images, arrays, options).items():
        if key in options.claimed:
            continue
        if names.is_bookkeeping(key) and not names.may_number_classes(key):
            continue
        if has_a_label_each(array, arrays[images].count or 0):
            fitting[key] = array
    fitting = _going_with(images, fitting)
    return [key for key, array in fitting.items() if not array.field.stacks or are_whole(array.head)]


def find_labels(path: str, arrays: Arrays, images: str, options: Options) -> str | None:
    """Return the name of the labels that go with ``images``, or None if no name says which they are."""
    others = _beside(images, arrays, options)
    if key := _named_labels(path, others, images, arrays[images].count or 0, options):
        return key
    if not all(map(_POSITIONAL.fullmatch, arrays)):
        return None
    fitting = {key: arrays[key] for key in possible_labels(arrays, images, options) if repeats(arrays[key])}
    if len(fitting) > 1:
        raise _several_labels_error(path, fitting)
    return next(iter(fitting), None)
