"""One sample as .npy or in any format that Pillow decodes. Images are (H, W) or (H, W, C), as those have them."""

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
# How each encoding starts.
_MARKS = re.compile(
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

# libpng says this of every interlaced picture, which it then decodes rightly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace handling" not in record.getMessage())


def encoding_of(data: Bytes) -> str:
    if mark := _MARKS.match(bytes(data[:12])):
        return str(mark.lastgroup)
    with pillow(data) as picture:
        return str(picture.format).lower()


def _unknown(data: Bytes) -> CodecError:
    start = bytes(data[:8])
    return CodecError(f"starts with {start!r}, but an image or .npy was expected" if start else "is empty")


def is_jpeg_or_png(data: Bytes) -> bool:
    return bytes(data[:4]).startswith((b"\xff\xd8\xff", b"\x89PNG"))


def is_encoded_image(start: Bytes) -> bool:
    return (mark := _MARKS.match(bytes(start[:12]))) is not None and mark.lastgroup != "npy"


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
    """``kinds`` are the kinds of dtype that will do."""
    stream = io.BytesIO(data[: limits.HEADER_BYTES])
    try:
        version = np.lib.format.read_magic(stream)
        read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read(stream)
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
    """The marker and place of each of a JPEG's segments up to its first scan. Like libjpeg, it skips stray bytes."""
    at, stray = 2, 0
    while at + 4 <= len(data) and stray < limits.HEADER_BYTES:
        if data[at] != 0xFF or data[at + 1] in (0, 0xFF):
            at, stray = at + 1, stray + 1
            continue
        yield data[at + 1], at
        if data[at + 1] == _JPEG_SCAN:
            return
        at += 2 + struct.unpack_from(">H", data, at + 2)[0]


def image_header(data: Bytes) -> tuple[int, int, bytes]:
    """Width, height, and bytes that stand for the depth and the colors. For PNG and JPEG they are the file's own."""
    if (encoding := encoding_of(data)) not in _OWN_DECODERS:
        with pillow(data) as picture:
            return picture.width, picture.height, picture.mode.encode()
    with suppress(struct.error):
        if encoding == "png":
            return struct.unpack_from(">II2s", data, 16)
        for at in (at for marker, at in _segments(data) if marker in _JPEG_FRAMES):
            depth, height, width, colors = struct.unpack_from(">BHHB", data, at + 4)
            return width, height, bytes((depth, colors))
    raise CodecError("has a corrupt header")


def check_size(width: int, height: int) -> None:
    if width * height > limits.IMAGE_PIXELS:
        raise CodecError(f"declares {width:,} x {height:,} pixels, over the limit of {limits.IMAGE_PIXELS:,}")
    if not width * height:
        raise CodecError("has a corrupt header")


def check_jpeg_end(data: Bytes) -> None:
    """libjpeg fills a cut picture with gray and reports success. Anything may follow the end, such as a video."""
    if data[-2:] != b"\xff\xd9":
        scan = next((at for marker, at in _segments(data) if marker == _JPEG_SCAN), len(data))
        if b"\xff\xd9" not in bytes(data[scan:]):
            raise CodecError("is a JPEG that is cut short")


@contextmanager
def pillow(data: Bytes) -> Iterator[Any]:
    """The picture as Pillow opens it, with only its header read. What Pillow raises in the block is a CodecError."""
    mark = _MARKS.match(bytes(data[:12]))
    name = str(mark.lastgroup).upper() if mark else "image"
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
    """The numbers in a PNG of one channel. imagecodecs would look them up in the palette, or stretch them to 255."""
    with pillow(data) as picture:
        picture.verify()  # Decoding alone passes over the checksums.
    with pillow(data) as picture:
        values = np.array(picture).astype(np.uint16 if depth == 16 else np.uint8)
    return values // (255 // (2**depth - 1)) if picture.mode == "L" else values


def pillow_mode(picture: Any) -> str:
    """The mode that has a picture's colors as plain numbers."""
    if picture.mode in ("L", "LA", "RGB", "RGBA", "I", "F") or picture.mode.startswith("I;16"):
        return str(picture.mode)
    return "L" if picture.mode == "1" else "RGBA" if picture.has_transparency_data else "RGB"


def _by_pillow(data: Bytes, colors: bool) -> np.ndarray:
    with pillow(data) as picture:
        if picture.format == "GIF" and picture.is_animated:
            raise CodecError("is an animated GIF, and not one image")
        keeps = picture.mode == pillow_mode(picture) or (not colors and picture.mode in ("P", "1"))
        values = np.array(picture if keeps else picture.convert(pillow_mode(picture)))
    return values.astype(np.uint8 if values.dtype == np.bool_ else values.dtype.newbyteorder("="), copy=False)


def _decode_tiff(data: Bytes, colors: bool) -> np.ndarray:
    with tiff.parsed(data) as file:
        picture = tiff.TiffImage(file)
        if picture.holds_values:
            return np.ascontiguousarray(Orientation.of(picture.orientation)(picture.values()))
    return _by_pillow(data, colors)


def _decode_jpeg(data: Bytes, kind: bytes) -> np.ndarray:
    import imagecodecs

    check_jpeg_end(data)
    depth, channels = kind
    # Most programs store CMYK inverted, which Pillow undoes. simplejpeg then only looks for damage, at a small scale.
    is_cmyk = channels == 4
    if depth == 8 and (simplejpeg := _simplejpeg()):
        options = _SMALLEST_CMYK if is_cmyk else {"colorspace": "GRAY" if channels == 1 else "RGB"}
        try:
            found = simplejpeg.decode_jpeg(data, **options)
            if not is_cmyk:
                return np.asarray(found[..., 0] if channels == 1 else found)
        except ValueError as error:
            # It also stops at harmless oddities, such as stray bytes between two segments, and at rare variants.
            if any(sign in str(error).lower() for sign in _LOST_PIXELS):
                raise
    return _by_pillow(data, True) if is_cmyk else np.asarray(imagecodecs.jpeg8_decode(data))


@functools.cache
def _simplejpeg() -> Any:
    """The simplejpeg module, which reports damage that imagecodecs passes over. None if it is not installed."""
    return importlib.import_module("simplejpeg") if importlib.util.find_spec("simplejpeg") else None


def decode(data: Bytes, colors: bool = True) -> np.ndarray:
    """Without ``colors``, a picture gives the values that it stores, as a mask must: no palette is applied."""
    import imagecodecs

    encoding = encoding_of(data)
    if encoding == "npy":
        return _decode_npy(data)
    if encoding == "tiff":
        return _decode_tiff(data, colors)
    width, height, kind = image_header(data)
    check_size(width, height)
    if encoding not in _OWN_DECODERS:
        return _by_pillow(data, colors)
    depth, color_type = kind
    if encoding == "png" and not colors:
        if color_type == png.PALETTE or (color_type == 0 and (depth < 8 or b"tRNS" in bytes(data))):
            return _stored_values(data, depth)
    try:
        return np.asarray(imagecodecs.png_decode(data) if encoding == "png" else _decode_jpeg(data, kind))
    except CodecError:
        raise
    except (RuntimeError, ValueError) as error:
        raise CodecError(f"is a corrupt {encoding.upper()} ({error})") from None


def encode(array: np.ndarray, encoding: str) -> bytes:
    """What ``decode`` turns back into ``array``, or for JPEG into nearly that."""
    import imagecodecs

    if encoding == "npy":
        stream = io.BytesIO()
        np.save(stream, np.asarray(array, order="C"))
        return stream.getvalue()
    picture = np.ascontiguousarray(array)
    return bytes(
        imagecodecs.png_encode(picture) if encoding == "png" else imagecodecs.jpeg8_encode(picture, level=JPEG_QUALITY)
    )


def can_encode(channels: int, dtype: np.dtype, encoding: str) -> bool:
    if encoding == "png":
        return dtype in (np.uint8, np.uint16) and channels <= 4
    return encoding != "jpeg" or (dtype == np.uint8 and channels in (1, 3))
