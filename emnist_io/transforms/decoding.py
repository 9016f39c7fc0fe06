"""The step that decodes pictures, a few at a time, so that a batch of them is never held at full size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..base import timing
from ..base.threads import ordered_map
from ..storage.buffers import FRESH, Buffers
from ..table.column import SLAB_BYTES
from ..table.field import IMAGE, MASK, Field
from ..table.pictures import Picture, decoded_together
from .casting import ToPIL, as_given
from .images import PIL_MODES, Images, to_pil
from .kernels import resizing
from .known import KnownStep
from .parameters import InterpolationMode
from .resizing import Resizing
from .stacking import Group, as_images, groups_of, one_by_one, rejoin
from .step import Batch, Compound, Fields, Step, output_of, run


def _resize(picture: Picture, box: np.ndarray, filters: np.ndarray, out: np.ndarray) -> None:
    """Decodes a picture, and resizes its box. ``box``, ``filters`` and ``out`` each have one row."""
    resizing.resample(picture.pixels()[None, None], box, filters, True, resizing.AS_PILLOW, out)


def shrunk(picture: Picture, size: tuple[int, int]) -> np.ndarray:
    """The whole picture, as (C, H, W)."""
    channels, height, width = picture.shape
    out = np.empty((1, channels, *size), np.uint8)
    _resize(picture, np.array([[0, 0, height, width]]), np.array([resizing.BILINEAR]), out)
    return np.asarray(out[0])


def resizes_pictures(step: Step, images: Field) -> bool:
    """Whether a step's work on such images can be done as each one is decoded, which gives Pillow's result.

    Of tensors, only a bilinear resize is within a level of that. The other filters overshoot, and Pillow clips them.
    An alpha channel needs the step's own treatment.
    """
    if not isinstance(step, KnownStep) or not isinstance(step.transform, Resizing) or images.shape[0] == 4:
        return False
    if images.is_pil:
        return step.transform._blends()
    return bool(step.transform.antialias) and step.transform.interpolation == InterpolationMode.BILINEAR


def _field_of(picture: Picture) -> Field:
    return as_given(Field(IMAGE, torch.uint8, picture.shape))


def _as_images(pixels: np.ndarray, memory: Buffers = FRESH) -> Images:
    images = Images(pixels, IMAGE, memory)
    images.is_pil = pixels.shape[1] in PIL_MODES
    return images


def pieces_of(batch: Batch, names: Sequence[str]) -> list[Group]:
    """A batch of ``Picture``s, cut into runs that take a few megabytes once they are decoded."""
    ends = np.cumsum([picture.size for picture in batch.values[IMAGE]]) // SLAB_BYTES
    runs = np.split(np.arange(len(batch)), np.flatnonzero(np.diff(ends)) + 1)
    bare = replace(batch, memory=FRESH)
    return [(positions, bare.select(positions, names)) for positions in runs]


@dataclass(frozen=True)
class Decode(Compound):
    """Decodes a few ``Picture``s, and runs ``steps`` on them, which make them small, before it decodes the next."""

    steps: tuple[Step, ...]
    resizes: bool  # whether the first of the steps ``resizes_pictures``

    def output(self, fields: Fields) -> Fields:
        return output_of(self.steps, fields | {IMAGE: as_given(fields[IMAGE])})

    def __call__(self, batch: Batch) -> Batch:
        if self.resizes and len(self.steps) == 1:  # Each is small as soon as it is decoded.
            return self._resize_each(batch)
        pieces = pieces_of(batch, self.names)
        # The user's code stays on this thread, but the next pictures can be decoded meanwhile.
        threads = batch.threads if self.runs_user_code else 0
        for piece in self._decoded_pieces([piece for _, piece in pieces], threads):
            run(self.steps[self.resizes :], piece).settle()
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
        piece.values[IMAGE] = [self._decoded(picture) for picture in decoded_together(piece.values[IMAGE])]
        return piece

    def _decoded(self, picture: Picture) -> Any:
        if self.steps and self.steps[0].runs_user_code and picture.shape[0] in PIL_MODES:
            return to_pil(picture.pixels(), picture.info())  # Pillow has the channels last, as the decoder has.
        return _as_images(picture.image()[None])

    def _room_for(self, batch: Batch, sizes: np.ndarray) -> list[np.ndarray]:
        """Gives the batch new images of these sizes, and returns the memory of each."""
        channels = batch.values[IMAGE][0].shape[0]
        if (sizes == sizes[0]).all():
            stack = batch.memory.empty((len(batch), channels, *sizes[0].tolist()), np.dtype(np.uint8))
            batch.values[IMAGE] = _as_images(stack, batch.memory)
            return list(stack[:, None])
        arrays = [np.empty((1, channels, *size), np.uint8) for size in sizes.tolist()]
        batch.values[IMAGE] = [_as_images(array) for array in arrays]
        return arrays

    def _resize_each(self, batch: Batch) -> Batch:
        step: Any = self.steps[0]
        transform, uniform, pictures = step.transform, step.uniform(batch.seeds), decoded_together(batch.values[IMAGE])
        with timing.stage("transform"):
            sizes = np.array([picture.shape[1:] for picture in pictures])
            boxes, new_sizes = transform._boxes(uniform, sizes), transform._new_sizes(uniform, sizes)
            largest = int(new_sizes.prod(axis=1, dtype=float).argmax())
            step.check_size(new_sizes[largest].tolist(), _field_of(pictures[largest]), batch, largest)
            boxes = np.column_stack([np.zeros_like(sizes), sizes]) if boxes is None else boxes
            filters = np.resize(transform._filters(uniform), len(batch))
            outs = self._room_for(batch, new_sizes)
            for picture, box, its_filter, out in zip(pictures, boxes[:, None], filters[:, None], outs, strict=True):
                _resize(picture, box, its_filter, out)
            if MASK not in step.names:
                return batch
            masks = batch.values[MASK] = one_by_one(as_images(batch.values[MASK], MASK, FRESH))
            for mask, picture, box, size in zip(masks, pictures, boxes[:, None], new_sizes.tolist(), strict=True):
                transform._resample(box, size, None, _field_of(picture)).apply(mask)
            return rejoin(batch, groups_of(batch, [MASK]), [MASK])


def without_decoding(steps: Sequence[Step]) -> list[Step]:
    """The same steps, for images that something else has decoded."""
    if steps and isinstance(steps[0], Decode):
        return [ToPIL(), *steps[0].steps, *steps[1:]]
    return list(steps)
