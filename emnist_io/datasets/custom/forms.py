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
    """Describe the type of an image or mask in words. All images of a dataset must be of one kind."""
    if isinstance(value, np.ndarray | torch.Tensor):
        noun = "an array" if isinstance(value, np.ndarray) else "a tensor"
        dtype = str(value.dtype).removeprefix("torch.")
        return f"{noun} of {dtype}"
    if isinstance(value, Image.Image):
        return "a PIL image"
    if is_encoded(value):
        return "a path or a file's bytes"
    return describe_value(value)


def size_of(image: Any) -> tuple[int, ...]:
    """Return the height and the width of a decoded image or mask."""
    if isinstance(image, Image.Image):
        return image.height, image.width
    if isinstance(image, np.ndarray):
        return tuple(image.shape[:2])
    return tuple(image.shape[-2:])


def bytes_of(value: Any) -> int:
    """Return the memory that a decoded image takes, and 0 for any other value."""
    if isinstance(value, Image.Image):
        return 4 * value.height * value.width
    if isinstance(value, np.ndarray | torch.Tensor):
        return int(value.nbytes)
    return 0


def check_kinds(values: Sequence[Any], indices: Sequence[int], kind: str, role: str) -> None:
    """Raise unless all of a batch's images or masks are of the first sample's ``kind``."""
    one_of_each = {(type(value), getattr(value, "dtype", None)): value for value in values}
    if all(kind_of(value) == kind for value in one_of_each.values()):
        return
    for index, value in zip(indices, values, strict=True):
        if kind_of(value) != kind:
            problem = f"its {role} is {kind_of(value)}, but that of sample 0 is {kind}."
            raise misfit(index, f"{problem} Return the same kind for every sample, and pass any change as transform=.")


def loaded(image: Image.Image, index: int) -> Image.Image:
    """Decode a PIL image now, which ``Image.open`` leaves for later. An error names the sample."""
    try:
        image.load()
    except (OSError, SyntaxError) as error:
        raise misfit(index, f"its image cannot be decoded ({error}).", Undecodable) from None
    return image


class Form(ABC):
    """The form in which a dataset returns its images, and which the transforms are planned for."""

    field: Field
    size: int  # the bytes of a typical image

    @abstractmethod
    def values(self, images: Sequence[Any], indices: Sequence[int], batch: Batch) -> Any:
        """Convert these images, which are all of the dataset's kind, to the batch's values."""


@dataclass(frozen=True)
class AsGiven(Form):
    """Images that the transforms get as the dataset returned them. Built-in transforms still stack those they can."""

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
    if image.shape[2:] == (1,):
        image = image[..., 0]
    return Image.fromarray(image)


@dataclass(frozen=True, slots=True)
class DecodedImage:
    """A decoded image with the interface of ``EncodedImage``, so that it is resized without a copy in between."""

    source: Any  # a PIL image, or an (H, W, C) array
    shape: tuple[int, int, int]  # (C, H, W)

    is_small_png = False

    @property
    def size(self) -> int:
        channels, height, width = self.shape
        return channels * height * width

    def pixels(self) -> np.ndarray:
        channels, height, width = self.shape
        source = self.source
        if isinstance(source, Image.Image):
            source = np.frombuffer(source.tobytes(), np.uint8)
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
    is_large: bool  # whether each comes as a ``DecodedImage``

    @property
    def field(self) -> Field:  # type: ignore[override]
        return Field(IMAGE, torch.uint8, (self.channels, None, None))

    def _fitted(self, image: Any, index: int) -> Any:
        """Return the image with the dataset's channels. It is converted if ``mode=`` allows, and else refused."""
        mode = PIL_MODES[self.channels]
        if isinstance(image, Image.Image):
            image_mode = loaded(image, index).mode
        elif image.ndim in (2, 3) and image.size:
            image_mode = PIL_MODES.get(np.atleast_3d(image).shape[2], "")
        else:
            image_mode = ""
        if image_mode == mode:
            return image
        if image_mode and self.converts:
            if isinstance(image, Image.Image):
                return image.convert(mode)
            return np.asarray(_as_pil(image).convert(mode))
        if image_mode:
            remedy = f'Pass mode="{mode}" to convert all images.'
        else:
            remedy = "Return arrays of (H, W) or (H, W, C)."
        raise misfit(index, f"its image is {describe_value(image)}, but that of sample 0 is {mode}. {remedy}")

    def values(self, images: Sequence[Any], indices: Sequence[int], batch: Batch) -> np.ndarray:
        is_pil = isinstance(images[0], Image.Image)
        # Arrays of one shape all fit if the first does.
        if is_pil or len(set(map(_SHAPE, images))) > 1 or self._fitted(images[0], indices[0]) is not images[0]:
            images = list(map(self._fitted, images, indices))
        if is_pil:
            sizes = {image.size[::-1] for image in images}
        else:
            sizes = {shape[:2] for shape in set(map(_SHAPE, images))}
        if self.is_large or len(sizes) > 1:
            decoded = [DecodedImage(image, (self.channels, *size_of(image))) for image in images]  # type: ignore[arg-type]
            if self.is_large:
                return objects(decoded)
            return objects([image.image() for image in decoded])
        height, width = sizes.pop()
        layout = Layout(self.channels, height, width, channels_last=True)
        rows = np.frombuffer(bytearray().join([image.tobytes() for image in images]), np.uint8)
        out = batch.memory.empty((len(images), *layout.shape), rows.dtype)
        layout.arrange(rows.reshape(len(images), -1), out)
        return out


def _channels_of(image: Any) -> int:
    """Return the channels of an 8-bit array, or of a PIL image whose mode is in ``CHANNELS``. Otherwise return 0."""
    if isinstance(image, np.ndarray) and image.dtype == np.uint8:
        return int(np.atleast_3d(image).shape[2])
    if isinstance(image, Image.Image):
        return CHANNELS.get(image.mode, 0)
    return 0


def form_of_decoded(image: Any, mode: str | None, takes_objects: bool, takes_arrays: bool, large: int) -> Form:
    """Return the form of a dataset whose first image is this decoded one.

    ``takes_objects`` says that the first transform is custom code, and ``takes_arrays`` that it is for arrays.
    """
    is_array = isinstance(image, np.ndarray)
    if is_array and not takes_objects and image.ndim == 3 and image.shape[0] in PIL_MODES and image.shape[2] > 4:
        problem = f"its image is an array of shape {image.shape}, but an array has its channels last."
        raise misfit(0, f"{problem} For (C, H, W), return a tensor: torch.from_numpy(image).")
    channels = _channels_of(image)
    if mode:
        if channels not in PIL_MODES and not isinstance(image, Image.Image):
            raise ValueError(f"mode= is for 8-bit images, but sample 0 has {describe_value(image)}.")
        channels = CHANNELS[mode]
    if takes_objects or channels not in PIL_MODES:
        as_tensors = is_array and not takes_objects and not takes_arrays
        return AsGiven(bytes_of(image), mode, as_tensors)
    height, width = size_of(image)
    size = channels * height * width
    return Pixels(size, channels, mode is not None, size >= large)
