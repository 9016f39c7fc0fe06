"""How the rows of a table of numbers are spelled, as its first rows show."""

from collections import Counter
from dataclasses import dataclass

from ...base.errors import data_error
from ...codecs.text import Dialect, is_number
from .header import DELIMITERS, Header, Line, cells_of

_EXAMPLE_ROWS = 5


@dataclass(frozen=True)
class Top:
    """What the first lines of a file say about the rest."""

    dialect: Dialect
    names: list[str] | None
    skip: int  # lines before the first row
    has_decimals: bool = False  # The first row spells its numbers as floats.
    is_packed: bool = False  # One cell holds a whole image.
    words: tuple[int, ...] = ()  # the columns that have no number in most of the first rows

    def note(self) -> str:
        """Return the file's layout in words, for ``inspect``."""
        header = "a header" if self.names or self.is_packed else "no header"
        if cut := self.dialect.cut:
            return f"{len(cut.keep)} columns separated by {DELIMITERS[cut.delimiter]}, {header}"
        return f"{self.dialect.columns} columns separated by {DELIMITERS[self.dialect.delimiter]}, {header}"


def has_decimals(cells: list[str]) -> bool:
    """Whether most cells are numbers that are spelled as floats."""
    decimals = sum(is_number(cell) and not cell.lstrip("+-").isdigit() for cell in cells)
    return 2 * decimals > len(cells)


def _word_columns(rows: list[list[str]], count: int) -> tuple[int, ...]:
    words: Counter[int] = Counter()
    for cells in rows:
        words.update(place for place, cell in enumerate(cells[:count]) if not (cell.isdigit() or is_number(cell)))
    return tuple(sorted(place for place, uses in words.items() if 2 * uses > len(rows)))


def read_top(path: str, top: list[Line], header: Header) -> Top:
    """Find the dialect of the rows from ``top``, the file's first lines."""
    examples = [line for line in top if line.number >= header.skip][:_EXAMPLE_ROWS]
    rows = [cells_of(line.text, header.delimiter) for line in examples]
    if not any(is_number(cell) for cells in rows for cell in cells):
        raise data_error(path, f"line {top[-1].number + 1}", "the file has no rows of numbers up to here.")
    count = len(header.names)
    is_trailing = all(len(cells) == count + 1 and not cells[-1] for cells in rows)
    if header.is_named and not any(len(cells) >= count and not any(cells[count:]) for cells in rows):
        problem = f"{len(rows[0])} values, but the header above has {count} names."
        raise data_error(path, f"line {examples[0].number + 1}", problem)
    return Top(
        Dialect(header.delimiter, count, is_trailing),
        header.names if header.is_named else None,
        examples[0].number,
        has_decimals(rows[0]),
        words=_word_columns(rows, count),
    )
