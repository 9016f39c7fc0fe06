"""Refuses a transform that would move the image, and leave behind a field that lies on it."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...table.field import ANYTHING, IMAGE, INDEX, LABEL, MASK, SIZE, Field
from ...table.table import Table
from ..adapters.libraries import moves_pixels, name_of, random_per_call

_BOX = 4  # numbers
_WHOLE_SAMPLE = "Pass your own function of the whole sample as transforms=, and move everything there."
_STILL = "If it moves no pixel, give it the attribute moves_pixels = False."
_APART = "If the field does not lie on the image, give the whole transform the attribute moves_pixels = False."


def _items_of(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []


def _count_numbers(values: list[Any]) -> int:
    return sum(isinstance(value, Real) and not isinstance(value, bool) for value in values)


def _is_row(value: Any) -> bool:
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.ndim == 1
    return isinstance(value, list | tuple) and _count_numbers(list(value[:2])) == 2


def has_two_axes(value: Any) -> bool:
    """Whether a Python value is or holds an image, or numbers with two or more axes."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.ndim > 1
    items = _items_of(value)
    if isinstance(value, list | tuple) and items and all(map(_is_row, items)):
        return True
    return isinstance(value, Image.Image) or any(map(has_two_axes, items))


def _has_four_numbers(document: Any, is_inner: bool = False) -> bool:
    """Beside text, four numbers count only within a list or an inner object, since any metadata may have as many."""
    items = _items_of(document)
    if _count_numbers(items) == _BOX and (is_inner or len(items) == _BOX):
        return True
    return any(_has_four_numbers(item, is_inner=True) for item in items)


def _how_it_may_lie_on_image(table: Table, field: Field) -> str:
    if field.kind == "picture":
        return "is an image"
    if len(field.shape) > 1:
        return "has two or more axes"
    is_open = field.kind == "json" or (field.shape == (None,) and field.kind != ANYTHING)
    if field.name == LABEL or not (field.shape == (_BOX,) or is_open):
        return ""
    if field.shape == (_BOX,):
        return "has four numbers, as a box does"
    column = table.columns[field.name]
    for value in column.take(np.arange(min(16, column.count))):
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if has_two_axes(value) or _has_four_numbers(value):
            return "has numbers that may be boxes or points"
    return ""


def in_sample(place: Any) -> str:
    """As ``field_on_image``, for a value in a custom dataset's sample."""
    return f"the sample's value at {place!r}, which is or holds an image or an array with two or more axes"


def field_on_image(table: Table, aliases: Mapping[str, Any]) -> str:
    """In words: a field other than the mask that may have to move with the image. ``aliases`` are its places."""
    fields = [field for name, field in table.fields.items() if name not in (IMAGE, MASK, INDEX, SIZE)]
    for field in fields:
        if field.kind == ANYTHING and len(field.shape) > 1:
            return in_sample(aliases.get(field.name, field.name))
        if how := _how_it_may_lie_on_image(table, field):
            return f"the field {field.name!r}, which {how}"
    numbers = [field.name for field in fields if field.dtype and not field.shape and field.name != LABEL]
    return f"the fields {', '.join(map(repr, numbers))}, which may hold a box" if len(numbers) >= _BOX else ""


def _refuse(transform: Any, left: str, reason: str, remedy: str, if_unsure: str = _STILL) -> None:
    moves = moves_pixels(transform)
    if moves:
        raise ValueError(f"{name_of(transform)} would move the image without {left}, because {reason}. {remedy}")
    if moves is None:
        problem = f"{name_of(transform)} might move the image without {left}, because {reason}."
        raise ValueError(f"{problem} {remedy} {if_unsure}".rstrip())


def refuse_without_mask(transform: Any, why: str) -> None:
    """For a transform that is called on the image alone. ``why`` is the reason that it runs as written."""
    _refuse(transform, "its mask", f"it sees only the image ({why})", _WHOLE_SAMPLE)


def refuse_without_field(transform: Any, left: str) -> None:
    """``left`` is from ``field_on_image``."""
    remedy = f"{_WHOLE_SAMPLE} A mask of the image's size needs only masks=. {_APART}"
    _refuse(transform, left, "it is given only the image and its mask", remedy, if_unsure="")


def check_batch_transform(function: Any, table: Table | None, aliases: Mapping[str, Any]) -> None:
    """Raises if a ``batch_transform`` would leave a field behind, or make one draw for a whole batch."""
    remedy = "Pass it to the dataset as transform=, where it is just as fast."
    if name := random_per_call(function):
        raise ValueError(f"As batch_transform, torchvision's {name} would make one draw for a whole batch. {remedy}")
    if table is None or moves_pixels(function) is False:
        return
    if left := "its mask" if MASK in table.fields else field_on_image(table, aliases):
        remedy = "Give it to the dataset instead: known steps as transform=, or your own code as transforms=."
        _refuse(function, left, "batch_transform is given the images alone", remedy)
