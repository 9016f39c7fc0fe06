"""The two networks. Neither draws random numbers, so a resumed run is exact."""

import math

import torch
from torch import nn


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
