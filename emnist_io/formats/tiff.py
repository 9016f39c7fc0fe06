"""The pages of a TIFF file as the rows of one array. tifffile parses the file, and decodes each strip or tile."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..base import limits, timing
from ..base.errors import Undecodable, data_error
from ..base.threads import ProcessLocal
from ..codecs import CodecError, image, tiff
from ..storage.files import File
from ..storage.lookup import file_at
from ..storage.store import Ranges
from ..storage.store_choice import open_store
from ..table.column import Column
from ..table.file_rows import FileRows, contiguous
from ..table.table import typed
from .listing import ArrayFile, array_of


def recognizes(path: str, start: bytes) -> bool:
    return image.is_encoded_image(start) and image.encoding_of(start) == "tiff"


@contextmanager
def _parsed(file: File) -> Iterator[Any]:
    try:
        with file.stream(ahead=False) as stream, tiff.parsed(stream) as parsed:
            yield parsed
    except CodecError as error:
        file.check()
        raise data_error(file.path, None, f"{error}.") from None


class _Pages(Column, ProcessLocal):
    """A column of pages that must be decoded. It keeps only their byte ranges, so any thread can read any page."""

    costly = True
    process_local = ("_decoders",)

    def __init__(self, file: File, pages: list[Any]) -> None:
        first = pages[0]
        self._file = file
        self._store = open_store([file])
        self._shaped = first.shaped
        self.count = len(pages)
        self.shape = first.shape
        self.dtype = tiff.dtype_of(first)
        self.method = f"pages of {first.compression.name.lower().replace('none', 'plain')} TIFF, decoded one by one"
        self._offsets = [np.array(page.dataoffsets, np.int64) for page in pages]
        self._sizes = [np.array(page.databytecounts, np.int64) for page in pages]
        first_offsets: dict[Any, int] = {}
        # For each page, the offset of the first page with the same encoding. Such pages share a decoder.
        self._models = [first_offsets.setdefault((page.hash, page.jpegtables), page.offset) for page in pages]
        ProcessLocal.__init__(self)

    def start_in_process(self) -> None:
        self._decoders: dict[int, tuple[Any, bytes | None]] = {}

    def _decoder(self, offset: int) -> tuple[Any, bytes | None]:
        if offset not in self._decoders:
            with _parsed(self._file) as parsed:
                page = tiff.page_at(parsed, offset)
                self._decoders[offset] = page.decode, page.jpegtables
        return self._decoders[offset]

    def _ranges(self, rows: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        offsets = np.concatenate([self._offsets[row] for row in rows])
        sizes = np.concatenate([self._sizes[row] for row in rows])
        return np.zeros(len(offsets), np.int32), offsets, sizes

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        if not len(indices):
            return []
        return self._store.locate(*self._ranges(indices.tolist()))

    def _read_page(self, row: int, out: np.ndarray) -> None:
        which, offsets, sizes = self._ranges([row])
        data = np.empty(sizes.sum(), np.uint8)
        self._store.gather(which, offsets, sizes, data)
        decode, tables = self._decoder(self._models[row])
        with timing.stage("decode"), tiff.as_codec_errors():
            for number, stored in enumerate(np.split(data, np.cumsum(sizes)[:-1])):
                values, corner, shape = decode(stored.tobytes() or None, number, jpegtables=tables)
                plane, depth, top, left, _ = corner
                target = out[plane, depth : depth + shape[0], top : top + shape[1], left : left + shape[2]]
                if values is None:
                    target[:] = 0
                else:
                    target[:] = values[: len(target), : target.shape[1], : target.shape[2]]

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        for position, row in enumerate(indices.tolist()):
            try:
                self._read_page(row, out[position].reshape(self._shaped))
            except CodecError as error:
                raise data_error(self._file.path, f"page {row}", f"{error}.", Undecodable) from None

    def name_of(self, row: int) -> str:
        return f"{self._file.path}, page {row}"


def _column(file: File, parsed: Any) -> Column:
    """Open the pages as a column, which copies them straight from the file if they need no decoding."""
    pages = tiff.full_pages(parsed)
    first = pages[0]
    limits.require(file.path, None, "the size of a page in bytes", first.nbytes, limits.CHUNK_BYTES)
    for number, page in enumerate(pages):
        if (page.shape, page.dtype) != (first.shape, first.dtype):
            mismatch = f"{page.dtype} of shape {page.shape}, but the first is {first.dtype} of shape {first.shape}"
            raise data_error(file.path, f"page {number}", f"is {mismatch}. The pages of a stack must be alike.")
        tiff.check_segments(page, file.size)
    stored = tiff.dtype_of(first).newbyteorder(parsed.byteorder)
    planes = tiff.planes(parsed, pages)
    if planes > len(pages):
        return contiguous(file, first.dataoffsets[0], (planes, *first.shape), stored)
    if all(page.is_final and page.bitspersample == 8 * stored.itemsize for page in pages):
        offsets = np.array([page.dataoffsets[0] for page in pages], np.int64)
        return FileRows(open_store([file]), np.zeros(planes, np.int32), offsets, 1, (planes, *first.shape), stored)
    return _Pages(file, pages)


def is_stack(path: str) -> bool:
    """Return whether the file has several planes that are not the channels of one image."""
    with _parsed(file_at(path)) as parsed:
        return tiff.is_stack(parsed, tiff.full_pages(parsed))


def open_file(path: str, cache: str) -> ArrayFile:
    file = file_at(path)
    with _parsed(file) as parsed:
        opened = ArrayFile(path, {"": array_of(typed(_column(file, parsed)))})
    opened.has_rows = True
    return opened
