"""Whether the folders that samples lie in are their classes."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from . import names
from .choices import NO_LABELS, choice, undecided

PARENT = "parent"  # labels="parent" makes each innermost folder a class
BY_PARENT = choice("to make each innermost folder a class", labels=PARENT)


def are_classes(tops: Collection[str]) -> bool:
    """Whether the folders that lie directly in the opened folder are classes, by their names."""
    if len(tops) == 1:
        return not names.is_plain_folder(*tops)
    is_one_name = len({*map(names.without_numbers, tops)}) == 1 and names.is_plain_folder(min(tops))  # images_001, ...
    return not (is_one_name or names.are_subsets(tops) or names.are_pieces(tops))


def not_classes(folder: str, tops: Sequence[str], tables: dict[str, str]) -> Exception:
    """The error for subfolders that are no classes. ``tables`` has the table of labels for some of ``tops``."""
    choices = [
        choice(path=os.path.join(folder, top), **({"labels": tables[top]} if top in tables else {})) for top in tops
    ]
    what = f"its only folder, {tops[0]!r}, holds" if len(tops) == 1 else f"{', '.join(map(repr, tops[:5]))} are"
    problem = f"{what} {'further folders' if len(tops) == 1 else 'parts of a dataset, and not its classes'}."
    return undecided(folder, problem, [*choices, BY_PARENT, NO_LABELS])


def _divide_one_dataset(roots: Sequence[str]) -> bool:
    """Whether these paths differ only as train and test do, or as part1 and part2."""
    steps = [root.split("/") for root in roots]
    differing = [found for found in map(set, zip(*map(reversed, steps), strict=False)) if len(found) > 1]
    return not differing or names.are_subsets(differing[0]) or names.are_pieces(differing[0])


def innermost_classes(folders: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """The class of each folder, given as a path. ``wanted`` is what classes= lists.

    A class has its folder's name. Folders of one name are one class if they lie in parts of one dataset, or if
    ``wanted`` has that name. Otherwise all classes are named by their paths, as "Greek/character01" is.
    """
    same_name = defaultdict(list)
    for folder in folders:
        same_name[names.last_step(folder)].append(folder)
    if all(name in wanted or _divide_one_dataset(each) for name, each in same_name.items()):
        return {folder: names.last_step(folder) for folder in folders}
    steps = {folder: folder.split("/") for folder in folders}
    shared = len(os.path.commonprefix([each[:-1] for each in steps.values()]))
    tops = {each[shared] for each in steps.values()}
    shared += names.are_subsets(tops) and all(len(each) > shared + 1 for each in steps.values())
    return {folder: "/".join(each[shared:]) for folder, each in steps.items()}


def refuse_false_friends(roots: Sequence[str], classes: Sequence[Sequence[str]]) -> None:
    """Refuse to merge classes that only share a name, as Greek/character01 and Latin/character01 do."""
    every = sorted({name for each in classes for name in each})
    if len(every) == sum(map(len, classes)) or _divide_one_dataset(roots):
        return
    stems = {re.sub(r"[0-9]+$", "", name) for name in every}
    counts_up = len(stems) == 1 and re.search(r"[^0-9]0*[01]$", every[0])
    if counts_up and len(stem := stems.pop()) > 2 and not names.suggests_labels(stem):
        merged = choice("if they are", classes=every) if len(every) <= 12 else "classes= with their names if they are"
        problem = f"has folders such as {every[0]!r}, and so has {roots[0]}, but they need not be the same classes."
        raise undecided(roots[1], problem, [choice("to keep them apart", labels=PARENT), merged])
