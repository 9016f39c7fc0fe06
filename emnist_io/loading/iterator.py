"""The iterator that ``iter(loader)`` returns for a map-style dataset."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple, Self

import torch
from torch.compiler import is_compiling

from ..base import timing
from ..base.errors import DataWarning
from ..base.resources import process_group
from .batch_transforms import BatchTransform
from .execution.fetcher import Fetcher
from .execution.prefetch import warn_of_scattered_reads
from .execution.skipping import WithoutSkipped
from .execution.workers import WorkerPool
from .prepared import Options, Prepared
from .sampling.cursor import Cursor
from .sampling.index_batches import IteratedBatches
from .sampling.passes import Samplers, Sampling


@dataclass
class Context:
    """The state that a loader shares with its iterators.

    Iterators refer to this instead of the loader, so that dropping the loader ends its workers at once.
    """

    prepared: Prepared | None = None
    totals: timing.Tally = field(default_factory=lambda: defaultdict(float))
    reported: set[str] = field(default_factory=set)  # the corrupt images that have had their warning
    advises_blocks: bool = False  # whether to suggest shuffle="blocks" if reads turn out to be slow
    restored_order: Samplers | None = None  # the samplers with an Order, if the last loaded state needs one

    def prepare(self, dataset: Any, options: Options) -> Prepared:
        """Return an up-to-date ``Prepared`` for the dataset, reusing the last one if nothing has changed."""
        if self.prepared is not None and self.prepared.dataset is dataset:
            self.prepared = self.prepared.refreshed(options)
        else:
            self.prepared = Prepared(dataset, options)
        return self.prepared

    def report_skipped(self, faults: list[str]) -> None:
        self.totals["skipped"] += len(faults)
        for fault in faults:
            if fault not in self.reported:
                self.reported.add(fault)
                warnings.warn(f"{fault} The sample is left out.", DataWarning, stacklevel=4)

    def report_slow_reads(self, path: str) -> None:
        if self.advises_blocks:
            self.advises_blocks = False
            warn_of_scattered_reads(path)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"prepared": None}


class PassConfig(NamedTuple):
    """The loader's settings for one pass. As in torch, they are read when ``iter`` is called."""

    samplers: Samplers
    cursor: Cursor
    generator: torch.Generator | None
    options: Options
    make_batch_transform: Callable[[], BatchTransform] | None
    ddp_problem: str | None  # what is wrong with the loader's arguments if there are several ranks


class LoaderIterator(Iterator[Any]):
    """An iterator over a map-style dataset. With persistent workers, torch calls ``_reset`` for each epoch."""

    def __init__(self, loader: Any) -> None:
        self._context: Context = loader._context
        self._pool = WorkerPool()
        self._sampling: Sampling | None = None
        self._fetcher: Fetcher | None = None
        self._base_seed: int | None = None
        self._reset(loader)

    def _reset(self, loader: Any) -> None:
        self._config: PassConfig = loader._pass_config()
        self._is_running = False
        self._is_finished = False
        self._forget_pass()
        # Lightning calls set_epoch() after iter(), so a seeded or resumed pass starts only at the first next().
        cursor = self._config.cursor
        if cursor.seed is None and cursor.restored is None:
            self._start_sampler()
            if self._config.options.workers.num_workers:
                self._start_fetcher().start()

    def _forget_pass(self) -> None:
        if self._fetcher is not None:
            self._fetcher.stop()
        self._sampling = None
        self._fetcher = None

    def _start_sampler(self) -> Sampling:
        config = self._config
        has_workers = config.options.workers.num_workers > 0
        self._sampling = Sampling(config.samplers, config.cursor, config.generator, has_workers, self._base_seed)
        self._position = self._sampling.position
        return self._sampling

    def _start_fetcher(self) -> Fetcher:
        samplers = self._config.samplers
        options = self._config.options
        prepared = self._context.prepare(samplers.dataset, options)
        order = samplers.own_order
        if order:
            order.use_table(prepared.table, options.window_mb)
        sampling = self._sampling or self._start_sampler()
        batches = sampling.index_batches(prepared.runner.pipeline is not None, prepared.lookahead)
        if isinstance(batches, IteratedBatches) and prepared.runner.pipeline and not batches.has_plain_keys:
            prepared = prepared.for_non_integer_keys()
            batches.fill(prepared.lookahead)
        if options.workers.persistent_workers:
            self._base_seed = sampling.position.base_seed
            self._config.cursor.workers_seed = self._base_seed
        ranks = order.num_replicas if order else process_group()[1]
        chunk_room = 0
        if order and order.blocks:
            chunk_room = order.blocks.decoded_bytes
        self._fetcher = Fetcher(
            prepared,
            batches,
            self._pool,
            sampling.generator_for_workers,
            self._context.totals,
            is_shuffled=samplers.shuffle is not False,
            has_peers=ranks > 1,
            chunk_room=chunk_room,
            on_slow_reads=self._context.report_slow_reads,
        )
        return self._fetcher

    def _before_first_batch(self) -> None:
        if self._config.ddp_problem and process_group()[1] > 1:
            raise ValueError(self._config.ddp_problem)
        if self._config.cursor.restored is not None:  # It may have been loaded after iter(), as Lightning does.
            self._forget_pass()
            samplers = self._context.restored_order
            if samplers and not self._config.samplers.own_order:
                self._config = self._config._replace(samplers=samplers)
        make_batch_transform = self._config.make_batch_transform
        self._batch_transform = make_batch_transform() if make_batch_transform else None
        fetcher = self._fetcher or self._start_fetcher()
        self._fetch = fetcher.fetch
        self._is_running = True

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._config.samplers.outer)

    def __next__(self) -> Any:
        if is_compiling():
            return torch.compiler.disable(LoaderIterator.__next__)(self)
        started = perf_counter()
        if not self._is_running:
            if self._is_finished:
                raise StopIteration
            self._before_first_batch()
        totals = self._context.totals
        while fetched := self._fetch():
            task, number, batch = fetched
            size = task.sizes[number]
            if type(batch) is WithoutSkipped:
                batch, size, faults = batch
                self._context.report_skipped(faults)
                if not size:
                    continue
            arrived = perf_counter()
            totals["wait"] += arrived - started
            if self._batch_transform is not None:
                batch = self._batch_transform(batch, task, number)
                totals["batch_transform"] += perf_counter() - arrived
            self._config.cursor.advance(self._position, task.positions[number])
            totals["samples"] += size
            return batch
        self._is_running = False
        self._is_finished = True
        self._forget_pass()  # An iterator that is kept must not keep the cache of an earlier transform.
        del self._fetch
        self._config.cursor.finish(self._position)
        raise StopIteration
