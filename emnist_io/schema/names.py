"""What the name of an array, a column, a file or a folder says about its contents."""

import functools
import re
from collections.abc import Collection

LABEL_NAMES = {"label", "labels", "class", "classes", "target", "targets", "y", "digit", "category"}
ROW_NUMBER_NAMES = {"", "unnamed: 0", "index", "id", "imageid", "image_id"}

_LABELS = {"y", "target", "targets", "lbl", "lbls"}
_CLASSES = {"class", "classes", "cls", "category", "categories", "digit", "character", "char", "letter", "emotion"}
_IMAGES = {"x", "image", "images", "img", "imgs", "picture", "pictures", "photo", "photos", "pixel", "pixels"}
_IMAGES |= {"jpeg", "jpegs", "jpg", "png", "pngs"}
_MASKS = {"mask", "masks", "seg", "segmentation", "annotation", "annotations"}
# More words for the folders of a dataset whose samples have several images.
_INPUTS = {"rgb", "input", "inputs", "raw", "original", "originals", "noisy", "lr"}
_OUTPUTS = {"gt", "groundtruth", "truth", "ann", "anno", "manual", "depth", "clean", "hr"}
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
_OTHER_SUBSETS = {"dev", "eval", "evaluation", "extra", "holdout", "pred", "unlabeled", "background"}


@functools.lru_cache(4096)
def _words_in_order(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name.replace("t10k", "test")))


def words(name: str) -> set[str]:
    """Return the words of a name, in lower case and without numbers. "XTrain_2" has "x" and "train"."""
    return set(_words_in_order(name))


def basename(name: str) -> str:
    """Return the last component of a path."""
    return name.rpartition("/")[2]


def mentions_labels(name: str) -> bool:
    """Whether any word speaks of labels. This suits file names such as y_digits_test-idx1-ubyte."""
    return any(word in _LABELS | _CLASSES or word.endswith(("label", "labels")) for word in words(basename(name)))


def _subject(name: str) -> str:
    """Return the word that says what an array holds: "labels" in digit_labels_train, but "quality" in label_quality."""
    all_words = _words_in_order(basename(name))
    meaningful = [word for word in all_words if word not in _BESIDE_LABELS and word not in _SUBSETS]
    if not meaningful or meaningful[0] in ("n", "num", "has", "is"):
        return ""
    if meaningful[-1] == "y" and len(meaningful) > 1:  # a coordinate, such as pos_y
        return ""
    return meaningful[-1]


def says_labels(name: str) -> bool:
    """Whether the name says that the array is the labels. It is then an error if the array does not fit."""
    return _subject(name) in _LABELS or _subject(name).endswith(("label", "labels"))


def suggests_labels(name: str) -> bool:
    """Whether an array of this name is the labels if it fits. "classes" may also be a list of the classes."""
    return says_labels(name) or _subject(name) in _CLASSES


def says_images(name: str) -> bool:
    return bool(words(basename(name)) & _IMAGES)


def says_masks(name: str) -> bool:
    return bool(words(basename(name)) & _MASKS)


def says_inputs(name: str) -> bool:
    """Whether a folder of this name would hold a model's inputs."""
    return bool(words(name) & (_IMAGES - {"x"} | _INPUTS))


def says_outputs(name: str) -> bool:
    """Whether a folder of this name would hold what a model is to make of the images in another."""
    output_words = _OUTPUTS | (_LABELS - {"y"}) | {"label", "labels"}
    return says_masks(name) or bool(words(name) & output_words)


def mirrored(names: Collection[str]) -> dict[str, str]:
    """Return the partner of each "x" or "y" among ``names`` that has one, as pos_x has pos_y."""
    axes = {"x", "y"}
    by_words = {}
    for name in names:
        name_words = frozenset(words(name))
        if len(name_words & axes) == 1:
            by_words[name_words] = name
    partners = {}
    for name_words, name in by_words.items():
        partner_words = name_words ^ axes
        if partner_words in by_words:
            partners[name] = by_words[partner_words]
    return partners


def is_bookkeeping(name: str) -> bool:
    """Whether it is named as an id, an index, an axis or a split. "class_id" is not."""
    if suggests_labels(name):
        return False
    name_words = words(basename(name))
    if name.lower() in ROW_NUMBER_NAMES or name_words & _BOOKKEEPING:
        return True
    return "is" in name_words and bool(subsets(name))  # such as is_train


def may_number_classes(name: str) -> bool:
    """Whether it is the id of something that could be a class, as species_id is and image_id is not."""
    name_words = words(basename(name))
    if "id" not in name_words or len(name_words) == 1:
        return False
    return (name_words - {"id"}).isdisjoint(_BOOKKEEPING | _IMAGES | {"scan", "study"})


def subsets(name: str) -> set[str]:
    """Return which of "train", "val" and "test" the name mentions."""
    return {_SUBSETS[word] for word in words(name) if word in _SUBSETS}


def are_subsets(names: Collection[str]) -> bool:
    """Whether these files or folders divide one dataset. A "train" among many classes is a vehicle."""
    all_subsets: set[str] = set()
    subset_names = 0
    for name in names:
        mentioned = subsets(name) or (words(name) & _OTHER_SUBSETS)
        if mentioned:
            all_subsets |= mentioned
            subset_names += 1
    has_main_subset = bool(all_subsets & {"train", "test", "evaluation"})
    return len(all_subsets) > 1 and 2 * subset_names >= len(names) and has_main_subset


def are_pieces(names: Collection[str]) -> bool:
    """Whether they are named as part1 and part2 are."""
    return all(re.search(r"(part|shard|batch|chunk)\W?_?[0-9]+$", name, re.IGNORECASE) for name in names)


def is_plain_folder(name: str) -> bool:
    """Whether a folder's name says only that it holds images, as "images" and "train_img" do."""
    name_words = words(name)
    plain_words = (_IMAGES - {"x"}) | {*_SUBSETS, "data", "dataset", "set"}
    return bool(name_words) and name_words <= plain_words


def by_number(name: str) -> list[str | int]:
    """Return a key that sorts 2.png before 10.png."""
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"([0-9]{1,18})", name)]
