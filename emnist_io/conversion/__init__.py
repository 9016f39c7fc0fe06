"""Write any dataset in another format."""

from .api import convert, write_content
from .losses import Whole

__all__ = ["Whole", "convert", "write_content"]
