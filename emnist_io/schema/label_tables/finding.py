"""Find the label table among the files of an image folder."""

import functools
import os
import re
from collections.abc import Callable

from ...codecs.text import is_number
from ...formats.csv.header import first_lines
from ...formats.csv.lines import TextFile
from ...formats.listing import NamedFields
from ...formats.text_tables import TextTable
from ...storage.lookup import file_at
from ...storage.paths import getsize
from ...table.field import Field
from ...table.table import FieldColumn
from .. import names
from ..choices import NO_LABELS, choice, undecided
from ..options import Options
from .joining import LabelTable, by_names, is_named_for_labels, wanted_columns
from .matching import has_suffix, loosely
from .opening import Samples, open_table

# A table with one of these words in its file's name is never taken for the labels, unless labels= names it.
_NOT_THE_TRUTH = {"submission", "solution", "prediction", "predictions", "partition", "fold", "folds", "split"}
_CELLS = re.compile(r'[^,;|\t"]+')


def _words_of(line: str) -> list[str]:
    """Return each cell of a line, and each cell's first word, whatever the delimiter is."""
    words = []
    for cell in _CELLS.findall(line):
        words.append(cell.strip())
        words += cell.split()[:1]
    return words


def _names_samples(path: str, encoding: str | None, samples: Samples) -> bool:
    """Whether the file's first lines seem to name samples. Only then is the rest of it read."""
    if not getsize(path):
        return False
    lines = [line.text for line in first_lines(TextFile(file_at(path), encoding)) if not line.text.startswith("#")]
    if not lines:
        return False
    rows = [_words_of(line) for line in lines]
    rows_with_file_names = sum(any(map(has_suffix, row)) for row in rows)
    if 2 * rows_with_file_names >= len(rows):
        return True

    name = os.path.basename(path)
    has_ids = is_named_for_labels(path) or names.subsets(name) or "metadata" in name or "id" in names.words(lines[0])
    words = [word for row in rows for word in row[:8]]
    if not has_ids:
        words = [word for word in words if not is_number(word)]
    return any(loosely(word) in samples.known for word in words)


class TableInside(NamedFields):
    """The label table of a folder, found on first use. ``paths`` are the files that may be such a table."""

    def __init__(self, paths: list[str], samples: Callable[[], list[str]], options: Options) -> None:
        self.paths = [path for path in paths if not names.words(os.path.basename(path)) & _NOT_THE_TRUTH]
        self._all_paths = paths
        self._list_samples = samples
        self._options = options

    @functools.cached_property
    def _samples(self) -> Samples:
        return Samples(self._list_samples())

    @functools.cached_property
    def _opened(self) -> list[TextTable]:
        encoding = self._options.encoding
        wanted = wanted_columns(self._options)
        texts = [TextFile(file_at(path), encoding) for path in self.paths if self._names_samples(path)]
        tables = [open_table(text, wanted, self._samples, len(self._samples.paths)) for text in texts]
        return [table for table in tables if len(table.offered()) > 1]

    def _names_samples(self, path: str) -> bool:
        return _names_samples(path, self._options.encoding, self._samples)

    def _rank(self, table: LabelTable) -> tuple[bool, bool, int]:
        """Return how likely it is that the table has the labels. A larger result is better."""
        if self._options.label_columns:
            has_labels = all(map(table.has, self._options.label_columns))
        else:
            has_labels = bool(table.label_columns(self._options))
        return has_labels, has_labels and table.says_labels(self._options), -len(table.without_row)

    @functools.cached_property
    def table(self) -> LabelTable | None:
        """The table that has the samples' labels, or else the one that names the most samples."""
        joined = (by_names(table, self._samples, whole=True) for table in self._opened)
        tables = [table for table in joined if table and len(table.without_row) < len(self._samples.paths)]
        if len(tables) < 2:
            return next(iter(tables), None)
        ranks = list(map(self._rank, tables))
        best_rank = max(ranks)
        best = [table for table, rank in zip(tables, ranks, strict=True) if rank == best_rank]
        has_labels = best_rank[0]
        if len(best) > 1 and has_labels and self._options.looks_for_labels:
            choices = [*(choice(labels=table.path) for table in best), NO_LABELS]
            raise undecided(os.path.dirname(best[0].path), "has several tables with labels for its images.", choices)
        return max(best, key=lambda table: (all(map(table.has, self._options.claimed)), table.has_header))

    def passed_over(self) -> list[str]:
        """Return the file names of the other tables that name the samples."""
        others = [path for path in self._all_paths if self.table is None or path != self.table.path]
        others = [path for path in others if "submission" not in names.words(os.path.basename(path))]
        return [os.path.basename(path) for path in others if self._names_samples(path)]

    def has(self, name: str) -> bool:
        return any(table.has(name) for table in self._opened) and self.table is not None and self.table.has(name)

    def open(self, name: str) -> FieldColumn | None:
        if self.has(name) and self.table:
            return self.table.open(name)
        return None

    def describe(self, count: int | None) -> dict[str, Field]:
        return self.table.describe(count) if self.table else {}
