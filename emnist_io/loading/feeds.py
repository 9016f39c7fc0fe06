"""The ways from a task's indices to its batches: on the host, through pinned memory, or on the GPU."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..base import timing
from ..base.errors import DataError, DataWarning
from ..codecs import gpu
from ..plans.plan import SHARED_BYTES, Reader
from ..storage.buffers import Buffers
from . import cuda as devices
from .kernel_decoding import ThroughOpenCL, all_in_order, check_blocks, launch_for

TASK_BYTES = 4 << 20  # of stored rows: enough to make the cost of a queue and a thread vanish
DECODES = ("auto", "host", "device", "opencl")


@dataclass(frozen=True)
class Task:
    """One or more batches, read together."""

    indices: Any  # an int64 array, or for a foreign dataset whatever its sampler yields
    sizes: list[int]
    key: tuple[int, ...] = ()  # seed, epoch and rank
    positions: Sequence[int] = ()  # samples of the epoch that are consumed after each batch


class Feed:
    """``produce`` runs on a loader thread and ``deliver`` on the caller's."""

    task_rows = 1
    row_bytes = 0  # as delivered
    shares_reads = False  # whether it can spread one large read over `threads`
    threads = 1

    def produce(self, task: Task) -> Any:
        raise NotImplementedError

    def deliver(self, task: Task, produced: Any) -> Iterable[Any]:
        return list(produced)


def _batches(
    images: np.ndarray | torch.Tensor, labels: np.ndarray | torch.Tensor | None, sizes: list[int]
) -> list[Any]:
    def pieces(whole: np.ndarray | torch.Tensor) -> Iterable[torch.Tensor]:
        if isinstance(whole, torch.Tensor):
            return whole.split(sizes)
        if sizes.count(sizes[0]) == len(sizes):
            return map(torch.from_numpy, whole.reshape(len(sizes), sizes[0], *whole.shape[1:]))
        return map(torch.from_numpy, np.split(whole, list(itertools.accumulate(sizes[:-1]))))

    if labels is None:
        return list(pieces(images))
    return list(map(list, zip(pieces(images), pieces(labels), strict=True)))


class ReaderFeed(Feed):
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        source = reader.source
        self.task_rows = max(1, min(TASK_BYTES // max(1, source.row_bytes), 1 << 14))
        self.row_bytes = source.row_bytes // source.dtype.itemsize * reader.dtype.itemsize

    def labels(self, indices: np.ndarray) -> np.ndarray | None:
        return None if self.reader.labels is None else self.reader.labels[indices]


class HostFeed(ReaderFeed):
    shares_reads = True

    def __init__(self, reader: Reader, pin: bool, device: torch.device, threads: int) -> None:
        super().__init__(reader)
        self._buffers = Buffers(3 * threads + 3), Buffers(3 * threads + 3)  # as stored, and as delivered
        self._pin, self._device = pin, device
        if reader.labels is not None and reader.dtype == reader.stored_dtype and not reader.stored.costly:
            self.task_rows *= 2  # A bare copy is so quick that a task's own cost would still show.

    def produce(self, task: Task) -> list[Any]:
        images: Any
        labels: Any
        images, labels = self.reader.images(task.indices, self.threads, self._buffers), self.labels(task.indices)
        if self._pin or self._device.type != "cpu":
            with timing.stage("copy"):
                images, labels = (None if x is None else moved(x, self._device, self._pin) for x in (images, labels))
        return _batches(images, labels, task.sizes)


def moved(batch: Any, device: torch.device, pin: bool) -> Any:
    """Every tensor in a nested batch, pinned or on the device."""
    if isinstance(batch, torch.Tensor | np.ndarray):
        tensor = torch.as_tensor(batch)
        tensor = tensor.pin_memory() if pin and tensor.device.type == "cpu" else tensor
        return tensor if device.type == "cpu" else tensor.to(device, non_blocking=pin)
    if isinstance(batch, dict):
        return {key: moved(value, device, pin) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        items = [moved(item, device, pin) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else items
    return batch


class StagedFeed(ReaderFeed):
    """Labels and stored rows cross in one copy. The cast happens on the device."""

    shares_reads = True

    def __init__(self, reader: Reader, staging: devices.Staging) -> None:
        super().__init__(reader)
        self.staging, self.cuda = staging, staging.cuda

    def typed(self, data: torch.Tensor) -> torch.Tensor:
        return data.view(self.reader.stored_dtype).view(-1, *self.reader.source.shape)

    def produce(self, task: Task) -> tuple[torch.Tensor, torch.Tensor | None, devices.Event]:
        source, labels = self.reader.source, self.labels(task.indices)
        start = 0 if labels is None else -(-labels.nbytes // 256) * 256

        def fill(buffer: np.ndarray) -> None:
            if labels is not None:
                buffer[: labels.nbytes].view(np.int64)[:] = labels
            self.reader.fill(task.indices, buffer[start:].view(source.dtype).reshape(-1, *source.shape), self.threads)

        data = self.staging.upload(start + len(task.indices) * source.row_bytes, fill)
        sent = None if labels is None else data[: labels.nbytes].view(torch.int64)
        return self.typed(data[start:]), sent, self.cuda.record()

    def deliver(self, task: Task, produced: Any) -> list[Any]:
        stored, labels, ready = produced
        self.cuda.hand_over(ready, [stored] if labels is None else [stored, labels])
        # Labels are often kept for a whole epoch. As a view they would keep the images' memory with them.
        return _batches(self.reader.cast(stored), None if labels is None else labels.clone(), task.sizes)


def _indices_fill(indices: np.ndarray) -> Callable[[np.ndarray], None]:
    return lambda buffer: np.copyto(buffer.view(np.int64), indices)


class ResidentFeed(StagedFeed):
    """The whole dataset is on the device, so only indices cross."""

    def __init__(self, reader: Reader, staging: devices.Staging) -> None:
        super().__init__(reader, staging)
        assert reader.resident is not None
        if self.cuda.device not in reader.resident:
            reader.resident[self.cuda.device] = self._upload_all()
        self._rows, self._labels = reader.resident[self.cuda.device]

    def _upload_all(self) -> tuple[torch.Tensor, torch.Tensor | None]:
        source, labels = self.reader.stored, self.reader.labels
        rows = torch.empty((source.count, source.row_bytes), dtype=torch.uint8, device=self.cuda.device)
        self.cuda.catch_up()  # The caller's stream may still be using that memory's last contents.
        for indices in source.slabs():

            def fill(buffer: np.ndarray, indices: np.ndarray = indices) -> None:
                source.read(indices, buffer.view(source.dtype).reshape(-1, *source.shape))

            self.staging.upload(len(indices) * source.row_bytes, fill, rows[indices[0] : indices[-1] + 1].view(-1))
        self.cuda.record().synchronize()
        return rows, None if labels is None else torch.from_numpy(labels).to(self.cuda.device)

    def produce(self, task: Task) -> Any:
        return self.staging.upload(task.indices.nbytes, _indices_fill(task.indices)), self.cuda.record()

    def deliver(self, task: Task, produced: Any) -> list[Any]:
        data, ready = produced
        self.cuda.hand_over(ready, [data])
        indices = data.view(torch.int64)
        images = self.reader.cast(self.typed(self._rows.index_select(0, indices).view(-1)))
        return _batches(images, None if self._labels is None else self._labels.index_select(0, indices), task.sizes)


class DecodingFeed(StagedFeed):
    """Compressed chunks cross, and one launch decodes all of a task's chunks on the side stream."""

    shares_reads = False

    def __init__(self, reader: Reader, staging: devices.Staging) -> None:
        super().__init__(reader, staging)
        self.task_rows = max(1, SHARED_BYTES // reader.source.row_bytes)  # A GPU needs thousands of blocks.

    def produce(self, task: Task) -> tuple[torch.Tensor, torch.Tensor | None, devices.Event]:
        chunks, rows = self.reader.stored.compressed_chunks(task.indices)
        launch, labels = launch_for(chunks), self.labels(task.indices)
        numbers = np.concatenate([launch.table.reshape(-1), rows, rows[:0] if labels is None else labels])

        def fill(buffer: np.ndarray) -> None:
            buffer[: numbers.nbytes].view(np.int64)[:] = numbers
            np.concatenate([chunk.data for chunk in chunks], out=buffer[numbers.nbytes :])

        sent = self.staging.upload(numbers.nbytes + launch.data_size, fill)
        table, where, sent_labels = (
            sent[: numbers.nbytes].view(torch.int64).tensor_split([launch.table.size, launch.table.size + len(rows)])
        )
        with timing.stage("decode"), self.cuda.side():
            out, scratch = (sent.new_empty(size) for size in (launch.out_size, launch.scratch_size))
            damaged = sent.new_empty(len(launch.table), dtype=torch.int32)
            self.cuda.decode(launch, [sent[numbers.nbytes :], table, out, scratch, damaged])
            self.cuda.record().synchronize()  # Only this thread waits. No batch leaves before its verdict.
            check_blocks(chunks, launch, damaged.cpu().numpy())
            if not all_in_order(rows, chunks):
                out = out.view(-1, self.reader.source.row_bytes).index_select(0, where).view(-1)
        return self.typed(out), None if labels is None else sent_labels, self.cuda.record()

    def check_against_host(self) -> None:
        first = np.zeros(1, np.int64)
        expected = self.reader.stored.take(first)
        stored, _, ready = self.produce(Task(first, [1]))
        ready.synchronize()
        if stored.reshape(-1).view(torch.uint8).cpu().numpy().tobytes() != expected.tobytes():
            raise gpu.KernelUnavailable("the GPU's result for the first chunk differs from the host's")


class SampleFeed(Feed):
    """One sample at a time, for transforms, ``collate_fn``, subclasses and other people's datasets."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], pin: bool, device: torch.device) -> None:
        self._dataset, self._collate, self._pin, self._device = dataset, collate, pin, device

    def produce(self, task: Task) -> list[Any]:
        keys = task.indices.tolist() if isinstance(task.indices, np.ndarray) else task.indices
        many = getattr(self._dataset, "__getitems__", None)
        samples = many(keys) if many else [self._dataset[key] for key in keys]
        with timing.stage("transform"):
            batch = self._collate(samples)
        with timing.stage("copy"):
            if self._pin:
                with devices.pinning_for(self._device):
                    batch = moved(batch, torch.device("cpu"), pin=True)
            return [batch]

    def deliver(self, task: Task, produced: Any) -> list[Any]:
        if self._device.type == "cpu":
            return list(produced)
        with timing.stage("copy"):
            return [moved(produced[0], self._device, self._pin)]


def require_packed(reader: Reader, decode: str) -> None:
    if not reader.stored.kernel_decodable:
        raise ValueError(
            f"decode={decode!r} needs HDF5 chunks of whole samples in LZ4 or bitshuffle-LZ4, stored upright. "
            f'This dataset is read as: {reader.stored.method}. Use decode="auto".'
        )


def choose_feed(reader: Reader, device: torch.device, decode: str, pin: bool, threads: int) -> Feed:
    cuda = devices.cuda_for(device)
    if decode == "device" and cuda is None:
        raise ValueError('decode="device" needs device="cuda". For other GPUs there is decode="opencl".')
    if decode in ("device", "opencl"):
        require_packed(reader, decode)
    if decode == "opencl":
        reader = replace(reader, source=ThroughOpenCL(reader.stored, gpu.opencl()), resident=None)
    if cuda is None:
        return HostFeed(reader, pin and devices.can_pin(), device, threads)
    staging = devices.Staging(cuda, threads + 2)
    # A chunk of many samples would be decoded again for each task that needs it, so those stay on the host.
    suits = reader.stored.kernel_decodable and reader.stored.chunk_starts() is None and reader.resident is None
    if reader.source.count and (decode == "device" or (decode == "auto" and suits)):
        feed = DecodingFeed(reader, staging)
        try:
            feed.check_against_host()
            return feed
        except (RuntimeError, DataError) as error:
            if decode == "device":
                raise
            if isinstance(error, DataError):
                reader.stored.take(np.zeros(1, np.int64))  # Raises if the fault is the file's, not the kernel's.
            warnings.warn(f"Decoding on the host instead of the GPU: {error}", DataWarning, stacklevel=3)
    return StagedFeed(reader, staging) if reader.resident is None else ResidentFeed(reader, staging)
