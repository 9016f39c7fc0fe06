"""Which of a folder's pictures are samples, and which are further fields of those, such as masks."""

import os
from collections.abc import Iterator

from ...base.errors import data_error
from ...formats.files import PICTURES, stem
from ...formats.listing import field_name
from ...formats.member_fields import PARTNER_TAGS
from ...storage.paths import isdir
from ...table.field import IMAGE, MASK
from .. import names as say
from ..choices import choice, undecided
from ..folders import paired_folders
from ..options import Options

_MASK_FOLDERS = ("masks", "mask", "labels", "annotations")


def without_partners(names: list[bytes], options: Options) -> list[bytes]:
    """The pictures that are samples. The others have a suffix that is asked for as a field, or one such as mask.png."""

    def without(endings: set[bytes]) -> list[bytes]:
        others = tuple(endings)
        return [name for name in names if not name.lower().endswith(others)] if others else names

    tagged, partners = tuple(b"." + tag + ending for tag in PARTNER_TAGS for ending in PICTURES), set()
    if suspects := [name for name in names if name.lower().endswith(tagged)]:
        stems = set(map(stem, names))
        keys = ((name, stem(name).rpartition(b".")[0]) for name in suspects)
        partners = {name[len(key) :].lower() for name, key in keys if key in stems}
    taken, claimed = ({os.fsencode(f".{x}".lower()) for x in each} for each in (options.taken, options.claimed))
    return without(partners | claimed) or without(partners | taken)


def with_suffix(folder: str, names: list[bytes], suffix: str) -> list[bytes]:
    """The pictures that images= picks by their suffix."""
    if not (found := [name for name in names if name.lower().endswith(os.fsencode(f".{suffix}".lower()))]):
        raise data_error(folder, None, f"has no subfolder {suffix!r} for images=, nor pictures with that suffix.")
    return found


def under(names: list[bytes], subfolder: str) -> list[bytes]:
    start = os.fsencode(subfolder) + b"/"
    return [name[len(start) :] for name in names if name.startswith(start)]


def side_by_side(folder: str, names: list[bytes], options: Options) -> tuple[str, list[str]]:
    """The subfolder that holds the images, or "" for the folder itself, and the subfolders that hold other fields."""
    fields = [name for name in options.claimed if not os.path.isabs(name) and isdir(os.path.join(folder, name))]
    if options.images and isdir(os.path.join(folder, options.images)):
        images = options.images.strip("/")
    elif isdir(os.path.join(folder, "images")):
        images = "images"
    else:
        if not fields:
            return "", []
        starts = tuple(os.fsencode(name) + b"/" for name in fields)
        rest = {x.rpartition(b"/")[0] for x in names if x.lower().endswith(PICTURES) and not x.startswith(starts)}
        return os.fsdecode(min(rest)) if len(rest) == 1 else "", fields

    def stems(subfolder: str) -> set[bytes]:
        return {stem(name) for name in under(names, subfolder) if name.lower().endswith(PICTURES)}

    # A folder with the same names as the images is another field of theirs. Class folders may be numbered alike too,
    # so that takes a name that says so, or an argument.
    others = sorted({os.fsdecode(name.partition(b"/")[0]) for name in names if b"/" in name} - {images})
    others = [name for name in others if stems(name) and not any(x.startswith(f"{name}/") for x in (images, *fields))]
    alike = [name for name in others if name not in fields and stems(name) & stems(images)]
    evident = (fields or {*alike} & {*_MASK_FOLDERS}) and {*others} <= {*fields, *alike}
    return (images, fields + alike) if options.images or evident else ("", fields)


def refuse_pairs(folder: str, names: list[bytes], options: Options) -> None:
    """Refuse subfolders whose files pair up by name. They would pass for classes, and masks for images."""
    if options.has_given_labels or not all(b"/" in name for name in names[:1] + names[-1:]):
        return
    if options.classes and {os.fsdecode(name.partition(b"/")[0]) for name in names} <= set(options.classes):
        return
    if pair := paired_folders(os.fsdecode(stem(name)) for name in names):
        tops = sorted({os.fsdecode(name.partition(b"/")[0]) for name in names})
        as_masks = choice("for masks", images=pair[0], masks=pair[1], fields=(IMAGE, MASK))
        as_field = choice("for other pictures", images=pair[0], fields=(IMAGE, field_name(pair[1])))
        problem = f"the files in {pair[0]!r} and {pair[1]!r} pair up by name, so those folders may not be classes."
        raise undecided(folder, problem, [as_masks, as_field, choice("if they are classes", classes=tops)])
    first_top = names[0].partition(b"/")[0] + b"/"
    beside = [os.fsdecode(stem(name[len(first_top) :])) for name in names[:9] if name.startswith(first_top)]
    if len(beside) < 9 and any(map(say.says_inputs, beside)) and any(map(say.says_outputs, beside)):
        if not any(letter.isdigit() for name in beside for letter in name):
            problem = f"each subfolder seems to be one sample, with pictures such as {beside[0]!r} and {beside[1]!r}."
            remedy = "Pass lists of paths for the images and for masks=. If the subfolders are classes, pass classes=."
            raise data_error(folder, None, f"{problem} {remedy}")


def named_alike(listed: list[bytes], samples: list[bytes]) -> Iterator[str]:
    """For each other file that has a sample's name: its suffix if it lies beside that sample, or else its folder."""
    stems = set(map(stem, samples))
    short = set(map(os.path.basename, stems))
    for name in sorted(set(listed).difference(samples)):
        folder, base = os.path.split(name)
        starts = [base[:place] for place in range(len(base), 0, -1) if base[place : place + 1] == b"."]
        if start := next((x for x in starts if os.path.join(folder, x) in stems), None):
            yield os.fsdecode(base[len(start) + 1 :])
        elif folder and short.intersection(starts):
            yield os.fsdecode(folder.partition(b"/")[0])
