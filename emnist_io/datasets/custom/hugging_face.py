"""Hugging Face's ``datasets.Dataset``, with its images left encoded for us. The library is not imported here."""

import sys
from typing import Any, NamedTuple

from ...table.field import IMAGE


class Undecoded(NamedTuple):
    dataset: Any
    images: Any  # the column that has them
    mode: str | None  # to which the library would convert them


def undecoded(dataset: Any, images: Any, masks: Any) -> Undecoded | None:
    """None for any other dataset, and for one with a transform of its own, which needs decoded images."""
    if not any(kind.__module__ == "datasets.arrow_dataset" for kind in type(dataset).__mro__):
        return None
    if dataset.format["type"] == "custom":
        return None
    image_class = sys.modules["datasets"].Image
    columns = [name for name, feature in dataset.features.items() if isinstance(feature, image_class)]
    others = [name for name in columns if name != masks]
    if images is None:
        images = others[0] if len(others) == 1 else IMAGE
    if images not in columns:
        return None
    mode = dataset.features[images].mode
    for name in {images, masks}.intersection(columns):
        dataset = dataset.cast_column(name, image_class(decode=False))
    return Undecoded(dataset, images, mode)
