"""Caching versions of h5py's objects, for a file that is only read.

Each answer costs h5py tens of microseconds, which is most of the time that it takes to open thousands of small files.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import h5py

from ...storage.files import File
from ...storage.lookup import file_at

_MOST_ITEMS = 64  # that are kept open


class _Attributes(Mapping[str, Any]):
    """An object's attributes, each of which is read from the file once at most."""

    def __init__(self, item: h5py.HLObject) -> None:
        self._manager = h5py.AttributeManager(item)
        self._values: dict[str, Any] = {}
        self._is_empty = not len(self._manager)

    def __contains__(self, name: object) -> bool:
        return name in self._values or (not self._is_empty and name in self._manager)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        if name not in self._values:
            self._values[name] = self._manager[name]
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._manager)

    def __len__(self) -> int:
        return len(self._manager)


class _Array(h5py.Dataset):
    """A dataset that remembers its properties. It lies in the ``ReadFile`` that gave it, not in a linked file."""

    file: Any = None  # in the place of h5py's property
    attrs = cached_property(_Attributes)
    name = cached_property(h5py.Dataset.name.fget)
    dtype = cached_property(h5py.Dataset.dtype.fget)
    chunks = cached_property(h5py.Dataset.chunks.fget)

    @cached_property
    def parent(self) -> h5py.Group:
        return self.file[self.name.rpartition("/")[0] or "/"]


class ReadFile(h5py.File):
    """An HDF5 file that is open for reading, and remembers its attributes and the first objects asked for.

    ``known`` is the file as it was just before it was opened. Whoever opens it checks that it has no writer.
    """

    filename = cached_property(h5py.File.filename.fget)
    mode = "r"
    name = "/"

    def __init__(self, known: File, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.known = known
        self._items: dict[str, Any] = {}

    @property
    def file(self) -> "ReadFile":
        return self

    @cached_property
    def attrs(self) -> _Attributes:
        return _Attributes(h5py.Group(h5py.h5g.open(self.id, b"/")))

    def __getitem__(self, name: Any) -> Any:
        if not isinstance(name, str):
            return super().__getitem__(name)
        if name == "/":
            return self
        key = name.removeprefix("/")
        item = self._items.get(key)
        if item is None:
            item = super().__getitem__(name)
            if isinstance(item, h5py.Dataset) and item.id.fileno == self.id.fileno:
                item = _Array(item.id, readonly=True)
                item.file = self
            if len(self._items) < _MOST_ITEMS:
                self._items[key] = item
        return item

    def close(self) -> None:
        self._items.clear()
        super().close()


def file_of(item: h5py.HLObject) -> File:
    """Return the file that an object is in. It is not the one that was opened, if an external link led there."""
    file = item.file
    if isinstance(file, ReadFile):
        return file.known
    return file_at(file.filename)
