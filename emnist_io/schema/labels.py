"""Labels from whatever holds them: whole numbers, one-hot rows or the names of classes."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from ..base.errors import data_error
from ..codecs.text import is_number
from ..emnist import splits
from ..formats.tables.cells import MISSING
from ..table.table import Typed
from .arrays.roles import is_one_hot
from .choices import as_a_field, choice, undecided
from .convention import Convention
from .options import Options
from .part import Part

_NUMERAL = re.compile(r"-?[0-9]{1,16}")
_LARGEST_NUMBERED_CLASS = 9999  # unless the numbers leave few gaps

Place = Callable[[int], tuple[str, str | None]]  # where a sample's label is, for an error


def _leave_few_gaps(numbers: Collection[int]) -> bool:
    """Whether they fill at least half of the range from 0."""
    return 2 * len(numbers) > max(numbers)


def _look_alikes(classes: Collection[str]) -> tuple[str, str] | None:
    """Two names that are probably one, typed in two ways. Single letters, such as a and A, are classes of their own."""
    seen: dict[str, str] = {}
    for name in classes:
        plain = unicodedata.normalize("NFC", name).strip() or name
        plain = plain if len(plain) == 1 else unicodedata.normalize("NFKC", plain).casefold().rstrip(".") or plain
        if seen.setdefault(plain, name) != name:
            return seen[plain], name
    return None


def _listed(meaning: str, classes: list[str]) -> str:
    return choice(meaning, classes=classes) if len(classes) <= 12 else f"classes= with all their names {meaning}"


def _from_names(part: Part, names: Sequence[str], place: Place, options: Options, absent: Collection[str]) -> str:
    """Give ``part`` its labels and classes, from each sample's class. Returns how they were numbered, in words.

    ``absent`` are classes that have no sample, and keep their place all the same.
    """
    classes, split = sorted(set(names)), part.convention.split
    numbers = [int(name) for name in classes if _NUMERAL.fullmatch(name)]
    largest = max(_LARGEST_NUMBERED_CLASS, 2 * len(numbers) - 1)
    if len(set(numbers)) == len(classes) and (part.ours or 0 <= min(numbers) <= max(numbers) <= largest):
        how = "are the numbers that name the classes"
        spelled = {int(name): name for name in (*absent, *classes) if name.isdecimal() and _NUMERAL.fullmatch(name)}
        if not part.ours:
            count = max(number for number in spelled if number <= largest) + 1
            part.classes = [spelled.get(number, str(number)) for number in range(count)]
    elif split:
        known, how = splits.SPLITS[split].classes, "are EMNIST's, by the names of the classes"
        spellings = [name.upper() if split == "letters" else name for name in classes]
        for name in (name for name, spelling in zip(classes, spellings, strict=True) if spelling not in [*known]):
            raise data_error(*place(names.index(name)), f"{name!r} is not a class of EMNIST {split}.")
        numbers = [known.index(name) + part.convention.first_label for name in spellings]
    else:
        part.classes = classes = sorted({*classes, *absent})
        if not options.classes and (alike := _look_alikes(classes)):
            problem = f"{alike[0]!a} and {alike[1]!a} are two classes. If they are meant as one, spell them alike."
            raise undecided(place(0)[0] if place(0)[1] else part.path, problem, [_listed("if they differ", classes)])
        numbers, how, part.sorted_classes = list(range(len(classes))), "count the classes in sorted order", True
    label_of = dict(zip(classes, numbers, strict=True))
    part.labels = part.convention.labels(np.fromiter(map(label_of.__getitem__, names), np.int64, len(names)), place)
    return how


def from_folders(parts: list[Part], names: list[str], options: Options, absent: Collection[str] = ()) -> str:
    """Label ``parts`` by the folders or the files that their samples lie in, which ``names`` has for each sample.

    Returns how they were numbered, in words. ``absent`` are folders that have no sample.
    """
    first, distinct = parts[0], set(names)
    if all(name.isascii() and name.isdecimal() for name in distinct):
        numbered = sorted({*distinct, *filter(_NUMERAL.fullmatch, absent)}, key=int)
        if not (options.classes or first.ours or first.convention.split or _leave_few_gaps({*map(int, numbered)})):
            problem = f"its classes are named by numbers up to {numbered[-1]}, but there are only {len(numbered):,}."
            choices = [_listed("to number them from 0", numbered), "classes= with the training data's classes"]
            raise undecided(first.path, f"{problem} So those may be labels, or names.", choices)
    ends = np.cumsum([part.count or 0 for part in parts])
    whole = Part(first.path, first.convention, classes=first.classes, ours=first.ours)
    how = _from_names(
        whole, names, lambda row: (parts[np.searchsorted(ends, row, "right")].path, None), options, absent
    )
    assert whole.labels is not None
    for part, labels in zip(parts, np.split(whole.labels, ends[:-1]), strict=True):
        part.labels, part.classes, part.sorted_classes = labels, whole.classes, whole.sorted_classes
        part.by_folders = True
    return how


_GAPS = {"", "nan", "n/a", "#n/a", "null", "<na>"}


def _check_names(names: list[str], place: Place, options: Options) -> None:
    """A gap, or a stray word among numbers, would otherwise become a class and renumber the others."""
    distinct = set(names) - set(options.classes or ())
    for name in sorted(name for name in distinct if name.strip().lower() in _GAPS):
        raise data_error(*place(names.index(name)), f"the label is missing ({name!r}).")
    words = {name for name in distinct if not is_number(name)}
    rows = [row for row, name in enumerate(names) if name in words] if 0 < len(words) < len(distinct) else []
    are_gaps = all(name.lower() in MISSING or name in "?-" for name in words)
    if rows and (are_gaps or 100 * len(rows) <= len(names) or len(rows) == 1 < len(names) // 2):
        path, where = place(rows[0])
        problem = f"found the label {names[rows[0]][:40]!r}, but nearly all are numbers."
        raise undecided(path, problem, [_listed("if that is a class", sorted(set(names)))], where)
    if names[-1] in distinct and names[-1].lower() in ("total", "grand total") and names.count(names[-1]) == 1:
        path, where = place(len(names) - 1)
        problem = f"the last label is {names[-1]!r}, so the row is probably no sample, and should be deleted."
        raise undecided(path, problem, [_listed("if that is a class", sorted(set(names)))], where)


def set_labels(
    part: Part,
    found: Typed,
    path: str,
    name: str,
    options: Options,
    place: Place | None = None,
    absent: Collection[str] = (),
) -> None:
    """Give ``part`` the labels in a column, and their classes if it holds names. ``name`` is its own, or empty."""
    (field, column), count = found, part.count
    place = place or (lambda row: (path, f"{name}, row {row}".removeprefix(", ")))
    if (column.count, *column.shape) != (1, count) and count not in (None, column.count):
        raise data_error(
            path, name or None, f"has shape {(column.count, *column.shape)}, but there are {count:,} images."
        )
    names = column.take(np.arange(column.count)).tolist() if field.kind in ("text", "json") else []
    if names and any(isinstance(each, str | int) for each in names):
        names = ["" if each is None else str(each) for each in names]
        _check_names(names, place, options)
        _from_names(part, names, place, options, absent)
    else:
        part.labels = _from_numbers(found, path, name, count, part.convention, place)


_AT_ONCE = 1 << 19  # labels. Reading and checking one takes many times its own size.


def _from_numbers(
    found: Typed, path: str, name: str, count: int | None, convention: Convention, place: Place
) -> np.ndarray:
    field, column = found
    shape, where = (column.count, *column.shape), name or None
    if not field.stacks or column.dtype.kind == "c":
        raise data_error(path, where, f"holds {field}, but labels are whole numbers. {as_a_field(name)}")
    if shape == (1, count) or math.prod(column.shape) == 1:
        each = math.prod(column.shape)
        labels = np.empty(column.count * each, np.int64)
        for start in range(0, column.count, _AT_ONCE):
            values = column.take(np.arange(start, min(start + _AT_ONCE, column.count))).reshape(-1)
            labels[start:][: len(values)] = convention.labels(values, lambda row, at=start: place(at + row), name)  # type: ignore[misc]
        return labels
    if len(column.shape) > 1:
        masks = 'If these are masks, pass them as masks=, with fields=("image", "mask").'
        raise data_error(path, where, f"has shape {shape}, but a label is one number. {masks} {as_a_field(name)}")
    labels = np.empty(column.count, np.int64)
    for rows in column.slabs():
        values = column.take(rows)
        if not (fitting := is_one_hot(values)).all():
            problem = f"is not one-hot: one 1 among zeros was expected. {as_a_field(name)}"
            raise data_error(*place(rows[np.argmin(fitting)]), problem)
        labels[rows] = values.argmax(axis=1)
    from_zero = convention.split and column.shape[0] == len(splits.SPLITS[convention.split].classes)
    return (replace(convention, first_label=0) if from_zero else convention).labels(labels, place)
