"""The step that decodes images through a cache that stands after their first, deterministic transforms."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ...base import timing
from ...table.cached_images import CachedImage, read_cached
from ...table.column import is_lazy
from ...table.field import IMAGE, MASK, Field
from ..ops.conversions import Conversion
from ..ops.images import Images
from .batched import BatchedTransform
from .casting import as_given
from .decoding import Decode, as_decoded
from .large_images import joined_again, pieces_of, read_deferred
from .stacking import Group, groups_of, rejoin
from .step import Batch, Fields, Line, Step, lines_of, run


def _typical(image: Field, size: int) -> Field:
    """An image of so many bytes, with the commonest proportions unless its shape is known."""
    if image.stacks:
        return image
    channels = image.shape[0] or 1
    height = max(1, round(math.sqrt(size / channels * 3 / 4)))
    return replace(image, shape=(channels, height, max(1, size // channels // height)))


def steps_before_cache(steps: Sequence[Step], fields: Fields, size: int) -> int:
    """After how many deterministic steps an image of about ``size`` bytes is smallest, with 8-bit pixels."""
    fields = fields | {IMAGE: _typical(fields[IMAGE], size)}
    least = math.prod(fields[IMAGE].shape)  # type: ignore[arg-type]
    count = 0
    for number, step in enumerate(steps, 1):
        if not isinstance(step, BatchedTransform) or step.is_random or step.refusal(fields):
            break
        fields = step.output(fields)
        if fields[IMAGE].dtype != torch.uint8 or not fields[IMAGE].stacks:
            break
        size = math.prod(fields[IMAGE].shape)  # type: ignore[arg-type]
        if size <= least and not isinstance(step.transform, Conversion):
            least = size
            count = number
    return count


def settings_of(steps: Sequence[Any]) -> tuple[Any, ...]:
    """All that the pixels depend on, after these built-in steps."""
    return tuple((step.origin, type(step.transform), repr(sorted(vars(step.transform).items()))) for step in steps)


@dataclass(frozen=True)
class CachedDecode(Decode):
    """A ``Decode`` that takes each image from the cache as it is after the first ``cached`` steps, or puts it there."""

    cached: int

    @property
    def _later_steps(self) -> tuple[Step, ...]:
        return self.steps[self.cached :]

    @functools.cached_property
    def before_cache(self) -> Decode:
        return Decode(self.steps[: self.cached], self.resizes)

    @property
    def until_cache(self) -> "CachedDecode":
        return replace(self, steps=self.steps[: self.cached])

    def describe(self, name: str) -> list[Line]:
        lines = self.before_cache.describe(name)
        if name == IMAGE:
            lines = [line._replace(where="once for each image, before the cache") for line in lines]
        return [*lines, *lines_of(self._later_steps, name)]

    def _pieces(self, batch: Batch) -> list[Group]:
        return pieces_of(batch, self.names, self._later_steps)

    def _load(self, piece: Batch) -> Batch:
        names = self.before_cache.names
        by_shape = defaultdict(list)
        for position, picture in enumerate(piece.values[IMAGE]):
            by_shape[picture.cached_shape if type(picture) is CachedImage else None].append(position)
        if is_lazy(piece.values.get(MASK)) and MASK not in names:
            names = *names, MASK
        groups = []
        for shape, alike in by_shape.items():
            group = piece.select(np.array(alike), names)
            groups.append(
                (np.array(alike), self._from_files(group) if shape is None else self._from_cache(group, shape))
            )
        return rejoin(piece, groups, names)

    def _from_files(self, group: Batch) -> Batch:
        pictures = group.values[IMAGE]
        group = self.before_cache(read_deferred(group) if MASK not in self.before_cache.names else group)
        images = group.values[IMAGE]
        for picture, image in zip(pictures, images.pixels if isinstance(images, Images) else images, strict=True):
            pixels = image.pixels[0] if isinstance(image, Images) else image
            if picture.slot and isinstance(
                pixels, np.ndarray
            ):  # A transform that could not take the image has run as it is written.
                picture.keep(pixels, pixels.shape)
        return group

    def _from_cache(self, group: Batch, shape: tuple[int, ...]) -> Batch:
        pictures = group.values[IMAGE]
        pixels = group.memory.empty((len(group), *shape), np.dtype(np.uint8))
        if not read_cached(pictures, pixels).all():
            pictures[:] = [picture.from_file() for picture in pictures]
            return self._from_files(group)
        if MASK in self.before_cache.names:
            with timing.stage("transform"):
                self._move_masks(group)
        else:
            read_deferred(group)
        group.values[IMAGE] = as_decoded(pixels, group.memory)
        # These leave the bytes as they are, and say what kind of object torchvision would have.
        steps: Any = self.before_cache.steps
        return run([step for step in steps if isinstance(step.transform, Conversion)], group)

    def _move_masks(self, group: Batch) -> None:
        """Does to the masks what the steps before the cache do."""
        pieces = pieces_of(group, (IMAGE, MASK), self.before_cache.steps)
        for _, piece in pieces:
            shapes = [picture.shape for picture in read_deferred(piece).values[IMAGE]]
            del piece.values[IMAGE]
            alike = groups_of(piece, [MASK])
            for positions, masks in alike:
                image = as_given(Field(IMAGE, torch.uint8, shapes[positions[0]]))
                self._move(masks.values[MASK], image)
            rejoin(piece, alike, [MASK]).settle()
        joined_again(group, pieces, [MASK])

    def _move(self, masks: Images, image: Field) -> None:
        steps: Any = self.before_cache.steps
        for step in steps:
            for geometry in step.draw(None, image) if step.is_geometric else ():
                geometry.apply(masks)
            image = step.output({IMAGE: image, MASK: masks.field})[IMAGE]
