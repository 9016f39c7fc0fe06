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


def _images() -> set[bytes]:
    return {suffix.encode() for suffix in image_suffixes()}


def split_name(name: bytes, first_dot: bool) -> tuple[bytes, bytes]:
    """A member's key and its suffix."""
    dot = name.find(b".", name.rfind(b"/") + 1) if first_dot else name.rfind(b".")
    return name[:dot], name[dot + 1 :].lower()


def each_name(names: np.ndarray) -> Iterator[bytes]:
    """``names`` is bytes, with a zero after each name."""
    return (match[1] for match in re.finditer(rb"([^\0]*)\0", names.tobytes()))


def has_extension(suffixes: list[bytes], extensions: set[bytes]) -> np.ndarray:
    return np.array([suffix.rpartition(b".")[2] in extensions for suffix in suffixes], np.bool_)


def group(names: np.ndarray, first_dot: bool) -> dict[str, np.ndarray]:
    """Each member's sample, and its suffix as a place in ``suffixes``. Samples come in the order of their images."""
    digests, suffix, places = bytearray(), array("i"), dict[bytes, int]()
    for name in each_name(names):
        key, ending = split_name(name, first_dot)
        digests += hashlib.blake2b(key, digest_size=12).digest()
        suffix.append(places.setdefault(ending, len(places)))
    pictures_first = np.argsort(~has_extension(list(places), _images())[np.array(suffix, np.int32)], kind="stable")
    _, firsts, key_of = np.unique(np.frombuffer(digests, "V12")[pictures_first], return_index=True, return_inverse=True)
    sample = np.empty(len(suffix), np.int32)
    sample[pictures_first] = np.argsort(np.argsort(firsts))[key_of]
    suffixes = np.frombuffer(b"".join(ending + b"\0" for ending in places), np.uint8)
    return {
        "sample": sample,
        "suffix": np.array(suffix, np.int32),
        "suffixes": suffixes,
        "first_dot": np.array(first_dot),
    }


def _per_sample(grouped: dict[str, np.ndarray], extensions: set[bytes]) -> np.ndarray:
    """How many members with one of these extensions each sample has."""
    chosen = has_extension(list(each_name(grouped["suffixes"])), extensions)[grouped["suffix"]]
    return np.bincount(grouped["sample"][chosen], minlength=grouped["sample"].max(initial=-1) + 1)


def _shows_fields(grouped: dict[str, np.ndarray], crowded: np.ndarray) -> bool:
    """Whether the suffixes of the samples that have several pictures, which are ``crowded``, look like fields."""
    suffixes = list(each_name(grouped["suffixes"]))
    uses = np.bincount(grouped["suffix"][crowded[grouped["sample"]]], minlength=len(suffixes))
    for suffix, count, is_encoded_image in zip(suffixes, uses, has_extension(suffixes, _images()), strict=True):
        if count and suffix.partition(b".")[0] in PARTNER_TAGS:
            return True
        # Numbered views, such as 0.1.jpg, are fields only if they share something else, such as 0.json.
        if count > 1 and (_FIELD_LIKE.fullmatch(suffix) if is_encoded_image else b"." not in suffix):
            return True
    return False


def group_by_evidence(names: np.ndarray) -> dict[str, np.ndarray]:
    """``group`` by WebDataset's rule, unless the dots before the last are plainly part of the samples' names.

    The result also says whether the shard "has_fields": samples of several pictures.
    """
    grouped = group(names, first_dot=True)
    crowded = _per_sample(grouped, _images()) > 1
    if crowded.any():
        by_last_dot = group(names, first_dot=False)
        suffixes_of_images = _per_sample(by_last_dot, _images())
        each_has_a_label = (suffixes_of_images <= 1).all() and (
            _per_sample(by_last_dot, _LABELS) == suffixes_of_images
        ).all()
        if each_has_a_label or not _shows_fields(grouped, crowded):
            return by_last_dot | {"has_fields": np.array(False)}
    return grouped | {"has_fields": np.array(crowded.any())}
