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
from .large_images import join_pieces, pieces_of, read_deferred
from .stacking import Group, groups_of, rejoin
from .step import Batch, Fields, Line, Step, lines_of, run


def _typical(image: Field, size: int) -> Field:
    """Return the field of a 4:3 image of ``size`` bytes, unless the image's shape is known."""
    if image.stacks:
        return image
    channels = image.shape[0] or 1
    height = max(1, round(math.sqrt(size / channels * 3 / 4)))
    width = max(1, size // channels // height)
    return replace(image, shape=(channels, height, width))


def steps_before_cache(steps: Sequence[Step], fields: Fields, size: int) -> int:
    """Return after how many deterministic steps an image of about ``size`` bytes is smallest, with 8-bit pixels."""
    fields = fields | {IMAGE: _typical(fields[IMAGE], size)}
    smallest = math.prod(fields[IMAGE].shape)  # type: ignore[arg-type]
    count = 0
    for number, step in enumerate(steps, 1):
        if not isinstance(step, BatchedTransform) or step.is_random or step.refusal(fields):
            break
        fields = step.output(fields)
        if fields[IMAGE].dtype != torch.uint8 or not fields[IMAGE].stacks:
            break
        size = math.prod(fields[IMAGE].shape)  # type: ignore[arg-type]
        if size <= smallest and not isinstance(step.transform, Conversion):
            smallest = size
            count = number
    return count


def settings_of(steps: Sequence[Any]) -> tuple[Any, ...]:
    """Return the cache key of these built-in steps: all that the pixels after them depend on."""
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
        """The step that computes what the cache holds."""
        return Decode(self.steps[: self.cached], self.resizes)

    @property
    def until_cache(self) -> "CachedDecode":
        """Return this step without what follows the cache, which is enough to fill it."""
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
        by_shape = defaultdict(list)  # The key is None for the images that are not in the cache.
        for position, image in enumerate(piece.values[IMAGE]):
            shape = image.cached_shape if type(image) is CachedImage else None
            by_shape[shape].append(position)
        if is_lazy(piece.values.get(MASK)) and MASK not in names:
            names = *names, MASK
        groups = []
        for shape, members in by_shape.items():
            positions = np.array(members)
            group = piece.select(positions, names)
            if shape is None:
                group = self._from_files(group)
            else:
                group = self._from_cache(group, shape)
            groups.append((positions, group))
        return rejoin(piece, groups, names)

    def _from_files(self, group: Batch) -> Batch:
        """Decode the images, run the steps before the cache, and store the results in it."""
        encoded_images = group.values[IMAGE]
        if MASK not in self.before_cache.names:
            read_deferred(group)
        group = self.before_cache(group)
        results = group.values[IMAGE]
        if isinstance(results, Images):
            results = results.pixels
        for image, result in zip(encoded_images, results, strict=True):
            pixels = result.pixels[0] if isinstance(result, Images) else result
            # The result is no array if a transform could not take the image, and ran per sample.
            if image.slot and isinstance(pixels, np.ndarray):
                image.keep(pixels, pixels.shape)
        return group

    def _from_cache(self, group: Batch, shape: tuple[int, ...]) -> Batch:
        """Read images of one shape from the cache, or from their files if any is no longer there."""
        cached_images = group.values[IMAGE]
        pixels = group.memory.empty((len(group), *shape), np.dtype(np.uint8))
        if not read_cached(cached_images, pixels).all():
            cached_images[:] = [image.from_file() for image in cached_images]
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
        """Do to the masks what the steps before the cache do."""
        pieces = pieces_of(group, (IMAGE, MASK), self.before_cache.steps)
        for _, piece in pieces:
            shapes = [image.shape for image in read_deferred(piece).values[IMAGE]]
            del piece.values[IMAGE]
            mask_groups = groups_of(piece, [MASK])
            for positions, masks in mask_groups:
                field = as_given(Field(IMAGE, torch.uint8, shapes[positions[0]]))
                self._move(masks.values[MASK], field)
            rejoin(piece, mask_groups, [MASK]).apply_pending_crops()
        join_pieces(group, pieces, [MASK])

    def _move(self, masks: Images, image: Field) -> None:
        steps: Any = self.before_cache.steps
        for step in steps:
            if step.is_geometric:
                for geometry in step.draw(None, image):
                    geometry.apply(masks)
            image = step.output({IMAGE: image, MASK: masks.field})[IMAGE]
