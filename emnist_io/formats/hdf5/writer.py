"""Write samples as HDF5."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...codecs import values
from ...table.field import IMAGE, LABEL, MASK, Field
from ..content import Content
from .checksums import SAMPLES
from .fields import ASIDE, BYTES, ENDS, PAGE, RESERVED
from .output import new_file

_CHUNK_BYTES = 1 << 18
_LABELS_PER_CHUNK = 1 << 13
_ROLE_KEYS = {IMAGE: "images", LABEL: "labels", MASK: "masks"}

Append = Callable[[int, np.ndarray], None]  # writes a block of one field's values, given the number of its first row


def filter_options(compression: str | None) -> dict[str, Any]:
    """Return the arguments of ``create_dataset`` for a compression."""
    if compression in (None, "gzip"):
        return {"compression": compression}
    import hdf5plugin

    plugins = {"lz4": hdf5plugin.LZ4, "bitshuffle-lz4": hdf5plugin.Bitshuffle, "zstd": hdf5plugin.Zstd}
    return dict(plugins[str(compression)]())


def _key(name: str) -> str:
    """Return the path in the file for a field."""
    if name in _ROLE_KEYS:
        return _ROLE_KEYS[name]
    key = name.removeprefix("/")
    if key.partition("/")[0] in RESERVED:
        return ASIDE + key
    return key


def _array(
    file: h5py.File, key: str, shape: tuple[int, ...], dtype: np.dtype, most_rows: int | None = None, **filters: Any
) -> Append:
    """Create the array for a field whose values stack. ``most_rows`` sets the rows of a chunk."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    rows = min(shape[0], most_rows or max(1, _CHUNK_BYTES // max(1, row_bytes)))
    layout: dict[str, Any] = {}
    if row_bytes:
        layout = {"chunks": (rows, *shape[1:]), "fletcher32": True, **filters}
    array = file.create_dataset(key, shape, dtype, **layout)

    def append(start: int, block: np.ndarray) -> None:
        array[start : start + len(block)] = block.reshape(len(block), *shape[1:])

    return append


def _paged(file: h5py.File, key: str, field: Field, content: Content, filters: dict[str, Any]) -> Append:
    """Create the group for a field whose values do not stack. The module ``fields`` describes this layout."""
    group = file.require_group(key)
    suffix = values.SUFFIX_OF_KIND.get(field.kind, "npy")
    group.attrs["kind"] = np.bytes_(field.kind)
    if field.dtype is not None:
        group.attrs["dtype"] = np.bytes_(content.dtype(field.name).str)
        group.attrs["shape"] = np.array([-1 if side is None else side for side in field.shape], np.int64)
    layout = {"maxshape": (None, PAGE), "chunks": (_CHUNK_BYTES // 4 // PAGE, PAGE), "fletcher32": True, **filters}
    pages = group.create_dataset(BYTES, (0, PAGE), np.uint8, **layout)
    append_ends = _array(file, f"{key}/{ENDS}", (content.count,), np.dtype(np.int64))
    size = 0  # bytes so far
    open_page = b""  # the bytes of the last page, which the next block writes again

    def append(start: int, block: np.ndarray) -> None:
        nonlocal size, open_page
        encoded = [value if isinstance(value, bytes) else values.encode(value, suffix) for value in block]
        ends = size + np.cumsum([*map(len, encoded)])
        data = b"".join([open_page, *encoded])
        full = len(data) // PAGE
        pages.resize(size // PAGE + full + 1, axis=0)
        pages[size // PAGE :] = np.frombuffer(data.ljust((full + 1) * PAGE, b"\0"), np.uint8).reshape(-1, PAGE)
        append_ends(start, ends)
        size = int(ends[-1])
        open_page = data[full * PAGE :]

    return append


def _create_field(file: h5py.File, name: str, content: Content, compression: str | None) -> Append:
    field = content.fields[name]
    if not field.stacks:
        return _paged(file, _key(name), field, content, filter_options(compression))
    row_shape = field.shape
    if name == IMAGE and row_shape[0] == 1:  # A single channel is stored without its axis.
        row_shape = row_shape[1:]
    shape: Any = (content.count, *row_shape)
    if name == LABEL:
        return _array(file, _key(name), shape, content.dtype(name), _LABELS_PER_CHUNK)
    # Single numbers are not worth compressing, and are much quicker to read at random without.
    filters = filter_options(compression) if field.shape else {}
    return _array(file, _key(name), shape, content.dtype(name), **filters)


def _check_keys(content: Content) -> None:
    arrays = {_key(name): name for name, field in content.fields.items() if field.stacks}
    for name in content.fields:
        for key, other in arrays.items():
            if _key(name).startswith(f"{key}/"):
                raise ValueError(f"HDF5 cannot hold both {other!r} and {name!r}, as an array cannot also be a group.")


def write(content: Content, partial: Path, compression: str | None) -> None:
    """Write the samples to a new HDF5 file at ``partial``."""
    _check_keys(content)
    with new_file(partial, SAMPLES) as (file, check):
        if content.split:
            file.attrs["split"] = np.bytes_(content.split)
        if content.classes:
            names = np.array([name.encode(errors="surrogateescape") for name in content.classes])
            text = h5py.string_dtype("utf-8", names.itemsize)
            file.create_dataset("classes", data=names.astype(text), fletcher32=True)
        appends = {name: _create_field(file, name, content, compression) for name in content.fields}
        done = 0
        for block in content.blocks:
            for name, append in appends.items():
                append(done, block[name])
            done += len(next(iter(block.values())))
            check()
