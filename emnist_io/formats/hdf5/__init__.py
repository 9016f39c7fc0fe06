"""HDF5: our own layout, and other people's."""

from .fields import ASIDE
from .file import has_weak_checksums, open_file
from .library import recognises
from .writer import write

__all__ = ["ASIDE", "has_weak_checksums", "open_file", "recognises", "write"]
