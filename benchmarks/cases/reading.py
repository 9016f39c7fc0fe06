"""Small samples with no transform: each format and each peer, in later epochs and in the first."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

from emnist_io import Loader, open_dataset
from emnist_io.storage import safe_mmap

from ..harness import CORES, Run, Start, drain, race, with_each
from ..peers import dali, readers
from ..rows import Row, against, ranking
from ..stores import WAYS, Stores

BATCH = 256
PROCESSES = (0, CORES)
THREADS = (1, CORES)

Reader = Callable[[Stores, int, int], readers.Epoch]


def ours(
    way: str, stores: Stores, batch_size: int, workers: int, shuffle: bool | str = True, **options: Any
) -> readers.Epoch:
    options = {"cache": "none", "dtype": torch.uint8, **options}
    data = open_dataset(stores.path(way), **options)
    return Loader(data, batch_size, shuffle).__iter__


def _unmapped(stores: Stores, batch_size: int, workers: int) -> readers.Epoch:
    """Read as on a system where the guard of a mapping cannot be set up."""
    mock.patch.object(safe_mmap, "guard", lambda: None).start()
    return ours("hdf5", stores, batch_size, workers)


def _in_dataloader(stores: Stores, batch_size: int, workers: int) -> readers.Epoch:
    return DataLoader(open_dataset(stores.path("hdf5"), dtype=torch.uint8), batch_size, True).__iter__


def _check(epoch: readers.Epoch, stores: Stores) -> None:
    """Check that the first batch holds samples of the data, with their own labels."""
    images, labels = next(iter(epoch()))
    all_images, all_labels = stores.tensors
    for image, label in itertools.islice(zip(torch.as_tensor(images), torch.as_tensor(labels), strict=True), 3):
        if not (all_images[all_labels == int(label)].flatten(1) == image.flatten()).all(1).any():
            raise ValueError("A contender delivered a sample that is not in the data.")


def later_epoch(
    reader: Reader, stores: Stores, seconds: float, around: Callable[[], AbstractContextManager[Any]], workers: int
) -> Run:
    """Return a run of one epoch, which is cut off after ``seconds``."""
    epoch = reader(stores, BATCH, workers)
    _check(epoch, stores)
    vars(stores).pop("tensors")

    def run() -> float:
        count = 0
        end = time.perf_counter() + seconds
        with around():
            while not count:  # After an epoch that was cut off, DALI delivers only the rest of it.
                for _, labels in epoch():
                    count += labels.shape[0]
                    if time.perf_counter() > end:
                        break
        return count

    return run


PEERS: dict[str, tuple[Reader, tuple[int, ...]]] = {
    "DALI, tar of npy": (partial(dali.from_shards, "npy"), THREADS),
    "h5py in DataLoader": (readers.h5py_samples, PROCESSES),
    "litdata": (readers.litdata, PROCESSES),
    "webdataset, tar of npy": (readers.webdataset, (CORES,)),
}
_READERS: dict[str, tuple[Reader, tuple[int, ...]]] = {
    "index_select on a tensor in RAM": (readers.index_select, (0,)),
    "emnist-io, CSV, parsed into RAM": (partial(ours, "csv", cache="auto"), (0,)),
    "emnist-io, HDF5": (partial(ours, "hdf5"), (0,)),
    "emnist-io, HDF5, with a target_transform": (partial(ours, "hdf5", target_transform=abs), (0,)),
    "emnist-io, HDF5, by positional reads": (_unmapped, (0,)),
    "emnist-io's dataset in DataLoader": (_in_dataloader, (0,)),
    "emnist-io, tar of npy": (partial(ours, "tar-npy"), (0,)),
    "emnist-io, tar of PNG": (partial(ours, "tar-png"), (0,)),
    "emnist-io, a PNG file per sample": (partial(ours, "files-png"), (0,)),
    "FFCV": (readers.ffcv, THREADS),
    "TensorDict memmap": (readers.tensordict, (0,)),
    "DALI, tar of PNG": (partial(dali.from_shards, "png"), THREADS),
    "TensorDataset in DataLoader": (readers.tensor_dataset, PROCESSES),
    **PEERS,
}


def later_epochs(stores: Stores) -> list[Row]:
    for way in WAYS:
        stores.path(way)
    contenders = {
        name: with_each(later_epoch, workers, reader, stores, 1.0, nullcontext)
        for name, (reader, workers) in _READERS.items()
    }
    return ranking(race(contenders, 3), "samples a second")


def _first_epoch(reader: Reader, stores: Stores, most_batches: int | None = None) -> Run:
    return lambda: sum(len(labels) for _, labels in itertools.islice(reader(stores, BATCH, 0)(), most_batches))


def _polars(stores: Stores) -> Run:
    import polars

    path = stores.path("csv")
    types = [polars.UInt8] * (1 + stores.tensors[0][0].numel())
    has_header = not path.read_bytes()[:1].isdigit()
    return lambda: len(polars.read_csv(path, has_header=has_header, schema_overrides=types).to_numpy())


def _h5py_in_lz4(stores: Stores, batch_size: int, workers: int) -> readers.Epoch:
    import hdf5plugin  # noqa: F401

    return DataLoader(readers.H5pySamples(stores.path("hdf5-lz4")), batch_size, True).__iter__


def _as_floats(batch: dict[str, Any]) -> dict[str, Any]:
    return batch | {"image": [torch.from_numpy(np.array(image))[None] / 255 for image in batch["image"]]}


def _parquet(stores: Stores, workers: int | None) -> Run:
    """Return an epoch of a Parquet file that Hugging Face's ``datasets`` wrote.

    ``datasets`` reads it with so many ``workers``. If that is None, emnist-io reads it.
    """
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    import datasets

    datasets.disable_progress_bars()
    images, labels = (tensor[:20_480] for tensor in stores.tensors)
    path = stores.folder / "train.parquet"
    if not path.exists():
        features = datasets.Features(
            image=datasets.Image(), label=datasets.ClassLabel(num_classes=int(labels.max()) + 1)
        )
        columns = {"image": [Image.fromarray(image[0].numpy()) for image in images], "label": labels.tolist()}
        datasets.Dataset.from_dict(columns, features).to_parquet(path, batch_size=100)  # the Hub's row groups

    def run() -> float:
        if workers is None:
            drain(Loader(open_dataset(path), BATCH, True))
            return len(labels)
        with tempfile.TemporaryDirectory(dir=path.parent) as cache:  # A first epoch finds no Arrow copy.
            data = datasets.Dataset.from_parquet(str(path), cache_dir=cache).with_transform(_as_floats)
            drain(DataLoader(data, BATCH, True, num_workers=workers))
        return len(labels)

    return run


def _python(code: str, stores: Stores) -> Run:
    # An installed package has its bytecode, as torch does. A checkout must be allowed to keep it.
    command = [sys.executable, "-c", code, str(stores.path("hdf5"))]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def run() -> float:
        subprocess.run(command, env=environment, check=True)
        return 60  # so that the rate is per minute

    return run


def first_epochs(stores: Stores) -> Iterator[Row]:
    ways = {way: partial(_first_epoch, partial(ours, way, cache="auto"), stores) for way in ("csv", "hdf5", "hdf5-lz4")}
    for way in ways:
        stores.path(way)
    first_batch = "import sys, emnist_io as e; next(iter(e.Loader(e.open_dataset(sys.argv[1]), 256, True)))"
    contenders: dict[str, Start] = {
        **ways,
        "TensorDict memmap": partial(_first_epoch, readers.tensordict, stores),
        "polars with a uint8 schema": partial(_polars, stores),
        "h5py in DataLoader": partial(_first_epoch, _h5py_in_lz4, stores, 10),
        "parquet": partial(_parquet, stores, None),
        "datasets": partial(_parquet, stores, CORES),
        "start": partial(_python, first_batch, stores),
        "`import torch` alone": partial(_python, "import torch", stores),
    }
    rates = race(contenders, 3)
    yield against("HDF5", rates, "hdf5", "TensorDict memmap")
    yield against("HDF5 in LZ4", rates, "hdf5-lz4", "h5py in DataLoader", 50)
    yield against("CSV", rates, "csv", "polars with a uint8 schema", 3)
    yield against("Parquet of PNGs", rates, "parquet", "datasets", 10)
    yield against("a whole process, to its first batch", rates, "start", "`import torch` alone", unit=" a minute")
