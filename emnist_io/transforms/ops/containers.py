"""The transforms that hold other transforms."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...base import rng
from . import parameters
from .base import Transform, Uniform


def _checked_list(transforms: Any) -> list[Callable[[Any], Any]]:
    if not isinstance(transforms, Sequence | torch.nn.ModuleList) or not all(map(callable, transforms)):
        raise TypeError(f"transforms must be a list of transforms or functions, not {transforms!r:.80}.")
    return list(transforms)


def _checked_nonempty_list(transforms: Any) -> list[Callable[[Any], Any]]:
    checked = _checked_list(transforms)
    if not checked:
        raise ValueError("transforms must have at least one transform.")
    return checked


@dataclass
class Compose:
    """Apply several transforms, one after another.

    Args:
        transforms: A list of transforms from ``emnist_io.transforms`` or torchvision, or any functions of an image. In
            a dataset, the transforms that are recognized run on whole batches, and the others run per sample.
    """

    transforms: Sequence[Callable[[Any], Any]]

    def __post_init__(self) -> None:
        self.transforms = _checked_list(self.transforms)

    def __call__(self, image: Any) -> Any:
        for transform in self.transforms:
            image = transform(image)
        return image


@dataclass
class Views:
    """Make several augmented views of each image, for self-supervised training. The image becomes a list of views.

    In a dataset, each image is read and decoded once. Each view has its own random parameters, even if the same
    pipeline is listed twice, and may have its own size. A mask becomes a list too. ``Views`` must be the last
    transform.

    Args:
        transforms: A transform or a ``Compose`` for each view.
    """

    transforms: Sequence[Callable[[Any], Any]]

    def __post_init__(self) -> None:
        self.transforms = _checked_nonempty_list(self.transforms)

    def __call__(self, image: Any) -> list[Any]:
        if isinstance(image, torch.Tensor):  # A transform may change a tensor in place.
            return [transform(image.clone()) for transform in self.transforms]
        return [transform(image) for transform in self.transforms]


class Routing(Transform):
    """A transform that chooses at random, for each image, which of its ``transforms`` the image goes through."""

    transforms: Sequence[Callable[[Any], Any]]

    _random = True

    def _routes(self, uniform: Uniform) -> np.ndarray:
        """Return, for each image, the indices of the ``_branches`` that it goes through, in order."""
        raise NotImplementedError

    def _branches(self) -> list[Sequence[Callable[[Any], Any]]]:
        """Return the lists of transforms that an image can be routed through."""
        return [[transform] for transform in self.transforms]

    def _call(self, image: Any, seeds: np.ndarray | None) -> Any:
        if isinstance(image, torch.Tensor) and image.ndim > 3:
            batch = image.flatten(0, -4)
            if seeds is None:
                seeds = rng.new_seeds(len(batch))
            results = [self._call(sample, seed) for sample, seed in zip(batch, seeds[:, None], strict=True)]
            return torch.stack(results).unflatten(0, image.shape[:-3])
        if seeds is None:
            seeds = rng.new_seeds(1)
        (route,) = self._routes(functools.partial(rng.uniform, seeds, 0))
        transforms = [transform for branch in route for transform in self._branches()[branch]]
        return call_in_order(transforms, image, seeds)


@dataclass(repr=False)
class RandomApply(Routing):
    """Apply a list of transforms to each image with probability ``p``, and leave the other images unchanged.

    Args:
        transforms: A list of transforms or functions, as for ``Compose``. An image goes through all of them or none.
        p: The probability that the transforms are applied to an image.
    """

    transforms: Sequence[Callable[[Any], Any]]
    p: float = 0.5

    def __post_init__(self) -> None:
        self.transforms = _checked_list(self.transforms)
        self.p = parameters.probability(self.p)

    def _branches(self) -> list[Sequence[Callable[[Any], Any]]]:
        return [self.transforms, []]

    def _routes(self, uniform: Uniform) -> np.ndarray:
        return (uniform(1) >= self.p).astype(np.int64)


@dataclass(repr=False)
class RandomChoice(Routing):
    """Apply one of several transforms to each image, chosen at random.

    Args:
        transforms: A list of transforms or functions, as for ``Compose``.
        p: A weight for each transform. The weights need not add up to 1. By default they are equal.
    """

    transforms: Sequence[Callable[[Any], Any]]
    p: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self.transforms = _checked_nonempty_list(self.transforms)
        if self.p is not None:
            self.p = parameters.numbers("p", self.p, (len(self.transforms),))
            if min(self.p) < 0 or not 0 < sum(self.p) < math.inf:
                raise ValueError(f"p must be weights of at least 0, and not all 0, but it is {self.p}.")

    def _routes(self, uniform: Uniform) -> np.ndarray:
        bounds = np.cumsum(self.p or np.ones(len(self.transforms)))
        return np.searchsorted(bounds[:-1] / bounds[-1], uniform(1), "right")


@dataclass(repr=False)
class RandomOrder(Routing):
    """Apply all of several transforms to each image, in a random order.

    Args:
        transforms: A list of transforms or functions, as for ``Compose``.
    """

    transforms: Sequence[Callable[[Any], Any]]

    def __post_init__(self) -> None:
        self.transforms = _checked_nonempty_list(self.transforms)

    def _routes(self, uniform: Uniform) -> np.ndarray:
        return np.argsort(uniform(len(self.transforms)))


def call_in_order(transforms: Sequence[Callable[[Any], Any]], images: Any, seeds: np.ndarray) -> Any:
    """Call each transform on the result of the one before. Built-in transforms use ``seeds``, one for each image."""
    for position, transform in enumerate(transforms, 1):
        is_built_in = isinstance(transform, Transform) and type(transform).forward is Transform.forward
        image_count = 1
        if isinstance(images, torch.Tensor):
            image_count = math.prod(images.shape[:-3])
        if isinstance(transform, Transform) and is_built_in and image_count == len(seeds):
            transform_seeds = rng.as_seeds(rng.uniform(seeds, position, 1)[:, 0])
            images = transform._call(images, transform_seeds)
        else:
            images = transform(images)
    return images
