"""The iterator for an ``IterableDataset``: torch's own, followed by ``device=`` and ``batch_transform=``."""

import copy
from collections.abc import Iterator
from time import perf_counter
from typing import Any, Self

import torch
from torch.utils.data import DataLoader

from ..base.resources import process_group
from ..transforms.engine.step import run
from .device.nested import leaves_of
from .device.transfer import transfer_to
from .execution.tasks import Task
from .sampling.passes import copy_of_generator
from .sampling.torch_samplers import draw_seed


def _size_of(batch: Any, batch_size: int | None) -> int:
    """Return the number of samples in ``batch``. The last batch of each worker may be short."""
    tensors = (leaf for leaf in leaves_of(batch) if isinstance(leaf, torch.Tensor) and leaf.ndim)
    full_size = batch_size or 1
    return min(full_size, next(map(len, tensors), full_size))


class IterableIterator(Iterator[Any]):
    """An iterator over an ``IterableDataset``. With persistent workers, torch calls ``_reset`` for each epoch."""

    def __init__(self, loader: Any) -> None:
        self._totals = loader._context.totals
        self._batch_size = loader.batch_size
        self._start(loader)
        self._transfer = transfer_to(self._config.options.device, False, 0)
        self._batches = DataLoader._get_iterator(self._as_stock(loader))

    def _as_stock(self, loader: Any) -> Any:
        """Return a copy of ``loader`` whose ``collate_fn`` leaves the batch transform to this iterator."""
        stock = copy.copy(loader)
        stock.collate_fn = self._config.options.collate_options.collate_for(loader.dataset)
        return stock

    def _reset(self, loader: Any) -> None:
        self._start(loader)
        self._batches._reset(self._as_stock(loader))

    def _start(self, loader: Any) -> None:
        self._config = loader._pass_config()
        cursor = self._config.cursor
        self._position = cursor.start_pass()
        seed = cursor.seed
        if seed is None:
            seed = draw_seed(copy_of_generator(loader.generator))
        self._seed = (seed, self._position.epoch, process_group()[0])
        make_batch_transform = self._config.make_batch_transform
        self._batch_transform = make_batch_transform() if make_batch_transform else None

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._batches)

    def __next__(self) -> Any:
        started = perf_counter()
        try:
            batch = next(self._batches)
        except StopIteration:
            self._config.cursor.finish(self._position)
            raise
        size = _size_of(batch, self._batch_size)
        (batch,) = run([*self._transfer.upload, *self._transfer.closing], [batch])
        arrived = perf_counter()
        self._totals["wait"] += arrived - started
        start = self._position.consumed
        if self._batch_transform is not None:
            task = Task((), [size], self._seed, positions=[start + size], starts=[start], rng_key=self._seed)
            batch = self._batch_transform(batch, task, 0)
            self._totals["batch_transform"] += perf_counter() - arrived
        self._config.cursor.advance(self._position, start + size)
        self._totals["samples"] += size
        return batch
