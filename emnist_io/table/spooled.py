"""Rows of a file that can only be read from start to end (CSV, gzipped IDX), decoded once at open."""

import errno
import tempfile
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import IO, Any

import numpy as np

from ..base import resources
from ..base.errors import DataError, data_error
from ..storage.arena import reserve
from ..storage.buffers import as_bytes
from ..storage.files import File
from ..storage.mapped import MappedStore
from ..storage.store import Ranges
from .column import Column
from .file_rows import contiguous
from .in_memory import InMemory

_MAY_GO_COLD = 64 << 20  # bytes, from which a scratch file keeps its descriptor for positional reads


class _OnlyMapped(MappedStore):
    """The store of a scratch file whose descriptor has been closed, so that it must never fall back on ``pread``."""

    def is_slow(self, which: np.ndarray, offsets: np.ndarray) -> bool:
        return False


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


def _grown(data: np.ndarray, size: int) -> np.ndarray:
    """Return a buffer of ``size`` bytes that begins with ``data``."""
    buffer = np.empty(size, np.uint8)
    buffer[: len(data)] = data
    return buffer


def _no_room_error(file: File, error: OSError) -> DataError:
    problem = f"does not fit the cache budget, and its decoded copy finds no room in {resources.cache_folder()}"
    remedy = "Set EMNIST_IO_CACHE_DIR to a folder with more room, or raise EMNIST_IO_CACHE_MB."
    return data_error(file.path, None, f"{problem} ({error.strerror}). {remedy}")


class Spooled(Column):
    """Rows that were decoded at open. They stay in memory while the budget allows, and else go to a scratch file.

    ``blocks`` must pickle, and yield at least one row: a pickled copy decodes the file again. ``expected`` is an
    estimate of the number of rows.
    """

    def __init__(self, file: File, blocks: Callable[[], Iterable[np.ndarray]], cache: str, expected: int) -> None:
        self._arguments = file, blocks, cache, expected
        self._file = file
        self._cache = cache
        self._rows: Column
        self.count = 0
        memory = np.empty(0, np.uint8)
        scratch = None
        try:
            for block in blocks():
                self.shape = block.shape[1:]
                self.dtype = block.dtype
                start = self.count * self.row_bytes
                end = (self.count + len(block)) * self.row_bytes
                if scratch is None and not self._may_hold(end):
                    scratch = _scratch_file()
                    scratch.write(memory[:start].data)
                    memory = np.empty(0, np.uint8)
                    reserve(self, 0)
                if scratch is not None:
                    scratch.write(as_bytes(block).data)
                else:
                    if end > len(memory):  # Pages that are never written cost nothing.
                        estimate = min(expected * self.row_bytes, resources.cache_budget())
                        memory = _grown(memory[:start], max(2 * end, estimate))
                    memory[start:end] = as_bytes(block)
                self.count += len(block)
            if scratch is None:
                self._rows = InMemory(memory[: self.count * self.row_bytes].view(self.dtype).reshape(-1, *self.shape))
            else:
                self._rows = self._read_back(scratch)
            self.in_memory = self._rows.in_memory
            self.method = self._rows.method if self.in_memory else "decoded once into a scratch file"
        except BaseException as error:
            if scratch is not None:
                with suppress(OSError):  # Closing flushes, which fails again on a full disk.
                    scratch.close()
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise _no_room_error(file, error) from None
            raise

    def _may_hold(self, size: int) -> bool:
        return self._cache == "host" or (self._cache != "none" and reserve(self, size))

    def _read_back(self, scratch: IO[bytes]) -> Column:
        scratch.flush()
        file = _Scratch(f"/dev/fd/{scratch.fileno()}", (scratch.tell(), 0, 0), 0, 0)
        store: MappedStore = _OnlyMapped([file])
        if file.size < _MAY_GO_COLD and store.map(0):
            scratch.close()  # A mapping outlives the descriptor, so many small files do not use those up.
        else:
            store = MappedStore([file])
            weakref.finalize(self, scratch.close)
        return contiguous(file, 0, (self.count, *self.shape), self.dtype, store)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Spooled, self._arguments

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return self._rows.locate(indices)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        if not self.in_memory:
            self._file.check()
        self._rows.read(indices, out)
