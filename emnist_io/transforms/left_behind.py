"""Refuses a transform that would move the image, and leave behind a field that lies on it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..table.field import IMAGE, MASK, ROLES, Field
from ..table.table import Table
from .libraries import drawing_once, is_v2, moves_pixels, name_of

_POSITION_WORDS = re.compile(
    r"b?box(es)?|boundingbox(es)?|(key)?points?|kpts?|landmarks?|joints|polygons?|[xy](min|max)|segmentations?"
)
_WHOLE_SAMPLE = "Pass a function of the whole sample as transforms=, and move everything there."
_WRAP = " For v2's steps, the function wraps each field in its class from torchvision.tv_tensors."
_STILL = "If it moves no pixel, give it the attribute moves_pixels = False."


def _names_positions(name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    joined = re.sub(r"\b([xy])[ _](min|max)", r"\1\2", spaced.replace("_", " "))
    return any(_POSITION_WORDS.fullmatch(word) for word in re.findall(r"[a-z]+", joined))


def _keys_in(document: Any) -> Iterator[str]:
    if isinstance(document, dict):
        yield from map(str, document)
    if isinstance(document, dict | list):
        for item in document.values() if isinstance(document, dict) else document:
            yield from _keys_in(item)


def _has_size_of(field: Field, image: Field) -> bool:
    def matches(size: tuple[int | None, ...]) -> bool:
        return all(None in (a, b) or a == b for a, b in zip(size, image.shape[-2:], strict=True))

    return len(field.shape) > 1 and len(image.shape) > 1 and (matches(field.shape[:2]) or matches(field.shape[-2:]))


def _how_it_lies_on_image(table: Table, name: str, alias: str) -> str:
    field = table.fields[name]
    is_list_of_points = len(field.shape) == 2 and field.shape[1] in (2, 4)
    if field.kind != "text" and (_names_positions(name) or _names_positions(alias) or is_list_of_points):
        return "holds boxes or points, going by its name or its shape"
    if _has_size_of(field, table.fields[IMAGE]):
        return "has the image's size"
    if field.kind == "json" and table.count:
        (document,) = table.columns[name].take(np.zeros(1, np.int64))
        if key := next(filter(_names_positions, _keys_in(document)), None):
            return f"holds boxes or points under {key!r}"
    return ""


def field_on_image(table: Table, aliases: Mapping[str, str]) -> str:
    """In words: a field other than the mask that must move if the image does. ``aliases`` are a dict sample's keys."""
    for name in table.fields:
        if name not in ROLES and (how := _how_it_lies_on_image(table, name, aliases.get(name, ""))):
            return f"the field {name!r}, which {how}"
    return ""


def _refuse(transform: Any, left: str, reason: str, remedy: str) -> None:
    moves = moves_pixels(transform)
    if moves:
        raise ValueError(f"{name_of(transform)} would move the image without {left}, because {reason}. {remedy}")
    if moves is None:
        raise ValueError(
            f"{name_of(transform)} might move the image without {left}, because {reason}. {remedy} {_STILL}"
        )


def refuse_without_mask(transform: Any, why: str) -> None:
    """For a transform that is called on the image alone. ``why`` is the reason that it runs as written."""
    _refuse(transform, "its mask", f"it sees only the image ({why})", _WHOLE_SAMPLE)


def refuse_without_field(transform: Any, left: str) -> None:
    """``left`` is from ``field_on_image``."""
    _refuse(transform, left, "it is given only the image and its mask", _WHOLE_SAMPLE + _WRAP * is_v2(transform))


def check_batch_transform(function: Any, table: Table | None, aliases: Mapping[str, str]) -> None:
    """Raises if a ``batch_transform`` would leave a field behind, or make one draw for a whole batch."""
    remedy = "Pass it to the dataset as transform=, where it is just as fast."
    if name := drawing_once(function):
        raise ValueError(f"As batch_transform, torchvision's {name} would make one draw for a whole batch. {remedy}")
    if table is None or moves_pixels(function) is False:
        return
    if left := "its mask" if MASK in table.fields else field_on_image(table, aliases):
        remedy = "Give it to the dataset instead: known steps as transform=, or your own code as transforms=."
        _refuse(function, left, "batch_transform is given the images alone", remedy)
