"""CSV whose rows are mostly numbers, such as an image's pixels."""

from .writer import write

__all__ = ["write"]
