"""For comparing our steps with a library's: by their results, and by the distributions of their parameters."""

import numpy as np
import pytest
import torch
from PIL import Image

from emnist_io import Loader, open_dataset
from emnist_io.base import rng

COUNT = 12


def pixels(channels=3, height=21, width=30, count=COUNT, dtype=np.uint8):
    values = np.random.default_rng(1).random((count, channels, height, width))
    return values.astype(dtype) if np.dtype(dtype).kind == "f" else (values * np.iinfo(dtype).max).astype(dtype)


def picture(image):
    return Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))


def delivered(images, transform, **options):
    """All images through the loader, and the numbers that each step drew for them."""
    drawn, uniform = {}, rng.uniform
    data = open_dataset(images, fields="image", transform=transform, **options)
    loader = Loader(data, len(images), seed=3, num_workers=0)
    assert "a sample at a time" not in loader.explain()

    def noting(seeds, step, count):
        drawn[step] = uniform(seeds, step, count)
        return drawn[step].copy()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rng, "uniform", noting)
        (batch,) = loader
    return batch, drawn


def assert_close(ours, theirs, white, ties):
    assert ours.shape == theirs.shape and ours.dtype == theirs.dtype
    apart = (ours.double() - theirs.double()).abs() > 2.001 * white / 255
    assert apart.double().mean() <= ties


def far_apart(ours, theirs):
    """The Kolmogorov-Smirnov test, at a level that two samples of one distribution pass 9,999 times in 10,000."""
    ours, theirs, points = np.sort(ours), np.sort(theirs), np.concatenate([ours, theirs])
    gap = np.abs(
        np.searchsorted(ours, points, "right") / len(ours) - np.searchsorted(theirs, points, "right") / len(theirs)
    )
    return gap.max() > 2.23 * np.sqrt(1 / len(ours) + 1 / len(theirs))


def assert_same_distribution(ours, theirs):
    ours, theirs = (np.asarray(each, np.float64) for each in (ours, theirs))
    # Sums of pairs differ in their distribution if two parameters depend on each other in one and not in the other.
    pairs = [(a, b) for a in range(ours.shape[1]) for b in range(a + 1)]
    scale = np.maximum(theirs.std(0), 1e-9)
    assert not [
        (a, b) for a, b in pairs if far_apart(*((x / scale)[:, [a, b]].sum(1).round(6) for x in (ours, theirs)))
    ]


def uniform(count):
    return rng.uniform(rng.seeds_at(5, np.arange(40_000)), 1, count)


def many(draw):
    torch.manual_seed(0)
    return [draw() for _ in range(3000)]
