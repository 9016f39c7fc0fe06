"""From paths and the names of the wanted fields to one table, whatever the format."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..base.errors import data_error
from ..formats.listing import Layered, field_name
from ..storage.paths import Expanded, absolute, exists, getsize, isdir
from ..storage.remote.names import is_url
from ..table.column import Chosen, Column, InMemory
from ..table.field import IMAGE, INDEX, KEY, LABEL, MASK, Field, listing
from ..table.labels import CompactLabels, ListOfLabels, TargetsInList, labels_sharing
from ..table.pictures import TurnedMasks
from ..table.table import Table, Typed, typed
from . import images, label_tables, outside, pictures
from .axes import layout_of
from .choices import NO_LABELS, no_labels, undecided
from .classes import common_classes, from_signs
from .fields import SPECIAL, join, keys_of, not_there, numbered, on_offer, own_column, own_name
from .folders import BY_PARENT, PARENT, innermost_classes, unlike_training
from .labels import from_folders, set_labels
from .names import are_subsets, by_number
from .options import Options
from .part import NO_LABEL, Part
from .readers import read_parts
from .schema import Schema

MASK_NAMES = ("masks", "mask", "mask.png", "mask.npy")  # where "mask" is looked for, if masks= does not say
_ARGUMENTS = {IMAGE: "images", LABEL: "labels", MASK: "masks"}


def _is_none(labels: Any) -> bool:
    return isinstance(labels, str) and labels == "none"


def _for_the_reader(options: Options, given: dict[str, Any], names: Sequence[str]) -> Options:
    """Tell the reader which roles it is to find itself, and which of the data's names are wanted as something else.

    ``given`` has what images=, labels= and masks= said, by role.
    """
    bound = [given.get(MASK), None if _is_none(given.get(LABEL)) else given.get(LABEL)]
    taken = [each.removeprefix("/") for each in bound if isinstance(each, str)]
    if MASK in names and MASK not in given:
        taken += MASK_NAMES
    own = [each for name in names if (each := own_name(name))]
    named = None if outside.is_file_or_array(given.get(IMAGE)) else given.get(IMAGE)
    found_by_reader = {IMAGE: IMAGE not in given or named is not None, LABEL: LABEL not in given}
    to_find = [role for role in (IMAGE, LABEL) if role in names and found_by_reader[role]]
    unread = {INDEX, KEY, LABEL} if _is_none(given.get(LABEL)) else {INDEX, KEY}
    if unread.issuperset(names):
        to_find = [IMAGE]  # Nothing else would say how many samples there are.
    # With labels= naming a file, label= picks a column of that file.
    is_theirs = outside.is_file_or_array(given.get(LABEL)) and options.label not in ("first", "last", "none")
    return replace(
        options,
        images=named,
        label=None if is_theirs else options.label,
        one_hot=() if is_theirs else options.one_hot,
        has_masks=MASK in names or MASK in given,
        roles=tuple(to_find),
        claimed=(*own, *taken),
        taken=tuple(taken),
    )


class _Opening:
    """Opens the parts, and gathers one field after another from them.

    The first field that is opened says how many rows each part has, and every later one must agree.
    """

    def __init__(self, paths: list[str], format: str, options: Options, names: Sequence[str]) -> None:
        given = {role: outside.normalised(getattr(options, each), paths, format) for role, each in _ARGUMENTS.items()}
        self.given = {role: value for role, value in given.items() if value is not None}
        self.wanted = [*names, MASK] if MASK in self.given and MASK not in names else list(names)
        self.given_as_array = not isinstance(self.given.get(LABEL, ""), str | os.PathLike)
        self.labels_bound = LABEL in self.given and not _is_none(self.given[LABEL])
        self.options = _for_the_reader(options, self.given, names)
        self.parts = read_parts(paths, format, self.options)
        self.counts = [part.count for part in self.parts]
        first = self.parts[0]
        if LABEL in self.options.roles and first.ours and first.labels is None and options.label != "none":
            # We wrote no labels, but perhaps a field called "label". Taking it gives an error that says what it holds.
            if name := next(
                (x for x in ("label", "labels") if x not in self.options.claimed and first.own.has(x)), None
            ):
                self.given[LABEL], self.labels_bound = name, True
        self.paths, self.whole_folders, self.label = paths, all(map(isdir, paths)), options.label
        self.of_table = replace(self.options, label=options.label, one_hot=options.one_hot)  # that labels= names
        self.classes: list[str] | None = None
        self.has_targets = False  # whether the labels are floats or rows, which stand for no classes
        self.pictures: Column | None = None
        self.tables: list[label_tables.LabelTable] = []  # each part's share of the table that labels= names
        if (
            self.labels_bound
            and not first.own.has(options.labels_name or "/")
            and outside.is_text_table(self.given[LABEL])
        ):
            self.join_table(absolute(self.given[LABEL]))

    def paths_of_samples(self) -> list[str]:
        """Where each sample lies: its file, its name in a shard, or else the file that has its row."""
        found: list[str] = []
        for part, count in zip(self.parts, self.sizes(), strict=True):
            if part.sample_paths:
                found += part.sample_paths()
            else:
                found += part.keys().take(np.arange(count)).tolist() if part.keys else [part.path] * count
        return found

    def require_order(self, role: str) -> None:
        """Refuse to pair rows by their order with the samples of files that we have put in an order ourselves."""
        first, by_glob = self.parts[0], isinstance(self.paths, Expanded) and self.paths.by_glob
        are_samples = first.keys_are_paths or all(count == 1 for count in self.counts)
        has_many = len(self.parts) > 1 or (first.keys_are_paths and sum(self.sizes()) > 1) or first.keys is not None
        if first.ours or not has_many or sum(self.sizes()) < 2:
            return
        is_in_doubt = by_glob and (are_samples or self.paths != sorted(self.paths, key=by_number))
        if any(map(isdir, self.paths[:1])) or is_in_doubt:
            argument, where = _ARGUMENTS[role], os.path.dirname(self.paths[0]) if by_glob else self.paths[0]
            problem = f"the files of a {'glob' if by_glob else 'folder'} have no order for {argument}= to follow."
            by_name = " Or add a column of file names to a table of labels." * (role == LABEL)
            remedy = f"Pass a list of paths in that order: open_dataset(paths, {argument}=...).{by_name}"
            raise data_error(where, None, f"{problem} {remedy}")

    def join_table(self, path: str) -> None:
        if None in self.counts and len(self.parts) > 1:
            raise ValueError("To share labels= out among several files, also ask for their images.")
        samples = self.paths_of_samples() if self.parts[0].keys else None
        self.whole_table = table = label_tables.line_up(path, samples, self.parts, self.of_table, self.whole_folders)
        if table.key is None:
            self.require_order(LABEL)
        ends = np.cumsum(self.sizes()).tolist() if None not in self.counts else [len(table.rows)]
        for part, start, stop in zip(self.parts, [0, *ends], ends, strict=False):
            self.tables.append(table.share(start, stop))
            part.own = Layered(self.tables[-1], part.own)

    def sizes(self) -> list[int]:
        return [count or 0 for count in self.counts]

    def own(self, name: str) -> list[Typed]:
        pieces = [own_column(part, name, count) for part, count in zip(self.parts, self.counts, strict=True)]
        self.counts = [column.count for _, column in pieces]
        return pieces

    def inside(self, role: str) -> str | None:
        """The own name that a role is bound to. None if it is bound to another file, a folder or an array."""
        value, first = self.given.get(role), self.parts[0]
        if value is None:
            found = [first.bound[role]] if role in first.bound else [n for n in MASK_NAMES if first.own.has(n)]
            if len(found) != 1:
                raise not_there(
                    first, 'the field "mask" needs masks=: a name in the data, a file, a folder or an array.'
                )
            return found[0]
        if not isinstance(value, str):
            return None
        if first.own.has(value.removeprefix("/")):
            return value.removeprefix("/")
        if not exists(name := absolute(value)):
            if is_url(name):
                getsize(name)  # This raises what the server said, which may be that access is denied.
            raise not_there(first, f"has no {value!r} for {_ARGUMENTS[role]}=, and there is no such file or folder.")
        return None

    def outside(self, role: str) -> tuple[str, list[Typed]]:
        """Where a role's values are, and each part's share of them."""
        known = None not in self.counts
        keys = (lambda: keys_of(self.parts, self.sizes())[1]) if self.parts[0].keys else None
        where, (each, column) = outside.open_column(
            self.given[role], _ARGUMENTS[role], keys, self.whole_folders, self.label
        )
        if not (isinstance(self.given[role], str | os.PathLike) and isdir(where)):
            self.require_order(role)
        if role == LABEL and column.count == 1 and column.shape == (sum(self.sizes()),) != (1,):  # one long row
            each, column = typed(InMemory(column.take(np.zeros(1, np.int64))[0]))
        if not known and len(self.parts) > 1:
            raise ValueError(f"To share {_ARGUMENTS[role]}= out among several files, also ask for a field of theirs.")
        if known and column.count != sum(self.sizes()):
            problem = f"has {column.count:,} rows, but {self.parts[0].path} has {sum(self.sizes()):,} samples."
            raise data_error(where, None, f"{problem} Its own fields are {listing(on_offer(self.parts[0], None))}.")
        if len(self.parts) == 1:
            self.counts = [column.count]
            return where, [(each, column)]
        rows = np.split(np.arange(column.count), np.cumsum(self.sizes())[:-1])
        return where, [(each, Chosen(column, some)) for some in rows]

    def images(self) -> list[Typed]:
        if IMAGE not in self.options.roles:
            for part, found in zip(self.parts, self.outside(IMAGE)[1], strict=True):
                part.images, part.layout = found, layout_of(part.path, found[1].shape, self.options, part.convention)
        self.pictures = pictures.settle(self.parts, self.options)
        return images.upright_images(self.parts, self.options)

    def masks(self) -> list[Typed]:
        where, pieces = (name, self.own(name)) if (name := self.inside(MASK)) else self.outside(MASK)
        self.parts[0].notes.append(f"masks in {where!r}")
        if name:
            self.parts[0].bound.setdefault(MASK, name)
        return [
            images.upright_masks(part, each, where, self.options) for part, each in zip(self.parts, pieces, strict=True)
        ]

    def labels_from_table(self) -> None:
        if not (columns := self.whole_table.label_columns(self.of_table, is_asked_for=True)):
            choices = [*self.whole_table.choices(self.of_table), NO_LABELS]
            raise undecided(self.whole_table.path, "no column is plainly the labels.", choices)
        for part, table in zip(self.parts, self.tables, strict=True):
            part.classes = None
            table.give_labels(part, columns, self.of_table)

    def labels_from_folders(self) -> None:
        folders = [os.path.dirname(path) for path in self.paths_of_samples()]
        if "" in folders or None in self.counts:
            raise data_error(
                self.parts[0].path, None, f'not every sample lies in a folder, as labels="{PARENT}" needs.'
            )
        classes = innermost_classes(set(folders), self.options.classes or ())
        how = from_folders(self.parts, [classes[folder] for folder in folders], self.options)
        self.parts[0].notes.append(f"labels from the innermost folders, which {how}")

    def labels_from_column(self) -> None:
        name = self.inside(LABEL)
        where, pieces = (name, [own_column(part, name, None) for part in self.parts]) if name else self.outside(LABEL)
        for part, found in zip(self.parts, pieces, strict=True):
            if where == "labels=":  # An array's labels are the user's own classes.
                part.convention = replace(part.convention, split=None, first_label=0)
            if not name or (part.ours and name not in ("labels", "cls")):  # The names are those of other labels.
                part.classes = None
            set_labels(part, found, part.path if name else where, name or "", self.options)
            part.notes.append(f"labels in {where!r}")
        self.parts[0].bound |= {LABEL: name} if name else {}

    def bind_labels(self) -> None:
        for part, count in zip(self.parts, self.counts, strict=True):
            part.rows = count
        if self.tables:
            self.labels_from_table()
        elif self.options.labels_name == PARENT and not self.parts[0].own.has(PARENT):
            self.labels_from_folders()
        else:
            self.labels_from_column()
        self.counts = [part.count for part in self.parts]

    def label_choices(self) -> list[str]:
        """For data without labels: the arguments that would give it some."""
        first = self.parts[0]
        folders = {os.path.basename(os.path.dirname(part.path)) for part in self.parts}
        are_samples = first.keys is None and all(count == 1 for count in self.counts)
        in_folders = are_samples and len(folders) > 1 and not are_subsets(folders)
        return [*dict.fromkeys(first.label_choices + [BY_PARENT] * in_folders)]

    def has_names(self) -> bool:
        first = self.parts[0]
        is_a_file_each = len(self.parts) > 1 and all(count == 1 for count in self.counts)
        return first.own.has(KEY) if first.ours else first.keys is not None or is_a_file_each

    def table(self) -> Table:
        own = {name: self.own(each) for name in self.wanted if (each := own_name(name))}
        columns = {name: join(name, each, self.parts) for name, each in own.items()}
        for role in filter(self.wanted.__contains__, (IMAGE, MASK)):
            columns[role] = join(role, self.images() if role == IMAGE else self.masks(), self.parts)
        if MASK in columns and self.options.exif and self.pictures:
            stored, masks = columns[MASK]
            stored = replace(stored, shape=(*stored.shape[:-2], None, None))
            columns[MASK] = stored, TurnedMasks(masks, self.pictures, self.parts[0].convention.transposed)
        # A list of labels is shared if the images are.
        is_shared_list = type(self.given.get(LABEL)) is list and self.options.array is not None
        if LABEL in self.wanted and (targets := outside.targets_in(self.given.get(LABEL), sum(self.sizes()))):
            self.outside(LABEL)  # That checks their number and their order.
            self.has_targets = True
            field, column = targets
            columns[LABEL] = field, TargetsInList(self.given[LABEL], column.dtype) if is_shared_list else column
        elif LABEL in self.wanted:
            if self.labels_bound:
                self.bind_labels()
            if not self.given_as_array:
                from_signs(self.parts, self.options.classes)
            self.classes = common_classes(self.parts, self.options.classes)
            parts = zip(self.parts, self.sizes(), strict=True)
            labels = [np.full(count, NO_LABEL) if part.labels is None else part.labels for part, count in parts]
            source: Any = outside.array_in(self.given.get(LABEL))
            if is_shared_list:
                source = ListOfLabels(self.given[LABEL])
            columns[LABEL] = typed(
                CompactLabels(labels) if source is None else labels_sharing(np.concatenate(labels), source)
            )
        if KEY in self.wanted:
            columns[KEY] = keys_of(self.parts, self.sizes())
        columns |= numbered(sum(self.sizes()))
        are_pixels = IMAGE in columns and columns[IMAGE][0].dtype == torch.uint8 == self.parts[0].images[0].dtype  # type: ignore[index]
        table = replace(Table.of(columns), pictures=self.pictures if are_pixels else None)
        return table.only(self.wanted)


def open_schema(paths: list[str], format: str, options: Options, names: Sequence[str]) -> Schema:
    """Open the fields ``names``, and nothing else. Only the parts' indexes are read, and the labels."""
    opening = _Opening(paths, format, options, names)
    table, parts = opening.table(), opening.parts
    first, classes = parts[0], opening.classes
    dtypes = {part.images[0].dtype for part in parts if part.images}
    lacks_labels = opening.options.finds_labels and first.labels is None
    choices = opening.label_choices() if lacks_labels else []
    is_one_tree = len(parts) == 1 and first.by_folders and first.keys_are_paths and first.sorted_classes
    notes = tuple(dict.fromkeys(note for part in parts for note in (*part.notes, part.convention.why)))
    return Schema(
        paths,
        format,
        table,
        labelled=first.labels is not None or opening.has_targets,
        split=first.convention.split,
        classes=classes,
        transposed=first.convention.transposed,
        notes=notes,
        bound=first.bound,
        counts=tuple(opening.counts),
        class_fault="" if classes else max(part.class_fault for part in parts),
        has_targets=opening.has_targets,
        unknown_scale=first.unknown_scale,
        no_labels=str(no_labels(first.path, choices, first.label_hint)) if lacks_labels else "",
        unlike_training=unlike_training(first.path, classes or []) if is_one_tree and not options.classes else "",
        may_have_labels=any("label" in choice for choice in choices),
        stored=dtypes.pop() if len(dtypes) == 1 else None,
        has_names=opening.has_names(),
        further_paths=tuple(absolute(x) for x in opening.given.values() if isinstance(x, str | os.PathLike)),
        more_fields=opening.tables[0].on_offer(None) if opening.tables else {},
    )


def _looked_at(paths: list[str], options: Options, schema: Schema) -> list[Part]:
    """The parts again, with no role but what ``schema`` has found."""
    taken = tuple(filter(None, [schema.bound.get(MASK)]))
    claimed = (*taken, *filter(None, map(own_name, schema.table.fields)))
    looking = replace(
        options, images=schema.bound.get(IMAGE), label=None, one_hot=(), roles=(), claimed=claimed, taken=taken
    )
    return read_parts(paths, schema.format, looking)


def offered(options: Options, schema: Schema) -> dict[str, Field]:
    """The data's own fields, by looking at the first part again."""
    paths = schema.paths if schema.format in ("files", "tar") else schema.paths[:1]  # Those may share a part.
    return _looked_at(paths, options, schema)[0].own.on_offer(schema.counts[0]) | schema.more_fields | SPECIAL


def companions(options: Options, schema: Schema) -> list[str]:
    """The names of all that goes with single samples in any part, whether it is on offer as a field or not."""
    found: list[str] = []
    for part, count in zip(_looked_at(schema.paths, options, schema), schema.counts, strict=False):
        found += [*part.own.on_offer(count), *map(field_name, part.companions())]
    return list(dict.fromkeys(found))
