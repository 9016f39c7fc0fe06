"""Parse the numbers of a CSV file on all cores, checking every value."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from ...base import resources
from ...base.errors import DataError, data_error
from ...base.threads import ordered_map
from ...codecs import text
from ...codecs.pixels import narrow
from ...table.layout import Layout, first_non_pixel, not_a_pixel
from . import lines
from .dialect import Top
from .lines import TextFile

T = TypeVar("T")


class NotANumber(DataError):
    """A cell holds text."""


@dataclass(frozen=True)
class Columns:
    """The columns to keep: a run of them as one array, and perhaps a single one at either end."""

    start: int  # of the run
    size: int
    single: int | None
    order: tuple[int, ...] | None = None  # of the run's columns, if their names say that they are out of order

    def run_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the run's columns of ``rows``, in order."""
        values = rows[:, self.start : self.start + self.size]
        if self.order is None:
            return values
        return values[:, self.order]


def parsed(
    file: TextFile, top: Top, finish: Callable[[text.Rows], T], threads: int
) -> Generator[tuple[T, np.ndarray], None, None]:
    """Parse the file's blocks on threads. Yield ``finish`` of each block's rows, with their line numbers."""

    def work(block: bytes) -> tuple[T | None, np.ndarray, int]:
        rows = text.parse(block, top.dialect)
        result = finish(rows) if len(rows.lines) else None
        return result, rows.lines, rows.line_count

    line = top.skip + 1
    try:
        with closing(ordered_map(work, lines.below(file, top.skip), threads)) as results:
            for result, numbers, line_count in results:
                if result is not None:
                    yield result, numbers + line
                line += line_count
    except text.RowError as error:
        line += error.line
        problem = str(error)
        if not isinstance(error, text.WrongLength):
            raise data_error(file.path, f"line {line}", problem, NotANumber) from None
        last_line = sum(block.count(b"\n") for block in lines.blocks(file))
        if line == last_line:
            problem += " The file ends here, so the download was probably cut short."
        raise data_error(file.path, f"line {line}", problem) from None


def exact(rows: text.Rows) -> np.ndarray:
    """Return the rows as float64, with the true values of those first and last columns that uint8 cannot hold."""
    values = rows.values.astype(np.float64)
    values[:, [0, min(1, values.shape[1] - 1), -1]] = rows.ends
    return values


def run_values(rows: text.Rows, chosen: Columns) -> np.ndarray:
    """Return the run of columns: uint8 if the tuned parser found only pixels, else float64."""
    end_columns = (0, 1, rows.values.shape[1] - 1)  # the columns that `rows.ends` holds
    ends_in_run = [end for end, column in enumerate(end_columns) if chosen.start <= column < chosen.start + chosen.size]
    if rows.values.dtype == np.uint8 and (rows.ends[:, ends_in_run] > 255).any():
        return chosen.run_of(exact(rows))
    return chosen.run_of(rows.values)


def single_values(rows: text.Rows, chosen: Columns) -> np.ndarray:
    """Return the single column, or an empty array if none was chosen."""
    if chosen.single is None:
        return np.empty(0)
    return rows.ends[:, min(chosen.single, 2)]


@dataclass(frozen=True)
class _NonPixel:
    """A block's first value that is not a whole number in 0..255."""

    row: int  # within its block
    value: float


class NotPixels(Exception):
    """The error that ends a pass that expected pixels. Its arguments are the place and the problem."""


@dataclass
class Pass:
    """One pass over the file. Calling it yields the run of columns; it notes the single column on the way."""

    file: TextFile
    top: Top
    chosen: Columns
    layout: Layout
    pixels: bool
    singles: list[np.ndarray] = field(default_factory=list)
    lines: list[np.ndarray] = field(default_factory=list)
    non_pixels: int = 0
    nonzero: int = 0  # values that are not zero
    brightest: int = 0  # the largest pixel, or the first that is seen to be above 1

    def _finish(self, rows: text.Rows) -> tuple[np.ndarray, np.ndarray] | _NonPixel:
        values = run_values(rows, self.chosen)
        if self.pixels and values.dtype != np.uint8:
            pixels, non_pixels = narrow(values)
            if non_pixels:
                return _NonPixel(*first_non_pixel(values))
            values = pixels
        dtype = np.uint8 if self.pixels else np.float64
        images = np.empty((len(values), *self.layout.shape), dtype)
        if values.dtype == np.uint8 and np.may_share_memory(values, rows.values) and rows.values.dtype == np.uint8:
            replace(self.layout, skip=self.chosen.start).arrange(rows.values, images)  # saves a copy
        else:
            self.layout.arrange(values, images)
        return images, single_values(rows, self.chosen).copy()

    def __call__(self) -> Iterator[np.ndarray]:
        with closing(parsed(self.file, self.top, self._finish, resources.cores())) as blocks:
            for result, numbers in blocks:
                if isinstance(result, _NonPixel):
                    raise NotPixels(f"line {numbers[result.row]}", not_a_pixel(result.value))
                images, singles = result
                if not self.pixels:
                    self.non_pixels += narrow(images)[1]
                    self.nonzero += int(np.count_nonzero(images))
                elif self.brightest <= 1:
                    self.brightest = max(self.brightest, int(images.max()))
                self.singles.append(singles)
                self.lines.append(numbers)
                yield images
