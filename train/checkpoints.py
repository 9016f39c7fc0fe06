"""Reading and writing a run's checkpoint."""

import os
import pickle
import zipfile
from typing import Any

import torch

from emnist_io.base.errors import data_error
from emnist_io.formats.parts import check_version
from emnist_io.storage.atomic import atomic_file
from emnist_io.storage.files import File, PathLike

VERSION = 1


def write_checkpoint(checkpoint: dict[str, Any], path: PathLike) -> None:
    with atomic_file(path, overwrite=True) as partial, open(partial, "wb") as file:
        torch.save(checkpoint | {"emnist_io_version": VERSION}, file)


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    File.at(path)
    try:
        with zipfile.ZipFile(path) as archive:  # torch.save writes checksums, and torch.load ignores them.
            if (member := archive.testzip()) is not None:
                raise data_error(path, member, "the checksum does not match. The checkpoint is damaged.")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, NotImplementedError):
        checkpoint = None
    if not isinstance(checkpoint, dict) or "emnist_io_version" not in checkpoint:
        raise data_error(path, None, "is damaged, or not a checkpoint of python -m train.")
    check_version(os.fspath(path), checkpoint["emnist_io_version"], VERSION)
    return checkpoint
