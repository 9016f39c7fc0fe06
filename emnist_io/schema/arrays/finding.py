"""The images and the labels among named arrays that another program wrote."""

import functools
import os
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...base import limits
from ...base.errors import DataError, NotImages, data_error
from ...codecs import image
from ...emnist import splits
from ...formats.listing import Array, Arrays, Listed, listing
from ...formats.member_fields import arrays_in
from ...table.column import Column, OneRow, objects, spread
from ...table.field import Field
from ...table.in_memory import InMemory
from ...table.members import RowMembers
from ...table.table import FieldColumn
from .. import names
from ..axes import color_shape, image_layout, image_size, label_end, label_end_undecided, layout_of, square_side
from ..choices import choice, undecided
from ..labels import labels_in
from ..options import Options, length_of
from ..part import Images, Labels, MissingLabels, Part
from ..scans import looks_like_a_scan
from .one_or_many import Evidence, is_one_image
from .roles import find_images, find_labels, has_values_for_each_row, possible_labels, single_labels


def _as_row(array: Array) -> FieldColumn:
    field, column = array.open()
    if column.dtype.hasobject:
        return Field("", None, kind="json"), InMemory(objects([column.take(np.arange(column.count)).tolist()]))
    return replace(field, shape=(column.count, *column.shape)), OneRow(column)


def _with_one_row(array: Array) -> Array:
    """Return the whole array as one sample's value."""
    if array.count is None or (array.count == 1 and not array.field.stacks):
        return replace(array, count=1)
    return Array(replace(array.field, shape=array.shape), 1, functools.partial(_as_row, array), array.declared)


def _is_named_as_one(path: str, arrays: Arrays, key: str, has_single_label: bool) -> bool:
    """Whether a single label or a number in the file's name, together with the shape, suggests one image."""
    shape = arrays[key].shape
    is_square = shape == shape[:1] * 2
    if has_single_label:
        return is_square or len(shape) == 3
    file_stem = os.path.basename(path).partition(".")[0]
    return is_square and bool(re.search("[0-9]", file_stem))


def _evidence(path: str, arrays: Arrays, key: str, options: Options) -> Evidence:
    has_given_rows = not key and (options.has_given_labels or options.masks is not None)
    if has_given_rows or has_values_for_each_row(arrays, key):
        return Evidence.ROWS
    is_singular = names.basename(key).lower() in ("image", "img")
    labels = single_labels(arrays).values()
    if labels and is_singular:
        return Evidence.FILE
    if any(label.field.stacks for label in labels):
        return Evidence.LABEL
    if is_singular or _is_named_as_one(path, arrays, key, bool(labels)):
        return Evidence.NAME
    if length_of(options.labels) == arrays[key].count:
        return Evidence.ROWS
    return Evidence.NONE


def is_one_sample(path: str, arrays: Arrays, key: str, options: Options) -> bool:
    """Whether a file or a group holds a single sample, whose image is ``arrays[key]``."""
    array = arrays[key]
    if array.encoded or not array.field.stacks:
        return array.count is None
    shape = tuple(side or 0 for side in array.shape)
    return is_one_image(path, key, shape, options.shape, _evidence(path, arrays, key, options))


def _refuse_scan(path: str, row: tuple[int, ...], arrays: Arrays, key: str, options: Options) -> None:
    """Four long axes are a scan of frames, unless labels, masks, a name or shape= show that the first counts images."""
    if len(row) != 3 or not looks_like_a_scan(row) or options.shape or options.masks is not None:
        return
    if options.has_given_labels or names.says_images(key) or has_values_for_each_row(arrays, key):
        return
    problem = f"has shape {arrays[key].shape}, which may be a 4D scan or images of many channels."
    problem += " If its last axis counts the images, move that first with numpy.moveaxis."
    choices = [choice(f"for images of {row[0]} channels", shape=row), "FrameDataset(..., frame_dims=2) for a scan"]
    raise undecided(path, problem, choices, key or None, NotImages)


def _lists_classes(key: str, array: Array) -> bool:
    is_named_so = "class" in key.lower() or names.mentions_labels(key)
    return is_named_so and array.field.kind == "text" and 0 < (array.count or 0) <= limits.CLASSES


def class_list_key(arrays: Arrays, labels_key: str | None) -> str | None:
    """Return the only array of text that is named like a list of classes or labels."""
    keys = [key for key, array in arrays.items() if key != labels_key and _lists_classes(key, array)]
    return keys[0] if len(keys) == 1 else None


def _class_names(arrays: Arrays, labels_key: str | None) -> list[str] | DataError | None:
    if labels_key in arrays and arrays[labels_key].class_names:
        return arrays[labels_key].class_names
    key = class_list_key(arrays, labels_key)
    if key is None:
        return None
    try:
        column = arrays[key].open()[1]
        class_names = column.take(np.arange(column.count)).tolist()
    except DataError as error:  # Nobody has asked for the names yet, and the samples may be valid.
        return DataError(f"{error} As the class names are corrupt, you may also give them with classes=.")
    has_repeats = len(set(class_names)) < len(class_names)  # It then has a name for each sample.
    return None if has_repeats else class_names


def _has_label_column(column: Column, part: Part, options: Options) -> bool:
    """Whether the rows are those of a CSV table that was saved as one array, as notebooks often do."""
    if len(column.shape) != 1 or column.shape[0] <= 2:
        return False
    size = image_size(options, part.convention)
    pixels = column.shape[0] - 1
    if size:
        return pixels == size
    return square_side(pixels) is not None


def _split_label_column(part: Part, images: Images, options: Options) -> Part:
    column = images.column
    end = options.label
    if end in (None, "none"):
        end = label_end(column.take(rows)[:, [0, 1, -2, -1]].astype(np.float64) for rows in column.slabs())
    if end is None and part.convention.split:
        end = "first"
    if end not in ("first", "last"):
        raise label_end_undecided(part.path)
    if end == "first":
        label_index = 0
        skip = 1
    else:
        label_index = -1
        skip = 0
    layout = layout_of(part.path, (column.shape[0] - 1,), options.shape, part.convention, skip=skip)
    part = replace(part, images=replace(images, layout=layout)).with_note(f"label in the {end} column")
    if not options.looks_for_labels:
        return part
    values = np.concatenate([column.take(rows)[:, label_index].copy() for rows in column.slabs()])
    values = part.convention.labels(values, lambda row: (part.path, f"row {row}"))
    return replace(part, labels=Labels(values, part.listed_classes))


def _with_layout(part: Part, images: Images, options: Options) -> Part:
    column = images.column
    if isinstance(part.labels, MissingLabels) and _has_label_column(column, part, options):
        return _split_label_column(part, images, options)
    shape = options.shape
    if shape is None and len(column.shape) == 1 and not part.convention.split:
        shape = color_shape(column.take(np.arange(min(column.count, 64))))
    layout = image_layout(part.path, images.typed, shape, part.convention)
    return replace(part, images=replace(images, layout=layout))


def _holds_encoded_images(column: Column) -> bool:
    if len(column.shape) != 1 or column.dtype != np.uint8:
        return False
    return image.is_encoded_image(column.take(np.zeros(1, np.int64))[0].data)


def _with_images(part: Part, array: Array, key: str, options: Options) -> Part:
    """Open the part's images. They have no layout yet, as that depends on where the labels are."""
    if not array.count:
        raise data_error(part.path, key or None, "has no rows.")
    limits.require(part.path, key or None, "the number of samples", array.count, limits.SAMPLES)
    if array.field.dtype is None and not array.encoded:
        raise data_error(part.path, key or None, "is not an array of numbers with rows, nor of encoded images.")
    open_images = array.encoded or array.open
    field, column = open_images()
    if _holds_encoded_images(column):
        field, column = arrays_in(RowMembers(column, part.path, key), spread(column.count), colors=True)
    if field.kind == "picture":
        what = "encoded images"
    else:
        what = f"{column.dtype} of shape {array.shape}"
    if key:
        part = part.with_note(f"images in {key!r}: {what}")
    else:
        part = part.with_note(f"a stack of {what}")
    if column.shape == (splits.PIXELS + 1,):
        part = replace(part, convention=part.convention.for_bare_rows(part.path, options))
    return replace(part, images=Images(field, column, None, key or None, follows_exif=array.follows_exif))


def images_key(part: Part, arrays: Arrays, options: Options) -> str:
    """Return the name of the images: the one that images= gives, or else the one that is detected."""
    if not options.images_name:
        return find_images(part.path, arrays, image_size(options, part.convention), options)
    key = options.images_name.strip("/")
    if key not in arrays:
        raise data_error(part.path, None, f"has no {key!r}. Its arrays are {listing(arrays)}.")
    return key


def _labels_key(path: str, arrays: Arrays, images: str | None, options: Options) -> str | None:
    if options.label_column and options.label_column not in arrays:
        raise data_error(path, None, f"has no {options.label!r} for label=. Its arrays are {listing(arrays)}.")
    if options.label_column:
        return options.label_column
    if images is None:
        return next((name for name in ("labels", "label") if name in arrays), None)
    return find_labels(path, arrays, images, options)


def _with_labels(part: Part, arrays: Arrays, key: str | None, options: Options) -> Part:
    if options.needs_labels or options.labels is not None:
        part = replace(part, class_names=_class_names(arrays, key or options.labels_name))
    if isinstance(part.class_names, DataError):
        part = part.with_note("the class names are corrupt")
    if key is None:
        return part
    labels = labels_in(arrays[key].open(), part, part.path, key, options)
    return replace(part, labels=replace(labels, name=key, note=f"labels in {key!r}"))


def _with_all_roles(part: Part, arrays: Arrays, key: str, options: Options, has_rows: bool) -> Part:
    """Open the images ``key``, find the labels that go with them, and settle their layout."""
    part = _with_images(part, arrays[key], key, options)
    assert part.images is not None
    images = part.images
    if not has_rows:
        _refuse_scan(part.path, images.column.shape, arrays, key, options)
    labels = None
    if options.looks_for_labels:
        labels = _labels_key(part.path, arrays, key, options)
        if labels is None:
            choices = [choice(labels=name) for name in possible_labels(arrays, key, options)]
            part = replace(part, labels=MissingLabels(tuple(choices)))
    part = _with_labels(part, arrays, labels, options)
    return _with_layout(part, images, options)


def with_roles(part: Part, arrays: Arrays, options: Options, has_rows: bool = False) -> Part:
    """Return ``part`` with the wanted images and labels. With ``has_rows``, the first axis counts the samples."""
    labels = None
    is_plain_table = options.claimed and not options.needs_images and not options.images_name
    if options.looks_for_labels and is_plain_table:
        labels = _labels_key(part.path, arrays, None, options)
    opens_images = options.needs_images or (options.needs_labels and not labels)

    key = None
    if opens_images:
        key = images_key(part, arrays, options)
    elif options.images_name or single_labels(arrays):
        with suppress(DataError):  # Only other fields are wanted, but the images show whether this is one sample.
            key = images_key(part, arrays, options)
    if key is None:
        return _with_labels(part, arrays, labels, options)

    if not has_rows and is_one_sample(part.path, arrays, key, options):
        arrays = {name: _with_one_row(array) for name, array in arrays.items()}
        part = replace(part, fields=Listed(arrays)).with_note("one sample in a file")
        has_rows = True
    if opens_images:
        return _with_all_roles(part, arrays, key, options, has_rows)
    return _with_labels(part, arrays, labels, options)
