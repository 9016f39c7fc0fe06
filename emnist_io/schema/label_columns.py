"""Which columns of a table of text are the labels."""

import sys
from collections.abc import Iterator

import numpy as np

from ..base.errors import data_error
from ..formats.tables import Delimited, TextTable
from ..formats.tables import cells as spelling
from ..table.column import InMemory, objects
from ..table.field import LABEL
from ..table.table import Typed, typed
from . import names
from .choices import NO_LABELS, choice, undecided
from .labels import set_labels
from .options import Options
from .part import Part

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
    if asked := options.one_hot or tuple(filter(None, [options.label_column])):
        for name in (name for name in asked if not table.has(name)):
            choices = [*(choice(label=each) for each in columns), NO_LABELS]
            raise undecided(table.path, f"has no column {name!r} for label=.", choices)
        return list(asked)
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
        if any(cell.lower() in spelling.MISSING for cell in distinct):
            continue
        if not spelling.are_numbers(distinct) or all(float(cell.replace(",", ".")).is_integer() for cell in distinct):
            yield name
            if (offered := offered + 1) == _MOST_OFFERED:
                return


def _values(table: TextTable, name: str, rows: np.ndarray | None) -> Typed:
    """Words among numbers stay text here: those are classes, or else an error that ``set_labels`` words."""
    if isinstance(table, Delimited):
        # With one object for each class, all later passes over the labels stay in the processor's cache.
        cells = list(map(sys.intern, table.cells(name)))
        cells = cells if rows is None else objects(cells)[rows].tolist()
        distinct = set(cells)
        if not spelling.are_numbers(distinct) or not spelling.MISSING.isdisjoint(map(str.lower, distinct)):
            return spelling.as_text(cells)
        if not spelling.doubt_of_thousands(distinct, table.header.delimiter):
            return spelling.as_numbers(cells)
    values = table.open(name, rows)
    assert values is not None
    return values


def give_labels(part: Part, table: TextTable, columns: list[str], options: Options, rows: np.ndarray | None) -> None:
    """``rows`` has each sample's row in the table, unless they are in its order."""

    def place(sample: int) -> tuple[str, str]:
        return table.place(sample if rows is None else int(rows[sample]))

    part.bound[LABEL] = columns[0]
    if len(columns) == 1:
        # One table may serve a training and a validation folder, which must number the classes alike.
        absent = set[str]() if rows is None or len(rows) == len(table) else set(table.cells(columns[0]))
        absent = {cell for cell in absent if cell.lower() not in spelling.MISSING}
        set_labels(part, _values(table, columns[0], rows), table.path, columns[0], options, place, absent)
        return
    if (places := _hot_places(table, columns)) is None:
        raise data_error(table.path, None, "the columns that label= lists hold more than 0 and 1.")
    places = places if rows is None else places[rows]
    for sample in np.flatnonzero(places < 0)[:1]:
        raise data_error(*place(sample), "is not one-hot: one 1 among zeros was expected.")
    part.classes = columns
    set_labels(part, typed(InMemory(places)), table.path, columns[0], options, place)
