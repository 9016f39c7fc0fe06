"""The geometries of the warps, which give each output pixel its own source position: affine, perspective, elastic."""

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
from .images import Images, as_numbers, bits, compute_dtype, contiguous
from .parameters import NEAREST_MODES, Fills, InterpolationMode

_PIXELS_AT_ONCE = 1 << 18  # Their source positions take 8 bytes each, and should stay in the CPU cache.
_FIXED_POINT = 1 << 16
_REACH = _FIXED_POINT // 8  # the distance in pixels within which the fixed-point numbers cannot overflow
_IDENTITY = np.array([[1, 0, 0, 0, 1, 0]], np.float32)


@functools.lru_cache(8)
def _indices(height: int, width: int) -> np.ndarray:
    """Return the column and the row of each pixel."""
    return np.indices((height, width), np.int32).reshape(2, -1)[::-1].copy()


@functools.lru_cache(8)
def _centers(height: int, width: int) -> np.ndarray:
    """Return the x and the y of each pixel's center."""
    return _indices(height, width).astype(np.float32) + np.float32(0.5)


@kernel
def _to_fixed_point(maps: np.ndarray, height: int, width: int, out: np.ndarray) -> bool:
    """Convert ``maps`` to Pillow's fixed-point form, which starts from a pixel's center. False if it could overflow."""
    for image in range(len(maps)):
        for start in (0, 3):  # the two rows of the matrix
            per_column = maps[image, start]
            per_row = maps[image, start + 1]
            shift = maps[image, start + 2]
            if not (abs(per_column) * width < _REACH and abs(per_row) * height < _REACH and abs(shift) < _REACH):
                return False
            out[image, start] = np.floor(per_column * _FIXED_POINT + 0.5)
            out[image, start + 1] = np.floor(per_row * _FIXED_POINT + 0.5)
            out[image, start + 2] = np.floor((shift + (0.5 * per_column + 0.5 * per_row)) * _FIXED_POINT + 0.5)
    return True


def _scratch_for_nearest(pixels: np.ndarray, color: np.ndarray, out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Allocate the ``tiles`` and the ``offsets`` that the nearest-neighbor kernels work in."""
    height, width = pixels.shape[2:]
    tiles = np.repeat(bits(color)[:, None], (height + 2) * (width + 2), axis=1)
    offsets = np.empty(out.shape[2], np.uint32)
    return tiles, offsets


@dataclass(frozen=True)
class Warped(Geometry):
    """Base class of the warps. A subclass says where the pixels come from."""

    size: tuple[int, int]
    interpolation: InterpolationMode
    fill: Fills
    outline: int  # see ``kernels.warping``

    @abstractmethod
    def _maps_and_grids(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``maps`` and the ``grids`` of the images in ``rows``, as the kernels take them."""

    def _at_once(self, count: int) -> int:
        """Return for how many of ``count`` images the grids are made at a time."""
        return max(1, _PIXELS_AT_ONCE // (self.size[0] * self.size[1]))

    def _move(self, images: Images) -> None:
        is_nearest = images.role == MASK or self.interpolation in NEAREST_MODES
        # torchvision converts a PIL image to a tensor for the elastic warp, so Pillow's alpha handling does not apply.
        premultiplies = not is_nearest and not isinstance(self, Elastic)
        with premultiplied(images) if premultiplies else nullcontext():
            self._warp(images, is_nearest)

    def _warp(self, images: Images, is_nearest: bool) -> None:
        fill = self.fill[images.role]
        if is_nearest and not any(fill):
            pixels = contiguous(images.pixels)  # A fill of 0 is the same on any scale, so scaling can stay deferred.
        else:
            pixels = images.values
        out = images.empty(self.size)
        color = images.color(fill)
        planes = out.reshape(*out.shape[:2], -1)
        images_at_once = self._at_once(len(images))
        for start in range(0, len(images), images_at_once):
            rows = slice(start, start + images_at_once)
            if is_nearest:
                self._pick(pixels[rows], rows, color, planes[rows])
            else:
                self._blend(as_numbers(pixels[rows]), rows, color, as_numbers(planes[rows]))
        images.pixels = out

    def _pick(self, pixels: np.ndarray, rows: slice, color: np.ndarray, out: np.ndarray) -> None:
        """Warp by nearest neighbor."""
        tiles, offsets = _scratch_for_nearest(pixels, color, out)
        maps, grids = self._maps_and_grids(rows)
        warping.nearest(bits(pixels).reshape(-1), pixels.shape[2:], maps, grids, tiles, offsets, bits(out))

    def _blend(self, pixels: np.ndarray, rows: slice, color: np.ndarray, out: np.ndarray) -> None:
        """Warp by bilinear or bicubic interpolation."""
        fill = color.astype(compute_dtype(pixels))
        maps, grids = self._maps_and_grids(rows)
        if self.interpolation == InterpolationMode.BICUBIC:
            bicubic.warp(pixels, maps, grids, fill, out)
        else:
            warping.bilinear(pixels, maps, grids, fill, self.outline, out)


@dataclass(frozen=True)
class Affine(Warped):
    """An affine warp of each image."""

    maps: np.ndarray  # the flat 2 x 3 matrix from an output pixel's (x, y) to its source's. Pixel k covers k to k + 1.

    def _maps_and_grids(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        return self.maps[rows].astype(np.float32), _centers(*self.size)[None]

    def _at_once(self, count: int) -> int:
        return count  # All images share one grid.

    def _pick(self, pixels: np.ndarray, rows: slice, color: np.ndarray, out: np.ndarray) -> None:
        fixed = np.empty((len(pixels), 6), np.int32)
        if self.outline != warping.SHARP or not _to_fixed_point(self.maps[rows], *self.size, fixed):
            return super()._pick(pixels, rows, color, out)
        tiles, offsets = _scratch_for_nearest(pixels, color, out)
        source = bits(pixels).reshape(-1)
        warping.nearest_as_pillow(source, pixels.shape[2:], fixed, _indices(*self.size), tiles, offsets, bits(out))


@dataclass(frozen=True)
class Perspective(Warped):
    """A perspective warp of each image."""

    homographies: np.ndarray  # the 3 x 3 matrix from an output pixel's (x, y, 1) to its source's

    def _maps_and_grids(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        homographies = self.homographies[rows]
        centers = _centers(*self.size)
        grids = np.empty((len(homographies), *centers.shape), np.float32)
        warping.project(homographies, centers, grids)
        return _IDENTITY, grids


@dataclass(frozen=True)
class Elastic(Warped):
    """A displacement of each pixel by blurred noise. The noise is large, so it is made from the seeds on demand."""

    seeds: np.ndarray
    reaches: tuple[float, ...]  # how many pixels the noise would move at most if it were not blurred, in x and in y
    sides: tuple[int, ...]  # the blur's kernel size, for the displacements in x and for those in y; 0 for no blur
    sigmas: tuple[float, ...]

    def moves(self, rows: slice) -> np.ndarray:
        """Return the displacements, as (images, 2, height, width): how far right and down each pixel's source lies."""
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

    def _maps_and_grids(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        grids = self.moves(rows).reshape(-1, *_centers(*self.size).shape)
        grids += _centers(*self.size)
        return _IDENTITY, grids
