"""CSV: one image a row."""

from .parsing import open_file
from .writer import write

__all__ = ["open_file", "write"]
