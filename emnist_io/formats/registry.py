"""The formats, and how each is recognized, opened and written."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from ..base.choices import COMPRESSIONS, ENCODINGS
from ..base.errors import data_error
from ..codecs import image
from ..codecs.suffixes import is_image_name
from ..storage.inflate import peek
from ..storage.lookup import file_at
from ..storage.paths import isdir, listdir
from ..storage.store_choice import fetch_starts
from ..table.column import Column
from . import arrays, csv, files, hdf5, idx, manifest, npy, npz, parquet, tar, tiff, unsupported
from .content import Content
from .csv.lines import TextFile
from .listing import ArrayFile
from .saved import file as saved

IN_MEMORY = "arrays"  # the format of an array that was given in the place of a path

# What a format opens into. Each has the data's raw columns, with no meaning given to any of them.
Source = ArrayFile | TextFile | tar.ShardSet | files.Folders


@dataclass(frozen=True)
class Request:
    """What to open, and those of the user's arguments that bear on it."""

    paths: list[str]  # one, unless the format opens its files together
    cache: str = "auto"
    encoding: str | None = None
    names: tuple[str, ...] = ()  # of the columns that the user has asked for
    array: Column | None = None


Opener = Callable[[Request], AbstractContextManager[Source]]


@dataclass(frozen=True)
class Format:
    """One kind of file."""

    recognizes: Callable[[str, bytes], bool]  # given a file's path and the start of its contents
    open: Opener
    has_arrays: bool = True  # whether it opens into an ``ArrayFile``
    opens_together: bool = False  # whether all paths of a dataset make one source
    arguments: tuple[str, ...] = ("images", "label")  # those of the two that can name something in it
    may_be_a_sample: bool = False  # so that such files are opened as "files" are
    write: Callable[[Content, Path, str, str | None], None] | None = None  # content, where, final name, variant
    suffixes: tuple[str, ...] = ()  # none: it is written as a folder
    encodings: tuple[str, ...] = ()  # the default first
    compressions: tuple[str, ...] = ()
    holds_fields: bool = False  # whether it can be written with more than images and labels


def _plain(open_file: Callable[[str, str], ArrayFile]) -> Opener:
    """Return the ``Opener`` for a format that keeps nothing open."""
    return lambda request: nullcontext(open_file(request.paths[0], request.cache))


def _is_image_file(path: str, start: bytes) -> bool:
    # Some image formats have no signature. A web page under an image's name is left to the text reader's error.
    has_image_name = is_image_name(os.fsencode(path)) and not path.lower().endswith(".npy")
    is_binary = b"\0" in start
    return image.is_encoded_image(start) or start.startswith(b"\x89PNG") or (has_image_name and is_binary)


FORMATS = {
    "hdf5": Format(
        lambda path, start: hdf5.recognizes(path),
        lambda request: hdf5.open_file(request.paths[0]),
        write=lambda content, where, name, compression: hdf5.write(content, where, compression),
        suffixes=(".h5", ".hdf5", ".hdf"),
        compressions=COMPRESSIONS,
        holds_fields=True,
    ),
    "tar": Format(
        lambda path, start: tar.recognizes(start),
        lambda request: nullcontext(tar.open_shards(request.paths, request.names)),
        has_arrays=False,
        opens_together=True,
        arguments=("images",),
        write=lambda content, where, name, encoding: tar.write(content, where, str(encoding)),
        encodings=ENCODINGS["tar"],
        holds_fields=True,
    ),
    "saved": Format(saved.recognizes, _plain(saved.SavedFile)),
    "idx": Format(idx.recognizes, _plain(idx.open_file), arguments=("label",)),
    "npz": Format(npz.recognizes, _plain(npz.Archive)),
    "parquet": Format(parquet.recognizes, _plain(parquet.open_file)),
    "npy": Format(npy.recognizes, _plain(npy.open_file), may_be_a_sample=True),
    "tiff": Format(tiff.recognizes, _plain(tiff.open_file), may_be_a_sample=True),
    "files": Format(
        _is_image_file,
        lambda request: nullcontext(files.open_folders(request.paths)),
        has_arrays=False,
        opens_together=True,
        write=lambda content, where, name, encoding: files.write(content, where, str(encoding)),
        encodings=ENCODINGS["files"],
    ),
    IN_MEMORY: Format(
        lambda path, start: False,
        lambda request: nullcontext(arrays.as_file(request.array)),
        arguments=(),
    ),
    "csv": Format(
        lambda path, start: True,  # Text has no signature, so this comes last.
        lambda request: nullcontext(TextFile(file_at(request.paths[0]), request.encoding)),
        has_arrays=False,
        write=lambda content, where, name, _: csv.write(content, where, name),
        suffixes=(".csv", ".csv.gz"),
    ),
}

_IN_FOLDERS = {".h5": "hdf5", ".hdf5": "hdf5", ".npz": "npz", ".parquet": "parquet"}


def _format_by_suffix(name: str) -> str:
    return _IN_FOLDERS.get(os.path.splitext(name)[1].lower(), "")


def containers_in(folder: str) -> list[str]:
    """List the HDF5, .npz or Parquet files below a folder, if it has one kind of those and no file per sample."""
    containers = []
    for name in map(os.fsdecode, files.walk(os.fsencode(folder))):
        if is_image_name(os.fsencode(name)) or name.lower().endswith(".csv"):
            return []
        if _format_by_suffix(name):
            containers.append(name)
    formats = set(map(_format_by_suffix, containers))
    return sorted(containers) if len(formats) == 1 else []


def _format_of_file(path: str) -> str:
    """Return a file's format, by its content. Its name counts only if the content is corrupt, for a better error."""
    start = peek(file_at(path), 1024)
    name = next(name for name, format in FORMATS.items() if format.recognizes(path, start))
    if name != "csv":
        return name
    unsupported.refuse_file(path, start)
    if b"," not in start[:200] and not start.lstrip().startswith(b"<"):
        if tar.is_shard_name(path):
            return "tar"
        if path.endswith(FORMATS["hdf5"].suffixes):
            return "hdf5"
    return name


def format_of(path: str) -> str:
    """Return the format that a file or a folder is opened as, if it is to give samples."""
    if not isdir(path):
        name = _format_of_file(path)
        return "files" if FORMATS[name].may_be_a_sample else name
    our_manifest = manifest.read(path)
    if our_manifest:
        return manifest.kind_of(our_manifest)
    names = listdir(path)
    unsupported.refuse_store(path, names)
    if any(map(tar.is_shard_name, names)):
        return "tar"
    containers = containers_in(path)
    if containers:
        return _format_by_suffix(containers[0])
    return "files"


def common_format(paths: list[str]) -> str:
    """Return the format of a dataset's paths, and raise if they differ. For "files", only the first is looked at."""
    name = format_of(paths[0])
    others = [] if name == "files" else paths[1:]
    fetch_starts(others)
    for path in others:
        other = format_of(path)
        if other != name:
            raise data_error(path, None, f"is {other}, but {paths[0]} is {name}. A dataset has one format.")
    return name


def has_arrays(path: str) -> bool:
    """Return whether ``open_arrays`` can open this file."""
    return FORMATS[_format_of_file(path)].has_arrays


def open_arrays(path: str, cache: str = "auto", format: str | None = None) -> AbstractContextManager[ArrayFile]:
    """Open a file of arrays, for its frames or its labels, or to verify it."""
    kind = FORMATS[format or _format_of_file(path)]
    if not kind.has_arrays:
        raise data_error(path, None, "is not HDF5, .npy, .npz, Parquet, TIFF, IDX or a saved tensor.")
    return cast(AbstractContextManager[ArrayFile], kind.open(Request([path], cache)))
