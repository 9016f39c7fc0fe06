"""A file per sample."""

from .folder import open_folder, open_listed, row_faults
from .partners import PICTURES, partners_in, walk
from .writer import write

__all__ = ["PICTURES", "open_folder", "open_listed", "partners_in", "row_faults", "walk", "write"]
