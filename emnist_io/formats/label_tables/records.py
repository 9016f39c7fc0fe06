"""A table as JSON: a record on each line, a list of records, or one object that maps names to labels."""

import json
from typing import Any

from ...base import limits
from ...base.errors import data_error
from ...storage.files import File
from ...table.column import InMemory, objects
from ...table.field import Field
from ...table.table import Typed, typed
from ..csv import lines
from ..member_fields import as_numbers


def _parsed(file: File) -> tuple[list[Any], list[str]]:
    """The records, and where each is."""
    limits.require(file.path, None, "the table's size in bytes", file.size, limits.IMAGE_BYTES)
    text, records, places = b"".join(lines.blocks(file)), list[Any](), list[str]()
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):
        for number, line in enumerate(text.split(b"\n"), 1):
            try:
                records += [json.loads(line)] if line.strip() else []
            except (ValueError, RecursionError) as error:
                raise data_error(file.path, f"line {number}", f"is not valid JSON ({error}).") from None
            places += [f"line {number}"] * (len(records) - len(places))
        return records, places
    if isinstance(whole, dict) and not file.path.endswith(".jsonl"):
        records = [{"file_name": name, **(x if isinstance(x, dict) else {"label": x})} for name, x in whole.items()]
    else:
        records = whole if isinstance(whole, list) else [whole]
    return records, [f"record {number}" for number in range(len(records))]


def _pairs(file: File) -> tuple[list[Any], list[str]]:
    numbered = enumerate(b"".join(lines.blocks(file)).decode(errors="backslashreplace").split("\n"), 1)
    found = {number: line.strip().partition(" ") for number, line in numbered if line.strip()}
    return [{"file_name": x[0], "label": x[2].strip()} for x in found.values()], [f"line {number}" for number in found]


class Records:
    """JSON records as a table, with the methods of ``NamedColumns`` that ``LabelTable`` uses.

    Where a record lacks a key, its value is None.
    """

    def __init__(self, file: File, as_pairs: bool = False) -> None:
        """``as_pairs`` reads lines that have a sample's name and then its label, which may have spaces in it."""
        self._path, (records, self._places) = file.path, _pairs(file) if as_pairs else _parsed(file)
        self._records = [each if isinstance(each, dict) else {"label": each} for each in records]
        self._names = list(dict.fromkeys(name for record in self._records for name in record))

    def offered(self) -> list[str]:
        return self._names

    def place(self, row: int) -> tuple[str, str]:
        return self._path, self._places[row]

    def _values(self, name: str, rows: list[int] | None) -> list[Any]:
        return [
            record.get(name) for record in (self._records if rows is None else map(self._records.__getitem__, rows))
        ]

    def cells(self, name: str, rows: list[int] | None = None) -> list[str]:
        return [str(value) if isinstance(value, str | int | float) else "" for value in self._values(name, rows)]

    def open(self, name: str, rows: list[int] | None = None) -> Typed:
        column = InMemory(objects(values := self._values(name, rows)))
        if (numbers := as_numbers(column)) is not None:
            return typed(InMemory(numbers))
        return Field("", None, kind="text" if all(isinstance(value, str) for value in values) else "json"), column

    as_labels = open
