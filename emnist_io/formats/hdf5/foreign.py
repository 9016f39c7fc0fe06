"""The arrays of other people's HDF5, each with a way to open it."""

import functools
import posixpath
import re
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from ...base import limits
from ...base.errors import DataError, data_error
from ...codecs import image
from ...storage.store_choice import open_store
from ...table.column import OneRow, objects
from ...table.field import Field
from ...table.in_memory import InMemory
from ...table.members import Members, RowMembers, StoredMembers
from ...table.table import FieldColumn, typed
from ..listing import AXIS, SIGNAL, Array, Arrays
from ..member_fields import of_encoded_images
from . import heap, nexus
from .arrays import open_array
from .fields import field_of, open_field
from .library import FAULTS, child, once_each, opened, pipeline
from .open_files import file_of
from .through_h5py import ThroughH5py

_ATTRIBUTES = ("label", "labels", "class", "target", "y")  # that are listed as arrays of one value
_IMAGE_NAME = re.compile(r"ima?g|pic|pix|photo|jpe?g|png|^data$|^x(_|$)|_x$", re.IGNORECASE)
_TEXT = Field("", None, kind="text")


def later(file: h5py.File, action: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """Return a function that computes ``action(file, *arguments)`` once. It reopens the file if that is closed."""
    path = file.filename

    @functools.cache
    def run() -> Any:
        if file:
            return action(file, *arguments)
        with opened(path) as again:
            return action(again, *arguments)

    return run


def as_column(values: list[Any]) -> FieldColumn:
    """Return a column of single numbers or strings, as h5py gives them."""
    if not isinstance(values[0], bytes | str):
        return typed(InMemory(np.array(values)))
    for errors in ("replace", "backslashreplace"):  # The second keeps apart names that differ only in such bytes.
        texts = [value.decode(errors=errors) if isinstance(value, bytes) else value for value in values]
        if len(set(texts)) == len(set(values)):
            break
    return _TEXT, InMemory(objects(texts))


def _read_whole(file: h5py.File, key: str) -> FieldColumn:
    """Read a single value, or a list of strings, into memory."""
    dataset = file[key]
    limits.require(file.filename, key, "the size of the text in bytes", dataset.nbytes, limits.IMAGE_BYTES)
    heap.check(dataset)
    try:
        values = dataset[()]
    except FAULTS as error:
        raise data_error(file.filename, key, f"the values are corrupt ({error}). Copy the file again.") from None
    if not dataset.shape:
        return as_column([values])
    return as_column(values.reshape(-1).tolist())


def _members(file: h5py.File, key: str, member: str | None) -> Members:
    """Open an array of encoded images, which are read straight from the heap where possible."""
    dataset = child(file, key)
    ranges = None if member else heap.ranges(dataset)
    if ranges is None:
        return RowMembers(ThroughH5py(dataset, "its images are stored so", member, text=False), file.filename, key)
    offsets, sizes = ranges
    limits.require(file.filename, key, "the size of an image in bytes", int(sizes.max()), limits.IMAGE_BYTES)
    store = open_store([file_of(dataset)])
    return StoredMembers(store, np.zeros(len(dataset), np.int32), offsets, sizes, key)


def holds_an_encoded_image(dataset: h5py.Dataset) -> bool:
    """Return whether the whole array is the bytes of one PNG or JPEG."""
    if dataset.shape == () and dataset.dtype.kind == "V" and not dataset.dtype.names:
        return dataset.nbytes <= limits.IMAGE_BYTES and image.is_encoded_image(bytes(dataset[()]))
    is_bytes = dataset.ndim == 1 and dataset.dtype == np.uint8 and not dataset.is_virtual and not pipeline(dataset)
    return is_bytes and image.is_encoded_image(dataset[:8].tobytes())


def _one_member(file: h5py.File, key: str) -> Members:
    dataset = file[key]
    if dataset.shape:
        return RowMembers(OneRow(open_array(dataset)), file.filename, key)
    return RowMembers(InMemory(objects([bytes(dataset[()])])), file.filename, key)


def _encoded_images(file: h5py.File, key: str, member: str | None, field: Field) -> Array | None:
    """Return an array as encoded images, if it holds such. Strings are looked into only if their name suggests that."""
    is_bytes = field.kind == "bytes" or (field.shape == (None,) and field.dtype and field.dtype.itemsize == 1)
    has_image_name = _IMAGE_NAME.search(posixpath.basename(member or key))
    may_be_images = is_bytes or (field.kind == "text" and has_image_name)
    if not may_be_images or file[key].ndim != 1 or not len(file[key]):
        return None
    members = later(file, _members, key, member)
    try:
        first, _ = members().fetch(np.zeros(1, np.int64))
        if image.is_encoded_image(first.data):
            return of_encoded_images(members, len(file[key]))
    except DataError:
        if has_image_name:
            raise
    return None


def _as_array(
    file: h5py.File, key: str, dataset: h5py.Dataset, member: str | None, declared: str | None
) -> Array | None:
    """Return a dataset, or one member of a compound one, as an ``Array``. None if its values cannot be delivered."""
    dtype = dataset.dtype[member] if member else dataset.dtype
    field = field_of(dtype, dataset.shape[1:])
    if field is None:
        return None
    if holds_an_encoded_image(dataset):
        return of_encoded_images(later(file, _one_member, key), None)
    is_string = not member and h5py.check_string_dtype(dtype)
    if not dataset.shape:  # a single value
        if is_string:
            return Array(_TEXT, None, later(file, _read_whole, key))
        if field.stacks:
            return Array(field, None, later(file, _read_whole, key))
        return None
    images = _encoded_images(file, key, member, field)
    if images:
        return images
    count = len(dataset)
    if is_string and count > 0 and dataset.size == count:  # one string to a row
        return Array(_TEXT, count, later(file, _read_whole, key))
    return Array(field, count, later(file, open_field, f"/{_name_of(key, member)}"), declared)


def _name_of(key: str, member: str | None) -> str:
    return f"{key}/{member}" if member else key


def listed(file: h5py.File, key: str, dataset: h5py.Dataset, declared: str | None) -> Arrays:
    """Return the arrays that a dataset gives: itself, or each member if it is compound."""
    members = [None]
    if dataset.shape and dataset.dtype.names:
        members = dataset.dtype.names
    arrays = {}
    for member in members:
        array = _as_array(file, key, dataset, member, declared)
        if array is not None:
            arrays[_name_of(key, member)] = array
    return arrays


def single_attributes(item: h5py.HLObject) -> dict[str, Any]:
    """Return the attributes that may be a label, which is where a file or a group of one sample may keep it."""
    values = {name: np.asarray(item.attrs[name]) for name in _ATTRIBUTES if name in item.attrs}
    return {name: value.item() for name, value in values.items() if value.size == 1 and value.dtype.kind in "biufSU"}


def _distinct(file: h5py.File, everything: dict[str, h5py.Dataset], signals: list[str]) -> dict[str, h5py.Dataset]:
    """Return each dataset under one name, which is that of a NeXus signal if it has one. Signals come first."""
    preferred = {}
    for key in signals:
        item = child(file, key)
        if isinstance(item, h5py.Dataset):
            preferred[key] = item
    return once_each(preferred | everything)


def _declared_as(key: str, dataset: h5py.Dataset, signals: list[str]) -> str | None:
    if key in signals:
        return SIGNAL
    if nexus.is_axis(dataset):
        return AXIS
    return None


def arrays_of(file: h5py.File, everything: dict[str, h5py.Dataset], signals: list[str]) -> Arrays:
    """List a file's arrays, and its attributes that may be labels. An array with several names is listed once."""
    distinct = _distinct(file, everything, signals)
    in_file_order = {key: dataset for key, dataset in everything.items() if key in distinct} | distinct
    arrays: Arrays = {}
    for key, dataset in in_file_order.items():
        if dataset.shape is not None:
            arrays |= listed(file, key, dataset, _declared_as(key, dataset, signals))
    holders = [file, *(dataset for dataset in distinct.values() if dataset.ndim > 1)]
    for holder in holders[:3]:
        for name, value in single_attributes(holder).items():
            column = as_column([value])
            arrays.setdefault(name, Array(column[0], None, lambda column=column: column))  # type: ignore[misc]
    return arrays
