"""The delimiter and the header of any text table, found from its first lines."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...base.errors import data_error
from ...codecs.suffixes import is_image_name
from ...codecs.text import fields, is_blank, is_number
from . import lines
from .lines import TextFile

# If several divide the lines equally well, the first wins. Text between tabs may hold any of the others.
DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}

_TOP_LINES = 40
_TOP_BYTES = 1 << 20  # Past this, a few lines say enough.
_WIDE = 16  # columns. A table of numbers that has so many may have several lines of names.
_COMMENT = re.compile(r"\s*#(\s|#|$)")
_LONG_RUN = re.compile(r"(?<![0-9. ])([0-9. ]{400})[0-9. ]+")


class Line(NamedTuple):
    """A line of a file that is not blank."""

    number: int  # counted from 0
    text: str


class Row(NamedTuple):
    """A line, divided into cells."""

    number: int
    cells: list[str]


@dataclass(frozen=True)
class Header:
    """A table's column names, its delimiter, and the line at which its rows start."""

    names: list[str]
    delimiter: str
    skip: int  # lines before the first row
    is_named: bool = True  # False if the file has no header. The names are then "1", "2", ...


def numbered_columns(count: int, delimiter: str, skip: int) -> Header:
    """Return the header of a table that has none, whose columns are called "1", "2", ..."""
    names = [str(number) for number in range(1, count + 1)]
    return Header(names, delimiter, skip, is_named=False)


def first_lines_in(blocks: Iterable[bytes]) -> list[Line]:
    """Return the first lines that are not blank. Each block ends with a newline."""
    every_line = (line.decode(errors="replace") for block in blocks for line in block[:-1].split(b"\n"))
    top: list[Line] = []
    size = 0
    for number, text in enumerate(every_line):
        if not is_blank(text) or text == '""':
            top.append(Line(number, text))
            size += len(text)
        if len(top) == _TOP_LINES or (len(top) >= 6 and size > _TOP_BYTES):
            break
    return top


def first_lines(text: TextFile) -> list[Line]:
    """Return the file's first lines that are not blank."""
    with closing(lines.blocks(text)) as blocks:
        return first_lines_in(blocks)


def cells_of(line: str, delimiter: str) -> list[str]:
    """Return the cells of a line. One that holds a whole image is cut short, as the csv module refuses long cells."""
    if delimiter == "\t":  # A quotation mark may be part of the text here.
        return [cell.strip().strip("\"'") for cell in line.split("\t")]
    if delimiter != " " and " " in line:
        line = _LONG_RUN.sub(r"\1", line)
    return fields(line, delimiter)


def _count_numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell]


def _usual_width(rows: list[list[str]]) -> int:
    """Return the commonest number of cells. A later row counts for more, as titles come first."""
    votes: Counter[int] = Counter()
    for weight, cells in enumerate(rows, 1):
        votes[len(cells)] += weight
    return max(votes, key=lambda width: (votes[width], width))


def _is_wanted(cells: list[str], wanted: Collection[str]) -> bool:
    """Whether a cell has a wanted name. A name such as "2" may also be the number of a column, and so says nothing."""
    return any(name in cells and not (name.isdecimal() and int(name) <= len(cells)) for name in wanted)


def _spaces_divide_all_rows(top: list[Line], rows: list[list[str]], width: int) -> bool:
    """Whether spaces divide the first row, and give all later ones ``width`` cells."""
    starts_with_count = len(rows) > 1 and is_number(top[0].text.strip())  # CelebA's lists begin with their length.
    if starts_with_count:
        return all(len(cells) == width for cells in rows[2:])
    return len(rows[0]) > 1 and all(len(cells) == width for cells in rows[1:])


def _fit(delimiter: str, top: list[Line], wanted: Collection[str]) -> tuple[bool, bool, int, bool]:
    """Return how well a delimiter divides the lines. A larger result is better."""
    rows = [cells_of(line.text, delimiter) for line in top]
    width = _usual_width(rows)
    agreeing = sum(len(cells) == width for cells in rows)
    # "0,5 0,5" is two numbers, and so is "1, 2", which has no "1,".
    are_numbers = all(is_number(cell) and not cell.endswith(",") for cell in rows[-1])
    is_divided = width > 1
    if delimiter == " " and not are_numbers:  # Text has spaces too, so they must divide all rows alike.
        is_divided = is_divided and _spaces_divide_all_rows(top, rows, width)
        agreeing = 0
    named = [cells for cells in rows if _is_wanted([cells[0].lstrip("# "), *cells[1:]], wanted)]
    # CelebA's header has no name for the first column, so one word may name two columns.
    has_wanted = bool(named) and (len(named[0]) > 1 or width == 1 or (delimiter == " " and is_divided))
    names_a_file = any(is_image_name(os.fsencode(cell)) for cell in rows[-1][:2])
    return has_wanted, is_divided, agreeing, are_numbers or names_a_file


def _delimiter(top: list[Line], wanted: Collection[str]) -> str:
    """Return the delimiter that gives the most lines the same number of cells. For a single column it is a tab."""
    present = [mark for mark in DELIMITERS if mark == "\t" or any(mark in line.text for line in top)]
    return max(present, key=lambda mark: _fit(mark, top, wanted))


def is_header(cells: list[str]) -> bool:
    """Whether the cells are mostly words, or count 0, 1, 2, ... as the names that pandas gives."""
    filled = _filled(cells)
    numbers = [cell for cell in filled if is_number(cell)]
    if 2 * len(numbers) < len(filled):
        return True
    # A row with one typo in it must not pass for a header.
    least = 10 if len(numbers) == len(cells) else 4
    for start in (0, 1):
        counted = [str(start + place) for place in range(len(numbers))]
        if len(numbers) >= least and numbers in (counted, sorted(counted)):
            return True
    return False


def _is_renamed_row(cells: list[str], below: list[str]) -> bool:
    """Whether pandas took a first row for the header, and made its repeats distinct: 0, 0.1, 0.2, ... 0.10."""
    uses: Counter[str] = Counter()
    for cell in _filled(cells):
        value, _, repeat = cell.rpartition(".")
        is_repeat = repeat == str(uses[value])
        if uses[cell] or not (is_number(cell) or is_repeat):
            return False
        if uses[value] and is_repeat:
            uses[value] += 1
        else:
            uses[cell] += 1
    most = max(uses.values(), default=0)
    has_fractions = any("." in cell for cell in below)
    return most > 10 or (most > 2 and not has_fractions)  # No number is written as 0.10.


def _is_above_the_table(cells: list[str], following: list[str], last: list[str], width: int) -> bool:
    """Whether a line is a title, or an upper line of names. ``last`` is a row from further down."""
    filled = _filled(cells)
    numbers = _count_numbers(filled)
    used_columns = len(filled)
    if not cells[0]:  # An index column has no name.
        used_columns += 1
    if 2 * used_columns <= width:
        # Among rows of numbers, a short one is corrupt.
        return 2 * numbers <= len(filled) or cells[0].startswith("#") or not is_number(last[0] or "0")
    if len(cells) < width and is_header(cells):
        return not _count_numbers(following) and _count_numbers(last) > 0
    if width < _WIDE or is_header(last) or not (is_header(cells) and is_header(following)):
        return False
    # Below a header, a line that counts 0, 1, 2, ... is a ramp, unless it tells apart names that are all alike.
    words = len(_filled(following)) - _count_numbers(following)
    has_distinct_names = 2 * len(set(cells)) > len(cells)
    return 2 * words >= len(_filled(following)) or (words > 0 and not has_distinct_names)


def _is_title_above_names(cells: list[str], following: list[str], wanted: Collection[str]) -> bool:
    """Whether the next line has a wanted name, and this one has only words, with no number or file name."""
    if not _is_wanted(following, wanted) or any("." in cell for cell in cells):
        return False
    return not _count_numbers(cells + following)


def _without_titles(rows: list[Row], wanted: Collection[str]) -> list[Row]:
    """Return the rows from the header on, or from the first row of data if there is no header."""
    if len(rows) > 1 and _is_renamed_row(rows[0].cells, rows[1].cells):
        rows = rows[1:]
    last = max((row.cells for row in rows[-2:]), key=len)
    width = _column_count([row.cells for row in rows])
    for index, (row, following) in enumerate(itertools.pairwise(rows)):
        if _is_wanted(row.cells, wanted) and (len(_filled(row.cells)) > 1 or width <= 2):
            return rows[index:]
        if _is_title_above_names(row.cells, following.cells, wanted):
            continue
        if not _is_above_the_table(row.cells, following.cells, last, width):
            return rows[index:]
    return rows[-1:]


def _column_count(rows: list[list[str]]) -> int:
    """Return the usual width, without the columns at the end that are empty in every row."""
    count = _usual_width(rows)
    while count > 1 and not any(len(cells) >= count and cells[count - 1] for cells in rows):
        count -= 1
    return count


def _as_header(row: Row, below: list[list[str]], delimiter: str) -> Header:
    names = [row.cells[0].lstrip("# "), *row.cells[1:]]
    count = _column_count(below) if below else len(names)
    while len(names) > count and not names[-1]:
        names.pop()
    if len(names) == count - 1 and (len(names) > 1 or delimiter == " "):  # R and CelebA name no first column.
        names.insert(0, "")
    return Header(names, delimiter, row.number + 1)


def _header_in_comment(comment: Line, header: Header, rows: list[list[str]], wanted: Collection[str]) -> Header:
    """Take the names from a comment, where numpy.savetxt writes them. Any other comment leaves ``header`` as it is."""
    cells = cells_of(comment.text.lstrip("# "), header.delimiter)
    if len(cells) != len(header.names):
        return header
    are_numbers = all(map(is_number, _filled(rows[0])))
    are_single_words = header.delimiter != " " and not any(" " in cell for cell in cells)
    if _is_wanted(cells, wanted) or (len(cells) > 1 and (are_numbers or are_single_words)):
        return replace(header, names=cells, is_named=True)
    return header


def _plain_list(top: list[Line], are_samples: Callable[[list[str]], bool]) -> Header | None:
    """Return the header of a plain list, or None if this is not one.

    Each line of such a list has a sample's name, a space, and either more columns or one text with spaces in it.
    """
    rows = [line.text.split() for line in top]
    if any("\t" in line.text for line in top) or any(len(row) < 2 or re.search("[,;|]", row[0]) for row in rows):
        return None
    if not are_samples([row[0] for row in rows[:3]]):
        return None
    columns = list(zip(*rows, strict=False))
    numeric = [place for place in range(1, len(columns)) if all(map(is_number, columns[place]))]
    count = min(max(numeric, default=0) + 2, len(columns))
    return numbered_columns(count, " ", top[0].number)


def _is_row_by_its_cells(header: Header, below: list[list[str]]) -> bool:
    if is_header(header.names):
        return False
    # In a row that is long enough for an image, one word is its label or a typo.
    return len(header.names) > 4 or (bool(header.names[0]) and all(map(is_number, _filled(header.names))))


def refuse_non_text(path: str, start: str) -> None:
    """Raise if a file that begins with ``start`` is a web page or binary data."""
    if re.match(r"\s*<(!doctype|html|head|\?xml)", start, re.IGNORECASE):
        raise data_error(path, None, "is a web page, not data. The download probably failed; fetch the file again.")
    if "\0" in start[:200]:
        raise data_error(path, None, "is not text: it starts with binary data.")


def read_header(
    path: str,
    top: list[Line],
    wanted: Collection[str] = (),
    is_row: Callable[[Header, list[list[str]]], bool] = _is_row_by_its_cells,
    are_samples: Callable[[list[str]], bool] | None = None,
) -> Header:
    """Find the delimiter, skip titles and comments, and tell a header from a first row.

    Args:
        top: The file's first lines.
        wanted: The column names that the user has asked for. A line that has one is the header.
        is_row: Given the first line as a header, and the rows below it, says that it is a row too.
        are_samples: Says whether some words are the names of samples, for a table that may list them.
    """
    uncommented = [line for line in top if not _COMMENT.match(line.text)]
    if not uncommented:
        raise data_error(path, None, "the file has no rows.")
    refuse_non_text(path, top[0].text)
    header = _plain_list(uncommented, are_samples) if are_samples else None
    if header is None:
        delimiter = _delimiter(uncommented, wanted)
        rows = [Row(line.number, cells_of(line.text, delimiter)) for line in uncommented]
        rows = _without_titles(rows, wanted)
        cells = [row.cells for row in rows]
        header = _as_header(rows[0], cells[1:], delimiter)
        if _is_wanted(header.names, wanted) or not is_row(replace(header, names=cells[0]), cells[1:]):
            if len(rows) == 1:
                raise data_error(path, f"line {header.skip}", "the file has no rows below this header.")
            return header
        header = numbered_columns(_column_count(cells), delimiter, rows[0].number)
    comments = [line for line in top if line.number < header.skip and _COMMENT.match(line.text)]
    if not comments:
        return header
    first_rows = [cells_of(line.text, header.delimiter) for line in uncommented if line.number >= header.skip]
    return _header_in_comment(comments[-1], header, first_rows, wanted)
