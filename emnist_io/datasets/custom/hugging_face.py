"""Makes a Hugging Face ``datasets.Dataset`` return its images encoded. The library is not imported here."""

import sys
from typing import Any, NamedTuple

from ...table.field import IMAGE


class Undecoded(NamedTuple):
    """A Hugging Face dataset whose image and mask columns are not decoded."""

    dataset: Any
    images: Any  # the column that has them
    mode: str | None  # to which the library would convert them


def undecoded(dataset: Any, images: Any, masks: Any) -> Undecoded | None:
    """Turn off a Hugging Face dataset's decoding.

    Return None for any other dataset, and for one with a transform of its own, which needs decoded images.
    """
    if not any(kind.__module__ == "datasets.arrow_dataset" for kind in type(dataset).__mro__):
        return None
    if dataset.format["type"] == "custom":
        return None
    image_class = sys.modules["datasets"].Image
    columns = [name for name, feature in dataset.features.items() if isinstance(feature, image_class)]
    candidates = [name for name in columns if name != masks]
    if images is None:
        images = candidates[0] if len(candidates) == 1 else IMAGE
    if images not in columns:
        return None
    mode = dataset.features[images].mode
    for name in {images, masks}.intersection(columns):
        dataset = dataset.cast_column(name, image_class(decode=False))
    return Undecoded(dataset, images, mode)
