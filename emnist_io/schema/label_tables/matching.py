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
_DEEPEST = 6  # the most components of a path that are compared


class Ambiguous(Exception):
    """A name does not lead to one sample. The arguments are its row, and the problem."""


def _stem(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    if stem and suffix.lower() in image_suffixes():
        return stem
    return name


def has_suffix(name: str) -> bool:
    """Whether the name ends in the suffix of an image file."""
    return _stem(name) != name


def _as_path(name: str) -> str:
    if not name.isascii():
        name = unicodedata.normalize("NFC", name)
    return name.replace("\\", "/").removeprefix("./")


def _loose(path: str) -> str:
    """Drop the suffix, and the case and leading zeros of the file name, which a spreadsheet may change."""
    folder, slash, name = _stem(path).rpartition("/")
    number = name.removesuffix(".0")
    if number.isdecimal():
        return folder + slash + (number.lstrip("0") or "0")
    return folder + slash + name.lower()


def loosely(name: str) -> str:
    """Return the loosest form in which file names are compared, which has no folder."""
    return _loose(_as_path(name).rpartition("/")[2])


def _tails(paths: Iterable[str], depth: int) -> Iterator[str]:
    """Yield the last ``depth`` components of each path, or "" if it has fewer."""
    if depth == 1:
        for path in paths:
            yield path[path.rfind("/") + 1 :]
        return
    for path in paths:
        components = path.rsplit("/", depth)
        yield "/".join(components[-depth:]) if len(components) >= depth else ""


@functools.lru_cache(4096)
def _subset_of_folder(folder: str) -> frozenset[str]:
    """Return which of "train", "val" and "test" the folder's name mentions, or else its parent's."""
    for name in reversed(folder.split("/")[-2:]):
        if mentioned := subsets(name):
            return frozenset(mentioned)
    return frozenset()


def in_other_subsets(one: str, other: str) -> bool:
    """Whether the folders of two paths are those of different parts of a dataset, as train and test are."""
    subset = _subset_of_folder(one.replace("\\", "/").rpartition("/")[0])
    other_subset = _subset_of_folder(other.replace("\\", "/").rpartition("/")[0])
    return bool(subset and other_subset and subset != other_subset)


def _folders_of(paths: list[str]) -> set[str]:
    return {path[: path.rfind("/") + 1] for path in paths}


def _comparisons(paths: list[str], names: list[str]) -> Iterator[tuple[int, Callable[[str], str]]]:
    """Yield how many components to compare and in which form, strictest first. Leave out what can match nothing."""
    path_folders = _folders_of(paths)
    name_folders = _folders_of(names)
    deepest = 1 + max((folder.count("/") for folder in name_folders), default=0)
    for depth in range(min(_DEEPEST, deepest), 0, -1):
        if depth > 1:
            shared_folders = set(_tails(path_folders, depth)) & set(_tails(name_folders, depth))
            if shared_folders <= {""}:
                continue
        if any(map(has_suffix, names[:100])) == has_suffix(paths[0]):
            yield depth, str
        yield depth, _stem
        yield depth, _loose


def _look_up(row_of: dict[str, int], keys: Iterable[str], count: int) -> np.ndarray:
    """Return the row of each of ``count`` keys, or ``NO_ROW``."""
    return np.fromiter(map(row_of.get, keys, itertools.repeat(NO_ROW)), np.int64, count)


def _spelled_alike(paths: list[str], names: list[str]) -> np.ndarray | None:
    """Return the rows, if the names are just the paths without one folder, and perhaps without one suffix.

    Most large tables are so, and this runs no Python for each name.
    """
    if len(names) != len(paths):
        return None
    row_of = dict(zip(names, itertools.count()))
    first_path = paths[0]
    first_suffix = first_path[len(_stem(first_path)) :]
    starts = [0, *(index + 1 for index, letter in enumerate(os.path.commonprefix(paths)) if letter == "/")]
    for start, suffix in itertools.product(starts, ("", first_suffix)):
        stop = -len(suffix) if suffix else None
        trim = operator.itemgetter(slice(start, stop))
        if trim(first_path) in row_of and all(map(str.endswith, paths, itertools.repeat(suffix))):
            rows = _look_up(row_of, map(trim, paths), len(paths))
            is_one_to_one = rows.min() != NO_ROW and np.bincount(rows).max() == 1
            return rows if is_one_to_one else None
    return None


def _compare(
    paths: list[str], names: list[str], depth: int, form: Callable[[str], str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compare the last ``depth`` components in one form.

    Return each path's row, and for each row the number of paths and the number of names that lead to it.
    """
    row_of = dict(zip(map(form, _tails(names, depth)), itertools.count()))
    row_of.pop("", None)
    path_rows = _look_up(row_of, map(form, _tails(paths, depth)), len(paths))
    if len(row_of) < len(names):
        name_rows = _look_up(row_of, map(form, _tails(names, depth)), len(names))
    else:
        name_rows = np.arange(len(names))
    row_of.clear()
    path_counts = np.bincount(path_rows[path_rows != NO_ROW], minlength=len(names))
    name_counts = np.bincount(name_rows[name_rows != NO_ROW], minlength=len(names))
    return path_rows, path_counts, name_counts


def _refuse_ambiguous(rows: np.ndarray, names: list[str], path_counts: np.ndarray, name_counts: np.ndarray) -> None:
    """Raise if one of ``rows`` repeats another's name, or fits several samples."""
    repeated = rows[name_counts[rows] > 1]
    if len(repeated):
        row = repeated[0]
        raise Ambiguous(row, f"{names[row]!r} has a row further up too. Keep one of them.")
    shared = rows[path_counts[rows] > 1]
    if len(shared):
        row = shared[0]
        problem = f"{names[row]!r} fits {path_counts[row]} samples. Give the names their folders and suffixes."
        raise Ambiguous(row, problem)


def match(samples: list[str], names: list[str]) -> np.ndarray:
    """Return the row among ``names`` for each sample's path, or ``NO_ROW``.

    The more of a path agrees, the better the match. A name whose folders differ from the sample's counts only if
    nothing else has that file name, and the folders are not those of another part of the dataset.
    """
    exact_rows = _spelled_alike(samples, names)
    if exact_rows is not None:
        return exact_rows

    paths = list(map(_as_path, samples))
    names = list(map(_as_path, names))
    depths = np.fromiter((name.count("/") + 1 for name in names), np.int16, len(names)).clip(max=_DEEPEST)
    matched_rows = np.full(len(paths), NO_ROW)
    is_used = np.zeros(len(names), np.bool_)
    for depth, form in _comparisons(paths, names):
        rows, path_counts, name_counts = _compare(paths, names, depth, form)
        pending = np.flatnonzero((matched_rows == NO_ROW) & (rows != NO_ROW))
        pending = pending[~is_used[rows[pending]]]
        hits = rows[pending]
        if form is not _loose:  # Only a name that is compared whole, and strictly, can be called ambiguous.
            _refuse_ambiguous(hits[depths[hits] == depth], names, path_counts, name_counts)
        fits = (path_counts[hits] == 1) & (name_counts[hits] == 1)
        for index in np.flatnonzero(fits & (depths[hits] > depth)).tolist():
            fits[index] = not in_other_subsets(names[hits[index]], paths[pending[index]])
        matched_rows[pending[fits]] = hits[fits]
        is_used[hits[fits]] = True
        if (matched_rows != NO_ROW).all():
            break
    return matched_rows
