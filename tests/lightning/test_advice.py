"""Each piece of the profiler's advice can be followed, and doing so removes the cause that it names."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, default_collate

import clock
import made
from clock import slowly
from emnist_io import Loader, convert, open_dataset
from emnist_io import transforms as T
from emnist_io.base import resources
from emnist_io.codecs import filters
from emnist_io.lightning import ThroughputProfiler, diagnosis
from emnist_io.loading import prepared
from emnist_io.loading.device import cuda
from emnist_io.loading.execution import runners
from emnist_io.loading.traits import Traits
from emnist_io.storage import positional
from emnist_io.storage import store as traffic
from emnist_io.storage.remote.store import RemoteStore
from recording import Recorder, trainer
from train.advice import remedies
from train.settings import Settings, parse

pytestmark = [
    pytest.mark.filterwarnings(f"ignore:{each}")
    for each in ("::lightning", ".*LeafSpec", ".*small read", "This DataLoader")
]
IMAGES = made.glyphs(48, 6)[0]
STEP = 0.03  # seconds for the model


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch, own_clock):
    monkeypatch.setattr(runners, "TASK_BYTES", 1)
    monkeypatch.setattr(resources, "cores", lambda: 4)


@pytest.fixture
def no_threads(monkeypatch):
    monkeypatch.setattr(prepared, "default_threads", lambda pipeline: 0)


def profile(loader, steps=12, **options):
    profiler = ThroughputProfiler(warmup_steps=2, verbose=False, **options)
    trainer(max_steps=steps, callbacks=[profiler]).fit(Recorder(pause=STEP), loader)
    return profiler.report


def assert_mended(before, after, cause, setting):
    assert before["bound"] == "input" and cause in before["cause"] and setting in before["verdict"]
    assert cause not in after["cause"] or after["data_wait_fraction"] < before["data_wait_fraction"] / 2


def numbered(**options):
    return open_dataset(IMAGES, labels=np.arange(48), **options)


def test_a_slow_batch_transform_is_named_and_moved_to_the_workers():
    before = profile(Loader(numbered(), 1, batch_transform=slowly(torch.clone, STEP)), picture="time.png")
    after = profile(Loader(numbered(transform=slowly(made.clone, STEP)), 1, num_workers=4))
    assert_mended(before, after, "batch_transform is slow", "the dataset's transform")
    assert "batch_transform" not in before["setting"] and Image.open("time.png").width > 500


def dawdle(image):
    clock.sleep(STEP / 2)
    return image


@pytest.mark.parametrize("remedy", ["our steps", "processes"])
def test_the_step_that_left_the_fast_path_is_named(remedy):
    slow, fast = (numbered(transform=T.Compose([T.RandomRotation(5), *x, T.ToTensor()])) for x in ([dawdle], []))
    before = profile(Loader(slow, 4, num_workers=0))
    after = profile(Loader(fast, 4) if remedy == "our steps" else Loader(slow, 4, processes=True))
    assert_mended(before, after, "dawdle left the fast path", diagnosis.REMEDIES[remedy])
    assert "RandomRotation" not in before["cause"] and "processes" not in after["remedies"]


class Theirs(torch.utils.data.Dataset):
    def __len__(self):
        return 48

    def __getitem__(self, index):
        return dawdle(torch.from_numpy(IMAGES[index, None]) / 255), index


def test_a_dataset_or_a_collate_fn_that_needs_python_is_named():
    after = profile(Loader(open_dataset(convert(Theirs(), "a.h5")), 4))
    assert_mended(profile(Loader(Theirs(), 4, num_workers=0)), after, "Theirs is a custom dataset", "open_dataset(")
    before = profile(Loader(numbered(), 4, num_workers=0, collate_fn=slowly(default_collate, STEP)))
    assert_mended(before, after, "because collate_fn", "leaving out collate_fn")


def test_another_loader_is_told_of_ours():
    data = numbered(transform=slowly(made.clone, STEP))
    before, after = profile(DataLoader(data, 1)), profile(Loader(data, 1, processes=False, timeout=9))
    assert before["remedies"] == ["loader"] and after["data_wait_fraction"] < before["data_wait_fraction"] / 2


@pytest.mark.parametrize("remedy", ["cache", "hdf5"])
def test_decoding_in_each_epoch(monkeypatch, no_threads, remedy):
    path = made.h5("a.h5", {"compression": "gzip", "chunks": (1, 6, 6)}, images=IMAGES, labels=range(48))
    mended = open_dataset(path, cache="host") if remedy == "cache" else open_dataset(convert(path, "copy.h5"))
    data = open_dataset(path, cache="none")
    monkeypatch.setattr(filters, "_undo", slowly(filters._undo, STEP))
    before, after = (profile(Loader(each, 1)) for each in (data, mended))
    assert_mended(before, after, "each epoch reads the files again", diagnosis.REMEDIES[remedy])


def large_file():
    np.save("a.npy", np.zeros((4000, 48, 48), np.uint8))
    return {"labels": np.arange(4000)}


def test_a_cold_disk(monkeypatch):
    options, read, disk = large_file(), positional._read_ranges, [0]

    def seeking(descriptor, offsets, sizes, targets):
        disk[0] += int(sizes.sum())
        clock.sleep(0.02 * len(offsets))
        return read(descriptor, offsets, sizes, targets)

    data, kept = (open_dataset("a.npy", cache=cache, **options) for cache in ("none", "host"))
    monkeypatch.setattr(positional.PositionalStore, "_is_cached", lambda *arguments: False)
    monkeypatch.setattr(positional, "_read_ranges", seeking)
    monkeypatch.setattr(positional, "_THREADS", 1)
    monkeypatch.setattr(traffic, "so_far", lambda: {"disk": disk[0], "network": 0})
    before = profile(Loader(data, 4, True))
    assert_mended(before, profile(Loader(data, 4, "blocks", window_mb=0.5)), "a small read for each", '"blocks"')
    assert_mended(before, profile(Loader(kept, 4, True)), "a cold disk", 'cache="host"')


def test_the_network(web, monkeypatch):
    monkeypatch.setenv("EMNIST_IO_DISK_CACHE_MB", "0")
    options, url = large_file(), f"{web.root}/a.npy"
    data = open_dataset(url, **options)
    copy = convert(data, "copy.h5")
    monkeypatch.setattr(RemoteStore, "_read", slowly(RemoteStore._read, 10 * STEP))
    scattered = profile(Loader(data, 4, True, window_mb=0.05))
    assert_mended(scattered, profile(Loader(data, 4, "blocks")), "a small read for each", '"blocks"')
    before = profile(Loader(data, 4, "blocks", window_mb=0.05))
    assert_mended(before, profile(Loader(open_dataset(copy), 4, "blocks")), "over the network", "emnist-io convert")


def test_needless_pinning(monkeypatch, no_threads):
    monkeypatch.setattr(cuda, "can_pin", lambda: True)
    monkeypatch.setattr(cuda, "pinned_copy", slowly(torch.clone, STEP))
    before, after = (profile(Loader(numbered(), 4, pin_memory=pin)) for pin in (True, False))
    assert_mended(before, after, "pinning", "leaving out pin_memory")


def every_finding():
    flags = [name for name, value in vars(Traits()).items() if value is False]
    for stage, source, on_gpu in itertools.product(
        ("read", "decode", "transform", "copy"), ("disk", "network", ""), (0, 1)
    ):
        traffic = {"disk": 0, "network": 0, source: 100}
        seen = diagnosis.Observed({stage: 0.5}, 0, 1, traffic, bool(on_gpu), False, False, True)
        for values, steps in itertools.product(itertools.product((False, True), repeat=len(flags)), ((), ("f",))):
            traits = replace(Traits(stored_bytes=1, python_steps=steps), **dict(zip(flags, values, strict=True)))
            yield seen, traits, {name for bound in (True, False) for name in diagnosis.diagnose(seen, traits, bound)[1]}


def test_no_remedy_needs_what_is_lacking_or_asks_for_what_is_there():
    for seen, traits, names in every_finding():
        impossible = {
            "device": not seen.on_gpu or traits.delivers_to_gpu,
            "device cache": not (seen.on_gpu and traits.fits_memory),
            "precision": not seen.on_gpu,
            "cache": not traits.fits_memory,
            "workers": not traits.has_idle_cores,
            "processes": traits.in_processes,
            "blocks": not traits.is_scattered,
        }
        assert names <= diagnosis.REMEDIES.keys() and not any(map(impossible.get, names))


def test_the_training_program_advises_only_flags_that_it_has():
    for name, words in remedies(Settings()).items():
        assert name in diagnosis.REMEDIES
        if words.startswith("--"):
            flag, value = words.partition(",")[0].split()
            assert getattr(parse([flag, value]), flag[2:]) == value
        elif (flag := words.split()[-1]).startswith("--") and "convert" not in words:
            assert parse([flag, "7"]) != Settings()
    assert not remedies(Settings(format="hdf5"))["hdf5"]
