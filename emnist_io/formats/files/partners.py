"""The files that go with a folder's images: beside each with another suffix, or under its name in another folder."""

import functools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ...base.errors import data_error
from ...codecs.suffixes import image_endings, is_image_name
from ...storage.paths import listdir
from ...storage.small_files import SmallFiles
from ...table.column import spread
from ...table.members import Members
from ...table.table import FieldColumn
from ..listing import is_clutter
from ..member_fields import MemberFields
from .folder import walk

MASK_WORDS = rb"[._-](?:masks?|seg|segmentation|labels?|gt)"
MASK_ENDING = re.compile(MASK_WORDS + b"$", re.IGNORECASE)  # as in 0_mask.png
IMAGE_ENDING = re.compile(rb"[._-](?:image|img|rgb|sat|input)$", re.IGNORECASE)  # as in 0_image.png


def stem(name: bytes) -> bytes:
    """Return the name of an image or a CSV file without its suffix."""
    lower = name.lower()
    if lower.endswith(image_endings()) or lower.endswith(b".csv"):
        return name.rpartition(b".")[0]
    return name


def ending_of(suffix: str) -> bytes:
    """Return how the names of a field's files end: ".mask.png" for "mask.png", and "_mask.png" for "_mask.png"."""
    if suffix.startswith(("_", "-")):
        return os.fsencode(suffix)
    return os.fsencode(f".{suffix}")


def _first_word(name: bytes) -> bytes:
    """Return the path up to the first dot in the file's name."""
    dot = name.find(b".", name.rfind(b"/") + 1)
    return name if dot < 0 else name[:dot]


def _keys_to_match(images: list[bytes], masks: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """Return the parts of the names that must agree: no suffixes, and no folders if that leaves them all different."""
    image_keys = list(map(stem, images))
    mask_keys = list(map(stem, masks))
    if all(map(MASK_ENDING.search, mask_keys)) and not any(map(MASK_ENDING.search, image_keys)):
        mask_keys = [MASK_ENDING.sub(b"", key) for key in mask_keys]
        if not any(map(IMAGE_ENDING.search, mask_keys)):
            image_keys = [IMAGE_ENDING.sub(b"", key) for key in image_keys]
    short_image_keys = list(map(os.path.basename, image_keys))
    short_mask_keys = list(map(os.path.basename, mask_keys))
    if len(set(short_image_keys)) == len(images) and len(set(short_mask_keys)) == len(masks):
        return short_image_keys, short_mask_keys
    return image_keys, mask_keys


def _commonest(keys: list[bytes]) -> str:
    return os.fsdecode(Counter(keys).most_common(1)[0][0])


def _without_the_samples(folder: str, names: list[bytes], sample_paths: Iterable[str]) -> list[bytes]:
    """Drop the samples from ``names``. A mask is never its own image, even if both lie in one folder."""
    start = os.path.join(os.path.realpath(folder), "")
    real_folder = functools.cache(os.path.realpath)
    samples = set()
    for path in sample_paths:
        parent, name = os.path.split(path)
        real = os.path.join(real_folder(parent), name)
        if real.startswith(start):
            samples.add(os.fsencode(real[len(start) :]))
    return [name for name in names if name not in samples]


def partners_in(folder: str, samples: list[bytes], whole: bool, sample_paths: Iterable[str] = ()) -> SmallFiles:
    """Return the image in ``folder`` that has each sample's name. With ``whole``, none may be left over.

    Subfolders must match too, unless the file names alone are all different.
    """
    names = list(filter(is_image_name, walk(os.fsencode(folder))))
    names = _without_the_samples(folder, names, sample_paths)
    wanted, keys = _keys_to_match(samples, names)
    if len(set(wanted)) < len(wanted):
        problem = f"cannot be matched by name, as several samples are called {_commonest(wanted)!r}."
        raise data_error(folder, None, problem)
    by_key = dict(zip(keys, names, strict=True))
    if len(by_key) < len(names):
        path = os.path.join(folder, _commonest(keys))
        raise data_error(path, None, "is there with two suffixes. Remove one of them.")
    missing = [sample for sample, key in zip(samples, wanted, strict=True) if key not in by_key]
    if missing:
        problem = f"{os.fsdecode(missing[0])} has no image or .npy of its name here."
        if len(missing) > 1:
            problem += f" Nor have {len(missing) - 1:,} others."
        raise data_error(folder, None, problem)
    left_over = by_key.keys() - set(wanted)
    if whole and left_over:
        problem = "has no image of its name. To use only some of this folder, open the images as a list or a glob."
        raise data_error(os.path.join(folder, os.fsdecode(by_key[min(left_over)])), None, problem)
    return SmallFiles(folder, [by_key[key] for key in wanted])


class Partners(MemberFields):
    """The fields of a folder's samples: one for each suffix of the files beside them, and each of ``folders``.

    ``listed`` has every file of the folder, if the samples are all that it has. No partner may then be left over.
    """

    def __init__(self, folder: str, samples: list[bytes], folders: dict[str, str], listed: list[bytes] | None) -> None:
        self.folder = folder
        self.samples = samples
        self._folders = folders
        self._listed = listed
        self.whole = listed is not None

    def paths(self) -> list[str]:
        # One join and one split, so that no Python runs for each sample.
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
        suffixes = set()
        for key in (stem(self.samples[0]), _first_word(self.samples[0])):
            suffixes = {os.fsdecode(name[len(key) + 1 :]) for name in self._beside if name.startswith(key + b".")}
            if suffixes:
                break
        return [*sorted(suffixes), *self._folders]

    def members(self, suffix: str, few: bool) -> Members | None:
        if folder := self._folders.get(suffix):
            samples = self.samples
            if few:
                samples = [samples[row] for row in spread(len(samples))]
            return partners_in(folder, samples, self.whole and not few)

        ending = ending_of(suffix)
        if not any(name.endswith(ending) for name in self._beside):
            return None
        wanted = self._partner_names(ending)
        present = [name for name in wanted if name in self._beside]
        if not present:
            return None
        if few:
            return SmallFiles(self.folder, [present[row] for row in spread(len(present))])
        self._check_paired(wanted, ending)
        return SmallFiles(self.folder, wanted)

    def _partner_names(self, ending: bytes) -> list[bytes]:
        """Return the name that each sample's file with this ending should have."""
        names = [stem(name) + ending for name in self.samples]
        if self._beside.isdisjoint(names):  # As in a shard, 0.gt.txt also goes with 0.bin.png.
            names = [_first_word(name) + ending for name in self.samples]
        if self._beside.isdisjoint(names):  # 0_mask.png also goes with 0_image.png.
            names = [IMAGE_ENDING.sub(b"", stem(name)) + ending for name in self.samples]
        return names

    def _check_paired(self, wanted: list[bytes], ending: bytes) -> None:
        """Raise if a sample lacks its file, or if a whole folder has an image with this ending left over."""
        for sample, name in zip(self.samples, wanted, strict=True):
            if name not in self._beside:
                path = os.path.join(self.folder, os.fsdecode(sample))
                raise data_error(path, None, f"has no {os.fsdecode(ending)} file of its own, unlike others.")
        left_over = {name for name in self._beside if name.endswith(ending)} - set(wanted)
        if self.whole and left_over and is_image_name(ending):
            raise data_error(os.path.join(self.folder, os.fsdecode(min(left_over))), None, "has no image beside it.")

    def column(self, members: Members, suffix: str, colors: bool = False) -> FieldColumn:
        if suffix in self._folders:
            suffix = "png"
        return super().column(members, suffix, colors)
