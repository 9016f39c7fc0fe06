"""Columns that decode each row from a byte string, called a member: a file in a folder, or a member of a tar."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ..base import timing
from ..base.errors import DataError, Undecodable, data_error
from ..codecs import CodecError, image, image_decoder, png
from ..storage.buffers import FRESH, Buffers
from ..storage.checked import RowSums
from ..storage.sample_cache import NO_STAMPS
from ..storage.store import Ranges, Store
from .column import Column, LazyRow, with_odd_rows
from .file_rows import spacing

_MOST_GROWTH = 4  # An image of up to this many times the expected size is decoded with its whole batch.


class Members(Protocol):
    """Numbered byte strings, one for each row, which are fetched many at a time and decoded by a column."""

    def __len__(self) -> int: ...

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the members' bytes end to end, and the bounds between them."""

    def place(self, index: int) -> tuple[str, str | None]:
        """Return a member's file and its place in that file, for an error message."""

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        """Return the byte ranges to prefetch, like ``Column.locate``."""

    @property
    def stored_bytes(self) -> int:
        """The mean memory that a prefetched member takes, like ``Column.stored_bytes``."""


class OfMembers(Column):
    """Base class of the columns that decode a member for each row."""

    members: Members

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return self.members.locate(indices)

    def stamps(self, indices: np.ndarray) -> np.ndarray:
        if hasattr(self.members, "stamps"):  # Each member is a file.
            return np.asarray(self.members.stamps(indices))
        for store, which, *_ in self.members.locate(indices):  # An archive that has changed is an error.
            if store.is_remote:
                continue
            for number in np.flatnonzero(np.bincount(which)).tolist():
                store.files[number].check()
        return NO_STAMPS

    @property
    def stored_bytes(self) -> int:
        return self.members.stored_bytes

    def name_of(self, row: int) -> str:
        return ", ".join(filter(None, self.members.place(row)))


class StoredMembers:
    """Members that are byte ranges of a store's files. ``name`` is that of their array, for error messages."""

    sums: RowSums | None = None

    def __init__(self, store: Store, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, name: str = "") -> None:
        self.store = store
        self.which = which
        self.offsets = offsets
        self.sizes = sizes
        self._name = name

    def __len__(self) -> int:
        return len(self.offsets)

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = self.sizes[indices]
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        data = np.empty(bounds[-1], np.uint8)
        which = self.which[indices]
        offsets = self.offsets[indices]
        if self.sums is None or not self.sums.gather(indices, Ranges(self.store, which, offsets, sizes), data, None):
            self.store.gather(which, offsets, sizes, data)
        return data, bounds

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        store = self.store.unchecked if self.sums else self.store
        return store.locate(self.which[indices], self.offsets[indices], self.sizes[indices])

    @property
    def stored_bytes(self) -> int:
        return spacing(self.which, self.offsets, self.sizes)

    def place(self, index: int) -> tuple[str, str | None]:
        return self.store.files[self.which[index]].path, f"{self._name}, row {index}"


def _unpadded(data: bytes) -> bytes:
    """Drop the zeros that pad a row. BMP, TIFF and WebP may end in zeros of their own, and their decoders skip more."""
    if data.startswith((b"BM", b"II", b"MM", b"RIFF")):
        return data
    return data.rstrip(b"\0")


class RowMembers:
    """Members that are the rows of another column: bytes, or arrays of bytes, which may be padded with zeros."""

    def __init__(self, rows: Column, path: str, name: str) -> None:
        self._rows = rows
        self._path = path
        self._name = name

    def __len__(self) -> int:
        return self._rows.count

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._rows.shape:
            members = [_unpadded(bytes(row)) for row in self._rows.take(indices)]
        else:
            members = [bytes(row) for row in self._rows.take(indices)]
        return np.frombuffer(bytearray().join(members), np.uint8), np.cumsum([0, *map(len, members)])

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return self._rows.locate(indices)

    @property
    def stored_bytes(self) -> int:
        return self._rows.stored_bytes

    def place(self, index: int) -> tuple[str, str | None]:
        return self._path, f"{self._name}, row {index}"


Decode = Callable[[memoryview], Any]  # must pickle, and raise ``CodecError`` for bytes that it cannot take


def fault(members: Members, index: int, error: CodecError, subject: str = "the image") -> DataError:
    """Return the error to raise for a member that cannot be decoded. It names the member's file."""
    kind = DataError if isinstance(error, image_decoder.LossyConversion) else Undecodable
    return data_error(*members.place(index), f"{subject} {error}.", kind)


class DecodedMembers(OfMembers):
    """A column of encoded images or .npy members that are expected to have one shape and dtype.

    ``example`` is a valid member, or at least its header. ``as_stored`` says that ``decode`` leaves the values of a
    plain PNG unchanged, so that ``png.decode_many`` may stand in for it. ``kind`` is the example's encoding, if its
    header has been read.
    """

    costly = True

    def __init__(
        self,
        members: Members,
        decode: Decode,
        example: np.ndarray,
        shape: tuple[int, ...],
        dtype: np.dtype,
        as_stored: bool,
        kind: str = "",
    ) -> None:
        self.members = members
        self._decode_one = decode
        self.count = len(members)
        self.shape = shape
        self.dtype = dtype
        self.kind = kind or image.encoding_of(example.data)
        self.method = f"{self.kind} decoded on the host"
        self.may_vary = self.kind != "npy"
        self._npy_header: np.ndarray | None = None  # where the values after it can be copied as they are
        self._are_plain_pngs = as_stored and self.kind == "png"
        # A palette image has one value for each pixel only if its palette is not applied.
        self._has_palette = self._are_plain_pngs and example[25] == png.PALETTE and len(shape) == 2
        if self.kind == "npy":
            header = image.npy_header(example.data)
            if header.dtype.isnative and not header.fortran_order:
                self._npy_header = example[: header.size].copy()

    def _decode(self, index: int, data: np.ndarray) -> np.ndarray:
        try:
            return np.asarray(self._decode_one(data.data))
        except CodecError as error:
            raise fault(self.members, index, error) from None

    def _decode_alike(self, data: np.ndarray, bounds: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Decode in one call the members that are stored like the example, and return a mask of those."""
        if self._are_plain_pngs:
            return png.decode_many(data, bounds, out, self._has_palette)
        header = self._npy_header
        if header is None or (np.diff(bounds) != len(header) + self.row_bytes).any():
            return np.zeros(len(out), np.bool_)
        rows = data.reshape(len(out), -1)
        out.reshape(len(out), -1).view(np.uint8)[:] = rows[:, len(header) :]
        return np.asarray((rows[:, : len(header)] == header).all(axis=1))

    def _unexpected_size(self, member: np.ndarray) -> int:
        """Return an image's decoded bytes if its header shows it to be several times as large as expected, else 0."""
        try:
            header = image_decoder.header(member.data)
        except CodecError:  # Decoding it gives the error.
            return 0
        growth = header.height * header.width / math.prod(self.shape[:2])
        return int(growth * self.row_bytes) if growth > _MOST_GROWTH else 0

    def _decode_into(self, indices: np.ndarray, out: np.ndarray, any_size: bool) -> dict[int, Any]:
        """Decode members into ``out``. With ``any_size``, return those of another shape by position, and not raise."""
        data, bounds = self.members.fetch(indices)
        odd: dict[int, Any] = {}
        with timing.stage("decode"):
            for position in np.flatnonzero(~self._decode_alike(data, bounds, out)).tolist():
                member = data[bounds[position] : bounds[position + 1]]
                if any_size and len(indices) > 1:
                    size = self._unexpected_size(member)
                    if size:
                        odd[position] = LazyRow(self, int(indices[position]), (), size)
                        continue
                sample = self._decode(indices[position], member)
                if (sample.shape, sample.dtype) == (self.shape, self.dtype):
                    out[position] = sample
                elif any_size and sample.dtype == self.dtype:
                    odd[position] = sample
                else:
                    others = f"others are {self.dtype} of shape {self.shape}"
                    problem = f"the image is {sample.dtype} of shape {sample.shape}, but {others}."
                    place = self.members.place(indices[position])
                    raise data_error(*place, f"{problem} All images of a dataset must be alike.")
        return odd

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self._decode_into(indices, out, any_size=False)

    def take_or_defer(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        out = memory.empty((len(indices), *self.shape), self.dtype)
        return with_odd_rows(out, self._decode_into(indices, out, self.may_vary))


class ListedMembers(OfMembers):
    """A column that decodes its members one by one, into objects: text, JSON, or arrays of varying shape.

    ``subject`` is what an error message calls a member.
    """

    shape = ()
    dtype = np.dtype(object)
    method = "decoded one by one"

    def __init__(self, members: Members, decode: Decode, object_bytes: int, subject: str = "it") -> None:
        self.members = members
        self.count = len(members)
        self._decode = decode
        self.object_bytes = object_bytes
        self._subject = subject

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        data, bounds = self.members.fetch(indices)
        view = data.data
        edges = bounds.tolist()
        with timing.stage("decode"):
            for position in range(len(indices)):
                try:
                    out[position] = self._decode(view[edges[position] : edges[position + 1]])
                except CodecError as error:
                    raise fault(self.members, indices[position], error, self._subject) from None
