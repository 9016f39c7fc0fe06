"""What we wrote never reads back wrong, and a failed write loses nothing."""

import os
import random
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import Subset

import made
from emnist_io import DataError, FrameDataset, Loader, apply, convert, open_dataset, per_frame
from emnist_io.cli import main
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
    monkeypatch.setattr("emnist_io.loading.execution.runners.TASK_BYTES", 1)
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
        ("emnist-digits-test.csv", {}, DataError, "classes of digits"),
    ],
)
def test_impossible_conversions_write_nothing(source, dest, options, error, words):
    with pytest.raises(error, match=words):
        convert(source, dest, **options)
    assert os.listdir() == [source]


def white_pages():
    """What Fletcher-32 is blind to: long runs of 0xFF and of 0x00, in every array."""
    images = np.full((40, 64, 64), 255, np.uint8)
    images[::3, :32], images[:, 5, :40] = 0, np.arange(40)[:, None]
    return images, np.arange(40) // 30


def spoiled(data, start, size, draw):
    """Each way in which a copy or a disk spoils the range, that changes something."""
    length = draw.choice([2, 4, 512, 4096, size])
    length = min(length, size // 2 * 2 if length == size else size // 4 * 2) or 1
    one, other = (start + draw.randrange(size // length) * length for _ in range(2))
    blocks = data[one : one + length], data[other : other + length]
    for changes in (
        {one: bytes(length)},
        {one: b"\xff" * length},
        {one: blocks[1]},
        {one: blocks[1], other: blocks[0]},
    ):
        changed = bytearray(data)
        for at, block in changes.items():
            changed[at : at + length] = block
        if changed != data:
            yield changed


@pytest.mark.parametrize("name", ["a.h5", "lz4.h5", "npy"])
def test_runs_of_zeros_and_ones_and_moved_blocks_are_all_reported(name, monkeypatch):
    monkeypatch.setattr("emnist_io.formats.hdf5.writer._CHUNK_BYTES", 1 << 15)
    (images, labels), draw, tried = white_pages(), random.Random(0), 0
    path = convert(made.h5("in.h5", x=images, y=labels, classes=[b"\xc3\xbf" * 9, b"b"]), name, **KINDS[name])
    regions = [region for region in data_bytes(path) if region[0].name != "manifest.json"]
    for file, start, size in regions * (40 // len(regions)):
        whole = file.read_bytes()
        for changed in spoiled(whole, start, size, draw):
            file.write_bytes(changed)
            with pytest.raises(DataError, match=name):
                made.read_all(path)
            tried += 1
        file.write_bytes(whole)
    assert tried > 60


def test_whole_chunks_that_changed_places_are_reported_also_in_the_results_of_apply(capsys):
    frames = FrameDataset(made.h5("in.h5", a=np.arange(3 << 18, dtype=np.uint8).reshape(3, -1) // [[1], [2], [3]] % 2))
    functions = {"rows": per_frame(lambda x: x.byte()), "total": per_frame(lambda x: x.sum(), reduce="sum")}
    apply(frames, functions, out="out.h5")
    with h5py.File("out.h5") as file:
        one, other, total = *map(file["rows"].id.get_chunk_info, (0, 1)), file["total"].id.get_offset()
    data = bytearray(sound := Path("out.h5").read_bytes())
    places = [slice(chunk.byte_offset, chunk.byte_offset + chunk.size) for chunk in (one, other)]
    data[places[0]], data[places[1]] = data[places[1]], data[places[0]]
    Path("out.h5").write_bytes(data)
    with pytest.raises(DataError, match="rows, chunk 0"):
        FrameDataset("out.h5", "rows")[0]
    Path("out.h5").write_bytes(sound)
    assert main(["verify", "out.h5"]) == 0 and "version 1" not in capsys.readouterr().out
    made.flip("out.h5", total)
    assert main(["verify", "out.h5"]) == 1 and "/total" in capsys.readouterr().out


@pytest.mark.parametrize(
    "edit",
    [
        lambda file: file.attrs.modify("split", np.bytes_("bymerge")),
        lambda file: file.attrs.modify("format_version", 1),
        lambda file: file.attrs.modify("format", np.bytes_("emnist-ix")),
        lambda file: file.attrs.__delitem__("split"),
        lambda file: file.__delitem__("classes"),
        lambda file: file["classes"].__setitem__(0, b"Q"),
        lambda file: file["labels"].__setitem__(0, 46),
    ],
)
def test_a_changed_attribute_name_or_label_is_reported_and_the_remedy_works(source, edit):
    with h5py.File(convert(source, "a.h5"), "r+") as file:
        file.attrs["kind"], file["images"].attrs["unit"], file["weights"] = "mine", "level", np.ones(400)
    assert open_dataset("a.h5", fields=("label", "weights"))[3] == (LABELS[3], 1)
    with h5py.File("a.h5", "r+") as file:
        edit(file)
    with pytest.raises(DataError, match="a.h5.*delete its attribute 'crc32'"):
        made.read_all("a.h5")
    with h5py.File("a.h5", "r+") as file:
        del file.attrs["crc32"]
    assert np.array_equal(made.read_all("a.h5")[0][:, 0], IMAGES)


@pytest.mark.parametrize("kind", ["tar", "files"])
@pytest.mark.parametrize("spoil", [lambda size: bytes(size), lambda size: b"\xff" * size, lambda size: b"junk", None])
def test_our_folder_never_passes_for_a_foreign_one_without_its_manifest(source, kind, spoil):
    folder = convert(Subset(open_dataset(source), range(30)), "emnist-balanced-ours", format=kind)
    manifest = folder / "manifest.json"
    manifest.write_bytes(spoil(manifest.stat().st_size)) if spoil else manifest.unlink()
    (folder / "notes.log").write_text("a stray file")
    for path in (folder, f"{folder}/*.tar" if kind == "tar" else f"{folder}/*/*.png"):
        with pytest.raises(DataError, match="manifest.json: the manifest is " + ("corrupt" if spoil else "missing")):
            open_dataset(path)
    with pytest.raises(FileExistsError):  # A likeness is no licence to replace it.
        convert(source, folder, format=kind, overwrite=True)
    manifest.write_text("{}")
    assert len(open_dataset(folder, classes=range(47))) == 30


def overwrite_keeping_the_time(source, path):
    """What ``cp -p`` does with a file of the same size and age."""
    before = os.stat(path)
    time.sleep(0.02)  # File times tick only every few milliseconds.
    shutil.copyfile(source, path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(("kind", "changed"), [("small", 77), ("large", slice(None)), ("a.h5", 777), ("npy", 777)])
def test_a_file_that_is_copied_over_is_an_error_but_chmod_and_links_are_harmless(kind, changed, monkeypatch):
    def written(folder, images):
        os.mkdir(folder)
        plain = made.h5(f"{folder}/plain.h5", x=images, y=np.zeros(len(images), int))
        path = convert(plain, f"{folder}/{kind}", **KINDS[kind]) if kind in KINDS else Path(plain)
        return path, path / "shard-000000.tar" if path.is_dir() else path

    if kind in KINDS:  # Our own checksums must do without the look at a few pages.
        monkeypatch.setattr("emnist_io.storage.files._spot_check", lambda *arguments: 0)
    images = made.glyphs(100 if kind == "small" else 2000)[0]
    other = images.copy()
    other[changed, 9, 9] ^= 1
    (path, file), (_, newer) = written("old", images), written("new", other)
    data = open_dataset(path, cache="none", dtype=torch.uint8)
    for harmless in (
        lambda: None,
        lambda: os.chmod(file, 0o600),
        lambda: os.link(file, "link"),
        lambda: os.chmod(file, 0o600),
    ):
        harmless()
        assert np.array_equal(data[:][0][:, 0], images)
    overwrite_keeping_the_time(newer, file)
    for _ in range(2):
        with pytest.raises(DataError, match="after it was opened|checksum"):
            data[:]
