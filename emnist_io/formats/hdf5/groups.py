"""HDF5 with a group for each sample."""

from dataclasses import replace

import h5py
import numpy as np

from ...base.errors import data_error
from ...table.column import InMemory, OneRow, objects
from ...table.field import Field, common_shape
from ...table.joined import joined
from ...table.members import Members, RowMembers
from ...table.table import FieldColumn, typed
from ..listing import Array, Arrays
from ..member_fields import of_encoded_images
from . import foreign, heap
from .arrays import open_array, plain_offset, rows_at
from .fields import field_of

Datasets = dict[str, h5py.Dataset]


def _gather(file: h5py.File, groups: list[str], name: str) -> FieldColumn:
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


def _gather_attribute(file: h5py.File, holders: list[str], name: str) -> FieldColumn:
    values = [foreign.single_attributes(file[holder]).get(name) for holder in holders]
    for holder, value in zip(holders, values, strict=True):
        if value is None or isinstance(value, str | bytes) != isinstance(values[0], str | bytes):
            raise data_error(file.filename, holder, f"has no attribute {name!r} like that of {holders[0]!r}.")
    return foreign.as_column(values)


def _members(file: h5py.File, groups: list[str], name: str) -> Members:
    return RowMembers(_gather(file, groups, name)[1], file.filename, name)


def gathered(file: h5py.File, everything: Datasets, groups: list[str], images: str) -> Arrays:
    """The first group's arrays, each with a row for every group."""
    found, start = {}, f"{groups[0]}/"
    for name, dataset in ((key.removeprefix(start), x) for key, x in everything.items() if key.startswith(start)):
        is_text = h5py.check_string_dtype(dataset.dtype) and dataset.size == 1 and dataset.ndim < 2
        field = field_of(dataset.dtype, () if is_text else dataset.shape)
        if foreign.holds_an_encoded_image(dataset):
            found[name] = of_encoded_images(foreign.later(file, _members, groups, name), len(groups))
        elif field and (is_text or field.stacks):
            found[name] = Array(field, len(groups), foreign.later(file, _gather, groups, name))
    for holders in (groups, [f"{group}/{images}" for group in groups]):
        for name, value in foreign.single_attributes(file[holders[0]]).items():
            gather = foreign.later(file, _gather_attribute, holders, name)
            found.setdefault(name, Array(foreign.as_column([value])[0], len(groups), gather))
    return found
