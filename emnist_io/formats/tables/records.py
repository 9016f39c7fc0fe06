"""A table as JSON: a record on each line, a list of records, or one object that maps names to labels."""

import functools
import json
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...base import limits
from ...base.errors import data_error
from ...storage.files import File
from ...table.column import InMemory, objects
from ...table.field import Field
from ...table.table import Typed, typed
from .. import unread
from ..csv import lines
from ..member_fields import as_numbers
from .cells import TextTable
from .header import top_of

_ROWS_AT_ONCE = 1 << 12


class Records(TextTable):
    """Where a record lacks a key, its value is None."""

    def __init__(self, file: File) -> None:
        limits.require(file.path, None, "the table's size in bytes", file.size, limits.IMAGE_BYTES)
        self.path, self._file = file.path, file
        top = [line.strip() for _, line in top_of(file)[:2]]
        self._by_line = file.path.endswith(".jsonl") or (len(top) == 2 and top[0][0] + top[0][-1] == "{}")

    def _parse(self, text: bytes, line: int) -> Any:
        try:
            return json.loads(text)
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
            raise unread.coco_error(self.path)
        if isinstance(whole, dict):
            whole = ({"file_name": key, **(x if isinstance(x, dict) else {"label": x})} for key, x in whole.items())
        yield from enumerate(whole)

    @functools.cached_property
    def _contents(self) -> tuple[dict[str, list[Any]], "array[int]"]:
        columns: dict[str, list[Any]] = {}
        numbers = array("q")
        for number, record in self._records():
            for name, value in record.items() if isinstance(record, dict) else [("label", record)]:
                column = columns.get(name) or columns.setdefault(name, [])
                if len(column) < len(numbers):
                    column += [None] * (len(numbers) - len(column))
                column.append(value)
            numbers.append(number)
        return {name: column + [None] * (len(numbers) - len(column)) for name, column in columns.items()}, numbers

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
        return column if rows is None else list(map(column.__getitem__, rows.tolist()))

    def cells(self, name: str, rows: np.ndarray | None = None) -> list[str]:
        return [str(value) if isinstance(value, str | int | float) else "" for value in self._values(name, rows)]

    def open(self, name: str, rows: np.ndarray | None = None) -> Typed | None:
        if not self.has(name):
            return None
        column = InMemory(objects(values := self._values(name, rows)))
        if (numbers := as_numbers(column)) is not None:
            return typed(InMemory(numbers))
        return Field("", None, kind="text" if all(isinstance(value, str) for value in values) else "json"), column

    def describe(self, count: int | None) -> dict[str, Field]:
        first = np.arange(min(len(self), _ROWS_AT_ONCE))
        return {name: opened[0] for name in self.offered() if (opened := self.open(name, first))}
