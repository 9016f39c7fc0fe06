"""A dataset's pipeline with its ``transform``, ``target_transform`` or ``transforms``."""

from typing import Any

import torch

from ..table.field import IMAGE, LABEL
from ..transforms import left_behind
from ..transforms.libraries import is_v2, moves_pixels
from ..transforms.planning import plan_transform, plan_whole_sample, takes_image_and_mask
from ..transforms.user_code import TargetTransform
from .packing import places_in
from .pipeline import Pipeline
from .whole_sample import WholeSample


def aliases_of(bare: Pipeline) -> dict[str, str]:
    """The key that each field has in a sample that is a dict."""
    return {name: place for place, name in places_in(bare.packing).items() if isinstance(place, str)}


def _dtype_of_images(bare: Pipeline) -> torch.dtype:
    return (bare.fields[IMAGE].dtype if IMAGE in bare.fields else None) or torch.float32


def _with_whole_sample(bare: Pipeline, function: Any) -> Pipeline:
    if is_v2(function) and IMAGE in bare.fields and moves_pixels(function) is not False:
        if left := left_behind.field_on_image(bare.table, aliases_of(bare)):
            left_behind.refuse_without_field(function, left)
    step = WholeSample(function, bare.packer, _dtype_of_images(bare))
    table, steps = plan_whole_sample(bare.table, step)
    return Pipeline(table, tuple(steps), step.result)


def transformed(bare: Pipeline, transform: Any, target_transform: Any, transforms: Any) -> Pipeline:
    """``bare`` is the pipeline without any of them."""
    if transforms is not None:
        if transform is not None or target_transform is not None:
            raise ValueError("Pass either transforms=, or transform= and target_transform=, as in torchvision.")
        if not takes_image_and_mask(transforms):
            return _with_whole_sample(bare, transforms)
        transform = transforms
    for function, argument, name in ((transform, "transform", IMAGE), (target_transform, "target_transform", LABEL)):
        if function is not None and name not in bare.fields:
            raise ValueError(f"{argument} is called on the field {name!r}, which fields= leaves out.")
    table, steps = bare.table, list(bare.steps)
    if transform is not None:
        table, steps = plan_transform(table, transform, _dtype_of_images(bare), aliases_of(bare))
    if target_transform is not None:
        steps.append(TargetTransform(target_transform))
    return Pipeline(table, tuple(steps), bare.packing)
