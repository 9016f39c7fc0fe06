"""A loader's ``pad=``: for a pipeline, and for samples that only Python can read."""

import copy
from dataclasses import dataclass, replace
from typing import Any

from torch.utils.data import default_collate

from ..table.field import IMAGE, MASK, role_of
from ..transforms.padding import PadToLargest, padded
from ..transforms.step import Step, output_of
from .collate import with_listed
from .pipeline import Pipeline
from .whole_sample import WholeSample


def can_pad(pipeline: Pipeline) -> bool:
    """Whether it delivers its images as a field, and not within what the user's ``transforms=`` returns."""
    return not any(
        isinstance(inner, WholeSample) for step in pipeline.steps for inner in getattr(step, "steps", [step])
    )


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


def _with_value(sample: Any, place: int | str, value: Any) -> Any:
    if isinstance(sample, dict):
        sample = copy.copy(sample)
        sample[place] = value
        return sample
    assert isinstance(place, int)
    values = [*sample[:place], value, *sample[place + 1 :]]
    return with_listed(values, sample.listed) if hasattr(sample, "listed") else values


@dataclass(frozen=True)
class PaddingCollate:
    """``default_collate``, after each sample's image and mask are padded. In any other layout the image is first."""

    fill: float
    image: int | str  # its place in a sample
    mask: int | str | None

    def __call__(self, samples: Any) -> Any:
        samples = list(samples)
        if not isinstance(samples[0], tuple | list | dict):
            return default_collate(padded(samples, self.fill))
        places = list(samples[0]) if isinstance(samples[0], dict) else list(range(len(samples[0])))
        fills = {self.image if self.image in places else places[0]: self.fill}
        if self.image in places and self.mask in places:
            fills[self.mask] = 0.0
        for place, value in fills.items():
            tensors = padded([sample[place] for sample in samples], value)
            samples = [_with_value(sample, place, tensor) for sample, tensor in zip(samples, tensors, strict=True)]
        return default_collate(samples)
