"""What a table's quotation marks mean: that a cell is text, nothing at all, or themselves."""

import re

from ..csv import lines
from ..csv.header import Header, first_lines
from ..csv.lines import TextFile

_CELL_START, _CELL_END = rb"(?:^|(?<=\t))", rb"(?=\t|\r?$)"
_WITH_DOUBLED = re.compile(_CELL_START + rb'"[^"\t\n]*(?:""[^"\t\n]*)+"' + _CELL_END, re.MULTILINE)
_QUOTED = re.compile(_CELL_START + rb'"((?:[^"]|"")*)"' + _CELL_END, re.MULTILINE)


def quotes_are_syntax(file: TextFile, header: Header) -> bool:
    """For a file with tabs. People type those as lists, in which a quotation mark is part of the text.

    A program that quotes cells shows it: it quotes the first cell, doubles a mark within a cell, or quotes a cell
    that has a line break. Excel, which writes a header, also quotes just the cells that have a comma.
    """
    only_commas = header.is_named
    for number, block in enumerate(lines.below(file, header.skip)):
        if b'"' not in block:
            only_commas &= b"," not in block
            continue
        first_is_quoted = not number and len(header.names) > 1 and _QUOTED.match(block)
        if first_is_quoted or _WITH_DOUBLED.search(block) or block.startswith(b'""\n') or b'\n""\n' in block:
            return True
        quoted = _QUOTED.findall(block)
        if any(b"\n" in cell and b"\t" not in cell for cell in quoted):
            return True
        rest = _QUOTED.sub(b"", block)
        only_commas &= all(b"," in cell for cell in quoted) and b"," not in rest and b'"' not in rest
    return only_commas


def quoted_columns(file: TextFile, header: Header) -> set[str]:
    """The columns whose cells are in quotation marks in all of the first rows, though they need none."""
    mark = re.escape(header.delimiter)
    cell = re.compile(rf'(?:^|(?<={mark})) *("(?:[^"]|"")*"|[^{mark}]*) *(?:{mark}|$)')
    rows = [
        cell.findall(line.rstrip("\r")) for number, line in first_lines(file) if number >= header.skip and '"' in line
    ]
    is_in_every_row = len(rows) == sum(number >= header.skip for number, _ in first_lines(file))
    found = set()
    for name, column in zip(header.names, zip(*rows, strict=False), strict=False):
        given = [each for each in column if each not in ("", "NA")]
        if is_in_every_row and all(each.startswith('"') for each in given):
            if any(header.delimiter not in each for each in given):
                found.add(name)
    return found
