"""What each column of a Parquet file holds, by its type and by Hugging Face's description of it."""

import functools
import json
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...base.errors import NoRows, data_error
from ...codecs import image
from ...table.column import InRuns, objects
from ...table.field import Field, torch_dtype
from ...table.in_memory import InMemory
from ...table.table import FieldColumn, typed
from ..listing import CLASSES, Array, ArrayFile
from ..member_fields import of_encoded_images
from ..series import pixel_order, without_numbers
from .groups import EncodedImageRows, RowGroups, Rows, as_numbers, is_list

_FEWEST_PIXELS = 16  # numbered columns that are taken for an image


def _plain(kind: Any) -> Any:
    """Return an Arrow type without its extension or dictionary wrapper."""
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    if pa.types.is_dictionary(kind):
        return kind.value_type
    return kind


def _dtype(kind: Any) -> np.dtype | None:
    """Return the dtype of numbers, or of lists of numbers to any depth. None for any other Arrow type."""
    kind = _plain(kind)
    if is_list(kind):
        return _dtype(kind.value_type)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return np.dtype(kind.to_pandas_dtype())
    return None


def _depth(kind: Any) -> int:
    """Return how deeply lists are nested in an Arrow type."""
    kind = _plain(kind)
    if not is_list(kind):
        return 0
    return 1 + _depth(kind.value_type)


def _is_bytes(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    """Return Hugging Face's description of each column, if the file has any."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
        return {}


def _pixel_series(kinds: dict[str, Any]) -> list[list[str]]:
    """Return the names in each numbered series of numeric columns that is long enough to be an image."""
    series = defaultdict(list)
    for name, kind in kinds.items():
        if _dtype(kind) is not None and not is_list(kind):
            series[without_numbers(name)].append(name)
    return [names for names in series.values() if len(names) >= _FEWEST_PIXELS]


class ParquetFile(ArrayFile):
    """The columns of one file. Numbered ones such as pixel0, pixel1, ... are also one array, under the first's name."""

    has_rows = True

    def __init__(self, path: str) -> None:
        super().__init__(path, {})
        self._file = RowGroups(path)
        if not self._file.count:
            raise data_error(path, None, "has no rows.", NoRows)
        self._features = _features(self._file.schema)
        self._first = int(np.argmax(np.diff(self._file.edges) > 0))  # the first row group that has rows
        kinds = {column.name: _plain(column.type) for column in self._file.schema}
        series = _pixel_series(kinds)
        in_series = {name for names in series for name in names}
        for name, kind in kinds.items():
            if name not in in_series:
                self.arrays[name] = self._array(name, kind)
        for names in series:
            order = pixel_order(path, names)
            if order:
                names = [names[position] for position in order]
            dtype = np.result_type(*{_dtype(kinds[name]) for name in names})
            self.arrays[f"{names[0]}..{names[-1]}"] = self._rows(names, (len(names),), dtype)

    def _class_names(self, name: str) -> list[str] | None:
        feature = self._features.get(name, {})
        if feature.get("_type") != "ClassLabel":
            return None
        names = feature.get("names")
        if not isinstance(names, list) or not names:
            return None
        return [str(class_name) for class_name in names]

    def _is_declared_image(self, name: str) -> bool:
        return self._features.get(name, {}).get("_type") == "Image"

    def _array(self, name: str, kind: Any) -> Array:
        count = self._file.count
        dtype = _dtype(kind)
        if self._holds_encoded_images(name, kind):
            members = functools.cache(lambda: EncodedImageRows(self._file, name))
            images = of_encoded_images(members, count, self._by_row_group)
            return replace(images, follows_exif=self._is_declared_image(name))
        if is_list(kind) and dtype is not None:
            return self._rows([name], self._shape(name), dtype, _depth(kind))
        if _is_bytes(kind) or pa.types.is_nested(kind):
            field = Field("", None, kind="bytes" if _is_bytes(kind) else "json")
            return Array(field, count, lambda: (field, Rows(self._file, [name], None, None)))
        if dtype is None:
            field = Field("", None, kind="text")
        else:
            field = Field("", torch_dtype(dtype))
        read_whole = functools.cache(lambda: self._whole(name, field))
        class_names = self._class_names(name)
        declared = CLASSES if class_names else None
        return Array(field, count, read_whole, declared, class_names=class_names)

    def _holds_encoded_images(self, name: str, kind: Any) -> bool:
        is_pair = pa.types.is_struct(kind) and "bytes" in [child.name for child in kind]
        if self._is_declared_image(name):
            return is_pair
        if not is_pair and not _is_bytes(kind):
            return False
        (values,) = self._file.read([name], [self._first])
        first = values[0].as_py()
        if is_pair and first:
            first = first.get("bytes")
        return image.is_encoded_image(first or b"")

    def _by_row_group(self, opened: FieldColumn) -> FieldColumn:
        field, column = opened
        return field, InRuns(column, self._file.starts, self._file.largest, Rows.method)

    def _shape(self, name: str) -> tuple[int, ...] | None:
        """Return the shape of every row, if the first row group's rows agree and the footer's counts of values do."""
        (values,) = self._file.read([name], [self._first])
        first_rows = as_numbers(values)
        metadata = self._file.metadata
        leaf = next(n for n in range(metadata.num_columns) if metadata.schema.column(n).path.startswith(f"{name}."))
        if first_rows is None:
            return None
        shape = first_rows.shape[1:]
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            if group.column(leaf).num_values != group.num_rows * math.prod(shape):
                return None
        return shape

    def _rows(self, names: list[str], shape: tuple[int, ...] | None, dtype: np.dtype, depth: int = 1) -> Array:
        field = Field("", torch_dtype(dtype), (None,) * depth if shape is None else shape)
        return Array(field, self._file.count, functools.cache(lambda: (field, Rows(self._file, names, shape, dtype))))

    def _whole(self, name: str, field: Field) -> FieldColumn:
        """Read a column of single values into memory.

        A null is NaN among numbers, which makes them floats, and an empty string among text.
        """
        (values,) = self._file.read([name], list(range(len(self._file.edges) - 1)))
        if field.dtype is None:
            texts = ["" if value is None else str(value) for value in values.to_pylist()]
            return field, InMemory(objects(texts))
        if values.null_count and not pa.types.is_floating(values.type):
            values = values.cast(pa.float64(), safe=False)
        return typed(InMemory(values.to_numpy(zero_copy_only=False)))
