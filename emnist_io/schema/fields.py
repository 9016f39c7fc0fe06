"""The data's own fields, and the index and the key that every dataset has, joined over its parts."""

import os
from dataclasses import replace

import torch

from ..base.errors import DataError, data_error
from ..storage.paths import commonpath, relpath
from ..storage.urls.names import is_url
from ..table.column import Column
from ..table.field import KEY, Field, common_shape, listing, torch_dtype
from ..table.in_memory import Names
from ..table.joined import joined
from ..table.table import SPECIAL, FieldColumn
from .part import Part


def on_offer(part: Part, count: int | None) -> dict[str, Field]:
    """Return a part's own fields and the three that every dataset has, by the names that ``fields=`` takes."""
    return part.fields.on_offer(count) | SPECIAL


def not_there(part: Part, problem: str) -> DataError:
    """Return the error for a name that the part lacks, with the fields that it has."""
    others = listing(on_offer(part, None))
    return data_error(part.path, None, f'{problem} Besides the roles "image", "label" and "mask", it has {others}.')


def own_column(part: Part, name: str, count: int | None) -> FieldColumn:
    """Open one of a part's own fields, which must have ``count`` rows if that is given."""
    opened = part.fields.open(name)
    if opened is None:
        raise not_there(part, f"has no field {name!r}.")
    rows = opened[1].count
    if count not in (None, rows):
        problem = f"{name!r} has {rows:,} rows, but the other fields have {count:,}."
        raise data_error(part.path, None, f"{problem} The fields of that length are {listing(on_offer(part, count))}.")
    return opened


def with_counts(parts: list[Part], pieces: list[FieldColumn]) -> list[Part]:
    """Set the parts' counts from the first field that is opened. Every later field must agree."""
    return [replace(part, rows=column.count) for part, (_, column) in zip(parts, pieces, strict=True)]


def own_columns(parts: list[Part], name: str) -> tuple[list[Part], list[FieldColumn]]:
    """Return the parts with their counts, and the field ``name`` of each."""
    pieces = [own_column(part, name, part.count) for part in parts]
    return with_counts(parts, pieces), pieces


def _can_join(one: Field, other: Field) -> bool:
    if one.dtype is None or other.dtype is None:
        return (one.dtype, one.kind) == (other.dtype, other.kind)
    return one.dtype == other.dtype or (one.stacks and other.stacks and one.shape == other.shape)


def join(name: str, pieces: list[FieldColumn], parts: list[Part]) -> FieldColumn:
    """Join one field of all parts, end to end."""
    fields = [field for field, _ in pieces]
    for field, part in zip(fields, parts, strict=True):
        if not _can_join(field, fields[0]):
            raise data_error(part.path, name, f"holds {field}, but in {parts[0].path} it holds {fields[0]}.")
    column = joined([column for _, column in pieces])
    dtype: torch.dtype | None = fields[0].dtype
    if len({field.dtype for field in fields}) > 1:
        dtype = torch_dtype(column.dtype)
    return replace(fields[0], dtype=dtype, shape=common_shape(field.shape for field in fields)), column


def keys_of(parts: list[Part]) -> FieldColumn:
    """Return the samples' names, relative to the folder that holds all parts. A row with no name is "FILE:ROW"."""
    above = commonpath([os.path.dirname(part.path) for part in parts])
    columns: list[Column] = []
    for part in parts:
        count = part.count or 0
        is_a_file = os.path.isabs(part.path) or is_url(part.path)
        place = relpath(part.path, above) if is_a_file else ""
        if part.is_ours and part.fields.has(KEY):
            columns.append(own_column(part, KEY, count)[1])
        elif part.keys is None:
            columns.append(Names(count, str, f"{place}:".lstrip(":")))
        elif len(parts) > 1 and part.sample_paths:
            columns.append(part.keys().under(place))
        else:
            columns.append(part.keys())
    return SPECIAL[KEY], joined(columns)
