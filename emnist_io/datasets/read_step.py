"""The first stage of a pipeline: it reads each column once for a whole batch."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from ..table.column import Column, is_lazy, read_on_threads
from ..table.field import IMAGE, MASK, role_of
from ..table.table import Table
from ..transforms.engine.large_images import check_masks
from ..transforms.engine.step import Batch


class Load(NamedTuple):
    """A pending read of an array. It is delayed so that the upload can choose the memory to read it into."""

    shape: tuple[int, ...]
    dtype: np.dtype
    fill: Callable[[np.ndarray], object]
    on_arrival: Callable[[torch.Tensor], torch.Tensor] | None = None  # runs on the GPU, straight after the upload
    on_receipt: Callable[[torch.Tensor], torch.Tensor] | None = None  # runs there later, on the caller's stream


MakeLoad = Callable[[np.ndarray, int], Load]  # for some rows of a column, and the threads that may share their read


def load_of(column: Column, rows: np.ndarray, threads: int) -> Load:
    return Load((len(rows), *column.shape), column.dtype, functools.partial(read_on_threads, column, rows, threads))


@dataclass(frozen=True, eq=False)
class Read:
    """The stage that reads every column for a batch. The columns in ``loads`` are left for the upload to read."""

    table: Table
    loads: Mapping[str, MakeLoad]

    def __call__(self, batch: Batch) -> Batch:
        rows = self.table.rows_of(batch.indices)
        for name, column in self.table.columns.items():
            if name in self.loads:
                batch.values[name] = self.loads[name](rows, batch.threads)
            elif column.has_one_shape:
                batch.values[name] = batch.memory.empty((len(rows), *column.shape), column.dtype)
                read_on_threads(column, rows, batch.threads, batch.values[name])
            else:
                batch.values[name] = column.take_any_size(rows, batch.memory)
        for image, mask in self._images_with_masks:
            if not (is_lazy(batch.values[image]) or is_lazy(batch.values[mask])):
                check_masks(batch, image, mask)
        return batch

    @functools.cached_property
    def _images_with_masks(self) -> list[tuple[str, str]]:
        names = self.table.columns
        pairs = [(name.removesuffix(MASK) + IMAGE, name) for name in names if role_of(name) == MASK]
        return [pair for pair in pairs if pair[0] in names]
