"""What is known about EMNIST: splits, class names, file names and sizes."""

import os
import re
import string
from dataclasses import dataclass

SHAPE = (1, 28, 28)
PIXELS = 28 * 28


@dataclass(frozen=True)
class Split:
    """One of EMNIST's splits as NIST published it. ``classes`` has a character for each class, in the labels' order."""

    classes: str
    train_rows: int
    test_rows: int
    first_label: int = 0  # the number of the first class in NIST's and Kaggle's files


_MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"

SPLITS = {
    "balanced": Split(_MERGED, 112_800, 18_800),
    "byclass": Split(string.digits + string.ascii_uppercase + string.ascii_lowercase, 697_932, 116_323),
    "bymerge": Split(_MERGED, 697_932, 116_323),
    "digits": Split(string.digits, 240_000, 40_000),
    "letters": Split(string.ascii_uppercase, 124_800, 20_800, first_label=1),
    "mnist": Split(string.digits, 60_000, 10_000),
}

_NAME = re.compile(rf"emnist-({'|'.join(SPLITS)})(?![a-z0-9])", re.IGNORECASE)
_PUBLISHED = re.compile(rf"{_NAME.pattern}-(train|test)(\.csv|-images[-.]idx3-ubyte)(\.gz)?", re.IGNORECASE)


def split_of(path: str | os.PathLike[str]) -> str | None:
    """Return the split of a file that is named as NIST or Kaggle publish it: ``emnist-balanced-train.csv``."""
    match = _PUBLISHED.fullmatch(os.path.basename(path))
    return match[1].lower() if match else None


def split_in_name(path: str) -> str | None:
    """Return the split that any name starts with, as ``emnist-balanced-small.csv`` does."""
    match = _NAME.match(os.path.basename(path))
    return match[1].lower() if match else None


def names_a_split(data: object) -> bool:
    """Return whether ``data`` is the name of a split to download. A file or a folder of that name comes first."""
    return isinstance(data, str) and data in SPLITS and not os.path.exists(data)


def check_split(split: str) -> Split:
    """Return the split of this name, or raise ``ValueError``."""
    if split not in SPLITS:
        raise ValueError(f"Unknown split {split!r}. EMNIST has {', '.join(SPLITS)}.")
    return SPLITS[split]
