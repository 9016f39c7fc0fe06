"""The host's side of decoding chunks with the GPU kernel."""

import numpy as np

from ..base import timing
from ..base.errors import data_error
from ..codecs import gpu
from ..storage.mapped import as_bytes
from ..table.column import Column, CompressedChunk


def launch_for(chunks: list[CompressedChunk]) -> gpu.Launch:
    elements = {chunk.element for chunk in chunks} - {0}
    if len(elements) > 1:
        raise data_error(
            chunks[-1].path, None, 'is shuffled by another element size than other files. Use decode="host".'
        )
    return gpu.Launch.of(
        [chunk.table for chunk in chunks], [len(chunk.data) for chunk in chunks], max(elements, default=0)
    )


def check_blocks(chunks: list[CompressedChunk], launch: gpu.Launch, damaged: np.ndarray) -> None:
    if damaged.any():
        chunk = chunks[launch.chunk_of[np.flatnonzero(damaged)[0]]]
        raise data_error(
            chunk.path, chunk.place, "the chunk is damaged: a block is not valid LZ4. Copy the file again."
        )
    timing.count("decoded_bytes", launch.out_size)


def all_in_order(rows: np.ndarray, chunks: list[CompressedChunk]) -> bool:
    return len(rows) == sum(chunk.rows for chunk in chunks) and bool((np.diff(rows) == 1).all())


class ThroughOpenCL(Column):
    def __init__(self, inner: Column, runner: gpu.OpenCL) -> None:
        self._inner, self._runner = inner, runner
        self.count, self.shape, self.dtype = inner.count, inner.shape, inner.dtype
        self.method = f"decoded by OpenCL on {runner.device.name}"

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        chunks, rows = self._inner.compressed_chunks(indices)
        launch = launch_for(chunks)
        with timing.stage("decode"):
            decoded = as_bytes(out) if all_in_order(rows, chunks) else np.empty(launch.out_size, np.uint8)
            damaged = self._runner.run(launch, np.concatenate([chunk.data for chunk in chunks]), decoded)
            check_blocks(chunks, launch, damaged)
            if not all_in_order(rows, chunks):
                out[:] = decoded.view(self.dtype).reshape(-1, *self.shape)[rows]
