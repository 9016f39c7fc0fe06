"""What a writer is given, and what our own files record about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..table.column import SLAB_BYTES
from ..table.field import IMAGE, LABEL, Field, numpy_dtype


@dataclass(frozen=True)
class Description:
    """The metadata that our own files record. Their images are stored upright, and their labels start at 0."""

    split: str | None
    classes: list[str] | None
    shape: tuple[int | None, ...]  # of the images: C, H, W

    def plain(self) -> dict[str, Any]:
        """Return the description as a dict for JSON."""
        return {"split": self.split, "classes": self.classes, "shape": list(self.shape)}


@dataclass(frozen=True)
class Content:
    """The samples that a writer is given.

    Each of ``blocks`` maps the fields to their values for some samples. Images are upright, as (C, H, W).
    """

    count: int
    fields: dict[str, Field]
    blocks: Iterator[dict[str, np.ndarray]]
    row_bytes: int  # of one sample, roughly
    split: str | None = None
    classes: list[str] | None = None

    @property
    def description(self) -> Description:
        shape = self.fields[IMAGE].shape if IMAGE in self.fields else ()
        return Description(self.split, self.classes, shape)

    @property
    def labeled(self) -> bool:
        return LABEL in self.fields

    def dtype(self, name: str = IMAGE) -> np.dtype:
        return numpy_dtype(self.fields[name].dtype)


def block_rows(row_bytes: int) -> int:
    """Return how many samples go into one of a ``Content``'s blocks."""
    return max(1, min(4096, SLAB_BYTES // row_bytes))
