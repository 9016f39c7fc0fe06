"""Reading from a disk whose pages are not in memory."""

import itertools
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import made
from emnist_io import DataError, DataWarning, Loader, convert, open_dataset
from emnist_io.base import resources
from emnist_io.cli import main as emnist_io
from emnist_io.storage import mapped, positional, prefetch_buffer
from emnist_io.storage.lookup import file_at

IMAGES, LABELS = made.glyphs(3000)
WAYS = {
    "hdf5": {"dest": "a.h5"},
    "lz4": {"dest": "a.h5", "compression": "lz4"},
    "tar": {"dest": "a", "format": "tar"},
    "png": {"dest": "a", "format": "tar", "encoding": "png"},
}


@pytest.fixture
def cold(monkeypatch):
    """No page ever seems to be cached. Gives the sizes of the reads from the disk."""
    sizes, read = [], positional._read_ranges
    monkeypatch.setattr(positional.PositionalStore, "_is_cached", lambda *arguments: False)
    monkeypatch.setattr(positional, "_read_ranges", lambda *x: sizes.extend(x[2].tolist()) or read(*x))
    monkeypatch.setattr(positional, "_SOON", 0)
    return sizes


def written(way):
    return convert(open_dataset(IMAGES, labels=LABELS), **WAYS[way])


def opened(path):
    return open_dataset(path, fields=("image", "label", "__index__"), dtype=torch.uint8, cache="none")


def is_right(batches):
    images, labels, indices = (torch.cat(each).numpy() for each in zip(*batches, strict=True))
    return np.array_equal(images[:, 0], IMAGES[indices]) and np.array_equal(labels, LABELS[indices])


def test_the_page_cache_is_asked_whether_it_has_the_rows():
    np.save("a.npy", IMAGES)
    with open("a.npy", "rb") as file:
        os.fsync(file.fileno())
        try:
            os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
        except (OSError, AttributeError):
            pytest.skip("this file system does not say what is cached")
        stores = [positional.PositionalStore([file_at("a.npy")]) for _ in range(2)]
        places = np.zeros(8, np.int32), np.arange(1, 9) * 200_000
        assert not stores[0].is_slow(*places)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert stores[1].is_slow(*places)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert not any(stores[1]._is_cached(0, at) for at in range(1_700_000, IMAGES.nbytes, 8192))


def test_page_faults_that_read_the_disk_end_the_use_of_the_mapping(monkeypatch):
    np.save("a.npy", IMAGES)
    store, blocks = mapped.MappedStore([file_at("a.npy")]), itertools.count(step=10_000)
    store.read(0, 0, 100_000)
    assert not store.is_slow(np.zeros(1, np.int32), np.array([5000]))
    monkeypatch.setattr(mapped, "disk_reads", lambda: next(blocks))
    monkeypatch.setattr(positional, "_SOON", 60)
    store.read(0, 0, 100_000)
    assert store.is_slow(np.zeros(1, np.int32), np.array([5000]))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("workers", [0, 3])
def test_blocks_read_each_byte_about_once_in_large_pieces(cold, way, workers):
    data = opened(path := written(way))
    cold.clear()
    batches = list(Loader(data, 16, "blocks", num_workers=workers, window_mb=4 if way == "lz4" else 1))
    stored = sum(x.stat().st_size for x in (path.iterdir() if path.is_dir() else [path]))
    assert is_right(batches) and sorted(torch.cat([batch[2] for batch in batches]).tolist()) == list(range(3000))
    assert 0.5 * stored < sum(cold) < 1.05 * stored and np.mean(cold) > 20_000


@pytest.mark.filterwarnings("ignore::emnist_io.DataWarning")
@pytest.mark.parametrize("way", ["hdf5", "tar", "png"])
def test_checksums_add_nothing_to_scattered_reads(cold, way):
    data = Subset(opened(written(way)), range(0, 3000, 50))
    cold.clear()
    assert is_right(list(Loader(data, 16, True))) and 0 < sum(cold) <= 60 * 784


@pytest.mark.filterwarnings("ignore::emnist_io.DataWarning")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True},
        {"sampler": range(2999, 0, -3)},
        {"collate_fn": lambda x: torch.utils.data.default_collate(x)},
    ],
)
def test_any_order_gives_the_right_samples_in_bounded_memory(cold, monkeypatch, way, options):
    alive, hold = [], prefetch_buffer.PrefetchingStore.hold

    def counting(store, *arguments):
        alive.append(sum(bool(each()) for each in store._held))
        return hold(store, *arguments)

    data = ConcatDataset([opened(written(way))] * 2)
    monkeypatch.setattr(prefetch_buffer.PrefetchingStore, "hold", counting)
    monkeypatch.setattr("emnist_io.loading.execution.runners.TASK_BYTES", 20_000)
    assert is_right(list(Loader(data, 16, window_mb=0.2, **options)))
    assert len(alive) > 4 and max(alive) <= 2


@pytest.mark.parametrize("way", ["hdf5", "tar"])
@pytest.mark.parametrize("has_row_sums", [True, False])
def test_damage_is_found_and_the_batches_before_it_are_delivered(cold, monkeypatch, way, has_row_sums):
    path = written(way)
    if not has_row_sums:
        monkeypatch.setattr("emnist_io.formats.hdf5.arrays.of_rows", lambda dataset: None)
        monkeypatch.setattr("emnist_io.formats.tar.catalog.RowSums", lambda *arguments: None)
    file = path / "shard-000000.tar" if way == "tar" else path
    file.write_bytes(file.read_bytes().replace(IMAGES[2900].tobytes(), IMAGES[0].tobytes()))
    monkeypatch.setattr("emnist_io.loading.execution.runners.TASK_BYTES", 20_000)
    seen = []
    with pytest.raises(DataError, match="checksum"):
        seen.extend(Loader(opened(path), 10))
    assert is_right(seen) and (280 if has_row_sums else 200) <= len(seen) <= 290


def test_damage_to_the_rows_checksums_is_found_at_open():
    with h5py.File(written("hdf5"), "r+") as file:
        file["images"].attrs["row_crc32"] = file["images"].attrs["row_crc32"][::-1]
    with pytest.raises(DataError, match="does not fit its checksums"):
        opened("a.h5")


def test_verify_also_checks_what_lies_between_the_rows(cold):
    shard = written("tar") / "shard-000000.tar"
    shard.write_bytes(shard.read_bytes().replace(b"000002000.npy", b"000002000.npx"))
    assert emnist_io(["verify", "a"]) == 1


def test_a_global_shuffle_that_stays_slow_says_so_once(cold, monkeypatch):
    monkeypatch.setattr(resources, "memory", lambda: 1 << 20)
    loader = Loader(opened(written("hdf5")), 16, True)
    with pytest.warns(DataWarning, match='a.h5: the data is not in memory.*shuffle="blocks"') as caught:
        list(loader), list(loader)
    assert len(caught) == 1


def test_a_file_that_changes_while_it_is_fetched_ahead_raises(cold):
    batches = iter(Loader(opened(written("hdf5")), 16, "blocks", window_mb=0.5, num_workers=0))
    next(batches)
    Path("a.h5").write_bytes(bytes(99))
    with pytest.raises(DataError, match="was truncated"):
        list(itertools.islice(batches, 999))


@pytest.mark.parametrize("way", ["hdf5", "tar"])
@pytest.mark.parametrize("processes", [False, True])
def test_data_larger_than_memory_goes_past_the_page_cache_unless_processes_need_it(cold, monkeypatch, way, processes):
    rows = np.random.default_rng(0).integers(0, 256, (301, 3, 100, 101), np.uint8)
    path, sent, set_flags = convert(open_dataset(rows, labels="none"), **WAYS[way]), [], positional.fcntl.fcntl
    monkeypatch.setattr(positional.fcntl, "fcntl", lambda *x: sent.append(x[2]) or set_flags(*x))
    data = open_dataset(path, fields=("image", "__index__"), dtype=torch.uint8, transform=lambda x: x)
    monkeypatch.setattr(resources, "memory", lambda: 1 << 20)
    monkeypatch.setattr(prefetch_buffer, "_LONG", 1)
    images, indices = map(torch.cat, zip(*Loader(data, 8, "blocks", num_workers=2, processes=processes), strict=True))
    assert np.array_equal(images, rows[indices]) and sorted(indices.tolist()) == list(range(301))
    assert (os.O_DIRECT in sent) != processes


def test_a_look_at_one_row_does_not_stand_for_a_batch(cold, monkeypatch):
    np.save("a.npy", IMAGES)
    monkeypatch.setattr(positional, "_SOON", 60)
    store = positional.PositionalStore([file_at("a.npy")])
    assert not store.is_slow(np.zeros(1, np.int32), np.array([128]))  # The first page was read at open.
    assert store.is_slow(np.zeros(8, np.int32), np.arange(1, 9) * 200_000)
