"""Columns of encoded images, which are decoded only when a step asks, so that it can free each in turn."""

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

LARGE_IMAGE = 1 << 15  # bytes, from which one Python call per image adds no noticeable time to decoding
_SMALL = 1 << 19  # the bytes of an image, up to which a whole batch may be held decoded at once


class Slot(NamedTuple):
    """An image's place in a cache."""

    column: Any  # a ``CachedImages``
    row: int
    stamp: int


@dataclass(slots=True)
class EncodedImage:
    """One sample's encoded image, of which only the header has been parsed."""

    source: "EncodedImages"
    row: int
    header: Header
    turn: Orientation
    data: np.ndarray  # its encoded bytes
    slot: Slot | None = None
    held: np.ndarray | None = None  # the result of ``pixels``, once it has been decoded

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of the upright image, as (C, H, W)."""
        if self.turn.swaps:
            return self.source.decoder.channels, self.header.width, self.header.height
        return self.source.decoder.channels, self.header.height, self.header.width

    @property
    def size(self) -> int:
        return self.source.decoder.channels * self.header.height * self.header.width

    @property
    def is_small_png(self) -> bool:
        """Whether it has yet to be decoded, and ``png.decode_sizes`` would give what ``pixels`` does."""
        decoder = self.source.decoder
        is_plain_png = self.header.encoding == "png" and self.header.channels == decoder.channels
        if not is_plain_png or self.held is not None:
            return False
        return self.size <= _SMALL and not any(self.turn) and decoder.dtype == np.uint8

    def pixels(self) -> np.ndarray:
        """Return the upright image as (H, W, C). Do not write to the result."""
        if self.held is not None:
            return self.held
        with timing.stage("decode"):
            try:
                pixels = self.source.decoder.unturned(self.data.data)
                pixels = np.ascontiguousarray(np.atleast_3d(self.turn(pixels)))
                if (pixels.shape[2], *pixels.shape[:2]) != self.shape:  # The kernels trust the header.
                    raise CodecError(f"has the shape {pixels.shape}, which is not what its header says")
            except CodecError as error:
                raise fault(self.source.members, self.row, error) from None
        timing.count("decoded_bytes", pixels.nbytes)
        self.keep_decoded(pixels)
        return pixels

    def keep_decoded(self, pixels: np.ndarray) -> None:
        """Cache the decoded pixels, if the image has a slot in a cache of untransformed images."""
        if self.slot and self.slot.column.is_as_decoded:
            self.keep(pixels, self.shape)

    def keep(self, pixels: np.ndarray, shape: tuple[int, ...]) -> None:
        """Cache pixels that stand for an image of this (C, H, W) in its slot. The entry begins with both shapes."""
        assert self.slot is not None
        column, row, stamp = self.slot
        column.cache.put_one(row, stamp, (*self.shape, *shape), pixels)

    def with_pixels(self, function: Callable[[np.ndarray], T]) -> T:
        """Return ``function(self.pixels())``. The function must not keep them, which spares a cached image a copy."""
        return function(self.pixels())

    def info(self) -> dict[Any, Any]:
        """Return the metadata that Pillow's ``info`` would have."""
        return self.source.decoder.info(self.data.data)

    def decoded(self) -> "EncodedImage":
        """Return a copy that holds its pixels, so that several consumers share one decode."""
        return replace(self, held=self.pixels())

    def image(self) -> np.ndarray:
        """Return the image as a new (C, H, W) array, which the caller owns."""
        return self.pixels().transpose(2, 0, 1).copy()


def decoded_together(images: Iterable[EncodedImage]) -> list[EncodedImage]:
    """Return the images, with all small, plain PNGs among them decoded in one call. Those then hold their pixels."""
    result = list(images)
    positions = [position for position, image in enumerate(result) if image.is_small_png]
    if not positions:
        return result
    pngs = [result[position] for position in positions]
    channels = pngs[0].shape[0]
    sizes = np.array([image.header[1:3] for image in pngs])  # (H, W) of each
    ends = np.cumsum(sizes.prod(axis=1) * channels).tolist()
    members = [image.data for image in pngs]
    pixels = np.empty(ends[-1], np.uint8)
    with timing.stage("decode"):
        done = png.decode_sizes(np.concatenate(members), np.cumsum([0, *map(len, members)]), sizes, channels, pixels)
    for position, image, end in itertools.compress(zip(positions, pngs, ends, strict=True), done):
        held = pixels[end - image.size : end].reshape(*image.header[1:3], channels)
        result[position] = EncodedImage(image.source, image.row, image.header, image.turn, image.data, image.slot, held)
        image.keep_decoded(held)
        timing.count("decoded_bytes", held.nbytes)
    return result


class EncodedImages(OfMembers):
    """A column that gives an ``EncodedImage`` for each member.

    ``examples`` are the rows that are sampled to learn what the images are like. A format passes no ``decoder``,
    because that is chosen for all parts of a dataset at once.
    """

    shape = ()
    dtype = np.dtype(object)
    costly = True
    is_deferred = True

    def __init__(self, members: Members, examples: np.ndarray, decoder: Any = None, transposed: bool = False) -> None:
        self.members = members
        self.count = len(members)
        self.examples = examples
        self.transposed = transposed
        self.decoder: ImageDecoder = decoder
        self.method = "images decoded one by one"

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        data, bounds = self.members.fetch(indices)
        for position, (row, member) in enumerate(zip(indices.tolist(), np.split(data, bounds[1:-1]), strict=True)):
            try:
                header = self.decoder.header(member.data)
                turn = self.decoder.turn(member.data)
            except CodecError as error:
                raise fault(self.members, row, error) from None
            if self.transposed:
                turn = turn.transposed()
            out[position] = EncodedImage(self, row, header, turn, member)


class DecodedImages(Wrapper):
    """A column that decodes each ``EncodedImage`` of another column to a (C, H, W) array."""

    def __init__(self, inner: Column) -> None:
        super().__init__(inner)
        self.costly = False  # `CachedImages` is the cache for these.
        self.is_deferred = False

    @property
    def uncached(self) -> Column:
        return DecodedImages(self.inner.uncached)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = objects([image.image() for image in decoded_together(self.inner.take(indices))])


class OrientedMasks(Wrapper):
    """Masks of any size, each turned by its image's EXIF orientation, unless it has the upright size already."""

    def __init__(self, masks: Column, images: Column, transposed: bool) -> None:
        super().__init__(masks)
        self._images = images
        self._transposed = transposed
        self.shape = ()
        self.dtype = np.dtype(object)
        self.object_bytes = masks.row_bytes
        self.kernel_decodable = False

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = objects(list(self.inner.take_any_size(indices)))
        for position, image in enumerate(self._images.take(indices)):
            mask = out[position]
            turn = image.turn
            if self._transposed:  # The mask has been transposed already.
                turn = Orientation(not turn.swaps, *turn[1:])
            if not any(turn):
                continue
            # Only a mask that is not square shows by its size that it is upright.
            if turn.swaps and mask.shape[-2:] == image.shape[1:] and mask.shape[-2] != mask.shape[-1]:
                continue
            turned = turn(np.moveaxis(mask, (-2, -1), (0, 1)))
            out[position] = np.moveaxis(turned, (0, 1), (-2, -1)).copy()
