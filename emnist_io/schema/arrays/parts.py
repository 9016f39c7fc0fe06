"""From a file of arrays to a part of a dataset, by who wrote it and how its arrays are laid out."""

import functools
import posixpath
from collections.abc import Callable, Iterable
from dataclasses import replace

from ...base import limits
from ...base.errors import NotImages, data_error
from ...formats.hdf5 import ASIDE
from ...formats.listing import ArrayFile, Arrays, Listed
from ...table.field import listing
from .. import names
from ..axes import image_layout
from ..choices import choice, undecided
from ..labels import labels_in
from ..options import Options
from ..part import Images, Labels, Part
from . import matlab
from .finding import class_list_key, images_key, is_one_sample, with_roles
from .groups import sample_groups, with_groups


def _with_our_images(part: Part, file: ArrayFile, options: Options) -> Part:
    key = (options.images_name or "images").strip("/")
    array = file.find(key if options.images_name else "/images")
    opened = None
    if array:
        open_images = array.encoded or array.open
        opened = open_images()
    if not opened or not (opened[0].dtype or opened[0].kind == "picture"):
        what = "was written with no images"
        if options.images_name:
            what = f"has no images under {key!r}"
        problem = f"{what}. Pass fields= with some of {listing(part.fields.on_offer(None))}."
        raise data_error(part.path, None, problem, NotImages)
    field, column = opened
    limits.require(part.path, key, "the number of samples", column.count, limits.SAMPLES)
    if field.stacks:
        part = part.with_note(f"images in {key!r}: {column.dtype} of shape {(column.count, *column.shape)}")
    layout = image_layout(part.path, opened, options.shape, part.convention, is_ours=True)
    return replace(part, images=Images(field, column, layout, key))


def _of_our_file(part: Part, file: ArrayFile, options: Options) -> Part:
    if file.find("masks"):
        part = replace(part, mask_name="/masks" if file.find(ASIDE + "masks") else "masks")
    array = file.find("/labels") if options.looks_for_labels else None
    if options.needs_images or (options.needs_labels and not array and not options.claimed):
        part = _with_our_images(part, file, options)
    if not array:
        return part
    labels = labels_in(array.open(), part, part.path, "labels", options)
    return replace(part, labels=replace(labels, name="labels", note="labels in 'labels'"))


def _of_matlab_file(part: Part, arrays: Arrays, options: Options) -> Part:
    arrays, restored = matlab.with_samples_first(part.path, arrays, options.shape)
    part = replace(part, fields=Listed(arrays))
    has_orientation = part.convention.split or options.transpose is not None
    if has_orientation or not (options.needs_images or options.has_masks):
        return with_roles(part, arrays, options)

    key = images_key(part, arrays, options)
    is_matrix = len(arrays[key].shape) == 2
    if is_matrix and not is_one_sample(part.path, arrays, key, options):
        choices = [choice("as MATLAB's reshape would", transpose=True), choice("for rows", transpose=False)]
        raise undecided(part.path, "has flat images, which may be laid out column by column.", choices)
    if key not in restored and not options.has_given_labels:
        matlab.check_axes(part.path, arrays, key, options)
    transposed = is_matrix or key not in restored
    convention = replace(part.convention, transposed=transposed, why="MATLAB 7.3, so with its axes reversed")
    if transposed and options.shape and options.shape[-1] > 4:  # It was given for the upright image.
        options = replace(options, shape=(*options.shape[:-2], options.shape[-1], options.shape[-2]))
    return with_roles(replace(part, convention=convention), arrays, options)


def _refuse_unreadable(file: ArrayFile, options: Options) -> None:
    """Raise if an unreadable array may be the images or the labels, so that no other is taken for them."""
    finds_images = options.needs_images and not options.images_name and file.signal() is None
    finds_labels = options.looks_for_labels and options.label is None
    if file.missing and (finds_images or finds_labels):
        raise next(iter(file.missing.values()))
    for name, error in file.unreadable.items():
        if finds_images and (names.says_images(name) or name == "arr_0"):
            raise error
        if finds_labels and (names.says_labels(name) or name == "arr_1"):
            raise error


def _masks_beside(part: Part, arrays: Arrays) -> str | None:
    """Return the name of the masks in the images' own group."""
    if not part.images:
        return None
    group = posixpath.dirname(part.images.name or "")
    keys = [key for key in (f"{group}/masks", f"{group}/mask") if group and key in arrays]
    return keys[0] if len(keys) == 1 else None


def _without(contents: Callable[[], Iterable[str]], name: str | None) -> list[str]:
    return [other for other in contents() if other != name]


def _of_foreign_file(part: Part, file: ArrayFile, options: Options) -> Part:
    if not file.is_column_major:
        groups = sample_groups(file, options)
        if groups:
            _refuse_unreadable(file, options)
            return with_groups(part, file, *groups, options)
    arrays = dict(file.arrays)
    _refuse_unreadable(file, options)
    for name in filter(None, (options.images_name, options.label_column)):
        key = name.strip("/")
        if key not in arrays:
            array = file.find(key)
            if array:
                arrays[key] = array
    if file.is_column_major:
        part = _of_matlab_file(part, arrays, options)
    else:
        part = with_roles(part, arrays, options, file.has_rows)
    # The classes' names are converted with the labels.
    labels_key = options.labels_name
    if isinstance(part.labels, Labels):
        labels_key = part.labels.name
    class_list = class_list_key(arrays, labels_key)
    contents = functools.partial(_without, part.contents, class_list)
    return replace(part, mask_name=_masks_beside(part, arrays), contents=contents)


def parts_of(file: ArrayFile, options: Options) -> list[Part]:
    part = Part.of(file.path, options, file.fields, file.described)
    part = replace(part, contents=file.contents_later())
    if part.is_ours:
        return [_of_our_file(part, file, options)]
    return [_of_foreign_file(replace(part, linked_files=frozenset(file.linked_files())), file, options)]
