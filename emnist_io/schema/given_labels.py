"""The labels that labels= names: a table, a column of the data, another file, an array, or the innermost folders."""

import os
from dataclasses import replace

import numpy as np

from ..base.errors import data_error
from ..formats.listing import Layered
from ..storage.paths import absolute, isdir
from ..table.table import FieldColumn
from . import external
from .choices import NO_LABELS, undecided
from .fields import own_column
from .folders import PARENT, innermost_classes
from .label_tables import LabelTable, line_up
from .labels import from_folders, labels_in
from .options import Options
from .part import Labels, Part, counts_of, have_counts


def _shares(table: LabelTable, parts: list[Part]) -> list[LabelTable]:
    if not have_counts(parts):
        return [table]
    ends = np.cumsum(counts_of(parts)).tolist()
    return [table.share(start, stop) for start, stop in zip([0, *ends], ends, strict=False)]


def join_table(paths: list[str], parts: list[Part], options: Options) -> tuple[list[Part], LabelTable | None]:
    """If labels= names a table of text, return the parts with its columns among their fields, and the table."""
    if not options.has_given_labels or parts[0].fields.has(options.labels_name or "/"):
        return parts, None
    if not external.is_text_table(options.labels):
        return parts, None
    if len(parts) > 1 and not have_counts(parts):
        raise ValueError("To share labels= out among several files, also ask for their images.")
    samples = external.sample_paths(parts) if parts[0].keys else None
    table = line_up(absolute(options.labels), samples, parts, options, whole=all(map(isdir, paths)))
    if table.key is None:
        external.require_order(paths, parts, "labels")
    shares = zip(parts, _shares(table, parts), strict=True)
    return [replace(part, fields=Layered(share, part.fields)) for part, share in shares], table


def _from_table(parts: list[Part], options: Options, table: LabelTable) -> list[Labels]:
    columns = table.label_columns(options)
    if not columns:
        raise undecided(table.path, "no column is plainly the labels.", [*table.choices(options), NO_LABELS])
    shares = zip(parts, _shares(table, parts), strict=True)
    return [share.labels(replace(part, class_names=None), columns, options) for part, share in shares]


def _from_parents(parts: list[Part], options: Options) -> list[Labels]:
    folders = [os.path.dirname(path) for path in external.sample_paths(parts)]
    if "" in folders or not have_counts(parts):
        raise data_error(parts[0].path, None, f'not every sample lies in a folder, as labels="{PARENT}" needs.')
    class_of = innermost_classes(set(folders), options.classes or ())
    return from_folders(parts, [class_of[folder] for folder in folders], "the innermost folders", options)


def _from_own_column(part: Part, name: str, options: Options) -> Labels:
    if part.is_ours and name not in ("labels", "cls"):  # The names that we wrote are those of other labels.
        part = replace(part, class_names=None)
    labels = labels_in(own_column(part, name, None), part, part.path, name, options)
    return replace(labels, name=name, note=f"labels in {name!r}")


def _from_external(part: Part, column: FieldColumn, where: str, options: Options) -> Labels:
    labels = labels_in(column, replace(part, class_names=None), where, "", options)
    return replace(labels, note=f"labels in {where!r}")


def _with_labels(parts: list[Part], labels: list[Labels]) -> list[Part]:
    return [replace(part, labels=of_part) for part, of_part in zip(parts, labels, strict=True)]


def _field_called_label(part: Part, options: Options) -> str | None:
    """Return the field called "label" in a file that we wrote with no labels.

    Taking it for the labels gives an error that says what it holds.
    """
    if not options.looks_for_labels or not part.is_ours or isinstance(part.labels, Labels):
        return None
    return next((name for name in ("label", "labels") if name not in options.claimed and part.fields.has(name)), None)


def with_given_labels(paths: list[str], parts: list[Part], options: Options, table: LabelTable | None) -> list[Part]:
    """Return the parts with the labels that labels= names. ``table`` is what ``join_table`` gave."""
    if table:
        return _with_labels(parts, _from_table(parts, options, table))
    if options.labels_name == PARENT and not parts[0].fields.has(PARENT):
        return _with_labels(parts, _from_parents(parts, options))
    if options.has_given_labels:
        name = external.name_in_the_data(parts[0], "labels", options.labels)
    else:
        name = _field_called_label(parts[0], options)
    if name is not None:
        return _with_labels(parts, [_from_own_column(part, name, options) for part in parts])
    if not options.has_given_labels:
        return parts
    where, pieces = external.share_out(paths, parts, "labels", options)
    if where == "labels=":  # An array's labels are the user's own classes, and not EMNIST's.
        parts = [replace(part, convention=replace(part.convention, split=None, first_label=0)) for part in parts]
    labels = [_from_external(part, piece, where, options) for part, piece in zip(parts, pieces, strict=True)]
    return _with_labels(parts, labels)
