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
        self._own, self._scan = own, scan

    def describe(self, count: int | None) -> dict[str, Field]:
        rest = self._scan[1:]
        lines = self._own.describe(self._scan[0]) if rest else {}
        unfolded = {x: replace(f, shape=f.shape[len(rest) :]) for x, f in lines.items() if f.shape[: len(rest)] == rest}
        return self._own.describe(count) | unfolded

    def open(self, name: str) -> FieldColumn | None:
        return (found := self._own.open(name)) and on_the_scan(found, self._scan)


def _refuse_folder(folder: str) -> None:
    suffixes = [os.path.splitext(name)[1] for name in listdir(folder)]
    suffix = max(set(suffixes) - {""}, key=suffixes.count, default=".tif")
    remedy = f"Name its frames with a glob: FrameDataset({os.path.join(folder, '*' + suffix)!r})."
    raise data_error(folder, None, f"is a folder with no HDF5, .npz or Parquet files. {remedy}")


def _in_order(pattern: Any) -> list[str]:
    """The files of a glob or a folder come in numeric order, and those of a list in the list's."""
    if isinstance(pattern, Expanded):
        paths = pattern
    elif isinstance(pattern, str | os.PathLike):
        paths = expand(pattern)
    else:
        paths = expand(patterns := list(pattern))
        if paths.by_glob:
            return [path for each in patterns for path in _in_order(each)]
    files = []
    for path in sorted(paths, key=by_number) if paths.by_glob else paths:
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


def _open(path: Any, key: str | None, names: list[str], frame_dims: int | None) -> tuple[Schema, list[Shape]]:
    """All files as one stack, and the shape of each file's scan."""
    own = [name for name in names if name != IMAGE and name not in SPECIAL]
    with_frames = IMAGE in names or not own or frame_dims is not None
    scanned = [_as_scan(part, key, frame_dims) for part in _parts(path, key, with_frames)]
    parts = [part for part, _ in scanned]
    stacks = [part.images.typed for part in parts if part.images]
    for part, (field, column) in zip(parts, stacks, strict=False):
        first_field, first_column = stacks[0]
        frames.check_alike(part.path, key, column, first_column)
        if field.dtype != first_field.dtype:
            raise data_error(part.path, key, f"has frames of {field.dtype}, but the first are {first_field.dtype}.")
    columns = {IMAGE: join(IMAGE, stacks, parts)} if stacks else {}
    for name in own:
        parts, pieces = own_columns(parts, name.removeprefix("/"))
        columns[name] = join(name, pieces, parts)
    counts = counts_of(parts)
    columns |= numbered(sum(counts))
    if KEY in names:
        columns[KEY] = keys_of(parts)
    schema = Schema([part.path for part in parts], "frames", Table.of(columns).only(names), tuple(counts))
    return schema, [scan or (count,) for (_, scan), count in zip(scanned, counts, strict=True)]


class FrameDataset(PipelineDataset):
    """A stack of frames: the rows of any numeric array, or the pages of a TIFF file, with their values as stored.

    Like the dataset that ``open_dataset`` gives, it can be indexed by a slice or a list, and has ``fields``.

    Args:
        path: A file or a URL. A list or a glob of them is read as one stack, and so is an Eiger master file, with or
            without its data files. A glob's files come in numeric order. An array, such as Zarr's or h5py's, may take
            the place of the path.
        key: The name of the array, if the file has more than one that could be meant.
        frame_dims: How many of the array's last axes make a frame. The other axes are a scan, whose frames are numbered
            in row-major order. By default a frame has all axes but the first.
        scan_shape: The shape of the scan that the frames form, if the files hold a flat stack.
        fields: By default a sample is a bare frame. A tuple of names gives tuples, and a dict of names gives dicts.
            "image" is the frame. The other names are "__index__", "__key__" and the file's arrays of the same length.
        cache: As for ``open_dataset``, except that "auto" does not keep frames that have chunks of their own, if they
            have 1 MiB or more or form a scan.
        storage_options: For URLs, the options of fsspec's driver.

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
        if frame_dims is not None and (
            isinstance(frame_dims, bool) or not isinstance(frame_dims, Integral) or frame_dims < 0
        ):
            raise ValueError(f"frame_dims must be the number of a frame's axes, such as 2, not {frame_dims!r}.")
        packing = as_packing(fields)
        with accessing(storage_options) as self._access:
            schema, scans = _open(path, key, names_in(packing), frame_dims)
        self.frame_dims, self.scan_shape, self._first_scan = (
            frame_dims,
            whole_scan(schema.paths, scans, scan_shape),
            scans[0],
        )
        lead = schema.table.lead
        # A pass decodes each large frame once anyway, and filling fresh memory would halve its speed.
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
        what = f"frames of {field.shape} {field.dtype}" if (field := table.fields.get(IMAGE)) else "rows"
        what += f" on a scan of {self.scan_shape}" * (len(self.scan_shape) > 1)
        return f"FrameDataset({self._schema.where}: {len(self):,} {what}; {table.lead.method}{self._others()})"


def scan_hint(dataset: Any) -> str:
    """Points to ``frame_dims``, if that was not given and the rows look like whole lines of a scan."""
    if not isinstance(dataset, FrameDataset) or dataset.frame_dims is not None:
        return ""
    if (field := dataset._bare.table.fields.get(IMAGE)) is None or not looks_like_a_scan(field.shape):
        return ""
    return (
        f"The array has shape {(len(dataset), *field.shape)}, so a frame is taken to be {field.shape}. For a scan, "
        f"pass frame_dims=2 (--frame-dims 2). Otherwise frame_dims={len(field.shape)} says so."
    )
