"""The formats, and how each is recognised, opened and written."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from ..base.choices import COMPRESSIONS, ENCODINGS
from ..base.errors import data_error
from ..codecs import image
from ..storage.finding import file_at
from ..storage.inflate import peek
from ..storage.opening import fetch_starts
from ..storage.paths import isdir, listdir
from . import csv, files, hdf5, idx, manifest, npy, npz, parquet, tar, tiff, unread
from .content import Content
from .listing import ArrayFile
from .saved import file as saved

Opener = Callable[[str, str], AbstractContextManager[ArrayFile]]  # given a file's path and cache=


@dataclass(frozen=True)
class Format:
    """One kind of file."""

    recognises: Callable[[str, bytes], bool]  # given a file's path and the start of its contents
    open: Opener | None = None  # for a file of arrays. Text, shards and folders are listed by their own packages.
    may_be_a_sample: bool = False  # so that such files are opened as "files" are
    write: Callable[[Content, Path, str, str | None], None] | None = None  # content, where, final name, variant
    suffixes: tuple[str, ...] = ()  # none: it is written as a folder
    encodings: tuple[str, ...] = ()  # the default first
    compressions: tuple[str, ...] = ()
    holds_fields: bool = False  # whether it can be written with more than images and labels


def _plain(open_file: Callable[[str, str], ArrayFile]) -> Opener:
    """For a format that keeps nothing open."""
    return lambda path, cache: nullcontext(open_file(path, cache))


FORMATS = {
    "hdf5": Format(
        lambda path, start: hdf5.recognises(path),
        hdf5.open_file,
        write=lambda content, where, name, compression: hdf5.write(content, where, compression),
        suffixes=(".h5", ".hdf5", ".hdf"),
        compressions=COMPRESSIONS,
        holds_fields=True,
    ),
    "tar": Format(
        lambda path, start: tar.recognises(start),
        write=lambda content, where, name, encoding: tar.write(content, where, str(encoding)),
        encodings=ENCODINGS["tar"],
        holds_fields=True,
    ),
    "saved": Format(saved.recognises, _plain(saved.SavedFile)),
    "idx": Format(idx.recognises, _plain(idx.open_file)),
    "npz": Format(npz.recognises, _plain(npz.Archive)),
    "parquet": Format(parquet.recognises, _plain(parquet.open_file)),
    "npy": Format(npy.recognises, _plain(npy.open_file), may_be_a_sample=True),
    "tiff": Format(tiff.recognises, _plain(tiff.open_file), may_be_a_sample=True),
    "files": Format(
        lambda path, start: image.is_picture(start) or start.startswith(b"\x89PNG"),
        write=lambda content, where, name, encoding: files.write(content, where, str(encoding)),
        encodings=ENCODINGS["files"],
    ),
    "csv": Format(
        lambda path, start: True,  # Text has no signature, so this comes last.
        write=lambda content, where, name, _: csv.write(content, where, name),
        suffixes=(".csv", ".csv.gz"),
    ),
}

_IN_FOLDERS = {".h5": "hdf5", ".hdf5": "hdf5", ".npz": "npz", ".parquet": "parquet"}


def _format_by_suffix(name: str) -> str:
    return _IN_FOLDERS.get(os.path.splitext(name)[1].lower(), "")


def containers_in(folder: str) -> list[str]:
    """The HDF5, .npz or Parquet files below a folder, if it has one kind of those and no files that are samples."""
    found = []
    for name in map(os.fsdecode, files.walk(os.fsencode(folder))):
        if os.fsencode(name.lower()).endswith((*files.PICTURES, b".csv")):
            return []
        if _format_by_suffix(name):
            found.append(name)
    return sorted(found) if len({*map(_format_by_suffix, found)}) == 1 else []


def _format_of_file(path: str) -> str:
    """By its content. The name counts only if the content is too damaged, for a better error."""
    start = peek(file_at(path), 1024)
    name = next(name for name, format in FORMATS.items() if format.recognises(path, start))
    if name != "csv":
        return name
    unread.refuse_file(path, start)
    if b"," not in start[:200] and not start.lstrip().startswith(b"<"):
        if tar.is_shard_name(path):
            return "tar"
        if path.endswith(FORMATS["hdf5"].suffixes):
            return "hdf5"
    return name


def format_of(path: str) -> str:
    """The format that a file or a folder is opened as, if it is to give samples."""
    if not isdir(path):
        name = _format_of_file(path)
        return "files" if FORMATS[name].may_be_a_sample else name
    if ours := manifest.read(path):
        return manifest.kind_of(ours)
    unread.refuse_store(path, names := listdir(path))
    if any(map(tar.is_shard_name, names)):
        return "tar"
    return next(map(_format_by_suffix, containers_in(path)), "files")


def common_format(paths: list[str]) -> str:
    name = format_of(paths[0])
    fetch_starts(others := paths[1:] if name != "files" else [])
    for path in others:
        if (other := format_of(path)) != name:
            raise data_error(path, None, f"is {other}, but {paths[0]} is {name}. A dataset has one format.")
    return name


def has_arrays(path: str) -> bool:
    return FORMATS[_format_of_file(path)].open is not None


def open_arrays(path: str, cache: str = "auto", format: str | None = None) -> AbstractContextManager[ArrayFile]:
    """Open a file of arrays, for its images, its frames or its labels, or to verify it."""
    if (open_file := FORMATS[format or _format_of_file(path)].open) is None:
        raise data_error(path, None, "is not HDF5, .npy, .npz, Parquet, TIFF, IDX or a saved tensor.")
    return open_file(path, cache)
