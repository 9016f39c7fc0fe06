"""What one part of a sample is."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

IMAGE, LABEL, MASK = ROLES = "image", "label", "mask"  # which images=, labels= and masks= bind to the data
INDEX, KEY, SIZE = "__index__", "__key__", "__size__"
ANYTHING = "anything"  # the kind of a field whose values the user's code has made


@dataclass(frozen=True)
class Field:
    """The name, dtype and shape of one part of every sample."""

    name: str
    dtype: torch.dtype | None  # None for text, bytes and JSON
    shape: tuple[int | None, ...] = ()  # None for an axis whose length varies from sample to sample
    kind: str = "array"  # or "picture" if it is decoded from PNG or JPEG, "text", "bytes" or "json"; see also ANYTHING
    is_pil: bool | None = False  # between the steps of a transform: whether it is a PIL image. None if unknown.

    @property
    def stacks(self) -> bool:
        """Whether many samples' values make one array. If not, a column holds them as objects."""
        return self.dtype is not None and None not in self.shape

    def unknown(self) -> "Field":
        """This field after the user's code has had it."""
        return Field(self.name, None, (), ANYTHING, None)

    def __str__(self) -> str:
        if self.dtype is None:
            return self.kind
        return f"{str(self.dtype).removeprefix('torch.')} {in_words(self.shape)}".rstrip()


def field_name(own: str) -> str:
    """How ``fields=`` spells a name from the data. One that is also a role's name gets a slash before it."""
    return f"/{own}" if own in ROLES else own


def own_name(name: str) -> str | None:
    """The data's own name for a field, or None for a role, the index, the key and the size."""
    return None if name in (*ROLES, INDEX, KEY, SIZE) else name.removeprefix("/")


@functools.lru_cache(256)
def role_of(name: str) -> str:
    """A field's name within its own dataset. Each part of a ``StackDataset`` has its number before its names."""
    return re.sub(r"^([0-9]+/)+", "", name)


def in_words(shape: Iterable[int | None], between: str = " x ") -> str:
    """The sides of a shape, with "any" for one that varies."""
    return between.join("any" if side is None else str(side) for side in shape)


def common_shape(shapes: Iterable[tuple[int | None, ...]]) -> tuple[int | None, ...]:
    """One shape that covers them all, with None for each axis on which they differ."""
    distinct = set(shapes)
    if len({len(shape) for shape in distinct}) > 1:
        return (None,) * max(map(len, distinct))
    return tuple(sides[0] if len(set(sides)) == 1 else None for sides in zip(*distinct, strict=True))


def listing(fields: Mapping[str, Field], most: int = 24) -> str:
    """Fields in words, for an error."""
    words = [f"{name!r} ({field})" for name, field in fields.items()]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


@functools.cache
def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype.str)).dtype


@functools.cache
def numpy_dtype(dtype: torch.dtype | None) -> np.dtype:
    """The dtype in which a column holds such values. Those that NumPy lacks, such as bfloat16, travel as integers."""
    if dtype is None:
        return np.dtype(object)
    try:
        return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype
    except TypeError:
        return np.dtype(f"i{dtype.itemsize}")


def storable(values: torch.Tensor) -> np.ndarray:
    """A tensor's values on the host. NumPy lacks bfloat16, so that becomes float32."""
    values = values.cpu()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
