"""Whether the folders that samples lie in are their classes."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from ..formats.files.partners import IMAGE_ENDING, MASK_ENDING
from ..formats.series import without_numbers
from . import names
from .choices import NO_LABELS, choice, undecided

PARENT = "parent"  # labels="parent" makes each innermost folder a class
BY_PARENT = choice("to make each innermost folder a class", labels=PARENT)

MASK_FOLDERS = ("masks", "mask", "labels", "annotations")
NEVER_CLASSES = ("images", "masks", "labels", "annotations")  # unless the user says so

_MOST_FIELDS = 8  # More folders than this are not the fields of one sample.
_PLAIN_FILES = {"sample", "pic", "file", "item", "example", "glyph", "digit", "char", "train", "test", "val"}


def are_classes(tops: Collection[str]) -> bool:
    """Whether the folders that lie directly in the opened folder are classes, by their names."""
    if any(top.lower() in NEVER_CLASSES for top in tops):
        return False
    if len(tops) == 1:
        return not names.is_plain_folder(*tops)
    is_one_name = len({*map(without_numbers, tops)}) == 1 and names.is_plain_folder(min(tops))  # images_001, ...
    return not (is_one_name or names.are_subsets(tops) or names.are_pieces(tops))


def look_like_ids(tops: Collection[str]) -> bool:
    """Whether they differ only in a number, as the folders of patients do, and their name does not say "class"."""
    return len({*map(without_numbers, tops)}) == 1 and not names.mentions_labels(min(tops))


def _only_count(stems: set[str]) -> bool:
    """Whether they are named as 0, 1, 2 or img_001, img_002, which is how the files of each class often are."""
    prefixes = set()
    largest = 0
    for stem in stems:
        match = re.fullmatch(r"(\D*)([0-9]{1,9})", names.basename(stem))
        if not match:
            return False
        prefixes.add(match[1])
        largest = max(largest, int(match[2]))
    if len(prefixes) > 1:
        return False
    prefix = prefixes.pop()
    is_plain = len(prefix.strip("_- ")) <= 2 or names.says_images(prefix) or names.words(prefix) <= _PLAIN_FILES
    return is_plain and largest <= 2 * len(stems)


def _pair_up(tops: dict[str, set[str]], one: str, other: str) -> bool:
    """Whether the files of two folders are fields of the same samples. ``tops`` has the stems in each folder."""
    stems = tops[one]
    other_stems = tops[other]
    is_input = names.says_inputs(one) and not names.says_inputs(other)
    is_output = names.says_outputs(other) and not names.says_outputs(one)
    if is_input or is_output:
        return 2 * len(stems & other_stems) > min(len(stems), len(other_stems))
    return len(tops) <= 3 and len(stems) > 1 and stems == other_stems and not _only_count(stems)


def paired_folders(stems: Iterable[str]) -> tuple[str, str] | None:
    """Return two top folders whose files pair up by name, the likelier images first.

    ``stems`` are paths with no suffix.
    """
    tops = defaultdict(set)
    for stem in stems:
        top, _, rest = stem.partition("/")
        shared_part = IMAGE_ENDING.sub(b"", MASK_ENDING.sub(b"", os.fsencode(rest)))
        tops[top].add(os.fsdecode(shared_part))
        if len(tops) > _MOST_FIELDS:
            return None
    if names.are_subsets(tops) or names.are_pieces(tops):
        return None
    in_order = sorted(tops, key=lambda top: (names.says_outputs(top), not names.says_inputs(top), top))
    pairs = itertools.combinations([top for top in in_order if tops[top] != {""}], 2)
    return next((pair for pair in pairs if _pair_up(tops, *pair)), None)


def not_classes(folder: str, tops: Sequence[str], tables: dict[str, str]) -> Exception:
    """Return the error for subfolders that are no classes. ``tables`` has the table of labels for some of ``tops``."""
    choices = []
    for top in tops:
        path = os.path.join(folder, top)
        if top in tables:
            choices.append(choice(path=path, labels=tables[top]))
        else:
            choices.append(choice(path=path))
    if len(tops) == 1:
        problem = f"its only folder, {tops[0]!r}, holds further folders."
    else:
        problem = f"{', '.join(map(repr, tops[:5]))} are parts of a dataset, and not its classes."
    return undecided(folder, problem, [*choices, BY_PARENT, NO_LABELS])


def _divide_one_dataset(roots: Sequence[str]) -> bool:
    """Whether these paths differ only as train and test do, or as part1 and part2. The last difference decides."""
    from_the_end = [reversed(root.split("/")) for root in roots]
    for components in zip(*from_the_end, strict=False):
        distinct = set(components)
        if len(distinct) > 1:
            return names.are_subsets(distinct) or names.are_pieces(distinct)
    return True


def innermost_classes(folders: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """Return the class of each folder, which is given as a path. ``wanted`` is what classes= lists.

    A class has its folder's name. Folders of one name are one class if they lie in parts of one dataset, or if
    ``wanted`` has that name. Otherwise all classes are named by their paths, as "Greek/character01" is.
    """
    same_name = defaultdict(list)
    for folder in folders:
        same_name[names.basename(folder)].append(folder)
    if all(name in wanted or _divide_one_dataset(paths) for name, paths in same_name.items()):
        return {folder: names.basename(folder) for folder in folders}

    split_paths = {folder: folder.split("/") for folder in folders}
    start = len(os.path.commonprefix([components[:-1] for components in split_paths.values()]))
    tops = {components[start] for components in split_paths.values()}
    if names.are_subsets(tops) and all(len(components) > start + 1 for components in split_paths.values()):
        start += 1  # "train" and "test" are no part of a class's name.
    return {folder: "/".join(components[start:]) for folder, components in split_paths.items()}


def refuse_unrelated_classes(roots: Sequence[str], classes: Sequence[Sequence[str]]) -> None:
    """Refuse to merge classes that only share a name, as Greek/character01 and Latin/character01 do."""
    all_classes = sorted({name for root_classes in classes for name in root_classes})
    if len(all_classes) == sum(map(len, classes)) or _divide_one_dataset(roots):
        return
    stems = {re.sub(r"[0-9]+$", "", name) for name in all_classes}
    counts_up = len(stems) == 1 and re.search(r"[^0-9]0*[01]$", all_classes[0])
    if not counts_up:
        return
    (stem,) = stems
    if len(stem) <= 2 or names.words(stem) & names.LABEL_NAMES:
        return
    if len(all_classes) <= 12:
        merged = choice("if they are", classes=all_classes)
    else:
        merged = "classes= with their names if they are"
    problem = f"has folders such as {all_classes[0]!r}, and so has {roots[0]}, but they need not be the same classes."
    raise undecided(roots[1], problem, [choice("to keep them apart", labels=PARENT), merged])
