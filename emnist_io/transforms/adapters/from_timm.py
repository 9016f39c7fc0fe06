"""Reads one of timm's objects as one of our transforms. Each reader raises ValueError for what we cannot match."""

import math
import sys
from collections.abc import Callable
from typing import Any

from ..ops import parameters
from ..ops.base import Transform
from ..ops.conversions import PILToTensor, ToTensor
from ..ops.parameters import NEAREST_MODES, WARP_MODES
from . import timm_policies, timm_transforms


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, tuple | list) else [given]


def _crop(crop: Any) -> Transform:
    modes = tuple(map(parameters.interpolation, _several(crop.interpolation)))
    if len(modes) > 1 and set(modes) & set(NEAREST_MODES):
        raise ValueError("it chooses at random whether to blend pixels.")
    choices = modes if len(modes) > 1 else ()
    return timm_transforms.RandomResizedCropAndInterpolation(crop.size, crop.scale, crop.ratio, modes[0], True, choices)


def _resize(resize: Any) -> Transform:
    if resize.random_scale_prob or resize.random_aspect_prob or len(_several(resize.interpolation)) > 1:
        raise ValueError("it draws its scale, its ratio or its interpolation.")
    mode = parameters.interpolation(_several(resize.interpolation)[0])
    return timm_transforms.ResizeKeepRatio(parameters.size(resize.size), resize.longest, mode)


def _center(crop: Any) -> Transform:
    if crop.padding_mode != "constant":
        raise ValueError(f"it pads by {crop.padding_mode}.")
    return timm_transforms.CenterCropOrPad(crop.size, parameters.fill(crop.fill))


def _erasing(erasing: Any) -> Transform:
    if str(erasing.device) != "cpu":
        raise ValueError(f"it makes its noise on {erasing.device}.")
    scale = parameters.interval("the area", (erasing.min_area, erasing.max_area), 0)
    ratio = parameters.positive_interval("the ratio", [*map(math.exp, erasing.log_aspect_ratio)])
    least, most = map(int, parameters.interval("the count", (erasing.min_count, erasing.max_count), 0))
    mode = "pixel" if erasing.per_pixel else "rand" if erasing.rand_color else "const"
    return timm_transforms.RandomErasing(erasing.probability, scale, ratio, (least, most), mode)


def _settings(operation: Any) -> timm_policies.Settings:
    module: Any = sys.modules["timm.data.auto_augment"]
    if type(operation) is not module.AugmentOp:
        raise ValueError("it has an operation that is not timm's.")
    name, hparams = operation.name, operation.hparams
    is_stock = (operation.aug_fn, operation.level_fn) == (module.NAME_TO_OP.get(name), module.LEVEL_TO_ARG.get(name))
    if name not in timm_policies.OPERATIONS or not is_stock or operation.kwargs.keys() != {"resample", "fillcolor"}:
        raise ValueError(f"we lack its operation {name}.")
    if name in ("TranslateX", "TranslateY") and "translate_const" not in hparams:
        raise ValueError("it has no translate_const.")
    return timm_policies.Settings(
        max(0, operation.magnitude_std),
        operation.magnitude_max or 10,
        hparams.get("translate_const", 0),
        hparams.get("translate_pct", 0.45),
        tuple(parameters.interpolation(mode, WARP_MODES) for mode in _several(operation.kwargs["resample"])),
        parameters.fill(operation.kwargs["fillcolor"]),
    )


def _arguments_of_policy(operations: list[Any]) -> list[Any]:
    settings = [_settings(operation) for operation in operations]
    if not settings or settings.count(settings[0]) < len(settings):
        raise ValueError("its operations do not share one set of hparams.")
    if len(settings[0].fill["image"]) == 1:
        raise ValueError("Pillow takes a fill of one number for a packed color.")
    columns = zip(*((operation.name, operation.prob, operation.magnitude) for operation in operations), strict=True)
    return [*columns, settings[0]]


def _rand_augment(policy: Any) -> Transform:
    weights = None if policy.choice_weights is None else tuple(map(float, policy.choice_weights))
    if weights and sum(weight > 0 for weight in weights) < policy.num_layers:
        raise ValueError("it has more layers than operations.")
    names, probabilities, levels, settings = _arguments_of_policy(list(policy.ops))
    return timm_policies.RandAugment(names, probabilities, levels, settings, policy.num_layers, weights)


def _auto_augment(policy: Any) -> Transform:
    if len({len(choice) for choice in policy.policy}) != 1:
        raise ValueError("its choices differ in length.")
    names, probabilities, levels, settings = _arguments_of_policy([part for choice in policy.policy for part in choice])
    return timm_policies.AutoAugment(names, probabilities, levels, settings, len(policy.policy[0]))


READERS: dict[str, Callable[[Any], Transform]] = {
    "RandomResizedCropAndInterpolation": _crop,
    "ResizeKeepRatio": _resize,
    "CenterCropOrPad": _center,
    "RandAugment": _rand_augment,
    "AutoAugment": _auto_augment,
    "RandomErasing": _erasing,
    "MaybeToTensor": lambda _: ToTensor(),
    "MaybePILToTensor": lambda _: PILToTensor(),
}
