"""Chunks, indexed once and then read and decoded outside HDF5, which would hold a global lock."""

import copy
import itertools
import math
from array import array
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from ...base import limits, timing
from ...base.errors import DataError, data_error
from ...base.threads import Once
from ...codecs import CodecError, chunk_blocks, filters
from ...storage.buffers import as_bytes
from ...storage.checksum import crc32, crc32_of_each
from ...storage.chunk_cache import ChunkCache
from ...storage.files import File
from ...storage.prefetch_buffer import hold
from ...storage.store import Ranges, groups
from ...storage.store_choice import open_store
from ...table.column import Column, CompressedChunk
from .checksums import CHANGED
from .grid import Grid
from .through_h5py import register_plugins

_UNWRITTEN = -1
_LARGE_BAND = 16 << 20  # bytes of chunks that are decoded together, from which prefetching them gains nothing
_MOST_HELD = 64 << 20  # bytes, for one read outside a loader
_AT_ONCE = 32 << 20  # bytes that one call decodes, of rows that have a chunk each


class Chunks(Column):
    """A chunked HDF5 array as a column, which reads and decodes the chunks itself.

    Chunks are numbered in row-major order of their ``Grid``, which need not be their order in the file. A chunk that
    was never written reads as the fill value.

    ``crcs`` has the CRC-32 of each chunk as it is stored, if that is known.
    """

    costly = True
    _starts: np.ndarray | None

    def __init__(
        self, file: File, dataset: h5py.Dataset, pipeline: tuple[filters.Filter, ...], crcs: np.ndarray | None
    ) -> None:
        self.crcs = crcs
        self.store = open_store([file])
        self._pipeline = pipeline
        self._stored_dtype = dataset.dtype
        self._path = file.path
        self._key = dataset.name
        self._fill = dataset.fillvalue
        self.dtype = dataset.dtype.newbyteorder("=")
        self._chunk_shape = dataset.chunks
        self.tile_bytes = math.prod(self._chunk_shape) * self.dtype.itemsize  # of one decoded chunk
        grid = Grid(dataset.shape, dataset.chunks)
        self._counts = grid.counts
        limits.require(file.path, self._key, "the size of a chunk in bytes", self.tile_bytes, limits.CHUNK_BYTES)
        limits.require(file.path, self._key, "the number of chunks", math.prod(self._counts), limits.CHUNKS)
        self._index(dataset)
        self._lay_out(grid)
        names = ", ".join(chunk_filter.name for chunk_filter in pipeline) or "no filter"
        self.method = f"direct chunk reads ({names}; chunks of {self._chunk_shape}), decoded on all cores"
        self._recent = ChunkCache()

    def _lay_out(self, grid: Grid) -> None:
        """Set the attributes that depend on which axes count the rows."""
        self._grid = grid
        self._height = grid.height
        self._across = grid.across
        self.count = math.prod(grid.shape[: grid.axes])
        self.shape = grid.shape[grid.axes :]
        runs = grid.runs()
        if runs is None:
            self._starts = None
            bands = 1
        else:
            self._starts, bands = runs
        self.chunk_bytes = self.tile_bytes * grid.across * bands  # A row needs all the tiles across it.
        self.whole_rows = grid.chunk[grid.axes :] == self.shape
        plain = self.whole_rows and self._stored_dtype.isnative
        self._is_many = plain and grid.height == 1  # Each chunk is one row, so one call can decode many.
        self.kernel_decodable = plain and filters.kernel_decodes(list(self._pipeline))
        if self._pipeline:
            element = self._pipeline[0].element
            self.kernel_decodable &= element in (0, 1, 2, 4, 8) and element <= self.dtype.itemsize

    def unfolded(self, axes: int) -> Column:
        other = copy.copy(self)
        other._lay_out(replace(self._grid, axes=self._grid.axes + axes))
        return other

    def _index(self, dataset: h5py.Dataset) -> None:
        """Ask HDF5 for each chunk's offset, stored size and mask of skipped filters."""
        entries = array("q")

        def note(chunk: Any) -> None:
            entries.extend((chunk.byte_offset, chunk.size, chunk.filter_mask, *chunk.chunk_offset))

        dataset.id.chunk_iter(note)
        table = np.array(entries, np.int64).reshape(-1, 3 + len(self._counts))
        places, misplaced = np.divmod(table[:, 3:], self._chunk_shape)
        numbers = np.ravel_multi_index(tuple(places.T), self._counts)
        if misplaced.any() or len(np.unique(numbers)) < len(numbers):
            raise data_error(self._path, self._key, "the index of its chunks is corrupt.")
        self.offsets, self.sizes, self.masks = np.full((3, math.prod(self._counts)), _UNWRITTEN, np.int64)
        self.offsets[numbers] = table[:, 0]
        self.sizes[numbers] = table[:, 1]
        self.masks[numbers] = table[:, 2]

    def agrees_with(self, dataset: h5py.Dataset) -> bool:
        """Return whether the first written chunk is where HDF5 reported it. Some versions leave out the user block."""
        written = np.flatnonzero(self.offsets != _UNWRITTEN)
        if not len(written):
            return True
        first = int(written[0])
        _, expected = dataset.id.read_direct_chunk(self._grid.corner(first))
        return bool(expected == self._raw(first).tobytes())

    def has_unfiltered_edges(self, dataset: h5py.Dataset) -> bool:
        """Return whether the chunks that overhang the array are stored without their filters.

        HDF5 can store them so, and h5py cannot ask whether it did.
        """
        edges = np.zeros(self._counts, np.bool_)
        for axis, (size, step) in enumerate(zip(dataset.shape, self._chunk_shape, strict=True)):
            np.moveaxis(edges, axis, 0)[-1] |= bool(size % step)
        is_suspect = edges.reshape(-1) & (self.sizes == self.tile_bytes) & (self.masks == 0)
        for number in np.flatnonzero(is_suspect).tolist():
            if any(chunk_filter.name not in ("shuffle", "bitshuffle") for chunk_filter in self._pipeline):
                return True  # Any other filter all but always changes a chunk's size.
            plain = self._raw(number)
            unshuffled = self._decode(number)
            if plain.tobytes() != unshuffled.tobytes():
                register_plugins()
                sides = zip(self._grid.corner(number), self._chunk_shape, strict=True)
                truth = dataset[tuple(slice(at, at + step) for at, step in sides)]
                inside = tuple(map(slice, truth.shape))
                if unshuffled[inside].tobytes() != truth.tobytes():
                    return True
                if plain.view(self._stored_dtype).reshape(self._chunk_shape)[inside].tobytes() != truth.tobytes():
                    return False
        return False

    def place(self, number: int) -> str:
        """Describe a chunk, for an error."""
        if self._grid.axes > 1:
            return f"{self._key}, chunk {number} (from scan position {self._grid.corner(number)[: self._grid.axes]})"
        first = self._grid.corner(number)[0]
        return f"{self._key}, chunk {number} (rows {first}..{min(first + self._height, self.count) - 1})"

    def corrupt(self, number: int, problem: object) -> DataError:
        """Return the error for a corrupt chunk, after telling the store to forget what it holds of the file."""
        self.store.forget(0)
        remedy = "Copy the file again." if self.crcs is None else CHANGED
        return data_error(self._path, self.place(number), f"the chunk is corrupt: {problem}. {remedy}")

    def verify(self, number: int, data: np.ndarray) -> None:
        """Raise unless a chunk's stored bytes have the CRC-32 that we wrote."""
        assert self.crcs is not None
        actual = crc32(data)
        if actual != self.crcs[number]:
            raise self.corrupt(number, f"its checksum is {actual:08x}, but {self.crcs[number]:08x} was stored")

    def _stored(self, number: int) -> tuple[np.ndarray, list[filters.Filter]]:
        """Return a chunk's bytes, and the filters that are left to undo. Our CRC-32 makes the Fletcher-32 needless."""
        data = self._raw(number)
        applied = filters.applied(self._pipeline, int(self.masks[number]))
        if self.crcs is None:
            return data, applied
        with timing.stage("decode"):
            self.verify(number, data)
        if applied and applied[-1].name == "fletcher32":
            return data[:-4], applied[:-1]
        return data, applied

    def _raw(self, number: int) -> np.ndarray:
        return self.store.read(0, int(self.offsets[number]), int(self.sizes[number]))

    def _decode(self, number: int, into: np.ndarray | None = None) -> np.ndarray:
        if self.offsets[number] == _UNWRITTEN:
            return np.broadcast_to(np.array(self._fill, self.dtype), self._chunk_shape)
        data, applied = self._stored(number)
        with timing.stage("decode"):
            try:
                data = filters.decode(data, applied, self.tile_bytes, into)
            except CodecError as error:
                raise self.corrupt(number, error) from None
        timing.count("decoded_bytes", self.tile_bytes)
        return data.view(self._stored_dtype).reshape(self._chunk_shape)

    def chunk_starts(self) -> np.ndarray | None:
        return self._starts

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        if self._height > 1 and self.chunk_bytes > _LARGE_BAND:
            return []
        bands = np.unique(self._grid.find(indices)[0])
        numbers = (bands[:, None] * self._across + np.arange(self._across)).reshape(-1)
        return self.store.locate(np.zeros(len(numbers), np.int32), self.offsets[numbers], self.sizes[numbers])

    @property
    def stored_bytes(self) -> int:
        decoded = self.row_bytes if self._height > 1 else 0  # Such a chunk stays decoded for its other rows.
        return decoded + int(self.sizes.clip(0).sum()) // max(1, self.count)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        held = None
        if len(indices) > 1 and not self.store.is_holding:  # Chunk by chunk, each would wait for the one before.
            ends = self._grid.find(indices[[0, -1]])[0] * self._across
            if self.store.is_slow(np.zeros(2, np.int32), self.offsets[ends]):
                held = hold(self.locate(indices), _MOST_HELD)
        can_read_many = self._is_many and filters.decodes_many(self._pipeline)
        if not can_read_many or not self._read_many(indices, out):
            self._read(indices, out)
        del held

    def _read_many(self, numbers: np.ndarray, out: np.ndarray) -> bool:
        """Read rows that have a chunk each. Return False if any is corrupt or unusual, which ``_read`` handles."""
        at_once = max(1, _AT_ONCE // self.tile_bytes)
        for start in range(0, len(numbers), at_once):
            chunks = numbers[start : start + at_once]
            rows = as_bytes(out[start : start + at_once])
            sizes = self.sizes[chunks]
            if self.masks[chunks].any() or sizes.min() < 1 or sizes.max() > 2 * self.tile_bytes + 64:
                return False
            data = np.empty(sizes.sum(), np.uint8)
            starts = np.cumsum(sizes) - sizes
            self.store.gather(np.zeros(len(chunks), np.int32), self.offsets[chunks], sizes, data)
            with timing.stage("decode"):
                if self.crcs is not None and (crc32_of_each(data, starts, sizes) != self.crcs[chunks]).any():
                    return False
                if not filters.decode_many(data, sizes, self._pipeline, rows, verify=self.crcs is None):
                    return False
        timing.count("decoded_bytes", out.nbytes)
        return True

    def _read(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Read rows one band of chunks at a time."""
        height = self._height
        tile_shape = self._chunk_shape[self._grid.axes :]
        # For each axis of a row and each tile along it: the tile's slice of the row, and the same values in the tile.
        spans = [
            [(slice(at, min(at + step, size)), slice(min(step, size - at))) for at in range(0, size, step)]
            for size, step in zip(self.shape, tile_shape, strict=True)
        ]
        bands, within = self._grid.find(indices)
        for band, positions in groups(bands):
            rows = within[positions]
            in_order = bool((np.diff(rows) == 1).all() and (np.diff(positions) == 1).all())
            # A band whose rows are all taken now will not be needed again, so it is not cached.
            used_up = in_order and (len(rows) == height or len(rows) == self._grid.rows_of(band))
            target: Any = positions
            taken: Any = rows
            if in_order:
                target = slice(positions[0], positions[-1] + 1)
                taken = slice(rows[0], rows[-1] + 1)
            if used_up and self.whole_rows and len(rows) == height and self._stored_dtype.isnative:
                chunk = self._decode(band, as_bytes(out[target]))
                if not np.may_share_memory(chunk, out):
                    out[target] = chunk.reshape(height, *tile_shape)
                continue
            for number, tile in enumerate(itertools.product(*spans), band * self._across):
                if used_up:
                    chunk = self._decode(number)
                else:
                    chunk = self._recent.get((number,), self._decode)
                chunk = chunk.reshape(height, *tile_shape)
                out[(target, *(in_row for in_row, _ in tile))] = chunk[(taken, *(in_tile for _, in_tile in tile))]
        self.store.files[0].check()

    def _pack(self, number: int) -> CompressedChunk:
        table = None
        if self.offsets[number] != _UNWRITTEN:
            data, applied = self._stored(number)
            try:
                table = filters.block_table(data, applied, self.tile_bytes)
            except CodecError as error:
                raise self.corrupt(number, error) from None
        if table is None:  # unwritten, or stored with the filter skipped
            data = as_bytes(np.ascontiguousarray(self._decode(number)))
            table = chunk_blocks.copy_table(self.tile_bytes)
        return CompressedChunk(data, table, self._height, self._pipeline[0].element, self._path, self.place(number))

    def compressed_chunks(self, indices: np.ndarray) -> tuple[list[CompressedChunk], np.ndarray]:
        bands, within = self._grid.find(indices)
        numbers, slots = np.unique(bands, return_inverse=True)
        return [self._pack(number) for number in numbers.tolist()], slots * self._height + within


class Checksums:
    """A check that verifies each uncompressed chunk the first time that a row of it is read.

    ``blank`` says which chunks may hold only zeros, if that is known.
    """

    def __init__(self, chunks: Chunks, blank: np.ndarray | None) -> None:
        self._chunks = chunks
        self._blank = blank
        self._verified = Once(len(chunks.offsets))
        self._ctime = chunks.store.files[0].ctime

    def _verify(self, numbers: np.ndarray) -> None:
        chunks = self._chunks
        data = np.empty((len(numbers), chunks.tile_bytes + 4), np.uint8)
        chunks.store.gather(np.zeros(len(numbers), np.int32), chunks.offsets[numbers], chunks.sizes[numbers], data)
        for number, chunk in zip(numbers.tolist(), data, strict=True):
            if chunks.crcs is not None:
                chunks.verify(number, chunk)
                continue
            try:
                filters.strip_checksum(chunk)
            except CodecError as error:
                raise chunks.corrupt(number, error) from None
            if self._blank is not None and not self._blank[number] and not chunk[-4:].any():
                raise chunks.corrupt(number, "it holds only zeros, but did not when it was written")

    def __call__(self, numbers: np.ndarray) -> None:
        ctime = self._chunks.store.files[0].ctime
        if ctime != self._ctime:
            self._verified = Once(len(self._chunks.offsets))
            self._ctime = ctime
        if self._verified.left:
            # A slow store needs many requests at once.
            bytes_at_once = 32 << 20 if self._chunks.store.is_holding else 2 << 20
            self._verified.ensure(numbers, self._verify, max(1, bytes_at_once // self._chunks.tile_bytes))
