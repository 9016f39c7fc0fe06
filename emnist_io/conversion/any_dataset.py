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
_LABEL_KEYS = (LABEL, "labels", "target", "1")
_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32)


class Widened(Exception):
    """Raised when a sample does not fit the fields that earlier ones showed. Writing restarts with wider fields."""


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_holds_arrays, value.values()))
    if isinstance(value, tuple | list):
        return any(map(_holds_arrays, value))
    return isinstance(value, torch.Tensor | np.ndarray | Image.Image)


def _values(sample: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a sample's values with their keys or positions. A nested dict or tuple that holds arrays is flattened."""
    if not isinstance(sample, Mapping | tuple | list):
        yield "0", sample
        return
    items = sample.items() if isinstance(sample, Mapping) else enumerate(sample)
    for key, value in items:
        if isinstance(value, Mapping | tuple) and _holds_arrays(value):
            yield from _values(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _plain(value: Any) -> Any:
    """Return numbers as an array. Text, bytes and all other values stay as they are."""
    if isinstance(value, torch.Tensor):
        value = storable(value)
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biufc":
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str | bytes | Mapping):
        return value
    if isinstance(value, list) and not value:
        return np.empty(0, np.bool_)  # An empty list must not turn a field of integers into floats.
    try:
        array = np.asarray(value)
    except ValueError:  # lists of different lengths
        return value
    if array.dtype.kind not in "biufc":
        return value
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _channels_first(value: Any) -> np.ndarray:
    """Return an image as (C, H, W)."""
    is_pil = isinstance(value, Image.Image)
    if is_pil and value.mode not in ("L", "LA", "RGB", "RGBA", "I", "I;16", "F"):
        value = value.convert("L" if value.mode == "1" else "RGB")
    array = np.asarray(_plain(value))
    if array.dtype == np.bool_:
        array = array.astype(np.float32)
    if array.ndim == 2:
        return array[None]
    if array.ndim == 3 and (is_pil or (array.shape[2] <= 4 and array.shape[2] < array.shape[0])):
        return array.transpose(2, 0, 1)
    return array


def _field(name: str, value: Any) -> Field:
    if isinstance(value, np.ndarray):
        return Field(name, torch_dtype(value.dtype), value.shape)
    if isinstance(value, str):
        return Field(name, None, kind="text")
    if isinstance(value, bytes):
        return Field(name, None, kind="bytes")
    return Field(name, None, kind="json")


def _covering(one: Field, other: Field) -> Field:
    """Return a field that can hold the values of both."""
    if one.dtype is None or other.dtype is None:
        if one.kind == other.kind:
            return one
        return Field(one.name, None, kind="json")
    dtype = torch_dtype(np.result_type(numpy_dtype(one.dtype), numpy_dtype(other.dtype)))
    return Field(one.name, dtype, common_shape([one.shape, other.shape]))


def _image_key(sample: dict[str, Any]) -> str | None:
    """Return the key of the image: a usual name for one, or else that of the only PIL image."""
    candidates = [key for key, value in sample.items() if getattr(_plain(value), "ndim", 0) in (2, 3)]
    for key in (*_IMAGE_KEYS, "0"):
        if key in candidates:
            return key
    pil_keys = [key for key in candidates if isinstance(sample[key], Image.Image) and key != MASK]
    return pil_keys[0] if len(pil_keys) == 1 else None


def _mask_key(sample: dict[str, Any], image_key: str | None) -> str | None:
    """Return the key of the mask, which has the image's size. It is named so, or is a second value of integers."""
    if not image_key:
        return None
    mask = sample.get(MASK, sample.get("1"))
    if not isinstance(mask, np.ndarray) or mask.ndim not in (2, 3) or mask.shape[-2:] != sample[image_key].shape[1:]:
        return None
    if MASK in sample:
        return MASK
    return "1" if mask.dtype.kind in "biu" else None


class SampleReader:
    """A reader of any map-style dataset, which learns the fields from a few samples.

    It reads on the calling thread, as the dataset may not be thread-safe.
    """

    def __init__(self, dataset: Any) -> None:
        self._adapter = adapter_for(dataset)
        self._dataset = self._adapter.as_stored()
        self._fields_by_key: dict[str, Field] = {}
        self._image_key = _image_key(dict(_values(self._dataset[0])))
        samples = [self._sample(index, learning=True) for index in spread(len(self._dataset)).tolist()]
        sizes = [sum(getattr(value, "nbytes", 256) for value in sample.values()) for sample in samples]
        self._row_bytes = max(sizes) or 1
        self._mask_key = _mask_key(samples[0], self._image_key)

    def _sample(self, index: int, learning: bool = False) -> dict[str, Any]:
        """Return a sample's values. If the fields must be widened for them, raises ``Widened`` unless ``learning``."""
        values = {}
        for key, value in _values(self._dataset[index]):
            if key == self._image_key:
                values[key] = _channels_first(value)
            else:
                values[key] = _plain(value)
        if self._fields_by_key and values.keys() != self._fields_by_key.keys():
            raise ValueError(
                f"Sample {index} has the fields {list(values)}, but sample 0 has {list(self._fields_by_key)}."
            )
        for key, value in values.items():
            field = _field(key, value)
            known = self._fields_by_key.setdefault(key, field)
            if key == self._image_key and (field.dtype != known.dtype or len(field.shape) != 3):
                raise ValueError(f"The image of sample {index} is {field}, but that of sample 0 is {known}.")
            if field == known:
                continue
            wider = _covering(known, field)
            if wider != known:
                self._fields_by_key[key] = wider
                if not learning:
                    raise Widened
        return values

    def _names(self) -> dict[str, str]:
        """Return the name that each of a sample's values is written under."""
        integer_keys = [
            key for key, field in self._fields_by_key.items() if field.dtype in _INTEGERS and not field.shape
        ]
        label_key = next((key for key in _LABEL_KEYS if key in integer_keys), None)
        roles = {self._image_key: IMAGE, label_key: LABEL}
        if self._mask_key and self._fields_by_key[self._mask_key].dtype:
            roles[self._mask_key] = MASK
        return {key: roles.get(key) or field_name(key) for key in self._fields_by_key}

    def _column(self, field: Field, values: list[Any], start: int) -> np.ndarray:
        """Return one field's values as an array, for the samples from ``start`` on."""
        if field.dtype is not None:
            arrays = [value.astype(numpy_dtype(field.dtype), copy=False) for value in values]
            return np.stack(arrays) if field.stacks else objects(arrays)
        if field.kind != "json":
            return objects(values)
        for position, value in enumerate(values):
            try:
                values[position] = json.loads(json.dumps(value, default=lambda numbers: numbers.tolist()))
            except (TypeError, ValueError, AttributeError):
                problem = f"Field {field.name!r} of sample {start + position} is {type(value).__name__}"
                raise ValueError(f"{problem}, but only numbers, images, text, bytes and JSON can be written.") from None
        return objects(values)

    def content(self) -> Content:
        """Return the dataset for a writer, with the fields as they are known so far."""
        count = len(self._dataset)
        names = self._names()
        fields = {name: replace(self._fields_by_key[key], name=name) for key, name in names.items()}
        if LABEL in fields:
            fields[LABEL] = Field(LABEL, torch.int64)
        block_size = block_rows(self._row_bytes)

        def blocks() -> Iterator[dict[str, np.ndarray]]:
            for start in range(0, count, block_size):
                rows = [self._sample(index) for index in range(start, min(start + block_size, count))]
                yield {
                    name: self._column(fields[name], [row[key] for row in rows], start) for key, name in names.items()
                }

        label_key = next((key for key, name in names.items() if name == LABEL), None)
        classes = self._adapter.class_names(label_key) if label_key else None
        return Content(count, fields, blocks(), self._row_bytes, classes=classes)
