"""HDF5: our own layout, other people's, and stacks of frames."""

from .fields import FileFields
from .frames import every_array, has_weak_checksums, open_frames
from .library import recognises
from .samples import arrays_of, open_file
from .writer import write

__all__ = [
    "FileFields",
    "arrays_of",
    "every_array",
    "has_weak_checksums",
    "open_file",
    "open_frames",
    "recognises",
    "write",
]
