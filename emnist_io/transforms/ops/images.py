"""A batch of images or masks of one shape as the transforms work on it, and its conversion to and from PIL images."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...base import timing
from ...base.tensors import as_array, as_tensor
from ...codecs.pixels import scale
from ...storage.buffers import FRESH, Buffers
from ...table.field import IMAGE, MASK, Field, torch_dtype
from ..kernels import cropping

WHITE = 255
PIL_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by channel count: the images that a transform is given as PIL images
HALF_DTYPES = (torch.float16, torch.bfloat16)  # which Numba cannot compute in

Values = np.ndarray | torch.Tensor  # On the host they stay arrays for as long as they can, as the kernels take those.


def fits_pil(field: Field) -> bool:
    """Whether such images can be given to a transform as PIL images."""
    return field.dtype == torch.uint8 and len(field.shape) == 3 and field.shape[0] in PIL_MODES


class Images:
    """Images of one shape, as (count, channels, height, width). The transforms own the values and may write to them.

    Two kinds of work are deferred until the result is read. Crops, pads and flips record which row and which column
    each pixel comes from, so that any run of them is one pass. ``ToTensor`` records that the bytes stand for floats, so
    that they are still moved and uploaded as bytes, and ``Normalize`` can scale them in its own pass.
    """

    def __init__(self, pixels: Values, role: str = IMAGE, memory: Buffers = FRESH) -> None:
        self.role = role
        self.memory = memory
        self.is_flat = role == MASK and pixels.ndim == 3  # Each is (H, W), and has a channel axis only in here.
        self.is_pil = False  # whether torchvision would have PIL images here
        self.is_unscaled = False  # whether the pixels are bytes that stand for float32 in 0..1
        self.tensor_class: type | None = None  # if torchvision would have a subclass of Tensor here
        self.info: dict[Any, Any] | None = None  # of the one PIL image that these were made from
        self._pixels = pixels[:, None] if self.is_flat else pixels
        self._picked: list[np.ndarray] | None = None  # for each image the source of each row, and of each column
        self._fill: tuple[float, ...] | None = None  # for the rows and columns whose source is -1

    def __len__(self) -> int:
        return len(self._pixels)

    @property
    def size(self) -> tuple[int, int]:
        if self._picked:
            rows, columns = self._picked
            return rows.shape[1], columns.shape[1]
        height, width = self._pixels.shape[2:]
        return height, width

    @property
    def channels(self) -> int:
        return int(self._pixels.shape[1])

    @property
    def dtype(self) -> torch.dtype:
        if self.is_unscaled:
            return torch.float32
        dtype = self._pixels.dtype
        if isinstance(dtype, torch.dtype):
            return dtype
        return torch_dtype(dtype)

    @property
    def field(self) -> Field:
        return Field(self.role, self.dtype, (self._pixels.shape[1], *self.size), is_pil=self.is_pil)

    def holding(self, pixels: Values) -> "Images":
        """Return a new ``Images`` that holds ``pixels``, with the role and the flags of this one."""
        other = copy.copy(self)
        other.pixels = pixels
        return other

    def copy(self) -> "Images":
        pixels = self.pixels
        if isinstance(pixels, torch.Tensor):
            return self.holding(pixels.clone())
        other = self.holding(self.memory.empty(pixels.shape, pixels.dtype))
        other.pixels[:] = pixels
        return other

    def pick(self, rows: np.ndarray, columns: np.ndarray, fill: tuple[float, ...] | None = None) -> None:
        """Record that the new images consist of these rows and columns. An index of -1 gives ``fill``.

        ``rows`` and ``columns`` each hold one list of indices for all images, or a list for each image.
        """
        if fill is not None and any(fill) and self.is_unscaled:
            self._scale()
        if fill is not None and self._fill not in (None, fill):
            self.gather()  # One pass has only one fill.
        picked = [np.ascontiguousarray(np.atleast_2d(axis), np.int32) for axis in (rows, columns)]
        for axis, earlier in enumerate(self._picked or ()):
            later = picked[axis]
            combined = np.empty((max(len(earlier), len(later)), later.shape[1]), np.int32)
            cropping.chain(earlier, later, combined)
            picked[axis] = combined
        self._picked = picked
        self._fill = fill or self._fill

    def gather(self) -> None:
        """Carry out the crops, pads and flips that ``pick`` has recorded."""
        if self._picked is not None:
            out = self.empty(self.size)
            fill = self.color(self._fill or (0,))
            with timing.stage("transform"):
                cropping.gather(bits(np.ascontiguousarray(self._pixels)), *self._picked, bits(fill), bits(out))
            self.pixels = out

    def _scale(self) -> None:
        self.values = cast(contiguous(self.pixels), torch.float32, True, self.memory)

    @property
    def pixels(self) -> Any:
        """The images after any deferred crops, pads and flips. They are still bytes if ``is_unscaled``."""
        self.gather()
        return self._pixels

    @pixels.setter
    def pixels(self, pixels: Values) -> None:
        self._replace(pixels)

    def _replace(self, pixels: Values) -> None:
        self._pixels = pixels
        self._picked = None
        self._fill = None

    def finish(self) -> None:
        """Carry out all deferred work."""
        if self.is_unscaled:
            self._scale()
        self._pixels = contiguous(self.pixels)

    @property
    def values(self) -> Any:
        """The images with all deferred work done."""
        self.finish()
        return self._pixels

    @values.setter
    def values(self, values: Values) -> None:
        self.pixels = values
        self.is_unscaled = False

    def convert(self, dtype: torch.dtype, scales: bool) -> None:
        """Convert the images to tensors of ``dtype``. With ``scales``, which is for uint8, they are divided by 255."""
        self.is_pil = False
        if dtype == torch.float32 and scales:
            self.is_unscaled = True
        elif dtype != self.dtype:
            self.values = cast(self.values, dtype, scales, self.memory)

    @contextmanager
    def widened(self) -> Iterator[None]:
        """Convert half-precision images to float32 for the ``with`` block, so that a kernel can take them."""
        dtype = self.dtype
        if dtype in HALF_DTYPES:
            self.convert(torch.float32, False)
        yield
        if dtype in HALF_DTYPES:
            self.convert(dtype, False)

    def empty(self, size: tuple[int, int], channels: int | None = None) -> np.ndarray:
        """Allocate an array like ``pixels``, in another size or with another number of channels."""
        shape = len(self), channels or self._pixels.shape[1], *size
        return self.memory.empty(shape, np.dtype(self._pixels.dtype))  # type: ignore[arg-type]

    def color(self, fill: tuple[float, ...]) -> np.ndarray:
        """Return ``fill`` as one value for each channel, in the dtype of ``pixels``."""
        repeats = self._pixels.shape[1] // len(fill)
        return np.array(fill * repeats).astype(self._pixels.dtype)  # type: ignore[arg-type]

    def stacked(self) -> Values:
        """Return the batch in the shape in which it is delivered."""
        if self.is_flat:
            return self.values[:, 0]
        return self.values

    def samples(self) -> list[Any]:
        """Return each image as a custom transform receives it: a PIL image or a tensor."""
        if self.is_pil:
            return [to_pil(image, self.info) for image in _channels_last(self.pixels)]
        tensors = as_tensor(self.stacked()).unbind()
        if self.tensor_class:
            return [tensor.as_subclass(self.tensor_class) for tensor in tensors]
        return list(tensors)


def cast(values: Values, dtype: torch.dtype, scales: bool, memory: Buffers = FRESH) -> Values:
    """Cast to ``dtype``, with the same result on every device. With ``scales``, the values are divided by 255."""
    if not scales:
        return to_values(as_tensor(values).to(dtype))
    if isinstance(values, np.ndarray) and dtype == torch.float32:
        out = memory.empty(values.shape, np.dtype(np.float32))
        scale(values.reshape(-1), np.float32(WHITE), out.reshape(-1))
        return out
    wide = as_tensor(values).to(torch.promote_types(dtype, torch.float32))
    # Given a Python number, CUDA would multiply by its reciprocal and differ in the last bit.
    return to_values(wide.div_(wide.new_full((), WHITE)).to(dtype))


def contiguous(values: Any) -> Any:
    """Return an array as a contiguous one, and a tensor as it is."""
    if isinstance(values, np.ndarray):
        return np.ascontiguousarray(values)
    return values


def compute_dtype(values: np.ndarray) -> np.dtype:
    """Return the dtype to compute in: float32 if that holds the values exactly, and otherwise float64."""
    return np.promote_types(values.dtype, np.float32)


def as_numbers(values: np.ndarray) -> np.ndarray:
    """Return booleans viewed as uint8, and any other array as it is."""
    if values.dtype == np.bool_:
        return values.view(np.uint8)
    return values


def bits(values: Any) -> np.ndarray:
    """View as unsigned integers, so that a kernel that only moves values is compiled once for each item size."""
    return values.view(f"u{values.itemsize}")


def to_values(tensor: torch.Tensor) -> Values:
    """Return the tensor as an array if NumPy can hold it, and otherwise as it is."""
    array = as_array(tensor)
    return tensor if array is None else array


def _channels_last(images: np.ndarray) -> np.ndarray:
    interleaved = images.transpose(0, 2, 3, 1)
    if interleaved.flags.c_contiguous:
        return interleaved
    out = np.empty(interleaved.shape, images.dtype)
    for channel in range(images.shape[1]):  # One copy for all channels would take three bytes at a time.
        out[..., channel] = images[:, channel]
    return out


def to_pil(pixels: np.ndarray, info: dict[Any, Any] | None) -> Image.Image:
    """Copy a contiguous uint8 array of the shape (H, W, C) into a PIL image."""
    height, width, channels = pixels.shape
    image = Image.frombytes(PIL_MODES[channels], (width, height), pixels.data)
    if info:
        image.info.update(info)
    return image


def from_pil(pil_images: Sequence[Image.Image], memory: Buffers = FRESH) -> Images:
    """Stack PIL images that share one size and one of ``PIL_MODES``."""
    width, height = pil_images[0].size
    data = np.frombuffer(b"".join([image.tobytes() for image in pil_images]), np.uint8)
    planes = data.reshape(len(pil_images), height, width, -1).transpose(0, 3, 1, 2)
    images = Images(memory.empty(planes.shape, planes.dtype), IMAGE, memory)
    images.pixels[:] = planes
    images.is_pil = True
    if len(pil_images) == 1:
        images.info = pil_images[0].info
    return images
