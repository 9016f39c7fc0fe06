"""Small data that the tests make for themselves, written without our own writers."""

import importlib.util
import io
import os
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

ROOT = Path(__file__).parent.parent
REAL = Path(os.environ.get("EMNIST_IO_TEST_DATA", ROOT.parent / "shared" / "data"))
BALANCED = list("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabdefghnqrt")

needs_real_data = pytest.mark.skipif(not REAL.is_dir(), reason="no real data: set EMNIST_IO_TEST_DATA")


def require(available, what):
    """Skip, except in CI, which installs everything."""
    if not available:
        (pytest.fail if os.environ.get("EMNIST_IO_REQUIRE_ALL") else pytest.skip)(f"{what} is not installed")


def require_module(name):
    try:
        require(importlib.util.find_spec(name), name)
    except ModuleNotFoundError:
        require(False, name)


def glyphs(count, side=28, classes=47, seed=0):
    """Upright images with a dark border and no symmetry, and their labels."""
    random = np.random.default_rng(seed)
    images = np.zeros((count, side, side), np.uint8)
    inner = random.integers(1, 256, (count, side - 2, side - 2), dtype=np.uint8)
    images[:, 1:-1, 1:-1] = inner * (random.random(inner.shape) < 0.4)
    return images, random.integers(0, classes, count)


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
