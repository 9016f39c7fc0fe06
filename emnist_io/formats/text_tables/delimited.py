"""The columns of a delimited file by their names, whatever they hold. Python's ``csv`` reads them, in one pass."""

import csv
import functools
import io
import itertools
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from ...base.errors import data_error
from ...codecs.text import Cut, RowError, cut_lines, is_blank
from ...table.field import Field
from ...table.table import FieldColumn
from ..csv import lines
from ..csv.header import Header, first_lines, read_header
from ..csv.lines import OTHER_ENCODING, TextFile
from ..series import unnumbered
from . import cells as spelling
from .cells import TextTable, is_called_text
from .quoting import quoted_columns, quotes_are_syntax

_ROWS_AT_ONCE = 200  # More would outlive a young collection, and make the garbage collector go through everything.
_DESCRIBED_ROWS = 200
_UNDECODED = re.compile("[\udc80-\udcff]")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)

Row = tuple[int, list[str]]  # the number of its last line, and its cells


def _is_comment(cells: list[str], width: int) -> bool:
    """Return whether a row is a comment. One with the table's ``width`` is, only if its first word is just "#"."""
    return cells[0].startswith("#") and (len(cells) != width or cells[0].partition(" ")[0] == "#")


class Delimited(TextTable):
    """A table in a delimited text file, such as CSV or TSV.

    Each column is kept as a few long strings, which take a small share of the memory that its cells would.

    Without a ``header``, one is looked for, with the names that are ``asked`` for as evidence. ``pixels`` are the
    positions of the columns that hold an image, if any.
    """

    def __init__(
        self, file: TextFile, header: Header | None = None, asked: tuple[str, ...] = (), pixels: Collection[int] = ()
    ) -> None:
        self.path = file.path
        self._file = file
        self._given = header
        self._asked = asked
        self._pixels = pixels

    @functools.cached_property
    def header(self) -> Header:
        return self._given or read_header(self.path, first_lines(self._file), self._asked)

    @property
    def names(self) -> list[str]:
        return self.header.names

    @functools.cached_property
    def _offered(self) -> dict[str, int]:
        """The position of each name. An image's pixels, and empty or repeated names, are left out."""
        positions = range(len(self.names)) if self._given else unnumbered(self.names)
        uses = Counter(self.names)
        by_name = {self.names[position]: position for position in positions if position not in self._pixels}
        return {name: position for name, position in by_name.items() if name and uses[name] == 1}

    def offered(self) -> list[str]:
        return list(self._offered)

    def has(self, name: str) -> bool:
        return name in self._offered or name in self.names

    def _lines(self) -> Iterator[str]:
        with closing(lines.below(self._file, self.header.skip)) as blocks:
            for block in blocks:
                yield from io.StringIO(block.decode(errors="surrogateescape"), newline="\n")

    @functools.cached_property
    def _has_quoting(self) -> bool:
        return self.header.delimiter != "\t" or quotes_are_syntax(self._file, self.header)

    def _reader(self, text: Iterable[str]) -> Any:
        delimiter = self.header.delimiter
        quoting: Any = csv.QUOTE_MINIMAL if self._has_quoting else csv.QUOTE_NONE
        return csv.reader(text, delimiter=delimiter, quoting=quoting, skipinitialspace=delimiter != "\t", strict=True)

    def _split_lines(self) -> Iterator[Row]:
        skip = self.header.skip
        if self.header.delimiter == " " and not self.header.is_named:  # The last column takes the rest of its line.
            for number, line in enumerate(self._lines(), skip + 1):
                yield number, line.strip().split(None, len(self.names) - 1)
            return
        text = self._lines()
        if self.header.delimiter == " ":
            text = (" ".join(line.split()) for line in text)
        reader = self._reader(text)
        try:
            for cells in reader:
                yield skip + reader.line_num, cells
        except csv.Error as error:
            problem = f"{error}."
            if '"' in str(error):
                problem += ' A quotation mark in a quoted cell is written twice: "".'
            raise data_error(self.path, f"line {skip + reader.line_num}", problem) from None

    def _check_width(self, line: int, cells: list[str]) -> None:
        """Raise unless a row has a cell for each name. Extra cells must be empty."""
        width = len(self.names)
        fewest = width if self.names[-1] else width - 1  # The header's line may end in a delimiter.
        if len(cells) < fewest or any(cells[width:]):
            expected = f"the header has {width} names" if self.header.is_named else f"other rows have {width}"
            raise data_error(self.path, f"line {line}", f"{len(cells)} values, but {expected}.")

    def _whole_rows(self) -> Iterator[Row]:
        """Yield each sample's row with all of its cells, skipping comments and blank lines.

        In a plain table a row of empty cells is a sample, unless no other follows. In a table of pixels it never is.
        """
        width = len(self.names)
        empty_rows: list[Row] = []
        is_plain = len(unnumbered(self.names)) == width or not self.header.is_named
        for line, cells in self._split_lines():
            if len(cells) != width or not cells[0].strip() or cells[0][0] == "#":
                if is_blank("".join(cells)):
                    if is_plain and len(cells) == width:
                        empty_rows.append((line, [""] * width))
                    continue
                if _is_comment(cells, width):
                    continue
                if len(cells) != width:
                    self._check_width(line, cells)
                    cells = [*cells, ""][:width]
            if empty_rows:
                yield from empty_rows
                empty_rows = []
            yield line, cells

    def _rows_beside_pixels(self, positions: list[int]) -> Iterator[Row]:
        """Yield the cells at ``positions`` of lines that are mostly pixels. Python never sees the other cells."""
        is_kept = np.isin(np.arange(len(self.names)), positions)
        cut = Cut(self.header.delimiter, tuple(is_kept.tolist()))
        first_line = self.header.skip + 1  # of the current block
        line = first_line
        try:
            for block in lines.below(self._file, self.header.skip):
                kept, is_row, _ = cut_lines(block, cut)
                text = kept.decode(errors="surrogateescape").split("\n")
                for number in np.flatnonzero(is_row).tolist():
                    line = first_line + number
                    row = text[number].rstrip("\r")
                    if '"' in row:
                        yield line, next(self._reader([row]))
                    else:
                        yield line, row.split(cut.delimiter)
                first_line += len(is_row)
        except RowError as error:
            raise data_error(self.path, f"line {first_line + error.line}", str(error)) from None
        except csv.Error as error:
            raise data_error(self.path, f"line {line}", str(error)) from None

    def _wanted_rows(self) -> tuple[Iterator[Row], dict[str, int]]:
        """Return the rows, and the position within them of each column that is offered or was asked for."""
        wanted = self._offered | {name: self.names.index(name) for name in self._asked if name in self.names}
        if not self._pixels:
            return self._whole_rows(), wanted
        positions = sorted(wanted.values())
        ranks = {position: rank for rank, position in enumerate(positions)}
        return self._rows_beside_pixels(positions), {name: ranks[position] for name, position in wanted.items()}

    def _refuse_total(self, line: int, last_row: list[str]) -> None:
        """Raise if the last row looks like a spreadsheet's row of totals."""
        first_cell = next(filter(None, last_row), "").strip()
        if _TOTAL.fullmatch(first_cell) and not is_called_text(self.names[0]) and not self._pixels:
            problem = f"the last row starts with {first_cell!r}, so it is probably no sample. Delete it."
            raise data_error(self.path, f"line {line}", f"{problem} If it is one, move it further up.")

    def _read(self, most_rows: int | None) -> tuple[dict[str, list[str]], "array[int]"]:
        """Return the pieces of each column, with a zero between two cells, and each row's line number."""
        rows, wanted = self._wanted_rows()
        rows = itertools.islice(rows, most_rows)
        pieces: dict[str, list[str]] = {name: [] for name in wanted}
        line_numbers = array("q")
        last_row: list[str] = []
        while block := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            block_lines, cells = zip(*block, strict=True)
            columns = list(zip(*cells, strict=True))
            for name, position in wanted.items():
                piece = "\0".join(columns[position])
                if piece.count("\0") >= len(block):
                    place = f"below line {block_lines[0]}"
                    raise data_error(self.path, place, "holds zero bytes. The file is corrupt.")
                pieces[name].append(piece)
            line_numbers.extend(block_lines)
            last_row = cells[-1]
        if most_rows is None and len(last_row) > 1:
            self._refuse_total(line_numbers[-1], last_row)
        return pieces, line_numbers

    @functools.cached_property
    def _contents(self) -> tuple[dict[str, list[str]], "array[int]"]:
        return self._read(None)

    def __len__(self) -> int:
        return len(self._contents[1])

    def place(self, row: int) -> tuple[str, str]:
        return self.path, f"line {self._contents[1][row]}"

    def _as_typed(self, name: str, rows: np.ndarray | None) -> list[str]:
        """Return a column's cells as they are in the file, with any spaces around them."""
        if name not in self._offered and self.names.count(name) > 1:
            raise data_error(self.path, "header", f"two columns are named {name!r}. Rename one of them.")
        if name not in self._contents[0]:  # one of a numbered series
            self._asked = (*self._asked, name)
            del self._contents
        pieces = self._contents[0][name]
        if rows is not None:
            pieces = pieces[: rows.max(initial=0) // _ROWS_AT_ONCE + 1]
        text = "\0".join(pieces)
        undecoded = None if text.isascii() else _UNDECODED.search(text)
        if undecoded:
            row = text.count("\0", 0, undecoded.start())
            raise data_error(*self.place(row), f"{name!r} is not UTF-8 text. {OTHER_ENCODING}")
        cells = text.split("\0") if pieces else []
        if rows is None:
            return cells
        return list(map(cells.__getitem__, rows.tolist()))

    def cells(self, name: str, rows: np.ndarray | None = None) -> list[str]:
        return list(map(str.strip, self._as_typed(name, rows)))

    @functools.cached_property
    def _quoted(self) -> set[str]:
        if not self._has_quoting or self._pixels:
            return set()
        return quoted_columns(self._file, self.header)

    def _are_numbers(self, name: str, cells: list[str]) -> bool:
        if is_called_text(name) or not spelling.are_numbers(cells):
            return False
        if name not in self._quoted:
            return True
        # Some programs quote every cell, and others only text.
        every_column_is_quoted = len(self._quoted) == len(self.names) > 1
        return every_column_is_quoted and spelling.lose_nothing(cells)

    def _doubt(self, name: str, cells: list[str], are_numbers: bool) -> spelling.Doubt | None:
        if is_called_text(name) or (name in self._quoted and not are_numbers):
            return None
        if not are_numbers and self.header.delimiter in "\t " and not self.header.is_named:
            return None  # a list of transcriptions
        doubt = spelling.doubt_of_thousands(cells, self.header.delimiter)
        if doubt or are_numbers:
            return doubt
        return spelling.doubt_of_text(cells)

    def open(self, name: str, rows: np.ndarray | None = None) -> FieldColumn | None:
        if not self.has(name):
            return None
        cells = self.cells(name)  # All rows decide, so that any part of them has the same type.
        are_numbers = self._are_numbers(name, cells)
        if doubt := self._doubt(name, cells, are_numbers):
            problem = f"{name!r} has {doubt.cell[:40]!r}, {doubt.problem}"
            raise data_error(*self.place(cells.index(doubt.cell)), problem)
        if not are_numbers and self.header.delimiter == "\t":
            cells = self._as_typed(name, None)
        if rows is not None:
            cells = list(map(cells.__getitem__, rows.tolist()))
        if are_numbers:
            return spelling.as_numbers(cells)
        return spelling.as_text(cells)

    def describe(self, count: int | None) -> dict[str, Field]:
        if not self._offered:
            return {}
        columns, _ = self._read(_DESCRIBED_ROWS)
        fields = {}
        for name, pieces in columns.items():
            cells = [cell.strip() for piece in pieces for cell in piece.split("\0")]
            if self._are_numbers(name, cells):
                fields[name] = spelling.as_numbers(cells)[0]
            else:
                fields[name] = spelling.as_text(cells)[0]
        return fields
