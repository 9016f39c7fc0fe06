"""The benchmarks' files, each made on first use from the user's CSV file."""

import functools
import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from PIL import Image

from emnist_io import convert, open_dataset

WAYS: dict[str, dict[str, Any]] = {
    "hdf5": {"format": "hdf5"},
    **{f"hdf5-{name}": {"format": "hdf5", "compression": name} for name in ("lz4", "gzip")},
    "csv": {"format": "csv"},
    **{f"tar-{name}": {"format": "tar", "encoding": name} for name in ("npy", "png")},
    **{f"files-{name}": {"format": "files", "encoding": name} for name in ("png", "csv")},
}
PHOTOGRAPHS_VARIABLE = "EMNIST_IO_PHOTOGRAPHS"
PILATUS = (1679, 1475)


class Stores:
    def __init__(self, source: Path, folder: Path) -> None:
        self.source, self.folder = source, folder

    @functools.cached_property
    def tensors(self) -> tuple[torch.Tensor, torch.Tensor]:
        return open_dataset(self.source, dtype=torch.uint8)[:]

    def path(self, way: str) -> Path:
        # The CSV copy keeps the source's name, and with it Kaggle's layout.
        dest = self.folder / (self.source.name.removesuffix(".gz") if way == "csv" else way)
        return dest if dest.exists() else convert(open_dataset(self.source), dest, progress=False, **WAYS[way])

    def plain_hdf5(self) -> Path:
        """As h5py's users write it: contiguous, with no checksums. This is its fastest layout."""
        dest = self.folder / "plain.h5"
        if not dest.exists():
            with h5py.File(dest, "w") as file:
                file["images"], file["labels"] = self.tensors[0].squeeze(1).numpy(), self.tensors[1].numpy()
        return dest

    def frames(self, name: str, frames: np.ndarray, count: int, compress: bool = True) -> Path:
        """``frames`` repeated up to ``count``: in bitshuffle-LZ4 with one to a chunk, or contiguous."""
        dest = self.folder / f"{name}.h5"
        if not dest.exists():
            options = {}
            if compress:
                import hdf5plugin

                options = {"chunks": (1, *frames.shape[1:]), **hdf5plugin.Bitshuffle()}
            with h5py.File(dest, "w") as file:
                array = file.create_dataset("data", (count, *frames.shape[1:]), frames.dtype, **options)
                for start in range(0, count, len(frames)):
                    array[start : start + len(frames)] = frames[: count - start]
        return dest

    def pilatus(self) -> Path:
        """100 synthetic frames: Poisson counts around a bright centre."""
        y, x = np.indices(PILATUS) - np.reshape(PILATUS, (2, 1, 1)) / 2
        counts = np.random.default_rng(0).poisson(0.5 + 40 * np.exp(-np.hypot(y, x) / 200), (4, *PILATUS))
        return self.frames("pilatus", counts.astype(np.int32), 100)

    def _jpegs(self) -> list[Path]:
        """The JPEGs in $EMNIST_IO_PHOTOGRAPHS, or else 100 synthetic colour pictures of about COCO's size."""
        folder = Path(os.environ.get(PHOTOGRAPHS_VARIABLE, self.folder / "synthetic"))
        if folder == self.folder / "synthetic":
            random = np.random.default_rng(0)
            folder.mkdir(exist_ok=True)
            for number in range(len(os.listdir(folder)), 100):
                coarse = Image.fromarray(random.integers(0, 256, (120, 160, 3), np.uint8))
                coarse.resize((640, 400 + number), Image.Resampling.BICUBIC).save(folder / f"{number}.jpg", quality=90)
        found = sorted(path.resolve() for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))
        if not found:
            raise FileNotFoundError(f"${PHOTOGRAPHS_VARIABLE} is {folder}, which has no JPEG files.")
        return found

    def photographs(self, count: int = 1280) -> list[Path]:
        """The photographs, linked many times into ten made-up class folders under ``photographs``."""
        jpegs = self._jpegs()
        paths = [self.folder / "photographs" / f"class{n % 10}" / f"{n:05}.jpg" for n in range(count)]
        for number, path in enumerate(paths):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(jpegs[number % len(jpegs)])
        return paths
