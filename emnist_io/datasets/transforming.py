"""Adds a dataset's ``transform``, ``target_transform`` or ``transforms`` to its pipeline."""

from dataclasses import replace
from typing import Any

import torch

from ..table.field import IMAGE, LABEL, SIZE
from ..transforms.adapters.libraries import is_v2, moves_pixels
from ..transforms.engine import extra_fields
from ..transforms.engine.casting import Cast
from ..transforms.engine.custom_code import TargetTransform
from ..transforms.engine.padding import with_sizes
from ..transforms.engine.planning import plan_transform, plan_whole_sample, takes_image_and_mask
from ..transforms.engine.step import Step, all_steps
from ..transforms.engine.views import Fork, name_in
from .packing import Packing, places_in, renamed
from .pipeline import Pipeline
from .whole_sample import WholeSample


def aliases_of(bare: Pipeline) -> dict[str, int | str]:
    """Return the position or the key that each field has in a sample."""
    return {name: place for place, name in places_in(bare.packing).items()}


def _dtype_of_images(bare: Pipeline) -> torch.dtype:
    for step in bare.steps:
        if isinstance(step, Cast):
            return step.dtype
    if IMAGE in bare.fields:
        return bare.fields[IMAGE].dtype or torch.float32
    return torch.float32


def _with_whole_sample(bare: Pipeline, function: Any) -> Pipeline:
    if is_v2(function) and IMAGE in bare.fields and moves_pixels(function) is not False:
        if left_behind := extra_fields.field_on_image(bare.table, aliases_of(bare)):
            extra_fields.refuse_without_field(function, left_behind)
    step = WholeSample(function, bare.packer, _dtype_of_images(bare))
    table, steps = plan_whole_sample(bare.table, step)
    return Pipeline(table, tuple(steps), step.result)


def _with_transform(bare: Pipeline, transform: Any, label_steps: list[Step]) -> Pipeline:
    table, steps = plan_transform(bare.table, transform, _dtype_of_images(bare), aliases_of(bare), label_steps)
    fork = next((step for step in all_steps(steps) if isinstance(step, Fork)), None)
    if fork is None:
        if SIZE in table.fields:
            steps = with_sizes(steps)
        return Pipeline(table, tuple(steps), bare.packing)
    if SIZE in table.fields:
        raise ValueError(f'"{SIZE}" is the size of one image, but Views makes several. Leave it out of fields=.')
    names: dict[str, Packing] = {name: name for name in bare.packer.names}
    names |= {role: [name_in(view, role) for view in range(fork.count)] for role in fork.roles}
    return Pipeline(table, tuple(steps), renamed(bare.packing, names))


def _require_field(bare: Pipeline, name: str, argument: str) -> None:
    if name not in bare.fields:
        raise ValueError(f"{argument} is called on the field {name!r}, which fields= leaves out.")


def transformed(bare: Pipeline, transform: Any, target_transform: Any, transforms: Any) -> Pipeline:
    """Return ``bare``, a pipeline without transforms, with these transforms added."""
    if transforms is not None:
        if transform is not None or target_transform is not None:
            raise ValueError("Pass either transforms=, or transform= and target_transform=, as in torchvision.")
        if not takes_image_and_mask(transforms):
            return _with_whole_sample(bare, transforms)
        transform = transforms
    if transform is not None:
        _require_field(bare, IMAGE, "transform")
    label_steps: list[Step] = []
    if target_transform is not None:
        _require_field(bare, LABEL, "target_transform")
        label_steps.append(TargetTransform(target_transform))
    if transform is not None:
        return _with_transform(bare, transform, label_steps)
    if label_steps:
        return replace(bare, steps=(*bare.steps, *label_steps))
    return bare
