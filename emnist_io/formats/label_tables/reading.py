"""Open a table of labels, and find out whether its first line is a header or a row."""

import codecs
from collections.abc import Callable

from ...base.errors import data_error
from ...codecs.text import fields, is_number
from ...storage.files import File
from ...storage.inflate import peek
from ..csv.dialect import refuse_non_text
from ..csv.header import Header, Lines, find_header, numbered_columns
from ..csv.named import NamedColumns
from ..readings.names import LABEL_NAMES, ROW_NUMBER_NAMES
from .records import Records

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".csv.gz", ".tsv.gz")  # of the files that may be such a table

Columns = NamedColumns | Records


def _first_line(top: Lines, wanted: tuple[str, ...]) -> Header:
    """The first line below any titles, taken for a header whatever it holds."""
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


def _is_a_row(file: File, first: Header, count: int | None) -> bool:
    """Whether the first line is a row and no header, in a table whose rows go with ``count`` samples in order."""
    if all(map(is_number, first.names)):
        return True
    if any(len(name) != 1 and name.lower() in LABEL_NAMES | ROW_NUMBER_NAMES for name in first.names):
        return False
    below = numbered_columns(len(first.names), first.delimiter, first.skip)
    columns = NamedColumns(file, tuple(below.names), below)
    words = [(name, columns.cells(x)) for name, x in zip(first.names, below.names, strict=True) if not is_number(name)]
    if any(all(map(is_number, cells)) for _, cells in words):
        return False
    return any(name in cells for name, cells in words) or len(words[0][1]) + 1 == count


def open_table(
    path: str, wanted: tuple[str, ...], is_a_sample: Callable[[str], bool] | None, count: int | None
) -> tuple[Columns, bool]:
    """The table, and whether it has a header. ``is_a_sample`` knows the samples' names, if they have any."""
    file = File.at(path)
    if peek(file, 64).removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"[")) or path.endswith(".jsonl"):
        return Records(file), True
    if not (top := NamedColumns(file, ()).top):
        raise data_error(path, None, "the file has no rows.")
    refuse_non_text(path, top[0][1])
    first = _first_line(top, wanted)
    if is_a_sample and len(first.names) == 1 and all(" " in x and is_a_sample(x.split()[0]) for _, x in top[:3]):
        return Records(file, as_pairs=True), True
    if any(name in first.names and not is_number(name) for name in wanted):
        is_row = False
    elif is_a_sample and any(is_a_sample(name) and not is_number(name) for name in first.names):
        is_row = True
    else:
        is_row = _is_a_row(file, first, count)
    header = numbered_columns(len(first.names), first.delimiter, first.skip - 1) if is_row else first
    columns = NamedColumns(file, (), header)
    return NamedColumns(file, tuple(columns.offered()[:64]), header), not is_row
