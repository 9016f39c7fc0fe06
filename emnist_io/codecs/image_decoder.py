"""Decode the encoded images of a dataset, all to the same channels and dtype, and upright if that is asked for."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageMode, ImageOps

from . import CodecError, image, tiff
from .orientation import Orientation
from .pixels import narrow

MODE_OF = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
ORIENTATION = 0x0112  # the EXIF tag

_BANDS = "bands"  # the mode of an image with more channels than gray or RGB, and alpha
_FAINT = 32  # levels of 255. An image with less contrast than this may look blank.
_PNG_MODES = {0: ("L", 1), 2: ("RGB", 3), 3: ("P", 3), 4: ("LA", 2), 6: ("RGBA", 4)}
_JPEG_MODES = {1: ("L", 1), 3: ("RGB", 3), 4: ("CMYK", 3)}
_PNG_METADATA = re.compile(rb"eXIf|tEXt|[iz]TXt")
# By encoding, the bytes of which a file with an orientation tag has at least one. b"" is in every file.
_ORIENTATION_MARKS = {"jpeg": (b"Exif", b"tiff:Orientation"), "png": (b"eXIf",), "webp": (b"",), "avif": (b"",)}
_UINT8 = np.dtype(np.uint8)
_UINT16 = np.dtype(np.uint16)


class LossyConversion(CodecError):
    """An error for a valid image that cannot be converted to the dataset's channels or dtype without loss."""


class Header(NamedTuple):
    """The header of an encoded image. The channels and the dtype are those that ``image.decode`` gives."""

    encoding: str
    height: int
    width: int
    mode: str  # as it is stored, by Pillow's names
    channels: int
    dtype: np.dtype


def _tiff_header(data: image.Bytes) -> Header | None:
    """Return the header of a TIFF, or None if it is one that Pillow decodes."""
    with tiff.parsed(data) as file:
        tiff_image = tiff.TiffImage(file)
        if not tiff_image.holds_values:
            return None
        mode = _BANDS if tiff_image.has_extra_bands else MODE_OF[tiff_image.channels]
        return Header("tiff", tiff_image.height, tiff_image.width, mode, tiff_image.channels, tiff_image.dtype)


def _pillow_header(data: image.Bytes) -> Header:
    with image.pillow(data) as pil_image:
        image.check_size(*pil_image.size)
        plain = ImageMode.getmode(image.pillow_mode(pil_image))
        dtype = np.dtype(plain.typestr).newbyteorder("=")
        encoding = pil_image.format.lower()
        return Header(encoding, pil_image.height, pil_image.width, pil_image.mode, len(plain.bands), dtype)


def header(data: image.Bytes) -> Header:
    """Read an image's header. An image with more pixels than the limit is refused."""
    encoding = image.encoding_of(data)
    if encoding == "npy":
        raise CodecError("is a .npy array, among images")
    if encoding == "tiff":
        tiff_header = _tiff_header(data)
        if tiff_header:
            return tiff_header
    if encoding not in ("png", "jpeg"):
        return _pillow_header(data)
    width, height, (depth, colors) = image.image_header(data)
    modes = _PNG_MODES if encoding == "png" else _JPEG_MODES
    mode, channels = modes.get(colors, ("", 0))
    if not channels:
        raise CodecError("has a corrupt header")
    if encoding == "png" and channels in (1, 3):
        before_pixels = bytes(data[:65536]).partition(b"IDAT")[0]
        if b"tRNS" in before_pixels:  # Its transparency is decoded as an alpha channel.
            channels += 1
    image.check_size(width, height)
    return Header(encoding, height, width, mode, channels, _UINT16 if depth > 8 else _UINT8)


def common_channels(headers: Iterable[Header]) -> int:
    """Return the images' number of channels if they agree. Otherwise 3, or 1 if none has colors."""
    channels = {header.channels for header in headers}
    if len(channels) == 1 or max(channels) < 3:
        return min(channels)
    return 3


def orientation(data: image.Bytes) -> int:
    """Return the EXIF orientation, where 1 is upright. A TIFF has 1, because its decoder always makes it upright."""
    encoding = image.encoding_of(data)
    # Pillow would decode all of a PNG to look for the tag, and takes long over a small JPEG.
    marks = _ORIENTATION_MARKS.get(encoding, ())
    if not any(map(bytes(data).__contains__, marks)):
        return 1
    with image.pillow(data) as pil_image:
        value = pil_image.getexif().get(ORIENTATION)
    return value if value in range(1, 9) else 1


def _info(data: image.Bytes) -> dict[Any, Any]:
    """Return the ``info`` that Pillow would give the image."""
    metadata_offsets = []
    if bytes(data[:4]) == b"\x89PNG":
        metadata_offsets = [match.start() for match in _PNG_METADATA.finditer(data)]
        if not metadata_offsets and bytes(data[37:41]) == b"IDAT":  # The pixels follow the header at once.
            return {}
    try:
        with image.pillow(data) as pil_image:
            # Pillow finds metadata that follows the pixels only as it decodes them.
            if metadata_offsets and metadata_offsets[-1] > bytes(data).find(b"IDAT"):
                pil_image.load()
            info = dict(pil_image.info)
            if pil_image.mode == "P":
                info.pop("transparency", None)
            return info
    except CodecError:  # Pillow lacks some kinds of TIFF.
        return {}


def _as_bytes(values: np.ndarray) -> np.ndarray:
    """Convert to uint8 as Pillow's ``convert`` does: the upper byte of 16-bit colors, and the lower of other values."""
    largest = values.max()
    is_16_bit_color = values.ndim == 3 and values.dtype == np.uint16
    if is_16_bit_color and not 0 < largest < 1 << 12:
        return (values >> 8).astype(np.uint8)
    narrowed, non_pixels = narrow(values)
    is_dark = largest > 0 and (is_16_bit_color or largest <= 1)
    if non_pixels or is_dark:
        problem = f"has {values.dtype} values up to {largest:g}, which 8 bits would turn white or black"
        raise LossyConversion(f"{problem}. Drop mode= to get them as they are")
    return narrowed


def _refuse_blanking(values: np.ndarray) -> None:
    """Raise if an image would be blank without its last channel, which is its alpha."""
    if np.ptp(values[..., -1]) >= 128 and np.ptp(values[..., :-1], axis=(0, 1)).max() < _FAINT:
        problem = "has its drawing in its transparency alone, and would be blank without that"
        raise LossyConversion(f'{problem}. Use mode="RGBA", or save it on a background')


def _converted(values: np.ndarray, channels: int) -> np.ndarray:
    """Convert to uint8 with this number of channels, as Pillow does."""
    if values.dtype != np.uint8:
        values = _as_bytes(values)
    if values.shape[2:] in ((2,), (4,)) and channels in (1, 3):
        _refuse_blanking(values)
    return np.array(Image.fromarray(values).convert(MODE_OF[channels]))


def _with_channels(values: np.ndarray, channels: int, dtype: np.dtype) -> np.ndarray:
    """Repeat a gray channel, and add or drop alpha, to get ``channels``. For the dtypes that Pillow cannot convert."""
    planes = np.atleast_3d(values)
    if planes.shape[2] > 2:
        colors = planes[..., :3]
    else:
        colors = planes[..., :1].repeat(1 if channels < 3 else 3, axis=2)
    if channels == 1:
        return colors[..., 0]
    if channels == 3:
        return colors
    if planes.shape[2] in (2, 4):
        alpha = planes[..., -1:]
    else:
        opaque = 1 if dtype.kind == "f" else np.iinfo(dtype).max
        alpha = np.full_like(planes[..., :1], opaque)
    return np.dstack([colors, alpha])


@dataclass(frozen=True)
class ImageDecoder:
    """A decoder that gives all images of a dataset the same channels and dtype."""

    channels: int
    dtype: np.dtype
    is_asked_for: bool = False  # by mode=, so that colors and depth may be lost
    exif: bool = False

    def header(self, data: image.Bytes) -> Header:
        return header(data)

    def turn(self, data: image.Bytes) -> Orientation:
        """Return the change that makes the image upright. Without ``exif``, it changes nothing."""
        if not self.exif:
            return Orientation()
        return Orientation.of(orientation(data))

    def info(self, data: image.Bytes) -> dict[Any, Any]:
        """Return Pillow's ``info``. An image that ``exif`` makes upright has no orientation in it."""
        info = _info(data)
        if not self.exif or not info:
            return info
        stand_in = Image.new("L", (1, 1))
        stand_in.info = info
        return ImageOps.exif_transpose(stand_in).info

    def refuses(self, channels: int, dtype: np.dtype) -> bool:
        """Whether such an image would lose colors or depth without ``mode=`` having asked for that."""
        return not self.is_asked_for and (dtype != self.dtype or self.channels < 3 <= channels)

    def _mismatch(self, channels: int, dtype: np.dtype, has_bands: bool) -> LossyConversion:
        """Return the error for an image that cannot be converted."""
        noun = "channels" if channels > 1 else "channel"
        expected = "mode= asks for" if self.is_asked_for else "those that were looked at have"
        if not has_bands and self.dtype == dtype == np.uint8:
            remedy = 'Use mode="RGB" or mode="L" to convert them all'
        else:
            remedy = "Open each kind by itself"
        problem = f"has {channels} {noun} of {dtype}, but {expected} {self.channels} of {self.dtype}"
        return LossyConversion(f"{problem}. {remedy}")

    def unturned(self, data: image.Bytes) -> np.ndarray:
        """Decode to these channels and this dtype, as (H, W) or (H, W, C), without applying the EXIF orientation."""
        values = image.decode(data)
        channels = values.shape[2] if values.ndim == 3 else 1
        if (channels, values.dtype) == (self.channels, self.dtype):
            return values
        has_bands = max(channels, self.channels) > 4 or (not self.is_asked_for and header(data).mode == _BANDS)
        if has_bands or self.refuses(channels, values.dtype):
            raise self._mismatch(channels, values.dtype, has_bands)
        if self.dtype == np.uint8:
            return _converted(values, self.channels)
        return _with_channels(values, self.channels, self.dtype)

    def __call__(self, data: image.Bytes) -> np.ndarray:
        return self.turn(data)(self.unturned(data))


@dataclass(frozen=True)
class PillowDecoder(ImageDecoder):
    """A decoder that gives what ``Image.open(file).convert("RGB")`` gives.

    Our own decoders give the same for a valid JPEG or PNG. Whatever they do not take is for Pillow to read or refuse.
    """

    fills_truncated_files: bool = False  # Pillow's LOAD_TRUNCATED_IMAGES

    def header(self, data: image.Bytes) -> Header:
        if image.is_jpeg_or_png(data):
            with suppress(CodecError):
                return header(data)
        return _pillow_header(data)

    def unturned(self, data: image.Bytes) -> np.ndarray:
        if image.is_jpeg_or_png(data) and not self.fills_truncated_files:
            with suppress(CodecError):
                values = image.decode(data)
                if values.dtype == np.uint8:
                    if values.shape[2:] == (3,):
                        return values
                    return np.array(Image.fromarray(values).convert("RGB"))
        with image.pillow(data) as pil_image:
            image.check_size(*pil_image.size)
            return np.array(pil_image.convert("RGB"))
