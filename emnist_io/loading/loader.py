"""The loader: order, threads, device, and a position that can be saved."""

import functools
import inspect
import itertools
import operator
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
)

from ..base import resources, timing
from ..base.errors import DataWarning
from ..datasets.images import as_indices, check_choice, refuse_path, unwrap
from ..plans.plan import Reader
from ..storage.recent import RECENT_BYTES
from . import cuda as devices
from . import executor
from .feeds import DECODES, Feed, SampleFeed, Task, choose_feed
from .order import derive_seed
from .sampler import Order, process_group

STATE_VERSION = 1
_UNREPEATABLE = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)
_MOST_THREADS = 8  # by default; past this the GIL and the memory bus leave little to gain


@dataclass
class _Position:
    epoch: int = 0
    consumed: int = 0  # samples of the epoch, on all ranks together; with the user's sampler, on this rank


def _takes_generator(function: Callable[..., Any]) -> bool:
    try:
        return "generator" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # Built-in functions have no signature.
        return False


class Loader(DataLoader[Any]):
    """A ``DataLoader`` that reads whole batches on threads, splits them over ranks, and can resume.

    Args:
        dataset: Ours and ``Subset``s of ours are read at full speed; others a sample at a time, on threads.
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
        device: devices.Device = None,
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
        batch_size, seed = operator.index(batch_size), None if seed is None else operator.index(seed)
        mode = "blocks" if shuffle == "blocks" else bool(shuffle)
        own = Order(len(dataset), batch_size, mode, seed, distributed)
        self._own_order = batch_sampler is None and (sampler is None or isinstance(sampler, Order))
        self._order = sampler if isinstance(sampler, Order) else own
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
        self.num_workers = min(resources.cores(), _MOST_THREADS) if num_workers is None else num_workers
        self.shuffle, self.seed, self.prefetch, self.pin_memory = shuffle, seed, prefetch, bool(pin_memory)
        self.device, self.decode, self.batch_transform, self.distributed = device, decode, batch_transform, distributed
        self._target, self._unwrapped = devices.resolve(device), unwrap(dataset)
        self._position, self._resume = _Position(), False
        self._totals: timing.Tally = defaultdict(float)
        self._feed: Feed | None = None
        if decode in ("device", "opencl"):
            self._current_feed()  # so that it fails here, if it cannot run
        if self._unwrapped and shuffle:
            self._mind_chunks(self._unwrapped[0]._reader, self._unwrapped[1])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_feed": None}

    def _mind_chunks(self, reader: Reader, chosen: np.ndarray | None) -> None:
        starts, size = reader.stored.chunk_starts(), reader.stored.count * reader.stored.row_bytes
        if starts is None or not size:
            return
        if self.shuffle == "blocks":
            blocks = np.searchsorted(starts, np.arange(reader.stored.count) if chosen is None else chosen, "right")
            # A quarter, because threads work on two windows at once, and other datasets share that memory.
            self._order.blocks = blocks, max(1, RECENT_BYTES // 4 // reader.stored.chunk_bytes)
            return
        per_chunk = reader.stored.count // len(starts)
        decodes_anew = reader.source is reader.stored and len(starts) * reader.stored.chunk_bytes > RECENT_BYTES
        if per_chunk >= 4 and (decodes_anew or self.decode in ("device", "opencl")):
            message = (
                f"Each shuffled sample costs decoding a chunk of about {per_chunk:,}, as the data is not cached. "
                'Pass shuffle="blocks", or raise EMNIST_IO_CACHE_MB and use cache="auto".'
            )
            warnings.warn(message, DataWarning, stacklevel=3)

    def _plain_reader(self) -> Reader | None:
        if self._unwrapped and self._unwrapped[0]._is_plain() and self.collate_fn is default_collate:
            return self._unwrapped[0]._reader
        return None

    def _make_feed(self, reader: Reader | None) -> Feed:
        if reader is not None:
            return choose_feed(reader, self._target, self.decode, self.pin_memory, self.num_workers)
        if self.decode in ("device", "opencl"):
            raise ValueError(f"decode={self.decode!r} needs one of our datasets, with no transform or collate_fn.")
        pin = (self.pin_memory or self._target.type == "cuda") and devices.can_pin()
        return SampleFeed(self.dataset, self.collate_fn, pin, self._target)

    def _current_feed(self) -> Feed:
        reader = self._plain_reader()  # A transform may have been set since the last pass.
        if self._feed is None or isinstance(self._feed, SampleFeed) != (reader is None):
            self._feed = self._make_feed(reader)
        return self._feed

    def _sampled_tasks(self, feed: Feed, position: _Position, key: tuple[int, ...]) -> Iterator[Task]:
        """The user's sampler cannot jump, so a resume draws the earlier batches again, without reading them."""
        assert self.batch_sampler is not None
        seen, skip, batches, ends = 0, position.consumed, [], []
        for batch in itertools.chain(self.batch_sampler, [None]):
            if batch is not None:
                seen += len(batch)
                if seen > skip or not skip:
                    batches.append(list(batch)[max(0, len(batch) - seen + skip) :])
                    ends.append(seen)
            if batches and (
                batch is None or isinstance(feed, SampleFeed) or seen - ends[0] + len(batches[0]) >= feed.task_rows
            ):
                keys: Any = [index for each in batches for index in each]
                indices = keys if isinstance(feed, SampleFeed) else as_indices(keys, self._order.count)
                yield Task(indices, [len(each) for each in batches], key, ends)
                batches, ends = [], []
        if 0 < seen <= skip:
            # Nothing was left. Lightning tells only the user's sampler that the next epoch has begun, so begin it.
            position.epoch, position.consumed, self._order.epoch = position.epoch + 1, 0, position.epoch + 2
            yield from self._sampled_tasks(feed, position, (key[0], position.epoch, key[2]))

    def _tasks(self, feed: Feed, position: _Position) -> Iterator[Task]:
        if self._own_order:
            indices, steps = self._order.plan(position.epoch, position.consumed, self.drop_last)
            key = self._order.seed, position.epoch, self._order.rank
            tasks = executor.tasks_of(indices, steps.sizes, steps.consumed + position.consumed, feed.task_rows, key)
        else:
            tasks = self._sampled_tasks(feed, position, (self._order.seed, position.epoch, process_group()[0]))
        chosen = self._unwrapped[1] if self._unwrapped and not isinstance(feed, SampleFeed) else None
        return tasks if chosen is None else (replace(task, indices=chosen[task.indices]) for task in tasks)

    def _transformed(self, batch: Any, seed: tuple[int, ...] | None) -> Any:
        assert self.batch_transform is not None
        start = perf_counter()
        extra = {} if seed is None else {"generator": torch.Generator(self._target).manual_seed(derive_seed(*seed))}
        if isinstance(batch, list | tuple):
            batch = [self.batch_transform(batch[0], **extra), *batch[1:]]
        else:
            batch = self.batch_transform(batch, **extra)
        self._totals["batch_transform"] += perf_counter() - start
        return batch

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # As a generator this starts at the first next(). Lightning calls set_epoch() after iter().
        started, totals, epoch = perf_counter(), self._totals, self._order.epoch
        resumes = self._resume and self._position.epoch == epoch
        position = self._position = _Position(epoch, self._position.consumed if resumes else 0)
        self._resume, self._order.epoch = False, epoch + 1
        feed = self._current_feed()
        seeded = self.batch_transform is not None and _takes_generator(self.batch_transform)
        tasks = self._tasks(feed, position)
        with closing(
            executor.run(feed, tasks, self.batch_size or 1, self.num_workers, self.prefetch, totals)
        ) as results:
            for task, batches in results:
                totals["wait"] += perf_counter() - started
                for batch, size, consumed in zip(batches, task.sizes, task.positions, strict=True):
                    if self.batch_transform is not None:
                        batch = self._transformed(batch, (*task.key, consumed) if seeded else None)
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

    @functools.cached_property
    def _fingerprint(self) -> str:
        if self._unwrapped is None:
            return f"{self._order.count} samples"
        dataset, chosen = self._unwrapped
        subset = "" if chosen is None else f", subset {derive_seed(chosen.astype('<i8').tobytes().hex()):x}"
        return dataset._reader.fingerprint() + subset

    def _settings(self) -> dict[str, Any]:
        shuffle = self._order.mode if self._own_order else "sampler"
        if self._order.blocks is not None:  # The order then depends on how the file is chunked.
            blocks, window = self._order.blocks
            shuffle = f"blocks ({int(blocks.max(initial=0))} chunks, {window} to a window)"
        return {"dataset": self._fingerprint, "seed": self._order.seed, "shuffle": shuffle}

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, counting delivered samples. Plain values, the same on every rank."""
        position = self._position
        finished = not position.consumed and not self._resume
        epoch = self._order.epoch if finished else position.epoch
        return {"version": STATE_VERSION, **self._settings(), "epoch": epoch, "consumed": position.consumed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next pass delivers what was left, whatever the batch size, threads and ranks are now."""
        if not isinstance(state.get("version"), int) or not 1 <= state["version"] <= STATE_VERSION:
            raise ValueError(
                f"The state has version {state.get('version')!r}, but this release reads 1..{STATE_VERSION}."
            )
        settings = self._settings()
        if absent := {*settings, "epoch", "consumed"} - state.keys():
            raise ValueError(f"The state lacks {', '.join(sorted(absent))}. It must come from Loader.state_dict().")
        if not self._order.seed_given:
            del settings["seed"]  # The default differs from run to run, so the saved one is taken over.
        for name, value in settings.items():
            if state[name] != value:
                raise ValueError(f"Cannot resume: the state has {name} {state[name]!r}, but this loader has {value!r}.")
        if state["consumed"] < 0 or (self._own_order and state["consumed"] > self._order.count):
            raise ValueError(f"The state has consumed {state['consumed']} of {self._order.count} samples.")
        samplers = (self.sampler, self.batch_sampler, getattr(self.batch_sampler, "sampler", None))
        if state["consumed"] and any(isinstance(each, _UNREPEATABLE) for each in samplers):
            message = "This sampler draws anew on each pass, so the resumed epoch may repeat or miss samples."
            warnings.warn(message, DataWarning, stacklevel=2)
        self._order.seed, self._order.seed_agreed = state["seed"], True
        self._position, self._resume = _Position(state["epoch"], state["consumed"]), True
        self.set_epoch(state["epoch"])

    def stats(self) -> dict[str, float]:
        """Totals since the loader was made. Stage times are summed over threads; the wait is the caller's."""
        totals = self._totals
        stages = {f"{stage}_seconds": totals[stage] for stage in executor.STAGES}
        stages["transform_seconds"] += totals["batch_transform"]
        return {
            "samples": int(totals["samples"]),
            "decoded_bytes": int(totals["decoded_bytes"]),
            "wait_seconds": totals["wait"] + totals["batch_transform"],
            "batch_transform_seconds": totals["batch_transform"],
            **stages,
        }
