"""Rows of a file that can only be read from start to end (CSV, gzipped IDX), decoded once at open."""

import tempfile
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np

from .. import resources
from ..codecs.pixels import take_rows
from ..storage.files import File
from ..storage.mapped import MappedFiles, as_bytes
from .base import InMemory, Source
from .table import RowTable


class _Scratch(File):
    """A file with no name: nobody else can change it, and it goes with the process however that ends."""

    def check(self, descriptor: int | None = None) -> None:
        pass


def _scratch_file() -> IO[bytes]:
    # The cache folder comes first because /tmp is often memory.
    try:
        resources.cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=resources.cache_folder())
    except OSError:
        return tempfile.TemporaryFile()


class Spooled(Source):
    """In memory while the budget allows, else in a scratch file. A pickled copy decodes the file again."""

    def __init__(self, file: File, blocks: Callable[[], Iterable[np.ndarray]], cache: str, expected: int) -> None:
        """``blocks`` must pickle, and yield at least one row. ``expected`` is a guess at the number of rows."""
        self._arguments = file, blocks, cache, expected
        self._file, self._cache = file, cache
        self._table: RowTable | None = None
        self.count = 0
        memory, scratch = np.empty(0, np.uint8), None
        try:
            for block in blocks():
                self.shape, self.dtype = block.shape[1:], block.dtype
                start, end = self.count * self.row_bytes, (self.count + len(block)) * self.row_bytes
                if scratch is None and not self._may_hold(end):
                    scratch = _scratch_file()
                    scratch.write(memory[:start].data)
                    memory = np.empty(0, np.uint8)
                    resources.reserve(self, 0)
                if scratch is not None:
                    scratch.write(as_bytes(block).data)
                else:
                    if end > len(memory):  # Pages that are never written cost nothing.
                        guess = min(expected * self.row_bytes, resources.cache_budget())
                        memory, old = np.empty(max(2 * end, guess), np.uint8), memory
                        memory[:start] = old[:start]
                        del old
                    memory[start:end] = as_bytes(block)
                self.count += len(block)
            if scratch is None:
                self._rows = memory[: self.count * self.row_bytes].reshape(self.count, -1)
                self.method = InMemory.method
            else:
                self._map(scratch)
        finally:
            if scratch is not None:
                scratch.close()

    def _may_hold(self, size: int) -> bool:
        return self._cache == "host" or (self._cache != "none" and resources.reserve(self, size))

    def _map(self, scratch: IO[bytes]) -> None:
        scratch.flush()
        mapped = MappedFiles([_Scratch(f"/dev/fd/{scratch.fileno()}", (scratch.tell(), 0, 0))])
        mapped.read(0, 0, 1)  # The mapping outlives the descriptor.
        shape = (self.count, *self.shape)
        self._table = RowTable(mapped, np.zeros(1, np.int32), np.zeros(1, np.int64), self.count, shape, self.dtype)
        self.method = "decoded once into a scratch file"

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Spooled, self._arguments

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        if self._table is None:
            take_rows(self._rows, indices, as_bytes(out))
        else:
            self._file.check()
            self._table.read(indices, out)
