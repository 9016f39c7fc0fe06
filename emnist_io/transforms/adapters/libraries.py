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

_EXPORTED = {name: getattr(ours, name) for name in ours.__all__}
# The classes of the built-in transforms, by name.
BUILT_INS: dict[str, Any] = {name: kind for name, kind in _EXPORTED.items() if not issubclass(kind, enum.Enum)}

# Of torchvision's other transforms, those that move pixels, and those that are known not to.
_MOVING = {"AugMix", "FiveCrop", "RandomIoUCrop", "RandomZoomOut", "TenCrop"}
_NOT_MOVING = {"Identity", "JPEG", "RandomChannelPermutation", "RandomPhotometricDistort", "ToPILImage", "ToPureTensor"}
_NOT_MOVING_IN_TIMM = {"MaybePILToTensor", "MaybeToTensor", "RandomErasing"}
PRESET = "ImageClassification"  # the class of ``weights.transforms()``
CONTAINERS = {"Compose", "RandomApply", "RandomChoice", "RandomOrder", "Views"}
# torchvision's random transforms whose names do not start with "Rand", and those that sample from a range argument.
_OTHER_RANDOM = {"AugMix", "AutoAugment", "ColorJitter", "ElasticTransform", "ScaleJitter", "TrivialAugmentWide"}
_RANGE_ARGUMENTS = {"GaussianBlur": "sigma", "JPEG": "quality"}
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
    """Return the name of a function, or of an object's class."""
    return getattr(function, "__name__", type(function).__name__)


def _is_from(package: str, kind: type) -> bool:
    """Return whether a class is defined in the package, and does not only claim one of its modules."""
    if not kind.__module__.startswith(package):
        return False
    module = sys.modules.get(kind.__module__)
    return getattr(module, kind.__name__, None) is kind


def _is_torchvisions(kind: type) -> bool:
    return _is_from("torchvision.transforms.", kind)


def timm_name(transform: Any) -> str | None:
    """Return the name of the transform's class, if that is exactly one of timm's."""
    kind = type(transform)
    return kind.__name__ if _is_from("timm.data.", kind) else None


def torchvision_name(transform: Any) -> str | None:
    """Return the name of the transform's class, if that is exactly one of torchvision's. A subclass may do anything."""
    kind = type(transform)
    return kind.__name__ if _is_torchvisions(kind) else None


def is_ours(transform: Any) -> bool:
    """Return whether the transform's class is exactly one of ``emnist_io.transforms``."""
    return BUILT_INS.get(type(transform).__name__) is type(transform)


def is_v2(transform: Any) -> bool:
    """Return whether the transform's class is in ``torchvision.transforms.v2``, or derives from one that is."""
    return any(kind.__module__.startswith("torchvision.transforms.v2.") for kind in type(transform).__mro__)


def _albumentations_classes(transform: Any) -> set[str]:
    return {kind.__name__ for kind in type(transform).__mro__ if kind.__module__.startswith("albumentations.")}


def is_albumentations(transform: Any) -> bool:
    return bool(_albumentations_classes(transform))


def tv_tensors() -> Any:
    """Return ``torchvision.tv_tensors``, which torchvision has imported if there is any object of v2's."""
    return sys.modules["torchvision.tv_tensors"]


def code_of(transform: Any) -> list[Any]:
    """Return the classes and modules that have the code of a built-in transform, or of torchvision's or timm's."""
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
    """Return whether the transform has a hook, or it or its library's code has been monkey-patched."""
    attributes = getattr(transform, "__dict__", {})
    if any(map(attributes.get, _PATCHES)):
        return True
    if is_ours(transform):  # A batch goes through all of its other methods.
        forward = getattr(type(transform), "forward", len)  # `len` stands in for a method that is not there.
        return not (is_library_code(forward) and is_library_code(type(transform).__call__))
    return any(map(has_patches, code_of(transform)))


def ancestors(transform: Any) -> list[str]:
    """Return the names of the transform's class and base classes, as far as they are ours or torchvision's."""
    kinds = type(transform).__mro__
    return [kind.__name__ for kind in kinds if _is_torchvisions(kind) or BUILT_INS.get(kind.__name__) is kind]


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
    """Return the transforms within a container such as ``Compose``. For anything else, the list is empty."""
    if isinstance(transform, torch.nn.Sequential):
        return list(transform)
    if torchvision_name(transform) == PRESET:
        return _parts_of_preset(transform)
    if CONTAINERS.intersection(ancestors(transform)) or "BaseCompose" in _albumentations_classes(transform):
        return list(transform.transforms)
    return []


def flattened(transform: Any) -> Iterator[Any]:
    """Yield the transforms that a pipeline calls one after another, with every ``Compose`` taken apart."""
    if not callable(transform):
        remedy = "Put a list of transforms in Compose([...])."
        raise TypeError(f"A transform must be callable, not {transform!r:.80}. {remedy}")
    kind = type(transform)
    name = torchvision_name(transform)
    if is_patched(transform):
        yield transform
    elif kind in (Compose, torch.nn.Sequential) or name in ("Compose", PRESET):
        for part in parts_of(transform):
            yield from flattened(part)
    elif kind is not torch.nn.Identity and name != "Identity":
        yield transform


def is_library_transform(transform: Any) -> bool:
    """Return whether a transform is made of our classes and the libraries' alone, with no custom code inside."""
    is_exact = is_ours(transform) or _is_torchvisions(type(transform)) or timm_name(transform) in _NOT_MOVING_IN_TIMM
    if not is_exact or type(transform).__name__ == "Lambda" or is_patched(transform):
        return False
    return all(map(is_library_transform, parts_of(transform)))


def takes_mask(transform: Any) -> bool:
    """Return whether a transform takes a mask beside the image, and has not declared that it has no use for one."""
    if is_albumentations(transform):
        return True
    if getattr(transform, "moves_pixels", True) is False:
        return False
    return is_v2(transform) and all(map(takes_mask, parts_of(transform)))


def _is_geometric(transform: Any) -> bool:
    """Return whether the transform's class is, or derives from, one that is known to move pixels."""
    for name in ancestors(transform):
        if name in _MOVING or issubclass(BUILT_INS.get(name, object), Geometric):
            return True
    classes = _albumentations_classes(transform)
    return "DualTransform" in classes and "NoOp" not in classes


def _has_known_class(transform: Any) -> bool:
    """Return whether the transform's class is exactly one whose behavior we know."""
    kind = type(transform)
    name = kind.__name__
    if name in _albumentations_classes(transform) or kind in (torch.nn.Sequential, torch.nn.Identity):
        return True
    return ancestors(transform)[:1] == [name] and name in (*BUILT_INS, *_NOT_MOVING, *CONTAINERS)


def moves_pixels(transform: Any) -> bool | None:
    """Return whether a transform can move pixels, and so must not leave a mask behind. None if that cannot be told."""
    declared = getattr(transform, "moves_pixels", None)
    if declared is not None:
        return bool(declared)
    if torchvision_name(transform) == "Lambda":
        return moves_pixels(transform.lambd)
    if timm_name(transform) in _NOT_MOVING_IN_TIMM:
        return False
    parts_move = [moves_pixels(part) for part in parts_of(transform)]
    if _is_geometric(transform) or any(parts_move):
        return True
    if _has_known_class(transform) and None not in parts_move:
        return False
    return None


def random_per_call(transform: Any) -> str | None:
    """Return the name of a random torchvision transform within this one, if there is any.

    Given a batch, such a transform uses the same random parameters for all of its images.
    """
    for kind in filter(_is_torchvisions, type(transform).__mro__):
        name = kind.__name__
        has_range = name in _RANGE_ARGUMENTS and len(set(getattr(transform, _RANGE_ARGUMENTS[name]))) > 1
        if name.startswith("Rand") or name in _OTHER_RANDOM or has_range:
            return name
    parts = parts_of(transform)
    if not parts and isinstance(transform, torch.nn.Module):
        parts = list(transform.children())
    for part in parts:
        if random_name := random_per_call(part):
            return random_name
    return None
