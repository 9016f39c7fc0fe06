"""Pipelines made of other pipelines, end to end or side by side, and pipelines of tensors.

Each function returns None if no pipeline can give those samples. They are then loaded one at a time.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..base.tensors import as_array
from ..table.column import Chosen, Column, Wrapper
from ..table.field import ANYTHING, Field, torch_dtype
from ..table.in_memory import InMemory
from ..table.joined import joined
from ..table.table import FieldColumn, Table, typed
from ..transforms.engine.per_sample import with_custom_code_together
from ..transforms.engine.prefixed import Prefixed
from ..transforms.engine.stacking import rejoin
from ..transforms.engine.step import Batch, Fields, Line, Step, lines_of, run
from ..transforms.ops.images import Images
from .packing import Packing, names_in, renamed
from .pipeline import Pipeline

_PARTS = "parts"  # the name of the column of sample numbers that ``_ByPart`` reads
_NUMERIC_TYPE_CODES = "?bBhHiIlLqQefdFD"  # NumPy's, for the dtypes that torch has too


def _of_samples(table: Table, column: Column) -> Column:
    """Return one of a table's columns with a row for each of the table's samples."""
    if table.rows is None:
        return column
    return Chosen(column, table.rows)


class _SampleNumbers(Wrapper):
    """A column that stands for several parts' tables. It says where their bytes are, but reads only sample numbers."""

    def __init__(self, parts: Sequence[Pipeline]) -> None:
        super().__init__(joined([_of_samples(part.table, part.table.lead) for part in parts]))
        self.shape = ()
        self.dtype = np.dtype(np.int64)
        self.kernel_decodable = False
        self._row_bytes = max(part.row_bytes for part in parts)

    @property
    def row_bytes(self) -> int:
        return self._row_bytes

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = indices


def _values_of(part: Pipeline, batch: Batch, name: str, joined_field: Field) -> Any:
    """Return one field of a part's batch. If another part's may be anything, the values are what ``data[i]`` gives."""
    if joined_field.kind == ANYTHING:
        return part.packer.of_each_sample(batch, name)
    values = batch.values[name]
    return values.stacked() if isinstance(values, Images) else values


@dataclass(frozen=True, eq=False)
class _ByPart(Step):
    """Has each part of a ``ConcatDataset`` read and transform its own samples, for parts whose steps differ."""

    parts: tuple[Pipeline, ...]
    fields: Fields

    @property
    def names(self) -> tuple[str, ...]:
        return _PARTS, *self.fields

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return any(part.is_random for part in self.parts)

    @property
    def runs_custom_code(self) -> bool:  # type: ignore[override]
        return any(part.runs_custom_code for part in self.parts)

    @property
    def custom_parts(self) -> int:  # type: ignore[override]
        if not self.runs_custom_code:
            return 0
        return max(step.custom_parts for part in self.parts for step in part.steps)

    def output(self, fields: Fields) -> Fields:
        return self.fields

    def describe(self, name: str) -> list[Line]:
        return [
            line._replace(name=f"part {number}, {field}, {line.name}")
            for number, part in enumerate(self.parts)
            for field in part.table.columns
            for line in lines_of(part.steps, field)
        ]

    def __call__(self, batch: Batch) -> Batch:
        samples = batch.values.pop(_PARTS)
        starts = np.cumsum([0, *(part.table.count for part in self.parts)])
        part_of = np.searchsorted(starts, samples, "right") - 1
        groups = []
        for number in np.unique(part_of).tolist():
            part = self.parts[number]
            positions = np.flatnonzero(part_of == number)
            indices = samples[positions] - starts[number]
            group = replace(batch.select(positions, ()), table=part.table, indices=indices)
            group = run(part.stages()[:-1], group)  # all but the packing
            values = {
                name: _values_of(part, group, name_in_part, field)
                for name_in_part, (name, field) in zip(part.packer.names, self.fields.items(), strict=True)
            }
            groups.append((positions, replace(group, values=values)))
        return rejoin(batch, groups, list(self.fields))


def _numbered(packing: Packing) -> Packing:
    """Return the packing with numbers for names, so that two packings of one structure are equal."""
    return renamed(packing, {name: str(number) for number, name in enumerate(names_in(packing))})


def _dtypes_and_shapes(fields: Fields) -> dict[str, tuple[Any, ...]]:
    return {name: (field.dtype, field.shape) for name, field in fields.items()}


def _joined_table(tables: Sequence[Table]) -> Table:
    columns = {name: joined([table.columns[name] for table in tables]) for name in tables[0].columns}
    encoded = [table.encoded_images for table in tables if table.encoded_images]
    encoded_images = joined(encoded) if len(encoded) == len(tables) else None
    whole = Table(columns, tables[0].fields, rows=None, encoded_images=encoded_images)
    if all(table.rows is None for table in tables):
        return whole
    starts = np.cumsum([0, *(table.lead.count for table in tables[:-1])])
    rows = [table.rows_of(np.arange(table.count)) + start for table, start in zip(tables, starts, strict=True)]
    return whole.choose(np.concatenate(rows))


def _common_fields(parts: Sequence[Pipeline]) -> Fields | None:
    """Return fields that cover all the parts, under the first one's names. None if a dtype or a shape differs."""
    fields = {}
    for names in zip(*(part.packer.names for part in parts), strict=True):
        part_fields = [part.fields[name] for part, name in zip(parts, names, strict=True)]
        if any(field.kind == ANYTHING for field in part_fields):
            fields[names[0]] = part_fields[0].unknown()
        elif len({(field.dtype, field.shape) for field in part_fields}) == 1:
            fields[names[0]] = part_fields[0]
        else:
            return None
    return fields


def concatenated(parts: Sequence[Pipeline]) -> Pipeline | None:
    """Concatenate pipelines, as ``ConcatDataset`` does. They must be packed alike, with one dtype and shape."""
    first = parts[0]
    if any(_numbered(part.packing) != _numbered(first.packing) for part in parts):
        return None
    recipes = [(part.packing, part.steps, _dtypes_and_shapes(part.table.fields)) for part in parts]
    if recipes.count(recipes[0]) == len(recipes):
        return Pipeline(_joined_table([part.table for part in parts]), first.steps, first.packing)
    fields = _common_fields(parts)
    if fields is None:
        return None
    table = Table.of({_PARTS: typed(_SampleNumbers(parts))})
    return Pipeline(table, (_ByPart(tuple(parts), fields),), first.packing)


def in_part(prefix: str, step: Step) -> Prefixed:
    """Return a step that runs ``step`` on the part of a ``StackDataset`` whose field names begin with ``prefix``."""
    if isinstance(step, Prefixed) and step.has_columns:  # The part is a StackDataset itself.
        prefix += step.prefix
        step = step.step
    rng_stream = zlib.crc32(prefix.rstrip("/").encode()) << 31
    return Prefixed(prefix, step, rng_stream, has_columns=True)


def stacked_pipelines(parts: dict[str, Pipeline], as_dict: bool) -> Pipeline | None:
    """Stack pipelines, as ``StackDataset`` does. A sample holds one of each: in a tuple, or a dict with these keys."""
    if len({part.table.count for part in parts.values()}) > 1:
        return None
    columns: dict[str, FieldColumn] = {}
    steps: list[Step] = []
    packings = {}
    for number, (key, part) in enumerate(parts.items()):
        prefix = f"{number}/"
        for name, column in part.table.columns.items():
            columns[prefix + name] = part.table.fields[name], _of_samples(part.table, column)
        steps.extend(in_part(prefix, step) for step in part.steps)
        packings[key] = renamed(part.packing, {name: prefix + name for name in part.packer.names})
    packing = packings if as_dict else tuple(packings.values())
    return Pipeline(Table.of(columns), tuple(with_custom_code_together(steps)), packing)


def _host_array(values: Any) -> np.ndarray | None:
    """Return a plain array or CPU tensor as an array that shares its memory, and None for anything else."""
    if type(values) in (np.ndarray, np.memmap):
        return np.asarray(values)
    if type(values) is not torch.Tensor or not values.is_cpu or values.requires_grad:
        return None
    if values.dtype == torch.bfloat16 and values.layout == torch.strided:
        values = values.view(torch.int16)  # NumPy has no bfloat16.
    return as_array(values)


def from_array(values: Any) -> Pipeline | None:
    """Return a pipeline of the rows of a numeric array or of a plain CPU tensor, which is not copied."""
    rows = _host_array(values)
    if rows is None or not rows.ndim or rows.dtype.char not in _NUMERIC_TYPE_CODES or not rows.dtype.isnative:
        return None
    dtype = values.dtype if isinstance(values, torch.Tensor) else torch_dtype(rows.dtype)
    field = Field("", dtype, rows.shape[1:])
    return Pipeline(Table.of({"rows": (field, InMemory(rows))}), (), "rows")
