"""The files that go with a folder's images: beside each with another suffix, or under its name in another folder."""

import functools
import os
import re
from collections import Counter
from collections.abc import Iterator

from ...base.errors import data_error
from ...codecs import image
from ...storage.paths import listdir, subfolders
from ...storage.remote import access
from ...storage.remote.names import is_url
from ...storage.small_files import SmallFiles
from ...table.members import Members
from ...table.table import Typed
from ..listing import is_clutter
from ..member_fields import MemberFields, spread

SUFFIXES = (*image.SUFFIXES, "gif", "pbm", "pgm", "ppm")  # In shards, members of the last four come as bytes.
PICTURES = tuple(f".{suffix}".encode() for suffix in SUFFIXES)
MASK_ENDING = re.compile(rb"[._-](masks?|seg|segmentation|labels?|gt)$")  # as in 0_mask.png


def _walk_remote(root: str) -> Iterator[bytes]:
    """Level by level, so that many folders are listed at once."""
    prefixes = [""]
    while prefixes:
        access.current().prepare("listing", folders := [f"{root}/{prefix}".rstrip("/") for prefix in prefixes])
        found = [(prefix, set(subfolders(x)), listdir(x)) for prefix, x in zip(prefixes, folders, strict=True)]
        prefixes = [f"{prefix}{name}/" for prefix, below, _ in found for name in sorted(below) if not is_clutter(name)]
        for prefix, below, names in found:
            yield from (os.fsencode(prefix + name) for name in names if name not in below and not is_clutter(name))


def walk(root: bytes, prefix: bytes = b"", above: tuple[bytes, ...] = ()) -> Iterator[bytes]:
    if not prefix and is_url(os.fsdecode(root)):
        yield from _walk_remote(os.fsdecode(root))
        return
    folder = os.path.realpath(os.path.join(root, prefix))
    if folder in above:  # a link back to a folder further up
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] in b"._Rr" and is_clutter(os.fsdecode(entry.name)):
                continue
            if entry.is_dir():
                yield from walk(root, prefix + entry.name + b"/", (*above, folder))
            else:
                yield prefix + entry.name


def stem(name: bytes) -> bytes:
    return name.rpartition(b".")[0] if name.lower().endswith((*PICTURES, b".csv")) else name


def _first_word(name: bytes) -> bytes:
    """Without anything from the first dot of the file's name on."""
    dot = name.find(b".", name.rfind(b"/") + 1)
    return name if dot < 0 else name[:dot]


def partners_in(folder: str, samples: list[bytes], whole: bool) -> SmallFiles:
    """The picture in ``folder`` that has each sample's name. With ``whole``, none may be left over.

    Subfolders must match too, unless the file names alone are all different.
    """
    names = [name for name in walk(os.fsencode(folder)) if name.lower().endswith(PICTURES)]
    wanted, found = list(map(stem, samples)), list(map(stem, names))
    if len(set(wanted)) < len(wanted):
        twice = os.fsdecode(Counter(wanted).most_common(1)[0][0])
        raise data_error(folder, None, f"cannot be matched by name, as several samples are called {twice!r}.")
    if all(map(MASK_ENDING.search, found)) and not any(map(MASK_ENDING.search, wanted)):
        found = [MASK_ENDING.sub(b"", name) for name in found]
    short, short_found = ([os.path.basename(name) for name in each] for each in (wanted, found))
    if len(set(short)) == len(short) and len(set(short_found)) == len(found):
        wanted, found = short, short_found
    by_stem = dict(zip(found, names, strict=True))
    if len(by_stem) < len(names):
        twice = os.fsdecode(Counter(found).most_common(1)[0][0])
        raise data_error(os.path.join(folder, twice), None, "is there with two suffixes. Remove one of them.")
    if missing := [sample for sample, name in zip(samples, wanted, strict=True) if name not in by_stem]:
        more = f" Nor have {len(missing) - 1:,} others." if len(missing) > 1 else ""
        raise data_error(folder, None, f"{os.fsdecode(missing[0])} has no picture or .npy of its name here.{more}")
    if whole and (extra := by_stem.keys() - set(wanted)):
        problem = "has no image of its name. To use only some of this folder, open the images as a list or a glob."
        raise data_error(os.path.join(folder, os.fsdecode(by_stem[min(extra)])), None, problem)
    return SmallFiles(folder, [by_stem[name] for name in wanted])


class Partners(MemberFields):
    """The fields of a folder's samples: one for each suffix of the files beside them, and each of ``folders``."""

    picture_suffixes = SUFFIXES

    def __init__(self, folder: str, samples: list[bytes], folders: dict[str, str], listed: list[bytes] | None) -> None:
        """``listed`` has every file of the folder if the samples are all of its own. No partner may be left over."""
        self.folder, self.samples, self._folders, self._listed = folder, samples, folders, listed
        self.whole = listed is not None

    def paths(self) -> list[str]:
        start = b"\0" + os.fsencode(self.folder) + b"/"
        return os.fsdecode(start + start.join(self.samples)).split("\0")[1:]

    def _list_parents(self) -> Iterator[bytes]:
        for parent in {os.path.dirname(name) for name in self.samples}:
            for name in listdir(os.path.join(self.folder, os.fsdecode(parent)).rstrip("/") or "/"):
                yield os.path.join(parent, os.fsencode(name))

    @functools.cached_property
    def _beside(self) -> set[bytes]:
        """The files in the samples' folders that are not samples."""
        if self._listed is not None and len(self._listed) == len(self.samples):
            return set()
        others = set(self._listed or self._list_parents()).difference(self.samples)
        return {name for name in others if not is_clutter(os.fsdecode(name))}

    def suffixes(self) -> list[str]:
        found = set()
        for key in (stem(self.samples[0]), _first_word(self.samples[0])):
            found = {os.fsdecode(name[len(key) + 1 :]) for name in self._beside if name.startswith(key + b".")}
            if found:
                break
        return [*sorted(found), *self._folders]

    def members(self, suffix: str, few: bool) -> Members | None:
        if folder := self._folders.get(suffix):
            some = [self.samples[row] for row in spread(len(self.samples))] if few else self.samples
            return partners_in(folder, some, self.whole and not few)
        ending = b"." + os.fsencode(suffix)
        if not any(name.endswith(ending) for name in self._beside):
            return None
        wanted = [stem(name) + ending for name in self.samples]
        if self._beside.isdisjoint(wanted):  # As in a shard, 0.gt.txt also goes with 0.bin.png.
            wanted = [_first_word(name) + ending for name in self.samples]
        if not (present := [name for name in wanted if name in self._beside]):
            return None
        if few:
            return SmallFiles(self.folder, [present[row] for row in spread(len(present))])
        for sample, name in zip(self.samples, wanted, strict=True):
            if name not in self._beside:
                path = os.path.join(self.folder, os.fsdecode(sample))
                raise data_error(path, None, f"has no .{suffix} file of its own, unlike others.")
        extra = {name for name in self._beside if name.endswith(ending)} - set(wanted)
        if self.whole and extra and ending.endswith(PICTURES):
            raise data_error(os.path.join(self.folder, os.fsdecode(min(extra))), None, "has no image beside it.")
        return SmallFiles(self.folder, wanted)

    def column(self, members: Members, suffix: str, colours: bool = False) -> Typed:
        return super().column(members, "png" if suffix in self._folders else suffix, colours)
