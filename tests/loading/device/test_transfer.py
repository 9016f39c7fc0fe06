"""The ordering rules of GPU transfer: against a stand-in whose work completes late, and on a real GPU."""

import contextlib
import dataclasses
import gc
import io
import threading
import weakref
from unittest import mock

import hdf5plugin
import numpy as np
import pytest
import torch

import made
from delivering import EVERY_PATH, augmented, decodes_stored_chunks, delivers_every_field, delivers_the_truth
from emnist_io import DataWarning, FrameDataset, Loader, load, open_dataset, save
from emnist_io.codecs import gpu
from emnist_io.loading.device import cuda
from loading.backends.test_kernel import runner


class LateCuda:
    """Runs queued work only when something waits for it: the latest that a real stream may."""

    device = torch.device("cpu")

    def __init__(self):
        self.queue, self.done, self.lock = [], 0, threading.RLock()
        self.pinned_buffers = self.copies = self.launches = 0
        self.recorded, self.stream, self.waits = [], "default", []
        self.pinned_bytes = self.most_on_device = self.unguarded = self.stalls = 0
        self.on_device, self.threads = weakref.WeakSet(), threading.local()

    @contextlib.contextmanager
    def beside_captures(self):
        self.threads.is_guarded = True
        yield
        self.threads.is_guarded = False

    def _note_unsafe_call(self):
        """It would make a graph's capture fail, if another thread made one now."""
        is_ours = threading.current_thread() is not threading.main_thread()
        self.unguarded += is_ours and not getattr(self.threads, "is_guarded", False)

    def _note_on_device(self, tensor):
        with self.lock:
            self.on_device.add(tensor.untyped_storage())
            self.most_on_device = max(self.most_on_device, sum(storage.nbytes() for storage in self.on_device))

    @contextlib.contextmanager
    def decoding(self):
        self.threads.is_decoding = True
        yield
        self.threads.is_decoding = False
        self.record().synchronize()

    def pinned(self, size):
        self._note_unsafe_call()
        self.pinned_buffers += 1
        self.pinned_bytes += 1 << (size - 1).bit_length()  # as torch rounds it
        return torch.empty(size, dtype=torch.uint8)

    def side(self):
        return contextlib.nullcontext()

    def copy(self, target, source):
        self.copies += 1
        self._note_on_device(target)
        target.fill_(77)
        self.queue.append(lambda: target.copy_(source))

    def decode(self, launch, arguments):
        data, table, out, scratch, corrupt = (argument.numpy() for argument in arguments)
        assert (len(out), len(scratch), len(corrupt)) == (launch.out_size, launch.scratch_size, len(launch.table))
        assert self.threads.is_decoding
        self.launches += 1
        self._note_on_device(arguments[2])
        out[:], corrupt[:] = 77, 1

        def run():  # with the table that was uploaded, as on a GPU
            uploaded = dataclasses.replace(launch, table=table.reshape(launch.table.shape).copy())
            corrupt[:] = runner(1).run(uploaded, data, out)

        self.queue.append(run)

    def record(self):
        cuda, position = self, len(self.queue)

        class Event:
            def query(self):
                cuda._note_unsafe_call()
                return cuda.done >= position

            def synchronize(self):
                with cuda.lock:
                    cuda.stalls += not self.query() and threading.current_thread() is not threading.main_thread()
                    while cuda.done < position:
                        cuda.queue[cuda.done]()
                        cuda.queue[cuda.done] = None
                        cuda.done += 1

        return Event()

    def hand_over(self, ready, tensors):
        ready.synchronize()
        self.waits.append(self.stream)
        self.recorded += [tensor.untyped_storage().data_ptr() for tensor in tensors]

    def callers_stream(self):
        return self.stream

    def record_on_callers(self):
        return self.record()

    def catch_up(self):
        pass


@pytest.fixture
def late(monkeypatch):
    cuda = LateCuda()
    monkeypatch.setattr("emnist_io.loading.device.cuda.cuda_for", lambda target: cuda)
    monkeypatch.setattr("emnist_io.loading.execution.runners.TASK_BYTES", (36 + 8) * 20)
    return cuda


@pytest.mark.parametrize("cache", ["auto", "device"])
def test_late_copies_still_deliver_the_right_batches(late, cache):
    assert delivers_the_truth(made.numbered("a.h5", 1000), cache=cache, num_workers=2, prefetch=8)
    assert late.pinned_buffers <= 6
    assert late.copies == 50 + (cache == "device")  # four batches to a copy, and the resident images


def test_a_pinned_buffer_that_is_ready_is_used_again_and_no_thread_waits_for_one(late):
    list(Loader(open_dataset(made.numbered("a.h5", 1000)), 5, num_workers=1, prefetch=1))
    assert late.pinned_buffers <= 2 and not late.stalls and not late.unguarded
    staging = cuda.Staging(late, 64)
    for _ in range(10):
        staging.upload(100, lambda buffer: None)
        late.record().synchronize()
    assert late.pinned_buffers <= 3


@pytest.mark.parametrize("decode", ["host", "device"])
@pytest.mark.parametrize("workers", [2, 17, 64])
def test_pinned_and_device_memory_stay_within_the_budget(late, monkeypatch, decode, workers):
    runner(1)
    monkeypatch.setenv("EMNIST_IO_FLIGHT_MB", "1")
    monkeypatch.setattr("emnist_io.loading.backends.kernel_decoding.LARGE_READ_BYTES", 1)
    counts = np.random.default_rng(0).integers(0, 9, (120, 130, 130), np.int32)
    frames = FrameDataset(made.h5("a.h5", {**hdf5plugin.Bitshuffle(), "chunks": (1, 130, 130)}, a=counts), cache="none")
    for batch, truth in zip(
        Loader(frames, 4, num_workers=workers, decode=decode), counts.reshape(30, 4, 130, 130), strict=True
    ):
        assert np.array_equal(batch, truth)
    assert late.pinned_bytes <= 5 << 18 and not late.unguarded
    assert late.most_on_device <= (1 << 20) + 2 * truth.nbytes  # The loop holds one batch, and has just held another.


def test_events_let_a_thread_sleep_and_decoding_has_streams_of_its_own(monkeypatch):
    fake = mock.MagicMock()
    fake.Stream.side_effect = lambda device: mock.MagicMock()
    monkeypatch.setattr(torch, "cuda", fake)
    real = cuda.Cuda(torch.device("cuda", 0))
    for _ in range(2):
        with real.decoding():
            pass
    with real.side():
        real.record()
    assert len({call.args[0] for call in fake.stream.call_args_list}) == 3
    assert fake.Event.call_args_list == [mock.call(blocking=True)] * 3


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
    assert late.copies == 3  # the images, and the indices of two passes


def compressed(rows):
    options = {**hdf5plugin.Bitshuffle(), "chunks": (rows, 6, 6)}
    return made.h5("a.h5", options, images=made.glyphs(50, 6)[0], labels=np.arange(50))


@pytest.mark.parametrize(
    ("rows", "decode", "launches"), [(1, "device", 2), (3, "device", 2), (3, "auto", 0), (1, "host", 0)]
)
def test_one_launch_decodes_many_chunks(late, rows, decode, launches):
    runner(1)
    assert delivers_the_truth(compressed(rows), decode=decode)
    assert late.launches == launches  # One is the check of the first chunk.


def large_frames(plugin=None, side=256, cache="none"):
    frames = np.random.default_rng(0).integers(0, 9, (3, side, side), np.int32)
    options = {**(plugin or hdf5plugin.Bitshuffle()), "chunks": (1, side, side)}
    return FrameDataset(made.h5("a.h5", options, a=frames), cache=cache)


@pytest.mark.parametrize(
    ("options", "on_gpu"),
    [
        ({}, True),
        ({"plugin": hdf5plugin.LZ4(nbytes=8192)}, True),
        ({"plugin": hdf5plugin.LZ4()}, False),
        ({"side": 16}, False),
        ({"cache": "host"}, False),
    ],
)
def test_auto_takes_the_kernel_only_where_it_can_win(late, options, on_gpu):
    frames = large_frames(**options)
    assert torch.equal(torch.cat(list(Loader(frames, 2))), frames[:]) and bool(late.launches) == on_gpu


def test_the_stand_in_catches_a_missing_wait_and_a_wrong_table(late, monkeypatch):
    decodes_stored_chunks("cpu")
    with monkeypatch.context() as patch:
        patch.setattr(late, "hand_over", lambda ready, tensors: None)
        assert not torch.equal(next(iter(Loader(values := torch.arange(9), 9))), values)

    def with_wrong_table(launch, arguments, decode=late.decode):
        decode(launch, [arguments[0], torch.from_numpy(launch.table[::-1] * [1, 1, 0, 1, 1]), *arguments[2:]])

    monkeypatch.setattr(late, "decode", with_wrong_table)
    with pytest.raises(AssertionError):
        decodes_stored_chunks("cpu")


def test_each_batch_is_handed_to_the_stream_that_is_current_when_it_comes(late):
    batches = iter(Loader(open_dataset(made.numbered("a.h5", 20)), 5))
    next(batches), next(batches)
    late.stream = "another"
    images, _ = next(batches)
    assert late.waits == ["default", "another"] and images.untyped_storage().data_ptr() in late.recorded


def test_a_pinned_buffer_is_not_lent_again_after_a_failed_read(late):
    staging = cuda.Staging(late, 1)
    with pytest.raises(KeyboardInterrupt), staging.lend(8) as spoiled:
        raise KeyboardInterrupt
    with staging.lend(8) as fresh:
        assert fresh.data_ptr() != spoiled.data_ptr()


def test_a_kernel_that_disagrees_with_the_host_is_not_used(late, monkeypatch):
    monkeypatch.setattr(late, "decode", lambda launch, arguments: (arguments[2].fill_(1), arguments[4].zero_()))
    with pytest.warns(DataWarning, match="differs from the host"):
        assert torch.equal(torch.cat(list(Loader(frames := large_frames(), 2))), frames[:])
    with pytest.raises(gpu.KernelUnavailable):
        Loader(frames, decode="device")


def test_save_and_load_go_through_a_few_pinned_slabs(late):
    matrix, stream = torch.arange(12e6).view(3000, -1).T, io.BytesIO()
    save(matrix, stream)
    stream.seek(0)
    assert torch.equal(load(stream), matrix) and late.pinned_buffers <= 12 and late.copies > 30


@pytest.mark.parametrize(("cache", "transform"), EVERY_PATH)
def test_all_fields_of_a_task_cross_in_one_copy(late, tmp_path, cache, transform):
    batches = delivers_every_field(tmp_path, cache=cache, transform=transform, prefetch=8)
    assert late.copies == len(batches) + 4 * (cache == "device")


def test_masks_and_images_are_both_decoded_by_the_kernel(late):
    runner(1)
    masks = np.random.default_rng(0).integers(0, 999, (50, 6, 6), np.int32)
    path = made.h5("a.h5", {**hdf5plugin.Bitshuffle(), "chunks": (1, 6, 6)}, images=made.glyphs(50, 6)[0], masks=masks)
    data = open_dataset(path, fields=("mask", "__index__", "image"))
    (batch,) = Loader(data, 50, True, decode="device")
    made.assert_same(tuple(batch), data[batch[1]])
    assert late.launches == 4


@pytest.mark.parametrize("cache", ["auto", "device"])
def test_transformed_pixels_cross_as_bytes_and_become_floats_after_the_upload(tmp_path, request, monkeypatch, cache):
    truth, late, sizes = list(augmented(tmp_path)), request.getfixturevalue("late"), []
    monkeypatch.setattr(late, "copy", lambda to, x, copy=late.copy: sizes.append(len(x)) or copy(to, x))
    loader = augmented(tmp_path, cache=cache)
    torch.testing.assert_close(list(loader), truth)
    assert sizes == [256 + 768] * 8 and loader.explain().count("after the upload") == 3


def test_batches_from_worker_processes_cross_in_one_copy_each(late):
    data = open_dataset(made.numbered("a.h5", 20), transform=made.NEGATED)
    batches = list(Loader(data, 5, num_workers=1, processes=True))
    assert torch.equal(torch.cat([images for images, _ in batches]), data[:][0]) and late.copies == 4


@pytest.mark.parametrize("dataset", ["batched", "custom"])
@pytest.mark.parametrize("batch_size", [4, 40])
def test_a_batch_on_a_device_can_be_changed_in_place(late, dataset, batch_size):
    data = open_dataset(made.numbered("a.h5", 40))
    learnable = torch.ones((), requires_grad=True)
    for images, _ in Loader(data if dataset == "batched" else list(data), batch_size):
        images += learnable
        images.sum().backward()
        images.detach_()
    assert learnable.grad == data[:][0].numel()


def test_pinned_memory_goes_with_its_loader_and_is_never_freed_by_a_worker(late):
    data = open_dataset(made.numbered("a.h5", 40))
    gc.disable()
    try:
        list(loader := Loader(data, 4))
        staging = weakref.ref(loader._prepared().transfer.staging)
        del loader
        assert staging() is None

        list(loader := Loader(data, 4))
        staging = weakref.ref(loader._prepared().transfer.staging)
        loader.cycle = loader
        del loader

        def survives(_):
            gc.collect()
            return staging() is not None

        assert list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=survives)) == [True]
    finally:
        gc.enable()
