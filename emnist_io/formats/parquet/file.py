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
from ...table.column import InMemory, InRuns, objects
from ...table.field import Field, torch_dtype
from ...table.table import FieldColumn, typed
from ..listing import CLASSES, Array, ArrayFile
from ..member_fields import of_encoded_images
from ..series import pixel_order, without_numbers
from .groups import EncodedImageRows, RowGroups, Rows, as_numbers, is_list

_FEWEST_PIXELS = 16  # numbered columns that are taken for an image


def _plain(kind: Any) -> Any:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _dtype(kind: Any) -> np.dtype | None:
    """Of numbers, or of lists of numbers to any depth."""
    if is_list(kind := _plain(kind)):
        return _dtype(kind.value_type)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return np.dtype(kind.to_pandas_dtype())
    return None


def _depth(kind: Any) -> int:
    return 1 + _depth(_plain(kind).value_type) if is_list(_plain(kind)) else 0


def _is_bytes(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {name: each for name, each in features.items() if isinstance(each, dict)}
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
        return {}


class ParquetFile(ArrayFile):
    """The columns of one file. Numbered ones such as pixel0, pixel1, ... are also one array, under the first's name."""

    has_rows = True

    def __init__(self, path: str) -> None:
        super().__init__(path, {})
        self._file = RowGroups(path)
        if not self._file.count:
            raise data_error(path, None, "has no rows.", NoRows)
        self._features, self._first = _features(self._file.schema), int(np.argmax(np.diff(self._file.edges) > 0))
        kinds, series = {each.name: _plain(each.type) for each in self._file.schema}, defaultdict(list)
        for name, kind in kinds.items():
            if _dtype(kind) is not None and not is_list(kind):
                series[without_numbers(name)].append(name)
        runs = [names for names in series.values() if len(names) >= _FEWEST_PIXELS]
        singles = kinds.keys() - {name for names in runs for name in names}
        self.arrays.update({name: self._array(name, kind) for name, kind in kinds.items() if name in singles})
        for names in runs:
            names = [names[place] for place in pixel_order(path, names) or range(len(names))]
            dtype = np.result_type(*{_dtype(kinds[name]) for name in names})
            self.arrays[f"{names[0]}..{names[-1]}"] = self._rows(names, (len(names),), dtype)

    def _class_names(self, name: str) -> list[str] | None:
        feature = self._features.get(name, {})
        found = feature.get("names") if feature.get("_type") == "ClassLabel" else None
        return [str(each) for each in found] if isinstance(found, list) and found else None

    def _array(self, name: str, kind: Any) -> Array:
        count, dtype = self._file.count, _dtype(kind)
        if self._holds_pictures(name, kind):
            pictures = of_encoded_images(
                functools.cache(lambda: EncodedImageRows(self._file, name)), count, self._by_row_group
            )
            return replace(pictures, follows_exif=self._features.get(name, {}).get("_type") == "Image")
        if is_list(kind) and dtype is not None:
            return self._rows([name], self._shape(name), dtype, _depth(kind))
        if _is_bytes(kind) or pa.types.is_nested(kind):
            field = Field("", None, kind="bytes" if _is_bytes(kind) else "json")
            return Array(field, count, lambda: (field, Rows(self._file, [name], None, None)))
        field = Field("", None, kind="text") if dtype is None else Field("", torch_dtype(dtype))
        whole, names = functools.cache(lambda: self._whole(name, field)), self._class_names(name)
        return Array(field, count, whole, CLASSES if names else None, class_names=names)

    def _holds_pictures(self, name: str, kind: Any) -> bool:
        is_pair = pa.types.is_struct(kind) and "bytes" in [each.name for each in kind]
        if self._features.get(name, {}).get("_type") == "Image" or not (is_pair or _is_bytes(kind)):
            return is_pair
        first = self._file.read([name], [self._first])[0][0].as_py()
        return image.is_encoded_image(((first or {}).get("bytes") if is_pair else first) or b"")

    def _by_row_group(self, found: FieldColumn) -> FieldColumn:
        return found[0], InRuns(found[1], self._file.starts, self._file.largest, Rows.method)

    def _shape(self, name: str) -> tuple[int, ...] | None:
        """Of every row, if those of the first row group agree and the footer's counts of values do too."""
        first, metadata = as_numbers(self._file.read([name], [self._first])[0]), self._file.metadata
        leaf = next(n for n in range(metadata.num_columns) if metadata.schema.column(n).path.startswith(f"{name}."))
        found = (metadata.row_group(number) for number in range(metadata.num_row_groups))
        if first is None or any(x.column(leaf).num_values != x.num_rows * math.prod(first.shape[1:]) for x in found):
            return None
        return first.shape[1:]

    def _rows(self, names: list[str], shape: tuple[int, ...] | None, dtype: np.dtype, depth: int = 1) -> Array:
        field = Field("", torch_dtype(dtype), (None,) * depth if shape is None else shape)
        return Array(field, self._file.count, functools.cache(lambda: (field, Rows(self._file, names, shape, dtype))))

    def _whole(self, name: str, field: Field) -> FieldColumn:
        """Single values are kept in memory. A gap is NaN among numbers, which makes them floats, and empty text."""
        (values,) = self._file.read([name], list(range(len(self._file.edges) - 1)))
        if field.dtype is None:
            return field, InMemory(objects(["" if each is None else str(each) for each in values.to_pylist()]))
        has_gaps = values.null_count and not pa.types.is_floating(values.type)
        return typed(
            InMemory((values.cast(pa.float64(), safe=False) if has_gaps else values).to_numpy(zero_copy_only=False))
        )
