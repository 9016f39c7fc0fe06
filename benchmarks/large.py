"""What else matters for large data: how well blocks mix the classes, many small files, and memory."""

import shutil
from collections.abc import Iterator
from functools import partial
from itertools import islice

import h5py
import numpy as np
from torch.utils.data import Subset

from emnist_io import Loader, convert, open_dataset
from emnist_io.loading.blocks import WINDOW_MB

from . import cold, remote
from .measure import Result, drain, faster, rates, seconds
from .scaling import BUDGET_MB, peak_of
from .stores import Stores

_FILES = 2000


def _classes_in_a_batch(loader: Loader) -> float:
    return float(np.mean([len(labels.unique()) for _, labels in islice(loader, min(2000, len(loader) - 1))]))


def mixing(stores: Stores) -> Iterator[Result]:
    """The samples are stored class by class. The files are sparse, as only the labels matter."""
    made = [("EMNIST", stores.tensors[1].sort().values.numpy(), cold.SHAPES["784 B"])]
    for size, shape in cold.SHAPES.items():
        count = cold.SIZE // int(np.prod(shape))
        made += [(f"2 GB of {size}, {n:,} classes", np.arange(count) * n // count, shape) for n in (47, 1000)]
    for name, labels, shape in made:
        np.lib.format.open_memmap(path := stores.folder / "sorted.npy", "w+", np.uint8, (len(labels), *shape))
        data = open_dataset(path, labels=labels, dtype=stores.tensors[0].dtype)
        ours, full = (_classes_in_a_batch(Loader(data, 256, shuffle, seed=0)) for shuffle in ("blocks", True))
        yield faster(f"classes in a batch of 256: {name}", ours, full, "shuffle=True", 0.9, "")
        path.unlink()


def many_files(stores: Stores) -> Iterator[Result]:
    data, folder = open_dataset(stores.path("hdf5")), stores.folder / "many"
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(data)), _FILES)):
        convert(some := Subset(data, rows.tolist()), folder / f"ours{number}.h5", progress=False)
        (convert(some, folder / "one", format="tar", progress=False) / "shard-000000.tar").rename(
            folder / f"{number}.tar"
        )
        shutil.rmtree(folder / "one")
        with h5py.File(folder / f"plain{number}.h5", "w") as file:
            file["images"], file["labels"] = stores.tensors[0][rows, 0].numpy(), stores.tensors[1][rows].numpy()

    def with_h5py() -> None:
        for path in folder.glob("plain*"):
            with h5py.File(path) as file:
                file["images"], file["labels"][:]

    opening = {name: partial(open_dataset, f"{folder}/{x}") for name, x in (("ours", "o*"), ("plain", "p*"))}
    times = seconds({**opening, "h5py": with_h5py}, 3)
    opening["tar"] = partial(open_dataset, f"{folder}/*.tar")
    found = rates(len(data), {name: partial(drain, Loader(each(), 256, True)) for name, each in opening.items()})
    for name, what in (("ours", "of ours"), ("plain", "written with h5py")):
        what, baseline = f"{_FILES:,} HDF5 files {what}", f"h5py, for the labels alone: {times['h5py']:.1f} s"
        yield Result(f"{what}: opening", "", baseline, times[name], unit=" s")
        yield faster(f"{what}: shuffled", found[name], found["tar"], "as many shards", None)


def memory(stores: Stores) -> Iterator[Result]:
    """One epoch in blocks, at a tenth of the other benchmarks' size, at that size, and at ten times."""
    for format, size in ((format, size) for format in ("hdf5", "tar") for size in ("784 B", "150 KB")):
        for times in (0.1, 1, 10):
            (folder := stores.folder / "memory").mkdir()
            path = cold.made(folder / "data", cold.SHAPES[size], format, int(cold.SIZE * times))
            code = "for _ in e.Loader(e.open_dataset({}, dtype=torch.uint8), 256, 'blocks'): pass"
            warm = "import emnist_io as e; from pathlib import Path; from benchmarks import cold"
            peaks = {"cold disk": f"with cold.small_page_cache(cold.files_of(Path(path))):\n  {code.format('path')}"}
            with remote.served(folder) as server:
                peaks |= {"HTTP": code.format(repr(f"{server.url}/data"))} if times == 1 else {}
                for way, each in peaks.items():
                    what = f"{format}, {size}, {2 * times:g} GB, {way}: private memory"
                    peak, most = peak_of(each, path, warm=warm)[0] / 2**20, BUDGET_MB + WINDOW_MB + 300
                    yield Result(what, "", "", peak, most, True, " MB")
            shutil.rmtree(folder)
