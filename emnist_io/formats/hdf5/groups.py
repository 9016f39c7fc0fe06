"""HDF5 with a group for each sample."""

from dataclasses import replace

import h5py
import numpy as np

from ...base.errors import data_error
from ...table.column import OneRow, objects
from ...table.field import Field, common_shape
from ...table.in_memory import InMemory
from ...table.joined import joined
from ...table.members import Members, RowMembers
from ...table.table import FieldColumn, typed
from ..listing import Array, Arrays
from ..member_fields import of_encoded_images
from . import foreign, heap
from .arrays import open_array, plain_offset, rows_at
from .fields import field_of

Datasets = dict[str, h5py.Dataset]


def _find_in_groups(file: h5py.File, groups: list[str], name: str) -> list[h5py.Dataset]:
    """Return the dataset of this name in every group. All must have one number of axes and one kind of dtype."""
    datasets: list[h5py.Dataset] = []
    for group in groups:
        dataset = file.get(f"{group}/{name}")
        if not isinstance(dataset, h5py.Dataset):
            raise data_error(file.filename, group, f"has no {name!r}, unlike {groups[0]!r}.")
        datasets.append(dataset)
        first = datasets[0]
        if (dataset.ndim, dataset.dtype.kind) != (first.ndim, first.dtype.kind):
            problem = (
                f"is {dataset.dtype} of shape {dataset.shape}, but the first is {first.dtype} of shape {first.shape}."
            )
            raise data_error(file.filename, dataset.name, problem)
    return datasets


def _gather(file: h5py.File, groups: list[str], name: str) -> FieldColumn:
    """Open the array of this name in every group as one column."""
    datasets = _find_in_groups(file, groups, name)
    first = datasets[0]
    if not first.shape and first.dtype.kind == "V":
        return Field("", None, kind="bytes"), InMemory(objects([bytes(dataset[()]) for dataset in datasets]))
    if not first.shape or h5py.check_string_dtype(first.dtype):
        for dataset in datasets:
            heap.check(dataset)
        return foreign.as_column([dataset[0] if dataset.shape else dataset[()] for dataset in datasets])
    return _gather_arrays(file, datasets, name)


def _gather_arrays(file: h5py.File, datasets: list[h5py.Dataset], name: str) -> FieldColumn:
    """Open numeric arrays as a column with a row for each."""
    first = datasets[0]
    layout = (first.shape, first.dtype, first.id.fileno)
    if all((dataset.shape, dataset.dtype, dataset.id.fileno) == layout for dataset in datasets):
        offsets = [plain_offset(dataset) for dataset in datasets]
        if None not in offsets:
            return typed(rows_at(first, np.array(offsets, np.int64), first.shape, first.dtype))
    rows = [OneRow(open_array(dataset)) for dataset in datasets]
    column = joined(rows)
    if not column.dtype.hasobject:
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
    """Return the first group's arrays and label attributes, each with a row for every group."""
    arrays = {}
    prefix = f"{groups[0]}/"
    for key, dataset in everything.items():
        if not key.startswith(prefix):
            continue
        name = key.removeprefix(prefix)
        is_text = h5py.check_string_dtype(dataset.dtype) and dataset.size == 1 and dataset.ndim < 2
        field = field_of(dataset.dtype, () if is_text else dataset.shape)
        if foreign.holds_an_encoded_image(dataset):
            arrays[name] = of_encoded_images(foreign.later(file, _members, groups, name), len(groups))
        elif field and (is_text or field.stacks):
            arrays[name] = Array(field, len(groups), foreign.later(file, _gather, groups, name))
    for holders in (groups, [f"{group}/{images}" for group in groups]):
        for name, value in foreign.single_attributes(file[holders[0]]).items():
            gather = foreign.later(file, _gather_attribute, holders, name)
            arrays.setdefault(name, Array(foreign.as_column([value])[0], len(groups), gather))
    return arrays
