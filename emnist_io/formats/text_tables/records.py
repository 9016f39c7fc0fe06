"""A table as JSON: a record on each line, a list of records, or one object that maps names to labels."""

import functools
import json
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...base import limits
from ...base.errors import data_error
from ...table.column import objects
from ...table.field import Field
from ...table.in_memory import InMemory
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


def _as_record(file_name: str, value: Any) -> dict[str, Any]:
    """Return the record for one entry of an object that maps file names to labels or to records."""
    if isinstance(value, dict):
        return {"file_name": file_name, **value}
    return {"file_name": file_name, "label": value}


class Records(TextTable):
    """A table of JSON records, with a column for each key. Where a record lacks a key, its value is None."""

    def __init__(self, file: TextFile) -> None:
        limits.require(file.path, None, "the table's size in bytes", file.file.size, limits.IMAGE_BYTES)
        self.path = file.path
        self._file = file
        top = [line.strip() for _, line in first_lines(file)[:2]]
        starts_with_a_record = len(top) == 2 and top[0].startswith("{") and top[0].endswith("}")
        self._by_line = file.path.endswith(".jsonl") or starts_with_a_record

    def _parse(self, text: bytes, line: int) -> Any:
        try:
            return json.loads(text)
        except UnicodeError:
            raise data_error(self.path, f"line {line}", f"is not UTF-8 text. {OTHER_ENCODING}") from None
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            raise data_error(self.path, f"line {line}", f"is not valid JSON ({error}).") from None

    def _records(self) -> Iterator[tuple[int, Any]]:
        """Yield each record with its line number, or with its index in a file that is one document."""
        if self._by_line:
            all_lines = (line for block in lines.blocks(self._file) for line in block[:-1].split(b"\n"))
            for number, line in enumerate(all_lines, 1):
                if line.strip():
                    yield number, self._parse(line, number)
            return
        document = self._parse(b"".join(lines.blocks(self._file)), 1)
        if not isinstance(document, dict):
            yield from enumerate(document)
            return
        if isinstance(document.get("images"), list) and "annotations" in document:
            raise unsupported.coco_error(self.path)
        for number, (file_name, value) in enumerate(document.items()):
            yield number, _as_record(file_name, value)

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
        unit = "line" if self._by_line else "record"
        return self.path, f"{unit} {self._contents[1][row]}"

    def _values(self, name: str, rows: np.ndarray | None) -> list[Any]:
        column = self._contents[0][name]
        if len(column.values) == len(self):
            if rows is None:
                return column.values
            return list(map(column.values.__getitem__, rows.tolist()))
        by_row = dict(zip(column.rows, column.values, strict=True))
        wanted = range(len(self)) if rows is None else rows.tolist()
        return list(map(by_row.get, wanted))

    def cells(self, name: str, rows: np.ndarray | None = None) -> list[str]:
        return [str(value) if isinstance(value, str | int | float) else "" for value in self._values(name, rows)]

    def open(self, name: str, rows: np.ndarray | None = None) -> FieldColumn | None:
        if not self.has(name):
            return None
        values = self._values(name, rows)
        column = InMemory(objects(values))
        numbers = as_numbers(column)
        if numbers is not None:
            return typed(InMemory(numbers))
        if all(isinstance(value, str) for value in values):
            return Field("", None, kind="text"), column
        return Field("", None, kind="json"), column

    def describe(self, count: int | None) -> dict[str, Field]:
        first_rows = np.arange(min(len(self), _ROWS_AT_ONCE))
        fields = {}
        for name in self.offered():
            if opened := self.open(name, first_rows):
                fields[name] = opened[0]
        return fields
