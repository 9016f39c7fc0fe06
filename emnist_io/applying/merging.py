"""Put the ranks' shares of a result together, and lay it out on the scan."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import distributed

from ..loading.device import cuda as cudas
from ..schema.frames import open_stack
from ..schema.scans import Shape
from .functions import Reduce
from .results import Reduced, checked_rows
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
    """Return the name in the results file of the value ``key`` of the function ``name``."""
    return name if key is None else f"{name}/{key}"


def to_device(value: Any, device: torch.device | str) -> Any:
    """Move a tensor or a list of rows to ``device``. Anything else is returned as it is."""
    if isinstance(value, list):
        return [to_device(row, device) for row in value]
    if isinstance(value, torch.Tensor):
        return value.to(device)
    return value


@contextmanager
def all_gathered(world_size: int, device: torch.device) -> Iterator[list[Any]]:
    """Yield a list for this rank to add to. After the ``with`` block, the list holds what all ranks have added.

    If the block fails on one rank it fails on all, so that no rank is left waiting.
    """
    items: list[Any] = []
    if world_size == 1:
        yield items
        return
    items_by_rank: list[Any] = [None] * world_size
    try:
        yield items
    except Exception as error:
        with cudas.as_current(device):
            distributed.all_gather_object(items_by_rank, f"{type(error).__name__}: {error}")
        raise
    with cudas.as_current(device):
        distributed.all_gather_object(items_by_rank, items)
    for rank, rank_items in enumerate(items_by_rank):
        if isinstance(rank_items, str):
            raise RuntimeError(f"apply failed on rank {rank}: {rank_items}")
    items[:] = [item for rank_items in items_by_rank for item in rank_items]


def _rows(share: Share, name: str, key: Key) -> list[torch.Tensor]:
    value = share.values[name][key]
    if not isinstance(value, Stored):
        return list(value)
    column = open_stack(share.path, array_name(name, key))
    return list(torch.from_numpy(column.take(np.arange(column.count))))


def _row_types(values: list[Any], reduce: Reduce) -> set[Any]:
    """Return the distinct dtypes and row shapes among the ranks' values. Lists of rows that vary are left out."""
    row_types: set[Any] = set()
    for value in values:
        if isinstance(value, torch.Tensor):
            row_shape = value.shape[1:] if reduce is None else value.shape
            row_types.add((value.dtype, row_shape))
        elif not isinstance(value, list):
            row_types.add(value)
    return row_types


def _merged(name: str, key: Key, reduce: Reduce, shares: list[Share]) -> Any:
    values = [share.values[name][key] for share in shares]
    if len(values) == 1:
        return values[0]
    row_types = _row_types(values, reduce)
    is_uniform = len(row_types) == 1 and not any(isinstance(value, list) for value in values)
    if is_uniform and reduce is None:
        if isinstance(values[0], Stored):
            return values[0]  # The rows stay in the ranks' files, for join_files.
        return torch.cat(values)
    if is_uniform:
        total = Reduced(reduce)
        for share, value in zip(shares, values, strict=True):
            total.add(value[None], share.frames)
        return total.value()
    if reduce is None:
        with suppress(ValueError):
            return checked_rows([row for share in shares for row in _rows(share, name, key)])
    raise ValueError(f"{name!r} returned rows of different shapes or dtypes on different ranks: {row_types}.")


def merged(name: str, reduce: Reduce, shares: list[Share]) -> dict[Key, Any]:
    """Return the values of the function ``name`` over all ranks' shares."""
    keys = shares[0].values[name].keys()
    if any(share.values[name].keys() != keys for share in shares):
        raise ValueError(f"{name!r} returned other keys on some ranks than {list(keys)}.")
    return {key: _merged(name, key, reduce, shares) for key in keys}


def join_files(file: ResultsFile, shares: list[Share], name: str, scan: Shape, row: Stored) -> None:
    """Copy the array ``name`` from each rank's file into ``file``, end to end."""
    array = file.create(name, scan, row)
    done = 0
    for share in shares:
        column = open_stack(share.path, name)
        for slab in column.slabs():
            write_rows(array, scan, done, column.take(slab))
            done += len(slab)


def on_the_scan(rows: Any, scan: Shape) -> Any:
    """Give the rows the scan's axes. A list of rows becomes nested lists, so that ``rows[y][x]`` always works."""
    if isinstance(rows, torch.Tensor):
        return rows.reshape(scan + rows.shape[1:])
    for side in reversed(scan[1:]):
        rows = [rows[start : start + side] for start in range(0, len(rows), side)]
    return rows
