"""Each loader that ``python -m train`` and ``emnist-io bench`` can use, behind one call."""

import io
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from ..base import rng
from ..codecs.image_decoder import ImageDecoder
from ..codecs.suffixes import image_suffixes
from ..datasets.adapters.queries import ours_under, pipeline_of, schema_of
from ..formats import manifest
from ..loading.loader import Loader
from ..loading.sampling.cursor import Cursor
from ..loading.sampling.sampler import OrderBatches, order_for
from ..storage.paths import isdir
from ..storage.urls.names import is_url
from ..table.column import objects
from ..table.field import IMAGE, LABEL, numpy_dtype
from ..transforms.engine.large_images import without_deferring
from ..transforms.engine.step import Batch, Stage, run


def our_shards(path: str) -> list[str] | None:
    """Return the shards' paths, if ``path`` is a local folder of shards that ``convert`` wrote. Otherwise None."""
    if not isdir(path) or is_url(path):
        return None
    listing = manifest.read(path)
    if not listing or "shards" not in listing:
        return None
    return [os.path.join(path, shard["name"]) for shard in listing["shards"]]


class _WebDataset:
    """A loader of our shards that uses the webdataset library, which shuffles shards and then within a buffer."""

    def __init__(self, dataset: Any, batch_size: int, shuffle: bool, seed: int) -> None:
        try:
            import webdataset
        except ImportError as error:
            raise ImportError("The webdataset library is not installed. Run: pip install webdataset") from error
        pipeline = pipeline_of(dataset)
        underlying = ours_under(dataset)
        shards = None
        if underlying is not None:
            shards = our_shards(schema_of(underlying).paths[0])
        if pipeline is None or shards is None:
            raise ValueError("The webdataset loader needs a folder of shards that emnist-io wrote.")
        self._pipeline = pipeline
        self._batch_count = -(-len(dataset) // batch_size)
        self._stacks = pipeline.table.fields[IMAGE].stacks
        # webdataset takes the place of the read and of the decoding.
        self._stages: list[Stage] = [*without_deferring(pipeline.steps), pipeline.packer.batches]
        samples = webdataset.WebDataset(shards, shardshuffle=100 if shuffle else False, seed=seed, detshuffle=True)
        if pipeline.table.rows is not None:
            keys = set(pipeline.table.rows.tolist())
            samples = samples.select(lambda sample: int(sample["__key__"]) in keys)
        if shuffle:
            samples = samples.compose(webdataset.detshuffle(10_000, 10_000, seed=seed))
        self._batches = samples.map(self._decode).batched(batch_size, collation_fn=list)

    def _decode(self, sample: dict[str, Any]) -> tuple[np.ndarray, int]:
        field = self._pipeline.table.fields[IMAGE]
        if "npy" in sample:
            pixels = np.load(io.BytesIO(sample["npy"]))
        else:
            decoder = ImageDecoder(field.shape[0] or 3, numpy_dtype(field.dtype), is_asked_for=True)
            encoded = next(sample[suffix] for suffix in image_suffixes() if suffix in sample)
            pixels = np.atleast_3d(decoder(encoded)).transpose(2, 0, 1)
        return pixels.reshape(-1, *pixels.shape[-2:]), int(sample.get("cls", -1))

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for samples in self._batches:
            images, labels = zip(*samples, strict=True)
            image_column = np.stack(images) if self._stacks else objects(list(images))
            values = {IMAGE: image_column, LABEL: np.array(labels)}
            seeds = rng.new_seeds(len(samples)) if self._pipeline.is_random else None
            batch = Batch(self._pipeline.table, np.arange(len(samples)), seeds, [len(samples)], values=values)
            yield from run(self._stages, batch)

    def __len__(self) -> int:
        return self._batch_count


def make_loader(kind: str, dataset: Any, batch_size: int, shuffle: bool | str, seed: int, **options: Any) -> Any:
    """Return a loader of this kind. ``options`` are ``Loader``'s; DataLoader and webdataset get those they know."""
    if kind == "webdataset":
        return _WebDataset(dataset, batch_size, bool(shuffle), seed)
    if kind == "torch":
        order = order_for(dataset, batch_size, shuffle, Cursor(seed, True), True)
        return DataLoader(
            dataset,
            batch_sampler=OrderBatches(order, batch_size, False),
            num_workers=options.get("num_workers") or 0,
            pin_memory=options.get("device") is not None,
        )
    if kind == "dali":
        from ..dali import DaliLoader

        return DaliLoader(dataset, batch_size, shuffle, seed=seed, **options)
    return Loader(dataset, batch_size, shuffle, seed=seed, **options)
