"""Small samples: each format against its baseline."""

import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import h5py
import numpy as np
import torch
from torch.utils.data import DataLoader

from emnist_io import Loader, open_dataset
from emnist_io.base import resources
from emnist_io.storage import guarded

from . import contenders
from .contenders import Epoch, H5pySamples, ours
from .measure import Result, drain, faster, rates, seconds
from .stores import WAYS, Stores

BATCH = 256
_SOME = 20  # batches, for baselines that are too slow for whole epochs


def _whole(epoch: Epoch) -> Callable[[], None]:
    return lambda: drain(epoch())


def _beside_slow(count: int, mine: Callable[[], object], slow: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """Rates. The slow ones are endless streams of batches, so that their start-up is not counted."""
    streams = {name: itertools.chain.from_iterable(iter(epoch, None)) for name, epoch in slow.items()}
    some = {name: lambda stream=stream: drain(itertools.islice(stream, _SOME)) for name, stream in streams.items()}
    times = seconds({"ours": mine, **some}, 3)
    return {name: (count if name == "ours" else _SOME * BATCH) / each for name, each in times.items()}


def against_the_limit(stores: Stores) -> Iterator[Result]:
    count, limit = len(stores.tensors[1]), contenders.limit(stores, BATCH)
    uncached = {way: _whole(ours(way, "none")(stores, BATCH)) for way in ("hdf5", "tar-npy")}
    floats = {
        "float": _whole(ours("hdf5", "none", torch.float32)(stores, BATCH)),
        "float limit": lambda: drain((images.float().div_(255), labels) for images, labels in limit()),
    }
    found = rates(count, {"limit": _whole(limit), **uncached, **floats}, 21)
    yield faster("HDF5, uncached, uint8", found["hdf5"], found["limit"], "limit", 0.7)
    yield faster("HDF5, uncached, float32", found["float"], found["float limit"], "limit", 0.5)
    yield faster("tar of npy, uncached", found["tar-npy"], found["limit"], "limit", 0.3)
    found = rates(
        count, {"limit": _whole(limit), **{way: _whole(ours(way, "auto")(stores, BATCH)) for way in WAYS}}, 11
    )
    slowest = min(WAYS, key=lambda way: found[way])
    yield faster(
        f"later epochs, default cache, slowest of {len(WAYS)} formats ({slowest})",
        found[slowest],
        found["limit"],
        "limit",
        0.5,
    )


def against_h5py(stores: Stores) -> Iterator[Result]:
    count, lz4 = len(stores.tensors[1]), stores.path("hdf5-lz4")
    stock = DataLoader(open_dataset(stores.path("hdf5"), dtype=torch.uint8), BATCH, True)
    found = _beside_slow(count, lambda: drain(stock), {"h5py": contenders.h5py_samples(stores, BATCH, 0)})
    yield faster("HDF5 in the stock DataLoader, no workers", found["ours"], found["h5py"], "h5py by sample", 20)
    slow = {"h5py": DataLoader(H5pySamples(lz4), BATCH, True).__iter__}
    found = _beside_slow(count, lambda: drain(Loader(open_dataset(lz4, dtype=torch.uint8), BATCH, True)), slow)
    yield faster("LZ4 HDF5, first epoch with open", found["ours"], found["h5py"], "h5py by sample", 50)


def text(stores: Stores) -> Iterator[Result]:
    import polars

    count, path = len(stores.tensors[1]), stores.path("csv")
    header = not path.read_bytes()[:1].isdigit()
    types = [polars.UInt8] * (1 + stores.tensors[0][0].numel())
    runs = {
        "ours": lambda: drain(Loader(open_dataset(path), BATCH, True)),
        "polars": lambda: polars.read_csv(path, has_header=header).to_numpy(),
        "typed": lambda: polars.read_csv(path, has_header=header, schema_overrides=types).to_numpy(),
        "numpy": lambda: np.loadtxt(path, np.uint8, delimiter=",", skiprows=int(header)),
    }
    found = rates(count, runs, 3)
    for name, baseline, target in (
        ("polars", "polars", 3),
        ("typed", "polars, told uint8", 3),
        ("numpy", "numpy.loadtxt", None),
    ):
        yield faster("CSV, open to last batch", found["ours"], found[name], baseline, target)

    class Rows(torch.utils.data.Dataset[Any]):
        files = sorted(stores.path("files-csv").glob("*.csv"))

        def __len__(self) -> int:
            return len(self.files)

        def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
            label, *pixels = map(int, self.files[index].read_text().split(","))
            return torch.tensor(pixels, dtype=torch.uint8), label

    mine = _whole(ours("files-csv", "none")(stores, BATCH))
    found = _beside_slow(count, mine, {"split": DataLoader(Rows(), BATCH, True).__iter__})
    yield faster("a CSV file per sample, uncached", found["ours"], found["split"], "split in Python", 30)


def png(stores: Stores) -> Iterator[Result]:
    cores = resources.cores()
    slow = {
        "DALI": contenders.dali("png")(stores, BATCH, cores),
        "webdataset": contenders.webdataset("png")(stores, BATCH, cores),
    }
    mine = _whole(ours("tar-png", "none")(stores, BATCH))
    for (name, epoch), target in zip(slow.items(), (1.5, 15), strict=True):
        # Whole epochs: these two read ahead between turns, so a few batches would flatter them.
        count = len(stores.tensors[1])
        found = {
            key: count / each
            for key, each in seconds(
                {"ours": mine, name: _whole(epoch)}, 3 if name == "DALI" else 1, name == "DALI"
            ).items()
        }
        yield faster("tar of png, uncached", found["ours"], found[name], name, target)


def start_up(stores: Stores) -> Iterator[Result]:
    def python(code: str, path: Path) -> Callable[[], object]:
        # An installed package has its bytecode, as torch does. A checkout needs leave to keep it.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        return lambda: subprocess.run([sys.executable, "-c", code, path], env=environment, check=True)

    first_batch = "import sys, emnist_io as e; next(iter(e.Loader(e.EmnistHDF5Dataset(sys.argv[1]), 256, True)))"
    path = stores.path("hdf5")
    times = seconds({"ours": python(first_batch, path), "torch": python("import torch", path)}, 11)
    extra = times["ours"] - times["torch"]
    yield Result(
        "import and first batch, whole process",
        f"{times['ours']:.2f} s",
        f"import torch: {times['torch']:.2f} s",
        extra,
        1,
        True,
        " s",
    )


def checksums(stores: Stores) -> Iterator[Result]:
    """Without its attribute "crc32", a file of ours is read as version 1 was: by its Fletcher-32 alone."""

    def first_epoch(path: Path) -> None:
        drain(Loader(open_dataset(path, dtype=torch.uint8), BATCH, True))

    for way in ("hdf5", "hdf5-lz4"):
        paths = {"new": stores.path(way), "old": Path(shutil.copy(stores.path(way), stores.folder / f"{way}-1"))}
        with h5py.File(paths["old"], "r+") as file:
            del file.attrs["crc32"]
        found = rates(len(stores.tensors[1]), {name: partial(first_epoch, path) for name, path in paths.items()}, 31)
        yield faster(f"{way}, first epoch with open, CRC-32", found["new"], found["old"], "Fletcher-32", 0.95)


def without_mappings(stores: Stores) -> Iterator[Result]:
    """What is left on a system where the guard of a mapping cannot be set up."""
    mapped, positional = (_whole(ours("hdf5", "none")(stores, BATCH)) for _ in range(2))
    positional = mock.patch.object(guarded, "guard", lambda: None)(positional)
    found = rates(len(stores.tensors[1]), {"mapped": mapped, "positional": positional}, 11)
    yield faster("HDF5, uncached, uint8, by positional reads", found["positional"], found["mapped"], "mapped", None)
