"""The kinds of geometry that give each new pixel a place of its own in the image."""

import functools
from abc import abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from ...base import rng
from ...base.compiling import kernel
from ...table.field import MASK
from ..kernels import bicubic, blurring, warping
from .alpha import premultiplied
from .geometry import Geometry
from .images import Images, as_numbers, bits, contiguous, sums_dtype
from .parameters import NEAREST_MODES, Fills, InterpolationMode

_PIXELS_AT_ONCE = 1 << 18  # Their places take 8 bytes each, and should stay in the cache.
_FIXED_POINT = 1 << 16
_REACH = _FIXED_POINT // 8  # pixels, within which those numbers cannot overflow
_IDENTITY = np.array([[1, 0, 0, 0, 1, 0]], np.float32)


@functools.lru_cache(8)
def _indices(height: int, width: int) -> np.ndarray:
    """The column and the row of each pixel."""
    return np.indices((height, width), np.int32).reshape(2, -1)[::-1].copy()


@functools.lru_cache(8)
def _centers(height: int, width: int) -> np.ndarray:
    """The x and the y of each pixel's center."""
    return _indices(height, width).astype(np.float32) + np.float32(0.5)


@kernel
def _to_fixed_point(maps: np.ndarray, height: int, width: int, out: np.ndarray) -> bool:
    """Pillow's numbers for ``maps``, which start from a pixel's center. False if they could overflow."""
    for image in range(len(maps)):
        for at in (0, 3):
            across, down, shift = maps[image, at], maps[image, at + 1], maps[image, at + 2]
            if not (abs(across) * width < _REACH and abs(down) * height < _REACH and abs(shift) < _REACH):
                return False
            out[image, at] = np.floor(across * _FIXED_POINT + 0.5)
            out[image, at + 1] = np.floor(down * _FIXED_POINT + 0.5)
            out[image, at + 2] = np.floor((shift + (0.5 * across + 0.5 * down)) * _FIXED_POINT + 0.5)
    return True


def _room_for_nearest(pixels: np.ndarray, color: np.ndarray, out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    height, width = pixels.shape[2:]
    return np.repeat(bits(color)[:, None], (height + 2) * (width + 2), axis=1), np.empty(out.shape[2], np.uint32)


@dataclass(frozen=True)
class Warped(Geometry):
    """Base of the warps. A subclass says where the pixels come from."""

    size: tuple[int, int]
    interpolation: InterpolationMode
    fill: Fills
    outline: int  # see ``kernels.warping``

    @abstractmethod
    def _places(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The ``maps`` and the ``grids`` of some of the images, as the kernels take them."""

    def _at_once(self, count: int) -> int:
        """For how many of ``count`` images the places are made at a time."""
        return max(1, _PIXELS_AT_ONCE // (self.size[0] * self.size[1]))

    def _move(self, images: Images) -> None:
        is_nearest = images.role == MASK or self.interpolation in NEAREST_MODES
        is_pillows = not is_nearest and not isinstance(self, Elastic)  # torchvision makes a tensor for that one.
        with premultiplied(images) if is_pillows else nullcontext():
            self._warp(images, is_nearest)

    def _warp(self, images: Images, is_nearest: bool) -> None:
        fill = self.fill[images.role]
        pixels = contiguous(images.pixels) if is_nearest and not any(fill) else images.values  # 0 is on any scale.
        out, color = images.empty(self.size), images.color(fill)
        planes = out.reshape(*out.shape[:2], -1)
        step = self._at_once(len(images))
        for start in range(0, len(images), step):
            rows = slice(start, start + step)
            if is_nearest:
                self._pick(pixels[rows], rows, color, planes[rows])
            else:
                self._blend(as_numbers(pixels[rows]), rows, color, as_numbers(planes[rows]))
        images.pixels = out

    def _pick(self, pixels: np.ndarray, rows: slice, color: np.ndarray, out: np.ndarray) -> None:
        room = _room_for_nearest(pixels, color, out)
        warping.nearest(bits(pixels).reshape(-1), pixels.shape[2:], *self._places(rows), *room, bits(out))

    def _blend(self, pixels: np.ndarray, rows: slice, color: np.ndarray, out: np.ndarray) -> None:
        fill = color.astype(sums_dtype(pixels))
        if self.interpolation == InterpolationMode.BICUBIC:
            bicubic.warp(pixels, *self._places(rows), fill, out)
        else:
            warping.bilinear(pixels, *self._places(rows), fill, self.outline, out)


@dataclass(frozen=True)
class Affine(Warped):
    maps: np.ndarray  # the 2 x 3 matrix, flat, from a new pixel's (x, y) to its source's. Pixel k covers k to k + 1.

    def _places(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        return self.maps[rows].astype(np.float32), _centers(*self.size)[None]

    def _at_once(self, count: int) -> int:
        return count  # All images share one grid.

    def _pick(self, pixels: np.ndarray, rows: slice, color: np.ndarray, out: np.ndarray) -> None:
        fixed = np.empty((len(pixels), 6), np.int32)
        if self.outline != warping.SHARP or not _to_fixed_point(self.maps[rows], *self.size, fixed):
            return super()._pick(pixels, rows, color, out)
        room = _room_for_nearest(pixels, color, out)
        source = bits(pixels).reshape(-1)
        warping.nearest_as_pillow(source, pixels.shape[2:], fixed, _indices(*self.size), *room, bits(out))


@dataclass(frozen=True)
class Perspective(Warped):
    homographies: np.ndarray  # the 3 x 3 matrix from a new pixel's (x, y, 1) to its source's

    def _places(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        homographies, centers = self.homographies[rows], _centers(*self.size)
        grids = np.empty((len(homographies), *centers.shape), np.float32)
        warping.project(homographies, centers, grids)
        return _IDENTITY, grids


@dataclass(frozen=True)
class Elastic(Warped):
    """Moves each pixel by blurred noise. The noise is made from the seeds when it is needed, since it is large."""

    seeds: np.ndarray
    reaches: tuple[float, ...]  # how many pixels the noise would move at most if it were not blurred, in x and in y
    sides: tuple[int, ...]  # of the blur's window, for the moves in x and for those in y; 0 for no blur
    sigmas: tuple[float, ...]

    def moves(self, rows: slice) -> np.ndarray:
        """(images, 2, height, width): how far right and how far down each pixel's source lies."""
        moves = rng.noise(self.seeds[rows], self.size[0] * self.size[1]).reshape(-1, 2, *self.size)
        if self.sides[0] == self.sides[1] > 0:
            blurring.blur(moves, self.sides, np.array([self.sigmas]))
        elif any(self.sides):
            for axis, side in enumerate(self.sides):
                plane = moves[:, axis : axis + 1].copy()
                blurring.blur(plane, (side, side), np.array([self.sigmas]))
                moves[:, axis : axis + 1] = plane
        moves -= 0.5
        moves *= 2 * np.array(self.reaches, np.float32)[:, None, None]
        return moves

    def _places(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        grids = self.moves(rows).reshape(-1, *_centers(*self.size).shape)
        grids += _centers(*self.size)
        return _IDENTITY, grids
