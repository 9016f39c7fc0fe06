"""The loader: order, threads, device, and a position that can be saved."""

import functools
import itertools
import logging
import operator
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from time import perf_counter
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, default_collate, default_convert

from ..base import timing
from ..base.errors import DataWarning, check_choice, printable
from ..base.interrupts import keep_interrupts
from ..base.resources import process_group
from ..datasets.indices import as_indices, is_one_index
from ..datasets.inspecting import pipeline_of, snapshot
from ..datasets.pipeline import Pipeline
from ..storage.recent import more_room
from ..table.table import Table
from . import arguments, explaining
from . import cuda as cudas
from .ahead import LARGE_ROW, Ahead, rows_of_a_task, warn_of_scattered_reads
from .backends.kernel_decoding import DECODES, with_kernel
from .batch_transforms import BatchTransform, check_for
from .blocks import WINDOW_MB, Blocks
from .chunked import warn_of_chunks
from .cursor import STATE_VERSION, Cursor, Position
from .dispatch import DefaultWorkers, WorkerOptions, WorkerPool
from .executor import STAGES, Results, execute
from .flight import default_threads
from .frameworks import mend_lightning
from .identity import identity_of
from .order import derive_seed
from .processes import runner_in_worker
from .runners import Backend, Recipe, Runner, batch_runner
from .sampler import DecidedOrder, Order, OrderBatches, order_for
from .skipping import Skipping, Skips, Thinned
from .tasks import Task, tasks_of
from .traits import Traits, traits_from
from .transfer import CudaTransfer, Transfer, transfer_to
from .users_samplers import UsersSamplers, drawn_anew, note_first_keys, sampled_tasks


def _drawn_seed(generator: torch.Generator | None) -> int:
    device = "cpu" if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator))


class Loader(DataLoader[Any]):
    """A ``DataLoader`` that reads whole batches on threads, splits them over ranks, and can resume in mid-epoch.

    It takes every argument of torch's ``DataLoader``, and those from ``seed`` on are its own.

    Args:
        dataset: Any map-style dataset. These are read a whole batch at a time: ours, ``TensorDataset``, arrays,
            torchvision's ``ImageFolder``, MNIST and its kin, CIFAR, ``SVHN`` and ``STL10``, and any ``Subset``,
            ``ConcatDataset`` or ``StackDataset`` of those. Others are read one sample at a time.
        batch_size: The samples in a batch, on each rank. None delivers each of the dataset's items as it is.
        shuffle: True gives a permutation of all samples. "blocks" shuffles runs of neighbouring samples, and then mixes
            the samples within a window of many runs. Use it for data that is larger than memory, or remote.
        sampler: As in torch. Its order is followed as it is, and is not split over ranks.
        batch_sampler: As in torch. It is not split over ranks either.
        num_workers: The number of threads. By default, decoding and augmenting get all of this rank's cores, and
            copying rows at most four. 0 does all work on your own thread.
            If any code of yours runs for each sample, a number above 0 counts processes, as in torch.
        collate_fn: As in torch. It makes Python run for each sample, which is much slower.
        pin_memory: Deliver batches in pinned host memory, if there is a GPU. With ``device`` it is not needed.
        drop_last: Leave out the samples that do not fill a batch on every rank.
        timeout: Raise ``RuntimeError`` if a worker takes more seconds than this to deliver.
        worker_init_fn: As in torch, it is called in each worker process.
        multiprocessing_context: As in torch.
        generator: The seed is drawn from this generator once, unless ``seed`` is given.
        prefetch_factor: torch's name for ``prefetch``.
        persistent_workers: Keep the worker processes from one epoch to the next.
        pin_memory_device: It has no effect, as in torch.
        in_order: It has no effect. Batches always come in order, because a resume depends on that.
        seed: The order and the transforms' random numbers depend on this and on the epoch. By default it is drawn once
            from torch's global generator, so two loaders differ and ``torch.manual_seed`` repeats a run.
        prefetch: How many tasks each worker reads ahead. A task is one batch, or several small ones.
        processes: Where your own per-sample code runs. By default that is where ``DataLoader`` runs it: on your thread,
            or in worker processes if you pass ``num_workers`` or another option of theirs. True asks for processes
            in any case. False asks for threads, on which your code must be thread-safe.
        device: Deliver the batches on this device. To a CUDA GPU they cross through pinned memory, on a side stream.
        decode: Where LZ4 and bitshuffle-LZ4 chunks of HDF5 are decoded: "auto", "host", "device" or "opencl".
        batch_transform: Called on each batch's images, or on each of its ``Views``, on the device and on your own
            thread. If it has a parameter named ``generator``, it gets a ``torch.Generator`` that depends on the seed,
            the epoch and the position.
        distributed: Whether each rank of a process group gets its own share of the data. By default a shuffled loader
            is split, and an unshuffled one is not.
        errors: "skip" leaves out a sample whose picture cannot be decoded, so that its batch is smaller. The loader
            warns once for each such picture, and counts them in ``stats()``.
        pad: Fill each image with this value, on the right and below, up to the largest of its batch. That is done after
            the transform. Masks get 0. The field "__size__" has each image's height and width before it.
        window_mb: The megabytes of memory for samples that are fetched ahead from a cold disk or a URL. With "blocks",
            samples are mixed within one half of it, while the next samples are fetched into the other half.
    """

    _can_fork = True

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | str | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool | None = None,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        prefetch: int = 2,
        processes: bool | None = None,
        device: cudas.Device = None,
        decode: str = "auto",
        batch_transform: Callable[..., Any] | None = None,
        distributed: bool | None = None,
        errors: str = "raise",
        pad: float | None = None,
        window_mb: float = WINDOW_MB,
    ) -> None:
        arguments.check_dataset(dataset)
        check_choice("shuffle", shuffle or False, (False, True, "blocks"))
        check_choice("decode", decode, DECODES)
        check_choice("errors", errors, ("raise", "skip"))
        check_choice("distributed", distributed, (None, True, False))
        check_choice("processes", processes, (None, True, False))
        arguments.check_counts(1, batch_size=batch_size, prefetch=prefetch or 0, prefetch_factor=prefetch_factor)
        arguments.check_counts(0, num_workers=num_workers)
        arguments.check_window(window_mb)
        if shuffle and (sampler is not None or batch_sampler is not None):
            raise ValueError("shuffle cannot be combined with sampler or batch_sampler, which set the order.")
        collates = collate_fn in (None, default_collate)
        if pad is not None:
            arguments.check_pad(pad, makes_batches=collates and (batch_size is not None or bool(batch_sampler)))
        if batch_transform is not None:
            check_for(dataset, batch_transform, own_layout=collates)
        batch_size, seed = (None if each is None else operator.index(each) for each in (batch_size, seed))
        mode = "blocks" if shuffle == "blocks" else bool(shuffle)
        # Lightning hands our own order back when it rebuilds a loader. Another loader's order is just a sampler.
        if isinstance(sampler, Order) and sampler.dataset is dataset and sampler.batch_size == (batch_size or 1):
            self._order = own = sampler
        else:
            cursor = Cursor(_drawn_seed(generator) if seed is None else seed, is_given=seed is not None)
            self._order = own = order_for(dataset, batch_size or 1, mode, cursor, distributed)
        self._own_order = batch_sampler is None and (sampler is None or sampler is self._order)
        sampler = own if sampler is None and batch_sampler is None else sampler
        super().__init__(
            dataset,
            batch_size,
            sampler=sampler,
            batch_sampler=batch_sampler,
            collate_fn=collate_fn,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            generator=generator,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        if self._own_order and batch_size and isinstance(own, DecidedOrder):
            vars(self)["batch_sampler"] = OrderBatches(own, batch_size, drop_last)
        mend_lightning(Loader)
        self._in_order = vars(self).pop("in_order")  # See __getattr__.
        # Lightning rebuilds loaders from the attributes that are named like these parameters.
        self.num_workers = DefaultWorkers(default_threads(pipeline_of(dataset))) if num_workers is None else num_workers
        self.shuffle, self.seed, self.prefetch, self.pin_memory = shuffle, seed, prefetch, bool(pin_memory)
        self.device, self.decode, self.batch_transform, self.distributed = device, decode, batch_transform, distributed
        self.processes, self.prefetch_factor = processes, prefetch_factor
        self.errors, self.pad, self.window_mb = errors, pad, window_mb
        self._reported: set[str] = set()  # the damaged pictures that have been warned of
        self._damaged: dict[int, str] = {}  # what is wrong with each sample that errors="skip" has met
        self.multiprocessing_context = multiprocessing_context if self.num_workers else None
        vars(self)["persistent_workers"] = persistent_workers  # torch lets only its own __init__ set this.
        self._has_own_init, self._pool = worker_init_fn is not None, WorkerPool()
        self._target, self._cursor = cudas.resolve(device), self._order.cursor
        self._totals: timing.Tally = defaultdict(float)
        self._runner: Runner | None = None
        self._seen: Any = None  # a snapshot of the dataset, from when it was last looked at
        table, self._advises_blocks = self._look_at_dataset(), False
        if shuffle == "blocks" and self._order.blocks:
            self._order.blocks.warn_of_few_classes(own.batch_size)
        elif shuffle == "blocks":
            logging.getLogger("emnist_io").warning(
                'It is not known how this dataset is stored, so shuffle="blocks" shuffles it as a whole.'
            )
        elif shuffle and table:
            self._advises_blocks = not warn_of_chunks(table, decode) and table.lead.stored_bytes < LARGE_ROW
        if decode in ("device", "opencl"):
            self._current_runner()  # so that it fails here, if it cannot run

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # Accelerate replaces loaders by stock ones, and has no hook. But prepare() first asks for the one name,
            # and it and skip_first_batches() copy the other.
            if name == "_is_accelerate_prepared":
                self._refuse_rebuild(self._harm_of_splitting() or self._harm_of_stock_loader())
            if name == "in_order":
                self._refuse_rebuild(self._harm_of_stock_loader())
                return self._in_order
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _refuse_rebuild(self, harm: str) -> None:
        if harm:
            raise TypeError(
                f"Accelerate would replace this loader with one that {harm}. Leave the loader out of prepare(), and "
                "pass it device=accelerator.device: it splits shuffled data over the ranks by itself. To resume, use "
                "its load_state_dict."
            )

    def _harm_of_splitting(self) -> str:
        if self._own_order and self._order.num_replicas > 1:
            return "splits this rank's share a second time, and so loses samples"
        if self._own_order and self._order.shuffle and not self._cursor.seed_agreed and process_group()[1] > 1:
            return "may shuffle differently on each rank, and so lose samples"
        return ""

    def _harm_of_stock_loader(self) -> str:
        if self.errors == "skip":
            return "stops at a damaged picture"
        if self.pad is not None:
            return "does not pad"
        return "leaves out batch_transform" if self.batch_transform is not None else ""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runner": None, "_seen": None, "_pool": WorkerPool()}

    def _look_at_dataset(self) -> Table | None:
        """The dataset's table, if it has one. If the dataset has changed since the last look, the runner is dropped."""
        if (seen := (snapshot(self.dataset), id(self.collate_fn), self.pad, self._worker_options())) == self._seen:
            return self._table
        bare = pipeline_of(self.dataset, ignore_transforms=True)
        self._runner, self._pool, self._damaged = None, WorkerPool(), {}
        self._identity: dict[str, str] = {}
        self._table: Table | None = bare.table if bare else None
        if self._order.mode == "blocks":
            self._order.blocks = Blocks(self._table, self.window_mb) if self._table else None
        self._seen = seen
        return self._table

    def _worker_options(self) -> WorkerOptions:
        return WorkerOptions(
            self.num_workers,
            self.processes,
            self._can_fork and self.decode not in ("device", "opencl"),
            self._has_own_init,
            self.worker_init_fn,
            self.prefetch_factor,
            self.timeout,
            self.multiprocessing_context,
            self.persistent_workers,
        )

    def _backend(self, pipeline: Pipeline | None, transfer: Transfer) -> Backend | None:
        """``pipeline`` is None if Python must run for each sample."""
        if pipeline is None and self.decode in ("device", "opencl"):
            raise ValueError(f"decode={self.decode!r} needs our datasets, with no collate_fn.")
        return None if pipeline is None else with_kernel(pipeline, transfer, self.decode)

    def _make_runner(self, recipe: Recipe, transfer: Transfer) -> Runner:
        keeps_user_code = self._worker_options().keep_user_code
        if backend := self._backend(recipe.whole_batches(self.dataset), transfer):
            return batch_runner(backend, transfer, keeps_user_code)
        return recipe.sample_runner(self.dataset, transfer, keeps_user_code)

    def _recipe(self, has_plain_keys: bool = True) -> Recipe:
        pad = None if self.pad is None else float(self.pad)
        return Recipe(self.collate_fn, self.batch_sampler is not None, has_plain_keys, pad)

    def _current_runner(self) -> Runner:
        self._look_at_dataset()
        if self._runner is None:
            self._runner = self._make_runner(
                self._recipe(), transfer_to(self._target, self.pin_memory, self.num_workers)
            )
        return self._runner

    def _batches(self) -> Iterator[list[Any]]:
        if self.batch_sampler is None:
            return ([key] for key in self.sampler)
        return (list(batch) for batch in self.batch_sampler)

    def _sampled_tasks(self, runner: Runner, position: Position, drawn: Iterable[Any], rows: int) -> Iterator[Task]:
        checked: Any = functools.partial(as_indices, count=runner.pipeline.table.count) if runner.pipeline else list
        skip, seed = position.consumed, (self._cursor.seed, position.epoch, process_group()[0])
        is_told_other_epoch = position.sampler_epoch != position.epoch
        start = list(itertools.islice(drawn := iter(drawn), 1))
        tasks = sampled_tasks(itertools.chain(start, drawn), skip, rows, seed, checked)
        if (first := next(tasks, None)) is not None:
            if position.sampler_epoch is None and process_group()[1] == 1:  # A state must be the same on every rank.
                note_first_keys(position, start[0])
            yield from itertools.chain([first], tasks)
        elif skip and position.restored and position.restored.sampler_epoch is None and is_told_other_epoch:
            # Nothing was left. The sampler may have been told that the next epoch has begun, as Lightning does.
            self._cursor.roll_over(position)
            yield from self._sampled_tasks(runner, position, self._batches(), rows)

    def _execute(self, runner: Runner, recipe: Recipe, seed: int, tasks: Iterable[Task]) -> Results:
        """Runs the tasks on threads or in processes. ``seed`` is for worker processes that start now."""
        options, ahead, skips = self._worker_options(), self.prefetch_factor or self.prefetch, None
        if self.errors == "skip":  # Other ranks take a step whatever this one meets, so it must have a batch.
            has_peers = self._order.num_replicas > 1 if self._own_order else process_group()[1] > 1
            skips = Skips(self._order.count if has_peers else None, self._damaged)
        if options.use_processes(runner.runs_user_code):
            runner.warm_up()
            make_runner = functools.partial(runner_in_worker, recipe, skips)
            workers = self._pool.workers(options, self.dataset, make_runner, ahead)
            return workers.execute(tasks, seed, runner.transfer, self._totals)
        runner = Skipping(runner, self.dataset, skips) if skips else runner
        return execute(runner, tasks, self.batch_size or 1, options.count, ahead, self._totals, self.timeout)

    def _results(self, position: Position) -> Results:
        """The tasks of one pass, each with its batches."""
        runner, recipe = self._current_runner(), self._recipe()
        if not self._own_order:
            first = list(itertools.islice(drawn := self._batches(), 1))
            if runner.pipeline and not all(is_one_index(key) for batch in first for key in batch):
                recipe = self._recipe(has_plain_keys=False)
                runner = self._make_runner(recipe, runner.transfer)
        in_processes = self._worker_options().use_processes(runner.runs_user_code)
        is_run_by_batch = in_processes or (runner.waits_for_caller and self.errors == "skip")
        rows = 1 if is_run_by_batch else runner.task_rows
        table, windows = self._table, None
        if self._own_order:
            samples, steps, windows = self._order.share(position, self.drop_last)
            if runner.pipeline and len(samples):  # The kernels check no bounds.
                as_indices([self._order.count - 1], runner.pipeline.table.count)
            if table and self.shuffle:
                rows = rows_of_a_task(table, samples, windows, rows)
            seed = self._cursor.seed, position.epoch, self._order.rank
            tasks = tasks_of(samples, steps, rows, position.consumed, seed, dealt=windows is not None)
        else:
            tasks = self._sampled_tasks(runner, position, itertools.chain(first, drawn), rows)
        of_pass = derive_seed(self._cursor.seed, position.epoch, process_group()[0], position.consumed)
        run_tasks = functools.partial(self._execute, runner, recipe, of_pass)
        if table is None or not (runner.pipeline or self._own_order):
            return (yield from run_tasks(tasks))
        ahead, blocks = Ahead(table, self.window_mb, windows), self._order.blocks
        results = ahead.run(run_tasks, tasks, in_processes)
        with closing(results), more_room(blocks.decoded_bytes if blocks else 0):
            for result in results:
                if ahead.stays_slow and self._advises_blocks:
                    self._advises_blocks = False
                    warn_of_scattered_reads(ahead.stays_slow)
                yield result

    def _report(self, faults: list[str]) -> None:
        self._totals["skipped"] += len(faults)
        for fault in faults:
            if fault not in self._reported:
                self._reported.add(fault)
                warnings.warn(f"{fault} The sample is left out.", DataWarning, stacklevel=3)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        mend_lightning(Loader)  # It may have been imported after this loader was made.
        keep_interrupts()
        return self._one_pass()

    def _batch_transform(self) -> BatchTransform | None:
        if self.batch_transform is None:
            return None
        own_layout = self.collate_fn in (default_collate, default_convert)
        return BatchTransform(self.batch_transform, self.dataset, self._target, own_layout)

    def _one_pass(self) -> Iterator[Any]:
        # As a generator this starts at the first next(). Lightning calls set_epoch() after iter().
        is_random = self._order.shuffle or self.batch_transform is not None or self._current_runner().is_random
        if self._own_order and is_random:
            self._order.agree_with_ranks()
        started, totals, cursor = perf_counter(), self._totals, self._cursor
        position = cursor.start_pass(self._users_samplers().epoch)
        last = self._batch_transform()
        with closing(self._results(position)) as results:
            for task, batches in results:
                for number, (batch, size, consumed) in enumerate(zip(batches, task.sizes, task.positions, strict=True)):
                    if isinstance(batch, Thinned):
                        batch, size, faults = batch
                        self._report(faults)
                        if not size:
                            continue
                    totals["wait"] += perf_counter() - started
                    if last is not None:
                        began = perf_counter()
                        batch = last(batch, task, number)
                        totals["batch_transform"] += perf_counter() - began
                    cursor.advance(position, consumed)
                    totals["samples"] += size
                    yield batch
                    started = perf_counter()
        cursor.finish(position)

    def explain(self) -> str:
        """Say how each field is read, where each step runs, and why any part runs one sample at a time."""
        runner = self._current_runner()
        options = self._worker_options()
        has_upload = isinstance(runner.transfer, CudaTransfer) and not options.use_processes(runner.runs_user_code)
        lines = explaining.of_dataset(self.dataset, self._recipe(), runner, str(self._target) if has_upload else None)
        if self.batch_transform is not None:
            lines.append(f"batch_transform: whole batches, on {self._target}, on your own thread")
        return "\n".join(map(printable, [*lines, explaining.of_workers(options, runner)]))

    def __len__(self) -> int:
        return len(self._order.steps(0, self.drop_last).sizes) if self._own_order else super().__len__()

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next pass is. Without this call, each pass counts as the next epoch."""
        self._order.set_epoch(epoch)
        self._users_samplers().set_epoch(epoch)

    def _users_samplers(self) -> UsersSamplers:
        found = self.sampler, self.batch_sampler, getattr(self.batch_sampler, "sampler", None)
        return UsersSamplers(() if self._own_order else found)

    def _settings(self) -> dict[str, Any]:
        table = self._look_at_dataset()
        self._identity = self._identity or identity_of(self.dataset, table)
        return self._identity | {"shuffle": self._order.mode if self._own_order else "sampler"}

    def state_dict(self) -> dict[str, Any]:
        """The epoch and the number of samples delivered, as a dict of plain values that is the same on every rank."""
        settings = self._settings()
        if self._own_order and self._order.blocks:
            settings["version"] = STATE_VERSION
        return self._cursor.state(settings)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass deliver the samples that were left, whatever the batch size, threads and ranks are now.

        A state from other samples, another seed or another kind of shuffle raises ``ValueError``. So does a state
        from mid-epoch, if a sampler draws another order on each pass.
        """
        settings = self._settings()
        order = self._order.order_in(state) if self._own_order else None
        settings["shuffle"] = (order or {}).get("shuffle", settings["shuffle"])
        drop_last = getattr(self.batch_sampler, "drop_last", False)
        batch_size = getattr(self.batch_sampler, "batch_size", 1)
        if self._users_samplers().cannot_resume_at(state.get("consumed", 0), drop_last, batch_size):
            raise drawn_anew()
        self._cursor.restore(state, settings, self._order.count if self._own_order else None, order)
        self._users_samplers().set_epoch(state.get("sampler_epoch", state["epoch"]))

    def stats(self) -> dict[str, float]:
        """Totals since the loader was made: ``samples``, ``skipped``, ``decoded_bytes`` and times in seconds.

        ``wait_seconds`` is how long your loop waited for batches. The times of reading, decoding, transforming and
        copying are summed over all threads.
        """
        totals = self._totals
        stages = {f"{stage}_seconds": totals[stage] for stage in STAGES}
        stages["transform_seconds"] += totals["batch_transform"]
        return {
            "samples": int(totals["samples"]),
            "skipped": int(totals["skipped"]),
            "decoded_bytes": int(totals["decoded_bytes"]),
            "wait_seconds": totals["wait"] + totals["batch_transform"],
            "batch_transform_seconds": totals["batch_transform"],
            **stages,
        }


def traits_of(loader: Loader) -> Traits:
    runner = loader._current_runner()
    return traits_from(loader, loader._table, loader._worker_options().use_processes(runner.runs_user_code))
