"""Numbered series of columns, such as pixel0, pixel1, ..., which together make one array."""

import re
from collections import Counter

from ..base.errors import data_error


def without_numbers(name: str) -> str:
    """Return a name with each number replaced by 0, which is the same for all names of a series."""
    return re.sub(r"[0-9]+", "0", name)


def unnumbered(names: list[str]) -> list[int]:
    """Return the positions of the columns that are not in a numbered series."""
    stems = [without_numbers(name) for name in names]
    counts = Counter(stems)
    return [position for position, stem in enumerate(stems) if counts[stem] < 4]


def pixel_order(path: str, names: list[str]) -> list[int] | None:
    """Return the positions of columns such as pixel0, pixel10, pixel1, sorted by number. None if they are in order."""
    series: dict[str, list[str]] = {}
    for name in names:
        series.setdefault(without_numbers(name), []).append(name)
    if len(series) != 1:
        if any(pixel_order(path, series_names) for series_names in series.values()):
            raise data_error(
                path,
                "header",
                "has several series of numbered columns that are out of order. Sort each by its numbers.",
            )
        return None
    numbers = [tuple(int(number) for number in re.findall(r"[0-9]{1,18}", name)) for name in names]
    order = sorted(range(len(names)), key=numbers.__getitem__)
    if order == list(range(len(names))):
        return None
    has_repeats = len(set(numbers)) < len(numbers)
    # Of two numbers, either may be the row, unless they are written as in 1x1 ... 28x28.
    is_ambiguous = len(numbers[0]) > 1 and not re.fullmatch(r"[0-9x]+", names[0])
    if has_repeats or is_ambiguous:
        at = next(at for at in range(1, len(names)) if numbers[at] < numbers[at - 1])
        problem = f"{names[at]!r} comes after {names[at - 1]!r}, and the names do not say where each pixel belongs."
        raise data_error(path, "header", f"{problem} Put the columns in order, row by row.")
    return order
