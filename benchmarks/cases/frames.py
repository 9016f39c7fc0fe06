"""Stacks of frames: reading them, and ``apply``."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from emnist_io import FrameDataset, Loader, apply, open_dataset, per_frame, per_stack
from emnist_io.cli import workloads

from ..harness import Run, race, with_each
from ..rows import Row, against, rounded
from ..stores import Stores
from .scans import EXECUTORS, libertem_context

_COUNTS = {28: 30_000, 128: 4096, 512: 256, 1024: 64}  # frames, by their side
_ROWS = 15_000
_CHEAP: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "peak": torch.max,
    "center": lambda frame: frame[800:900, 700:800].sum(),
    "binned": lambda frame: frame[::16, ::16],
}


def _read(path: Path, decode: str) -> Run:
    return lambda: sum(map(len, Loader(FrameDataset(path), decode=decode)))


def read_with_h5py(path: Path) -> Run:
    import hdf5plugin  # noqa: F401

    def run() -> float:
        with h5py.File(path) as file:
            return sum(1 for _ in file["data"])

    return run


def _through_opencl(path: Path) -> Run:
    import pyopencl  # noqa: F401

    frames = torch.utils.data.Subset(FrameDataset(path), range(8))
    return lambda: sum(map(len, Loader(frames, 4, decode="opencl")))


def _silx(path: Path) -> Run:
    """Time silx, unchecked: it can get the tail wrong if the number of elements is no multiple of 8, as here."""
    from silx.opencl.codec.bitshuffle_lz4 import BitshuffleLz4

    with h5py.File(path) as file:
        array = file["data"]
        chunks = [array.id.read_direct_chunk((row, 0, 0))[1] for row in range(8)]
        codec = BitshuffleLz4(max(map(len, chunks)), math.prod(array.shape[1:]), array.dtype, devicetype="cpu")
    return lambda: len([codec.decompress(chunk).get() for chunk in chunks])


def against_h5py(stores: Stores) -> Iterator[Row]:
    path = stores.pilatus()
    rates = race({"ours": partial(_read, path, "auto"), "h5py": partial(read_with_h5py, path)})
    yield against("Pilatus-sized frames", rates, "ours", "h5py", 3)
    rates = race({"ours": partial(_through_opencl, path), "silx": partial(_silx, path)}, 3)
    yield against("the same by our GPU kernel, on PoCL", rates, "ours", "silx", 1)


def _corner_of_fft(frames: torch.Tensor) -> torch.Tensor:
    """Compute the whole FFT, and keep only a corner of it, so that the results fit in memory."""
    return torch.fft.fft2(frames)[..., :2, :2]


def _applying(path: Path, passes: list[dict[str, Any]]) -> Run:
    def run() -> float:
        for functions in passes:
            frames = FrameDataset(path, cache="none")
            apply(frames, functions, progress=False)
        return len(frames)

    return run


def _fft(path: Path, size: int | str) -> Run:
    return _applying(path, [{"fft": per_stack(_corner_of_fft, size)}])


def _sum(path: Path) -> Run:
    return _applying(path, [{"sum": per_stack(lambda stack: stack, reduce="sum")}])


def _cheap(path: Path, together: bool) -> Run:
    functions = {name: per_frame(function) for name, function in _CHEAP.items()}
    if together:
        return _applying(path, [functions])
    return _applying(path, [{name: function} for name, function in functions.items()])


def _sum_in_libertem(path: Path, executor: str) -> Run:
    from libertem.udf.sum import SumUDF

    context = libertem_context(executor)
    data = context.load("hdf5", path=str(path), ds_path="data")

    def run() -> float:
        context.run_udf(data, SumUDF())
        return int(data.shape[0])

    return run


def _noise(stores: Stores, side: int) -> Path:
    frames = np.random.default_rng(0).random((max(4, 4096 // side), side, side), np.float32)
    return stores.frames(f"noise-{side}", frames, _COUNTS[side], compress=False)


def functions(stores: Stores) -> Iterator[Row]:
    for side in _COUNTS:
        path = _noise(stores, side)
        sizes = {max(1, (megabytes << 20) // (4 * side**2) // 2) for megabytes in (1, 2, 4, 8, 16, 32)}
        rates = race({"auto": partial(_fft, path, "auto"), "the best fixed size": with_each(_fft, sizes, path)})
        yield against(f'fft2 of {side} x {side}, `size="auto"`', rates, "auto", "the best fixed size", 0.85)
    path = _noise(stores, 512)
    rates = race({"ours": partial(_sum, path), "LiberTEM": with_each(_sum_in_libertem, EXECUTORS, path)})
    yield against("the sum of frames of 512 x 512", rates, "ours", "LiberTEM", 1)
    together = partial(_cheap, stores.pilatus(), True)
    separately = partial(_cheap, stores.pilatus(), False)
    rates = race({"ours": together, "one pass per function": separately}, 3)
    yield against("three cheap functions, Pilatus-sized frames", rates, "ours", "one pass per function", 2)


def _rows_of(folder: Path, way: str) -> Iterable[Any]:
    if way == "a text file per sample":
        return ((folder / "rows" / f"{number}.csv").read_text().split(",") for number in range(_ROWS))
    if way == "one CSV":
        return (line.split(",") for line in (folder / "rows.csv").read_text().splitlines())
    array = h5py.File(folder / "rows.h5")["data"]
    return iter(array[()] if way == "HDF5 read whole first" else array)


def _eigenvalues(folder: Path, way: str, expected: float) -> Run:
    def run() -> float:
        if way.startswith("emnist-io"):
            data = open_dataset(folder / ("rows.csv" if "CSV" in way else "rows.h5"), label="first", pixels=True)
            results = apply(data, {"sums": per_stack(workloads.eigen_magnitudes, 1024)}, progress=False)
            sums = 255 * results["sums"].numpy()
        else:
            images = (np.asarray(row, np.float64)[1:].reshape(28, 28) for row in _rows_of(folder, way))
            sums = np.array([np.abs(np.linalg.eig(image)[0]).sum() for image in images])
        np.testing.assert_allclose(sums[0], expected, rtol=1e-5)
        return 1

    return run


def eigenvalues(stores: Stores) -> Iterator[Row]:
    images, labels = (tensor[:_ROWS].numpy() for tensor in stores.tensors)
    table = np.column_stack([labels, images.reshape(_ROWS, -1)])
    folder = stores.folder / "eigenvalues"
    (folder / "rows").mkdir(parents=True)
    lines = [",".join(map(str, row)) + "\n" for row in table.tolist()]
    (folder / "rows.csv").write_text("".join(lines))
    for number, line in enumerate(lines):
        (folder / "rows" / f"{number}.csv").write_text(line)
    with h5py.File(folder / "rows.h5", "w") as file:
        file["data"] = table.astype(np.float64)
    published = {
        "a text file per sample": "6.24",
        "one CSV": "3.27",
        "HDF5 read whole first": "1.02",
        "HDF5 read directly": "0.94",
    }
    published |= {"emnist-io on the same HDF5": "", "emnist-io on the same CSV": ""}
    expected = float(np.abs(np.linalg.eigvals(images[0, 0].astype(np.float64))).sum())
    for way, rate in race({way: partial(_eigenvalues, folder, way, expected) for way in published}, 1).items():
        yield Row({"": way, "seconds here": rounded(1 / rate), "published": published[way]})
