"""How a batch gets from a worker process to the loader."""

from multiprocessing.connection import Connection

import numpy as np
import pytest
import torch
from PIL import ImageOps

from emnist_io import Loader, open_dataset
from emnist_io import transforms as T

NORMALIZE = T.Normalize([0.5] * 3, [0.2] * 3)


def unchanged(value):
    return value


@pytest.fixture
def message_sizes(monkeypatch):
    """The size of each message that this process reads from a worker's pipe."""
    sizes = []
    recv_bytes = Connection.recv_bytes

    def counting(self, *args):
        message = recv_bytes(self, *args)
        sizes.append(len(message))
        return message

    monkeypatch.setattr(Connection, "recv_bytes", counting)
    return sizes


@pytest.mark.parametrize(
    "options",
    [
        {"transform": T.Compose([ImageOps.invert, T.ToTensor(), NORMALIZE])},
        {"transform": T.Compose([ImageOps.invert, T.CenterCrop(90), T.PILToTensor()])},
        {"transform": T.Compose([T.ToTensor(), unchanged])},
        {"transform": T.Compose([T.ToTensor(), NORMALIZE]), "target_transform": unchanged},
        {"transform": T.PILToTensor(), "target_transform": unchanged},
        {"target_transform": unchanged},
    ],
    ids=["custom first", "custom before a crop", "custom last", "custom label", "bytes", "no transform"],
)
def test_images_arrive_whole_and_not_through_the_pipe(options, message_sizes):
    """A pipe takes longer to carry a batch of images than a worker takes to make it."""
    images = np.random.default_rng(0).integers(0, 256, (20, 3, 96, 96), np.uint8)
    np.savez("data.npz", images=images, labels=np.arange(20))
    dataset = open_dataset("data.npz", **options)
    expected = list(Loader(dataset, 8))

    batches = list(Loader(dataset, 8, num_workers=2))

    torch.testing.assert_close(batches, expected, rtol=0, atol=0)
    assert len(message_sizes) >= len(batches)
    assert max(message_sizes) < images[:8, 0].nbytes
