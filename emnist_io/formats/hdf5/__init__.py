"""HDF5: our own layout, other people's, and stacks of frames."""

from h5py import is_hdf5 as recognises

from .fields import FileFields
from .frames import every_array, has_weak_checksums, open_frames
from .samples import arrays_of, open_file
from .writer import COMPRESSIONS, write

__all__ = [
    "COMPRESSIONS",
    "FileFields",
    "arrays_of",
    "every_array",
    "has_weak_checksums",
    "open_file",
    "open_frames",
    "recognises",
    "write",
]
