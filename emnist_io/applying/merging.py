"""Puts the ranks' shares of a result together, and lays it out on the scan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import distributed

from ..loading.device import cuda as cudas
from ..schema.frames import open_stack
from ..schema.scans import Shape
from .functions import Reduce
from .results import Reduced, alike
from .returned import Key
from .stored import ResultsFile, Stored, write_rows


@dataclass
class Share:
    """The results of one rank, for its number of ``frames``.

    ``values`` is keyed by the function's name and then by the returned value's key. Each is a tensor, a list of rows
    that vary in length, or a ``Stored`` that stands for rows in the file ``path``.
    """

    frames: int
    values: dict[str, dict[Key, Any]]
    path: str = ""


def array_name(name: str, key: Key) -> str:
    return name if key is None else f"{name}/{key}"


def moved(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, list):
        return [moved(each, device) for each in value]
    return value.to(device) if isinstance(value, torch.Tensor) else value


@contextmanager
def together(world_size: int, device: torch.device) -> Iterator[list[Any]]:
    """Yields a list for this rank to add to. After the ``with`` block, the list holds what all ranks have added.

    If the block fails on one rank it fails on all, so that no rank is left waiting.
    """
    mine: list[Any] = []
    if world_size == 1:
        yield mine
        return
    everyone: list[Any] = [None] * world_size
    try:
        yield mine
    except Exception as error:
        with cudas.as_current(device):
            distributed.all_gather_object(everyone, f"{type(error).__name__}: {error}")
        raise
    with cudas.as_current(device):
        distributed.all_gather_object(everyone, mine)
    for rank, found in enumerate(everyone):
        if isinstance(found, str):
            raise RuntimeError(f"apply failed on rank {rank}: {found}")
    mine[:] = [item for found in everyone for item in found]


def _rows(share: Share, name: str, key: Key) -> list[torch.Tensor]:
    if not isinstance(value := share.values[name][key], Stored):
        return list(value)
    column = open_stack(share.path, array_name(name, key))
    return list(torch.from_numpy(column.take(np.arange(column.count))))


def _merged(name: str, key: Key, reduce: Reduce, shares: list[Share]) -> Any:
    values = [share.values[name][key] for share in shares]
    if len(values) == 1:
        return values[0]
    kinds = {
        (x.dtype, x.shape[reduce is None :]) if isinstance(x, torch.Tensor) else x
        for x in values
        if not isinstance(x, list)
    }
    if len(kinds) == 1 and not any(isinstance(value, list) for value in values):
        if reduce is None:
            return values[0] if isinstance(values[0], Stored) else torch.cat(values)
        total = Reduced(reduce)
        for share, value in zip(shares, values, strict=True):
            total.add(value[None], share.frames)
        return total.value()
    try:
        if reduce is None:
            return alike([row for share in shares for row in _rows(share, name, key)])
    except ValueError:
        pass
    raise ValueError(f"{name!r} returned rows of different shapes or dtypes on different ranks: {kinds}.")


def merged(name: str, reduce: Reduce, shares: list[Share]) -> dict[Key, Any]:
    keys = shares[0].values[name].keys()
    if any(share.values[name].keys() != keys for share in shares):
        raise ValueError(f"{name!r} returned other keys on some ranks than {list(keys)}.")
    return {key: _merged(name, key, reduce, shares) for key in keys}


def join_files(file: ResultsFile, shares: list[Share], name: str, scan: Shape, row: Stored) -> None:
    """Copies the array ``name`` from each rank's file into ``file``, end to end."""
    array, done = file.create(name, scan, row), 0
    for share in shares:
        column = open_stack(share.path, name)
        for slab in column.slabs():
            write_rows(array, scan, done, column.take(slab))
            done += len(slab)


def on_the_scan(rows: Any, scan: Shape) -> Any:
    """Gives the rows the scan's axes. A list of rows becomes nested lists, so that ``rows[y][x]`` always works."""
    if isinstance(rows, torch.Tensor):
        return rows.reshape(scan + rows.shape[1:])
    for side in scan[:0:-1]:
        rows = [rows[at : at + side] for at in range(0, len(rows), side)]
    return rows
