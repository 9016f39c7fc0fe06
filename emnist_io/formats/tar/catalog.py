"""The catalog of the members of shards, which opens them as columns."""

from abc import abstractmethod

import numpy as np

from ...codecs import image
from ...codecs.suffixes import image_suffixes
from ...storage.checked import RowSums
from ...storage.checksum import crc32
from ...storage.gzip_ranges import SPAN_BYTES, GzipStore
from ...storage.store import Store
from ...table.column import EXAMPLES, Column, InRuns, spread
from ...table.file_rows import FileRows
from ...table.in_memory import InMemory, Names
from ...table.members import Members, StoredMembers
from ...table.table import FieldColumn, typed
from ..member_fields import NUMBER_SUFFIXES, MemberFields, arrays_in, extension, numbers_in
from .headers import members
from .index import shared_npy_header


class Picked(StoredMembers):
    """One member of the shards for each sample, which together make a field."""

    def __init__(
        self,
        store: Store,
        which: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        values: np.ndarray,
        sums: np.ndarray | None = None,
    ) -> None:
        super().__init__(store, which, offsets, sizes)
        self.sums = None if sums is None else RowSums(sums)
        self.values = values  # each member's "value" in the `Index`. They are dropped once the column is made.

    def place(self, index: int) -> tuple[str, str | None]:
        """Return the shard and the member's name, for an error. Names are not kept, so this walks the shard again."""
        file = self.store.files[self.which[index]]
        name = next(name for name, offset, _, _ in members(file) if offset == self.offsets[index])
        return file.path, f"member {name.decode(errors='replace')}"


def _by_span(column: Column, picked: Picked) -> Column:
    """Wrap a column of gzipped shards, so that it reports which samples share a span of the stream."""
    changes = (np.diff(picked.which) != 0) | (np.diff(picked.offsets // SPAN_BYTES) != 0)
    return InRuns(column, np.concatenate([[0], np.flatnonzero(changes) + 1]), SPAN_BYTES, "gzip inflated in memory")


class Catalog(MemberFields):
    """The members of several shards, from which each field's are picked."""

    count: int  # of samples

    def __init__(self, store: Store) -> None:
        self.store = store

    @abstractmethod
    def pick(self, suffixes: list[str], what: str, remedy: str = "") -> Picked:
        """Pick each sample's one member with one of these suffixes. ``what`` names such a member in an error."""

    @abstractmethod
    def all_suffixes(self) -> list[str]: ...

    @abstractmethod
    def keys(self) -> Names: ...

    @property
    def suffixes_of_images(self) -> list[str]:
        return [suffix for suffix in self.all_suffixes() if extension(suffix) in image_suffixes()]

    @property
    def number_suffixes(self) -> list[str]:
        return [suffix for suffix in self.all_suffixes() if extension(suffix) in NUMBER_SUFFIXES]

    def numbers(self, picked: Picked) -> np.ndarray:
        """Return the numbers that were parsed in the scan of the shards. If one failed, parsing again raises."""
        if np.isnan(picked.values).any():
            return numbers_in(picked)
        return picked.values.astype(np.int64)

    def column(self, members: Members, suffix: str, colors: bool = False) -> FieldColumn:
        assert isinstance(members, Picked)
        if extension(suffix) in NUMBER_SUFFIXES and not np.isnan(members.values).any():
            return typed(InMemory(self.numbers(members)))
        if extension(suffix) in image_suffixes():
            field, column = self._arrays(members, colors)
        else:
            field, column = super().column(members, suffix)
        members.values = np.empty(0)
        if isinstance(self.store, GzipStore):
            column = _by_span(column, members)
        return field, column

    def _arrays(self, picked: Picked, colors: bool) -> FieldColumn:
        rows = self._npy_rows(picked)
        if rows is not None:
            return typed(rows)
        return arrays_in(picked, unlike(picked.values), colors)

    def _npy_rows(self, picked: Picked) -> FileRows | None:
        """Return a column that copies values straight from the shards, if all members are .npy with one header."""
        if not (picked.values == picked.values[0]).all():
            return None
        if picked.sums:  # With a checksum of its own, the whole member costs less than the block that it lies in.
            start = picked.fetch(np.zeros(1, np.int64))[0][:1024].tobytes()
        else:
            start = self.store.read(picked.which[0], picked.offsets[0], min(picked.sizes[0], 1024)).tobytes()
        header_bytes = shared_npy_header(start, picked.sizes[0])
        if not header_bytes:
            return None
        header = image.npy_header(header_bytes)
        shape = (len(picked), *header.shape)
        sums = None
        if picked.sums:
            sums = RowSums(picked.sums.values, crc32(header_bytes))
        offsets = picked.offsets + len(header_bytes)
        return FileRows(self.store, picked.which, offsets, 1, shape, header.dtype, sums=sums)


def unlike(forms: np.ndarray) -> np.ndarray:
    """Return the rows of some members whose headers differ, given the ``index.form`` of each.

    If any form is unknown, rows from all over are added.
    """
    if (forms != forms[0]).any():
        _, first_rows = np.unique(forms, return_index=True)
        rows = np.sort(first_rows)[:EXAMPLES]
    else:
        rows = np.array([0])
    if np.isnan(forms).any():
        return np.union1d(rows, spread(len(forms)))
    return rows
