"""Pictures as a dataset's images: all with the same channels, and upright if that is asked for."""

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

_BANDS = "bands"  # the mode of a picture whose channels are more than gray or colors, and transparency
_FAINT = 32  # levels of 255. Less contrast than this may be taken for a blank picture.
_PNG_MODES = {0: ("L", 1), 2: ("RGB", 3), 3: ("P", 3), 4: ("LA", 2), 6: ("RGBA", 4)}
_JPEG_MODES = {1: ("L", 1), 3: ("RGB", 3), 4: ("CMYK", 3)}
_PNG_NOTES = re.compile(rb"eXIf|tEXt|[iz]TXt")
_UINT8, _UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)


class LossyConversion(CodecError):
    """The picture is sound, but cannot have the dataset's channels or dtype without a loss."""


class Header(NamedTuple):
    """What a picture's first bytes say. The channels and the dtype are those that ``image.decode`` gives."""

    encoding: str
    height: int
    width: int
    mode: str  # as it is stored, by Pillow's names
    channels: int
    dtype: np.dtype


def _tiff_header(data: image.Bytes) -> Header | None:
    """None for those that Pillow decodes."""
    with tiff.parsed(data) as file:
        picture = tiff.TiffImage(file)
        if not picture.holds_values:
            return None
        mode = _BANDS if picture.has_further_bands else MODE_OF[picture.channels]
        return Header("tiff", picture.height, picture.width, mode, picture.channels, picture.dtype)


def _pillow_header(data: image.Bytes) -> Header:
    with image.pillow(data) as picture:
        image.check_size(*picture.size)
        plain = ImageMode.getmode(image.pillow_mode(picture))
        dtype = np.dtype(plain.typestr).newbyteorder("=")
        return Header(picture.format.lower(), picture.height, picture.width, picture.mode, len(plain.bands), dtype)


def header(data: image.Bytes) -> Header:
    """Read a picture's header. A picture with more pixels than the limit is refused."""
    if (encoding := image.encoding_of(data)) == "npy":
        raise CodecError("is a .npy array, among images")
    if encoding == "tiff" and (found := _tiff_header(data)):
        return found
    if encoding not in ("png", "jpeg"):
        return _pillow_header(data)
    width, height, (depth, colors) = image.image_header(data)
    mode, channels = (_PNG_MODES if encoding == "png" else _JPEG_MODES).get(colors, ("", 0))
    if not channels:
        raise CodecError("has a corrupt header")
    if encoding == "png" and channels in (1, 3):
        channels += b"tRNS" in bytes(data[:65536]).partition(b"IDAT")[0]
    image.check_size(width, height)
    return Header(encoding, height, width, mode, channels, _UINT16 if depth > 8 else _UINT8)


def common_channels(headers: Iterable[Header]) -> int:
    """The images' channels if they agree. Otherwise 3, or 1 if none has colors."""
    channels = {header.channels for header in headers}
    return min(channels) if len(channels) == 1 or max(channels) < 3 else 3


def orientation(data: image.Bytes) -> int:
    """The EXIF orientation, where 1 is upright. A TIFF has 1, because its decoder turns it in any case."""
    encoding = image.encoding_of(data)
    # Pillow would decode all of a PNG to look for the tag, and takes long over a small JPEG.
    marks = {"jpeg": (b"Exif", b"tiff:Orientation"), "png": (b"eXIf",), "webp": (b"",), "avif": (b"",)}.get(
        encoding, ()
    )
    if not any(map(bytes(data).__contains__, marks)):
        return 1
    with image.pillow(data) as picture:
        found = picture.getexif().get(ORIENTATION)
    return found if found in range(1, 9) else 1


def _info(data: image.Bytes) -> dict[Any, Any]:
    is_png = bytes(data[:4]) == b"\x89PNG"
    notes = [found.start() for found in _PNG_NOTES.finditer(data)] if is_png else []
    if is_png and not notes and bytes(data[37:41]) == b"IDAT":
        return {}
    try:
        with image.pillow(data) as picture:
            if notes and notes[-1] > bytes(data).find(b"IDAT"):  # Pillow finds those only as it decodes.
                picture.load()
            return {key: value for key, value in picture.info.items() if key != "transparency" or picture.mode != "P"}
    except CodecError:  # Pillow lacks some kinds of TIFF.
        return {}


def _as_bytes(values: np.ndarray) -> np.ndarray:
    """As Pillow's ``convert``, which keeps the upper byte of 16-bit colors, and the lower of other values."""
    largest = values.max()
    if values.ndim == 3 and values.dtype == np.uint16 and not 0 < largest < 1 << 12:
        return (values >> 8).astype(np.uint8)
    narrowed, non_pixels = narrow(values)
    is_dark = largest > 0 and (values.ndim == 3 and values.dtype == np.uint16 or largest <= 1)
    if non_pixels or is_dark:
        problem = f"has {values.dtype} values up to {largest:g}, which 8 bits would turn white or black"
        raise LossyConversion(f"{problem}. Drop mode= to get them as they are")
    return narrowed


def _refuse_blanking(values: np.ndarray) -> None:
    """For a picture that is to lose its last channel, which is its transparency."""
    if np.ptp(values[..., -1]) >= 128 and np.ptp(values[..., :-1], axis=(0, 1)).max() < _FAINT:
        problem = "has its drawing in its transparency alone, and would be blank without that"
        raise LossyConversion(f'{problem}. Use mode="RGBA", or save it on a background')


def _converted(values: np.ndarray, channels: int) -> np.ndarray:
    values = values if values.dtype == np.uint8 else _as_bytes(values)
    if values.shape[2:] in ((2,), (4,)) and channels in (1, 3):
        _refuse_blanking(values)
    return np.array(Image.fromarray(values).convert(MODE_OF[channels]))


@dataclass(frozen=True)
class ImageDecoder:
    """How all of a dataset's pictures are delivered."""

    channels: int
    dtype: np.dtype
    is_asked_for: bool = False  # by mode=, so that colors and depth may be lost
    exif: bool = False

    def header(self, data: image.Bytes) -> Header:
        return header(data)

    def turn(self, data: image.Bytes) -> Orientation:
        return Orientation.of(orientation(data)) if self.exif else Orientation()

    def info(self, data: image.Bytes) -> dict[Any, Any]:
        """Pillow's ``info``. A picture that ``exif`` turns has no orientation in it."""
        found = _info(data)
        if not self.exif or not found:
            return found
        stand_in = Image.new("L", (1, 1))
        stand_in.info = found
        return ImageOps.exif_transpose(stand_in).info

    def refuses(self, channels: int, dtype: np.dtype) -> bool:
        """Whether such a picture would lose colors or depth unasked."""
        return not self.is_asked_for and (dtype != self.dtype or self.channels < 3 <= channels)

    def unturned(self, data: image.Bytes) -> np.ndarray:
        """Decode to these channels and this dtype, as (H, W) or (H, W, C)."""
        values = image.decode(data)
        channels = values.shape[2] if values.ndim == 3 else 1
        if (channels, values.dtype) == (self.channels, self.dtype):
            return values
        has_bands = max(channels, self.channels) > 4 or (not self.is_asked_for and header(data).mode == _BANDS)
        if has_bands or self.refuses(channels, values.dtype):
            found = f"has {channels} channel{'s' * (channels > 1)} of {values.dtype}"
            others = f"{'mode= asks for' if self.is_asked_for else 'those that were looked at have'} {self.channels}"
            can_convert = not has_bands and self.dtype == values.dtype == np.uint8
            remedy = 'Use mode="RGB" or mode="L" to convert them all' if can_convert else "Open each kind by itself"
            raise LossyConversion(f"{found}, but {others} of {self.dtype}. {remedy}")
        if self.dtype == np.uint8:
            return _converted(values, self.channels)
        layers, opaque = np.atleast_3d(values), 1 if self.dtype.kind == "f" else np.iinfo(self.dtype).max
        colors = layers[..., :3] if channels > 2 else layers[..., :1].repeat(1 if self.channels < 3 else 3, axis=2)
        alpha = layers[..., -1:] if channels in (2, 4) else np.full_like(layers[..., :1], opaque)
        if self.channels in (2, 4):
            return np.dstack([colors, alpha])
        return colors[..., 0] if self.channels == 1 else colors

    def __call__(self, data: image.Bytes) -> np.ndarray:
        return self.turn(data)(self.unturned(data))


@dataclass(frozen=True)
class PillowDecoder(ImageDecoder):
    """What ``Image.open(file).convert("RGB")`` gives.

    Our own decoders give the same for a valid JPEG or PNG. Whatever they do not take is for Pillow to read or refuse.
    """

    fills_cut_files: bool = False  # Pillow's LOAD_TRUNCATED_IMAGES

    def header(self, data: image.Bytes) -> Header:
        if image.is_jpeg_or_png(data):
            with suppress(CodecError):
                return header(data)
        return _pillow_header(data)

    def unturned(self, data: image.Bytes) -> np.ndarray:
        if image.is_jpeg_or_png(data) and not self.fills_cut_files:
            with suppress(CodecError):
                if (values := image.decode(data)).dtype == np.uint8:
                    return values if values.shape[2:] == (3,) else np.array(Image.fromarray(values).convert("RGB"))
        with image.pillow(data) as picture:
            image.check_size(*picture.size)
            return np.array(picture.convert("RGB"))
