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
from ..table.column import Column, spread
from ..table.encoded_images import EncodedImages
from ..table.field import Field, common_shape, torch_dtype
from ..table.in_memory import InMemory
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
    """Return the last part of a suffix in lower case, such as "png" for "mask.PNG"."""
    return suffix.rpartition(".")[2].lower()


def _fetch_list(members: Members, rows: np.ndarray) -> list[memoryview]:
    data, bounds = members.fetch(rows)
    return [part.data for part in np.split(data, bounds[1:-1])]


def _header(data: memoryview) -> object:
    if image.encoding_of(data) == "npy":
        return image.npy_header(data)
    return image_decoder.header(data)


def _example_shapes(
    members: Members, examples: np.ndarray, first: memoryview, first_shape: tuple[int, ...], kind: str, colors: bool
) -> list[tuple[int, ...]]:
    """Return the shape of the first member, and of each example whose header differs from those before it."""
    shapes = [first_shape]
    headers = {_header(first)}
    for row in examples[examples > 0]:
        try:
            (data,) = _fetch_list(members, np.array([row]))
            header = _header(data)
            if header not in headers:
                headers.add(header)
                shapes.append(image.decode(data, colors).shape)
        except (CodecError, DataError):
            continue  # A corrupt member is reported when it is read.
        if kind == "picture" and shapes[-1] != shapes[0]:
            shapes.append((None,) * len(shapes[0]))  # type: ignore[arg-type]
            break  # Decoding more images would only slow the opening.
    return shapes


def arrays_in(members: Members, examples: np.ndarray, colors: bool = False) -> FieldColumn:
    """Open members that are encoded images or .npy arrays as a column.

    They are taken to have one shape, unless those in the rows ``examples`` differ. With ``colors``, the members are
    the dataset's images, and encoded images stay encoded until all of the dataset's have been seen.
    """
    first = members.fetch(np.zeros(1, np.int64))[0]
    if colors and first[:6].tobytes() != image.NPY_MAGIC:
        return Field("", None, kind="picture"), EncodedImages(members, np.union1d(examples, spread(len(members))))
    try:
        sample = image.decode(first.data, colors)
    except CodecError as error:
        raise fault(members, 0, error) from None
    decode_image = functools.partial(image.decode, colors=colors)
    column = DecodedMembers(members, decode_image, first, sample.shape, sample.dtype, True)
    kind = "array" if column.kind == "npy" else "picture"
    shapes = _example_shapes(members, examples, first.data, column.shape, kind, colors)
    if len(set(shapes)) == 1:
        return typed(column, kind)
    decode = functools.partial(values.array, colors=colors, dtype=column.dtype)
    listed = ListedMembers(members, decode, max(256, column.row_bytes))
    listed.method = f"{column.kind} of several sizes, {listed.method}"
    return Field("", torch_dtype(column.dtype), common_shape(shapes), kind), listed


def of_encoded_images(
    members: Callable[[], Members], count: int | None, finish: Callable[[FieldColumn], FieldColumn] | None = None
) -> Array:
    """Return an ``Array`` of encoded images. ``finish`` is applied to their column once it is opened."""

    @functools.cache
    def decoded(colors: bool) -> FieldColumn:
        opened = arrays_in(members(), spread(count or 1), colors)
        return finish(opened) if finish else opened

    unknown = Field("", None, kind="picture")
    return Array(unknown, count, functools.partial(decoded, False), encoded=functools.partial(decoded, True))


def parse_number(data: bytes, size: int) -> int:
    """Parse the whole number in a member such as 0.cls. ``data`` may be only the start of its ``size`` bytes."""
    match = _NUMBER.fullmatch(data) if size <= limits.LABEL_BYTES else None
    if match is None:
        raise CodecError(f"holds {data[:30]!r}, but a label is one whole number, as text.")
    return int(match[1])


def numbers_in(members: Members) -> np.ndarray:
    """Parse all members as whole numbers."""
    numbers = np.empty(len(members), np.int64)
    for start in range(0, len(members), 4096):
        rows = np.arange(start, min(start + 4096, len(members)))
        for row, data in enumerate(_fetch_list(members, rows), start):
            try:
                numbers[row] = parse_number(bytes(data), len(data))
            except CodecError as error:
                raise data_error(*members.place(row), str(error)) from None
    return numbers


def objects_in(members: Members, suffix: str) -> FieldColumn:
    """Open members as text or JSON, according to their suffix. Any others are delivered as bytes."""
    kind, decode = _DECODERS.get(extension(suffix), ("bytes", bytes))
    (first,) = _fetch_list(members, np.zeros(1, np.int64))
    return Field("", None, kind=kind), ListedMembers(members, decode, 256 + len(first))


def _has_rounded_integers(column: Column, numbers: np.ndarray) -> bool:
    """Return whether some of these floats were whole numbers with more digits than a float keeps."""
    is_large = np.abs(numbers.reshape(len(numbers), -1)) >= 2.0**53
    rows = np.flatnonzero(is_large.any(axis=1))
    if not len(rows):
        return False
    originals = np.array(column.take(rows).tolist(), object)
    return any(type(value) is int for value in originals.flat)


def as_numbers(column: Column) -> np.ndarray | None:
    """Return a column's JSON values as one array, or None at the first that is not numbers of the others' shape."""
    blocks: list[np.ndarray] = []
    # The first row is tried alone, so that a column of text is rejected without reading a slab of it.
    for rows in (np.zeros(1, np.int64), *column.slabs()):
        documents = column.take(rows).tolist()
        try:
            blocks.append(np.array(documents))
        except ValueError:  # lists of different lengths
            return None
        if blocks[-1].dtype.kind not in "bif" or blocks[-1].shape[1:] != blocks[0].shape[1:]:
            return None
    numbers = np.concatenate(blocks[1:])
    if numbers.dtype.kind == "f" and _has_rounded_integers(column, numbers):
        return None
    return numbers


def json_keys(documents: Column) -> list[str]:
    """Return the keys of the first JSON document, if it is an object."""
    first = documents.take(np.zeros(1, np.int64))[0]
    return list(first) if isinstance(first, dict) else []


def json_key(members: Members, key: str) -> FieldColumn | None:
    """Open one key of JSON members. Numbers are all read now, as only the whole column shows their dtype and shape."""
    (first,) = _fetch_list(members, np.zeros(1, np.int64))
    try:
        values.from_json(first, key)
    except CodecError:
        objects_in(members, "json")[1].take(np.zeros(1, np.int64))  # raises if the fault is not the key's
        return None
    column = ListedMembers(members, functools.partial(values.from_json, key=key), 256 + len(first))
    numbers = as_numbers(column)
    if numbers is not None:
        return typed(InMemory(numbers))
    return Field("", None, kind="json"), column


class MemberFields(NamedFields):
    """A field for each suffix, and "json/KEY" for each key of JSON members."""

    @abstractmethod
    def suffixes(self) -> list[str]:
        """Return the suffixes that ``describe`` lists."""

    @abstractmethod
    def members(self, suffix: str, few: bool) -> Members | None:
        """Return each sample's member with this suffix, or None if no sample has one.

        With ``few``, return only the members of a few samples that have one.
        """

    def resolve(self, name: str) -> str:
        """Return the suffix that a field is stored under."""
        return name

    def column(self, members: Members, suffix: str, colors: bool = False) -> FieldColumn:
        """Open members as the kind of column that their suffix stands for."""
        if extension(suffix) in image_suffixes():
            return arrays_in(members, spread(len(members)), colors)
        if extension(suffix) in NUMBER_SUFFIXES:
            try:
                return typed(InMemory(numbers_in(members)))
            except DataError:
                return objects_in(members, "txt")  # class names, perhaps
        return objects_in(members, suffix)

    def _open(self, name: str, few: bool) -> FieldColumn | None:
        suffix = self.resolve(name)
        members = self.members(suffix, few)
        if members is not None:
            return self.column(members, suffix)
        # The name may be that of a key in JSON members, such as "json/caption".
        document_name, _, key = name.partition("/")
        suffix = self.resolve(document_name)
        if not key or extension(suffix) != "json":
            return None
        members = self.members(suffix, few)
        if members is None:
            return None
        return json_key(members, key)

    def open(self, name: str) -> FieldColumn | None:
        return self._open(name, few=False)

    def has(self, name: str) -> bool:
        return self._open(name, few=True) is not None

    def describe(self, count: int | None) -> dict[str, Field]:
        fields = {}
        names = self.suffixes()
        for name in names:  # The list grows by the keys of JSON members.
            try:
                opened = self._open(name, few=True)
                if opened is None:
                    continue
                field, column = opened
                fields[name] = field
                if field.kind == "json" and "/" not in name:
                    names += [f"{name}/{key}" for key in json_keys(column)]
            except DataError:
                continue  # A corrupt field that nobody asked for must not hide the others.
        return fields
