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
from ...table.column import InMemory, OneRow, objects
from ...table.field import Field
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
_MAY_HOLD_PICTURES = re.compile(r"ima?g|pic|pix|photo|jpe?g|png|^data$|^x(_|$)|_x$", re.IGNORECASE)
_TEXT = Field("", None, kind="text")


def later(file: h5py.File, action: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """A function that gives ``action(file, *arguments)``, once. It opens the file again if that has been closed."""
    path = file.filename

    @functools.cache
    def run() -> Any:
        if file:
            return action(file, *arguments)
        with opened(path) as again:
            return action(again, *arguments)

    return run


def as_column(values: list[Any]) -> FieldColumn:
    """Single numbers or strings, as h5py gives them."""
    if not isinstance(values[0], bytes | str):
        return typed(InMemory(np.array(values)))
    for errors in ("replace", "backslashreplace"):  # The second keeps apart names that differ only in such bytes.
        found = [value.decode(errors=errors) if isinstance(value, bytes) else value for value in values]
        if len(set(found)) == len(set(values)):
            break
    return _TEXT, InMemory(objects(found))


def _read_whole(file: h5py.File, key: str) -> FieldColumn:
    """A single value, or a list of strings."""
    dataset = file[key]
    limits.require(file.filename, key, "the size of the text in bytes", dataset.nbytes, limits.IMAGE_BYTES)
    heap.check(dataset)
    try:
        values = dataset[()]
    except FAULTS as error:
        raise data_error(file.filename, key, f"the values are corrupt ({error}). Copy the file again.") from None
    return as_column(values.reshape(-1).tolist() if dataset.shape else [values])


def _members(file: h5py.File, key: str, member: str | None) -> Members:
    dataset = child(file, key)
    if member or (ranges := heap.ranges(dataset)) is None:
        return RowMembers(ThroughH5py(dataset, "its images are stored so", member, text=False), file.filename, key)
    limits.require(file.filename, key, "the size of an image in bytes", int(ranges[1].max()), limits.IMAGE_BYTES)
    store = open_store([file_of(dataset)])
    return StoredMembers(store, np.zeros(len(dataset), np.int32), ranges[0], ranges[1], key)


def holds_an_encoded_image(dataset: h5py.Dataset) -> bool:
    """Whether the whole array is the bytes of one PNG or JPEG."""
    if dataset.shape == () and dataset.dtype.kind == "V" and not dataset.dtype.names:
        return dataset.nbytes <= limits.IMAGE_BYTES and image.is_encoded_image(bytes(dataset[()]))
    is_bytes = dataset.ndim == 1 and dataset.dtype == np.uint8 and not dataset.is_virtual and not pipeline(dataset)
    return is_bytes and image.is_encoded_image(dataset[:8].tobytes())


def _one_member(file: h5py.File, key: str) -> Members:
    dataset = file[key]
    rows = OneRow(open_array(dataset)) if dataset.shape else InMemory(objects([bytes(dataset[()])]))
    return RowMembers(rows, file.filename, key)


def _pictures(file: h5py.File, key: str, member: str | None, field: Field) -> Array | None:
    """None unless the array holds encoded pictures. Strings are looked into only if their name suggests that."""
    is_bytes = field.kind == "bytes" or (field.shape == (None,) and field.dtype and field.dtype.itemsize == 1)
    may_be = _MAY_HOLD_PICTURES.search(posixpath.basename(member or key))
    if not (is_bytes or (field.kind == "text" and may_be)) or file[key].ndim != 1 or not len(file[key]):
        return None
    members = later(file, _members, key, member)
    try:
        return (
            of_encoded_images(members, len(file[key]))
            if image.is_encoded_image(members().fetch(np.zeros(1, np.int64))[0].data)
            else None
        )
    except DataError:
        if may_be:
            raise
        return None


def listed(file: h5py.File, key: str, dataset: h5py.Dataset, declared: str | None) -> Arrays:
    found = {}
    for member in (dataset.dtype.names if dataset.shape else None) or [None]:
        name, dtype = (f"{key}/{member}", dataset.dtype[member]) if member else (key, dataset.dtype)
        if (field := field_of(dtype, dataset.shape[1:])) is None:
            continue
        is_text = not member and h5py.check_string_dtype(dtype) and dataset.size == (dataset.shape or (1,))[0] > 0
        if holds_an_encoded_image(dataset):
            found[name] = of_encoded_images(later(file, _one_member, key), None)
        elif dataset.shape and (pictures := _pictures(file, key, member, field)):
            found[name] = pictures
        elif is_text or (not dataset.shape and field.stacks):
            count = len(dataset) if dataset.shape else None
            found[name] = Array(_TEXT if is_text else field, count, later(file, _read_whole, key))
        elif dataset.shape:
            found[name] = Array(field, len(dataset), later(file, open_field, f"/{name}"), declared)
    return found


def single_attributes(item: h5py.HLObject) -> dict[str, Any]:
    """A file or a group of one sample may keep its label in an attribute."""
    found = {name: np.asarray(item.attrs[name]) for name in _ATTRIBUTES if name in item.attrs}
    return {name: value.item() for name, value in found.items() if value.size == 1 and value.dtype.kind in "biufSU"}


def arrays_of(file: h5py.File, everything: dict[str, h5py.Dataset], signals: list[str]) -> Arrays:
    """An array with several names is listed once, under that of a NeXus signal if it has one."""
    preferred = {key: item for key in signals if isinstance(item := child(file, key), h5py.Dataset)}
    chosen, found = once_each(preferred | everything), Arrays()
    for key, dataset in ({key: each for key, each in everything.items() if key in chosen} | chosen).items():
        if dataset.shape is not None:
            found |= listed(file, key, dataset, SIGNAL if key in signals else AXIS if nexus.is_axis(dataset) else None)
    holders = [file, *(dataset for dataset in chosen.values() if dataset.ndim > 1)]
    for name, value in (pair for holder in holders[:3] for pair in single_attributes(holder).items()):
        column = as_column([value])
        found.setdefault(name, Array(column[0], None, lambda column=column: column))  # type: ignore[misc]
    return found
