"""Finds duplicate images, in one dataset or across several."""

import hashlib

import numpy as np

from ...base import resources
from ...base.threads import ordered_map
from ..adapters.queries import schema_of
from .images import ImageDataset


def _fingerprint(image: np.ndarray) -> int:
    if image.dtype.kind == "f" and 0 <= image.min() <= image.max() <= 1:  # These may be pixels that were scaled.
        levels = np.rint(image * 255.0)
        if np.abs(image * 255.0 - levels).max() < 0.1:
            image = levels.astype(np.uint8)
    dtype = np.uint8 if image.dtype == np.uint8 else np.float32
    values = np.ascontiguousarray(image, dtype)
    return int.from_bytes(hashlib.sha256(values.data).digest()[:8], signed=True)


def fingerprints(dataset: ImageDataset) -> np.ndarray:
    """Return a hash of each sample's image, so that equal images have equal numbers."""
    images = schema_of(dataset).images

    def of_rows(rows: np.ndarray) -> np.ndarray:
        return np.fromiter(map(_fingerprint, images.take_any_size(rows)), np.int64, len(rows))

    return np.concatenate(list(ordered_map(of_rows, images.slabs(), resources.cores())))
