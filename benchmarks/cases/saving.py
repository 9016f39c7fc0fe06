"""``save`` and ``load`` of a large matrix. Every writer flushes the file and its folder."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import emnist_io

from ..harness import Run, race
from ..rows import Row, against
from ..stores import Stores

_SIDE = 10_000
_MEGABYTES = 8 * _SIDE**2 / 1e6
_LIBRARIES = ("emnist-io", "torch", "safetensors")


def _functions(library: str) -> tuple[Any, Any]:
    if library == "safetensors":
        from safetensors.torch import load_file, save_file

        # load_file only maps the file. The copy puts every byte in the process's memory, as the others do.
        return lambda matrix, path: save_file({"m": matrix}, path), lambda path: load_file(path)["m"].clone()
    if library == "torch":
        return torch.save, torch.load
    return emnist_io.save, emnist_io.load


def _saving(library: str, folder: Path) -> Run:
    matrix = torch.rand(_SIDE, _SIDE, dtype=torch.float64)
    save, _ = _functions(library)

    def run() -> float:
        save(matrix, folder / library)
        for path in (folder / library, folder):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        return _MEGABYTES

    return run


def _loading(library: str, folder: Path) -> Run:
    _, load = _functions(library)
    return lambda: load(folder / library).nbytes / 1e6


def against_peers(stores: Stores) -> Iterator[Row]:
    for what, start in (("save", _saving), ("load", _loading)):
        rates = race({library: partial(start, library, stores.folder) for library in _LIBRARIES}, 3)
        yield against(what, rates, "emnist-io", "torch", 1, " MB/s")
        yield against(what, rates, "emnist-io", "safetensors", 0.8, " MB/s")
