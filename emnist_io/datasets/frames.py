"""Any numeric array, as a dataset of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from ..base.errors import check_choice, data_error
from ..formats import arrays
from ..formats.listing import ArrayFile, OwnFields, array_of
from ..schema import frames
from ..schema.fields import SPECIAL, join, keys_of, numbered, on_offer, own_column
from ..schema.part import Part
from ..schema.readers import each_file
from ..schema.scans import Shape, as_frames, looks_like_a_scan, on_the_scan, whole_scan
from ..schema.schema import Schema
from ..storage.paths import expand
from ..storage.remote.access import accessing
from ..table.field import IMAGE, KEY, Field
from ..table.table import Table, Typed, typed
from .base import CACHES, Fields, PipelineDataset, as_packing
from .packing import names_in

_LARGE_FRAME = 1 << 20


class _OnTheScan(OwnFields):
    """A file's other arrays, of which those that have the scan's axes get a row for each frame."""

    def __init__(self, own: OwnFields, scan: Shape) -> None:
        self._own, self._scan = own, scan

    def describe(self, count: int | None) -> dict[str, Field]:
        rest = self._scan[1:]
        lines = self._own.describe(self._scan[0]) if rest else {}
        unfolded = {x: replace(f, shape=f.shape[len(rest) :]) for x, f in lines.items() if f.shape[: len(rest)] == rest}
        return self._own.describe(count) | unfolded

    def open(self, name: str) -> Typed | None:
        return (found := self._own.open(name)) and on_the_scan(found, self._scan)


def _parts(path: Any, key: str | None, with_frames: bool) -> list[Part]:
    if arrays.is_array(path):
        column = arrays.column_of(path, "FrameDataset")
        return [frames.read(ArrayFile(arrays.NAME, {"": array_of(typed(column))}), key, with_frames)]
    return each_file(expand(path), lambda file: frames.open_part(file, key, with_frames))


def _open(path: Any, key: str | None, names: list[str], frame_dims: int | None) -> tuple[Schema, list[Shape]]:
    """All files as one stack, and the shape of each file's scan."""
    own = [name for name in names if name != IMAGE and name not in SPECIAL]
    parts = _parts(path, key, IMAGE in names or not own or frame_dims is not None)
    paths = [part.path for part in parts]
    scans: list[Shape] = [()] * len(parts)
    for number, part in enumerate(parts):
        if part.images:
            part.images, scans[number] = as_frames(part.path, key, part.images, frame_dims)
            part.own = _OnTheScan(part.own, scans[number])
    stacks, counts = [part.images for part in parts if part.images], [part.count for part in parts]
    for file, (field, column) in zip(paths, stacks, strict=False):
        frames.check_alike(file, key, column, stacks[0][1])
        if field.dtype != stacks[0][0].dtype:
            raise data_error(file, key, f"has frames of {field.dtype}, but the first are {stacks[0][0].dtype}.")
    columns = {IMAGE: join(IMAGE, stacks, parts)} if stacks else {}
    for name in own:
        pieces = [own_column(part, name.removeprefix("/"), count) for part, count in zip(parts, counts, strict=True)]
        columns[name], counts = join(name, pieces, parts), [column.count for _, column in pieces]
    sizes = [count or 0 for count in counts]
    columns |= numbered(sum(sizes))
    if KEY in names:
        columns[KEY] = keys_of(parts, sizes)
    schema = Schema(paths, "frames", Table.of(columns).only(names), counts=tuple(sizes))
    return schema, [scan or (size,) for scan, size in zip(scans, sizes, strict=True)]


class FrameDataset(PipelineDataset):
    """A stack of frames: the rows of any numeric array, or the pages of a TIFF file, with their values as stored.

    Like the dataset that ``open_dataset`` gives, it can be indexed by a slice or a list, and has ``fields``.

    Args:
        path: A file or a URL. A list or a glob of them is read as one stack, and so is an Eiger master file, with or
            without its data files. An array, such as Zarr's or h5py's, may take the place of the path.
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
            part.own = _OnTheScan(part.own, self._first_scan)
            return on_offer(part, self._schema.counts[0])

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
