"""Other people's layouts, .npy, .npz and Parquet, against the limit and against Hugging Face's datasets."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

from emnist_io import Loader, open_dataset
from emnist_io.base import resources

from . import contenders
from .loading import BATCH
from .measure import Result, drain, faster, rates, seconds
from .stores import Stores


def numpy_files(stores: Stores) -> Iterator[Result]:
    images, labels = stores.tensors[0][:, 0].numpy(), stores.tensors[1].numpy()
    np.save(stack := stores.folder / "x.npy", images)
    np.savez(archive := stores.folder / "xy.npz", x=images, y=labels)
    limit = contenders.limit(stores, BATCH)
    limits = {
        torch.uint8: lambda: drain(limit()),
        torch.float32: lambda: drain((some.float().div_(255), rest) for some, rest in limit()),
    }
    for dtype, at_best in limits.items():
        opened = partial(open_dataset, dtype=dtype, cache="none")
        datasets = {".npy": opened(stack, labels=labels), ".npz": opened(archive)}
        runs = {name: partial(drain, Loader(data, BATCH, True)) for name, data in datasets.items()}
        found = rates(len(labels), {"limit": at_best, **runs}, 31)
        for name in datasets:
            yield faster(
                f"{name}, uncached, {str(dtype).removeprefix('torch.')}", found[name], found["limit"], "limit", 0.7
            )


def _as_floats(batch: dict[str, Any]) -> dict[str, Any]:
    return batch | {"image": [torch.from_numpy(np.array(each))[None] / 255 for each in batch["image"]]}


def _their_first_epoch(path: Path, workers: int) -> None:
    import datasets

    with tempfile.TemporaryDirectory(dir=path.parent) as cache:  # A first epoch finds no Arrow copy.
        data = datasets.Dataset.from_parquet(str(path), cache_dir=cache).with_transform(_as_floats)
        drain(DataLoader(data, BATCH, True, num_workers=workers))


def parquet(stores: Stores) -> Iterator[Result]:
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    import datasets

    datasets.disable_progress_bars()
    (images, labels), path = stores.tensors, stores.folder / "train.parquet"
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(num_classes=int(labels.max()) + 1))
    columns = {"image": [Image.fromarray(image[0].numpy()) for image in images], "label": labels.tolist()}
    datasets.Dataset.from_dict(columns, features).to_parquet(path, batch_size=100)  # the Hub's row groups for pictures
    theirs = {str(workers): partial(_their_first_epoch, path, workers) for workers in (0, resources.cores())}
    times = seconds({"ours": lambda: drain(Loader(open_dataset(path), BATCH, True)), **theirs}, 3)
    best = min(theirs, key=times.__getitem__)
    found = (len(labels) / times[name] for name in ("ours", best))
    yield faster("Parquet of PNGs, first epoch with open", next(found), next(found), f"datasets, {best} workers", 10)
