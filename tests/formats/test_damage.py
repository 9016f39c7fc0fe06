"""What we wrote never reads back wrong, and a failed write loses nothing."""

import os
import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import made
from emnist_io import DataError, Loader, convert, open_dataset
from emnist_io.formats.tar import writer

IMAGES, LABELS = made.glyphs(400)
KINDS = {
    "a.h5": {},
    "lz4.h5": {"compression": "lz4"},
    "npy": {"format": "tar"},
    "png": {"format": "tar", "encoding": "png"},
}


@pytest.fixture
def source(monkeypatch):
    monkeypatch.setattr(writer, "SHARD_SAMPLES", 150)
    monkeypatch.setattr(writer, "_CHECKSUM_BYTES", 10_000)
    return made.kaggle_csv("emnist-balanced-train.csv", IMAGES, LABELS)


def data_bytes(path):
    if path.is_dir():
        return [(file, 0, file.stat().st_size) for file in sorted(path.iterdir())]
    with h5py.File(path) as file:
        chunks = [array.id.get_chunk_info(n) for array in file.values() for n in range(array.id.get_num_chunks())]
    return [(path, chunk.byte_offset, chunk.size) for chunk in chunks]


@pytest.mark.parametrize("name", KINDS)
def test_100_flipped_data_bytes_are_all_reported(source, name):
    path, draw = convert(source, name, **KINDS[name]), random.Random(0)
    regions = data_bytes(path)
    for _ in range(100):
        file, start, size = draw.choice(regions)
        at, bits = (
            start + draw.choice([draw.randrange(size), size - 1 - draw.randrange(min(size, 2000))]),
            draw.randrange(1, 256),
        )
        made.flip(file, at, bits)
        with pytest.raises(DataError, match=name):
            made.read_all(path)
        made.flip(file, at, bits)
    made.assert_reads(path, IMAGES, LABELS)


def test_a_flip_in_hdf5s_own_metadata_is_reported_or_harmless(source):
    path = convert(source, "emnist-balanced-ours.h5")
    is_metadata = np.ones(path.stat().st_size, bool)
    for _, start, size in data_bytes(path):
        is_metadata[start : start + size] = False
    used = np.flatnonzero(is_metadata & (np.fromfile(path, np.uint8) != 0))
    for at in used[::3].tolist():
        made.flip(path, at, 1)
        try:
            made.assert_reads(path, IMAGES, LABELS)
        except DataError as error:
            assert path.name in str(error)
        made.flip(path, at, 1)


@pytest.mark.parametrize("name", KINDS)
def test_100_cuts_are_all_reported(source, name):
    path, draw = convert(source, name, **KINDS[name]), random.Random(0)
    for _ in range(100):
        file = draw.choice(sorted(path.iterdir())) if path.is_dir() else path
        whole = file.read_bytes()
        size = draw.randrange(len(whole) - 1)
        file.write_bytes(whole[: draw.choice([size, size // 512 * 512])])
        with pytest.raises(DataError, match=name):
            made.read_all(path)
        file.write_bytes(whole)


@pytest.mark.parametrize("shard", [0, 2])
def test_a_missing_shard_is_named(source, shard):
    (convert(source, "out", format="tar") / f"shard-00000{shard}.tar").unlink()
    with pytest.raises(DataError, match=f"shard-00000{shard}.tar.*missing"):
        open_dataset("out")


@pytest.mark.parametrize("name", [*KINDS, "a.csv"])
@pytest.mark.parametrize("change", ["cut", "replaced", "removed"])
def test_a_file_that_changes_under_a_loader_is_an_error(source, name, change, monkeypatch):
    monkeypatch.setattr("emnist_io.loading.runners.TASK_BYTES", 1)
    path = convert(source, name, **KINDS.get(name, {}))
    file = path / "shard-000002.tar" if path.is_dir() else path
    batches = iter(Loader(open_dataset(path, cache="none"), 4, True, num_workers=2))
    next(batches)
    if change == "replaced":
        os.replace(shutil.copy(file, "copy"), file)
    else:
        os.truncate(file, 1000) if change == "cut" else os.remove(file)
    with pytest.raises(DataError, match="after it was opened"):
        list(batches)


@pytest.mark.parametrize("name", ["a.h5", "a.csv", "npy"])
def test_nothing_is_overwritten_unasked(source, name):
    options = KINDS.get(name, {})
    convert(made.h5("small.h5", x=IMAGES[:3], y=LABELS[:3]), name, **options)
    with pytest.raises(FileExistsError, match="overwrite"):
        convert(source, name, **options)
    assert len(open_dataset(name)) == 3
    made.assert_reads(convert(source, name, overwrite=True, **options), IMAGES, LABELS)
    made.assert_reads(convert(name, name, overwrite=True, **options), IMAGES, LABELS)
    assert sorted(os.listdir()) == sorted([name, "small.h5", source])


def test_a_folder_of_other_things_is_never_replaced(source):
    os.mkdir("home")
    Path("home/thesis.txt").write_text("years of work")
    with pytest.raises(FileExistsError, match="not a folder that emnist-io wrote"):
        convert(source, "home", format="tar", overwrite=True)
    assert os.listdir("home") == ["thesis.txt"]


def test_a_full_disk_or_a_kill_leaves_the_old_data(source):
    script = """if True:
        import os, resource, sys, emnist_io
        from emnist_io.cli import main
        data = emnist_io.open_dataset(sys.argv[1])
        emnist_io.convert(data, "warm.csv"), emnist_io.convert(data, "warm.h5")
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        for arguments in (["a.h5"], ["a.csv"], ["npy", "--format", "tar"]):
            assert main(["convert", sys.argv[1], *arguments, "--overwrite", "--quiet"]) == 1
        assert not [name for name in os.listdir() if name.startswith(".")]
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
        emnist_io.convert(data, "a.h5", overwrite=True)"""
    small = made.h5("small.h5", x=IMAGES[:3], y=LABELS[:3])
    paths = [convert(small, name, **KINDS.get(name, {})) for name in ("a.h5", "a.csv", "npy")]
    done = made.python("-c", script, source, check=False)
    assert done.returncode == -9 and done.stderr.count("nothing was written") == 3, done.stderr
    assert "Traceback" not in done.stderr
    for path in paths:
        made.assert_reads(path, IMAGES[:3], LABELS[:3])


@pytest.mark.parametrize(
    ("dest", "options", "error", "words"),
    [
        ("out", {}, ValueError, "format="),
        ("a.csv", {"compression": "lz4"}, ValueError, "takes no compression"),
        ("out", {"format": "tar", "encoding": "bmp"}, ValueError, "'npy', 'png', 'jpeg'"),
        ("emnist-digits-a.csv", {}, DataError, "classes of digits"),
    ],
)
def test_impossible_conversions_write_nothing(source, dest, options, error, words):
    with pytest.raises(error, match=words):
        convert(source, dest, **options)
    assert os.listdir() == [source]


@pytest.mark.parametrize("key", ["images", "labels"])
def test_a_chunk_zeroed_with_its_checksum_is_told_from_one_that_was_blank(key, monkeypatch):
    monkeypatch.setattr("emnist_io.formats.hdf5.writer._CHUNK_BYTES", 784)
    monkeypatch.setattr("emnist_io.formats.hdf5.writer._LABELS_PER_CHUNK", 1)
    images, labels = made.glyphs(11)[0], np.arange(11) % 9
    images[[0, 9]] = 0
    made.assert_reads(convert(made.h5("in.h5", x=images, y=labels), "a.h5"), images, labels)
    with h5py.File("a.h5") as file:
        chunk = file[key].id.get_chunk_info(10)
    with open("a.h5", "r+b") as file:
        os.pwrite(file.fileno(), bytes(chunk.size), chunk.byte_offset)
    with pytest.raises(DataError, match=f"{key}, chunk 10.*only zeros"):
        made.read_all("a.h5")
