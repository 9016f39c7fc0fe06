"""The forms in which a custom dataset gives decoded images, and how each becomes a batch's values."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...base.errors import Undecodable
from ...base.tensors import as_tensor
from ...table.column import objects
from ...table.field import ANYTHING, IMAGE, Field
from ...table.layout import Layout
from ...transforms.engine.custom_code import describe_value
from ...transforms.engine.step import Batch
from ...transforms.ops.images import PIL_MODES
from .layout import is_encoded, misfit

CHANNELS = {mode: channels for channels, mode in PIL_MODES.items()}
_SHAPE = operator.attrgetter("shape")


def kind_of(value: Any) -> str:
    """In words. All images of a dataset must be of one kind."""
    if isinstance(value, np.ndarray | torch.Tensor):
        dtype = str(value.dtype).removeprefix("torch.")
        return f"{'an array' if isinstance(value, np.ndarray) else 'a tensor'} of {dtype}"
    if isinstance(value, Image.Image):
        return "a PIL image"
    return "a path or a file's bytes" if is_encoded(value) else describe_value(value)


def size_of(image: Any) -> tuple[int, ...]:
    """The height and the width of a decoded image or mask."""
    if isinstance(image, Image.Image):
        return image.height, image.width
    return tuple(image.shape[:2] if isinstance(image, np.ndarray) else image.shape[-2:])


def bytes_of(value: Any) -> int:
    """Of a decoded image, and 0 for any other value."""
    if isinstance(value, Image.Image):
        return 4 * value.height * value.width
    return int(value.nbytes) if isinstance(value, np.ndarray | torch.Tensor) else 0


def check_kinds(values: Sequence[Any], indices: Sequence[int], kind: str, role: str) -> None:
    one_of_each = {(type(value), getattr(value, "dtype", None)): value for value in values}
    if all(kind_of(value) == kind for value in one_of_each.values()):
        return
    for index, value in zip(indices, values, strict=True):
        if kind_of(value) != kind:
            problem = f"its {role} is {kind_of(value)}, but that of sample 0 is {kind}."
            raise misfit(index, f"{problem} Return the same kind for every sample, and pass any change as transform=.")


def loaded(image: Image.Image, index: int) -> Image.Image:
    """``Image.open`` leaves the decoding for later."""
    try:
        image.load()
    except (OSError, SyntaxError) as error:
        raise misfit(index, f"its image cannot be decoded ({error}).", Undecodable) from None
    return image


class Form(ABC):
    """How a dataset's images come, and what the transforms are planned for."""

    field: Field
    size: int  # the bytes of a typical image

    @abstractmethod
    def values(self, images: Sequence[Any], indices: Sequence[int], batch: Batch) -> Any:
        """The batch's values for these images, which are all of the dataset's kind."""


@dataclass(frozen=True)
class AsGiven(Form):
    """The transforms get the very objects. Built-in ones still stack whichever of those they can."""

    size: int
    mode: str | None = None  # to which PIL images are converted
    as_tensors: bool = False  # whether arrays become (C, H, W) tensors

    field = Field(IMAGE, None, kind=ANYTHING, is_pil=None)

    def values(self, images: Sequence[Any], indices: Sequence[int], batch: Batch) -> list[Any]:
        if isinstance(images[0], Image.Image):
            images = list(map(loaded, images, indices))
        if self.mode and isinstance(images[0], Image.Image):
            return [image.convert(self.mode) for image in images]
        if self.mode:
            return [np.array(_as_pil(image).convert(self.mode)) for image in images]
        if self.as_tensors:
            return [as_tensor(np.atleast_3d(image).transpose(2, 0, 1).copy()) for image in images]
        return list(images)


def _as_pil(image: np.ndarray) -> Image.Image:
    return Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)


@dataclass(frozen=True, slots=True)
class DecodedImage:
    """A decoded image that offers what a ``EncodedImage`` does, so that it is resized without a copy in between."""

    source: Any  # a PIL image, or an (H, W, C) array
    shape: tuple[int, int, int]  # (C, H, W)

    is_small_png = False

    @property
    def size(self) -> int:
        channels, height, width = self.shape
        return channels * height * width

    def pixels(self) -> np.ndarray:
        channels, height, width = self.shape
        source = np.frombuffer(self.source.tobytes(), np.uint8) if isinstance(self.source, Image.Image) else self.source
        return np.ascontiguousarray(source).reshape(height, width, channels)

    def with_pixels(self, function: Any) -> Any:
        return function(self.pixels())

    def info(self) -> dict[Any, Any]:
        return dict(getattr(self.source, "info", {}))

    def decoded(self) -> "DecodedImage":
        return DecodedImage(self.pixels(), self.shape)

    def image(self) -> np.ndarray:
        return self.pixels().transpose(2, 0, 1).copy()


@dataclass(frozen=True)
class Pixels(Form):
    """PIL images, or 8-bit arrays that stand for those, with one number of channels."""

    size: int
    channels: int
    converts: bool  # whether images with other channels are converted, as mode= asks
    is_large: bool  # If so, each comes as a ``DecodedImage``.

    @property
    def field(self) -> Field:  # type: ignore[override]
        return Field(IMAGE, torch.uint8, (self.channels, None, None))

    def _fitted(self, image: Any, index: int) -> Any:
        mode = PIL_MODES[self.channels]
        if isinstance(image, Image.Image):
            found = loaded(image, index).mode
        elif image.ndim in (2, 3) and image.size:
            found = PIL_MODES.get(np.atleast_3d(image).shape[2], "")
        else:
            found = ""
        if found == mode:
            return image
        if found and self.converts:
            return image.convert(mode) if isinstance(image, Image.Image) else np.asarray(_as_pil(image).convert(mode))
        remedy = f'Pass mode="{mode}" to convert all images.' if found else "Return arrays of (H, W) or (H, W, C)."
        raise misfit(index, f"its image is {describe_value(image)}, but that of sample 0 is {mode}. {remedy}")

    def values(self, images: Sequence[Any], indices: Sequence[int], batch: Batch) -> np.ndarray:
        is_pil = isinstance(images[0], Image.Image)
        # Arrays of one shape all fit if the first does.
        if is_pil or len(set(map(_SHAPE, images))) > 1 or self._fitted(images[0], indices[0]) is not images[0]:
            images = list(map(self._fitted, images, indices))
        sizes = {image.size[::-1] for image in images} if is_pil else {shape[:2] for shape in set(map(_SHAPE, images))}
        if self.is_large or len(sizes) > 1:
            pictures = [DecodedImage(image, (self.channels, *size_of(image))) for image in images]  # type: ignore[arg-type]
            return objects(pictures if self.is_large else [picture.image() for picture in pictures])
        height, width = sizes.pop()
        layout = Layout(self.channels, height, width, channels_last=True)
        rows = np.frombuffer(bytearray().join([image.tobytes() for image in images]), np.uint8)
        out = batch.memory.empty((len(images), *layout.shape), rows.dtype)
        layout.arrange(rows.reshape(len(images), -1), out)
        return out


def form_of_decoded(image: Any, mode: str | None, takes_objects: bool, takes_arrays: bool, large: int) -> Form:
    """For a dataset whose first image is this one.

    ``takes_objects`` says that the first transform is custom code, and ``takes_arrays`` that it is for arrays.
    """
    is_array = isinstance(image, np.ndarray)
    if is_array and not takes_objects and image.ndim == 3 and image.shape[0] in PIL_MODES and image.shape[2] > 4:
        problem = f"its image is an array of shape {image.shape}, but an array has its channels last."
        raise misfit(0, f"{problem} For (C, H, W), return a tensor: torch.from_numpy(image).")
    if is_array and image.dtype == np.uint8:
        channels = np.atleast_3d(image).shape[2]
    else:
        channels = CHANNELS.get(image.mode, 0) if isinstance(image, Image.Image) else 0
    if mode and channels not in PIL_MODES and not isinstance(image, Image.Image):
        raise ValueError(f"mode= is for 8-bit images, but sample 0 has {describe_value(image)}.")
    channels = CHANNELS[mode] if mode else channels
    if takes_objects or channels not in PIL_MODES:
        return AsGiven(bytes_of(image), mode, is_array and not takes_objects and not takes_arrays)
    height, width = size_of(image)
    size = channels * height * width
    return Pixels(size, channels, mode is not None, size >= large)
