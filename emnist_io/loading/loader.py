"""The loader: a ``DataLoader`` in which only the way from indices to a batch is ours."""

import logging
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, default_collate, default_convert

from ..base.errors import DataWarning, check_choice
from ..base.interrupts import keep_interrupts
from ..base.resources import process_group
from ..datasets.adapters.queries import refuse_path
from ..datasets.pipeline import Pipeline
from ..table.cached import cached_rows
from . import arguments
from .backends.kernel_decoding import DECODES, with_kernel
from .batch_transforms import BatchTransform, check_for
from .collate import StockCollate, given_collate
from .device import cuda as cudas
from .device.transfer import Transfer
from .execution.executor import STAGES
from .execution.prefetch import LARGE_ROW
from .execution.runners import Backend, Recipe
from .execution.worker_options import WorkerOptions
from .explain import explanation
from .frameworks import mend_lightning, refuse_second_split
from .iterable import IterableIterator
from .iterator import Context, LoaderIterator, Pass
from .prepared import Options, Prepared
from .sampling import state as states
from .sampling.block_sizes import WINDOW_MB
from .sampling.chunks import warn_of_chunks
from .sampling.cursor import Cursor
from .sampling.passes import Samplers
from .sampling.sampler import Order, OrderBatches, order_for, sampler_for
from .traits import Traits, traits_from

T_co = TypeVar("T_co", covariant=True)


class Loader(DataLoader[T_co]):
    """A ``DataLoader`` that reads and transforms whole batches on threads, and can resume in mid-epoch.

    It takes every argument of torch's ``DataLoader``. With those alone it has the same sampler, gives the same order,
    and draws the same seeds from torch's generator. The arguments from ``seed`` on are its own.

    Args:
        dataset: Any dataset. These are read a whole batch at a time: ours, ``TensorDataset``, arrays, torchvision's
            ``ImageFolder``, MNIST and its kin, CIFAR, ``SVHN`` and ``STL10``, and any ``Subset``, ``ConcatDataset`` or
            ``StackDataset`` of those. Others are read one sample at a time.
        batch_size: The samples in a batch, on each rank. None delivers each of the dataset's items as it is.
        shuffle: True gives a permutation of all samples. "blocks" shuffles runs of neighboring samples, and then mixes
            the samples within a window of many runs. Use it for data that is larger than memory, or remote.
        sampler: As in torch. A custom one is asked for indices when ``DataLoader`` would ask it, so the loader reads
            ahead of it only with ``num_workers``.
        batch_sampler: As in torch, and as for ``sampler``.
        num_workers: As in torch, the number of processes for custom code. Without custom code no process is needed, and
            it is the number of threads. With 0, custom code runs on your own thread, and the loader picks its threads.
        collate_fn: As in torch. It makes Python run for each sample, which is much slower.
        pin_memory: Deliver batches in pinned host memory, if there is a GPU. With ``device`` it is not needed.
        drop_last: Leave out the samples that do not fill a batch, with ``distributed=True`` on every rank.
        timeout: Raise ``RuntimeError`` if a worker takes more seconds than this to deliver.
        worker_init_fn: As in torch, it is called in each worker process.
        multiprocessing_context: As in torch.
        generator: As in torch, the shuffle and each epoch's base seed are drawn from it.
        prefetch_factor: torch's name for ``prefetch``.
        persistent_workers: Keep the worker processes from one epoch to the next.
        pin_memory_device: It has no effect, as in torch.
        in_order: It has no effect on a map-style dataset. Its batches come in order, because a resume depends on that.
        seed: Makes the order and the transforms' random numbers a function of this and the epoch. torch's generator is
            then left alone.
        prefetch: How many tasks each worker reads ahead. A task is one batch, or several small ones.
        processes: Where custom code runs. By default that is where ``DataLoader`` runs it. True asks for processes even
            without ``num_workers``. False asks for threads, on which your code must be thread-safe.
        device: Deliver the batches on this device. To a CUDA GPU they cross through pinned memory, on a side stream.
        decode: Where LZ4 and bitshuffle-LZ4 chunks of HDF5 are decoded: "auto", "host", "device" or "opencl".
        batch_transform: Called on each batch's images, or on each of its ``Views``, on the device and on your own
            thread. If it has a parameter named ``generator``, it gets a ``torch.Generator`` that depends on the seed,
            the epoch and the position.
        distributed: True gives each rank of a process group its own share of the data, in the order of ``seed``, which
            is 0 by default. False gives each rank all of it. In a process group, a loader that shuffles needs one of
            the two. It has no effect on a ``sampler`` or a ``batch_sampler`` that you pass.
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
        shuffle: bool | str | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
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
        refuse_path(dataset)
        check_choice("shuffle", shuffle or False, (False, True, "blocks"))
        check_choice("decode", decode, DECODES)
        check_choice("errors", errors, ("raise", "skip"))
        check_choice("distributed", distributed, (None, True, False))
        check_choice("processes", processes, (None, True, False))
        arguments.check_counts(1, batch_size=batch_size, prefetch=prefetch or 0, prefetch_factor=prefetch_factor)
        arguments.check_counts(0, num_workers=num_workers)
        arguments.check_window(window_mb)
        collate_fn = given_collate(collate_fn)
        collates = collate_fn in (None, default_collate)
        if pad is not None:
            arguments.check_pad(pad, makes_batches=collates and (batch_size is not None or batch_sampler is not None))
        if batch_transform is not None:
            check_for(dataset, batch_transform, own_layout=collates)
        batch_size = None if batch_size is None else operator.index(batch_size)
        seed = None if seed is None else operator.index(seed)

        own_sampler = None
        has_sampler = sampler is not None or batch_sampler is not None
        if isinstance(dataset, IterableDataset):
            arguments.check_iterable(distributed, errors)
        elif not has_sampler:
            own_sampler = sampler_for(dataset, batch_size or 1, shuffle, seed, distributed, generator)
        super().__init__(
            dataset,
            batch_size,
            shuffle if own_sampler is None else None,  # type: ignore[arg-type]
            sampler if own_sampler is None else own_sampler,
            batch_sampler,
            num_workers or 0,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch if num_workers and prefetch_factor is None else prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        if isinstance(own_sampler, Order):
            self._use_order(own_sampler)

        # Lightning and Ignite rebuild a loader from its public attributes, so each is named like its parameter.
        self.seed = seed
        self.prefetch = prefetch
        self.processes = processes
        self.device = device
        self.decode = decode
        self.batch_transform = batch_transform
        self.distributed = distributed
        self.errors = errors
        self.pad = pad
        self.window_mb = window_mb
        self._needs_distributed = bool(shuffle) and distributed is None and not isinstance(dataset, IterableDataset)
        self._has_own_init = worker_init_fn is not None
        self._target = cudas.resolve(device)
        self._sampler_cursor = Cursor(seed, is_seed_given=seed is not None)  # Our own sampler has its own.
        self._context = Context()
        if pad is not None or batch_transform is not None:
            self.collate_fn = self._stock_collate()
        mend_lightning(Loader)
        self._look_at_dataset(shuffle)

    def _use_order(self, order: Order) -> None:
        vars(self)["sampler"] = order  # torch lets only its own __init__ set these.
        if self.batch_sampler is not None:
            batch_sampler: Any = self.batch_sampler
            vars(self)["batch_sampler"] = OrderBatches(order, batch_sampler.batch_size, batch_sampler.drop_last)

    def _stock_collate(self) -> StockCollate:
        make_batch_transform = self._batch_transform_on(torch.device("cpu"))
        padding = self._options().recipe.collate_for(self.dataset)
        return StockCollate(self.collate_fn, padding, make_batch_transform and make_batch_transform())

    def _look_at_dataset(self, shuffle: bool | str | None) -> None:
        """Raises or warns now of what would go wrong later."""
        prepared = self._prepared()
        table = prepared.table
        order = self._samplers().own_order
        if order and order.blocks:
            order.blocks.warn_of_few_classes(order.batch_size)
        elif shuffle == "blocks":
            logging.getLogger("emnist_io").warning(
                'It is not known how this dataset is stored, so shuffle="blocks" shuffles it as a whole.'
            )
        elif shuffle and table:
            self._context.advises_blocks = (
                not warn_of_chunks(table, self.decode) and table.lead.stored_bytes < LARGE_ROW
            )
        if self.decode in ("device", "opencl"):
            _ = prepared.backend

    def check_worker_number_rationality(self) -> None:
        """Threads need no such warning. torch gives it when processes are started."""

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate asks for this before it rebuilds a loader, and has no other hook."""
        refuse_second_split(self._samplers().own_order)
        return False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterator": None}

    @staticmethod
    def _backend(pipeline: Pipeline | None, transfer: Transfer, decode: str, threads: int) -> Backend | None:
        if pipeline is None and decode in ("device", "opencl"):
            raise ValueError(f"decode={decode!r} needs our datasets, with no collate_fn.")
        return None if pipeline is None else with_kernel(pipeline, transfer, decode)

    def _options(self) -> Options:
        pad = None if self.pad is None else float(self.pad)
        recipe = Recipe(given_collate(self.collate_fn), is_batched=self.batch_sampler is not None, pad=pad)
        workers = WorkerOptions(
            operator.index(self.num_workers),
            self.processes,
            self._can_fork and self.decode not in ("device", "opencl"),
            self._has_own_init,
            self.worker_init_fn,
            operator.index(self.prefetch_factor or self.prefetch),
            self.timeout,
            self.multiprocessing_context,
            self.persistent_workers,
        )
        skips = self.errors == "skip"
        return Options(
            recipe, workers, self._target, self.pin_memory, self.decode, self._backend, skips, self.window_mb
        )

    def _samplers(self) -> Samplers:
        is_batched = self.batch_sampler is not None
        return Samplers(self.batch_sampler if is_batched else self.sampler, is_batched, self.dataset)

    def _cursor(self) -> Cursor:
        order = self._samplers().own_order
        return order.cursor if order else self._sampler_cursor

    def _prepared(self) -> Prepared:
        prepared = self._context.prepare(self.dataset, self._options())
        if order := self._samplers().own_order:
            order.use_table(prepared.table, self.window_mb)
        return prepared

    def _batch_transform_on(self, device: torch.device) -> Callable[[], BatchTransform] | None:
        if self.batch_transform is None:
            return None
        own_layout = given_collate(self.collate_fn) in (default_collate, default_convert)
        return partial(BatchTransform, self.batch_transform, self.dataset, device, own_layout)

    def _next_pass(self) -> Pass:
        samplers = self._samplers()
        needs_distributed = self._needs_distributed and any(each is self.sampler for each in samplers.nested)
        make_batch_transform = self._batch_transform_on(self._target)
        return Pass(samplers, self._cursor(), self.generator, self._options(), make_batch_transform, needs_distributed)

    def _get_iterator(self) -> Any:
        return IterableIterator(self) if isinstance(self.dataset, IterableDataset) else LoaderIterator(self)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if torch.compiler.is_compiling():
            return torch.compiler.disable(Loader.__iter__)(self)
        mend_lightning(Loader)  # It may have been imported after this loader was made.
        keep_interrupts()
        return super().__iter__()

    def explain(self) -> str:
        """Say how each field is read, where each step runs, and why any part runs one sample at a time."""
        return explanation(self._prepared(), self._samplers().is_custom, self.batch_transform is not None)

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next pass is, also to a sampler that has ``set_epoch``.

        Without this call, each pass counts as the next epoch. torch's shuffle does not depend on the epoch.
        """
        self._cursor().set_epoch(epoch)
        self._samplers().set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The epoch, the number of samples delivered, and the state of each generator that the sampler draws from."""
        identity = self._prepared().identity
        return states.state_of(self._samplers(), self._cursor(), identity)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass deliver the samples that were left, whatever the batch size and the workers are now.

        Each generator that the sampler draws from is set to its saved state. With ``shuffle=True`` alone, that is
        torch's global one. A state from other samples, another seed or another kind of shuffle raises ``ValueError``.
        """
        states.check_layout(state)
        identity = self._prepared().identity
        samplers = self._samplers()
        if isinstance(self.dataset, IterableDataset) and state["consumed"]:
            warnings.warn("An IterableDataset cannot resume, so its epoch starts again.", DataWarning, stacklevel=2)
            state = state | {"consumed": 0}
        if order := samplers.own_order:
            states.restore_order(state, order, identity)
        elif states.is_of_own_order(state) and (order := self._order_like(samplers)):
            states.restore_order(state, order, identity)
            self._use_order(order)
        else:
            states.restore_sampler(state, samplers, self._sampler_cursor, identity)
        self._context.restored_order = self._samplers() if order else None

    def _order_like(self, samplers: Samplers) -> Order | None:
        """Our sampler in the place of torch's, to go on from a state that was saved with ours."""
        if samplers.shuffle == "sampler":
            return None
        ranks = samplers.inner.num_replicas if isinstance(samplers.inner, DistributedSampler) else 1
        if ranks not in (1, process_group()[1]):
            return None
        cursor = self._sampler_cursor
        return order_for(self.dataset, self.batch_size or 1, samplers.shuffle, cursor, distributed=ranks > 1)

    def stats(self) -> dict[str, float]:
        """Totals since the loader was made: ``samples``, ``skipped``, ``decoded_bytes`` and times in seconds.

        ``wait_seconds`` is how long your loop waited for batches. The times of reading, decoding, transforming and
        copying are summed over all threads.

        ``cached_samples`` and ``cached_bytes`` say what the dataset's cache holds now.
        """
        totals = self._context.totals
        stages = {f"{stage}_seconds": totals[stage] for stage in STAGES}
        stages["transform_seconds"] += totals["batch_transform"]
        table = self._context.prepared and self._context.prepared.table_in_use
        return {
            "samples": int(totals["samples"]),
            "skipped": int(totals["skipped"]),
            "decoded_bytes": int(totals["decoded_bytes"]),
            "cached_samples": cached_rows(table.lead) if table else 0,
            "cached_bytes": sum(cache.nbytes for cache in table.caches()) if table else 0,
            "wait_seconds": totals["wait"] + totals["batch_transform"],
            "batch_transform_seconds": totals["batch_transform"],
            **stages,
        }


def traits_of(loader: Loader[Any]) -> Traits:
    return traits_from(loader._prepared(), loader._samplers().shuffle)
