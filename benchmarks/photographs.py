"""Photographs: RandomResizedCrop(224), a flip and Normalize, against the peers and against decoding alone."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import Subset

from emnist_io import Loader, convert, open_dataset
from emnist_io.base import resources

from . import photograph_peers as peers
from .measure import Result, drain, faster, installed, rates
from .stores import Stores

COUNT = 1280
PEER_MODULES = ("nvidia.dali", "ffcv", "spdl")
FROM_FOLDER, FROM_SHARDS, FROM_CACHE = "emnist-io, folder", "emnist-io, shards", "emnist-io, decoded ones kept in RAM"
THROUGH_DALI, DECODING = "emnist-io's DaliLoader on the CPU", "decoding alone, with no transform"
_CORES = resources.cores()
_WORKERS = sorted({1, _CORES, _CORES + 1})


def _shards(stores: Stores, data: Any) -> list[Path]:
    """Several, so that webdataset's workers each get some, and each with DALI's index."""
    count, shards = 2 * _CORES * (_CORES + 1), []
    for number in range(count):
        folder = convert(
            Subset(data, range(number, COUNT, count)), stores.folder / f"s{number}", format="tar", progress=False
        )
        shards.append((folder / "shard-000000.tar").rename(stores.folder / f"photographs-{number}.tar"))
        if installed("nvidia.dali"):
            index: Any = [sys.executable, "-m", "wds2idx", shards[-1], shards[-1].with_suffix(".idx")]
            subprocess.run(index, check=True, capture_output=True)
    return shards


def _decoding_alone(paths: list[Path]) -> peers.Epoch:
    import simplejpeg

    def decode(first: int) -> None:
        for path in paths[first::_CORES]:
            simplejpeg.decode_jpeg(path.read_bytes())

    def epoch() -> None:
        with ThreadPoolExecutor(_CORES) as threads:
            list(threads.map(decode, range(_CORES)))

    return epoch


def photograph_rates(stores: Stores) -> dict[str, float]:
    """Samples/s of each contender that is installed, at its best number of workers."""
    paths, folder = stores.photographs(COUNT), stores.folder / "photographs"
    shards, opened = _shards(stores, open_dataset(folder)), partial(open_dataset, transform=peers.steps(), cache="none")
    ours = {
        FROM_FOLDER: Loader(opened(folder), peers.BATCH, True),
        FROM_SHARDS: Loader(opened(shards), peers.BATCH, True),
        FROM_CACHE: Loader(opened(folder, cache="auto"), peers.BATCH, True),
    }
    starts: dict[str, Callable[[int], peers.Epoch]] = {
        "torchvision's ImageFolder": partial(peers.image_folder, folder),
        "webdataset": partial(peers.web_dataset, shards),
    }
    if installed("nvidia.dali"):
        from emnist_io.dali import DaliLoader

        ours[THROUGH_DALI] = DaliLoader(opened(folder), peers.BATCH, True)
        starts["DALI on the CPU, folder"] = partial(peers.dali, folder, None)
        starts["DALI on the CPU, shards"] = partial(peers.dali, folder, shards)
    if installed("ffcv"):
        starts["FFCV"] = partial(peers.ffcv, paths, stores.folder / "photographs.beton")
    if installed("spdl"):
        starts["SPDL"] = partial(peers.spdl, paths)
    runs: dict[str, Any] = {name: partial(drain, loader) for name, loader in ours.items()}
    runs[DECODING] = _decoding_alone(paths)
    for name, start in starts.items():
        epochs = {str(n): start(n) for n in _WORKERS if name != "FFCV" or n <= _CORES}  # Numba has no more threads.
        tried = rates(COUNT, epochs, 1)
        runs[name] = epochs[max(tried, key=tried.__getitem__)]
    return rates(COUNT, runs, 7)


def against_peers(stores: Stores) -> Iterator[Result]:
    found = photograph_rates(stores)
    shared: dict[str, float | None] = {"torchvision's ImageFolder": 2, "webdataset": 2, DECODING: 0.8}
    targets: dict[str, dict[str, float | None]] = {
        FROM_FOLDER: shared | {"DALI on the CPU, folder": 1.15, "FFCV": None, "SPDL": None},
        FROM_SHARDS: shared | {"DALI on the CPU, shards": 1.15},
        FROM_CACHE: {"torchvision's ImageFolder": 5},
        THROUGH_DALI: {"DALI on the CPU, folder": None},
    }
    for name, each in targets.items():
        for peer in filter(found.__contains__, each):
            yield faster(name, found[name], found[peer], peer, each[peer])
    if missing := [module for module in PEER_MODULES if not installed(module)]:
        raise ImportError(f"{' and '.join(missing)} not installed")
