"""What every step has in common."""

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
from .images import HALVES, Images, to_values

Uniform = Callable[[int], np.ndarray]  # Given n, returns an array (images, n) of random numbers in [0, 1).

_PIL_MODES = ("L", "LA", "RGB", "RGBA", "I;16", "I", "F")  # those that Pillow infers again from the array


class Transform:
    """A transform that we can run on whole batches. Its arguments are the fields of a dataclass.

    Called by itself, it takes a PIL image, a (C, H, W) tensor or a batch of those, in which each image gets its own
    draws. Inside a dataset, a ``BatchedTransform`` runs it.
    """

    _random: ClassVar[bool] = False  # draws random numbers
    _any_device: ClassVar[bool] = False  # also works on tensors of any dtype, on any device
    _takes_arrays: ClassVar[bool] = False  # of the shape (H, W, C), when it is called by itself
    _needs_tensor: ClassVar[bool] = False  # torchvision's takes no PIL image, so one implies a ToTensor
    _is_v1 = False  # stands for an object of torchvision's v1, whose results differ from v2's in a few details

    def _output(self, field: Field) -> Field:
        """What the step makes of images like ``field``. A side is None if it varies.

        Raises ValueError if the step cannot take such images.
        """
        return field

    def _apply(self, images: Images, uniform: Uniform) -> None:
        """Does the step's work, by changing ``images``. ``_output`` has accepted them."""
        raise NotImplementedError

    def _blends(self) -> bool:
        """Whether the step computes new values. If not, each pixel of the result is a pixel of the input or a fill."""
        return True

    @property
    def _sets_size(self) -> bool:
        """Whether the result's size is the step's choice, and need not be the input's."""
        return hasattr(self, "size") or self._draws_size

    @property
    def _draws_size(self) -> bool:
        """Whether images of one size get several. ``_apply`` then takes only images that ``_drawn_sizes`` gives one."""
        return False

    def _drawn_sizes(self, uniform: Uniform, images: Field) -> np.ndarray:
        """Each image's new height and width."""
        raise NotImplementedError

    def _call(self, image: Any, seeds: np.ndarray | None) -> Any:
        """``forward``, with a seed for each image. Without seeds, they come from torch's global generator."""
        tensor = _as_tensor(self, image)
        batch = tensor.detach().reshape(-1, *(1, *tensor.shape)[-3:]).clone(memory_format=torch.contiguous_format)
        images = Images(to_values(batch if self._any_device else batch.cpu()))
        is_pil = isinstance(image, Image.Image)
        images.is_pil = is_pil and images.dtype == torch.uint8
        if is_pil and self._needs_tensor:
            images.convert(torch.get_default_dtype(), images.is_pil)
        self._output(images.field)
        own_seeds = rng.new_seeds(len(images) * self._random) if seeds is None else seeds
        uniform = functools.partial(rng.uniform, own_seeds, 0)
        if self._draws_size and np.ptp(self._drawn_sizes(uniform, images.field), axis=0).any():
            raise ValueError(f"{self} gives each image a size of its own, so it cannot be called on a batch.")
        self._apply(images, uniform)
        if is_pil and not self._any_device and not self._needs_tensor:
            pixels = images.values[0]
            return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
        result = as_tensor(images.values).to(tensor.device)
        return result.reshape(*tensor.shape[:-3], *result.shape[-min(3, tensor.ndim) :])

    def forward(self, image: Any) -> Any:
        """Runs the step, as calling the step does.

        Args:
            image: A PIL image, a ``(C, H, W)`` tensor, or a batch of such tensors. It is not changed. Each image of a
                batch gets its own random draws.

        Returns:
            A tensor on the device of ``image``. A PIL image gives a PIL image, unless the step converts it to a tensor.
        """
        return self._call(image, None)

    def __call__(self, image: Any) -> Any:
        return self.forward(image)

    def __repr__(self) -> str:
        """The call that would make this step, without the arguments that have their defaults."""
        given = {each.name: (getattr(self, each.name), each.default) for each in fields(self)}  # type: ignore[arg-type]
        words = {name: _in_words(value) for name, (value, _) in given.items()}
        shown = [
            words[name] if default is MISSING else f"{name}={words[name]}"
            for name, (_, default) in given.items()
            if words[name] != _in_words(default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


class Geometric(Transform):
    """A transform that moves pixels. It only draws the geometry, which is then applied to the images and the masks."""

    def _blends(self) -> bool:
        return False

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        """What is to be done to such images, in order."""
        raise NotImplementedError

    def _apply(self, images: Images, uniform: Uniform) -> None:
        for geometry in self._geometry(uniform, images.field):
            geometry.apply(images)


def size_of(images: Field) -> tuple[int, int]:
    """The height and the width, for images that are at hand."""
    height, width = images.shape[-2:]
    assert height is not None and width is not None
    return height, width


def _in_words(value: Any) -> str:
    """An argument as a user would write it, from the form that ``parameters`` has brought it into."""
    if isinstance(value, dict) and not any(value["mask"]):
        value = value["image"]
    if isinstance(value, tuple):
        return _in_words(value[0]) if len(value) == 1 else f"({', '.join(map(_in_words, value))})"
    return f"{value:g}" if isinstance(value, float) else repr(str(value) if isinstance(value, str) else value)


def _as_tensor(step: Transform, image: Any) -> torch.Tensor:
    is_array = isinstance(image, np.ndarray) and image.ndim in (2, 3)
    if (is_array and step._takes_arrays) or (isinstance(image, Image.Image) and image.mode in _PIL_MODES):
        return torch.from_numpy(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy())
    if isinstance(image, torch.Tensor) and image.ndim >= 2:
        return image.as_subclass(torch.Tensor)
    found = f"mode {image.mode}" if isinstance(image, Image.Image) else f"{type(image).__name__} {np.shape(image)}"
    raise TypeError(f"{type(step).__name__} takes a (C, H, W) tensor, or a gray or RGB PIL image, not {found}.")


def check_color(name: str, color: tuple[float, ...], field: Field) -> None:
    """Raises unless ``color`` has one value, or one for each channel, and the images' dtype can hold its values."""
    if len(color) != 1 and field.shape[0] not in (None, len(color)):
        raise ValueError(f"{name} has {len(color)} values, but the {field.name} is {field}.")
    if (dtype := numpy_dtype(field.dtype)).kind in "biu" and field.dtype not in HALVES:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not all(low <= value <= high and value.is_integer() for value in color):
            advice = " For values on the scale of floats, put ToTensor() before it." if field.name == IMAGE else ""
            raise ValueError(f"{name} is {_in_words(color)}, but the {field.name} is {dtype} at this step.{advice}")


@brief_kernel
def spread_over(limits: np.ndarray, uniform: np.ndarray) -> None:
    """Stretches each image's draw k from [0, 1) to the range ``limits[k]``, in place. Any further draws are left."""
    for image in range(len(uniform)):
        for draw in range(len(limits)):
            uniform[image, draw] = limits[draw, 0] + (limits[draw, 1] - limits[draw, 0]) * uniform[image, draw]


def box_limits(scale: Sequence[float], ratio: Sequence[float]) -> np.ndarray:
    """The ranges of a box's area and ratio, as ``kernels.picking.try_boxes`` takes them for ``limits``."""
    return np.array([*scale, *map(math.log, ratio)])
