"""Converts one object of a pipeline to a built-in transform, or says why it must run per sample.

It reads the attributes of torchvision's transforms, not all of which are public. There is no fallback: tests pin them.
"""

import re
import sys
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from ...base.snapshot import Snapshot
from ...table.field import storable
from ..ops.base import Transform
from ..ops.containers import Views
from ..ops.conversions import ToPureTensor
from ..ops.geometry import Nearest
from ..ops.parameters import InterpolationMode
from ..ops.policies import BY_NAME, AutoAugment, Policy, learned
from ..ops.resizing import RandomResizedCrop, Resizing
from .from_timm import READERS
from .libraries import BUILT_INS, PRESET, ancestors, code_of, is_ours, is_patched, is_v2, timm_name, torchvision_name

_READ_THOUGH_PRIVATE = ("_modules", "_policies", "_forward_hooks", "_forward_pre_hooks")
# The first version whose transform we match. Earlier ones swap width and height, or have another SolarizeAdd.
_FIRST_VERSIONS = {
    ("torchvision", "ElasticTransform"): (0, 26),
    ("timm", "AutoAugment"): (0, 9),
    ("timm", "RandAugment"): (0, 9),
}


def by_role(given: dict[Any, Any]) -> tuple[Any, Any]:
    """Return the values for the image and for the mask, from an argument that v2 keys by the input's class."""
    by_name = {getattr(key, "__name__", key): value for key, value in given.items()}
    default = by_name.get("others")
    for_images = [by_name[key] for key in ("Image", "Tensor") if key in by_name]
    if not for_images:
        for_images = [default]
    has_repeated_name = len(given) > len(by_name)  # Pillow and tv_tensors each have a class called Image.
    if has_repeated_name or any(value != for_images[0] for value in for_images):
        raise ValueError("an argument differs between kinds of image.")
    return for_images[0], by_name.get("Mask", default)


def _v2_fill(fill: Any, interpolation: Any) -> Any:
    """Return v2's ``fill`` for the image and for the mask. In v2 a plain number fills the mask too."""
    if isinstance(fill, dict):
        image_fill, mask_fill = by_role(fill)
    else:
        image_fill = mask_fill = fill
    if image_fill is None and "bilinear" not in str(interpolation).lower():
        image_fill = 0  # With bilinear, None also changes how the outline fades.
    if not isinstance(mask_fill, int | float):
        mask_fill = 0
    return {"image": image_fill, "mask": mask_fill}


def _v2_mask_nearest(transform: Resizing) -> Nearest:
    """Return how v2 resizes a mask: by "nearest", unless a plain resize is told otherwise."""
    if transform.interpolation == InterpolationMode.NEAREST_EXACT and not isinstance(transform, RandomResizedCrop):
        return Nearest.CENTER
    return Nearest.CORNER


def _from_v2(name: str, arguments: dict[str, Any]) -> Transform:
    """Return the built-in transform for a v2 object's attributes, some of which differ from its arguments."""
    if name == "RandomCrop" and arguments["padding"]:
        left, right, top, bottom = arguments["padding"]
        arguments["padding"] = left, top, right, bottom
        if arguments["pad_if_needed"] and arguments["padding_mode"] in ("reflect", "symmetric"):
            raise ValueError("v2 mirrors once for padding and pad_if_needed together, where we mirror twice.")
    if name == "RandomErasing" and arguments["value"] is None:
        arguments["value"] = "random"
    if "fill" in arguments and not (arguments["fill"] is None and issubclass(BUILT_INS[name], Policy)):
        arguments["fill"] = _v2_fill(arguments["fill"], arguments.get("interpolation"))
    if name == "ToDtype" and isinstance(arguments["dtype"], dict):
        arguments["dtype"] = by_role(arguments["dtype"])[0]
    transform: Transform = BUILT_INS[name](**arguments)
    if isinstance(transform, Resizing):
        transform._mask_nearest = _v2_mask_nearest(transform)
    return transform


def _check_policies(original: Any, ours: AutoAugment) -> None:
    """Raise if the user has put custom policies into torchvision's ``AutoAugment``."""
    policies = original._policies if is_v2(original) else original.policies
    numbered = [[[BY_NAME.get(name), p, strength or 0] for name, p, strength in choice] for choice in policies]
    if numbered != learned(ours.policy).tolist():
        raise ValueError("its policies have been changed.")


def _from_torchvision(name: str, original: Any) -> Transform:
    arguments = {argument.name: getattr(original, argument.name) for argument in fields(BUILT_INS[name])}
    if is_v2(original):
        transform = _from_v2(name, arguments)
    else:
        transform = BUILT_INS[name](**arguments)
    transform._is_v1 = not is_v2(original)
    if isinstance(transform, AutoAugment):
        _check_policies(original, transform)
    return transform


def _too_old(original: Any) -> str:
    """Return the object's library and version, if that is older than the transform that we match. Else nothing."""
    library = type(original).__module__.partition(".")[0]
    first_version = _FIRST_VERSIONS.get((library, type(original).__name__))
    if first_version is None:
        return ""
    version = sys.modules[library].__version__
    major_and_minor = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if major_and_minor < first_version:
        return f"{library} {version}"
    return ""


def read(original: Any) -> Transform | str:
    """Return the object as a built-in transform, or else the reason that it must run per sample.

    The transform is a copy, which a later change to the object does not reach.
    """
    name = torchvision_name(original)
    name_in_timm = timm_name(original)
    if is_patched(original) and (name or name_in_timm or isinstance(original, Transform)):
        return "it has a hook, or it or its library has been patched"
    if old_version := _too_old(original):
        return f"it gives other results in {old_version}"
    if type(original) is Views:
        return "it is not the last of all the transforms"
    if is_ours(original):
        return replace(original)
    if name == "ToPureTensor":
        return ToPureTensor()
    try:
        if name in BUILT_INS:
            return _from_torchvision(name, original)
        if name_in_timm in READERS:
            return READERS[name_in_timm](original)
    except (ValueError, TypeError, AttributeError) as refusal:
        return str(refusal).rstrip(".")
    for base in ancestors(original):
        if base in BUILT_INS:
            return f"it is a subclass of {base}"
    return "it is not one of the classes in emnist_io.transforms"


def _add_settings(value: Any, settings: Snapshot, namespaces: set[Any]) -> None:
    """Add a value and all within it to ``settings``, and collect the classes and modules that have its code."""
    parts: Iterable[Any] = ()
    if type(value) is tuple:
        parts = value
    elif type(value) in (list, torch.nn.ModuleList, torch.nn.Sequential):
        settings.add_objects(value.__iter__)
        parts = value
    elif type(value) in (dict, OrderedDict):
        settings.add_objects(value.values)
        parts = value.values()
    elif type(value) is np.ndarray:
        settings.add_value(value.tobytes)
    elif type(value) is torch.Tensor:
        settings.add_value(lambda: storable(value).tobytes())
    elif (
        is_ours(value) or torchvision_name(value) in (*BUILT_INS, PRESET) or timm_name(value) in (*READERS, "AugmentOp")
    ):
        settings.add_objects(vars(value).values)
        namespaces.update(code_of(value))
        parts = [item for name, item in vars(value).items() if name[0] != "_" or name in _READ_THOUGH_PRIVATE]
    for part in parts:
        _add_settings(part, settings, namespaces)


def add_to_snapshots(transform: Any, settings: Snapshot, code: Snapshot) -> None:
    """Add all that ``read`` depends on: the transform's settings, and the code that the user could patch."""
    namespaces: set[Any] = set()
    _add_settings(transform, settings, namespaces)
    for namespace in namespaces:
        code.add_objects(vars(namespace).values)
    code.add_value(torch.get_default_dtype)
