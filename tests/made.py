"""Small data that the tests make for themselves, written without our own writers."""

import copy
import csv
import importlib.util
import io
import json
import os
import socket
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import emnist_io
from emnist_io.transforms import Compose, ToTensor

ROOT = Path(__file__).parent.parent
REAL = Path(os.environ.get("EMNIST_IO_TEST_DATA", ROOT.parent / "shared" / "data"))
BALANCED = list("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabdefghnqrt")

needs_real_data = pytest.mark.skipif(not REAL.is_dir(), reason="no real data: set EMNIST_IO_TEST_DATA")
caches_and_stores = pytest.mark.parametrize(
    ("cache", "either_store"),
    [("auto", "mapped"), ("none", "mapped"), ("none", "positional"), ("host", "positional"), ("device", "mapped")],
    indirect=["either_store"],
)


def require(available, what):
    """Skip, except in CI, which installs everything."""
    if not available:
        (pytest.fail if os.environ.get("EMNIST_IO_REQUIRE_ALL") else pytest.skip)(f"{what} is not installed")


def require_module(name):
    try:
        require(importlib.util.find_spec(name), name)
    except ModuleNotFoundError:
        require(False, name)


def clone(image):
    """Python code for each sample, which changes nothing."""
    return copy.deepcopy(image)


clone.moves_pixels = False
NEGATED = Compose([ToTensor(), torch.neg])


def glyphs(count, side=28, classes=47, seed=0):
    """Upright images with a dark border and no symmetry, and their labels."""
    random = np.random.default_rng(seed)
    images = np.zeros((count, side, side), np.uint8)
    inner = random.integers(1, 256, (count, side - 2, side - 2), dtype=np.uint8)
    images[:, 1:-1, 1:-1] = inner * (random.random(inner.shape) < 0.4)
    return images, random.integers(0, classes, count)


def photograph(height, width, seed=0):
    """(H, W, 3) with smooth colors and some grain."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(20, 230, (height // 16 + 2, width // 16 + 2, 3), np.uint8))
    return np.array(coarse.resize((width, height), Image.BICUBIC)).clip(0, 247) + random.integers(
        0, 8, (height, width, 1), np.uint8
    )


def photographs(count, masks=False, name="data"):
    """A folder of JPEGs of several sizes in two classes, perhaps with a mask beside each."""
    files = {}
    for n in range(count):
        pixels = photograph(50 + 7 * (n % 9), 110 - 5 * (n % 11), n)
        files[f"{'ab'[2 * n >= count]}/{n:03}.jpg"] = png(pixels, "JPEG", quality=92)
        files |= {f"{'ab'[2 * n >= count]}/{n:03}.mask.png": png(pixels[..., 0] // 64)} if masks else {}
    return folder(files, name)


def table(images, labels):
    return np.column_stack([labels, images.reshape(len(images), -1)])


def kaggle_csv(path, images, labels):
    np.savetxt(path, table(images.transpose(0, 2, 1), labels), fmt="%d", delimiter=",")
    return path


def h5(path, options=None, **arrays):
    with h5py.File(path, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key.replace("__", "/"), data=array, **(options or {}) if np.ndim(array) > 1 else {})
    return path


def numbered(path, count):
    """A file in which each sample's label is its index."""
    return h5(path, images=glyphs(count, 6)[0], labels=np.arange(count))


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def png(image, format="PNG", **options):
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, format, **options)
    return stream.getvalue()


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def tar(path, members, format=tarfile.GNU_FORMAT):
    with tarfile.open(path, "w:gz" if str(path).endswith("gz") else "w", format=format) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def pairs(images, labels, name="{}"):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        yield name.format(index) + ".png", png(image)
        yield name.format(index) + ".cls", b"%d" % label


def read_all(path, **options):
    images, labels = emnist_io.open_dataset(path, **{"dtype": torch.uint8, **options})[:]
    return images.numpy(), labels.numpy()


def assert_reads(path, expected_images, expected_labels, **options):
    images, labels = read_all(path, **options)
    np.testing.assert_array_equal(images, expected_images[:, None] if expected_images.ndim == 3 else expected_images)
    np.testing.assert_array_equal(labels, expected_labels)


def flip(path, at, bits=0xFF):
    with open(path, "r+b") as file:
        file.seek(at)
        byte = file.read(1)[0]
        file.seek(at)
        file.write(bytes([byte ^ bits]))


def labels_of(batches):
    return [labels.tolist() for _, labels in batches]


def flat(batches):
    return [item for batch in batches for item in batch]


def python(*arguments, check=True, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def assert_same(found, expected):
    """Equal in type, dtype, shape and value, all the way down."""
    if isinstance(expected, dict):
        assert isinstance(found, dict) and list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        assert isinstance(found, type(expected))
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other)
    elif torch.is_tensor(expected):
        torch.testing.assert_close(found.cpu(), expected, rtol=0, atol=0)
    else:
        assert type(found) is type(expected) and found == expected


def palette_png(values, **options):
    picture, stream = Image.fromarray(values, "P"), io.BytesIO()
    picture.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    picture.save(stream, "PNG", **options)
    return stream.getvalue()


def folder(files, name="data"):
    for path, data in dict(files).items():
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        Path(name, path).write_bytes(data)
    return name


class Scans:
    """Samples with a field of each kind. A method for each format writes them, and returns what to open, the options
    that it needs, and the names of the fields that it holds."""

    def __init__(self, count):
        random = np.random.default_rng(1)
        self.images = random.integers(0, 256, (count, 6, 8), np.uint8)
        self.masks = random.integers(0, 5, (count, 6, 8), np.uint8)
        self.labels, self.ages = np.arange(count) % 4, (np.arange(count) / 4 + 0.25).astype(np.float32)
        self.captions = [f'scan {n}, "über" ' * (n % 3) + "x" * 40 * n + "." for n in range(count)]
        self.boxes = [random.integers(0, 9999, n % 4 * 2, np.int32) for n in range(count)]
        self.notes = [{"age": float(self.ages[n]), "seen": [n] * (n % 2), "by": None} for n in range(count)]

    def sample(self, n, keys):
        values = {
            "image": torch.tensor(self.images[n : n + 1]) / 255,
            "label": int(self.labels[n]),
            "mask": torch.tensor(self.masks[n]),
            "age": torch.tensor(self.ages[n]),
            "wide age": torch.tensor(self.ages[n]).double(),
            "caption": self.captions[n],
            "boxes": torch.tensor(self.boxes[n]),
            "notes": self.notes[n],
            "index": n,
        }
        return {key: values[key] for key in keys}

    def batch(self, indices, keys):
        columns = {key: [self.sample(n, [key])[key] for n in indices] for key in keys}
        listed = "caption", "boxes", "notes"
        return {key: x if key in listed else torch.stack([*map(torch.as_tensor, x)]) for key, x in columns.items()}

    ROLES = {"image": "image", "label": "label", "mask": "mask", "index": "__index__"}

    def hdf5(self, where):
        path = h5(where / "scans.h5", pixels=self.images, outline=self.masks, y=self.labels, meta__age=self.ages)
        with h5py.File(path, "r+") as file:
            file["meta/caption"] = self.captions
            boxes = file.create_dataset("boxes", (len(self.boxes),), h5py.vlen_dtype(np.int32))
            for n, box in enumerate(self.boxes):
                boxes[n] = box
        names = self.ROLES | {"age": "meta/age", "caption": "meta/caption", "boxes": "boxes"}
        return path, {"masks": "outline", "labels": "y"}, names

    def members(self, prefix=""):
        for n in range(len(self.images)):
            yield f"{prefix}s{n:02d}.mask.png", palette_png(self.masks[n])
            yield f"{prefix}s{n:02d}.png", png(self.images[n])
            yield f"{prefix}s{n:02d}.cls", b"%d" % self.labels[n]
            yield f"{prefix}s{n:02d}.txt", self.captions[n].encode()
            yield f"{prefix}s{n:02d}.boxes.npy", npy(self.boxes[n])
            yield f"{prefix}s{n:02d}.age.npy", npy(self.ages[n])
            yield f"{prefix}s{n:02d}.json", json.dumps(self.notes[n]).encode()

    MEMBERS = ROLES | {
        "age": "age.npy",
        "wide age": "json/age",
        "caption": "txt",
        "boxes": "boxes.npy",
        "notes": "json",
    }

    def tar(self, where, name="scans.tar"):
        return tar(where / name, self.members("set/")), {}, self.MEMBERS

    def tgz(self, where):
        return self.tar(where, "scans.tgz")

    def folder(self, where):
        files = {name: data for name, data in self.members() if not name.endswith(".npy")}
        names = {key: name for key, name in self.MEMBERS.items() if not name.endswith(".npy")}
        return folder(files, where / "scans"), {"masks": "mask.png"}, names

    def csv(self, where):
        with open(where / "scans.csv", "w", newline="", encoding="utf-8") as file:
            rows = csv.writer(file)
            rows.writerow(["id", "caption", *(f"pixel{n}" for n in range(48)), "age", "label"])
            for n, image in enumerate(self.images):
                rows.writerow([f"s{n}", self.captions[n], *image.reshape(-1), self.ages[n], self.labels[n]])
        options = {"shape": (6, 8), "masks": self.masks}
        return where / "scans.csv", options, self.ROLES | {"wide age": "age", "caption": "caption"}

    def idx(self, where):
        for name, array in (("images-idx3", self.images), ("labels-idx1", self.labels), ("masks-idx3", self.masks)):
            (where / name).write_bytes(idx_bytes(array))
        return where / "images-idx3", {"masks": where / "masks-idx3"}, self.ROLES

    def npz(self, where, save=np.savez):
        arrays = {"x": self.images, "y": self.labels, "masks": self.masks, "age": self.ages, "caption": self.captions}
        save(where / f"{save.__name__}.npz", **arrays)
        return where / f"{save.__name__}.npz", {}, self.ROLES | {"age": "age", "caption": "caption"}

    def compressed_npz(self, where):
        return self.npz(where, np.savez_compressed)

    def parquet(self, where):
        import pyarrow.parquet

        columns = {
            "image": [{"bytes": png(image), "path": None} for image in self.images],
            "mask": [{"bytes": palette_png(mask), "path": None} for mask in self.masks],
            **{
                "label": self.labels,
                "age": self.ages,
                "caption": self.captions,
                "boxes": self.boxes,
                "notes": self.notes,
            },
        }
        pyarrow.parquet.write_table(pyarrow.table(columns), where / "scans.parquet", row_group_size=5)
        return where / "scans.parquet", {}, self.ROLES | {name: name for name in ("age", "caption", "boxes", "notes")}

    def arrays(self, where):
        return self.images, {"labels": self.labels, "masks": self.masks}, self.ROLES


def torchrun(ranks, *arguments, **options):
    """Runs a script in so many processes, which meet on the loopback address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {port}"
    return python(*launch.split(), *arguments, **options)
