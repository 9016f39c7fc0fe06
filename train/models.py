"""The two networks, and the augmentation. Neither network draws random numbers, so a resumed run is exact."""

import math
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional


def _cnn(channels: int, classes: int) -> nn.Module:
    def block(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

    layers = [
        *block(channels, 32, 5, 2),
        *block(32, 64, 3, 2),
        *block(64, 64, 3, 1),
        *(nn.AdaptiveMaxPool2d(3), nn.Flatten(), nn.Linear(64 * 9, 192), nn.ReLU(), nn.Linear(192, classes)),
    ]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def network(model: str, shape: list[int], classes: int) -> nn.Module:
    if model == "cnn":
        return _cnn(shape[0], classes)
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), 256), nn.ReLU(), nn.Linear(256, classes))


@dataclass(frozen=True)
class Jitter:
    """A ``batch_transform``: small random rotations and shifts."""

    degrees: float
    pixels: float

    def __call__(self, images: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        count, _, height, width = images.shape
        turn, x, y = torch.rand(3, count, generator=generator, device=images.device) * 2 - 1
        cos, sin = torch.cos(turn * math.radians(self.degrees)), torch.sin(turn * math.radians(self.degrees))
        across = [cos, -sin * height / width, 2 * x * self.pixels / width]
        down = [sin * width / height, cos, 2 * y * self.pixels / height]
        affine = torch.stack(across + down, dim=1).view(count, 2, 3)
        grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
        return functional.grid_sample(images, grid, align_corners=False)
