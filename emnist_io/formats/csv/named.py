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
from .dialect import DELIMITERS, TOP_LINES, is_header, unnumbered

_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_CODE = re.compile(r"0[0-9]+|[0-9]{19,}")  # such as 007: as a number it would lose digits
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
_MISSING = {"", "na", "n/a", "#n/a", "null"}
_UNDECODED = re.compile("[\udc80-\udcff]")
_DESCRIBED_ROWS = 200


def _typed(cells: list[str], delimiter: str) -> tuple[Typed, str | None]:
    """int64 or float64 if all cells are numbers, with NaN for a missing one, and else text. Also any doubt of that."""
    if all(map(_WHOLE.fullmatch, cells)):
        return typed("", InMemory(np.array(list(map(int, cells)), np.int64))), None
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
    grouped = delimiter == ";" and marked and all(map(_THOUSANDS.fullmatch, marked))
    doubt = (
        f"has {marked[0]}, whose point is read as a decimal one. If it marks thousands, remove it" if grouped else None
    )
    return typed("", InMemory(np.array(numbers, np.float64))), doubt


class NamedColumns(OwnFields):
    """The first column that is asked for takes a pass over the file, which also reads all others that are claimed."""

    def __init__(self, file: File, claimed: tuple[str, ...]) -> None:
        self._file, self._claimed, self._read = file, claimed, dict[str, Typed]()

    def _lines(self) -> Iterator[str]:
        with closing(lines.blocks(self._file)) as blocks:
            for block in blocks:
                yield from (line + "\n" for line in block.decode(errors="surrogateescape").split("\n")[:-1])

    @functools.cached_property
    def _header(self) -> tuple[list[str], str, int]:
        """The names, the delimiter, and the number of lines up to the first row. With no header there are no names."""
        top = [
            (n, line)
            for n, line in enumerate(itertools.islice(self._lines(), 10 * TOP_LINES))
            if not is_blank(line.strip())
        ]
        found = []
        for delimiter in reversed(DELIMITERS):
            rows = [(number, fields(line.rstrip("\n"), delimiter)) for number, line in top[:TOP_LINES]]
            widths = sorted(len(cells) for _, cells in rows)
            for (number, cells), (_, below) in itertools.pairwise(rows):
                if 2 * sum(map(bool, cells)) > widths[len(widths) // 2]:  # Lines above this one are titles.
                    if is_header(cells) and len(below) <= len(cells) + 1:
                        # R leaves out the name of the row numbers.
                        names = [""] * (len(below) > len(cells) and bool(below[-1])) + cells
                        found.append(([names[0].lstrip("# "), *names[1:]], delimiter, number + 1))
                    break
        # Spaces separate words too, so they count only where nothing else divides the header.
        return max(found, key=lambda each: (len(each[0]) > 1, each[1] != " ", len(each[0])), default=([], ",", 0))

    @property
    def names(self) -> list[str]:
        return self._header[0]

    def _columns(self, wanted: list[str], most: int | None = None) -> dict[str, Typed]:
        (names, delimiter, skip), path = self._header, self._file.path
        if twice := next((name for name in wanted if names.count(name) > 1), None):
            raise data_error(path, "header", f"two columns are named {twice!r}. Rename one of them.")
        places, columns = [names.index(name) for name in wanted], [list[str]() for _ in wanted]
        text: Iterator[str] = itertools.islice(self._lines(), skip, None)
        text = (" ".join(line.split()) for line in text) if delimiter == " " else text
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in itertools.islice((cells for cells in reader if not is_blank("".join(cells))), most):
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
