"""Parse a CSV file on all cores, checking every value."""

import itertools
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from ...base import resources
from ...base.errors import DataError, DataWarning, data_error
from ...base.threads import ordered_map
from ...codecs import text
from ...codecs.pixels import narrow
from ...storage.files import File
from ...storage.inflate import is_gzip
from ...table.field import IMAGE, LABEL
from ...table.layout import Layout, first_non_pixel, not_a_pixel
from ...table.spooled import Spooled
from ...table.table import typed
from ..labels import set_labels
from ..parts import Convention, Options, Part, field_name
from ..readings.axes import with_colour_order
from ..readings.names import LABEL_NAMES
from . import columns, lines
from .dialect import Top, is_header, unnumbered
from .further import Further, survey, take_labels
from .named import NamedColumns

T = TypeVar("T")

NON_PIXEL_REMEDY = "If these values are not pixels, pass pixels=False."


class _NotANumber(DataError):
    """A cell holds text."""


def _parsed(
    file: File, top: Top, finish: Callable[[text.Rows], T], threads: int
) -> Generator[tuple[T, np.ndarray], None, None]:
    """``finish`` of each block's rows, with their line numbers in the file."""

    def work(block: bytes) -> tuple[T | None, np.ndarray, int]:
        rows = text.parse(block, top.dialect)
        return finish(rows) if len(rows.lines) else None, rows.lines, rows.line_count

    line = top.skip + 1
    try:
        with closing(ordered_map(work, lines.below(file, top.skip), threads)) as results:
            for result, numbers, line_count in results:
                if result is not None:
                    yield result, numbers + line
                line += line_count
    except text.RowError as error:
        line, problem = line + error.line, str(error)
        if isinstance(error, text.WrongLength) and line == sum(block.count(b"\n") for block in lines.blocks(file)):
            problem += " The file ends here, so the download was probably cut short."
        kind = DataError if isinstance(error, text.WrongLength) else _NotANumber
        raise data_error(file.path, f"line {line}", problem, kind) from None


def exact(rows: text.Rows) -> np.ndarray:
    """The rows as float64, with the true values of those labels and row numbers that uint8 cannot hold."""
    values = rows.values.astype(np.float64)
    values[:, [0, min(1, values.shape[1] - 1), -1]] = rows.ends
    return values


def image_columns(rows: text.Rows, chosen: columns.Columns) -> np.ndarray:
    """The images, flat: uint8 if the tuned parser found pixels alone, else float64."""
    positions = (0, 1, rows.values.shape[1] - 1)
    inside = [end for end, column in enumerate(positions) if chosen.start <= column < chosen.start + chosen.size]
    values = exact(rows) if rows.values.dtype == np.uint8 and (rows.ends[:, inside] > 255).any() else rows.values
    return chosen.pixels_of(values)


def label_column(rows: text.Rows, chosen: columns.Columns) -> np.ndarray:
    return np.empty(0) if chosen.label is None else rows.ends[:, min(chosen.label, 2)]


@dataclass(frozen=True)
class _NonPixel:
    """A block's first value that is not a whole number in 0..255."""

    row: int  # within its block
    value: float


class _NotPixels(Exception):
    """Ends a pass that expected pixels. Its arguments are the place and the problem, for an error."""

    pass


@dataclass
class _Pass:
    """One pass over the file. Calling it yields the images; it notes the labels on the way."""

    file: File
    top: Top
    chosen: columns.Columns
    layout: Layout
    pixels: bool
    labels: list[np.ndarray] = field(default_factory=list)
    lines: list[np.ndarray] = field(default_factory=list)
    non_pixels: int = 0
    nonzero: int = 0  # values that are not zero
    brightest: int = 0  # the largest pixel, if the file spells them as floats

    def _finish(self, rows: text.Rows) -> tuple[np.ndarray, np.ndarray] | _NonPixel:
        values = image_columns(rows, self.chosen)
        if self.pixels and values.dtype != np.uint8:
            pixels, non_pixels = narrow(values)
            if non_pixels:
                return _NonPixel(*first_non_pixel(values))
            values = pixels
        images = np.empty((len(values), *self.layout.shape), np.uint8 if self.pixels else np.float64)
        if values.dtype == np.uint8 and np.may_share_memory(values, rows.values) and rows.values.dtype == np.uint8:
            replace(self.layout, skip=self.chosen.start).arrange(rows.values, images)  # saves a copy
        else:
            self.layout.arrange(values, images)
        return images, label_column(rows, self.chosen).copy()

    def __call__(self) -> Iterator[np.ndarray]:
        with closing(_parsed(self.file, self.top, self._finish, resources.cores())) as blocks:
            for found, numbers in blocks:
                if isinstance(found, _NonPixel):
                    raise _NotPixels(f"line {numbers[found.row]}", not_a_pixel(found.value))
                images, labels = found
                if not self.pixels:
                    self.non_pixels += narrow(images)[1]
                    self.nonzero += int(np.count_nonzero(images))
                elif self.top.has_decimals:
                    self.brightest = max(self.brightest, int(images.max()))
                self.labels.append(labels)
                self.lines.append(numbers)
                yield images


def must_be_pixels(options: Options, convention: Convention) -> bool:
    return convention.split is not None if options.pixels is None else options.pixels


def look_like_damage(non_pixels: int, nonzero: int) -> bool:
    """A few other values among pixels are more often damage than data, and would change every image's scale."""
    return 100 * non_pixels < nonzero


def _without_images(part: Part, own: NamedColumns, options: Options) -> Part | None:
    """Open a plain table. None if labels are wanted, but only finding the image's columns can locate them."""
    if LABEL not in options.roles:
        return part
    named = [name for name in own.names if (name == options.label if options.label else name.lower() in LABEL_NAMES)]
    if len(named) != 1:
        return None
    set_labels(part, own.as_labels(named[0]), part.path, named[0], options, own.place)
    part.bound[LABEL] = named[0]
    return part


def open_file(path: str, options: Options) -> Part:
    file = File.at(path)
    convention, own = Convention.of(path, options), NamedColumns(file, options.claimed)
    if IMAGE not in options.roles and (part := _without_images(Part(path, convention, own), own, options)):
        return part
    try:
        return _with_images(file, convention, own, options)
    except DataError as error:
        if len(own.names) < 2 or len(unnumbered(own.names)) < len(own.names) or not is_header(own.names):
            raise
        names = ", ".join(repr(field_name(name)) for name in own.names[:12] if name)
        raise DataError(f"{error} If this is a plain table, pass fields= with some of {names}.") from None


def _with_images(file: File, convention: Convention, own: NamedColumns, options: Options) -> Part:
    top, further = survey(file, options, convention)
    try:
        return _read(Part(file.path, convention, own), file, top, further, options)
    except _NotANumber:
        # Labels such as 0..9, A..Z look like numbers at first if the rows are sorted.
        if (
            further
            or not top.names
            or convention.split
            or (found := survey(file, options, convention, True))[1] is None
        ):
            raise
        return _read(Part(file.path, convention, own), file, *found, options)


def _images(file: File, reading: _Pass, options: Options, convention: Convention) -> tuple[Spooled, _Pass]:
    """The images, and the pass that read them: ``reading``, or else a second one that keeps the values as floats."""
    top = reading.top
    expected = file.size * (8 if is_gzip(file.path) else 1) // (2 * top.dialect.columns)
    try:
        raw, non_pixel = Spooled(file, reading, options.cache, expected), None
        # Floats that are all 0 or 1 have been scaled already.
        if not (reading.pixels and top.has_decimals and options.pixels is None and reading.brightest == 1):
            return raw, reading
    except _NotPixels as error:
        non_pixel = error.args
        if must_be_pixels(options, convention):
            raise data_error(file.path, non_pixel[0], f"{non_pixel[1]} {NON_PIXEL_REMEDY}") from None
    reading = _Pass(file, top, reading.chosen, reading.layout, pixels=False)
    raw = Spooled(file, reading, options.cache, expected)
    if non_pixel and look_like_damage(reading.non_pixels, reading.nonzero):
        raise data_error(file.path, non_pixel[0], f"{non_pixel[1]} Nearly all others are. {NON_PIXEL_REMEDY}")
    return raw, reading


def _read(part: Part, file: File, top: Top, further: Further | None, options: Options) -> Part:
    path, convention = part.path, part.convention
    with closing(_parsed(file, top, exact, 0)) as parsed:
        first, default = next(parsed)[0], "first" if convention.split else None
        blocks = itertools.chain([first], (values for values, _ in parsed))
        chosen = columns.choose(
            path, top, replace(options, label="none") if further else options, convention, default, blocks
        )
    if not chosen.named_shape:
        options = with_colour_order(path, chosen.pixels_of(first[:64]), options, part.doubts)
    layout = chosen.layout(path, options, convention)
    if chosen.named_shape and convention.split and options.transpose is None:
        message = (
            f"{path} is read as EMNIST, and so turned, but has the header of the upright CSV that emnist-io writes. "
            "Pass transpose=False if it is upright, or else transpose=True."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    raw, reading = _images(file, _Pass(file, top, chosen, layout, options.pixels is not False), options, convention)
    numbers, values = np.concatenate(reading.lines), np.concatenate(reading.labels)
    reading.lines, reading.labels = [], []
    part.images, part.layout, part.pixels = typed(raw), Layout(*layout.shape), reading.pixels
    part.notes = [top.note(), *[chosen.why] * (not further)]
    if further:
        part.own = further.columns
        take_labels(part, further, options)
    elif chosen.label is not None and LABEL in options.roles:
        name = top.names[chosen.label] if top.names else ""
        part.labels = convention.labels(values, lambda row: (path, f"line {numbers[row]}"), name)
        part.bound |= {LABEL: name} if name else {}
    return part
