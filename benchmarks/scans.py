"""Scans: a ring detector, and a dark and gain correction, against plain h5py loops and LiberTEM."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from emnist_io import FrameDataset, apply, per_stack
from emnist_io.base import resources

from .measure import Result, faster, rates
from .stores import Stores


def _scan(stores: Stores, scan: tuple[int, int], side: int) -> Path:
    """Poisson counts around a bright disc, with one bitshuffle-LZ4 chunk for each frame."""
    import hdf5plugin

    if not (path := stores.folder / f"scan-{side}.h5").exists():
        radius, draw = np.hypot(*(np.indices((side, side)) - side / 2)) / side, np.random.default_rng(0)
        with h5py.File(path, "w") as file:
            layout = {"chunks": (1, 1, side, side), **hdf5plugin.Bitshuffle()}
            array = file.create_dataset("data", (*scan, side, side), np.uint16, **layout)
            line = draw.poisson(40 * (radius < 0.1) + 2 * np.exp(-6 * radius), (scan[1], side, side)).astype(np.uint16)
            for y in range(scan[0]):
                array[y] = np.roll(line, y, 0)
    return path


def _by_lines(path: Path, function: Any) -> np.ndarray:
    with h5py.File(path) as file:
        return np.stack([function(line) for line in file["data"]])


def _ours(path: Path, function: Any) -> np.ndarray:
    return apply(FrameDataset(path, frame_dims=2), {"x": per_stack(function, numpy=True)}, progress=False)["x"].numpy()


def _ring(stores: Stores) -> tuple[Path, np.ndarray, Any]:
    radius = np.hypot(*(np.indices((128, 128)) - 64))
    mask = ((radius >= 20) & (radius <= 50)).astype(np.float32)

    def detect(stack: np.ndarray) -> np.ndarray:
        return stack.reshape(len(stack), -1).astype(np.float32) @ mask.reshape(-1)

    return _scan(stores, (128, 128), 128), mask, detect


def ring(stores: Stores) -> Iterator[Result]:
    """Both run the same NumPy function."""
    path, _, detect = _ring(stores)
    runs = {"ours": lambda: _ours(path, detect), "h5py": lambda: _by_lines(path, detect)}
    np.testing.assert_array_equal(runs["ours"](), runs["h5py"]())
    found = rates(128 * 128, runs, 7)
    yield faster("ring detector, 128 x 128 frames", found["ours"], found["h5py"], "h5py by scan rows", 1.8)


def correction(stores: Stores) -> Iterator[Result]:
    """Both run the same function, which corrects each frame and sums it, in NumPy and in torch."""
    path, draw = _scan(stores, (16, 16), 1024), np.random.default_rng(1)
    dark, gain = draw.random((2, 1024, 1024), np.float32)
    functions = {
        "NumPy": lambda x: ((x - dark) * gain).sum((-2, -1)),
        "torch": lambda x: ((torch.from_numpy(x) - torch.from_numpy(dark)) * torch.from_numpy(gain)).sum((-2, -1)),
    }

    def by_frames(function: Any) -> np.ndarray:
        with h5py.File(path) as file:
            array = file["data"]
            return np.reshape([function(array[place]) for place in np.ndindex(16, 16)], (16, 16))

    for name, function in functions.items():
        runs = {
            "ours": lambda function=function: _ours(path, function),
            "h5py by scan rows": lambda function=function: _by_lines(path, function),
            "h5py by frames": lambda function=function: by_frames(function),
        }
        np.testing.assert_allclose(runs["ours"](), runs["h5py by frames"](), rtol=1e-3)
        found = rates(256, runs, 5)
        best = max(("h5py by scan rows", "h5py by frames"), key=found.__getitem__)
        yield faster(f"dark and gain in {name}, 1024 x 1024 frames", found["ours"], found[best], best, 1.5)


def against_libertem(stores: Stores) -> Iterator[Result]:
    from libertem.api import Context

    (path, mask, detect), found, environment = _ring(stores), [], dict(os.environ)
    for executor, options in (("inline", {}), ("dask", {"cpus": resources.cores(), "gpus": 0})):
        with Context.make_with(executor, **options) as context:
            analysis = context.create_mask_analysis(
                [lambda: mask], context.load("hdf5", path=str(path), ds_path="data")
            )
            runs: Any = {"ours": lambda: _ours(path, detect), "theirs": functools.partial(context.run, analysis)}
            np.testing.assert_allclose(runs["ours"](), runs["theirs"]().mask_0.raw_data, rtol=1e-5)
            found.append(rates(128 * 128, runs, 3))
    os.environ.update(environment)
    best = max(found, key=lambda each: each["theirs"])
    yield faster("ring detector, 128 x 128 frames", best["ours"], best["theirs"], "LiberTEM, better executor", 1)
