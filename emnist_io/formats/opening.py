"""From paths and the names of the wanted fields to one table, whatever the format."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from ..base.errors import DataError, data_error
from ..storage.paths import absolute, commonpath, exists, getsize, isdir, relpath
from ..storage.remote.names import is_url
from ..table.column import Chosen, Column, InMemory, Names, RowNumbers
from ..table.field import IMAGE, INDEX, KEY, LABEL, MASK, ROLES, Field, common_shape, listing, torch_dtype
from ..table.joined import joined
from ..table.labels import labels_sharing
from ..table.pictures import TurnedMasks
from ..table.table import Table, Typed, typed
from . import label_tables, nearby, outside, pictures, roles
from .classes import common_classes
from .labels import from_names_of_all, set_labels
from .parts import NO_LABEL, Layered, Options, Part
from .readings.axes import layout_of
from .readings.choices import undecided
from .readings.folders import PARENT, innermost_classes
from .registry import FORMATS

MASK_NAMES = ("masks", "mask", "mask.png", "mask.npy")  # where "mask" is looked for, if masks= does not say
SPECIAL = {INDEX: Field(INDEX, torch_dtype(np.dtype(np.int64))), KEY: Field(KEY, None, kind="text")}
_ARGUMENTS = {IMAGE: "images", LABEL: "labels", MASK: "masks"}


@dataclass(frozen=True)
class Contents:
    """What a dataset's files hold, and what was found out about them."""

    paths: list[str]
    format: str
    table: Table  # the wanted fields, and the masks if masks= was given
    labelled: bool = False
    split: str | None = None
    classes: list[str] | None = None
    transposed: bool = False
    notes: tuple[str, ...] = ()  # what was detected, and why
    bound: dict[str, str] = field(default_factory=dict)  # for a role, the own name of the field that it was found in
    first_count: int | None = None  # of the first part's samples
    class_fault: str = ""  # as in Part
    doubts: tuple[str, ...] = ()  # warnings that another reading may be meant
    stored: torch.dtype | None = None  # the dtype that the first part's images have in their file
    more_fields: dict[str, Field] = field(default_factory=dict)  # those of the table that labels= names

    @property
    def images(self) -> Column:
        return self.table.columns[IMAGE]

    @property
    def where(self) -> str:
        return repr(self.paths[0]) + (f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else "")

    @property
    def labels(self) -> np.ndarray:
        return self.table.columns[LABEL].take(np.arange(self.table.count))


def own_name(name: str) -> str | None:
    """The data's own name for a field, or None for a role, the index and the key."""
    return None if name in ROLES or name in SPECIAL else name.removeprefix("/")


def on_offer(part: Part, count: int | None) -> dict[str, Field]:
    """A part's own fields and the two that every dataset has, by the names that ``fields=`` takes."""
    return part.own.on_offer(count) | SPECIAL


def not_there(part: Part, problem: str) -> DataError:
    others = listing(on_offer(part, None))
    return data_error(part.path, None, f'{problem} Besides the roles "image", "label" and "mask", it has {others}.')


def own_column(part: Part, name: str, count: int | None) -> Typed:
    """One of a part's own fields, which must have ``count`` rows if that is given."""
    if (found := part.own.open(name)) is None:
        raise not_there(part, f"has no field {name!r}.")
    if count not in (None, found[1].count):
        problem = f"{name!r} has {found[1].count:,} rows, but the other fields have {count:,}."
        raise data_error(part.path, None, f"{problem} The fields of that length are {listing(on_offer(part, count))}.")
    return found


def join(name: str, pieces: list[Typed], parts: list[Part]) -> Typed:
    """One field of all parts, end to end."""
    first = pieces[0][0]
    for (each, _), part in zip(pieces, parts, strict=True):
        alike = each.dtype == first.dtype or (each.stacks and first.stacks and each.shape == first.shape)
        if not alike or (each.dtype is None and each.kind != first.kind):
            raise data_error(part.path, name, f"holds {each}, but in {parts[0].path} it holds {first}.")
    column, shape = joined([column for _, column in pieces]), common_shape(each.shape for each, _ in pieces)
    promoted = len({each.dtype for each, _ in pieces}) > 1
    return replace(first, dtype=torch_dtype(column.dtype) if promoted else first.dtype, shape=shape), column


def keys_of(parts: list[Part], counts: list[int]) -> Typed:
    """Names are relative to the folder that holds all parts. A row with no name of its own is "FILE:ROW"."""
    above = commonpath([os.path.dirname(part.path) for part in parts])
    columns: list[Column] = []
    for part, count in zip(parts, counts, strict=True):
        place = relpath(part.path, above) if os.path.isabs(part.path) or is_url(part.path) else ""
        if part.ours and part.own.has(KEY):
            columns.append(own_column(part, KEY, count)[1])
        elif part.keys is None:
            columns.append(Names(count, str, f"{place}:".lstrip(":")))
        else:
            columns.append(part.keys().under(place) if len(parts) > 1 and part.keys_are_paths else part.keys())
    return SPECIAL[KEY], joined(columns)


def _is_none(labels: Any) -> bool:
    return isinstance(labels, str) and labels == "none"


def _for_the_format(options: Options, given: dict[str, Any], names: Sequence[str]) -> Options:
    """Tell the format which roles it is to find itself, and which of the data's names are wanted as something else.

    ``given`` has what images=, labels= and masks= said, by role.
    """
    bound = [given.get(MASK), None if _is_none(given.get(LABEL)) else given.get(LABEL)]
    taken = [each.removeprefix("/") for each in bound if isinstance(each, str)]
    if MASK in names and MASK not in given:
        taken += MASK_NAMES
    own = [each for name in names if (each := own_name(name))]
    images = None if outside.is_file_or_array(given.get(IMAGE)) else given.get(IMAGE)
    found_by_format = {IMAGE: IMAGE not in given or images is not None, LABEL: LABEL not in given}
    to_find = [role for role in (IMAGE, LABEL) if role in names and found_by_format[role]]
    unread = {INDEX, KEY, LABEL} if _is_none(given.get(LABEL)) else {INDEX, KEY}
    if unread.issuperset(names):
        to_find = [IMAGE]  # Nothing else would say how many samples there are.
    # With labels= naming a file, label= picks a column of that file.
    is_theirs = outside.is_file_or_array(given.get(LABEL)) and options.label not in ("first", "last", "none")
    return replace(
        options,
        images=images,
        label=None if is_theirs else options.label,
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
        self.labels_bound = LABEL in self.given and not _is_none(self.given[LABEL])
        self.options = _for_the_format(options, self.given, names)
        self.parts = FORMATS[format].open(paths, self.options)
        self.counts = [part.count for part in self.parts]
        first = self.parts[0]
        if LABEL in self.options.roles and first.ours and first.labels is None and options.label != "none":
            # We wrote no labels, but perhaps a field called "label". Taking it gives an error that says what it holds.
            if name := next(
                (x for x in ("label", "labels") if x not in self.options.claimed and first.own.has(x)), None
            ):
                self.given[LABEL], self.labels_bound = name, True
        self.whole_folders, self.label = all(map(isdir, paths)), options.label
        self.classes: list[str] | None = None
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
            keys = part.keys().take(np.arange(count)).tolist() if part.keys else [part.path] * count
            found += [f"{part.path}/{key}" for key in keys] if part.keys_are_paths else keys
        return found

    def join_table(self, path: str) -> None:
        if None in self.counts and len(self.parts) > 1:
            raise ValueError("To share labels= out among several files, also ask for their images.")
        samples = self.paths_of_samples() if self.parts[0].keys else None
        options = replace(self.options, label=self.label)
        self.whole_table = table = label_tables.line_up(path, samples, self.parts, options, self.whole_folders)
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
        return roles.upright_images(self.parts, self.options)

    def masks(self) -> list[Typed]:
        where, pieces = (name, self.own(name)) if (name := self.inside(MASK)) else self.outside(MASK)
        self.parts[0].notes.append(f"masks in {where!r}")
        if name:
            self.parts[0].bound.setdefault(MASK, name)
        return [
            roles.upright_masks(part, each, where, self.options) for part, each in zip(self.parts, pieces, strict=True)
        ]

    def labels_from_table(self) -> None:
        options = replace(self.options, label=self.label)
        columns, are_labels = self.whole_table.candidates(options, asked=True)
        if not are_labels:
            raise undecided(
                self.whole_table.path, "no column is plainly the labels.", self.whole_table.choices(columns)
            )
        for part, table in zip(self.parts, self.tables, strict=True):
            part.classes = None
            table.give_labels(part, columns, options)

    def labels_from_folders(self) -> None:
        folders = [os.path.dirname(path) for path in self.paths_of_samples()]
        if "" in folders or None in self.counts:
            raise data_error(
                self.parts[0].path, None, f'not every sample lies in a folder, as labels="{PARENT}" needs.'
            )
        classes = innermost_classes(set(folders), self.options.classes or ())
        how = from_names_of_all(self.parts, [classes[folder] for folder in folders])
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

    def doubt_lack_of_labels(self) -> None:
        first = self.parts[0]
        are_ids = first.sorted_classes and LABEL not in first.bound and all(map(str.isdecimal, first.classes or ()))
        if (are_ids or all(part.labels is None for part in self.parts)) and not any("is -1" in x for x in first.doubts):
            if found := nearby.doubt_of_no_labels(self.parts, self.paths_of_samples, self.options):
                self.parts[0].doubts.append(found)

    def table(self) -> Table:
        own = {name: self.own(each) for name in self.wanted if (each := own_name(name))}
        columns = {name: join(name, each, self.parts) for name, each in own.items()}
        for role in filter(self.wanted.__contains__, (IMAGE, MASK)):
            columns[role] = join(role, self.images() if role == IMAGE else self.masks(), self.parts)
        if MASK in columns and self.options.exif and self.pictures:
            stored, masks = columns[MASK]
            stored = replace(stored, shape=(*stored.shape[:-2], None, None))
            columns[MASK] = stored, TurnedMasks(masks, self.pictures, self.parts[0].convention.transposed)
        if LABEL in self.wanted:
            if self.labels_bound:
                self.bind_labels()
            elif LABEL in self.options.roles and self.label != "none":
                self.doubt_lack_of_labels()
            self.classes = common_classes(self.parts, self.options.classes)
            parts = zip(self.parts, self.sizes(), strict=True)
            labels = [np.full(count, NO_LABEL) if part.labels is None else part.labels for part, count in parts]
            columns[LABEL] = typed(labels_sharing(np.concatenate(labels), outside.array_in(self.given.get(LABEL))))
        if KEY in self.wanted:
            columns[KEY] = keys_of(self.parts, self.sizes())
        columns[INDEX] = SPECIAL[INDEX], RowNumbers(sum(self.sizes()))
        are_pixels = IMAGE in columns and columns[IMAGE][0].dtype == torch.uint8 == self.parts[0].images[0].dtype  # type: ignore[index]
        table = replace(Table.of(columns), pictures=self.pictures if are_pixels else None)
        return table.only(self.wanted)


def open_contents(paths: list[str], format: str, options: Options, names: Sequence[str]) -> Contents:
    """Open the fields ``names``, and nothing else. Only the parts' indexes are read, and the labels."""
    opening = _Opening(paths, format, options, names)
    table, parts = opening.table(), opening.parts
    first, classes = parts[0], opening.classes
    notes = tuple(dict.fromkeys(note for part in parts for note in (*part.notes, part.convention.why)))
    return Contents(
        paths,
        format,
        table,
        labelled=first.labels is not None,
        split=first.convention.split,
        classes=classes,
        transposed=first.convention.transposed,
        notes=notes,
        bound=first.bound,
        first_count=opening.counts[0],
        class_fault="" if classes else max(part.class_fault for part in parts),
        doubts=tuple(next((part.doubts for part in parts if part.doubts), ())),
        stored=first.images[0].dtype if first.images else None,
        more_fields=opening.tables[0].on_offer(None) if opening.tables else {},
    )


def offered(options: Options, contents: Contents) -> dict[str, Field]:
    """The data's own fields, by looking at the first part again."""
    taken = tuple(filter(None, [contents.bound.get(MASK)]))
    claimed = (*taken, *filter(None, map(own_name, contents.table.fields)))
    looking = replace(options, images=contents.bound.get(IMAGE), label=None, roles=(), claimed=claimed, taken=taken)
    paths = contents.paths if contents.format in ("files", "tar") else contents.paths[:1]  # Those may share a part.
    parts = FORMATS[contents.format].open(paths, looking)
    return parts[0].own.on_offer(contents.first_count) | contents.more_fields | SPECIAL
