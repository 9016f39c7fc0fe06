"""Pictures as a dataset's images: all with the same channels, and upright if that is asked for."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from . import CodecError, image

MODE_OF = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
CLIPS = " (as in Pillow, deeper grey is then clipped at 255)"
ORIENTATION = 0x0112  # the EXIF tag

_PNG_MODES = {0: ("L", 1), 2: ("RGB", 3), 3: ("P", 3), 4: ("LA", 2), 6: ("RGBA", 4)}
_JPEG_MODES = {1: ("L", 1), 3: ("RGB", 3), 4: ("CMYK", 3)}
_UINT8, _UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)


class Unfitting(CodecError):
    """The picture is sound, but cannot have the dataset's channels or dtype without a loss."""


class Header(NamedTuple):
    """What a picture's first bytes say. The channels and the dtype are those that ``image.decode`` gives."""

    encoding: str
    height: int
    width: int
    mode: str  # as it is stored, by Pillow's names
    channels: int
    dtype: np.dtype


def header(data: image.Bytes) -> Header:
    """Read a picture's header. A picture with more pixels than the limit is refused."""
    if (encoding := image.encoding_of(data)) == "npy":
        raise CodecError("is a .npy array, among pictures")
    if encoding in ("png", "jpeg"):
        width, height, (depth, colours) = image.picture_header(data)
        mode, channels = (_PNG_MODES if encoding == "png" else _JPEG_MODES).get(colours, ("", 0))
        if not channels:
            raise CodecError("has a damaged header")
        if encoding == "png" and channels in (1, 3):
            channels += b"tRNS" in bytes(data[:65536]).partition(b"IDAT")[0]
        dtype = _UINT16 if depth > 8 else _UINT8
    else:
        from PIL import ImageMode

        with image.pillow(data) as picture:
            (width, height), mode, plain = picture.size, picture.mode, ImageMode.getmode(image.pillow_mode(picture))
            channels, dtype = len(plain.bands), np.dtype(plain.typestr).newbyteorder("=")
            dtype = _UINT16 if image.is_deep_tiff(picture) else dtype
    image.check_size(width, height)
    return Header(encoding, height, width, mode, channels, dtype)


def orientation(data: image.Bytes) -> int:
    """The EXIF orientation, where 1 is upright. A TIFF has 1, because its decoder turns it in any case."""
    encoding = image.encoding_of(data)
    # Pillow would decode all of a PNG to look for the tag.
    if encoding not in ("jpeg", "webp") and (encoding != "png" or b"eXIf" not in bytes(data)):
        return 1
    with image.pillow(data) as picture:
        found = picture.getexif().get(ORIENTATION)
    return found if found in range(1, 9) else 1


class Turn(NamedTuple):
    """What makes a picture upright: first rows and columns may swap, and then each may be reversed."""

    swaps: bool = False
    reverses_rows: bool = False
    reverses_columns: bool = False

    @classmethod
    def of(cls, orientation: int) -> "Turn":
        return cls(orientation > 4, orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7))

    def transposed(self) -> "Turn":
        return Turn(not self.swaps, self.reverses_columns, self.reverses_rows)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """A view of an array whose first two axes are rows and columns."""
        values = values.swapaxes(0, 1) if self.swaps else values
        return values[:: -1 if self.reverses_rows else 1, :: -1 if self.reverses_columns else 1]


def _converted(values: np.ndarray, channels: int) -> np.ndarray:
    """As Pillow's ``convert``, which keeps the upper byte of 16-bit colours, and clips 16-bit grey."""
    from PIL import Image

    values = (values >> 8).astype(np.uint8) if values.ndim == 3 and values.dtype == np.uint16 else values
    picture = Image.fromarray(values)
    return np.array((picture if values.dtype == np.uint8 else picture.convert("L")).convert(MODE_OF[channels]))


@dataclass(frozen=True)
class Look:
    """How all of a dataset's pictures are delivered."""

    channels: int
    dtype: np.dtype
    is_asked_for: bool = False  # by mode=, so that colours and depth may be lost
    exif: bool = False

    def turn(self, data: image.Bytes) -> Turn:
        return Turn.of(orientation(data)) if self.exif else Turn()

    def refuses(self, channels: int, dtype: np.dtype) -> bool:
        """Whether such a picture would lose colours or depth unasked."""
        return not self.is_asked_for and (dtype != self.dtype or self.channels < 3 <= channels)

    def unturned(self, data: image.Bytes, reduce: int = 1) -> np.ndarray:
        """Decode to these channels and this dtype, as (H, W) or (H, W, C). ``reduce`` is as for ``image.decode``."""
        values = image.decode(data, reduce=reduce)
        channels = values.shape[2] if values.ndim == 3 else 1
        if (channels, values.dtype) == (self.channels, self.dtype):
            return values
        if self.refuses(channels, values.dtype):
            found = f"has {channels} channel{'s' * (channels > 1)} of {values.dtype}"
            others = f"those that were looked at have {self.channels} of {self.dtype}"
            remedy = f'Use mode="RGB" or mode="L" to convert them all to 8 bits{CLIPS * (values.dtype != self.dtype)}'
            raise Unfitting(f"{found}, but {others}. {remedy}")
        if self.dtype == np.uint8:
            return _converted(values, self.channels)
        layers = np.atleast_3d(values)
        colours = layers[..., :3] if channels > 2 else layers[..., :1].repeat(1 if self.channels < 3 else 3, axis=2)
        alpha = layers[..., -1:] if channels in (2, 4) else np.full_like(layers[..., :1], np.iinfo(np.uint16).max)
        if self.channels in (2, 4):
            return np.dstack([colours, alpha])
        return colours[..., 0] if self.channels == 1 else colours

    def __call__(self, data: image.Bytes) -> np.ndarray:
        return self.turn(data)(self.unturned(data))


@dataclass(frozen=True)
class AsPillow(Look):
    """What ``Image.open(file).convert("RGB")`` gives. Our own decoders give the same for a sound JPEG or PNG."""

    fills_cut_files: bool = False  # Pillow's LOAD_TRUNCATED_IMAGES

    def unturned(self, data: image.Bytes, reduce: int = 1) -> np.ndarray:
        if image.encoding_of(data) in ("jpeg", "png") and not self.fills_cut_files:
            return super().unturned(data, reduce)
        with image.pillow(data) as picture:
            image.check_size(*picture.size)
            if reduce > 1 and min(picture.size) >= reduce:
                picture.draft(None, (picture.width // reduce, picture.height // reduce))
            return np.array(picture.convert("RGB"))
