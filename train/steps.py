"""The transforms that the flags ask for."""

from typing import Any

from emnist_io.transforms import CenterCrop, Compose, RandomAffine, RandomResizedCrop, Resize, ToTensor

from .augmenting import normalizations, steps_of
from .settings import Settings


def for_testing(size: int) -> Compose:
    """Resizes, and keeps the middle ``size`` pixels, in the proportion of ImageNet's usual 256 to 224."""
    return Compose([Resize(round(size * 8 / 7)), CenterCrop(size), ToTensor()])


def for_training(settings: Settings, shape: list[int]) -> Compose | None:
    """``shape`` is that of the images that the model gets. Nothing is mirrored, as that changes what a character is."""
    steps: list[Any] = [RandomResizedCrop(settings.image_size, scale=(0.35, 1))] if settings.image_size else []
    if settings.rotate or settings.shift:
        shares = [min(1, abs(settings.shift) / side) for side in (shape[2], shape[1])]
        steps.append(RandomAffine(abs(settings.rotate), shares, interpolation="bilinear"))
    return Compose([*steps, *steps_of(settings.augment or [])]) if steps or settings.augment else None


def check_augmentation(settings: Settings, dataset: Any) -> None:
    """Raises if ``augment`` changes the images' size or scale, as validation, testing and predicting go without it."""
    if not settings.augment:
        return
    plain = dataset[0][0]
    found = dataset.with_transform(for_training(settings, list(plain.shape)))[0][0]
    if (found.shape, found.dtype) != (plain.shape, plain.dtype):
        ours, theirs = (f"{x.dtype} of {tuple(x.shape)}".removeprefix("torch.") for x in (found, plain))
        raise ValueError(
            f"augment gives images that are {ours}, but the model is tested on {theirs}. See --image-size."
        )
    if found.max() > 2 >= 2 * plain.max():
        raise ValueError("augment gives values up to 255, but the model is tested on 0..1. Give ToDtype scale: true.")
    for values in (each for pair in normalizations(settings.augment) for each in pair):
        if len(values) not in (1, len(plain)):
            raise ValueError(f"augment: Normalize has {len(values)} values, but the images' channels are {len(plain)}.")
