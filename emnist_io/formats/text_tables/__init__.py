"""Tables of text with a few columns, or a few beside the pixels: CSV, TSV, a plain list, or JSON."""

from .cells import TextTable
from .delimited import Delimited
from .records import Records

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".csv.gz", ".tsv.gz")  # of the files that may be such a table

__all__ = ["SUFFIXES", "Delimited", "Records", "TextTable"]
