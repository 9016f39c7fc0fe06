"""Where a CSV file has its pixels, if they are more than plain numbers between a row number and a label."""

import re
from dataclasses import dataclass, replace

from ...base.errors import data_error
from ...codecs import text
from ...formats.csv.dialect import Top, has_decimals, read_top
from ...formats.csv.header import Header, Line, cells_of, first_lines, read_header
from ...formats.csv.lines import TextFile
from ...formats.series import unnumbered, without_numbers
from ...formats.text_tables import Delimited
from .. import label_columns
from .. import names as say
from ..axes import color_side, image_size, square_side
from ..choices import choice, undecided
from ..convention import Convention
from ..options import Options
from ..part import Labels, MissingLabels, Part
from .columns import shape_in_names

_PACKED = re.compile(r"[\[( ]*([-+0-9.e]+[, \[\]()]+){15,}[-+0-9.e]*[\]) ]*")  # a cell with a whole image in it


@dataclass(frozen=True)
class ExtraColumns:
    """The columns beside an image, which are read by their names and apart from the pixels."""

    columns: Delimited
    names: list[str]


def _split(file: TextFile, header: Header, pixels: list[int], options: Options) -> tuple[text.Cut, ExtraColumns]:
    places = set(pixels)
    names = [name for place, name in enumerate(header.names) if place not in places]
    cut = text.Cut(header.delimiter, tuple(place in places for place in range(len(header.names))), len(pixels) == 1)
    return cut, ExtraColumns(Delimited(file, header, options.claimed, places), names)


def _packed_column(path: str, header: Header, row: Line, options: Options) -> str | None:
    """The column that holds all of an image's values in one cell, as FER2013 has it."""
    cells = cells_of(row.text, header.delimiter) if header.is_named and header.delimiter != " " else []
    packed = [name for name, cell in zip(header.names, cells, strict=False) if _PACKED.fullmatch(cell)]
    if options.images_name:
        if options.images_name not in packed:
            problem = f"has no column {options.images_name!r} with a whole image in each cell, for images=."
            raise data_error(path, None, problem)
        return options.images_name
    packed = [name for name in packed if name not in options.claimed] or packed
    packed = [name for name in packed if say.says_images(name)] or packed
    if len(packed) > 1:
        raise undecided(path, "several columns hold images.", [choice(images=name) for name in packed], "header")
    return next(iter(packed), None)


def _unpacking(file: TextFile, header: Header, row: Line, name: str, options: Options) -> tuple[Top, ExtraColumns]:
    cut, extra = _split(file, header, [header.names.index(name)], options)
    try:
        values = text.cut_lines(row.text.encode() + b"\n", cut)[0].decode().split(",")
    except text.RowError as error:
        raise data_error(file.path, f"line {row.number + 1}", str(error)) from None
    inner_lists = row.text.count("[") - 1
    if inner_lists > 1 and inner_lists**2 != len(values) and not options.shape:
        problem = f"a cell has {inner_lists} inner lists, which make no square image."
        shape = (inner_lists, len(values) // inner_lists)
        raise undecided(file.path, problem, [choice("if they are the image's rows", shape=shape)], "first row")
    return Top(text.Dialect(",", len(values), cut=cut), None, header.skip, has_decimals(values), True), extra


def _pixel_places(top: Top, options: Options, convention: Convention) -> list[int] | None:
    """The numbered columns, if they make an image. With no header, those that are not words in the first row."""
    size = image_size(options, convention)
    others = set(unnumbered(top.names) if top.names else top.words)
    series: dict[str, list[int]] = {}
    for place in (place for place in range(top.dialect.columns) if place not in others):
        series.setdefault(without_numbers(top.names[place]) if top.names else "", []).append(place)
    every = sorted(place for places in series.values() for place in places)
    for places in (every, max(series.values(), key=len, default=[])):
        count = len(places)
        if count > 1 and (
            count == size if size else square_side(count) or color_side(count) or shape_in_names(top.names)
        ):
            return places
    return None


def _is_plain(top: Top, pixels: list[int], options: Options) -> bool:
    """Whether the pixels have no more beside them than row numbers before, and a numeric label at either end."""
    names, last = top.names, top.dialect.columns - 1
    others = sorted(set(range(last + 1)) - set(pixels))
    if (
        not names
        or top.words
        or len(options.label_columns) > 1
        or any(names[place] in options.claimed for place in others)
    ):
        return not others
    start = int(names[0].lower() in say.ROW_NUMBER_NAMES and options.label != names[0] and 0 in others)
    others = others[start:]
    if not others or len(others) > int(options.needs_labels):
        return not others
    return others[0] in (start, last) and bool(options.label or say.suggests_labels(names[others[0]]))


def survey(
    file: TextFile, options: Options, convention: Convention, force: bool = False
) -> tuple[Top, ExtraColumns | None]:
    """How to parse the pixels, and the columns that are read apart. ``force`` sets even a plain label apart."""
    lines = first_lines(file)
    header = read_header(file.path, lines, (*options.claimed, options.images_name or "pixels"))
    first_row = next((line for line in lines if line.number >= header.skip), None)
    if first_row and (name := _packed_column(file.path, header, first_row, options)):
        return _unpacking(file, header, first_row, name, options)
    top = read_top(file.path, lines, header)
    pixels = _pixel_places(top, options, convention)
    if pixels is None or len(pixels) == top.dialect.columns or (_is_plain(top, pixels, options) and not force):
        return top, None
    cut, extra = _split(file, header, pixels, options)
    dialect = text.Dialect(top.dialect.delimiter, len(pixels), cut=cut)
    return replace(top, dialect=dialect, names=top.names and [top.names[place] for place in pixels]), extra


def _label_columns(extra: ExtraColumns, options: Options, convention: Convention) -> list[str]:
    names, table = [name for name in extra.names if name], extra.columns
    if options.label in ("first", "last"):
        names = [name for name in names if name.lower() not in say.ROW_NUMBER_NAMES] or names
        return [names[0 if options.label == "first" else -1]]
    if called := label_columns.named(table, names, options):
        return called
    free = label_columns.unclaimed(names, options)
    return free if len(free) == 1 and (convention.split or not table.header.is_named) else []


def find_labels(part: Part, extra: ExtraColumns, options: Options) -> Labels | MissingLabels:
    columns = _label_columns(extra, options, part.convention)
    if not columns:
        possible = label_columns.possible(extra.columns, extra.columns.offered(), options)
        return MissingLabels(tuple(choice(label=each) for each in possible))
    labels = label_columns.labels_from(part, extra.columns, columns, options, None)
    return replace(labels, note=f"label in column {columns[0]!r}" if len(columns) == 1 else "label in one-hot columns")
