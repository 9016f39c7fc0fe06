"""The color operations that transforms are built from. Each image of a batch can get its own operation and amount."""

import enum
from dataclasses import dataclass

import numpy as np
import torch

from ...table.field import MASK, Field
from ..kernels import color, tones
from .alpha import alpha_removed
from .geometry import Geometry
from .images import WHITE, Images, compute_dtype

_FLOATS_TO_BYTES = np.float32(255.999)  # torchvision's factor


class Operation(enum.IntEnum):
    """An operation on one image. Its comment says what its amount is. The last five move pixels: see ``policies``."""

    NONE = 0
    BRIGHTNESS = enum.auto()  # a factor, where 1 changes nothing
    CONTRAST = enum.auto()  # likewise
    SATURATION = enum.auto()  # likewise
    SHARPNESS = enum.auto()  # likewise
    HUE = enum.auto()  # a fraction of the color circle
    GRAY = enum.auto()  # Unlike a saturation of 0, it clips nothing.
    INVERT = enum.auto()
    SOLARIZE = enum.auto()  # the least value that is inverted
    LIFT_DARKS = enum.auto()  # what is added to the bytes under 128
    POSTERIZE = enum.auto()  # the bits that are kept
    AUTOCONTRAST = enum.auto()
    EQUALIZE = enum.auto()
    SHEAR_X = enum.auto()  # how far right a pixel's source lies, for each pixel from the top
    SHEAR_Y = enum.auto()
    SHIFT_X = enum.auto()  # how far right a pixel's source lies
    SHIFT_Y = enum.auto()
    ROTATE = enum.auto()  # degrees counterclockwise


_ORIGINS = {Operation.BRIGHTNESS: color.BLACK, Operation.CONTRAST: color.MEAN_GRAY, Operation.SATURATION: color.GRAY}


def planes_of(values: np.ndarray) -> np.ndarray:
    """Reshape images to (count, channels, pixels), which is how the kernels take them."""
    return values.reshape(*values.shape[:2], -1)


def white_of(dtype: torch.dtype | None) -> float:
    """Return the value of full brightness: 1 for floats, and the dtype's maximum for integers."""
    if dtype is None or dtype.is_floating_point:
        return 1.0
    return float(torch.iinfo(dtype).max)


def check_gray_or_rgb(what: str, field: Field) -> None:
    if field.shape[0] not in (None, 1, 3):
        raise ValueError(f"{what} needs images of 1 or 3 channels, but they are {field}.")


def check_dtype(what: str, field: Field, integers: tuple[torch.dtype, ...], floats: bool = True) -> None:
    """Raise unless the images' dtype is one of ``integers`` or, with ``floats``, any float."""
    if not field.dtype or field.dtype in integers or (floats and field.dtype.is_floating_point):
        return
    names = [str(dtype).removeprefix("torch.") for dtype in integers]
    if floats:
        names.append("floats")
    raise ValueError(f"{what} needs {' or '.join(names)}, but the images are {field}.")


def _equalize(planes: np.ndarray, rows: np.ndarray) -> None:
    histogram = np.empty(256, np.int32)
    lookup_table = np.empty(256, np.uint8)
    if planes.dtype == np.uint8:
        tones.equalize(planes, rows, histogram, lookup_table)
        return
    levels = (planes[rows] * _FLOATS_TO_BYTES).clip(0, WHITE).astype(np.uint8)
    tones.equalize(levels, np.arange(len(rows)), histogram, lookup_table)
    planes[rows] = levels / planes.dtype.type(WHITE)


def _apply_operation(images: Images, operation: Operation, rows: np.ndarray, amounts: np.ndarray) -> None:
    """Apply one operation in place to the images in ``rows``, each by its own amount."""
    planes = planes_of(images.values)
    white = white_of(images.dtype)
    float_dtype = compute_dtype(planes)
    is_integer = planes.dtype.kind != "f"
    if operation in (Operation.SATURATION, Operation.HUE, Operation.GRAY) and planes.shape[1] != 3:
        return
    match operation:
        case Operation.BRIGHTNESS | Operation.CONTRAST | Operation.SATURATION:
            scratch = np.empty(planes.shape[2], float_dtype)
            color.blend(planes, rows, amounts, _ORIGINS[operation], white, is_integer, images.is_pil, scratch)
        case Operation.SHARPNESS if min(images.size) > 2:
            scratch = np.empty(planes.shape[2], float_dtype)
            color.sharpen(planes, rows, amounts, images.size[1], white, is_integer, images.is_pil, scratch)
        case Operation.HUE:
            color.shift_hue(planes, rows, amounts, white, is_integer, images.is_pil)
        case Operation.GRAY:
            scratch = np.empty(planes.shape[2], float_dtype)
            color.to_gray(planes, rows, is_integer, images.is_pil, scratch, planes)
        case Operation.INVERT:
            thresholds = np.full(len(rows), -np.inf, float_dtype)
            tones.reflect(planes, rows, thresholds, np.array([white], planes.dtype))
        case Operation.SOLARIZE:
            thresholds = np.ceil(amounts) if images.is_pil else amounts  # Pillow compares in double precision.
            tones.reflect(planes, rows, thresholds.astype(float_dtype), np.array([white], planes.dtype))
        case Operation.LIFT_DARKS:
            tones.lift_darks(planes, rows, amounts)
        case Operation.POSTERIZE:
            span = white + 1 if is_integer else white
            tones.posterize(planes, rows, np.exp2(amounts).astype(float_dtype), span)
        case Operation.AUTOCONTRAST:
            tones.autocontrast(planes, rows, white)
        case Operation.EQUALIZE:
            _equalize(planes, rows)


@dataclass(frozen=True)
class ColorTransform(Geometry):
    """One color operation for each image. It can stand in a list of geometries, and leaves masks unchanged."""

    operations: np.ndarray
    amounts: np.ndarray

    def _move(self, images: Images) -> None:
        if images.role == MASK:
            return
        codes_in_use = np.flatnonzero(np.bincount(self.operations)).tolist()
        for code in codes_in_use:
            if Operation.NONE < code < Operation.SHEAR_X:
                rows = np.flatnonzero(self.operations == code)
                with alpha_removed(images):
                    _apply_operation(images, Operation(code), rows, self.amounts[rows])
