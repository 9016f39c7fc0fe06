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
    """Whether it delivers its images as a field, and not within what the user's ``transforms=`` returns."""
    return not any(isinstance(step, WholeSample) for step in all_steps(pipeline.steps))


def _with_step(pipeline: Pipeline, name: str, value: float) -> Pipeline:
    """The closing steps that only scale the field move into the step that pads it."""
    steps, closing = list(pipeline.steps), list[Step]()
    for place in reversed(range(len(steps))):
        if name not in steps[place].names:
            continue
        before = output_of(steps[:place], pipeline.table.fields).get(name)
        if before is None or before.dtype is None or steps[place].scaling(before) is None:
            break
        closing.insert(0, steps.pop(place))
    return replace(pipeline, steps=(*steps, PadToLargest(name, value, tuple(closing))))


def with_padding(pipeline: Pipeline, value: float) -> Pipeline:
    for name in pipeline.packer.names:
        if role_of(name) in (IMAGE, MASK):
            pipeline = _with_step(pipeline, name, value if role_of(name) == IMAGE else 0.0)
    return pipeline


Path = tuple[Any, ...]  # the keys and positions that lead to a value within a sample


def _value_at(sample: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, sample)


def _with_value(sample: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    place = path[0]
    value = _with_value(sample[place], path[1:], value)
    if isinstance(sample, dict):
        sample = copy.copy(sample)
        sample[place] = value
        return sample
    values = [*sample[:place], value, *sample[place + 1 :]]
    return with_listed(values, sample.listed) if hasattr(sample, "listed") else values


def _leads_to_value(sample: Any, path: Path) -> bool:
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
    """``default_collate``, after each sample's images and masks are padded. In any other layout the image is first."""

    fill: float
    images: Sequence[Path]
    masks: Sequence[Path]

    def _fills(self, sample: Any) -> dict[Path, float]:
        if self.images and all(_leads_to_value(sample, path) for path in (*self.images, *self.masks)):
            return dict.fromkeys(self.images, self.fill) | dict.fromkeys(self.masks, 0.0)
        if isinstance(sample, dict):
            return {(next(iter(sample)),): self.fill}
        return {(0,) if isinstance(sample, tuple | list) else (): self.fill}

    def __call__(self, samples: Any) -> Any:
        samples = list(samples)
        for path, value in self._fills(samples[0]).items():
            tensors = _padded([_value_at(sample, path) for sample in samples], value)
            samples = [_with_value(sample, path, tensor) for sample, tensor in zip(samples, tensors, strict=True)]
        return default_collate(samples)
