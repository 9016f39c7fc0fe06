"""Decode one picture and resize a box of it, with Pillow's antialiasing."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from ..table.pictures import Picture


def _from_reduced(picture: Picture, pixels: np.ndarray, box: Sequence[int], size: tuple[int, int]) -> np.ndarray:
    """Resizes a box of a picture whose ``pixels`` were decoded at a reduced scale.

    The box's edges then lie within pixels. Pillow can resize such a box, and torch cannot.
    """
    _, height, width = picture.shape
    scale = 2 ** round(np.log2(max(height, width) / max(pixels.shape[:2])))
    # The last row and column stand for fewer pixels than the others. Turning the picture may have made them the first.
    top = box[0] + (pixels.shape[0] * scale - height) * picture.turn.reverses_rows
    left = box[1] + (pixels.shape[1] * scale - width) * picture.turn.reverses_columns
    first_row, first_column, top, left = top // scale, left // scale, top % scale, left % scale
    bottom, right = (top + box[2]) / scale, (left + box[3]) / scale
    part = pixels[first_row : first_row + int(np.ceil(bottom)), first_column : first_column + int(np.ceil(right))]
    found = Image.fromarray(part if part.shape[2] > 1 else part[..., 0]).resize(
        size[::-1], Image.Resampling.BILINEAR, (left / scale, top / scale, right, bottom)
    )
    return np.atleast_3d(np.array(found)).transpose(2, 0, 1)


def resized(picture: Picture, box: Sequence[int], size: tuple[int, int], most_reduction: float = 1) -> np.ndarray:
    """Decodes a picture, and resizes its box (top, left, height, width) to a new (C, H, W) array.

    A JPEG may be decoded up to ``most_reduction`` times smaller, which is quicker.
    """
    pixels = picture.pixels(next((each for each in (8, 4, 2) if each <= most_reduction), 1))
    if pixels.shape[:2] != picture.shape[1:]:
        return _from_reduced(picture, pixels, box, size)
    top, left, height, width = box
    part = torch.from_numpy(pixels[top : top + height, left : left + width]).permute(2, 0, 1)[None]
    return torch.nn.functional.interpolate(part, size, mode="bilinear", antialias=True)[0].numpy()


def shrunk(picture: Picture, size: tuple[int, int]) -> np.ndarray:
    """The whole picture, as (C, H, W)."""
    return picture.image() if size == picture.shape[1:] else resized(picture, (0, 0, *picture.shape[1:]), size)
