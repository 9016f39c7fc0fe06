"""Converts timm's transforms to batched ones. Each reader raises ValueError for settings that we cannot match."""

import math
import sys
from collections.abc import Callable
from typing import Any

from ..ops import parameters
from ..ops.base import Transform
from ..ops.conversions import PILToTensor, ToTensor
from ..ops.parameters import NEAREST_MODES, WARP_MODES
from . import timm_policies, timm_transforms


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return list(value)
    return [value]


def _read_random_resized_crop(crop: Any) -> Transform:
    modes = tuple(map(parameters.interpolation, _as_list(crop.interpolation)))
    if len(modes) > 1 and set(modes) & set(NEAREST_MODES):
        raise ValueError("it chooses at random whether to blend pixels.")
    choices = modes if len(modes) > 1 else ()
    return timm_transforms.RandomResizedCropAndInterpolation(crop.size, crop.scale, crop.ratio, modes[0], True, choices)


def _read_resize(resize: Any) -> Transform:
    if resize.random_scale_prob or resize.random_aspect_prob or len(_as_list(resize.interpolation)) > 1:
        raise ValueError("it chooses its scale, its ratio or its interpolation at random.")
    mode = parameters.interpolation(_as_list(resize.interpolation)[0])
    return timm_transforms.ResizeKeepRatio(parameters.size(resize.size), resize.longest, mode)


def _read_center_crop(crop: Any) -> Transform:
    if crop.padding_mode != "constant":
        raise ValueError(f"it pads by {crop.padding_mode}.")
    return timm_transforms.CenterCropOrPad(crop.size, parameters.fill(crop.fill))


def _read_random_erasing(erasing: Any) -> Transform:
    if str(erasing.device) != "cpu":
        raise ValueError(f"it makes its noise on {erasing.device}.")
    scale = parameters.interval("the area", (erasing.min_area, erasing.max_area), 0)
    ratio = parameters.positive_interval("the ratio", [*map(math.exp, erasing.log_aspect_ratio)])
    least, most = map(int, parameters.interval("the count", (erasing.min_count, erasing.max_count), 0))
    if erasing.per_pixel:
        mode = "pixel"
    elif erasing.rand_color:
        mode = "rand"
    else:
        mode = "const"
    return timm_transforms.RandomErasing(erasing.probability, scale, ratio, (least, most), mode)


def _read_settings(operation: Any) -> timm_policies.Settings:
    module: Any = sys.modules["timm.data.auto_augment"]
    if type(operation) is not module.AugmentOp:
        raise ValueError("it has an operation that is not timm's.")
    name = operation.name
    hparams = operation.hparams
    timms_functions = module.NAME_TO_OP.get(name), module.LEVEL_TO_ARG.get(name)
    is_unchanged = (operation.aug_fn, operation.level_fn) == timms_functions
    if name not in timm_policies.OPERATIONS or not is_unchanged or operation.kwargs.keys() != {"resample", "fillcolor"}:
        raise ValueError(f"we lack its operation {name}.")
    if name in ("TranslateX", "TranslateY") and "translate_const" not in hparams:
        raise ValueError("it has no translate_const.")
    modes = _as_list(operation.kwargs["resample"])
    return timm_policies.Settings(
        level_std=max(0, operation.magnitude_std),
        most_level=operation.magnitude_max or 10,
        shift=hparams.get("translate_const", 0),
        relative_shift=hparams.get("translate_pct", 0.45),
        interpolations=tuple(parameters.interpolation(mode, WARP_MODES) for mode in modes),
        fill=parameters.fill(operation.kwargs["fillcolor"]),
    )


def _policy_arguments(operations: list[Any]) -> tuple[Any, Any, Any, timm_policies.Settings]:
    """Return the operations' names, probabilities and levels, and the settings that they share."""
    settings = [_read_settings(operation) for operation in operations]
    if not settings or settings.count(settings[0]) < len(settings):
        raise ValueError("its operations do not share one set of hparams.")
    if len(settings[0].fill["image"]) == 1:
        raise ValueError("Pillow takes a fill of one number for a packed color.")
    names = tuple(operation.name for operation in operations)
    probabilities = tuple(operation.prob for operation in operations)
    levels = tuple(operation.magnitude for operation in operations)
    return names, probabilities, levels, settings[0]


def _read_rand_augment(policy: Any) -> Transform:
    weights = None
    if policy.choice_weights is not None:
        weights = tuple(map(float, policy.choice_weights))
    if weights and sum(weight > 0 for weight in weights) < policy.num_layers:
        raise ValueError("it has more layers than operations.")
    names, probabilities, levels, settings = _policy_arguments(list(policy.ops))
    return timm_policies.RandAugment(names, probabilities, levels, settings, policy.num_layers, weights)


def _read_auto_augment(policy: Any) -> Transform:
    if len({len(choice) for choice in policy.policy}) != 1:
        raise ValueError("its choices differ in length.")
    operations = [operation for choice in policy.policy for operation in choice]
    names, probabilities, levels, settings = _policy_arguments(operations)
    return timm_policies.AutoAugment(names, probabilities, levels, settings, len(policy.policy[0]))


READERS: dict[str, Callable[[Any], Transform]] = {
    "RandomResizedCropAndInterpolation": _read_random_resized_crop,
    "ResizeKeepRatio": _read_resize,
    "CenterCropOrPad": _read_center_crop,
    "RandAugment": _read_rand_augment,
    "AutoAugment": _read_auto_augment,
    "RandomErasing": _read_random_erasing,
    "MaybeToTensor": lambda _: ToTensor(),
    "MaybePILToTensor": lambda _: PILToTensor(),
}
