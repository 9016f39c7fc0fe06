"""The labels of a folder's samples: from .cls files, class folders, a table, or JSON files."""

import os
from typing import Any

import numpy as np

from ...base import limits
from ...base.errors import data_error
from ...formats.files import Partners, stem, walk
from ...formats.listing import is_clutter
from ...formats.member_fields import numbers_in
from ...storage.paths import exists, subfolders
from ...storage.small_files import SmallFiles
from ...table.field import LABEL
from .. import json_labels, label_columns, names
from ..choices import choice, undecided
from ..folders import BY_PARENT, are_classes, look_like_ids, not_classes
from ..label_tables import TableInside, line_up
from ..labels import from_folders
from ..options import Options
from ..part import Part


def cls_labels(folder: str, samples: list[bytes], present: set[bytes]) -> np.ndarray:
    wanted = [name.rpartition(b".")[0] + b".cls" for name in samples]
    for name, label in zip(samples, wanted, strict=True):
        if label not in present:
            raise data_error(
                os.path.join(folder, os.fsdecode(name)), None, "has no .cls file of its own, unlike others."
            )
        present.remove(label)
    if present:
        raise data_error(os.path.join(folder, os.fsdecode(min(present))), None, "has no image beside it.")
    return numbers_in(SmallFiles(folder, wanted, limits.LABEL_BYTES))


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
    if (table := inside.table) is None or (table.rows < 0).any():  # A table of boxes has several rows for a picture.
        return
    columns = table.label_columns(options, False)
    choices = [choice(labels=table.path)]
    if not columns and look_like_ids(set(tops)) and not options.classes:
        possible = label_columns.possible(table.table, table.others, options)
        columns = [name for name in possible if isinstance(name, str) and label_columns.repeats(table.table, name)]
        choices = [choice(labels=table.path, label=name) for name in columns]
    elif len(columns) > 1:
        return
    is_id = look_like_ids(set(tops)) and len(choices) > 1
    differing = [name for name in columns if not _group_alike(tops, table.table.cells(name, table.rows))]
    if differing and (is_id or differing == columns):
        problem = f"its subfolders and {differing[0]!r} in {os.path.basename(table.path)} give different classes."
        raise undecided(part.path, problem, [*choices, BY_PARENT])


def _from_table(part: Part, inside: TableInside, options: Options) -> bool:
    """Whether the folder has a table that gives labels or may hold them."""
    if (table := inside.table) is None:
        if options.label_column or options.one_hot:
            raise data_error(part.path, None, "has no table of its pictures for label=. Name one with labels=.")
        return False
    if columns := table.label_columns(options, False):
        table.give_labels(part, columns, options)
        return True
    part.label_choices += table.choices(options)
    return False


def _tables_of_subfolders(tops: list[str], inside: TableInside) -> dict[str, str]:
    """For a hint: the subfolders that have a table of their name, as train has train.csv."""
    by_stem = {os.path.basename(path).partition(".")[0]: path for path in inside.paths}
    return {top: by_stem[top] for top in tops if top in by_stem}


def find_labels(part: Part, own: Partners, files: SmallFiles, inside: TableInside, options: Options) -> None:
    folders = [name.rpartition(b"/")[0] for name in own.samples]
    top_of = {folder: os.fsdecode(folder.partition(b"/")[0]) for folder in set(folders)}
    tops, distinct = list(map(top_of.__getitem__, folders)), sorted(set(top_of.values()))
    is_nested = len(top_of) > len(distinct)
    is_named = part.ours or set(distinct) <= set(options.classes or ())
    by_folder = distinct[0] != "" and (is_named or (are_classes(distinct) and (len(distinct) > 1 or not is_nested)))
    if not by_folder and len(distinct) > 1 and names.are_subsets(distinct) and distinct[0]:
        raise not_classes(own.folder, distinct, _tables_of_subfolders(distinct, inside))
    looks_further = options.finds_labels and not part.ours
    if looks_further and by_folder and len(distinct) > 1 and not (options.label_column or options.one_hot):
        _check_agreement(part, own, tops, inside, options)
    elif looks_further and _from_table(part, inside, options):
        return
    if part.label_choices:
        part.label_choices += [BY_PARENT] * bool(distinct[0])
    elif by_folder:
        how = from_folders([part], tops, options, _empty_folders(own.folder, set(distinct)) if own.whole else ())
        part.notes.append(f"labels from the {'top ' * is_nested}folders, which {how}")
    elif len(distinct) > 1 and not distinct[0]:
        raise data_error(
            files.path(tops.index("")), None, "lies outside the class folders, so it has no label. Move it."
        )
    elif len(distinct) > 1 or is_nested:
        raise not_classes(own.folder, distinct, {})
    elif looks_further and _has_json(own):
        json_labels.find_labels(part, own, options)
    elif looks_further:
        _explain_lack(part, own, inside, options)


def _explain_lack(part: Part, own: Partners, inside: TableInside, options: Options) -> None:
    """A table that is called the labels, but does not name the pictures, has an error of its own."""
    part.label_hint = part.label_hint or "There are no class folders or .cls files, and no table has a label column."
    for path in inside.paths if inside.table is None else ():
        if os.path.basename(path).lower().partition(".")[0] in ("labels", "label") and ".txt" not in path[-4:]:
            line_up(path, own.paths(), [part], options, whole=True)
            raise data_error(path, None, "has no column that names the pictures, which have no order. Add one.")
