"""One contract for every format."""

import gzip
import itertools
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, random_split

import made
from emnist_io import DataError, EmnistCSVDataset, EmnistHDF5Dataset, Loader, convert, open_dataset
from emnist_io.datasets.adapters.queries import pipeline_of
from hints import after_error, holds

IMAGES, LABELS = made.glyphs(700)
WRITTEN = {
    "data.csv": {},
    "data.csv.gz": {},
    "emnist-balanced-test.csv": {},
    "data.h5": {},
    **{f"{name}.h5": {"compression": name} for name in ("lz4", "bitshuffle-lz4", "zstd", "gzip")},
    **{f"files-{name}": {"format": "files", "encoding": name} for name in ("png", "npy", "csv")},
    **{f"tar-{name}": {"format": "tar", "encoding": name} for name in ("npy", "png")},
}
FOREIGN = ["emnist-balanced-train.csv", "emnist-balanced-train.h5", "emnist-balanced-train-images-idx3-ubyte"]
FOREIGN += ["emnist-balanced-test-images-idx3-ubyte.gz", "shard.tgz", "plain.npz", "compressed.npz", "a.parquet"]
every_format = pytest.mark.parametrize("name", [*WRITTEN, *FOREIGN])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, stored = tmp_path_factory.mktemp("formats"), IMAGES.transpose(0, 2, 1)
    source = made.kaggle_csv(folder / FOREIGN[0], IMAGES, LABELS)
    made.h5(folder / FOREIGN[1], any_key=made.table(stored, LABELS).astype(np.float64))
    for kind, array in (("images-idx3", stored), ("labels-idx1", LABELS)):
        (folder / f"emnist-balanced-train-{kind}-ubyte").write_bytes(made.idx_bytes(array))
        (folder / f"emnist-balanced-test-{kind}-ubyte.gz").write_bytes(gzip.compress(made.idx_bytes(array)))
    made.tar(folder / "shard.tgz", made.pairs(IMAGES, LABELS))
    np.savez(folder / "plain.npz", x=IMAGES, y=LABELS), np.savez_compressed(folder / "compressed.npz", IMAGES, LABELS)
    pd.DataFrame({"image": map(made.png, IMAGES), "label": LABELS}).to_parquet(folder / "a.parquet", row_group_size=99)
    for name, options in WRITTEN.items():
        convert(source, folder / name, **options)
    return folder


@every_format
@made.caches_and_stores
def test_same_samples_order_and_labels(folder, name, cache, either_store):
    data = open_dataset(folder / name, cache=cache)
    expected = torch.from_numpy(IMAGES[:, None]) / 255
    picks = [5, -1, 699, 0, 5, -700]
    assert len(data) == 700 and "700 images" in repr(data)
    assert torch.equal(data[picks][0], expected[picks]) and data[picks][1].tolist() == LABELS[picks].tolist()
    assert torch.equal(data[-2][0], expected[-2]) and data[-2][1] == LABELS[-2]
    assert torch.equal(data[10:300:7][0], expected[10:300:7])
    assert data[[]][0].shape == (0, 1, 28, 28)
    images, labels = map(torch.cat, zip(*Loader(data, 64), strict=True))
    assert torch.equal(images, expected) and labels.tolist() == LABELS.tolist() and labels.dtype == torch.int64
    for outside in (700, -701, [0, 700]):
        with pytest.raises(IndexError):
            data[outside]


@every_format
def test_changing_a_sample_does_not_change_the_dataset(folder, name, either_store):
    data = open_dataset(folder / name, dtype=torch.uint8)
    data[:][0].zero_(), data[:][1].zero_(), data[3][0].zero_()
    assert np.array_equal(data[:][0][:, 0], IMAGES) and np.array_equal(data[:][1], LABELS)


@every_format
def test_pickles_without_its_samples(folder, name, either_store):
    data = open_dataset(folder / name, dtype=torch.uint8)
    data[:]
    pickled = pickle.dumps(data)
    assert len(pickled) < IMAGES.nbytes // 4
    assert np.array_equal(pickle.loads(pickled)[:][0][:, 0], IMAGES)


@every_format
def test_streams_with_no_cache_budget(folder, name, monkeypatch):
    monkeypatch.setenv("EMNIST_IO_CACHE_MB", "0")
    assert "in memory" not in repr(open_dataset(folder / name)).replace("inflated in memory", "")
    made.assert_reads(folder / name, IMAGES, LABELS)


@pytest.mark.parametrize(
    ("method", "either_store"),
    [("fork", "mapped"), ("fork", "positional"), ("spawn", "mapped"), ("forkserver", "positional")],
    indirect=["either_store"],
)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_works_in_worker_processes_after_being_read(folder, method, either_store):
    parts = [open_dataset(folder / name, dtype=torch.uint8) for name in (*WRITTEN, *FOREIGN)]
    for part in parts:
        part[:9]
    chosen = ConcatDataset([Subset(part, [1, 650]) for part in parts])
    images = torch.cat([batch for batch, _ in DataLoader(chosen, 4, num_workers=1, multiprocessing_context=method)])
    assert np.array_equal(images[:, 0], np.tile(IMAGES[[1, 650]], (len(parts), 1, 1)))


@pytest.mark.parametrize(
    ("source", "dest"), list(itertools.product(["data.csv", "data.h5", "files-png", "tar-npy", FOREIGN[2]], WRITTEN))
)
def test_every_pair_converts_without_loss(folder, source, dest, tmp_path):
    some = Subset(open_dataset(folder / source), range(40))
    made.assert_reads(convert(some, tmp_path / dest, **WRITTEN[dest]), IMAGES[:40], LABELS[:40])


@pytest.mark.parametrize("dest", ["data.csv", "data.h5", "files-npy", "files-csv", "tar-npy"])
@pytest.mark.parametrize("labelled", [True, False])
def test_color_floats_and_odd_shapes_convert_without_loss(dest, labelled, tmp_path):
    images = np.random.default_rng(0).normal(size=(5, 3, 7, 3)).astype(np.float32)
    labels, options = np.array([300, -1, 0, 2, 2]), {} if labelled else {"labels": "none"}
    source = open_dataset(made.h5("in.h5", x=images, **{"y": labels} if labelled else {}), **options)
    out = convert(source, tmp_path / dest, **WRITTEN[dest])
    made.assert_reads(out, images, labels if labelled else [-1] * 5, dtype=torch.float32, **options)


@pytest.mark.parametrize("dest", ["data.h5", "files-png", "files-csv", "tar-npy"])
def test_letters_are_turned_and_shifted_once_whatever_the_name(dest, tmp_path):
    source = made.kaggle_csv(tmp_path / "emnist-letters-train.csv", IMAGES[:30], LABELS[:30] % 26 + 1)
    renamed = convert(source, tmp_path / dest, **WRITTEN[dest]).rename(tmp_path / "emnist-letters-renamed")
    made.assert_reads(renamed, IMAGES[:30], LABELS[:30] % 26)
    assert open_dataset(renamed).classes == BALANCED_LETTERS
    assert convert(renamed, tmp_path / "emnist-letters-test.csv").read_bytes() == source.read_bytes()


BALANCED_LETTERS = made.BALANCED[10:36]


def test_stock_dataloader_reads_each_batch_once(folder, monkeypatch):
    data = EmnistHDF5Dataset(folder / "data.h5", dtype=torch.uint8)
    reads, read = [], pipeline_of(data).table.columns["image"].read
    monkeypatch.setattr(
        pipeline_of(data).table.columns["image"],
        "read",
        lambda indices, out: (reads.append(len(indices)), read(indices, out)),
    )
    monkeypatch.setattr(torch, "stack", None)
    part, _ = random_split(data, [250, 450])
    batches = list(DataLoader(part, 100))
    assert reads == [100, 100, 50]
    assert np.array_equal(torch.cat([images for images, _ in batches])[:, 0], IMAGES[part.indices])


def test_custom_collate_fn_sees_a_list_it_may_change(folder):
    def by_label(samples):
        samples.sort(key=lambda sample: sample[1])
        return torch.utils.data.default_collate(samples)

    for loader in (DataLoader, Loader):
        _, labels = next(iter(loader(open_dataset(folder / "data.h5"), 8, collate_fn=by_label)))
        assert labels.tolist() == sorted(LABELS[:8])


@pytest.mark.parametrize("loader", [DataLoader, Loader])
def test_transforms_and_subclasses_are_honoured(folder, loader):
    class Shifted(EmnistHDF5Dataset):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image, label + 100

    _, labels = next(iter(loader(Subset(Shifted(folder / "data.h5"), range(9)), 5)))
    assert labels.tolist() == (LABELS[:5] + 100).tolist()
    data = open_dataset(
        folder / "data.h5", dtype=torch.uint8, transform=lambda x: np.array(x).T, target_transform=lambda y: -y
    )
    for images, labels in (next(iter(loader(data, 5))), data[:5]):
        assert np.array_equal(images, IMAGES[:5].transpose(0, 2, 1)) and labels.tolist() == (-LABELS[:5]).tolist()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_float_dtypes_are_scaled(folder, dtype):
    images, _ = next(iter(Loader(open_dataset(folder / "data.h5", dtype=dtype), 8)))
    wide = torch.from_numpy(IMAGES[:8, None]).to(torch.promote_types(dtype, torch.float32))
    assert torch.equal(images, (wide / 255).to(dtype))


def test_lists_and_globs_are_one_dataset(tmp_path):
    for number in range(3):
        made.h5(
            f"part{number}.h5", x=IMAGES[number::3].astype([np.uint8, np.int32, float][number]), y=LABELS[number::3]
        )
    order = np.concatenate([np.arange(700)[number::3] for number in range(3)])
    for path in ("part*.h5", "part{0..2}.h5", [tmp_path / f"part{number}.h5" for number in range(3)]):
        made.assert_reads(path, IMAGES[order], LABELS[order], pixels=True)
    assert np.array_equal(
        open_dataset("part*.h5", dtype=torch.uint8)[[699, 0, 300, 1]][0][:, 0], IMAGES[order[[699, 0, 300, 1]]]
    )
    made.h5("part3.h5", x=IMAGES[:, :5], y=LABELS)
    with pytest.raises(DataError, match="part3.h5.*shape"):
        open_dataset("part*.h5")


def test_our_hdf5_is_plain_hdf5(folder):
    with h5py.File(folder / "data.h5") as file:
        assert np.array_equal(file["images"], IMAGES) and np.array_equal(file["labels"], LABELS)
        assert file["images"].dtype == np.uint8 and file["images"].fletcher32
        assert list(file["classes"].asstr()) == made.BALANCED and file.attrs["format_version"] == 2


def test_transpose_overrides_the_name(folder):
    made.assert_reads(folder / FOREIGN[0], IMAGES.transpose(0, 2, 1), LABELS, transpose=False)
    ways = after_error(folder / "data.csv", "upright", split="balanced")
    assert [holds(data, IMAGES, LABELS) for data in ways.values()] == [True, False]
    unknown = convert(folder / "data.csv", "unknown.h5")
    with pytest.raises(DataError, match="transpose="):
        open_dataset(unknown, split="balanced")


def test_missing_empty_and_mistaken_files_are_named(folder, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.csv"):
        open_dataset("absent.csv")
    (tmp_path / "empty.h5").touch()
    with pytest.raises(DataError, match="empty.h5.*empty"):
        EmnistHDF5Dataset("empty.h5")
    with pytest.raises(DataError, match="is hdf5, not csv"):
        EmnistCSVDataset(folder / "data.h5")
    with pytest.raises(DataError, match="is csv, not hdf5"):
        EmnistHDF5Dataset(folder / "data.csv")
