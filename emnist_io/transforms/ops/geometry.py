"""The parameters of a geometric transform: a crop, a border, a flip or a resampling.

They are chosen once, and then applied to the images and to their masks, or handed to DALI. Each array has a row for
each image, or one row for all.
"""

import enum
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ...table.field import MASK
from ..kernels import cropping, resizing
from .alpha import has_alpha, premultiplied
from .images import Images, as_numbers
from .parameters import Fills


class Geometry(ABC):
    """A movement of pixels, with all its random parameters chosen."""

    def apply(self, images: Images) -> None:
        """Apply the movement to images or masks, in place. A mask's values are never blended."""
        with images.widened():
            self._move(images)

    @abstractmethod
    def _move(self, images: Images) -> None: ...


@dataclass(frozen=True)
class Crop(Geometry):
    """A window of each image. Where it reaches outside the image, it has ``fill``."""

    corners: np.ndarray  # (top, left)
    size: tuple[int, int]
    fill: Fills

    def _move(self, images: Images) -> None:
        picked = []
        has_gaps = False
        for axis in range(2):
            indices = np.empty((len(self.corners), self.size[axis]), np.int32)
            has_gaps |= cropping.window(self.corners, axis, images.size[axis], indices)
            picked.append(indices)
        rows, columns = picked
        images.pick(rows, columns, self.fill[images.role] if has_gaps else None)


@dataclass(frozen=True)
class Border(Geometry):
    """A border that repeats the image's own pixels. A negative width crops."""

    padding: tuple[int, ...]  # left, top, right and bottom
    mode: str  # as for np.pad

    def _sources(self, length: int, before: int, after: int) -> np.ndarray:
        """Return the source index of each output pixel along one axis."""
        kept = np.arange(max(0, -before), length - max(0, -after), dtype=np.int32)
        return np.pad(kept, (max(0, before), max(0, after)), self.mode)  # type: ignore[call-overload]

    def _move(self, images: Images) -> None:
        left, top, right, bottom = self.padding
        height, width = images.size
        images.pick(self._sources(height, top, bottom), self._sources(width, left, right))


@dataclass(frozen=True)
class Flip(Geometry):
    """A reversal of the rows (axis 0) or the columns (axis 1) of the images for which ``flipped`` is true."""

    axis: int
    flipped: np.ndarray  # bool

    def _move(self, images: Images) -> None:
        picked = [np.arange(side, dtype=np.int32) for side in images.size]
        both_ways = np.stack([picked[self.axis], picked[self.axis][::-1]])
        picked[self.axis] = both_ways.take(self.flipped, axis=0)
        images.pick(picked[0], picked[1])


class Nearest(enum.Enum):
    """The rule by which nearest-neighbor resizing picks the source of an output pixel."""

    CORNER = enum.auto()  # the one under its upper left corner, as torch's "nearest" does
    CENTER = enum.auto()  # the one under its center, as torch's "nearest-exact" does
    PILLOW = enum.auto()  # as CENTER, but with Pillow's rounding


@dataclass(frozen=True)
class Resample(Geometry):
    """A resize of a box of each image to ``size``."""

    boxes: np.ndarray | None  # (top, left, height, width); None for the whole image
    size: tuple[int, int]
    filters: np.ndarray | None  # as ``kernels.resizing`` numbers them; None for the nearest pixel
    antialias: bool
    rounding: int  # see ``kernels.resizing``
    nearest: Nearest  # for images that are not blended
    mask_nearest: Nearest

    def _move(self, images: Images) -> None:
        if self.boxes is None and self.size == images.size:
            return
        boxes = self.boxes
        if boxes is None:
            boxes = np.array([[0, 0, *images.size]])
        if self.filters is not None and images.role != MASK:
            self._blend(images, boxes, self.filters)
            return
        rule = self.mask_nearest if images.role == MASK else self.nearest
        top, left, height, width = boxes.T[:, :, None]
        rows = top + _nearest(height, self.size[0], rule)
        columns = left + _nearest(width, self.size[1], rule)
        images.pick(rows, columns)

    def _blend(self, images: Images, boxes: np.ndarray, filters: np.ndarray) -> None:
        kept = {}
        if images.is_pil and has_alpha(images.field):
            kept = self._crops_to_keep(images, boxes)
        with premultiplied(images):
            planes = as_numbers(images.values)[..., None]
            out = images.empty(self.size)
            self._resample(planes, boxes, filters, as_numbers(out))
            images.values = out
        for row, crop in kept.items():
            images.values[row] = crop

    def apply_to_decoded(self, pixels: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Resize one decoded (H, W, C) image into ``out``, which is (1, C, *size), and return ``out``.

        The pixels are read where they are, whereas ``apply`` needs a full-size copy with the channels first.
        An alpha channel is treated like any other.
        """
        assert self.boxes is not None and self.filters is not None
        self._resample(pixels[None, None], self.boxes, self.filters, out)
        return out

    def _resample(self, planes: np.ndarray, boxes: np.ndarray, filters: np.ndarray, out: np.ndarray) -> None:
        resizing.resample(planes, boxes, filters, self.antialias, self.rounding, out)

    def _crops_to_keep(self, images: Images, boxes: np.ndarray) -> dict[int, np.ndarray]:
        """Return, by row, the crops that have the output size already.

        Pillow copies such a box instead of resizing it, which keeps the colors of its transparent pixels.
        """
        crops = {}
        for row, (top, left, height, width) in enumerate(np.resize(boxes, (len(images), 4)).tolist()):
            if (height, width) == self.size:
                crops[row] = images.values[row, :, top : top + height, left : left + width].copy()
        return crops


def _nearest(lengths: np.ndarray, side: int, rule: Nearest) -> np.ndarray:
    """Return the source index of each of ``side`` output pixels along one axis, in boxes of these lengths."""
    # The arithmetic is Pillow's or torch's, so that a position exactly between two pixels gives the same pixel.
    if rule is Nearest.PILLOW:
        positions = np.cumsum((lengths / side) * np.r_[0.5, np.ones(side - 1)], axis=1)
    else:
        offset = 0.5 if rule is Nearest.CENTER else 0
        pixels = np.arange(side, dtype=np.float32) + offset
        positions = pixels * (lengths.astype(np.float32) / np.float32(side))
    return np.minimum(positions.astype(np.int64), lengths - 1)


@dataclass(frozen=True)
class OnRows(Geometry):
    """A geometry that keeps the size, for the images in ``rows`` alone. It has a row for each of those."""

    rows: np.ndarray
    geometry: Geometry

    def _move(self, images: Images) -> None:
        if len(self.rows):
            chosen = images.holding(images.values[self.rows])
            self.geometry.apply(chosen)
            images.values[self.rows] = chosen.values
