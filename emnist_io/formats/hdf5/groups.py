"""HDF5 with a group for each sample."""

import fnmatch
import posixpath
from dataclasses import replace

import h5py
import numpy as np

from ...base.errors import data_error
from ...table.column import InMemory, OneRow, objects
from ...table.field import Field, common_shape
from ...table.joined import joined
from ...table.members import Members, RowMembers
from ...table.table import Typed, typed
from ..bundles import of_pictures
from ..parts import Options
from ..readings import names
from ..readings.arrays import Array, Arrays
from ..readings.choices import choice, undecided
from ..readings.stacks import is_one_image
from . import foreign, heap
from .arrays import open_array, plain_offset, rows_at
from .fields import field_of

Datasets = dict[str, h5py.Dataset]


def _gather(file: h5py.File, groups: list[str], name: str) -> Typed:
    """The array of this name in every group, as one column."""
    found: list[h5py.Dataset] = []
    for group in groups:
        if not isinstance(each := file.get(f"{group}/{name}"), h5py.Dataset):
            raise data_error(file.filename, group, f"has no {name!r}, unlike {groups[0]!r}.")
        if found and (each.ndim, each.dtype.kind) != (found[0].ndim, found[0].dtype.kind):
            unlike = (
                f"is {each.dtype} of shape {each.shape}, but the first is {found[0].dtype} of shape {found[0].shape}."
            )
            raise data_error(file.filename, each.name, unlike)
        found.append(each)
    first = found[0]
    if not first.shape and first.dtype.kind == "V":
        return Field("", None, kind="bytes"), InMemory(objects([bytes(each[()]) for each in found]))
    if not first.shape or h5py.check_string_dtype(first.dtype):
        for each in found:
            heap.check(each)
        return foreign.as_column([each[()] if not each.shape else each[0] for each in found])
    is_alike = all((x.shape, x.dtype, x.id.fileno) == (first.shape, first.dtype, first.id.fileno) for x in found)
    if is_alike and None not in (offsets := [plain_offset(each) for each in found]):
        return typed(rows_at(first, np.array(offsets, np.int64), first.shape, first.dtype))
    rows = [OneRow(open_array(each)) for each in found]
    if not (column := joined(rows)).dtype.hasobject:
        return typed(column)
    if len({row.dtype for row in rows}) > 1:
        raise data_error(file.filename, name, "differs from group to group in both its shape and its dtype.")
    return replace(typed(rows[0])[0], shape=common_shape(row.shape for row in rows)), column


def _gather_attribute(file: h5py.File, holders: list[str], name: str) -> Typed:
    values = [foreign.label_attributes(file[holder]).get(name) for holder in holders]
    for holder, value in zip(holders, values, strict=True):
        if value is None or isinstance(value, str | bytes) != isinstance(values[0], str | bytes):
            raise data_error(file.filename, holder, f"has no attribute {name!r} like that of {holders[0]!r}.")
    return foreign.as_column(values)


def _members(file: h5py.File, groups: list[str], name: str) -> Members:
    return RowMembers(_gather(file, groups, name)[1], file.filename, name)


def _arrays(file: h5py.File, everything: Datasets, groups: list[str], images: str) -> Arrays:
    """The first group's arrays, each with a row for every group."""
    found, start = {}, f"{groups[0]}/"
    for name, dataset in ((key.removeprefix(start), x) for key, x in everything.items() if key.startswith(start)):
        is_text = h5py.check_string_dtype(dataset.dtype) and dataset.size == 1 and dataset.ndim < 2
        field = field_of(dataset.dtype, () if is_text else dataset.shape)
        if foreign.holds_a_picture(dataset):
            found[name] = of_pictures(foreign.later(file, _members, groups, name), len(groups))
        elif field and (is_text or field.stacks):
            found[name] = Array(field, len(groups), foreign.later(file, _gather, groups, name))
    for holders in (groups, [f"{group}/{images}" for group in groups]):
        for name, value in foreign.label_attributes(file[holders[0]]).items():
            gather = foreign.later(file, _gather_attribute, holders, name)
            found.setdefault(name, Array(foreign.as_column([value])[0], len(groups), gather))
    return found


def _are_samples(file: h5py.File, everything: Datasets, groups: list[str], images: str, options: Options) -> bool:
    dataset, arrays = everything[f"{groups[0]}/{images}"], _arrays(file, everything, groups[:1], images)
    if images not in arrays or arrays[images].as_images:
        return images in arrays
    are_numbered = len({names.without_numbers(names.last_step(group)) for group in groups}) == 1
    if are_numbered and dataset.ndim == 2 and dataset.shape[0] == dataset.shape[1]:
        return True
    unstacked = {
        name: replace(
            array, count=(array.field.shape or [None])[0], field=replace(array.field, shape=array.field.shape[1:])
        )
        for name, array in arrays.items()
    }
    return is_one_image(file.filename, unstacked, images, options)


def samples_in_groups(file: h5py.File, everything: Datasets, options: Options) -> tuple[list[str], Arrays] | None:
    """The groups that are samples, and their arrays by the names that they have within a group. None if none are.

    images= may be a name within a group, or a pattern such as "train/*/image" that also picks the groups.
    """
    given = (options.images or "").strip("/")
    if given in everything:
        return None
    places: dict[str, list[str]] = {}
    for key, dataset in everything.items():
        group, name = posixpath.split(key)
        is_meant = (name == given or fnmatch.fnmatchcase(key, given)) if given else name not in options.taken
        if group and is_meant and (name in places or dataset.ndim in (2, 3) or foreign.holds_a_picture(dataset)):
            places.setdefault(name, []).append(group)
    for name, groups in sorted(places.items(), key=lambda item: -len(item[1])):
        if len(groups) > 1 and not names.are_subsets({*map(names.last_step, groups)}):
            if _are_samples(file, everything, groups, name, options):
                if names.are_subsets(tops := sorted({group.partition("/")[0] for group in groups})):
                    choices = [choice(images=f"{top}/*/{name}") for top in tops]
                    raise undecided(
                        file.filename, "has a group for each sample, in several parts of a dataset.", choices
                    )
                return groups, _arrays(file, everything, groups, name)
    return None
