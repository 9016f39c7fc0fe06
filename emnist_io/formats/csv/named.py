"""The columns of a CSV file by the names in its header, whatever they hold."""

import csv
import functools
import itertools
import re
import warnings
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from ...base.errors import DataWarning, data_error
from ...codecs.text import fields, is_blank, is_number
from ...storage.files import File
from ...table.column import InMemory, objects
from ...table.field import Field
from ...table.table import Typed, typed
from ..parts import OwnFields
from . import lines
from .dialect import DELIMITERS, TOP_LINES, unnumbered

_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_CODE = re.compile(r"0[0-9]+|[-+]?[0-9]{16,}")  # such as 007: as a number it would lose digits
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_MISSING = {"", "na", "n/a", "#n/a", "null"}
_UNDECODED = re.compile("[\udc80-\udcff]")
_DESCRIBED_ROWS = 200


def _typed(cells: list[str], delimiter: str) -> tuple[Typed, str | None]:
    """int64 or float64 if all cells are numbers, with NaN for a missing one, and else text. Also any doubt of that."""
    if all(map(_WHOLE.fullmatch, cells)):
        return typed(InMemory(np.array(list(map(int, cells)), np.int64))), None
    given = [cell for cell in cells if cell.lower() not in _MISSING]
    others = [cell for cell in given if not is_number(cell) or (delimiter == "," and "," in cell)]
    if others or not given or any(map(_CODE.fullmatch, given)):
        doubt = (
            f"comes as text, because among its numbers is {others[0][:40]!r}"
            if 0 < 2 * len(others) < len(given)
            else None
        )
        return (Field("", None, kind="text"), InMemory(objects(cells))), doubt
    numbers = [np.nan if cell.lower() in _MISSING else float(cell.replace(",", ".")) for cell in cells]
    marked = [cell for cell in given if not _WHOLE.fullmatch(cell)]
    # Beside semicolons a comma is the usual decimal mark, and beside other delimiters a point is.
    unusual = "." if delimiter == ";" else ","
    grouped = marked and all(_THOUSANDS.fullmatch(cell) and unusual in cell for cell in marked)
    doubt = f"has {marked[0]}, which is read as a fraction. If that marks thousands, remove it" if grouped else None
    return typed(InMemory(np.array(numbers, np.float64))), doubt


class NamedColumns(OwnFields):
    """The first column that is asked for takes a pass over the file, which also reads all others that are claimed."""

    def __init__(self, file: File, claimed: tuple[str, ...]) -> None:
        self._file, self._claimed, self._read = file, claimed, dict[str, Typed]()

    def _lines(self) -> Iterator[str]:
        with closing(lines.blocks(self._file)) as blocks:
            for block in blocks:
                yield from (line + "\n" for line in block.decode(errors="surrogateescape").split("\n")[:-1])

    def _header_under(self, delimiter: str, top: list[tuple[int, str]]) -> tuple[list[str], str, int] | None:
        rows = [(number, fields(line, delimiter)) for number, line in top]
        usual = sorted(len(cells) for _, cells in rows)[len(rows) // 2]
        for (number, cells), (_, below) in itertools.pairwise(rows):
            cells = [cells[0].lstrip("# "), *cells[1:]]
            asked = any(name in cells for name in self._claimed)
            if asked or 2 * (sum(map(bool, cells)) + (not cells[0])) > usual:  # Lines above this one are titles.
                if len(below) > len(cells) + 1 or not (asked or any(cell and not is_number(cell) for cell in cells)):
                    return None
                # R leaves out the name of the row numbers.
                shifted = len(cells) > 1 and len(below) > len(cells) and bool(below[-1])
                return [""] * shifted + cells, delimiter, number + 1
        return None

    @functools.cached_property
    def _header(self) -> tuple[list[str], str, int]:
        """The names, the delimiter, and the number of lines up to the first row. With no header there are no names."""
        numbered = enumerate(line.rstrip("\n") for line in itertools.islice(self._lines(), 10 * TOP_LINES))
        top = [(number, line) for number, line in numbered if not is_blank(line) or line == '""'][:TOP_LINES]
        found = [each for delimiter in reversed(DELIMITERS) if top and (each := self._header_under(delimiter, top))]

        def evidence(header: tuple[list[str], str, int]) -> tuple[object, ...]:
            # Text holds commas and spaces too. So a line that has the wanted names wins, and then the earliest that is
            # divided at all. Spaces divide a header only if it is the first line and nothing else does.
            names, delimiter, skip = header
            divided = len(names) > 1 and (delimiter != " " or skip == top[0][0] + 1)
            return sum(name in names for name in self._claimed), divided, delimiter != " ", -skip, len(names)

        return max(found, key=evidence, default=([], ",", 0))

    @property
    def names(self) -> list[str]:
        return self._header[0]

    def _rows(self, reader: Iterator[list[str]]) -> Iterator[list[str]]:
        """In a plain table a row of empty cells is a sample, unless no other follows. Among images it never is."""
        plain, empty = len(unnumbered(self.names)) == len(self.names), 0
        for cells in reader:
            if is_blank("".join(cells)):
                empty += plain and len(cells) == len(self.names)
                continue
            yield from [[""] * len(self.names)] * empty + [cells]
            empty = 0

    def _columns(self, wanted: list[str], most: int | None = None) -> dict[str, Typed]:
        (names, delimiter, skip), path = self._header, self._file.path
        if twice := next((name for name in wanted if names.count(name) > 1), None):
            raise data_error(path, "header", f"two columns are named {twice!r}. Rename one of them.")
        places, columns = [names.index(name) for name in wanted], [list[str]() for _ in wanted]
        text: Iterator[str] = itertools.islice(self._lines(), skip, None)
        text = (" ".join(line.split()) for line in text) if delimiter == " " else text
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in itertools.islice(self._rows(reader), most):
                if len(cells) < len(names) - (not names[-1]) or any(cells[len(names) :]):
                    raise csv.Error(f"{len(cells)} values, but the header has {len(names)} names")
                for column, place in zip(columns, places, strict=True):
                    column.append(cells[place].strip())
                    if not cells[place].isascii() and _UNDECODED.search(cells[place]):
                        raise csv.Error(f"{names[place]!r} is not UTF-8 text. Save the file as UTF-8")
        except csv.Error as error:
            raise data_error(path, f"line {skip + reader.line_num}", f"{error}.") from None
        found = {}
        for name, column in zip(wanted, columns, strict=True):
            found[name], doubt = _typed(column, delimiter)
            if doubt and most is None:
                warnings.warn(f"{path}: the column {name!r} {doubt}.", DataWarning, stacklevel=2)
        return found

    def describe(self, count: int | None) -> dict[str, Field]:
        """Long runs of numbered columns, which are an image's pixels, are left out."""
        names = [self.names[place] for place in unnumbered(self.names)]
        names = [name for name in names if name and names.count(name) == 1]
        return {name: field for name, (field, _) in self._columns(names, _DESCRIBED_ROWS).items()} if names else {}

    def has(self, name: str) -> bool:
        return name in self.names

    def open(self, name: str) -> Typed | None:
        if self.has(name) and name not in self._read:
            self._read |= self._columns([*filter(self.has, dict.fromkeys((name, *self._claimed)))])
        return self._read.get(name)
