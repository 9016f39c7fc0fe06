"""The formats of labelled images, and how each is recognised."""

import fnmatch
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..base.choices import COMPRESSIONS, ENCODINGS
from ..base.errors import data_error
from ..base.threads import ordered_map
from ..codecs import image
from ..storage.files import File
from ..storage.inflate import peek
from ..storage.opening import fetch_starts
from ..storage.paths import isdir, listdir
from ..storage.remote.names import is_url
from ..table.field import LABEL
from . import arrays, csv, files, hdf5, idx, manifest, npy, npz, parquet, tar, unread
from .many import open_many
from .parts import Content, Options, Part
from .readings import names
from .readings.choices import NO_LABELS, choice, undecided
from .readings.folders import BY_PARENT


@dataclass(frozen=True)
class Format:
    """How one format is recognised, opened and written, and which arguments it takes."""

    open: Callable[[list[str], Options], list[Part]]
    recognises: Callable[[str, bytes], bool]  # given a file's path and the start of its contents
    options: tuple[str, ...] = ()  # "label" if it takes label=, and "images" if images= can name a field
    write: Callable[[Content, Path, str, str | None], None] | None = None  # content, where, final name, variant
    suffixes: tuple[str, ...] = ()  # none: it is written as a folder
    encodings: tuple[str, ...] = ()  # the default first
    compressions: tuple[str, ...] = ()
    holds_fields: bool = False  # whether it can be written with more than images and labels


_REMOTE_THREADS = 8  # that open files, and mostly wait
_IN_FOLDERS = {".h5": "hdf5", ".hdf5": "hdf5", ".npz": "npz", ".parquet": "parquet"}


def _format_by_suffix(name: str) -> str:
    return _IN_FOLDERS.get(os.path.splitext(name)[1].lower(), "")


def _containers_in(folder: str) -> list[str]:
    """The HDF5, .npz or Parquet files below a folder, if it has one kind of those and no files that are samples."""
    found = []
    for name in map(os.fsdecode, files.walk(os.fsencode(folder))):
        if os.fsencode(name.lower()).endswith((*files.PICTURES, b".csv")):
            return []
        if _format_by_suffix(name):
            found.append(name)
    return sorted(found) if len({*map(_format_by_suffix, found)}) == 1 else []


def _files_of(path: str) -> list[str]:
    """A file, or the files of a folder unless they mix training and test data."""
    if not isdir(path) or not (found := _containers_in(path)):
        return [path]
    if not names.are_subsets(found):
        return [os.path.join(path, name) for name in found]
    patterns = []
    for subset in dict.fromkeys(frozenset(names.subsets(name)) for name in found):
        own = [name for name in found if names.subsets(name) == subset]
        pattern = f"{os.path.commonprefix(own)}*{os.path.splitext(own[0])[1]}"
        patterns += [pattern] if len(own) > 1 and fnmatch.filter(found, pattern) == own else own
    raise undecided(path, "holds several parts of a dataset.", [choice(path=os.path.join(path, x)) for x in patterns])


def _each(open_one: Callable[[str, Options], Part], forks: bool = False) -> Callable[[list[str], Options], list[Part]]:
    """A format's ``open``, from a function that opens one file.

    ``forks`` says that opening a file only reads its index, so that it may be done in another process.
    """

    def open_all(paths: list[str], options: Options) -> list[Part]:
        found = [file for path in paths for file in _files_of(path)]
        threads = _REMOTE_THREADS if len(found) > 1 and any(map(is_url, found)) else 0
        if threads:
            fetch_starts(found)  # `common_format` has not seen the files of a folder, nor run for a named format.
        elif forks:
            return open_many(lambda file: open_one(file, options), found)
        return list(ordered_map(lambda file: open_one(file, options), found, threads))

    return open_all


def _open_files(paths: list[str], options: Options) -> list[Part]:
    if all(map(isdir, paths)):
        parts = [part for path in paths for part in files.open_folder(path, options)]
        wanted = LABEL in options.roles and options.label != "none"
        if len(paths) > 1 and wanted and all(part.labels is None for part in parts):
            problem = "has no labels. If these are class folders, you may also open the folder above."
            raise undecided(paths[0], problem, [BY_PARENT, NO_LABELS])
        return parts
    return files.open_listed(paths, options)


FORMATS = {
    "hdf5": Format(
        _each(hdf5.open_file, forks=True),
        lambda path, start: hdf5.recognises(path),
        ("images", "label"),
        lambda content, where, name, compression: hdf5.write(content, where, compression),
        suffixes=(".h5", ".hdf5", ".hdf"),
        compressions=COMPRESSIONS,
        holds_fields=True,
    ),
    "tar": Format(
        tar.open_shards,
        lambda path, start: tar.recognises(start),
        ("images",),
        lambda content, where, name, encoding: tar.write(content, where, str(encoding)),
        encodings=ENCODINGS["tar"],
        holds_fields=True,
    ),
    "arrays": Format(lambda paths, options: [arrays.open_array(options)], lambda path, start: False),
    "idx": Format(_each(idx.open_file), lambda path, start: idx.recognises(start), ("label",)),
    "npz": Format(_each(npz.open_file), npz.recognises, ("images", "label")),
    "parquet": Format(_each(parquet.open_file), lambda path, start: parquet.recognises(start), ("images", "label")),
    "files": Format(
        _open_files,
        lambda path, start: image.is_picture(start) or start.startswith(b"\x89PNG") or npy.recognises(start),
        ("images", "label"),
        lambda content, where, name, encoding: files.write(content, where, str(encoding)),
        encodings=ENCODINGS["files"],
    ),
    "csv": Format(
        _each(csv.open_file),
        lambda path, start: True,  # Text has no signature, so this comes last; its reader refuses what is not text.
        ("images", "label"),
        lambda content, where, name, _: csv.write(content, where, name),
        suffixes=(".csv", ".csv.gz"),
    ),
}


def format_of(path: str) -> str:
    """A path's format, by its content. The name counts only if the content is too damaged, for a better error."""
    if isdir(path):
        if ours := manifest.read(path):
            return manifest.kind_of(ours)
        if any(map(tar.is_shard_name, listdir(path))):
            return "tar"
        return next(map(_format_by_suffix, _containers_in(path)), "files")
    start = peek(File.at(path), 1024)
    name = next(name for name, format in FORMATS.items() if format.recognises(path, start))
    if name == "csv":
        unread.refuse_file(path, start)
    if name == "csv" and b"," not in start[:200] and not start.lstrip().startswith(b"<"):
        return "tar" if tar.is_shard_name(path) else "hdf5" if path.endswith(FORMATS["hdf5"].suffixes) else name
    return name


def common_format(paths: list[str]) -> str:
    name = format_of(paths[0])
    fetch_starts(others := paths[1:] if name != "files" else [])
    for path in others:
        if (other := format_of(path)) != name:
            raise data_error(path, None, f"is {other}, but {paths[0]} is {name}. A dataset has one format.")
    return name
