"""Open a table of labels, and find out whether its first line is a header or a row."""

import codecs
import functools
import re
from dataclasses import replace

from ...codecs.text import is_number
from ...formats.csv.header import (
    Header,
    Line,
    cells_of,
    first_lines,
    numbered_columns,
    read_header,
)
from ...formats.csv.lines import TextFile
from ...formats.text_tables import Delimited, Records, TextTable
from ...storage.inflate import peek
from ..names import LABEL_NAMES, ROW_NUMBER_NAMES
from .matching import has_suffix, loosely

_HEADER_WORDS = ("label", "file_name", "filename")


class Samples:
    """The paths or the keys of a dataset's samples."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    @functools.cached_property
    def known(self) -> set[str]:
        """The names in their loosest form. This takes a second for a million, so cheaper evidence comes first."""
        return set(map(loosely, self.paths))

    def may_include(self, name: str) -> bool:
        """Whether ``name`` may be the name of a sample."""
        return has_suffix(name) or (not is_number(name) and loosely(name) in self.known)

    def are_named_by(self, words: list[str]) -> bool:
        """Whether these words are the names of samples, though perhaps those of another subset."""
        if all(map(has_suffix, words)) or self.known.issuperset(map(loosely, words)):
            return True
        return all(re.fullmatch(r"[^0-9].*[0-9].*", word) for word in words)


def _has_word_above_numbers(cells: list[str], below: list[list[str]]) -> bool:
    for place, cell in enumerate(cells):
        if not is_number(cell) and below and all(len(row) > place and is_number(row[place]) for row in below):
            return True
    return False


def _has_header_word(cells: list[str]) -> bool:
    """Whether a cell is a usual name for labels or row numbers. An empty one is, if the first cell is empty."""
    if cells[0]:
        cells = [cell for cell in cells if cell]
    return any(len(cell) != 1 and cell.lower() in LABEL_NAMES | ROW_NUMBER_NAMES for cell in cells)


def _is_a_row(
    text: TextFile, samples: Samples | None, count: int | None, first: Header, below: list[list[str]]
) -> bool:
    """Whether the first line is a row too. ``count`` is the number of samples."""
    cells = first.names
    if samples:
        if any(map(has_suffix, cells)):
            return True
        if LABEL_NAMES.isdisjoint(map(str.lower, cells)) and any(map(samples.may_include, cells)):
            return True
        if below and any(map(has_suffix, below[0])):
            return False
    if all(map(is_number, filter(None, cells))) and cells[0]:
        return True
    if _has_header_word(cells) or _has_word_above_numbers(cells, below):
        return False
    rest = Delimited(text, numbered_columns(len(cells), first.delimiter, first.skip))
    columns = zip(cells, rest.names, strict=True)
    recurs = any(cell in rest.cells(column) for cell, column in columns if cell and not is_number(cell))
    return recurs or len(rest) + 1 == count


def _starts_with_file_names(top: list[Line], header: Header) -> bool:
    return has_suffix(cells_of(top[-1].text, header.delimiter)[0])


def open_table(text: TextFile, wanted: tuple[str, ...], samples: Samples | None, count: int | None) -> TextTable:
    """Open a JSON or a delimited table. ``wanted`` are the names of the columns that the user has asked for."""
    start = peek(text.file, 64).removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith((b"{", b"[")) or text.path.endswith(".jsonl"):
        return Records(text)
    is_row = functools.partial(_is_a_row, text, samples, count)
    are_samples = samples.are_named_by if samples else None
    top = first_lines(text)
    header = read_header(text.path, top, (*wanted, *_HEADER_WORDS), is_row, are_samples)
    if not header.names[0] and _starts_with_file_names(top, header):  # as pandas' index, or in CelebA's lists
        header = replace(header, names=["name", *header.names[1:]])
    return Delimited(text, header)
