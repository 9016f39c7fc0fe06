"""Labels from whatever holds them: whole numbers, one-hot rows or the names of classes."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from ..base.errors import DataError, data_error
from ..codecs.text import is_number
from ..emnist import splits
from ..formats.text_tables.cells import MISSING
from ..table.column import Column
from ..table.table import FieldColumn
from .arrays.roles import is_one_hot
from .choices import as_a_field, choice, undecided
from .convention import Convention
from .options import Options
from .part import Labels, Part, counts_of

_NUMERAL = re.compile(r"-?[0-9]{1,16}")
_LARGEST_NUMBERED_CLASS = 9999  # unless the numbers leave few gaps
_AT_ONCE = 1 << 19  # labels. Reading and checking one takes many times its own size.

Place = Callable[[int], tuple[str, str | None]]  # where a sample's label is, for an error


def _leave_few_gaps(numbers: Collection[int]) -> bool:
    """Whether they fill at least half of the range from 0."""
    return 2 * len(numbers) > max(numbers)


def _look_alikes(classes: Collection[str]) -> tuple[str, str] | None:
    """Return two names that are probably one, typed in two ways. Single letters, such as a and A, stay apart."""
    first_spelling: dict[str, str] = {}
    for name in classes:
        plain = unicodedata.normalize("NFC", name).strip() or name
        if len(plain) != 1:
            plain = unicodedata.normalize("NFKC", plain).casefold().rstrip(".") or plain
        if first_spelling.setdefault(plain, name) != name:
            return first_spelling[plain], name
    return None


def _listed(meaning: str, classes: list[str]) -> str:
    if len(classes) <= 12:
        return choice(meaning, classes=classes)
    return f"classes= with all their names {meaning}"


def _numbers_as_labels(classes: list[str], part: Part) -> list[int] | None:
    """Return the numbers that the names spell, if they all do and those can be the labels."""
    numbers = [int(name) for name in classes if _NUMERAL.fullmatch(name)]
    if len(set(numbers)) < len(classes):
        return None
    if part.is_ours or (min(numbers) >= 0 and max(numbers) <= _largest_label(len(numbers))):
        return numbers
    return None


def _largest_label(class_count: int) -> int:
    return max(_LARGEST_NUMBERED_CLASS, 2 * class_count - 1)


def _numbered_classes(classes: list[str], absent: Collection[str]) -> list[str]:
    """Return a name for each label up to the largest, spelled as the data spells it."""
    spelled = {int(name): name for name in (*absent, *classes) if name.isdecimal() and _NUMERAL.fullmatch(name)}
    count = max(number for number in spelled if number <= _largest_label(len(classes))) + 1
    return [spelled.get(number, str(number)) for number in range(count)]


def _emnist_label(name: str, convention: Convention) -> int | None:
    assert convention.split is not None
    known = list(splits.SPLITS[convention.split].classes)
    if convention.split == "letters":
        name = name.upper()
    if name not in known:
        return None
    return known.index(name) + convention.first_label


def _refuse_look_alikes(path: str, classes: list[str]) -> None:
    if alike := _look_alikes(classes):
        problem = f"{alike[0]!a} and {alike[1]!a} are two classes. If they are meant as one, spell them alike."
        raise undecided(path, problem, [_listed("if they differ", classes)])


def _from_names(part: Part, names: Sequence[str], place: Place, options: Options, absent: Collection[str]) -> Labels:
    """Return the labels for each sample's class name. Their note says how they were numbered.

    ``absent`` are classes that have no sample, and keep their place all the same.
    """
    present = sorted(set(names))
    numbers = _numbers_as_labels(present, part)
    classes = part.listed_classes
    are_sorted_names = False
    if numbers is not None:
        note = "are the numbers that name the classes"
        label_of = dict(zip(present, numbers, strict=True))
        if not part.is_ours:
            classes = _numbered_classes(present, absent)
    elif part.convention.split:
        note = "are EMNIST's, by the names of the classes"
        label_of = {}
        for name in present:
            label = _emnist_label(name, part.convention)
            if label is None:
                problem = f"{name!r} is not a class of EMNIST {part.convention.split}."
                raise data_error(*place(names.index(name)), problem)
            label_of[name] = label
    else:
        note = "count the classes in sorted order"
        are_sorted_names = True
        classes = sorted({*present, *absent})
        label_of = {name: label for label, name in enumerate(classes)}
        if not options.classes:
            path, row = place(0)
            _refuse_look_alikes(path if row else part.path, classes)
    values = np.fromiter(map(label_of.__getitem__, names), np.int64, len(names))
    return Labels(part.convention.labels(values, place), classes, are_sorted_names=are_sorted_names, note=note)


def _refuse_sparse_numbers(part: Part, names: set[str], absent: Collection[str]) -> None:
    """Raise for folders such as 10, 20 and 100, which may be the labels, or only the names of three classes."""
    if part.is_ours or part.convention.split or not all(name.isascii() and name.isdecimal() for name in names):
        return
    numbered = sorted({*names, *filter(_NUMERAL.fullmatch, absent)}, key=int)
    if not _leave_few_gaps({*map(int, numbered)}):
        problem = f"its classes are named by numbers up to {numbered[-1]}, but there are only {len(numbered):,}."
        choices = [_listed("to number them from 0", numbered), "classes= with the training data's classes"]
        raise undecided(part.path, f"{problem} So those may be labels, or names.", choices)


def from_folders(
    parts: list[Part], names: list[str], source: str, options: Options, absent: Collection[str] = ()
) -> list[Labels]:
    """Return each part's labels, by the folders or the files that the samples lie in.

    Args:
        names: The class of each sample of all parts.
        source: Where the names are from, in words.
        absent: The folders that have no sample.
    """
    if not options.classes:
        _refuse_sparse_numbers(parts[0], set(names), absent)
    ends = np.cumsum(counts_of(parts))

    def place(row: int) -> tuple[str, None]:
        return parts[np.searchsorted(ends, row, "right")].path, None

    labels = _from_names(parts[0], names, place, options, absent)
    labels = replace(labels, are_folders=True, note=f"labels from {source}, which {labels.note}")
    return [replace(labels, values=values) for values in np.split(labels.values, ends[:-1])]


def _check_names(names: list[str], place: Place, options: Options) -> None:
    """Raise for a gap, or a stray word among numbers, which would otherwise become a class and renumber the others."""
    distinct = set(names) - set(options.classes or ())

    def doubt(row: int, problem: str) -> DataError:
        path, where = place(row)
        return undecided(path, problem, [_listed("if that is a class", sorted(set(names)))], where)

    for name in sorted(distinct):
        if name.strip() in MISSING:
            problem = f"the label is missing ({name!r})."
            if name.strip():
                problem += " If that is a class, list all of them in classes=."
            raise data_error(*place(names.index(name)), problem)
    words = {name for name in distinct if not is_number(name)}
    if 0 < len(words) < len(distinct):
        rows = [row for row, name in enumerate(names) if name in words]
        are_few = 100 * len(rows) <= len(names) or (len(rows) == 1 and len(names) >= 4)
        if are_few or words <= {"?", "-"}:
            raise doubt(rows[0], f"found the label {names[rows[0]][:40]!r}, but nearly all are numbers.")
    last = names[-1]
    if last in distinct and last.lower() in ("total", "grand total") and names.count(last) == 1:
        problem = f"the last label is {last!r}, so the row is probably no sample, and should be deleted."
        raise doubt(len(names) - 1, problem)


def labels_in(
    stored: FieldColumn,
    part: Part,
    path: str,
    name: str,
    options: Options,
    place: Place | None = None,
    absent: Collection[str] = (),
) -> Labels:
    """Return the labels for ``part`` in a column of the file ``path``. ``name`` is the column's own, or empty."""
    field, column = stored
    shape = (column.count, *column.shape)
    place = place or (lambda row: (path, f"{name}, row {row}".removeprefix(", ")))
    if shape != (1, part.count) and part.count not in (None, column.count):
        raise data_error(path, name or None, f"has shape {shape}, but there are {part.count:,} images.")
    values = []
    if field.kind in ("text", "json"):
        values = column.take(np.arange(column.count)).tolist()
    if any(isinstance(value, str | int) for value in values):
        names = ["" if value is None else str(value) for value in values]
        _check_names(names, place, options)
        return replace(_from_names(part, names, place, options, absent), note="")
    return Labels(_from_numbers(stored, path, name, part.count, part.convention, place), part.listed_classes)


def _from_numbers(
    stored: FieldColumn, path: str, name: str, count: int | None, convention: Convention, place: Place
) -> np.ndarray:
    field, column = stored
    shape = (column.count, *column.shape)
    where = name or None
    if not field.stacks or column.dtype.kind == "c":
        raise data_error(path, where, f"holds {field}, but labels are whole numbers. {as_a_field(name)}")
    if shape == (1, count) or math.prod(column.shape) == 1:
        return _from_whole_numbers(column, name, convention, place)
    if len(column.shape) > 1:
        masks = 'If these are masks, pass them as masks=, with fields=("image", "mask").'
        raise data_error(path, where, f"has shape {shape}, but a label is one number. {masks} {as_a_field(name)}")
    return _from_one_hot(column, name, convention, place)


def _from_whole_numbers(column: Column, name: str, convention: Convention, place: Place) -> np.ndarray:
    """Read a column with a label in each row, or with all labels in its only row."""
    labels = np.empty(column.count * math.prod(column.shape), np.int64)
    for start in range(0, column.count, _AT_ONCE):

        def place_in_block(row: int, start: int = start) -> tuple[str, str | None]:
            return place(start + row)

        values = column.take(np.arange(start, min(start + _AT_ONCE, column.count))).reshape(-1)
        labels[start : start + len(values)] = convention.labels(values, place_in_block, name)
    return labels


def _from_one_hot(column: Column, name: str, convention: Convention, place: Place) -> np.ndarray:
    labels = np.empty(column.count, np.int64)
    for rows in column.slabs():
        values = column.take(rows)
        is_valid = is_one_hot(values)
        if not is_valid.all():
            problem = f"is not one-hot: one 1 among zeros was expected. {as_a_field(name)}"
            raise data_error(*place(rows[np.argmin(is_valid)]), problem)
        labels[rows] = values.argmax(axis=1)
    # With exactly a column for each class, even EMNIST's letters count from 0.
    if convention.split and column.shape[0] == len(splits.SPLITS[convention.split].classes):
        convention = replace(convention, first_label=0)
    return convention.labels(labels, place)
