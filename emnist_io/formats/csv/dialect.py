"""From a CSV file's first lines: the delimiter, the header, and where the rows start."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ...base.errors import data_error
from ...codecs.text import Dialect, fields, is_blank, is_number

TOP_LINES = 40  # that are looked at, blank ones apart
DELIMITERS = {";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces", ",": "commas"}


@dataclass(frozen=True)
class Top:
    """What the first lines of a file say about the rest."""

    dialect: Dialect
    names: list[str] | None
    skip: int  # lines before the first row
    # Where further columns stand around the image's: how many before and after, and which of those is the label.
    # They are cut out of each line before it is parsed, and `dialect` and `names` describe what is left.
    cut: tuple[int, int, int | None] | None = None

    def note(self) -> str:
        header = "a header" if self.names else "no header"
        return f"{self.dialect.columns} columns separated by {DELIMITERS[self.dialect.delimiter]}, {header}"


def _numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))


def _delimiter(lines: list[str]) -> str:
    """The one that finds the most numbers. Commas must win outright: "0,5;0,5" is two numbers, not three."""

    def count(line: str, mark: str) -> int:
        return _numbers([cell for cell in fields(line, mark) if not cell.endswith(",")])  # "1, 2" has no "1,"

    found = {mark: sum(count(line, mark) for line in lines if mark in line) for mark in DELIMITERS}
    best = max(found, key=lambda mark: found[mark])
    return best if found[best] else ","


def is_header(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    numbers = [cell for cell in filled if is_number(cell)]
    if 2 * len(numbers) < len(filled):
        return True
    # pandas names columns 0, 1, 2, ... A row with one typo in it must not pass for a header.
    least = 10 if len(numbers) == len(cells) else 4
    return len(numbers) >= least and any(numbers == [str(n + first) for n in range(len(numbers))] for first in (0, 1))


def unnumbered(names: list[str]) -> list[int]:
    """The places of the columns that are not in a numbered series, as pixel0, pixel1, ... are."""
    stems = [re.sub(r"[0-9]+", "0", name) for name in names]
    counts = Counter(stems)
    return [place for place, stem in enumerate(stems) if counts[stem] < 4]


def _refuse_non_text(path: str, start: str) -> None:
    if start.startswith("PK\x03\x04"):
        raise data_error(path, None, "is a zip archive (or a spreadsheet), not CSV. Unzip it, or save it as CSV.")
    if re.match(r"\s*<(!doctype|html|head|\?xml)", start, re.IGNORECASE):
        raise data_error(path, None, "is a web page, not data. The download probably failed; fetch the file again.")
    if "\0" in start[:200]:
        raise data_error(path, None, "is not CSV, HDF5, tar or IDX: it starts with binary data of another kind.")


def read_top(path: str, blocks: Iterable[bytes]) -> Top:
    every = (line.decode(errors="replace") for block in blocks for line in block[:-1].split(b"\n"))
    lines = list(itertools.islice(((n, line) for n, line in enumerate(every) if not is_blank(line)), TOP_LINES))
    if not lines:
        raise data_error(path, None, "the file has no rows.")
    _refuse_non_text(path, lines[0][1])
    delimiter = _delimiter(sorted((line for _, line in lines), key=len)[-2:])
    # Plain rows all look alike, so a few of them say enough.
    rows: list[tuple[int, list[str]]] = []
    above: list[list[str]] = []
    widest = max(sum(map(bool, fields(line, delimiter))) for _, line in lines[-2:])
    for number, line in lines:
        cells = fields(line, delimiter)
        filled = [cell for cell in cells if cell]
        is_title = 2 * len(filled) <= widest and 2 * _numbers(filled) <= len(filled)
        # A comment, but not a full row whose first cell is a spreadsheet's #N/A.
        is_title |= line.lstrip().startswith("#") and 2 * len(filled) <= widest
        if rows or not (is_title or (is_header(cells) and not (above and _numbers(filled) == len(filled)))):
            rows.append((number, cells))
        elif not is_title:
            above.append(cells)
        if len(rows) == 5:
            break
    if not rows:
        raise data_error(path, f"line {lines[-1][0] + 1}", "the file has no rows of numbers up to here.")
    trailing = all(not cells[-1] for _, cells in rows)
    columns = Counter(len(cells) - trailing for _, cells in rows).most_common(1)[0][0]
    names = above[-1] if above else None
    if names and trailing and names[-1] and len(names) == columns + 1:  # The last column just starts out empty.
        trailing, columns = False, columns + 1
    if names:
        names = names[:-1] if len(names) == columns + 1 and not names[-1] else names
        names = [names[0].lstrip("# "), *names[1:]]
        if len(names) == columns + 1 and not names[0]:  # numpy.savetxt's "# " before names that spaces separate
            names = names[1:]
        if len(names) == columns - 1:  # R leaves out the name of the row numbers.
            names = ["", *names]
        if len(names) != columns:
            problem = f"{columns} values, but the header above has {len(names)} names."
            raise data_error(path, f"line {rows[0][0] + 1}", problem)
    return Top(Dialect(delimiter, columns, trailing), names, rows[0][0])
