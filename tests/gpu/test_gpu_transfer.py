"""Pinned transfer on a real GPU."""

import numpy as np
import pytest
import torch

import made
from delivering import EVERY_PATH, augmented, decodes_stored_chunks, delivers_every_field, delivers_the_truth
from emnist_io import FrameDataset, Loader, apply, load, open_dataset, per_stack, save
from emnist_io.lightning import ThroughputProfiler
from recording import Recorder, trainer

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("cache", ["auto", "device"])
def test_gpu_batches_equal_the_hosts(cache):
    assert delivers_the_truth(made.numbered("a.h5", 50_003), cache=cache, device="cuda")


@pytest.mark.parametrize("decode", ["host", "device"])
def test_gpu_a_dropped_batch_outlives_a_long_kernel(decode):
    hdf5plugin, _ = pytest.importorskip("hdf5plugin"), pytest.importorskip("imagecodecs")
    frames = np.random.default_rng(0).integers(0, 99, (96, 1024, 1024), dtype=np.int32)
    path = made.h5("a.h5", {**hdf5plugin.Bitshuffle(), "chunks": (1, 1024, 1024)}, a=frames)
    sums = []
    for batch in Loader(FrameDataset(path, cache="none"), 1, device="cuda", decode=decode):
        torch.cuda._sleep(30_000_000)
        sums.append(batch.sum())
        del batch
    assert torch.stack(sums).tolist() == frames.sum((1, 2)).tolist()


def test_gpu_transform_apply_save_and_load():
    data = open_dataset(made.numbered("a.h5", 100))
    assert next(iter(Loader(data, 5, device="cuda", batch_transform=lambda images: images.device.type)))[0] == "cuda"
    found = apply(data, {"peak": per_stack(lambda stack: stack.amax((1, 2, 3)))}, device="cuda")["peak"]
    assert found.is_cuda and torch.equal(found.cpu(), data[:][0].amax((1, 2, 3)))
    matrix = torch.randn(3000, 4000, device="cuda").T[::2]
    save(matrix, "a.safetensors")
    assert torch.equal(load("a.safetensors", device="cuda"), matrix) and torch.equal(
        load("a.safetensors"), matrix.cpu()
    )


@pytest.mark.filterwarnings("ignore:::lightning")
def test_gpu_time_is_not_counted_as_waiting():
    class Busy(Recorder):
        def training_step(self, batch, batch_idx):
            torch.cuda._sleep(200_000_000)
            return self.weight * batch[0].mean()

    loader = Loader(open_dataset(made.numbered("a.h5", 43)), 4, device="cuda")
    profiler = ThroughputProfiler(warmup_steps=2)
    trainer(max_epochs=1, callbacks=[profiler], accelerator="cuda", devices=1).fit(Busy(), loader)
    assert profiler.report["bound"] == "model"


@pytest.mark.parametrize(("cache", "transform"), EVERY_PATH)
def test_gpu_every_field_arrives(tmp_path, cache, transform):
    batch, *_ = delivers_every_field(tmp_path, cache=cache, transform=transform, device="cuda")
    assert all(batch[key].is_cuda for key in ("image", "mask", "age", "index")) and batch["boxes"][0].is_cuda


def test_gpu_transforms_give_what_the_host_gives(tmp_path):
    truth = list(augmented(tmp_path))
    torch.testing.assert_close(list(augmented(tmp_path, device="cuda")), truth, check_device=False)


def test_gpu_kernel_decodes_stored_chunks():
    pytest.importorskip("cuda.bindings")
    decodes_stored_chunks("cuda")


def test_gpu_batches_are_whole_on_whichever_stream_receives_them():
    data, streams = open_dataset(made.numbered("a.h5", 5000)), [torch.cuda.Stream() for _ in range(2)]
    batches, sums = iter(Loader(data, 50, device="cuda")), []
    for step in range(100):
        with torch.cuda.stream(streams[step % 2]):
            torch.cuda._sleep(10_000_000 * (step % 2 == 0))
            sums.append(next(batches)[0].double().sum())
    torch.cuda.synchronize()
    assert torch.stack(sums).sum().item() == pytest.approx(data[:][0].double().sum().item(), rel=1e-12)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_gpu_worker_processes_deliver_after_another_loader_was_dropped(context):
    data = open_dataset(made.numbered("a.h5", 500))
    dropped = Loader(data, 50, device="cuda")
    list(dropped)
    dropped.cycle = dropped
    del dropped
    custom = data.with_transform(made.clone)
    loader = Loader(custom, 50, num_workers=2, device="cuda", multiprocessing_context=context)
    for _ in range(2):
        images = torch.cat([images for images, _ in loader])
        assert images.is_cuda and torch.equal(images.cpu(), custom[:][0])


def test_gpu_a_batch_can_be_changed_in_place():
    data = open_dataset(made.numbered("a.h5", 40))
    learnable = torch.ones((), requires_grad=True, device="cuda")
    for images, _ in Loader(data, 4, device="cuda"):
        images += learnable
        images.sum().backward()
        images.detach_()
    assert learnable.grad == data[:][0].numel()
