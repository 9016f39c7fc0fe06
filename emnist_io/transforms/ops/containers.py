"""The steps that hold other steps."""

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


def _steps(transforms: Any) -> list[Callable[[Any], Any]]:
    if not isinstance(transforms, Sequence | torch.nn.ModuleList) or not all(map(callable, transforms)):
        raise TypeError(f"transforms must be a list of steps or functions, not {transforms!r:.80}.")
    return list(transforms)


def _some_steps(transforms: Any) -> list[Callable[[Any], Any]]:
    if not (steps := _steps(transforms)):
        raise ValueError("transforms must have at least one step.")
    return steps


@dataclass
class Compose:
    """Runs several transforms, one after another.

    Args:
        transforms: A list of steps of ``emnist_io.transforms``, torchvision's transforms, or any functions of an image.
            In a dataset, the steps that are recognized run on whole batches, and the others run on one sample at a
            time.
    """

    transforms: Sequence[Callable[[Any], Any]]

    def __post_init__(self) -> None:
        self.transforms = _steps(self.transforms)

    def __call__(self, image: Any) -> Any:
        for transform in self.transforms:
            image = transform(image)
        return image


@dataclass
class Views:
    """Makes several views of each image, as self-supervised training needs. The image becomes a list of them.

    In a dataset, each image is read and decoded once. Each view has its own random draws, also if the same pipeline is
    listed twice, and may have its own size. A mask becomes a list too. ``Views`` must be the last step.

    Args:
        transforms: A step or a ``Compose`` for each view.
    """

    transforms: Sequence[Callable[[Any], Any]]

    def __post_init__(self) -> None:
        self.transforms = _some_steps(self.transforms)

    def __call__(self, image: Any) -> list[Any]:
        is_tensor = isinstance(image, torch.Tensor)  # which a step may change in place
        return [transform(image.clone() if is_tensor else image) for transform in self.transforms]


class Routing(Transform):
    """A step that draws, for each image, which of its ``transforms`` the image goes through."""

    transforms: Sequence[Callable[[Any], Any]]

    _random = True

    def _routes(self, uniform: Uniform) -> np.ndarray:
        """For each image, the numbers of the ``_branches`` that it goes through, in order."""
        raise NotImplementedError

    def _branches(self) -> list[Sequence[Callable[[Any], Any]]]:
        return [[transform] for transform in self.transforms]

    def _call(self, image: Any, seeds: np.ndarray | None) -> Any:
        if isinstance(image, torch.Tensor) and image.ndim > 3:
            flat = image.flatten(0, -4)
            seeds = rng.new_seeds(len(flat)) if seeds is None else seeds
            results = [self._call(one, seed) for one, seed in zip(flat, seeds[:, None], strict=True)]
            return torch.stack(results).unflatten(0, image.shape[:-3])
        seeds = rng.new_seeds(1) if seeds is None else seeds
        (route,) = self._routes(functools.partial(rng.uniform, seeds, 0))
        return call_in_order([step for branch in route for step in self._branches()[branch]], image, seeds)


@dataclass(repr=False)
class RandomApply(Routing):
    """Runs a list of transforms on some of the images, chosen at random, and leaves the other images as they are.

    Args:
        transforms: A list of steps or functions, as for ``Compose``. An image goes through all of them or through none.
        p: The probability that an image goes through them.
    """

    transforms: Sequence[Callable[[Any], Any]]
    p: float = 0.5

    def __post_init__(self) -> None:
        self.transforms = _steps(self.transforms)
        self.p = parameters.probability(self.p)

    def _branches(self) -> list[Sequence[Callable[[Any], Any]]]:
        return [self.transforms, []]

    def _routes(self, uniform: Uniform) -> np.ndarray:
        return (uniform(1) >= self.p).astype(np.int64)


@dataclass(repr=False)
class RandomChoice(Routing):
    """Runs one of several transforms on each image, chosen at random.

    Args:
        transforms: A list of steps or functions, as for ``Compose``.
        p: A weight for each of them. The weights need not add up to 1. By default they are equal.
    """

    transforms: Sequence[Callable[[Any], Any]]
    p: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self.transforms = _some_steps(self.transforms)
        if self.p is not None:
            self.p = parameters.numbers("p", self.p, (len(self.transforms),))
            if min(self.p) < 0 or not 0 < sum(self.p) < math.inf:
                raise ValueError(f"p must be weights of at least 0, and not all 0, but it is {self.p}.")

    def _routes(self, uniform: Uniform) -> np.ndarray:
        bounds = np.cumsum(self.p or np.ones(len(self.transforms)))
        return np.searchsorted(bounds[:-1] / bounds[-1], uniform(1), "right")


@dataclass(repr=False)
class RandomOrder(Routing):
    """Runs all of several transforms on each image, in a random order.

    Args:
        transforms: A list of steps or functions, as for ``Compose``.
    """

    transforms: Sequence[Callable[[Any], Any]]

    def __post_init__(self) -> None:
        self.transforms = _some_steps(self.transforms)

    def _routes(self, uniform: Uniform) -> np.ndarray:
        return np.argsort(uniform(len(self.transforms)))


def call_in_order(transforms: Sequence[Callable[[Any], Any]], images: Any, seeds: np.ndarray) -> Any:
    """Calls each transform on the result of the one before. Ours draw from ``seeds``, which has one for each image."""
    for number, transform in enumerate(transforms, 1):
        is_ours = isinstance(transform, Transform) and type(transform).forward is Transform.forward
        count = math.prod(images.shape[:-3]) if isinstance(images, torch.Tensor) else 1
        if isinstance(transform, Transform) and is_ours and count == len(seeds):
            images = transform._call(images, rng.as_seeds(rng.uniform(seeds, number, 1)[:, 0]))
        else:
            images = transform(images)
    return images
