"""Give a file of named arrays its roles."""

import functools
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...base import limits
from ...base.errors import DataError, data_error
from ...codecs import image
from ...emnist import splits
from ...formats.listing import Array, Arrays, Listed, listing
from ...formats.member_fields import arrays_in, spread
from ...table.column import Column, InMemory, OneRow, objects
from ...table.field import IMAGE, LABEL, Field
from ...table.members import RowMembers
from ...table.table import Typed
from .. import names
from ..axes import image_layout, image_size, label_end, label_end_undecided, layout_of, square_side, with_colour_order
from ..choices import choice
from ..labels import set_labels
from ..options import Options
from ..part import Part
from . import stacks
from .roles import find_images, find_labels, possible_labels


def _as_row(array: Array) -> Typed:
    field, column = array.open()
    if column.dtype.hasobject:
        return Field("", None, kind="json"), InMemory(objects([column.take(np.arange(column.count)).tolist()]))
    return replace(field, shape=(column.count, *column.shape)), OneRow(column)


def as_one_sample(arrays: Arrays) -> Arrays:
    """Each array as the only row of its field."""
    return {
        name: replace(array, count=1)
        if array.count is None or (array.count == 1 and not array.field.stacks)
        else Array(replace(array.field, shape=array.shape), 1, functools.partial(_as_row, array), array.declared)
        for name, array in arrays.items()
    }


def _class_names(arrays: Arrays, labels: str | None) -> list[str] | None:
    """The names of the classes, if exactly one array of text is named like a list of classes or labels."""
    lists = [
        array
        for key, array in arrays.items()
        if array.field.kind == "text" and key != labels and array.count and array.count <= limits.CLASSES
        if "class" in key.lower() or names.mentions_labels(key)
    ]
    if len(lists) != 1:
        return None
    column = lists[0].open()[1]
    found = column.take(np.arange(column.count)).tolist()
    return found if len(set(found)) == len(found) else None  # With repeats it has a name for each sample.


def _take_label_column(part: Part, raw: Column, options: Options) -> None:
    """Split the labels from the pixels of a CSV table that was saved as one array, as notebooks often do."""
    corners = (raw.take(rows)[:, [0, 1, -2, -1]].astype(np.float64) for rows in raw.slabs())
    given = options.label if options.label != "none" else None
    end = given or label_end(corners) or ("first" if part.convention.split else None)
    if end not in ("first", "last"):
        raise label_end_undecided(part.path)
    part.layout = layout_of(part.path, (raw.shape[0] - 1,), options, part.convention, skip=int(end == "first"))
    part.notes.append(f"label in the {end} column")
    if options.finds_labels:
        values = np.concatenate([raw.take(rows)[:, 0 if end == "first" else -1].copy() for rows in raw.slabs()])
        part.labels = part.convention.labels(values, lambda row: (part.path, f"row {row}"))


def _open_images(part: Part, array: Array, key: str) -> Typed:
    if not array.count:
        raise data_error(part.path, key or None, "has no rows.")
    limits.require(part.path, key or None, "the number of samples", array.count, limits.SAMPLES)
    if array.field.dtype is None and not array.encoded:
        raise data_error(part.path, key or None, "is not an array of numbers with rows, nor of encoded pictures.")
    field, column = found = (array.encoded or array.open)()
    if (
        len(column.shape) == 1
        and column.dtype == np.uint8
        and image.is_picture(column.take(np.zeros(1, np.int64))[0].data)
    ):
        members = RowMembers(column, part.path, key)
        field, column = found = arrays_in(members, spread(column.count), colours=True)
    what = "pictures" if field.kind == "picture" else f"{column.dtype} of shape {array.shape}"
    part.notes.append(f"images in {key!r}: {what}" if key else f"a stack of {what}")
    part.images, part.follows_exif = found, array.follows_exif
    part.bound |= {IMAGE: key} if key else {}
    return found


def _lay_out(part: Part, images: Typed, options: Options, has_labels: bool) -> None:
    field, raw = images
    size, width = image_size(options, part.convention), raw.shape[0] if len(raw.shape) == 1 else 0
    if not has_labels and width > 2 and (width - 1 == size if size else square_side(width - 1)):
        return _take_label_column(part, raw, options)
    if width and not part.convention.split and (options.shape or not square_side(width)):
        options = with_colour_order(part.path, raw.take(np.arange(min(raw.count, 64))), options)
    part.layout = image_layout(part.path, images, options, part.convention, ours=False)


def images_key(part: Part, arrays: Arrays, options: Options) -> str:
    if not options.images:
        return find_images(part.path, arrays, image_size(options, part.convention), options)
    if (key := options.images.strip("/")) not in arrays:
        raise data_error(part.path, None, f"has no {key!r}. Its arrays are {listing(arrays)}.")
    return key


def _labels_key(part: Part, arrays: Arrays, images: str | None, options: Options) -> str | None:
    if options.label_column and options.label_column not in arrays:
        raise data_error(part.path, None, f"has no {options.label!r} for label=. Its arrays are {listing(arrays)}.")
    if options.label_column:
        return options.label_column
    if images is None:
        return next((name for name in ("labels", "label") if name in arrays), None)
    if (key := find_labels(part.path, arrays, images, options)) is None:
        part.label_choices += [choice(labels=name) for name in possible_labels(arrays, images, options)]
    return key


def find_roles(part: Part, arrays: Arrays, options: Options, has_rows: bool = False) -> None:
    """Give ``part`` the roles that are wanted. With ``has_rows``, the first axis is known to count the samples."""
    wants_labels = options.finds_labels
    is_plain_table = IMAGE not in options.roles and options.claimed and not options.images
    labels = _labels_key(part, arrays, None, options) if wants_labels and is_plain_table else None
    images, key = None, None
    if IMAGE in options.roles or (LABEL in options.roles and not labels):
        key = images_key(part, arrays, options)
    elif options.images or stacks.single_labels(arrays):
        with suppress(DataError):  # Only other fields are wanted, but the images show whether this is one sample.
            key = images_key(part, arrays, options)
    if key is not None and not has_rows and stacks.is_one_image(part.path, arrays, key, options):
        arrays, has_rows = as_one_sample(arrays), True
        part.own = Listed(arrays)
        part.notes.append("one sample in a file")
    if key is not None and (IMAGE in options.roles or (LABEL in options.roles and not labels)):
        images = _open_images(part, arrays[key], key)
        if images[1].shape == (splits.PIXELS + 1,):
            part.convention = part.convention.for_bare_rows(part.path, options)
        if not has_rows:
            stacks.refuse_scan(part.path, images[1].shape, arrays, key, options)
        labels = _labels_key(part, arrays, key, options) if wants_labels else None
    if labels:
        set_labels(part, arrays[labels].open(), part.path, labels, options)
        part.bound[LABEL] = labels
    if (name := labels or options.labels_name) in arrays:
        part.classes = arrays[name].class_names or part.classes
    if not part.classes and (LABEL in options.roles or options.labels is not None):
        try:
            part.classes = _class_names(arrays, labels or options.labels_name)
        except DataError as error:  # Nobody has asked for the names yet, and the samples may be sound.
            part.class_fault = f"{error} As the class names are damaged, you may also give them with classes=."
            part.notes.append("the class names are damaged")
    if images:
        _lay_out(part, images, options, has_labels=bool(labels))
    if labels:
        part.notes.append(f"labels in {labels!r}")
