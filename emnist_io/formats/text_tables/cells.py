"""The interface of a table of text, and how a column of its cells becomes numbers."""

import re
from abc import abstractmethod
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ...codecs.text import is_number
from ...table.column import objects
from ...table.field import Field
from ...table.in_memory import InMemory
from ...table.table import FieldColumn, typed
from ..listing import NamedFields

# The cells that stand for no value. Their case counts, because "Na" and "na" are the names of real classes.
MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "Null", "null", "NaN", "nan", "NAN"})
WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_CODE = re.compile(r"0[0-9]+|[-+]?[0-9]{16,}")  # such as 007: as a number it would lose digits
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,' \xa0\u202f][0-9]{3})+([.,][0-9]+)?")
_ONE_GROUP = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_TEXT_NAMES = re.compile(r"(^|[ _])(text|txt|transcription|transcript|caption|sentence|words?)$", re.IGNORECASE)
_KEEP_AS_TEXT = 'If the column is text, put its cells in quotation marks, or call it "text".'


class TextTable(NamedFields):
    """Named columns of cells. The file is read once, when the first cell is needed."""

    path: str

    @abstractmethod
    def offered(self) -> list[str]:
        """Return the names of the columns that can be opened."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def cells(self, name: str, rows: np.ndarray | None = None) -> list[str]:
        """Return a column as text, stripped of spaces. Each call makes a new list, which the table does not keep."""

    @abstractmethod
    def open(self, name: str, rows: np.ndarray | None = None) -> FieldColumn | None:
        """Return a column's values, or None if there is no such column."""

    @abstractmethod
    def place(self, row: int) -> tuple[str, str]:
        """Return the file and the place of a row, for an error."""


class Doubt(NamedTuple):
    """A cell that makes its column's type ambiguous, with the words for an error."""

    cell: str
    problem: str


def is_called_text(column: str) -> bool:
    """Return whether a column's name, such as "caption", says that it holds text."""
    return _TEXT_NAMES.search(column) is not None


def as_text(cells: list[str]) -> FieldColumn:
    return Field("", None, kind="text"), InMemory(objects(cells))


def as_numbers(cells: list[str]) -> FieldColumn:
    """Return the cells as int64 if all are whole, and else as float64 with NaN for a missing one."""
    distinct = set(cells)
    if all(map(WHOLE.fullmatch, distinct)):
        return typed(InMemory(np.fromiter(map(int, cells), np.int64, len(cells))))
    values = {cell: np.nan if cell in MISSING else float(cell.replace(",", ".")) for cell in distinct}
    return typed(InMemory(np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))))


def are_numbers(cells: Collection[str]) -> bool:
    """Return whether all cells are numbers or missing, and none is a code such as 007."""
    given = [cell for cell in set(cells) if cell not in MISSING]
    return bool(given) and all(map(is_number, given)) and not any(map(_CODE.fullmatch, given))


def lose_nothing(cells: Collection[str]) -> bool:
    """Return whether these numbers would be written again just as they are. "1.50" would not."""
    given = [cell.replace(",", ".") for cell in set(cells) if cell not in MISSING]
    return all(WHOLE.fullmatch(cell) or repr(float(cell)) == cell for cell in given)


def _ambiguous_mark(cells: list[str], delimiter: str) -> str | None:
    """Return the first of these numbers whose point or comma may be either a decimal mark or a thousands separator."""
    # Beside semicolons a comma is the usual decimal mark, and beside other delimiters a point is.
    if delimiter == ";":
        usual = ","
        unusual = "."
    else:
        usual = "."
        unusual = ","
    suspects = [cell for cell in cells if unusual in cell]
    is_mixed = any(usual in cell for cell in cells)
    if suspects and (is_mixed or all(map(_ONE_GROUP.fullmatch, suspects))):
        return suspects[0]
    return None


def doubt_of_thousands(cells: Collection[str], delimiter: str) -> Doubt | None:
    """Return a ``Doubt`` if every cell of a column is a number, and some may have thousands separators."""
    marked = sorted(cell for cell in set(cells) if cell not in MISSING and not WHOLE.fullmatch(cell))
    grouped = [cell for cell in marked if _GROUPED.fullmatch(cell)]
    if not grouped or not all(is_number(cell) or _GROUPED.fullmatch(cell) for cell in marked):
        return None
    remedy = f"Save the numbers without such marks, and fractions with another count of digits. {_KEEP_AS_TEXT}"
    for cell in grouped:
        if not is_number(cell):
            return Doubt(cell, f"which has marks for thousands. {remedy}")
    suspect = _ambiguous_mark(marked, delimiter)
    if suspect is not None:
        return Doubt(suspect, f"where the mark may be for thousands or for a fraction. {remedy}")
    return None


def doubt_of_text(cells: list[str]) -> Doubt | None:
    """Return a ``Doubt`` if a column that is not all numbers is mostly numbers."""
    distinct = {cell for cell in set(cells) if cell not in MISSING}
    words = {cell for cell in distinct if not is_number(cell)}
    if any(map(_CODE.fullmatch, distinct)) or len(words) == len(distinct):
        return None
    word_count = sum(map(words.__contains__, cells))
    given_count = sum(map(distinct.__contains__, cells))
    if 2 * word_count >= given_count:
        return None
    remedy = f"Correct that cell, or empty it for NaN. {_KEEP_AS_TEXT}"
    return Doubt(next(filter(words.__contains__, cells)), f"but most of its cells are numbers. {remedy}")
