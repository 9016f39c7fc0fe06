"""Compressed detector frames: the host path against h5py, and our kernel against silx's."""

import os
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import torch

from emnist_io import FrameDataset, Loader
from emnist_io.codecs import gpu
from emnist_io.datasets.inspecting import schema_of
from emnist_io.loading.backends.kernel_decoding import ThroughOpenCL

from .measure import Result, drain, faster, rates
from .stores import Stores


def _against_h5py(name: str, path: Path) -> Iterator[Result]:
    def with_h5py() -> None:
        with h5py.File(path) as file:
            drain(file["data"])

    runs = {
        "h5py": with_h5py,
        "default cache": lambda: drain(Loader(FrameDataset(path))),
        "uncached": lambda: drain(Loader(FrameDataset(path, cache="none"))),
    }
    if torch.cuda.is_available():
        runs["decoded on the GPU"] = lambda: drain(Loader(FrameDataset(path), 4, device="cuda", decode="device"))
    found = rates(len(FrameDataset(path)), runs, 3)
    for way in list(runs)[1:]:
        yield faster(
            f"{name}, first pass, {way}", found[way], found["h5py"], "h5py", 20 if "GPU" in way else 2.5, " frames/s"
        )


def against_h5py(stores: Stores) -> Iterator[Result]:
    yield from _against_h5py("100 Pilatus-sized frames", stores.pilatus())
    real = Path(os.environ.get("EMNIST_IO_TEST_DATA", "../shared/data"), "hdf5", "bitshuffle.h5")
    if not real.exists():
        raise FileNotFoundError(f"The real frame is in {real}, which is absent.")
    yield from _against_h5py("50 copies of a real frame", stores.frames("real", FrameDataset(real)[:].numpy(), 50))


def against_silx(stores: Stores) -> Iterator[Result]:
    import pyopencl
    from silx.opencl.codec.bitshuffle_lz4 import BitshuffleLz4

    stored, runner, rows = schema_of(FrameDataset(stores.pilatus())).images, gpu.opencl(), np.arange(4)
    expected = stored.take(rows)
    with h5py.File(stores.pilatus()) as file:
        chunks = [file["data"].id.read_direct_chunk((row, 0, 0))[1] for row in rows]
    # silx can get the tail wrong where the elements are no multiple of 8, as here, so only its time is taken.
    silx = BitshuffleLz4(max(map(len, chunks)), expected[0].size, expected.dtype, ctx=pyopencl.Context([runner.device]))
    sources = {"ours": ThroughOpenCL(stored, runner), "warp": ThroughOpenCL(stored, gpu.OpenCL(gpu.WARP))}
    if not all(np.array_equal(source.take(rows), expected) for source in sources.values()):
        raise ValueError("The kernel's frames differ from the host's.")
    runs = {name: lambda source=source: source.take(rows) for name, source in sources.items()}
    found = rates(len(rows), {**runs, "silx": lambda: [silx.decompress(chunk).get() for chunk in chunks]}, 3)
    yield faster("OpenCL kernel", found["ours"], found["silx"], "silx, same device", 1, " frames/s")
    yield faster(
        "OpenCL kernel, 32 lanes as on a GPU", found["warp"], found["silx"], "silx, same device", None, " frames/s"
    )
