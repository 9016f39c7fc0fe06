"""What a writer is given, and what our own files record about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..table.column import SLAB_BYTES
from ..table.field import IMAGE, LABEL, Field, numpy_dtype


@dataclass(frozen=True)
class Description:
    """What our own files record. They are stored upright, with labels from 0."""

    split: str | None
    classes: list[str] | None
    shape: tuple[int | None, ...]  # of the images: C, H, W

    def plain(self) -> dict[str, Any]:
        return {"split": self.split, "classes": self.classes, "shape": list(self.shape)}


@dataclass(frozen=True)
class Content:
    """What a writer is given. ``blocks`` yields some samples' values for each field, with images upright (C, H, W)."""

    count: int
    fields: dict[str, Field]
    blocks: Iterator[dict[str, np.ndarray]]
    row_bytes: int  # of one sample, roughly
    split: str | None = None
    classes: list[str] | None = None

    @property
    def description(self) -> Description:
        return Description(self.split, self.classes, self.fields[IMAGE].shape if IMAGE in self.fields else ())

    @property
    def labelled(self) -> bool:
        return LABEL in self.fields

    def dtype(self, name: str = IMAGE) -> np.dtype:
        return numpy_dtype(self.fields[name].dtype)


def block_rows(row_bytes: int) -> int:
    """How many samples go into one of a ``Content``'s blocks."""
    return max(1, min(4096, SLAB_BYTES // row_bytes))
