"""When a dataset has no labels: the files near it that look like them. They are named in a warning, and not taken."""

import itertools
import os
from collections.abc import Callable
from contextlib import suppress

from ..base.errors import DataError
from . import label_tables, outside
from .labels import set_labels
from .parts import Convention, Options, Part, is_clutter
from .readings import names
from .readings.choices import NO_LABELS, NONE_FOUND, choice, doubt
from .readings.folders import BY_PARENT

_MOST_ENTRIES, _MOST_FILES, _LARGEST_FILE = 5000, 6, 256 << 20


def _files_in(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        found = [entry for entry in itertools.islice(entries, _MOST_ENTRIES) if not is_clutter(entry.name)]
        return sorted(entry.path for entry in found if entry.is_file() and 0 < entry.stat().st_size <= _LARGEST_FILE)
    return []


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path).removesuffix(".gz"))[0]


def _fits(path: str, parts: list[Part], samples: list[str] | None, options: Options) -> list[str]:
    """The arguments that would take labels from this file. The list is empty if the file does not fit the samples."""
    whole = Part(parts[0].path, Convention(None, False, 0, ""), rows=sum(part.count or 0 for part in parts))
    with suppress(DataError, OSError):
        if not outside.is_text_table(path):
            set_labels(whole, outside.open_file(path, "labels"), path, "", options)
            return [choice(labels=path)]
        table = label_tables.line_up(path, samples, parts, options, whole=False)
        columns, are_labels = table.candidates(options, asked=True)
        return [choice(labels=path)] if are_labels else table.choices(columns)[:-1]
    return []


def doubt_of_no_labels(parts: list[Part], paths_of_samples: Callable[[], list[str]], options: Options) -> str | None:
    first, has_names = parts[0].path, parts[0].keys is not None
    if parts[0].ours or not os.path.isabs(first):
        return None
    inside = _files_in(first) if os.path.isdir(first) and parts[0].keys_are_paths else []
    near = [
        path for path in inside + _files_in(os.path.dirname(first)) if all(path != part.path for part in parts[:99])
    ]
    subset, own = names.subsets(_stem(first)), names.words(_stem(first))
    near = [path for path in near if not names.words(_stem(path)) & label_tables.NOT_THE_TRUTH]
    near = [path for path in near if names.subsets(_stem(path)) <= subset or not subset]
    called = [path for path in near if names.mentions_labels(_stem(path))]
    tables = [x for x in near if has_names and x.lower().endswith(label_tables.SUFFIXES)]
    tables = [
        x
        for x in tables
        if x not in inside and (names.words(_stem(x)) & {*own, "metadata", "annotations"} or len(tables) < 4)
    ]
    likeliest_first = sorted(dict.fromkeys(called + tables), key=lambda path: -len(names.words(_stem(path)) & own))
    suspects = likeliest_first[:_MOST_FILES]
    samples = paths_of_samples() if has_names and suspects else None
    problem = NONE_FOUND if parts[0].labels is None else "the labels count its folders, whose names look like ids."
    if choices := [each for path in suspects for each in _fits(path, parts, samples, options)]:
        return doubt(first, f"{problem} But a file nearby looks like labels.", [*choices, NO_LABELS])
    if parts[0].labels is not None:
        return None
    meant = [path for path in inside if _stem(path).lower() in ("labels", "metadata", "train")]
    meant = [path for path in meant if path.lower().endswith(label_tables.SUFFIXES)]
    if meant and not label_tables.table_beside(meant, paths_of_samples(), options):
        choices = [choice("to learn why it does not fit", labels=meant[0]), NO_LABELS]
        return doubt(first, f"{NONE_FOUND} But {os.path.basename(meant[0])} may be meant to hold them.", choices)
    folders = {os.path.basename(os.path.dirname(part.path)) for part in parts}
    if not has_names and len(folders) > 1 and not names.are_subsets(folders) and all(part.count == 1 for part in parts):
        return doubt(first, f"{NONE_FOUND} But the files lie in several folders.", [BY_PARENT, NO_LABELS])
    return None
