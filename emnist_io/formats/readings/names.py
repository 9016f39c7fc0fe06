"""What the name of an array, a column, a file or a folder says about its contents."""

import functools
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
_BESIDE_LABELS = {"set", "data", "id", "ids", "idx", "index", "fine", "coarse", "true", "all", "int", "one", "hot"}
_BOOKKEEPING = {
    *("id", "ids", "uid", "uuid", "index", "indexes", "indices", "idx", "unnamed", "key", "keys", "row", "sample"),
    *("file", "files", "filename", "filenames", "path", "paths", "url", "patient", "page", "sha", "hash", "status"),
    *("axis", "axes", "dim", "slice", "frame", "time", "timestamp", "timestamps", "position", "positions", "angle"),
    *("split", "fold", "kfold", "usage", "subset", "partition", "width", "height"),
    *("run", "seed", "event", "epoch", "exposure"),
}
_SUBSETS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SUBSETS |= dict.fromkeys(("val", "valid", "validation"), "val")
# These name a part of a dataset only beside "train" or each other, as a class may be called "background" too.
_FURTHER_SUBSETS = {"dev", "eval", "evaluation", "extra", "holdout", "pred", "unlabeled", "unlabelled", "background"}


@functools.lru_cache(4096)
def _words_in_order(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name.replace("t10k", "test")))


def words(name: str) -> set[str]:
    """In lower case and without numbers. "XTrain_2" has "x" and "train"."""
    return set(_words_in_order(name))


def last_step(name: str) -> str:
    return name.rpartition("/")[2]


def mentions_labels(name: str) -> bool:
    """Whether any word speaks of labels. This suits file names such as y_digits_test-idx1-ubyte."""
    return any(word in _LABELS | _CLASSES or word.endswith(("label", "labels")) for word in words(last_step(name)))


def _subject(name: str) -> str:
    """The word that says what an array holds: "labels" in digit_labels_train, but "quality" in label_quality."""
    found = [word for word in _words_in_order(last_step(name)) if word not in _BESIDE_LABELS and word not in _SUBSETS]
    if not found or found[0] in ("n", "num", "has", "is") or (found[-1] == "y" and len(found) > 1):
        return ""
    return found[-1]


def says_labels(name: str) -> bool:
    """Whether the name says that the array is the labels. It is then an error if the array does not fit."""
    return _subject(name) in _LABELS or _subject(name).endswith(("label", "labels"))


def suggests_labels(name: str) -> bool:
    """Whether an array of this name is the labels if it fits. "classes" may also be a list of the classes."""
    return says_labels(name) or _subject(name) in _CLASSES


def says_images(name: str) -> bool:
    return bool(words(last_step(name)) & _IMAGES)


def says_masks(name: str) -> bool:
    return bool(words(last_step(name)) & _MASKS)


def is_bookkeeping(name: str) -> bool:
    """Whether it is named as an id, an index, an axis or a split. "class_id" is not."""
    found = words(last_step(name))
    by_word = found & _BOOKKEEPING or ("is" in found and subsets(name))
    return not suggests_labels(name) and (name.lower() in ROW_NUMBER_NAMES or bool(by_word))


def may_number_classes(name: str) -> bool:
    """Whether it is the id of something that could be a class, as species_id is and image_id is not."""
    found = words(last_step(name))
    return "id" in found and len(found) > 1 and not (found - {"id"}) & (_BOOKKEEPING | _IMAGES | {"scan", "study"})


def subsets(name: str) -> set[str]:
    """Which of "train", "val" and "test" it mentions."""
    return {_SUBSETS[word] for word in words(name) if word in _SUBSETS}


def are_subsets(names: Collection[str]) -> bool:
    """Whether these files or folders divide one dataset. A "train" among many classes is a vehicle."""
    named = [found for name in names if (found := subsets(name) or words(name) & _FURTHER_SUBSETS)]
    every = set[str]().union(*named)
    return len(every) > 1 and 2 * len(named) >= len(names) and bool(every & {"train", "test", "evaluation"})


def are_pieces(names: Collection[str]) -> bool:
    """Whether they are named as part1 and part2 are."""
    return all(re.search(r"(part|shard|batch|chunk)\W?_?[0-9]+$", name, re.IGNORECASE) for name in names)


def is_plain_folder(name: str) -> bool:
    """Whether a folder's name says only that it holds pictures, as "images" and "train_img" do."""
    found = words(name)
    return bool(found) and found <= {*_IMAGES - {"x"}, *_SUBSETS, "data", "dataset", "set"}


def without_numbers(name: str) -> str:
    return re.sub(r"[0-9]+", "0", name)


def pixel_order(path: str, names: list[str]) -> list[int] | None:
    """For columns such as pixel0, pixel1, pixel10: their places, sorted by number. None if they are in order."""
    series: dict[str, list[str]] = {}
    for name in names:
        series.setdefault(without_numbers(name), []).append(name)
    if len(series) != 1:
        if any(pixel_order(path, each) for each in series.values()):
            raise data_error(
                path,
                "header",
                "has several series of numbered columns that are out of order. Sort each by its numbers.",
            )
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
