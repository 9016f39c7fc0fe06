"""Photographs: RandomResizedCrop(224), a flip and Normalize, against the peers and against decoding alone."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import Subset

from emnist_io import Loader, convert, open_dataset
from emnist_io.base import resources

from . import photograph_peers as peers
from .measure import Result, drain, faster, rates
from .stores import Stores

COUNT = 1280
_CORES = resources.cores()
_WORKERS = sorted({1, _CORES, _CORES + 1})


def linked(stores: Stores) -> list[Path]:
    """The JPEGs in $EMNIST_IO_PHOTOGRAPHS, linked many times into ten made-up class folders."""
    source = Path(os.environ.get("EMNIST_IO_PHOTOGRAPHS", "a folder of JPEGs in $EMNIST_IO_PHOTOGRAPHS"))
    found = sorted(path.resolve() for path in source.iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))
    paths = [stores.folder / "photographs" / f"class{n % 10}" / f"{n:05}.jpg" for n in range(COUNT)]
    for number, path in enumerate(paths):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(found[number % len(found)])
    return paths


def _shards(stores: Stores, data: Any) -> list[Path]:
    """Several, so that webdataset's workers each get some, and each with DALI's index."""
    count, shards = 2 * _CORES * (_CORES + 1), []
    for number in range(count):
        folder = convert(
            Subset(data, range(number, COUNT, count)), stores.folder / f"s{number}", format="tar", progress=False
        )
        shards.append((folder / "shard-000000.tar").rename(stores.folder / f"photographs-{number}.tar"))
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


def against_peers(stores: Stores) -> Iterator[Result]:
    from emnist_io.dali import DaliLoader

    paths, folder = linked(stores), stores.folder / "photographs"
    shards, opened = _shards(stores, open_dataset(folder)), partial(open_dataset, transform=peers.steps(), cache="none")
    ours = {
        "from a folder": Loader(opened(folder), peers.BATCH, True),
        "from shards": Loader(opened(shards), peers.BATCH, True),
        "later epochs, from the cache": Loader(opened(folder, cache="auto"), peers.BATCH, True),
        "DaliLoader on the CPU, from a folder": DaliLoader(opened(folder), peers.BATCH, True),
    }
    runs: dict[str, Any] = {name: partial(drain, loader) for name, loader in ours.items()}
    runs["decoding alone"] = _decoding_alone(paths)
    for workers in _WORKERS:
        runs[f"ImageFolder, {workers} workers"] = peers.image_folder(folder, workers)
        runs[f"webdataset, {workers} workers"] = peers.web_dataset(shards, workers)
        runs[f"DALI on a folder, {workers} threads"] = peers.dali(folder, None, workers)
        runs[f"DALI on shards, {workers} threads"] = peers.dali(folder, shards, workers)
        if importlib.util.find_spec("ffcv") and workers <= _CORES:
            runs[f"FFCV, {workers} threads"] = peers.ffcv(paths, stores.folder / "photographs.beton", workers)
        if importlib.util.find_spec("spdl"):
            runs[f"SPDL, {workers} threads"] = peers.spdl(paths, workers)
    first = rates(COUNT, runs, 1)  # This round only finds each peer's best number of workers.
    kinds = {name.partition(",")[0] for name in runs if name not in ours}
    best = {kind: max((name for name in runs if name.startswith(kind)), key=first.__getitem__) for kind in kinds}
    found = rates(COUNT, {name: runs[name] for name in (*ours, *sorted(best.values()))}, 7)
    shared: dict[str, float | None] = {"ImageFolder": 2, "webdataset": 2, "decoding alone": 0.8}
    every: list[dict[str, float | None]] = [
        shared | {"DALI on a folder": 1.15, "FFCV": None, "SPDL": None},
        shared | {"DALI on shards": 1.15},
        {"ImageFolder": 5},
        {"DALI on a folder": None},
    ]
    for name, targets in zip(ours, every, strict=True):
        for kind in filter(best.__contains__, targets):
            yield faster(name, found[name], found[best[kind]], best[kind], targets[kind])
    if missing := {"FFCV", "SPDL"} - kinds:
        raise ImportError(f"{' and '.join(sorted(missing))} not installed")
