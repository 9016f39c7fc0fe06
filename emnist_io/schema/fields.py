"""The data's own fields, and the index and the key that every dataset has, joined over its parts."""

import os
from dataclasses import replace

import torch

from ..base.errors import DataError, data_error
from ..storage.paths import commonpath, relpath
from ..storage.remote.names import is_url
from ..table.column import Blank, Column, Names, RowNumbers
from ..table.field import INDEX, KEY, ROLES, SIZE, Field, common_shape, listing, torch_dtype
from ..table.joined import joined
from ..table.table import Typed
from .part import Part

SPECIAL = {INDEX: Field(INDEX, torch.int64), KEY: Field(KEY, None, kind="text"), SIZE: Field(SIZE, torch.int64, (2,))}


def numbered(count: int) -> dict[str, Typed]:
    """The columns that every dataset has, and that need nothing of its files."""
    return {INDEX: (SPECIAL[INDEX], RowNumbers(count)), SIZE: (SPECIAL[SIZE], Blank(count, (2,)))}


def own_name(name: str) -> str | None:
    """The data's own name for a field, or None for a role, the index, the key and the size."""
    return None if name in ROLES or name in SPECIAL else name.removeprefix("/")


def on_offer(part: Part, count: int | None) -> dict[str, Field]:
    """A part's own fields and the three that every dataset has, by the names that ``fields=`` takes."""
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
