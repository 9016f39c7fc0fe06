"""Readers of shuffled uint8 batches with their labels.

Each is a function of (stores, batch size, workers). It opens its data, and returns a function that starts an epoch.
"""

import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from ..stores import Stores

Epoch = Callable[[], Iterable[Any]]


def index_select(stores: Stores, batch_size: int, workers: int) -> Epoch:
    images, labels = stores.tensors
    return lambda: (
        (images.index_select(0, rows), labels.index_select(0, rows))
        for rows in torch.randperm(len(labels)).split(batch_size)
    )


def _baseline(dataset: Any, batch_size: int, workers: int) -> Epoch:
    return DataLoader(dataset, batch_size, True, num_workers=workers, persistent_workers=workers > 0).__iter__


def tensor_dataset(stores: Stores, batch_size: int, workers: int) -> Epoch:
    return _baseline(TensorDataset(*stores.tensors), batch_size, workers)


class H5pySamples(torch.utils.data.Dataset[Any]):
    """The usual recipe: open once in each worker, then read one sample at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._arrays = list[Any]()
        with h5py.File(path) as file:
            self._count = len(file["labels"])

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        if not self._arrays:
            file = h5py.File(self._path)
            self._arrays = [file["images"], file["labels"]]
        return torch.from_numpy(self._arrays[0][index]), int(self._arrays[1][index])


def h5py_samples(stores: Stores, batch_size: int, workers: int) -> Epoch:
    return _baseline(H5pySamples(stores.plain_hdf5()), batch_size, workers)


def webdataset(stores: Stores, batch_size: int, workers: int) -> Epoch:
    import webdataset as wds

    samples = wds.WebDataset(stores.shards("npy"), shardshuffle=100, empty_check=False).shuffle(1000)
    batches = samples.decode().to_tuple("npy", "cls").batched(batch_size)
    return wds.WebLoader(batches, batch_size=None, num_workers=workers, persistent_workers=workers > 0).__iter__


def tensordict(stores: Stores, batch_size: int, workers: int) -> Epoch:
    from tensordict import TensorDict

    folder = stores.folder / "tensordict"
    if not folder.exists():
        TensorDict({"x": stores.tensors[0], "y": stores.tensors[1]}, [len(stores.tensors[1])]).memmap(str(folder))
    mapped = TensorDict.load_memmap(folder)

    def epoch() -> Iterator[Any]:
        for rows in torch.randperm(len(mapped)).split(batch_size):
            batch = mapped[rows]
            yield batch["x"], batch["y"]

    return epoch


_LITDATA_WRITER = """
import sys, torch
from litdata.streaming.cache import Cache
images, labels = torch.load(sys.argv[1])
cache = Cache(sys.argv[2], chunk_bytes="64MB")
for index, label in enumerate(labels.tolist()):
    cache[index] = images[index].numpy(), label
cache.done(), cache.merge()
"""


def litdata(stores: Stores, batch_size: int, workers: int) -> Epoch:
    from litdata import StreamingDataLoader, StreamingDataset

    folder = stores.folder / "litdata"
    if not folder.exists():
        folder.mkdir()
        torch.save(stores.tensors, stores.folder / "tensors.pt")
        subprocess.run([sys.executable, "-c", _LITDATA_WRITER, stores.folder / "tensors.pt", folder], check=True)
    samples = StreamingDataset(str(folder), shuffle=True, drop_last=False)
    return StreamingDataLoader(samples, batch_size=batch_size, num_workers=workers).__iter__


def ffcv(stores: Stores, batch_size: int, workers: int, fits: bool = True) -> Epoch:
    """Read with FFCV. Unless the data ``fits`` in memory, it uses its own cache, kept small by the least page size."""
    from ffcv.fields import IntField, NDArrayField
    from ffcv.fields.decoders import IntDecoder, NDArrayDecoder
    from ffcv.loader import Loader as FfcvLoader
    from ffcv.loader import OrderOption
    from ffcv.transforms import Squeeze, ToTensor
    from ffcv.writer import DatasetWriter

    path = stores.folder / "data.beton"
    if not path.exists():
        images, labels = (tensor.numpy() for tensor in stores.tensors)
        fields = {"x": NDArrayField(np.dtype("uint8"), images.shape[1:]), "y": IntField()}
        options = {} if fits else {"page_size": 2 << 20}
        writer = DatasetWriter(str(path), fields, num_workers=1, **options)
        writer.from_indexed_dataset(list(zip(images, labels, strict=True)))
    pipelines = {"x": [NDArrayDecoder(), ToTensor()], "y": [IntDecoder(), ToTensor(), Squeeze()]}
    order = OrderOption.RANDOM if fits else OrderOption.QUASI_RANDOM
    return FfcvLoader(
        str(path), batch_size, workers, os_cache=fits, order=order, drop_last=False, pipelines=pipelines
    ).__iter__
