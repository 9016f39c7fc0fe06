"""A table as JSON: a record on each line, a list of records, or one object that maps names to labels."""

import functools
import json
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...base import limits
from ...base.errors import data_error
from ...table.column import InMemory, objects
from ...table.field import Field
from ...table.table import FieldColumn, typed
from .. import unsupported
from ..csv import lines
from ..csv.header import first_lines
from ..csv.lines import OTHER_ENCODING, TextFile
from ..member_fields import as_numbers
from .cells import TextTable

_ROWS_AT_ONCE = 1 << 12


class _Column(NamedTuple):
    """One key's values. Only the records that have the key take memory."""

    rows: "array[int]"
    values: list[Any]


class Records(TextTable):
    """Where a record lacks a key, its value is None."""

    def __init__(self, file: TextFile) -> None:
        limits.require(file.path, None, "the table's size in bytes", file.file.size, limits.IMAGE_BYTES)
        self.path, self._file = file.path, file
        top = [line.strip() for _, line in first_lines(file)[:2]]
        self._by_line = file.path.endswith(".jsonl") or (len(top) == 2 and top[0][0] + top[0][-1] == "{}")

    def _parse(self, text: bytes, line: int) -> Any:
        try:
            return json.loads(text)
        except UnicodeError:
            raise data_error(self.path, f"line {line}", f"is not UTF-8 text. {OTHER_ENCODING}") from None
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            raise data_error(self.path, f"line {line}", f"is not valid JSON ({error}).") from None

    def _records(self) -> Iterator[tuple[int, Any]]:
        """Each with its line, or with its number in a file that is one document."""
        if self._by_line:
            every = (line for block in lines.blocks(self._file) for line in block[:-1].split(b"\n"))
            yield from ((number, self._parse(line, number)) for number, line in enumerate(every, 1) if line.strip())
            return
        whole = self._parse(b"".join(lines.blocks(self._file)), 1)
        if isinstance(whole, dict) and isinstance(whole.get("images"), list) and "annotations" in whole:
            raise unsupported.coco_error(self.path)
        if isinstance(whole, dict):
            whole = ({"file_name": key, **(x if isinstance(x, dict) else {"label": x})} for key, x in whole.items())
        yield from enumerate(whole)

    @functools.cached_property
    def _contents(self) -> tuple[dict[str, _Column], "array[int]"]:
        """The columns, and each record's line."""
        columns: dict[str, _Column] = {}
        numbers = array("q")
        for row, (number, record) in enumerate(self._records()):
            if not isinstance(record, dict):
                record = {"label": record}
            for name, value in record.items():
                if name not in columns:
                    limits.require(self.path, f"record {row + 1}", "the number of keys", len(columns) + 1, limits.KEYS)
                    columns[name] = _Column(array("q"), [])
                columns[name].rows.append(row)
                columns[name].values.append(value)
            numbers.append(number)
        return columns, numbers

    def __len__(self) -> int:
        return len(self._contents[1])

    def offered(self) -> list[str]:
        return list(self._contents[0])

    def has(self, name: str) -> bool:
        return name in self._contents[0]

    def place(self, row: int) -> tuple[str, str]:
        return self.path, f"{'line' if self._by_line else 'record'} {self._contents[1][row]}"

    def _values(self, name: str, rows: np.ndarray | None) -> list[Any]:
        column = self._contents[0][name]
        if len(column.values) == len(self):
            return column.values if rows is None else list(map(column.values.__getitem__, rows.tolist()))
        by_row = dict(zip(column.rows, column.values, strict=True))
        return list(map(by_row.get, range(len(self)) if rows is None else rows.tolist()))

    def cells(self, name: str, rows: np.ndarray | None = None) -> list[str]:
        return [str(value) if isinstance(value, str | int | float) else "" for value in self._values(name, rows)]

    def open(self, name: str, rows: np.ndarray | None = None) -> FieldColumn | None:
        if not self.has(name):
            return None
        column = InMemory(objects(values := self._values(name, rows)))
        if (numbers := as_numbers(column)) is not None:
            return typed(InMemory(numbers))
        return Field("", None, kind="text" if all(isinstance(value, str) for value in values) else "json"), column

    def describe(self, count: int | None) -> dict[str, Field]:
        first = np.arange(min(len(self), _ROWS_AT_ONCE))
        return {name: opened[0] for name in self.offered() if (opened := self.open(name, first))}
