"""The batches of indices of one pass, from the moment at which the sampler gives them until they are delivered.

A sampler is asked for a batch exactly when ``DataLoader`` would ask it. Where the whole order is known without asking,
its batches can be read earlier than that.
"""

import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from ...datasets.indices import is_one_index
from ..execution.tasks import Task, tasks_of
from .order import Schedule
from .replay import Latest, Record, States
from .sampler import Shard
from .torch_samplers import Indices, Lookup

Seed = tuple[int, ...]


class IndexBatches(ABC):
    """A queue of batches of indices. The first is *due*: the loader delivers it next."""

    is_outdated = False  # whether the sampler has given other batches than those that tasks were made for
    first_batch: Any = ()  # the keys of the epoch's first batch, or of its beginning

    @abstractmethod
    def fill(self, count: int) -> bool:
        """Ask the sampler until the queue has ``count`` batches, or it has no more. Return whether any is due."""

    @abstractmethod
    def pop(self) -> None:
        """Remove the batch that is due."""

    @abstractmethod
    def tasks(self, rows: int, starts_small: bool = False) -> Iterator[Task]:
        """Yield tasks of about ``rows`` rows, from the batch that is due onward."""

    def due_size(self) -> int:
        """Return the size of the batch that is due, but at least 1."""
        task = next(self.tasks(1), None)
        return max(1, task.sizes[0]) if task else 1

    def rest(self) -> Shard | None:
        """Return all the remaining batches, or None if they are not known in advance."""
        return None

    def are_rows_of(self, count: int) -> bool:
        """Return whether all indices are known to be in ``range(count)``."""
        return False


class ShardBatches(IndexBatches):
    """The batches of an ``Order``, which are all known in advance."""

    def __init__(self, shard: Shard, count: int, seed: Seed) -> None:
        self._shard = shard
        self._count = count
        self._seed = seed
        self._left = len(shard.steps.sizes)

    def fill(self, count: int) -> bool:
        return self._left > 0

    def pop(self) -> None:
        self._left -= 1

    def rest(self) -> Shard:
        return self._shard.after(len(self._shard.steps.sizes) - self._left)

    def are_rows_of(self, count: int) -> bool:
        return self._count <= count

    def tasks(self, rows: int, starts_small: bool = False) -> Iterator[Task]:
        samples, steps, windows = self.rest()
        # The rank is left out of the transforms' seeds, because the positions are those in the order of all ranks.
        rng_key = self._seed[:2]
        is_block_shuffled = windows is not None
        return tasks_of(samples, steps, rows, self._seed, rng_key, is_block_shuffled, starts_small)


class TorchBatches(IndexBatches):
    """The batches of torch's ``BatchSampler`` over one of torch's samplers. Like it, this follows mid-epoch changes."""

    def __init__(self, indices: Indices, batch_sampler: Any, skip: int, seed: Seed) -> None:
        self._indices = indices
        self._lookup = indices.lookup
        self._samples = indices.values
        if self._lookup is not None:
            self._samples = self._lookup.rows[indices.values].astype(np.int64)
        self._batch_sampler = batch_sampler
        self._size: int = batch_sampler.batch_size
        self._drop_last: bool = batch_sampler.drop_last
        self._seed = seed
        self._count = len(self._samples)
        self._queued = min(skip, self._count)  # the samples that have been queued or skipped
        self._starts: deque[int] = deque()  # of the batches in the queue
        self._is_over = skip > 0 and self._queued == self._count and self._count % self._size > 0
        self.first_batch = self._samples[: self._size]

    def fill(self, count: int) -> bool:
        while len(self._starts) < count and not self._is_over:
            if self._batch_sampler.batch_size != self._size and not self._drop_last:
                self._size = self._batch_sampler.batch_size
                self.is_outdated = True
            stop = self._queued + self._size
            if stop > self._count:
                self._end()
                if self._drop_last or self._queued == self._count:
                    break
                stop = self._count
            if self._lookup is not None:
                self._look_up(self._lookup, stop)
            self._starts.append(self._queued)
            self._queued = stop
        return bool(self._starts)

    def _end(self) -> None:
        self._is_over = True
        if self._indices.at_end is not None:
            self._indices.at_end()

    def _look_up(self, lookup: Lookup, stop: int) -> None:
        if lookup.has_changed(self._indices.values[self._queued : stop]):
            self._lookup = Lookup.of(lookup.sampler)
            self._samples = self._samples.copy()  # Threads may still be reading the earlier one.
            self._samples[self._queued :] = self._lookup.rows[self._indices.values[self._queued :]]
            self.is_outdated = True

    def pop(self) -> None:
        self._starts.popleft()

    def rest(self) -> Shard:
        end = self._count
        if self._drop_last:
            end -= (end - self._queued) % self._size
        queued_starts = np.array(self._starts, np.int64)
        later_starts = np.arange(self._queued, end, self._size)
        bounds = np.concatenate([queued_starts, later_starts, [end]])
        return Shard(self._samples[bounds[0] : end], Schedule(bounds[:-1], np.diff(bounds), bounds[1:], 0))

    def are_rows_of(self, count: int) -> bool:
        return not self._count or bool(0 <= self._samples.min() and self._samples.max() < count)

    def tasks(self, rows: int, starts_small: bool = False) -> Iterator[Task]:
        samples, steps, _ = self.rest()
        return tasks_of(samples, steps, rows, self._seed, self._seed, starts_small=starts_small)


class _QueuedBatch(NamedTuple):
    keys: list[Any]
    consumed: int  # samples of the epoch, after this batch


class IteratedBatches(IndexBatches):
    """The batches of any sampler, found by iterating it. Nothing is known of a batch until it has been asked for.

    ``record`` receives what ``get_states`` returned before each queued batch. ``consumed`` samples came earlier.
    """

    def __init__(
        self,
        batches: Iterator[Any],
        seed: Seed,
        record: Record,
        get_states: Callable[[], States] | None,
        consumed: int = 0,
    ) -> None:
        self._batches = batches
        self._seed = seed
        self._record = record
        self._pending = record.pending
        self._get_states = get_states
        self._consumed = consumed
        self._queue: deque[_QueuedBatch] = deque()
        self._popped = 0
        self._is_first = True
        self._pending.clear()

    def _queue_next(self) -> bool:
        """Queue the sampler's next batch. Return False if it has none."""
        states = self._get_states() if self._get_states else None
        batch = next(self._batches, None)
        if batch is None:
            return False
        keys: Any = batch.clone() if isinstance(batch, torch.Tensor) else list(batch)
        if self._is_first:
            self.first_batch = keys
            self._is_first = False
        self._consumed += len(keys)
        self._queue.append(_QueuedBatch(keys, self._consumed))
        if states:
            self._pending.append(states)
        return True

    def fill(self, count: int) -> bool:
        while len(self._queue) < count and self._queue_next():
            pass
        return bool(self._queue)

    def pop(self) -> None:
        keys, consumed = self._queue.popleft()
        latest = self._record.latest
        if len(keys):
            self._record.latest = Latest(keys, consumed)
        else:
            self._record.latest = latest._replace(empty_batches=latest.empty_batches + 1)
        self._popped += 1
        if self._pending:
            self._pending.popleft()

    def skip(self, samples: int) -> None:
        """Iterate past ``samples`` samples, as a sampler cannot seek. A new batch size may leave part of a batch."""
        empty_batches = self._record.latest.empty_batches
        self._record.latest = Latest()
        while self._consumed < samples and self._queue_next():
            if self._consumed > samples:
                keys = self._queue[0].keys
                excess = self._consumed - samples
                self._record.latest = Latest(keys[:-excess], samples)
                self._queue[0] = _QueuedBatch(keys[-excess:], self._consumed)
            else:
                self.pop()
        for _ in range(empty_batches):
            if self.fill(1) and not len(self._queue[0].keys):
                self.pop()

    @property
    def has_plain_keys(self) -> bool:
        """Whether the sampler yields integers, and not lists or slices."""
        return all(map(is_one_index, self.first_batch))

    def tasks(self, rows: int, starts_small: bool = False) -> Iterator[Task]:
        """Yield one task per batch. Each batch must be in the queue by the time that its task is taken."""
        for number in itertools.count(self._popped):
            if number - self._popped >= len(self._queue):
                return
            keys, consumed = self._queue[number - self._popped]
            yield Task(keys, [len(keys)], self._seed, [consumed], [consumed - len(keys)], self._seed)
