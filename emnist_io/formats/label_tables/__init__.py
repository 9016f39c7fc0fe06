"""A table of labels and other fields that lies apart from the samples: CSV, TSV, JSON lines or a plain list."""

from .joining import NOT_THE_TRUTH, LabelTable, line_up, table_beside
from .reading import SUFFIXES

__all__ = ["NOT_THE_TRUTH", "SUFFIXES", "LabelTable", "line_up", "table_beside"]
