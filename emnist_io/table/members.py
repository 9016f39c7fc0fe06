"""Columns whose rows each have bytes of their own, and are called members: files in a folder, members of a tar."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ..base import timing
from ..base.errors import DataError, data_error
from ..codecs import CodecError, image, png
from ..storage.store import Store
from .column import Column


class Members(Protocol):
    def __len__(self) -> int: ...

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The members' bytes end to end, and the bounds between them."""

    def place(self, index: int) -> tuple[str, str | None]:
        """The file, and the place in it, for an error."""


class StoredMembers:
    """Members that are ranges of a store's files. ``name`` is their array's, for errors."""

    def __init__(self, store: Store, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, name: str = "") -> None:
        self.store, self.which, self.offsets, self.sizes, self._name = store, which, offsets, sizes, name

    def __len__(self) -> int:
        return len(self.offsets)

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = self.sizes[indices]
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        data = np.empty(bounds[-1], np.uint8)
        self.store.gather(self.which[indices], self.offsets[indices], sizes, data)
        return data, bounds

    def place(self, index: int) -> tuple[str, str | None]:
        return self.store.files[self.which[index]].path, f"{self._name}, row {index}"


class RowMembers:
    """Members that are the rows of another column: bytes, or arrays of bytes, which may be padded with zeros."""

    def __init__(self, rows: Column, path: str, name: str) -> None:
        self._rows, self._path, self._name = rows, path, name

    def __len__(self) -> int:
        return self._rows.count

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = [bytes(row).rstrip(b"\0") if self._rows.shape else bytes(row) for row in self._rows.take(indices)]
        return np.frombuffer(bytearray().join(found), np.uint8), np.cumsum([0, *map(len, found)])

    def place(self, index: int) -> tuple[str, str | None]:
        return self._path, f"{self._name}, row {index}"


class DecodedMembers(Column):
    """PNG, JPEG or .npy members, which must all have the shape and dtype of the first."""

    costly = True

    def __init__(self, members: Members, colours: bool = True) -> None:
        """Without ``colours``, a PNG gives the values that it stores; see ``image.decode``."""
        self._members, self.count, self._colours = members, len(members), colours
        data, _ = members.fetch(np.zeros(1, np.int64))
        first = self._decode(0, data)
        self.shape, self.dtype, self.kind = first.shape, first.dtype, image.encoding_of(data.data)
        self.method = f"{self.kind} decoded on the host"
        self._npy_header: np.ndarray | None = None  # where the values after it can be copied as they are
        if self.kind != "npy":
            self.encoding, self._picture = self.kind, image.picture_header(data.data)
        elif (header := image.npy_header(data.data)).dtype.isnative and not header.fortran_order:
            self._npy_header = data[: header.size].copy()

    def _error(self, index: int, problem: str) -> DataError:
        return data_error(*self._members.place(index), problem)

    def _decode(self, index: int, data: np.ndarray) -> np.ndarray:
        try:
            return image.decode(data.data, self._colours)
        except CodecError as error:
            raise self._error(index, f"the image {error}.") from None

    def _decode_alike(self, data: np.ndarray, bounds: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Decode in one call the members that are stored like the first. Returns which those were."""
        if self.kind == "png":
            return png.decode_many(data, bounds, out, palette=not self._colours and self._picture[2][1] == png.PALETTE)
        header = self._npy_header
        if header is None or (np.diff(bounds) != len(header) + self.row_bytes).any():
            return np.zeros(len(out), np.bool_)
        rows = data.reshape(len(out), -1)
        out.reshape(len(out), -1).view(np.uint8)[:] = rows[:, len(header) :]
        return np.asarray((rows[:, : len(header)] == header).all(axis=1))

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        data, bounds = self._members.fetch(indices)
        with timing.stage("decode"):
            for position in np.flatnonzero(~self._decode_alike(data, bounds, out)).tolist():
                sample = self._decode(indices[position], data[bounds[position] : bounds[position + 1]])
                if (sample.shape, sample.dtype) != (self.shape, self.dtype):
                    raise self._error(
                        indices[position],
                        f"the image is {sample.dtype} of shape {sample.shape}, but the first is {self.dtype} of "
                        f"shape {self.shape}. All images of a dataset must be alike.",
                    )
                out[position] = sample

    def encoded(self, indices: np.ndarray) -> list[np.ndarray]:
        data, bounds = self._members.fetch(indices)
        members = np.split(data, bounds[1:-1])
        for index, member in zip(indices.tolist(), members, strict=True):
            try:
                if image.encoding_of(member.data) == "jpeg":
                    image.check_jpeg_end(member.data)
                if image.picture_header(member.data) != self._picture:
                    self.take(np.array([index]))  # DALI would convert such a picture, so have our decoder refuse it.
            except CodecError as error:
                raise self._error(index, f"the image {error}.") from None
        return members


class ListedMembers(Column):
    """Members that are decoded one by one, into objects: text, JSON, or arrays of varying shape."""

    shape, dtype, method = (), np.dtype(object), "decoded one by one"

    def __init__(self, members: Members, decode: Callable[[memoryview], Any], object_bytes: int) -> None:
        """``decode`` must pickle, and raise ``CodecError`` for bytes that it cannot take."""
        self._members, self.count, self._decode, self.object_bytes = members, len(members), decode, object_bytes

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        data, bounds = self._members.fetch(indices)
        view, edges = data.data, bounds.tolist()
        with timing.stage("decode"):
            for position in range(len(indices)):
                try:
                    out[position] = self._decode(view[edges[position] : edges[position + 1]])
                except CodecError as error:
                    raise data_error(*self._members.place(indices[position]), f"it {error}.") from None

    def name_of(self, row: int) -> str:
        return ", ".join(filter(None, self._members.place(row)))
