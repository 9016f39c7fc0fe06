"""Decodes and caches the images and masks that a custom dataset returns as paths or as their files' bytes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import ImageFile

from ...base import timing
from ...base.errors import DataError, FileGone, data_error
from ...base.tensors import as_tensor
from ...codecs import CodecError, image, image_decoder
from ...codecs.image_decoder import Header, ImageDecoder, PillowDecoder
from ...storage.checksum import crc32
from ...storage.sample_cache import SampleCache
from ...storage.small_files import ListedFiles
from ...storage.store import Ranges
from ...table.cached_images import CachedImages
from ...table.column import Column, Wrapper
from ...table.encoded_images import EncodedImages
from ...table.field import ANYTHING, IMAGE, Field
from ...table.members import OfMembers, fault
from ...transforms.engine.step import Batch
from .forms import CHANNELS, Form

_UINT8 = np.dtype(np.uint8)


class _Paths(ListedFiles):
    """The files of one batch."""

    def __init__(self, paths: Sequence[Any], indices: Sequence[int]) -> None:
        super().__init__([(path,) for path in paths])
        self._indices = indices

    def place(self, index: int) -> tuple[str, str | None]:
        return self.path(index), f"sample {self._indices[index]}"

    def unreadable(self, index: int) -> DataError:
        if os.path.exists(self.path(index)):
            return data_error(*self.place(index), "the file cannot be read. It may be a folder, or lack permissions.")
        remedy = "Return a path that is absolute or starts at the working directory, or pass images= for another value."
        return data_error(*self.place(index), f"there is no such file. {remedy}", FileGone)


class _Bytes:
    """The files of one batch that are in memory, as a column's ``Members``."""

    def __init__(self, files: Sequence[Any], indices: Sequence[int]) -> None:
        self._files = files
        self._indices = indices
        self.stored_bytes = len(files[0])

    def __len__(self) -> int:
        return len(self._files)

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        files = [self._files[index] for index in indices.tolist()]
        return np.frombuffer(bytearray().join(files), np.uint8), np.cumsum([0, *map(len, files)])

    def place(self, index: int) -> tuple[str, str | None]:
        return f"Sample {self._indices[index]}", None

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return []

    def stamps(self, indices: np.ndarray) -> np.ndarray:
        files = [self._files[index] for index in indices.tolist()]
        return np.array([len(file) << 32 | crc32(file) for file in files], np.int64)


def members_of(values: Sequence[Any], indices: Sequence[int]) -> _Paths | _Bytes:
    """Return a batch's paths, bytes or Hugging Face dicts as ``Members``. Paths among bytes are read at once."""
    files = [(value["bytes"] or value["path"]) if type(value) is dict else value for value in values]
    are_paths = [isinstance(file, str | os.PathLike) for file in files]
    if all(are_paths):
        return _Paths(files, indices)
    for position in np.flatnonzero(are_paths).tolist():
        path = _Paths([files[position]], [indices[position]])
        files[position], _ = path.fetch(np.zeros(1, np.int64))
    return _Bytes(files, indices)


class _ByIndex(Wrapper):
    """A column of one batch, which is indexed by the samples' indices in the dataset."""

    def __init__(self, inner: Column, indices: Sequence[int]) -> None:
        super().__init__(inner)
        self._positions = {index: position for position, index in enumerate(indices)}

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self.inner.read(np.array([self._positions[index] for index in indices.tolist()]), out)


@dataclass(frozen=True)
class Encoded(Form):
    """The form of encoded images. Each becomes an ``EncodedImage``, or a ``CachedImage`` if it is in the cache."""

    size: int
    decoder: ImageDecoder
    encodings: frozenset[str]  # of the example images
    cached: CachedImages | None = None

    @property
    def has_pixels(self) -> bool:
        """Whether the images have 8 bits. If not, each is decoded at once, to a tensor of its stored values."""
        return self.decoder.dtype == np.uint8

    @property
    def field(self) -> Field:  # type: ignore[override]
        if not self.has_pixels:
            return Field(IMAGE, None, kind=ANYTHING, is_pil=None)
        return Field(IMAGE, torch.uint8, (self.decoder.channels, None, None), "picture")

    def values(self, images: Sequence[Any], indices: Sequence[int], batch: Batch) -> Any:
        assert batch.table is not None
        positions = np.arange(len(images))
        column = EncodedImages(members_of(images, indices), positions, self.decoder)
        if not self.has_pixels:
            return [as_tensor(encoded.image()) for encoded in column.take(positions)]
        # Custom transforms get the files' metadata from the table.
        batch.table = replace(batch.table, encoded_images=_ByIndex(column, indices))
        if self.cached:
            return self.cached.look_up(np.array(indices), column, positions)
        return column.take(positions)


def _headers(examples: dict[int, Any], decoder: ImageDecoder) -> list[Header]:
    """Return the headers that can be read. A missing or corrupt file is left for its read to report, unless all are."""
    column = EncodedImages(members_of(list(examples.values()), list(examples)), np.arange(0), decoder)
    headers = []
    errors = []
    for position in range(column.count):
        try:
            headers.append(column.take(np.array([position]))[0].header)
        except DataError as error:
            errors.append(error)
    if not headers:
        raise errors[0]
    return headers


def form_of_encoded(examples: dict[int, Any], mode: str | None, exif: bool) -> Encoded:
    """Choose how to decode a dataset's images. ``examples`` has those of a few samples, by their indices."""
    if mode == "RGB":
        decoder: ImageDecoder = PillowDecoder(3, _UINT8, True, exif, ImageFile.LOAD_TRUNCATED_IMAGES)
    else:
        channels = CHANNELS[mode] if mode else 3
        decoder = ImageDecoder(channels, _UINT8, mode is not None, exif)
    headers = _headers(examples, decoder)
    if mode is None:
        decoder = replace(decoder, channels=image_decoder.common_channels(headers), dtype=headers[0].dtype)
    size = int(np.mean([header.height * header.width for header in headers])) * decoder.channels
    return Encoded(size, decoder, frozenset(header.encoding for header in headers))


class MaskFiles(OfMembers):
    """The masks of one batch, with the values that their files store, as (H, W) or (C, H, W)."""

    shape = ()
    dtype = np.dtype(object)

    def __init__(self, masks: Sequence[Any], indices: Sequence[int], cache: SampleCache | None) -> None:
        self.members = members_of(masks, indices)
        self.count = len(masks)
        self._indices = indices
        self._cache = cache

    def _decoded(self, position: int) -> np.ndarray:
        data, _ = self.members.fetch(np.array([position]))
        with timing.stage("decode"):
            try:
                mask = image.decode(data.data, colors=False)
            except CodecError as error:
                raise fault(self.members, position, error, "the mask") from None
        if mask.ndim == 3:
            mask = mask.transpose(2, 0, 1)
        return np.ascontiguousarray(mask)

    def _through_cache(self, cache: SampleCache, position: int, stamp: int) -> np.ndarray:
        row = self._indices[position]
        mask = None
        if not cache.lacks(np.array([row]))[0]:
            mask = cache.use(row, stamp, _mask_in)
        if mask is None:
            mask = self._decoded(position)
            stored_shape = (0, *mask.shape)[-3:]  # (C, H, W), with C = 0 for a mask of two axes
            cache.put_one(row, stamp, (ord(mask.dtype.char), *stored_shape), mask)
        return mask

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        if self._cache is None:
            for number, position in enumerate(indices.tolist()):
                out[number] = self._decoded(position)
            return
        for number, (position, stamp) in enumerate(zip(indices.tolist(), self.stamps(indices).tolist(), strict=True)):
            out[number] = self._through_cache(self._cache, position, stamp)


def _mask_in(entry: np.ndarray) -> np.ndarray | None:
    """Copy the mask out of a cache entry, which has its dtype's code, its channels or 0, height, width and values."""
    code, channels, height, width = entry[:32].view(np.int64).tolist()
    if not code:  # The entry has just been freed.
        return None
    shape = (channels, height, width) if channels else (height, width)
    return entry[32:].view(chr(code)).reshape(shape).copy()
