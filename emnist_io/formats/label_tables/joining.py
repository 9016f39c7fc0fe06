"""A table of labels whose rows have been lined up with a dataset's samples."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...base.errors import DataError, data_error
from ...codecs.text import is_number
from ...storage.paths import getsize
from ...table.column import InMemory
from ...table.field import LABEL, Field
from ...table.table import Typed, typed
from ..labels import MISSING, set_labels
from ..parts import Options, OwnFields, Part
from ..readings import names
from ..readings.arrays import Array, is_one_hot, label_columns
from ..readings.choices import NO_LABELS, choice, undecided
from .matching import NO_ROW, has_suffix, loosely, match
from .reading import Columns, open_table

# A table with one of these words in its file's name is never taken for the labels, unless labels= names it.
NOT_THE_TRUTH = {"submission", "solution", "prediction", "predictions", "partition", "fold", "folds", "split"}
_KEY_WORDS = {"id", "uid", "key", "index", "idx", "name", "file", "filename", "path", "sample", "unnamed"}
_MOST_TABLES, _LARGEST_TABLE = 8, 256 << 20  # that are looked into without being asked for


def _some(found: Sequence[str]) -> str:
    return ", ".join(map(repr, found[:3])) + (f" and {len(found) - 3:,} more" if len(found) > 3 else "")


def _is_named_for_labels(path: str) -> bool:
    name = os.path.basename(path)
    return names.mentions_labels(name) or bool(
        names.subsets(name) or names.words(name) & {"annotations", "truth", "gt"}
    )


@dataclass
class LabelTable(OwnFields):
    """A table whose rows have been matched with the samples, so that its columns are fields of those samples."""

    path: str
    columns: Columns
    has_header: bool
    rows: list[int]  # each sample's row in the table, or NO_ROW
    key: str | None = None  # the column that names the samples. Without one, the rows are in the samples' order.
    without_row: list[str] = field(default_factory=list)  # the names of the samples that the table lacks
    doubts: list[str] = field(default_factory=list)

    def share(self, start: int, stop: int) -> "LabelTable":
        return replace(self, rows=self.rows[start:stop])

    def refuse_gaps(self) -> None:
        if self.without_row:
            problem = (
                f"has no row for {_some(self.without_row)}. Add rows, or open the other samples as a list or a glob."
            )
            raise data_error(self.path, None, f'{problem} To go without this table, pass labels="none".')

    def has(self, name: str) -> bool:
        return name in self.columns.offered()

    def open(self, name: str) -> Typed | None:
        if not self.has(name):
            return None
        self.refuse_gaps()
        return self.columns.open(name, self.rows)

    def describe(self, count: int | None) -> dict[str, Field]:
        offered = () if self.without_row else self.columns.offered()
        return {name: self.columns.as_labels(name, self.rows)[0] for name in offered}

    def _others(self) -> dict[str, Array]:
        rows = [row for row in self.rows if row != NO_ROW]
        found = {name: self.columns.as_labels(name, rows) for name in self.columns.offered() if name != self.key}
        return {name: Array(each[0], len(rows), lambda each=each: each) for name, each in found.items()}  # type: ignore[misc]

    def candidates(self, options: Options, asked: bool) -> tuple[list[str], bool]:
        """The columns that could be the labels, and whether the evidence is enough to take them.

        Several columns are taken together only if they make a one-hot row. ``asked`` says that labels= names this
        table, so that it must have labels.
        """
        if options.label and self.has(options.label) and options.label != self.key:
            return [options.label], True
        others = self._others()
        if options.label not in (None, "first", "last"):
            choices = [*(choice(label=name) for name in others), NO_LABELS]
            raise undecided(self.path, f"has no column {options.label!r} for label=.", choices)
        found = [name for name in label_columns(others) if name not in options.claimed or names.suggests_labels(name)]
        found = [name for name in found if name not in options.claimed] or found
        rest = [name for name in others if not names.is_bookkeeping(name) and name not in options.claimed]
        if not self.has_header:  # A list of boxes has the class as its only word.
            rest = [name for name in rest if not self._numbers_the_rows(others[name])] or rest * asked
            rest = [name for name in rest if others[name].field.kind == "text"] or rest
            found = [name for name in rest if asked or name in found]
        if len(rest) == 1 and (asked or (found == rest and _is_named_for_labels(self.path))):
            return rest, True
        if len(found) > 1 and all(others[name].row_size == 1 for name in found):
            if is_one_hot(np.stack([others[name].head for name in found], 1)).all():
                return found, True
        if len(found) == 1 and names.suggests_labels(found[0]):
            return found, True
        if asked and found:  # Names that seldom repeat are no evidence of labels, but the user may mean them.
            found += [name for name in rest if name not in found and others[name].field.kind == "text"]
        return found or rest * asked, False

    @staticmethod
    def _numbers_the_rows(column: Array) -> bool:
        return column.field.stacks and len(column.head) > 4 and bool((np.diff(column.head) == 1).all())

    def choices(self, columns: list[str]) -> list[str]:
        return [*(choice(labels=self.path, label=name) for name in columns), NO_LABELS]

    def give_labels(self, part: Part, columns: list[str], options: Options) -> None:
        self.refuse_gaps()
        found = [self.columns.as_labels(name, self.rows) for name in columns]
        if len(found) > 1:
            hot = np.stack([column.take(np.arange(column.count)) for _, column in found], 1)
            found, part.classes = [typed(InMemory(hot))], columns
        # One table may serve a training and a validation folder, which must number the classes alike.
        absent = {cell for cell in self.columns.cells(columns[0]) if cell.lower() not in MISSING}
        set_labels(
            part, found[0], self.path, columns[0], options, lambda row: self.columns.place(self.rows[row]), absent
        )
        matched = f"matched by {self.key!r}" if self.key is not None else "row by row"
        part.notes.append(f"labels in {_some(columns)} of {os.path.basename(self.path)}, {matched}")
        part.bound[LABEL], part.doubts = columns[0], part.doubts + self.doubts


def _key_column(path: str, columns: Columns, known: set[str], has_header: bool) -> str | None:
    """The column that names the samples. Plain numbers count only if they name most, and not in a column of labels."""
    found = {}
    for name in columns.offered():
        cells = list(filter(None, columns.cells(name)))
        if not (is_file := any(map(has_suffix, cells[:20]))) and 2 * len(set(cells)) <= len(cells):
            continue
        is_named = names.says_images(name) or bool(names.words(name) & _KEY_WORDS)
        are_numbers = all(map(is_number, cells[:20]))
        may_be = is_named or (not has_header and name == "1" and len(columns.offered()) > 1) or not are_numbers
        share = len(known.intersection(map(loosely, cells))) / len(known) if is_file or may_be else 0
        if is_file or (share >= 0.5 and not names.says_labels(name)):
            is_index = name.lower() in ("", "unnamed: 0", "index")
            found[name] = share > 0, is_file, not is_index, share, not names.says_masks(name), names.says_images(name)
    best = [name for name in found if found[name] == max(found.values())]
    if (
        len(best) > 1
        and "file_name" not in best
        and len({tuple(map(loosely, columns.cells(name))) for name in best}) > 1
    ):
        raise data_error(path, None, f"the columns {_some(best)} all name samples. Call the right one file_name.")
    return "file_name" if "file_name" in best else next(iter(best), None)


def _by_name(table: LabelTable, samples: list[str], whole: bool) -> LabelTable:
    cells = table.columns.cells(str(table.key))
    table.rows = match(samples, cells, table.columns.place).tolist()
    above = os.path.dirname(os.path.commonprefix(samples))
    table.without_row = [
        x[len(above) :].lstrip("/") for x, row in zip(samples, table.rows, strict=True) if row == NO_ROW
    ]
    if whole and (unused := [cells[row] for row in sorted({*range(len(cells))} - {*table.rows}) if cells[row]]):
        problem = f"has rows for {_some(unused)}, which are not among the {len(samples):,} samples, and are left out."
        table.doubts.append(str(data_error(table.path, None, problem)))
    return table


def _in_order(table: LabelTable, samples: list[str] | None, count: int | None) -> LabelTable:
    offered = table.columns.offered()
    table.rows = list(range(len(table.columns.cells(offered[0])))) if offered else []
    if samples and (len(offered) > 1 or samples != sorted(samples, key=_by_number)):
        why = f"no column names them, as {os.path.basename(samples[0])!r} would"
        raise data_error(table.path, None, f"cannot be matched with the samples: {why}. Add a column of file names.")
    if count not in (None, len(table.rows)) or not table.rows:
        header = " If its first line is a header, call the column label." * (len(table.rows) - 1 == count)
        raise data_error(
            table.path, None, f"has {len(table.rows):,} rows, but there are {count or 0:,} samples.{header}"
        )
    for name in filter(names.is_bookkeeping, getattr(table.columns, "names", offered)):
        numbers = [int(x[0]) for cell in table.columns.cells(name) if (x := re.search(r"[0-9]{1,18}$", cell))]
        in_order = sorted(numbers)
        if numbers != in_order == list(range(in_order[0], in_order[0] + len(table.rows))):
            problem = (
                f"{name or 'the first column'!r} numbers the rows, but out of order. Sort the table as the samples are."
            )
            if name:
                raise data_error(table.path, None, problem)
            # pandas keeps its index through a shuffle, which the images may have shared.
            table.doubts.append(
                str(data_error(table.path, None, f"{problem} If they were shuffled alike, drop that column."))
            )
    return table


def _by_number(name: str) -> list[str | int]:
    """Sorts 2.png before 10.png. A folder's samples are sorted as text, which a list of labels may not be."""
    return [int(each) if each.isdecimal() else each for each in re.split(r"([0-9]{1,18})", name)]


def _opened(path: str, samples: list[str] | None, count: int | None, options: Options) -> LabelTable:
    known = {*map(loosely, samples or ())}
    is_a_sample = (lambda name: has_suffix(name) or loosely(name) in known) if samples else None
    wanted = (*options.claimed, *filter(None, [options.label]))
    columns, has_header = open_table(path, wanted, is_a_sample, count)
    return LabelTable(path, columns, has_header, [], _key_column(path, columns, known, has_header) if samples else None)


def line_up(path: str, samples: list[str] | None, parts: list[Part], options: Options, whole: bool) -> LabelTable:
    """The table that labels= names. ``samples`` are their paths or keys, if they have any.

    ``whole`` says that they are all the samples of their folder, so that a row that is left over is worth a warning.
    """
    counts = [part.count for part in parts]
    count = None if None in counts else sum(filter(None, counts))
    table = _opened(path, samples, count, options)
    if samples is None and table.has_header:  # Rows have no names, but may have a column of ids like the table's.
        ids = [name for name in table.columns.offered() if names.words(name) & {"id", "filename", "key"}]
        for name in (x for x in ids if names.is_bookkeeping(x) and all(part.own.has(x) for part in parts)):
            found = [each[1] for part in parts if (each := part.own.open(name))]
            own = [str(value) for column in found for value in column.take(np.arange(column.count)).tolist()]
            if len(set(own)) == len(own):
                table.key, samples = name, own
                break
    table = _in_order(table, samples, count) if table.key is None or not samples else _by_name(table, samples, whole)
    table.refuse_gaps()
    return table


def table_beside(paths: list[str], samples: list[str], options: Options) -> LabelTable | None:
    """Among ``paths``, the table that names the samples and has their labels, or else the one that names the most."""
    paths = [path for path in paths if not names.words(os.path.basename(path)) & NOT_THE_TRUTH]
    found = []
    for path in sorted(paths, key=lambda x: not _is_named_for_labels(x) and "metadata" not in x)[:_MOST_TABLES]:
        try:
            table = _opened(path, samples, len(samples), options) if getsize(path) <= _LARGEST_TABLE else None
        except (DataError, OSError):
            continue  # It is some other file. If its name says labels, `nearby` warns of it.
        if table and table.key is not None and len(table.columns.offered()) > 1:
            found.append(_by_name(table, samples, whole=True))
    if len(found := [table for table in found if len(table.without_row) < len(samples)]) < 2:
        return next(iter(found), None)

    def rank(table: LabelTable) -> tuple[bool, int, bool]:
        if options.label not in (None, "first", "last", "none"):
            return table.has(options.label), -len(table.without_row), True
        columns, are_labels = table.candidates(replace(options, label=None), asked=False)
        return are_labels, -len(table.without_row), bool(columns)

    ranks = [rank(table) for table in found]
    best = [table for table, each in zip(found, ranks, strict=True) if each == max(ranks)]
    if len(best) > 1 and max(ranks)[0] and LABEL in options.roles:
        choices = [*(choice(labels=table.path) for table in best), NO_LABELS]
        raise undecided(os.path.dirname(best[0].path), "has several tables with labels for its pictures.", choices)
    return best[0]
