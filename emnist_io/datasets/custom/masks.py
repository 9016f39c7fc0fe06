"""The masks that a custom dataset gives, as a batch's values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...storage.sample_cache import SampleCache
from ...table.column import LazyRow, objects
from ...table.field import MASK, Field, storable, torch_dtype
from .encoded import MaskFiles
from .layout import is_encoded, misfit


def _as_array(mask: Any, index: int) -> np.ndarray:
    """Return a copy of a decoded mask, as (H, W) or (C, H, W)."""
    if isinstance(mask, torch.Tensor):
        array = storable(mask.as_subclass(torch.Tensor))
    else:
        array = np.asarray(mask)
        if array.ndim == 3:
            array = array.transpose(2, 0, 1)
    if array.ndim not in (2, 3):
        raise misfit(index, f"its mask has the shape {array.shape}. Return (H, W), or pass masks= for another value.")
    return np.array(array, array.dtype.newbyteorder("="), order="C")


@dataclass(frozen=True)
class Masks:
    """The form in which a dataset returns its masks."""

    field: Field
    size: int  # the bytes of a typical mask
    cache: SampleCache | None  # for those that are files
    is_deferred: bool = False  # whether files are left for the step that decodes their images
    as_given: bool = False  # for a function of the whole sample

    @classmethod
    def like(cls, first: Any, cache: SampleCache | None) -> "Masks":
        """Return the form of masks that are like the ``first``."""
        if is_encoded(first):
            mask = MaskFiles([first], [0], None).take(np.arange(1))[0]
        else:
            mask = _as_array(first, 0)
        field = Field(MASK, torch_dtype(mask.dtype), (*mask.shape[:-2], None, None))
        return cls(field, mask.nbytes, cache)

    def values(self, masks: Sequence[Any], indices: Sequence[int]) -> Any:
        """Convert these samples' masks to the batch's values."""
        if not is_encoded(masks[0]):
            if self.as_given:
                return list(masks)
            arrays = list(map(_as_array, masks, indices))
            is_alike = len({(array.shape, array.dtype) for array in arrays}) == 1
            return np.stack(arrays) if is_alike else objects(arrays)
        files = MaskFiles(masks, indices, self.cache)
        if self.is_deferred:
            return objects([LazyRow(files, position, (), self.size) for position in range(files.count)])
        return files.take(np.arange(files.count))
