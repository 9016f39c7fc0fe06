"""What it means for shuffling when several samples can only be decoded together."""

import warnings
from typing import Any

import numpy as np

from ...base.errors import DataWarning
from ...storage.chunk_cache import CHUNK_CACHE_BYTES
from ...table.column import Column
from ...table.table import Table


def chunked_columns(table: Table) -> list[Column]:
    """The images and the like, if they are decoded in chunks. The table's lead comes first."""
    large = [
        each for each in table.columns.values() if each.count and 8 * each.row_bytes >= max(1, table.lead.row_bytes)
    ]
    return sorted((each for each in large if each.chunk_starts() is not None), key=lambda each: each is not table.lead)


def blocks_of_version_1(table: Table) -> tuple[np.ndarray, int] | None:
    """Each sample's block and the number of blocks in a window, as a state of version 1 means them."""
    if not (chunked := chunked_columns(table)):
        return None
    starts: Any = chunked[0].chunk_starts()
    window = CHUNK_CACHE_BYTES // 4 // sum(each.chunk_bytes for each in chunked)
    return np.searchsorted(starts, table.rows_of(np.arange(table.count)), "right"), max(1, window)


def warn_of_chunks(table: Table, decode: str) -> bool:
    """A global shuffle of data that is not cached decodes each chunk many times. Returns whether it warned."""
    for column in table.columns.values():
        if (starts := column.chunk_starts()) is None or not len(starts):
            continue
        per_chunk = column.count // len(starts)
        decodes_anew = not column.in_memory and len(starts) * column.chunk_bytes > CHUNK_CACHE_BYTES
        if per_chunk >= 4 and (decodes_anew or (decode in ("device", "opencl") and column.kernel_decodable)):
            message = (
                f"Each shuffled sample costs decoding a chunk of about {per_chunk:,}, as the data is not cached. "
                'Pass shuffle="blocks", or raise EMNIST_IO_CACHE_MB and use cache="auto".'
            )
            warnings.warn(message, DataWarning, stacklevel=3)
            return True
    return False
