"""The steps that only pick rows and columns: crops, pads and flips."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ...base.errors import check_choice
from ...table.field import Field
from . import parameters
from .base import Geometric, Uniform, check_color, size_of
from .geometry import Border, Crop, Flip, Geometry
from .parameters import Fill, Size

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
_NO_PADDING = (0, 0, 0, 0)


class Filling(Geometric):
    """A step that can leave places with no pixel. Those get ``fill``, which has a value for "image" and for "mask"."""

    fill: Any

    def _output(self, field: Field) -> Field:
        check_color("fill", self.fill[field.name], field)
        return field


def _padded_size(size: tuple[int, int], padding: Any) -> tuple[int, int]:
    left, top, right, bottom = padding
    return size[0] + top + bottom, size[1] + left + right


def _pad(size: tuple[int, int], padding: Any, mode: str, fill: Any) -> Geometry:
    if mode != "constant":
        return Border(padding, mode)
    left, top, _, _ = padding
    return Crop(np.array([[-top, -left]]), _padded_size(size, padding), fill)


def _padded_sides(field: Field, padding: Any) -> list[int | None]:
    """The height and the width after padding. A side that varies between images stays None."""
    sides: list[int | None] = []
    for side, before, after in zip(field.shape[1:], padding[1::-1], padding[:1:-1], strict=True):
        if side is not None and side + min(before, 0) + min(after, 0) < 1:
            raise ValueError(f"padding={padding} leaves nothing of an image that is {field}.")
        sides.append(side and side + before + after)
    return sides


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

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        return [_pad(size_of(images), self.padding, self.padding_mode, self.fill)]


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

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        size = parameters.size(self.size)
        spare = [length - side for length, side in zip(size_of(images), size, strict=True)]
        corner = [round(pixels / 2) if pixels >= 0 else -(-pixels // 2) for pixels in spare]  # as torchvision rounds
        return [Crop(np.array([corner]), size, parameters.fill(0))]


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
        size, padded = parameters.size(self.size), _padded_sides(field, self.padding or _NO_PADDING)
        if not self.pad_if_needed and any(has and has < side for has, side in zip(padded, size, strict=True)):
            raise ValueError(f"A crop of {size} does not fit into {tuple(padded)}. Pass pad_if_needed=True.")
        return replace(super()._output(field), shape=(field.shape[0], *size))

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        size = parameters.size(self.size)
        padding: Any = self.padding or _NO_PADDING
        padded = _padded_size(size_of(images), padding)
        down, across = (max(0, side - length) for length, side in zip(padded, size, strict=True))
        further = across, down, across, down
        corners = (uniform(2) * (np.subtract(_padded_size(padded, further), size) + 1)).astype(np.int64)
        if self.padding_mode == "constant" and min(padding) >= 0:  # The crop itself then fills the border.
            return [Crop(corners - (padding[1] + down, padding[0] + across), size, self.fill)]  # type: ignore[arg-type]
        return [
            _pad(size_of(images), padding, self.padding_mode, self.fill),
            _pad(padded, further, self.padding_mode, self.fill),
            Crop(corners, size, self.fill),  # type: ignore[arg-type]
        ]


@dataclass(repr=False)
class RandomFlip(Geometric):
    """A step that reverses the rows or the columns of some images, as its subclass's ``_axis`` says."""

    p: float = 0.5

    _random = True
    _axis: ClassVar[int]  # 0 for the rows, 1 for the columns

    def __post_init__(self) -> None:
        self.p = parameters.probability(self.p)

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        return [Flip(self._axis, uniform(1)[:, 0] < self.p)]


class RandomHorizontalFlip(RandomFlip):
    """Mirrors each image with the probability ``p``, so that left and right change places."""

    _axis = 1


class RandomVerticalFlip(RandomFlip):
    """Mirrors each image with the probability ``p``, so that top and bottom change places."""

    _axis = 0
