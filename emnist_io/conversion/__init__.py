"""Write any dataset in another format."""

from .api import checked_source, convert, write_content

__all__ = ["checked_source", "convert", "write_content"]
