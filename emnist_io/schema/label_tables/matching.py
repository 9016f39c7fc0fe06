"""Find each sample's row in a table that names its samples, as people write such names."""

import functools
import itertools
import operator
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ...codecs.suffixes import image_suffixes
from ..names import subsets

NO_ROW = -1
_DEEPEST = 6  # steps of a path that are compared


class Ambiguous(Exception):
    """A name does not lead to one sample. The arguments are its row, and the problem."""


def _stem(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if stem and suffix.lower() in image_suffixes() else name


def has_suffix(name: str) -> bool:
    return _stem(name) != name


def _as_path(name: str) -> str:
    return (name if name.isascii() else unicodedata.normalize("NFC", name)).replace("\\", "/").removeprefix("./")


def _loose(path: str) -> str:
    """Without the suffix, or the case and leading zeros that a spreadsheet may change in the last step."""
    folder, slash, name = _stem(path).rpartition("/")
    number = name.removesuffix(".0")
    return folder + slash + ((number.lstrip("0") or "0") if number.isdecimal() else name.lower())


def loosely(name: str) -> str:
    """A file's name as it is compared at the least, without its folder."""
    return _loose(_as_path(name).rpartition("/")[2])


def _tails(paths: Iterable[str], depth: int) -> Iterator[str]:
    """The last ``depth`` steps of each path, or "" if it has fewer."""
    if depth == 1:
        return (path[path.rfind("/") + 1 :] for path in paths)
    return ("/".join(steps[-depth:]) if len(steps := path.rsplit("/", depth)) >= depth else "" for path in paths)


@functools.lru_cache(4096)
def _subset_of_folder(folder: str) -> frozenset[str]:
    return frozenset(next(filter(None, map(subsets, folder.split("/")[:-3:-1])), ()))


def in_other_subsets(one: str, other: str) -> bool:
    """Whether the folders of two paths are those of different parts of a dataset, as train and test are."""
    mine, theirs = (_subset_of_folder(path.replace("\\", "/").rpartition("/")[0]) for path in (one, other))
    return bool(mine and theirs and mine != theirs)


def _steps(paths: list[str], names: list[str]) -> Iterator[tuple[int, Callable[[str], str]]]:
    """How many steps to compare, and in which form, the strictest first. Those that can match nothing are left out."""
    ours, theirs = ({path[: path.rfind("/") + 1] for path in each} for each in (paths, names))
    for depth in range(min(_DEEPEST, 1 + max((folder.count("/") for folder in theirs), default=0)), 0, -1):
        if depth == 1 or (set(_tails(ours, depth)) - {""}) & set(_tails(theirs, depth)):
            is_alike = any(map(has_suffix, names[:100])) == has_suffix(paths[0])
            yield from ((depth, form) for form in (str, _stem, _loose)[not is_alike :])


def _spelled_alike(paths: list[str], names: list[str]) -> np.ndarray | None:
    """The rows, if the names are just the paths without one folder, and perhaps without one suffix.

    Most large tables are so, and this runs no Python for each name.
    """
    if len(names) != len(paths):
        return None
    row_of, first = dict(zip(names, itertools.count())), paths[0]
    starts = [0, *(place + 1 for place, letter in enumerate(os.path.commonprefix(paths)) if letter == "/")]
    for start, suffix in itertools.product(starts, ("", first[len(_stem(first)) :])):
        cut = operator.itemgetter(slice(start, -len(suffix) or None))
        if cut(first) in row_of and all(map(str.endswith, paths, itertools.repeat(suffix))):
            rows = np.fromiter(map(row_of.get, map(cut, paths), itertools.repeat(NO_ROW)), np.int64, len(paths))
            return rows if rows.min() != NO_ROW and np.bincount(rows).max() == 1 else None
    return None


def match(samples: list[str], names: list[str]) -> np.ndarray:
    """The row among ``names`` for each sample's path, or ``NO_ROW``. The more of a path agrees, the better the match.

    A name whose folders differ from the sample's counts only if nothing else has that file name, and the folders are
    not those of another part of the dataset.
    """
    if (alike := _spelled_alike(samples, names)) is not None:
        return alike
    paths, names = list(map(_as_path, samples)), list(map(_as_path, names))
    depths = np.fromiter((name.count("/") + 1 for name in names), np.int16, len(names)).clip(max=_DEEPEST)
    found, is_used = np.full(len(paths), NO_ROW), np.zeros(len(names), np.bool_)
    for depth, form in _steps(paths, names):
        row_of = dict(zip(map(form, _tails(names, depth)), itertools.count()))
        row_of.pop("", None)

        def rows_of(some: list[str]) -> np.ndarray:
            keys = map(form, _tails(some, depth))  # noqa: B023
            return np.fromiter(map(row_of.get, keys, itertools.repeat(NO_ROW)), np.int64, len(some))  # noqa: B023

        rows = rows_of(paths)
        same = rows_of(names) if len(row_of) < len(names) else np.arange(len(names))
        row_of.clear()
        sample_uses, row_uses = (np.bincount(each[each != NO_ROW], minlength=len(names)) for each in (rows, same))
        waiting = np.flatnonzero((found == NO_ROW) & (rows != NO_ROW))
        waiting = waiting[~is_used[rows[waiting]]]
        hits = rows[waiting]
        is_whole_name = (depths[hits] == depth) & (form is not _loose)
        for row in hits[is_whole_name & (row_uses[hits] > 1)][:1]:
            raise Ambiguous(row, f"{names[row]!r} has a row further up too. Keep one of them.")
        for row in hits[is_whole_name & (sample_uses[hits] > 1)][:1]:
            raise Ambiguous(
                row, f"{names[row]!r} fits {sample_uses[row]} samples. Give the names their folders and suffixes."
            )
        fits = (sample_uses[hits] == 1) & (row_uses[hits] == 1)
        for place in np.flatnonzero(fits & (depths[hits] > depth)).tolist():
            fits[place] = not in_other_subsets(names[hits[place]], paths[waiting[place]])
        found[waiting[fits]] = hits[fits]
        is_used[hits[fits]] = True
        if (found != NO_ROW).all():
            break
    return found
