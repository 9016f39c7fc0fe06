"""h5py's objects for a file that is only read. They remember their answers, each of which costs h5py tens of
microseconds. That is most of the time that it takes to open thousands of small files."""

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
        self._own, self._values = h5py.AttributeManager(item), dict[str, Any]()
        self._is_empty = not len(self._own)

    def __contains__(self, name: object) -> bool:
        return name in self._values or (not self._is_empty and name in self._own)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        if name not in self._values:
            self._values[name] = self._own[name]
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)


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
    mode, name = "r", "/"

    def __init__(self, known: File, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.known, self._items = known, dict[str, Any]()

    @property
    def file(self) -> "ReadFile":
        return self

    @cached_property
    def attrs(self) -> _Attributes:
        return _Attributes(h5py.Group(h5py.h5g.open(self.id, b"/")))

    def __getitem__(self, name: Any) -> Any:
        if not isinstance(name, str):
            return super().__getitem__(name)
        if not (key := name.removeprefix("/")) and name:
            return self
        if (item := self._items.get(key)) is None:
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
    """The file that an object lies in. It is not the one that was opened, if an external link led there."""
    return file.known if isinstance(file := item.file, ReadFile) else file_at(file.filename)
