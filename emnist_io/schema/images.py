"""The images of all parts as one column of upright (C, H, W) images."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..base.errors import DataError, DataWarning, NotImages, data_error
from ..table.column import Column
from ..table.field import IMAGE, numpy_dtype
from ..table.layout import Layout, arranged
from ..table.table import FieldColumn
from . import external
from .axes import image_layout
from .encoded_images import with_decoders
from .fields import join
from .options import Options
from .part import Images, Part
from .scale import are_pixels

# The rows of Kaggle's files, and of EMNIST itself.
_CUT_FILES = {"emnist-letters-train.csv": (88_800, 124_800), "emnist-letters-test.csv": (14_800, 20_800)}


def _warn_if_cut(path: str, count: int) -> None:
    cut, whole = _CUT_FILES.get(os.path.basename(path).removesuffix(".gz"), (None, None))
    if count == cut:
        message = f"{path} has {cut:,} of EMNIST's {whole:,} rows: Kaggle's letters files are cut short."
        warnings.warn(f"{message} NIST's IDX files are whole.", DataWarning, stacklevel=2)


def _laid_out(parts: list[Part]) -> list[tuple[str, Images, Layout]]:
    return [(part.path, part.images, part.images.layout) for part in parts if part.images and part.images.layout]


def _check_alike(parts: list[Part]) -> None:
    laid_out = _laid_out(parts)
    first_path, _, first_layout = laid_out[0]
    has_stacks = any(images.column.count > 1 for _, images, _ in laid_out)
    for path, images, layout in laid_out:
        if images.column.dtype.kind == "c":
            raise data_error(path, None, "holds complex numbers, which are not images. Use FrameDataset.", NotImages)
        is_array = images.field.kind != "picture" and images.field.stacks
        if has_stacks and is_array and layout.shape != first_layout.shape:
            problem = f"has images of shape {layout.shape}, but {first_path} has {first_layout.shape}."
            raise data_error(path, None, f"{problem} If one of them was misread, pass shape=.")
        _warn_if_cut(path, images.column.count)


def _upright(parts: list[Part], are_bytes: bool) -> FieldColumn:
    """Join the parts' images, upright. The result is uint8 if and only if the values are pixels."""
    laid_out = _laid_out(parts)
    dtype: np.dtype = np.dtype(np.uint8)
    if not are_bytes:
        dtype = np.result_type(*{numpy_dtype(images.field.dtype) for _, images, _ in laid_out})
        if dtype == np.uint8:
            dtype = np.dtype(np.int16)
    return join(IMAGE, [arranged(path, images.typed, layout, dtype) for path, images, layout in laid_out], parts)


def _with_external_images(paths: list[str], parts: list[Part], options: Options) -> list[Part]:
    _, pieces = external.share_out(paths, parts, "images", options)
    with_images = []
    for part, piece in zip(parts, pieces, strict=True):
        layout = image_layout(part.path, piece, options.shape, part.convention)
        with_images.append(replace(part, images=Images(*piece, layout)))
    return with_images


def find_images(
    paths: list[str], parts: list[Part], options: Options, on_question: Callable[[DataError], None]
) -> tuple[list[Part], FieldColumn, Column | None]:
    """Return the parts, the images of them all, and the same images undecoded if they are all encoded."""
    if not options.needs_images:
        parts = _with_external_images(paths, parts, options)
    parts, encoded = with_decoders(parts, options)
    _check_alike(parts)
    return parts, _upright(parts, are_pixels(parts, options, on_question)), encoded
