"""From the paths of a dataset to its parts. Any format of named arrays is read in one way, and needs no entry here."""

import fnmatch
import os
from collections.abc import Callable

from ..base.errors import NoRows
from ..base.threads import ordered_map
from ..formats import arrays as user_arrays
from ..formats.listing import ArrayFile, array_of
from ..formats.registry import containers_in, open_arrays
from ..storage.opening import fetch_starts
from ..storage.paths import isdir
from ..storage.remote.names import is_url
from ..table.table import typed
from . import names, shards
from .arrays import idx
from .arrays import reading as arrays
from .choices import choice, undecided
from .csv import reading as csv
from .files import reading as files
from .many import open_many
from .options import Options
from .part import Part

IN_MEMORY = "arrays"  # the format of an array that was given in the place of a path
_REMOTE_THREADS = 8  # that open files, and mostly wait


def arguments_of(format: str) -> set[str]:
    """Which of label= and images= can name something in data of this format."""
    return {"label", "images"} - {IN_MEMORY: {"label", "images"}, "tar": {"label"}, "idx": {"images"}}.get(
        format, set()
    )


def _files_of(path: str) -> list[str]:
    """A file, or the files of a folder unless they mix training and test data."""
    if not isdir(path) or not (found := containers_in(path)):
        return [path]
    if not names.are_subsets(found):
        return [os.path.join(path, name) for name in found]
    patterns = []
    for subset in dict.fromkeys(frozenset(names.subsets(name)) for name in found):
        own = [name for name in found if names.subsets(name) == subset]
        pattern = f"{os.path.commonprefix(own)}*{os.path.splitext(own[0])[1]}"
        patterns += [pattern] if len(own) > 1 and fnmatch.filter(found, pattern) == own else own
    raise undecided(path, "holds several parts of a dataset.", [choice(path=os.path.join(path, x)) for x in patterns])


def each_file(paths: list[str], read: Callable[[str], Part], forks: bool = False) -> list[Part]:
    """A part for each file of ``paths``, unless it is empty or another part includes its data.

    ``forks`` says that reading a file only reads its index, so that it may be done in another process.
    """
    found = [file for path in paths for file in _files_of(path)]

    def read_one(path: str) -> Part | None:
        try:
            return read(path)
        except NoRows:
            if len(found) == 1:
                raise
            return None

    threads = _REMOTE_THREADS if len(found) > 1 and any(map(is_url, found)) else 0
    if threads:
        fetch_starts(found)  # `common_format` has not seen the files of a folder, nor run for a named format.
    opened = open_many(read_one, found) if forks and not threads else ordered_map(read_one, found, threads)
    parts = [part for part in opened if part] or [read(found[0])]
    linked = {path for part in parts for path in part.linked_files - {os.path.realpath(part.path)} if part.linked_files}
    return [part for part in parts if os.path.realpath(part.path) not in linked] or parts if linked else parts


def read_parts(paths: list[str], format: str, options: Options) -> list[Part]:
    def read_arrays(path: str) -> Part:
        with open_arrays(path, options.cache, format) as file:
            return arrays.read(file, options)

    if options.array is not None:
        file = ArrayFile(user_arrays.NAME, {"": array_of(typed(options.array))})
        file.has_rows = len(options.array.shape) > 2
        return [arrays.read(file, options)]
    if read_all := {"files": files.read, "tar": shards.read}.get(format):
        return read_all(paths, options)
    if read := {"csv": csv.read, "idx": idx.read}.get(format):
        return each_file(paths, lambda path: read(path, options))
    return each_file(paths, read_arrays, forks=format == "hdf5")
