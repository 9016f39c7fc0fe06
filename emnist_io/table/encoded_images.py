"""Columns of pictures that are decoded only when a step asks, so that it can drop each in turn."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..base import timing
from ..codecs import CodecError, png
from ..codecs.image_decoder import Header, ImageDecoder
from ..codecs.orientation import Orientation
from .column import Column, Wrapper, objects
from .members import Members, OfMembers, fault

T = TypeVar("T")

LARGE_IMAGE = 1 << 15  # bytes, from which a Python call of its own adds no noticeable time to an image's decoding
_SMALL = 1 << 19  # bytes of a picture, of which a whole batch may be held at once


class Slot(NamedTuple):
    """An image's place in a cache."""

    column: Any  # a ``CachedImages``
    row: int
    stamp: int


@dataclass(slots=True)
class EncodedImage:
    """One sample's picture, of which only the header has been read."""

    source: "EncodedImages"
    row: int
    header: Header
    turn: Orientation
    data: np.ndarray  # its encoded bytes
    slot: Slot | None = None
    held: np.ndarray | None = None  # what ``pixels`` gives

    @property
    def shape(self) -> tuple[int, int, int]:
        """(C, H, W), upright."""
        height, width = self.header.height, self.header.width
        return self.source.decoder.channels, *((width, height) if self.turn.swaps else (height, width))

    @property
    def size(self) -> int:
        return self.source.decoder.channels * self.header.height * self.header.width

    @property
    def is_small_png(self) -> bool:
        """Whether it has yet to be decoded, and ``png.decode_sizes`` would give what ``pixels`` does."""
        is_plain = self.header.encoding == "png" and self.header.channels == self.source.decoder.channels
        is_new = self.held is None
        return (
            is_plain and is_new and self.size <= _SMALL and not any(self.turn) and self.source.decoder.dtype == np.uint8
        )

    def pixels(self) -> np.ndarray:
        """(H, W, C), upright, and not to be written to."""
        if self.held is not None:
            return self.held
        with timing.stage("decode"):
            try:
                found = np.ascontiguousarray(np.atleast_3d(self.turn(self.source.decoder.unturned(self.data.data))))
                if (found.shape[2], *found.shape[:2]) != self.shape:  # The kernels trust the header.
                    raise CodecError(f"has the shape {found.shape}, which is not what its header says")
            except CodecError as error:
                raise fault(self.source.members, self.row, error) from None
        timing.count("decoded_bytes", found.nbytes)
        self.keep_decoded(found)
        return found

    def keep_decoded(self, pixels: np.ndarray) -> None:
        if self.slot and self.slot.column.is_as_decoded:
            self.keep(pixels, self.shape)

    def keep(self, pixels: np.ndarray, shape: tuple[int, ...]) -> None:
        """Puts pixels that stand for an image of this (C, H, W) into its slot. The entry begins with both shapes."""
        assert self.slot is not None
        column, row, stamp = self.slot
        column.cache.put_one(row, stamp, (*self.shape, *shape), pixels)

    def with_pixels(self, function: Callable[[np.ndarray], T]) -> T:
        """What a function makes of ``pixels``, which it must not keep. That spares a cached image a copy."""
        return function(self.pixels())

    def info(self) -> dict[Any, Any]:
        """What Pillow's ``info`` would have."""
        return self.source.decoder.info(self.data.data)

    def decoded(self) -> "EncodedImage":
        """The same picture, for several users that should share one decode."""
        return replace(self, held=self.pixels())

    def image(self) -> np.ndarray:
        """(C, H, W), and the caller's own."""
        return self.pixels().transpose(2, 0, 1).copy()


def decoded_together(pictures: Iterable[EncodedImage]) -> list[EncodedImage]:
    """The same pictures. Those that are small, plain PNGs are decoded here, all in one call, and hold their pixels."""
    found = list(pictures)
    places = [place for place, picture in enumerate(found) if picture.is_small_png]
    if not places:
        return found
    chosen, channels = [found[place] for place in places], found[places[0]].shape[0]
    sizes = np.array([picture.header[1:3] for picture in chosen])
    ends = np.cumsum(sizes.prod(axis=1) * channels).tolist()
    members, pixels = [picture.data for picture in chosen], np.empty(ends[-1], np.uint8)
    with timing.stage("decode"):
        done = png.decode_sizes(np.concatenate(members), np.cumsum([0, *map(len, members)]), sizes, channels, pixels)
    for place, picture, end in itertools.compress(zip(places, chosen, ends, strict=True), done):
        held = pixels[end - picture.size : end].reshape(*picture.header[1:3], channels)
        found[place] = EncodedImage(
            picture.source, picture.row, picture.header, picture.turn, picture.data, picture.slot, held
        )
        picture.keep_decoded(held)
        timing.count("decoded_bytes", held.nbytes)
    return found


class EncodedImages(OfMembers):
    """An ``EncodedImage`` for each member. A format gives it no ``decoder``, which is chosen for all parts at once."""

    shape, dtype, costly = (), np.dtype(object), True
    is_deferred = True

    def __init__(self, members: Members, examples: np.ndarray, decoder: Any = None, transposed: bool = False) -> None:
        """``examples`` are the rows to look at, to learn what the pictures are like."""
        self.members, self.count, self.examples, self.transposed = members, len(members), examples, transposed
        self.decoder: ImageDecoder = decoder
        self.method = "pictures decoded one by one"

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        data, bounds = self.members.fetch(indices)
        for position, (row, member) in enumerate(zip(indices.tolist(), np.split(data, bounds[1:-1]), strict=True)):
            try:
                header, turn = self.decoder.header(member.data), self.decoder.turn(member.data)
            except CodecError as error:
                raise fault(self.members, row, error) from None
            out[position] = EncodedImage(self, row, header, turn.transposed() if self.transposed else turn, member)


class DecodedImages(Wrapper):
    """Each ``EncodedImage`` of another column as a (C, H, W) array."""

    def __init__(self, inner: Column) -> None:
        super().__init__(inner)
        self.costly = False  # `CachedImages` is the cache for these.
        self.is_deferred = False

    @property
    def uncached(self) -> Column:
        return DecodedImages(self.inner.uncached)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = objects([picture.image() for picture in decoded_together(self.inner.take(indices))])


class OrientedMasks(Wrapper):
    """Masks of any size, each turned as its picture's EXIF orientation says, unless it has the upright size already."""

    def __init__(self, masks: Column, images: Column, transposed: bool) -> None:
        super().__init__(masks)
        self._images, self._transposed, self.shape, self.dtype = images, transposed, (), np.dtype(object)
        self.object_bytes, self.kernel_decodable = masks.row_bytes, False

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = objects(list(self.inner.take_any_size(indices)))
        for position, picture in enumerate(self._images.take(indices)):
            mask, turn = out[position], picture.turn
            turn = Orientation(not turn.swaps, *turn[1:]) if self._transposed else turn  # The mask has had that swap.
            if any(turn) and not (turn.swaps and mask.shape[-2:] == picture.shape[1:] != mask.shape[:-3:-1]):
                out[position] = np.moveaxis(turn(np.moveaxis(mask, (-2, -1), (0, 1))), (0, 1), (-2, -1)).copy()
