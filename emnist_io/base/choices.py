"""The values that options take. They stand apart from the code that acts on them, so that --help needs no torch."""

from typing import Any

WRITABLE = ("csv", "files", "hdf5", "tar")  # the formats that ``convert`` writes
COMPRESSIONS = ("lz4", "bitshuffle-lz4", "zstd", "gzip")  # of HDF5
ENCODINGS = {"tar": ("npy", "png", "jpeg"), "files": ("png", "npy", "csv", "jpeg")}  # each with its default first
MODES = {"L": 1, "RGB": 3, "RGBA": 4}  # the values of mode=, with their numbers of channels
LOADERS = ("native", "torch", "webdataset", "dali")

# The ways to store a dataset that ``emnist-io bench`` compares, with the arguments of ``convert`` that give them.
BENCH_FORMATS: dict[str, dict[str, Any]] = {
    "hdf5": {"format": "hdf5"},
    "hdf5-lz4": {"format": "hdf5", "compression": "lz4"},
    "csv": {"format": "csv"},
    "tar-npy": {"format": "tar", "encoding": "npy"},
    "tar-png": {"format": "tar", "encoding": "png"},
    "files-png": {"format": "files", "encoding": "png"},
}
