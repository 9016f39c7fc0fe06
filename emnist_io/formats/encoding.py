"""Each sample as the bytes of its own file or member, for the writers of folders and shards."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from ..base import resources
from ..base.threads import ordered_map
from ..codecs import image, text
from .parts import Content

SUFFIX = {"png": "png", "jpeg": "jpg", "npy": "npy", "csv": "csv"}


def encoded_samples(content: Content, encoding: str) -> Iterator[tuple[bytes, int]]:
    def encode(block: tuple[np.ndarray, np.ndarray]) -> list[tuple[bytes, int]]:
        images, labels = block
        if encoding == "csv":
            rows = text.format_rows(labels if content.labelled else None, images.reshape(len(images), -1))
            samples = rows.splitlines(keepends=True)
        elif encoding == "npy":
            header = image.encode(images[0], encoding)[: -images[0].nbytes]
            samples = [header + sample.tobytes() for sample in images]
        else:
            samples = [image.encode(sample, encoding) for sample in images]
        return list(zip(samples, labels.tolist(), strict=True))

    with closing(ordered_map(encode, content.blocks, resources.cores(), ahead=1)) as blocks:
        for block in blocks:
            yield from block
