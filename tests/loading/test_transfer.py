"""The ordering rules of GPU transfer: against a stand-in whose work completes late, and on a real GPU."""

import contextlib
import io
import threading

import hdf5plugin
import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import made
from emnist_io import DataWarning, Loader, load, open_dataset, save
from emnist_io import transforms as T
from emnist_io.codecs import gpu
from emnist_io.loading import cuda
from loading.test_kernel import runner


class LateCuda:
    """Runs queued work only when something waits for it: the latest that a real stream may."""

    device = torch.device("cpu")

    def __init__(self):
        self.queue, self.done, self.lock = [], 0, threading.RLock()
        self.pinned_buffers = self.copies = self.launches = 0
        self.recorded = []

    def pinned(self, size):
        self.pinned_buffers += 1
        return torch.empty(size, dtype=torch.uint8)

    def side(self):
        return contextlib.nullcontext()

    def copy(self, target, source):
        self.copies += 1
        target.fill_(77)
        self.queue.append(lambda: target.copy_(source))

    def decode(self, launch, arguments):
        data, _, out, _, damaged = (argument.numpy() for argument in arguments)
        self.launches += 1
        self.queue.append(lambda: np.copyto(damaged, runner(1).run(launch, data, out), casting="unsafe"))

    def record(self):
        cuda, position = self, len(self.queue)

        class Event:
            def synchronize(self):
                with cuda.lock:
                    while cuda.done < position:
                        cuda.queue[cuda.done]()
                        cuda.done += 1

        return Event()

    def hand_over(self, ready, tensors):
        ready.synchronize()
        self.recorded += [tensor.untyped_storage().data_ptr() for tensor in tensors]

    def catch_up(self):
        pass


@pytest.fixture
def late(monkeypatch):
    cuda = LateCuda()
    monkeypatch.setattr("emnist_io.loading.cuda.cuda_for", lambda target: cuda)
    monkeypatch.setattr("emnist_io.loading.runners.TASK_BYTES", (36 + 8) * 20)
    return cuda


def delivers_the_truth(path, **options):
    truth = open_dataset(path)[:][0]
    batches = list(Loader(open_dataset(path, cache=options.pop("cache", "auto")), 5, True, **options))
    seen = sorted(made.flat(made.labels_of(batches)))
    return seen == list(range(len(truth))) and all(
        torch.equal(images.cpu(), truth[labels.cpu()]) for images, labels in batches
    )


@pytest.mark.parametrize("cache", ["auto", "device"])
def test_late_copies_still_deliver_the_right_batches(late, cache):
    assert delivers_the_truth(made.numbered("a.h5", 1000), cache=cache, num_workers=2, prefetch=8)
    assert late.pinned_buffers <= 6
    assert late.copies == 50 + 2 * (cache == "device")  # four batches to a copy, and each resident column


def test_the_stand_in_catches_a_buffer_reused_too_soon(late, monkeypatch):
    @contextlib.contextmanager
    def careless(self, size, buffer=torch.empty(10_000, dtype=torch.uint8)):  # noqa: B008
        yield buffer[:size]

    monkeypatch.setattr(cuda.Staging, "lend", careless)
    assert not delivers_the_truth(made.numbered("a.h5", 1000), num_workers=1, prefetch=8)


def test_delivered_memory_is_recorded_on_the_consumers_stream(late):
    for images, _ in Loader(open_dataset(made.numbered("a.h5", 100), dtype=torch.uint8), 5):
        assert images.untyped_storage().data_ptr() in late.recorded


def test_the_resident_copy_is_made_once_for_all_loaders(late):
    data = open_dataset(made.numbered("a.h5", 20), cache="device")
    list(Loader(data, 5)), list(Loader(data, 5))
    assert late.copies == 4  # two columns, and the indices of two passes


def compressed(rows):
    options = {**hdf5plugin.Bitshuffle(), "chunks": (rows, 6, 6)}
    return made.h5("a.h5", options, images=made.glyphs(50, 6)[0], labels=np.arange(50))


@pytest.mark.parametrize(
    ("rows", "decode", "launches"), [(1, "auto", 2), (3, "device", 2), (3, "auto", 0), (1, "host", 0)]
)
def test_one_launch_decodes_many_chunks(late, rows, decode, launches):
    runner(1)
    assert delivers_the_truth(compressed(rows), decode=decode)
    assert late.launches == launches  # One is the check of the first chunk.


def test_a_kernel_that_disagrees_with_the_host_is_not_used(late, monkeypatch):
    monkeypatch.setattr(late, "decode", lambda launch, arguments: (arguments[2].fill_(1), arguments[4].zero_()))
    with pytest.warns(DataWarning, match="differs from the host"):
        assert delivers_the_truth(compressed(1))
    with pytest.raises(gpu.KernelUnavailable):
        Loader(open_dataset("a.h5"), decode="device")


def test_save_and_load_go_through_a_few_pinned_slabs(late):
    matrix, stream = torch.arange(12e6).view(3000, -1).T, io.BytesIO()
    save(matrix, stream)
    stream.seek(0)
    assert torch.equal(load(stream), matrix) and late.pinned_buffers <= 12 and late.copies > 30


def delivers_every_field(tmp_path, **options):
    scans = made.Scans(40)
    path, given, names = scans.hdf5(tmp_path)
    data = open_dataset(path, fields=names, cache=options.pop("cache"), **given, transform=options.pop("transform"))
    batches = list(Loader(ConcatDataset([Subset(data, range(30)), data]), 3, True, **options))
    for batch in batches:
        made.assert_same(batch, scans.batch(batch["index"].tolist(), names))
    return batches


EVERY_PATH = [("auto", None), ("device", None), ("auto", made.clone)]


@pytest.mark.parametrize(("cache", "transform"), EVERY_PATH)
def test_all_fields_of_a_task_cross_in_one_copy(late, tmp_path, cache, transform):
    batches = delivers_every_field(tmp_path, cache=cache, transform=transform, prefetch=8)
    assert late.copies == len(batches) + 5 * (cache == "device")


def test_masks_and_images_are_both_decoded_by_the_kernel(late):
    runner(1)
    masks = np.random.default_rng(0).integers(0, 999, (50, 6, 6), np.int32)
    path = made.h5("a.h5", {**hdf5plugin.Bitshuffle(), "chunks": (1, 6, 6)}, images=made.glyphs(50, 6)[0], masks=masks)
    data = open_dataset(path, fields=("mask", "__index__", "image"))
    (batch,) = Loader(data, 50, True, decode="device")
    made.assert_same(tuple(batch), data[batch[1]])
    assert late.launches == 4


def augmented(tmp_path, **options):
    steps = T.Compose([T.RandomCrop(6, 2), T.ToTensor(), T.Normalize(0.2, 0.3), T.RandomErasing(value=9)])
    images = made.glyphs(40, 6)[0]
    path = made.h5(tmp_path / "a.h5", images=images, masks=images.astype(np.int32))
    data = open_dataset(path, fields=("image", "mask"), transform=steps, cache=options.pop("cache", "auto"))
    return Loader(data, 5, True, seed=0, **options)


@pytest.mark.parametrize("cache", ["auto", "device"])
def test_transformed_pixels_cross_as_bytes_and_become_floats_after_the_upload(tmp_path, request, monkeypatch, cache):
    truth, late, sizes = list(augmented(tmp_path)), request.getfixturevalue("late"), []
    monkeypatch.setattr(late, "copy", lambda to, x, copy=late.copy: sizes.append(len(x)) or copy(to, x))
    loader = augmented(tmp_path, cache=cache)
    torch.testing.assert_close(list(loader), truth)
    assert sizes == [256 + 768] * 8 and loader.explain().count("after the upload") == 3


def test_batches_from_worker_processes_cross_in_one_copy_each(late):
    data = open_dataset(made.numbered("a.h5", 20), transform=torch.neg)
    batches = list(Loader(data, 5, num_workers=1, processes=True))
    assert torch.equal(torch.cat([images for images, _ in batches]), data[:][0]) and late.copies == 4
