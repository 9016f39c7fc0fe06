"""``transforms=``: a custom function of the whole sample."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..base import timing
from ..base.tensors import as_tensor
from ..table.field import IMAGE, MASK, SIZE
from ..transforms.adapters.libraries import is_v2, name_of, tv_tensors
from ..transforms.engine.casting import without_pil
from ..transforms.engine.custom_code import add_note, images_with_metadata
from ..transforms.engine.padding import NoteSize, size_of
from ..transforms.engine.step import Batch, Fields, Line, Step
from .collate import with_listed
from .packing import Packer, pack, places_in


def _has_pil(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return any(map(_has_pil, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Image.Image)


def _as_stored(plane: Image.Image) -> torch.Tensor:
    """Convert a PIL image that holds another field, such as a mask, to a tensor. No scaling or palette is applied."""
    pixels = np.asarray(plane)
    if pixels.ndim == 3:
        pixels = pixels.transpose(2, 0, 1)
    return torch.tensor(pixels, device="cpu")


@dataclass(frozen=True)
class WholeSample(Step):
    """The step that calls ``function`` on each sample. What it returns takes the place of the ``result`` field."""

    function: Callable[..., Any]
    packer: Packer  # of the samples that it is given
    dtype: torch.dtype  # of the dataset's images

    runs_custom_code = True
    custom_parts = 1

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.packer.names)

    @property
    def result(self) -> str:
        return IMAGE if IMAGE in self.names else self.names[0]

    def output(self, fields: Fields) -> Fields:
        return fields | {self.result: fields[self.result].unknown()}

    def describe(self, name: str) -> list[Line]:
        return [Line(name_of(self.function), "because transforms= is given each whole sample")]

    def _arguments(self, batch: Batch, name: str) -> list[Any]:
        if name == IMAGE:
            return images_with_metadata(batch)
        values = self.packer.of_each_sample(batch, name)
        if name == MASK and is_v2(self.function):  # v2 would pass over a plain tensor.
            return [tv_tensors().Mask(mask) for mask in values]
        return values

    def __call__(self, batch: Batch) -> Batch:
        with timing.stage("transform"):
            if SIZE in self.names:
                NoteSize()(batch)
            values = {name: self._arguments(batch, name) for name in self.names}
            is_tuple = isinstance(self.packer.packing, tuple)
            results = []
            for position, sample in enumerate(pack(self.packer.packing, values, tuple)):
                try:
                    result = self.function(*sample) if is_tuple else self.function(sample)
                except Exception as error:
                    code = f"transforms={name_of(self.function)}"
                    add_note(error, code, batch, position, values[self.result][position])
                    raise
                results.append(self._finished(result, sample))
        batch.values[self.result] = results
        return batch

    def _finished(self, result: Any, sample: Any) -> Any:
        """Convert any PIL images in a result to tensors. If it is laid out like the sample, it has the same fields."""
        if isinstance(sample, dict):
            is_alike = type(result) is dict and result.keys() >= sample.keys()
        else:
            is_alike = type(sample) is tuple and type(result) in (tuple, list) and len(result) == len(sample)
        # The other fields that may come back as PIL images, such as masks.
        planes = [name for name, field in self.packer.fields.items() if name != IMAGE and len(field.shape) > 1]
        if not is_alike:
            if planes and _has_pil(result):
                raise TypeError(
                    f"transforms={name_of(self.function)} returned a PIL image, which could be the image or "
                    f"{planes[0]!r}. Return tensors, or keep each field in the place that it was given in."
                )
            return without_pil(result, self.dtype)

        values: Any = dict(result) if isinstance(result, dict) else list(result)
        places = {}
        for place, name in places_in(self.packer.packing).items():
            places[name] = place
            if name in planes and isinstance(values[place], Image.Image):
                values[place] = _as_stored(values[place])
        if SIZE in places:  # The function may have resized the image.
            values[places[SIZE]] = as_tensor(size_of(values[places[IMAGE]]))
        values = without_pil(type(result)(values), self.dtype)
        if self.packer.listed:
            return with_listed(values, self.packer.listed)
        return values
