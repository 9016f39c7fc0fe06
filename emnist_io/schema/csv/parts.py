"""From a CSV file to a part of a dataset."""

import itertools
from contextlib import closing
from dataclasses import replace

import numpy as np

from ...base.errors import DataError, data_error
from ...emnist import splits
from ...formats.csv.dialect import Top
from ...formats.csv.lines import TextFile
from ...formats.csv.parsing import NotANumber, NotPixels, Pass, exact, parsed
from ...formats.series import unnumbered
from ...formats.text_tables import Delimited
from ...storage.inflate import is_gzip
from ...table.field import field_name
from ...table.layout import Layout
from ...table.spooled import Spooled
from ...table.table import typed
from .. import label_columns
from ..axes import color_shape
from ..choices import choice, undecided
from ..convention import Convention
from ..names import LABEL_NAMES
from ..options import Options
from ..part import Images, Labels, MissingLabels, Part, Values
from . import columns
from .extra_columns import ExtraColumns, find_labels, survey

NON_PIXEL_REMEDY = "If these values are not pixels, pass pixels=False."


def must_be_pixels(options: Options, convention: Convention) -> bool:
    """Whether a value that is not a whole number in 0..255 is an error."""
    if options.pixels is None:
        return convention.split is not None
    return options.pixels


def look_corrupt(non_pixels: int, nonzero: int) -> bool:
    """Whether the non-pixel values are so few that they are more likely corrupt than data.

    Taking them for data would change every image's scale.
    """
    return 100 * non_pixels < nonzero


def values_of(top: Top, chosen: columns.Columns, convention: Convention, brightest: float | None) -> Values:
    """Return which kind of values the images hold.

    ``brightest`` is None if some value is no pixel. Text has no dtype, so dim values are pixels all the same.
    """
    if brightest is None or (brightest == 1 and top.has_decimals):
        return Values.OTHER
    if brightest > 1 or convention.split or chosen.named_shape:
        return Values.PIXELS
    return Values.BINARY


def _without_images(part: Part, table: Delimited, options: Options) -> Part | None:
    """Open a plain table. None if labels are wanted, but only finding the image's columns can locate them."""
    if not options.needs_labels:
        return part
    if options.label:
        named = [name for name in table.names if name == options.label]
    else:
        named = [name for name in table.names if name.lower() in LABEL_NAMES]
    if len(named) != 1:
        return None
    return replace(part, labels=label_columns.labels_from(part, table, named, options, None))


def _plain_table_hint(table: Delimited) -> str:
    try:
        header = table.header
    except DataError:
        return ""
    if not header.is_named or len(header.names) < 2 or len(unnumbered(header.names)) < len(header.names):
        return ""
    names = ", ".join(repr(field_name(name)[:40]) for name in header.names[:12] if name)
    return f" If this is a plain table, pass fields= with some of {names}."


def parts_of(file: TextFile, options: Options) -> list[Part]:
    """Open a CSV file as a dataset's only part."""
    table = Delimited(file, asked=options.claimed)
    part = Part.of(file.path, options, table)
    if not options.needs_images:
        plain_table = _without_images(part, table, options)
        if plain_table:
            return [plain_table]
    try:
        return [_with_images(part, file, options)]
    except DataError as error:
        if hint := _plain_table_hint(table):
            raise DataError(f"{error}{hint}") from None
        raise


def _convention(path: str, top: Top, options: Options, by_name: Convention) -> Convention:
    """Correct the convention that the file's name gave, by its header.

    Kaggle's files have no header. The upright ones that we write have names such as 1x1 ... 28x28.
    """
    if by_name.split and columns.shape_in_names(top.names) and options.transpose is None:
        if not options.split:
            return Convention(None, False, 0, "has a header, unlike EMNIST's files, so read as stored")
        choices = [choice("if it is upright", transpose=False), choice("if it is not", transpose=True)]
        problem = "has the header of the upright CSV that emnist-io writes, but split= says EMNIST."
        raise undecided(path, problem, choices)
    if not top.names and top.dialect.columns in (splits.PIXELS, splits.PIXELS + 1):
        return by_name.for_bare_rows(path, options)
    return by_name


def _with_images(part: Part, file: TextFile, options: Options) -> Part:
    top, extra = survey(file, options, part.convention)
    part = replace(part, convention=_convention(file.path, top, options, part.convention))
    try:
        return _read(part, file, top, extra, options)
    except NotANumber:
        # Labels such as 0..9, A..Z look like numbers at first if the rows are sorted.
        if extra or not top.names or part.convention.split:
            raise
        top, extra = survey(file, options, part.convention, force=True)
        if extra is None:
            raise
        return _read(part, file, top, extra, options)


def _images(file: TextFile, reading: Pass, options: Options, convention: Convention) -> tuple[Spooled, Pass]:
    """Return the images and the pass that read them: ``reading``, or a second one that keeps the values as floats."""
    top = reading.top
    text_bytes = file.file.size
    if is_gzip(file.path):
        text_bytes *= 8
    expected_rows = text_bytes // (2 * top.dialect.columns)
    try:
        return Spooled(file.file, reading, options.cache, expected_rows), reading
    except NotPixels as error:
        place, problem = error.args
        if must_be_pixels(options, convention):
            raise data_error(file.path, place, f"{problem} {NON_PIXEL_REMEDY}") from None
    reading = Pass(file, top, reading.chosen, reading.layout, pixels=False)
    floats = Spooled(file.file, reading, options.cache, expected_rows)
    if look_corrupt(reading.non_pixels, reading.nonzero):
        raise data_error(file.path, place, f"{problem} Nearly all others are. {NON_PIXEL_REMEDY}")
    return floats, reading


def _read(part: Part, file: TextFile, top: Top, extra: ExtraColumns | None, options: Options) -> Part:
    convention = part.convention
    default_label_end = "first" if convention.split else None
    pixel_options = replace(options, label="none") if extra else options
    with closing(parsed(file, top, exact, 0)) as results:
        first_block, _ = next(results)
        blocks = itertools.chain([first_block], (values for values, _ in results))
        chosen = columns.choose(file.path, top, pixel_options, convention, default_label_end, blocks)
    shape = options.shape
    if shape is None and not chosen.named_shape:
        shape = color_shape(chosen.run_of(first_block[:64]))
    layout = chosen.layout(file.path, shape, convention)

    column, reading = _images(file, Pass(file, top, chosen, layout, options.pixels is not False), options, convention)
    line_numbers = np.concatenate(reading.lines)
    label_values = np.concatenate(reading.singles)
    reading.lines.clear()  # The column keeps the pass.
    reading.singles.clear()
    brightest = reading.brightest if reading.pixels else None
    values = values_of(top, chosen, convention, brightest)
    images = Images(*typed(column), Layout(*layout.shape), values=values)
    part = replace(part, images=images).with_note(top.note())

    if extra:
        part = replace(part, fields=extra.columns)
        if options.looks_for_labels:
            part = replace(part, labels=find_labels(part, extra, options))
        return part
    part = part.with_note(chosen.why)
    if chosen.single is None or not options.needs_labels:
        return replace(part, labels=MissingLabels(chosen.label_choices))
    name = top.names[chosen.single] if top.names else ""
    labels = convention.labels(label_values, lambda row: (file.path, f"line {line_numbers[row]}"), name)
    return replace(part, labels=Labels(labels, name=name or None))
