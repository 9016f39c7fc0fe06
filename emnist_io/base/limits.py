"""Bounds on what a file may declare. Each is far above real use, and is checked before allocating."""

import os

from .errors import data_error

LINE_BYTES = 64 << 20  # one line of a CSV file
HEADER_BYTES = 1 << 20  # a tar name or pax record, a .npy header
LABEL_BYTES = 256  # a .cls member or file
MANIFEST_BYTES = 100_000_000  # a manifest, or the header of saved tensors (safetensors' own limit)
IMAGE_BYTES = 1 << 30  # one image, decoded or encoded
IMAGE_PIXELS = IMAGE_BYTES // 4
CHUNK_BYTES = 4 << 30  # one HDF5 chunk, or one frame
SAMPLES = 1 << 31  # samples in one labeled file
CHUNKS = 1 << 27  # chunks in one HDF5 array
CLASSES = 1 << 20  # classes that are numbered for want of names, unless there are more samples than that
KEYS = 4096  # different keys in the records of a JSON table
SAVED_BYTES = 1 << 44  # the contents of one saved object
NESTING = 64  # depth of a saved structure
INFLATED_BYTES = 64 << 20  # a gzip stream may always grow to this ...
INFLATION = 1000  # ... and past it to this many times its size. Only a constant stream packs tighter.


def require(path: str | os.PathLike[str], place: str | None, what: str, size: int, limit: int) -> None:
    """Raise ``DataError`` if ``size`` is over ``limit``. ``what`` names the size in the message."""
    if size > limit:
        raise data_error(path, place, f"{what} is {size:,}, over the limit of {limit:,}. The file is probably corrupt.")
