"""The loader: order, threads, device, and a position that can be saved."""

import inspect
import itertools
import operator
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
)

from ..base import timing
from ..base.errors import DataWarning, check_choice
from ..datasets.indices import as_indices, is_one_index
from ..datasets.planning import lacks_images, ours_under, place_of_images, plan_for, refuse_path, snapshot
from ..plans.plan import Plan
from ..table.table import Table
from . import cuda as cudas
from .chunked import blocks_of, warn_of_chunks
from .cursor import Position, fingerprint
from .executor import STAGES, Runner, Task, default_threads, execute, tasks_of
from .kernel_decoding import DECODES, decoding_runner
from .order import derive_seed
from .runners import SampleRunner
from .sampler import Order, process_group
from .transfer import Transfer, transfer_to

_UNREPEATABLE = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


def _takes_generator(function: Callable[..., Any]) -> bool:
    try:
        return "generator" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # Built-in functions have no signature.
        return False


class Loader(DataLoader[Any]):
    """A ``DataLoader`` that reads whole batches on threads, splits them over ranks, and can resume.

    Args:
        dataset: Ours, ``TensorDataset``s, arrays, and any ``Subset``, ``ConcatDataset`` or ``StackDataset`` of those
            are read at full speed. Others are read a sample at a time, on threads.
        batch_size: Samples per batch on each rank.
        shuffle: True for a global permutation. "blocks" shuffles chunks and then within a window of them,
            for compressed data that is larger than the cache.
        seed: With the epoch, all that the order depends on. By default ``torch.initial_seed()`` of rank 0.
        drop_last: Leave out the samples that do not fill a batch on every rank.
        num_workers: Threads. 0 reads on the calling thread. By default this rank's share of the cores.
        prefetch: Tasks read ahead per thread. A task is one batch, or several small ones.
        pin_memory: Deliver host batches in pinned memory, if there is a GPU.
        device: Deliver batches on this device.
        decode: Where LZ4 and bitshuffle-LZ4 chunks are decoded: "auto", "host", "device" or "opencl".
        batch_transform: Called on each batch's images, on the device. If it has a parameter named
            ``generator``, it gets a ``torch.Generator`` seeded by seed, epoch and position.
        distributed: False gives this process the whole dataset even inside a process group.
        sampler: As in torch. It is followed as it is, and not split over ranks.
        batch_sampler: Likewise.
        collate_fn: As in torch.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | str = False,
        *,
        seed: int | None = None,
        drop_last: bool = False,
        num_workers: int | None = None,
        prefetch: int = 2,
        pin_memory: bool | None = None,
        device: cudas.Device = None,
        decode: str = "auto",
        batch_transform: Callable[..., Any] | None = None,
        distributed: bool = True,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
    ) -> None:
        refuse_path(dataset)
        if isinstance(dataset, IterableDataset):
            raise TypeError("Loader needs random access, which an IterableDataset lacks. Use torch's DataLoader.")
        check_choice("shuffle", shuffle or False, (False, True, "blocks"))
        check_choice("decode", decode, DECODES)
        for name, value, least in (
            ("batch_size", batch_size, 1),
            ("prefetch", prefetch, 1),
            ("num_workers", num_workers or 0, 0),
        ):
            if not hasattr(value, "__index__") or value < least:
                raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
        if shuffle and (sampler is not None or batch_sampler is not None):
            raise ValueError("shuffle cannot be combined with sampler or batch_sampler, which set the order.")
        if batch_transform is not None and collate_fn is None and lacks_images(dataset):
            raise ValueError(
                'batch_transform is called on the field "image", which this dataset\'s fields= leaves out.'
            )
        batch_size, seed = operator.index(batch_size), None if seed is None else operator.index(seed)
        mode = "blocks" if shuffle == "blocks" else bool(shuffle)
        own = Order(dataset, batch_size, mode, seed, distributed)
        # Lightning hands our own order back when it rebuilds a loader. One of another length is just a sampler.
        self._order = sampler if isinstance(sampler, Order) and sampler.count == len(dataset) else own
        self._own_order = batch_sampler is None and (sampler is None or sampler is self._order)
        sampler = own if sampler is None and batch_sampler is None else sampler
        super().__init__(
            dataset,
            batch_size,
            sampler=sampler,
            batch_sampler=batch_sampler,
            collate_fn=collate_fn,
            drop_last=drop_last,
        )
        # Lightning rebuilds loaders from the attributes that are named like these parameters.
        self.num_workers = default_threads() if num_workers is None else num_workers
        self.shuffle, self.seed, self.prefetch, self.pin_memory = shuffle, seed, prefetch, bool(pin_memory)
        self.device, self.decode, self.batch_transform, self.distributed = device, decode, batch_transform, distributed
        self._target, self._cursor = cudas.resolve(device), self._order.cursor
        self._totals: timing.Tally = defaultdict(float)
        self._runner: Runner | None = None
        self._seen: Any = None  # a snapshot of the dataset, from when it was last looked at
        self._by_blocks = shuffle == "blocks"
        if (table := self._look_at_dataset()) and shuffle and not self._by_blocks:
            warn_of_chunks(table, decode)
        if decode in ("device", "opencl"):
            self._current_runner()  # so that it fails here, if it cannot run

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runner": None, "_seen": None}

    def _look_at_dataset(self) -> Table | None:
        """Its table, whatever its transforms. If it has changed since the last look, the runner is dropped."""
        if (seen := (snapshot(self.dataset), id(self.collate_fn))) == self._seen:
            return self._table
        plan = plan_for(self.dataset, ignore_transforms=True)
        self._seen, self._runner, self._fingerprint = seen, None, ""
        self._table: Table | None = plan.table if plan else None
        if self._by_blocks:
            self._order.blocks = blocks_of(self._table) if self._table else None
        return self._table

    def _make_runner(self, plan: Plan | None, transfer: Transfer) -> Runner:
        if plan is not None:
            return decoding_runner(plan, transfer, self.decode)
        if self.decode in ("device", "opencl"):
            raise ValueError(f"decode={self.decode!r} needs our datasets, with no transform or collate_fn.")
        return SampleRunner(self.dataset, self.collate_fn, transfer)

    def _current_runner(self) -> Runner:
        self._look_at_dataset()
        if self._runner is None:
            plan = plan_for(self.dataset) if self.collate_fn is default_collate else None
            self._runner = self._make_runner(plan, transfer_to(self._target, self.pin_memory, self.num_workers))
        return self._runner

    def _batches(self) -> Iterator[Any]:
        assert self.batch_sampler is not None
        return (list(batch) for batch in self.batch_sampler)

    def _sampled_tasks(self, runner: Runner, position: Position, drawn: Iterable[Any]) -> Iterator[Task]:
        """The user's sampler cannot jump, so a resume draws the earlier batches again, without reading them."""
        seen, skip, batches, ends = 0, position.consumed, [], []
        seed, by_sample = (self._cursor.seed, position.epoch, process_group()[0]), isinstance(runner, SampleRunner)
        for batch in itertools.chain(drawn, [None]):
            if batch is not None:
                seen += len(batch)
                if seen > skip or not skip:
                    batches.append(batch[max(0, len(batch) - seen + skip) :])
                    ends.append(seen)
            if batches and (batch is None or by_sample or seen - ends[0] + len(batches[0]) >= runner.task_rows):
                keys: Any = [index for each in batches for index in each]
                yield Task(keys if by_sample else as_indices(keys, len(self.dataset)), [*map(len, batches)], seed, ends)  # type: ignore[arg-type]
                batches, ends = [], []
        if 0 < seen <= skip:
            # Nothing was left. Lightning tells only the user's sampler that the next epoch has begun, so begin it.
            position.epoch, position.consumed, self._cursor.next_epoch = position.epoch + 1, 0, position.epoch + 2
            yield from self._sampled_tasks(runner, position, self._batches())

    def _tasks(self, position: Position) -> tuple[Runner, Iterator[Task]]:
        runner = self._current_runner()
        if not self._own_order:
            first = list(itertools.islice(drawn := self._batches(), 1))
            if not isinstance(runner, SampleRunner) and not all(is_one_index(key) for batch in first for key in batch):
                # The sampler yields lists or slices, which only the dataset itself can make sense of.
                runner = self._make_runner(None, transfer_to(self._target, self.pin_memory, self.num_workers))
            return runner, self._sampled_tasks(runner, position, itertools.chain(first, drawn))
        samples, steps = self._order.share(position.epoch, position.consumed, self.drop_last)
        seed = self._cursor.seed, position.epoch, self._order.rank
        return runner, tasks_of(samples, steps.sizes, steps.consumed + position.consumed, runner.task_rows, seed)

    def _transformed(self, batch: Any, place: int | str, seed: tuple[int, ...] | None) -> Any:
        assert self.batch_transform is not None
        start = perf_counter()
        extra = {} if seed is None else {"generator": torch.Generator(self._target).manual_seed(derive_seed(*seed))}
        if isinstance(batch, list | tuple):
            batch, place = list(batch), place if isinstance(place, int) and place < len(batch) else 0
            batch[place] = self.batch_transform(batch[place], **extra)
        elif isinstance(batch, dict) and isinstance(place, str) and place in batch:
            batch[place] = self.batch_transform(batch[place], **extra)
        else:
            batch = self.batch_transform(batch, **extra)
        self._totals["batch_transform"] += perf_counter() - start
        return batch

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # As a generator this starts at the first next(). Lightning calls set_epoch() after iter().
        started, totals, position = perf_counter(), self._totals, self._cursor.start_pass()
        seeded = self.batch_transform is not None and _takes_generator(self.batch_transform)
        runner, tasks = self._tasks(position)
        place = place_of_images(self.dataset)
        with closing(execute(runner, tasks, self.batch_size or 1, self.num_workers, self.prefetch, totals)) as results:
            for task, batches in results:
                totals["wait"] += perf_counter() - started
                for batch, size, consumed in zip(batches, task.sizes, task.positions, strict=True):
                    if self.batch_transform is not None:
                        batch = self._transformed(batch, place, (*task.seed, consumed) if seeded else None)
                    position.consumed = consumed
                    totals["samples"] += size
                    yield batch
                started = perf_counter()
        position.epoch, position.consumed = position.epoch + 1, 0

    def __len__(self) -> int:
        return len(self._order.steps(0, self.drop_last).sizes) if self._own_order else super().__len__()

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next pass is. Without this, each pass is the next one."""
        self._order.set_epoch(epoch)
        for sampler in (self.sampler, self.batch_sampler):
            if sampler is not self._order and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)  # type: ignore[union-attr]

    def _settings(self) -> dict[str, Any]:
        table = self._look_at_dataset()
        if not self._fingerprint:  # Only our own datasets are known by their contents.
            self._fingerprint = (
                fingerprint(table) if table and ours_under(self.dataset) else f"{self._order.count} samples"
            )
        shuffle = self._order.mode if self._own_order else "sampler"
        if self._order.blocks is not None:  # The order then depends on how the file is chunked.
            blocks, window = self._order.blocks
            shuffle = f"blocks ({int(blocks.max(initial=0))} chunks, {window} to a window)"
        return {"dataset": self._fingerprint, "shuffle": shuffle}

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, counting delivered samples. Plain values, the same on every rank."""
        return self._cursor.state(self._settings())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next pass delivers what was left, whatever the batch size, threads and ranks are now."""
        if state.get("shuffle") == "blocks" and self._by_blocks and not ours_under(self.dataset):
            # Such a state is from a release that shuffled a ConcatDataset as a whole. Its order must go on.
            self._by_blocks, self._seen, self._order.blocks = False, None, None
        self._cursor.restore(state, self._settings(), self._order.count if self._own_order else None)
        samplers = (self.sampler, self.batch_sampler, getattr(self.batch_sampler, "sampler", None))
        if state["consumed"] and any(isinstance(each, _UNREPEATABLE) for each in samplers):
            message = "This sampler draws anew on each pass, so the resumed epoch may repeat or miss samples."
            warnings.warn(message, DataWarning, stacklevel=2)
        self.set_epoch(state["epoch"])

    def stats(self) -> dict[str, float]:
        """Totals since the loader was made. Stage times are summed over threads; the wait is the caller's."""
        totals = self._totals
        stages = {f"{stage}_seconds": totals[stage] for stage in STAGES}
        stages["transform_seconds"] += totals["batch_transform"]
        return {
            "samples": int(totals["samples"]),
            "decoded_bytes": int(totals["decoded_bytes"]),
            "wait_seconds": totals["wait"] + totals["batch_transform"],
            "batch_transform_seconds": totals["batch_transform"],
            **stages,
        }
