"""HDF5: our own layout, other people's, and stacks of frames."""

from h5py import is_hdf5 as recognises

from .frames import every_array, open_frames
from .samples import COMPRESSIONS, open_file, write

__all__ = ["COMPRESSIONS", "every_array", "open_file", "open_frames", "recognises", "write"]
