"""From paths and the user's arguments to one table, whatever the format."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..base.errors import DataError
from ..storage.paths import absolute
from ..table.column import Column
from ..table.field import IMAGE, KEY, LABEL, MASK, ROLES, Field, field_name, own_name
from ..table.labels import CompactLabels, ListOfLabels, TargetsInList, UnverifiedLabels, labels_sharing
from ..table.table import SPECIAL, FieldColumn, Table, numbered, typed
from . import external, given_labels
from .choices import no_labels
from .classes import with_common_classes
from .fields import join, keys_of, own_columns
from .folders import BY_PARENT
from .images import find_images
from .masks import find_masks
from .names import are_subsets
from .options import Options
from .part import NO_LABEL, Labels, MissingLabels, Part, counts_of
from .schema import Schema
from .shards import with_label_check
from .sources import read_parts

# Gets the error for a question that the data leaves open, if the data can be looked at without an answer.
OnQuestion = Callable[[DataError], None]


def refuse(question: DataError) -> None:
    raise DataError(str(question))  # Its subclass is only for the commands that sort the questions.


def _normalized(paths: list[str], format: str, options: Options) -> Options:
    return replace(
        options,
        images=external.normalized(options.images, paths, format),
        labels=external.normalized(options.labels, paths, format),
        masks=external.normalized(options.masks, paths, format),
    )


def _is_shared_list(options: Options) -> bool:
    """Whether labels= is a list that is shared with the user, as it is if the images are."""
    return type(options.labels) is list and options.array is not None


def _targets(paths: list[str], parts: list[Part], options: Options) -> FieldColumn | None:
    """Return labels= as it is, if that has floats or rows in memory."""
    targets = external.targets_in(options.labels, sum(counts_of(parts)))
    if targets is None:
        return None
    external.share_out(paths, parts, "labels", options)  # That checks their number and their order.
    field, column = targets
    if _is_shared_list(options):
        return field, TargetsInList(options.labels, column.dtype)
    return field, column


def _label_column(parts: list[Part], options: Options) -> FieldColumn:
    labels = []
    checks = []
    for part, count in zip(parts, counts_of(parts), strict=True):
        if isinstance(part.labels, Labels):
            labels.append(part.labels.values)
            checks.append(part.labels.check)
        else:
            labels.append(np.full(count, NO_LABEL))
            checks.append(None)
    if _is_shared_list(options):
        source: Any = ListOfLabels(options.labels)
    else:
        source = external.array_in(options.labels)
    if any(checks):
        return typed(UnverifiedLabels(labels, checks))
    if source is None:
        return typed(CompactLabels(labels))
    return typed(labels_sharing(np.concatenate(labels), source))


def _is_a_file_each(parts: list[Part]) -> bool:
    return len(parts) > 1 and all(part.count == 1 for part in parts)


def _no_labels(parts: list[Part], missing: MissingLabels) -> DataError:
    folders = {os.path.basename(os.path.dirname(part.path)) for part in parts}
    if parts[0].keys is None and _is_a_file_each(parts) and len(folders) > 1 and not are_subsets(folders):
        missing = missing.with_choices(BY_PARENT)
    return no_labels(parts[0].path, list(dict.fromkeys(missing.choices)), missing.hint)


def _has_names(parts: list[Part]) -> bool:
    if parts[0].is_ours:
        return parts[0].fields.has(KEY)
    return parts[0].keys is not None or _is_a_file_each(parts)


def _names_of_roles(part: Part) -> dict[str, str]:
    names = {}
    if part.images:
        names[IMAGE] = part.images.name
    if isinstance(part.labels, Labels):
        names[LABEL] = part.labels.name
    names[MASK] = part.mask_name
    return {role: name for role, name in names.items() if name is not None}


def _notes(parts: list[Part]) -> tuple[str, ...]:
    notes: list[str] = []
    for part in parts:
        notes += part.notes
        if isinstance(part.labels, Labels) and part.labels.note:
            notes.append(part.labels.note)
        notes.append(part.convention.why)
    return tuple(dict.fromkeys(notes))


def _schema(paths: list[str], format: str, options: Options, parts: list[Part], table: Table) -> Schema:
    first = parts[0]
    dtypes = {part.images.field.dtype for part in parts if part.images}
    given = (options.images, options.labels, options.masks)
    return Schema(
        paths,
        format,
        table,
        counts=tuple(part.count for part in parts),
        labeled=isinstance(first.labels, Labels),
        split=first.convention.split,
        transposed=first.convention.transposed,
        stored=dtypes.pop() if len(dtypes) == 1 else None,
        has_names=_has_names(parts),
        bound=_names_of_roles(first),
        external_paths=tuple(absolute(value) for value in given if isinstance(value, str | os.PathLike)),
        notes=_notes(parts),
    )


def _corrupt_classes(parts: list[Part]) -> DataError | None:
    return next((part.class_names for part in parts if isinstance(part.class_names, DataError)), None)


def _table(columns: dict[str, FieldColumn], encoded: Column | None, first: Part, options: Options) -> Table:
    """Return the table of the wanted fields. It has the ``encoded`` images only if they are uint8 throughout."""
    are_stored_as_bytes = first.images is not None and first.images.field.dtype == torch.uint8
    if IMAGE not in columns or columns[IMAGE][0].dtype != torch.uint8 or not are_stored_as_bytes:
        encoded = None
    wanted = list(dict.fromkeys(options.fields))
    if options.has_masks and MASK not in wanted:
        wanted.append(MASK)
    return replace(Table.of(columns), encoded_images=encoded).only(wanted)


def open_schema(paths: list[str], format: str, options: Options, on_question: OnQuestion = refuse) -> Schema:
    """Open ``options.fields``, and nothing else. Only the parts' indexes are read, and the labels.

    If ``on_question`` returns, values of an unknown scale are kept as stored, and missing labels are -1.
    """
    options = _normalized(paths, format, options)
    parts = read_parts(paths, format, options)
    parts, label_table = given_labels.join_table(paths, parts, options)

    columns: dict[str, FieldColumn] = {}
    for name in filter(own_name, options.fields):
        parts, pieces = own_columns(parts, name.removeprefix("/"))
        columns[name] = join(name, pieces, parts)

    encoded = None
    if IMAGE in options.fields:
        parts, columns[IMAGE], encoded = find_images(paths, parts, options, on_question)
    if options.has_masks:
        parts, columns[MASK] = find_masks(paths, parts, options, encoded)

    classes = None
    targets = _targets(paths, parts, options) if LABEL in options.fields else None
    if targets:
        columns[LABEL] = targets
    elif LABEL in options.fields:
        parts = given_labels.with_given_labels(paths, parts, options, label_table)
        parts = [with_label_check(part) for part in parts]
        parts, classes = with_common_classes(parts, options)
        columns[LABEL] = _label_column(parts, options)
        if options.looks_for_labels and isinstance(parts[0].labels, MissingLabels):
            on_question(_no_labels(parts, parts[0].labels))

    if KEY in options.fields:
        columns[KEY] = keys_of(parts)
    columns |= numbered(sum(counts_of(parts)))

    table = _table(columns, encoded, parts[0], options)
    schema = _schema(paths, format, options, parts, table)
    if targets:
        return replace(schema, labeled=True, has_targets=True)
    if classes:
        return replace(schema, classes=classes)
    return replace(schema, classes=classes, corrupt_classes=_corrupt_classes(parts))


def _parts_without_roles(paths: list[str], options: Options, schema: Schema) -> tuple[list[Part], Options]:
    """Read the parts again, with the images and the masks where ``schema`` has found them."""
    options = _normalized(schema.paths, schema.format, options)
    own_fields = tuple(name for name in schema.table.fields if own_name(name))
    masks = schema.bound.get(MASK, options.masks)
    options = replace(options, fields=own_fields, images=schema.bound.get(IMAGE), masks=masks)
    return read_parts(paths, schema.format, replace(options, label=None)), options


def offered(options: Options, schema: Schema) -> dict[str, Field]:
    """Return the data's own fields, and those of its table of labels. This opens the first file again."""
    has_table = external.is_text_table(external.normalized(options.labels, schema.paths, schema.format))
    needs_all = has_table or schema.format in ("files", "tar")  # Their paths may share a part.
    paths = schema.paths if needs_all else schema.paths[:1]
    parts, options = _parts_without_roles(paths, options, schema)
    parts = [replace(part, rows=count) for part, count in zip(parts, schema.counts, strict=False)]
    parts, _ = given_labels.join_table(schema.paths, parts, options)
    return parts[0].fields.on_offer(schema.counts[0]) | SPECIAL


def contents(options: Options, schema: Schema) -> list[str]:
    """Return the names of all that any part holds, whether it is on offer as a field or not."""
    parts, _ = _parts_without_roles(schema.paths, options, schema)
    names: list[str] = []
    for part, count in zip(parts, schema.counts, strict=False):
        names += part.fields.on_offer(count)
        names += map(field_name, part.contents())
    return [name for name in dict.fromkeys(names) if name not in ROLES]
