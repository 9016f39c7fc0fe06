"""Checks of ``open_dataset``'s arguments, before any file is opened."""

import codecs
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from ...base.choices import MODES
from ...base.errors import check_choice
from ...emnist import splits
from ...schema.options import Options
from ..base import CACHES

# A name or a position in the data, a path, a list of paths or values, or an array.
Location = str | int | os.PathLike[str] | Sequence[Any] | ArrayLike | None


def checked_classes(classes: Any) -> tuple[str, ...] | None:
    if classes is None:
        return None
    names: tuple[str, ...] = ()
    if isinstance(classes, Iterable) and not isinstance(classes, str | Mapping | set):
        names = tuple(map(str, classes))
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"classes must be a list of different names, in the order of their labels, not {classes!r:.80}."
        )
    return names


def checked_label(label: Any) -> str | tuple[str, ...] | None:
    if label is None or isinstance(label, str):
        return label
    if not isinstance(label, list | tuple) or len(label) < 2 or not all(isinstance(name, str) for name in label):
        raise ValueError(f"label must be a column's name, or a list of one-hot columns, not {label!r:.80}.")
    return tuple(label)


def check_values(options: Options) -> None:
    check_choice("cache", options.cache, CACHES)
    if options.split is not None:
        splits.check_split(options.split)
    if not isinstance(options.dtype, torch.dtype | None):
        raise TypeError(f"dtype must be a torch dtype such as torch.float32, not {options.dtype!r}.")
    check_choice("transpose", options.transpose, (None, True, False))
    check_choice("mode", options.mode, (None, *MODES))
    check_choice("exif", options.exif, (None, True, False))
    check_choice("pixels", options.pixels, (None, True, False))
    if options.encoding is not None:
        try:
            codecs.getincrementaldecoder(options.encoding)
            "".encode(options.encoding)
        except (LookupError, TypeError):
            raise ValueError(f'encoding must be that of a text, such as "cp1252", not {options.encoding!r}.') from None


def checked_shape(shape: Any) -> tuple[int, ...] | None:
    if shape is None:
        return None
    if np.shape(shape) not in ((2,), (3,)) or min(shape) < 1:
        raise ValueError(f"shape must be (height, width) or (channels, height, width), not {shape!r}.")
    return tuple(shape)
