"""Starting a loader's sampler for one pass, as ``DataLoader`` does, or resuming it."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

from ...base.errors import DataWarning
from ...base.resources import process_group
from ...datasets.indices import is_one_index
from .cursor import Cursor
from .index_batches import IndexBatches, IteratedBatches, Seed, ShardBatches, TorchBatches
from .order import derive_seed
from .replay import CHECKED_KEYS, Recorder, States, as_checked, as_plain, generators_of, sampler_states, set_states
from .sampler import Order, OrderBatches
from .torch_samplers import draw_seed, indices_of, torch_class_of


def warn_of_new_order(reason: str) -> None:
    message = f"The saved epoch cannot be replayed, because {reason}. Its rest has a new order, and may repeat samples."
    warnings.warn(message, DataWarning, stacklevel=2)


@dataclass(frozen=True)
class Samplers:
    """A loader's samplers, as they are at the start of a pass."""

    outer: Any  # what torch iterates: the batch sampler, or with batch_size=None the sampler
    is_batched: bool
    dataset: Any

    @property
    def inner(self) -> Any:
        """The sampler whose indices make the batches, unless a custom batch sampler decides those."""
        if not self.is_batched:
            return self.outer
        is_plain_batching = type(self.outer) is OrderBatches or torch_class_of(self.outer) == "BatchSampler"
        return self.outer.sampler if is_plain_batching else None

    @property
    def own_order(self) -> Order | None:
        """The loader's ``Order``, unless it has none or another sampler wraps it."""
        inner = self.inner
        is_direct = not self.is_batched or type(self.outer) is OrderBatches
        if is_direct and isinstance(inner, Order) and inner.dataset is self.dataset:
            return inner
        return None

    @property
    def is_custom(self) -> bool:
        return not (self.own_order or torch_class_of(self.inner) or type(self.inner) is range)

    @property
    def ignores_ranks(self) -> bool:
        """Whether the indices come from a list, or from one of torch's samplers that knows nothing of ranks."""
        if isinstance(self.inner, list | tuple | range):
            return True
        return torch_class_of(self.inner) not in (None, "DistributedSampler", "BatchSampler")

    @cached_property
    def nested(self) -> list[Any]:
        """The outer sampler and all the samplers that it wraps."""
        samplers = [self.outer]
        for sampler in samplers:  # The list grows meanwhile.
            # The third is where Lightning keeps a sampler that it splits over the ranks.
            candidates = (
                getattr(sampler, "batch_sampler", None),
                getattr(sampler, "sampler", None),
                getattr(getattr(sampler, "dataset", None), "_sampler", None),
            )
            wrapped = [inner for inner in candidates if inner is not None]
            samplers += [inner for inner in wrapped if not any(inner is known for known in samplers)]
        return samplers

    @property
    def epoch(self) -> int | None:
        """The epoch of the first sampler that keeps one, as ``DistributedSampler`` does."""
        for sampler in self.nested:
            if hasattr(sampler, "set_epoch"):
                epoch: Any = getattr(sampler, "epoch", None)
                if is_one_index(epoch):
                    return int(epoch)
        return None

    def set_epoch(self, epoch: int) -> None:
        for sampler in self.nested:
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    @property
    def shuffle(self) -> bool | str:
        """The ``shuffle=`` that gives such an order, or "sampler" if there is none."""
        if order := self.own_order:
            return order.mode
        sampler = self.inner
        kind = torch_class_of(sampler)
        if kind == "RandomSampler" and not sampler.replacement and sampler.num_samples == len(sampler.data_source):
            return True
        if kind == "DistributedSampler":
            return bool(sampler.shuffle)
        if kind == "SequentialSampler":
            return False
        return "sampler"

    def iterate(self) -> Iterator[Any]:
        """Return an iterator over the batches of keys. With batch_size=None, each key is a batch of one."""
        if self.is_batched:
            return iter(self.outer)
        return ([key] for key in self.outer)


def copy_of_generator(generator: torch.Generator | None) -> torch.Generator:
    original = generator or torch.default_generator
    return torch.Generator(original.device).set_state(original.get_state())


class Sampling:
    """One pass of a sampler. Creating it does what ``iter(DataLoader(...))`` does, and draws the same random numbers.

    With persistent workers, ``earlier_seed`` is the base seed of the last pass, and torch draws no new one.
    """

    def __init__(
        self,
        samplers: Samplers,
        cursor: Cursor,
        generator: torch.Generator | None,
        has_workers: bool,
        earlier_seed: int | None,
    ) -> None:
        self._samplers = samplers
        self._cursor = cursor
        self._for_workers: torch.Generator | None = None
        if order := samplers.own_order:
            self.position = order.start_pass()
            return
        self._follow_sampler_epoch()
        if cursor.restored and cursor.workers_seed is not None:
            earlier_seed = cursor.workers_seed
        self.position = cursor.start_pass()
        self._last_keys = self.position.record.latest.keys
        self._generators = generators_of(samplers.nested)
        self._recorder = Recorder(self._generators, self.position.record, cursor.origins)
        is_new = self.position.base_seed is None and not self.position.record.starts
        if is_new and has_workers and earlier_seed is None:
            samplers.iterate()  # With workers, torch starts the sampler twice, and draws the base seed in between.
            self._draw_base_seed(generator, None)
        with self._recorder.stage():
            self._batches = samplers.iterate()
        if self.position.base_seed is None:
            self._draw_base_seed(generator, earlier_seed)

    def _follow_sampler_epoch(self) -> None:
        """Reconcile a restored position with an epoch that was set on the sampler after ``load_state_dict``."""
        restored = self._cursor.restored
        epoch = self._samplers.epoch
        if restored is None or not restored.consumed or restored.sampler_epoch is None or epoch is None:
            return
        if epoch > restored.sampler_epoch:
            self._cursor.drop_restored()
        elif epoch < restored.sampler_epoch:  # Fabric counts from 0 in every run.
            self._samplers.set_epoch(restored.sampler_epoch)

    def _draw_base_seed(self, generator: torch.Generator | None, earlier_seed: int | None) -> None:
        if self._cursor.seed is not None:
            return
        if earlier_seed is not None:
            self.position.base_seed = derive_seed(earlier_seed)
            return
        self._for_workers = copy_of_generator(generator)
        self.position.base_seed = draw_seed(generator)

    @property
    def seed(self) -> Seed:
        """What the transforms' random parameters depend on, besides a sample's position in the order."""
        order = self._samplers.own_order
        rank = order.rank if order else process_group()[0]
        if self._cursor.seed is None:
            return self.position.base_seed or 0, rank
        return self._cursor.seed, self.position.epoch, rank

    def generator_for_workers(self) -> torch.Generator:
        """Return the RNG for new workers' base seed. The first workers of a pass get ``DataLoader``'s seeds."""
        generator = self._for_workers
        self._for_workers = None
        if generator is not None:
            return generator
        seed, *_ = self.seed
        position = self.position
        return torch.Generator().manual_seed(derive_seed(seed, position.epoch, process_group()[0], position.consumed))

    def index_batches(self, can_read_ahead: bool, lookahead: int) -> IndexBatches:
        """Return the queue of index batches, holding the first batch or the ``lookahead`` that workers begin with."""
        samplers = self._samplers
        position = self.position
        if order := samplers.own_order:
            if samplers.is_batched:
                shard = order.shard(position, samplers.outer.batch_size, samplers.outer.drop_last)
            else:
                shard = order.shard(position, batch_size=1, drop_last=False)
            return ShardBatches(shard, order.count, self.seed)
        position.sampler_epoch = samplers.epoch
        saved_states = position.record.due_states()
        with self._recorder.stage():
            batches = self._started(can_read_ahead)
            if position.consumed:
                batches.fill(lookahead)
            else:
                batches.fill(max(1, lookahead))
        if saved_states:
            return self._with_saved_states(batches, saved_states, lookahead)
        self._check_keys(batches)
        return batches

    def _iterated(self, iterator: Iterator[Any], consumed: int = 0) -> IteratedBatches:
        get_states = None
        if sampler_states(self._generators):
            get_states = partial(sampler_states, self._generators)
        return IteratedBatches(iterator, self.seed, self.position.record, get_states, consumed)

    def _started(self, can_read_ahead: bool) -> IndexBatches:
        """Return the batches from the current position on, computed up front if the sampler is one of torch's."""
        samplers = self._samplers
        is_stateless = not sampler_states(self._generators)
        if can_read_ahead and is_stateless and samplers.is_batched:
            indices = indices_of(samplers.inner)
            if indices:
                return TorchBatches(indices, samplers.outer, self.position.consumed, self.seed)
        batches = self._iterated(self._batches)
        batches.skip(self.position.consumed)
        return batches

    def _with_saved_states(self, replayed: IndexBatches, saved: States, lookahead: int) -> IndexBatches:
        """Resume a sampler with a ``state_dict``, which may describe the start of its epoch or its position in it.

        In the first case the replay has led to the saved state. In the second the sampler goes on by itself.
        """
        position = self.position
        pending = position.record.pending
        reached = pending[0] if pending else sampler_states(self._generators)
        if position.consumed and all(as_plain(reached[name]) == as_plain(state) for name, state in saved.items()):
            self._check_keys(replayed)
            return replayed
        if position.consumed:
            set_states(self._generators, saved)
        elif replayed.fill(1):
            return replayed
        batches = self._iterated(self._samplers.iterate(), position.consumed)
        batches.fill(max(1, lookahead))
        return batches

    def _check_keys(self, batches: IndexBatches) -> None:
        """Record the first keys, and warn if a resumed epoch's first or last delivered keys differ from the saved."""
        record = self.position.record
        keys = as_checked(batches.first_batch[:CHECKED_KEYS])
        if record.first_keys:
            is_new = any(key != saved for key, saved in zip(keys, record.first_keys, strict=False))
        else:
            is_new = self._recorder.used_unrecorded
        record.first_keys = keys
        last_keys = as_checked(record.latest.keys[-CHECKED_KEYS:])
        is_new |= any(key != saved for key, saved in zip(last_keys[::-1], self._last_keys[::-1], strict=False))
        if is_new and self.position.consumed:
            warn_of_new_order("the sampler has drawn other indices. Give it state_dict and load_state_dict")
