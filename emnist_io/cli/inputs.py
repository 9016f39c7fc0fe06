"""What a program such as ``python -m train`` must know about the paths that it is given, before it opens them."""

import os
from typing import Any

from ..codecs.suffixes import image_suffixes
from ..formats import files, hdf5, idx
from ..formats.registry import FORMATS, common_format, containers_in, format_of
from ..schema import external
from ..schema.options import is_external
from ..storage.lookup import file_at, identity
from ..storage.paths import PathLike, absolute, isdir, isfile
from ..storage.urls.names import is_url


def pillow_suffixes() -> tuple[str, ...]:
    """Return the suffixes of the image files that Pillow opens, each with its dot."""
    return tuple(f".{suffix}" for suffix in image_suffixes() if suffix != "npy")


def check_file(path: PathLike) -> None:
    """Raise a clear error for a missing file, an empty file or a folder."""
    file_at(path)


def images_below(folder: str) -> list[str]:
    """Return the sorted paths of the image files in a folder and its subfolders."""
    names = sorted(map(os.fsdecode, files.walk(os.fsencode(folder))))
    suffixes = pillow_suffixes()
    return [os.path.join(folder, name) for name in names if name.lower().endswith(suffixes)]


def is_stored_as(paths: list[str], format: str) -> bool:
    return common_format(paths) == format


def may_name_samples(labels: str) -> bool:
    """Return whether ``labels`` is a text table, whose rows may name the samples."""
    return external.is_text_table(labels)


def options_for(paths: list[str], given: dict[str, Any]) -> dict[str, Any]:
    """Return the options of ``open_dataset`` that have a value, without those that mean nothing for these files."""
    accepted = set(FORMATS[common_format(paths)].arguments)
    if is_external(given.get("labels")):
        accepted.add("label")
    unused = {"label", "images"} - accepted
    return {name: value for name, value in given.items() if value is not None and name not in unused}


def identity_of_files(paths: list[str], options: dict[str, Any]) -> str:
    """Return a key that changes with any file or folder that the dataset depends on."""
    dependencies = list(paths)
    if is_external(options.get("labels")):
        dependencies.append(absolute(options["labels"]))
    for folder in filter(isdir, paths):
        dependencies += [os.path.join(folder, name) for name in containers_in(folder)]
    for path in dict.fromkeys(dependencies):
        if isfile(path) and not is_url(path) and format_of(path) == "hdf5":
            dependencies += hdf5.files_behind(path)
    for path in paths:
        if format_of(path) == "idx":
            labels_path = idx.labels_beside(path)
            if labels_path:
                dependencies.append(labels_path)
    return identity(dependencies)
