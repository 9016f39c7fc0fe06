"""``Loader``, a ``DataLoader`` that keeps torch's samplers and replaces only the path from indices to a batch.

It overrides the private ``DataLoader._get_iterator``, and its iterators have the ``_reset`` that torch calls. There is
no fallback for either, so tests pin both.
"""

import logging
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, default_collate, default_convert

from ..base.errors import DataWarning, check_choice
from ..base.interrupts import keep_interrupts
from ..base.resources import process_group
from ..datasets.adapters.queries import refuse_path
from ..datasets.pipeline import Pipeline
from ..table.cached import cached_rows
from . import arguments
from .backends.kernel_decoding import DECODES, with_kernel
from .batch_transforms import BatchTransform, check_for_dataset
from .collate import StockCollate, given_collate
from .device import cuda as cudas
from .device.transfer import Transfer
from .execution.executor import STAGES
from .execution.prefetch import LARGE_ROW
from .execution.runners import Backend, CollateOptions
from .execution.worker_options import WorkerOptions
from .explain import explanation
from .frameworks import patch_lightning, refuse_second_split
from .iterable import IterableIterator
from .iterator import Context, LoaderIterator, PassConfig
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
    """A drop-in ``DataLoader`` that reads and transforms whole batches on threads, and can resume mid-epoch.

    It accepts every argument of ``torch.utils.data.DataLoader``. Given only those, it uses the same sampler, yields the
    same order, and draws the same seeds from torch's RNG. The arguments from ``seed`` onward are additions.

    Args:
        dataset: The dataset to load from. These are read a whole batch at a time: emnist-io's datasets, arrays,
            ``TensorDataset``, torchvision's ``ImageFolder``, MNIST and its variants, CIFAR, ``SVHN`` and ``STL10``, and
            any ``Subset``, ``ConcatDataset`` or ``StackDataset`` of them. Any other is read one sample at a time.
        batch_size: The number of samples per batch, on each rank. None disables batching, and yields each item of the
            dataset as it is.
        shuffle: True shuffles the whole dataset. "blocks" shuffles runs of adjacent samples, and then mixes the samples
            within a window of many runs. Use "blocks" for data that is remote or larger than memory.
        sampler: As in ``DataLoader``. A custom sampler is asked for indices exactly when ``DataLoader`` would ask it,
            so its batches are prefetched only if ``num_workers`` is set.
        batch_sampler: As in ``DataLoader``. The note on custom samplers applies here too.
        num_workers: The number of worker processes for custom code (a ``__getitem__``, transform or ``collate_fn`` that
            you wrote), as in ``DataLoader``. Without custom code no process is needed, and this is the number of
            threads. With 0, custom code runs on the calling thread, and the loader chooses its number of threads.
        collate_fn: As in ``DataLoader``. It makes Python code run for every sample, which is much slower.
        pin_memory: Return batches in pinned host memory, if there is a GPU. It is not needed with ``device``.
        drop_last: Drop the last samples if they do not fill a batch. With ``distributed=True``, they must fill a batch
            on every rank.
        timeout: If positive, raise ``RuntimeError`` when a worker takes more than this many seconds to deliver.
        worker_init_fn: Called in each worker process, as in ``DataLoader``.
        multiprocessing_context: As in ``DataLoader``.
        generator: The RNG for the shuffle and for each epoch's base seed, as in ``DataLoader``.
        prefetch_factor: ``DataLoader``'s name for ``prefetch``.
        persistent_workers: Keep the worker processes alive between epochs.
        pin_memory_device: Has no effect, as in ``DataLoader``.
        in_order: Has no effect on a map-style dataset. Its batches always come in order, because resuming needs that.
        seed: Makes loading reproducible: the order and the transforms' random parameters then depend only on this seed
            and the epoch. torch's RNG is left untouched.
        prefetch: The number of tasks that each worker loads in advance. A task is one batch, or several small ones.
        processes: Where custom code runs. None runs it where ``DataLoader`` would. True uses worker processes even
            without ``num_workers``. False uses threads, so the code must be thread-safe.
        device: The device to return batches on. Copies to a CUDA GPU go through pinned memory, on a side stream.
        decode: Where LZ4 and bitshuffle-LZ4 chunks of HDF5 files are decoded: "auto", "host", "device" or "opencl".
        batch_transform: A function that is applied to the images of each batch, or to each of its ``Views``. It runs on
            the device, from the calling thread. If it has a parameter named ``generator``, it is passed a
            ``torch.Generator`` that depends on the seed, the epoch and the position in the epoch.
        distributed: How to divide the data in a process group (DDP). True gives each rank its own shard, in an order
            fixed by ``seed``, which then defaults to 0. False gives every rank the whole dataset. In a process group, a
            loader that shuffles must choose one. True cannot split a ``sampler`` or a ``batch_sampler``.
        errors: "raise" raises an error for an image that cannot be decoded. "skip" drops that sample, so its batch is
            smaller. The loader then warns once per corrupt image, and counts the skipped samples in ``stats()``.
        pad: Pad each image with this value, on the right and at the bottom, to the largest size in its batch. Padding
            comes after the transform, and masks are padded with 0. The field "__size__" holds each image's height and
            width before padding.
        window_mb: The memory, in megabytes, for prefetching samples from a cold disk or a URL. With
            ``shuffle="blocks"``, samples are mixed within one half of it while the next ones load into the other half.
    """

    _can_fork = True

    def __init__(
        self,
        dataset: Dataset[T_co] | Any,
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
        has_default_collate = collate_fn in (None, default_collate)
        if pad is not None:
            is_batched = batch_size is not None or batch_sampler is not None
            arguments.check_pad(pad, makes_batches=has_default_collate and is_batched)
        if batch_transform is not None:
            check_for_dataset(dataset, batch_transform, has_default_collate)
        if batch_size is not None:
            batch_size = operator.index(batch_size)
        if seed is not None:
            seed = operator.index(seed)
        if num_workers and prefetch_factor is None:
            prefetch_factor = prefetch

        default_sampler = None
        has_sampler = sampler is not None or batch_sampler is not None
        if isinstance(dataset, IterableDataset):
            arguments.check_iterable(distributed, errors)
        elif not has_sampler:
            default_sampler = sampler_for(dataset, batch_size or 1, shuffle, seed, distributed, generator)
        torch_shuffle = shuffle
        if default_sampler is not None:
            sampler = default_sampler
            torch_shuffle = None  # DataLoader refuses shuffle= together with a sampler.
        super().__init__(
            dataset,
            batch_size,
            torch_shuffle,  # type: ignore[arg-type]
            sampler,
            batch_sampler,
            num_workers or 0,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        if isinstance(default_sampler, Order):
            self._use_order(default_sampler)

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
        self._sampler_cursor = Cursor(seed, is_seed_given=seed is not None)  # Unused with an Order, which has one.
        self._context = Context()
        if pad is not None or batch_transform is not None:
            self.collate_fn = self._stock_collate()
        patch_lightning(Loader)
        self._check_dataset(shuffle)

    def _use_order(self, order: Order) -> None:
        vars(self)["sampler"] = order  # torch lets only its own __init__ set these.
        if self.batch_sampler is not None:
            batch_sampler: Any = self.batch_sampler
            vars(self)["batch_sampler"] = OrderBatches(order, batch_sampler.batch_size, batch_sampler.drop_last)

    def _stock_collate(self) -> StockCollate:
        """Return a ``collate_fn`` with which a stock ``DataLoader`` applies ``pad`` and ``batch_transform`` too."""
        make_batch_transform = self._batch_transform_on(torch.device("cpu"))
        padding = self._options().collate_options.collate_for(self.dataset)
        batch_transform = make_batch_transform() if make_batch_transform else None
        return StockCollate(self.collate_fn, padding, batch_transform)

    def _check_dataset(self, shuffle: bool | str | None) -> None:
        """Raise or warn now about what would otherwise go wrong during an epoch."""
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
            has_warned = warn_of_chunks(table, self.decode)
            self._context.advises_blocks = not has_warned and table.lead.stored_bytes < LARGE_ROW
        if self.decode in ("device", "opencl"):
            _ = prepared.backend  # Building it raises if the kernel cannot be used.

    def check_worker_number_rationality(self) -> None:
        """Skip torch's warning about too many workers. Threads need none, and torch gives it when processes start."""

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Raise if Accelerate would lose samples by sharding this loader, and otherwise return False.

        Accelerate has no hook for a loader, but it reads this attribute before it rebuilds one. Tests pin that.
        """
        refuse_second_split(self._samplers().own_order)
        return False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterator": None}

    @staticmethod
    def _backend(pipeline: Pipeline | None, transfer: Transfer, decode: str, threads: int) -> Backend | None:
        if pipeline is not None:
            return with_kernel(pipeline, transfer, decode)
        if decode in ("device", "opencl"):
            raise ValueError(f"decode={decode!r} needs our datasets, with no collate_fn.")
        return None

    def _options(self) -> Options:
        """Return the current options. Users and frameworks may change the attributes between epochs."""
        pad = None if self.pad is None else float(self.pad)
        collate_options = CollateOptions(
            given_collate(self.collate_fn), is_batched=self.batch_sampler is not None, pad=pad
        )
        workers = WorkerOptions(
            num_workers=operator.index(self.num_workers),
            processes=self.processes,
            can_fork=self._can_fork and self.decode not in ("device", "opencl"),
            has_custom_init=self._has_own_init,
            worker_init_fn=self.worker_init_fn,
            prefetch=operator.index(self.prefetch_factor or self.prefetch),
            timeout=self.timeout,
            multiprocessing_context=self.multiprocessing_context,
            persistent_workers=self.persistent_workers,
        )
        return Options(
            collate_options=collate_options,
            workers=workers,
            device=self._target,
            pin_memory=self.pin_memory,
            decode=self.decode,
            make_backend=self._backend,
            skips_errors=self.errors == "skip",
            window_mb=self.window_mb,
        )

    def _samplers(self) -> Samplers:
        if self.batch_sampler is None:
            return Samplers(self.sampler, is_batched=False, dataset=self.dataset)
        return Samplers(self.batch_sampler, is_batched=True, dataset=self.dataset)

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
        has_default_collate = given_collate(self.collate_fn) in (default_collate, default_convert)
        return partial(BatchTransform, self.batch_transform, self.dataset, device, has_default_collate)

    def _ddp_problem(self, samplers: Samplers) -> str | None:
        """Return why these arguments would not split the data as the script expects, if there were several ranks."""
        if self._needs_distributed and any(sampler is self.sampler for sampler in samplers.nested):
            return (
                "In a process group, shuffling needs distributed=. Pass distributed=True to give each rank its share "
                "of the dataset, or distributed=False if this rank is to get all of it, as from DataLoader."
            )
        if self.distributed and samplers.ignores_ranks:
            return (
                f"distributed=True cannot split a {type(samplers.inner).__name__}. Put its indices in a Subset and "
                "pass shuffle=True, or leave out distributed= if each rank's sampler has its own share."
            )
        return None

    def _pass_config(self) -> PassConfig:
        samplers = self._samplers()
        make_batch_transform = self._batch_transform_on(self._target)
        return PassConfig(
            samplers, self._cursor(), self.generator, self._options(), make_batch_transform, self._ddp_problem(samplers)
        )

    def _get_iterator(self) -> Any:
        return IterableIterator(self) if isinstance(self.dataset, IterableDataset) else LoaderIterator(self)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if torch.compiler.is_compiling():
            return torch.compiler.disable(Loader.__iter__)(self)
        patch_lightning(Loader)  # It may have been imported after this loader was made.
        keep_interrupts()
        return super().__iter__()

    def explain(self) -> str:
        """Return a report of how each field is read, where each transform runs, and why anything runs per sample."""
        return explanation(self._prepared(), self._samplers().is_custom, self.batch_transform is not None)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next iteration, on the loader and on any sampler that has ``set_epoch``.

        Without this call, each iteration over the loader counts as the next epoch. torch's own shuffle does not depend
        on the epoch.
        """
        self._cursor().set_epoch(epoch)
        self._samplers().set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the state for resuming: the epoch, the number of samples delivered, and the sampler's RNG states."""
        identity = self._prepared().identity
        return states.state_of(self._samplers(), self._cursor(), identity)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from ``state``, so that the next iteration yields the rest of the saved epoch.

        The batch size and the number of workers may differ from the saved run's. Each RNG that the sampler uses is set
        to its saved state. With ``shuffle=True`` alone, that is torch's global RNG. A state that was saved with other
        samples, another seed or another kind of shuffle raises ``ValueError``.
        """
        states.check_layout(state)
        identity = self._prepared().identity
        samplers = self._samplers()
        if isinstance(self.dataset, IterableDataset) and state["consumed"]:
            warnings.warn("An IterableDataset cannot resume, so its epoch starts again.", DataWarning, stacklevel=2)
            state = state | {"consumed": 0}
        order = samplers.own_order
        if order:
            states.restore_order(state, order, identity)
        elif states.is_of_own_order(state) and (order := self._order_like(samplers)):
            states.restore_order(state, order, identity)
            self._use_order(order)
        else:
            states.restore_sampler(state, samplers, self._sampler_cursor, identity)
        self._context.restored_order = self._samplers() if order else None

    def _order_like(self, samplers: Samplers) -> Order | None:
        """Return an ``Order`` to replace torch's sampler, so that a state saved with an ``Order`` can be resumed."""
        if samplers.shuffle == "sampler":
            return None
        ranks = 1
        if isinstance(samplers.inner, DistributedSampler):
            ranks = samplers.inner.num_replicas
        if ranks not in (1, process_group()[1]):
            return None
        cursor = self._sampler_cursor
        return order_for(self.dataset, self.batch_size or 1, samplers.shuffle, cursor, distributed=ranks > 1)

    def stats(self) -> dict[str, float]:
        """Return totals since the loader was created: ``samples``, ``skipped``, ``decoded_bytes`` and times in seconds.

        ``wait_seconds`` is how long your loop waited for batches. The times for reading, decoding, transforming and
        copying are summed over all threads.

        ``cached_samples`` and ``cached_bytes`` are the current contents of the dataset's cache.
        """
        totals = self._context.totals
        stages = {f"{stage}_seconds": totals[stage] for stage in STAGES}
        stages["transform_seconds"] += totals["batch_transform"]
        prepared = self._context.prepared
        table = prepared.table_in_use if prepared else None
        cached_samples = 0
        cached_bytes = 0
        if table:
            cached_samples = cached_rows(table.lead)
            cached_bytes = sum(cache.nbytes for cache in table.caches())
        return {
            "samples": int(totals["samples"]),
            "skipped": int(totals["skipped"]),
            "decoded_bytes": int(totals["decoded_bytes"]),
            "cached_samples": cached_samples,
            "cached_bytes": cached_bytes,
            "wait_seconds": totals["wait"] + totals["batch_transform"],
            "batch_transform_seconds": totals["batch_transform"],
            **stages,
        }


def traits_of(loader: Loader[Any]) -> Traits:
    """Return the facts about ``loader`` that the profiler bases its advice on."""
    return traits_from(loader._prepared(), loader._samplers().shuffle)
