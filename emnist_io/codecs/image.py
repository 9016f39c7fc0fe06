"""One sample as PNG, JPEG or .npy. Pictures are (H, W) or (H, W, C), as those formats have them."""

import io
import math
import struct
from dataclasses import dataclass
from tokenize import TokenError

import numpy as np

from ..base import limits
from . import CodecError, png

SUFFIXES = {"png": "png", "jpg": "jpeg", "jpeg": "jpeg", "npy": "npy"}
JPEG_QUALITY = 95
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}  # the markers that start a frame

Bytes = bytes | memoryview


def encoding_of(data: Bytes) -> str:
    start = bytes(data[:8])
    if start == b"\x89PNG\r\n\x1a\n":
        return "png"
    if start.startswith(b"\xff\xd8\xff"):
        return "jpeg"
    if start.startswith(b"\x93NUMPY"):
        return "npy"
    raise CodecError(f"starts with {start!r}, but PNG, JPEG or .npy was expected" if start else "is empty")


def is_picture(start: Bytes) -> bool:
    return bytes(start[:8]).startswith((b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"))


@dataclass(frozen=True)
class NpyHeader:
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
        raise CodecError(f"has a damaged .npy header ({str(error)[:80]})") from None
    if dtype.hasobject:
        raise CodecError("holds pickled Python objects, which are never loaded. Save it as numbers or as strings")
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


def picture_header(data: Bytes) -> tuple[int, int, bytes]:
    """Width, height, and the bytes that give depth and colours, of a PNG or a JPEG."""
    at = 2
    try:
        if encoding_of(data) == "png":
            return struct.unpack_from(">II2s", data, 16)
        while data[at] == 0xFF:
            if data[at + 1] in _JPEG_FRAMES:
                depth, height, width, colours = struct.unpack_from(">BHHB", data, at + 4)
                return width, height, bytes((depth, colours))
            at += 1 if data[at + 1] == 0xFF else 2 + struct.unpack_from(">H", data, at + 2)[0]
    except (IndexError, struct.error):
        pass
    raise CodecError("has a damaged header")


def check_jpeg_end(data: Bytes) -> None:
    """libjpeg fills a cut picture with grey and reports success."""
    if data[-2:] != b"\xff\xd9":
        whole = bytes(data)
        if whole.rfind(b"\xff\xd9") < whole.rfind(b"\xff\xda"):
            raise CodecError("is a JPEG that is cut short")


def _stored_values(data: Bytes, depth: int) -> np.ndarray:
    """The numbers in a PNG of one channel. imagecodecs would look them up in the palette, or stretch them to 255."""
    from PIL import Image

    try:
        Image.open(io.BytesIO(data)).verify()  # Decoding alone passes over the checksums.
        picture = Image.open(io.BytesIO(data))
        values = np.array(picture).astype(np.uint16 if depth == 16 else np.uint8)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Pillow's errors have no common base.
        raise CodecError(f"is a damaged PNG ({error})") from None
    return values // (255 // (2**depth - 1)) if picture.mode == "L" else values


def decode(data: Bytes, colours: bool = True) -> np.ndarray:
    """Without ``colours``, a PNG gives the values that it stores, as a mask must: no palette is applied."""
    import imagecodecs

    encoding = encoding_of(data)
    if encoding == "npy":
        return _decode_npy(data)
    width, height, (depth, colour_type) = picture_header(data)
    if width * height * 4 > limits.IMAGE_BYTES:
        raise CodecError(f"declares {width:,} x {height:,} pixels, over the limit of {limits.IMAGE_BYTES // 4:,}")
    if encoding == "jpeg":
        check_jpeg_end(data)
    elif not colours and (colour_type == png.PALETTE or (colour_type == 0 and (depth < 8 or b"tRNS" in bytes(data)))):
        return _stored_values(data, depth)
    try:
        return np.asarray(imagecodecs.jpeg8_decode(data) if encoding == "jpeg" else imagecodecs.png_decode(data))
    except (RuntimeError, ValueError) as error:
        raise CodecError(f"is a damaged {encoding.upper()} ({error})") from None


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
