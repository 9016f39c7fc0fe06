"""Pillow's handling of the alpha channel, for PIL images. A tensor's last channel is one like any other."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from PIL import Image

from ...table.field import Field
from .images import Images

_MODES = {2: ("LA", "La"), 4: ("RGBA", "RGBa")}  # by channel count: the plain mode, and the premultiplied one


def has_alpha(field: Field) -> bool:
    return bool(field.is_pil) and field.shape[0] in _MODES


def without_alpha(field: Field) -> Field:
    """Return the field without its alpha channel, if it has one."""
    if not has_alpha(field):
        return field
    return replace(field, shape=(field.shape[0] - 1, *field.shape[1:]))  # type: ignore[operator]


def _convert(images: Images, mode: str, new_mode: str) -> None:
    """Convert the batch in place, by giving it to Pillow as one tall image."""
    interleaved = images.values.transpose(0, 2, 3, 1)
    size = images.size[1], len(images) * images.size[0]
    converted = Image.frombytes(mode, size, interleaved.tobytes()).convert(new_mode)
    interleaved[:] = np.frombuffer(converted.tobytes(), np.uint8).reshape(interleaved.shape)


@contextmanager
def premultiplied(images: Images) -> Iterator[None]:
    """Premultiply by alpha for the ``with`` block, so that interpolation ignores the colors of transparent pixels."""
    if not images.is_pil or images.channels not in _MODES:
        yield
        return
    plain, weighted = _MODES[images.channels]
    _convert(images, plain, weighted)
    yield
    _convert(images, weighted, plain)


@contextmanager
def alpha_removed(images: Images) -> Iterator[None]:
    """Remove the alpha channel for the ``with`` block, and put it back afterward."""
    if not images.is_pil or images.channels not in _MODES:
        yield
        return
    with_alpha = images.values
    images.values = with_alpha[:, :-1].copy()
    yield
    with_alpha[:, :-1] = images.values
    images.values = with_alpha
