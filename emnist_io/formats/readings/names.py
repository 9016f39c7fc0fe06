"""What the name of an array, a column, a file or a folder says about its contents."""

import re
from collections.abc import Collection

from ...base.errors import data_error

LABEL_NAMES = {"label", "labels", "class", "classes", "target", "targets", "y", "digit", "category"}
ROW_NUMBER_NAMES = {"", "unnamed: 0", "index", "id", "imageid", "image_id"}

_LABELS = {"y", "target", "targets", "lbl", "lbls"}
_CLASSES = {"class", "classes", "cls", "category", "categories", "digit"}
_IMAGES = {"x", "image", "images", "img", "imgs", "picture", "pictures", "photo", "photos", "pixel", "pixels"}
_IMAGES |= {"jpeg", "jpegs", "jpg", "png", "pngs"}
_MASKS = {"mask", "masks", "seg", "segmentation", "annotation", "annotations"}
_BOOKKEEPING = {
    *("id", "ids", "uid", "uuid", "index", "indexes", "indices", "idx", "unnamed", "key", "keys", "row"),
    *("file", "files", "filename", "filenames", "path", "paths", "url", "patient", "subject", "writer"),
    *("axis", "axes", "dim", "slice", "frame", "time", "timestamp", "timestamps", "position", "positions"),
    *("split", "fold", "kfold", "usage", "subset", "partition", "width", "height"),
}
_PIECES = {"part", "shard", "batch", "chunk"}
_SUBSETS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SUBSETS |= dict.fromkeys(("val", "valid", "validation"), "val")


def words(name: str) -> set[str]:
    """In lower case and without numbers. "XTrain_2" has "x" and "train"."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name.replace("t10k", "test"))}


def last_step(name: str) -> str:
    return name.rpartition("/")[2]


def says_labels(name: str) -> bool:
    """Such an array is meant as the labels, so it is an error if it does not fit."""
    return any(word in _LABELS or word.endswith(("label", "labels")) for word in words(last_step(name)))


def suggests_labels(name: str) -> bool:
    """Such an array is the labels if it fits. One called "classes" may just as well list the classes."""
    return says_labels(name) or bool(words(last_step(name)) & _CLASSES)


def says_images(name: str) -> bool:
    return bool(words(last_step(name)) & _IMAGES)


def says_masks(name: str) -> bool:
    return bool(words(last_step(name)) & _MASKS)


def is_bookkeeping(name: str) -> bool:
    """Whether it is named as an id, an index, an axis or a split. "class_id" is not."""
    found = words(last_step(name))
    by_word = found & _BOOKKEEPING or ("is" in found and subsets(name))
    return not suggests_labels(name) and (name.lower() in ROW_NUMBER_NAMES or bool(by_word))


def subsets(name: str) -> set[str]:
    """Which of "train", "val" and "test" it mentions."""
    return {_SUBSETS[word] for word in words(name) if word in _SUBSETS}


def are_subsets(names: Collection[str]) -> bool:
    """Whether these files or folders divide one dataset. A "train" among many classes is a vehicle."""
    named = [found for name in names if (found := subsets(name))]
    return len(set[str]().union(*named)) > 1 and 2 * len(named) >= len(names)


def are_pieces(names: Collection[str]) -> bool:
    """Whether they are named as part1 and part2 are."""
    return all(words(name) & _PIECES for name in names)


def is_plain_folder(name: str) -> bool:
    """Whether a folder's name says only that it holds pictures, as "images" and "train_img" do."""
    found = words(name)
    return bool(found) and found <= {*_IMAGES - {"x"}, *_SUBSETS, "data", "dataset", "set"}


def without_numbers(name: str) -> str:
    return re.sub(r"[0-9]+", "0", name)


def pixel_order(path: str, names: list[str]) -> list[int] | None:
    """For columns such as pixel0, pixel1, pixel10: their places, sorted by number. None if they are in order."""
    if len({*map(without_numbers, names)}) != 1:
        return None
    numbers = [tuple(int(number) for number in re.findall(r"[0-9]{1,18}", name)) for name in names]
    order = sorted(range(len(names)), key=numbers.__getitem__)
    if order == list(range(len(names))):
        return None
    # Of two numbers, either may be the row, unless they are written as in 1x1 ... 28x28.
    if len(set(numbers)) < len(numbers) or (len(numbers[0]) > 1 and not re.fullmatch(r"[0-9x]+", names[0])):
        at = next(at for at in range(1, len(names)) if numbers[at] < numbers[at - 1])
        problem = f"{names[at]!r} comes after {names[at - 1]!r}, and the names do not say where each pixel belongs."
        raise data_error(path, "header", f"{problem} Put the columns in order, row by row.")
    return order
