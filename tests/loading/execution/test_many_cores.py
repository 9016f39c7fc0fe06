"""With many threads, what is under way stays within a budget of bytes, and all threads still get work."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import made
from emnist_io import FrameDataset, Loader, open_dataset
from emnist_io import transforms as T
from emnist_io.base.threads import ordered_map
from emnist_io.loading.execution.memory_budget import Footprint, budget_for
from emnist_io.table.encoded_images import EncodedImage


def test_more_threads_never_take_more_than_the_budget_and_none_is_left_idle():
    for row, picture, rows in [(8 << 20, 0, 16), (1 << 20, 144 << 20, 32), (4000, 0, 5000), (900_000, 2 << 20, 256)]:
        task, before = row * rows + picture, 0
        for threads in range(1, 130):
            flight = budget_for(Footprint(row, picture), rows, threads, 2)
            under_way = (round(flight.threads * flight.ahead) + 1) * task
            assert before <= under_way <= max(512 << 20, 2 * task) and flight.threads * flight.sharing >= threads
            before = under_way


@pytest.mark.parametrize("workers", [2, 16, 17, 64])
def test_frames_are_read_only_so_far_ahead(monkeypatch, workers):
    monkeypatch.setenv("EMNIST_IO_FLIGHT_MB", "16")
    np.save("a.npy", np.zeros((640, 512, 512), np.uint8))
    loader = Loader(FrameDataset("a.npy"), 16, num_workers=workers)
    runner, started = loader._prepared().runner, []
    monkeypatch.setattr(runner, "start", lambda *given, start=runner.start: started.append(1) or start(*given))
    assert max(len(started) - number for number, _ in enumerate(loader)) in (2, 3, 4)


@pytest.fixture
def photographs():
    Path("p").mkdir()
    for number in range(24):
        Image.fromarray(made.photograph(300 + number, 400, number)).save(f"p/{number:02}.jpg")
    return "p"


@pytest.mark.parametrize(
    "steps",
    [
        T.Compose([T.RandomResizedCrop(100), T.RandAugment(), T.ToTensor(), T.Normalize(0.5, 0.2)]),
        T.Views([T.RandomResizedCrop(90), T.Compose([T.Resize(70), T.RandomCrop(64)])]),
        T.Compose([T.RandomResize(50, 90), T.RandomRotation(9)]),
    ],
)
def test_threads_that_share_a_batch_give_the_same_and_decode_within_the_budget(photographs, monkeypatch, steps):
    data = open_dataset(photographs, fields="image", transform=steps, cache="none")
    alone = list(Loader(data, 12, seed=0, num_workers=0, pad=0))
    monkeypatch.setenv("EMNIST_IO_FLIGHT_MB", "3")
    monkeypatch.setattr("emnist_io.loading.execution.split_batches._PART_BYTES", 1)
    names, pixels = set(), EncodedImage.pixels
    monkeypatch.setattr(
        EncodedImage, "pixels", lambda *given: names.add(threading.current_thread().name) or pixels(*given)
    )
    torch.testing.assert_close(list(Loader(data, 12, seed=0, num_workers=64, pad=0)), alone, rtol=0, atol=0)
    assert 2 <= len(names) <= 4  # Each holds 0.4 MB, and may need as much again.


def test_many_threads_do_not_cut_small_images_into_more_python_calls(monkeypatch):
    calls, apply = [], T.RandomInvert._apply
    monkeypatch.setattr(T.RandomInvert, "_apply", lambda *given: calls.append(1) or apply(*given))
    data = open_dataset(np.zeros((20_000, 3, 32, 32), np.uint8), fields="image", transform=T.RandomInvert())
    for _ in Loader(data, 256, num_workers=2):
        pass
    with_two = len(calls)
    for _ in Loader(data, 256, num_workers=64):
        pass
    assert len(calls) == 2 * with_two > 0


def test_the_default_number_of_threads_follows_the_work(photographs, monkeypatch):
    monkeypatch.setattr("emnist_io.base.resources.cores", lambda: 48)
    plain = open_dataset(made.numbered("a.h5", 10))
    datasets = [plain, plain.with_transform(T.RandomRotation(5)), open_dataset(photographs, fields="image")]
    for dataset, threads in zip(datasets, [4, 48, 48], strict=True):
        assert f"on {threads} threads" in Loader(dataset).explain() and Loader(dataset).num_workers == 0


def test_our_threads_start_no_teams_and_leave_torchs_settings_alone():
    def work(_):
        torch.fft.fft2(torch.ones(64, 256, 256).exp() @ torch.ones(256, 256))
        return torch.get_num_threads(), len(list(Path("/proc/self/task").iterdir()))

    torch.set_num_threads(16)
    try:
        before, later = len(list(Path("/proc/self/task").iterdir())), []
        teams, threads = zip(*ordered_map(work, range(8), 4), strict=True)
        (other := threading.Thread(target=lambda: later.append(torch.get_num_threads()))).start()
        other.join()
        assert set(teams) == {1} and max(threads) <= before + 4 and [torch.get_num_threads(), *later] == [16, 16]
    finally:
        torch.set_num_threads(1)


def test_labels_take_few_bytes_and_come_whole():
    for labels in ([0, 127], [-1, 128], [40_000, -129], [1 << 40, 3]):
        data = open_dataset(made.h5(f"{labels[0]}.h5", images=made.glyphs(2)[0], labels=labels))
        assert data[:][1].tolist() == labels and data[:][1].dtype == data.targets.dtype == torch.int64
        data.targets[0] = 1 << 50
        assert next(iter(Loader(data)))[1].item() == 1 << 50
