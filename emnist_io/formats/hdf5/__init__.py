"""HDF5: our own layout, other people's, and stacks of frames."""

from h5py import is_hdf5 as recognises

from .frames import open_frames
from .samples import COMPRESSIONS, open_file, write

__all__ = ["COMPRESSIONS", "open_file", "open_frames", "recognises", "write"]
