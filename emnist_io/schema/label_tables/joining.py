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
_CORNER_COLUMNS = ({"xmin", "ymin"}, {"x1", "y1"}, {"x", "y"}, {"left", "top"})  # of a table of bounding boxes


def _first_few(items: Sequence[str]) -> str:
    text = ", ".join(map(repr, items[:3]))
    if len(items) > 3:
        text += f" and {len(items) - 3:,} more"
    return text


def is_named_for_labels(path: str) -> bool:
    """Whether the file's name says that it holds labels."""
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
        """The columns other than the key."""
        return [name for name in self.table.offered() if name != self.key]

    def share(self, start: int, stop: int) -> "LabelTable":
        """Return the table for a range of the samples."""
        return replace(self, rows=self.rows[start:stop])

    def check(self) -> None:
        """Raise if the rows and the samples do not pair up."""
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
        """Return the column that is named as the labels, or the only one beside the file names, or one-hot columns.

        The list is empty if there is no such column.
        """
        if named := label_columns.named(self.table, self.others, options):
            return named
        candidates = label_columns.unclaimed(self.others, options)
        if not self.has_header:
            must_be_labels = len(candidates) <= 1 and (options.has_given_labels or self.says_labels(options))
            if not must_be_labels:
                candidates = [name for name in candidates if not _numbers_the_rows(self.table.cells(name))]
        if len(candidates) == 1:
            if options.has_given_labels or self._could_be_classes(candidates[0]):
                return candidates
            return []
        if options.has_given_labels and self.key is not None and len(self.others) == 1:
            return [name for name in self.others if name not in options.claimed]
        flags = label_columns.flags(self.table, candidates)
        return flags if label_columns.are_one_hot(self.table, flags) else []

    def _could_be_classes(self, name: str) -> bool:
        """Whether a column could be classes. A table that labels= did not name may list captions, hashes or splits."""
        are_splits = all(map(names.subsets, set(self.table.cells(name))))
        return label_columns.repeats(self.table, name) and not is_called_text(name) and not are_splits

    def says_labels(self, options: Options) -> bool:
        """Whether the name of the file, or of a column, says that the labels are here."""
        if is_named_for_labels(self.path) or names.subsets(os.path.basename(self.path)):
            return True
        return bool(label_columns.named(self.table, self.others, options))

    def choices(self, options: Options) -> list[str]:
        """Return the arguments that would take labels from this table, for an error message."""
        possible = list(label_columns.possible(self.table, self.others, options))
        choices = [choice(labels=self.path, label=columns) for columns in possible]
        if not self.has_header:  # No name tells the user what the other columns are.
            for name in self.others:
                if name not in possible:
                    choices.append(choice("for a target that is no class", labels=self.path, fields=(IMAGE, name)))
        return choices

    def labels(self, part: Part, columns: list[str], options: Options) -> Labels:
        """Read the samples' labels from ``columns``."""
        self.check()
        labels = label_columns.labels_from(part, self.table, columns, options, self.rows)
        matched = "row by row" if self.key is None else f"matched by {self.key!r}"
        return replace(labels, note=f"labels in {_first_few(columns)} of {os.path.basename(self.path)}, {matched}")


def _numbers_the_rows(cells: list[str]) -> bool:
    if len(cells) <= 4 or not all(map(str.isdecimal, cells)):
        return False
    return cells == [str(int(cells[0]) + row) for row in range(len(cells))]


def _key_candidates(table: TextTable) -> dict[str, bool]:
    """Return the columns that may name the samples, and for each whether it holds file names.

    A column of numbers counts only if its name says so, or it is the first in a table with no header.
    """
    has_header = not isinstance(table, Delimited) or table.header.is_named
    candidates = {}
    for name in table.offered():
        cells = list(filter(None, table.cells(name, np.arange(min(len(table), _PROBED)))))
        if any(map(has_suffix, cells[:20])):
            candidates[name] = True
            continue
        is_named_as_key = names.says_images(name) or bool(names.words(name) & _KEY_WORDS)
        is_first = not has_header and name == "1" and len(table.offered()) > 1
        may_be_key = is_named_as_key or is_first or not all(map(is_number, cells[:20]))
        is_mostly_distinct = 2 * len(set(cells)) > len(cells)
        if may_be_key and is_mostly_distinct and not names.says_labels(name):
            candidates[name] = False
    return candidates


def _key_column(table: TextTable, samples: Samples) -> str | None:
    """Return the column that names the samples: one with file names, or else one that names most of them."""
    candidates = _key_candidates(table)
    if list(candidates.values()) == [True]:
        return next(iter(candidates))

    stride = 1 + len(samples.paths) // _PROBED
    probed = {loosely(path) for path in samples.paths[::stride]}
    ranks = {}
    for name, has_file_names in candidates.items():
        share = len(probed.intersection(map(loosely, set(table.cells(name))))) / len(probed)
        if has_file_names or share >= 0.5:
            is_index = name.lower() in ("", "unnamed: 0", "index")
            is_mask = names.says_masks(name)
            ranks[name] = (share > 0, has_file_names, not is_index, share, not is_mask, names.says_images(name))
    best = [name for name in ranks if ranks[name] == max(ranks.values())]
    if "file_name" in best:
        return "file_name"
    if len(best) > 1 and len({tuple(map(loosely, table.cells(name))) for name in best}) > 1:
        problem = f"the columns {_first_few(best)} all name samples. Call the right one file_name."
        raise data_error(table.path, None, problem)
    return next(iter(best), None)


def _unused_rows_error(table: TextTable, unused: list[str], samples: list[str], root: str) -> DataError:
    problem = f"has rows for {_first_few(unused)}, which are not among the {len(samples):,} samples."
    suffixes = {os.path.splitext(path)[1] for path in samples}
    meaning = "if only the others are meant"
    if len(suffixes) > 1 or not has_suffix(samples[0]):
        return data_error(table.path, None, f"{problem} Open the files as a list or a glob {meaning}.")
    return undecided(table.path, problem, [choice(meaning, f"{root}/**/*{suffixes.pop()}", labels=table.path)])


def _has_boxes(table: TextTable) -> bool:
    columns = {re.sub(r"[^a-z0-9]", "", name.lower()) for name in table.offered()}
    return any(corner <= columns for corner in _CORNER_COLUMNS) or any("box" in name for name in columns)


def _join_on(table: TextTable, key: str, samples: list[str], whole: bool) -> LabelTable:
    """Match the samples with the column ``key``. A mismatch is not raised, but kept as the table's ``fault``."""
    cells = table.cells(key)
    try:
        rows = match(samples, cells)
    except Ambiguous as error:
        row, problem = error.args
        if _has_boxes(table):
            problem = f"{problem.partition('. ')[0]}, so this seems to be a table of boxes. {BOXES_ARE_NOT_READ}"
        return LabelTable(table, key, np.full(len(samples), NO_ROW), fault=data_error(*table.place(row), problem))

    root = os.path.dirname(os.path.commonprefix(samples))
    without_row = [samples[index][len(root) :].lstrip("/") for index in np.flatnonzero(rows == NO_ROW).tolist()]
    fault = None
    if without_row:
        problem = f"has no row for {_first_few(without_row)}. Add rows, or open the others as a list or a glob."
        fault = data_error(table.path, None, f'{problem} To go without this table, pass labels="none".')
    elif whole and len(rows) < len(cells):
        unused = (cells[row] for row in np.setdiff1d(np.arange(len(cells)), rows).tolist())
        missing = [name for name in unused if name and not in_other_subsets(name, samples[0])]
        if missing:
            fault = _unused_rows_error(table, missing, samples, root)
    return LabelTable(table, key, rows, without_row, fault)


def _refuse_shuffled(table: TextTable) -> None:
    """Raise if a column numbers the rows, but out of order."""
    columns = table.names if isinstance(table, Delimited) else table.offered()
    for name in filter(names.is_bookkeeping, columns):
        endings = (re.search(r"[0-9]{1,18}$", cell) for cell in table.cells(name))
        numbers = np.fromiter((int(ending[0]) for ending in endings if ending), np.int64)
        is_unsorted = (np.diff(numbers) < 0).any()
        if len(numbers) == len(table) and is_unsorted and (np.diff(np.sort(numbers)) == 1).all():
            column = repr(name) if name else "the first column"
            remedy = "Sort the table as the samples are. If those were shuffled alike, drop that column."
            raise data_error(table.path, None, f"{column} numbers the rows, but out of order. {remedy}")


def _in_order(table: TextTable, samples: list[str] | None, count: int | None) -> LabelTable:
    """Match the rows with the samples by their position."""
    if samples and len(table.offered()) > 1:
        why = f"no column names them, as {os.path.basename(samples[0])!r} would"
        raise data_error(table.path, None, f"cannot be matched with the samples: {why}. Add a column of file names.")
    if count not in (None, len(table)) or not len(table):
        problem = f"has {len(table):,} rows, but there are {count or 0:,} samples."
        if len(table) - 1 == count:
            problem += " If its first line is a header, call the column label."
        raise data_error(table.path, None, problem)
    _refuse_shuffled(table)
    return LabelTable(table, None, np.arange(len(table)))


def wanted_columns(options: Options) -> tuple[str, ...]:
    """Return the names of the columns that the user has asked for."""
    return (*options.claimed, *options.label_columns)


def by_names(table: TextTable, samples: Samples, whole: bool) -> LabelTable | None:
    """Match the rows with the samples by name, if a column names them. With ``whole``, no row may be left over."""
    key = _key_column(table, samples)
    if key is None:
        return None
    return _join_on(table, key, samples.paths, whole)


def _sample_ids(parts: list[Part], name: str) -> list[str]:
    """Return each sample's value of the field ``name``, as text."""
    ids = []
    for part in parts:
        if opened := part.fields.open(name):
            _, column = opened
            ids += [str(value) for value in column.take(np.arange(column.count)).tolist()]
    return ids


def _by_ids(table: TextTable, parts: list[Part]) -> LabelTable | None:
    """Match the rows with samples that have no names, but have a column of ids like the table's."""
    id_columns = [name for name in table.offered() if names.words(name) & {"id", "filename", "key"}]
    for name in id_columns:
        if names.is_bookkeeping(name) and all(part.fields.has(name) for part in parts):
            ids = _sample_ids(parts, name)
            if len(set(ids)) == len(ids):
                return _join_on(table, name, ids, whole=False)
    return None


def line_up(path: str, paths: list[str] | None, parts: list[Part], options: Options, whole: bool) -> LabelTable:
    """Open the table that labels= names, and match its rows with the samples.

    ``paths`` are the samples' paths or keys, if they have any. ``whole`` says that they are all the samples of their
    folder, so that a row that is left over is a missing file.
    """
    counts = [part.count for part in parts]
    count = None
    if None not in counts:
        count = sum(filter(None, counts))
    samples = Samples(paths) if paths else None
    table = open_table(TextFile(file_at(path), options.encoding), wanted_columns(options), samples, count)
    if samples:
        joined = by_names(table, samples, whole)
    else:
        joined = _by_ids(table, parts)
    if joined is None:
        joined = _in_order(table, paths, count)
    joined.check()
    return joined
