"""Treats the transparency of PIL images as Pillow does. A tensor's last channel is one like any other."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from PIL import Image

from ...table.field import Field
from .images import Images

_MODES = {2: ("LA", "La"), 4: ("RGBA", "RGBa")}  # by the channels: plain, and with the colors weighted by the alpha


def has_alpha(field: Field) -> bool:
    return bool(field.is_pil) and field.shape[0] in _MODES


def without_alpha(field: Field) -> Field:
    return replace(field, shape=(field.shape[0] - 1, *field.shape[1:])) if has_alpha(field) else field  # type: ignore[operator]


def _convert(images: Images, mode: str, new_mode: str) -> None:
    interleaved = images.values.transpose(0, 2, 3, 1)
    size = images.size[1], len(images) * images.size[0]
    converted = Image.frombytes(mode, size, interleaved.tobytes()).convert(new_mode)
    interleaved[:] = np.frombuffer(converted.tobytes(), np.uint8).reshape(interleaved.shape)


@contextmanager
def premultiplied(images: Images) -> Iterator[None]:
    """For blending neighboring pixels, so that the colors of transparent ones do not count."""
    if not images.is_pil or images.channels not in _MODES:
        yield
        return
    plain, weighted = _MODES[images.channels]
    _convert(images, plain, weighted)
    yield
    _convert(images, weighted, plain)


@contextmanager
def colors_alone(images: Images) -> Iterator[None]:
    """Within this, the images lack their alpha channel."""
    if not images.is_pil or images.channels not in _MODES:
        yield
        return
    whole = images.values
    images.values = whole[:, :-1].copy()
    yield
    whole[:, :-1] = images.values
    images.values = whole
