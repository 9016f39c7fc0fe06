"""The step that runs a built-in transform on whole batches."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from ...base import limits, rng
from ...base.errors import TooLarge, printable
from ...table.field import ANYTHING, IMAGE, MASK, Field
from ..adapters.libraries import is_v2, takes_mask, tv_tensors
from ..ops.alpha import has_alpha
from ..ops.base import Geometric, Transform, Uniform
from ..ops.conversions import (
    Conversion,
    ConvertImageDtype,
    Normalize,
    PILToTensor,
    ToDtype,
    ToImage,
    ToPureTensor,
    ToTensor,
    ToTensorOf,
)
from ..ops.geometry import Geometry, Resample
from ..ops.images import WHITE, Images
from ..ops.parameters import InterpolationMode
from ..ops.resizing import Resizing
from ..ops.warp_geometry import Warped
from .custom_code import PerSampleCalls, call_of, describe_value
from .stacking import Group, InGroups, groups_of, samples_of, split_by
from .step import Batch, Fields, Line, Scaling


@dataclass(frozen=True)
class BatchedTransform(InGroups):
    """Runs a built-in transform in place of the object that the user passed. A geometric one moves the mask too.

    Custom code before it may return images of a kind that it cannot take. The user's object is called on each of those.
    """

    transform: Transform
    number: int  # its position in the pipeline, which makes its random parameters independent of the other steps'
    written: Any = field(compare=False)  # the object that the user passed
    origin: type  # the class of ``written``, as v1's, v2's and ours differ in details
    has_mask: bool = False
    follows_custom_code: bool = False

    @property
    def has_random_size(self) -> bool:
        """Whether the output size is random, so that images of one size get several."""
        return self.transform._has_random_size

    @property
    def is_geometric(self) -> bool:
        return isinstance(self.transform, Geometric)

    @property
    def names(self) -> tuple[str, ...]:
        if self.has_mask and self.is_geometric:
            return IMAGE, MASK
        return (IMAGE,)

    @property
    def on_any_device(self) -> bool:  # type: ignore[override]
        return self.transform._any_device

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return self.transform._random

    @property
    def is_splittable(self) -> bool:  # type: ignore[override]
        return not self.follows_custom_code

    @property
    def is_ours(self) -> bool:
        """Whether the user's object is from ``emnist_io.transforms``."""
        return issubclass(self.origin, Transform)

    @property
    def can_run_per_sample(self) -> bool:
        """Whether the user's object is another library's, and does by itself what this step does."""
        has_own_dtype = isinstance(self.transform, ToTensorOf) and self.transform.dtype != torch.get_default_dtype()
        return not (self.is_ours or self.has_mask or has_own_dtype)

    def _is_no_op(self, image: Field) -> bool:
        """Return whether the transform leaves such an image as it is.

        v2's dtype conversions ignore a PIL image, and so does ToPureTensor.
        """
        changes_dtype = isinstance(self.transform, ToDtype | ConvertImageDtype)
        ignores_pil = isinstance(self.transform, ToPureTensor) or (changes_dtype and is_v2(self.written))
        return ignores_pil and image.is_pil is not False

    def _output(self, role: str, before: Field) -> Field:
        if role == IMAGE and self._is_no_op(before):
            return before
        if before.kind == ANYTHING:
            if isinstance(self.transform, Conversion):
                return replace(before, is_pil=False)
            return before
        if len(before.shape) == 2:  # Transforms expect a channel axis, which a mask may lack.
            after = self.transform._output(replace(before, name=role, shape=(1, *before.shape)))
            return replace(after, name=before.name, shape=after.shape[1:])
        after = self.transform._output(replace(before, name=role))
        return replace(after, name=before.name)

    def output(self, fields: Fields) -> Fields:
        return fields | {name: self._output(name, fields[name]) for name in self.names}

    def refusal(self, fields: Fields) -> str:
        """Return why this step cannot take such a batch, or would differ from the user's object. Empty if it can."""
        image = fields[IMAGE]
        if image.kind != ANYTHING and len(image.shape) != 3:
            return "the samples are not images of shape (C, H, W)"
        if not self.is_ours:
            is_tensor = image.is_pil is False
            if is_tensor and isinstance(self.transform, ToTensor | PILToTensor):
                return "it is given a tensor"
            if has_alpha(image) and self.transform._blends() and not self.on_any_device:
                return "Pillow takes the last channel for transparency, unless the transform stands after ToTensor"
            is_bicubic = getattr(self.transform, "interpolation", None) == InterpolationMode.BICUBIC
            if is_tensor and is_bicubic and not isinstance(self.transform, Resizing):
                return "torchvision's bicubic warps are for PIL images"
        try:
            self.output(fields)
        except ValueError as error:
            return str(error).rstrip(".")
        return ""

    def scaling(self, image: Field) -> Scaling | None:
        if isinstance(self.transform, Normalize):
            return Scaling(self.transform.mean, self.transform.std)  # type: ignore[arg-type]
        if not isinstance(self.transform, Conversion) or image.dtype is None:
            return None
        dtype, scales = self.transform.conversion_of(image.dtype)
        if self._is_no_op(image) or dtype == image.dtype:
            return Scaling()
        if not dtype.is_floating_point:
            return None
        if scales and image.dtype == torch.uint8:
            return Scaling(divisor=(WHITE,))
        return Scaling(divisor=(1,))

    def describe(self, name: str) -> list[Line]:
        if not self.follows_custom_code:
            return [Line(repr(self.transform))]
        unless = "the code before it returns neither a gray or color PIL image nor a (C, H, W) tensor"
        return [Line(repr(self.transform), unless=unless)]

    def uniform(self, seeds: Any) -> Uniform:
        """Return this step's RNG for samples with these seeds."""
        return lambda count: rng.uniform(seeds, self.number, count)

    def draw(self, seeds: np.ndarray | None, images: Field) -> list[Geometry]:
        """Return the geometry of a geometric transform, for samples with these seeds and such images."""
        assert isinstance(self.transform, Geometric)
        return self.transform._geometry(self.uniform(seeds), images)

    def check_size(self, size: Sequence[int], image: Field, batch: Batch, position: int) -> None:
        """Refuse to resize the image at ``position`` past the limits, as a strip of 60,000 x 1 pixels would be."""
        pixels = math.prod(size)
        channels = image.shape[0] or 1
        itemsize = image.dtype.itemsize if image.dtype else 1
        if pixels <= limits.IMAGE_PIXELS and pixels * channels * itemsize <= limits.IMAGE_BYTES:
            return
        before = " x ".join(f"{side:,}" for side in image.shape[1:])
        after = " x ".join(f"{side:,}" for side in size)
        problem = f"{type(self.transform).__name__} would make {after} pixels of its {before}, over the limit."
        remedy = "Remove it, or give the transform a max_size."
        error = TooLarge(printable(f"{batch.name_of(position)}: {problem} {remedy}"))
        error.sample = int(batch.indices[position])
        raise error

    def groups(self, batch: Batch) -> Iterator[Group]:
        for positions, group in groups_of(batch, self.names):
            for rows, subgroup in self._split_by_output_size(group):
                yield positions[rows], self._on_group(subgroup)

    def _why_per_sample(self, group: Batch) -> str:
        """Return why this group has to be transformed per sample, or "" if it can run batched."""
        stacks = [group.values[name] for name in self.names]
        if not all(isinstance(stack, Images) for stack in stacks):
            return f"it is given {describe_value(samples_of(group, IMAGE)[0])}"
        return self.refusal({stack.role: stack.field for stack in stacks})

    def _split_by_output_size(self, group: Batch) -> Iterable[Group]:
        if not self.transform._has_random_size or self._why_per_sample(group):
            return [(np.arange(len(group)), group)]
        heights, widths = self.transform._random_sizes(self.uniform(group.seeds), group.values[IMAGE].field).T
        size_keys = heights * (widths.max() + 1) + widths
        return split_by(size_keys, group, self.names)

    def _on_group(self, group: Batch) -> Batch:
        if why := self._why_per_sample(group):
            return self._run_per_sample(group, why)
        stacks = [group.values[name] for name in self.names]
        images = stacks[0]
        if self.is_geometric:
            for geometry in self.draw(group.seeds, images.field):
                if isinstance(geometry, Resample | Warped) and geometry.size != images.size:
                    self.check_size(geometry.size, images.field, group, 0)
                for stack in stacks:
                    geometry.apply(stack)
        elif not self._is_no_op(images.field):
            self.transform._apply(images, self.uniform(group.seeds))
        if isinstance(self.transform, ToImage | ToPureTensor):  # v2's other transforms look at their input's class.
            if isinstance(self.transform, ToImage) and not self.is_ours:
                images.tensor_class = tv_tensors().Image
            else:
                images.tensor_class = None
        return group

    def _run_per_sample(self, group: Batch, why: str) -> Batch:
        moves_mask = MASK in self.names
        if moves_mask and not takes_mask(self.written):
            raise ValueError(
                f"{group.name_of(0)}: {self.transform} cannot move the mask with its image, because {why}."
            )
        return PerSampleCalls((call_of(self.written),), moves_mask)(group)
