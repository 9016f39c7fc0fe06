"""Open a table of labels, and find out whether its first line is a header or a row."""

import codecs
import functools
import re

from ...base.errors import data_error
from ...codecs.text import fields, is_number
from ...formats.csv.dialect import refuse_non_text
from ...formats.tables import Delimited, Records, TextTable
from ...formats.tables.header import Header, Lines, find_header, numbered_columns, top_of
from ...storage.files import File
from ...storage.finding import file_at
from ...storage.inflate import peek
from ..names import LABEL_NAMES, ROW_NUMBER_NAMES
from .matching import has_suffix, loosely


class Samples:
    """The paths or the keys of a dataset's samples."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    @functools.cached_property
    def known(self) -> set[str]:
        """How a table may spell them. That takes a second for a million, so cheaper evidence comes first."""
        return set(map(loosely, self.paths))

    def may_include(self, name: str) -> bool:
        return has_suffix(name) or (not is_number(name) and loosely(name) in self.known)


def _is_comment(line: str) -> bool:
    return re.match(r"#(\s|#|$)", line) is not None


def _without_comments(top: Lines, wanted: tuple[str, ...]) -> Lines:
    """A comment that has the names of the columns, as numpy.savetxt writes it, is kept."""
    count = next((place for place, (_, line) in enumerate(top) if not _is_comment(line)), len(top))
    last = top[count - 1][1].lower() if count else ""
    is_header = any(mark in last for mark in ",;\t") and not LABEL_NAMES.isdisjoint(re.split(r"[,;\t# ]+", last))
    is_header |= any(name in re.split(r"[,;\t# ]+", last) for name in wanted if not name.isdecimal())
    return top[count - is_header : count] + [each for each in top[count:] if not _is_comment(each[1])]


def _first_line(top: Lines, wanted: tuple[str, ...]) -> Header:
    """The first line below any titles, taken for a header whatever it holds."""
    tabs = {line.count("\t") for _, line in top}
    if len(tabs) == 1 and tabs.pop():  # Text between tabs may hold any other mark.
        number, line = top[0]
        return Header([cell.strip(' "\r') for cell in line.removeprefix("#").split("\t")], "\t", number + 1)
    found = find_header(top, wanted)
    if len(found.names) > 1 and found.delimiter != " ":
        return found
    is_spaced = len({len(line.split()) for _, line in top[2:] or top[1:]}) == 1
    marks = [mark for mark in "\t;|," + " " * is_spaced if all(mark in line.strip() for _, line in top[-3:])]
    delimiter = marks[0] if marks else "\t"
    number, line = next((each for each in top if not marks or delimiter in each[1]), top[0])
    names = fields(line, delimiter)
    # CelebA, like R, leaves out the name of the first column.
    is_shifted = len(fields(top[-1][1], delimiter)) == len(names) + 1 > 2
    return Header(["name"] * is_shifted + names, delimiter, number + 1)


def _plain_list(top: Lines, samples: Samples) -> Header | None:
    """For lines that have a sample's name, a space, and either further columns or one text with spaces in it."""
    rows = [line.split() for _, line in top]
    if any(
        "\t" in line or len(row) < 2 or re.search("[,;|]", row[0]) for (_, line), row in zip(top, rows, strict=True)
    ):
        return None
    firsts = [row[0] for row in rows[:3]]
    if not all(map(has_suffix, firsts)) and not samples.known.issuperset(map(loosely, firsts)):
        if not all(re.fullmatch(r"[^0-9].*[0-9].*", name) for name in firsts):  # ids, though not of these samples
            return None
    numbers = [place for place, column in enumerate(zip(*rows, strict=False)) if place and all(map(is_number, column))]
    count = min(max(numbers, default=0) + 2, *map(len, rows))
    return numbered_columns(count, " ", top[0][0])


def _is_a_row(file: File, top: Lines, first: Header, count: int | None) -> bool:
    """Whether the first line is a row and no header, in a table whose rows go with ``count`` samples in order."""
    if all(map(is_number, first.names)):
        return True
    if any(len(name) != 1 and name.lower() in LABEL_NAMES | ROW_NUMBER_NAMES for name in first.names):
        return False
    below = Delimited(file, numbered_columns(len(first.names), first.delimiter, first.skip))
    rows = [fields(line, first.delimiter) for number, line in top if number >= first.skip]
    words = [place for place, name in enumerate(first.names) if not is_number(name)]
    if rows and any(all(len(row) > place and is_number(row[place]) for row in rows) for place in words):
        return False
    return any(first.names[place] in below.cells(below.names[place]) for place in words) or len(below) + 1 == count


def open_table(path: str, wanted: tuple[str, ...], samples: Samples | None, count: int | None) -> TextTable:
    """``wanted`` are the names of the columns that the user has asked for."""
    file = file_at(path)
    if peek(file, 64).removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"[")) or path.endswith(".jsonl"):
        return Records(file)
    if not (top := _without_comments(top_of(file), wanted)):
        raise data_error(path, None, "the file has no rows.")
    refuse_non_text(path, top[0][1])
    if samples and (header := _plain_list(top, samples)):
        return Delimited(file, header)
    first = _first_line(top, wanted)
    if any(name in first.names and not is_number(name) for name in wanted):
        is_row = False
    elif samples and any(map(has_suffix, first.names)):
        is_row = True
    elif samples and LABEL_NAMES.isdisjoint(map(str.lower, first.names)) and any(map(samples.may_include, first.names)):
        is_row = True
    else:
        is_row = _is_a_row(file, top, first, count)
    return Delimited(file, numbered_columns(len(first.names), first.delimiter, first.skip - 1) if is_row else first)
