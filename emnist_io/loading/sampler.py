"""The loader's order, as a sampler that torch and Lightning understand."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import DistributedSampler

from ..base.errors import DataWarning
from ..base.resources import process_group
from . import order
from .cuda import as_current
from .cursor import Cursor


class Order(DistributedSampler[int]):
    """A ``DistributedSampler``, so that Lightning does not wrap it and split it a second time.

    The rank is looked up when it is needed, because a loader may be older than the process group.
    """

    def __init__(self, dataset: Any, batch_size: int, shuffle: bool | str, seed: int | None, split: bool) -> None:
        self.dataset, self.batch_size, self.mode, self._split = dataset, batch_size, shuffle, split
        self.shuffle, self.cursor = bool(shuffle), Cursor(seed)
        self.blocks: tuple[np.ndarray, int] | None = None  # each sample's block, and the blocks in a window
        self.device = torch.device("cpu")  # of the loader, for NCCL
        self._warned = False

    @property
    def epoch(self) -> int:
        """The epoch of the next pass. This and ``seed`` are attributes of every ``DistributedSampler``."""
        return self.cursor.next_epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.cursor.set_epoch(epoch)

    @property
    def seed(self) -> int:
        return self.cursor.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self.cursor.seed = seed

    @property
    def count(self) -> int:
        return len(self.dataset)  # type: ignore[arg-type]

    @property
    def rank(self) -> int:  # type: ignore[override]
        return process_group()[0] if self._split else 0

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return process_group()[1] if self._split else 1

    def steps(self, consumed: int, drop_last: bool) -> order.Steps:
        return order.steps(self.count - consumed, self.batch_size, drop_last, self.rank, self.num_replicas)

    def agree_on_seed(self) -> None:
        """Take rank 0's seed, unless one was given. Every rank must call this."""
        if not self.cursor.seed_agreed and self.num_replicas > 1:
            seeds = [self.cursor.seed]
            with as_current(self.device):
                distributed.broadcast_object_list(seeds, src=0)
            self.cursor.seed, self.cursor.seed_agreed = seeds[0], True

    def share(self, epoch: int, consumed: int, drop_last: bool) -> tuple[np.ndarray, order.Steps]:
        """This rank's samples and batches for the rest of an epoch."""
        if self.shuffle:
            self.agree_on_seed()
        if self.blocks is not None:
            indices = order.block_permutation(*self.blocks, self.cursor.seed, epoch)
        else:
            indices = order.permutation(self.count, self.cursor.seed, epoch) if self.shuffle else np.arange(self.count)
        steps = self.steps(consumed, drop_last)
        if steps.padding and not self._warned:
            self._warned = True
            message = (
                f"{self.count - consumed} samples cannot fill the same number of batches on {self.num_replicas} ranks, "
                f"so {steps.padding} of them are repeated. A larger batch size or drop_last=True avoids that."
            )
            warnings.warn(message, DataWarning, stacklevel=3)
        return steps.take(indices[consumed:]), steps

    def batches(self) -> Iterator[list[int]]:
        """One epoch, for a loader other than ours. Nothing is dropped: that is its batch sampler's business."""
        self.cursor.leave_restored(position := self.cursor.start_pass())
        indices, steps = self.share(position.epoch, 0, drop_last=False)
        for end, size in zip(np.cumsum(steps.sizes).tolist(), steps.sizes.tolist(), strict=True):
            yield indices[end - size : end].tolist()

    def __iter__(self) -> Iterator[int]:
        return (index for batch in self.batches() for index in batch)

    def __len__(self) -> int:
        return int(self.steps(0, drop_last=False).sizes.sum())
