"""The members of several shards, from which each field's are picked: one for each sample."""

import os
from collections.abc import Iterable

import numpy as np

from ...base import limits
from ...base.errors import DataError, data_error
from ...codecs import image
from ...storage.gzip_ranges import SPAN_BYTES, GzipStore
from ...storage.store import Store
from ...table.column import Column, InMemory, Names, Wrapper
from ...table.file_rows import FileRows
from ...table.members import Members
from ...table.table import Typed, typed
from .. import labels
from ..member_fields import EXAMPLES, MemberFields, arrays_in, extension, labels_in, spread
from ..parts import Options
from .grouping import each_name, split_name
from .headers import members
from .index import PER_MEMBER, Index, shared_npy_header

_LISTED = 100  # suffixes, the commonest, that `describe` looks at


class Picked:
    """One member for each sample."""

    def __init__(self, store: Store, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> None:
        self.store, self.which, self.offsets, self.sizes = store, which, offsets, sizes
        self.values = np.empty(0)  # see `Index`; they are dropped once the column is made

    def __len__(self) -> int:
        return len(self.offsets)

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = self.sizes[indices]
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        data = np.empty(bounds[-1], np.uint8)
        self.store.gather(self.which[indices], self.offsets[indices], sizes, data)
        return data, bounds

    def place(self, index: int) -> tuple[str, str | None]:
        """Names are not kept, so this walks the shard again."""
        file = self.store.files[self.which[index]]
        name = next(name for name, offset, _, _ in members(file) if offset == self.offsets[index])
        return file.path, f"member {name.decode(errors='replace')}"


class _Gzipped(Wrapper):
    """Says which samples share a span of a gzip stream, for the cache and for shuffling by blocks."""

    def __init__(self, inner: Column, found: Picked) -> None:
        super().__init__(inner)
        self.method, self.costly, self.chunk_bytes = f"gzip inflated in memory, {inner.method}", True, SPAN_BYTES
        changes = (np.diff(found.which) != 0) | (np.diff(found.offsets // SPAN_BYTES) != 0)
        self._starts = np.concatenate([[0], np.flatnonzero(changes) + 1])

    def chunk_starts(self) -> np.ndarray | None:
        return self._starts


class _Keys:
    """Gives a sample's key by its number."""

    def __init__(self, keys: Iterable[bytes]) -> None:
        self._text = b"".join(key + b"\0" for key in keys)
        self._ends = np.concatenate([[-1], np.flatnonzero(np.frombuffer(self._text, np.uint8) == 0)])

    def __call__(self, sample: int) -> str:
        return os.fsdecode(self._text[self._ends[sample] + 1 : self._ends[sample + 1]])


class Catalog(MemberFields):
    """A sample is a key that has a picture or an array. In shards that have none at all, every key is one."""

    def __init__(self, store: Store, indexes: list[Index], renamed: dict[str, str] | None) -> None:
        """``renamed`` is given for our own shards: the suffix that each field was written under."""
        self._store, self._indexes, self._renamed, self._places = store, indexes, renamed, dict[str, int]()
        suffixes = []
        for index in indexes:
            own = [self._places.setdefault(os.fsdecode(x), len(self._places)) for x in each_name(index["suffixes"])]
            suffixes.append(np.array(own, np.int32)[index["suffix"]])
        self._suffix = np.concatenate(suffixes)
        _, _, self._offset, self._size, self._value = (np.concatenate([x[key] for x in indexes]) for key in PER_MEMBER)
        self._firsts = np.cumsum([0, *(len(index["sample"]) for index in indexes)])  # of each shard's members
        self._shard = np.repeat(np.arange(len(indexes), dtype=np.int32), np.diff(self._firsts))
        self.pictures = [suffix for suffix in self._places if extension(suffix) in image.SUFFIXES]
        anchors = self._among(self.pictures if self.pictures and renamed is None else list(self._places))
        # Within a shard the keys with a picture come first, so that the rest can be numbered -1.
        samples, self._counts = [], list[int]()
        for index, anchor in zip(indexes, np.split(anchors, self._firsts[1:-1]), strict=True):
            count = int(index["sample"][anchor].max(initial=-1)) + 1
            samples.append(np.where(index["sample"] < count, index["sample"] + sum(self._counts), -1))
            self._counts.append(count)
        self._sample, self.count = np.concatenate(samples), sum(self._counts)

    def _among(self, suffixes: list[str]) -> np.ndarray:
        """Which members have one of these suffixes."""
        chosen = np.zeros(len(self._places), np.bool_)
        chosen[[self._places[suffix] for suffix in suffixes]] = True
        return chosen[self._suffix]

    def _fault(self, member: int, problem: str) -> DataError:
        shard = self._shard[member]
        names = self._indexes[shard].get("names", np.empty(0, np.uint8)).tobytes().split(b"\0")
        name = names[min(member - self._firsts[shard], len(names) - 1)].decode(errors="replace")
        return data_error(self._store.files[shard].path, f"member {name}", problem)

    def _at(self, chosen: np.ndarray) -> Picked:
        for member in chosen[self._offset[chosen] < 0][:1]:
            raise self._fault(member, "is a link or a sparse file. Pack the shard with `tar -h --hard-dereference`.")
        picked = Picked(self._store, self._shard[chosen], self._offset[chosen], self._size[chosen])
        largest = int(picked.sizes.argmax())
        path, place = self._store.files[picked.which[largest]].path, f"byte {picked.offsets[largest]:,}"
        limits.require(path, place, "the size of a member", picked.sizes[largest], limits.IMAGE_BYTES)
        picked.values = self._value[chosen]
        return picked

    def pick(self, suffixes: list[str], what: str, remedy: str = "") -> Picked:
        """Each sample's one member with one of these suffixes. ``what`` names such a member in an error."""
        chosen = np.flatnonzero(self._among(suffixes))
        samples = self._sample[chosen]
        if np.array_equal(samples, np.arange(self.count)):
            return self._at(chosen)
        for member in chosen[samples < 0][:1]:
            raise self._fault(member, "its sample has no image (.png, .jpg or .npy).")
        chosen = chosen[np.argsort(samples, kind="stable")]
        for at in np.flatnonzero(np.diff(self._sample[chosen]) == 0)[:1]:
            if self._suffix[chosen[at]] == self._suffix[chosen[at + 1]]:
                raise self._fault(chosen[at + 1], "has the name of an earlier member. Names must differ.")
            raise self._fault(chosen[at + 1], f"its sample has another {what} already. {remedy}")
        for sample in np.setdiff1d(np.arange(self.count), samples)[:1]:
            raise self._fault(int(np.argmax(self._sample == sample)), f"its sample has no {what}, unlike others.")
        return self._at(chosen)

    def image_suffixes(self, options: Options) -> list[str]:
        """Those under which the images lie: each sample's only picture, or else the one with a plain suffix."""
        found = [suffix for suffix in self.pictures if suffix not in options.taken]
        if len(found) < 2 or np.bincount(self._sample[self._among(found)]).max() < 2:
            return found
        found = [suffix for suffix in found if "." not in suffix] or found
        return [suffix for suffix in found if suffix not in options.claimed] or found

    def label_suffixes(self, options: Options) -> list[str]:
        found = [suffix for suffix in self._places if extension(suffix) in labels.SUFFIXES]
        return [suffix for suffix in found if suffix not in options.claimed] or found

    def labels(self, picked: Picked) -> np.ndarray:
        """They were parsed when the shards were scanned. If one could not be, parsing again names it."""
        return labels_in(picked) if np.isnan(picked.values).any() else picked.values.astype(np.int64)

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
        if extension(suffix) in image.SUFFIXES:
            return self._at(chosen[_unlike(self._value[chosen])]) if len(chosen) else None
        return self._at(chosen[spread(len(chosen))]) if len(chosen) else None

    def column(self, members: Members, suffix: str, colours: bool = False) -> Typed:
        assert isinstance(members, Picked)
        if extension(suffix) in labels.SUFFIXES and not np.isnan(members.values).any():
            return typed("", InMemory(self.labels(members)))
        field, column = (
            self._arrays(members, colours) if extension(suffix) in image.SUFFIXES else super().column(members, suffix)
        )
        members.values = np.empty(0)
        return field, _Gzipped(column, members) if isinstance(self._store, GzipStore) else column

    def _arrays(self, picked: Picked, colours: bool) -> Typed:
        if (picked.values == picked.values[0]).all():
            start = self._store.read(picked.which[0], picked.offsets[0], min(picked.sizes[0], 1024)).tobytes()
            if npy := shared_npy_header(start, picked.sizes[0]):
                header = image.npy_header(npy)
                shape = (len(picked), *header.shape)
                return typed("", FileRows(self._store, picked.which, picked.offsets + len(npy), 1, shape, header.dtype))
        return arrays_in(picked, _unlike(picked.values), colours)

    def resolve(self, name: str) -> str:
        return (self._renamed or {}).get(name, name)


def _unlike(forms: np.ndarray) -> np.ndarray:
    """Some members that between them have different headers. Where the scan saw no header, a few from all over."""
    known = np.sort(np.unique(forms, return_index=True)[1])[:EXAMPLES] if (forms != forms[0]).any() else [0]
    return np.union1d(known, spread(len(forms))) if np.isnan(forms).any() else np.array(known)


def _keys(index: Index, count: int) -> list[bytes]:
    if "first" in index:
        return [b"%09d" % number for number in range(int(index["first"]), int(index["first"]) + count)]
    keys = [b""] * count
    for name, sample in zip(each_name(index["names"]), index["sample"].tolist(), strict=True):
        if sample < count and not keys[sample]:
            keys[sample] = split_name(name, bool(index["first_dot"]))[0]
    return keys
