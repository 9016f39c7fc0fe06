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
BYTES, ENDS, PAGE = "__bytes__", "__ends__", 256
ASIDE = "fields/"  # where a field goes whose name our layout has a use for
RESERVED = ("images", "labels", "masks", "classes", "fields")


class _Paged:
    """The members that lie end to end in a column of pages."""

    def __init__(self, path: str, name: str, pages: Column, ends: np.ndarray) -> None:
        self._path, self._name, self._pages, self._edges = path, name, pages, np.concatenate([[0], ends])

    def __len__(self) -> int:
        return len(self._edges) - 1

    def _pages_of(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pages of one member after those of another, and where each member's begin among them."""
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
        starts, ends, (pages, before) = self._edges[indices], self._edges[indices + 1], self._pages_of(indices)
        data = self._pages.take(pages).reshape(-1)
        places = zip((before * PAGE + starts % PAGE).tolist(), (ends - starts).tolist(), strict=True)
        return np.concatenate([data[at : at + size] for at, size in places]), np.cumsum([0, *(ends - starts)])

    def place(self, index: int) -> tuple[str, str | None]:
        return self._path, f"{self._name}, row {index}"


def paged_field(group: h5py.Group) -> Field:
    check_attributes(group)
    kind = group.attrs["kind"].decode()
    if "dtype" not in group.attrs:
        return Field("", None, kind=kind)
    shape = tuple(None if side < 0 else side for side in group.attrs["shape"].tolist())
    return Field("", torch_dtype(np.dtype(group.attrs["dtype"].decode())), shape)


def _open_paged(group: h5py.Group, as_images: bool) -> FieldColumn:
    path, field = group.file.filename, paged_field(group)
    pages, ends_column = open_array(group[BYTES], complete=True), open_array(group[ENDS], complete=True)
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
    """What rows of this dtype and shape are delivered as. None if they cannot be."""
    dtype, shape = dtype.base, shape + dtype.shape
    if h5py.check_string_dtype(dtype):
        return Field("", None, kind="json" if shape else "text")  # Several strings to a row come as a list.
    if (element := h5py.check_vlen_dtype(dtype)) is not None:
        found = None if shape else field_of(element, ())
        return Field("", found.dtype, (None,)) if found and found.stacks else None
    if is_numeric(dtype):
        return Field("", torch_dtype(np.dtype(dtype.newbyteorder("=").str)), shape)
    return Field("", None, kind="bytes") if dtype.kind == "V" and not dtype.names and not shape else None


def open_field(file: h5py.File, name: str, as_images: bool = False) -> FieldColumn | None:
    ours = written_as(file) == SAMPLES
    # A name that starts with a slash is the array at that very path.
    key = ASIDE + name if ours and name[0] != "/" and ASIDE + name in file else name
    item, steps = file, [step for step in key.split("/") if step not in ("", ".")]
    while steps and isinstance(item, h5py.Group) and steps[0] in item.keys():
        item = child(item, steps.pop(0))
    if isinstance(item, h5py.Group):
        return _open_paged(item, as_images) if ours and not steps and ENDS in item else None
    member = "/".join(steps) or None
    if not isinstance(item, h5py.Dataset) or not item.shape or member not in (item.dtype.names or [None]):
        return None
    if (field := field_of(item.dtype[member] if member else item.dtype, item.shape[1:])) is None:
        return None
    if field.stacks and not member and not item.dtype.shape:
        return typed(open_array(item, complete=ours))
    if field.stacks and member and (rows := open_member(item, member)):
        return field, rows
    heap.check(item)
    return field, ThroughH5py(item, "it is not a plain array of numbers", member)


class FileFields(NamedFields):
    """Each array by its path, and each member of a compound array as "array/member"."""

    def __init__(self, path: str) -> None:
        self._path = path

    def describe(self, count: int | None) -> dict[str, Field]:
        found: dict[str, Field | None] = {}
        with opened(self._path) as file:
            ours = written_as(file) == SAMPLES
            for key, array in datasets(file).items():
                if not array.shape or count not in (None, array.shape[0]) or (ours and key == "classes"):
                    continue
                name = key.removeprefix(ASIDE) if ours else key
                if ours and name.endswith((BYTES, ENDS)):
                    found[name.rpartition("/")[0]] = paged_field(array.parent)
                    continue
                for member in array.dtype.names or ():
                    found[f"{name}/{member}"] = field_of(array.dtype[member], array.shape[1:])
                found[name] = field_of(array.dtype, array.shape[1:])
        return {name: field for name, field in found.items() if field}

    def open(self, name: str) -> FieldColumn | None:
        with opened(self._path) as file:
            return open_field(file, name)
