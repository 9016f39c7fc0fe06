"""Checks of delivery to a device, for a real GPU and for its stand-in. They need none of our optional libraries."""

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

import made
from emnist_io import FrameDataset, Loader, open_dataset
from emnist_io import transforms as T
from emnist_io.datasets.adapters.queries import schema_of
from emnist_io.loading.backends import kernel_decoding
from emnist_io.loading.device import transfer
from emnist_io.transforms.engine.step import run


def delivers_the_truth(path, **options):
    truth = open_dataset(path)[:][0]
    batches = list(Loader(open_dataset(path, cache=options.pop("cache", "auto")), 5, True, **options))
    seen = sorted(made.flat(made.labels_of(batches)))
    return seen == list(range(len(truth))) and all(
        torch.equal(images.cpu(), truth[labels.cpu()]) for images, labels in batches
    )


def delivers_every_field(tmp_path, **options):
    scans = made.Scans(40)
    path, given, names = scans.hdf5(tmp_path)
    data = open_dataset(path, fields=names, cache=options.pop("cache"), **given, transform=options.pop("transform"))
    batches = list(Loader(ConcatDataset([Subset(data, range(30)), data]), 3, True, **options))
    for batch in batches:
        made.assert_same(batch, scans.batch(batch["index"].tolist(), names))
    return batches


EVERY_PATH = [("auto", None), ("device", None), ("auto", made.clone)]


def augmented(tmp_path, **options):
    steps = T.Compose([T.RandomCrop(6, 2), T.ToTensor(), T.Normalize(0.2, 0.3), T.RandomErasing(value=9)])
    images = made.glyphs(40, 6)[0]
    path = made.h5(tmp_path / "a.h5", images=images, masks=images.astype(np.int32))
    data = open_dataset(path, fields=("image", "mask"), transform=steps, cache=options.pop("cache", "auto"))
    return Loader(data, 5, True, seed=0, **options)


def decodes_stored_chunks(device):
    """gpu/compressed.h5 has these values, as hdf5plugin compresses them. No decoder on the host is needed."""
    values, carrier = (
        torch.arange(3 * 5003).view(3, -1) // 7 % 300,
        transfer.transfer_to(torch.device(device), False, 1),
    )
    for key in ("bitshuffle", "lz4"):
        column = schema_of(FrameDataset(made.ROOT / "tests" / "gpu" / "compressed.h5", key)).images
        load = kernel_decoding._compressed(column, carrier.cuda, np.array([2, 0, 1]))
        (found,) = run(carrier.upload, [load])
        assert found.tolist() == values[[2, 0, 1]].tolist()
