"""The transforms that the flags ask for."""

from typing import Any

from emnist_io.transforms import CenterCrop, Compose, RandomAffine, RandomResizedCrop, Resize, ToTensor

from .settings import Settings


def for_testing(size: int) -> Compose:
    """ImageNet's recipe, which is 256 and 224."""
    return Compose([Resize(round(size * 8 / 7)), CenterCrop(size), ToTensor()])


def for_training(settings: Settings, shape: list[int]) -> Compose | None:
    """``shape`` is that of the images that the model gets. Nothing is mirrored, as that changes what a character is."""
    steps: list[Any] = [RandomResizedCrop(settings.image_size, scale=(0.35, 1))] if settings.image_size else []
    if settings.rotate or settings.shift:
        shares = [min(1, abs(settings.shift) / side) for side in (shape[2], shape[1])]
        steps.append(RandomAffine(abs(settings.rotate), shares, interpolation="bilinear"))
    return Compose([*steps, ToTensor()]) if steps else None
