"""Where a custom dataset's sample has its image and its mask, and what its other values are called."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...base.errors import DataError, printable
from ...table.field import IMAGE, LABEL, MASK, field_name
from ...transforms.engine.custom_code import describe_value
from ..packing import Packing, packing_like

Place = Any  # a position in a tuple or a key of a dict. None is the sample itself.


def misfit(index: int, problem: str, kind: type[DataError] = DataError) -> DataError:
    """Return the error to raise for a sample that cannot be used."""
    return kind(printable(f"Sample {index}: {problem}"))


def is_encoded(value: Any) -> bool:
    """Return whether a value is a path, a file's bytes, or the dict of both that Hugging Face has for an image."""
    if type(value) is dict:
        return value.keys() == {"bytes", "path"}
    return isinstance(value, str | os.PathLike | bytes | bytearray | memoryview)


def is_image(value: Any) -> bool:
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.ndim in (2, 3)
    return isinstance(value, Image.Image) or is_encoded(value)


def _places_of(sample: Any) -> list[Place]:
    if is_encoded(sample) or not isinstance(sample, Mapping | tuple | list):
        return [None]
    if isinstance(sample, Mapping):
        return list(sample)
    return list(range(len(sample)))


def _value_at(sample: Any, place: Place) -> Any:
    return sample if place is None else sample[place]


def _in_words(places: Sequence[Place]) -> str:
    if places == [None]:
        return "one value"
    if places == list(range(len(places))):
        return f"{len(places)} values"
    return f"the keys {places}"


def _checked_place(sample: Any, place: Place, argument: str) -> Place:
    """Return the position or key that ``images=`` or ``masks=`` names. Raise if the sample has no image there."""
    places = _places_of(sample)
    if isinstance(sample, tuple | list) and isinstance(place, int) and place < 0:
        place += len(sample)
    if isinstance(sample, tuple) and place in getattr(sample, "_fields", ()):
        place = sample._fields.index(place)  # type: ignore[attr-defined]
    image_places = [candidate for candidate in places if is_image(_value_at(sample, candidate))]
    if place in image_places:
        return place

    if place in places:
        subject = "it" if place is None else f"its value at {place!r}"
        problem = f"{subject} is {describe_value(_value_at(sample, place))}, which is not an image."
    else:
        problem = f"it has {_in_words(places)}, and nothing at {place!r}."
    choices = [f"{argument}={candidate!r}" for candidate in image_places if candidate is not None]
    if choices:
        raise misfit(0, f"{problem} Pass {' or '.join(choices)}.")
    kinds = "a PIL image, an array (H, W) or (H, W, C), a tensor (C, H, W), a path or a file's bytes"
    raise misfit(0, f"{problem} Return {kinds}, and pass its position or key as {argument}=.")


@dataclass(frozen=True)
class Layout:
    """The places of a sample's fields, as the first sample has them."""

    places: dict[str, Place]  # by the field's name, in the sample's order
    packing: Packing

    @classmethod
    def of(cls, sample: Any, images: Place, masks: Place) -> "Layout":
        """Return the layout of a sample. By default the image is a tuple's first value, or a dict's "image"."""
        places = _places_of(sample)
        if images is None and places != [None]:
            images = IMAGE if isinstance(sample, Mapping) else 0
        roles = {_checked_place(sample, images, "images"): IMAGE}
        if masks is not None:
            masks = _checked_place(sample, masks, "masks")
            if masks in roles:
                raise ValueError(f"masks={masks!r} is where the image is.")
            roles[masks] = MASK
        label_place = LABEL if isinstance(sample, Mapping) else 1
        roles.setdefault(label_place, LABEL)
        names = [roles.get(place) or field_name(str(place)) for place in places]
        packing = IMAGE if places == [None] else packing_like(sample, names)
        return cls(dict(zip(names, places, strict=True)), packing)

    def fields_of(self, samples: Sequence[Any], indices: Sequence[int]) -> dict[str, Sequence[Any]]:
        """Return each field's values for these samples. Raise if a sample is laid out differently."""
        places = list(self.places.values())
        if places == [None]:
            return {IMAGE: samples}
        is_dict = isinstance(self.packing, dict)
        if not is_dict and set(map(type, samples)) == {tuple} and set(map(len, samples)) == {len(places)}:
            return dict(zip(self.places, zip(*samples, strict=True), strict=True))
        expected = set(places)
        for index, sample in zip(indices, samples, strict=True):
            sample_places = _places_of(sample)
            if set(sample_places) != expected:
                problem = f"it has {_in_words(sample_places)}, but sample 0 has {_in_words(places)}."
                raise misfit(index, f"{problem} Return the same fields for every sample.")
        return {name: [sample[place] for sample in samples] for name, place in self.places.items()}
