"""The suffixes by which files and tar members are recognized as images."""

import functools
import os

from PIL import Image

# Where a sample has members of several kinds, one of these is its image.
COMMON = ("jpg", "png", "jpeg", "npy")
# Pillow recognizes these, but cannot decode them, runs another program for them, or misreads their values.
_NOT_DECODED = {"BUFR", "EPS", "FITS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}


def pillow_formats() -> list[str]:
    """Return the formats that Pillow decodes, with those of the plugins that are registered now."""
    Image.init()
    return [name for name in Image.ID if name not in _NOT_DECODED]


@functools.cache
def _image_suffixes(registered_count: int) -> tuple[str, ...]:
    """Compute the suffixes. ``registered_count`` is only the cache's key, so that a new plugin is noticed."""
    formats = {*pillow_formats(), "MPO"}  # The JPEG plugin opens MPO.
    registered = Image.registered_extensions()
    suffixes = [extension[1:] for extension, name in registered.items() if name in formats]
    return tuple(dict.fromkeys([*COMMON, *sorted(suffixes)]))


def image_suffixes() -> tuple[str, ...]:
    """Return each suffix that Pillow opens, and "npy". They are in lower case, and the most common come first."""
    return _image_suffixes(len(Image.EXTENSION))


@functools.cache
def _image_endings(registered_count: int) -> tuple[bytes, ...]:
    return tuple(os.fsencode(f".{suffix}") for suffix in image_suffixes())


def image_endings() -> tuple[bytes, ...]:
    """Return ``image_suffixes`` with their dots, for ``bytes.endswith``."""
    return _image_endings(len(Image.EXTENSION))


def is_image_name(name: bytes) -> bool:
    return name.lower().endswith(image_endings())
