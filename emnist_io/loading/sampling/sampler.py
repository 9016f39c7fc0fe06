"""Our own order, as a sampler that torch and the frameworks understand."""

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
from .block_shuffle import Stream, rest_of_stream
from .block_sizes import Blocks
from .chunks import blocks_of_version_1
from .cursor import Cursor, Position
from .torch_samplers import draw_seed

BLOCKS_VERSION = 2  # of a state with shuffle="blocks". Our other orders are saved as version 1.


class Share(NamedTuple):
    """A rank's samples and batches for the rest of an epoch."""

    samples: np.ndarray | Stream
    steps: order.Schedule  # with places in the whole epoch
    windows: np.ndarray | None = None  # with shuffle="blocks": where each window ends among the samples

    def after(self, batches: int) -> "Share":
        """What is left after so many batches."""
        steps = self.steps
        done = int(steps.sizes[:batches].sum())
        samples = self.samples.part(slice(done, None)) if isinstance(self.samples, Stream) else self.samples[done:]
        left = order.Schedule(steps.starts[batches:], steps.sizes[batches:], steps.consumed[batches:], steps.padding)
        return Share(samples, left, None if self.windows is None else self.windows[self.windows > done] - done)


class Order(Sampler[int]):
    """A sampler whose order is a function of its seed and the epoch. Each pass is the next epoch.

    The rank is looked up when it is needed, because a loader may be older than the process group.
    """

    def __init__(self, dataset: Any, batch_size: int, shuffle: bool | str, cursor: Cursor, split: bool) -> None:
        self.dataset = self.data_source = dataset
        self.batch_size = batch_size
        self.mode = shuffle
        self.shuffle = bool(shuffle)
        self.cursor = cursor
        self.blocks: Blocks | None = None  # with shuffle="blocks", if it is known where the samples lie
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
        """Tells where the dataset's samples lie now."""
        if self.mode == "blocks" and (self.blocks is None or self.blocks.table is not table):
            self.blocks = Blocks(table, window_mb) if table else None

    def steps(self, batch_size: int, drop_last: bool, consumed: int = 0) -> order.Schedule:
        return order.steps(self.count - consumed, batch_size, drop_last, self.rank, self.num_replicas)

    def start_pass(self) -> Position:
        if self.shuffle and self.num_replicas > 1 and self.cursor.is_unfinished:
            raise RuntimeError(
                "The last pass over this loader was left early, perhaps on this rank alone, so the ranks may disagree "
                "about the epoch and get the same samples. Call loader.set_epoch(epoch) before each pass."
            )
        return self.cursor.start_pass()

    def order_in(self, state: dict[str, Any]) -> dict[str, Any] | None:
        """The entries of a saved state that fix the order of its epoch, where that may not be this loader's own."""
        if self.mode != "blocks" or not str(state["shuffle"]).startswith("blocks"):
            return None
        if state["version"] == 1:  # There plain "blocks" is a global permutation.
            found = blocks_of_version_1(self.blocks.table) if self.blocks and state["shuffle"] != "blocks" else None
            chunks = f" ({int(found[0].max(initial=0))} chunks, {found[1]} to a window)" if found else ""
            return {"version": 1, "shuffle": f"blocks{chunks}"}
        if not state["consumed"]:
            return None
        saved = state.get("blocks")
        own = self.blocks.settings() if self.blocks else {"chunks": "unknown"}
        if not isinstance(saved, dict) or not all(saved.get(x) for x in ("run_rows", "window_runs", "chunks", "ranks")):
            raise ValueError("The state lacks blocks. It must come from Loader.state_dict().")
        if saved["chunks"] != own["chunks"]:
            raise ValueError(
                f"Cannot resume: the state has chunks {saved['chunks']!r}, but this loader has {own['chunks']!r}. The "
                'order of shuffle="blocks" depends on how data is compressed, so finish this epoch on the same files.'
            )
        return {"version": BLOCKS_VERSION, "blocks": copy.deepcopy(saved)}

    def _dealt(self, blocks: Blocks, position: Position, needed: int) -> tuple[np.ndarray | Stream, np.ndarray]:
        """The samples, and where each window ends among them."""
        settings = position.order["blocks"] if position.order else blocks.settings() | {"ranks": []}
        history = settings["ranks"]
        if not history or history[-1][0] != self.num_replicas:
            earlier = [each for each in history if each[1] < position.consumed]
            history = [*earlier, [self.num_replicas, position.consumed]]
        position.order = {"version": BLOCKS_VERSION, "blocks": settings | {"ranks": history}}
        runs = blocks.runs(settings["run_rows"])
        stream_from = functools.partial(rest_of_stream, runs, settings["window_runs"], history)
        samples, windows = stream_from(position.consumed, self.rank, self.seed, position.epoch)
        if needed > len(samples):  # This rank pads its last step.
            whole, _ = stream_from(history[-1][1], self.rank, self.seed, position.epoch)
            return np.append(samples[:], whole[:1] if len(whole) else self.rank % self.count), windows
        return samples.part(slice(needed)), windows

    def _warn_of_padding(self, samples: int, padding: int) -> None:
        self._has_warned = True
        message = (
            f"{samples} samples cannot fill the same number of batches on {self.num_replicas} ranks, "
            f"so {padding} of them are repeated. A larger batch size or drop_last=True avoids that."
        )
        warnings.warn(message, DataWarning, stacklevel=4)

    def share(self, position: Position, batch_size: int, drop_last: bool) -> Share:
        """This rank's share of the epoch from ``position`` on. What the order depends on is noted in ``position``."""
        consumed = position.consumed
        steps = self.steps(batch_size, drop_last, consumed)
        if steps.padding and not self._has_warned:
            self._warn_of_padding(self.count - consumed, steps.padding)
        in_epoch = replace(steps, starts=steps.starts + consumed, consumed=steps.consumed + consumed)
        position.end = int(in_epoch.consumed.max(initial=0))
        version_1 = position.order if position.order and position.order["version"] == 1 else None
        if self.blocks and not version_1:
            samples, windows = self._dealt(self.blocks, position, int(steps.sizes.sum()))
            return Share(samples, in_epoch, windows)
        if self.blocks and version_1 and version_1["shuffle"] != "blocks":
            blocks, window = blocks_of_version_1(self.blocks.table)  # type: ignore[misc]
            indices = order.block_permutation(blocks, window, self.seed, position.epoch)
        elif self.shuffle:
            indices = order.permutation(self.count, self.seed, position.epoch)
        else:
            indices = np.arange(self.count)
        return Share(steps.take(indices, consumed), in_epoch)

    def batches(self, batch_size: int, drop_last: bool) -> Iterator[list[int]]:
        """One whole epoch, for a loader other than ours."""
        position = self.start_pass()
        whole = Position(position.epoch)
        indices, steps, _ = self.share(whole, batch_size, drop_last)
        position.end = whole.end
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
    """The batches of an ``Order``, whose last ones are spread evenly over the ranks."""

    def set_epoch(self, epoch: int) -> None:
        """To skip some batches on a resume, Hugging Face's Trainer wraps this object, and calls this."""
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
    """An order that the loader splits or keeps whole."""


class SequentialOrder(Order, SequentialSampler):
    """An unshuffled order that may be split as torch's is."""


class WholeRandomSampler(RandomSampler, DistributedSampler[int]):  # type: ignore[override]
    """torch's sampler, for ``distributed=False``."""

    def __init__(self, dataset: Any, generator: torch.Generator | None) -> None:
        RandomSampler.__init__(self, dataset, generator=generator)
        self.num_replicas = 1
        self.rank = 0


class WholeSequentialSampler(SequentialSampler, DistributedSampler[int]):
    """torch's sampler, for ``distributed=False``."""

    def __init__(self, dataset: Any) -> None:
        SequentialSampler.__init__(self, dataset)
        self.num_replicas = 1
        self.rank = 0


def order_for(dataset: Any, batch_size: int, shuffle: bool | str, cursor: Cursor, distributed: bool | None) -> Order:
    kind = SequentialOrder if distributed is None and not shuffle else DecidedOrder
    return kind(dataset, batch_size, shuffle, cursor, split=bool(distributed))


def sampler_for(
    dataset: Any,
    batch_size: int,
    shuffle: bool | str | None,
    seed: int | None,
    distributed: bool | None,
    generator: torch.Generator | None,
) -> Sampler[int] | None:
    """The sampler for a loader that was given none. It is None if ``DataLoader`` is to make its own."""
    if seed is not None or distributed or shuffle == "blocks":
        is_seed_given = seed is not None
        if seed is None:
            seed = 0 if distributed else draw_seed(generator)
        mode = "blocks" if shuffle == "blocks" else bool(shuffle)
        return order_for(dataset, batch_size, mode, Cursor(seed, is_seed_given), distributed)
    if distributed is None:
        return None
    return WholeRandomSampler(dataset, generator) if shuffle else WholeSequentialSampler(dataset)
