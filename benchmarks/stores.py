"""The benchmarks' files, each made on first use from the user's CSV file, or from the JPEGs."""

import functools
import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from PIL import Image
from torch.utils.data import Subset

from emnist_io import convert, open_dataset

from .harness import CORES

WAYS: dict[str, dict[str, Any]] = {
    "hdf5": {"format": "hdf5"},
    "hdf5-lz4": {"format": "hdf5", "compression": "lz4"},
    "csv": {"format": "csv"},
    **{f"tar-{name}": {"format": "tar", "encoding": name} for name in ("npy", "png")},
    "files-png": {"format": "files", "encoding": "png"},
}
JPEGS_VARIABLE = "EMNIST_IO_PHOTOGRAPHS"
PILATUS = (1679, 1475)
_JPEG_COUNT = 320 * CORES


class Stores:
    """The benchmarks' datasets in ``folder``. Each method returns one, and writes it on first use."""

    def __init__(self, source: Path, folder: Path) -> None:
        self.source = source
        self.folder = folder

    @functools.cached_property
    def tensors(self) -> tuple[torch.Tensor, torch.Tensor]:
        return open_dataset(self.path("hdf5"), dtype=torch.uint8)[:]

    def __reduce__(self) -> tuple[Any, ...]:
        return Stores, (self.source, self.folder)

    def shards(self, encoding: str) -> list[str]:
        return sorted(map(str, self.path(f"tar-{encoding}").glob("*.tar")))

    def path(self, way: str) -> Path:
        """Return the source, converted as ``WAYS[way]`` says."""
        # The CSV copy keeps the source's name, and with it Kaggle's layout.
        name = self.source.name.removesuffix(".gz") if way == "csv" else way
        dest = self.folder / name
        if dest.exists():
            return dest
        return convert(open_dataset(self.source), dest, progress=False, **WAYS[way])

    def plain_hdf5(self) -> Path:
        """An HDF5 file as h5py's users write it: contiguous, with no checksums. This is its fastest layout."""
        dest = self.folder / "plain.h5"
        if not dest.exists():
            with h5py.File(dest, "w") as file:
                file["images"] = self.tensors[0].squeeze(1).numpy()
                file["labels"] = self.tensors[1].numpy()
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
        """100 synthetic frames: Poisson counts around a bright center."""
        path = self.folder / "pilatus.h5"
        if path.exists():
            return path
        y, x = np.indices(PILATUS) - np.reshape(PILATUS, (2, 1, 1)) / 2
        counts = np.random.default_rng(0).poisson(0.5 + 40 * np.exp(-np.hypot(y, x) / 200), (4, *PILATUS))
        return self.frames("pilatus", counts.astype(np.int32), 100)

    def _jpegs(self) -> list[Path]:
        """The JPEGs in $EMNIST_IO_PHOTOGRAPHS, or else 100 synthetic color images of about COCO's size."""
        folder = Path(os.environ.get(JPEGS_VARIABLE, self.folder / "synthetic"))
        if folder == self.folder / "synthetic":
            random = np.random.default_rng(0)
            folder.mkdir(exist_ok=True)
            for number in range(len(os.listdir(folder)), 100):
                coarse = Image.fromarray(random.integers(0, 256, (120, 160, 3), np.uint8))
                coarse.resize((640, 400 + number), Image.Resampling.BICUBIC).save(folder / f"{number}.jpg", quality=90)
        paths = sorted(path.resolve() for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))
        if not paths:
            raise FileNotFoundError(f"${JPEGS_VARIABLE} is {folder}, which has no JPEG files.")
        return paths

    def jpeg_folder(self) -> Path:
        """A folder with the JPEGs, linked many times into ten made-up classes."""
        folder = self.folder / "photographs"
        if not folder.exists():
            jpegs = self._jpegs()
            for number in range(_JPEG_COUNT):
                (folder / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
                (folder / f"class{number % 10}" / f"{number:05}.jpg").symlink_to(jpegs[number % len(jpegs)])
        return folder

    def large_jpeg_folder(self) -> Path:
        """A folder with 64 links to four of the JPEGs, enlarged to 12 megapixels."""
        folder = self.folder / "large-photographs"
        if not folder.exists():
            (folder / "class0").mkdir(parents=True)
            for number, jpeg in enumerate(self._jpegs()[:4]):
                path = folder / f"class0/{number:02}.jpg"
                Image.open(jpeg).convert("RGB").resize((4000, 3000)).save(path, quality=90)
            for number in range(4, 64):
                (folder / f"class0/{number:02}.jpg").symlink_to(f"{number % 4:02}.jpg")
        return folder

    def jpeg_paths(self) -> list[Path]:
        return sorted(self.jpeg_folder().glob("*/*.jpg"))

    def jpeg_shards(self) -> list[Path]:
        """The JPEGs as tar shards, in a number that webdataset's workers can share evenly."""
        count = CORES * (CORES + 1)
        shards = [self.folder / f"photographs-{number}" / "shard-000000.tar" for number in range(count)]
        for number, shard in enumerate(shards):
            if not shard.exists():
                part = Subset(open_dataset(self.jpeg_folder()), range(number, _JPEG_COUNT, count))
                convert(part, shard.parent, format="tar", progress=False)
        return shards

    def patches(self) -> tuple[np.ndarray, np.ndarray]:
        """As many images as CIFAR has, (N, 32, 32, 3), cut from the downscaled JPEGs. The labels are made up."""
        path = self.folder / "patches.npy"
        if not path.exists():
            images = [np.array(Image.open(jpeg).convert("RGB").resize((96, 96))) for jpeg in self._jpegs()]
            places = np.random.default_rng(0).integers(0, (len(images), 65, 65), (50_000, 3)).tolist()
            np.save(path, [images[number][top : top + 32, left : left + 32] for number, top, left in places])
        return np.load(path), np.arange(50_000) % 10

    def lines(self) -> Path:
        """A folder of synthetic lines with their text: 8 to 39 of the small images side by side, 64 pixels high."""
        folder = self.folder / "lines"
        if not folder.exists():
            folder.mkdir()
            images, labels = self.tensors
            random = np.random.default_rng(0)
            for number in range(3072):
                rows = random.integers(0, len(images), random.integers(8, 40))
                line = Image.fromarray(255 - np.hstack(list(images[rows, 0].numpy())))
                line.resize((64 * len(rows), 64), Image.Resampling.BICUBIC).save(folder / f"{number:04}.png")
                (folder / f"{number:04}.txt").write_text(" ".join(map(str, labels[rows].tolist())))
        return folder

    def scan(self, shape: tuple[int, int], side: int) -> Path:
        """Poisson counts around a bright disk, with one bitshuffle-LZ4 chunk for each frame."""
        import hdf5plugin

        path = self.folder / f"scan-{side}.h5"
        if not path.exists():
            radius = np.hypot(*(np.indices((side, side)) - side / 2)) / side
            rng = np.random.default_rng(0)
            line = rng.poisson(40 * (radius < 0.1) + 2 * np.exp(-6 * radius), (shape[1], side, side)).astype(np.uint16)
            with h5py.File(path, "w") as file:
                layout = {"chunks": (1, 1, side, side), **hdf5plugin.Bitshuffle()}
                array = file.create_dataset("data", (*shape, side, side), np.uint16, **layout)
                for y in range(shape[0]):
                    array[y] = np.roll(line, y, 0)
        return path

    def noise(self, name: str, shape: tuple[int, ...], size: int) -> Path:
        """Our HDF5 with at least ``size`` bytes of noise, and 47 classes in no order."""
        row = int(np.prod(shape))
        random = np.random.default_rng(0)
        pixels = random.integers(0, 256, ((64 << 20) // row, *shape), np.uint8)
        block = open_dataset(pixels, labels=random.integers(0, 47, len(pixels)), dtype=torch.uint8)
        rows: Any = np.arange(-(-size // row)) % len(block)
        (self.folder / name).mkdir()
        return convert(Subset(block, rows), self.folder / name / "hdf5", format="hdf5", progress=False)
