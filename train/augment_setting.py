"""The setting ``augment``: a list of transforms, each a name or a mapping from that name to its arguments."""

from typing import Any

import numpy as np
import torch

from emnist_io import transforms

_TRANSFORMS = [name for name in transforms.__all__ if name not in ("AutoAugmentPolicy", "InterpolationMode", "Views")]
_CONVERSIONS = ("ToTensor", "ToImage", "PILToTensor", "ToDtype", "ConvertImageDtype")


def _name_of(entry: Any) -> str:
    name = entry
    if isinstance(entry, dict) and len(entry) == 1:
        (name,) = entry
    if not isinstance(name, str) or name not in _TRANSFORMS:
        example = "An entry looks like RandomRotation: {degrees: 10}"
        raise ValueError(f"augment: {name!r} is not a transform. {example}. The choices are {', '.join(_TRANSFORMS)}.")
    return name


def _argument(name: str, value: Any) -> Any:
    """Convert an argument from YAML: a nested list to transforms, and a dtype's name to that dtype."""
    if name == "transforms" and isinstance(value, list):
        if "Normalize" in map(_name_of, value):
            raise ValueError("Normalize must stand in the list itself, as it applies to every image")
        return list(map(_transform, value))
    if name == "dtype" and isinstance(value, str):
        return getattr(torch, value, value)
    return value


def _transform(entry: Any) -> Any:
    name = _name_of(entry)
    arguments = {}
    if isinstance(entry, dict) and entry[name]:
        arguments = entry[name]
    if not isinstance(arguments, dict):
        raise ValueError(f"augment: the arguments of {name} need names, as in RandomRotation: {{degrees: 10}}.")
    try:
        return getattr(transforms, name)(**{key: _argument(key, value) for key, value in arguments.items()})
    except (TypeError, ValueError) as error:
        raise ValueError(f"augment: {name}: {str(error).removeprefix('augment: ')}") from None


def normalizations(entries: list[Any] | None) -> list[tuple[list[float], list[float]]]:
    """Return the mean and the standard deviation of each ``Normalize``."""
    normalizes = [_transform(entry) for entry in entries or () if _name_of(entry) == "Normalize"]
    return [(np.ravel(normalize.mean).tolist(), np.ravel(normalize.std).tolist()) for normalize in normalizes]


def transforms_of(entries: list[Any]) -> list[Any]:
    """Return the transforms for these entries, without any ``Normalize``, which becomes a layer of the model instead.

    Unless the entries convert the pixels themselves, a ``ToTensor`` is added: before ``RandomErasing``, or at the end.
    """
    entries = [entry for entry in entries if _name_of(entry) != "Normalize"]
    names = list(map(_name_of, entries))
    if set(names).isdisjoint(_CONVERSIONS):
        if "RandomErasing" in names:
            entries.insert(names.index("RandomErasing"), "ToTensor")
        else:
            entries.append("ToTensor")
    return list(map(_transform, entries))
