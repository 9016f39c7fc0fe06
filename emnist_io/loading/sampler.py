"""The loader's order, as a sampler that torch and Lightning understand."""

import copy
import functools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import BatchSampler, DistributedSampler, Sampler, SequentialSampler

from ..base.errors import DataWarning
from ..base.resources import process_group
from . import agreement, order
from .blocks import Blocks
from .chunked import blocks_of_version_1
from .cursor import STATE_VERSION, Cursor, Position
from .dealing import Stream, rest_of_stream


class Share(NamedTuple):
    """A rank's samples and batches for the rest of an epoch."""

    samples: np.ndarray | Stream
    steps: order.Schedule
    windows: np.ndarray | None = None  # with shuffle="blocks": where each window ends among the samples


class Order(Sampler[int]):
    """The rank is looked up when it is needed, because a loader may be older than the process group."""

    def __init__(self, dataset: Any, batch_size: int, shuffle: bool | str, cursor: Cursor, split: bool) -> None:
        self.dataset, self.batch_size, self.mode, self._split = dataset, batch_size, shuffle, split
        self.shuffle, self.cursor = bool(shuffle), cursor
        self.blocks: Blocks | None = None  # with shuffle="blocks", if it is known where the samples lie
        self._warned = False

    @property
    def epoch(self) -> int:
        """The epoch of the next pass. This and ``seed`` are attributes of every ``DistributedSampler``."""
        return self.cursor.next_epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.cursor.set_epoch(epoch)

    def set_epoch(self, epoch: int) -> None:
        self.cursor.set_epoch(epoch)

    @property
    def seed(self) -> int:
        return self.cursor.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self.cursor.seed = seed

    @property
    def count(self) -> int:
        return len(self.dataset)

    @property
    def rank(self) -> int:
        return process_group()[0] if self._split else 0

    @property
    def num_replicas(self) -> int:
        return process_group()[1] if self._split else 1

    def steps(self, consumed: int, drop_last: bool) -> order.Schedule:
        return order.steps(self.count - consumed, self.batch_size, drop_last, self.rank, self.num_replicas)

    def agree_with_ranks(self) -> None:
        """Before a pass: take rank 0's seed unless one was given, and one epoch unless that was named.

        The ranks' epochs differ after one of them has iterated alone.
        """
        cursor = self.cursor
        if not self._split or not agreement.has_peers():
            return
        meeting = agreement.next_meeting(f"{self.count} in batches of {self.batch_size}, shuffle {self.mode}")
        # Rank 0 waits for nobody, so it never knows that its seed is agreed. The others may have given up on it.
        is_met = not cursor.seed_agreed and self.rank > 0 and agreement.wait_for_proposal(meeting)
        seed, epoch = agreement.first_proposal(meeting, cursor.seed, cursor.next_epoch)
        if not cursor.seed_agreed:
            cursor.seed, cursor.seed_agreed = seed, is_met
        if seed == cursor.seed and not cursor.is_told:
            cursor.set_epoch(epoch)

    def order_in(self, state: dict[str, Any]) -> dict[str, Any] | None:
        """The entries of a saved state that fix the order of its epoch, where that may not be this loader's own."""
        if self.mode != "blocks" or not str(state.get("shuffle")).startswith("blocks"):
            return None
        if state.get("version") == 1:  # There plain "blocks" is a global permutation.
            found = blocks_of_version_1(self.blocks.table) if self.blocks and state["shuffle"] != "blocks" else None
            chunks = f" ({int(found[0].max(initial=0))} chunks, {found[1]} to a window)" if found else ""
            return {"version": 1, "shuffle": f"blocks{chunks}"}
        if state.get("version") != STATE_VERSION or not state.get("consumed"):
            return None
        saved, own = state.get("blocks"), self.blocks.settings() if self.blocks else {"chunks": "unknown"}
        if not isinstance(saved, dict) or not all(saved.get(x) for x in ("run_rows", "window_runs", "chunks", "ranks")):
            raise ValueError("The state lacks blocks. It must come from Loader.state_dict().")
        if saved["chunks"] != own["chunks"]:
            raise ValueError(
                f"Cannot resume: the state has chunks {saved['chunks']!r}, but this loader has {own['chunks']!r}. The "
                'order of shuffle="blocks" depends on how data is compressed, so finish this epoch on the same files.'
            )
        return {"version": STATE_VERSION, "blocks": copy.deepcopy(saved)}

    def _dealt(self, blocks: Blocks, position: Position, steps: order.Schedule) -> Share:
        settings = position.order["blocks"] if position.order else blocks.settings() | {"ranks": []}
        history, ranks = settings["ranks"], self.num_replicas
        if not history or history[-1][0] != ranks:
            history = [*(each for each in history if each[1] < position.consumed), [ranks, position.consumed]]
        position.order = {"version": STATE_VERSION, "blocks": settings | {"ranks": history}}
        runs = blocks.runs(settings["run_rows"])
        stream_from = functools.partial(rest_of_stream, runs, settings["window_runs"], history)
        samples, windows = stream_from(position.consumed, self.rank, self.seed, position.epoch)
        if (needed := int(steps.sizes.sum())) > len(samples):  # This rank pads its last step.
            whole, _ = stream_from(history[-1][1], self.rank, self.seed, position.epoch)
            return Share(np.append(samples[:], whole[:1] if len(whole) else self.rank % self.count), steps, windows)
        return Share(samples.part(slice(needed)), steps, windows)

    def share(self, position: Position, drop_last: bool) -> Share:
        """This rank's share of the epoch from ``position`` on. What the order depends on is noted in ``position``."""
        steps, consumed = self.steps(position.consumed, drop_last), position.consumed
        if steps.padding and not self._warned:
            self._warned = True
            message = (
                f"{self.count - consumed} samples cannot fill the same number of batches on {self.num_replicas} ranks, "
                f"so {steps.padding} of them are repeated. A larger batch size or drop_last=True avoids that."
            )
            warnings.warn(message, DataWarning, stacklevel=3)
        version_1 = position.order if position.order and position.order["version"] == 1 else None
        if self.blocks and not version_1:
            return self._dealt(self.blocks, position, steps)
        if self.blocks and version_1 and version_1["shuffle"] != "blocks":
            blocks, window = blocks_of_version_1(self.blocks.table)  # type: ignore[misc]
            indices = order.block_permutation(blocks, window, self.seed, position.epoch)
        elif self.shuffle:
            indices = order.permutation(self.count, self.seed, position.epoch)
        else:
            indices = np.arange(self.count)
        return Share(steps.take(indices, consumed), steps)

    def batches(self, drop_last: bool = False) -> Iterator[list[int]]:
        """One epoch, for a loader other than ours."""
        self.agree_with_ranks()
        self.cursor.leave_restored(position := self.cursor.start_pass())
        indices, steps, _ = self.share(Position(position.epoch), drop_last)
        self.cursor.finish(position)
        for end, size in zip(np.cumsum(steps.sizes).tolist(), steps.sizes.tolist(), strict=True):
            yield indices[end - size : end].tolist()

    def __iter__(self) -> Iterator[int]:
        return (index for batch in self.batches() for index in batch)

    def __len__(self) -> int:
        return int(self.steps(0, drop_last=False).sizes.sum())


class DecidedOrder(Order, DistributedSampler[int]):  # type: ignore[override]
    """An order that is split or not, as the loader has decided. Lightning leaves a ``DistributedSampler`` alone."""


class SequentialOrder(Order, SequentialSampler):
    """The order of an unshuffled loader by default. Lightning replaces it to split the data, as it does torch's."""

    @property
    def data_source(self) -> Any:  # type: ignore[override]
        return self.dataset


def order_for(dataset: Any, batch_size: int, shuffle: bool | str, cursor: Cursor, distributed: bool | None) -> Order:
    if distributed is None and not shuffle:
        return SequentialOrder(dataset, batch_size, False, cursor, split=False)
    return DecidedOrder(dataset, batch_size, shuffle, cursor, split=distributed is not False)


class OrderBatches(BatchSampler):
    """The loader's own batches. To skip some on a resume, Hugging Face's Trainer builds a stock loader around this."""

    def set_epoch(self, epoch: int) -> None:
        if isinstance(self.sampler, Order | DistributedSampler):
            self.sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[list[int]]:
        # To overfit a few batches, Lightning makes this class anew around a sampler of its own.
        return self.sampler.batches(self.drop_last) if isinstance(self.sampler, Order) else super().__iter__()

    def __len__(self) -> int:
        if isinstance(self.sampler, Order):
            return len(self.sampler.steps(0, self.drop_last).sizes)
        return super().__len__()
