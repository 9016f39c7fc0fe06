"""The transforms that the flags ask for."""

from typing import Any

from emnist_io.transforms import CenterCrop, Compose, RandomAffine, RandomResizedCrop, Resize, ToTensor

from .augment_setting import normalizations, transforms_of
from .settings import Settings


def for_testing(size: int) -> Compose:
    """Return a resize and a crop to the middle ``size`` pixels, in the proportion of ImageNet's usual 256 to 224."""
    return Compose([Resize(round(size * 8 / 7)), CenterCrop(size), ToTensor()])


def for_training(settings: Settings, shape: list[int]) -> Compose | None:
    """Return the training transform, if there is one. ``shape`` is that of the images that the model gets.

    Nothing is mirrored, as that changes what a character is.
    """
    transforms: list[Any] = []
    if settings.image_size:
        transforms.append(RandomResizedCrop(settings.image_size, scale=(0.35, 1)))
    if settings.rotate or settings.shift:
        shares = [min(1, abs(settings.shift) / side) for side in (shape[2], shape[1])]
        transforms.append(RandomAffine(abs(settings.rotate), shares, interpolation="bilinear"))
    if not transforms and not settings.augment:
        return None
    return Compose([*transforms, *transforms_of(settings.augment or [])])


def _described(image: Any) -> str:
    return f"{image.dtype} of {tuple(image.shape)}".removeprefix("torch.")


def check_augmentation(settings: Settings, dataset: Any) -> None:
    """Raise if ``augment`` changes the images' size or scale, as validation, testing and predicting go without it."""
    if not settings.augment:
        return
    plain = dataset[0][0]
    augmented = dataset.with_transform(for_training(settings, list(plain.shape)))[0][0]
    if (augmented.shape, augmented.dtype) != (plain.shape, plain.dtype):
        raise ValueError(
            f"augment gives images that are {_described(augmented)}, but the model is tested on {_described(plain)}. "
            "See --image-size."
        )
    if augmented.max() > 2 and plain.max() <= 1:
        raise ValueError("augment gives values up to 255, but the model is tested on 0..1. Give ToDtype scale: true.")
    for mean, std in normalizations(settings.augment):
        for count in (len(mean), len(std)):
            if count not in (1, len(plain)):
                raise ValueError(f"augment: Normalize has {count} values, but the images' channels are {len(plain)}.")
