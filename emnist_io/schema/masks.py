"""Which masks go with the images, and how they lie on them."""

import math
from dataclasses import replace

import numpy as np

from ..base.errors import data_error
from ..table.column import Column
from ..table.encoded_images import OrientedMasks
from ..table.field import MASK, numpy_dtype
from ..table.layout import arranged
from ..table.table import FieldColumn
from . import external
from .axes import layout_of
from .fields import join, not_there, own_columns, with_counts
from .options import MASK_NAMES, Options
from .part import Part

_AS_A_FIELD = "To take them as they are, name them in fields= instead of masks=, and move them in transforms=."

Shape = tuple[int, ...]


def _name_in_the_data(part: Part, options: Options) -> str | None:
    """Return the masks' name in the data, or None if masks= names another file, a folder or an array."""
    if options.masks is not None:
        return external.name_in_the_data(part, "masks", options.masks)
    if part.mask_name:
        return part.mask_name
    names = [name for name in MASK_NAMES if part.fields.has(name)]
    if len(names) != 1:
        raise not_there(part, 'the field "mask" needs masks=: a name in the data, a file, a folder or an array.')
    return names[0]


def _stored_image_size(part: Part, masks_are_encoded: bool) -> Shape | None:
    """Return the images' height and width as stored, or None if each is compared with its mask when it is read."""
    if part.images is None or part.images.layout is None:
        return None
    if masks_are_encoded and not part.images.field.stacks:
        return None
    return part.images.layout.height, part.images.layout.width


def _has_channels_last(shape: Shape, size: Shape | None) -> bool | None:
    """Whether a mask's channels are last, or None if the images' size does not settle it."""
    if (shape[:2] == size) != (shape[1:] == size):
        return shape[:2] == size
    if not size and len(shape) == 3:
        return shape[2] < min(shape[:2])
    return None


def _upright(part: Part, masks: FieldColumn, name: str, options: Options) -> FieldColumn:
    """Turn the masks as their images are, to (H, W) or (C, H, W). They keep their values and dtype."""
    field, column = masks
    shape = column.shape
    if field.dtype is not None and not field.stacks:
        shape = column.take(np.zeros(1, np.int64))[0].shape
    if field.dtype is None or not 1 <= len(shape) <= 3:
        raise data_error(part.path, name, f"holds {field}, which cannot be masks. {_AS_A_FIELD}")
    size = _stored_image_size(part, field.kind == "picture")
    if len(shape) == 1 and size and shape[0] == math.prod(size):
        shape = size

    if field.kind == "picture":
        channels_last: bool | None = True
    elif part.is_ours and name == part.mask_name:
        channels_last = False
    else:
        channels_last = _has_channels_last(shape, size)
    flat_shape = None
    if options.shape and len(shape) == 1:
        flat_shape = options.shape[-2:]
    layout = layout_of(part.path, shape, flat_shape, part.convention, channels_last)
    if size not in (None, (layout.height, layout.width)):
        problem = f"has masks of shape {shape}, but the images are {size}."
        misread = "If the images' axes were misread, pass shape=(C, H, W)."
        raise data_error(part.path, name, f"{problem} {misread} {_AS_A_FIELD}")
    has_channels = 3 in (len(shape), len(field.shape))
    return arranged(part.path, masks, layout, numpy_dtype(field.dtype), has_channels)


def find_masks(
    paths: list[str], parts: list[Part], options: Options, encoded_images: Column | None
) -> tuple[list[Part], FieldColumn]:
    """Return the parts, and the masks of them all."""
    name = _name_in_the_data(parts[0], options)
    if name is None:
        where, pieces = external.share_out(paths, parts, "masks", options)
        parts = with_counts(parts, pieces)
    elif parts[0].images and parts[0].images.name == name:
        raise data_error(parts[0].path, None, f"masks={name!r} names the images. A mask is never its own image.")
    else:
        where = name
        parts, pieces = own_columns(parts, name)
        parts[0] = replace(parts[0], mask_name=parts[0].mask_name or name)
    parts[0] = parts[0].with_note(f"masks in {where!r}")
    upright = [_upright(part, piece, where, options) for part, piece in zip(parts, pieces, strict=True)]
    field, column = join(MASK, upright, parts)
    if options.exif and encoded_images:
        field = replace(field, shape=(*field.shape[:-2], None, None))
        column = OrientedMasks(column, encoded_images, parts[0].convention.transposed)
    return parts, (field, column)
