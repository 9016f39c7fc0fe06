"""The setting ``augment``: a list whose entries are a step's name, or a mapping from that name to its arguments."""

from typing import Any

import numpy as np
import torch

from emnist_io import transforms

_STEPS = [name for name in transforms.__all__ if name not in ("AutoAugmentPolicy", "InterpolationMode", "Views")]
_CONVERSIONS = ("ToTensor", "ToImage", "PILToTensor", "ToDtype", "ConvertImageDtype")


def _name_of(entry: Any) -> str:
    name = next(iter(entry)) if isinstance(entry, dict) and len(entry) == 1 else entry
    if not isinstance(name, str) or name not in _STEPS:
        example = "An entry looks like RandomRotation: {degrees: 10}"
        raise ValueError(f"augment: {name!r} is not a step. {example}. The steps are {', '.join(_STEPS)}.")
    return name


def _argument(name: str, value: Any) -> Any:
    if name == "transforms" and isinstance(value, list):
        if "Normalize" in map(_name_of, value):
            raise ValueError("Normalize must stand in the list itself, as it applies to every image")
        return list(map(_step, value))
    return getattr(torch, value, value) if name == "dtype" and isinstance(value, str) else value


def _step(entry: Any) -> Any:
    name = _name_of(entry)
    given = (entry[name] if isinstance(entry, dict) else None) or {}
    if not isinstance(given, dict):
        raise ValueError(f"augment: the arguments of {name} need names, as in RandomRotation: {{degrees: 10}}.")
    try:
        return getattr(transforms, name)(**{key: _argument(key, value) for key, value in given.items()})
    except (TypeError, ValueError) as error:
        raise ValueError(f"augment: {name}: {str(error).removeprefix('augment: ')}") from None


def normalizations(entries: list[Any] | None) -> list[tuple[list[float], list[float]]]:
    """The mean and the standard deviation of each ``Normalize``."""
    found = [_step(entry) for entry in entries or () if _name_of(entry) == "Normalize"]
    return [(np.ravel(step.mean).tolist(), np.ravel(step.std).tolist()) for step in found]


def steps_of(entries: list[Any]) -> list[Any]:
    """The steps for these entries, without any ``Normalize``, which becomes a layer of the model instead.

    Unless the entries convert the pixels themselves, a ``ToTensor`` is added: before ``RandomErasing``, or at the end.
    """
    entries = [entry for entry in entries if _name_of(entry) != "Normalize"]
    names = list(map(_name_of, entries))
    if not set(names) & set(_CONVERSIONS):
        entries.insert(names.index("RandomErasing") if "RandomErasing" in names else len(names), "ToTensor")
    return list(map(_step, entries))
