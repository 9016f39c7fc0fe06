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
    has_decimals: bool = False  # The first row spells its numbers as floats.
    is_packed: bool = False  # One cell holds a whole image.
    words: tuple[int, ...] = ()  # the columns that have no number in most of the first rows

    def note(self) -> str:
        header = "a header" if self.names or self.is_packed else "no header"
        cut = self.dialect.cut
        columns, delimiter = (len(cut.keep), cut.delimiter) if cut else (self.dialect.columns, self.dialect.delimiter)
        return f"{columns} columns separated by {DELIMITERS[delimiter]}, {header}"


def _numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))


def delimiter_of(lines: list[str]) -> str:
    """The delimiter that finds the most numbers. A comma must win outright: "0,5;0,5" is two numbers, not three."""

    def count(line: str, mark: str) -> int:
        return _numbers([cell for cell in fields(line, mark) if not cell.endswith(",")])  # "1, 2" has no "1,"

    found = {mark: sum(count(line, mark) for line in lines if mark in line) for mark in DELIMITERS}
    best = max(found, key=lambda mark: found[mark])
    return best if found[best] else ","


def _is_renamed_row(cells: list[str], below: list[str]) -> bool:
    """Whether pandas took a first row for the header, and made its repeats distinct: 0, 0.1, 0.2, ... 0.10."""
    seen: Counter[str] = Counter()
    for cell in filter(None, cells):
        value, _, repeat = cell.rpartition(".")
        if seen[cell] or not (is_number(cell) or repeat == str(seen[value])):
            return False
        seen[value if seen[value] and repeat == str(seen[value]) else cell] += 1
    most = max(seen.values(), default=0)
    return most > 10 or (most > 2 and not any("." in cell for cell in below))  # No number is written as 0.10.


def is_header(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    numbers = [cell for cell in filled if is_number(cell)]
    if 2 * len(numbers) < len(filled):
        return True
    # pandas names columns 0, 1, 2, ... A row with one typo in it must not pass for a header.
    least = 10 if len(numbers) == len(cells) else 4
    counted = ([str(n + first) for n in range(len(numbers))] for first in (0, 1))
    return len(numbers) >= least and any(numbers in (each, sorted(each)) for each in counted)


def has_decimals(cells: list[str]) -> bool:
    return 2 * sum(is_number(cell) and not cell.lstrip("+-").isdigit() for cell in cells) > len(cells)


def refuse_non_text(path: str, start: str) -> None:
    if re.match(r"\s*<(!doctype|html|head|\?xml)", start, re.IGNORECASE):
        raise data_error(path, None, "is a web page, not data. The download probably failed; fetch the file again.")
    if "\0" in start[:200]:
        raise data_error(path, None, "is not text: it starts with binary data.")


def read_top(path: str, blocks: Iterable[bytes]) -> Top:
    every = (line.decode(errors="replace") for block in blocks for line in block[:-1].split(b"\n"))
    lines = list(itertools.islice(((n, line) for n, line in enumerate(every) if not is_blank(line)), TOP_LINES))
    if not lines:
        raise data_error(path, None, "the file has no rows.")
    refuse_non_text(path, lines[0][1])
    delimiter = delimiter_of(sorted((line for _, line in lines), key=len)[-2:])
    if len(lines) > 1 and _is_renamed_row(*(fields(line, delimiter) for _, line in lines[:2])):
        del lines[0]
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
        # Below a header, a line that counts 0, 1, 2, ... is a ramp, unless it tells apart names that are all alike.
        texts = len(filled) - _numbers(filled)
        is_ramp = above and (not texts or (2 * texts < len(filled) and 2 * len(set(above[-1])) > len(above[-1])))
        if rows or not (is_title or (is_header(cells) and not is_ramp)):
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
    odd = Counter(
        place
        for _, cells in rows
        for place, cell in enumerate(cells[:columns])
        if not (cell.isdigit() or is_number(cell))
    )
    words = tuple(sorted(place for place, count in odd.items() if 2 * count > len(rows)))
    return Top(Dialect(delimiter, columns, trailing), names, rows[0][0], has_decimals(rows[0][1]), words=words)
