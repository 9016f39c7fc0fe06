"""The base classes of the built-in transforms, and the checks that several of them share."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import MISSING, fields
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image

from ...base import rng
from ...base.compiling import brief_kernel
from ...base.tensors import as_tensor
from ...table.field import IMAGE, Field, numpy_dtype
from .geometry import Geometry
from .images import HALF_DTYPES, Images, to_values

# A transform's RNG. Given n, it returns an array (images, n) of random numbers in [0, 1).
Uniform = Callable[[int], np.ndarray]

_PIL_MODES = ("L", "LA", "RGB", "RGBA", "I;16", "I", "F")  # those that Pillow infers again from the array


class Transform:
    """Base class of the built-in transforms, which run on whole batches. Their arguments are fields of a dataclass.

    Called directly, a transform takes a PIL image, a (C, H, W) tensor or a batch of those, in which each image gets its
    own random parameters. Inside a dataset, a ``BatchedTransform`` runs it.
    """

    _random: ClassVar[bool] = False  # uses random numbers
    _any_device: ClassVar[bool] = False  # also works on tensors of any dtype, on any device
    _takes_arrays: ClassVar[bool] = False  # accepts an (H, W, C) NumPy array when it is called directly
    _needs_tensor: ClassVar[bool] = False  # torchvision's takes no PIL image, so a PIL image implies a ToTensor
    _is_v1 = False  # stands for an object of torchvision's v1, whose results differ from v2's in a few details

    def _output(self, field: Field) -> Field:
        """Return the field that the transform makes of images like ``field``. A side is None if it varies.

        Raises ValueError if the transform cannot take such images.
        """
        return field

    def _apply(self, images: Images, uniform: Uniform) -> None:
        """Transform ``images`` in place. ``_output`` has accepted them."""
        raise NotImplementedError

    def _blends(self) -> bool:
        """Whether the transform computes new values. If not, each output pixel is a pixel of the input or a fill."""
        return True

    @property
    def _sets_size(self) -> bool:
        """Whether the transform chooses the output size, which need not be the input's."""
        return hasattr(self, "size") or self._has_random_size

    @property
    def _has_random_size(self) -> bool:
        """Whether the output size is random. ``_apply`` then takes only images whose ``_random_sizes`` are equal."""
        return False

    def _random_sizes(self, uniform: Uniform, images: Field) -> np.ndarray:
        """Return each image's output height and width."""
        raise NotImplementedError

    def _call(self, image: Any, seeds: np.ndarray | None) -> Any:
        """Run ``forward`` with a seed for each image. Without seeds, they come from torch's global generator."""
        tensor = _as_tensor(self, image)
        image_shape = (1, *tensor.shape)[-3:]  # An (H, W) tensor gets a channel axis.
        batch = tensor.detach().reshape(-1, *image_shape).clone(memory_format=torch.contiguous_format)
        if not self._any_device:
            batch = batch.cpu()
        images = Images(to_values(batch))
        is_pil = isinstance(image, Image.Image)
        images.is_pil = is_pil and images.dtype == torch.uint8
        if is_pil and self._needs_tensor:
            images.convert(torch.get_default_dtype(), images.is_pil)
        self._output(images.field)  # raises for images that the transform cannot take

        if seeds is None:
            seeds = rng.new_seeds(len(images) if self._random else 0)
        uniform = functools.partial(rng.uniform, seeds, 0)
        if self._has_random_size and np.ptp(self._random_sizes(uniform, images.field), axis=0).any():
            raise ValueError(f"{self} gives each image a size of its own, so it cannot be called on a batch.")
        self._apply(images, uniform)

        if is_pil and not self._any_device and not self._needs_tensor:
            pixels = images.values[0]
            if len(pixels) == 1:
                return Image.fromarray(pixels[0])
            return Image.fromarray(pixels.transpose(1, 2, 0))
        result = as_tensor(images.values).to(tensor.device)
        image_dims = min(3, tensor.ndim)
        return result.reshape(*tensor.shape[:-3], *result.shape[-image_dims:])

    def forward(self, image: Any) -> Any:
        """Apply the transform. This is the same as calling it.

        Args:
            image: A PIL image, a ``(C, H, W)`` tensor, or a batch of such tensors. It is not modified. Each image of a
                batch gets its own random parameters.

        Returns:
            A tensor on the device of ``image``. A PIL image gives a PIL image, unless the transform converts it to a
            tensor.
        """
        return self._call(image, None)

    def __call__(self, image: Any) -> Any:
        return self.forward(image)

    def __repr__(self) -> str:
        """Return the call that would make this transform, without the arguments that have their defaults."""
        arguments = []
        for parameter in fields(self):  # type: ignore[arg-type]
            text = _in_words(getattr(self, parameter.name))
            if parameter.default is MISSING:
                arguments.append(text)
            elif text != _in_words(parameter.default):
                arguments.append(f"{parameter.name}={text}")
        return f"{type(self).__name__}({', '.join(arguments)})"


class Geometric(Transform):
    """A transform that moves pixels. It only chooses a ``Geometry``, which is applied to the images and the masks."""

    def _blends(self) -> bool:
        return False

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        """Return the geometries to apply to such images, in order."""
        raise NotImplementedError

    def _apply(self, images: Images, uniform: Uniform) -> None:
        for geometry in self._geometry(uniform, images.field):
            geometry.apply(images)


def size_of(images: Field) -> tuple[int, int]:
    """Return the height and the width of images whose size is known."""
    height, width = images.shape[-2:]
    assert height is not None and width is not None
    return height, width


def _in_words(value: Any) -> str:
    """Format an argument as a user would write it, from the form that ``parameters`` has normalized it to."""
    if isinstance(value, dict) and not any(value["mask"]):
        value = value["image"]
    if isinstance(value, tuple):
        if len(value) == 1:
            return _in_words(value[0])
        return f"({', '.join(map(_in_words, value))})"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, str):
        return repr(str(value))  # A member of a StrEnum is shown as its text.
    return repr(value)


def _as_tensor(transform: Transform, image: Any) -> torch.Tensor:
    """Return the input of a direct call as a plain tensor, or raise TypeError."""
    is_array = isinstance(image, np.ndarray) and image.ndim in (2, 3)
    if (is_array and transform._takes_arrays) or (isinstance(image, Image.Image) and image.mode in _PIL_MODES):
        return torch.from_numpy(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy())
    if isinstance(image, torch.Tensor) and image.ndim >= 2:
        return image.as_subclass(torch.Tensor)
    if isinstance(image, Image.Image):
        received = f"mode {image.mode}"
    else:
        received = f"{type(image).__name__} {np.shape(image)}"
    name = type(transform).__name__
    raise TypeError(f"{name} takes a (C, H, W) tensor, or a gray or RGB PIL image, not {received}.")


def check_color(name: str, color: tuple[float, ...], field: Field) -> None:
    """Raise unless ``color`` has one value, or one for each channel, and the images' dtype can hold its values."""
    if len(color) != 1 and field.shape[0] not in (None, len(color)):
        raise ValueError(f"{name} has {len(color)} values, but the {field.name} is {field}.")
    dtype = numpy_dtype(field.dtype)
    if dtype.kind not in "biu" or field.dtype in HALF_DTYPES:
        return
    if dtype.kind == "b":
        low = 0
        high = 1
    else:
        low = np.iinfo(dtype).min
        high = np.iinfo(dtype).max
    if not all(low <= value <= high and value.is_integer() for value in color):
        message = f"{name} is {_in_words(color)}, but the {field.name} is {dtype} at this transform."
        if field.name == IMAGE:
            message += " For values on the scale of floats, put ToTensor() before it."
        raise ValueError(message)


@brief_kernel
def scale_to_ranges(limits: np.ndarray, uniform: np.ndarray) -> None:
    """Scale column k of ``uniform`` from [0, 1) to the range ``limits[k]``, in place. Extra columns are unchanged."""
    for image in range(len(uniform)):
        for column in range(len(limits)):
            low = limits[column, 0]
            high = limits[column, 1]
            uniform[image, column] = low + (high - low) * uniform[image, column]


def box_limits(scale: Sequence[float], ratio: Sequence[float]) -> np.ndarray:
    """Return the ranges of a box's area and aspect ratio, as the ``limits`` of ``kernels.cropping.try_boxes``."""
    return np.array([*scale, *map(math.log, ratio)])
