"""The fields of samples that have a file or a tar member for each. The suffix says what a member holds."""

import functools
import re
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ..base import limits
from ..base.errors import DataError, data_error
from ..codecs import CodecError, image, image_decoder, values
from ..codecs.suffixes import image_suffixes
from ..table.column import Column, InMemory, spread
from ..table.encoded_images import EncodedImages
from ..table.field import Field, common_shape, torch_dtype
from ..table.members import DecodedMembers, ListedMembers, Members, fault
from ..table.table import FieldColumn, typed
from .listing import Array, NamedFields

PARTNER_TAGS = (b"mask", b"masks", b"seg", b"depth")  # 0.mask.png is never a sample if there is a 0.png
NUMBER_SUFFIXES = ("cls", "cls2", "class", "label")  # of the members that hold one whole number
_NUMBER = re.compile(rb"(?:\xef\xbb\xbf)?\s*([-+]?\d{1,15})(?:\.0*)?\s*")
_DECODERS: dict[str, tuple[str, Callable[[memoryview], Any]]] = {
    "txt": ("text", values.text),
    "text": ("text", values.text),
    "json": ("json", values.from_json),
}


def extension(suffix: str) -> str:
    return suffix.rpartition(".")[2].lower()


def _each(members: Members, rows: np.ndarray) -> list[memoryview]:
    data, bounds = members.fetch(rows)
    return [part.data for part in np.split(data, bounds[1:-1])]


def _header(data: memoryview) -> object:
    return image.npy_header(data) if image.encoding_of(data) == "npy" else image_decoder.header(data)


def arrays_in(members: Members, examples: np.ndarray, colors: bool = False) -> FieldColumn:
    """Pictures or .npy members. They are taken to have one shape unless ``examples``, some of their rows, differ.

    With ``colors``, pictures are the dataset's images, and stay encoded until ``pictures.settle`` has seen them all.
    """
    first = members.fetch(np.zeros(1, np.int64))[0]
    if colors and first[:6].tobytes() != image.NPY_MAGIC:
        return Field("", None, kind="picture"), EncodedImages(members, np.union1d(examples, spread(len(members))))
    try:
        sample = image.decode(first.data, colors)
    except CodecError as error:
        raise fault(members, 0, error) from None
    column = DecodedMembers(
        members, functools.partial(image.decode, colors=colors), first, sample.shape, sample.dtype, True
    )
    kind, shapes, headers = "array" if column.kind == "npy" else "picture", [column.shape], {_header(first.data)}
    for row in examples[examples > 0]:
        try:
            (data,) = _each(members, np.array([row]))
            if (header := _header(data)) not in headers:
                headers.add(header)
                shapes.append(image.decode(data, colors).shape)
        except (CodecError, DataError):
            continue  # The damage is reported when that member is read.
        if kind == "picture" and shapes[-1] != shapes[0]:
            shapes.append((None,) * len(shapes[0]))  # type: ignore[arg-type]
            break  # Decoding more photographs would only slow the opening.
    if len(set(shapes)) == 1:
        return typed(column, kind)
    decode = functools.partial(values.array, colors=colors, dtype=column.dtype)
    listed = ListedMembers(members, decode, max(256, column.row_bytes))
    listed.method = f"{column.kind} of several sizes, {listed.method}"
    return Field("", torch_dtype(column.dtype), common_shape(shapes), kind), listed


def of_encoded_images(
    members: Callable[[], Members], count: int | None, finish: Callable[[FieldColumn], FieldColumn] | None = None
) -> Array:
    """An array of encoded pictures. ``finish`` is given their column once it is opened."""

    @functools.cache
    def decoded(colors: bool) -> FieldColumn:
        found = arrays_in(members(), spread(count or 1), colors)
        return finish(found) if finish else found

    unknown = Field("", None, kind="picture")
    return Array(unknown, count, functools.partial(decoded, False), encoded=functools.partial(decoded, True))


def parse_number(data: bytes, size: int) -> int:
    """The whole number in a member such as 0.cls."""
    match = _NUMBER.fullmatch(data) if size <= limits.LABEL_BYTES else None
    if match is None:
        raise CodecError(f"holds {data[:30]!r}, but a label is one whole number, as text.")
    return int(match[1])


def numbers_in(members: Members) -> np.ndarray:
    found = np.empty(len(members), np.int64)
    for start in range(0, len(members), 4096):
        for row, data in enumerate(_each(members, np.arange(start, min(start + 4096, len(members)))), start):
            try:
                found[row] = parse_number(bytes(data), len(data))
            except CodecError as error:
                raise data_error(*members.place(row), str(error)) from None
    return found


def objects_in(members: Members, suffix: str) -> FieldColumn:
    """Text or JSON, by the suffix. Any other member comes as its bytes."""
    kind, decode = _DECODERS.get(extension(suffix), ("bytes", bytes))
    (first,) = _each(members, np.zeros(1, np.int64))
    return Field("", None, kind=kind), ListedMembers(members, decode, 256 + len(first))


def _large_whole(column: Column, numbers: np.ndarray) -> bool:
    """Whether some of these floats were whole numbers with more digits than a float keeps."""
    rows = np.flatnonzero((np.abs(numbers.reshape(len(numbers), -1)) >= 2.0**53).any(axis=1))
    return bool(len(rows)) and any(type(x) is int for x in np.array(column.take(rows).tolist(), object).flat)


def as_numbers(column: Column) -> np.ndarray | None:
    """All of a column's JSON values as one array, or None at the first that is not numbers of the others' shape."""
    blocks: list[np.ndarray] = []
    for rows in (np.zeros(1, np.int64), *column.slabs()):
        found = column.take(rows).tolist()
        try:
            blocks.append(np.array(found))
        except ValueError:  # lists of different lengths
            return None
        if blocks[-1].dtype.kind not in "bif" or blocks[-1].shape[1:] != blocks[0].shape[1:]:
            return None
    numbers = np.concatenate(blocks[1:])
    return None if numbers.dtype.kind == "f" and _large_whole(column, numbers) else numbers


def json_keys(documents: Column) -> list[str]:
    first = documents.take(np.zeros(1, np.int64))[0]
    return list(first) if isinstance(first, dict) else []


def json_key(members: Members, key: str) -> FieldColumn | None:
    """One key of JSON members. Numbers are all read now, as only the whole column shows their dtype and shape."""
    (first,) = _each(members, np.zeros(1, np.int64))
    try:
        values.from_json(first, key)
    except CodecError:
        objects_in(members, "json")[1].take(np.zeros(1, np.int64))  # raises if the fault is not the key's
        return None
    column = ListedMembers(members, functools.partial(values.from_json, key=key), 256 + len(first))
    if (numbers := as_numbers(column)) is not None:
        return typed(InMemory(numbers))
    return Field("", None, kind="json"), column


class MemberFields(NamedFields):
    """A field for each suffix, and "json/KEY" for each key of JSON members."""

    @abstractmethod
    def suffixes(self) -> list[str]:
        """Those that ``describe`` lists."""

    @abstractmethod
    def members(self, suffix: str, few: bool) -> Members | None:
        """Each sample's member, or None if no sample has one. With ``few``, those of a few samples that have one."""

    def resolve(self, name: str) -> str:
        """The suffix that a field lies under."""
        return name

    def column(self, members: Members, suffix: str, colors: bool = False) -> FieldColumn:
        if extension(suffix) in image_suffixes():
            return arrays_in(members, spread(len(members)), colors)
        if extension(suffix) in NUMBER_SUFFIXES:
            try:
                return typed(InMemory(numbers_in(members)))
            except DataError:
                return objects_in(members, "txt")  # class names, perhaps
        return objects_in(members, suffix)

    def _open(self, name: str, few: bool) -> FieldColumn | None:
        if (members := self.members(suffix := self.resolve(name), few)) is not None:
            return self.column(members, suffix)
        suffix, _, key = name.partition("/")
        members = self.members(self.resolve(suffix), few) if key and extension(self.resolve(suffix)) == "json" else None
        return None if members is None else json_key(members, key)

    def open(self, name: str) -> FieldColumn | None:
        return self._open(name, few=False)

    def has(self, name: str) -> bool:
        return self._open(name, few=True) is not None

    def describe(self, count: int | None) -> dict[str, Field]:
        fields, names = {}, self.suffixes()
        for name in names:  # The list grows by the keys of JSON members.
            try:
                if found := self._open(name, few=True):
                    fields[name] = found[0]
                    if found[0].kind == "json" and "/" not in name:
                        names += [f"{name}/{key}" for key in json_keys(found[1])]
            except DataError:
                continue  # A corrupt field that nobody asked for must not hide the others.
        return fields
