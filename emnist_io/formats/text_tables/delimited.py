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


class Delimited(TextTable):
    """Each column is kept as a few long strings, which take a small share of the memory that its cells would."""

    def __init__(
        self, file: TextFile, header: Header | None = None, asked: tuple[str, ...] = (), pixels: Collection[int] = ()
    ) -> None:
        """By default the header is looked for, with the names that are ``asked`` for as evidence.

        ``pixels`` are the places of the columns that hold an image, if any.
        """
        self.path, self._file, self._given, self._asked, self._pixels = file.path, file, header, asked, pixels

    @functools.cached_property
    def header(self) -> Header:
        return self._given or read_header(self.path, first_lines(self._file), self._asked)

    @property
    def names(self) -> list[str]:
        return self.header.names

    @functools.cached_property
    def _offered(self) -> dict[str, int]:
        """Each name's place. An image's pixels, and empty or repeated names, are left out."""
        places, uses = range(len(self.names)) if self._given else unnumbered(self.names), Counter(self.names)
        found = {self.names[place]: place for place in places if place not in self._pixels}
        return {name: place for name, place in found.items() if name and uses[name] == 1}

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
        reader = self._reader((" ".join(line.split()) for line in text) if self.header.delimiter == " " else text)
        try:
            for cells in reader:
                yield skip + reader.line_num, cells
        except csv.Error as error:
            remedy = ' A quotation mark in a quoted cell is written twice: "".' * ('"' in str(error))
            raise data_error(self.path, f"line {skip + reader.line_num}", f"{error}.{remedy}") from None

    def _whole_rows(self) -> Iterator[Row]:
        """In a plain table a row of empty cells is a sample, unless no other follows. Among images it never is."""
        width, empty_rows = len(self.names), list[Row]()
        is_plain = len(unnumbered(self.names)) == width or not self.header.is_named
        for line, cells in self._split_lines():
            if len(cells) != width or not cells[0].strip() or cells[0][0] == "#":
                if is_blank("".join(cells)):
                    empty_rows += [(line, [""] * width)] * (is_plain and len(cells) == width)
                    continue
                if cells[0].startswith("#") and (len(cells) != width or cells[0].partition(" ")[0] == "#"):
                    continue
                if len(cells) < width - (not self.names[-1]) or any(cells[width:]):
                    others = "the header has {} names" if self.header.is_named else "other rows have {}"
                    raise data_error(self.path, f"line {line}", f"{len(cells)} values, but {others.format(width)}.")
                cells = [*cells, ""][:width]
            if empty_rows:
                yield from empty_rows
                empty_rows = []
            yield line, cells

    def _rows_beside_pixels(self, places: list[int]) -> Iterator[Row]:
        """For lines that are mostly pixels. All but the cells in ``places`` are cut out before Python sees a line."""
        cut = Cut(self.header.delimiter, tuple(np.isin(np.arange(len(self.names)), places).tolist()))
        line = first = self.header.skip + 1
        try:
            for block in lines.below(self._file, self.header.skip):
                kept, is_row, _ = cut_lines(block, cut)
                text = kept.decode(errors="surrogateescape").split("\n")
                for number in np.flatnonzero(is_row).tolist():
                    line, row = first + number, text[number].rstrip("\r")
                    yield line, next(self._reader([row])) if '"' in row else row.split(cut.delimiter)
                first += len(is_row)
        except (RowError, csv.Error) as error:
            line = first + error.line if isinstance(error, RowError) else line
            raise data_error(self.path, f"line {line}", str(error)) from None

    def _read(self, most: int | None) -> tuple[dict[str, list[str]], "array[int]"]:
        """The pieces of each column, with a zero between two cells, and each row's line."""
        wanted = self._offered | {name: self.names.index(name) for name in self._asked if name in self.names}
        places = sorted(wanted.values())
        rows = self._rows_beside_pixels(places) if self._pixels else self._whole_rows()
        if self._pixels:
            ranks = {place: rank for rank, place in enumerate(places)}
            wanted = {name: ranks[place] for name, place in wanted.items()}
        pieces, numbers, last = {name: list[str]() for name in wanted}, array("q"), list[str]()
        rows = itertools.islice(rows, most)
        while some := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            lines_of_rows, cells = zip(*some, strict=True)
            columns = list(zip(*cells, strict=True))
            for name, place in wanted.items():
                pieces[name].append(piece := "\0".join(columns[place]))
                if piece.count("\0") >= len(some):
                    raise data_error(self.path, f"below line {some[0][0]}", "holds zero bytes. The file is corrupt.")
            numbers.extend(lines_of_rows)
            last = some[-1][1]
        if most is None and len(last) > 1 and _TOTAL.fullmatch(first := next(filter(None, last), "").strip()):
            if not is_called_text(self.names[0]) and not self._pixels:
                problem = f"the last row starts with {first!r}, so it is probably no sample. Delete it."
                raise data_error(self.path, f"line {numbers[-1]}", f"{problem} If it is one, move it further up.")
        return pieces, numbers

    @functools.cached_property
    def _contents(self) -> tuple[dict[str, list[str]], "array[int]"]:
        return self._read(None)

    def __len__(self) -> int:
        return len(self._contents[1])

    def place(self, row: int) -> tuple[str, str]:
        return self.path, f"line {self._contents[1][row]}"

    def _as_typed(self, name: str, rows: np.ndarray | None) -> list[str]:
        if name not in self._offered and self.names.count(name) > 1:
            raise data_error(self.path, "header", f"two columns are named {name!r}. Rename one of them.")
        if name not in self._contents[0]:  # one of a numbered series
            self._asked = (*self._asked, name)
            del self._contents
        pieces = self._contents[0][name][: None if rows is None else rows.max(initial=0) // _ROWS_AT_ONCE + 1]
        text = "\0".join(pieces)
        if not text.isascii() and (undecoded := _UNDECODED.search(text)):
            row = text.count("\0", 0, undecoded.start())
            raise data_error(*self.place(row), f"{name!r} is not UTF-8 text. {OTHER_ENCODING}")
        cells = text.split("\0") if pieces else []
        return cells if rows is None else list(map(cells.__getitem__, rows.tolist()))

    def cells(self, name: str, rows: np.ndarray | None = None) -> list[str]:
        return list(map(str.strip, self._as_typed(name, rows)))

    @functools.cached_property
    def _quoted(self) -> set[str]:
        return quoted_columns(self._file, self.header) if self._has_quoting and not self._pixels else set()

    def _are_numbers(self, name: str, cells: list[str]) -> bool:
        if is_called_text(name) or not spelling.are_numbers(cells):
            return False
        # Some programs quote every cell, and others only text.
        return name not in self._quoted or (len(self._quoted) == len(self.names) > 1 and spelling.lose_nothing(cells))

    def _doubt(self, name: str, cells: list[str], are_numbers: bool) -> spelling.Doubt | None:
        if is_called_text(name) or (name in self._quoted and not are_numbers):
            return None
        if not are_numbers and self.header.delimiter in "\t " and not self.header.is_named:
            return None  # a list of transcriptions
        doubt = spelling.doubt_of_thousands(cells, self.header.delimiter)
        return doubt if doubt or are_numbers else spelling.doubt_of_text(cells)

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
        cells = cells if rows is None else list(map(cells.__getitem__, rows.tolist()))
        return spelling.as_numbers(cells) if are_numbers else spelling.as_text(cells)

    def describe(self, count: int | None) -> dict[str, Field]:
        fields = {}
        for name, pieces in self._read(_DESCRIBED_ROWS)[0].items() if self._offered else ():
            cells = [cell.strip() for piece in pieces for cell in piece.split("\0")]
            fields[name] = (spelling.as_numbers if self._are_numbers(name, cells) else spelling.as_text)(cells)[0]
        return fields
