"""The names of a table's columns, where the cells below them may hold anything."""

import itertools
import re
from contextlib import closing
from dataclasses import dataclass

from ...codecs.text import fields, is_blank, is_number
from ...storage.files import File
from ..csv import lines
from ..csv.dialect import DELIMITERS, TOP_LINES, is_header

Lines = list[tuple[int, str]]  # each with its number


@dataclass(frozen=True)
class Header:
    """A table's column names, with the delimiter that divides them and the line at which its rows start."""

    names: list[str]  # none if there is no header
    delimiter: str = ","
    skip: int = 0  # lines before the first row
    is_named: bool = True  # False if the file has no header, and the names are "1", "2", ...


def top_of(file: File) -> Lines:
    """The first lines that are not blank."""
    with closing(lines.blocks(file)) as blocks:
        every = (line.decode(errors="replace") for block in blocks for line in block[:-1].split(b"\n"))
        numbered = enumerate(itertools.islice(every, 10 * TOP_LINES))
        return list(itertools.islice(((n, x) for n, x in numbered if not is_blank(x) or x == '""'), TOP_LINES))


def _has_words(cells: list[str]) -> bool:
    """Under the wrong delimiter a row of numbers is one cell. A row of pixels may have a word for its label."""
    has_any = any(not is_number(cell) and not re.fullmatch(r"[-+0-9.,;|\s]*", cell) for cell in cells)
    return has_any and (len(cells) < 16 or is_header(cells))


def _header_under(delimiter: str, top: Lines, wanted: tuple[str, ...]) -> Header | None:
    rows = [(number, fields(line, delimiter)) for number, line in top]
    usual = sorted(len(cells) for _, cells in rows)[len(rows) // 2]
    for (number, cells), (_, below) in itertools.pairwise(rows):
        cells = [cells[0].lstrip("# "), *cells[1:]]
        asked = any(name in cells for name in wanted)
        if asked or 2 * (sum(map(bool, cells)) + (not cells[0])) > usual:  # Lines above this one are titles.
            if len(below) > len(cells) + 1 or not (asked or _has_words(cells)):
                return None
            # R leaves out the name of the row numbers.
            shifted = len(cells) > 1 and len(below) > len(cells) and bool(below[-1])
            return Header([""] * shifted + cells, delimiter, number + 1)
    return None


def find_header(top: Lines, wanted: tuple[str, ...]) -> Header:
    """``wanted`` are names that the user has asked for."""
    found = [each for delimiter in reversed(DELIMITERS) if top and (each := _header_under(delimiter, top, wanted))]

    def evidence(header: Header) -> tuple[object, ...]:
        # Text holds commas and spaces too. So a line that has the wanted names wins, and then the earliest that is
        # divided at all. Spaces divide a header only if it is the first line and nothing else does.
        names, is_spaced = header.names, header.delimiter == " "
        divided = len(names) > 1 and (not is_spaced or header.skip == top[0][0] + 1)
        return sum(name in names for name in wanted), divided, not is_spaced, -header.skip, len(names)

    return max(found, key=evidence, default=Header([]))


def numbered_columns(count: int, delimiter: str, skip: int) -> Header:
    """For a table with no header, whose columns are then called "1", "2", ..."""
    return Header([str(number) for number in range(1, count + 1)], delimiter, skip, is_named=False)
