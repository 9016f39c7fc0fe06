"""Any numeric array, as a dataset of its rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from ...base.errors import check_choice, data_error
from ...formats import arrays
from ...formats.listing import NamedFields
from ...schema import frames
from ...schema.fields import join, keys_of, on_offer, own_columns
from ...schema.names import by_number
from ...schema.part import Images, Part, counts_of
from ...schema.scans import Shape, as_frames, looks_like_a_scan, on_the_scan, whole_scan
from ...schema.schema import Schema
from ...schema.sources import each_file, files_of
from ...storage.paths import Expanded, expand, isdir, listdir
from ...storage.urls.access import accessing
from ...table.field import IMAGE, KEY, Field
from ...table.table import SPECIAL, FieldColumn, Table, numbered
from ..base import CACHES, Fields, PipelineDataset, as_packing
from ..packing import names_in

_LARGE_FRAME = 1 << 20


class _OnTheScan(NamedFields):
    """A file's other arrays, of which those that have the scan's axes get a row for each frame."""

    def __init__(self, own: NamedFields, scan: Shape) -> None:
        self._own = own
        self._scan = scan

    def describe(self, count: int | None) -> dict[str, Field]:
        inner_axes = self._scan[1:]
        unfolded = {}
        if inner_axes:
            for name, field in self._own.describe(self._scan[0]).items():
                if field.shape[: len(inner_axes)] == inner_axes:
                    unfolded[name] = replace(field, shape=field.shape[len(inner_axes) :])
        return self._own.describe(count) | unfolded

    def open(self, name: str) -> FieldColumn | None:
        stored = self._own.open(name)
        if stored is None:
            return None
        return on_the_scan(stored, self._scan)


def _refuse_folder(folder: str) -> None:
    suffixes = [os.path.splitext(name)[1] for name in listdir(folder)]
    suffix = max(set(suffixes) - {""}, key=suffixes.count, default=".tif")
    remedy = f"Name its frames with a glob: FrameDataset({os.path.join(folder, '*' + suffix)!r})."
    raise data_error(folder, None, f"is a folder with no HDF5, .npz or Parquet files. {remedy}")


def _in_order(pattern: Any) -> list[str]:
    """List the files to read. Those of a glob or a folder come in numeric order, and a list keeps its order."""
    if isinstance(pattern, Expanded):
        paths = pattern
    elif isinstance(pattern, str | os.PathLike):
        paths = expand(pattern)
    else:
        patterns = list(pattern)
        paths = expand(patterns)
        if paths.by_glob:
            return [path for item in patterns for path in _in_order(item)]
    ordered = sorted(paths, key=by_number) if paths.by_glob else paths
    files = []
    for path in ordered:
        inside = files_of(path)
        if inside == [path] and isdir(path):
            _refuse_folder(path)
        files += sorted(inside, key=by_number)
    return files


def _parts(path: Any, key: str | None, with_frames: bool) -> list[Part]:
    if arrays.is_array(path):
        return [frames.read(arrays.as_file(arrays.column_of(path, "FrameDataset")), key, with_frames)]
    return each_file(_in_order(path), lambda file: frames.open_part(file, key, with_frames))


def _as_scan(part: Part, key: str | None, frame_dims: int | None) -> tuple[Part, Shape]:
    if part.images is None:
        return part, ()
    stack, scan = as_frames(part.path, key, part.images.typed, frame_dims)
    return replace(part, images=Images(*stack, layout=None), fields=_OnTheScan(part.fields, scan)), scan


def _check_alike(parts: list[Part], stacks: list[FieldColumn], key: str | None) -> None:
    """Raise unless every file's frames are like those of the first."""
    for part, (field, column) in zip(parts, stacks, strict=False):
        first_field, first_column = stacks[0]
        frames.check_alike(part.path, key, column, first_column)
        if field.dtype != first_field.dtype:
            raise data_error(part.path, key, f"has frames of {field.dtype}, but the first are {first_field.dtype}.")


def _open(path: Any, key: str | None, names: list[str], frame_dims: int | None) -> tuple[Schema, list[Shape]]:
    """Open all files as one stack. Return its schema, and the shape of each file's scan."""
    extra_names = [name for name in names if name != IMAGE and name not in SPECIAL]
    with_frames = IMAGE in names or not extra_names or frame_dims is not None
    scanned = [_as_scan(part, key, frame_dims) for part in _parts(path, key, with_frames)]
    parts = [part for part, _ in scanned]
    stacks = [part.images.typed for part in parts if part.images]
    _check_alike(parts, stacks, key)

    columns = {}
    if stacks:
        columns[IMAGE] = join(IMAGE, stacks, parts)
    for name in extra_names:
        parts, pieces = own_columns(parts, name.removeprefix("/"))
        columns[name] = join(name, pieces, parts)
    counts = counts_of(parts)
    columns |= numbered(sum(counts))
    if KEY in names:
        columns[KEY] = keys_of(parts)
    schema = Schema([part.path for part in parts], "frames", Table.of(columns).only(names), tuple(counts))
    return schema, [scan or (count,) for (_, scan), count in zip(scanned, counts, strict=True)]


class FrameDataset(PipelineDataset):
    """A map-style dataset of frames: the rows of any numeric array, or the pages of a TIFF file.

    The values are returned as stored. As with ``open_dataset``, indexing with a slice or a list returns a whole batch,
    and the attribute ``fields`` lists what a sample can hold.

    Args:
        path: A file or a URL. A list or a glob of them is read as one stack, and so is an Eiger master file, with or
            without its data files. A glob's files are sorted numerically. You can also pass an array, such as a Zarr
            array or an h5py dataset.
        key: The name of the array in the file. It is needed only if the file has more than one candidate.
        frame_dims: The number of trailing axes that make up a frame. The leading axes form a scan, whose frames are
            numbered in row-major order. By default a frame has all axes but the first.
        scan_shape: The shape of the scan that the frames form, if the files hold a flat stack.
        fields: What a sample holds. By default it is the frame alone. A tuple of names gives tuples, and a dict of
            names gives dicts. "image" is the frame. The other names are "__index__", "__key__" and those of the file's
            arrays of the same length.
        cache: The same as for ``open_dataset``, with one exception: "auto" does not cache frames that are each stored
            in chunks of their own, if they have 1 MiB or more or form a scan.
        storage_options: For URLs, the options of the fsspec driver.

    Attributes:
        scan_shape: The shape of the scan. For a plain stack it is ``(len(frames),)``.
    """

    def __init__(
        self,
        path: Any,
        key: str | None = None,
        *,
        frame_dims: int | None = None,
        scan_shape: Sequence[int] | None = None,
        fields: Fields = IMAGE,
        cache: str = "auto",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        check_choice("cache", cache, CACHES)
        is_integer = isinstance(frame_dims, Integral) and not isinstance(frame_dims, bool)
        if frame_dims is not None and (not is_integer or frame_dims < 0):
            raise ValueError(f"frame_dims must be the number of a frame's axes, such as 2, not {frame_dims!r}.")
        packing = as_packing(fields)
        with accessing(storage_options) as self._access:
            schema, scans = _open(path, key, names_in(packing), frame_dims)
        self.frame_dims = frame_dims
        self.scan_shape = whole_scan(schema.paths, scans, scan_shape)
        self._first_scan = scans[0]
        lead = schema.table.lead
        # An epoch decodes each large frame once anyway, and filling fresh memory would halve its speed.
        is_read_once = lead.row_bytes >= _LARGE_FRAME or len(self.scan_shape) > 1
        if cache == "auto" and is_read_once and lead.chunk_starts() is None:
            cache = "none"
        super().__init__(schema, cache, (), packing)
        self._prepare()

    def _offered(self) -> dict[str, Field]:
        if self._schema.paths == [arrays.NAME]:
            return SPECIAL
        with accessing(self._access):
            part = frames.open_part(self._schema.paths[0], None, with_frames=False)
            return on_offer(replace(part, fields=_OnTheScan(part.fields, self._first_scan)), self._schema.counts[0])

    def __repr__(self) -> str:
        table = self._bare.table
        field = table.fields.get(IMAGE)
        what = f"frames of {field.shape} {field.dtype}" if field else "rows"
        if len(self.scan_shape) > 1:
            what += f" on a scan of {self.scan_shape}"
        return f"FrameDataset({self._schema.where}: {len(self):,} {what}; {table.lead.method}{self._others()})"


def scan_hint(dataset: Any) -> str:
    """Return advice to pass ``frame_dims``, if it was not given and the rows look like whole lines of a scan."""
    if not isinstance(dataset, FrameDataset) or dataset.frame_dims is not None:
        return ""
    field = dataset._bare.table.fields.get(IMAGE)
    if field is None or not looks_like_a_scan(field.shape):
        return ""
    return (
        f"The array has shape {(len(dataset), *field.shape)}, so a frame is taken to be {field.shape}. For a scan, "
        f"pass frame_dims=2 (--frame-dims 2). Otherwise frame_dims={len(field.shape)} says so."
    )
