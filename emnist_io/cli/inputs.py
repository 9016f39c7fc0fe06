"""What a program such as ``python -m train`` must know about the paths that it is given, before it opens them."""

import os
from typing import Any

from ..codecs.image import SUFFIXES
from ..formats import files, hdf5
from ..formats.registry import common_format, containers_in, format_of
from ..schema import outside
from ..schema.arrays import idx
from ..schema.readers import arguments_of
from ..storage.finding import file_at, identity
from ..storage.paths import PathLike, absolute, isdir, isfile
from ..storage.remote.names import is_url

# Pillow cannot read the datasets' .npy, but it reads three kinds that they do not.
PILLOW_SUFFIXES = tuple(f".{suffix}" for suffix in (*SUFFIXES, "gif", "pgm", "ppm") if suffix != "npy")


def check_file(path: PathLike) -> None:
    """Raises a clear error for a missing file, an empty file or a folder."""
    file_at(path)


def pictures_below(folder: str) -> list[str]:
    names = sorted(map(os.fsdecode, files.walk(os.fsencode(folder))))
    return [os.path.join(folder, name) for name in names if name.lower().endswith(PILLOW_SUFFIXES)]


def is_stored_as(paths: list[str], format: str) -> bool:
    return common_format(paths) == format


def may_name_samples(labels: str) -> bool:
    return outside.is_text_table(labels)


def options_for(paths: list[str], given: dict[str, Any]) -> dict[str, Any]:
    """The options of ``open_dataset`` that have a value, without those that mean nothing for these files."""
    taken = set(arguments_of(common_format(paths)))
    if outside.is_file_or_array(given.get("labels")):
        taken.add("label")
    unused = {"label", "images"} - taken
    return {name: value for name, value in given.items() if value is not None and name not in unused}


def identity_of_files(paths: list[str], options: dict[str, Any]) -> str:
    """A key that changes with any file or folder that the dataset depends on."""
    found = paths + ([absolute(options["labels"])] if outside.is_file_or_array(options.get("labels")) else [])
    found += [os.path.join(path, name) for path in paths if isdir(path) for name in containers_in(path)]
    formats = {path: format_of(path) for path in found if isfile(path) and not is_url(path)}
    found += [behind for path, format in formats.items() if format == "hdf5" for behind in hdf5.files_behind(path)]
    found += [beside for path in paths if format_of(path) == "idx" and (beside := idx.labels_beside(path))]
    return identity(found)
