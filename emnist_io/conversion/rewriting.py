"""What ``convert`` does with pictures: it copies their bytes where it can, and shrinks images if asked."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..base import resources
from ..base.threads import ordered_map
from ..codecs import CodecError, image, image_decoder
from ..formats.content import Content
from ..table.column import objects
from ..table.encoded_images import EncodedImage
from ..table.field import IMAGE, MASK, Field
from ..table.members import fault
from ..transforms import Resize
from ..transforms.engine.decoding import shrunk


def _size_for(side: int | None, height: Any, width: Any) -> tuple[Any, Any]:
    """The height and width after shrinking the shorter side to at most ``side``, rounded as ``Resize`` does."""
    if side is None or None in (height, width) or min(height, width) <= side:
        return height, width
    longer = int(side * max(height, width) / min(height, width))
    return (longer, side) if width <= height else (side, longer)


def _encoded(picture: EncodedImage, pixels: np.ndarray, encoding: str) -> bytes:
    """Pixels that were not turned keep their picture's orientation tag, so that exif=True still works on the copy."""
    values, data = pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0), picture.data.data
    if picture.source.decoder.exif or (orientation := image_decoder.orientation(data)) == 1:
        return image.encode(values, encoding)
    stream, tags = io.BytesIO(), Image.Exif()
    tags[image_decoder.ORIENTATION] = orientation
    Image.fromarray(values).save(stream, encoding, exif=tags, quality=image.JPEG_QUALITY)
    return stream.getvalue()


def _rewritten(picture: EncodedImage, side: int | None, encoding: str | None) -> bytes:
    """The picture's own bytes if they will do, and else new ones. ``encoding`` is None unless the user chose it."""
    size, own = _size_for(side, *picture.shape[1:]), picture.header.encoding
    # A copy is read with the dataset's channels, but with its own depth. Decoding refuses a loss that nobody asked for.
    decoder = picture.source.decoder
    fits = picture.header.dtype == decoder.dtype and not decoder.refuses(picture.header.channels, picture.header.dtype)
    if fits and size == picture.shape[1:] and not any(picture.turn) and encoding in (None, own):
        try:
            if own == "jpeg":
                image.check_jpeg_end(picture.data.data)
        except CodecError as error:
            raise fault(picture.source.members, picture.row, error) from None
        return picture.data.tobytes()
    lossy = own in ("jpeg", "webp") and image.can_encode(picture.shape[0], np.dtype(np.uint8), "jpeg")
    return _encoded(picture, shrunk(picture, size), encoding or ("jpeg" if lossy else "png"))


def _resized(values: np.ndarray, side: int | None, is_mask: bool) -> np.ndarray:
    """One image or mask, with its shorter side at most ``side``. A mask takes the nearest value."""
    if (size := _size_for(side, *values.shape[-2:])) == values.shape[-2:]:
        return values
    if is_mask:
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(np.int64)
            for new, old in zip(size, values.shape[-2:], strict=True)
        )
        return values[..., rows[:, None], columns]
    return np.asarray(Resize(size)(torch.from_numpy(values.copy())))


def rewritten(content: Content, side: int | None, encoding: str | None) -> Content:
    """The content with each ``EncodedImage`` as bytes, and with no shorter side above ``side``."""
    if side is not None and IMAGE not in content.fields:
        raise ValueError("resize= is for images, but the source has none.")

    def smaller(field: Field) -> Field:
        return replace(field, shape=(*field.shape[:-2], *_size_for(side, *field.shape[-2:])))

    def rewrite(block: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        found = dict(block)
        for name in block.keys() & {IMAGE, MASK}:
            if isinstance(block[name][0], EncodedImage):
                found[name] = objects([_rewritten(picture, side, encoding) for picture in block[name]])
            elif side is not None:
                each = [_resized(values, side, name == MASK) for values in block[name]]
                found[name] = objects(each) if block[name].dtype.hasobject else np.stack(each)
        return found

    fields = {name: smaller(field) if name in (IMAGE, MASK) else field for name, field in content.fields.items()}
    return replace(content, fields=fields, blocks=ordered_map(rewrite, content.blocks, resources.cores(), ahead=1))
