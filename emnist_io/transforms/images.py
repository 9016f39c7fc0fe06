"""A batch of images on its way through the steps."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from ..plans.steps import Values
from ..storage.buffers import FRESH, Buffers
from ..table.field import IMAGE, Field, as_array, torch_dtype
from . import picking_kernels

_PICTURE_MODES = ("L", "LA", "RGB", "RGBA", "I;16", "I", "F")  # those that Pillow infers again from the array


class Images:
    """Images of one shape, as (count, channels, height, width). The steps own the values and may write to them.

    Crops, pads and flips only note which row and which column each pixel comes from (``pick``). The pixels are moved
    when ``values`` is next read, so that any run of such steps is one pass over them.
    """

    def __init__(self, values: Values, memory: Buffers = FRESH, role: str = IMAGE) -> None:
        self._values, self.memory, self.role = values, memory, role
        self._picked: list[np.ndarray] | None = None  # for each image the source of each row, and of each column
        self._fill: tuple[float, ...] | None = None  # for the rows and columns whose source is -1
        self.is_picture = False  # whether torchvision would have a PIL image here
        self.unscaled = False  # True if the bytes stand for float32, and the next step, Normalize, will scale them

    def __len__(self) -> int:
        return len(self._values)

    @property
    def size(self) -> tuple[int, int]:
        height, width = (each.shape[1] for each in self._picked) if self._picked else self._values.shape[2:]
        return height, width

    @property
    def field(self) -> Field:
        dtype = torch.float32 if self.unscaled else self._values.dtype
        dtype = dtype if isinstance(dtype, torch.dtype) else torch_dtype(dtype)
        return Field(self.role, dtype, (self._values.shape[1], *self.size))

    @property
    def like_pillow(self) -> bool:
        """Whether to round as Pillow does. torchvision gives slightly different values for PIL images and tensors."""
        return self.is_picture and self._values.dtype == np.uint8

    def pick(self, rows: np.ndarray, columns: np.ndarray, fill: tuple[float, ...] | None = None) -> None:
        """Notes that the new images consist of these rows and columns. An index of -1 gives ``fill``.

        ``rows`` and ``columns`` each hold one list of indices for all images, or a list for each image.
        """
        if fill is not None and self._fill not in (None, fill):
            self.values = self.values  # One pass has only one fill, so what was picked earlier is gathered now.
        picked = [np.ascontiguousarray(np.atleast_2d(each), np.int32) for each in (rows, columns)]
        for axis, earlier in enumerate(self._picked or ()):
            both = np.empty((max(len(earlier), len(picked[axis])), picked[axis].shape[1]), np.int32)
            picking_kernels.chain(earlier, picked[axis], both)
            picked[axis] = both
        self._picked, self._fill = picked, fill or self._fill

    @property
    def values(self) -> Any:
        if self._picked is not None:
            out, fill = self.empty(self.size), self.colour(self._fill or (0,))
            picking_kernels.gather(bits(self._values), *self._picked, bits(fill), bits(out))
            self.values = out
        return self._values

    @values.setter
    def values(self, values: Values) -> None:
        self._values, self._picked, self._fill, self.unscaled = values, None, None, False

    def empty(self, size: tuple[int, int], channels: int | None = None) -> np.ndarray:
        """Memory for as many images of this dtype, in another size or with other channels."""
        return self.memory.empty((len(self), channels or self._values.shape[1], *size), np.dtype(self._values.dtype))  # type: ignore[arg-type]

    def colour(self, fill: tuple[float, ...]) -> np.ndarray:
        """One value for each channel, in the images' dtype."""
        return np.array(fill * (self._values.shape[1] // len(fill))).astype(self._values.dtype)  # type: ignore[arg-type]


def bits(values: Any) -> np.ndarray:
    """The same memory as unsigned integers, so that a kernel that only moves values is compiled once for each size."""
    return values.view(f"u{values.itemsize}")


def to_values(tensor: torch.Tensor) -> Values:
    """An array wherever NumPy can hold the tensor, because the kernels take arrays."""
    array = as_array(tensor)
    return tensor if array is None else array


def from_picture(picture: Any) -> np.ndarray | None:
    """A PIL image as (C, H, W). None for anything else, and for modes whose numbers are not the colours themselves."""
    if not isinstance(picture, Image.Image) or picture.mode not in _PICTURE_MODES:
        return None
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)


def to_picture(image: np.ndarray) -> Image.Image:
    if len(image) > (4 if image.dtype == np.uint8 else 1):
        raise TypeError(
            f"A step before ToTensor is given PIL images, which cannot hold {len(image)} channels of {image.dtype}. "
            "Put the step after ToTensor."
        )
    return Image.fromarray(image[0].copy() if len(image) == 1 else image.transpose(1, 2, 0).copy())
