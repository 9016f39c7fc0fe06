"""``verify``: read everything, and carry on past each fault."""

import argparse
import itertools
import os
from collections.abc import Callable, Iterator

import numpy as np

from ..base.errors import DataError, NotImages
from ..datasets.adapters.queries import pipeline_of, schema_of
from ..datasets.files.frames import FrameDataset
from ..datasets.pipeline import Pipeline
from ..formats import hdf5, manifest
from ..formats.registry import format_of, has_arrays, open_arrays
from ..formats.tar import is_shard_name
from ..schema.csv.faults import faults as csv_faults
from ..schema.files.parts import row_faults
from ..schema.options import Options
from ..storage.checked import in_whole_blocks
from ..storage.paths import exists, expand, isdir, isfile, listdir
from ..storage.urls.access import current
from ..table.column import Column, Wrapper
from ..table.field import IMAGE, LABEL, MASK, field_name
from .console import say
from .source import open_with_masks, options_of

_MOST = 1000  # faults, after which the command stops
_WEAK = (
    "But {} has only the checksums of version 1. Its Fletcher-32 cannot see bytes that turned from 0x00 to 0xFF or "
    "back, as when a block of a white page is zeroed, or chunks that changed places. Converting it writes version 2."
)


def _attempt(read: Callable[[], object]) -> str | None:
    """The message of the ``DataError`` that ``read`` raises, or None if it succeeds."""
    try:
        read()
    except DataError as error:
        return str(error)
    return None


def _faults_among(column: Column, indices: np.ndarray) -> Iterator[str]:
    """The faults in these rows, found by halving the rows until each fault stands alone.

    If the first and the last row fail with the same message, the rows between them are taken to share that fault.
    """
    if (fault := _attempt(lambda: column.take(indices))) is None:
        return
    if _attempt(lambda: column.take(indices[:1])) == fault == _attempt(lambda: column.take(indices[-1:])):
        yield fault
    else:
        for half in np.array_split(indices, 2):
            yield from _faults_among(column, half)


def _pieces(paths: list[str]) -> list[str]:
    """The files of a dataset that can be checked one by one."""
    if len(paths) > 1 or not isdir(paths[0]):
        return paths
    listed = {shard["name"] for shard in (manifest.read(paths[0]) or {}).get("shards", [])}
    return [
        os.path.join(paths[0], name) for name in sorted(listed or filter(is_shard_name, listdir(paths[0])))
    ] or paths


class _Pairs(Wrapper):
    """A column whose read only checks: it reads all fields of its rows through the pipeline, and keeps nothing.

    That allows images of several sizes, and compares each image with its mask.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline.table.lead)
        self._pipeline = pipeline

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self._pipeline.compute(indices)


def _written_fields(path: str) -> list[str] | None:
    """The names of all fields, if these are shards that we wrote with more than images and labels. Otherwise None."""
    ours = manifest.read(path if isdir(path) else os.path.dirname(path))
    if not ours or not ours.get("fields") or not (isdir(path) or is_shard_name(path)):
        return None
    return [
        *[IMAGE] * bool(ours["shape"]),
        LABEL,
        *(MASK if name == "/masks" else field_name(name) for name in ours["fields"]),
    ]


def _columns(args: argparse.Namespace, paths: list[str]) -> list[Column]:
    """The columns to read: the dataset's, and for one file with no flag that picks from it, all its other arrays."""
    whole = len(paths) == 1 and isfile(paths[0]) and not (args.key or args.images or args.labels or args.fields)
    arrays: list[Column] = []
    if whole and has_arrays(paths[0]):
        with open_arrays(paths[0]) as file:
            arrays = file.every_column() if file.has_names else []
        if format_of(paths[0]) == "saved":
            return arrays
    try:
        fields = args.fields or _written_fields(paths[0])
        dataset = open_with_masks(argparse.Namespace(**vars(args) | {"path": paths, "fields": fields}))
    except NotImages:
        if not arrays:
            raise
        return arrays
    pipeline = pipeline_of(dataset)
    if pipeline and not all(column.has_one_shape for column in pipeline.table.columns.values()):
        return [_Pairs(pipeline), *arrays]
    columns = [column for column in schema_of(dataset).table.columns.values() if not column.in_memory]
    return (
        arrays
        if arrays and isinstance(dataset, FrameDataset)
        else (columns or [schema_of(dataset).table.lead]) + arrays
    )


def _faults(args: argparse.Namespace, paths: list[str], read: list[int]) -> Iterator[str]:
    """Each fault's message. The length of each column that opens is appended to ``read``.

    If the dataset does not open, its files, shards or lines are checked one by one, to find the faults past the first.
    """
    try:
        columns = _columns(args, paths)
    except DataError as error:
        options = Options(**options_of(args))
        of_files = len(paths) == 1 and isdir(paths[0]) and format_of(paths[0]) == "files"
        if of_files and (rows := list(itertools.islice(row_faults(paths[0], options), _MOST))):
            yield from rows  # If the first file is the odd one, the error blames the second.
            return
        yield str(error)
        if (pieces := _pieces(paths)) != paths or len(paths) > 1:
            for piece in pieces:
                gone = f"{piece}: the shard is missing, but the manifest lists it. Copy it again."
                yield from _faults(args, [piece], read) if exists(piece) else [gone]
        elif format_of(paths[0]) == "csv":
            yield from csv_faults(paths[0], options)
        return
    read += [column.count for column in columns]
    for column in columns:
        for indices in column.slabs():
            yield from _faults_among(column, indices)


def run(args: argparse.Namespace) -> int:
    found: set[str] = set()
    read: list[int] = []

    def report(fault: str) -> None:
        place = fault.partition(": ")[0]
        if place not in found:
            found.add(place)
            say(fault)

    current().fetched_anew = set()  # It is the server's bytes that are in question, and not the disk cache's.
    try:
        with in_whole_blocks():
            for fault in _faults(args, expand(args.path), read):
                report(fault)
                if len(found) == _MOST:
                    print(f"Stopped after {_MOST} faults.")
                    break
    except DataError as error:  # a fault past which nothing can be read
        report(str(error))
    if found:
        print(f"{len(found)} corrupt place{'s' * (len(found) > 1)}.")
    else:
        arrays = " in them or in any other array" if len(read) > 1 else ""
        print(f"OK: {max(read, default=0):,} samples read, no fault found{arrays}.")
        if weak := [x for x in expand(args.path) if isfile(x) and hdf5.recognizes(x) and hdf5.has_weak_checksums(x)]:
            say(_WEAK.format(os.path.basename(weak[0])))
    return 1 if found else 0
