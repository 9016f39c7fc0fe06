"""``save`` and ``load`` of a 10,000 x 10,000 float64 matrix. Every writer flushes the file and its folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from emnist_io import load, save

from .measure import Result, faster, rates
from .scaling import peak_of
from .stores import Stores

SIDE = 10_000


def against_peers(stores: Stores) -> Iterator[Result]:
    import safetensors.torch as library

    matrix, folder = torch.rand(SIDE, SIDE, dtype=torch.float64), stores.folder

    def flushed(write: Callable[[Path], object], name: str) -> Callable[[], None]:
        def run() -> None:
            write(folder / name)
            for path in (folder / name, folder):
                descriptor = os.open(path, os.O_RDONLY)
                os.fsync(descriptor)
                os.close(descriptor)

        return run

    saves = {
        "ours": flushed(lambda path: save(matrix, path), "ours"),
        "torch": flushed(lambda path: torch.save(matrix, path), "torch"),
        "safetensors": flushed(lambda path: library.save_file({"m": matrix}, path), "safetensors"),
    }
    loads = {
        "ours": lambda: load(folder / "ours"),
        "torch": lambda: torch.load(folder / "torch"),
        # load_file only maps the file. The copy puts every byte in the process's memory, as the others do.
        "safetensors": lambda: library.load_file(folder / "safetensors")["m"].clone(),
    }
    for what, runs in (("save", saves), ("load", loads)):
        found = rates(matrix.nbytes // 10**6, runs, 5)
        yield faster(what, found["ours"], found["torch"], f"torch.{what}", 1, " MB/s")
        yield faster(what, found["ours"], found["safetensors"], "safetensors", 0.8, " MB/s")
    if not torch.equal(load(folder / "ours"), matrix):
        raise ValueError("The loaded matrix differs.")
    setup = f"import emnist_io as e; m = torch.rand({SIDE}, {2 * SIDE}, dtype=torch.float64)[:, ::2]"
    for what, before, code, owed in (
        ("save", f"{setup}; m = m.contiguous()", "e.save(m, path)", 0),
        ("save of a strided view", setup, "e.save(m, path)", 0),
        ("load", "import emnist_io as e", "m = e.load(path)", 8 * SIDE**2),
    ):
        extra = (peak_of(code, folder / "ours", before)[0] - owed) / 1e6
        yield Result(f"extra memory of {what}", "", "", extra, 128, True, " MB")
