"""Prepare images for ``convert``: copy encoded images where possible, and shrink images if asked."""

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
from ..table.field import IMAGE, MASK
from ..table.members import fault
from ..transforms import Resize
from ..transforms.engine.decoding import decode_resized


def _size_for(side: int | None, height: Any, width: Any) -> tuple[Any, Any]:
    """Return the height and width with the shorter side shrunk to at most ``side``, rounded as ``Resize`` does."""
    if side is None or None in (height, width) or min(height, width) <= side:
        return height, width
    longer = int(side * max(height, width) / min(height, width))
    if width <= height:
        return longer, side
    return side, longer


def _encode(original: EncodedImage, pixels: np.ndarray, encoding: str) -> bytes:
    """Encode new pixels for an image. Unless its EXIF orientation was applied, it is kept, so exif=True still works."""
    values = pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)
    orientation = 1
    if not original.source.decoder.exif:
        orientation = image_decoder.orientation(original.data.data)
    if orientation == 1:
        return image.encode(values, encoding)
    tags = Image.Exif()
    tags[image_decoder.ORIENTATION] = orientation
    stream = io.BytesIO()
    Image.fromarray(values).save(stream, encoding, exif=tags, quality=image.JPEG_QUALITY)
    return stream.getvalue()


def _rewritten(original: EncodedImage, side: int | None, encoding: str | None) -> bytes:
    """Return the image's own bytes if they will do, and else new ones. ``encoding`` is None unless the user chose."""
    size = _size_for(side, *original.shape[1:])
    header = original.header
    decoder = original.source.decoder
    # A copy is read with the dataset's channels, but with its own depth. Decoding refuses a loss that nobody asked for.
    fits = header.dtype == decoder.dtype and not decoder.refuses(header.channels, header.dtype)
    if fits and size == original.shape[1:] and not any(original.turn) and encoding in (None, header.encoding):
        if header.encoding == "jpeg":
            try:
                image.check_jpeg_end(original.data.data)
            except CodecError as error:
                raise fault(original.source.members, original.row, error) from None
        return original.data.tobytes()
    if not encoding:
        lossy = header.encoding in ("jpeg", "webp") and image.can_encode(original.shape[0], np.dtype(np.uint8), "jpeg")
        encoding = "jpeg" if lossy else "png"
    return _encode(original, decode_resized(original, size), encoding)


def _resized(values: np.ndarray, side: int | None, is_mask: bool) -> np.ndarray:
    """Return one image or mask, with its shorter side at most ``side``. A mask takes the nearest value."""
    height, width = values.shape[-2:]
    size = _size_for(side, height, width)
    if size == (height, width):
        return values
    if is_mask:
        new_height, new_width = size
        rows = ((np.arange(new_height) + 0.5) * height / new_height).astype(np.int64)
        columns = ((np.arange(new_width) + 0.5) * width / new_width).astype(np.int64)
        return values[..., rows[:, None], columns]
    return np.asarray(Resize(size)(torch.from_numpy(values.copy())))


def rewritten(content: Content, side: int | None, encoding: str | None) -> Content:
    """Return the content with each ``EncodedImage`` as bytes, and with no shorter side above ``side``."""
    if side is not None and IMAGE not in content.fields:
        raise ValueError("resize= is for images, but the source has none.")

    def rewrite(block: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        new_block = dict(block)
        for name in block.keys() & {IMAGE, MASK}:
            if isinstance(block[name][0], EncodedImage):
                new_block[name] = objects([_rewritten(original, side, encoding) for original in block[name]])
            elif side is not None:
                resized = [_resized(values, side, name == MASK) for values in block[name]]
                new_block[name] = objects(resized) if block[name].dtype.hasobject else np.stack(resized)
        return new_block

    fields = dict(content.fields)
    for name in fields.keys() & {IMAGE, MASK}:
        shape = fields[name].shape
        fields[name] = replace(fields[name], shape=(*shape[:-2], *_size_for(side, *shape[-2:])))
    return replace(content, fields=fields, blocks=ordered_map(rewrite, content.blocks, resources.cores(), ahead=1))
