"""One-row CSV files."""

import codecs
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...base import resources, timing
from ...base.errors import data_error
from ...base.threads import ordered_map
from ...codecs import text
from ...codecs.pixels import narrow
from ...emnist import splits
from ...formats.csv.dialect import Top, read_top
from ...formats.csv.header import first_lines_in, read_header
from ...formats.csv.lines import wide_encoding
from ...formats.csv.parsing import exact, run_values, single_values
from ...storage.small_files import SmallFiles
from ...table.column import Column
from ...table.layout import first_non_pixel, not_a_pixel
from ..convention import Convention
from ..options import Options
from . import columns
from .parts import NON_PIXEL_REMEDY, look_corrupt, must_be_pixels, values_of

_SLAB_FILES = 1024  # the most files that are parsed at once
_NEWLINE = ord("\n")


def _utf8(data: bytes) -> bytes:
    """Return the text as UTF-8 with no BOM, and with a plain newline after each line."""
    data = data.decode(wide_encoding(data) or "utf-8", "replace").encode().removeprefix(codecs.BOM_UTF8)
    return b"\n".join(data.splitlines()) + b"\n"


def _top_of(path: str, data: bytes) -> Top:
    lines = first_lines_in([data])
    return read_top(path, lines, read_header(path, lines))


def _lower(names: list[str] | None) -> list[str]:
    return [name.lower() for name in names or []]


class _Survey(NamedTuple):
    """What opening has found in one slab of files."""

    labels: np.ndarray
    non_pixels: int  # values that are not whole numbers in 0..255
    nonzero: int
    error: Exception | None  # names the first value that is no pixel


class RowFiles(Column):
    """Flat images, each in a CSV file of one row. The labels are inside the files, so opening reads every file once."""

    costly = True
    method = "one-row CSV files, parsed many at a time"

    def __init__(self, files: SmallFiles, options: Options, convention: Convention, is_ours: bool) -> None:
        self._files = files
        self.count = len(files)
        first_file = files.fetch(np.zeros(1, np.int64))[0].tobytes()
        self._top: Top = _top_of(files.path(0), _utf8(first_file))
        self._step = max(1, min(_SLAB_FILES, (1 << 20) // self._top.dialect.columns))
        if not (self._top.names or is_ours) and self._top.dialect.columns == splits.PIXELS + 1:
            convention = convention.for_bare_rows(files.folder, options)
        self._options = options
        self.convention = convention

        self._chosen_yet = False
        slabs = (exact(self._parse(indices)) for indices in self._slabs())
        self.chosen = columns.choose(files.path(0), self._top, options, convention, "first", slabs)
        self._chosen_yet = True
        self.shape = (self.chosen.size,)

        self.labels, non_pixels = self._survey_all()
        brightest = None if non_pixels else self._brightest()
        self.values = values_of(self._top, self.chosen, convention, brightest)
        if non_pixels or options.pixels is False:
            self.dtype = np.dtype(np.float64)
        else:
            self.dtype = np.dtype(np.uint8)

    def _survey_all(self) -> tuple[np.ndarray | None, int]:
        """Read every file. Return the labels, if there are any, and the number of values that are no pixels."""
        surveys = list(ordered_map(self._survey, self._slabs(), resources.cores()))
        non_pixels = sum(survey.non_pixels for survey in surveys)
        nonzero = sum(survey.nonzero for survey in surveys)
        if non_pixels and self._options.pixels is None and look_corrupt(non_pixels, nonzero):
            raise next(survey.error for survey in surveys if survey.error)
        if self.chosen.single is None:
            return None, non_pixels
        return np.concatenate([survey.labels for survey in surveys]), non_pixels

    def _brightest(self) -> float:
        """Return the largest value, looking no further than the first slab that has one above 1."""
        largest = 0.0
        for indices in self._slabs():
            largest = max(largest, run_values(self._parse(indices), self.chosen).max())
            if largest > 1:
                break
        return largest

    def _slabs(self) -> Iterator[np.ndarray]:
        """Yield the indices of each group of files that are parsed at once."""
        for start in range(0, self.count, self._step):
            yield np.arange(start, min(start + self._step, self.count))

    def _non_pixel_error(self, indices: np.ndarray, values: np.ndarray) -> Exception:
        row, value = first_non_pixel(values)
        return data_error(self._files.path(indices[row]), None, f"{not_a_pixel(value)} {NON_PIXEL_REMEDY}")

    def _survey(self, indices: np.ndarray) -> _Survey:
        rows = self._parse(indices)
        values = run_values(rows, self.chosen)
        non_pixels = narrow(values)[1]
        error = self._non_pixel_error(indices, values) if non_pixels else None
        if error and must_be_pixels(self._options, self.convention):
            raise error
        return _Survey(single_values(rows, self.chosen).copy(), non_pixels, int(np.count_nonzero(values)), error)

    def _parse_one(self, index: int, data: bytes) -> np.ndarray:
        path = self._files.path(index)
        data = _utf8(data)
        top = _top_of(path, data)
        try:
            rows = text.parse(data.split(b"\n", top.skip)[-1], replace(top.dialect, columns=self._top.dialect.columns))
        except text.RowError as error:
            raise data_error(path, f"line {top.skip + error.line + 1}", str(error)) from None
        if len(rows.lines) != 1:
            problem = f'has {len(rows.lines)} rows, not one. To read whole tables, pass a glob: "*.csv".'
            raise data_error(path, None, problem)
        values = exact(rows)
        if top.names and _lower(top.names) != _lower(self._top.names) and not self._fits_the_first(path, top, values):
            problem = f"names its columns unlike {self._files.path(0)}, so they may be in another order."
            raise data_error(path, "header", problem)
        return values

    def _fits_the_first(self, path: str, top: Top, values: np.ndarray) -> bool:
        """Whether another header will do: only if the first file has none, and this one leads to the same columns."""
        if self._top.names:
            return False
        if not self._chosen_yet:
            return True
        chosen = columns.choose(path, top, self._options, self.convention, "first", [values])
        return replace(chosen, why="") == replace(self.chosen, why="")

    def _parse(self, indices: np.ndarray) -> text.Rows:
        data, bounds = self._files.fetch(indices)
        with timing.stage("decode"):
            # All files as one table. That is right only if each gave exactly one line, and each line a row.
            if not self._top.skip and (np.diff(bounds) > 0).all():
                ends = bounds[1:]
                unterminated = ends[data[ends - 1] != _NEWLINE]
                table = np.insert(data, unterminated, _NEWLINE) if len(unterminated) else data
                try:
                    rows = text.parse(table.data, self._top.dialect)
                    if len(rows.lines) == rows.line_count == len(indices):
                        return rows
                except text.RowError:
                    pass
            files = zip(indices.tolist(), np.split(data, bounds[1:-1]), strict=True)
            values = np.concatenate([self._parse_one(index, content.tobytes()) for index, content in files])
        return text.Rows(values, values[:, [0, 1, -1]], np.arange(len(values)), len(values))

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        values = run_values(self._parse(indices), self.chosen)
        if self.dtype == np.uint8 and narrow(values)[1]:
            raise self._non_pixel_error(indices, values)
        np.copyto(out, values, casting="unsafe")
