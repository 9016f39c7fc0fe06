"""What every step has in common, and the two steps that hold others."""

import math
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image

from ..base import draws
from ..base.compiling import brief_kernel
from ..table.field import Field, numpy_dtype
from . import parameters
from .images import Images, from_picture, to_picture, to_values

Uniform = Callable[[int], np.ndarray]  # Given n, returns an array (images, n) of random numbers in [0, 1).

_HALVES = (torch.float16, torch.bfloat16)  # which Numba cannot compute in


class Transform:
    """One step. Its arguments are the fields of a dataclass, and it keeps no other state.

    Called by itself, it takes a PIL image, a (C, H, W) tensor or a batch of those, in which each image gets its own
    draws. Inside a dataset, ``planning`` puts it on the data path instead.
    """

    _random: ClassVar[bool] = False  # draws random numbers
    _geometric: ClassVar[bool] = False  # moves pixels, so that a mask must follow
    _any_device: ClassVar[bool] = False  # also works on tensors of any dtype, on any device
    _ends_pictures: ClassVar[bool] = False  # takes a PIL image, and gives a tensor

    def _output(self, field: Field) -> Field:
        """The dtype and shape that the step gives to images like ``field``. A side is None if it varies.

        Raises ValueError if the step cannot take such images.
        """
        return field

    def _apply(self, images: Images, uniform: Uniform) -> None:
        """Does the step's work, by changing ``images``. ``_output`` has accepted them."""
        raise NotImplementedError

    def _colours(self) -> tuple[float, ...]:
        """The values that the step writes into an image as they were given, such as a fill."""
        return ()

    def _blends(self) -> bool:
        """Whether the step computes new values. If not, each pixel of the result is a pixel of the input or a fill."""
        return True

    def _run(self, images: Images, uniform: Uniform) -> None:
        """Calls ``_apply``. Half-precision images are widened to float32 meanwhile, if the step needs a kernel."""
        if (dtype := images.field.dtype) in _HALVES and not self._any_device:
            images.values = torch.as_tensor(images.values).float().numpy()
            self._apply(images, uniform)
            images.values = to_values(torch.as_tensor(images.values).to(dtype))
        else:
            self._apply(images, uniform)

    def forward(self, image: Any) -> Any:
        """Runs the step, as calling the step does.

        Args:
            image: A PIL image, a ``(C, H, W)`` tensor, or a batch of such tensors. It is not changed. Each image of a
                batch gets its own random draws.

        Returns:
            A tensor on the device of ``image``. A PIL image gives a PIL image, unless the step converts it to a tensor.
        """
        tensor, is_picture = _as_tensor(self, image), isinstance(image, Image.Image)
        batch = tensor.detach().reshape(-1, *(1, *tensor.shape)[-3:]).clone(memory_format=torch.contiguous_format)
        images = Images(to_values(batch if self._any_device else batch.cpu()))
        images.is_picture = is_picture
        self._output(images.field)
        seeds = draws.take(len(images)) if self._random else np.empty(0, np.uint64)
        self._run(images, lambda count: draws.uniform(seeds, 0, count))
        if is_picture and not (self._ends_pictures or images.field.dtype != tensor.dtype):
            return to_picture(images.values[0])
        result = torch.as_tensor(images.values).to(tensor.device)
        return result.reshape(*tensor.shape[:-3], *result.shape[-min(3, tensor.ndim) :])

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


def _in_words(value: Any) -> str:
    """An argument as a user would write it, from the form that ``parameters`` has brought it into."""
    if isinstance(value, dict) and not any(value["mask"]):
        value = value["image"]
    if isinstance(value, tuple):
        return _in_words(value[0]) if len(value) == 1 else f"({', '.join(map(_in_words, value))})"
    return f"{value:g}" if isinstance(value, float) else repr(str(value) if isinstance(value, str) else value)


def _as_tensor(step: Transform, image: Any) -> torch.Tensor:
    if isinstance(image, np.ndarray) and step._ends_pictures and image.ndim in (2, 3):
        return torch.from_numpy(np.atleast_3d(image).transpose(2, 0, 1).copy())
    if (array := from_picture(image)) is not None:
        return torch.from_numpy(array.copy())
    if isinstance(image, torch.Tensor) and image.ndim >= 2:
        return image.as_subclass(torch.Tensor)
    found = f"mode {image.mode}" if isinstance(image, Image.Image) else f"{type(image).__name__} {np.shape(image)}"
    raise TypeError(f"{type(step).__name__} takes a (C, H, W) tensor, or a grey or RGB PIL image, not {found}.")


def check_colour(name: str, colour: tuple[float, ...], field: Field) -> None:
    """Raises unless ``colour`` has one value, or one for each channel, and the images' dtype can hold its values."""
    if len(colour) != 1 and field.shape[0] not in (None, len(colour)):
        raise ValueError(f"{name} has {len(colour)} values, but the {field.name} is {field}.")
    if (dtype := numpy_dtype(field.dtype)).kind in "biu" and field.dtype not in _HALVES:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not all(low <= value <= high and value.is_integer() for value in colour):
            raise ValueError(f"{name} is {_in_words(colour)}, but the {field.name} is {dtype} at this step.")


@brief_kernel
def spread_over(limits: np.ndarray, uniform: np.ndarray) -> None:
    """Stretches each image's draw k from [0, 1) to the range ``limits[k]``, in place. Any further draws are left."""
    for image in range(len(uniform)):
        for draw in range(len(limits)):
            uniform[image, draw] = limits[draw, 0] + (limits[draw, 1] - limits[draw, 0]) * uniform[image, draw]


def box_limits(scale: Sequence[float], ratio: Sequence[float]) -> np.ndarray:
    """The ranges of a box's area and ratio, as ``picking_kernels.try_boxes`` takes them for ``limits``."""
    return np.array([*scale, *map(math.log, ratio)])


def sums_dtype(values: np.ndarray) -> np.dtype:
    """The dtype to compute in: float32 if that holds the values exactly, and otherwise float64."""
    return np.promote_types(values.dtype, np.float32)


def _steps(transforms: Any) -> list[Callable[[Any], Any]]:
    if not isinstance(transforms, Sequence | torch.nn.ModuleList) or not all(map(callable, transforms)):
        raise TypeError(f"transforms must be a list of steps or functions, not {transforms!r:.80}.")
    return list(transforms)


@dataclass
class Compose:
    """Runs several transforms, one after another.

    Args:
        transforms: A list of steps of ``emnist_io.transforms``, torchvision's transforms, or any functions of an image.
            In a dataset, the steps that are recognised run on whole batches, and the others run on one sample at a
            time.
    """

    transforms: Sequence[Callable[[Any], Any]]

    def __post_init__(self) -> None:
        self.transforms = _steps(self.transforms)

    def __call__(self, image: Any) -> Any:
        for transform in self.transforms:
            image = transform(image)
        return image


@dataclass(repr=False)
class RandomApply(Transform):
    """Runs a list of transforms on some of the images, chosen at random, and leaves the other images as they are.

    Args:
        transforms: A list of steps or functions, as for ``Compose``. An image goes through all of them or through none.
        p: The probability that an image goes through them.
    """

    transforms: Sequence[Callable[[Any], Any]]
    p: float = 0.5

    _random = True

    def __post_init__(self) -> None:
        self.transforms, self.p = _steps(self.transforms), parameters.probability(self.p)

    def forward(self, image: Any) -> Any:
        if isinstance(image, torch.Tensor) and image.ndim > 3:
            return torch.stack(draws.for_each(self.forward, image.unbind()))
        return Compose(self.transforms)(image) if draws.uniform(draws.take(1), 0, 1)[0, 0] < self.p else image
