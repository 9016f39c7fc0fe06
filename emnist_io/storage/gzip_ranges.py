"""Random access to the contents of gzipped files, in memory alone.

One pass keeps a copy of the decompressor's state at the start of each span, so that any span can be
inflated by itself later.
"""

import threading
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..base import timing
from ..base.threads import ProcessLocal
from .buffers import as_bytes
from .chunk_cache import ChunkCache
from .files import File
from .inflate import check_inflation, corrupt_gzip
from .store import Store

SPAN_BYTES = 4 << 20

_Mark = tuple[int, Any]  # where in the file, and the decompressor as it was there


def _spans(file: File, mark: _Mark) -> Iterator[tuple[_Mark, bytes]]:
    """Yield the decompressed contents from ``mark`` on, ``SPAN_BYTES`` at a time, each with the mark of its start."""
    position = mark[0]
    inflater = mark[1].copy()
    with file.stream() as raw:
        while position < file.size or not inflater.eof:
            mark = (position, inflater.copy())
            parts = []
            size = 0
            while size < SPAN_BYTES and (position < file.size or not inflater.eof):
                raw.seek(position)
                data = raw.read(1 << 16)
                if inflater.eof:
                    if data and not data.strip(b"\0"):  # padding, as tape blocking leaves
                        position += len(data)
                        continue
                    inflater = zlib.decompressobj(31)
                try:
                    part = inflater.decompress(data, SPAN_BYTES - size)
                except zlib.error as error:
                    raise corrupt_gzip(file, position, error) from None
                if not data and not part and not inflater.eof:
                    raise corrupt_gzip(file, position, "it ends early")
                unread = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                position += len(data) - len(unread)
                parts.append(part)
                size += len(part)
            file.check()
            yield mark, b"".join(parts)


def _marks_of(file: File) -> list[_Mark]:
    """Inflate the whole file, and return the mark at the start of each span."""
    marks: list[_Mark] = []
    for mark, _ in _spans(file, (0, zlib.decompressobj(31))):
        position = mark[0]
        check_inflation(file.path, f"byte {position:,}", position, len(marks) * SPAN_BYTES)
        marks.append(mark)
    return marks


class GzipStore(Store, ProcessLocal):
    """A store of gzipped files, whose offsets count decompressed bytes. A file's first read inflates all of it."""

    process_local = ("_marks", "_lock")

    def __init__(self, files: Sequence[File]) -> None:
        Store.__init__(self, files)
        self._recent = ChunkCache()
        ProcessLocal.__init__(self)

    def start_in_process(self) -> None:
        self._marks: dict[int, list[_Mark]] = {}
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def _inflate(self, number: int, span: int) -> np.ndarray:
        """Return the decompressed bytes of one span of file ``number``."""
        file = self.files[number]
        with timing.stage("decode"):
            with self._lock:
                if number not in self._marks:
                    self._marks[number] = _marks_of(file)
            _, data = next(_spans(file, self._marks[number][span]))
        timing.count("decoded_bytes", len(data))
        return np.frombuffer(data, np.uint8)

    def gather(
        self,
        which: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        out: np.ndarray,
        starts: np.ndarray | None = None,
    ) -> None:
        flat = as_bytes(out)
        if starts is None:
            starts = np.cumsum(sizes) - sizes
        order = np.lexsort((offsets, which))
        in_file_order = (array[order].tolist() for array in (which, offsets, sizes, starts))
        for number, offset, size, start in zip(*in_file_order, strict=True):
            while size:
                span, within = divmod(offset, SPAN_BYTES)
                part = self._recent.get((number, span), self._inflate)[within : within + size]
                if not len(part):
                    raise corrupt_gzip(self.files[number], self.files[number].size, "it ends early")
                flat[start : start + len(part)] = part
                offset += len(part)
                start += len(part)
                size -= len(part)
