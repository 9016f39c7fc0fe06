"""Fast, checked data loading for PyTorch: small labelled images, and stacks of detector frames."""

from .applying import apply, per_frame, per_partition, per_stack, per_tile
from .base.errors import DataError, DataWarning
from .conversion import convert
from .datasets.frames import FrameDataset
from .datasets.images import (
    EmnistCSVDataset,
    EmnistFilesDataset,
    EmnistHDF5Dataset,
    EmnistIDXDataset,
    EmnistTarDataset,
    open_dataset,
)
from .loading.loader import Loader
from .persist import Symmetric, Triangular, describe, load, register_kind, save

__version__ = "0.1.0"

__all__ = [
    "DataError",
    "DataWarning",
    "EmnistCSVDataset",
    "EmnistFilesDataset",
    "EmnistHDF5Dataset",
    "EmnistIDXDataset",
    "EmnistTarDataset",
    "FrameDataset",
    "Loader",
    "Symmetric",
    "Triangular",
    "apply",
    "convert",
    "describe",
    "load",
    "open_dataset",
    "per_frame",
    "per_partition",
    "per_stack",
    "per_tile",
    "register_kind",
    "save",
]
