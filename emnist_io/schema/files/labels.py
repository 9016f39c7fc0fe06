"""The labels of a folder's samples: from .cls files, class folders, a table, or JSON files."""

import os
from dataclasses import replace
from typing import Any

from ...base import limits
from ...base.errors import data_error
from ...codecs import image
from ...formats import unsupported
from ...formats.files import Partners, stem, walk
from ...formats.listing import is_clutter
from ...formats.member_fields import numbers_in
from ...storage.lookup import head
from ...storage.paths import exists, getsize, subfolders
from ...storage.small_files import SmallFiles
from .. import json_labels, label_columns, names
from ..choices import choice, undecided
from ..folders import BY_PARENT, NEVER_CLASSES, are_classes, look_like_ids, not_classes
from ..label_tables import LabelTable, TableInside, line_up
from ..labels import from_folders
from ..options import Options
from ..part import Labels, MissingLabels, Part

_LEFT_BY_WINDOWS = (b"thumbs.db", b"desktop.ini")


def cls_labels(part: Part, files: SmallFiles, samples: list[bytes], cls_files: set[bytes]) -> Labels:
    """Read each sample's label from the .cls file beside it."""
    wanted = [name.rpartition(b".")[0] + b".cls" for name in samples]
    unused = set(cls_files)
    for index, name in enumerate(wanted):
        if name not in unused:
            raise data_error(files.path(index), None, "has no .cls file of its own, unlike others.")
        unused.remove(name)
    if unused:
        raise data_error(os.path.join(files.folder, os.fsdecode(min(unused))), None, "has no image beside it.")
    numbers = numbers_in(SmallFiles(files.folder, wanted, limits.LABEL_BYTES))
    values = part.convention.labels(numbers, files.place)
    return Labels(values, part.listed_classes, "cls", note="labels from .cls files")


def _is_unread_image(path: str) -> bool:
    return unsupported.is_unsupported_image(path) or (getsize(path) > 0 and image.is_encoded_image(head(path, 16)))


def _is_a_copy_of_a_sample(name: bytes, partners: Partners) -> bool:
    """Whether it is named as a sample is, as the raw file of a photo is."""
    raw_stem = os.path.splitext(os.path.basename(name))[0]
    return not raw_stem.isdigit() and any(os.path.basename(stem(sample)) == raw_stem for sample in partners.samples)


def _empty_folders(partners: Partners, with_samples: set[str], options: Options) -> list[str]:
    """Return the subfolders that have no files, and so are classes with no samples.

    Raises for one whose images cannot be read, as its class would vanish.
    """
    folder = partners.folder
    empty = []
    for name in subfolders(folder):
        if name in with_samples or is_clutter(name) or name.lower() in NEVER_CLASSES:
            continue
        path = os.path.join(folder, name)
        files = (file for file in walk(os.fsencode(path)) if os.path.basename(file).lower() not in _LEFT_BY_WINDOWS)
        first = next(files, None)
        if first is None:
            empty.append(name)
            continue
        file = os.path.join(path, os.fsdecode(first))
        if options.classes:
            is_meant = name in options.classes
        else:
            is_meant = not _is_a_copy_of_a_sample(first, partners)
        if is_meant and _is_unread_image(file):
            problem = f"is an image, but Pillow opens no such suffix, so the class {name!r} would have no samples."
            remedy = "Rename or convert its files. If it is no class, list the others in classes=."
            raise data_error(file, None, f"{problem} {remedy}")
    return empty


def _group_alike(tops: list[str], labels: list[Any]) -> bool:
    """Whether the folders and the labels divide the samples into the same groups, whatever those are called."""
    return len({*tops}) == len({*labels}) == len({*zip(tops, labels, strict=True)})


def _has_json(partners: Partners) -> bool:
    return exists(os.path.join(partners.folder, os.fsdecode(stem(partners.samples[0])) + ".json"))


def _check_json_agrees(part: Part, partners: Partners, tops: list[str], options: Options) -> None:
    labels = json_labels.find_labels(part, partners, options)
    if isinstance(labels, Labels) and not _group_alike(tops, labels.values.tolist()):
        problem = "its subfolders and the JSON beside each image give different classes."
        raise undecided(part.path, problem, [choice(labels=labels.name), BY_PARENT])


def _check_table_agrees(part: Part, table: LabelTable, tops: list[str], options: Options) -> None:
    """Raise unless the class folders group the samples as the labels in a table do."""
    if (table.rows < 0).any():  # A table of boxes has several rows for an image.
        return
    columns = table.label_columns(options) if table.says_labels(options) else []
    if len(columns) > 1:
        return
    choices = [choice(labels=table.path)]
    if not columns and look_like_ids(set(tops)) and not options.classes:
        possible = label_columns.possible(table.table, table.others, options)
        columns = [name for name in possible if isinstance(name, str) and label_columns.repeats(table.table, name)]
        choices = [choice(labels=table.path, label=name) for name in columns]
    for name in columns:
        if not _group_alike(tops, table.table.cells(name, table.rows)):
            problem = f"its subfolders and {name!r} in {os.path.basename(table.path)} give different classes."
            raise undecided(part.path, problem, [*choices, BY_PARENT])


def _from_table(part: Part, inside: TableInside, options: Options) -> Labels | MissingLabels:
    table = inside.table
    if table is None:
        if options.label_columns:
            raise data_error(part.path, None, "has no table of its images for label=. Name one with labels=.")
        return MissingLabels()
    if columns := table.label_columns(options):
        return table.labels(part, columns, options)
    table.check()
    return MissingLabels(tuple(table.choices(options)))


def _tables_of_subfolders(tops: list[str], inside: TableInside) -> dict[str, str]:
    """Return the table of each subfolder that has one of its name, as train has train.csv. This is for a hint."""
    by_stem = {os.path.basename(path).partition(".")[0]: path for path in inside.paths}
    return {top: by_stem[top] for top in tops if top in by_stem}


def _why_none(part: Part, partners: Partners, inside: TableInside, options: Options) -> MissingLabels:
    """Say why there are no labels. Raise for a table that is called the labels, but does not name the images."""
    if inside.table is None:
        for path in inside.paths:
            is_called_labels = os.path.basename(path).lower().partition(".")[0] in ("labels", "label")
            if is_called_labels and not path.endswith(".txt"):
                line_up(path, partners.paths(), [part], options, whole=True)
                raise data_error(path, None, "has no column that names the images, which have no order. Add one.")
    return MissingLabels(hint="There are no class folders or .cls files, and no table has a label column.")


def _from_class_folders(part: Part, partners: Partners, tops: list[str], is_nested: bool, options: Options) -> Labels:
    absent = []
    if partners.whole:
        absent = _empty_folders(partners, set(tops), options)
    source = "the top folders" if is_nested else "the folders"
    (labels,) = from_folders([part], tops, source, options, absent)
    return labels


def _top_folders(samples: list[bytes]) -> tuple[list[str], list[str], bool]:
    """Return each sample's top folder or "", the distinct ones in order, and whether one holds several folders."""
    folders = [name.rpartition(b"/")[0] for name in samples]
    top_of = {folder: os.fsdecode(folder.partition(b"/")[0]) for folder in set(folders)}
    tops = list(map(top_of.__getitem__, folders))
    distinct = sorted(set(top_of.values()))
    return tops, distinct, len(top_of) > len(distinct)


def _are_class_folders(part: Part, distinct: list[str], is_nested: bool, options: Options) -> bool:
    if part.is_ours or set(distinct) <= set(options.classes or ()):
        return True
    return are_classes(distinct) and (len(distinct) > 1 or not is_nested)


def _check_others_agree(part: Part, partners: Partners, inside: TableInside, tops: list[str], options: Options) -> None:
    """Raise if JSON files or a table give other classes than the class folders."""
    if _has_json(partners):
        _check_json_agrees(part, partners, tops, options)
    if inside.table:
        _check_table_agrees(part, inside.table, tops, options)


def find_labels(
    part: Part, partners: Partners, files: SmallFiles, inside: TableInside, options: Options
) -> Labels | MissingLabels:
    """Return the labels from class folders, a table, or the JSON beside each image."""
    tops, distinct, is_nested = _top_folders(partners.samples)
    has_several_tops = len(distinct) > 1
    all_in_folders = distinct[0] != ""
    by_folder = all_in_folders and _are_class_folders(part, distinct, is_nested, options)
    if all_in_folders and not by_folder and has_several_tops and names.are_subsets(distinct):
        raise not_classes(partners.folder, distinct, _tables_of_subfolders(distinct, inside))

    looks_further = options.looks_for_labels and not part.is_ours
    if looks_further and by_folder and has_several_tops and not options.label_columns:
        _check_others_agree(part, partners, inside, tops, options)
    elif looks_further:
        labels = _from_table(part, inside, options)
        if isinstance(labels, Labels):
            return labels
        if labels.choices:
            return labels.with_choices(BY_PARENT) if all_in_folders else labels

    if by_folder:
        return _from_class_folders(part, partners, tops, is_nested, options)
    if has_several_tops and not all_in_folders:
        problem = "lies outside the class folders, so it has no label. Move it."
        raise data_error(files.path(tops.index("")), None, problem)
    if has_several_tops or is_nested:
        raise not_classes(partners.folder, distinct, {})
    if not looks_further:
        return MissingLabels()
    if _has_json(partners):
        return json_labels.find_labels(part, partners, options)
    return _why_none(part, partners, inside, options)


def with_annotation_hint(missing: MissingLabels, every_name: list[bytes], samples: list[bytes]) -> MissingLabels:
    """Return ``missing``, with a hint if the folder has the annotations of a detection dataset."""
    at_top = [os.fsdecode(name) for name in every_name if b"/" not in name and name.endswith(b".json")]
    for document in at_top:
        if names.words(document) & {"coco", "instances"}:
            return replace(missing, hint=str(unsupported.coco_error(document)))
    first = os.path.basename(stem(samples[0]))
    for name in every_name:
        is_yolo = b"/labels/" in b"/" + name and os.path.basename(name) == first + b".txt"
        if is_yolo or os.path.basename(name) == first + b".xml":
            kind = "YOLO" if is_yolo else "Pascal VOC"
            problem = f"{os.fsdecode(name)} seems to hold {kind} boxes."
            return MissingLabels(hint=f"{problem} {unsupported.BOXES_ARE_NOT_READ}")
    return missing
