"""The labels of a folder's samples: from .cls files, class folders, a table, or JSON files."""

import functools
import os
import warnings
from typing import Any

import numpy as np

from ...base import limits
from ...base.errors import DataError, DataWarning, data_error
from ...storage.paths import exists, subfolders
from ...storage.small_files import SmallFiles
from ...table.field import LABEL, Field
from ...table.table import Typed
from .. import json_labels
from ..label_tables import LabelTable, table_beside
from ..labels import from_names
from ..member_fields import labels_in
from ..parts import Options, OwnFields, Part, is_clutter
from ..readings import names as say
from ..readings.choices import NONE_FOUND, choice, doubt, undecided
from ..readings.folders import BY_PARENT, are_classes, not_classes
from .partners import Partners, stem, walk


class TableInside(OwnFields):
    """The table in a folder that names its pictures, if there is one. It is looked for when it is first needed."""

    def __init__(self, paths: list[str], own: Partners, options: Options) -> None:
        self._paths, self._own, self._options = paths, own, options

    @functools.cached_property
    def table(self) -> LabelTable | None:
        samples = (
            [os.path.join(self._own.folder, os.fsdecode(name)) for name in self._own.samples] if self._paths else []
        )
        return table_beside(self._paths, samples, self._options) if samples else None

    def describe(self, count: int | None) -> dict[str, Field]:
        try:
            return self.table.describe(count) if self.table else {}
        except DataError:
            return {}  # A faulty table that nobody asked for must not hide the other fields.

    def open(self, name: str) -> Typed | None:
        return self.table.open(name) if self.table else None

    def has(self, name: str) -> bool:
        return self.table is not None and self.table.has(name)


def cls_labels(folder: str, names: list[bytes], present: set[bytes]) -> np.ndarray:
    wanted = [name.rpartition(b".")[0] + b".cls" for name in names]
    for name, label in zip(names, wanted, strict=True):
        if label not in present:
            raise data_error(
                os.path.join(folder, os.fsdecode(name)), None, "has no .cls file of its own, unlike others."
            )
        present.remove(label)
    if present:
        raise data_error(os.path.join(folder, os.fsdecode(min(present))), None, "has no image beside it.")
    return labels_in(SmallFiles(folder, wanted, limits.LABEL_BYTES))


def _empty_folders(folder: str, known: set[str]) -> list[str]:
    def is_empty(path: str) -> bool:
        return all(os.path.basename(x).lower() in (b"thumbs.db", b"desktop.ini") for x in walk(os.fsencode(path)))

    return [x for x in subfolders(folder) if x not in known and not is_clutter(x) and is_empty(os.path.join(folder, x))]


def _group_alike(tops: list[str], labels: list[Any]) -> bool:
    """Whether the folders and the labels divide the samples into the same groups, whatever those are called."""
    return len({*tops}) == len({*labels}) == len({*zip(tops, labels, strict=True)})


def _has_json(own: Partners) -> bool:
    return exists(os.path.join(own.folder, os.fsdecode(stem(own.samples[0])) + ".json"))


def _check_agreement(part: Part, own: Partners, tops: list[str], inside: TableInside, options: Options) -> None:
    """Class folders must group the samples as the labels in a table or in JSON files do, if there are any."""
    if _has_json(own):
        json_labels.find_labels(other := Part(part.path, part.convention, rows=part.rows), own, options)
        if other.labels is not None and not _group_alike(tops, other.labels.tolist()):
            problem = "its subfolders and the JSON beside each picture give different classes."
            raise undecided(part.path, problem, [choice(labels=other.bound[LABEL]), BY_PARENT])
    try:
        table = inside.table
    except DataError:
        return  # It has several rows for a picture, as a table of boxes has.
    columns, are_labels = table.candidates(options, asked=False) if table and not table.without_row else ([], False)
    if not table or not columns or any(_group_alike(tops, table.columns.cells(x, table.rows)) for x in columns):
        return
    problem = f"its subfolders and {columns[0]!r} in {os.path.basename(table.path)} give different classes."
    if are_labels and len(columns) == 1:
        raise undecided(part.path, problem, [choice(labels=table.path), BY_PARENT])
    if not are_labels and all(map(str.isdecimal, set(tops))):
        part.doubts.append(
            doubt(part.path, f"{problem} The subfolders are taken.", [*table.choices(columns)[:-1], BY_PARENT])
        )


def _from_table(part: Part, inside: TableInside, options: Options) -> bool:
    """Whether the folder has a table that gives labels or may hold them."""
    if (table := inside.table) is None:
        if options.label not in (None, "first", "last"):
            raise data_error(
                part.path,
                None,
                f"has no table that names its pictures, for label={options.label!r}. Pass labels= with one.",
            )
        return False
    columns, are_labels = table.candidates(options, asked=False)
    if are_labels:
        table.give_labels(part, columns, options)
    elif columns:
        problem = f"{NONE_FOUND} But {os.path.basename(table.path)} may hold them."
        part.doubts.append(doubt(part.path, problem, table.choices(columns)))
    return bool(columns)


def _tables_of_subfolders(folder: str, tops: list[str], inside: TableInside) -> dict[str, str]:
    """For a hint: the subfolders in which every picture has a row in the folder's table."""
    try:
        table = inside.table
    except DataError:
        return {}
    lacking = {name.partition("/")[0] for name in table.without_row} if table else tops
    return {top: table.path for top in tops if table and top not in lacking}


def find_labels(part: Part, own: Partners, files: SmallFiles, inside: TableInside, options: Options) -> None:
    folders = [name.rpartition(b"/")[0] for name in own.samples]
    top_of = {folder: os.fsdecode(folder.partition(b"/")[0]) for folder in set(folders)}
    tops, distinct = list(map(top_of.__getitem__, folders)), sorted(set(top_of.values()))
    is_nested = len(top_of) > len(distinct)
    is_named = part.ours or set(distinct) <= set(options.classes or ())
    by_folder = distinct[0] != "" and (is_named or (are_classes(distinct) and (len(distinct) > 1 or not is_nested)))
    if not by_folder and len(distinct) > 1 and say.are_subsets(distinct) and distinct[0]:
        raise not_classes(own.folder, distinct, _tables_of_subfolders(own.folder, distinct, inside))
    if options.label != "none" and not part.ours:
        if by_folder and len(distinct) > 1 and options.label in (None, "first", "last"):
            _check_agreement(part, own, tops, inside, options)
        elif _from_table(part, inside, options):
            return
    if by_folder:
        if "masks" in distinct and len(distinct) > 1:
            advice = 'If it holds masks, pass masks="masks". If it is a class, give it another name.'
            warnings.warn(
                f"{own.folder}: the subfolder 'masks' is read as a class. {advice}", DataWarning, stacklevel=2
            )
        how = from_names(part, tops, files.place, _empty_folders(own.folder, set(distinct)) if own.whole else ())
        part.notes.append(f"labels from the {'top ' * is_nested}folders, which {how}")
    elif len(distinct) > 1 and not distinct[0]:
        raise data_error(
            files.path(tops.index("")), None, "lies outside the class folders, so it has no label. Move it."
        )
    elif len(distinct) > 1 or is_nested:
        raise not_classes(own.folder, distinct, {})
    elif options.label != "none" and not part.ours and _has_json(own):
        json_labels.find_labels(part, own, options)
    if part.labels is None:
        part.notes.append("no labels: there are no class folders, .cls files or table")
