"""Parse a CSV file on all cores, checking every value."""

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
from ..labels import as_labels
from ..parts import Convention, Options, Part, field_name
from . import columns, lines
from .dialect import Top, is_header, read_top, unnumbered
from .further import set_aside, without_further
from .named import NamedColumns

T = TypeVar("T")

NON_PIXEL_REMEDY = "If these values are not pixels, pass pixels=False."


def below_top(file: File, top: Top) -> Iterator[bytes]:
    """Blocks of the lines that hold the images."""
    skip = top.skip
    for block in lines.blocks(file):
        start = 0
        while skip and start < len(block):
            start, skip = block.index(b"\n", start) + 1, skip - 1
        if start < len(block):
            yield without_further(block[start:], top) if top.cut else block[start:]


def _parsed(
    file: File, top: Top, finish: Callable[[text.Rows], T], threads: int
) -> Generator[tuple[T, np.ndarray], None, None]:
    """``finish`` of each block's rows, with their line numbers in the file."""

    def work(block: bytes) -> tuple[T | None, np.ndarray, int]:
        rows = text.parse(block, top.dialect)
        return finish(rows) if len(rows.lines) else None, rows.lines, rows.line_count

    line = top.skip + 1
    try:
        with closing(ordered_map(work, below_top(file, top), threads)) as results:
            for result, numbers, line_count in results:
                if result is not None:
                    yield result, numbers + line
                line += line_count
    except text.RowError as error:
        line, problem = line + error.line, str(error)
        if isinstance(error, text.WrongLength) and line == sum(block.count(b"\n") for block in lines.blocks(file)):
            problem += " The file ends here, so the download was probably cut short."
        raise data_error(file.path, f"line {line}", problem) from None


def exact(rows: text.Rows) -> np.ndarray:
    values = rows.values.astype(np.float64)
    values[:, [0, min(1, values.shape[1] - 1), -1]] = rows.ends
    return values


def image_columns(rows: text.Rows, chosen: columns.Columns) -> np.ndarray:
    """The images, flat: uint8 if the tuned parser found pixels alone, else float64."""
    positions = (0, 1, rows.values.shape[1] - 1)
    inside = [end for end, column in enumerate(positions) if chosen.start <= column < chosen.start + chosen.size]
    values = exact(rows) if rows.values.dtype == np.uint8 and (rows.ends[:, inside] > 255).any() else rows.values
    return values[:, chosen.start : chosen.start + chosen.size]


def label_column(rows: text.Rows, chosen: columns.Columns) -> np.ndarray:
    return np.empty(0) if chosen.label is None else rows.ends[:, min(chosen.label, 2)]


@dataclass(frozen=True)
class _NonPixel:
    row: int  # within its block
    value: float


class _NotPixels(Exception):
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

    def _finish(self, rows: text.Rows) -> tuple[np.ndarray, np.ndarray] | _NonPixel:
        values = image_columns(rows, self.chosen)
        if self.pixels and values.dtype != np.uint8:
            pixels, non_pixels = narrow(values)
            if non_pixels:
                return _NonPixel(*first_non_pixel(values))
            values = pixels
        images = np.empty((len(values), *self.layout.shape), np.uint8 if self.pixels else np.float64)
        if values.dtype == np.uint8 and values.base is not None and rows.values.dtype == np.uint8:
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
                self.labels.append(labels)
                self.lines.append(numbers)
                yield images


def must_be_pixels(options: Options, convention: Convention) -> bool:
    return convention.split is not None if options.pixels is None else options.pixels


def look_like_damage(non_pixels: int, nonzero: int) -> bool:
    """A few other values among pixels are more often damage than data, and would change every image's scale."""
    return 100 * non_pixels < nonzero


def _without_images(part: Part, own: NamedColumns, options: Options) -> Part | None:
    """For a plain table. None if labels are wanted, and only the image's columns can show which they are."""
    if LABEL not in options.roles:
        return part
    named = [
        name for name in own.names if (name == options.label if options.label else name.lower() in columns.LABEL_NAMES)
    ]
    if len(named) != 1 or (found := own.open(named[0])) is None:
        return None
    part.labels, part.bound[LABEL] = as_labels(found, part.path, named[0], None, part.convention), named[0]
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
    path = file.path
    top, options = set_aside(path, read_top(path, lines.blocks(file)), options, convention)
    with closing(_parsed(file, top, exact, 0)) as parsed:
        default = "first" if convention.split else None
        chosen = columns.choose(path, top, options, convention, default, (values for values, _ in parsed))
    layout = chosen.layout(path, options, convention)
    if chosen.named_shape and convention.split and options.transpose is None:
        message = (
            f"{path} is read as EMNIST, and so turned, but has the header of the upright CSV that emnist-io writes. "
            "Pass transpose=False if it is upright, or else transpose=True."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    expected = file.size * (8 if is_gzip(path) else 1) // (2 * top.dialect.columns)
    reading, non_pixel = _Pass(file, top, chosen, layout, options.pixels is not False), None
    try:
        raw = Spooled(file, reading, options.cache, expected)
    except _NotPixels as error:
        non_pixel = error.args
    if non_pixel:
        place, problem = non_pixel
        if must_be_pixels(options, convention):
            raise data_error(path, place, f"{problem} {NON_PIXEL_REMEDY}")
        reading = _Pass(file, top, chosen, layout, pixels=False)
        raw = Spooled(file, reading, options.cache, expected)
        if look_like_damage(reading.non_pixels, reading.nonzero):
            raise data_error(path, place, f"{problem} Nearly all others are. {NON_PIXEL_REMEDY}")
    numbers, values = np.concatenate(reading.lines), np.concatenate(reading.labels)
    reading.lines, reading.labels = [], []
    part = Part(path, convention, own, typed(raw), Layout(*layout.shape), pixels=reading.pixels)
    part.notes = [top.note(), chosen.why]
    if chosen.label is not None and LABEL in options.roles:
        name = top.names[chosen.label] if top.names else ""
        part.labels = convention.labels(values, lambda row: (path, f"line {numbers[row]}"), name)
        part.bound |= {LABEL: name} if name else {}
    return part
