"""Labelled images in HDF5: ours, and other people's."""

import functools
import posixpath
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from ...base import limits
from ...base.errors import DataError, NotImages, data_error
from ...emnist import splits
from ...table.column import Column
from ...table.field import IMAGE, LABEL, MASK, listing
from ...table.table import typed
from ..csv.columns import label_end
from ..labels import as_labels
from ..parts import (
    Convention,
    Description,
    Options,
    Part,
    image_size,
    layout_of,
    square_side,
)
from . import foreign
from .arrays import open_array
from .checksums import SAMPLES, check_whole, written_as
from .fields import ASIDE, Arrays, open_field
from .library import datasets, opened


def _text(value: Any) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def _description(file: h5py.File) -> Description | None:
    if written_as(file) != SAMPLES:
        return None
    split = _text(file.attrs["split"]) if "split" in file.attrs else None
    if split is not None and split not in splits.SPLITS:
        raise data_error(file.filename, "attribute 'split'", f"is {split!r}, which is no split of EMNIST.")
    classes = None
    if "classes" in list(file):
        check_whole(file["classes"])
        classes = [_text(name) for name in file["classes"][()]]
    shape = file["images"].shape[1:] if "images" in file else ()
    return Description(split, classes, (1, *shape) if len(shape) == 2 else shape)


def _take_label_column(part: Part, raw: Column, options: Options) -> None:
    """For a CSV table that was saved as one array, as a popular notebook recipe does."""
    corners = (raw.take(rows)[:, [0, 1, -2, -1]].astype(np.float64) for rows in raw.slabs())
    given = options.label if options.label != "none" else None
    end = given or label_end(corners) or ("first" if part.convention.split else None)
    if end not in ("first", "last"):
        problem = 'the label may be the first column or the last. Pass label="first" or "last".'
        raise data_error(part.path, None, problem)
    part.layout = layout_of(part.path, (raw.shape[0] - 1,), options, part.convention, skip=int(end == "first"))
    part.notes.append(f"label in the {end} column")
    if LABEL in options.roles and options.label != "none":
        values = np.concatenate([raw.take(rows)[:, 0 if end == "first" else -1].copy() for rows in raw.slabs()])
        part.labels = part.convention.labels(values, lambda row: (part.path, f"row {row}"))


def _open_images(file: h5py.File, walk: Callable[[], foreign.Arrays], part: Part, options: Options) -> Column:
    size = image_size(options, part.convention)
    key = options.images or ("images" if part.ours else foreign.find_images(part.path, walk(), size, options))
    if part.ours and "images" not in file and not options.images:
        problem = f"was written with no images. Pass fields= with some of {listing(part.own.on_offer(None))}."
        raise data_error(part.path, None, problem, NotImages)
    if isinstance(file.get(key), h5py.Dataset) or (found := open_field(file, key)) is None or not found[0].stacks:
        foreign.check_is_array(file, key)
        found = typed(open_array(file[key], complete=part.ours))
        part.notes.append(f"images in {key!r}: {file[key].dtype} of shape {file[key].shape}")
    if not found[1].count:
        raise data_error(part.path, key, "has no rows.")
    limits.require(part.path, key, "the number of samples", found[1].count, limits.SAMPLES)
    part.images, part.bound[IMAGE] = found, key.strip("/")
    return found[1]


def open_file(path: str, options: Options) -> Part:
    with opened(path) as file:
        described = _description(file)
        walk = functools.cache(lambda: datasets(file))  # It is slow, and a file of ours needs none.
        part = Part(path, Convention.of(path, options, described), Arrays(path), ours=described is not None)
        wants_labels, labels_key, raw = LABEL in options.roles and options.label != "none", None, None
        if described and "masks" in file:
            part.bound[MASK] = "/masks" if ASIDE + "masks" in file else "masks"
        plain_table = IMAGE not in options.roles and options.claimed and not options.images
        if wants_labels and (described or plain_table):
            labels_key = next((name for name in foreign.LABEL_NAMES[: 1 if described else 2] if name in file), None)
        if IMAGE in options.roles or (
            LABEL in options.roles and not labels_key and not (described and options.claimed)
        ):
            raw = _open_images(file, walk, part, options)
            if wants_labels and not described:
                labels_key = foreign.find_labels(path, walk(), part.bound[IMAGE], raw.count, options)
        group = posixpath.dirname(part.bound.get(IMAGE, ""))
        if group and len(beside := [key for x in ("masks", "mask") if (key := f"{group}/{x}") in file]) == 1:
            part.bound[MASK] = beside[0]
        if labels_key:
            found = open_field(file, labels_key) if not described else typed(open_array(file[labels_key], True))
            if found is None:
                raise data_error(path, labels_key, 'is no array of labels. Pass labels=, or labels="none".')
            part.labels = as_labels(found, path, labels_key, part.count, part.convention)
            part.bound[LABEL] = labels_key
        if LABEL in options.roles or options.labels is not None:
            try:
                part.classes = described.classes if described else foreign.class_names(walk())
            except DataError as error:  # Nobody has asked for the names yet, and the samples may be sound.
                part.class_fault = str(error)
                part.notes.append("the class names are damaged")
    size, width = image_size(options, part.convention), raw.shape[0] if raw and len(raw.shape) == 1 else 0
    if raw and labels_key is None and width > 2 and (width - 1 == size if size else square_side(width - 1)):
        _take_label_column(part, raw, options)
        return part
    if raw:
        part.layout = layout_of(path, raw.shape, options, part.convention, channels_last=False if described else None)
    if wants_labels:
        part.notes.append(f"labels in {labels_key!r}" if labels_key else "no array of labels")
    return part
