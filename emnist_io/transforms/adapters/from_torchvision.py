"""Reads one object of a pipeline as one of our transforms, or says why it must run as written."""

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
from .libraries import OURS, PRESET, ancestors, code_of, is_ours, is_patched, is_v2, timm_name, torchvision_name

_READ_THOUGH_PRIVATE = ("_modules", "_policies", "_forward_hooks", "_forward_pre_hooks")
# The first version whose transform we match. Earlier ones swap width and height, or have another SolarizeAdd.
_FIRST_VERSIONS = {
    ("torchvision", "ElasticTransform"): (0, 26),
    ("timm", "AutoAugment"): (0, 9),
    ("timm", "RandAugment"): (0, 9),
}


def by_role(given: dict[Any, Any]) -> tuple[Any, Any]:
    """v2 keys some arguments by the input's class. Gives the values for the image and for the mask."""
    named = {getattr(key, "__name__", key): value for key, value in given.items()}
    for_images = [named[key] for key in ("Image", "Tensor") if key in named] or [named.get("others")]
    if len(given) > len(named) or any(value != for_images[0] for value in for_images):
        raise ValueError("an argument differs between kinds of image.")
    return for_images[0], named.get("Mask", named.get("others"))


def _v2_fill(fill: Any, interpolation: Any) -> Any:
    """In v2 a plain number fills the mask too."""
    of_image, of_mask = by_role(fill) if isinstance(fill, dict) else (fill, fill)
    if of_image is None and "bilinear" not in str(interpolation).lower():
        of_image = 0  # With bilinear, None also changes how the outline fades.
    return {"image": of_image, "mask": of_mask if isinstance(of_mask, int | float) else 0}


def _from_v2(name: str, arguments: dict[str, Any]) -> Transform:
    if name == "RandomCrop" and arguments["padding"]:
        left, right, top, bottom = arguments["padding"]
        arguments["padding"] = left, top, right, bottom
        if arguments["pad_if_needed"] and arguments["padding_mode"] in ("reflect", "symmetric"):
            raise ValueError("v2 mirrors once for padding and pad_if_needed together, where we mirror twice.")
    if name == "RandomErasing" and arguments["value"] is None:
        arguments["value"] = "random"
    if "fill" in arguments and not (arguments["fill"] is None and issubclass(OURS[name], Policy)):
        arguments["fill"] = _v2_fill(arguments["fill"], arguments.get("interpolation"))
    if name == "ToDtype" and isinstance(arguments["dtype"], dict):
        arguments["dtype"] = by_role(arguments["dtype"])[0]
    transform: Transform = OURS[name](**arguments)
    if isinstance(transform, Resizing):  # v2 resizes a mask by "nearest", unless Resize is told otherwise.
        is_exact = transform.interpolation == InterpolationMode.NEAREST_EXACT and not isinstance(
            transform, RandomResizedCrop
        )
        transform._mask_nearest = Nearest.CENTRE if is_exact else Nearest.CORNER
    return transform


def _check_policies(written: Any, ours: AutoAugment) -> None:
    """Users put policies of their own into torchvision's object."""
    policies = written._policies if is_v2(written) else written.policies
    theirs = [[[BY_NAME.get(name), p, strength or 0] for name, p, strength in choice] for choice in policies]
    if theirs != learned(ours.policy).tolist():
        raise ValueError("its policies have been changed.")


def _from_torchvision(name: str, written: Any) -> Transform:
    arguments = {argument.name: getattr(written, argument.name) for argument in fields(OURS[name])}
    transform: Transform = _from_v2(name, arguments) if is_v2(written) else OURS[name](**arguments)
    transform._is_v1 = not is_v2(written)
    if isinstance(transform, AutoAugment):
        _check_policies(written, transform)
    return transform


def _too_old(written: Any) -> str:
    """The library and its version, if that is older than the transform that we match."""
    library = type(written).__module__.partition(".")[0]
    if (first := _FIRST_VERSIONS.get((library, type(written).__name__))) is None:
        return ""
    version = sys.modules[library].__version__
    return f"{library} {version}" if tuple(map(int, re.findall(r"\d+", version)[:2])) < first else ""


def read(written: Any) -> Transform | str:
    """A copy of the object as our transform, which a later change to it does not reach. Or else the reason why not."""
    name, in_timm = torchvision_name(written), timm_name(written)
    if is_patched(written) and (name or in_timm or isinstance(written, Transform)):
        return "it has a hook, or it or its library has been patched"
    if old := _too_old(written):
        return f"it gives other results in {old}"
    if type(written) is Views:
        return "it is not the last step of the whole transform"
    if is_ours(written):
        return replace(written)
    if name == "ToPureTensor":
        return ToPureTensor()
    try:
        if name in OURS:
            return _from_torchvision(name, written)
        if in_timm in READERS:
            return READERS[in_timm](written)
    except (ValueError, TypeError, AttributeError) as refusal:
        return str(refusal).rstrip(".")
    if base := next((ancestor for ancestor in ancestors(written) if ancestor in OURS), None):
        return f"it is a subclass of {base}"
    return "it is not one of the steps in emnist_io.transforms"


def _add_settings(value: Any, settings: Snapshot, namespaces: set[Any]) -> None:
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
    elif is_ours(value) or torchvision_name(value) in (*OURS, PRESET) or timm_name(value) in (*READERS, "AugmentOp"):
        settings.add_objects(vars(value).values)
        namespaces.update(code_of(value))
        parts = [item for name, item in vars(value).items() if name[0] != "_" or name in _READ_THOUGH_PRIVATE]
    for part in parts:
        _add_settings(part, settings, namespaces)


def add_to_snapshots(transform: Any, settings: Snapshot, code: Snapshot) -> None:
    """Adds all that ``read`` depends on: the transform's settings, and the code that the user could patch."""
    namespaces: set[Any] = set()
    _add_settings(transform, settings, namespaces)
    for namespace in namespaces:
        code.add_objects(vars(namespace).values)
    code.add_value(torch.get_default_dtype)
