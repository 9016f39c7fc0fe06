"""Find every faulty line of a CSV file. Opening the file stops at the first."""

from collections.abc import Iterator
from dataclasses import replace

from ...base.errors import DataError, data_error
from ...codecs import text
from ...codecs.pixels import narrow
from ...formats.csv import lines
from ...formats.csv.parsing import exact, run_values, single_values
from ...storage.lookup import file_at
from ...table.layout import first_non_pixel, not_a_pixel
from ..convention import Convention
from ..options import Options
from . import columns
from .extra_columns import survey
from .parts import must_be_pixels


def faults(path: str, options: Options) -> Iterator[str]:
    """Yield an error message for each faulty line."""
    file = lines.TextFile(file_at(path), options.encoding)
    convention = Convention.of(path, options)
    top, extra = survey(file, options, convention)
    if extra:
        options = replace(options, label="none")
    chosen: columns.Columns | None = None

    def check(block: bytes, line: int) -> None:
        nonlocal chosen
        try:
            rows = text.parse(block, top.dialect)
        except text.RowError as error:
            raise data_error(path, f"line {line + error.line}", str(error)) from None
        # Values can be judged only where it is known what they should be.
        if not len(rows.lines) or not must_be_pixels(options, convention):
            return
        if chosen is None:
            chosen = columns.choose(path, top, options, convention, "first", [exact(rows)])
        convention.labels(single_values(rows, chosen), lambda row: (path, f"line {line + rows.lines[row]}"))
        images = run_values(rows, chosen)
        _, non_pixels = narrow(images)
        if non_pixels:
            row, value = first_non_pixel(images)
            raise data_error(path, f"line {line + rows.lines[row]}", not_a_pixel(value))

    line = top.skip + 1
    for block in lines.below(file, top.skip):
        try:
            check(block, line)
        except DataError:
            for number, content in enumerate(block.split(b"\n")[:-1], line):
                try:
                    check(content + b"\n", number)
                except DataError as error:
                    yield str(error)
        line += block.count(b"\n")
