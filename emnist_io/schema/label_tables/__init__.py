"""A table of labels and other fields that lies apart from the samples: CSV, TSV, JSON lines or a plain list."""

from .finding import TableInside
from .joining import LabelTable, line_up

__all__ = ["LabelTable", "TableInside", "line_up"]
