"""What a table's quotation marks mean: that a cell is text, nothing at all, or themselves."""

import re

from ..csv import lines
from ..csv.header import Header, first_lines
from ..csv.lines import TextFile

_CELL_START = rb"(?:^|(?<=\t))"
_CELL_END = rb"(?=\t|\r?$)"
_WITH_DOUBLED = re.compile(_CELL_START + rb'"[^"\t\n]*(?:""[^"\t\n]*)+"' + _CELL_END, re.MULTILINE)
_QUOTED = re.compile(_CELL_START + rb'"((?:[^"]|"")*)"' + _CELL_END, re.MULTILINE)


def _has_escaped_cell(block: bytes) -> bool:
    """Return whether a block has a cell with a doubled quotation mark, or a line that is just an empty quoted cell."""
    return bool(_WITH_DOUBLED.search(block)) or block.startswith(b'""\n') or b'\n""\n' in block


def quotes_are_syntax(file: TextFile, header: Header) -> bool:
    """Return whether the quotation marks of a tab-separated file enclose cells, rather than belong to their text.

    People type such files as lists, in which a quotation mark is part of the text. A program that quotes cells shows
    it: it quotes the first cell, doubles a mark within a cell, or quotes a cell that has a line break. Excel, which
    writes a header, also quotes just the cells that have a comma.
    """
    is_like_excel = header.is_named
    for number, block in enumerate(lines.below(file, header.skip)):
        if b'"' not in block:
            is_like_excel &= b"," not in block
            continue
        first_is_quoted = number == 0 and len(header.names) > 1 and _QUOTED.match(block)
        if first_is_quoted or _has_escaped_cell(block):
            return True
        quoted = _QUOTED.findall(block)
        if any(b"\n" in cell and b"\t" not in cell for cell in quoted):
            return True
        rest = _QUOTED.sub(b"", block)
        is_like_excel &= all(b"," in cell for cell in quoted) and b"," not in rest and b'"' not in rest
    return is_like_excel


def quoted_columns(file: TextFile, header: Header) -> set[str]:
    """Return the columns whose cells are in quotation marks in all of the first rows, though they need none."""
    delimiter = re.escape(header.delimiter)
    cell_pattern = re.compile(rf'(?:^|(?<={delimiter})) *("(?:[^"]|"")*"|[^{delimiter}]*) *(?:{delimiter}|$)')
    data_lines = [line for number, line in first_lines(file) if number >= header.skip]
    if not all('"' in line for line in data_lines):
        return set()
    rows = [cell_pattern.findall(line.rstrip("\r")) for line in data_lines]
    quoted = set()
    for name, column in zip(header.names, zip(*rows, strict=False), strict=False):
        cells = [cell for cell in column if cell not in ("", "NA")]
        if all(cell.startswith('"') for cell in cells) and any(header.delimiter not in cell for cell in cells):
            quoted.add(name)
    return quoted
