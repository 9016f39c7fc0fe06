"""The columns of a CSV file by the names in its header, whatever they hold."""

import csv
import functools
import itertools
import re
import warnings
from array import array
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from ...base.errors import DataWarning, data_error
from ...codecs.text import Cut, RowError, cut_lines, is_blank, is_number
from ...storage.files import File
from ...table.column import InMemory, objects
from ...table.field import Field
from ...table.table import Typed, typed
from ..labels import MISSING
from ..parts import OwnFields
from . import lines
from .dialect import unnumbered
from .header import Header, Lines, find_header, top_lines

_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_CODE = re.compile(r"0[0-9]+|[-+]?[0-9]{16,}")  # such as 007: as a number it would lose digits
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_UNDECODED = re.compile("[\udc80-\udcff]")
_DESCRIBED_ROWS = 200


def _as_text(cells: list[str]) -> Typed:
    return Field("", None, kind="text"), InMemory(objects(cells))


def _typed(cells: list[str], delimiter: str) -> tuple[Typed, str | None]:
    """The cells as a column, and a warning if they may have been meant otherwise.

    The column is int64 or float64 if all cells are numbers, with NaN for a missing cell. Otherwise it is text.
    """
    if all(map(_WHOLE.fullmatch, cells)):
        return typed(InMemory(np.array(list(map(int, cells)), np.int64))), None
    given = [cell for cell in cells if cell.lower() not in MISSING]
    others = [cell for cell in given if not is_number(cell) or (delimiter == "," and "," in cell)]
    if others or not given or any(map(_CODE.fullmatch, given)):
        doubt = (
            f"comes as text, because among its numbers is {others[0][:40]!r}"
            if 0 < 2 * len(others) < len(given)
            else None
        )
        return _as_text(cells), doubt
    numbers = [np.nan if cell.lower() in MISSING else float(cell.replace(",", ".")) for cell in cells]
    marked = [cell for cell in given if not _WHOLE.fullmatch(cell)]
    # Beside semicolons a comma is the usual decimal mark, and beside other delimiters a point is.
    unusual = "." if delimiter == ";" else ","
    grouped = marked and all(_THOUSANDS.fullmatch(cell) and unusual in cell for cell in marked)
    doubt = f"has {marked[0]}, which is read as a fraction. If that marks thousands, remove it" if grouped else None
    return typed(InMemory(np.array(numbers, np.float64))), doubt


class NamedColumns(OwnFields):
    """The columns of a CSV file as fields, by the names in its header.

    Reading a column takes a pass over the whole file. So that pass also reads and keeps all ``claimed`` columns.
    """

    def __init__(
        self, file: File, claimed: tuple[str, ...], header: Header | None = None, pixels: Collection[int] = ()
    ) -> None:
        """By default the header is looked for. ``pixels`` are the places of the columns that hold an image, if any."""
        self._file, self._claimed, self._given, self._pixels = file, claimed, header, pixels
        self._read: dict[str, list[str]] = {}
        self._line_numbers = array("q")

    def _lines(self) -> Iterator[str]:
        with closing(lines.blocks(self._file)) as blocks:
            for block in blocks:
                yield from (line + "\n" for line in block.decode(errors="surrogateescape").split("\n")[:-1])

    @functools.cached_property
    def top(self) -> Lines:
        return top_lines(self._lines())

    @functools.cached_property
    def header(self) -> Header:
        return self._given or find_header(self.top, self._claimed)

    @property
    def names(self) -> list[str]:
        return self.header.names

    def _rows(self, reader: Iterator[list[str]]) -> Iterator[list[str]]:
        """In a plain table a row of empty cells is a sample, unless no other follows. Among images it never is."""
        plain, empty = len(unnumbered(self.names)) == len(self.names), 0
        for cells in reader:
            if is_blank("".join(cells)):
                empty += plain and len(cells) == len(self.names)
                continue
            yield from [[""] * len(self.names)] * empty + [cells]
            empty = 0

    def _reader(self, text: Iterable[str]) -> Any:
        return csv.reader(text, delimiter=self.header.delimiter, skipinitialspace=True, strict=True)

    def _whole_rows(self, places: list[int]) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number, and its cells in these places."""
        names, skip = self.names, self.header.skip
        text: Iterator[str] = itertools.islice(self._lines(), skip, None)
        reader = self._reader((" ".join(line.split()) for line in text) if self.header.delimiter == " " else text)
        try:
            for cells in self._rows(reader):
                if len(cells) < len(names) - (not names[-1]) or any(cells[len(names) :]):
                    raise csv.Error(f"{len(cells)} values, but the header has {len(names)} names")
                yield skip + reader.line_num, [cells[place] for place in places]
        except csv.Error as error:
            raise data_error(self._file.path, f"line {skip + reader.line_num}", f"{error}.") from None

    def _rows_beside_pixels(self, places: list[int]) -> Iterator[tuple[int, list[str]]]:
        """``_whole_rows``, for lines that are mostly pixels. Those are cut out before Python sees a line."""
        cut = Cut(self.header.delimiter, tuple(n in places for n in range(len(self.names))))
        line = first = self.header.skip + 1
        try:
            for block in lines.below(self._file, self.header.skip):
                kept, is_row, _ = cut_lines(block, cut)
                text, numbers = kept.decode(errors="surrogateescape").split("\n"), np.flatnonzero(is_row).tolist()
                for number in numbers:
                    line = first + number
                    is_plain = '"' not in text[number]
                    cells = (
                        text[number].split(cut.delimiter)
                        if is_plain
                        else next(self._reader([text[number].strip("\r")]))
                    )
                    yield line, cells
                first += len(is_row)
        except (RowError, csv.Error) as error:
            line = first + error.line if isinstance(error, RowError) else line
            raise data_error(self._file.path, f"line {line}", str(error)) from None

    def _columns(self, wanted: list[str], most: int | None = None) -> dict[str, list[str]]:
        names, path = self.names, self._file.path
        if twice := next((name for name in wanted if names.count(name) > 1), None):
            raise data_error(path, "header", f"two columns are named {twice!r}. Rename one of them.")
        places = sorted(names.index(name) for name in wanted)
        columns, numbers = {names[place]: list[str]() for place in places}, array("q")
        for line, cells in itertools.islice(
            (self._rows_beside_pixels if self._pixels else self._whole_rows)(places), most
        ):
            numbers.append(line)
            for (name, column), cell in zip(columns.items(), cells, strict=True):
                column.append(cell.strip())
                if not cell.isascii() and _UNDECODED.search(cell):
                    raise data_error(path, f"line {line}", f"{name!r} is not UTF-8 text. Save the file as UTF-8.")
        self._line_numbers = numbers if most is None else self._line_numbers
        return columns

    def place(self, row: int) -> tuple[str, str]:
        """Where a row is, once a column has been read."""
        return self._file.path, f"line {self._line_numbers[row]}"

    def cells(self, name: str, rows: list[int] | None = None) -> list[str]:
        """A column as it is written, or some rows of it."""
        if name not in self._read:
            self._read |= self._columns([*filter(self.has, dict.fromkeys((name, *self._claimed)))])
        return self._read[name] if rows is None else [self._read[name][row] for row in rows]

    def as_labels(self, name: str, rows: list[int] | None = None) -> Typed:
        """``open``, without a warning for words among numbers: those are classes, or else an error."""
        found, _ = _typed(cells := self.cells(name, rows), self.header.delimiter)
        return found if found[0].dtype and not MISSING & {*map(str.lower, set(cells))} else _as_text(cells)

    def offered(self) -> list[str]:
        """The names that can be opened. An image's pixels, and empty or repeated names, are left out."""
        places = range(len(self.names)) if self._given else unnumbered(self.names)
        names = [self.names[place] for place in places if place not in self._pixels]
        return [name for name in names if name and names.count(name) == 1]

    def describe(self, count: int | None) -> dict[str, Field]:
        columns = self._columns(names, _DESCRIBED_ROWS) if (names := self.offered()) else {}
        return {name: _typed(cells, self.header.delimiter)[0][0] for name, cells in columns.items()}

    def has(self, name: str) -> bool:
        return name in self.names

    def open(self, name: str, rows: list[int] | None = None) -> Typed | None:
        if not self.has(name):
            return None
        found, doubt = _typed(self.cells(name, rows), self.header.delimiter)
        if doubt:
            warnings.warn(f"{self._file.path}: the column {name!r} {doubt}.", DataWarning, stacklevel=2)
        return found
