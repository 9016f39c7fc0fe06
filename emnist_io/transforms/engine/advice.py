"""For ``explain()``: the stock step that would do on whole batches what a piece of the user's code seems to do.

This goes by names alone, and never changes a result.
"""

import functools
from typing import Any

from ..adapters.from_torchvision import read
from ..adapters.libraries import CONTAINERS, OURS, ancestors, in_order, is_stock, name_of, parts_of, torchvision_name

# Each stock step, with the names that Pillow, torch, torchvision's functions, timm and Albumentations have for it.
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
_STOCK_STEP = {name: name for name in OURS if name not in CONTAINERS}
_STOCK_STEP |= {name: step for step, names in _OTHER_NAMES.items() for name in names.split()}


def _names_in(code: Any) -> list[str]:
    """The code's own name, and the names that it uses."""
    if isinstance(code, functools.partial):
        return _names_in(code.func)
    if torchvision_name(code) == "Lambda":
        return _names_in(code.lambd)
    if parts := parts_of(code):
        return [name_of(part) for part in parts]
    if (name := name_of(code)) in _STOCK_STEP or str(getattr(code, "__module__", "")).startswith("PIL."):
        return [name]  # What Pillow's own functions use says little: exif_transpose has flips, but is no flip.
    function = code if hasattr(code, "__code__") else getattr(code, "forward", code.__call__)
    return list(getattr(getattr(function, "__code__", None), "co_names", ()))


def _wraps_known_steps(code: Any) -> bool:
    attributes = [*getattr(code, "__dict__", {}).values(), *getattr(code, "_modules", {}).values()]
    inner = [step for value in attributes if is_stock(value) for step in in_order(value)]
    return bool(inner) and not any(isinstance(read(step), str) for step in inner)


def stock_advice(code: Any) -> str:
    """A sentence, or nothing if no stock step comes to mind."""
    if (name := torchvision_name(code)) in _STOCK_STEP:
        return f"With other arguments, {name} runs on whole batches."
    if is_stock(code):
        return ""
    bases = [base for base in ancestors(code) if base in _STOCK_STEP]
    steps = bases[:1] or list(dict.fromkeys(_STOCK_STEP[name] for name in _names_in(code) if name in _STOCK_STEP))
    if steps:
        return f"If {' and '.join(steps)} can take its place, that runs on whole batches."
    return (
        "Pass the Compose or the transforms that it holds in its place, and they run on whole batches."
        if _wraps_known_steps(code)
        else ""
    )
