"""The host code for decoding LZ4 chunks with the GPU kernel, through CUDA or OpenCL."""

import functools
import warnings
from dataclasses import replace

import numpy as np
import torch

from ...base import timing
from ...base.errors import DataError, DataWarning, data_error
from ...codecs import gpu
from ...datasets.pipeline import Pipeline
from ...datasets.read_step import Load, MakeLoad
from ...storage.buffers import as_bytes
from ...table.column import LARGE_READ_BYTES, Column, CompressedChunk, Wrapper
from ...table.field import torch_dtype
from ...table.table import Table
from ...transforms.engine.step import run
from ..device.cuda import Cuda
from ..device.transfer import CudaTransfer, Transfer
from ..execution.runners import Backend

DECODES = ("auto", "host", "device", "opencl")
_SMALLEST_CHUNK = 1 << 17  # bytes. Python runs for each chunk, and for a smaller one takes longer than decoding it.
_LARGEST_BLOCK = 1 << 16  # bytes. One GPU thread walks a block, and plain LZ4 makes a whole frame one block.


def _launch_for(chunks: list[CompressedChunk]) -> gpu.Launch:
    element_sizes = {chunk.element for chunk in chunks} - {0}
    if len(element_sizes) > 1:
        raise data_error(
            chunks[-1].path, None, 'is shuffled by another element size than other files. Use decode="host".'
        )
    tables = [chunk.table for chunk in chunks]
    sizes = [len(chunk.data) for chunk in chunks]
    return gpu.Launch.of(tables, sizes, max(element_sizes, default=0))


def _check_blocks(chunks: list[CompressedChunk], launch: gpu.Launch, corrupt: np.ndarray) -> None:
    if corrupt.any():
        chunk = chunks[launch.chunk_of[np.flatnonzero(corrupt)[0]]]
        raise data_error(
            chunk.path, chunk.place, "the chunk is corrupt: a block is not valid LZ4. Copy the file again."
        )
    timing.count("decoded_bytes", launch.out_size)


def _all_in_order(rows: np.ndarray, chunks: list[CompressedChunk]) -> bool:
    """Return whether ``rows`` are all the rows of ``chunks``, in stored order."""
    return len(rows) == sum(chunk.rows for chunk in chunks) and bool((np.diff(rows) == 1).all())


class ThroughOpenCL(Wrapper):
    """A column whose chunks the kernel decodes through OpenCL, into host memory."""

    def __init__(self, inner: Column, runner: gpu.OpenCL) -> None:
        super().__init__(inner)
        self._runner = runner
        self.method = f"decoded by OpenCL on {runner.device.name}"

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        chunks, rows = self.inner.compressed_chunks(indices)
        launch = _launch_for(chunks)
        with timing.stage("decode"):
            is_in_order = _all_in_order(rows, chunks)
            if is_in_order:
                decoded = as_bytes(out)
            else:
                decoded = np.empty(launch.out_size, np.uint8)
            corrupt = self._runner.run(launch, np.concatenate([chunk.data for chunk in chunks]), decoded)
            _check_blocks(chunks, launch, corrupt)
            if not is_in_order:
                out[:] = decoded.view(self.dtype).reshape(-1, *self.shape)[rows]


def _compressed(column: Column, cuda: Cuda, indices: np.ndarray, threads: int = 0) -> Load:
    """Return a ``Load`` that uploads the chunks still compressed, and decodes them all in one launch."""
    chunks, rows = column.compressed_chunks(indices)
    launch = _launch_for(chunks)
    numbers = np.concatenate([launch.table.reshape(-1), rows])

    def decode(sent: torch.Tensor) -> torch.Tensor:
        table, device_rows = sent[: numbers.nbytes].view(torch.int64).split([launch.table.size, len(rows)])
        with timing.stage("decode"):
            with cuda.decoding():
                out = sent.new_empty(launch.out_size)
                scratch = sent.new_empty(launch.scratch_size)
                corrupt = sent.new_empty(len(launch.table), dtype=torch.int32)
                cuda.decode(launch, [sent[numbers.nbytes :], table, out, scratch, corrupt])
            # The kernel has ended, so a corrupt chunk raises before its batch is delivered.
            with cuda.side():
                _check_blocks(chunks, launch, corrupt.cpu().numpy())
            if not _all_in_order(rows, chunks):
                with cuda.decoding():
                    all_rows = out
                    out = all_rows.view(-1, column.row_bytes).index_select(0, device_rows).view(-1)
                del all_rows  # Only now may its own stream use that memory again.
        return out.view(torch_dtype(column.dtype)).view(-1, *column.shape)

    pieces = [as_bytes(numbers), *(chunk.data for chunk in chunks)]
    size = numbers.nbytes + launch.data_size
    return Load((size,), np.dtype(np.uint8), lambda out: np.concatenate(pieces, out=out), decode)


def _agrees_with_host(column: Column, transfer: CudaTransfer, required: bool) -> bool:
    """Return whether the kernel runs and decodes the first row as the host does. If not, warn, or raise if required."""
    first = np.zeros(1, np.int64)
    expected = column.take(first)  # A corrupt file raises here, and so is not blamed on the kernel.
    try:
        (decoded,) = run(transfer.upload, [_compressed(column, transfer.cuda, first)])
        if decoded.reshape(-1).view(torch.uint8).cpu().numpy().tobytes() != expected.tobytes():
            raise gpu.KernelUnavailable("the GPU's result for the first chunk differs from the host's")
    except (RuntimeError, DataError) as error:
        if required:
            raise
        warnings.warn(f"Decoding on the host instead of the GPU: {error}", DataWarning, stacklevel=3)
        return False
    return True


def _kernel_is_faster(column: Column) -> bool:
    """Return whether the kernel can be faster than the host, judging by the first chunk."""
    # The host decodes cached rows only once. A chunk of many samples would be decoded again for each task.
    if column.in_memory or column.chunk_starts() is not None or column.row_bytes < _SMALLEST_CHUNK:
        return False
    (chunk,), _ = column.uncached.compressed_chunks(np.zeros(1, np.int64))
    return bool(chunk.table[:, 3].max() <= _LARGEST_BLOCK)


def _check_decode(decode: str, table: Table, transfer: Transfer, has_decodable_columns: bool) -> None:
    """Raise if ``decode`` demands the kernel, but the device or the data rules it out."""
    if decode == "device" and not isinstance(transfer, CudaTransfer):
        raise ValueError('decode="device" needs device="cuda". For other GPUs there is decode="opencl".')
    if decode in ("device", "opencl") and not has_decodable_columns:
        first_column = next(iter(table.columns.values()))
        raise ValueError(
            f"decode={decode!r} needs HDF5 chunks of whole samples in LZ4 or bitshuffle-LZ4, stored upright. "
            f'This dataset is read as: {first_column.uncached.method}. Use decode="auto".'
        )


def _through_opencl(pipeline: Pipeline, columns: dict[str, Column]) -> Pipeline:
    table = pipeline.table
    wrapped = {name: ThroughOpenCL(column, gpu.opencl()) for name, column in columns.items()}
    return replace(pipeline, table=replace(table, columns=table.columns | wrapped))


def with_kernel(pipeline: Pipeline, transfer: Transfer, decode: str) -> Backend:
    """Return a backend that decodes the compressed columns where the loader's ``decode=`` says."""
    table = pipeline.table
    columns = {name: column.uncached for name, column in table.columns.items() if column.kernel_decodable}
    _check_decode(decode, table, transfer, bool(columns))
    if decode == "opencl":
        pipeline = _through_opencl(pipeline, columns)
    required = decode == "device"
    loads: dict[str, MakeLoad] = {}
    for name, column in columns.items():
        if name not in pipeline.direct_loads:
            if required:
                raise ValueError(f'decode="device" cannot be used, as a transform needs the {name} on the host.')
            continue
        if not isinstance(transfer, CudaTransfer) or not column.count:
            continue
        is_wanted = required or (decode == "auto" and _kernel_is_faster(table.columns[name]))
        if is_wanted and _agrees_with_host(column, transfer, required):
            loads[name] = functools.partial(_compressed, column, transfer.cuda)
    decoders = dict.fromkeys(loads, "decoded by our kernel on the GPU")
    # Our kernel gets larger tasks, because it needs thousands of blocks to fill a GPU.
    task_bytes = LARGE_READ_BYTES if loads else None
    return Backend(pipeline, loads, decoders, task_bytes)
