"""The catalog of shards that had to be scanned, in which any member may be missing, repeated or out of place."""

import functools
import os
import re
from collections.abc import Callable, Iterable

import numpy as np

from ...base import limits
from ...base.errors import DataError, data_error
from ...codecs.suffixes import image_suffixes
from ...storage.store import Store
from ...table.column import Names, spread
from ..member_fields import extension
from .catalog import Catalog, Picked, unlike
from .grouping import each_name, split_name
from .index import Index

_LISTED = 100  # suffixes, the commonest, that `describe` looks at


class _Keys:
    """Gives a sample's key by its number."""

    def __init__(self, keys: Iterable[bytes]) -> None:
        self._text = b"".join(key + b"\0" for key in keys)
        self._ends = np.concatenate([[-1], np.flatnonzero(np.frombuffer(self._text, np.uint8) == 0)])

    def __call__(self, sample: int) -> str:
        return os.fsdecode(self._text[self._ends[sample] + 1 : self._ends[sample + 1]])


def _keys(index: Index, count: int) -> list[bytes]:
    keys = [b""] * count
    for name, sample in zip(each_name(index["names"]), index["sample"].tolist(), strict=True):
        if sample < count and not keys[sample]:
            keys[sample] = split_name(name, bool(index["first_dot"]))[0]
    return keys


def _read_starts(store: Store, shards: np.ndarray, offsets: np.ndarray, rows: np.ndarray) -> None:
    """The store verifies each block that is read. A member's header is the block of 512 bytes before it."""
    for some in np.array_split(rows, -(-len(rows) // 4096)):
        sizes = np.full(len(some), 2)
        store.gather(shards[some], offsets[some] - 1, sizes, np.empty(sizes.sum(), np.uint8))


class ScannedCatalog(Catalog):
    """The catalog that is built from each shard's ``Index``.

    A sample is a key that has a picture or an array. In shards with no pictures or arrays at all, every key is a
    sample.
    """

    is_published = False  # whether the indexes came from the server, and so may be stale

    def __init__(self, store: Store, indexes: list[Index], renamed: dict[str, str] | None) -> None:
        """``renamed`` is for our own shards, if their index has gone: the suffix that each field was written under."""
        super().__init__(store)
        self._indexes, self._renamed, self._places = indexes, renamed, dict[str, int]()
        suffixes = []
        for index in indexes:
            own = [self._places.setdefault(os.fsdecode(x), len(self._places)) for x in each_name(index["suffixes"])]
            suffixes.append(np.array(own, np.int32)[index["suffix"]])
        self._suffix = np.concatenate(suffixes)
        self._offset, self._size, self._value = (
            np.concatenate([x[key] for x in indexes]) for key in ("offset", "size", "value")
        )
        self._firsts = np.cumsum([0, *(len(index["sample"]) for index in indexes)])  # of each shard's members
        self._shard = np.repeat(np.arange(len(indexes), dtype=np.int32), np.diff(self._firsts))
        anchors = self._among(
            self.suffixes_of_images if self.suffixes_of_images and renamed is None else list(self._places)
        )
        # Within a shard the keys with a picture come first, so that the rest can be numbered -1.
        samples, self._counts, self.count = [], list[int](), 0
        for index, anchor in zip(indexes, np.split(anchors, self._firsts[1:-1]), strict=True):
            count = int(index["sample"][anchor].max(initial=-1)) + 1
            samples.append(np.where(index["sample"] < count, index["sample"] + self.count, -1))
            self._counts.append(count)
            self.count += count
        self._sample = np.concatenate(samples)

    def _among(self, suffixes: list[str]) -> np.ndarray:
        """Which members have one of these suffixes."""
        chosen = np.zeros(len(self._places), np.bool_)
        chosen[[self._places[suffix] for suffix in suffixes]] = True
        return chosen[self._suffix]

    def _fault(self, member: int, problem: str) -> DataError:
        shard = self._shard[member]
        names = self._indexes[shard]["names"].tobytes().split(b"\0")
        name = names[member - self._firsts[shard]].decode(errors="replace")
        return data_error(self.store.files[shard].path, f"member {name}", problem)

    def _at(self, chosen: np.ndarray) -> Picked:
        for member in chosen[self._offset[chosen] < 0][:1]:
            raise self._fault(member, "is a link or a sparse file. Pack the shard with `tar -h --hard-dereference`.")
        picked = Picked(self.store, self._shard[chosen], self._offset[chosen], self._size[chosen], self._value[chosen])
        largest = int(picked.sizes.argmax())
        path, place = self.store.files[picked.which[largest]].path, f"byte {picked.offsets[largest]:,}"
        limits.require(path, place, "the size of a member", picked.sizes[largest], limits.IMAGE_BYTES)
        return picked

    def pick(self, suffixes: list[str], what: str, remedy: str = "") -> Picked:
        chosen = np.flatnonzero(self._among(suffixes))
        samples = self._sample[chosen]
        if np.array_equal(samples, np.arange(self.count)):
            return self._at(chosen)
        for member in chosen[samples < 0][:1]:
            raise self._fault(member, "its sample has no image (an image file or .npy).")
        chosen = chosen[np.argsort(samples, kind="stable")]
        for at in np.flatnonzero(np.diff(self._sample[chosen]) == 0)[:1]:
            if self._suffix[chosen[at]] == self._suffix[chosen[at + 1]]:
                raise self._fault(chosen[at + 1], "has the name of an earlier member. Names must differ.")
            raise self._fault(chosen[at + 1], f"its sample has another {what} already. {remedy}")
        for sample in np.setdiff1d(np.arange(self.count), samples)[:1]:
            raise self._fault(int(np.argmax(self._sample == sample)), f"its sample has no {what}, unlike others.")
        return self._at(chosen)

    def share_a_sample(self, suffixes: list[str]) -> bool:
        """Whether any sample has more than one member with these suffixes."""
        return len(suffixes) > 1 and bool(np.bincount(self._sample[self._among(suffixes)]).max() > 1)

    @property
    def has_folders(self) -> bool:
        return any((index["names"] == ord("/")).any() for index in self._indexes)

    def has_name_like(self, pattern: re.Pattern[bytes]) -> bool:
        """Whether the pattern is found in the members' names, each of which a zero byte ends."""
        return any(pattern.search(index["names"].tobytes()) for index in self._indexes)

    def header_check(self, suffixes: list[str]) -> Callable[[np.ndarray], None]:
        """A function that verifies the name and the first bytes of one such member for each of some samples."""
        members = np.flatnonzero(self._among(suffixes) & (self._sample >= 0) & (self._offset >= 0))
        of_sample = np.full(self.count, members[0] if len(members) else 0)
        of_sample[self._sample[members]] = members
        return functools.partial(_read_starts, self.store, self._shard[of_sample], self._offset[of_sample])

    def strays(self) -> list[str]:
        """The suffixes of the members that belong to no sample."""
        return [self.all_suffixes()[place] for place in np.unique(self._suffix[self._sample < 0]).tolist()]

    def keys(self) -> Names:
        return Names(
            self.count, _Keys(key for each in zip(self._indexes, self._counts, strict=True) for key in _keys(*each))
        )

    def suffixes(self) -> list[str]:
        if self._renamed is not None:
            return list(self._renamed)
        commonest = np.argsort(-np.bincount(self._suffix[self._sample >= 0]), kind="stable")[:_LISTED]
        return [suffix for suffix, place in self._places.items() if place in commonest]

    def members(self, suffix: str, few: bool) -> Picked | None:
        if (suffix := suffix.lower()) not in self._places:
            return None
        if not few:
            return self.pick([suffix], f"{suffix!r}")
        chosen = np.flatnonzero(self._among([suffix]) & (self._offset >= 0))
        if extension(suffix) in image_suffixes():
            return self._at(chosen[unlike(self._value[chosen])]) if len(chosen) else None
        return self._at(chosen[spread(len(chosen))]) if len(chosen) else None

    def all_suffixes(self) -> list[str]:
        return list(self._places)

    def resolve(self, name: str) -> str:
        return (self._renamed or {}).get(name, name)
