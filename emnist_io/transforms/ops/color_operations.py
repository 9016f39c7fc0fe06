"""The changes of color that steps are made of. Each image of a batch can get another, by another amount."""

import enum
from dataclasses import dataclass

import numpy as np
import torch

from ...table.field import MASK, Field
from ..kernels import color, tones
from .alpha import colors_alone
from .geometry import Geometry
from .images import WHITE, Images, sums_dtype

_FLOATS_TO_BYTES = np.float32(255.999)  # torchvision's factor


class Operation(enum.IntEnum):
    """The comments say what an operation's amount is. The last five move pixels, and so are not done here."""

    NONE = 0
    BRIGHTNESS = enum.auto()  # a factor, where 1 changes nothing
    CONTRAST = enum.auto()  # likewise
    SATURATION = enum.auto()  # likewise
    SHARPNESS = enum.auto()  # likewise
    HUE = enum.auto()  # a share of the color circle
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
    ROTATE = enum.auto()  # degrees anticlockwise


_ORIGINS = {Operation.BRIGHTNESS: color.BLACK, Operation.CONTRAST: color.MEAN_GRAY, Operation.SATURATION: color.GRAY}


def planes_of(values: np.ndarray) -> np.ndarray:
    """The images as (count, channels, pixels), which is how the kernels take them."""
    return values.reshape(*values.shape[:2], -1)


def white_of(dtype: torch.dtype | None) -> float:
    return 1.0 if dtype is None or dtype.is_floating_point else float(torch.iinfo(dtype).max)


def check_gray_or_rgb(what: str, field: Field) -> None:
    if field.shape[0] not in (None, 1, 3):
        raise ValueError(f"{what} needs images of 1 or 3 channels, but they are {field}.")


def check_tones(what: str, field: Field, integers: tuple[torch.dtype, ...], floats: bool = True) -> None:
    """Raises unless the images have one of these dtypes."""
    if field.dtype and field.dtype not in integers and not (floats and field.dtype.is_floating_point):
        names = [str(dtype).removeprefix("torch.") for dtype in integers] + ["floats"] * floats
        raise ValueError(f"{what} needs {' or '.join(names)}, but the images are {field}.")


def _equalize(planes: np.ndarray, rows: np.ndarray) -> None:
    room = np.empty(256, np.int32), np.empty(256, np.uint8)
    if planes.dtype == np.uint8:
        tones.equalize(planes, rows, *room)
        return
    levels = (planes[rows] * _FLOATS_TO_BYTES).clip(0, WHITE).astype(np.uint8)
    tones.equalize(levels, np.arange(len(rows)), *room)
    planes[rows] = levels / planes.dtype.type(WHITE)


def _change(images: Images, operation: Operation, rows: np.ndarray, amounts: np.ndarray) -> None:
    planes, white = planes_of(images.values), white_of(images.dtype)
    sums, whole = sums_dtype(planes), planes.dtype.kind != "f"
    rounding = white, whole, images.is_pil
    if operation in (Operation.SATURATION, Operation.HUE, Operation.GRAY) and planes.shape[1] != 3:
        return
    match operation:
        case Operation.BRIGHTNESS | Operation.CONTRAST | Operation.SATURATION:
            color.blend(planes, rows, amounts, _ORIGINS[operation], *rounding, np.empty(planes.shape[2], sums))
        case Operation.SHARPNESS if min(images.size) > 2:
            color.sharpen(planes, rows, amounts, images.size[1], *rounding, np.empty(planes.shape[2], sums))
        case Operation.HUE:
            color.turn_hue(planes, rows, amounts, *rounding)
        case Operation.GRAY:
            color.to_gray(planes, rows, whole, images.is_pil, np.empty(planes.shape[2], sums), planes)
        case Operation.INVERT:
            tones.reflect(planes, rows, np.full(len(rows), -np.inf, sums), np.array([white], planes.dtype))
        case Operation.SOLARIZE:
            thresholds = np.ceil(amounts) if images.is_pil else amounts  # Pillow compares in double precision.
            tones.reflect(planes, rows, thresholds.astype(sums), np.array([white], planes.dtype))
        case Operation.LIFT_DARKS:
            tones.lift_darks(planes, rows, amounts)
        case Operation.POSTERIZE:
            tones.posterize(planes, rows, np.exp2(amounts).astype(sums), white + whole)
        case Operation.AUTOCONTRAST:
            tones.autocontrast(planes, rows, white)
        case Operation.EQUALIZE:
            _equalize(planes, rows)


@dataclass(frozen=True)
class ColorTransform(Geometry):
    """One operation for each image. It can stand in a list of geometries, and leaves masks as they are."""

    operations: np.ndarray
    amounts: np.ndarray

    def _move(self, images: Images) -> None:
        if images.role == MASK:
            return
        for number in np.flatnonzero(np.bincount(self.operations)).tolist():
            if Operation.NONE < number < Operation.SHEAR_X:
                rows = np.flatnonzero(self.operations == number)
                with colors_alone(images):
                    _change(images, Operation(number), rows, self.amounts[rows])
