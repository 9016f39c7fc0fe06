"""Named columns of one length."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from .column import Column
from .field import Field, torch_dtype


@dataclass(frozen=True)
class Table:
    """Named columns of one length, each with the field that describes its values. A table never changes."""

    columns: dict[str, Column]
    fields: dict[str, Field]
    rows: np.ndarray | None = None  # the columns' rows that are this table's samples, in order; None for all

    @classmethod
    def of(cls, columns: Mapping[str, Column]) -> "Table":
        fields = {name: Field(name, torch_dtype(each.dtype), each.shape) for name, each in columns.items()}
        return cls(dict(columns), fields)

    @property
    def count(self) -> int:
        return next(iter(self.columns.values())).count if self.rows is None else len(self.rows)

    def rows_of(self, samples: np.ndarray) -> np.ndarray:
        return samples if self.rows is None else self.rows[samples]

    def choose(self, samples: np.ndarray) -> "Table":
        return replace(self, rows=self.rows_of(samples))
