"""Which of a folder's images are samples, and which are other fields of those, such as masks."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ...base.errors import data_error
from ...codecs.suffixes import image_endings, is_image_name
from ...formats import text_tables
from ...formats.files import Folder, stem
from ...formats.files.partners import ending_of
from ...formats.member_fields import PARTNER_TAGS
from ...storage.paths import absolute, isdir
from ..folders import MASK_FOLDERS, are_classes
from ..mask_files import masks_among, unsuffixed
from ..options import Options

_MOST_PREVIEWS = 3


class Subfolders(NamedTuple):
    """The subfolders of a dataset that has one for each field."""

    images: str  # empty for the folder itself
    fields: list[str]


def _without_endings(names: list[bytes], endings: set[bytes]) -> list[bytes]:
    if not endings:
        return names
    others = tuple(endings)
    return [name for name in names if not name.lower().endswith(others)]


def _partner_endings(names: list[bytes]) -> set[bytes]:
    """Return endings such as .mask.png, which are never those of samples if the rest of the name is a sample's."""
    tags = tuple(b"." + tag for tag in PARTNER_TAGS)
    suspects = [name for name in names if name.rpartition(b".")[0].lower().endswith(tags)]
    if not suspects:
        return set()
    stems = set(map(stem, names))
    endings = set()
    for name in suspects:
        sample = stem(name).rpartition(b".")[0]
        if sample in stems:
            endings.add(name[len(sample) :].lower())
    return endings


def without_partners(folder: str, names: list[bytes], options: Options) -> list[bytes]:
    """Return the images that are samples. The others have a suffix such as mask.png, or one that fields= asks for."""
    if isinstance(options.masks, str | os.PathLike) and absolute(options.masks) == folder:
        masks = {mask for _, mask in masks_among(names) if unsuffixed(mask) != stem(mask)}
        names = [name for name in names if name not in masks]
    partners = _partner_endings(names)
    claimed = {ending_of(name.lower()) for name in options.claimed}
    taken = {ending_of(name.lower()) for name in options.taken}
    return _without_endings(names, partners | claimed) or _without_endings(names, partners | taken)


def with_suffix(folder: str, names: list[bytes], suffix: str) -> list[bytes]:
    """Return the images that images= picks by their suffix."""
    ending = ending_of(suffix.lower())
    chosen = [name for name in names if name.lower().endswith(ending)]
    if not chosen:
        raise data_error(folder, None, f"has no subfolder {suffix!r} for images=, nor images with that suffix.")
    return chosen


def without_previews(folder: Folder, names: list[bytes], options: Options) -> list[bytes]:
    """Drop the images that lie beside the class folders, as ``ImageFolder`` does, if they are only a few."""
    loose = [name for name in names if b"/" not in name]
    if not loose or len(loose) == len(names) or (options.has_given_labels and options.labels_name != "parent"):
        return names
    label_files = (*map(os.fsencode, text_tables.SUFFIXES), b".cls", b".json")
    loose_stems = set(map(stem, loose))
    if any(name.endswith(label_files) and name.rpartition(b".")[0] in loose_stems for name in folder.names):
        return names
    sizes = Counter(os.fsdecode(name.partition(b"/")[0]) for name in names if b"/" in name)
    if len(sizes) < 2 or not are_classes(sizes) or len(loose) > min(_MOST_PREVIEWS, *sizes.values()):
        return names
    return [name for name in names if b"/" in name]


def under(names: list[bytes], subfolder: str) -> list[bytes]:
    """Return the names that lie below ``subfolder``, relative to it."""
    start = os.fsencode(subfolder) + b"/"
    return [name[len(start) :] for name in names if name.startswith(start)]


def _only_other_subfolder(names: list[bytes], fields: list[str]) -> str:
    starts = tuple(os.fsencode(name) + b"/" for name in fields)
    others = {name.rpartition(b"/")[0] for name in names if is_image_name(name) and not name.startswith(starts)}
    return os.fsdecode(others.pop()) if len(others) == 1 else ""


def _named_like_images(folder: Folder, images: str, subfolders: list[str]) -> list[str]:
    """Return those of ``subfolders`` that share a file name with the subfolder ``images``."""
    if not subfolders:
        return []

    def stems_in(subfolder: str) -> set[bytes]:
        return {unsuffixed(name) for name in under(folder.names, subfolder) if is_image_name(name)}

    image_stems = stems_in(images)
    return [name for name in subfolders if stems_in(name) & image_stems]


def field_folders(folder: Folder, options: Options) -> Subfolders:
    """Return the subfolder that holds the images, and those that hold other fields."""
    fields = [name for name in options.claimed if not os.path.isabs(name) and isdir(os.path.join(folder.path, name))]
    if options.images_name and isdir(os.path.join(folder.path, options.images_name)):
        images = options.images_name.strip("/")
    elif isdir(os.path.join(folder.path, "images")) and "images" not in (options.classes or ()):
        images = "images"
    elif fields:
        return Subfolders(_only_other_subfolder(folder.names, fields), fields)
    else:
        return Subfolders("", fields)

    # A folder with the same names as the images is another field of theirs. Class folders may be numbered alike too,
    # so that takes a name that says so, or an argument.
    tops = {os.fsdecode(name.partition(b"/")[0]) for name in folder.names if b"/" in name and is_image_name(name)}
    above_chosen = {name.partition("/")[0] for name in (images, *fields)}
    others = sorted(tops - above_chosen)
    alike = _named_like_images(folder, images, others)
    is_evident = (fields or set(alike) & set(MASK_FOLDERS)) and alike == others
    if options.images_name or is_evident:
        return Subfolders(images, fields + alike)
    return Subfolders("", fields)


def named_alike(listed: list[bytes], samples: list[bytes]) -> Iterator[str]:
    """Yield for each other file with a sample's name its suffix if it lies beside that sample, or else its folder."""
    stems = set(map(stem, samples))
    short_stems = set(map(os.path.basename, stems))
    for name in sorted(set(listed).difference(samples)):
        folder, base = os.path.split(name)
        starts = [base[:place] for place in range(len(base), 0, -1) if base[place : place + 1] == b"."]
        start = next((start for start in starts if os.path.join(folder, start) in stems), None)
        if start:
            yield os.fsdecode(base[len(start) + 1 :])
        elif folder and short_stems.intersection(starts):
            yield os.fsdecode(folder.partition(b"/")[0])


def images_among(names: list[bytes]) -> list[bytes]:
    endings = image_endings()
    return [name for name in names if name.lower().endswith(endings)]
