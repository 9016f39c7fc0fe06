"""The steps for images of several sizes in one batch: they note each image's size, and pad to the largest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...base import timing
from ...base.errors import DataError
from ...table.field import ANYTHING, IMAGE, SIZE, role_of
from ..kernels import color
from ..ops.base import check_color
from ..ops.images import Images, bits
from .custom_code import describe_value
from .stacking import as_images, groups_of, joined, one_by_one
from .step import Batch, Fields, Line, Step, lines_of, output_of, run


def size_of(image: Any) -> tuple[int, ...]:
    """Return the height and the width of what a step or custom code has made."""
    if isinstance(image, Images):
        return image.size
    if isinstance(image, Image.Image):
        return image.height, image.width
    if isinstance(image, torch.Tensor) and image.ndim >= 2:
        return tuple(image.shape[-2:])
    raise TypeError(f'"{SIZE}" needs a (C, H, W) tensor or a PIL image, not {describe_value(image)}.')


@dataclass(frozen=True)
class NoteSize(Step):
    """Fills in the field "__size__"."""

    @property
    def names(self) -> tuple[str, ...]:
        return IMAGE, SIZE

    def describe(self, name: str) -> list[Line]:
        if name != SIZE:
            return []
        return [Line("note each image's height and width")]

    def __call__(self, batch: Batch) -> Batch:
        images = as_images(batch.values[IMAGE], IMAGE, batch.memory)
        batch.values[IMAGE] = images
        if isinstance(images, list):
            batch.values[SIZE][:] = [size_of(image) for image in images]
        else:
            batch.values[SIZE][:] = images.size
        return batch


def with_sizes(steps: Sequence[Step]) -> list[Step]:
    """Return the steps with a ``NoteSize`` after the last one that can change a size."""
    position = 0
    for number, step in enumerate(steps, 1):
        if IMAGE in step.names and not step.on_any_device:
            position = number
    return [*steps[:position], NoteSize(), *steps[position:]]


def stack_padded(images: Sequence[Any], size: Sequence[int], value: float) -> Any:
    """Stack arrays or tensors that differ only in height and width, padded on the right and below to ``size``."""
    first = images[0]
    shape = len(images), *first.shape[:-2], *size
    if isinstance(first, np.ndarray):
        stack = np.full(shape, value, first.dtype)
    else:
        stack = first.new_full(shape, value)
    for position, image in enumerate(images):
        height, width = image.shape[-2:]
        stack[position, ..., :height, :width] = image
    return stack


@dataclass(frozen=True)
class PadToLargest(Step):
    """Stacks the images or the masks of each of the user's batches, padded on the right and below.

    ``steps`` change each value by itself, and come before the padding. They run on the whole stack, and the fill is
    written afterwards, which gives the same and needs no call for each image.
    """

    name: str
    value: float
    steps: tuple[Step, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    def output(self, fields: Fields) -> Fields:
        field = output_of(self.steps, fields)[self.name]
        if field.kind == ANYTHING:
            return fields
        check_color("pad", (self.value,), field)
        return fields | {self.name: replace(field, shape=(*field.shape[:-2], None, None))}

    def describe(self, name: str) -> list[Line]:
        return [*lines_of(self.steps, name), Line(f"pad with {self.value:g} to the largest of the batch")]

    def _singles(self, batch: Batch) -> list[Images]:
        """Return each sample as ``Images`` of one, all alike but for their size."""
        role = role_of(self.name)
        singles = one_by_one(as_images(batch.values[self.name], role, batch.memory))
        for position, single in enumerate(singles):
            if not isinstance(single, Images):
                one_sample = replace(batch, indices=[0], values={role: [single]})
                _, group = groups_of(one_sample, [role])[0]
                singles[position] = group.values[role]
        self._check_alike(singles, batch)
        if len({single.is_unscaled for single in singles}) > 1:
            for single in singles:
                single.finish()
        return singles

    def _check_alike(self, singles: list[Any], batch: Batch) -> None:
        """Raise unless the samples are images that differ only in height and width."""
        first = singles[0]
        for position, single in enumerate(singles):
            if not isinstance(single, Images):
                raise TypeError(f"pad= needs a (C, H, W) tensor, not {describe_value(single[0])}.")
            if single.dtype != first.dtype or single.channels != first.channels or single.is_flat != first.is_flat:
                role = role_of(self.name)
                others = f"{batch.name_of(0, self.name)} is {first.field}"
                problem = f"the {role} is {single.field}, but {others}. pad= evens out only heights and widths."
                raise DataError(f"{batch.name_of(position, self.name)}: {problem}")

    def _padded(self, batch: Batch) -> Images:
        singles = self._singles(batch)
        sizes = np.array([single.size for single in singles])
        largest = sizes.max(axis=0).tolist()
        stack = stack_padded([single.pixels[0] for single in singles], largest, value=0)
        images = singles[0].holding(stack)
        images.memory = batch.memory
        images = run(self.steps, replace(batch, values={self.name: images})).values[self.name]
        if self.value or self.steps:
            _fill_outside(images, sizes, self.value)
        return images

    def __call__(self, batch: Batch) -> Batch:
        if isinstance(as_images(batch.values[self.name], role_of(self.name), batch.memory), Images):
            return run(self.steps, batch)
        with timing.stage("transform"):
            stacks = [self._padded(part) for part in batch.split()]
            positions = np.split(np.arange(len(batch)), np.cumsum(batch.sizes)[:-1])
            batch.values[self.name] = joined(positions, stacks, batch.memory)
        return batch


def _fill_outside(images: Images, sizes: np.ndarray, value: float) -> None:
    """Write ``value`` to the right of and below each image, whose own height and width are in ``sizes``."""
    height, width = images.size
    heights, widths = sizes.T
    zeros = np.zeros(len(sizes), np.int64)
    boxes_right = np.column_stack([zeros, widths, heights, width - widths])
    boxes_below = np.column_stack([heights, zeros, height - heights, zeros + width])
    with images.widened():
        values = bits(images.values)
        fill = bits(images.color((value,)))
        color.erase(values, boxes_right, fill)
        color.erase(values, boxes_below, fill)
