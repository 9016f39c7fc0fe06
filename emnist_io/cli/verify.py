"""``verify``: read everything, and carry on past each fault."""

import argparse
import itertools
import os
from collections.abc import Callable, Iterator

import numpy as np

from ..base.errors import DataError, NotImages
from ..datasets.adapters.queries import pipeline_of, schema_of
from ..datasets.files.frames import FrameDataset
from ..datasets.files.images import ImageDataset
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

_MAX_FAULTS = 1000  # faults, after which the command stops
_WEAK_CHECKSUMS = (
    "But {} has only the checksums of version 1. Its Fletcher-32 cannot see bytes that turned from 0x00 to 0xFF or "
    "back, as when a block of a white page is zeroed, or chunks that changed places. Converting it writes version 2."
)


def _attempt(read: Callable[[], object]) -> str | None:
    """Return the message of the ``DataError`` that ``read`` raises, or None if it succeeds."""
    try:
        read()
    except DataError as error:
        return str(error)
    return None


def _faults_among(column: Column, indices: np.ndarray) -> Iterator[str]:
    """Yield the faults in these rows, found by halving the rows until each fault stands alone.

    If the first and the last row fail with the same message, the rows between them are taken to share that fault.
    """
    fault = _attempt(lambda: column.take(indices))
    if fault is None:
        return
    if _attempt(lambda: column.take(indices[:1])) == fault == _attempt(lambda: column.take(indices[-1:])):
        yield fault
    else:
        for half in np.array_split(indices, 2):
            yield from _faults_among(column, half)


def _pieces(paths: list[str]) -> list[str]:
    """Return the files of a dataset that can be checked one by one."""
    if len(paths) > 1 or not isdir(paths[0]):
        return paths
    folder = paths[0]
    listing = manifest.read(folder) or {}
    names = sorted({shard["name"] for shard in listing.get("shards", [])})
    if not names:
        names = sorted(filter(is_shard_name, listdir(folder)))
    return [os.path.join(folder, name) for name in names] or paths


class _WholeSamples(Wrapper):
    """A column whose read only checks: it reads all fields of its rows through the pipeline, and keeps nothing.

    That allows images of several sizes, and compares each image with its mask.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline.table.lead)
        self._pipeline = pipeline

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self._pipeline.compute(indices)


def _written_fields(path: str) -> list[str] | None:
    """Return all fields' names, if these are shards that we wrote with more than images and labels. Otherwise None."""
    folder = path if isdir(path) else os.path.dirname(path)
    listing = manifest.read(folder)
    if not listing or not listing.get("fields") or not (isdir(path) or is_shard_name(path)):
        return None
    names = [IMAGE, LABEL] if listing["shape"] else [LABEL]
    for name in listing["fields"]:
        names.append(MASK if name == "/masks" else field_name(name))
    return names


def _all_arrays(path: str) -> list[Column]:
    with open_arrays(path) as file:
        return file.every_column() if file.has_names else []


def _dataset_columns(dataset: ImageDataset | FrameDataset, arrays: list[Column]) -> list[Column]:
    """Return the columns that check an opened dataset, given that its file's ``arrays`` are read too."""
    pipeline = pipeline_of(dataset)
    if pipeline and not all(column.has_one_shape for column in pipeline.table.columns.values()):
        return [_WholeSamples(pipeline)]
    if arrays and isinstance(dataset, FrameDataset):
        return []
    table = schema_of(dataset).table
    return [column for column in table.columns.values() if not column.in_memory] or [table.lead]


def _columns(args: argparse.Namespace, paths: list[str]) -> list[Column]:
    """Return the columns to read: the dataset's, and for one file with no flag that picks from it, all its arrays."""
    is_picked = args.key or args.images or args.labels or args.fields
    arrays: list[Column] = []
    if len(paths) == 1 and isfile(paths[0]) and not is_picked and has_arrays(paths[0]):
        arrays = _all_arrays(paths[0])
        if format_of(paths[0]) == "saved":
            return arrays
    try:
        fields = args.fields or _written_fields(paths[0])
        dataset = open_with_masks(argparse.Namespace(**vars(args) | {"path": paths, "fields": fields}))
    except NotImages:
        if not arrays:
            raise
        return arrays
    return _dataset_columns(dataset, arrays) + arrays


def _faults(args: argparse.Namespace, paths: list[str], row_counts: list[int]) -> Iterator[str]:
    """Yield each fault's message. The length of each column that opens is appended to ``row_counts``."""
    try:
        columns = _columns(args, paths)
    except DataError as error:
        yield from _faults_of_unopened(args, paths, row_counts, error)
        return
    row_counts += [column.count for column in columns]
    for column in columns:
        for indices in column.slabs():
            yield from _faults_among(column, indices)


def _faults_of_unopened(
    args: argparse.Namespace, paths: list[str], row_counts: list[int], error: DataError
) -> Iterator[str]:
    """Yield the faults of a dataset that does not open. Its files, shards or lines are checked one by one."""
    options = Options(**options_of(args))
    if len(paths) == 1 and isdir(paths[0]) and format_of(paths[0]) == "files":
        file_faults = list(itertools.islice(row_faults(paths[0], options), _MAX_FAULTS))
        if file_faults:
            yield from file_faults  # If the first file is the odd one, the error blames the second.
            return
    yield str(error)
    pieces = _pieces(paths)
    if pieces != paths or len(paths) > 1:
        for piece in pieces:
            if exists(piece):
                yield from _faults(args, [piece], row_counts)
            else:
                yield f"{piece}: the shard is missing, but the manifest lists it. Copy it again."
    elif format_of(paths[0]) == "csv":
        yield from csv_faults(paths[0], options)


def _print_success(path: str, row_counts: list[int]) -> None:
    arrays = " in them or in any other array" if len(row_counts) > 1 else ""
    print(f"OK: {max(row_counts, default=0):,} samples read, no fault found{arrays}.")
    weak = [file for file in expand(path) if isfile(file) and hdf5.recognizes(file) and hdf5.has_weak_checksums(file)]
    if weak:
        say(_WEAK_CHECKSUMS.format(os.path.basename(weak[0])))


def run(args: argparse.Namespace) -> int:
    """Print the first fault of each corrupt place, and return the exit code."""
    corrupt_places: set[str] = set()
    row_counts: list[int] = []

    def report(fault: str) -> None:
        place = fault.partition(": ")[0]
        if place not in corrupt_places:
            corrupt_places.add(place)
            say(fault)

    current().fetched_anew = set()  # It is the server's bytes that are in question, and not the disk cache's.
    try:
        with in_whole_blocks():
            for fault in _faults(args, expand(args.path), row_counts):
                report(fault)
                if len(corrupt_places) == _MAX_FAULTS:
                    print(f"Stopped after {_MAX_FAULTS} faults.")
                    break
    except DataError as error:  # a fault past which nothing can be read
        report(str(error))
    if not corrupt_places:
        _print_success(args.path, row_counts)
        return 0
    noun = "place" if len(corrupt_places) == 1 else "places"
    print(f"{len(corrupt_places)} corrupt {noun}.")
    return 1
