"""From a file of arrays to a part of a dataset, by how its arrays are laid out."""

import fnmatch
import functools
import posixpath
from dataclasses import replace

from ...base import limits
from ...base.errors import NotImages, data_error
from ...formats.hdf5 import ASIDE
from ...formats.listing import ArrayFile, Arrays, Listed
from ...formats.series import without_numbers
from ...table.column import Names
from ...table.field import IMAGE, LABEL, MASK, listing
from .. import names
from ..axes import image_layout
from ..choices import choice, undecided
from ..folders import BY_PARENT
from ..labels import set_labels
from ..options import Options
from ..part import Part
from . import matlab
from .finding import find_roles, images_key
from .stacks import is_one_image


def _read_ours(file: ArrayFile, part: Part, options: Options) -> None:
    if file.find("masks"):
        part.bound[MASK] = "/masks" if file.find(ASIDE + "masks") else "masks"
    labels = file.find("/labels") if options.finds_labels else None
    if IMAGE in options.roles or (LABEL in options.roles and not labels and not options.claimed):
        key = (options.images or "images").strip("/")
        array = file.find(key if options.images else "/images")
        images = array and (array.encoded or array.open)()
        if not images or not (images[0].dtype or images[0].kind == "picture"):
            what = f"has no images under {key!r}" if options.images else "was written with no images"
            problem = f"{what}. Pass fields= with some of {listing(part.own.on_offer(None))}."
            raise data_error(part.path, None, problem, NotImages)
        limits.require(part.path, key, "the number of samples", images[1].count, limits.SAMPLES)
        if images[0].stacks:
            part.notes.append(f"images in {key!r}: {images[1].dtype} of shape {(images[1].count, *images[1].shape)}")
        part.images, part.bound[IMAGE] = images, key
        part.layout = image_layout(part.path, images, options, part.convention, ours=True)
    if labels:
        set_labels(part, labels.open(), part.path, "labels", options)
        part.bound[LABEL] = "labels"
        part.notes.append("labels in 'labels'")


def _read_matlab(arrays: Arrays, part: Part, options: Options) -> None:
    arrays, restored = matlab.with_samples_first(part.path, arrays, options.shape)
    part.own, is_turned = Listed(arrays), False
    if (IMAGE in options.roles or options.has_masks) and not part.convention.split and options.transpose is None:
        key = images_key(part, arrays, options)
        if len(arrays[key].shape) == 2 and not is_one_image(part.path, arrays, key, options):
            choices = [choice("as MATLAB's reshape would", transpose=True), choice("for rows", transpose=False)]
            raise undecided(part.path, "has flat images, which may be laid out column by column.", choices)
        if key not in restored and not options.has_given_labels:
            matlab.check_axes(part.path, arrays, key, options)
        is_turned = len(arrays[key].shape) == 2 or key not in restored
        part.convention = replace(part.convention, transposed=is_turned, why="MATLAB 7.3, so with its axes reversed")
    if is_turned and options.shape and options.shape[-1] > 4:  # It was given for the upright image.
        options = replace(options, shape=(*options.shape[:-2], *options.shape[:-3:-1]))
    find_roles(part, arrays, options)


def _are_samples(file: ArrayFile, groups: list[str], images: str, options: Options) -> bool:
    arrays = file.gathered(groups[:1], images)
    if images not in arrays or arrays[images].encoded:
        return images in arrays
    shape = arrays[images].field.shape
    if len({without_numbers(names.last_step(group)) for group in groups}) == 1 and shape == shape[:1] * 2:
        return True
    unstacked = {}
    for name, array in arrays.items():
        count, *row = array.field.shape or [None]
        unstacked[name] = replace(array, count=count, field=replace(array.field, shape=tuple(row)))
    return is_one_image(file.path, unstacked, images, options)


def _sample_groups(file: ArrayFile, options: Options) -> tuple[list[str], str] | None:
    """The groups that are each a sample, and the name of the image within them. None if there are none.

    images= may be a name within a group, or a pattern such as "train/*/image" that also picks the groups.
    """
    given, grouped = (options.images or "").strip("/"), file.grouped_arrays()
    if given in grouped:
        return None
    places: dict[str, list[str]] = {}
    for key in filter(grouped.get, grouped):
        group, name = posixpath.split(key)
        if (name == given or fnmatch.fnmatchcase(key, given)) if given else name not in options.taken:
            places.setdefault(name, []).append(group)
    for name, groups in sorted(places.items(), key=lambda item: -len(item[1])):
        if len(groups) < 2 or names.are_subsets({*map(names.last_step, groups)}):
            continue
        if _are_samples(file, groups, name, options):
            if names.are_subsets(tops := sorted({group.partition("/")[0] for group in groups})):
                choices = [choice(images=f"{top}/*/{name}") for top in tops]
                raise undecided(file.path, "has a group for each sample, in several parts of a dataset.", choices)
            return groups, name
    return None


def _read_groups(file: ArrayFile, groups: list[str], images: str, part: Part, options: Options) -> None:
    arrays = file.gathered(groups, images)
    part.own, part.rows = Listed(arrays), len(groups)
    part.keys = functools.partial(Names, len(groups), groups.__getitem__)
    part.notes.append("a group for each sample")
    places = map(posixpath.split, file.grouped_arrays())
    members = set(groups)
    inside = {name for group, name in places if group in members} | file.attribute_names(groups[0])
    part.companions = functools.partial(sorted, inside)
    find_roles(part, arrays, replace(options, images=options.images and images), has_rows=True)
    if len({*map(posixpath.dirname, groups)}) > 1:
        part.label_choices.append(BY_PARENT)


def _refuse_unreadable(file: ArrayFile, options: Options) -> None:
    """An array that cannot be read may be the images or the labels, so that no other may be taken for them."""
    finds_images = IMAGE in options.roles and not options.images and file.signal() is None
    finds_labels = options.finds_labels and options.label is None
    for error in file.missing.values() if finds_images or finds_labels else ():
        raise error
    for name, error in file.unreadable.items():
        if finds_images and (names.says_images(name) or name == "arr_0"):
            raise error
        if finds_labels and (names.says_labels(name) or name == "arr_1"):
            raise error


def read(file: ArrayFile, options: Options) -> Part:
    part = Part.of(file.path, options, file.fields, file.described)
    if part.ours:
        _read_ours(file, part, options)
        return part
    part.linked_files = file.linked_files()
    if not file.is_column_major and (samples := _sample_groups(file, options)):
        _refuse_unreadable(file, options)
        _read_groups(file, *samples, part, options)
        return part
    arrays = dict(file.arrays)
    _refuse_unreadable(file, options)
    for name in (name.strip("/") for name in (options.images, options.label_column) if name):
        if name not in arrays and (array := file.find(name)):
            arrays[name] = array
    if file.is_column_major:
        _read_matlab(arrays, part, options)
        return part
    own = part.own
    find_roles(part, arrays, options, file.has_rows)
    is_one_sample = part.own is not own  # Its fields then have one row each.
    attributes = file.attribute_names("/") if is_one_sample else set()
    part.companions = functools.partial(sorted, {*file.unreadable, *attributes})
    group = posixpath.dirname(part.bound.get(IMAGE, ""))
    if group and len(beside := [key for name in ("masks", "mask") if (key := f"{group}/{name}") in arrays]) == 1:
        part.bound[MASK] = beside[0]
    return part
