"""From the paths of a dataset to its parts. The registry opens each source, and its type says how it is laid out."""

import fnmatch
import functools
import os
from collections.abc import Callable

from ..base.errors import NoRows
from ..base.threads import ordered_map
from ..formats.registry import FORMATS, Request, Source, containers_in
from ..storage.paths import isdir
from ..storage.store_choice import fetch_starts
from ..storage.urls.names import is_url
from . import names, shards
from .arrays import idx
from .arrays import parts as arrays
from .choices import choice, undecided
from .csv import parts as csv
from .files import parts as files
from .many import open_many
from .options import Options
from .part import Part

_REMOTE_THREADS = 8  # that open files, and mostly wait


@functools.singledispatch
def _parts_of(source: Source, options: Options) -> list[Part]:
    """Find the images and the labels in a source. Each of the functions below takes one type of source."""
    raise NotImplementedError


for _finder in (arrays.parts_of, idx.parts_of, csv.parts_of, files.parts_of, shards.parts_of):
    _parts_of.register(_finder)


def _patterns_for_subsets(file_names: list[str]) -> list[str]:
    patterns = []
    for subset in dict.fromkeys(frozenset(names.subsets(name)) for name in file_names):
        members = [name for name in file_names if names.subsets(name) == subset]
        pattern = f"{os.path.commonprefix(members)}*{os.path.splitext(members[0])[1]}"
        if len(members) > 1 and fnmatch.filter(file_names, pattern) == members:
            patterns.append(pattern)
        else:
            patterns += members
    return patterns


def files_of(path: str) -> list[str]:
    """Return a file, or the files of a folder. Raise if those mix training and test data."""
    file_names = containers_in(path) if isdir(path) else []
    if not file_names:
        return [path]
    if names.are_subsets(file_names):
        choices = [choice(path=os.path.join(path, pattern)) for pattern in _patterns_for_subsets(file_names)]
        raise undecided(path, "holds several parts of a dataset.", choices)
    return [os.path.join(path, name) for name in file_names]


def _without_linked(parts: list[Part]) -> list[Part]:
    """Drop the files whose data another one includes, as an Eiger master file does."""
    linked: set[str] = set()
    for part in parts:
        if part.linked_files:
            linked |= part.linked_files - {os.path.realpath(part.path)}
    if not linked:
        return parts
    return [part for part in parts if os.path.realpath(part.path) not in linked] or parts


def each_file(paths: list[str], read: Callable[[str], Part], forks: bool = False) -> list[Part]:
    """Return a part for each file that is not empty.

    ``forks`` says that reading a file only reads its index, so that it may be done in another process.
    """

    def read_unless_empty(path: str) -> Part | None:
        try:
            return read(path)
        except NoRows:
            if len(paths) == 1:
                raise
            return None

    if len(paths) > 1 and any(map(is_url, paths)):
        fetch_starts(paths)  # `common_format` has not seen the files of a folder, nor run for a named format.
        opened = list(ordered_map(read_unless_empty, paths, _REMOTE_THREADS))
    elif forks:
        opened = open_many(read_unless_empty, paths)
    else:
        opened = list(map(read_unless_empty, paths))
    return _without_linked([part for part in opened if part] or [read(paths[0])])


def read_parts(paths: list[str], format: str, options: Options) -> list[Part]:
    """Open the paths in this format, and find the wanted images and labels in each file or folder."""
    options = options.for_the_data()
    asked = (*options.claimed, options.images_name or "")

    def read(some_paths: list[str]) -> list[Part]:
        request = Request(some_paths, options.cache, options.encoding, asked, options.array)
        with FORMATS[format].open(request) as source:
            return _parts_of(source, options)

    if FORMATS[format].opens_together:
        return read(paths)
    file_paths = [file for path in paths for file in files_of(path)]
    return each_file(file_paths, lambda path: read([path])[0], forks=format == "hdf5")
