"""The networks. None uses an RNG in its forward pass, so a resumed run is exact."""

import math
from typing import Any

import torch
from torch import nn

from .augment_setting import normalizations


def _block(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def _head(channels: int, hidden: int, classes: int) -> list[nn.Module]:
    return [
        nn.AdaptiveMaxPool2d(3),
        nn.Flatten(),
        nn.Linear(channels * 9, hidden),
        nn.ReLU(),
        nn.Linear(hidden, classes),
    ]


class _Residual(nn.Sequential):
    """Layers whose input is added to their output."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images + super().forward(images)


class _Normalized(nn.Module):
    """``Normalize`` as a layer. Its numbers come from the settings, and so are not among a checkpoint's weights."""

    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__()
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(-1, 1, 1), persistent=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images - self.get_buffer("mean")) / self.get_buffer("std")


def _layers(model: str, shape: list[int], classes: int) -> list[nn.Module]:
    if model == "mlp":
        return [nn.Flatten(), nn.Linear(math.prod(shape), 256), nn.ReLU(), nn.Linear(256, classes)]
    if model == "cnn":
        return [*_block(shape[0], 32, 5, 2), *_block(32, 64, 3, 2), *_block(64, 64, 3, 1), *_head(64, 192, classes)]
    return [
        *_block(shape[0], 48, 5, 2),
        _Residual(*_block(48, 48, 3, 1)),
        *_block(48, 96, 3, 2),
        _Residual(*_block(96, 96, 3, 1), *_block(96, 96, 3, 1)),
        *_head(96, 256, classes),
    ]


def network(settings: dict[str, Any], shape: list[int], classes: int) -> nn.Sequential:
    """Build the network that the settings name, for images of this shape.

    A ``Normalize`` in the setting ``augment`` becomes the first layer, so that no user of the model can leave it out.
    """
    first = [_Normalized(mean, std) for mean, std in normalizations(settings.get("augment"))]
    layers = nn.Sequential(*first, *_layers(settings["model"], shape, classes))
    return layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
