"""Read TIFFs with tifffile. Pillow misreads extra bands, signed and 32-bit values, and compressed big-endian data."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from ..base import limits
from ..base.errors import DataError
from . import CodecError

# photometric interpretations whose numbers are the values
_GRAY = 1
_RGB = 2
_ALPHA = (1, 2)  # of the kinds of extra sample
_ORIENTATION = 274


@contextmanager
def as_codec_errors() -> Iterator[None]:
    """Raise what tifffile raises in the ``with`` block as a ``CodecError``."""
    try:
        yield
    except (ImportError, MemoryError, CodecError, DataError):
        raise
    except Exception as error:  # The errors of tifffile and its codecs have no common base.
        raise CodecError(f"is a corrupt TIFF ({error})") from None


@contextmanager
def parsed(source: BinaryIO | bytes | memoryview) -> Iterator[Any]:
    """Open the file with tifffile. What tifffile raises in the block becomes a ``CodecError``."""
    import tifffile

    stream = io.BytesIO(source) if isinstance(source, bytes | memoryview) else source
    # An OME file may name others, which tifffile would open.
    with as_codec_errors(), tifffile.TiffFile(stream, name="picture.tif", _multifile=False) as file:
        yield file


def page_at(file: Any, offset: int) -> Any:
    """Parse the page whose directory starts at ``offset``."""
    import tifffile

    file.filehandle.seek(offset)
    return tifffile.TiffPage(file, index=0)


def full_pages(file: Any) -> list[Any]:
    """Return the pages, without overviews and transparency masks."""
    pages = [page.aspage() for page in file.pages]
    # Where the chain of pages is broken, tifffile ends it without raising.
    file.filehandle.seek(file.pages.next_page_offset)
    if not pages or struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))[0]:
        raise CodecError(f"is a TIFF that is truncated or corrupt after {len(pages):,} of its pages")
    return [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]


def planes(file: Any, pages: list[Any]) -> int:
    """Return the number of planes. ImageJ and tifffile may list only the first as a page, which the others follow."""
    declared = (file.imagej_metadata or {}).get("images", 1)
    if len(pages) == 1 and file.is_shaped:
        declared = math.prod(file.shaped_metadata[0]["shape"]) // pages[0].size
    if declared > len(pages) and (len(pages) > 1 or not pages[0].is_final):
        raise CodecError(f"is a TIFF that declares {declared:,} planes, but has {len(pages):,}")
    return max(declared, len(pages))


def is_stack(file: Any, pages: list[Any]) -> bool:
    """Whether the file has several planes, which its metadata does not call the channels of one image."""
    return planes(file, pages) > 1 and (len(file.series) > 1 or file.series[0].axes != "CYX")


def dtype_of(page: Any) -> np.dtype:
    if page.dtype is None:
        raise CodecError(f"is a TIFF of {page.bitspersample}-bit values of a kind that is not read")
    return np.dtype(page.dtype.char)


def check_segments(page: Any, file_size: int) -> None:
    """Raise if a page lacks strips or tiles. tifffile would fill those that are not listed with zeros."""
    ends = [offset + size for offset, size in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if len(ends) < math.prod(page.chunked) or max(ends) > file_size:
        raise CodecError("is a truncated TIFF")


class TiffImage:
    """A TIFF that holds one image."""

    def __init__(self, file: Any) -> None:
        pages = full_pages(file)
        if is_stack(file, pages):
            problem = f"is a TIFF of {planes(file, pages):,} pages, and not one image"
            raise CodecError(f"{problem}. FrameDataset reads such pages as frames")
        self._file = file
        self._page = pages[0]
        self._planes = planes(file, pages)
        tag = self._page.tags.get(_ORIENTATION)
        self.orientation = 1
        if tag and tag.value in range(1, 9):
            self.orientation = int(tag.value)
        self.height = self._page.imagelength
        self.width = self._page.imagewidth
        if self.orientation > 4:
            self.height, self.width = self.width, self.height
        self.channels = self._planes * self._page.samplesperpixel
        self.dtype = dtype_of(self._page)
        if self.height * self.width > limits.IMAGE_PIXELS:
            size = f"{self.width:,} x {self.height:,} pixels"
            raise CodecError(f"declares {size}, over the limit of {limits.IMAGE_PIXELS:,}")
        if self.height * self.width * self.channels * self.dtype.itemsize > limits.IMAGE_BYTES:
            size = f"{self.width:,} x {self.height:,} pixels of {self.channels} {self.dtype}"
            raise CodecError(f"declares {size}, over the limit of {limits.IMAGE_BYTES:,} bytes")

    @property
    def holds_values(self) -> bool:
        """Whether the stored numbers are the pixel values.

        They are not for a palette, inverted or low-depth gray, and other color spaces, which Pillow turns into colors.
        """
        depth = self._page.bitspersample
        if self._planes > 1:
            return True
        if depth == 8:
            return self._page.photometric in (_GRAY, _RGB)
        return bool(depth > 4)

    @property
    def has_extra_bands(self) -> bool:
        """Whether the image has more channels than gray or RGB, and alpha."""
        plain_channels = 3 if self._page.photometric == _RGB else 1
        if any(kind in _ALPHA for kind in self._page.extrasamples):
            plain_channels += 1
        return self.channels > plain_channels

    def values(self) -> np.ndarray:
        """Decode to (H, W) or (H, W, C), without applying ``orientation``."""
        check_segments(self._page, self._file.filehandle.size)
        if self._planes > 1:
            return np.moveaxis(self._file.series[0].asarray(maxworkers=1), 0, 2)
        # The axes are planes, depth, rows, columns and interleaved channels.
        values = self._page.asarray(squeeze=False, maxworkers=1)
        values = np.moveaxis(values, 0, -1).reshape(*values.shape[2:4], self.channels)
        return values[..., 0] if self.channels == 1 else values
