"""A loader's ``pad=``: for a pipeline, and for samples that only Python can read."""

import copy
import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ..table.field import IMAGE, MASK, Field, role_of
from ..transforms.engine.custom_code import describe_value
from ..transforms.engine.padding import PadToLargest, stack_padded
from ..transforms.engine.step import Step, all_steps, output_of
from ..transforms.ops.base import check_color
from .collate import with_listed
from .pipeline import Pipeline
from .whole_sample import WholeSample


def can_pad(pipeline: Pipeline) -> bool:
    """Return whether a pipeline delivers its images as a field, and not within what ``transforms=`` returns."""
    return not any(isinstance(step, WholeSample) for step in all_steps(pipeline.steps))


def _with_padded_field(pipeline: Pipeline, name: str, value: float) -> Pipeline:
    """Return the pipeline with a step that pads one field. The last steps that only scale it move into that step."""
    steps = list(pipeline.steps)
    closing: list[Step] = []
    for place in reversed(range(len(steps))):
        if name not in steps[place].names:
            continue
        before = output_of(steps[:place], pipeline.table.fields).get(name)
        if before is None or before.dtype is None or steps[place].scaling(before) is None:
            break
        closing.insert(0, steps.pop(place))
    return replace(pipeline, steps=(*steps, PadToLargest(name, value, tuple(closing))))


def with_padding(pipeline: Pipeline, value: float) -> Pipeline:
    """Return the pipeline with each batch's images padded with ``value``, and its masks with 0."""
    for name in pipeline.packer.names:
        if role_of(name) == IMAGE:
            pipeline = _with_padded_field(pipeline, name, value)
        elif role_of(name) == MASK:
            pipeline = _with_padded_field(pipeline, name, 0.0)
    return pipeline


Path = tuple[Any, ...]  # the keys and positions that lead to a value within a sample


def _value_at(sample: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, sample)


def _with_value(sample: Any, path: Path, value: Any) -> Any:
    """Return a copy of the sample with ``value`` at ``path``."""
    if not path:
        return value
    place = path[0]
    value = _with_value(sample[place], path[1:], value)
    if isinstance(sample, dict):
        sample = copy.copy(sample)
        sample[place] = value
        return sample
    values = [*sample[:place], value, *sample[place + 1 :]]
    if hasattr(sample, "listed"):
        return with_listed(values, sample.listed)
    return values


def _leads_to_value(sample: Any, path: Path) -> bool:
    """Return whether the sample has something at ``path`` that is not a container."""
    for place in path:
        is_position = isinstance(sample, tuple | list) and place in range(len(sample))
        if not is_position and not (isinstance(sample, dict) and place in sample):
            return False
        sample = sample[place]
    return not isinstance(sample, tuple | list | dict)


def _padded(tensors: Sequence[torch.Tensor], value: float) -> list[torch.Tensor]:
    """Return each tensor padded on the right and below to the largest height and width."""
    for tensor in tensors:
        if not isinstance(tensor, torch.Tensor) or tensor.ndim < 2:
            raise TypeError(f"pad= needs a (C, H, W) tensor, not {describe_value(tensor)}.")
    size = np.max([tensor.shape[-2:] for tensor in tensors], axis=0).tolist()
    check_color("pad", (value,), Field(IMAGE, tensors[0].dtype, (None, *size)))
    # One at a time, so that it is default_collate that promotes mixed dtypes and refuses mixed channels.
    return [stack_padded([tensor], size, value)[0] for tensor in tensors]


@dataclass(frozen=True)
class PaddingCollate:
    """A ``collate_fn`` that pads each sample's images and masks, and then calls ``default_collate``.

    If the paths do not fit the samples, the first value of each is taken for its image.
    """

    fill: float
    images: Sequence[Path]
    masks: Sequence[Path]

    def _fills(self, sample: Any) -> dict[Path, float]:
        """Return the path of each value to pad, with its fill."""
        if self.images and all(_leads_to_value(sample, path) for path in (*self.images, *self.masks)):
            return dict.fromkeys(self.images, self.fill) | dict.fromkeys(self.masks, 0.0)
        if isinstance(sample, dict):
            first_key = next(iter(sample))
            return {(first_key,): self.fill}
        if isinstance(sample, tuple | list):
            return {(0,): self.fill}
        return {(): self.fill}

    def __call__(self, samples: Any) -> Any:
        samples = list(samples)
        for path, value in self._fills(samples[0]).items():
            tensors = _padded([_value_at(sample, path) for sample in samples], value)
            samples = [_with_value(sample, path, tensor) for sample, tensor in zip(samples, tensors, strict=True)]
        return default_collate(samples)
