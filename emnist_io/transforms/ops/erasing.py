"""The step that overwrites a box."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...table.field import Field
from ..kernels import color, cropping
from . import parameters
from .base import Transform, Uniform, box_limits, check_color
from .images import Images, bits

# Older torch has no `where` for these on a GPU.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


@dataclass(repr=False)
class RandomErasing(Transform):
    """Overwrites a random box in some of the images. A mask is left as it is.

    A PIL image is converted first, as ``ToTensor`` does.

    Ten boxes are tried for an image, and nothing is erased if none of them fits.

    Args:
        p: The probability that a box is erased from an image.
        scale: The range ``(min, max)`` of the box's area, as shares of the image's area.
        ratio: The range ``(min, max)`` of the box's height divided by its width.
        value: What fills the box: a number, a number for each channel, or ``"random"`` for standard normal noise. Noise
            needs float images.
        inplace: Accepted as in torchvision, but without effect. The tensor that you pass is never changed.
    """

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: Any = 0
    inplace: bool = False

    _random = _needs_tensor = True

    def __post_init__(self) -> None:
        self.p, self.scale = parameters.probability(self.p), parameters.interval("scale", self.scale, 0, 1)
        self.ratio = parameters.positive_interval("ratio", self.ratio)
        if not (isinstance(self.value, str) and self.value == "random"):
            self.value = parameters.numbers("value", self.value)

    @property
    def _any_device(self) -> bool:  # type: ignore[override]
        return self.value != "random"

    def _output(self, field: Field) -> Field:
        if self.value != "random":
            check_color("value", self.value, field)
        elif field.dtype and not field.dtype.is_floating_point:
            raise ValueError(f'value="random" needs floats, but the images are {field}. Put the step after ToTensor.')
        return field

    def _draw(self, uniform: Uniform, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Each image's box (top, left, height, width), which is empty if nothing is erased, and a seed for noise."""
        drawn = uniform(24)
        boxes = np.zeros((len(drawn), 4), np.int64)
        cropping.try_boxes(drawn, np.array([[height, width]]), box_limits(self.scale, self.ratio), True, boxes)
        return boxes * (drawn[:, 22:23] < self.p), (drawn[:, 23] * 2**32).astype(np.uint32)

    def _apply(self, images: Images, uniform: Uniform) -> None:
        boxes, seeds = self._draw(uniform, *images.size)
        if self.value == "random":
            with images.widened():
                color.erase_with_noise(images.values, boxes, seeds, True)
        elif isinstance(values := images.values, np.ndarray):
            color.erase(bits(values), boxes, bits(images.color(self.value)))
        else:
            top, left, height, width = (
                torch.from_numpy(boxes).to(values.device, non_blocking=True).T[..., None, None, None]
            )
            rows, columns = (torch.arange(side, device=values.device) for side in images.size)
            inside = (
                (rows[:, None] >= top) & (rows[:, None] < top + height) & (columns >= left) & (columns < left + width)
            )
            alike = _SIGNED.get(values.dtype, values.dtype)
            fill = per_channel(self.value, values).view(alike)
            images.values = torch.where(inside, fill, values.view(alike)).view(values.dtype)


def per_channel(numbers: tuple[float, ...], like: torch.Tensor) -> torch.Tensor:
    """The numbers as a tensor (channels, 1, 1) with the dtype and the device of ``like``."""
    return torch.tensor(numbers, dtype=like.dtype, device="cpu").view(-1, 1, 1).to(like.device, non_blocking=True)
