"""The transforms that only pick rows and columns: crops, pads and flips."""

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
    """A transform that can leave areas with no source pixel. Those get ``fill``, for "image" and for "mask"."""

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
    """Return the height and the width after padding. A side that varies between images stays None."""
    left, top, right, bottom = padding
    _, height, width = field.shape
    sides: list[int | None] = []
    for side, before, after in ((height, top, bottom), (width, left, right)):
        if side is None:
            sides.append(None)
            continue
        if side + min(before, 0) + min(after, 0) < 1:
            raise ValueError(f"padding={padding} leaves nothing of an image that is {field}.")
        sides.append(side + before + after)
    return sides


@dataclass(repr=False)
class Pad(Filling):
    """Pad each image on all sides.

    Args:
        padding: The border's width in pixels: one number for all sides, two for ``(left and right, top and bottom)``,
            or four for ``(left, top, right, bottom)``. A negative width crops that side.
        fill: The value of a ``"constant"`` border: a number, or a number for each channel, on the image's scale at this
            point of the pipeline. A mask gets 0, unless you pass a dict such as ``{"image": 0, "mask": 255}``.
        padding_mode: ``"constant"`` uses ``fill``, and ``"edge"`` repeats the outermost pixel. ``"reflect"`` mirrors
            the image without repeating that pixel, and ``"symmetric"`` mirrors the image and repeats it.
    """

    padding: Size
    fill: Fill = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        self.padding = parameters.padding(self.padding)
        self.fill = parameters.fill(self.fill)
        check_choice("padding_mode", self.padding_mode, _PADDING_MODES)

    def _output(self, field: Field) -> Field:
        return replace(super()._output(field), shape=(field.shape[0], *_padded_sides(field, self.padding)))

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        return [_pad(size_of(images), self.padding, self.padding_mode, self.fill)]


@dataclass(repr=False)
class CenterCrop(Geometric):
    """Crop the center of each image. An image that is smaller than ``size`` is padded with 0.

    Args:
        size: The ``(height, width)`` of the crop, or one number for a square.
    """

    size: Size

    def __post_init__(self) -> None:
        self.size = parameters.size(self.size)

    def _output(self, field: Field) -> Field:
        return replace(field, shape=(field.shape[0], *parameters.size(self.size)))

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        size = parameters.size(self.size)
        corner = []
        for image_side, crop_side in zip(size_of(images), size, strict=True):
            # Both cases round as torchvision does.
            if image_side >= crop_side:
                corner.append(round((image_side - crop_side) / 2))
            else:
                padding = (crop_side - image_side) // 2
                corner.append(-padding)
        return [Crop(np.array([corner]), size, parameters.fill(0))]


@dataclass(repr=False)
class RandomCrop(Filling):
    """Crop each image at a random position.

    Args:
        size: The ``(height, width)`` of the crop, or one number for a square.
        padding: Padding to add before cropping, given as for ``Pad``. By default there is none.
        pad_if_needed: Pad an image that is smaller than ``size``. Otherwise such an image raises ``ValueError``.
        fill: The value of a ``"constant"`` border: a number, or a number for each channel, on the image's scale at this
            point of the pipeline. A mask gets 0, unless you pass a dict such as ``{"image": 0, "mask": 255}``.
        padding_mode: ``"constant"``, ``"edge"``, ``"reflect"`` or ``"symmetric"``, as for ``Pad``.
    """

    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"

    _random = True

    def __post_init__(self) -> None:
        self.size = parameters.size(self.size)
        self.fill = parameters.fill(self.fill)
        if self.padding is not None:
            self.padding = parameters.padding(self.padding)
        check_choice("padding_mode", self.padding_mode, _PADDING_MODES)

    def _output(self, field: Field) -> Field:
        size = parameters.size(self.size)
        padded = _padded_sides(field, self.padding or _NO_PADDING)
        if not self.pad_if_needed:
            for image_side, crop_side in zip(padded, size, strict=True):
                if image_side and image_side < crop_side:
                    raise ValueError(f"A crop of {size} does not fit into {tuple(padded)}. Pass pad_if_needed=True.")
        return replace(super()._output(field), shape=(field.shape[0], *size))

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        size = parameters.size(self.size)
        padding: Any = self.padding or _NO_PADDING
        padded = _padded_size(size_of(images), padding)
        # As in torchvision, pad_if_needed adds all that is missing to both sides.
        missing_rows = max(0, size[0] - padded[0])
        missing_columns = max(0, size[1] - padded[1])
        extra_padding = (missing_columns, missing_rows, missing_columns, missing_rows)
        position_counts = np.subtract(_padded_size(padded, extra_padding), size) + 1
        corners = (uniform(2) * position_counts).astype(np.int64)
        if self.padding_mode == "constant" and min(padding) >= 0:  # The crop itself then fills the border.
            left, top, _, _ = padding
            image_corner = (top + missing_rows, left + missing_columns)
            return [Crop(corners - image_corner, size, self.fill)]  # type: ignore[arg-type]
        return [
            _pad(size_of(images), padding, self.padding_mode, self.fill),
            _pad(padded, extra_padding, self.padding_mode, self.fill),
            Crop(corners, size, self.fill),  # type: ignore[arg-type]
        ]


@dataclass(repr=False)
class RandomFlip(Geometric):
    """Base class of the random flips. A subclass sets ``_axis``."""

    p: float = 0.5

    _random = True
    _axis: ClassVar[int]  # 0 for the rows, 1 for the columns

    def __post_init__(self) -> None:
        self.p = parameters.probability(self.p)

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        return [Flip(self._axis, uniform(1)[:, 0] < self.p)]


class RandomHorizontalFlip(RandomFlip):
    """Flip each image horizontally (left to right) with probability ``p``."""

    _axis = 1


class RandomVerticalFlip(RandomFlip):
    """Flip each image vertically (top to bottom) with probability ``p``."""

    _axis = 0
