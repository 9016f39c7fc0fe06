"""Refuses a transform that would move the image and leave behind a spatial field, such as a mask, boxes or points."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...table.field import ANYTHING, IMAGE, INDEX, LABEL, MASK, SIZE, Field
from ...table.table import Table
from ..adapters.libraries import moves_pixels, name_of, random_per_call

_BOX_LENGTH = 4
_ROWS_TO_INSPECT = 16
_USE_TRANSFORMS = "Pass your own function of the whole sample as transforms=, and move everything there."
_IF_NOT_MOVING = "If it moves no pixel, give it the attribute moves_pixels = False."
_IF_NOT_SPATIAL = "If the field does not lie on the image, give the whole transform the attribute moves_pixels = False."


def _items_of(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    return []


def _count_numbers(values: list[Any]) -> int:
    return sum(isinstance(value, Real) and not isinstance(value, bool) for value in values)


def _is_row(value: Any) -> bool:
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.ndim == 1
    return isinstance(value, list | tuple) and _count_numbers(list(value[:2])) == 2


def has_two_axes(value: Any) -> bool:
    """Return whether a Python value is or holds an image, or numbers with two or more axes."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.ndim > 1
    items = _items_of(value)
    if isinstance(value, list | tuple) and items and all(map(_is_row, items)):
        return True
    return isinstance(value, Image.Image) or any(map(has_two_axes, items))


def _has_four_numbers(document: Any, is_inner: bool = False) -> bool:
    """Return whether a JSON value holds four numbers that may be a box.

    At the top level they count only if there is nothing beside them, since any metadata may have as many.
    """
    items = _items_of(document)
    if _count_numbers(items) == _BOX_LENGTH and (is_inner or len(items) == _BOX_LENGTH):
        return True
    return any(_has_four_numbers(item, is_inner=True) for item in items)


def _why_spatial(table: Table, field: Field) -> str:
    """Return why a field may have to move with the image, or "" if there is no sign of that."""
    if field.kind == "picture":
        return "is an image"
    if len(field.shape) > 1:
        return "has two or more axes"
    if field.name == LABEL:
        return ""
    if field.shape == (_BOX_LENGTH,):
        return "has four numbers, as a box does"
    is_ragged = field.shape == (None,) and field.kind != ANYTHING
    if field.kind != "json" and not is_ragged:
        return ""
    column = table.columns[field.name]
    for value in column.take(np.arange(min(_ROWS_TO_INSPECT, column.count))):
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if has_two_axes(value) or _has_four_numbers(value):
            return "has numbers that may be boxes or points"
    return ""


def in_sample(place: Any) -> str:
    """Describe a spatial value in a custom dataset's sample, as ``field_on_image`` describes a field."""
    return f"the sample's value at {place!r}, which is or holds an image or an array with two or more axes"


def field_on_image(table: Table, aliases: Mapping[str, Any]) -> str:
    """Describe a field other than the mask that may have to move with the image. Return "" if there is none.

    ``aliases`` has each field's position or key in a sample.
    """
    fields = [field for name, field in table.fields.items() if name not in (IMAGE, MASK, INDEX, SIZE)]
    for field in fields:
        if field.kind == ANYTHING and len(field.shape) > 1:
            return in_sample(aliases.get(field.name, field.name))
        if reason := _why_spatial(table, field):
            return f"the field {field.name!r}, which {reason}"
    scalars = [field.name for field in fields if field.dtype and not field.shape and field.name != LABEL]
    if len(scalars) >= _BOX_LENGTH:
        return f"the fields {', '.join(map(repr, scalars))}, which may hold a box"
    return ""


def _refuse(transform: Any, left_behind: str, reason: str, remedy: str, if_unsure: str = _IF_NOT_MOVING) -> None:
    """Raise unless the transform is known to move no pixels."""
    moves = moves_pixels(transform)
    if moves:
        raise ValueError(f"{name_of(transform)} would move the image without {left_behind}, because {reason}. {remedy}")
    if moves is None:
        problem = f"{name_of(transform)} might move the image without {left_behind}, because {reason}."
        raise ValueError(f"{problem} {remedy} {if_unsure}".rstrip())


def refuse_without_mask(transform: Any, why: str) -> None:
    """Raise if a transform that is called on the image alone may move it. ``why`` says why it runs per sample."""
    _refuse(transform, "its mask", f"it sees only the image ({why})", _USE_TRANSFORMS)


def refuse_without_field(transform: Any, left: str) -> None:
    """Raise if a transform may move the image without the field ``left``, as ``field_on_image`` describes it."""
    remedy = f"{_USE_TRANSFORMS} A mask of the image's size needs only masks=. {_IF_NOT_SPATIAL}"
    _refuse(transform, left, "it is given only the image and its mask", remedy, if_unsure="")


def check_batch_transform(function: Any, table: Table | None, aliases: Mapping[str, Any]) -> None:
    """Raise if a ``batch_transform`` would leave a field behind, or give a whole batch the same random parameters."""
    if name := random_per_call(function):
        remedy = "Pass it to the dataset as transform=, where it is just as fast."
        raise ValueError(
            f"As batch_transform, torchvision's {name} would use the same random parameters for a whole batch. {remedy}"
        )
    if table is None or moves_pixels(function) is False:
        return
    if MASK in table.fields:
        left_behind = "its mask"
    else:
        left_behind = field_on_image(table, aliases)
    if left_behind:
        remedy = "Give it to the dataset instead: built-in transforms as transform=, or custom code as transforms=."
        _refuse(function, left_behind, "batch_transform is given the images alone", remedy)
