"""A table of labels whose rows have been lined up with a dataset's samples."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...base.errors import DataError, data_error
from ...codecs.text import is_number
from ...formats.csv.lines import TextFile
from ...formats.listing import NamedFields
from ...formats.text_tables import Delimited, TextTable
from ...formats.text_tables.cells import is_called_text
from ...formats.unsupported import BOXES_ARE_NOT_READ
from ...storage.lookup import file_at
from ...table.field import IMAGE, Field
from ...table.table import FieldColumn
from .. import label_columns, names
from ..choices import choice, undecided
from ..options import Options
from ..part import Labels, Part
from .matching import NO_ROW, Ambiguous, has_suffix, in_other_subsets, loosely, match
from .opening import Samples, open_table

_KEY_WORDS = {"id", "uid", "key", "index", "idx", "name", "file", "filename", "path", "sample", "unnamed"}
_PROBED = 1000  # samples that are looked for in a column, to learn whether it names them


def _some(found: Sequence[str]) -> str:
    return ", ".join(map(repr, found[:3])) + (f" and {len(found) - 3:,} more" if len(found) > 3 else "")


def is_named_for_labels(path: str) -> bool:
    name = os.path.basename(path)
    return names.mentions_labels(name) or bool(names.words(name) & {"annotations", "truth", "gt"})


@dataclass
class LabelTable(NamedFields):
    """A table whose rows have been matched with the samples, so that its columns are fields of those samples."""

    table: TextTable
    key: str | None  # the column that names the samples. Without one, the rows are in the samples' order.
    rows: np.ndarray  # each sample's row in the table, or NO_ROW
    without_row: list[str] = field(default_factory=list)  # the names of the samples that the table lacks
    fault: DataError | None = None  # for whoever uses the table: why its rows and the samples do not pair up

    @property
    def path(self) -> str:
        return self.table.path

    @property
    def has_header(self) -> bool:
        return not isinstance(self.table, Delimited) or self.table.header.is_named

    @property
    def others(self) -> list[str]:
        return [name for name in self.table.offered() if name != self.key]

    def share(self, start: int, stop: int) -> "LabelTable":
        return replace(self, rows=self.rows[start:stop])

    def check(self) -> None:
        if self.fault:
            raise self.fault

    def has(self, name: str) -> bool:
        return self.table.has(name)

    def open(self, name: str) -> FieldColumn | None:
        if not self.has(name):
            return None
        self.check()
        return self.table.open(name, self.rows)

    def describe(self, count: int | None) -> dict[str, Field]:
        return {} if self.fault else self.table.describe(None)

    def label_columns(self, options: Options) -> list[str]:
        """The column that is named as the labels, or the only one beside the file names, or one-hot columns.

        The list is empty if there is no such column.
        """
        if called := label_columns.named(self.table, self.others, options):
            return called
        free = label_columns.unclaimed(self.others, options)
        if not self.has_header and (len(free) > 1 or not (options.has_given_labels or self.says_labels(options))):
            free = [name for name in free if not _numbers_the_rows(self.table.cells(name))]
        if len(free) == 1:
            return free if options.has_given_labels or self._could_be_classes(free[0]) else []
        if options.has_given_labels and self.key is not None and len(self.others) == 1:
            return [name for name in self.others if name not in options.claimed]
        flags = label_columns.flags(self.table, free)
        return flags if label_columns.are_one_hot(self.table, flags) else []

    def _could_be_classes(self, name: str) -> bool:
        """For a table that nobody has pointed to. It may as well list captions, checksums or splits."""
        are_splits = all(map(names.subsets, set(self.table.cells(name))))
        return label_columns.repeats(self.table, name) and not is_called_text(name) and not are_splits

    def says_labels(self, options: Options) -> bool:
        """Whether the name of the file, or of a column, says that the labels are here."""
        is_a_subset = bool(names.subsets(os.path.basename(self.path)))
        return (
            is_named_for_labels(self.path) or is_a_subset or bool(label_columns.named(self.table, self.others, options))
        )

    def choices(self, options: Options) -> list[str]:
        possible = list(label_columns.possible(self.table, self.others, options))
        choices = [choice(labels=self.path, label=columns) for columns in possible]
        if not self.has_header:  # No name tells the user what the other columns are.
            for name in self.others:
                if name not in possible:
                    choices.append(choice("for a target that is no class", labels=self.path, fields=(IMAGE, name)))
        return choices

    def labels(self, part: Part, columns: list[str], options: Options) -> Labels:
        self.check()
        labels = label_columns.labels_from(part, self.table, columns, options, self.rows)
        matched = "row by row" if self.key is None else f"matched by {self.key!r}"
        return replace(labels, note=f"labels in {_some(columns)} of {os.path.basename(self.path)}, {matched}")


def _numbers_the_rows(cells: list[str]) -> bool:
    if len(cells) <= 4 or not all(map(str.isdecimal, cells)):
        return False
    return cells == [str(int(cells[0]) + row) for row in range(len(cells))]


def _may_name_samples(table: TextTable, name: str, has_header: bool) -> tuple[bool, bool]:
    """Whether a column may do so, and whether it has the names of files. Numbers need a name that says so."""
    cells = list(filter(None, table.cells(name, np.arange(min(len(table), _PROBED)))))
    if any(map(has_suffix, cells[:20])):
        return True, True
    is_named = names.says_images(name) or bool(names.words(name) & _KEY_WORDS)
    is_first = not has_header and name == "1" and len(table.offered()) > 1
    may_be = is_named or is_first or not all(map(is_number, cells[:20]))
    return may_be and 2 * len(set(cells)) > len(cells) and not names.says_labels(name), False


def _key_column(table: TextTable, samples: Samples) -> str | None:
    """The column that names the samples: one with the names of files, or else one that names most of them."""
    has_header = not isinstance(table, Delimited) or table.header.is_named
    fitting = {name: found[1] for name in table.offered() if (found := _may_name_samples(table, name, has_header))[0]}
    if list(fitting.values()) == [True]:
        return next(iter(fitting))
    probed, ranks = {loosely(path) for path in samples.paths[:: 1 + len(samples.paths) // _PROBED]}, {}
    for name, is_file in fitting.items():
        share = len(probed.intersection(map(loosely, table.cells(name)))) / len(probed)
        if is_file or share >= 0.5:
            is_index = name.lower() in ("", "unnamed: 0", "index")
            ranks[name] = share > 0, is_file, not is_index, share, not names.says_masks(name), names.says_images(name)
    best = [name for name in ranks if ranks[name] == max(ranks.values())]
    if "file_name" in best:
        return "file_name"
    if len(best) > 1 and len({tuple(map(loosely, table.cells(name))) for name in best}) > 1:
        raise data_error(table.path, None, f"the columns {_some(best)} all name samples. Call the right one file_name.")
    return next(iter(best), None)


def _left_over(table: TextTable, unused: list[str], samples: list[str], above: str) -> DataError:
    problem = f"has rows for {_some(unused)}, which are not among the {len(samples):,} samples."
    suffixes = {os.path.splitext(path)[1] for path in samples}
    meaning = "if only the others are meant"
    if len(suffixes) > 1 or not has_suffix(samples[0]):
        return data_error(table.path, None, f"{problem} Open the files as a list or a glob {meaning}.")
    return undecided(table.path, problem, [choice(meaning, f"{above}/**/*{suffixes.pop()}", labels=table.path)])


def _has_boxes(table: TextTable) -> bool:
    names_in_lower = {re.sub(r"[^a-z0-9]", "", name.lower()) for name in table.offered()}
    has_corner = any(
        {*pair} <= names_in_lower for pair in (("xmin", "ymin"), ("x1", "y1"), ("x", "y"), ("left", "top"))
    )
    return has_corner or any("box" in name for name in names_in_lower)


def _by_name(table: TextTable, key: str, samples: list[str], whole: bool) -> LabelTable:
    cells = table.cells(key)
    try:
        rows = match(samples, cells)
    except Ambiguous as error:
        row, problem = error.args
        if _has_boxes(table):
            problem = f"{problem.partition('. ')[0]}, so this seems to be a table of boxes. {BOXES_ARE_NOT_READ}"
        return LabelTable(table, key, np.full(len(samples), NO_ROW), fault=data_error(*table.place(row), problem))
    joined, above = LabelTable(table, key, rows), os.path.dirname(os.path.commonprefix(samples))
    joined.without_row = [samples[at][len(above) :].lstrip("/") for at in np.flatnonzero(rows == NO_ROW).tolist()]
    if joined.without_row:
        problem = f"has no row for {_some(joined.without_row)}. Add rows, or open the others as a list or a glob."
        joined.fault = data_error(table.path, None, f'{problem} To go without this table, pass labels="none".')
    elif whole and len(rows) < len(cells):
        unused = (cells[row] for row in np.setdiff1d(np.arange(len(cells)), rows).tolist())
        if missing := [name for name in unused if name and not in_other_subsets(name, samples[0])]:
            joined.fault = _left_over(table, missing, samples, above)
    return joined


def _refuse_shuffled(table: TextTable) -> None:
    for name in filter(names.is_bookkeeping, table.names if isinstance(table, Delimited) else table.offered()):
        ends = (re.search(r"[0-9]{1,18}$", cell) for cell in table.cells(name))
        numbers = np.fromiter((int(end[0]) for end in ends if end), np.int64)
        steps = np.diff(numbers)
        if len(numbers) == len(table) and (steps < 0).any() and (np.diff(np.sort(numbers)) == 1).all():
            problem = f"{repr(name) if name else 'the first column'} numbers the rows, but out of order."
            remedy = "Sort the table as the samples are. If those were shuffled alike, drop that column."
            raise data_error(table.path, None, f"{problem} {remedy}")


def _in_order(table: TextTable, samples: list[str] | None, count: int | None) -> LabelTable:
    if samples and len(table.offered()) > 1:
        why = f"no column names them, as {os.path.basename(samples[0])!r} would"
        raise data_error(table.path, None, f"cannot be matched with the samples: {why}. Add a column of file names.")
    if count not in (None, len(table)) or not len(table):
        header = " If its first line is a header, call the column label." * (len(table) - 1 == count)
        raise data_error(table.path, None, f"has {len(table):,} rows, but there are {count or 0:,} samples.{header}")
    _refuse_shuffled(table)
    return LabelTable(table, None, np.arange(len(table)))


def wanted_columns(options: Options) -> tuple[str, ...]:
    return (*options.claimed, *options.label_columns)


def by_names(table: TextTable, samples: Samples, whole: bool) -> LabelTable | None:
    """None if no column names the samples. ``whole`` says that no row may be left over."""
    key = _key_column(table, samples)
    return None if key is None else _by_name(table, key, samples.paths, whole)


def _by_ids(table: TextTable, parts: list[Part]) -> LabelTable | None:
    """For samples that have no names, but a column of ids like the table's."""
    ids = [name for name in table.offered() if names.words(name) & {"id", "filename", "key"}]
    for name in (name for name in ids if names.is_bookkeeping(name) and all(part.fields.has(name) for part in parts)):
        columns = [opened[1] for part in parts if (opened := part.fields.open(name))]
        own = [str(value) for column in columns for value in column.take(np.arange(column.count)).tolist()]
        if len(set(own)) == len(own):
            return _by_name(table, name, own, whole=False)
    return None


def line_up(path: str, paths: list[str] | None, parts: list[Part], options: Options, whole: bool) -> LabelTable:
    """The table that labels= names. ``paths`` are the samples' paths or keys, if they have any.

    ``whole`` says that they are all the samples of their folder, so that a row that is left over is a missing file.
    """
    counts = [part.count for part in parts]
    count, samples = None if None in counts else sum(filter(None, counts)), Samples(paths) if paths else None
    table = open_table(TextFile(file_at(path), options.encoding), wanted_columns(options), samples, count)
    joined = (by_names(table, samples, whole) if samples else _by_ids(table, parts)) or _in_order(table, paths, count)
    joined.check()
    return joined
