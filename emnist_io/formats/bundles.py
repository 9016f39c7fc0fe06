"""Images and labels in a file of named arrays or columns: other people's HDF5, .npy, .npz and Parquet."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..base import limits
from ..base.errors import DataError, data_error
from ..codecs import image
from ..table.column import Column, InMemory, OneRow, objects
from ..table.field import IMAGE, LABEL, Field
from ..table.members import Members, RowMembers
from ..table.table import Typed
from .labels import set_labels
from .member_fields import arrays_in, image_layout, spread
from .parts import Options, OwnFields, Part
from .readings import names, stacks
from .readings.arrays import Array, Arrays, find_images, find_labels, listing
from .readings.axes import image_size, label_end, label_end_undecided, layout_of, square_side, with_colour_order


class Listed(OwnFields):
    """The fields of a file whose arrays have been listed."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = {name: array for name, array in arrays.items() if name and array.count is not None}

    def describe(self, count: int | None) -> dict[str, Field]:
        fitting = {name: array for name, array in self._arrays.items() if count in (None, array.count)}
        return {name: array.open()[0] if array.as_images else array.field for name, array in fitting.items()}

    def has(self, name: str) -> bool:
        return name in self._arrays

    def open(self, name: str) -> Typed | None:
        return self._arrays[name].open() if self.has(name) else None


def of_pictures(
    members: Callable[[], Members], count: int | None, finish: Callable[[Typed], Typed] | None = None
) -> Array:
    """An array of encoded pictures. ``finish`` is given their column once it is opened."""

    @functools.cache
    def decoded(colours: bool) -> Typed:
        found = arrays_in(members(), spread(count or 1), colours)
        return finish(found) if finish else found

    unknown = Field("", None, kind="picture")
    return Array(unknown, count, functools.partial(decoded, False), as_images=functools.partial(decoded, True))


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
    if LABEL in options.roles and options.label != "none":
        values = np.concatenate([raw.take(rows)[:, 0 if end == "first" else -1].copy() for rows in raw.slabs()])
        part.labels = part.convention.labels(values, lambda row: (part.path, f"row {row}"))


def _open_images(part: Part, array: Array, key: str) -> Typed:
    if not array.count:
        raise data_error(part.path, key or None, "has no rows.")
    limits.require(part.path, key or None, "the number of samples", array.count, limits.SAMPLES)
    if array.field.dtype is None and not array.as_images:
        raise data_error(part.path, key or None, "is not an array of numbers with rows, nor of encoded pictures.")
    field, column = found = (array.as_images or array.open)()
    if (
        len(column.shape) == 1
        and column.dtype == np.uint8
        and image.is_picture(column.take(np.zeros(1, np.int64))[0].data)
    ):
        members = RowMembers(column, part.path, key)
        field, column = found = arrays_in(members, spread(column.count), colours=True)
    what = "pictures" if field.kind == "picture" else f"{column.dtype} of shape {array.shape}"
    part.notes.append(f"images in {key!r}: {what}" if key else f"a stack of {what}")
    part.images, part.bound = found, part.bound | ({IMAGE: key} if key else {})
    return found


def _lay_out(part: Part, images: Typed, options: Options, has_labels: bool) -> None:
    field, raw = images
    size, width = image_size(options, part.convention), raw.shape[0] if len(raw.shape) == 1 else 0
    if not has_labels and width > 2 and (width - 1 == size if size else square_side(width - 1)):
        return _take_label_column(part, raw, options)
    if width and not part.convention.split and (options.shape or not square_side(width)):
        options = with_colour_order(part.path, raw.take(np.arange(min(raw.count, 64))), options, part.doubts)
    part.layout = image_layout(part.path, images, options, part.convention, ours=False)


def images_key(part: Part, arrays: Arrays, options: Options) -> str:
    if not options.images:
        return find_images(part.path, arrays, image_size(options, part.convention), options)
    if (key := options.images.strip("/")) not in arrays:
        raise data_error(part.path, None, f"has no {key!r}. Its arrays are {listing(arrays)}.")
    return key


def _labels_key(part: Part, arrays: Arrays, images: str | None, options: Options) -> str | None:
    if options.label not in (None, "first", "last") and options.label in arrays:
        return options.label
    if options.label not in (None, "first", "last"):
        raise data_error(part.path, None, f"has no {options.label!r} for label=. Its arrays are {listing(arrays)}.")
    if images is None:
        return next((name for name in ("labels", "label") if name in arrays), None)
    return find_labels(part.path, arrays, images, arrays[images].count or 0, options, part.doubts)


def find_roles(part: Part, arrays: Arrays, options: Options, has_rows: bool = False) -> None:
    """Give ``part`` the roles that are wanted. With ``has_rows``, the first axis is known to count the samples."""
    wants_labels = LABEL in options.roles and options.label != "none"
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
        if not has_rows:
            stacks.refuse_scan(part.path, images[1].shape, arrays, key, options)
        labels = _labels_key(part, arrays, key, options) if wants_labels else None
    if labels:
        set_labels(part, arrays[labels].open(), part.path, labels, options)
        part.bound[LABEL] = labels
    if not part.classes and (LABEL in options.roles or options.labels is not None):
        try:
            part.classes = _class_names(arrays, labels or options.labels_name)
        except DataError as error:  # Nobody has asked for the names yet, and the samples may be sound.
            part.class_fault = f"{error} As the class names are damaged, you may also give them with classes=."
            part.notes.append("the class names are damaged")
    if images:
        _lay_out(part, images, options, has_labels=bool(labels))
    if wants_labels and (labels or part.labels is None):
        part.notes.append(f"labels in {labels!r}" if labels else "no array of labels")
