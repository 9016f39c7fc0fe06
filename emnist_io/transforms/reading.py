"""Reads a ``transform=`` into a list of entries, each one of our steps or something that must run as written.

torchvision is never imported here. Its objects are known by their exact class, because a subclass may do anything.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import torch

from .. import transforms as ours
from ..table.field import storable
from .base import Compose, RandomApply, Transform
from .conversions import ToPureTensor

_STEPS: dict[str, Any] = {name: getattr(ours, name) for name in ours.__all__ if name != "InterpolationMode"}

# Of torchvision's other transforms, those that move pixels, and those that are known not to.
_MOVING = set(
    "AugMix AutoAugment ElasticTransform FiveCrop RandAugment RandomIoUCrop RandomPerspective RandomResize "
    "RandomShortestSize RandomZoomOut ScaleJitter TenCrop TrivialAugmentWide".split()
)
_STILL = set(
    "GaussianBlur GaussianNoise Identity JPEG RGB RandomAdjustSharpness RandomAutocontrast RandomChannelPermutation "
    "RandomEqualize RandomGrayscale RandomInvert RandomPhotometricDistort RandomPosterize RandomSolarize ToPILImage "
    "ToPureTensor".split()
)
# torchvision's random transforms whose names do not start with "Rand".
_DRAWING = {"AugMix", "AutoAugment", "ColorJitter", "ElasticTransform", "ScaleJitter", "TrivialAugmentWide"}
_PLAIN = {int, float, bool, str, type(None)}
# An object that has any of these set on itself no longer does just what its class does.
_PATCHES = ("forward", "get_params", "make_params", "transform", "_forward_hooks", "_forward_pre_hooks")
_CONTAINERS = ("Compose", "RandomApply", "RandomChoice", "RandomOrder")


@dataclass(frozen=True)
class Entry:
    """One transform of a pipeline. Two entries are equal if they do the same."""

    written: Callable[[Any], Any] = field(compare=False)  # the user's own object
    step: Transform | None = None  # a copy of it as one of our steps; None if it runs as written
    number: int = 0  # its place in the pipeline, which makes its draws independent of the other entries' draws
    inner: tuple["Entry", ...] = ()  # the entries within a RandomApply
    why: str = ""  # the reason that it runs as written, for explain()
    identity: int = 0  # id(written) if it runs as written, so that two such entries are equal only for one object
    on_pictures: bool = False  # whether torchvision would give it PIL images, as it does before ToTensor
    to_image: Any = field(default=None, compare=False)  # an earlier v2.ToImage, which makes its input tv_tensors.Image
    mask_dtype: torch.dtype | None = None  # the dtype for masks, if a v2.ToDtype names one in a dict

    def as_written(self, why: str) -> "Entry":
        """This entry, marked to call the user's own object on one sample at a time."""
        return replace(self, step=None, inner=(), why=why, identity=id(self.written))

    @property
    def is_ours(self) -> bool:
        """Whether the user wrote one of our steps. If so, there is no object of torchvision's to fall back on."""
        return type(self.written) is type(self.step)

    @property
    def name(self) -> str:
        return repr(self.step) if self.step and not self.inner else name_of(self.written)


def name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def walk(entries: tuple[Entry, ...]) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        yield from walk(entry.inner)


def _name_in_torchvision(kind: type) -> str | None:
    theirs = kind.__module__.startswith("torchvision.transforms.")
    return kind.__name__ if theirs and getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind else None


def torchvision_name(transform: Any) -> str | None:
    return _name_in_torchvision(type(transform))


def _is_patched(transform: Any) -> bool:
    return any(map(getattr(transform, "__dict__", {}).get, _PATCHES))


def _by_role(given: dict[Any, Any]) -> tuple[Any, Any]:
    """v2 keys some arguments by the input's class. Gives the values for the image and for the mask."""
    named = {getattr(key, "__name__", key): value for key, value in given.items()}
    for_images = [named[key] for key in ("Image", "Tensor") if key in named] or [named.get("others")]
    if len(given) > len(named) or any(each != for_images[0] for each in for_images):
        raise ValueError("an argument differs between kinds of image.")
    return for_images[0], named.get("Mask", named.get("others"))


def _from_torchvision(name: str, theirs: Any) -> Transform:
    arguments = {each.name: getattr(theirs, each.name) for each in fields(_STEPS[name])}
    if ".v2." in type(theirs).__module__:
        if name == "RandomCrop" and arguments["padding"]:
            left, right, top, bottom = arguments["padding"]
            arguments["padding"] = left, top, right, bottom
            if arguments["pad_if_needed"] and arguments["padding_mode"] in ("reflect", "symmetric"):
                raise ValueError("v2 mirrors once for padding and pad_if_needed together, where we mirror twice.")
        if name == "RandomErasing" and arguments["value"] is None:
            arguments["value"] = "random"
        if isinstance(arguments.get("fill"), dict):
            of_image, of_mask = _by_role(arguments["fill"])
            arguments["fill"] = {"image": of_image, "mask": of_mask or 0}
        if arguments.get("fill", 0) is None and "bilinear" not in str(arguments.get("interpolation")).lower():
            arguments["fill"] = 0  # With bilinear, None also changes how the outline fades.
        if name == "ToDtype" and isinstance(arguments["dtype"], dict):
            arguments["dtype"] = _by_role(arguments["dtype"])[0]
    return _STEPS[name](**arguments)


def _read(transform: Any, numbers: Iterator[int]) -> Iterator[Entry]:
    kind, name, patched = type(transform), torchvision_name(transform), _is_patched(transform)
    if not patched and (kind in (Compose, torch.nn.Sequential) or name == "Compose"):
        for each in transform if kind is torch.nn.Sequential else transform.transforms:
            yield from _read(each, numbers)
        return
    if not patched and (kind is torch.nn.Identity or name == "Identity"):
        return
    if not callable(transform):
        raise TypeError(f"A transform must be callable, not {transform!r:.80}. Put a list of steps in Compose([...]).")
    entry = Entry(transform, number=next(numbers))
    if patched and (name or isinstance(transform, Transform)):
        yield entry.as_written("it has a hook or a method of its own")
    elif kind is RandomApply or name == "RandomApply":
        inner = tuple(found for each in transform.transforms for found in _read(each, numbers))
        yield replace(entry, step=RandomApply([], transform.p), inner=inner)
    elif _STEPS.get(kind.__name__) is kind:
        yield replace(entry, step=replace(transform))
    elif name == "ToPureTensor":
        yield replace(entry, step=ToPureTensor())
    elif name in _STEPS:
        try:
            dtypes = _by_role(transform.dtype) if isinstance(getattr(transform, "dtype", None), dict) else (None, None)
            yield replace(entry, step=_from_torchvision(str(name), transform), mask_dtype=dtypes[1])
        except (ValueError, AttributeError) as error:
            yield entry.as_written(str(error).rstrip("."))
    elif base := next((each for each in _ancestors(transform) if each in _STEPS), None):
        yield entry.as_written(f"it is a subclass of {base}")
    else:
        yield entry.as_written("it is not one of the steps in emnist_io.transforms")


def read(transform: Any) -> tuple[Entry, ...]:
    """The entries hold copies of the steps, which a later change to ``transform`` does not reach."""
    return tuple(_read(transform, itertools.count()))


def settings_of(value: Any) -> Any:
    """A snapshot of a transform's arguments, by which a dataset notices that the user has changed the transform.

    Two snapshots are equal only if ``read`` would give equal entries, and a snapshot is much quicker to make.
    """
    if (kind := type(value)) in _PLAIN:
        return value
    if kind in (list, tuple, torch.nn.ModuleList, torch.nn.Sequential):
        return [settings_of(each) for each in value]
    if kind is dict:
        return {key: settings_of(each) for key, each in value.items()}
    if kind in (torch.Tensor, np.ndarray):
        return value.tobytes() if kind is np.ndarray else storable(value).tobytes()
    if kind.__name__ not in _STEPS or not hasattr(value, "__dict__"):
        return id(value), value
    public = [settings_of(each) for name, each in vars(value).items() if name[0] != "_" or name == "_modules"]
    return id(value), public, _is_patched(value)


def _ancestors(transform: Any) -> list[str]:
    """The names of the transform's class and base classes, as far as they are our steps or torchvision's."""
    kinds = type(transform).__mro__
    return [kind.__name__ for kind in kinds if _name_in_torchvision(kind) or _STEPS.get(kind.__name__) is kind]


def _parts(transform: Any) -> list[Any] | None:
    """The transforms within a container such as ``Compose``. None if this is no container."""
    if isinstance(transform, torch.nn.Sequential):
        return list(transform)
    return list(transform.transforms) if set(_ancestors(transform)) & set(_CONTAINERS) else None


def moves_pixels(transform: Any) -> bool | None:
    """Whether a transform can move pixels, and so must not leave a mask behind. None if that cannot be told."""
    if (declared := getattr(transform, "moves_pixels", None)) is not None:
        return bool(declared)
    names = _ancestors(transform)
    is_exact = names[:1] == [type(transform).__name__] or type(transform) in (torch.nn.Sequential, torch.nn.Identity)
    found = [moves_pixels(part) for part in _parts(transform) or ()]
    if any(found) or any(name in _MOVING or getattr(_STEPS.get(name), "_geometric", False) for name in names):
        return True
    is_known = not names or names[0] in (*_STEPS, *_STILL, *_CONTAINERS)
    return False if is_exact and is_known and None not in found else None


def drawing_once(transform: Any) -> str | None:
    """The name of a random step of torchvision's in this transform. Given a batch, such a step makes one draw."""
    theirs = filter(None, map(_name_in_torchvision, type(transform).__mro__))
    if name := next((each for each in theirs if each.startswith("Rand") or each in _DRAWING), None):
        return name
    parts = _parts(transform) or (transform.children() if isinstance(transform, torch.nn.Module) else ())
    return next(filter(None, map(drawing_once, parts)), None)


def has_our_steps(transform: Any) -> bool:
    return isinstance(transform, Transform) or any(map(has_our_steps, _parts(transform) or ()))
