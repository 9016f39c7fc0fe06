"""Shuffling for data that is compressed in chunks, where several samples can only be decoded together."""

import warnings
from typing import Any

import numpy as np

from ...base.errors import DataWarning
from ...storage.chunk_cache import CHUNK_CACHE_BYTES
from ...table.column import Column
from ...table.table import Table


def chunked_columns(table: Table) -> list[Column]:
    """Return the large columns, such as images, that are decoded in chunks. The table's lead comes first."""
    chunked = []
    for column in table.columns.values():
        is_large = column.count and 8 * column.row_bytes >= max(1, table.lead.row_bytes)
        if is_large and column.chunk_starts() is not None:
            chunked.append(column)
    return sorted(chunked, key=lambda column: column is not table.lead)


def blocks_of_version_1(table: Table) -> tuple[np.ndarray, int] | None:
    """Return each sample's block and the number of blocks in a window, as a state of version 1 defines them."""
    chunked = chunked_columns(table)
    if not chunked:
        return None
    starts: Any = chunked[0].chunk_starts()
    window = CHUNK_CACHE_BYTES // 4 // sum(column.chunk_bytes for column in chunked)
    block_of_sample = np.searchsorted(starts, table.rows_of(np.arange(table.count)), "right")
    return block_of_sample, max(1, window)


def warn_of_chunks(table: Table, decode: str) -> bool:
    """Warn if a global shuffle would decode each uncached chunk many times. Return whether it warned."""
    for column in table.columns.values():
        starts = column.chunk_starts()
        if starts is None or not len(starts):
            continue
        per_chunk = column.count // len(starts)
        overflows_cache = not column.in_memory and len(starts) * column.chunk_bytes > CHUNK_CACHE_BYTES
        bypasses_cache = decode in ("device", "opencl") and column.kernel_decodable
        if per_chunk >= 4 and (overflows_cache or bypasses_cache):
            message = (
                f"Each shuffled sample costs decoding a chunk of about {per_chunk:,}, as the data is not cached. "
                'Pass shuffle="blocks", or raise EMNIST_IO_CACHE_MB and use cache="auto".'
            )
            warnings.warn(message, DataWarning, stacklevel=3)
            return True
    return False
