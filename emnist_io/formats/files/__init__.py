"""A file per sample."""

from .folder import open_folder, open_listed, row_faults
from .partners import partners_in
from .writer import write

__all__ = ["open_folder", "open_listed", "partners_in", "row_faults", "write"]
