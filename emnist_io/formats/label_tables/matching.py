"""Find each sample's row in a table that names its samples, as people write such names."""

import unicodedata
from collections import Counter
from collections.abc import Callable

import numpy as np

from ...base.errors import data_error
from ...codecs import image
from ..readings.names import last_step, subsets

NO_ROW = -1
_DEEPEST = 6  # steps of a path that are compared


def has_suffix(name: str) -> bool:
    return _stem(name) != name


def _stem(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if stem and suffix.lower() in image.SUFFIXES else name


def loosely(name: str) -> str:
    """A file's name without its folder and suffix, or the case and leading zeros that a spreadsheet may change."""
    stem = _stem(last_step(_as_path(name))).lower()
    return (number.lstrip("0") or "0") if (number := stem.removesuffix(".0")).isdecimal() else stem


def _as_path(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _tails(paths: list[list[str]], depth: int, form: Callable[[str], str]) -> list[tuple[str, ...] | None]:
    return [(*steps[-depth:-1], form(steps[-1])) if len(steps) >= depth and steps[-1] else None for steps in paths]


def _subset(steps: list[str]) -> set[str]:
    return next(filter(None, map(subsets, reversed(steps[-3:-1]))), set())


def match(samples: list[str], names: list[str], place: Callable[[int], tuple[str, str]]) -> np.ndarray:
    """The row among ``names`` for each sample's path, or ``NO_ROW``. The more of a path agrees, the better the match.

    A name whose folders differ from the sample's counts only if nothing else has that file name, and the folders are
    not those of another part of the dataset.
    """
    paths, rows = ([_as_path(name).split("/")[-_DEEPEST:] for name in each] for each in (samples, names))
    found, used = np.full(len(samples), NO_ROW), set[int]()
    for depth in range(max(map(len, rows), default=0), 0, -1):
        for form in (str, _stem, loosely):
            of_samples, of_rows = _tails(paths, depth, form), _tails(rows, depth, form)
            sample_uses, row_uses = Counter(of_samples), Counter(of_rows)
            free = {tail: row for row, tail in enumerate(of_rows) if tail and row not in used}
            for sample in np.flatnonzero(found == NO_ROW).tolist():
                if (row := free.get(tail := of_samples[sample])) is None:  # type: ignore[arg-type]
                    continue
                is_only = sample_uses[tail] == row_uses[tail] == 1
                if len(rows[row]) > depth or form is loosely:
                    theirs, ours = _subset(rows[row]), _subset(paths[sample])
                    if not is_only or (theirs and ours and theirs != ours):
                        continue
                elif row_uses[tail] > 1:
                    raise data_error(*place(row), f"{names[row]!r} has a row further up too. Keep one of them.")
                elif not is_only:
                    problem = (
                        f"{names[row]!r} fits {sample_uses[tail]} samples. Give the names their folders and suffixes."
                    )
                    raise data_error(*place(row), problem)
                found[sample] = row
                used.add(row)
            if (found != NO_ROW).all():
                return found
    return found
