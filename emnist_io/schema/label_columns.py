"""Which columns of a table of text are the labels."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..base.errors import data_error
from ..formats.csv.lines import OTHER_ENCODING
from ..formats.text_tables import Delimited, TextTable
from ..formats.text_tables import cells as spelling
from ..table.column import objects
from ..table.in_memory import InMemory
from ..table.table import FieldColumn, typed
from . import names
from .choices import NO_LABELS, choice, undecided
from .labels import labels_in
from .options import Options
from .part import Labels, Part

_ON = {"1", "1.0", "1,0", "True", "TRUE"}
_OFF = {"0", "0.0", "0,0", "False", "FALSE"}
_MOST_OFFERED = 12  # columns that an error message suggests


def _hot_places(table: TextTable, columns: list[str]) -> np.ndarray | None:
    """Return for each row which of ``columns`` is on, or -1 unless exactly one is. None if they are not all 0 or 1."""
    places = np.zeros(len(table), np.int64)
    counts = np.zeros(len(table), np.int64)
    for place, name in enumerate(columns):
        cells = table.cells(name)
        if not set(cells) <= _ON | _OFF:
            return None
        is_on = np.fromiter(map(_ON.__contains__, cells), np.bool_, len(cells))
        places[is_on] = place
        counts += is_on
    return np.where(counts == 1, places, -1)


def are_one_hot(table: TextTable, columns: list[str]) -> bool:
    """Whether there are several columns, of which exactly one is on in each row."""
    if len(columns) <= 1:
        return False
    places = _hot_places(table, columns)
    return places is not None and bool((places >= 0).all())


def _check_label_option(table: TextTable, columns: list[str], options: Options) -> None:
    """Raise if the table lacks a column that label= names."""
    for name in options.label_columns:
        if table.has(name):
            continue
        if any("\ufffd" in column for column in columns):
            raise data_error(table.path, "header", f"is not UTF-8 text. {OTHER_ENCODING}")
        choices = [*(choice(label=column) for column in columns), NO_LABELS]
        raise undecided(table.path, f"has no column {name!r} for label=.", choices)


def named(table: TextTable, columns: list[str], options: Options) -> list[str]:
    """Return the one of ``columns`` that label= or its own name says is the labels, or several that are one-hot."""
    if options.label_columns:
        _check_label_option(table, columns, options)
        return list(options.label_columns)
    coordinates = names.mirrored(columns)
    columns = [name for name in columns if name not in coordinates]
    candidates = [name for name in columns if name.lower() in names.LABEL_NAMES]
    if not candidates:
        candidates = list(filter(names.suggests_labels, columns))
    candidates = [name for name in candidates if name not in options.claimed] or candidates
    if len(candidates) > 1 and not are_one_hot(table, candidates):
        choices = [*(choice(label=name) for name in candidates), NO_LABELS]
        raise undecided(table.path, f"the label is one of {', '.join(map(repr, candidates[:12]))}.", choices, "header")
    return candidates


def unclaimed(columns: list[str], options: Options) -> list[str]:
    """Return the columns that are neither asked for as fields, nor named as ids, positions or splits are."""
    passed_over = {*options.claimed, *names.mirrored(columns)}
    return [name for name in columns if name not in passed_over and not names.is_bookkeeping(name)]


def flags(table: TextTable, columns: list[str]) -> list[str]:
    """Return the columns that hold only 0 and 1."""
    return [name for name in columns if set(table.cells(name)) <= _ON | _OFF]


def repeats(table: TextTable, name: str) -> bool:
    """Whether a column could be classes: it is very short, or holds numbers, or at most half of its words differ."""
    cells = table.cells(name)
    distinct = set(cells)
    if len(cells) <= 4 or spelling.are_numbers(distinct):
        return True
    return 2 * len(distinct) <= len(cells)


def possible(table: TextTable, columns: list[str], options: Options) -> Iterator[str | list[str]]:
    """Yield what label= could be, by the values: one-hot columns, and each column of whole numbers or of names."""
    candidates = unclaimed(columns, options)
    flag_columns = flags(table, candidates)
    if are_one_hot(table, flag_columns):
        yield flag_columns
        candidates = sorted(set(candidates) - set(flag_columns), key=candidates.index)
    offered = 0
    for name in (*candidates, *filter(names.may_number_classes, columns)):
        distinct = set(table.cells(name))
        if not spelling.MISSING.isdisjoint(distinct):
            continue
        if not spelling.are_numbers(distinct) or all(float(cell.replace(",", ".")).is_integer() for cell in distinct):
            yield name
            offered += 1
            if offered == _MOST_OFFERED:
                return


def _values(table: TextTable, name: str, rows: np.ndarray | None) -> FieldColumn:
    """Read a column of labels. Words among numbers stay text: they are classes, or ``labels_in`` reports them."""
    if isinstance(table, Delimited):
        # With one object for each class, all later passes over the labels stay in the processor's cache.
        cells = list(map(sys.intern, table.cells(name)))
        if rows is not None:
            cells = objects(cells)[rows].tolist()
        distinct = set(cells)
        if not spelling.are_numbers(distinct) or not spelling.MISSING.isdisjoint(distinct):
            return spelling.as_text(cells)
        if not spelling.doubt_of_thousands(distinct, table.header.delimiter):
            return spelling.as_numbers(cells)
    values = table.open(name, rows)
    assert values is not None
    return values


def labels_from(part: Part, table: TextTable, columns: list[str], options: Options, rows: np.ndarray | None) -> Labels:
    """Return the labels in one column, or in several that are one-hot.

    ``rows`` has each sample's row in the table, unless they are in its order.
    """
    name = columns[0]

    def place(sample: int) -> tuple[str, str]:
        return table.place(sample if rows is None else int(rows[sample]))

    if len(columns) == 1:
        # One table may serve a training and a validation folder, which must number the classes alike.
        absent: set[str] = set()
        if rows is not None and len(rows) != len(table):
            absent = set(table.cells(name)) - spelling.MISSING
        labels = labels_in(_values(table, name, rows), part, table.path, name, options, place, absent)
        return replace(labels, name=name)

    places = _hot_places(table, columns)
    if places is None:
        raise data_error(table.path, None, "the columns that label= lists hold more than 0 and 1.")
    if rows is not None:
        places = places[rows]
    if (places < 0).any():
        raise data_error(*place(int(np.argmax(places < 0))), "is not one-hot: one 1 among zeros was expected.")
    labels = labels_in(typed(InMemory(places)), part, table.path, name, options, place)
    return replace(labels, classes=columns, name=name)
