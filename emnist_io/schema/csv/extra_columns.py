"""Separate a CSV file's pixels from its extra columns, if it has more of those than row numbers and a label."""

import re
from dataclasses import dataclass, replace

from ...base.errors import data_error
from ...codecs import text
from ...formats.csv.dialect import Top, has_decimals, read_top
from ...formats.csv.header import Header, Line, cells_of, first_lines, read_header
from ...formats.csv.lines import TextFile
from ...formats.series import unnumbered, without_numbers
from ...formats.text_tables import Delimited
from .. import label_columns, names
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
    """Return the cut that keeps the columns ``pixels`` of each line, and the columns that it leaves out."""
    pixel_columns = set(pixels)
    extra_names = [name for column, name in enumerate(header.names) if column not in pixel_columns]
    keep = tuple(column in pixel_columns for column in range(len(header.names)))
    cut = text.Cut(header.delimiter, keep, len(pixels) == 1)
    return cut, ExtraColumns(Delimited(file, header, options.claimed, pixel_columns), extra_names)


def _packed_column(path: str, header: Header, row: Line, options: Options) -> str | None:
    """Return the column that holds all of an image's values in one cell, as in FER2013."""
    packed = []
    if header.is_named and header.delimiter != " ":
        cells = cells_of(row.text, header.delimiter)
        packed = [name for name, cell in zip(header.names, cells, strict=False) if _PACKED.fullmatch(cell)]
    if options.images_name:
        if options.images_name not in packed:
            problem = f"has no column {options.images_name!r} with a whole image in each cell, for images=."
            raise data_error(path, None, problem)
        return options.images_name
    packed = [name for name in packed if name not in options.claimed] or packed
    packed = [name for name in packed if names.says_images(name)] or packed
    if len(packed) > 1:
        raise undecided(path, "several columns hold images.", [choice(images=name) for name in packed], "header")
    return next(iter(packed), None)


def _survey_packed(file: TextFile, header: Header, row: Line, name: str, options: Options) -> tuple[Top, ExtraColumns]:
    """Return what ``survey`` does, for a file whose column ``name`` has a whole image in each cell."""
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
    dialect = text.Dialect(",", len(values), cut=cut)
    return Top(dialect, None, header.skip, has_decimals(values), is_packed=True), extra


def _pixel_columns(top: Top, options: Options, convention: Convention) -> list[int] | None:
    """Return the columns with numbered names, if they make an image. With no header, take those that hold numbers."""
    size = image_size(options, convention)

    def fits_an_image(count: int) -> bool:
        if count <= 1:
            return False
        if size:
            return count == size
        return bool(square_side(count) or color_side(count) or shape_in_names(top.names))

    other_columns = set(unnumbered(top.names) if top.names else top.words)
    candidates = [column for column in range(top.dialect.columns) if column not in other_columns]
    if fits_an_image(len(candidates)):
        return candidates
    if not top.names:
        return None

    series: dict[str, list[int]] = {}
    for column in candidates:
        series.setdefault(without_numbers(top.names[column]), []).append(column)
    longest = max(series.values(), key=len, default=[])
    return longest if fits_an_image(len(longest)) else None


def _is_plain(top: Top, pixels: list[int], options: Options) -> bool:
    """Whether the only other columns are row numbers before the pixels, and a numeric label at either end."""
    others = sorted(set(range(top.dialect.columns)) - set(pixels))
    if not others:
        return True
    if not top.names or top.words or len(options.label_columns) > 1:
        return False
    if any(top.names[column] in options.claimed for column in others):
        return False

    start = 0
    if 0 in others and top.names[0].lower() in names.ROW_NUMBER_NAMES and options.label != top.names[0]:
        start = 1
    others = others[start:]
    if not others:
        return True
    if len(others) > 1 or not options.needs_labels:
        return False
    (column,) = others
    is_at_an_end = column in (start, top.dialect.columns - 1)
    return is_at_an_end and bool(options.label or names.suggests_labels(top.names[column]))


def survey(
    file: TextFile, options: Options, convention: Convention, force: bool = False
) -> tuple[Top, ExtraColumns | None]:
    """Return how to parse the pixels, and the extra columns. With ``force``, even a plain label is an extra column."""
    lines = first_lines(file)
    header = read_header(file.path, lines, (*options.claimed, options.images_name or "pixels"))
    first_row = next((line for line in lines if line.number >= header.skip), None)
    if first_row:
        packed_name = _packed_column(file.path, header, first_row, options)
        if packed_name:
            return _survey_packed(file, header, first_row, packed_name, options)

    top = read_top(file.path, lines, header)
    pixels = _pixel_columns(top, options, convention)
    if pixels is None or len(pixels) == top.dialect.columns:
        return top, None
    if _is_plain(top, pixels, options) and not force:
        return top, None
    cut, extra = _split(file, header, pixels, options)
    if top.names:
        top = replace(top, names=[top.names[column] for column in pixels])
    return replace(top, dialect=text.Dialect(top.dialect.delimiter, len(pixels), cut=cut)), extra


def _label_columns(extra: ExtraColumns, options: Options, convention: Convention) -> list[str]:
    columns = [name for name in extra.names if name]
    if options.label in ("first", "last"):
        columns = [name for name in columns if name.lower() not in names.ROW_NUMBER_NAMES] or columns
        if options.label == "first":
            return [columns[0]]
        return [columns[-1]]
    if named := label_columns.named(extra.columns, columns, options):
        return named
    unclaimed = label_columns.unclaimed(columns, options)
    if len(unclaimed) == 1 and (convention.split or not extra.columns.header.is_named):
        return unclaimed
    return []


def find_labels(part: Part, extra: ExtraColumns, options: Options) -> Labels | MissingLabels:
    """Return the labels among the extra columns, or else the arguments that would choose some."""
    columns = _label_columns(extra, options, part.convention)
    if not columns:
        candidates = label_columns.possible(extra.columns, extra.columns.offered(), options)
        return MissingLabels(tuple(choice(label=candidate) for candidate in candidates))
    labels = label_columns.labels_from(part, extra.columns, columns, options, None)
    if len(columns) == 1:
        return replace(labels, note=f"label in column {columns[0]!r}")
    return replace(labels, note="label in one-hot columns")
