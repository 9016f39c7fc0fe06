"""Direct chunk reads, against h5py with hdf5plugin."""

import os

import h5py
import hdf5plugin
import imagecodecs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import made
from emnist_io import DataError, DataWarning, FrameDataset, Loader, open_dataset
from emnist_io.loading.sampling import chunks as chunked
from emnist_io.storage import checksum, chunk_cache

pytestmark = pytest.mark.usefixtures("either_store")
FRAMES = np.random.default_rng(0).poisson(3, (23, 17, 13)).astype(np.int32)
FILTERS = {
    "none": {},
    "gzip": {"compression": "gzip"},
    "shuffle gzip": {"compression": "gzip", "shuffle": True},
    "lz4": hdf5plugin.LZ4(),
    "lz4 blocks": hdf5plugin.LZ4(nbytes=300),
    "zstd": hdf5plugin.Zstd(),
    "bitshuffle-lz4": hdf5plugin.Bitshuffle(),
    "bitshuffle-zstd": hdf5plugin.Bitshuffle(cname="zstd"),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none", nelems=64),
}


def assert_equal(frames, expected):
    assert np.array_equal(frames[:].numpy(), expected) and frames[:].numpy().dtype == expected.dtype.newbyteorder("=")
    picks = [len(expected) - 1, 0, 1, 1, len(expected) // 2]
    assert np.array_equal(frames[picks].numpy(), expected[picks]) and np.array_equal(frames[-1].numpy(), expected[-1])


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize(
    ("chunks", "dtype", "checked"),
    [((1, 17, 13), "<i4", False), ((1, 17, 13), ">u2", True), ((5, 17, 13), "<f8", True), ((4, 5, 6), ">u2", False)],
)
def test_filters_chunks_and_byte_orders_are_read_directly(name, chunks, dtype, checked):
    path = made.h5("a.h5", {**FILTERS[name], "chunks": chunks, "fletcher32": checked}, a=FRAMES.astype(dtype))
    for cache in ("auto", "none"):
        assert_equal(FrameDataset(path, cache=cache), FRAMES.astype(dtype))
    assert "h5py" not in repr(FrameDataset(path))


@pytest.mark.parametrize("options", [{"compression": "lzf"}, hdf5plugin.Blosc(), {"scaleoffset": 0}])
def test_other_filters_go_through_h5py_and_say_why(options):
    frames = FrameDataset(made.h5("a.h5", dict(options), a=FRAMES), cache="none")
    assert_equal(frames, FRAMES)
    assert "through h5py, because it uses the filter" in repr(frames)


@pytest.mark.parametrize("name", ["none", "bitshuffle-lz4"])
def test_user_block_unwritten_chunks_and_filter_masks(name):
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        array = file.create_dataset("a", FRAMES.shape, FRAMES.dtype, chunks=(2, 17, 13), fillvalue=7, **FILTERS[name])
        array[20:], array[4:9] = FRAMES[20:], FRAMES[4:9]
        array.id.write_direct_chunk((0, 0, 0), FRAMES[:2].tobytes(), filter_mask=int(name != "none"))
        file.create_dataset("never", (3, 4), "i2", fillvalue=-5)
        file["plain"] = FRAMES
    with h5py.File("a.h5") as file:
        for key in file:
            assert_equal(FrameDataset("a.h5", key), file[key][()])


def test_an_eiger_master_file_is_one_stack():
    with h5py.File("master.h5", "w") as file:
        for number, part in enumerate(np.split(FRAMES, [10, 20]), 1):
            made.h5(f"data_{number}.h5", {**FILTERS["bitshuffle-lz4"], "chunks": (1, 17, 13)}, entry__data__data=part)
            file[f"entry/data/data_{number:06d}"] = h5py.ExternalLink(f"data_{number}.h5", "/entry/data/data")
    assert_equal(FrameDataset("master.h5"), FRAMES)
    os.remove("data_2.h5")
    with pytest.raises(DataError, match="data_2.h5, which is missing"):
        FrameDataset("master.h5")


def test_a_virtual_dataset_needs_its_sources():
    layout = h5py.VirtualLayout(FRAMES.shape, FRAMES.dtype)
    layout[:] = h5py.VirtualSource(made.h5("source.h5", a=FRAMES), "a", FRAMES.shape)
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("a", layout)
    frames = FrameDataset("virtual.h5", cache="none")
    assert_equal(frames, FRAMES)
    os.remove("source.h5")
    for attempt in (lambda: FrameDataset("virtual.h5"), lambda: frames[0]):
        with pytest.raises(DataError, match="source.h5"):
            attempt()


def test_an_unknown_filter_is_refused_by_number():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("a", (4, 4), "i4", compression=31999, allow_unknown_filter=True)
    with pytest.raises(DataError, match="unknown filter 31999"):
        FrameDataset("a.h5")


def test_key_is_asked_for_when_several_fit():
    with pytest.raises(DataError, match="key=.*'a'.*'b'"):
        FrameDataset(made.h5("a.h5", a=FRAMES, b=FRAMES))


@pytest.mark.parametrize("array", [FRAMES, np.asfortranarray(FRAMES), FRAMES.astype(">c16"), FRAMES[:, 0, 0] > 2])
def test_npy_files_and_the_loader(array):
    np.save("a.npy", array)
    assert_equal(FrameDataset("a.npy"), array)
    for each in (Loader, torch.utils.data.DataLoader):
        assert np.array_equal(torch.cat(list(each(FrameDataset("a.npy"), 5))), array)


def test_a_large_batch_is_shared_among_threads(monkeypatch):
    monkeypatch.setattr("emnist_io.table.column.LARGE_READ_BYTES", 2000)
    frames = FrameDataset(made.h5("a.h5", {**FILTERS["lz4"], "chunks": (1, 17, 13)}, a=FRAMES), cache="none")
    batches = Loader(frames, 12, num_workers=3)
    assert np.array_equal(torch.cat(list(batches)), FRAMES) and batches.stats()["decoded_bytes"] == FRAMES.nbytes


@pytest.mark.parametrize("name", list(FILTERS)[1:])
@pytest.mark.parametrize(
    ("checked", "either_store"), [(False, "positional"), (True, "mapped")], indirect=["either_store"]
)
def test_a_damaged_chunk_never_crashes_and_a_checksum_always_reports_it(name, checked):
    path = made.h5("a.h5", {**FILTERS[name], "chunks": (2, 17, 13), "fletcher32": checked}, a=FRAMES[:2])
    with h5py.File(path) as file:
        chunk = file["a"].id.get_chunk_info(0)
    places, reported = [*range(20), *range(20, chunk.size, 23)], 0
    for at in places:
        made.flip(path, chunk.byte_offset + at)
        try:
            FrameDataset(path)[:]
        except DataError as error:
            reported += "chunk 0 (rows 0..1)" in str(error)
        made.flip(path, chunk.byte_offset + at)
    assert reported == len(places) if checked else reported > 0 or name == "bitshuffle"


@given(st.one_of(st.binary(min_size=1, max_size=1500), st.integers(1, 70_000).map(lambda n: b"\xff" * n)))
def test_fletcher32_matches_the_library(data):
    assert checksum.fletcher32(np.frombuffer(data, np.uint8).copy()) == imagecodecs.h5checksum_fletcher32(data)


@pytest.fixture
def compressed(monkeypatch):
    """200 chunks of 20 samples, of which only 40 can be kept at a time."""
    for module in (chunk_cache, chunked):
        monkeypatch.setattr(module, "CHUNK_CACHE_BYTES", 40 * 20 * 36)
    monkeypatch.setattr("emnist_io.loading.execution.runners.TASK_BYTES", 1)
    images = made.glyphs(4000, 6)[0]
    return made.h5("a.h5", {**FILTERS["lz4"], "chunks": (20, 6, 6)}, images=images, labels=np.arange(4000))


def test_the_default_cache_decodes_each_chunk_once(compressed):
    batches = Loader(open_dataset(compressed), 32, True, num_workers=4)
    for _ in range(2):
        list(batches)
    assert batches.stats()["decoded_bytes"] == 4000 * 36


def test_shuffling_by_blocks_decodes_about_one_byte_per_byte(compressed):
    batches = Loader(open_dataset(compressed, cache="none"), 32, "blocks", seed=1)
    first, second = (made.flat(made.labels_of(batches)) for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(4000)) and first != second
    assert len({index // 20 for index in first[:32]}) > 5
    assert batches.stats()["decoded_bytes"] <= 1.1 * 2 * 4000 * 36


def test_a_wasteful_global_shuffle_says_so_once(compressed):
    with pytest.warns(DataWarning, match='shuffle="blocks"') as caught:
        batches = Loader(open_dataset(compressed, cache="none"), 1000, True)
        list(batches), list(batches)
    assert len(caught) == 1


@pytest.mark.parametrize("name", ["lz4 blocks", "bitshuffle-lz4", "bitshuffle-zstd"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "i8"])
@pytest.mark.parametrize("through_c", [True, False])
def test_chunks_of_many_blocks_with_and_without_the_c_functions(name, dtype, through_c, monkeypatch):
    if not through_c:
        monkeypatch.setattr("emnist_io.codecs.block_decoding.is_linked", lambda: False)
    random = np.random.default_rng(0)
    array = np.stack([random.poisson(3, 40_003), random.integers(-(2**63), 2**63, 40_003)]).astype(dtype)
    assert_equal(FrameDataset(made.h5("a.h5", {**FILTERS[name], "chunks": (1, 40_003)}, a=array), cache="none"), array)
