"""Labelled images in HDF5: ours, and other people's."""

import functools
import posixpath
from dataclasses import replace

import h5py

from ...base import limits
from ...base.errors import DataError, NotImages, data_error
from ...emnist import splits
from ...table.column import Names
from ...table.field import IMAGE, LABEL, MASK, listing
from ...table.table import typed
from ..bundles import Listed, find_roles, images_key
from ..labels import set_labels
from ..member_fields import image_layout
from ..parts import Convention, Description, Options, Part
from ..readings.arrays import Arrays
from ..readings.choices import NO_LABELS, NONE_FOUND, choice, doubt
from ..readings.folders import BY_PARENT
from . import foreign, groups, matlab
from .arrays import open_array
from .checksums import SAMPLES, check_whole, written_as
from .fields import ASIDE, FileFields, open_field, paged_field
from .library import datasets, opened, text_of


def _description(file: h5py.File) -> Description | None:
    if written_as(file) != SAMPLES:
        return None
    split = text_of(file.attrs["split"]) if "split" in file.attrs else None
    if split is not None and split not in splits.SPLITS:
        raise data_error(file.filename, "attribute 'split'", f"is {split!r}, which is no split of EMNIST.")
    classes = None
    if "classes" in list(file):
        check_whole(file["classes"])
        classes = [text_of(name) for name in file["classes"][()]]
    images = file.get("images")
    shape = () if images is None else paged_field(images).shape if isinstance(images, h5py.Group) else images.shape[1:]
    return Description(split, classes, (1, *shape) if len(shape) == 2 else shape)


def _open_ours(file: h5py.File, part: Part, options: Options) -> None:
    wants_labels = LABEL in options.roles and options.label != "none"
    if "masks" in file:
        part.bound[MASK] = "/masks" if ASIDE + "masks" in file else "masks"
    has_labels = wants_labels and "labels" in file
    if IMAGE in options.roles or (LABEL in options.roles and not has_labels and not options.claimed):
        key = options.images or "images"
        if "images" not in file and not options.images:
            problem = f"was written with no images. Pass fields= with some of {listing(part.own.on_offer(None))}."
            raise data_error(part.path, None, problem, NotImages)
        if (
            isinstance(file.get(key), h5py.Dataset)
            or (found := open_field(file, key, True)) is None
            or not (found[0].dtype or found[0].kind == "picture")
        ):
            foreign.check_is_array(file, key)
            found = typed(open_array(file[key], complete=True))
            part.notes.append(f"images in {key!r}: {file[key].dtype} of shape {file[key].shape}")
        limits.require(part.path, key, "the number of samples", found[1].count, limits.SAMPLES)
        part.images, part.bound[IMAGE] = found, key.strip("/")
        part.layout = image_layout(part.path, found, options, part.convention, ours=True)
    if has_labels:
        set_labels(part, typed(open_array(file["labels"], complete=True)), part.path, "labels", options)
        part.bound[LABEL] = "labels"
    if wants_labels:
        part.notes.append("labels in 'labels'" if has_labels else "no array of labels")


def _open_matlab(part: Part, arrays: Arrays, options: Options) -> None:
    arrays, restored = matlab.with_samples_first(part.path, arrays, options.shape)
    part.own, is_turned = Listed(arrays), False
    if (IMAGE in options.roles or options.has_masks) and not part.convention.split and options.transpose is None:
        key = images_key(part, arrays, options)
        if key not in restored and not options.has_given_labels:
            matlab.check_axes(part.path, arrays, key, options)
        is_turned = len(arrays[key].shape) == 2 or key not in restored
        part.convention = replace(part.convention, transposed=is_turned, why="MATLAB 7.3, so with its axes reversed")
    if is_turned and options.shape and options.shape[-1] > 4:  # It was given for the upright image.
        options = replace(options, shape=(*options.shape[:-2], *options.shape[:-3:-1]))
    find_roles(part, arrays, options)
    if is_turned and part.images and len(part.images[1].shape) == 1:
        problem = "has flat images, which are read column by column, as MATLAB's reshape would."
        choices = [choice("if that is right", transpose=True), choice("for row by row", transpose=False)]
        part.doubts.append(doubt(part.path, problem, choices))


def _open_groups(part: Part, groups: list[str], arrays: Arrays, options: Options) -> None:
    part.own, part.rows = Listed(arrays), len(groups)
    part.keys = functools.partial(Names, len(groups), groups.__getitem__)
    part.notes.append("a group for each sample")
    find_roles(part, arrays, replace(options, images=options.images and posixpath.basename(options.images)), True)
    if LABEL in options.roles and part.labels is None and len({*map(posixpath.dirname, groups)}) > 1:
        part.doubts.append(doubt(part.path, NONE_FOUND, [BY_PARENT, NO_LABELS]))


def _open_foreign(file: h5py.File, part: Part, options: Options) -> None:
    wanted = [name.strip("/") for name in (options.images, options.label) if name]
    try:
        everything = datasets(file)
    except DataError:  # a link to a missing file, which matters only if something must be searched for
        if LABEL in options.roles or (IMAGE in options.roles and not options.images):
            raise
        everything = {}
    if matlab.recognises(everything):
        return _open_matlab(part, foreign.arrays_of(file, matlab.variables(everything), wanted), options)
    if found := groups.samples_in_groups(file, everything, options):
        return _open_groups(part, *found, options)
    arrays = foreign.arrays_of(file, everything, wanted)
    if options.images and options.images.strip("/") not in arrays:
        foreign.check_is_array(file, options.images)
        raise data_error(part.path, options.images, "is not an array of numbers with rows.")
    find_roles(part, arrays, options)
    group = posixpath.dirname(part.bound.get(IMAGE, ""))
    if group and len(beside := [key for x in ("masks", "mask") if (key := f"{group}/{x}") in everything]) == 1:
        part.bound[MASK] = beside[0]


def open_file(path: str, options: Options) -> Part:
    with opened(path) as file:
        described = _description(file)
        part = Part(path, Convention.of(path, options, described), FileFields(path), ours=described is not None)
        part.classes, part.shape = (described.classes, described.shape) if described else (None, ())
        (_open_ours if described else _open_foreign)(file, part, options)
    return part


def arrays_of(path: str) -> Arrays:
    """For a file that holds only labels or masks."""
    with opened(path) as file:
        everything = datasets(file)
        if not matlab.recognises(everything):
            return foreign.arrays_of(file, everything, [])
        return matlab.with_samples_first(path, foreign.arrays_of(file, matlab.variables(everything), []))[0]
