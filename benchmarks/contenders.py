"""Each way to get shuffled uint8 batches with their labels, set up as its own documentation advises.

A contender is a function of (stores, batch size, workers). It opens its data and returns a function that
starts an epoch.
"""

import io
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from emnist_io import Loader, open_dataset
from emnist_io.base import resources

from .stores import Stores

Epoch = Callable[[], Iterable[Any]]


def limit(stores: Stores, batch_size: int, workers: int = 0) -> Epoch:
    images, labels = stores.tensors
    return lambda: (
        (images.index_select(0, some), labels.index_select(0, some))
        for some in torch.randperm(len(labels)).split(batch_size)
    )


def ours(way: str, cache: str, dtype: torch.dtype = torch.uint8, shuffle: bool | str = True) -> Callable[..., Epoch]:
    def start(stores: Stores, batch_size: int, workers: int = 0) -> Epoch:
        return Loader(open_dataset(stores.path(way), cache=cache, dtype=dtype), batch_size, shuffle).__iter__

    return start


def _stock(dataset: Any, batch_size: int, workers: int) -> Epoch:
    return DataLoader(dataset, batch_size, True, num_workers=workers, persistent_workers=workers > 0).__iter__


def tensor_dataset(stores: Stores, batch_size: int, workers: int) -> Epoch:
    return _stock(TensorDataset(*stores.tensors), batch_size, workers)


class H5pySamples(torch.utils.data.Dataset[Any]):
    """The usual recipe: open once in each worker, then read one sample at a time."""

    def __init__(self, path: Path) -> None:
        self._path, self._arrays = path, list[Any]()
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
    return _stock(H5pySamples(stores.plain_hdf5()), batch_size, workers)


def _shards(stores: Stores, encoding: str) -> list[str]:
    return sorted(map(str, stores.path(f"tar-{encoding}").glob("*.tar")))


def webdataset(encoding: str) -> Callable[..., Epoch]:
    def start(stores: Stores, batch_size: int, workers: int) -> Epoch:
        import webdataset as wds

        samples = wds.WebDataset(_shards(stores, encoding), shardshuffle=100, empty_check=False).shuffle(1000)
        batches = samples.decode("l8").to_tuple(encoding, "cls").batched(batch_size)
        return wds.WebLoader(batches, batch_size=None, num_workers=workers, persistent_workers=workers > 0).__iter__

    return start


def _dali_shards(stores: Stores, encoding: str) -> tuple[list[str], list[str]]:
    """DALI cannot batch text labels, so its copy has binary ones, and the index that its docs ask for."""
    import tarfile

    folder = stores.folder / f"dali-{encoding}"
    names = [str(folder / Path(shard).name) for shard in _shards(stores, encoding)]
    if not folder.exists():
        folder.mkdir()
        for shard, name in zip(_shards(stores, encoding), names, strict=True):
            data, lines = bytearray(Path(shard).read_bytes()), []
            with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                members = archive.getmembers()
            for image, label in zip(members[::2], members[1::2], strict=True):
                value = int(data[label.offset_data : label.offset_data + label.size])
                label.size = 8
                data[label.offset : label.offset_data + 8] = label.tobuf(tarfile.USTAR_FORMAT) + value.to_bytes(
                    8, "little"
                )
                lines.append(
                    f"{encoding} {image.offset_data} {image.size} {image.name} cls {label.offset_data} 8 {label.name}"
                )
            Path(name).write_bytes(data)
            Path(name + ".idx").write_text("\n".join([f"v1.2 {len(lines)}", *lines, ""]))
    return names, [name + ".idx" for name in names]


def dali(encoding: str) -> Callable[..., Epoch]:
    def start(stores: Stores, batch_size: int, workers: int) -> Epoch:
        from nvidia.dali import Pipeline, fn, types
        from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

        paths, indexes = _dali_shards(stores, encoding)
        pipeline = Pipeline(batch_size, workers, None)
        with pipeline:
            data, label = fn.readers.webdataset(
                paths=paths,
                index_paths=indexes,
                ext=[encoding, "cls"],
                dtypes=[types.UINT8, types.INT64],
                missing_component_behavior="error",
                random_shuffle=True,
                pad_last_batch=True,
                name="reader",
            )
            image = fn.decoders.numpy(data) if encoding == "npy" else fn.decoders.image(data, output_type=types.GRAY)
            pipeline.set_outputs(image, label)
        batches = DALIGenericIterator(
            pipeline, ["x", "y"], reader_name="reader", last_batch_policy=LastBatchPolicy.PARTIAL, auto_reset=True
        )
        return lambda: ((batch["x"], batch["y"]) for (batch,) in batches)

    return start


def tensordict(stores: Stores, batch_size: int, workers: int) -> Epoch:
    from tensordict import TensorDict

    folder = stores.folder / "tensordict"
    if not folder.exists():
        TensorDict({"x": stores.tensors[0], "y": stores.tensors[1]}, [len(stores.tensors[1])]).memmap(str(folder))
    mapped = TensorDict.load_memmap(folder)

    def epoch() -> Iterator[Any]:
        for some in torch.randperm(len(mapped)).split(batch_size):
            batch = mapped[some]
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
    """Unless the data ``fits`` in memory, FFCV uses a cache of its own, which the least page size keeps small."""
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
        writer = DatasetWriter(str(path), fields, num_workers=1, **({} if fits else {"page_size": 2 << 20}))
        writer.from_indexed_dataset(list(zip(images, labels, strict=True)))
    pipelines = {"x": [NDArrayDecoder(), ToTensor()], "y": [IntDecoder(), ToTensor(), Squeeze()]}
    order = OrderOption.RANDOM if fits else OrderOption.QUASI_RANDOM
    return FfcvLoader(
        str(path), batch_size, workers, os_cache=fits, order=order, drop_last=False, pipelines=pipelines
    ).__iter__


@dataclass(frozen=True)
class Contender:
    start: Callable[..., Epoch]
    needs: str = "torch"  # a module
    workers: tuple[int, ...] = (0,)  # the counts to try


_CORES = resources.cores()
_THREADS = tuple(sorted({1, max(1, _CORES // 2), _CORES}))
_PROCESSES = (0, *_THREADS)


@dataclass(frozen=True)
class Course:
    """Contenders that deliver the same samples, and the conditions under which they are timed."""

    contenders: dict[str, Contender]
    batch_sizes: tuple[int, ...]
    is_cold: bool = False  # whether the page cache is kept smaller than the data


_SHARED = {
    "DALI, tar of npy": Contender(dali("npy"), "nvidia.dali", _THREADS),
    "h5py in DataLoader": Contender(h5py_samples, workers=_PROCESSES),
    "litdata": Contender(litdata, "litdata", _PROCESSES),
    "webdataset, tar of npy": Contender(webdataset("npy"), "webdataset", _PROCESSES),
}
_BARE = {
    "index_select on a tensor in RAM": Contender(limit),
    "emnist-io, HDF5": Contender(ours("hdf5", "none")),
    'emnist-io, HDF5, cache="host"': Contender(ours("hdf5", "host")),
    "emnist-io, CSV, parsed into RAM": Contender(ours("csv", "auto")),
    "emnist-io, tar of npy": Contender(ours("tar-npy", "none")),
    "emnist-io, tar of PNG": Contender(ours("tar-png", "none")),
    "FFCV": Contender(ffcv, "ffcv", _THREADS),
    "TensorDict memmap": Contender(tensordict, "tensordict"),
    "DALI, tar of PNG": Contender(dali("png"), "nvidia.dali", _THREADS),
    "TensorDataset in DataLoader": Contender(tensor_dataset, workers=_PROCESSES),
}
_LARGE = {
    'emnist-io, HDF5, "blocks"': Contender(ours("hdf5", "none", shuffle="blocks")),
    'emnist-io, tar of npy, "blocks"': Contender(ours("tar-npy", "none", shuffle="blocks")),
    "emnist-io, HDF5, full shuffle": Contender(ours("hdf5", "none")),
    "FFCV, quasi-random": Contender(partial(ffcv, fits=False), "ffcv", _THREADS),
}
COURSES = {"bare": Course(_BARE | _SHARED, (32, 256, 4096)), "large": Course(_LARGE | _SHARED, (256,), is_cold=True)}
