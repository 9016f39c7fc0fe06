"""Named columns of one length."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ..storage.sample_cache import SampleCache
from .cached_images import ImageCaches
from .column import Column
from .field import IMAGE, INDEX, KEY, SIZE, Field, torch_dtype
from .in_memory import Blank, RowNumbers

FieldColumn = tuple[Field, Column]  # a column, with the field that describes its values


# The fields that every dataset has.
SPECIAL = {
    INDEX: Field(INDEX, torch.int64),
    KEY: Field(KEY, None, kind="text"),
    SIZE: Field(SIZE, torch.int64, (2,)),
}


def numbered(count: int) -> dict[str, FieldColumn]:
    """Return the index and size columns, which every dataset has and which need no file."""
    return {INDEX: (SPECIAL[INDEX], RowNumbers(count)), SIZE: (SPECIAL[SIZE], Blank(count, (2,)))}


def typed(column: Column, kind: str = "array") -> FieldColumn:
    """Pair a column of numbers with a field of its dtype and shape. ``Table.of`` names the field."""
    return Field("", torch_dtype(column.dtype), column.shape, kind), column


@dataclass(frozen=True)
class Table:
    """Named columns of one length, each with the field that describes its values. A table never changes."""

    columns: dict[str, Column]
    fields: dict[str, Field]
    rows: np.ndarray | None = None  # the columns' rows that are this table's samples, in order; None for all
    encoded_images: Column | None = None  # the images as `EncodedImage`s, if they are encoded and have 8 bits
    image_caches: ImageCaches | None = None  # None if the images are not to be cached
    digest: str = ""  # see ``with_digest``

    @classmethod
    def of(cls, columns: dict[str, FieldColumn]) -> "Table":
        """Make a table from fields and their columns. Each field is named after its key."""
        fields = {name: replace(field, name=name) for name, (field, _) in columns.items()}
        return cls({name: column for name, (_, column) in columns.items()}, fields)

    @property
    def lead(self) -> Column:
        """The column that stands for the table in saved states and in the block shuffle: the images, if any."""
        return self.columns[min(self.columns, key=lambda name: (name != IMAGE, name == INDEX))]

    @property
    def count(self) -> int:
        if self.rows is not None:
            return len(self.rows)
        return next(iter(self.columns.values())).count

    def rows_of(self, samples: np.ndarray) -> np.ndarray:
        """Map sample indices to rows of the columns."""
        return samples if self.rows is None else self.rows[samples]

    def choose(self, samples: np.ndarray) -> "Table":
        """Return a table of only these samples, as ``Subset`` would give them."""
        return replace(self, rows=self.rows_of(samples))

    def with_column(self, name: str, column: Column) -> "Table":
        return replace(self, columns=self.columns | {name: column})

    def uncached(self) -> "Table":
        return replace(self, columns={name: column.uncached for name, column in self.columns.items()})

    def caches(self) -> list[SampleCache]:
        """Return the caches that the columns read through, each of them once."""
        return list(dict.fromkeys(cache for column in self.columns.values() for cache in column.caches()))

    def only(self, names: list[str]) -> "Table":
        """Return a table of only these columns."""
        columns = {name: self.columns[name] for name in names}
        fields = {name: self.fields[name] for name in names}
        encoded_images = self.encoded_images if IMAGE in names else None
        return Table(columns, fields, self.rows, encoded_images)

    def name_of(self, name: str, sample: int) -> str:
        """Describe where a sample's value of one field is stored, for an error message."""
        column = self.columns.get(name, self.lead)
        row = int(self.rows_of(np.array([sample]))[0])
        return column.name_of(row)
