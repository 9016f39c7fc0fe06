"""Which members of a shard make one sample.

By WebDataset's rule a member's name is its sample's key up to the first dot of the file name, and its suffix after
that: 0.png and 0.mask.png are one sample. A shard of ordinary files, such as cat.0.jpg and cat.1.jpg, would come out
as one sample by that rule, so where the names show that, the key ends at the last dot instead.
"""

import hashlib
import re
from array import array
from collections.abc import Iterator

import numpy as np

from ...codecs.suffixes import image_suffixes
from ..member_fields import NUMBER_SUFFIXES, PARTNER_TAGS

_LABELS = {suffix.encode() for suffix in NUMBER_SUFFIXES}
_FIELD_LIKE = re.compile(rb"([a-z][a-z_-]*[0-9]{0,2}\.)+[a-z]+")  # mask.png or view2.jpg, but not 17.jpg


def _image_extensions() -> set[bytes]:
    return {suffix.encode() for suffix in image_suffixes()}


def split_name(name: bytes, first_dot: bool) -> tuple[bytes, bytes]:
    """Split a member's name into its key and its suffix, at the first or the last dot of the file name."""
    if first_dot:
        dot = name.find(b".", name.rfind(b"/") + 1)
    else:
        dot = name.rfind(b".")
    return name[:dot], name[dot + 1 :].lower()


def each_name(names: np.ndarray) -> Iterator[bytes]:
    """Iterate over the names in an array of bytes that has a zero after each name."""
    return (match[1] for match in re.finditer(rb"([^\0]*)\0", names.tobytes()))


def has_extension(suffixes: list[bytes], extensions: set[bytes]) -> np.ndarray:
    """Return, for each suffix, whether its last part is one of ``extensions``."""
    return np.array([suffix.rpartition(b".")[2] in extensions for suffix in suffixes], np.bool_)


def group(names: np.ndarray, first_dot: bool) -> dict[str, np.ndarray]:
    """Return each member's sample, and its suffix as an index into "suffixes". Samples are in their images' order."""
    digests = bytearray()
    member_suffixes = array("i")
    suffix_numbers: dict[bytes, int] = {}
    for name in each_name(names):
        key, suffix = split_name(name, first_dot)
        digests += hashlib.blake2b(key, digest_size=12).digest()
        member_suffixes.append(suffix_numbers.setdefault(suffix, len(suffix_numbers)))
    suffix_of_member = np.array(member_suffixes, np.int32)
    is_image = has_extension(list(suffix_numbers), _image_extensions())[suffix_of_member]
    images_first = np.argsort(~is_image, kind="stable")
    _, firsts, key_of = np.unique(np.frombuffer(digests, "V12")[images_first], return_index=True, return_inverse=True)
    sample_of_key = np.argsort(np.argsort(firsts))  # Keys are ranked by their first appearance.
    sample = np.empty(len(suffix_of_member), np.int32)
    sample[images_first] = sample_of_key[key_of]
    suffixes = np.frombuffer(b"".join(suffix + b"\0" for suffix in suffix_numbers), np.uint8)
    return {
        "sample": sample,
        "suffix": suffix_of_member,
        "suffixes": suffixes,
        "first_dot": np.array(first_dot),
    }


def _per_sample(grouped: dict[str, np.ndarray], extensions: set[bytes]) -> np.ndarray:
    """Count each sample's members that have one of these extensions."""
    chosen = has_extension(list(each_name(grouped["suffixes"])), extensions)[grouped["suffix"]]
    return np.bincount(grouped["sample"][chosen], minlength=grouped["sample"].max(initial=-1) + 1)


def _shows_fields(grouped: dict[str, np.ndarray], crowded: np.ndarray) -> bool:
    """Return whether the suffixes of the samples with several images, which ``crowded`` marks, look like fields."""
    suffixes = list(each_name(grouped["suffixes"]))
    uses = np.bincount(grouped["suffix"][crowded[grouped["sample"]]], minlength=len(suffixes))
    are_images = has_extension(suffixes, _image_extensions())
    for suffix, count, is_image in zip(suffixes, uses, are_images, strict=True):
        if count and suffix.partition(b".")[0] in PARTNER_TAGS:
            return True
        # Numbered views, such as 0.1.jpg, are fields only if they share something else, such as 0.json.
        if is_image:
            is_field_like = _FIELD_LIKE.fullmatch(suffix) is not None
        else:
            is_field_like = b"." not in suffix
        if count > 1 and is_field_like:
            return True
    return False


def group_by_evidence(names: np.ndarray) -> dict[str, np.ndarray]:
    """Group members by WebDataset's rule, unless the dots before the last are plainly part of the samples' names.

    The result also says whether the shard "has_fields": samples of several images.
    """
    grouped = group(names, first_dot=True)
    crowded = _per_sample(grouped, _image_extensions()) > 1
    if crowded.any():
        by_last_dot = group(names, first_dot=False)
        image_counts = _per_sample(by_last_dot, _image_extensions())
        each_has_a_label = (image_counts <= 1).all() and (_per_sample(by_last_dot, _LABELS) == image_counts).all()
        if each_has_a_label or not _shows_fields(grouped, crowded):
            return by_last_dot | {"has_fields": np.array(False)}
    return grouped | {"has_fields": np.array(crowded.any())}
