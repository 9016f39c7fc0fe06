"""Columns of pictures that are decoded only when a step asks, so that it can drop each in turn."""

import itertools
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..base import resources, timing
from ..base.threads import ProcessLocal, ordered_map
from ..codecs import CodecError, png
from ..codecs.pictures import Header, Look
from ..codecs.turning import Turn
from ..storage.store import Ranges
from .column import Column, Wrapper, objects
from .members import Members, OfMembers, fault

_FEWEST = 16  # pictures from which the size of all is estimated
_SMALL = 1 << 19  # bytes of a picture, of which a whole batch may be held at once


@dataclass(slots=True)
class Picture:
    """One sample's picture, of which only the header has been read."""

    source: "EncodedPictures"
    row: int
    header: Header
    turn: Turn
    loaded: np.ndarray | None  # its bytes, unless a cache has made them needless
    keeper: "tuple[KeptPictures, int] | None" = None  # that cache, and its row there
    held: np.ndarray | None = None  # what ``pixels`` gives

    @property
    def shape(self) -> tuple[int, int, int]:
        """(C, H, W), upright."""
        height, width = self.header.height, self.header.width
        return self.source.look.channels, *((width, height) if self.turn.swaps else (height, width))

    @property
    def size(self) -> int:
        return self.source.look.channels * self.header.height * self.header.width

    @property
    def is_small_png(self) -> bool:
        """Whether it has yet to be decoded, and ``png.decode_sizes`` would give what ``pixels`` does."""
        is_plain = self.header.encoding == "png" and self.header.channels == self.source.look.channels
        is_new = self.loaded is not None and self.held is None
        return is_plain and is_new and self.size <= _SMALL and not any(self.turn) and self.source.look.dtype == np.uint8

    @property
    def data(self) -> np.ndarray:
        return self.source.members.fetch(np.array([self.row]))[0] if self.loaded is None else self.loaded

    def pixels(self) -> np.ndarray:
        """(H, W, C), upright, and not to be written to."""
        if self.held is not None:
            return self.held
        if self.keeper and (found := self.keeper[0].find(self.keeper[1])) is not None:
            return found
        data = self.data
        with timing.stage("decode"):
            try:
                found = np.ascontiguousarray(np.atleast_3d(self.turn(self.source.look.unturned(data.data))))
                if (found.shape[2], *found.shape[:2]) != self.shape:  # The kernels trust the header.
                    raise CodecError(f"has the shape {found.shape}, which is not what its header says")
            except CodecError as error:
                raise fault(self.source.members, self.row, error) from None
        timing.count("decoded_bytes", found.nbytes)
        if self.keeper:
            self.keeper[0].keep(self.keeper[1], self, found)
        return found

    def info(self) -> dict[Any, Any]:
        """What Pillow's ``info`` would have."""
        return self.source.look.info(self.data.data)

    def decoded(self) -> "Picture":
        """The same picture, for several users that should share one decode."""
        return replace(self, held=self.pixels())

    def image(self) -> np.ndarray:
        """(C, H, W), and the caller's own."""
        return self.pixels().transpose(2, 0, 1).copy()


def decoded_together(pictures: Iterable[Picture]) -> list[Picture]:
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
        found[place] = Picture(picture.source, picture.row, picture.header, picture.turn, picture.loaded, None, held)
        timing.count("decoded_bytes", held.nbytes)
        if picture.keeper:
            picture.keeper[0].keep(picture.keeper[1], picture, held.copy())
    return found


class EncodedPictures(OfMembers):
    """A ``Picture`` for each member. A format gives it with no ``look``, which is chosen for all parts together."""

    shape, dtype, costly = (), np.dtype(object), True

    def __init__(self, members: Members, examples: np.ndarray, look: Any = None, transposed: bool = False) -> None:
        """``examples`` are the rows to look at, to learn what the pictures are like."""
        self.members, self.count, self.examples, self.transposed = members, len(members), examples, transposed
        self.look: Look = look
        self.method = "pictures decoded one by one"

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        data, bounds = self.members.fetch(indices)
        for position, (row, member) in enumerate(zip(indices.tolist(), np.split(data, bounds[1:-1]), strict=True)):
            try:
                header, turn = self.look.header(member.data), self.look.turn(member.data)
            except CodecError as error:
                raise fault(self.members, row, error) from None
            out[position] = Picture(self, row, header, turn.transposed() if self.transposed else turn, member)


class DecodedPictures(Wrapper):
    """Each ``Picture`` of another column as a (C, H, W) array."""

    def __init__(self, inner: Column) -> None:
        super().__init__(inner)
        self.costly = False  # `KeptPictures` is the cache for these.

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = objects([picture.image() for picture in decoded_together(self.inner.take(indices))])


class TurnedMasks(Wrapper):
    """Masks of any size, each turned as its picture's EXIF orientation says, unless it has the upright size already."""

    def __init__(self, masks: Column, images: Column, transposed: bool) -> None:
        super().__init__(masks)
        self._images, self._transposed, self.shape, self.dtype = images, transposed, (), np.dtype(object)
        self.object_bytes, self.kernel_decodable = masks.row_bytes, False

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = objects(list(self.inner.take_any_size(indices)))
        for position, picture in enumerate(self._images.take(indices)):
            mask, turn = out[position], picture.turn
            turn = Turn(not turn.swaps, *turn[1:]) if self._transposed else turn  # The mask has had that swap.
            if any(turn) and not (turn.swaps and mask.shape[-2:] == picture.shape[1:] != mask.shape[:-3:-1]):
                out[position] = np.moveaxis(turn(np.moveaxis(mask, (-2, -1), (0, 1))), (0, 1), (-2, -1)).copy()


class KeptPictures(Wrapper, ProcessLocal):
    """A cache of pictures as they were decoded, before any step.

    It keeps pictures for as long as the budget allows. If under half of the dataset would fit, it drops them all and
    keeps no more.
    """

    process_local = ("_kept", "_lock", "_bytes", "_is_over_budget")

    def __init__(self, inner: Column, owner: object | None) -> None:
        """The memory is reserved in the name of ``owner``. Without one, the budget does not apply."""
        Wrapper.__init__(self, inner)
        self._owner, self.method = owner, f"{inner.method}, then kept in memory{' if they fit' * (owner is not None)}"
        ProcessLocal.__init__(self)

    def start_in_process(self) -> None:
        self._kept: dict[int, Picture] = {}  # by row. Each holds its pixels.
        self._lock, self._bytes, self._is_over_budget = threading.Lock(), 0, False

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    @property
    def uncached(self) -> Column:
        return self.inner

    @property
    def is_in_use(self) -> bool:
        return bool(self._kept)

    def find(self, row: int) -> np.ndarray | None:
        return found.held if (found := self._kept.get(row)) else None

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        left = indices[[row not in self._kept for row in indices.tolist()]] if self._kept else indices
        return self.inner.locate(left) if len(left) else []

    def _has_room(self, size: int) -> bool:
        needed, kept = self._bytes + size, len(self._kept) + 1
        # Keeping a small share of a large dataset would fill the memory and gain nothing.
        estimate = needed // kept * self.count if kept >= _FEWEST else needed
        self._is_over_budget = estimate > 2 * resources.cache_budget()
        if self._is_over_budget:
            self._kept, self._bytes = {}, 0
            resources.reserve(self._owner, 0)
        return not self._is_over_budget and resources.reserve(self._owner, needed)

    def keep(self, row: int, picture: Picture, pixels: np.ndarray) -> None:
        with self._lock:
            if row not in self._kept and not self._is_over_budget:
                if self._owner is None or self._has_room(pixels.nbytes):
                    self._kept[row] = replace(picture, loaded=None, keeper=None, held=pixels)
                    self._bytes += pixels.nbytes

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        known = [self._kept.get(row) for row in indices.tolist()]
        new = iter(self.inner.take(indices[[each is None for each in known]]))
        for position, (row, each) in enumerate(zip(indices.tolist(), known, strict=True)):
            out[position] = each or replace(next(new), keeper=(self, row))

    def fill(self) -> None:
        def decode(rows: np.ndarray) -> None:
            for picture in self.take(rows):
                picture.pixels()

        for _ in ordered_map(decode, self.slabs(), resources.cores()):
            pass
