"""Decode and encode one sample, as .npy or in any format that Pillow decodes. Images are (H, W) or (H, W, C).

JPEGs are decoded whole, by simplejpeg, which is as fast as imagecodecs and also reports corrupt data. A reduced scale
would be faster for large ones, but shifts colors by several levels. Decoding only a crop would be about 1.35 times as
fast, but no library with wheels offers that. libjpeg's own functions for it end the process on an error, depend on the
layout of its structs, and miss corrupt data below the crop.
"""

import functools
import importlib.util
import io
import logging
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from tokenize import TokenError
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..base import limits
from . import CodecError, png, tiff
from .orientation import Orientation
from .suffixes import pillow_formats

JPEG_QUALITY = 95
NPY_MAGIC = b"\x93NUMPY"
# The magic bytes that each encoding starts with.
_MAGIC = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n\x1a\n)|(?P<npy>\x93NUMPY)|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<gif>GIF8[79]a)"
    rb"|(?P<webp>RIFF.{4}WEBP)|(?P<ppm>P[1-6]\s+[#\d])|(?P<bmp>BM.{4}\0{4})|(?P<avif>.{4}ftypavif)"
    rb"|(?P<jpeg2000>\0\0\0\x0cjP  )",
    re.DOTALL,
)
_OWN_DECODERS = ("png", "jpeg", "npy")
_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "WEBP": "WebP", "BMP": "Bmp", "TIFF": "Tiff", "GIF": "Gif", "PPM": "Ppm"}
_SMALLEST_CMYK = {"colorspace": "CMYK", "min_height": 1, "min_width": 1, "min_factor": 8}
_LOST_PIXELS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")  # in libjpeg's warnings
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}  # the markers that start a frame
_JPEG_SCAN = 0xDA

Bytes = bytes | memoryview

# libpng warns of this for every interlaced image, which it then decodes correctly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace handling" not in record.getMessage())


def encoding_of(data: Bytes) -> str:
    """Return the format's name in lower case, such as "jpeg" or "npy"."""
    if magic := _MAGIC.match(bytes(data[:12])):
        return str(magic.lastgroup)
    with pillow(data) as pil_image:
        return str(pil_image.format).lower()


def _unknown(data: Bytes) -> CodecError:
    start = bytes(data[:8])
    if not start:
        return CodecError("is empty")
    return CodecError(f"starts with {start!r}, but an image or .npy was expected")


def is_jpeg_or_png(data: Bytes) -> bool:
    return bytes(data[:4]).startswith((b"\xff\xd8\xff", b"\x89PNG"))


def is_encoded_image(start: Bytes) -> bool:
    """Whether ``start`` has the magic bytes of a common image format."""
    magic = _MAGIC.match(bytes(start[:12]))
    return magic is not None and magic.lastgroup != "npy"


@dataclass(frozen=True)
class NpyHeader:
    """What the header of a .npy array declares. The dtype never holds Python objects."""

    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    size: int  # of the header

    @property
    def data_size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def npy_header(data: Bytes, kinds: str = "biufc") -> NpyHeader:
    """Parse and check the header of a .npy array. ``kinds`` are the accepted values of ``dtype.kind``."""
    stream = io.BytesIO(data[: limits.HEADER_BYTES])
    try:
        version = np.lib.format.read_magic(stream)
        if version == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(stream)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise CodecError(f"has a corrupt .npy header ({str(error)[:80]})") from None
    if dtype.hasobject:
        raise CodecError("holds pickled Python objects, which are never loaded. Save it as numbers or as strings")
    if dtype.char in "gG":
        raise CodecError(f"holds {dtype}, which torch lacks. Save it as float64")
    if dtype.kind not in kinds or min(shape, default=0) < 0:
        raise CodecError(f"holds {dtype} of shape {shape}, but an array of numbers was expected")
    return NpyHeader(shape, dtype, fortran_order, stream.tell())


def _decode_npy(data: Bytes) -> np.ndarray:
    header = npy_header(data)
    if len(data) - header.size != header.data_size:
        raise CodecError(f"has {len(data) - header.size:,} bytes of data, but its header declares {header.data_size:,}")
    values = np.frombuffer(data, header.dtype, offset=header.size)
    values = values.reshape(header.shape, order="F" if header.fortran_order else "C")
    return values.astype(header.dtype.newbyteorder("="), copy=False)


def _segments(data: Bytes) -> Iterator[tuple[int, int]]:
    """Yield the marker and the offset of a JPEG's segments up to its first scan. Like libjpeg, it skips stray bytes."""
    offset = 2
    stray = 0
    while offset + 4 <= len(data) and stray < limits.HEADER_BYTES:
        if data[offset] != 0xFF or data[offset + 1] in (0, 0xFF):
            offset += 1
            stray += 1
            continue
        yield data[offset + 1], offset
        if data[offset + 1] == _JPEG_SCAN:
            return
        offset += 2 + struct.unpack_from(">H", data, offset + 2)[0]


def image_header(data: Bytes) -> tuple[int, int, bytes]:
    """Return the width, the height, and bytes that stand for the bit depth and the colors.

    For PNG and JPEG, those are the file's own two bytes. For other formats, they are Pillow's mode.
    """
    encoding = encoding_of(data)
    if encoding not in _OWN_DECODERS:
        with pillow(data) as pil_image:
            return pil_image.width, pil_image.height, pil_image.mode.encode()
    with suppress(struct.error):
        if encoding == "png":
            return struct.unpack_from(">II2s", data, 16)
        for marker, offset in _segments(data):
            if marker in _JPEG_FRAMES:
                depth, height, width, colors = struct.unpack_from(">BHHB", data, offset + 4)
                return width, height, bytes((depth, colors))
    raise CodecError("has a corrupt header")


def check_size(width: int, height: int) -> None:
    """Raise if a header declares no pixels, or more than the limit."""
    if width * height > limits.IMAGE_PIXELS:
        raise CodecError(f"declares {width:,} x {height:,} pixels, over the limit of {limits.IMAGE_PIXELS:,}")
    if not width * height:
        raise CodecError("has a corrupt header")


def check_jpeg_end(data: Bytes) -> None:
    """Raise if a JPEG has no end marker, since libjpeg fills a truncated image with gray and reports success.

    Anything may follow the marker, such as a video.
    """
    if data[-2:] != b"\xff\xd9":
        scan = next((offset for marker, offset in _segments(data) if marker == _JPEG_SCAN), len(data))
        if b"\xff\xd9" not in bytes(data[scan:]):
            raise CodecError("is a truncated JPEG")


@contextmanager
def pillow(data: Bytes) -> Iterator[Any]:
    """Open the image with Pillow, which reads only its header. What Pillow raises in the block becomes a CodecError."""
    magic = _MAGIC.match(bytes(data[:12]))
    name = str(magic.lastgroup).upper() if magic else "image"
    try:
        if name in _PLUGINS:  # Image.open would apply a limit of its own on the size, which is lower than ours.
            plugin = importlib.import_module(f"PIL.{_PLUGINS[name]}ImagePlugin")
            yield getattr(plugin, f"{_PLUGINS[name]}ImageFile")(io.BytesIO(data))
        else:
            yield Image.open(io.BytesIO(data), formats=pillow_formats())
    except UnidentifiedImageError:
        raise _unknown(data) from None
    except (ImportError, MemoryError, CodecError):
        raise
    except Exception as error:  # Pillow's errors have no common base.
        raise CodecError(f"is a corrupt {name} ({error})") from None


def _stored_values(data: Bytes, depth: int) -> np.ndarray:
    """Return the raw values of a one-channel PNG. imagecodecs would apply the palette, or stretch them to 255."""
    with pillow(data) as pil_image:
        pil_image.verify()  # Decoding alone ignores the checksums.
    with pillow(data) as pil_image:
        values = np.array(pil_image).astype(np.uint16 if depth == 16 else np.uint8)
    if pil_image.mode == "L":  # Pillow has stretched the values to 255.
        return values // (255 // (2**depth - 1))
    return values


def pillow_mode(pil_image: Any) -> str:
    """Return the mode in which a PIL image has its colors as plain numbers."""
    if pil_image.mode in ("L", "LA", "RGB", "RGBA", "I", "F") or pil_image.mode.startswith("I;16"):
        return str(pil_image.mode)
    if pil_image.mode == "1":
        return "L"
    if pil_image.has_transparency_data:
        return "RGBA"
    return "RGB"


def _decode_with_pillow(data: Bytes, colors: bool) -> np.ndarray:
    with pillow(data) as pil_image:
        if pil_image.format == "GIF" and pil_image.is_animated:
            raise CodecError("is an animated GIF, and not one image")
        keeps_mode = pil_image.mode == pillow_mode(pil_image) or (not colors and pil_image.mode in ("P", "1"))
        if keeps_mode:
            values = np.array(pil_image)
        else:
            values = np.array(pil_image.convert(pillow_mode(pil_image)))
    if values.dtype == np.bool_:
        return values.astype(np.uint8)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _decode_tiff(data: Bytes, colors: bool) -> np.ndarray:
    with tiff.parsed(data) as file:
        tiff_image = tiff.TiffImage(file)
        if tiff_image.holds_values:
            orientation = Orientation.of(tiff_image.orientation)
            return np.ascontiguousarray(orientation(tiff_image.values()))
    return _decode_with_pillow(data, colors)


def _decode_jpeg(data: Bytes, kind: bytes) -> np.ndarray:
    import imagecodecs

    check_jpeg_end(data)
    depth, channels = kind
    # Most programs store CMYK inverted, which Pillow undoes. simplejpeg then only checks the data, at a small scale.
    is_cmyk = channels == 4
    simplejpeg = _simplejpeg() if depth == 8 else None
    if simplejpeg:
        try:
            if is_cmyk:
                simplejpeg.decode_jpeg(data, **_SMALLEST_CMYK)
            elif channels == 1:
                return np.asarray(simplejpeg.decode_jpeg(data, colorspace="GRAY")[..., 0])
            else:
                return np.asarray(simplejpeg.decode_jpeg(data, colorspace="RGB"))
        except ValueError as error:
            # It also stops at harmless oddities, such as stray bytes between two segments, and at rare variants.
            if any(sign in str(error).lower() for sign in _LOST_PIXELS):
                raise
    if is_cmyk:
        return _decode_with_pillow(data, True)
    return np.asarray(imagecodecs.jpeg8_decode(data))


@functools.cache
def _simplejpeg() -> Any:
    """Return the simplejpeg module, which reports corrupt data that imagecodecs ignores. None if not installed."""
    if not importlib.util.find_spec("simplejpeg"):
        return None
    return importlib.import_module("simplejpeg")


def decode(data: Bytes, colors: bool = True) -> np.ndarray:
    """Decode an image or a .npy array.

    Without ``colors``, an image gives the values that it stores, as a mask must: no palette is applied.
    """
    import imagecodecs

    encoding = encoding_of(data)
    if encoding == "npy":
        return _decode_npy(data)
    if encoding == "tiff":
        return _decode_tiff(data, colors)
    width, height, kind = image_header(data)
    check_size(width, height)
    if encoding not in _OWN_DECODERS:
        return _decode_with_pillow(data, colors)
    depth, color_type = kind
    if encoding == "png" and not colors:
        if color_type == png.PALETTE or (color_type == 0 and (depth < 8 or b"tRNS" in bytes(data))):
            return _stored_values(data, depth)
    try:
        if encoding == "png":
            return np.asarray(imagecodecs.png_decode(data))
        return _decode_jpeg(data, kind)
    except CodecError:
        raise
    except (RuntimeError, ValueError) as error:
        raise CodecError(f"is a corrupt {encoding.upper()} ({error})") from None


def encode(array: np.ndarray, encoding: str) -> bytes:
    """Encode as "npy", "png" or "jpeg". ``decode`` gives ``array`` back: exactly, or for JPEG approximately."""
    import imagecodecs

    if encoding == "npy":
        stream = io.BytesIO()
        np.save(stream, np.asarray(array, order="C"))
        return stream.getvalue()
    pixels = np.ascontiguousarray(array)
    if encoding == "png":
        return bytes(imagecodecs.png_encode(pixels))
    return bytes(imagecodecs.jpeg8_encode(pixels, level=JPEG_QUALITY))


def can_encode(channels: int, dtype: np.dtype, encoding: str) -> bool:
    """Whether ``encoding`` can hold images of these channels and this dtype."""
    if encoding == "png":
        return dtype in (np.uint8, np.uint16) and channels <= 4
    if encoding == "jpeg":
        return dtype == np.uint8 and channels in (1, 3)
    return True
