"""The steps that only pick rows and columns: crops, pads and flips."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ..base.errors import check_choice
from ..table.field import IMAGE, Field
from . import parameters
from .base import Transform, Uniform, check_colour
from .images import Images
from .parameters import Fill, Size

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


class Geometric(Transform):
    """A step that moves pixels, and so moves a mask too."""

    _geometric = True

    def _blends(self) -> bool:
        return False


class Filling(Geometric):
    """A step that can leave places with no pixel. Those get ``fill``, which has a value for "image" and for "mask"."""

    fill: Any

    def _fill(self, images: Images) -> tuple[float, ...]:
        return self.fill[images.role]

    def _colours(self) -> tuple[float, ...]:
        return self.fill[IMAGE]

    def _output(self, field: Field) -> Field:
        check_colour("fill", self.fill[field.name], field)
        return field


def _padded(length: int, before: int, after: int, mode: str) -> np.ndarray:
    """The source of each row of a padded image, or -1 for the fill. Negative padding crops."""
    if mode == "constant":
        places = np.arange(-before, length + after, dtype=np.int32)
        return np.where((places >= 0) & (places < length), places, -1)
    kept = np.arange(max(0, -before), length - max(0, -after), dtype=np.int32)
    return np.pad(kept, (max(0, before), max(0, after)), mode)  # type: ignore[call-overload]


def _pad(images: Images, padding: Any, mode: str, fill: tuple[float, ...]) -> None:
    if any(padding):
        (left, top, right, bottom), (height, width) = padding, images.size
        rows, columns = _padded(height, top, bottom, mode), _padded(width, left, right, mode)
        images.pick(rows, columns, fill if mode == "constant" else None)


def _padded_sides(field: Field, padding: Any) -> list[int | None]:
    """The height and the width after padding. A side that varies between images stays None."""
    sides: list[int | None] = []
    for side, before, after in zip(field.shape[1:], padding[1::-1], padding[:1:-1], strict=True):
        if side is not None and side + min(before, 0) + min(after, 0) < 1:
            raise ValueError(f"padding={padding} leaves nothing of an image that is {field}.")
        sides.append(side and side + before + after)
    return sides


def _crop(images: Images, top: Any, left: Any, size: Any) -> None:
    rows, columns = (np.arange(side, dtype=np.int32) for side in size)
    images.pick(np.add.outer(np.int32(top), rows), np.add.outer(np.int32(left), columns))


@dataclass(repr=False)
class Pad(Filling):
    """Adds a border around each image.

    Args:
        padding: The border's width in pixels: one number for all sides, two for ``(left and right, top and bottom)``,
            or four for ``(left, top, right, bottom)``. A negative width crops that side.
        fill: The value of a ``"constant"`` border. A number, or a number for each channel, on the scale that the image
            has at this step. A mask gets 0 there, unless you pass a dict such as ``{"image": 0, "mask": 255}``.
        padding_mode: ``"constant"`` uses ``fill``, and ``"edge"`` repeats the outermost pixel. ``"reflect"`` mirrors
            the image without repeating that pixel, and ``"symmetric"`` mirrors the image and repeats it.
    """

    padding: Size
    fill: Fill = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        self.padding, self.fill = parameters.padding(self.padding), parameters.fill(self.fill)
        check_choice("padding_mode", self.padding_mode, _PADDING_MODES)

    def _output(self, field: Field) -> Field:
        return replace(super()._output(field), shape=(field.shape[0], *_padded_sides(field, self.padding)))

    def _apply(self, images: Images, uniform: Uniform) -> None:
        _pad(images, self.padding, self.padding_mode, self._fill(images))


@dataclass(repr=False)
class CenterCrop(Geometric):
    """Keeps the middle of each image. An image that is too small is padded with 0.

    Args:
        size: The ``(height, width)`` of the result, or one number for a square.
    """

    size: Size

    def __post_init__(self) -> None:
        self.size = parameters.size(self.size)

    def _output(self, field: Field) -> Field:
        return replace(field, shape=(field.shape[0], *parameters.size(self.size)))

    def _apply(self, images: Images, uniform: Uniform) -> None:
        picked = []
        for length, side in zip(images.size, parameters.size(self.size), strict=True):
            before = (side - length) // 2 if side > length else -round((length - side) / 2)
            picked.append(_padded(length, before, side - length - before, "constant"))
        images.pick(picked[0], picked[1], (0.0,) if min(each.min() for each in picked) < 0 else None)


@dataclass(repr=False)
class RandomCrop(Filling):
    """Keeps a box of a fixed size, at a random place in each image.

    Args:
        size: The ``(height, width)`` of the result, or one number for a square.
        padding: A border to add before cropping, given as for ``Pad``. By default there is none.
        pad_if_needed: Pad an image that is smaller than ``size``. Otherwise such an image raises ``ValueError``.
        fill: The value of a ``"constant"`` border. A number, or a number for each channel, on the scale that the image
            has at this step. A mask gets 0 there, unless you pass a dict such as ``{"image": 0, "mask": 255}``.
        padding_mode: ``"constant"``, ``"edge"``, ``"reflect"`` or ``"symmetric"``, as for ``Pad``.
    """

    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"

    _random = True

    def __post_init__(self) -> None:
        self.size, self.fill = parameters.size(self.size), parameters.fill(self.fill)
        self.padding = None if self.padding is None else parameters.padding(self.padding)
        check_choice("padding_mode", self.padding_mode, _PADDING_MODES)

    def _output(self, field: Field) -> Field:
        size, padded = parameters.size(self.size), _padded_sides(field, self.padding or (0, 0, 0, 0))
        if not self.pad_if_needed and any(has and has < side for has, side in zip(padded, size, strict=True)):
            raise ValueError(f"A crop of {size} does not fit into {tuple(padded)}. Pass pad_if_needed=True.")
        return replace(super()._output(field), shape=(field.shape[0], *size))

    def _apply(self, images: Images, uniform: Uniform) -> None:
        size, fill = parameters.size(self.size), self._fill(images)
        _pad(images, self.padding or (), self.padding_mode, fill)
        down, across = (max(0, side - has) for has, side in zip(images.size, size, strict=True))
        _pad(images, (across, down, across, down), self.padding_mode, fill)
        top, left = (uniform(2) * (np.subtract(images.size, size) + 1)).T
        _crop(images, top, left, size)


@dataclass(repr=False)
class Flip(Geometric):
    """A step that reverses the rows or the columns of some images, as its subclass's ``_axis`` says."""

    p: float = 0.5

    _random = True
    _axis: ClassVar[int]  # 0 for the rows, 1 for the columns

    def __post_init__(self) -> None:
        self.p = parameters.probability(self.p)

    def _apply(self, images: Images, uniform: Uniform) -> None:
        picked = [np.arange(side, dtype=np.int32) for side in images.size]
        both_ways = np.stack([picked[self._axis], picked[self._axis][::-1]])
        picked[self._axis] = both_ways.take(uniform(1)[:, 0] < self.p, axis=0)
        images.pick(picked[0], picked[1])


class RandomHorizontalFlip(Flip):
    """Mirrors each image with the probability ``p``, so that left and right change places."""

    _axis = 1


class RandomVerticalFlip(Flip):
    """Mirrors each image with the probability ``p``, so that top and bottom change places."""

    _axis = 0
