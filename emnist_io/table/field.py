"""Fields: the name, dtype and shape of each part of a sample."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

IMAGE = "image"
LABEL = "label"
MASK = "mask"
ROLES = (IMAGE, LABEL, MASK)  # the fields that images=, labels= and masks= bind to the data

INDEX = "__index__"
KEY = "__key__"
SIZE = "__size__"

ANYTHING = "anything"  # the kind of a field whose values come from custom code


@dataclass(frozen=True)
class Field:
    """The name, dtype and shape of one part of every sample."""

    name: str
    dtype: torch.dtype | None  # None for text, bytes and JSON
    shape: tuple[int | None, ...] = ()  # None for an axis whose length varies from sample to sample
    kind: str = "array"  # or "picture" if it is decoded from PNG or JPEG, "text", "bytes" or "json"; see also ANYTHING
    is_pil: bool | None = False  # between two transforms: whether it is a PIL image. None if unknown.

    @property
    def stacks(self) -> bool:
        """Whether many samples' values make one array. If not, a column holds them as objects."""
        return self.dtype is not None and None not in self.shape

    def unknown(self) -> "Field":
        """Return this field as it is after custom code, which may return anything."""
        return Field(self.name, None, (), ANYTHING, None)

    def __str__(self) -> str:
        if self.dtype is None:
            return self.kind
        return f"{str(self.dtype).removeprefix('torch.')} {in_words(self.shape)}".rstrip()


def field_name(stored_name: str) -> str:
    """Return how ``fields=`` spells a name from the data. One that is also a role's name gets a leading slash."""
    return f"/{stored_name}" if stored_name in ROLES else stored_name


def own_name(name: str) -> str | None:
    """Return the name that a field has in the data, or None for a role, the index, the key and the size."""
    if name in (*ROLES, INDEX, KEY, SIZE):
        return None
    return name.removeprefix("/")


@functools.lru_cache(256)
def role_of(name: str) -> str:
    """Return a field's name within its own dataset, without the numbers that a ``StackDataset`` puts before it."""
    return re.sub(r"^([0-9]+/)+", "", name)


def in_words(shape: Iterable[int | None], between: str = " x ") -> str:
    """Format a shape, with "any" for an axis that varies."""
    return between.join("any" if side is None else str(side) for side in shape)


def common_shape(shapes: Iterable[tuple[int | None, ...]]) -> tuple[int | None, ...]:
    """Return one shape that covers all ``shapes``, with None for each axis on which they differ."""
    distinct = set(shapes)
    if len({len(shape) for shape in distinct}) > 1:
        return (None,) * max(map(len, distinct))
    return tuple(sides[0] if len(set(sides)) == 1 else None for sides in zip(*distinct, strict=True))


def listing(fields: Mapping[str, Field], most: int = 24) -> str:
    """Format up to ``most`` fields for an error message."""
    descriptions = [f"{name!r} ({field})" for name, field in fields.items()]
    text = ", ".join(descriptions[:most])
    if len(descriptions) > most:
        text += f" and {len(descriptions) - most:,} more"
    return text


@functools.cache
def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype.str)).dtype


@functools.cache
def numpy_dtype(dtype: torch.dtype | None) -> np.dtype:
    """Return the dtype in which a column holds such values. Integers stand in where NumPy lacks it, as for bfloat16."""
    if dtype is None:
        return np.dtype(object)
    try:
        return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype
    except TypeError:
        return np.dtype(f"i{dtype.itemsize}")


def storable(values: torch.Tensor) -> np.ndarray:
    """Return a tensor's values as a NumPy array. NumPy lacks bfloat16, so that becomes float32."""
    values = values.cpu()
    if values.dtype == torch.bfloat16:
        values = values.float()
    return values.numpy(force=True)
