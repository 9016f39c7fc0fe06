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
from ...table.column import spread
from ...table.in_memory import Names
from ..member_fields import extension
from .catalog import Catalog, Picked, unlike
from .grouping import each_name, split_name
from .index import Index

_LISTED = 100  # suffixes, the commonest, that `describe` looks at


class _Keys:
    """A function from a sample's number to its key."""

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
    """Read across the start of some members, so that the store verifies the blocks that hold those bytes.

    A member's header is the 512 bytes before it, so this reads the header's last byte and the member's first.
    """
    for batch_rows in np.array_split(rows, -(-len(rows) // 4096)):
        sizes = np.full(len(batch_rows), 2)
        store.gather(shards[batch_rows], offsets[batch_rows] - 1, sizes, np.empty(sizes.sum(), np.uint8))


class ScannedCatalog(Catalog):
    """The catalog that is built from each shard's ``Index``.

    A sample is a key that has an image or an array. In shards with no images or arrays at all, every key is a sample.

    ``renamed`` is for our own shards, if their index is missing: the suffix that each field was written under.
    """

    is_published = False  # whether the indexes came from the server, and so may be stale

    def __init__(self, store: Store, indexes: list[Index], renamed: dict[str, str] | None) -> None:
        super().__init__(store)
        self._indexes = indexes
        self._renamed = renamed
        self._places: dict[str, int] = {}  # Each suffix has one number for all shards.
        suffixes = []
        for index in indexes:
            names = map(os.fsdecode, each_name(index["suffixes"]))
            numbers = [self._places.setdefault(name, len(self._places)) for name in names]
            suffixes.append(np.array(numbers, np.int32)[index["suffix"]])
        self._suffix = np.concatenate(suffixes)
        self._offset = np.concatenate([index["offset"] for index in indexes])
        self._size = np.concatenate([index["size"] for index in indexes])
        self._value = np.concatenate([index["value"] for index in indexes])
        self._firsts = np.cumsum([0, *(len(index["sample"]) for index in indexes)])  # of each shard's members
        self._shard = np.repeat(np.arange(len(indexes), dtype=np.int32), np.diff(self._firsts))
        self._number_samples()

    def _number_samples(self) -> None:
        """Count the samples, and give each member its sample's number across all shards, or -1 if it has none."""
        # An anchor is a member that makes its key a sample.
        if self.suffixes_of_images and self._renamed is None:
            anchors = self._among(self.suffixes_of_images)
        else:
            anchors = self._among(list(self._places))
        samples = []
        self._counts: list[int] = []
        self.count = 0
        for index, anchor in zip(self._indexes, np.split(anchors, self._firsts[1:-1]), strict=True):
            # Within a shard the keys with an image come first, so that the rest can be numbered -1.
            count = int(index["sample"][anchor].max(initial=-1)) + 1
            samples.append(np.where(index["sample"] < count, index["sample"] + self.count, -1))
            self._counts.append(count)
            self.count += count
        self._sample = np.concatenate(samples)

    def _among(self, suffixes: list[str]) -> np.ndarray:
        """Return a mask of the members that have one of these suffixes."""
        chosen = np.zeros(len(self._places), np.bool_)
        chosen[[self._places[suffix] for suffix in suffixes]] = True
        return chosen[self._suffix]

    def _fault(self, member: int, problem: str) -> DataError:
        shard = self._shard[member]
        names = self._indexes[shard]["names"].tobytes().split(b"\0")
        name = names[member - self._firsts[shard]].decode(errors="replace")
        return data_error(self.store.files[shard].path, f"member {name}", problem)

    def _at(self, chosen: np.ndarray) -> Picked:
        links = chosen[self._offset[chosen] < 0]
        if len(links):
            raise self._fault(links[0], "is a link or a sparse file. Pack the shard with `tar -h --hard-dereference`.")
        picked = Picked(self.store, self._shard[chosen], self._offset[chosen], self._size[chosen], self._value[chosen])
        largest = int(picked.sizes.argmax())
        path = self.store.files[picked.which[largest]].path
        place = f"byte {picked.offsets[largest]:,}"
        limits.require(path, place, "the size of a member", picked.sizes[largest], limits.IMAGE_BYTES)
        return picked

    def pick(self, suffixes: list[str], what: str, remedy: str = "") -> Picked:
        chosen = np.flatnonzero(self._among(suffixes))
        samples = self._sample[chosen]
        if np.array_equal(samples, np.arange(self.count)):
            return self._at(chosen)
        strays = chosen[samples < 0]
        if len(strays):
            raise self._fault(strays[0], "its sample has no image (an image file or .npy).")
        chosen = chosen[np.argsort(samples, kind="stable")]
        repeats = np.flatnonzero(np.diff(self._sample[chosen]) == 0)
        if len(repeats):
            earlier = chosen[repeats[0]]
            later = chosen[repeats[0] + 1]
            if self._suffix[earlier] == self._suffix[later]:
                raise self._fault(later, "has the name of an earlier member. Names must differ.")
            raise self._fault(later, f"its sample has another {what} already. {remedy}")
        lacking = np.setdiff1d(np.arange(self.count), samples)
        if len(lacking):
            first_member = int(np.argmax(self._sample == lacking[0]))
            raise self._fault(first_member, f"its sample has no {what}, unlike others.")
        return self._at(chosen)

    def share_a_sample(self, suffixes: list[str]) -> bool:
        """Return whether any sample has more than one member with these suffixes."""
        return len(suffixes) > 1 and bool(np.bincount(self._sample[self._among(suffixes)]).max() > 1)

    @property
    def has_folders(self) -> bool:
        return any((index["names"] == ord("/")).any() for index in self._indexes)

    def has_name_like(self, pattern: re.Pattern[bytes]) -> bool:
        """Return whether the pattern is found in the members' names, each of which a zero byte ends."""
        return any(pattern.search(index["names"].tobytes()) for index in self._indexes)

    def header_check(self, suffixes: list[str]) -> Callable[[np.ndarray], None]:
        """Return a function that verifies the name and the first bytes of one such member for each of some samples."""
        members = np.flatnonzero(self._among(suffixes) & (self._sample >= 0) & (self._offset >= 0))
        of_sample = np.full(self.count, members[0] if len(members) else 0)
        of_sample[self._sample[members]] = members
        return functools.partial(_read_starts, self.store, self._shard[of_sample], self._offset[of_sample])

    def strays(self) -> list[str]:
        """Return the suffixes of the members that belong to no sample."""
        return [self.all_suffixes()[place] for place in np.unique(self._suffix[self._sample < 0]).tolist()]

    def keys(self) -> Names:
        shards = zip(self._indexes, self._counts, strict=True)
        keys = (key for index, count in shards for key in _keys(index, count))
        return Names(self.count, _Keys(keys))

    def suffixes(self) -> list[str]:
        if self._renamed is not None:
            return list(self._renamed)
        commonest = np.argsort(-np.bincount(self._suffix[self._sample >= 0]), kind="stable")[:_LISTED]
        return [suffix for suffix, place in self._places.items() if place in commonest]

    def members(self, suffix: str, few: bool) -> Picked | None:
        suffix = suffix.lower()
        if suffix not in self._places:
            return None
        if not few:
            return self.pick([suffix], f"{suffix!r}")
        chosen = np.flatnonzero(self._among([suffix]) & (self._offset >= 0))
        if not len(chosen):
            return None
        if extension(suffix) in image_suffixes():
            return self._at(chosen[unlike(self._value[chosen])])
        return self._at(chosen[spread(len(chosen))])

    def all_suffixes(self) -> list[str]:
        return list(self._places)

    def resolve(self, name: str) -> str:
        return (self._renamed or {}).get(name, name)
