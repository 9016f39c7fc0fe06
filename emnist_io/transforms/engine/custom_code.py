"""The steps that call custom code, one sample at a time.

Such code is as slow here as under torch's ``DataLoader``, and each PIL image costs a copy out of the batch too.
"""

import functools
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import get_worker_info

from ...base import timing
from ...base.errors import printable
from ...base.tensors import as_tensor
from ...table.field import IMAGE, LABEL, MASK
from ..adapters.libraries import is_albumentations, is_library_transform, name_of, takes_mask, tv_tensors
from ..ops.images import PIL_MODES, Images
from .stacking import samples_of
from .step import Batch, Fields, Line, Step

TAKING_ARRAYS = ("ToTensor", "ToImage", "ToPILImage")  # torchvision's transforms that take a NumPy array


def describe_value(value: Any) -> str:
    """Return a value's type and shape in words, for an error message."""
    if isinstance(value, Image.Image):
        return f"a PIL image of mode {value.mode}, {value.width} wide and {value.height} high"
    if isinstance(value, torch.Tensor | np.ndarray):
        kind = "tensor" if isinstance(value, torch.Tensor) else "NumPy array"
        return f"a {kind} of {str(value.dtype).removeprefix('torch.')} with the shape {tuple(value.shape)}"
    return f"a value of the type {type(value).__name__}"


def add_note(error: BaseException, code: str, batch: Batch, position: int, given: Any) -> None:
    """Add a note to the error that says which sample the custom code failed on, and what it was given."""
    sample = f"sample {batch.indices[position]}"
    if batch.name_of(position) != sample:
        sample += f" ({batch.name_of(position)})"
    note = f"{code} raised this on {sample}. It was given {describe_value(given)}."
    if isinstance(given, Image.Image):
        note += " If it was written for float tensors, put ToTensor() before it. For uint8 tensors, put PILToTensor()."
    elif isinstance(given, torch.Tensor) and not given.is_floating_point():
        note += " If it was written for float tensors, put ToDtype(torch.float32, scale=True) before it."
    error.add_note(printable(note))


def images_with_metadata(batch: Batch) -> list[Any]:
    """Return each sample's image for custom code. A PIL image has the ``info`` of its file, such as its EXIF tags."""
    images = samples_of(batch, IMAGE)
    if batch.table is None or batch.table.encoded_images is None:
        return images
    values = batch.values[IMAGE]
    sources = values if isinstance(values, list) else [values] * len(images)
    without_info = [
        position
        for position, (image, source) in enumerate(zip(images, sources, strict=True))
        if isinstance(image, Image.Image) and isinstance(source, Images) and source.info is None
    ]
    if without_info:
        rows = batch.table.rows_of(batch.indices[without_info])
        for position, encoded in zip(without_info, batch.table.encoded_images.take(rows), strict=True):
            images[position].info = encoded.info()
    return images


@dataclass(frozen=True)
class Call:
    """One transform that is called on the image alone. Any mask stays as it is."""

    function: Any

    def __call__(self, image: Any, mask: torch.Tensor | None) -> tuple[Any, Any]:
        return self.function(image), mask

    def start_batch(self, batch: Batch) -> None:
        """Prepare for the calls on one batch's samples."""


class _V2Call(Call):
    """A transform of torchvision's v2, which moves the mask too."""

    def __call__(self, image: Any, mask: torch.Tensor | None) -> tuple[Any, Any]:
        if mask is None:
            return self.function(image), None
        image, new_mask = self.function(image, tv_tensors().Mask(mask))
        if isinstance(new_mask, torch.Tensor):
            new_mask = new_mask.as_subclass(torch.Tensor)
        return image, new_mask


def _for_albumentations(value: Any) -> Any:
    """Return a tensor or a PIL image as an array with its channels last."""
    if isinstance(value, torch.Tensor):
        if value.ndim == 3:
            value = value.permute(1, 2, 0)
        return np.ascontiguousarray(value.numpy())
    if isinstance(value, Image.Image):
        return np.array(value)
    return value


@dataclass(frozen=True)
class _AlbumentationsCall(Call):
    """An Albumentations transform, which takes arrays by keyword.

    Unless one of the two flags is set, its result is converted to what torchvision's transforms expect.
    """

    is_last: bool = False  # Its image and mask are delivered as they are.
    keeps_array: bool = False  # The next transform gets its image as it is.

    def start_batch(self, batch: Batch) -> None:
        # A pipeline has generators of its own, which no global seed reaches, and which each worker would repeat.
        if batch.seeds is not None and (getattr(self.function, "seed", None) is None or get_worker_info()):
            seed = int(batch.seeds[0])
            self.function.set_random_state(np.random.default_rng(seed), random.Random(seed))

    def __call__(self, image: Any, mask: torch.Tensor | None) -> tuple[Any, Any]:
        masks = {} if mask is None else {MASK: _for_albumentations(mask)}
        result = self.function(image=_for_albumentations(image), **masks)
        if self.is_last:
            return result[IMAGE], result.get(MASK)
        if self.keeps_array:
            image = result[IMAGE]
        else:
            image = self._restored_image(result[IMAGE], image)
        if mask is None:
            return image, None
        return image, self._restored_mask(result[MASK])

    def _restored_image(self, result: Any, given: Any) -> Any:
        """Return bytes that were a PIL image as one again, and any other array as a (C, H, W) tensor."""
        if not isinstance(result, np.ndarray) or isinstance(given, np.ndarray):
            return result
        pixels = np.atleast_3d(result)
        if isinstance(given, Image.Image) and pixels.dtype == np.uint8 and pixels.shape[2] in PIL_MODES:
            if pixels.shape[2] == 1:
                pixels = pixels[..., 0]
            return Image.fromarray(pixels)
        return torch.from_numpy(pixels.transpose(2, 0, 1).copy())

    def _restored_mask(self, result: Any) -> torch.Tensor:
        if isinstance(result, torch.Tensor):  # ToTensorV2 has laid it out as it was told to.
            return result
        if result.ndim == 3:
            result = result.transpose(2, 0, 1)
        return torch.from_numpy(result.copy())


def call_of(function: Any) -> Call:
    """Wrap a transform in the ``Call`` for the library that it comes from."""
    if is_albumentations(function):
        return _AlbumentationsCall(function)
    if takes_mask(function):
        return _V2Call(function)
    return Call(function)


def _check_size(call: Call, image: Any, mask: torch.Tensor) -> None:
    """Raise if a transform that has not seen the mask has changed the image's size."""
    if isinstance(image, Image.Image):
        sizes: list[tuple[int, ...]] = [(image.height, image.width)]
    elif isinstance(image, torch.Tensor | np.ndarray) and image.ndim >= 2:
        sizes = [tuple(image.shape[-2:]), tuple(image.shape[:2])]  # channels first, or last
    else:
        return
    if tuple(mask.shape[-2:]) not in sizes:
        raise ValueError(
            f"{name_of(call.function)} made an image {sizes[0]}, but its mask is {tuple(mask.shape[-2:])}. "
            "It sees only the image. To change both, pass a function of the whole sample as transforms=."
        )


@dataclass(frozen=True)
class PerSampleCalls(Step):
    """Calls some transforms on each sample in turn, as ``Compose`` does."""

    calls: tuple[Call, ...]
    has_mask: bool
    lines: tuple[Line, ...] = ()  # one for each call

    runs_custom_code = True

    @property
    def names(self) -> tuple[str, ...]:
        return (IMAGE, MASK) if self.has_mask else (IMAGE,)

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return any(isinstance(call, _AlbumentationsCall) for call in self.calls)

    @functools.cached_property
    def custom_parts(self) -> int:  # type: ignore[override]
        return int(not all(is_library_transform(call.function) for call in self.calls))

    @property
    def _moves_mask(self) -> bool:
        return self.has_mask and any(type(call) is not Call for call in self.calls)

    @property
    def is_albumentations(self) -> bool:
        return all(isinstance(call, _AlbumentationsCall) for call in self.calls)

    @property
    def is_last(self) -> bool:
        """Whether it ends the pipeline with Albumentations. See ``as_last``."""
        last = self.calls[-1]
        return isinstance(last, _AlbumentationsCall) and last.is_last

    def as_last(self) -> "PerSampleCalls | None":
        """Return this step for the end of a pipeline, where Albumentations' result is delivered as it is.

        Returns None if the last call is not to Albumentations.
        """
        *earlier, last = self.calls
        if not isinstance(last, _AlbumentationsCall):
            return None
        return replace(self, calls=(*earlier, replace(last, is_last=True)))

    def before(self, following: Any) -> "PerSampleCalls":
        """Return this step for the place before the transform ``following``.

        Custom code, and a transform that takes arrays, get exactly what Albumentations returns.
        """
        *earlier, last = self.calls
        takes_arrays = name_of(following) in TAKING_ARRAYS or not (
            is_library_transform(following) or is_albumentations(following)
        )
        if not isinstance(last, _AlbumentationsCall) or not takes_arrays:
            return self
        return replace(self, calls=(*earlier, replace(last, keeps_array=True)))

    def then(self, other: "PerSampleCalls") -> "PerSampleCalls":
        """Return one step that makes these calls and then the other's."""
        return PerSampleCalls(self.calls + other.calls, self.has_mask, self.lines + other.lines)

    def output(self, fields: Fields) -> Fields:
        changed = self.names if self._moves_mask else (IMAGE,)
        return fields | {name: fields[name].unknown() for name in changed}

    def describe(self, name: str) -> list[Line]:
        calls = zip(self.calls, self.lines, strict=True)
        if name == IMAGE:
            return list(self.lines)
        return [Line(line.name, "with the image") for call, line in calls if type(call) is not Call]

    def __call__(self, batch: Batch) -> Batch:
        with timing.stage("transform"):
            if self.custom_parts and not self.is_albumentations:
                images = images_with_metadata(batch)
            else:
                images = samples_of(batch, IMAGE)
            if self.has_mask:
                masks = samples_of(batch, MASK)
            else:
                masks = [None] * len(images)
            for call in self.calls:
                call.start_batch(batch)
            for position in range(len(images)):
                images[position], masks[position] = self._call_on(batch, position, images[position], masks[position])
        batch.values[IMAGE] = images
        if self._moves_mask:
            batch.values[MASK] = masks
        return batch

    def _call_on(self, batch: Batch, position: int, image: Any, mask: Any) -> tuple[Any, Any]:
        for call in self.calls:
            try:
                image, mask = call(image, mask)
            except Exception as error:
                add_note(error, f"The transform {name_of(call.function)}", batch, position, image)
                raise
            if type(call) is Call and isinstance(mask, torch.Tensor):
                _check_size(call, image, mask)
        return image, mask


@dataclass(frozen=True)
class TargetTransform(Step):
    """Calls a ``target_transform`` on each label."""

    function: Callable[[Any], Any]

    runs_custom_code = True
    custom_parts = 1

    @property
    def names(self) -> tuple[str, ...]:
        return (LABEL,)

    def output(self, fields: Fields) -> Fields:
        return fields | {LABEL: fields[LABEL].unknown()}

    def describe(self, name: str) -> list[Line]:
        return [Line("target_transform", "which leaves the images in whole batches")]

    def __call__(self, batch: Batch) -> Batch:
        stored = batch.values[LABEL]
        if stored.ndim == 1 and stored.dtype in (np.int64, object):
            labels = stored.tolist()
        else:
            labels = as_tensor(stored).unbind()
        targets: list[Any] = []
        with timing.stage("transform"):
            try:
                targets.extend(self.function(label) for label in labels)
            except Exception as error:
                add_note(error, "target_transform", batch, len(targets), labels[len(targets)])
                raise
        if len(targets) > 1 and set(map(type, targets)) == {int}:
            # Collating integers one by one would take longer than reading the images does.
            batch.values[LABEL] = np.fromiter(targets, np.int64, len(targets))
        else:
            batch.values[LABEL] = targets
        return batch
