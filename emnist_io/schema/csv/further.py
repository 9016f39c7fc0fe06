"""Where a CSV file has its pixels, if they are more than plain numbers between a row number and a label."""

import re
from dataclasses import dataclass, replace

from ...base.errors import data_error
from ...codecs import text
from ...formats.csv import lines
from ...formats.csv.dialect import Top, has_decimals, read_top
from ...formats.series import unnumbered, without_numbers
from ...formats.tables import Delimited
from ...formats.tables.header import Header, find_header, numbered_columns, top_of
from ...storage.files import File
from ...table.field import LABEL
from .. import label_columns
from .. import names as say
from ..axes import colour_side, image_size, square_side
from ..choices import choice, undecided
from ..convention import Convention
from ..options import Options
from ..part import Part
from .columns import shape_in_names

_PACKED = re.compile(r"[\[( ]*([-+0-9.e]+[, \[\]()]+){15,}[-+0-9.e]*[\]) ]*")  # a cell with a whole image in it
_LONG_RUN = re.compile(r"(?<![0-9. ])([0-9. ]{400})[0-9. ]+")


@dataclass(frozen=True)
class Further:
    """The columns beside an image, which are read by their names and apart from the pixels."""

    columns: Delimited
    names: list[str]


def _split(file: File, header: Header, pixels: list[int], options: Options) -> tuple[text.Cut, Further]:
    places = set(pixels)
    names = [name for place, name in enumerate(header.names) if place not in places]
    cut = text.Cut(header.delimiter, tuple(place in places for place in range(len(header.names))), len(pixels) == 1)
    return cut, Further(Delimited(file, header, options.claimed, places), names)


def _packed(file: File, options: Options) -> tuple[Top, Further] | None:
    """For a table in which one cell holds all of an image's values, as FER2013 has it."""
    top = top_of(file)
    first, last = (top[0][1], top[-1][1]) if top else ("", "")
    if not (options.images or 4 * len(first) <= len(last) or first.count(" ") < 15 <= last.count(" ")):
        return None
    short = [(number, _LONG_RUN.sub(r"\1", line)) for number, line in top]  # The csv module refuses long cells.
    header = find_header(short, (*options.claimed, options.images or "pixels"))
    row = next((place for place, (number, _) in enumerate(top) if number >= header.skip), 0)
    cells = text.fields(short[row][1], header.delimiter) if top else []
    found = [name for name, cell in zip(header.names, cells, strict=False) if _PACKED.fullmatch(cell)]
    found = found if header.delimiter != " " and (len(cells) > 1 or found == ["pixels"]) else []  # or else a title
    if options.images and options.images not in found:
        raise data_error(
            file.path, None, f"has no column {options.images!r} with a whole image in each cell, for images=."
        )
    found = [options.images] if options.images else [name for name in found if name not in options.claimed] or found
    if len(found := [name for name in found if say.says_images(name)] or found) > 1:
        raise undecided(file.path, "several columns hold images.", [choice(images=name) for name in found], "header")
    if not found:
        return None
    cut, further = _split(file, header, [header.names.index(found[0])], options)
    try:
        values = text.cut_lines(top[row][1].encode() + b"\n", cut)[0].decode().split(",")
    except text.RowError as error:
        raise data_error(file.path, f"line {top[row][0] + 1}", str(error)) from None
    if (rows := top[row][1].count("[") - 1) > 1 and rows * rows != len(values) and not options.shape:
        shape = [choice("if they are the image's rows", shape=(rows, len(values) // rows))]
        raise undecided(file.path, f"a cell has {rows} inner lists, which make no square image.", shape, "first row")
    return Top(text.Dialect(",", len(values), cut=cut), None, header.skip, has_decimals(values), True), further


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
            count == size if size else square_side(count) or colour_side(count) or shape_in_names(top.names)
        ):
            return places
    return None


def _is_plain(top: Top, pixels: list[int], options: Options) -> bool:
    """Whether the pixels have no more beside them than row numbers before, and a numeric label at either end."""
    names, last = top.names, top.dialect.columns - 1
    others = sorted(set(range(last + 1)) - set(pixels))
    if not names or top.words or options.one_hot or any(names[place] in options.claimed for place in others):
        return not others
    start = int(names[0].lower() in say.ROW_NUMBER_NAMES and options.label != names[0] and 0 in others)
    others = others[start:]
    if not others or len(others) > (LABEL in options.roles):
        return not others
    return others[0] in (start, last) and bool(options.label or say.suggests_labels(names[others[0]]))


def survey(file: File, options: Options, convention: Convention, force: bool = False) -> tuple[Top, Further | None]:
    """How to parse the pixels, and the columns that are read apart. ``force`` sets even a plain label apart."""
    if found := _packed(file, options):
        return found
    top = read_top(file.path, lines.blocks(file))
    pixels = _pixel_places(top, options, convention)
    if pixels is None or len(pixels) == top.dialect.columns or (_is_plain(top, pixels, options) and not force):
        return top, None
    header = numbered_columns(top.dialect.columns, top.dialect.delimiter, top.skip)
    cut, further = _split(
        file, replace(header, names=top.names, is_named=True) if top.names else header, pixels, options
    )
    dialect = text.Dialect(top.dialect.delimiter, len(pixels), cut=cut)
    return replace(top, dialect=dialect, names=top.names and [top.names[place] for place in pixels]), further


def _label_columns(further: Further, options: Options, convention: Convention) -> list[str]:
    names, table = [name for name in further.names if name], further.columns
    if options.label in ("first", "last"):
        names = [name for name in names if name.lower() not in say.ROW_NUMBER_NAMES] or names
        return [names[0 if options.label == "first" else -1]]
    if called := label_columns.named(table, names, options):
        return called
    free = label_columns.unclaimed(names, options)
    return free if len(free) == 1 and (convention.split or not table.header.is_named) else []


def take_labels(part: Part, further: Further, options: Options) -> None:
    if not options.finds_labels:
        return
    if columns := _label_columns(further, options, part.convention):
        label_columns.give_labels(part, further.columns, columns, options, None)
        part.notes.append(f"label in column {columns[0]!r}" if len(columns) == 1 else "label in one-hot columns")
    else:
        possible = label_columns.possible(further.columns, further.columns.offered(), options)
        part.label_choices += [choice(label=each) for each in possible]
