"""The host's side of decoding chunks with the GPU kernel."""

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
from ...transforms.engine.step import run
from ..device.cuda import Cuda
from ..device.transfer import CudaTransfer, Transfer
from ..execution.runners import Backend

DECODES = ("auto", "host", "device", "opencl")
_LEAST_CHUNK = 1 << 17  # bytes. Python runs for each chunk, and for a smaller one takes longer than decoding it.
_LARGEST_BLOCK = 1 << 16  # bytes. One GPU thread walks a block, and plain LZ4 makes a whole frame one block.


def _launch_for(chunks: list[CompressedChunk]) -> gpu.Launch:
    elements = {chunk.element for chunk in chunks} - {0}
    if len(elements) > 1:
        raise data_error(
            chunks[-1].path, None, 'is shuffled by another element size than other files. Use decode="host".'
        )
    return gpu.Launch.of(
        [chunk.table for chunk in chunks], [len(chunk.data) for chunk in chunks], max(elements, default=0)
    )


def _check_blocks(chunks: list[CompressedChunk], launch: gpu.Launch, corrupt: np.ndarray) -> None:
    if corrupt.any():
        chunk = chunks[launch.chunk_of[np.flatnonzero(corrupt)[0]]]
        raise data_error(
            chunk.path, chunk.place, "the chunk is corrupt: a block is not valid LZ4. Copy the file again."
        )
    timing.count("decoded_bytes", launch.out_size)


def _all_in_order(rows: np.ndarray, chunks: list[CompressedChunk]) -> bool:
    return len(rows) == sum(chunk.rows for chunk in chunks) and bool((np.diff(rows) == 1).all())


class ThroughOpenCL(Wrapper):
    """A column whose chunks the kernel decodes through OpenCL, into host memory."""

    def __init__(self, inner: Column, runner: gpu.OpenCL) -> None:
        super().__init__(inner)
        self._runner, self.method = runner, f"decoded by OpenCL on {runner.device.name}"

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        chunks, rows = self.inner.compressed_chunks(indices)
        launch = _launch_for(chunks)
        with timing.stage("decode"):
            decoded = as_bytes(out) if _all_in_order(rows, chunks) else np.empty(launch.out_size, np.uint8)
            corrupt = self._runner.run(launch, np.concatenate([chunk.data for chunk in chunks]), decoded)
            _check_blocks(chunks, launch, corrupt)
            if not _all_in_order(rows, chunks):
                out[:] = decoded.view(self.dtype).reshape(-1, *self.shape)[rows]


def _compressed(column: Column, cuda: Cuda, indices: np.ndarray, threads: int = 0) -> Load:
    """The chunks cross as they are stored, and one launch decodes them all."""
    chunks, rows = column.compressed_chunks(indices)
    launch = _launch_for(chunks)
    numbers = np.concatenate([launch.table.reshape(-1), rows])

    def decode(sent: torch.Tensor) -> torch.Tensor:
        table, where = sent[: numbers.nbytes].view(torch.int64).split([launch.table.size, len(rows)])
        with timing.stage("decode"):
            with cuda.decoding():
                out, scratch = (sent.new_empty(size) for size in (launch.out_size, launch.scratch_size))
                corrupt = sent.new_empty(len(launch.table), dtype=torch.int32)
                cuda.decode(launch, [sent[numbers.nbytes :], table, out, scratch, corrupt])
            # The kernel has ended, so a corrupt chunk raises before its batch is delivered.
            with cuda.side():
                _check_blocks(chunks, launch, corrupt.cpu().numpy())
            if not _all_in_order(rows, chunks):
                with cuda.decoding():
                    whole, out = out, out.view(-1, column.row_bytes).index_select(0, where).view(-1)
                del whole  # Only now may its own stream use that memory again.
        return out.view(torch_dtype(column.dtype)).view(-1, *column.shape)

    pieces, size = [as_bytes(numbers), *(chunk.data for chunk in chunks)], numbers.nbytes + launch.data_size
    return Load((size,), np.dtype(np.uint8), lambda out: np.concatenate(pieces, out=out), decode)


def _agrees_with_host(column: Column, transfer: CudaTransfer, insist: bool) -> bool:
    """Whether the kernel runs, and gives the first row as the host does. If not, it warns, or raises if ``insist``."""
    first = np.zeros(1, np.int64)
    expected = column.take(first)  # Damage to the file raises here, and so is not blamed on the kernel.
    try:
        (found,) = run(transfer.upload, [_compressed(column, transfer.cuda, first)])
        if found.reshape(-1).view(torch.uint8).cpu().numpy().tobytes() != expected.tobytes():
            raise gpu.KernelUnavailable("the GPU's result for the first chunk differs from the host's")
    except (RuntimeError, DataError) as error:
        if insist:
            raise
        warnings.warn(f"Decoding on the host instead of the GPU: {error}", DataWarning, stacklevel=3)
        return False
    return True


def _can_win(column: Column) -> bool:
    """Whether the kernel can be faster than the host, judging by the first chunk."""
    # The host decodes cached rows only once. A chunk of many samples would be decoded again for each task.
    if column.in_memory or column.chunk_starts() is not None or column.row_bytes < _LEAST_CHUNK:
        return False
    (chunk,), _ = column.uncached.compressed_chunks(np.zeros(1, np.int64))
    return bool(chunk.table[:, 3].max() <= _LARGEST_BLOCK)


def with_kernel(pipeline: Pipeline, transfer: Transfer, decode: str) -> Backend:
    """Has the compressed columns decoded where the loader's ``decode=`` says."""
    table = pipeline.table
    columns = {name: column.uncached for name, column in table.columns.items() if column.kernel_decodable}
    if decode == "device" and not isinstance(transfer, CudaTransfer):
        raise ValueError('decode="device" needs device="cuda". For other GPUs there is decode="opencl".')
    if decode in ("device", "opencl") and not columns:
        raise ValueError(
            f"decode={decode!r} needs HDF5 chunks of whole samples in LZ4 or bitshuffle-LZ4, stored upright. "
            f'This dataset is read as: {next(iter(table.columns.values())).uncached.method}. Use decode="auto".'
        )
    if decode == "opencl":
        through = {name: ThroughOpenCL(column, gpu.opencl()) for name, column in columns.items()}
        pipeline = replace(pipeline, table=replace(table, columns=table.columns | through))
    loads: dict[str, MakeLoad] = {}
    for name, column in columns.items():
        if name not in pipeline.direct_loads:
            if decode == "device":
                raise ValueError(f'decode="device" cannot be used, as a transform needs the {name} on the host.')
            continue
        if not isinstance(transfer, CudaTransfer) or not column.count:
            continue
        if decode == "device" or (decode == "auto" and _can_win(table.columns[name])):
            if _agrees_with_host(column, transfer, insist=decode == "device"):
                loads[name] = functools.partial(_compressed, column, transfer.cuda)
    decoders = dict.fromkeys(loads, "decoded by our kernel on the GPU")
    # Our kernel gets larger tasks, because it needs thousands of blocks to fill a GPU.
    return Backend(pipeline, loads, decoders, LARGE_READ_BYTES if loads else None)
