"""A file per sample."""

from .reader import is_sample_name, open_folder, open_listed
from .writer import write

__all__ = ["is_sample_name", "open_folder", "open_listed", "write"]
