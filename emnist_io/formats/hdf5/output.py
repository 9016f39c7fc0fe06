"""Create an HDF5 file of ours, such that a full disk is an ordinary OSError."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .library import datasets, pipeline

SAMPLES, RESULTS = "emnist-io", "emnist-io/results"
_BLANK = "blank_chunks"


class _Forgiving(io.BufferedRandom):
    """Keeps the first failure to itself. HDF5 cannot close a file after a failed write, and later crashes."""

    failure: BaseException | None = None

    def _attempt(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return None if self.failure else method(*arguments)
        except BaseException as error:
            self.failure = error

    def write(self, data: Any) -> int:
        self._attempt(super().write, data)
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._attempt(super().seek, offset, whence) or 0

    def readinto(self, buffer: Any) -> int:
        return self._attempt(super().readinto, buffer) or 0

    def truncate(self, size: int | None = None) -> int:
        return self._attempt(super().truncate, size) or 0

    def flush(self) -> None:
        self._attempt(super().flush)

    def check(self) -> None:
        if self.failure:
            raise self.failure


def written_as(file: h5py.File) -> str:
    """``SAMPLES`` or ``RESULTS``, if we wrote it."""
    format = file.attrs.get("format")
    return format.decode(errors="replace") if isinstance(format, bytes) else str(format)


def _note_blank_chunks(dataset: h5py.Dataset, descriptor: int) -> None:
    """Fletcher-32 of zeros is zero, so a chunk that an unfinished copy left empty would pass as sound."""
    blank = np.zeros(dataset.id.get_num_chunks(), np.bool_)

    def note(chunk: Any) -> None:
        checksum = os.pread(descriptor, 4, chunk.byte_offset + chunk.size - 4)
        blank[chunk.chunk_offset[0] // dataset.chunks[0]] = not any(checksum)

    dataset.id.chunk_iter(note)
    dataset.attrs[_BLANK] = np.packbits(blank)


def blank_chunks(dataset: h5py.Dataset, count: int) -> np.ndarray | None:
    """For each of the ``count`` chunks, whether it held only zeros when we wrote it. None if that is not known."""
    bits = dataset.attrs.get(_BLANK) if written_as(dataset.file) in (SAMPLES, RESULTS) else None
    return np.unpackbits(bits, count=count) if bits is not None and len(bits) == -(-count // 8) else None


@contextmanager
def new_file(path: Path, format: str, version: int) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Yields the file, and a check that lets a long write stop early. Going through Python needs no locks."""
    with _Forgiving(io.FileIO(path, "w+")) as raw:
        try:
            # Format 1.10 has checksums on its metadata too, but not on strings of variable length.
            with h5py.File(raw, "w", libver=("v110", "v110")) as file:
                file.attrs["format"] = np.bytes_(format)
                file.attrs["format_version"] = version
                yield file, raw.check
                file.flush()
                raw.flush()
                raw.check()
                for dataset in datasets(file).values():
                    if [code for code, _, _ in pipeline(dataset)] == [h5py.h5z.FILTER_FLETCHER32]:
                        _note_blank_chunks(dataset, raw.fileno())
            raw.flush()
        finally:
            raw.check()
