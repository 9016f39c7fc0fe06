"""The columns of a Parquet file, which are read a row group at a time."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from ...base import limits, timing
from ...base.errors import data_error
from ...storage.chunk_cache import ChunkCache
from ...storage.lookup import file_at
from ...storage.store import Ranges, groups
from ...storage.urls.names import is_url
from ...table.column import Column, objects

_FAULTS = (pa.ArrowException, OSError, ValueError)
_WIDTHS = {"BOOLEAN": 1, "INT64": 8, "DOUBLE": 8, "INT96": 12}  # in bytes. Any other is 4, or says its own.


def is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def plain(values: Any) -> Any:
    """Return an Arrow array without its extension or dictionary wrapper."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if not isinstance(values, pa.DictionaryArray):
        return values
    large = {pa.binary(): pa.large_binary(), pa.string(): pa.large_string()}  # The others hold only 2 GiB.
    value_type = large.get(values.type.value_type, values.type.value_type)
    return values.dictionary.cast(value_type).take(values.indices)


def _decoded_bytes(values: Any) -> int:
    """Return the decoded size of the text and the bytes that are held in dictionaries, at any depth."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if isinstance(values, pa.StructArray):
        return sum(map(_decoded_bytes, values.flatten()))
    if is_list(values.type):
        return _decoded_bytes(values.values)
    if not isinstance(values, pa.DictionaryArray) or pa.types.is_primitive(values.type.value_type):
        return 0
    lengths = compute.binary_length(values.dictionary).take(values.indices)
    return int(compute.sum(lengths).as_py() or 0)


class RowGroups:
    """A Parquet file whose footer has been read. It is thread-safe and picklable, and holds no descriptor."""

    def __init__(self, path: str) -> None:
        self.file = file_at(path)
        self.metadata: Any = None
        self._as_dictionary: list[str] = []
        with self._opened() as reader:
            self.metadata = reader.metadata
            self.schema = reader.schema_arrow
            row_groups = [self.metadata.row_group(number) for number in range(self.metadata.num_row_groups)]
        self.edges = np.cumsum([0, *(group.num_rows for group in row_groups)])
        self.count = int(self.edges[-1])
        self.starts = np.unique(self.edges)[:-1]
        self.largest = max((group.total_byte_size for group in row_groups), default=0)
        limits.require(path, "footer", "the number of samples", self.count, limits.SAMPLES)
        limits.require(path, "footer", "the size of a row group in bytes", self.largest, limits.CHUNK_BYTES)
        self.stored_bytes: int = sum(group.total_byte_size for group in row_groups) // max(1, self.count)
        leaves = [self.metadata.schema.column(leaf) for leaf in range(self.metadata.num_columns)]
        # A few stored bytes can stand for any number of values. Text and bytes are therefore read as a dictionary,
        # which `read` measures before it decodes it. Numbers can be measured now.
        self._as_dictionary = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
        for group, (number, leaf) in itertools.product(row_groups, enumerate(leaves)):
            width = leaf.length or _WIDTHS.get(leaf.physical_type, 4)
            size = group.column(number).num_values * width
            limits.require(path, leaf.path, "the decoded size of a row group in bytes", size, limits.CHUNK_BYTES)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "metadata": None}  # It is large, and the file has it.

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        self.file.check()
        try:
            with (
                self.file.stream(ahead=False) if is_url(self.file.path) else nullcontext(self.file.path) as source,
                parquet.ParquetFile(
                    source,
                    metadata=self.metadata,
                    read_dictionary=self._as_dictionary,
                    page_checksum_verification=True,
                    pre_buffer=False,
                ) as reader,
            ):
                self.metadata = reader.metadata
                yield reader
        except _FAULTS as error:
            self.file.check()
            if isinstance(error, MemoryError | PermissionError):
                raise
            raise data_error(
                self.file.path, None, f"the Parquet file is truncated or corrupt ({error}). Copy it again."
            ) from None
        self.file.check()

    def read(self, names: list[str], numbers: list[int]) -> list[Any]:
        """Return each named column's values in the row groups ``numbers``."""
        with timing.stage("decode"), self._opened() as reader:
            table = reader.read_row_groups(numbers, names, use_threads=False)
            table.validate(full=True)
            if table.num_rows != np.diff(self.edges)[numbers].sum():
                raise ValueError(f"row group {numbers[0]} has {table.num_rows:,} rows")
            for name in names:
                size = sum(map(_decoded_bytes, table[name].chunks))
                limits.require(self.file.path, name, "the decoded size in bytes", size, limits.CHUNK_BYTES)
            return [plain(table[name].combine_chunks()) for name in names]

    def split(self, indices: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each row group that is needed, with the rows within it and their positions in ``indices``."""
        for number, positions in groups(np.searchsorted(self.edges, indices, "right") - 1):
            yield number, indices[positions] - self.edges[number], positions

    def refuse_gaps(self, name: str, number: int, values: Any, what: str = "the value is missing.") -> None:
        """Raise if the ``values`` of row group ``number`` have a null."""
        if values.null_count:
            row = self.edges[number] + compute.index(values.is_null(), True).as_py()
            raise data_error(self.file.path, f"{name}, row {row}", what)


class EncodedImageRows:
    """The members of a column of encoded images, which are bytes or Hugging Face's pairs of bytes and a path."""

    def __init__(self, file: RowGroups, name: str) -> None:
        self._file = file
        self._name = name
        self._recent = ChunkCache()

    def __len__(self) -> int:
        return self._file.count

    def _group(self, number: int) -> Any:
        (values,) = self._file.read([self._name], [number])
        if pa.types.is_struct(values.type):
            values = plain(compute.struct_field(values, "bytes"))
        self._file.refuse_gaps(self._name, number, values, "holds no image. A path alone is not followed.")
        return values.cast(pa.large_binary())

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pieces = []
        piece_positions = []
        for number, rows, positions in self._file.split(indices):
            pieces.append(self._recent.get((number,), self._group).take(rows))
            piece_positions.append(positions)
        images = pa.concat_arrays(pieces)
        positions = np.concatenate(piece_positions)
        if (np.diff(positions) < 0).any():
            images = images.take(np.argsort(positions))
        _, bounds, data = images.buffers()
        return np.frombuffer(data or b"", np.uint8), np.frombuffer(bounds, np.int64, len(indices) + 1)

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return []  # A row group is read in one large piece anyway.

    @property
    def stored_bytes(self) -> int:
        return self._file.stored_bytes

    def place(self, index: int) -> tuple[str, str | None]:
        return self._file.file.path, f"{self._name}, row {index}"


def as_numbers(values: Any) -> np.ndarray | None:
    """Return numbers, or lists of them to any depth, as one array. None if the lists differ in length or have nulls."""
    shape = [len(values)]
    while is_list(values.type):
        lengths = compute.list_value_length(values).unique().to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            return None
        values = plain(values.flatten())
        shape.append(lengths[0])
    if values.null_count:
        return None
    return values.to_numpy(zero_copy_only=False).reshape(shape)


class Rows(Column):
    """A column of lists or of Python objects, or several columns of numbers side by side.

    Without a ``shape``, each row is an object: an array of ``dtype``, or a Python value if ``dtype`` is None too.
    """

    costly = True
    method = "row groups read by pyarrow"

    def __init__(
        self, file: RowGroups, names: list[str], shape: tuple[int, ...] | None, dtype: np.dtype | None
    ) -> None:
        self._file = file
        self._names = names
        self._element = dtype
        self._recent = ChunkCache()
        self.count = file.count
        self.chunk_bytes = file.largest
        self.shape = shape or ()
        self.dtype = np.dtype(object if shape is None else dtype)
        self.object_bytes += file.largest * len(file.starts) // file.count

    def chunk_starts(self) -> np.ndarray | None:
        return self._file.starts

    def _group(self, number: int) -> Any:
        columns = self._file.read(self._names, [number])
        if self._element is None:
            return columns[0]
        for name, values in zip(self._names, columns, strict=True):
            self._file.refuse_gaps(name, number, values)
        if self.dtype.hasobject:
            return columns[0]
        if len(columns) == 1:
            rows = as_numbers(columns[0])
        else:
            rows = np.stack([*map(as_numbers, columns)], axis=1)  # type: ignore[list-item]
        if rows is None or rows.shape[1:] != self.shape:
            problem = f"not every row has the shape {self.shape}, as those of the first row group have."
            raise data_error(self._file.file.path, f"{self._names[0]}, row group {number}", problem)
        return rows

    def _as_array(self, value: list[Any], row: int) -> np.ndarray:
        try:
            if None in np.array(value, object):
                raise ValueError
            return np.array(value, self._element)
        except (ValueError, TypeError):
            problem = "holds lists with gaps or of different lengths, which make no array."
            raise data_error(self._file.file.path, f"{self._names[0]}, row {row}", problem) from None

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        for number, rows, positions in self._file.split(indices):
            values: Any = self._recent.get((number,), self._group)
            if not self.dtype.hasobject:
                out[positions] = values[rows]
                continue
            items = values.take(rows).to_pylist()
            if self._element is not None:
                items = [self._as_array(item, row) for item, row in zip(items, indices[positions], strict=True)]
            out[positions] = objects(items)
