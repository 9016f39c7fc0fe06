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
    """An Arrow array without the wrappers that only say how it is stored or meant."""
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    if not isinstance(values, pa.DictionaryArray):
        return values
    large = {pa.binary(): pa.large_binary(), pa.string(): pa.large_string()}  # The others hold only 2 GiB.
    return values.dictionary.cast(large.get(values.type.value_type, values.type.value_type)).take(values.indices)


def _decoded_bytes(values: Any) -> int:
    """Of the text and the bytes that are held in dictionaries, at any depth."""
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    if isinstance(values, pa.StructArray):
        return sum(map(_decoded_bytes, values.flatten()))
    if is_list(values.type):
        return _decoded_bytes(values.values)
    if not isinstance(values, pa.DictionaryArray) or pa.types.is_primitive(values.type.value_type):
        return 0
    return int(compute.sum(compute.binary_length(values.dictionary).take(values.indices)).as_py() or 0)


class RowGroups:
    """A Parquet file whose footer has been read. It is thread-safe and picklable, and holds no descriptor."""

    def __init__(self, path: str) -> None:
        self.file = file_at(path)
        self.metadata: Any = None
        self._as_dictionary: list[str] = []
        with self._opened() as reader:
            self.metadata, self.schema = reader.metadata, reader.schema_arrow
            found = [self.metadata.row_group(number) for number in range(self.metadata.num_row_groups)]
        self.edges = np.cumsum([0, *(group.num_rows for group in found)])
        self.count, self.starts = int(self.edges[-1]), np.unique(self.edges)[:-1]
        self.largest = max((group.total_byte_size for group in found), default=0)
        limits.require(path, "footer", "the number of samples", self.count, limits.SAMPLES)
        limits.require(path, "footer", "the size of a row group in bytes", self.largest, limits.CHUNK_BYTES)
        self.stored_bytes: int = sum(group.total_byte_size for group in found) // max(1, self.count)
        leaves = [self.metadata.schema.column(leaf) for leaf in range(self.metadata.num_columns)]
        # A few stored bytes can stand for any number of values. Text and bytes are therefore read as a dictionary,
        # which `read` measures before it decodes it. Numbers can be measured now.
        self._as_dictionary = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
        for group, (number, leaf) in itertools.product(found, enumerate(leaves)):
            size = group.column(number).num_values * (leaf.length or _WIDTHS.get(leaf.physical_type, 4))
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
                self.file.path, None, f"the Parquet file is cut or corrupt ({error}). Copy it again."
            ) from None
        self.file.check()

    def read(self, names: list[str], numbers: list[int]) -> list[Any]:
        """Each named column's values in these row groups."""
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
        """Each row group that is needed, with its own rows and their positions in ``indices``."""
        for number, positions in groups(np.searchsorted(self.edges, indices, "right") - 1):
            yield number, indices[positions] - self.edges[number], positions

    def refuse_gaps(self, name: str, number: int, values: Any, what: str = "the value is missing.") -> None:
        if values.null_count:
            row = self.edges[number] + compute.index(values.is_null(), True).as_py()
            raise data_error(self.file.path, f"{name}, row {row}", what)


class EncodedImageRows:
    """The members of a column of encoded pictures, which are bytes or Hugging Face's pairs of bytes and a path."""

    def __init__(self, file: RowGroups, name: str) -> None:
        self._file, self._name, self._recent = file, name, ChunkCache()

    def __len__(self) -> int:
        return self._file.count

    def _group(self, number: int) -> Any:
        (values,) = self._file.read([self._name], [number])
        values = plain(compute.struct_field(values, "bytes")) if pa.types.is_struct(values.type) else values
        self._file.refuse_gaps(self._name, number, values, "holds no image. A path alone is not followed.")
        return values.cast(pa.large_binary())

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pieces = [(self._recent.get((n,), self._group).take(rows), at) for n, rows, at in self._file.split(indices)]
        found = pa.concat_arrays([values for values, _ in pieces])
        if (np.diff(positions := np.concatenate([at for _, at in pieces])) < 0).any():
            found = found.take(np.argsort(positions))
        _, bounds, data = found.buffers()
        return np.frombuffer(data or b"", np.uint8), np.frombuffer(bounds, np.int64, len(indices) + 1)

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return []  # A row group is read in one large piece anyway.

    @property
    def stored_bytes(self) -> int:
        return self._file.stored_bytes

    def place(self, index: int) -> tuple[str, str | None]:
        return self._file.file.path, f"{self._name}, row {index}"


def as_numbers(values: Any) -> np.ndarray | None:
    """Numbers, or lists of them to any depth, as one array. None if the lists differ in length or have gaps."""
    shape = [len(values)]
    while is_list(values.type):
        lengths = compute.list_value_length(values).unique().to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            return None
        values, shape = plain(values.flatten()), [*shape, lengths[0]]
    return None if values.null_count else values.to_numpy(zero_copy_only=False).reshape(shape)


class Rows(Column):
    """A column of lists or of Python objects, or several columns of numbers side by side."""

    costly, method = True, "row groups read by pyarrow"

    def __init__(
        self, file: RowGroups, names: list[str], shape: tuple[int, ...] | None, dtype: np.dtype | None
    ) -> None:
        """Without a ``shape``, each row is an object: an array of ``dtype``, or without one what Python makes of it."""
        self._file, self._names, self._element, self._recent = file, names, dtype, ChunkCache()
        self.count, self.chunk_bytes, self.shape = file.count, file.largest, shape or ()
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
        found = as_numbers(columns[0]) if len(columns) == 1 else np.stack([*map(as_numbers, columns)], axis=1)  # type: ignore[list-item]
        if found is None or found.shape[1:] != self.shape:
            problem = f"not every row has the shape {self.shape}, as those of the first row group have."
            raise data_error(self._file.file.path, f"{self._names[0]}, row group {number}", problem)
        return found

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
            found = values.take(rows).to_pylist()
            if self._element is not None:
                found = [self._as_array(*each) for each in zip(found, indices[positions], strict=True)]
            out[positions] = objects(found)
