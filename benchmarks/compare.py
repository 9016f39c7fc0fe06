"""Time this checkout against another, in turns: python -m benchmarks.compare OTHER_CHECKOUT FILE.csv [WORD ...]

Each checkout has a process of its own, which runs a workload when it is told to. The workloads are our side of the
published tables, and use only the public interface. With WORDs, only those whose names hold one of them are run.
"""

import argparse
import gc
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

import emnist_io
from emnist_io import FrameDataset, Loader, apply, convert, load, open_dataset, per_frame, per_stack, save
from emnist_io import transforms as T

from .stores import WAYS, Stores

_SECONDS = 8  # spent on each workload, if that allows the fewest rounds
_FEWEST_ROUNDS = 5
_TRANSFORMED = ("RandomAffine", "crop and flip", "target_transform", "photographs")
_START_UP = "import sys, emnist_io as e; next(iter(e.Loader(e.EmnistHDF5Dataset(sys.argv[1]), 256, True)))"


def drain(batches: Iterable[object]) -> None:
    """``measure.drain`` would import internal modules, which the other checkout may have elsewhere."""
    deque(batches, maxlen=0)


def _workloads(stores: Stores) -> dict[str, Callable[[], object]]:
    def opened(way: str, size: int, cache: str, dtype: torch.dtype = torch.uint8, kind: type = Loader) -> Loader:
        return kind(open_dataset(stores.path(way), cache=cache, dtype=dtype), size, True)

    def epoch(open_loader: Callable[..., Loader], *arguments: object) -> None:
        drain(open_loader(*arguments))

    def transformed(name: str) -> Loader:
        closing = [T.ToTensor(), T.Normalize(0.2, 0.3)]
        if name == "photographs":
            steps = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), *closing])
            folder = stores.photographs(256)[0].parent.parent
            return Loader(open_dataset(folder, cache="none", transform=steps), 32, True)
        options: dict[str, Any] = {
            "RandomAffine": {"transform": T.Compose([T.RandomAffine(10, (0.1, 0.1), (0.9, 1.1)), *closing])},
            "crop and flip": {"transform": T.Compose([T.RandomCrop(28, 4), T.RandomHorizontalFlip(), *closing])},
            "target_transform": {"target_transform": abs},
        }
        return Loader(open_dataset(stores.path("hdf5"), cache="none", **options[name]), 256, True)

    def frames(side: int) -> FrameDataset:
        some = np.random.default_rng(0).random((4, side, side), np.float32)
        return FrameDataset(stores.frames(f"float-{side}", some, min(20_000, (1 << 26) // side**2), compress=False))

    def converted(way: str) -> None:
        with tempfile.TemporaryDirectory(dir=stores.folder) as folder:
            convert(open_dataset(stores.path("hdf5"), cache="none"), Path(folder, "out"), progress=False, **WAYS[way])

    def save_and_load() -> None:
        save(matrix(), stores.folder / "saved")
        load(stores.folder / "saved")

    kept, frames, transformed = cache(opened), cache(frames), cache(transformed)
    matrix = cache(lambda: torch.rand(5000, 5000, dtype=torch.float64))
    cheap = {"sum": per_frame(torch.sum), "max": per_frame(torch.max), "total": per_frame(lambda x: x, reduce="sum")}
    return {
        **{f"later epoch, hdf5, batch {size}": partial(epoch, kept, "hdf5", size, "none") for size in (32, 256, 4096)},
        "later epoch, hdf5, float32": partial(epoch, kept, "hdf5", 256, "none", torch.float32),
        "later epoch, hdf5, stock DataLoader": partial(epoch, kept, "hdf5", 256, "auto", torch.uint8, DataLoader),
        "later epoch, hdf5-lz4, cached": partial(epoch, kept, "hdf5-lz4", 256, "auto"),
        **{f"later epoch, {w}": partial(epoch, kept, w, 256, "none") for w in ("tar-npy", "tar-png", "files-csv")},
        **{f"later epoch, {name}": partial(epoch, transformed, name) for name in _TRANSFORMED},
        **{f"open and first epoch, {w}": partial(epoch, opened, w, 256, "auto") for w in WAYS},
        "compressed frames": lambda: drain(Loader(FrameDataset(stores.pilatus()))),
        "apply, fft2 of 28 x 28": lambda: apply(frames(28), {"a": per_stack(torch.fft.fft2)}),
        "apply, fft2 of 512 x 512": lambda: apply(frames(512), {"a": per_stack(torch.fft.fft2)}),
        "apply, sum of frames": lambda: apply(frames(512), {"total": cheap["total"]}),
        "apply, three functions": lambda: apply(FrameDataset(stores.pilatus()), cheap),
        **{f"convert to {way}": partial(converted, way) for way in ("hdf5", "csv", "tar-npy")},
        "save and load": save_and_load,
        "start-up": lambda: subprocess.run([sys.executable, "-c", _START_UP, stores.path("hdf5")], check=True),
    }


def serve(source: str, folder: str) -> None:
    """Run the workload that each line of input names, and print its seconds."""
    if Path.cwd() not in Path(emnist_io.__file__).parents:
        raise ImportError(f"{emnist_io.__file__} was imported, not the checkout's package.")
    workloads = _workloads(Stores(Path(source), Path(folder)))
    for line in sys.stdin:
        gc.collect()
        start = perf_counter()
        workloads[line.strip()]()
        print(perf_counter() - start, flush=True)


def _start(checkout: Path, source: Path, folder: Path) -> "subprocess.Popen[str]":
    """The other checkout may lack this file, so both import the benchmarks from a copy in ``folder``."""
    code = "import sys; sys.path.insert(1, sys.argv[2]); from copied.compare import serve; serve(*sys.argv[1:])"
    command = [sys.executable, "-c", code, str(source), str(folder)]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=checkout, env=environment, text=True)


def _seconds(process: "subprocess.Popen[str]", name: str) -> float:
    assert process.stdin and process.stdout
    print(name, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("csv", type=Path)
    parser.add_argument("words", nargs="*")
    args, here = parser.parse_args(), Path(__file__).parent
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(here, folder / "copied")
        other, this = (stack.enter_context(_start(at, args.csv.resolve(), folder)) for at in (args.other, here.parent))
        print(f"{'':<40}{'other, s':>10}{'this, s':>10}   speed of this over other: median (quartiles)")
        for name in _workloads(Stores(args.csv, folder)):
            if args.words and not any(word in name for word in args.words):
                continue
            _seconds(other, name), _seconds(this, name)  # Makes the files, and loads compiled code.
            os.sync()
            rounds: list[tuple[float, float]] = []
            end = perf_counter() + _SECONDS
            while len(rounds) < _FEWEST_ROUNDS or perf_counter() < end:
                times = {each: _seconds(each, name) for each in ((other, this) if len(rounds) % 2 else (this, other))}
                rounds.append((times[other], times[this]))
            low, middle, high = statistics.quantiles([theirs / ours for theirs, ours in rounds], method="inclusive")
            theirs, ours = map(statistics.median, zip(*rounds, strict=True))
            print(f"{name:<40}{theirs:>10.3f}{ours:>10.3f}   {middle:.2f} ({low:.2f} to {high:.2f})", flush=True)


if __name__ == "__main__":
    main()
