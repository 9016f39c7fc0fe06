"""The arrays of an HDF5 file as fields, and the layout that we give to fields whose values do not stack."""

import functools

import h5py
import numpy as np

from ...codecs import image, values
from ...storage.store import Ranges
from ...table.column import Column, spread
from ...table.field import Field, torch_dtype
from ...table.members import ListedMembers
from ...table.table import FieldColumn, typed
from ..listing import NamedFields
from ..member_fields import arrays_in, objects_in
from . import heap
from .arrays import is_numeric, open_array, open_member
from .checksums import SAMPLES, check_attributes, written_as
from .library import child, datasets, opened
from .through_h5py import ThroughH5py

# Such a field is a group. All samples' encoded values lie end to end in BYTES, in rows of PAGE bytes, and ENDS says
# where each ends. HDF5's own strings of varying length would have no checksum.
BYTES = "__bytes__"
ENDS = "__ends__"
PAGE = 256
ASIDE = "fields/"  # where a field goes whose name our layout has a use for
RESERVED = ("images", "labels", "masks", "classes", "fields")


class _Paged:
    """The members that lie end to end in a column of pages."""

    def __init__(self, path: str, name: str, pages: Column, ends: np.ndarray) -> None:
        self._path = path
        self._name = name
        self._pages = pages
        self._edges = np.concatenate([[0], ends])

    def __len__(self) -> int:
        return len(self._edges) - 1

    def _pages_of(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pages of one member after those of another, and where each member's begin among them."""
        firsts = self._edges[indices] // PAGE
        counts = -(-self._edges[indices + 1] // PAGE) - firsts
        before = np.cumsum(counts) - counts
        return np.repeat(firsts - before, counts) + np.arange(counts.sum()), before

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return self._pages.locate(self._pages_of(indices)[0])

    @property
    def stored_bytes(self) -> int:
        return self._pages.stored_bytes * self._pages.count // max(1, len(self))

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = self._edges[indices]
        ends = self._edges[indices + 1]
        pages, before = self._pages_of(indices)
        data = self._pages.take(pages).reshape(-1)
        places = zip((before * PAGE + starts % PAGE).tolist(), (ends - starts).tolist(), strict=True)
        return np.concatenate([data[at : at + size] for at, size in places]), np.cumsum([0, *(ends - starts)])

    def place(self, index: int) -> tuple[str, str | None]:
        return self._path, f"{self._name}, row {index}"


def paged_field(group: h5py.Group) -> Field:
    """Return the field that a group in the paged layout holds, from its attributes."""
    check_attributes(group)
    kind = group.attrs["kind"].decode()
    if "dtype" not in group.attrs:
        return Field("", None, kind=kind)
    shape = tuple(None if side < 0 else side for side in group.attrs["shape"].tolist())
    return Field("", torch_dtype(np.dtype(group.attrs["dtype"].decode())), shape)


def _open_paged(group: h5py.Group, as_images: bool) -> FieldColumn:
    path = group.file.filename
    field = paged_field(group)
    pages = open_array(group[BYTES], complete=True)
    ends_column = open_array(group[ENDS], complete=True)
    ends = ends_column.take(np.arange(ends_column.count))
    if pages.shape != (PAGE,) or (np.diff(ends, prepend=0) < 0).any() or ends[-1] > pages.count * PAGE:
        raise ValueError(f"{group.name}/{ENDS} does not fit {BYTES}")
    members = _Paged(path, group.name, pages, ends)
    if as_images and image.is_encoded_image(members.fetch(np.zeros(1, np.int64))[0].data):
        return arrays_in(members, spread(len(members)), colors=True)
    if field.dtype is None:
        column = objects_in(members, values.SUFFIX_OF_KIND.get(field.kind, field.kind))[1]
    else:
        decode = functools.partial(values.array, colors=False, dtype=np.dtype(group.attrs["dtype"].decode()))
        column = ListedMembers(members, decode, 256 + int(ends[-1]) // len(ends))
    column.costly = pages.costly
    return field, column


def field_of(dtype: np.dtype, shape: tuple[int, ...]) -> Field | None:
    """Return the field that rows of this dtype and shape are delivered as, or None if they cannot be delivered."""
    shape = shape + dtype.shape
    dtype = dtype.base
    if h5py.check_string_dtype(dtype):
        return Field("", None, kind="json" if shape else "text")  # Several strings to a row come as a list.
    element_dtype = h5py.check_vlen_dtype(dtype)
    if element_dtype is not None:
        if shape:
            return None
        element = field_of(element_dtype, ())
        if element is None or not element.stacks:
            return None
        return Field("", element.dtype, (None,))
    if is_numeric(dtype):
        return Field("", torch_dtype(np.dtype(dtype.newbyteorder("=").str)), shape)
    if dtype.kind == "V" and not dtype.names and not shape:
        return Field("", None, kind="bytes")
    return None


def _follow(file: h5py.File, key: str) -> tuple[h5py.HLObject, str]:
    """Follow a path as far as it exists. Return the object that it leads to, and the rest of the path."""
    item = file
    parts = [part for part in key.split("/") if part not in ("", ".")]
    while parts and isinstance(item, h5py.Group) and parts[0] in item.keys():
        item = child(item, parts.pop(0))
    return item, "/".join(parts)


def open_field(file: h5py.File, name: str, as_images: bool = False) -> FieldColumn | None:
    """Open an array, a member of a compound array or a paged group. Return None if ``name`` is none of those."""
    ours = written_as(file) == SAMPLES
    # A name that starts with a slash is the array at that very path.
    if ours and name[0] != "/" and ASIDE + name in file:
        name = ASIDE + name
    item, rest = _follow(file, name)
    if isinstance(item, h5py.Group) and ours and not rest and ENDS in item:
        return _open_paged(item, as_images)
    if not isinstance(item, h5py.Dataset) or not item.shape:
        return None
    return _open_dataset(item, rest or None, ours)


def _open_dataset(item: h5py.Dataset, member: str | None, ours: bool) -> FieldColumn | None:
    if member not in (item.dtype.names or [None]):
        return None
    dtype = item.dtype[member] if member else item.dtype
    field = field_of(dtype, item.shape[1:])
    if field is None:
        return None
    if field.stacks and not member and not item.dtype.shape:
        return typed(open_array(item, complete=ours))
    if field.stacks and member:
        rows = open_member(item, member)
        if rows:
            return field, rows
    heap.check(item)
    return field, ThroughH5py(item, "it is not a plain array of numbers", member)


class FileFields(NamedFields):
    """The fields of an HDF5 file: each array by its path, and each member of a compound array as "array/member"."""

    def __init__(self, path: str) -> None:
        self._path = path

    def describe(self, count: int | None) -> dict[str, Field]:
        fields: dict[str, Field | None] = {}
        with opened(self._path) as file:
            ours = written_as(file) == SAMPLES
            for key, array in datasets(file).items():
                if not array.shape or count not in (None, array.shape[0]) or (ours and key == "classes"):
                    continue
                name = key.removeprefix(ASIDE) if ours else key
                if ours and name.endswith((BYTES, ENDS)):
                    fields[name.rpartition("/")[0]] = paged_field(array.parent)
                    continue
                for member in array.dtype.names or ():
                    fields[f"{name}/{member}"] = field_of(array.dtype[member], array.shape[1:])
                fields[name] = field_of(array.dtype, array.shape[1:])
        return {name: field for name, field in fields.items() if field}

    def open(self, name: str) -> FieldColumn | None:
        with opened(self._path) as file:
            return open_field(file, name)
