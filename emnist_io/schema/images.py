"""The parts of a dataset, made into upright images and masks that lie on them."""

import math
import os
import warnings
from dataclasses import replace

import numpy as np

from ..base.errors import DataWarning, NotImages, data_error
from ..table.column import Column
from ..table.field import Field, numpy_dtype, torch_dtype
from ..table.layout import Arranged, ArrangedEach, Layout
from ..table.table import Typed, typed
from .axes import layout_of
from .options import Options
from .part import Part
from .scale import are_pixels


def _warn_if_cut(part: Part, raw: Column) -> None:
    name = os.path.basename(part.path).removesuffix(".gz")
    rows = {"emnist-letters-train.csv": (88_800, 124_800), "emnist-letters-test.csv": (14_800, 20_800)}.get(name)
    if rows and raw.count == rows[0]:
        message = f"{part.path} has {rows[0]:,} of EMNIST's {rows[1]:,} rows: Kaggle's letters files are cut short."
        warnings.warn(f"{message} NIST's IDX files are whole.", DataWarning, stacklevel=2)


def _arranged(part: Part, found: Typed, layout: Layout, dtype: np.dtype, channels: bool) -> Typed:
    field, raw = found
    if field.stacks:
        return typed(Arranged(raw, layout, dtype, part.path, channels), field.kind)
    channels_last = field.kind == "picture" or layout.channels_last
    depth = field.shape[2 if channels_last else 0] if len(field.shape) == 3 else 1
    column = ArrangedEach(raw, channels_last, layout.transposed, dtype, channels)
    return Field("", torch_dtype(dtype), (depth, None, None)[not channels :], field.kind), column


def upright_images(parts: list[Part], options: Options) -> list[Typed]:
    """Each part's images as (C, H, W), all with one dtype. That is uint8 if and only if the values are pixels."""
    found = [(part, part.images, part.layout) for part in parts if part.images and part.layout]
    first, _, first_layout = found[0]
    for part, (field, raw), layout in found:
        if raw.dtype.kind == "c":
            problem = "holds complex numbers, which are not images. Use FrameDataset."
            raise data_error(part.path, None, problem, NotImages)
        if layout.shape != first_layout.shape and field.kind != "picture" and field.stacks and raw.count > 1:
            problem = f"has images of shape {layout.shape}, but {first.path} has {first_layout.shape}."
            raise data_error(part.path, None, problem)
        _warn_if_cut(part, raw)
    pixels = are_pixels(found, options)
    dtype: np.dtype = np.dtype(np.uint8)
    if not pixels:
        dtype = np.result_type(*{numpy_dtype(field.dtype) for _, (field, _), _ in found})
        dtype = np.dtype(np.int16) if dtype == np.uint8 else dtype
    return [_arranged(part, images, layout, dtype, channels=True) for part, images, layout in found]


def upright_masks(part: Part, masks: Typed, name: str, options: Options) -> Typed:
    """Masks keep their values and dtype, and are turned as their images are. They are (H, W) or (C, H, W)."""
    field, raw = masks
    shape = raw.shape if field.stacks or field.dtype is None else raw.take(np.zeros(1, np.int64))[0].shape
    # The images' height and width before they are turned.
    size = part.layout.shape[1:][:: -1 if part.convention.transposed else 1] if part.layout else None
    if part.images and not part.images[0].stacks and field.kind == "picture":
        size = None  # Each is compared with its own image when it is read.
    remedy = "To take them as they are, name them in fields= instead of masks=, and move them in transforms=."
    if field.dtype is None or not 1 <= len(shape) <= 3:
        raise data_error(part.path, name, f"holds {field}, which cannot be masks. {remedy}")
    if len(shape) == 1 and size and shape[0] == math.prod(size):
        shape = size
    channels_last = True if field.kind == "picture" else False if part.ours and name == part.bound.get("mask") else None
    if channels_last is None and (shape[:2] == size) != (shape[1:] == size):
        channels_last = shape[:2] == size
    elif channels_last is None and not size and len(shape) == 3:
        channels_last = shape[2] < min(shape[:2])
    flat_shape = options.shape[-2:] if options.shape and len(shape) == 1 else None
    layout = layout_of(part.path, shape, replace(options, shape=flat_shape), part.convention, channels_last)
    misread = "If the images' axes were misread, pass shape=(C, H, W)."
    if size not in (None, (layout.height, layout.width)):
        raise data_error(part.path, name, f"has masks of shape {shape}, but the images are {size}. {misread} {remedy}")
    return _arranged(part, masks, layout, numpy_dtype(field.dtype), channels=max(len(shape), len(field.shape)) == 3)
