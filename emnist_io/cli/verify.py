"""``verify``: read everything, and carry on past each fault."""

import argparse
import os
from collections.abc import Callable, Iterator

import numpy as np

from ..errors import DataError
from ..formats import manifest
from ..formats.base import Options
from ..formats.csv.faults import faults as csv_faults
from ..formats.files import row_faults
from ..formats.registry import format_of
from ..formats.tar import is_shard_name
from ..sources.base import Source
from ..storage.files import expand
from .source import open_any, options_of

_MOST = 1000


def _attempt(read: Callable[[], object]) -> str | None:
    try:
        read()
    except DataError as error:
        return str(error)
    return None


def _faults_among(source: Source, indices: np.ndarray) -> Iterator[str]:
    """Halves the rows until each fault stands alone. Rows between two that fail alike are taken to share it."""
    if (fault := _attempt(lambda: source.take(indices))) is None:
        return
    if _attempt(lambda: source.take(indices[:1])) == fault == _attempt(lambda: source.take(indices[-1:])):
        yield fault
    else:
        for half in np.array_split(indices, 2):
            yield from _faults_among(source, half)


def _pieces(paths: list[str]) -> list[str]:
    """The files of a dataset that can be checked one by one."""
    if len(paths) > 1 or not os.path.isdir(paths[0]):
        return paths
    listed = {shard["name"] for shard in (manifest.read(paths[0]) or {}).get("shards", [])}
    return [
        os.path.join(paths[0], name) for name in sorted(listed or filter(is_shard_name, os.listdir(paths[0])))
    ] or paths


def _faults(args: argparse.Namespace, paths: list[str], read: list[int]) -> Iterator[str]:
    try:
        source = open_any(argparse.Namespace(**vars(args) | {"path": paths}))._reader.stored
    except DataError as error:
        yield str(error)
        if (pieces := _pieces(paths)) != paths or len(paths) > 1:
            for piece in pieces:
                gone = f"{piece}: the shard is missing, but the manifest lists it. Copy it again."
                yield from _faults(args, [piece], read) if os.path.exists(piece) else [gone]
        elif format_of(paths[0]) == "csv":
            yield from csv_faults(paths[0], Options(**options_of(args)))
        elif os.path.isdir(paths[0]):
            yield from row_faults(paths[0], Options(**options_of(args)))
        return
    read.append(source.count)
    for indices in source.slabs():
        yield from _faults_among(source, indices)


def run(args: argparse.Namespace) -> int:
    found: set[str] = set()
    read: list[int] = []

    def report(fault: str) -> None:
        place = fault.partition(": ")[0]
        if place not in found:
            found.add(place)
            print(fault)

    try:
        for fault in _faults(args, expand(args.path), read):
            report(fault)
            if len(found) == _MOST:
                print(f"Stopped after {_MOST} faults.")
                break
    except DataError as error:  # a fault past which nothing can be read
        report(str(error))
    print(
        f"{len(found)} damaged place{'s' * (len(found) > 1)}."
        if found
        else f"OK: {sum(read):,} samples read, no fault found."
    )
    return 1 if found else 0
