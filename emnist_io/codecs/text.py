"""Parse and format rows of numbers as text. A tuned parser reads plain integers, and NumPy's reads everything else."""

import csv
import re
from dataclasses import dataclass

import numpy as np

from ..base.compiling import kernel
from . import CodecError

_LF, _CR, _SPACE, _QUOTE, _COMMA, _ZERO = b'\n\r ",0'
_IS_CONTENT = np.array([byte > _SPACE and byte not in b",;|\"'[]()" for byte in range(256)])


@dataclass(frozen=True)
class Cut:
    """A selection of the cells of each line, for tables whose other cells are not to be parsed."""

    delimiter: str
    keep: tuple[bool, ...]  # for each column
    unpack: bool = False  # The one cell that is kept is a list of numbers. They become cells, with commas between.


@dataclass(frozen=True)
class Dialect:
    """The format of the rows of one text table."""

    delimiter: str  # a space stands for any run of blanks
    columns: int
    trailing: bool = False  # each row ends with a delimiter
    cut: Cut | None = None  # It is applied first, and the rest describes what it leaves.


class RowError(CodecError):
    """A line that is not a row of numbers. The caller adds the file, and the number of the block's first line."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line  # counted from 0, within the block


class WrongLength(RowError):
    """A line that has more or fewer cells than the table has columns."""


@dataclass(frozen=True)
class Rows:
    """The numbers in one block of lines.

    ``values`` is uint8 if the tuned parser read it. Labels and row numbers can be larger than 255, so ``ends`` has the
    exact values of the three columns that may hold them: the first two and the last.
    """

    values: np.ndarray
    ends: np.ndarray
    lines: np.ndarray  # of each row, counted from 0 within the block
    line_count: int


@kernel
def _parse(
    text: np.ndarray, delimiter: int, values: np.ndarray, ends: np.ndarray, lines: np.ndarray
) -> tuple[int, int]:
    """Parse lines of plain integers. ``text`` ends in LF.

    Returns the numbers of rows and lines, or (-1, 0) at the first thing that it is not sure of.
    """
    one = np.uint64(1)
    last = np.uint64(values.shape[1] - 1)
    at = np.uint64(0)
    size = np.uint64(len(text))
    row = line = 0
    while at < size:
        if text[at] == _CR and text[at + one] == _LF:
            at += one
        if text[at] == _LF:
            at += one
            line += 1
            continue
        if row == len(values):
            return -1, 0
        out = values[row]
        column = np.uint64(0)
        while True:
            # Most of an image is background, so runs of "0," get a loop of their own.
            while one < column < last and text[at] == _ZERO and text[at + one] == delimiter:
                out[column] = 0
                at += np.uint64(2)
                column += one
            start = at
            value = np.uint64(0)
            digit = np.uint8(text[at] - _ZERO)
            while digit < 10:
                value = value * np.uint64(10) + np.uint64(digit)
                at += one
                digit = np.uint8(text[at] - _ZERO)
            if at - start - one >= np.uint64(15):  # more than 15 digits, or none, which wraps around
                return -1, 0
            if column <= one:
                ends[row, column] = value
            elif column < last and value > np.uint64(255):
                return -1, 0
            out[column] = value
            if column == last:
                ends[row, 2] = value
                break
            if text[at] != delimiter:
                return -1, 0
            at += one
            column += one
        if text[at] == _CR:
            at += one
        if text[at] != _LF:
            return -1, 0
        lines[row] = line
        at += one
        row += 1
        line += 1
    return row, line


def _parse_tuned(text: bytes | memoryview, dialect: Dialect) -> Rows | None:
    """Parse with the tuned parser. Returns None if the text is not for it."""
    if dialect.trailing or dialect.columns < 3:
        return None
    max_rows = len(text) // (2 * dialect.columns) + 1
    values = np.empty((max_rows, dialect.columns), np.uint8)
    ends = np.empty((max_rows, 3))
    lines = np.empty(max_rows, np.int64)
    data = np.frombuffer(text, np.uint8)
    data.flags.writeable = False
    rows, line_count = _parse(data, ord(dialect.delimiter), values, ends, lines)
    if rows < 0:
        return None
    return Rows(values[:rows], ends[:rows], lines[:rows], line_count)


def is_blank(line: str) -> bool:
    """Whether a line has nothing but white space, delimiters and quotes."""
    return not line.strip(" \t\r,;|\"'\x1a\xa0")


def fields(line: str, delimiter: str) -> list[str]:
    """Return the cells of one line, without quotes or padding."""
    line = line.strip("\r")
    try:
        if delimiter == " ":
            cells = next(csv.reader([" ".join(line.split())], delimiter=" "))
        else:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = [line]
    return [cell.strip().strip("'") for cell in cells]


_NUMBER = re.compile(r"[-+]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?|inf|nan)", re.IGNORECASE)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _cells(line: str, number: int, dialect: Dialect) -> list[str]:
    """Return the cells of the line with this ``number``. Raises RowError unless they are a whole row of numbers."""
    cells = fields(line, dialect.delimiter)
    if len(cells) == dialect.columns + 1 and not cells[-1]:
        cells.pop()
    if len(cells) != dialect.columns:
        raise WrongLength(number, f"{len(cells)} values, but other rows have {dialect.columns}.")
    for column, cell in enumerate(cells, 1):
        if not is_number(cell):
            problem = f"holds {cell[:40]!r}" if cell else "is empty"
            raise RowError(number, f"column {column} {problem}, but a number was expected.")
    return cells


def _load(lines: list[str], delimiter: str) -> np.ndarray:
    return np.loadtxt(lines, delimiter=None if delimiter == " " else delimiter, comments=None, ndmin=2)


def _parse_any(text: str, dialect: Dialect) -> Rows:
    """Parse with NumPy, which takes any spelling of a number."""
    all_lines = text.split("\n")[:-1]
    line_numbers = [number for number, line in enumerate(all_lines) if not is_blank(line)]
    values = np.empty((0, dialect.columns))
    if line_numbers:
        lines = [all_lines[number] for number in line_numbers]
        if dialect.delimiter != ",":  # A comma is then a decimal point.
            lines = [line.replace(",", ".") for line in lines]
        try:
            values = _load(lines, dialect.delimiter)
        except ValueError:
            pass
        if values.shape != (len(line_numbers), dialect.columns):  # quotes, trailing delimiters, or an error to report
            cells = (_cells(all_lines[number], number, dialect) for number in line_numbers)
            values = _load([" ".join(row).replace(",", ".") for row in cells], " ")
    ends = values[:, [0, min(1, dialect.columns - 1), -1]]
    return Rows(values, ends, np.array(line_numbers, np.int64), len(all_lines))


@kernel
def _cut(
    text: np.ndarray,
    delimiter: int,
    keep: np.ndarray,
    unpack: bool,
    is_content: np.ndarray,
    out: np.ndarray,
    lines: np.ndarray,
) -> int:
    """Copy the kept cells of ``text``, which ends in LF, to ``out``. Returns the number of bytes written.

    Each row of ``lines`` gets three facts about a line: its number of cells, the number of cells up to the last that
    has content, and whether any kept cell has content.
    """
    at = size = 0
    for line in range(len(lines)):
        column = filled = kept = 0
        line_start = size
        has_content = False
        while True:
            start = at
            cell_has_content = False
            while text[at] == _SPACE and delimiter != _SPACE:
                at += 1
            quoted = was_quoted = text[at] == _QUOTE
            if quoted:
                at += 1
            while text[at] != _LF and (quoted or text[at] != delimiter):
                quoted ^= was_quoted and text[at] == _QUOTE
                cell_has_content |= is_content[text[at]]
                at += 1
            if column < len(keep) and keep[column]:
                if kept:
                    out[size] = delimiter
                    size += 1
                for source in range(start, at):
                    if not unpack or is_content[text[source]]:
                        out[size] = text[source]
                        size += 1
                    elif size > line_start and out[size - 1] != _COMMA:
                        out[size] = _COMMA
                        size += 1
                if unpack and size > line_start and out[size - 1] == _COMMA:
                    size -= 1
                kept += 1
                has_content = has_content or cell_has_content
            column += 1
            at += 1
            if cell_has_content:
                filled = column
            if text[at - 1] == _LF:
                break
        out[size] = _LF
        size += 1
        lines[line, 0] = column
        lines[line, 1] = filled
        lines[line, 2] = has_content
    return size


def cut_lines(text: bytes, cut: Cut) -> tuple[bytes, np.ndarray, np.ndarray]:
    """Return the lines with only the kept cells, which lines are not blank, and which have content in a kept cell."""
    if cut.delimiter == " ":
        text = b"\n".join(b" ".join(line.split()) for line in text.split(b"\n"))
    out = np.empty(len(text), np.uint8)
    lines = np.empty((text.count(b"\n"), 3), np.int64)
    data = np.frombuffer(text, np.uint8)
    keep = np.array(cut.keep)
    size = _cut(data, ord(cut.delimiter), keep, cut.unpack, _IS_CONTENT, out, lines)
    cells, filled, has_content = lines.T
    has_wrong_length = (filled > 0) & ((cells < len(keep)) | (filled > len(keep)))
    for line in np.flatnonzero(has_wrong_length).tolist():
        if not is_blank(text.split(b"\n")[line].decode(errors="replace")):
            raise WrongLength(line, f"{cells[line]} values, but the header has {len(keep)} names.")
        filled[line] = 0
    return out[:size].tobytes(), filled > 0, has_content > 0


def parse(text: bytes | memoryview, dialect: Dialect) -> Rows:
    """Parse whole lines of UTF-8, each ending in LF."""
    if len(text) and text[-1] != _LF:
        raise ValueError("The text must end with a newline.")
    if dialect.cut:
        text, is_row, has_content = cut_lines(bytes(text), dialect.cut)
        empty_rows = np.flatnonzero(is_row & ~has_content)
        if len(empty_rows):
            raise RowError(int(empty_rows[0]), "the row has no pixels.")
    return _parse_tuned(text, dialect) or _parse_any(bytes(text).decode(errors="replace"), dialect)


@kernel
def _format(labels: np.ndarray, rows: np.ndarray, out: np.ndarray) -> int:
    """Write uint8 rows to ``out`` as CSV, after their labels unless ``labels`` is empty. Returns the bytes written."""
    at = 0
    for row in range(len(rows)):
        first_column = -1 if len(labels) else 0  # Column -1 is the label.
        for column in range(first_column, rows.shape[1]):
            value = labels[row] if column < 0 else np.int64(rows[row, column])
            digits = 1
            rest = value // 10
            while rest:
                digits += 1
                rest = rest // 10
            for place in range(digits - 1, -1, -1):
                out[at + place] = _ZERO + value % 10
                value = value // 10
            out[at + digits] = _COMMA
            at += digits + 1
        out[at - 1] = _LF
    return at


def format_rows(labels: np.ndarray | None, rows: np.ndarray) -> bytes:
    """Format rows as comma-separated lines, label first. Every value reads back exactly."""
    if rows.dtype == np.uint8 and (labels is None or labels.min() >= 0):
        out = np.empty(len(rows) * (4 * rows.shape[1] + 21), np.uint8)
        if labels is None:
            labels = np.empty(0, np.int64)
        size = _format(labels, np.ascontiguousarray(rows), out)
        return out[:size].tobytes()
    if rows.dtype == np.bool_:  # "True" is no number, and a plain 1 would be read back as a pixel, which is 1 / 255.
        rows = rows.astype(np.float32)
    if labels is None:
        starts = [""] * len(rows)
    else:
        starts = [f"{label}," for label in labels.tolist()]
    lines = (start + ",".join(map(repr, row)) + "\n" for start, row in zip(starts, rows.tolist(), strict=True))
    return "".join(lines).encode()
