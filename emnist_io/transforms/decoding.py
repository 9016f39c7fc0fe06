"""The step that decodes pictures, a few at a time, so that a batch of them is never held at full size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..base import timing
from ..base.threads import ordered_map
from ..storage.buffers import FRESH
from ..table.column import SLAB_BYTES
from ..table.field import IMAGE, MASK, Field
from ..table.pictures import Picture
from .casting import ToPIL, as_given
from .geometry import Resample
from .images import PIL_MODES, Images, to_pil
from .known import KnownStep
from .resizing import Resizing
from .stacking import groups_of, rejoin
from .step import Batch, Compound, Fields, Step, output_of, run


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


def resizes_pictures(step: Step, images: Field) -> bool:
    """Whether a step's work on such images can be done as each one is decoded."""
    if not isinstance(step, KnownStep) or not isinstance(step.transform, Resizing):
        return False
    return step.transform._blends() and bool(step.transform.antialias or images.is_pil)


def _field_of(picture: Picture) -> Field:
    return as_given(Field(IMAGE, torch.uint8, picture.shape))


def _as_images(pixels: np.ndarray) -> Images:
    images = Images(pixels[None])
    images.is_pil = len(pixels) in PIL_MODES
    return images


def _pieces(pictures: Sequence[Picture]) -> list[np.ndarray]:
    """The pictures' positions, cut into runs of a few megabytes."""
    ends = np.cumsum([picture.size for picture in pictures]) // SLAB_BYTES
    return np.split(np.arange(len(pictures)), np.flatnonzero(np.diff(ends)) + 1)


@dataclass(frozen=True)
class Decode(Compound):
    """Decodes a few ``Picture``s, and runs ``steps`` on them, which make them small, before it decodes the next."""

    steps: tuple[Step, ...]
    resizes: bool  # whether the first of the steps ``resizes_pictures``

    def output(self, fields: Fields) -> Fields:
        return output_of(self.steps, fields | {IMAGE: as_given(fields[IMAGE])})

    def __call__(self, batch: Batch) -> Batch:
        if self.resizes and len(self.steps) == 1:  # Each is small as soon as it is decoded.
            batch = self._resize_each(batch)
            return rejoin(batch, groups_of(batch, self.names), self.names)
        bare = replace(batch, memory=FRESH)
        pieces = [(positions, bare.select(positions, self.names)) for positions in _pieces(batch.values[IMAGE])]
        # The user's code stays on this thread, but the next pictures can be decoded meanwhile.
        threads = batch.threads if self.runs_user_code else 0
        for piece in self._decoded_pieces([piece for _, piece in pieces], threads):
            run(self.steps[self.resizes :], piece)
            _drop_full_size(piece)
        return rejoin(batch, pieces, self.names)

    def _decoded_pieces(self, pieces: list[Batch], threads: int) -> Iterator[Batch]:
        if not threads:
            yield from map(self._decode, pieces)
            return

        def timed(piece: Batch) -> tuple[Batch, timing.Tally]:
            with timing.own_tally() as tally:
                return self._decode(piece), tally

        for piece, tally in ordered_map(timed, pieces, threads, ahead=1):
            timing.add(tally, threads)
            yield piece

    def _decode(self, piece: Batch) -> Batch:
        if self.resizes:
            return self._resize_each(piece)
        piece.values[IMAGE] = [self._decoded(picture) for picture in piece.values[IMAGE]]
        return piece

    def _decoded(self, picture: Picture) -> Any:
        if self.steps and self.steps[0].runs_user_code and picture.shape[0] in PIL_MODES:
            return to_pil(picture.pixels())  # Pillow has the channels last, as the decoder has.
        return _as_images(picture.image())

    def _resize_each(self, batch: Batch) -> Batch:
        """A JPEG is decoded at a smaller scale where that is enough.

        The scale does not depend on the draws, so that a cache can keep the picture and give the same results.
        """
        step: Any = self.steps[0]
        images, geometries = [], []
        with timing.stage("transform"):
            for position, picture in enumerate(batch.values[IMAGE]):
                seed = None if batch.seeds is None else batch.seeds[position : position + 1]
                (geometry,) = step.draw(seed, _field_of(picture))
                step.check_size(geometry, _field_of(picture), batch, position)
                size = picture.shape[1:]
                box = (0, 0, *size) if geometry.boxes is None else geometry.boxes[0].tolist()
                images.append(_as_images(resized(picture, box, geometry.size, step.transform._most_reduction(*size))))
                geometries.append(geometry)
            if MASK in step.names:
                batch.values[MASK] = _resized_masks(batch.values[MASK], geometries)
        batch.values[IMAGE] = images
        return batch


def without_decoding(steps: Sequence[Step]) -> list[Step]:
    """The same steps, for images that something else has decoded."""
    if steps and isinstance(steps[0], Decode):
        return [ToPIL(), *steps[0].steps, *steps[1:]]
    return list(steps)


def _resized_masks(masks: np.ndarray, geometries: list[Resample]) -> list[Images]:
    moved = [Images(mask[None], MASK) for mask in masks]
    for mask, geometry in zip(moved, geometries, strict=True):
        geometry.apply(mask)
    return moved


def _drop_full_size(piece: Batch) -> None:
    """Carries out any crop that has only been noted."""
    for values in piece.values.values():
        for images in values if isinstance(values, list) else [values]:
            if isinstance(images, Images):
                images.gather()
