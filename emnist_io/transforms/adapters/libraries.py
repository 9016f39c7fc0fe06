"""What we know about the objects of torchvision, timm and Albumentations. None of them is imported here."""

import enum
import sys
from collections.abc import Iterator
from typing import Any

import torch

from ... import transforms as ours
from ...base.patches import has_patches, is_library_code
from ..ops.base import Geometric
from ..ops.containers import Compose

OURS: dict[str, Any] = {name: kind for name in ours.__all__ if not issubclass(kind := getattr(ours, name), enum.Enum)}

# Of torchvision's other transforms, those that move pixels, and those that are known not to.
_MOVING = {"AugMix", "FiveCrop", "RandomIoUCrop", "RandomZoomOut", "TenCrop"}
_STILL = {"Identity", "JPEG", "RandomChannelPermutation", "RandomPhotometricDistort", "ToPILImage", "ToPureTensor"}
_STILL_IN_TIMM = {"MaybePILToTensor", "MaybeToTensor", "RandomErasing"}
PRESET = "ImageClassification"  # the class of ``weights.transforms()``
CONTAINERS = {"Compose", "RandomApply", "RandomChoice", "RandomOrder", "Views"}
# torchvision's random transforms whose names do not start with "Rand", and those that draw from a range argument.
_DRAWING = {"AugMix", "AutoAugment", "ColorJitter", "ElasticTransform", "ScaleJitter", "TrivialAugmentWide"}
_DRAWING_FROM = {"GaussianBlur": "sigma", "JPEG": "quality"}
# An object that has any of these set on itself no longer does just what its class does.
_PATCHES = (
    "forward",
    "get_params",
    "make_params",
    "transform",
    "_erase",
    "_augmentation_space",
    "_AUGMENTATION_SPACE",
    "_forward_hooks",
    "_forward_pre_hooks",
)
_FUNCTIONAL = [f"torchvision.transforms.{name}" for name in ("functional", "_functional_pil", "_functional_tensor")]


def name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _is_from(package: str, kind: type) -> bool:
    return (
        kind.__module__.startswith(package) and getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    )


def _is_torchvisions(kind: type) -> bool:
    return _is_from("torchvision.transforms.", kind)


def timm_name(transform: Any) -> str | None:
    """The name of its class, if that is exactly one of timm's."""
    return type(transform).__name__ if _is_from("timm.data.", type(transform)) else None


def torchvision_name(transform: Any) -> str | None:
    """The name of its class, if that is exactly one of torchvision's. A subclass may do anything."""
    return type(transform).__name__ if _is_torchvisions(type(transform)) else None


def is_ours(transform: Any) -> bool:
    return OURS.get(type(transform).__name__) is type(transform)


def is_v2(transform: Any) -> bool:
    return any(kind.__module__.startswith("torchvision.transforms.v2.") for kind in type(transform).__mro__)


def _albumentations_classes(transform: Any) -> set[str]:
    return {kind.__name__ for kind in type(transform).__mro__ if kind.__module__.startswith("albumentations.")}


def is_albumentations(transform: Any) -> bool:
    return bool(_albumentations_classes(transform))


def tv_tensors() -> Any:
    """The module, which torchvision has imported if there is any object of v2's."""
    return sys.modules["torchvision.tv_tensors"]


def code_of(transform: Any) -> list[Any]:
    """The classes and modules that have the code of one of our transforms, torchvision's or timm's."""
    kind = type(transform)
    if is_ours(transform):
        return [base for base in kind.__mro__ if base.__module__.startswith("emnist_io.")]
    if not torchvision_name(transform) and not timm_name(transform):
        return []
    classes = [base for base in kind.__mro__ if base.__module__.startswith(("torchvision.", "timm."))]
    modules = [kind.__module__, *_FUNCTIONAL]
    if is_v2(transform):
        modules.append("torchvision.transforms.v2.functional")
    return [*classes, *(sys.modules[name] for name in modules if name in sys.modules)]


def is_patched(transform: Any) -> bool:
    if any(map(getattr(transform, "__dict__", {}).get, _PATCHES)):
        return True
    if is_ours(transform):  # A batch goes through all of its other methods.
        methods = getattr(type(transform), "forward", len), type(transform).__call__
        return not all(map(is_library_code, methods))
    return any(map(has_patches, code_of(transform)))


def ancestors(transform: Any) -> list[str]:
    """The names of the transform's class and base classes, as far as they are our steps or torchvision's."""
    kinds = type(transform).__mro__
    return [kind.__name__ for kind in kinds if _is_torchvisions(kind) or OURS.get(kind.__name__) is kind]


def _parts_of_preset(preset: Any) -> list[Any]:
    v1 = sys.modules["torchvision.transforms"]
    return [
        v1.Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias),
        v1.CenterCrop(preset.crop_size),
        ours.ToImage(),
        v1.ConvertImageDtype(torch.float32),
        v1.Normalize(preset.mean, preset.std),
    ]


def parts_of(transform: Any) -> list[Any]:
    """The transforms within a container such as ``Compose``. For anything else, the list is empty."""
    if isinstance(transform, torch.nn.Sequential):
        return list(transform)
    if torchvision_name(transform) == PRESET:
        return _parts_of_preset(transform)
    is_container = CONTAINERS & set(ancestors(transform)) or "BaseCompose" in _albumentations_classes(transform)
    return list(transform.transforms) if is_container else []


def in_order(transform: Any) -> Iterator[Any]:
    """The transforms that a pipeline calls one after another, with every ``Compose`` taken apart."""
    kind, name = type(transform), torchvision_name(transform)
    if not callable(transform):
        raise TypeError(f"A transform must be callable, not {transform!r:.80}. Put a list of steps in Compose([...]).")
    if is_patched(transform):
        yield transform
    elif kind in (Compose, torch.nn.Sequential) or name in ("Compose", PRESET):
        for part in parts_of(transform):
            yield from in_order(part)
    elif kind is not torch.nn.Identity and name != "Identity":
        yield transform


def is_stock(transform: Any) -> bool:
    """Whether it is made of our classes and the libraries' alone, with no code of the user's inside."""
    name = type(transform).__name__
    is_exact = is_ours(transform) or _is_torchvisions(type(transform)) or timm_name(transform) in _STILL_IN_TIMM
    return is_exact and name != "Lambda" and not is_patched(transform) and all(map(is_stock, parts_of(transform)))


def takes_mask(transform: Any) -> bool:
    """Whether it can be given a mask beside the image, and has not declared that it has no use for one."""
    if is_albumentations(transform):
        return True
    if getattr(transform, "moves_pixels", True) is False:
        return False
    return is_v2(transform) and all(map(takes_mask, parts_of(transform)))


def moves_pixels(transform: Any) -> bool | None:
    """Whether a transform can move pixels, and so must not leave a mask behind. None if that cannot be told."""
    if (declared := getattr(transform, "moves_pixels", None)) is not None:
        return bool(declared)
    if torchvision_name(transform) == "Lambda":
        return moves_pixels(transform.lambd)
    if timm_name(transform) in _STILL_IN_TIMM:
        return False
    names, classes = ancestors(transform), _albumentations_classes(transform)
    of_parts = [moves_pixels(part) for part in parts_of(transform)]
    is_geometric = any(name in _MOVING or issubclass(OURS.get(name, object), Geometric) for name in names)
    if is_geometric or any(of_parts) or ("DualTransform" in classes and "NoOp" not in classes):
        return True
    name = type(transform).__name__
    is_known = name in classes or type(transform) in (torch.nn.Sequential, torch.nn.Identity)
    is_known |= names[:1] == [name] and name in (*OURS, *_STILL, *CONTAINERS)
    return False if is_known and None not in of_parts else None


def random_per_call(transform: Any) -> str | None:
    """The name of a random step of torchvision's in this transform. Given a batch, such a step makes one draw."""
    for name in (kind.__name__ for kind in type(transform).__mro__ if _is_torchvisions(kind)):
        has_range = name in _DRAWING_FROM and len(set(getattr(transform, _DRAWING_FROM[name]))) > 1
        if name.startswith("Rand") or name in _DRAWING or has_range:
            return name
    parts = parts_of(transform) or (transform.children() if isinstance(transform, torch.nn.Module) else ())
    return next(filter(None, map(random_per_call, parts)), None)
