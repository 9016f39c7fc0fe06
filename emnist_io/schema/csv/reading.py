"""From a CSV file to a part of a dataset."""

import itertools
from contextlib import closing
from dataclasses import replace

import numpy as np

from ...base.errors import DataError, data_error
from ...emnist import splits
from ...formats.csv.dialect import Top, is_header
from ...formats.csv.parsing import NotANumber, NotPixels, Pass, exact, parsed
from ...formats.listing import field_name
from ...formats.series import unnumbered
from ...formats.tables import Delimited
from ...storage.files import File
from ...storage.finding import file_at
from ...storage.inflate import is_gzip
from ...table.field import IMAGE, LABEL
from ...table.layout import Layout
from ...table.spooled import Spooled
from ...table.table import typed
from .. import label_columns
from ..axes import with_colour_order
from ..choices import choice, undecided
from ..convention import Convention
from ..names import LABEL_NAMES
from ..options import Options
from ..part import Part, Values
from . import columns
from .further import Further, survey, take_labels

NON_PIXEL_REMEDY = "If these values are not pixels, pass pixels=False."


def must_be_pixels(options: Options, convention: Convention) -> bool:
    return convention.split is not None if options.pixels is None else options.pixels


def look_like_damage(non_pixels: int, nonzero: int) -> bool:
    """A few other values among pixels are more often damage than data, and would change every image's scale."""
    return 100 * non_pixels < nonzero


def values_of(top: Top, chosen: columns.Columns, convention: Convention, brightest: float | None) -> Values:
    """``brightest`` is None if some value is no pixel. Text has no dtype, so dim values are pixels all the same."""
    if brightest is None or (brightest == 1 and top.has_decimals):
        return Values.OTHER
    return Values.PIXELS if brightest > 1 or convention.split or chosen.named_shape else Values.BINARY


def _without_images(part: Part, own: Delimited, options: Options) -> Part | None:
    """Open a plain table. None if labels are wanted, but only finding the image's columns can locate them."""
    if LABEL not in options.roles:
        return part
    named = [name for name in own.names if (name == options.label if options.label else name.lower() in LABEL_NAMES)]
    if len(named) != 1:
        return None
    label_columns.give_labels(part, own, named, options, None)
    return part


def read(path: str, options: Options) -> Part:
    file = file_at(path)
    convention, own = Convention.of(path, options), Delimited(file, asked=options.claimed)
    if IMAGE not in options.roles and (part := _without_images(Part(path, convention, own), own, options)):
        return part
    try:
        return _with_images(file, convention, own, options)
    except DataError as error:
        if len(own.names) < 2 or len(unnumbered(own.names)) < len(own.names) or not is_header(own.names):
            raise
        names = ", ".join(repr(field_name(name)[:40]) for name in own.names[:12] if name)
        raise DataError(f"{error} If this is a plain table, pass fields= with some of {names}.") from None


def _convention(path: str, top: Top, options: Options, by_name: Convention) -> Convention:
    """Kaggle's files have no header. The upright ones that we write have names such as 1x1 ... 28x28."""
    if by_name.split and columns.shape_in_names(top.names) and options.transpose is None:
        if not options.split:
            return Convention(None, False, 0, "has a header, unlike EMNIST's files, so read as stored")
        choices = [choice("if it is upright", transpose=False), choice("if it is not", transpose=True)]
        raise undecided(
            path, "has the header of the upright CSV that emnist-io writes, but split= says EMNIST.", choices
        )
    is_bare = not top.names and top.dialect.columns in (splits.PIXELS, splits.PIXELS + 1)
    return by_name.for_bare_rows(path, options) if is_bare else by_name


def _with_images(file: File, convention: Convention, own: Delimited, options: Options) -> Part:
    top, further = survey(file, options, convention)
    convention = _convention(file.path, top, options, convention)
    try:
        return _read(Part(file.path, convention, own), file, top, further, options)
    except NotANumber:
        # Labels such as 0..9, A..Z look like numbers at first if the rows are sorted.
        if (
            further
            or not top.names
            or convention.split
            or (found := survey(file, options, convention, True))[1] is None
        ):
            raise
        return _read(Part(file.path, convention, own), file, *found, options)


def _images(file: File, reading: Pass, options: Options, convention: Convention) -> tuple[Spooled, Pass]:
    """The images, and the pass that read them: ``reading``, or else a second one that keeps the values as floats."""
    top = reading.top
    expected = file.size * (8 if is_gzip(file.path) else 1) // (2 * top.dialect.columns)
    try:
        return Spooled(file, reading, options.cache, expected), reading
    except NotPixels as error:
        non_pixel = error.args
        if must_be_pixels(options, convention):
            raise data_error(file.path, non_pixel[0], f"{non_pixel[1]} {NON_PIXEL_REMEDY}") from None
    reading = Pass(file, top, reading.chosen, reading.layout, pixels=False)
    raw = Spooled(file, reading, options.cache, expected)
    if look_like_damage(reading.non_pixels, reading.nonzero):
        raise data_error(file.path, non_pixel[0], f"{non_pixel[1]} Nearly all others are. {NON_PIXEL_REMEDY}")
    return raw, reading


def _read(part: Part, file: File, top: Top, further: Further | None, options: Options) -> Part:
    path, convention = part.path, part.convention
    with closing(parsed(file, top, exact, 0)) as results:
        first, default = next(results)[0], "first" if convention.split else None
        blocks = itertools.chain([first], (values for values, _ in results))
        chosen = columns.choose(
            path, top, replace(options, label="none") if further else options, convention, default, blocks
        )
    if not chosen.named_shape:
        options = with_colour_order(path, chosen.run_of(first[:64]), options)
    layout = chosen.layout(path, options, convention)
    raw, reading = _images(file, Pass(file, top, chosen, layout, options.pixels is not False), options, convention)
    numbers, values = np.concatenate(reading.lines), np.concatenate(reading.singles)
    reading.lines, reading.singles = [], []
    part.images, part.layout = typed(raw), Layout(*layout.shape)
    part.values = values_of(top, chosen, convention, reading.brightest if reading.pixels else None)
    part.label_choices += chosen.label_choices
    part.notes = [top.note(), *[chosen.why] * (not further)]
    if further:
        part.own = further.columns
        take_labels(part, further, options)
    elif chosen.single is not None and LABEL in options.roles:
        name = top.names[chosen.single] if top.names else ""
        part.labels = convention.labels(values, lambda row: (path, f"line {numbers[row]}"), name)
        part.bound |= {LABEL: name} if name else {}
    return part
