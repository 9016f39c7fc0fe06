"""``RandomErasing``, which overwrites a random rectangle."""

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
    """Erase a random rectangle from each image with probability ``p``. A mask is left unchanged.

    A PIL image is converted to a tensor first, as by ``ToTensor``.

    Ten rectangles are tried for an image, and nothing is erased if none of them fits.

    Args:
        p: The probability that a rectangle is erased from an image.
        scale: The range ``(min, max)`` of the rectangle's area, as fractions of the image's area.
        ratio: The range ``(min, max)`` of the rectangle's aspect ratio, as height divided by width.
        value: The erasing value: a number, a number for each channel, or ``"random"`` for standard normal noise. Noise
            needs float images.
        inplace: Accepted for compatibility with torchvision, and ignored. The input tensor is never modified.
    """

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: Any = 0
    inplace: bool = False

    _random = True
    _needs_tensor = True

    def __post_init__(self) -> None:
        self.p = parameters.probability(self.p)
        self.scale = parameters.interval("scale", self.scale, 0, 1)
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
            raise ValueError(f'value="random" needs floats, but the images are {field}. Put ToTensor() before it.')
        return field

    def _make_params(self, uniform: Uniform, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each image's box (top, left, height, width), empty if nothing is erased, and a seed for its noise."""
        random = uniform(24)  # 22 numbers for try_boxes, one for p, and one for the seed
        boxes = np.zeros((len(random), 4), np.int64)
        cropping.try_boxes(random, np.array([[height, width]]), box_limits(self.scale, self.ratio), True, boxes)
        erased = random[:, 22:23] < self.p
        seeds = (random[:, 23] * 2**32).astype(np.uint32)
        return boxes * erased, seeds

    def _apply(self, images: Images, uniform: Uniform) -> None:
        boxes, seeds = self._make_params(uniform, *images.size)
        if self.value == "random":
            with images.widened():
                color.erase_with_noise(images.values, boxes, seeds, True)
            return
        values = images.values
        if isinstance(values, np.ndarray):
            color.erase(bits(values), boxes, bits(images.color(self.value)))
            return
        device_boxes = torch.from_numpy(boxes).to(values.device, non_blocking=True)
        top, left, height, width = device_boxes.T[..., None, None, None]
        rows = torch.arange(values.shape[2], device=values.device)[:, None]
        columns = torch.arange(values.shape[3], device=values.device)
        inside = (rows >= top) & (rows < top + height) & (columns >= left) & (columns < left + width)
        signed_dtype = _SIGNED.get(values.dtype, values.dtype)
        fill = per_channel(self.value, values).view(signed_dtype)
        images.values = torch.where(inside, fill, values.view(signed_dtype)).view(values.dtype)


def per_channel(numbers: tuple[float, ...], like: torch.Tensor) -> torch.Tensor:
    """Return the numbers as a tensor (channels, 1, 1) with the dtype and the device of ``like``."""
    return torch.tensor(numbers, dtype=like.dtype, device="cpu").view(-1, 1, 1).to(like.device, non_blocking=True)
