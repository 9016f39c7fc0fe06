"""Reading and writing a run's checkpoint."""

import os
import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from emnist_io.base.errors import check_version, data_error
from emnist_io.cli import inputs
from emnist_io.storage.atomic import atomic_file
from emnist_io.storage.paths import PathLike

from .models import network

VERSION = 2  # Version 1 has no history, and its runs held nothing out for validation.

# Each pair has the keys that lead to a dict within a checkpoint, and the keys which that dict must have.
_NEEDED: list[tuple[tuple[str, ...], tuple[str, ...]]] = [
    ((), ("state_dict", "hyper_parameters")),
    (("hyper_parameters",), ("shape", "classes", "settings")),
    (("hyper_parameters", "settings"), ("model",)),
]
_NEEDED_TO_RESUME: list[tuple[tuple[str, ...], tuple[str, ...]]] = [
    ((), ("epoch", "global_step", "loops", "optimizer_states", "lr_schedulers", "pytorch-lightning_version")),
    (("hyper_parameters", "settings"), ("batch_size", "devices", "nodes")),
]


def write_checkpoint(checkpoint: dict[str, Any], path: PathLike) -> None:
    """Write a checkpoint atomically, with our version."""
    with atomic_file(path, overwrite=True) as partial, open(partial, "wb") as file:
        torch.save(checkpoint | {"emnist_io_version": VERSION}, file)


def _absent(checkpoint: dict[str, Any], resumes: bool) -> list[str]:
    """Return the keys that are needed and are missing."""
    needed = _NEEDED
    if resumes:
        needed = _NEEDED + _NEEDED_TO_RESUME
    for route, keys in needed:
        part: Any = checkpoint
        for key in route:
            part = part[key]
        if absent := [key for key in keys if not isinstance(part, dict) or key not in part]:
            return ["/".join((*route, key)) for key in absent]
    shape, classes, settings = (checkpoint["hyper_parameters"][key] for key in ("shape", "classes", "settings"))
    with torch.device("meta"):
        weights = network(settings, shape, len(classes)).state_dict()
    return [f"state_dict/network.{key}" for key in weights if f"network.{key}" not in checkpoint["state_dict"]]


def read_checkpoint(path: PathLike, resumes: bool = True) -> dict[str, Any]:
    """Read a checkpoint, or raise ``DataError``. Unless the caller ``resumes``, only the model must be there."""
    inputs.check_file(path)
    try:
        with zipfile.ZipFile(path) as archive:  # torch.save writes checksums, and torch.load ignores them.
            member = archive.testzip()
            if member is not None:
                raise data_error(path, member, "the checksum does not match. The checkpoint is corrupt.")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, NotImplementedError):
        checkpoint = None
    if not isinstance(checkpoint, dict) or "emnist_io_version" not in checkpoint:
        raise data_error(path, None, "is corrupt, or not a checkpoint of python -m train.")
    check_version(os.fspath(path), checkpoint["emnist_io_version"], VERSION)
    if absent := _absent(checkpoint, resumes):
        problem = f"the checkpoint lacks {', '.join(map(repr, absent[:5]))}. It is corrupt, or was edited."
        raise data_error(path, None, problem)
    return checkpoint


@dataclass(frozen=True)
class Model:
    """What a checkpoint holds for predicting."""

    network: torch.nn.Sequential
    shape: list[int]
    classes: list[str]
    settings: dict[str, Any]


def model_of(hyper_parameters: Mapping[str, Any], weights: dict[str, torch.Tensor]) -> Model:
    """Build the model on the CPU, ready to predict. ``weights`` are named as in a checkpoint."""
    shape, classes, settings = (hyper_parameters[key] for key in ("shape", "classes", "settings"))
    layers = network(settings, shape, len(classes)).eval().requires_grad_(False)
    layers.load_state_dict({key.removeprefix("network."): value for key, value in weights.items()})
    return Model(layers, shape, list(map(str, classes)), settings)


def read_model(path: str) -> Model:
    """Read the model from a checkpoint, or from a run's folder: its best.ckpt, or else its last.ckpt."""
    if os.path.isdir(path):
        candidates = [os.path.join(path, name) for name in ("best.ckpt", "last.ckpt")]
        path = next(filter(os.path.exists, candidates), candidates[0])
    checkpoint = read_checkpoint(path, resumes=False)
    return model_of(checkpoint["hyper_parameters"], checkpoint["state_dict"])
