"""A file per sample."""

from .partners import PICTURES, Partners, partners_in, stem, walk
from .writer import write

__all__ = ["PICTURES", "Partners", "partners_in", "stem", "walk", "write"]
