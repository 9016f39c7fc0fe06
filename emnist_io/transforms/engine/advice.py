"""Suggestions for ``explain()``: the built-in transform that could replace a custom one.

This goes by names alone, and never changes a result.
"""

import functools
from typing import Any

from ..adapters.from_torchvision import read
from ..adapters.libraries import (
    BUILT_INS,
    CONTAINERS,
    ancestors,
    flattened,
    is_library_transform,
    name_of,
    parts_of,
    torchvision_name,
)

# Each built-in transform, with the names that Pillow, torch, torchvision, timm and Albumentations have for it.
_OTHER_NAMES = {
    "RandomHorizontalFlip": "hflip horizontal_flip mirror fliplr FLIP_LEFT_RIGHT HorizontalFlip",
    "RandomVerticalFlip": "vflip vertical_flip flipud FLIP_TOP_BOTTOM VerticalFlip",
    "RandomResizedCrop": "resized_crop RandomResizedCropAndInterpolation",
    "Resize": "resize thumbnail SmallestMaxSize",
    "CenterCrop": "center_crop",
    "Pad": "pad expand PadIfNeeded",
    "RandomRotation": "rotate Rotate",
    "RandomAffine": "affine Affine ShiftScaleRotate",
    "Grayscale": "grayscale rgb_to_grayscale to_grayscale ToGray",
    "ColorJitter": "adjust_brightness adjust_contrast adjust_saturation adjust_hue RandomBrightnessContrast",
    "RandomPerspective": "perspective Perspective",
    "ElasticTransform": "elastic elastic_transform",
    "GaussianBlur": "gaussian_blur",
    "GaussianNoise": "gaussian_noise GaussNoise",
    "RandomSolarize": "solarize Solarize Solarization",
    "RandomPosterize": "posterize Posterize",
    "RandomEqualize": "equalize Equalize",
    "RandomAutocontrast": "autocontrast AutoContrast",
    "RandomInvert": "invert InvertImg",
    "RandomAdjustSharpness": "adjust_sharpness Sharpness Sharpen",
    "Views": "TwoCropsTransform TwoCropTransform ContrastiveLearningViewGenerator DataAugmentationDINO",
    "RandomErasing": "erase Cutout CutOut CoarseDropout",
    "ToTensor": "to_tensor ToTensorV2",
    "PILToTensor": "pil_to_tensor",
    "Normalize": "normalize",
}
_BUILT_IN_BY_NAME = {name: name for name in BUILT_INS if name not in CONTAINERS}
_BUILT_IN_BY_NAME |= {name: built_in for built_in, names in _OTHER_NAMES.items() for name in names.split()}


def _names_in(custom: Any) -> list[str]:
    """Return the name of a custom transform, or the names that its code uses."""
    if isinstance(custom, functools.partial):
        return _names_in(custom.func)
    if torchvision_name(custom) == "Lambda":
        return _names_in(custom.lambd)
    if parts := parts_of(custom):
        return [name_of(part) for part in parts]
    name = name_of(custom)
    # What Pillow's own functions use says little: exif_transpose has flips, but is no flip.
    is_from_pillow = str(getattr(custom, "__module__", "")).startswith("PIL.")
    if name in _BUILT_IN_BY_NAME or is_from_pillow:
        return [name]
    function = custom
    if not hasattr(custom, "__code__"):
        function = getattr(custom, "forward", custom.__call__)
    code = getattr(function, "__code__", None)
    return list(getattr(code, "co_names", ()))


def _wraps_built_ins(custom: Any) -> bool:
    """Return whether a custom object holds library transforms, all of which could run batched."""
    attributes = [*getattr(custom, "__dict__", {}).values(), *getattr(custom, "_modules", {}).values()]
    wrapped = [transform for value in attributes if is_library_transform(value) for transform in flattened(value)]
    return bool(wrapped) and not any(isinstance(read(transform), str) for transform in wrapped)


def _replacements(custom: Any) -> list[str]:
    """Return the names of the built-in transforms that a custom one derives from, or else seems to imitate."""
    for base in ancestors(custom):
        if base in _BUILT_IN_BY_NAME:
            return [base]
    return list(dict.fromkeys(_BUILT_IN_BY_NAME[name] for name in _names_in(custom) if name in _BUILT_IN_BY_NAME))


def batching_advice(transform: Any) -> str:
    """Return a sentence on how to make a per-sample transform run batched, or "" if there is no suggestion."""
    name = torchvision_name(transform)
    if name in _BUILT_IN_BY_NAME:
        return f"With other arguments, {name} runs on whole batches."
    if is_library_transform(transform):
        return ""
    if replacements := _replacements(transform):
        return f"If {' and '.join(replacements)} can take its place, that runs on whole batches."
    if _wraps_built_ins(transform):
        return "Pass the Compose or the transforms that it holds in its place, and they run on whole batches."
    return ""
