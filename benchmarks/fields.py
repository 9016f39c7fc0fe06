"""Samples with more fields, and torch's own datasets, against what they could at best be."""

from collections.abc import Iterator
from functools import partial

import h5py
import numpy as np
import torch
from torch.utils.data import ConcatDataset, StackDataset, Subset, TensorDataset

from emnist_io import Loader, convert, open_dataset

from .loading import BATCH
from .measure import Result, drain, faster, rates
from .stores import Stores


def four_fields(stores: Stores) -> Iterator[Result]:
    images = stores.tensors[0]
    columns = images, images[:, 0] // 64, images.float().mean((1, 2, 3)), torch.arange(len(images))
    with h5py.File(plain := stores.folder / "fields.h5", "w") as file:
        file["images"], file["masks"], file["brightness"] = (
            images[:, 0].numpy(),
            *(each.numpy() for each in columns[1:3]),
        )
    opened = partial(open_dataset, fields=("image", "mask", "brightness", "__index__"), cache="none")
    ours = convert(opened(plain), stores.folder / "our-fields.h5", progress=False)

    def limit(dtype: torch.dtype) -> None:
        for some in torch.randperm(len(images)).split(BATCH):
            batch = [column.index_select(0, some) for column in columns]
            batch[0] = batch[0] if dtype == torch.uint8 else batch[0].float().div_(255)

    for dtype in (torch.uint8, torch.float32):
        loaders = {
            "h5py's": Loader(opened(plain, dtype=dtype), BATCH, True),
            "our": Loader(opened(ours, dtype=dtype), BATCH, True),
        }
        runs = {name: partial(drain, loader) for name, loader in loaders.items()}
        found = rates(len(images), {"limit": partial(limit, dtype), **runs}, 21)
        for name in loaders:
            what = f"image, mask, float and index, {name} HDF5, {str(dtype).removeprefix('torch.')}"
            yield faster(what, found[name], found["limit"], "limit", 0.6)


def combined(stores: Stores) -> Iterator[Result]:
    count = len(stores.tensors[1])
    for dtype in (torch.uint8, torch.float32):
        opened = partial(open_dataset, cache="none", dtype=dtype)
        plain, name = opened(stores.path("hdf5")), str(dtype).removeprefix("torch.")
        quarters = [
            convert(Subset(plain, rows.tolist()), stores.folder / f"quarter-{n}.h5", overwrite=True, progress=False)
            for n, rows in enumerate(np.array_split(np.arange(count), 4))
        ]
        datasets = {
            "plain": plain,
            "ConcatDataset of 4 files": ConcatDataset([opened(path) for path in quarters]),
            "TensorDataset": TensorDataset(*plain[:]),
            "StackDataset with a tensor of weights": StackDataset(plain, TensorDataset(torch.rand(count))),
        }
        found = rates(count, {key: partial(drain, Loader(data, BATCH, True)) for key, data in datasets.items()}, 21)
        for key in list(datasets)[1:]:
            yield faster(f"{key}, {name}", found[key], found["plain"], "one file", None if "Stack" in key else 0.5)
