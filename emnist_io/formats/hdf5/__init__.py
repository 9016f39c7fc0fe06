"""HDF5: our own layout, and other people's."""

from .contents import first_addition
from .fields import ASIDE
from .file import files_behind, has_weak_checksums, is_ours, open_file
from .library import recognizes
from .writer import write

__all__ = [
    "ASIDE",
    "files_behind",
    "first_addition",
    "has_weak_checksums",
    "is_ours",
    "open_file",
    "recognizes",
    "write",
]
