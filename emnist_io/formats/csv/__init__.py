"""CSV: one image a row."""

from .reader import open_file
from .writer import write

__all__ = ["open_file", "write"]
