"""Which columns of a table of text are the labels."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..base.errors import data_error
from ..formats.csv.lines import OTHER_ENCODING
from ..formats.text_tables import Delimited, TextTable
from ..formats.text_tables import cells as spelling
from ..table.column import InMemory, objects
from ..table.table import FieldColumn, typed
from . import names
from .choices import NO_LABELS, choice, undecided
from .labels import labels_in
from .options import Options
from .part import Labels, Part

_ON, _OFF = {"1", "1.0", "1,0", "True", "TRUE"}, {"0", "0.0", "0,0", "False", "FALSE"}
_MOST_OFFERED = 12


def _hot_places(table: TextTable, columns: list[str]) -> np.ndarray | None:
    """For each row, which of ``columns`` is on, or -1 unless exactly one is. None if they are not all 0 or 1."""
    places, counts = np.zeros(len(table), np.int64), np.zeros(len(table), np.int64)
    for place, name in enumerate(columns):
        if not set(cells := table.cells(name)) <= _ON | _OFF:
            return None
        is_on = np.fromiter(map(_ON.__contains__, cells), np.bool_, len(cells))
        places[is_on] = place
        counts += is_on
    return np.where(counts == 1, places, -1)


def are_one_hot(table: TextTable, columns: list[str]) -> bool:
    return len(columns) > 1 and (places := _hot_places(table, columns)) is not None and bool((places >= 0).all())


def named(table: TextTable, columns: list[str], options: Options) -> list[str]:
    """Among ``columns``, the one that label= or its own name says is the labels, or several that are one-hot."""
    for name in options.label_columns:
        if not table.has(name):
            problem = f"has no column {name!r} for label=."
            if any("\ufffd" in column for column in columns):
                raise data_error(table.path, "header", f"is not UTF-8 text. {OTHER_ENCODING}")
            raise undecided(table.path, problem, [*(choice(label=column) for column in columns), NO_LABELS])
    if options.label_columns:
        return list(options.label_columns)
    coordinates = names.mirrored(columns)
    free = [name for name in columns if name not in coordinates]
    called = [name for name in free if name.lower() in names.LABEL_NAMES] or list(filter(names.suggests_labels, free))
    called = [name for name in called if name not in options.claimed] or called
    if len(called) > 1 and not are_one_hot(table, called):
        choices = [*(choice(label=name) for name in called), NO_LABELS]
        raise undecided(table.path, f"the label is one of {', '.join(map(repr, called[:12]))}.", choices, "header")
    return called


def unclaimed(columns: list[str], options: Options) -> list[str]:
    """Those that are not asked for as fields, nor named as ids, positions or splits are."""
    passed_over = {*options.claimed, *names.mirrored(columns)}
    return [name for name in columns if name not in passed_over and not names.is_bookkeeping(name)]


def flags(table: TextTable, columns: list[str]) -> list[str]:
    """Those that hold only 0 and 1."""
    return [name for name in columns if set(table.cells(name)) <= _ON | _OFF]


def repeats(table: TextTable, name: str) -> bool:
    cells = table.cells(name)
    distinct = set(cells)
    return len(cells) <= 4 or len(distinct) * (1 if spelling.are_numbers(distinct) else 2) < len(cells) + 0.5


def possible(table: TextTable, columns: list[str], options: Options) -> Iterator[str | list[str]]:
    """What label= could be, by the values: one-hot columns, and each column of whole numbers or of names."""
    free = unclaimed(columns, options)
    if are_one_hot(table, hot := flags(table, free)):
        yield hot
        free = sorted(set(free) - set(hot), key=free.index)
    offered = 0
    for name in (*free, *filter(names.may_number_classes, columns)):
        distinct = set(table.cells(name))
        if not spelling.MISSING.isdisjoint(distinct):
            continue
        if not spelling.are_numbers(distinct) or all(float(cell.replace(",", ".")).is_integer() for cell in distinct):
            yield name
            if (offered := offered + 1) == _MOST_OFFERED:
                return


def _values(table: TextTable, name: str, rows: np.ndarray | None) -> FieldColumn:
    """Words among numbers stay text here: those are classes, or else an error that ``labels_in`` words."""
    if isinstance(table, Delimited):
        # With one object for each class, all later passes over the labels stay in the processor's cache.
        cells = list(map(sys.intern, table.cells(name)))
        cells = cells if rows is None else objects(cells)[rows].tolist()
        distinct = set(cells)
        if not spelling.are_numbers(distinct) or not spelling.MISSING.isdisjoint(distinct):
            return spelling.as_text(cells)
        if not spelling.doubt_of_thousands(distinct, table.header.delimiter):
            return spelling.as_numbers(cells)
    values = table.open(name, rows)
    assert values is not None
    return values


def labels_from(part: Part, table: TextTable, columns: list[str], options: Options, rows: np.ndarray | None) -> Labels:
    """The labels in one column, or in several that are one-hot.

    ``rows`` has each sample's row in the table, unless they are in its order.
    """
    name = columns[0]

    def place(sample: int) -> tuple[str, str]:
        return table.place(sample if rows is None else int(rows[sample]))

    if len(columns) == 1:
        # One table may serve a training and a validation folder, which must number the classes alike.
        has_other_rows = rows is not None and len(rows) != len(table)
        absent = set(table.cells(name)) - spelling.MISSING if has_other_rows else set()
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
