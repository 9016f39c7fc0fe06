"""A dataset's pipeline with its ``transform``, ``target_transform`` or ``transforms``."""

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
    """The position or the key that each field has in a sample."""
    return {name: place for place, name in places_in(bare.packing).items()}


def _dtype_of_images(bare: Pipeline) -> torch.dtype:
    if cast := next((step for step in bare.steps if isinstance(step, Cast)), None):
        return cast.dtype
    return (bare.fields[IMAGE].dtype if IMAGE in bare.fields else None) or torch.float32


def _with_whole_sample(bare: Pipeline, function: Any) -> Pipeline:
    if is_v2(function) and IMAGE in bare.fields and moves_pixels(function) is not False:
        if left := extra_fields.field_on_image(bare.table, aliases_of(bare)):
            extra_fields.refuse_without_field(function, left)
    step = WholeSample(function, bare.packer, _dtype_of_images(bare))
    table, steps = plan_whole_sample(bare.table, step)
    return Pipeline(table, tuple(steps), step.result)


def _with_transform(bare: Pipeline, transform: Any, of_labels: list[Step]) -> Pipeline:
    table, steps = plan_transform(bare.table, transform, _dtype_of_images(bare), aliases_of(bare), of_labels)
    if (fork := next((step for step in all_steps(steps) if isinstance(step, Fork)), None)) is None:
        return Pipeline(table, tuple(with_sizes(steps) if SIZE in table.fields else steps), bare.packing)
    if SIZE in table.fields:
        raise ValueError(f'"{SIZE}" is the size of one image, but Views makes several. Leave it out of fields=.')
    names: dict[str, Packing] = {name: name for name in bare.packer.names}
    names |= {role: [name_in(view, role) for view in range(fork.count)] for role in fork.roles}
    return Pipeline(table, tuple(steps), renamed(bare.packing, names))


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
    of_labels: list[Step] = [] if target_transform is None else [TargetTransform(target_transform)]
    if transform is not None:
        return _with_transform(bare, transform, of_labels)
    return replace(bare, steps=(*bare.steps, *of_labels)) if of_labels else bare
