"""Fast, checked data loading for PyTorch: small images, photographs and stacks of detector frames."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .applying import apply, per_frame, per_mask, per_partition, per_stack, per_tile
    from .base.errors import DataError, DataWarning
    from .conversion import convert
    from .datasets.files.frames import FrameDataset
    from .datasets.files.images import (
        EmnistCSVDataset,
        EmnistFilesDataset,
        EmnistHDF5Dataset,
        EmnistIDXDataset,
        EmnistTarDataset,
    )
    from .datasets.files.open_dataset import open_dataset
    from .loading.loader import Loader
    from .persist import Symmetric, Triangular, describe, load, register_kind, save

__version__ = "0.3.0"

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
    "per_mask",
    "per_partition",
    "per_stack",
    "per_tile",
    "register_kind",
    "save",
]

# Each name is imported when it is first used, because torch takes seconds and `emnist-io --help` needs none of it.
_MODULES = {
    "base.errors": ("DataError", "DataWarning"),
    "datasets.files.images": tuple(name for name in __all__ if name.startswith("Emnist")),
    "datasets.files.open_dataset": ("open_dataset",),
    "datasets.files.frames": ("FrameDataset",),
    "loading.loader": ("Loader",),
    "conversion": ("convert",),
    "applying": ("apply", "per_frame", "per_mask", "per_partition", "per_stack", "per_tile"),
    "persist": ("Symmetric", "Triangular", "describe", "load", "register_kind", "save"),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        if name == "transforms":
            return importlib.import_module(".transforms", __name__)
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(f".{module}", __name__), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
