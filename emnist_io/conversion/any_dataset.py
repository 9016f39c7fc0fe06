"""Any map-style dataset, read a sample at a time, as the content that a writer takes."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..datasets.adapters.kinds import adapter_for
from ..formats.content import Content, block_rows
from ..table.column import objects, spread
from ..table.field import IMAGE, LABEL, MASK, Field, common_shape, field_name, numpy_dtype, storable, torch_dtype

_IMAGE_KEYS = ("image", "images", "img", "pixel_values")
_WHOLE = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32)


class Widened(Exception):
    """A sample did not fit the fields that earlier ones showed. They now fit it, and writing must start again."""


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, Mapping | tuple | list):
        return any(map(_holds_arrays, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, torch.Tensor | np.ndarray | Image.Image)


def _values(sample: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A sample's values by their keys or places. A dict or a tuple within it is taken apart if it holds arrays."""
    if not isinstance(sample, Mapping | tuple | list):
        yield "0", sample
        return
    for key, value in sample.items() if isinstance(sample, Mapping) else enumerate(sample):
        if isinstance(value, Mapping | tuple) and _holds_arrays(value):
            yield from _values(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _plain(value: Any) -> Any:
    """Numbers as an array. Text, bytes and whatever else there is stay as they are."""
    if isinstance(value, torch.Tensor):
        value = storable(value)
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biufc":
        value = value.tolist()
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, str | bytes | Mapping):
        return value
    try:
        # An empty list must not turn a field of whole numbers into floats.
        numbers = np.empty(0, np.bool_) if isinstance(value, list) and not value else np.asarray(value)
    except ValueError:  # lists of different lengths
        return value
    return numbers.astype(numbers.dtype.newbyteorder("="), copy=False) if numbers.dtype.kind in "biufc" else value


def _upright(value: Any) -> np.ndarray:
    """An image as (C, H, W)."""
    picture = isinstance(value, Image.Image)
    if picture and value.mode not in ("L", "LA", "RGB", "RGBA", "I", "I;16", "F"):
        value = value.convert("L" if value.mode == "1" else "RGB")
    array = np.asarray(_plain(value))
    array = array.astype(np.float32) if array.dtype == np.bool_ else array
    if array.ndim == 3 and (picture or (array.shape[2] <= 4 and array.shape[2] < array.shape[0])):
        return array.transpose(2, 0, 1)
    return array[None] if array.ndim == 2 else array


def _field(name: str, value: Any) -> Field:
    if isinstance(value, np.ndarray):
        return Field(name, torch_dtype(value.dtype), value.shape)
    return Field(name, None, kind="text" if isinstance(value, str) else "bytes" if isinstance(value, bytes) else "json")


def _covering(one: Field, other: Field) -> Field:
    if one.dtype is None or other.dtype is None:
        return one if one.kind == other.kind else Field(one.name, None, kind="json")
    dtype = torch_dtype(np.result_type(numpy_dtype(one.dtype), numpy_dtype(other.dtype)))
    return Field(one.name, dtype, common_shape([one.shape, other.shape]))


class SampleReader:
    """Learns the fields from a few samples. Reads on the calling thread, as the dataset may not be thread-safe."""

    def __init__(self, dataset: Any) -> None:
        self._adapter = adapter_for(dataset)
        self._dataset = dataset = self._adapter.as_stored()
        self._fields: dict[str, Field] = {}
        first = dict(_values(dataset[0]))
        fitting = [key for key, value in first.items() if getattr(_plain(value), "ndim", 0) in (2, 3)]
        pictures = [key for key in fitting if isinstance(first[key], Image.Image) and key != MASK]
        named = [key for key in (*_IMAGE_KEYS, "0") if key in fitting]
        self._image = next(iter(named or (pictures if len(pictures) == 1 else ())), None)
        rows = [self._sample(index, learning=True) for index in spread(len(dataset)).tolist()]
        self._row_bytes = max(sum(getattr(value, "nbytes", 256) for value in row.values()) for row in rows) or 1
        size, mask = rows[0][self._image].shape[1:] if self._image else None, rows[0].get(MASK, rows[0].get("1"))
        lies_on_image = isinstance(mask, np.ndarray) and mask.ndim in (2, 3) and mask.shape[-2:] == size
        self._mask = None if not lies_on_image else MASK if MASK in first else "1" if mask.dtype.kind in "biu" else None  # type: ignore[union-attr]

    def _sample(self, index: int, learning: bool = False) -> dict[str, Any]:
        values = {key: _upright(x) if key == self._image else _plain(x) for key, x in _values(self._dataset[index])}
        if self._fields and values.keys() != self._fields.keys():
            raise ValueError(f"Sample {index} has the fields {list(values)}, but sample 0 has {list(self._fields)}.")
        for key, value in values.items():
            found = _field(key, value)
            known = self._fields.setdefault(key, found)
            if key == self._image and (found.dtype != known.dtype or len(found.shape) != 3):
                raise ValueError(f"The image of sample {index} is {found}, but that of sample 0 is {known}.")
            if found != known and (wider := _covering(known, found)) != known:
                self._fields[key] = wider
                if not learning:
                    raise Widened
        return values

    def _names(self) -> dict[str, str]:
        """The name that each of a sample's values is written under."""
        whole = [key for key, field in self._fields.items() if field.dtype in _WHOLE and not field.shape]
        label = next((key for key in (LABEL, "labels", "target", "1") if key in whole), None)
        mask = self._mask if self._mask and self._fields[self._mask].dtype else None
        roles = {self._image: IMAGE, label: LABEL, mask: MASK}
        return {key: roles.get(key) or field_name(key) for key in self._fields}

    def _column(self, field: Field, values: list[Any], start: int) -> np.ndarray:
        if field.dtype is not None:
            arrays = [value.astype(numpy_dtype(field.dtype), copy=False) for value in values]
            return np.stack(arrays) if field.stacks else objects(arrays)
        for position, value in enumerate(values) if field.kind == "json" else ():
            try:
                values[position] = json.loads(json.dumps(value, default=lambda numbers: numbers.tolist()))
            except (TypeError, ValueError, AttributeError):
                found = f"Field {field.name!r} of sample {start + position} is {type(value).__name__}"
                raise ValueError(f"{found}, but only numbers, images, text, bytes and JSON can be written.") from None
        return objects(values)

    def content(self) -> Content:
        count, names = len(self._dataset), self._names()
        fields = {name: replace(self._fields[key], name=name) for key, name in names.items()}
        fields |= {LABEL: Field(LABEL, torch.int64)} if LABEL in fields else {}
        step = block_rows(self._row_bytes)

        def blocks() -> Iterator[dict[str, np.ndarray]]:
            for start in range(0, count, step):
                rows = [self._sample(index) for index in range(start, min(start + step, count))]
                yield {
                    name: self._column(fields[name], [row[key] for row in rows], start) for key, name in names.items()
                }

        label = next((key for key, name in names.items() if name == LABEL), None)
        return Content(
            count, fields, blocks(), self._row_bytes, classes=self._adapter.class_names(label) if label else None
        )
