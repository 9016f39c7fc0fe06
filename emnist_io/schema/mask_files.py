"""Refuse files that would pass for samples, but are masks. The rules are the same for folders and for shards."""

import os
import re
from collections.abc import Iterator

from ..base.errors import data_error
from ..formats.files import stem
from ..formats.files.partners import IMAGE_ENDING, MASK_ENDING, MASK_WORDS
from ..table.field import IMAGE, MASK, field_name
from . import names as naming
from .choices import choice, undecided
from .folders import paired_folders
from .options import Options

# These are searched for in many names at once, each of which ends in a zero byte.
MASK_NAME = re.compile(MASK_WORDS + rb"\.[^./\0]+\0", re.IGNORECASE)
MASK_FOLDER = re.compile(rb"(?:^|(?<=[/\0]))(masks|labels|annotations)/", re.IGNORECASE)

# Any folder that may hold masks. It only spares a closer look at most shards.
MAY_HOLD_MASKS = re.compile(rb"(?:mask|label|seg|ann|truth|gt)[^/\0]*/", re.IGNORECASE)

AS_LISTS = "a list of paths for the images, and another for masks="


def unsuffixed(name: bytes) -> bytes:
    """Return what an image's name and its mask's have in common: 0 for 0.jpg, 0_image.jpg and 0_mask.png."""
    return IMAGE_ENDING.sub(b"", MASK_ENDING.sub(b"", stem(name)))


def _likeness_to_a_mask(name: bytes) -> int:
    if name.lower().endswith((b".jpg", b".jpeg")):  # JPEG would change a mask's values.
        return 0
    if name.lower().endswith(b".npy"):
        return 3
    if name.lower().endswith((b".png", b".gif")):
        return 2
    return 1


def _sharing_a_stem(names: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    if len({name[name.rfind(b".") :] for name in names}) == 1:
        return
    first_with: dict[bytes, bytes] = {}
    for name in names:
        other = first_with.setdefault(name.rpartition(b".")[0], name)
        if other != name:
            image, mask = sorted((other, name), key=_likeness_to_a_mask)
            yield image, mask


def _differing_by_a_suffix(names: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    if not MASK_NAME.search(b"\0".join(names) + b"\0"):
        return
    images = {unsuffixed(name): name for name in names if not MASK_ENDING.search(stem(name))}
    for name in names:
        if MASK_ENDING.search(stem(name)) and unsuffixed(name) in images:
            yield images[unsuffixed(name)], name


def masks_among(names: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yield each pair of an image and what may be its mask, in one folder."""
    yield from _differing_by_a_suffix(names)
    yield from _sharing_a_stem(names)


def refuse_masks_beside_images(folder: str, names: list[bytes]) -> None:
    pair = next(masks_among(names), None)
    if pair is None:
        return
    image, mask = pair
    shared = stem(image)
    if shared != stem(mask):
        shared = unsuffixed(mask)
    suffix = os.fsdecode(mask[len(shared) :]).removeprefix(".")
    problem = f"{os.fsdecode(mask)!r} may be the mask of {os.fsdecode(image)!r}, and so no sample."
    choices = [
        choice("for masks", masks=suffix, fields=(IMAGE, MASK)),
        "a list of paths with labels= if both are samples",
    ]
    raise undecided(folder, problem, choices)


def _paired_siblings(names: list[bytes]) -> str | None:
    """Return a folder such as ground_truth, whose files pair up with those of a folder such as images beside it."""
    folders = {os.fsdecode(name.rpartition(b"/")[0]) for name in names}

    def keys_in(folder: str) -> set[bytes]:
        start = os.fsencode(folder) + b"/"
        return {unsuffixed(name[len(start) :]) for name in names if name.startswith(start)}

    inputs = [folder for folder in folders if naming.says_inputs(naming.basename(folder))]
    if not inputs:
        return None
    for folder in sorted(folders):
        if not naming.says_outputs(naming.basename(folder)):
            continue
        siblings = [other for other in inputs if other != folder and os.path.dirname(other) == os.path.dirname(folder)]
        if siblings:  # One pair shows the layout.
            masks = keys_in(folder)
            paired = masks & keys_in(siblings[0])
            return folder if 2 * len(paired) > len(masks) else None
    return None


def mask_folder_among(names: list[bytes], options: Options) -> str | None:
    """Return a folder of masks at any depth, unless all images lie in it or the user has called it a class."""
    if options.has_given_labels and options.labels_name != "parent":
        return None
    folders = {os.fsdecode(name) for name in MASK_FOLDER.findall(b"\0".join(names))}
    if folders and all(map(MASK_FOLDER.search, names)):
        return None
    if not folders:
        sibling = _paired_siblings(names)
        if sibling:
            folders = {sibling}
    classes = set(options.classes or ())
    if options.labels_name == "parent":
        classes |= {os.fsdecode(name.partition(b"/")[0]) for name in names}
    return min((folder for folder in folders if naming.basename(folder) not in classes), default=None)


def refuse_mask_folders(folder: str, names: list[bytes], options: Options) -> None:
    masks = mask_folder_among(names, options)
    if masks is None:
        return
    tops = sorted({os.fsdecode(name.partition(b"/")[0]) for name in names})
    choices = [AS_LISTS]
    if masks in tops:
        choices.append(choice("if it is a class", classes=tops))
    raise undecided(folder, f"the images in {masks!r} may be masks, and so no samples.", choices)


def refuse_paired_folders(folder: str, names: list[bytes], options: Options) -> None:
    """Refuse subfolders whose files pair up by name. They would pass for classes, and masks for images."""
    if options.has_given_labels or b"/" not in names[0] or b"/" not in names[-1]:
        return

    def tops() -> list[str]:
        return sorted({os.fsdecode(name.partition(b"/")[0]) for name in names})

    if options.classes and set(tops()) <= set(options.classes):
        return
    if pair := paired_folders(os.fsdecode(stem(name)) for name in names):
        images, others = pair
        choices = [
            choice("for masks", images=images, masks=others, fields=(IMAGE, MASK)),
            choice("for other images", images=images, fields=(IMAGE, field_name(others))),
            choice("if they are classes", classes=tops()),
        ]
        problem = f"the files in {images!r} and {others!r} pair up by name, so those folders may not be classes."
        raise undecided(folder, problem, choices)
    _refuse_a_folder_for_each_sample(folder, names)


def _refuse_a_folder_for_each_sample(folder: str, names: list[bytes]) -> None:
    first_top = names[0].partition(b"/")[0] + b"/"
    stems = [os.fsdecode(stem(name[len(first_top) :])) for name in names[:9] if name.startswith(first_top)]
    if len(stems) == 9 or any(letter.isdigit() for name in stems for letter in name):
        return
    if any(map(naming.says_inputs, stems)) and any(map(naming.says_outputs, stems)):
        problem = f"each subfolder seems to be one sample, with images such as {stems[0]!r} and {stems[1]!r}."
        remedy = "Pass lists of paths for the images and for masks=. If the subfolders are classes, pass classes=."
        raise data_error(folder, None, f"{problem} {remedy}")
