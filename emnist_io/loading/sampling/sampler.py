"""``Order``, the seeded sampler behind ``seed=``, ``distributed=True`` and ``shuffle="blocks"``."""

import copy
import functools
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, Sampler, SequentialSampler

from ...base.errors import DataWarning
from ...base.resources import process_group
from ...table.table import Table
from . import order
from .block_shuffle import LazyIndices, remaining_indices
from .block_sizes import Blocks
from .chunks import blocks_of_version_1
from .cursor import Cursor, Position
from .torch_samplers import draw_seed

BLOCKS_VERSION = 2  # of a state with shuffle="blocks". Our other orders are saved as version 1.
_BLOCKS_KEYS = ("run_rows", "window_runs", "chunks", "ranks")  # of that state's "blocks" entry


class Shard(NamedTuple):
    """One rank's samples and batches for the rest of an epoch."""

    samples: np.ndarray | LazyIndices
    steps: order.Schedule  # with positions in the whole epoch
    windows: np.ndarray | None = None  # with shuffle="blocks": where each window ends among the samples

    def after(self, batches: int) -> "Shard":
        """Return what is left after that many batches."""
        steps = self.steps
        done = int(steps.sizes[:batches].sum())
        samples = self.samples
        if isinstance(samples, LazyIndices):
            samples = samples.part(slice(done, None))
        else:
            samples = samples[done:]
        left = order.Schedule(steps.starts[batches:], steps.sizes[batches:], steps.consumed[batches:], steps.padding)
        windows = self.windows
        if windows is not None:
            windows = windows[windows > done] - done
        return Shard(samples, left, windows)


class Order(Sampler[int]):
    """A sampler whose order is a function of its seed and the epoch. Each pass is the next epoch.

    The rank is looked up when it is needed, because a loader may be older than the process group.
    """

    def __init__(self, dataset: Any, batch_size: int, shuffle: bool | str, cursor: Cursor, split: bool) -> None:
        self.dataset = dataset
        self.data_source = dataset
        self.batch_size = batch_size
        self.mode = shuffle
        self.shuffle = bool(shuffle)
        self.cursor = cursor
        self.blocks: Blocks | None = None  # with shuffle="blocks", if the storage layout is known
        self._split = split
        self._has_warned = False

    @property
    def epoch(self) -> int:
        """The epoch of the next pass. This and ``seed`` are attributes of every ``DistributedSampler``."""
        return self.cursor.next_epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def set_epoch(self, epoch: int) -> None:
        restored = self.cursor.restored
        if not (restored and restored.consumed and epoch < restored.epoch):  # Fabric counts from 0 in every run.
            self.cursor.set_epoch(epoch)

    @property
    def seed(self) -> int:
        return self.cursor.seed or 0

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

    def use_table(self, table: Table | None, window_mb: float) -> None:
        """Update the block layout for ``shuffle="blocks"`` if the dataset's table has changed."""
        if self.mode == "blocks" and (self.blocks is None or self.blocks.table is not table):
            self.blocks = Blocks(table, window_mb) if table else None

    def steps(self, batch_size: int, drop_last: bool, consumed: int = 0) -> order.Schedule:
        """Return this rank's batches for what is left after ``consumed`` samples."""
        return order.steps(self.count - consumed, batch_size, drop_last, self.rank, self.num_replicas)

    def start_pass(self) -> Position:
        if self.shuffle and self.num_replicas > 1 and self.cursor.is_unfinished:
            raise RuntimeError(
                "The last pass over this loader was left early, perhaps on this rank alone, so the ranks may disagree "
                "about the epoch and get the same samples. Call loader.set_epoch(epoch) before each pass."
            )
        return self.cursor.start_pass()

    def order_entries(self, state: dict[str, Any]) -> dict[str, Any] | None:
        """Return the entries of a saved state that fix its epoch's order, where that may differ from this loader's."""
        if self.mode != "blocks" or not str(state["shuffle"]).startswith("blocks"):
            return None
        if state["version"] == 1:
            return {"version": 1, "shuffle": self._version_1_shuffle(state["shuffle"])}
        if not state["consumed"]:
            return None
        saved = state.get("blocks")
        current = self.blocks.settings() if self.blocks else {"chunks": "unknown"}
        if not isinstance(saved, dict) or not all(saved.get(key) for key in _BLOCKS_KEYS):
            raise ValueError("The state lacks blocks. It must come from Loader.state_dict().")
        if saved["chunks"] != current["chunks"]:
            raise ValueError(
                f"Cannot resume: the state has chunks {saved['chunks']!r}, but this loader has {current['chunks']!r}. "
                'The order of shuffle="blocks" depends on how data is compressed, so finish this epoch on the same '
                "files."
            )
        return {"version": BLOCKS_VERSION, "blocks": copy.deepcopy(saved)}

    def _version_1_shuffle(self, saved_shuffle: str) -> str:
        """Return the "shuffle" entry that a state of version 1 must have. Plain "blocks" is a global shuffle there."""
        if not self.blocks or saved_shuffle == "blocks":
            return "blocks"
        layout = blocks_of_version_1(self.blocks.table)
        if not layout:
            return "blocks"
        block_of_sample, window = layout
        return f"blocks ({int(block_of_sample.max(initial=0))} chunks, {window} to a window)"

    def _block_shuffled(
        self, blocks: Blocks, position: Position, needed: int
    ) -> tuple[np.ndarray | LazyIndices, np.ndarray]:
        """Return this rank's next ``needed`` samples, and where each window ends among them."""
        if position.order:
            settings = position.order["blocks"]
        else:
            settings = blocks.settings() | {"ranks": []}
        history = settings["ranks"]  # pairs of a world size and the samples that were consumed when it began
        if not history or history[-1][0] != self.num_replicas:
            earlier = [entry for entry in history if entry[1] < position.consumed]
            history = [*earlier, [self.num_replicas, position.consumed]]
        position.order = {"version": BLOCKS_VERSION, "blocks": settings | {"ranks": history}}
        runs = blocks.runs(settings["run_rows"])
        indices_from = functools.partial(remaining_indices, runs, settings["window_runs"], history)
        samples, windows = indices_from(position.consumed, self.rank, self.seed, position.epoch)
        if needed <= len(samples):
            return samples.part(slice(needed)), windows
        # This rank pads its last step.
        all_samples, _ = indices_from(history[-1][1], self.rank, self.seed, position.epoch)
        padding = all_samples[:1] if len(all_samples) else self.rank % self.count
        return np.append(samples[:], padding), windows

    def _warn_of_padding(self, samples: int, padding: int) -> None:
        self._has_warned = True
        message = (
            f"{samples} samples cannot fill the same number of batches on {self.num_replicas} ranks, "
            f"so {padding} of them are repeated. A larger batch size or drop_last=True avoids that."
        )
        warnings.warn(message, DataWarning, stacklevel=4)

    def shard(self, position: Position, batch_size: int, drop_last: bool) -> Shard:
        """Return this rank's shard of the epoch from ``position`` on. Record in ``position`` what fixes its order."""
        consumed = position.consumed
        steps = self.steps(batch_size, drop_last, consumed)
        if steps.padding and not self._has_warned:
            self._warn_of_padding(self.count - consumed, steps.padding)
        in_epoch = replace(steps, starts=steps.starts + consumed, consumed=steps.consumed + consumed)
        position.end = int(in_epoch.consumed.max(initial=0))
        version_1 = None
        if position.order and position.order["version"] == 1:
            version_1 = position.order
        if self.blocks and not version_1:
            samples, windows = self._block_shuffled(self.blocks, position, int(steps.sizes.sum()))
            return Shard(samples, in_epoch, windows)
        if self.blocks and version_1 and version_1["shuffle"] != "blocks":
            blocks, window = blocks_of_version_1(self.blocks.table)  # type: ignore[misc]
            indices = order.block_permutation(blocks, window, self.seed, position.epoch)
        elif self.shuffle:
            indices = order.permutation(self.count, self.seed, position.epoch)
        else:
            indices = np.arange(self.count)
        return Shard(steps.take(indices, consumed), in_epoch)

    def batches(self, batch_size: int, drop_last: bool) -> Iterator[list[int]]:
        """Yield the batches of one whole epoch. This serves a stock ``DataLoader``; ``Loader`` calls ``shard``."""
        position = self.start_pass()
        from_start = Position(position.epoch)
        indices, steps, _ = self.shard(from_start, batch_size, drop_last)
        position.end = from_start.end
        ends = np.cumsum(steps.sizes).tolist()
        for end, size, consumed in zip(ends, steps.sizes.tolist(), steps.consumed.tolist(), strict=True):
            self.cursor.advance(position, consumed)
            yield indices[end - size : end].tolist()
        self.cursor.finish(position)

    def __iter__(self) -> Iterator[int]:
        return (index for batch in self.batches(self.batch_size, drop_last=False) for index in batch)

    def __len__(self) -> int:
        return int(self.steps(self.batch_size, drop_last=False).sizes.sum())


class OrderBatches(BatchSampler):
    """The batch sampler for an ``Order``. It spreads the last samples of an epoch evenly over the ranks."""

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch on. Hugging Face's Trainer wraps this object to skip batches on resume, and calls this."""
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[list[int]]:
        if isinstance(self.sampler, Order):  # Lightning may have put another sampler in its place.
            return self.sampler.batches(self.batch_size, self.drop_last)
        return super().__iter__()

    def __len__(self) -> int:
        if isinstance(self.sampler, Order):
            return len(self.sampler.steps(self.batch_size, self.drop_last).sizes)
        return super().__len__()


# Lightning splits any sampler that is not a DistributedSampler over the ranks. These classes tell it whether it may.


class DecidedOrder(Order, DistributedSampler[int]):  # type: ignore[override]
    """An order that Lightning must not shard, because the loader has decided whether to."""


class SequentialOrder(Order, SequentialSampler):
    """An unshuffled order that Lightning may shard, like torch's ``SequentialSampler``."""


class WholeRandomSampler(RandomSampler, DistributedSampler[int]):  # type: ignore[override]
    """A ``RandomSampler`` that Lightning does not shard, for ``distributed=False``."""

    def __init__(self, dataset: Any, generator: torch.Generator | None) -> None:
        RandomSampler.__init__(self, dataset, generator=generator)
        self.num_replicas = 1
        self.rank = 0


class WholeSequentialSampler(SequentialSampler, DistributedSampler[int]):
    """A ``SequentialSampler`` that Lightning does not shard, for ``distributed=False``."""

    def __init__(self, dataset: Any) -> None:
        SequentialSampler.__init__(self, dataset)
        self.num_replicas = 1
        self.rank = 0


def order_for(dataset: Any, batch_size: int, shuffle: bool | str, cursor: Cursor, distributed: bool | None) -> Order:
    """Return an ``Order`` of the subclass that tells Lightning whether it may shard it."""
    if distributed is None and not shuffle:
        return SequentialOrder(dataset, batch_size, shuffle, cursor, split=False)
    return DecidedOrder(dataset, batch_size, shuffle, cursor, split=bool(distributed))


def sampler_for(
    dataset: Any,
    batch_size: int,
    shuffle: bool | str | None,
    seed: int | None,
    distributed: bool | None,
    generator: torch.Generator | None,
) -> Sampler[int] | None:
    """Return the sampler for a loader that was given none, or None to let ``DataLoader`` make its own."""
    if seed is not None or distributed or shuffle == "blocks":
        is_seed_given = seed is not None
        if seed is None:
            seed = 0 if distributed else draw_seed(generator)  # All ranks need the same seed.
        mode = "blocks" if shuffle == "blocks" else bool(shuffle)
        return order_for(dataset, batch_size, mode, Cursor(seed, is_seed_given), distributed)
    if distributed is None:
        return None
    if shuffle:
        return WholeRandomSampler(dataset, generator)
    return WholeSequentialSampler(dataset)
