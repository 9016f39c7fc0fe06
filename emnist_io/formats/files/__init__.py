"""A file per sample."""

from .folder import open_folder, open_listed, row_faults
from .writer import write

__all__ = ["open_folder", "open_listed", "row_faults", "write"]
