"""Every format opens from nginx and from an S3 server as it does from a disk."""

import gzip
import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pytest
import torch

import made
from emnist_io import DataError, FrameDataset, Loader, apply, convert, open_dataset, per_stack
from emnist_io.cli import main as emnist_io
from serving import replace_with
from train.__main__ import main as train

IMAGES, LABELS = made.glyphs(40, 20, 3)


def source():
    return open_dataset(IMAGES, labels=LABELS)


def parquet():
    import pyarrow as pa
    from pyarrow import parquet

    table = pa.table({"image": [made.png(image) for image in IMAGES], "label": LABELS})
    parquet.write_table(table, "a.parquet", row_group_size=8)
    return "a.parquet"


def gzipped(path):
    Path(f"{path}.gz").write_bytes(gzip.compress(Path(path).read_bytes()))
    return f"{path}.gz"


def halves(make):
    return [make(f"part-{n}", IMAGES[20 * n :][:20], LABELS[20 * n :][:20]) for n in range(2)]


def foreign_shards():
    Path("theirs").mkdir()
    halves(lambda name, images, labels: made.tar(f"theirs/{name}.tar", made.pairs(images, labels)))
    return "theirs"


def in_a_heap():
    with h5py.File("a.h5", "w") as file:
        pictures = file.create_dataset("images", (40,), h5py.vlen_dtype(np.uint8))
        for row, image in enumerate(IMAGES):
            pictures[row] = np.frombuffer(made.png(image), np.uint8)
        file["labels"] = LABELS
    return "a.h5"


CLASSES = {
    f"{['café', 'a b', '50%20#?'][y]}/{n}.png": made.png(x) for n, (x, y) in enumerate(zip(IMAGES, LABELS, strict=True))
}
MAKERS = {
    "our hdf5": lambda: convert(source(), "ä.h5"),
    "lz4": lambda: convert(source(), "a.h5", compression="lz4"),
    "through h5py": lambda: made.h5("a.h5", {"scaleoffset": 0}, images=IMAGES, labels=LABELS),
    "heap": in_a_heap,
    "our shards": lambda: convert(source(), "shards", format="tar"),
    "our png shards": lambda: convert(source(), "shards", format="tar", encoding="png"),
    "foreign shards": foreign_shards,
    "tar.gz": lambda: gzipped(made.tar("a.tar", made.pairs(IMAGES, LABELS))),
    "parquet": parquet,
    "npz": lambda: np.savez("a.npz", images=IMAGES, labels=LABELS) or "a.npz",
    "csv": lambda: convert(source(), "a.csv"),
    "csv.gz": lambda: convert(source(), "a.csv.gz"),
    "our files": lambda: convert(source(), "files", format="files"),
    "class folders": lambda: made.folder(CLASSES),
}


@pytest.mark.parametrize("name", MAKERS)
def test_each_format(server, name):
    path = MAKERS[name]()
    server.publish()
    local, remote = open_dataset(path), open_dataset(f"{server.root}/{path}", storage_options=server.options)
    for shuffle in (True, "blocks"):
        made.assert_same(list(Loader(remote, 7, shuffle, seed=1)), list(Loader(local, 7, shuffle, seed=1)))
    assert (remote.classes, remote.fields) == (local.classes, local.fields)
    made.assert_same(pickle.loads(pickle.dumps(remote))[5], local[5])
    keys = open_dataset(f"{server.root}/{path}", fields="__key__", storage_options=server.options)
    assert keys[:] == open_dataset(path, fields="__key__")[:]


@pytest.mark.parametrize("pattern", ["d/part-{0..1}.h5", "d/*.h5", "*/part-[01].h5", "**/*.h5", "d", "d/", None])
def test_lists_braces_and_globs(server, pattern):
    Path("d").mkdir()
    paths = halves(lambda name, images, labels: made.h5(f"d/{name}.h5", images=images, labels=labels))
    server.publish()
    urls = f"{server.root}/{pattern}" if pattern else [f"{server.root}/{paths[0]}", paths[1]]
    made.assert_same(open_dataset(urls, storage_options=server.options)[:], source()[:])


def test_frames_and_labels_from_another_url(server):
    np.save("x.npy", IMAGES), np.save("y.npy", LABELS), server.publish()
    data = open_dataset(f"{server.root}/x.npy", labels=f"{server.root}/y.npy", storage_options=server.options)
    made.assert_same(data[:], source()[:])
    frames = FrameDataset(f"{server.root}/x.npy", storage_options=server.options)
    assert np.array_equal(apply(frames, {"same": per_stack(torch.clone)})["same"], IMAGES)


def test_any_other_driver_of_fsspec_is_read(own_cache):
    memory = fsspec.filesystem("memory")
    memory.put(str(convert(source(), "shards", format="tar")), "memory://bucket/shards", recursive=True)
    data = open_dataset("memory://bucket/shards")
    made.assert_same(list(Loader(data, 40)), list(Loader(source(), 40)))
    shutil.rmtree(own_cache)
    memory.pipe("memory://bucket/a.npy", made.npy(np.zeros((99, 99, 99), np.uint8)))
    frames = FrameDataset("memory://bucket/a.npy")
    memory.pipe("memory://bucket/a.npy", made.npy(np.ones((99, 99, 98), np.uint8)))
    shutil.rmtree(own_cache)
    with pytest.raises(DataError, match="a.npy: the object was changed"):
        frames[50]
    memory.rm("memory://bucket", recursive=True)


def test_a_missing_driver_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "gs", raising=False)  # if an earlier test used it
    with pytest.raises(ImportError, match=r"pip install '\.\[gcs\]'"):
        open_dataset("gs://bucket/a.h5", storage_options={"token": "anon", "endpoint_url": "http://127.0.0.1:1"})


def test_our_shards_open_from_a_store_that_lists_nothing_by_their_manifest_and_index(web, monkeypatch):
    monkeypatch.setattr("emnist_io.formats.tar.writer.SHARD_SAMPLES", 10)
    convert(source(), "shards", format="tar")
    web.fault = lambda request: None if "." in request.path.rpartition("/")[2] else 403
    data = open_dataset(f"{web.root}/shards")
    fetched = {line.rpartition("/")[2] for line in web.requests if line.startswith("GET") and "." in line[-6:]}
    assert fetched == {"manifest.json", "index.npz", "shard-000000.tar"}
    made.assert_same(data[:], source()[:])
    with pytest.raises(PermissionError, match="does not list this folder.*shard-{000..099}"):
        open_dataset(f"{web.root}/shards/*.tar")


def test_foreign_shards_are_fetched_once(web):
    data = open_dataset(f"{web.root}/{foreign_shards()}/part-{{0,1}}.tar")
    assert sum(web.sizes) == sum(path.stat().st_size for path in Path("theirs").iterdir())
    web.sizes.clear()
    made.assert_same(list(Loader(data, 40)), list(Loader(open_dataset(f"{web.root}/theirs"), 40)))
    assert not web.sizes


def test_a_published_index_spares_fetching_foreign_shards_and_is_tied_to_them(web, own_cache):
    images, labels = made.glyphs(2000, 28)
    made.tar("a.tar", made.pairs(images, labels))
    assert emnist_io(["index", "a.tar"]) == 0
    data = open_dataset(f"{web.root}/a.tar")
    assert sum(web.sizes) < Path("a.tar").stat().st_size / 2
    made.assert_same(list(Loader(data, 50, True, seed=1)), list(Loader(open_dataset("a.tar"), 50, True, seed=1)))
    made.tar("a.tar", made.pairs(images, labels[::-1])), shutil.rmtree(own_cache), os.utime("a.tar.index.npz")
    with pytest.raises(DataError, match="index is out of date"):
        open_dataset(f"{web.root}/a.tar")
    relabelled = np.where(np.arange(2000) == 333, labels ^ 1, labels)
    replace_with("a.tar", made.tar("b.tar", made.pairs(images, relabelled)))
    assert open_dataset(f"{web.root}/a.tar").targets.tolist() == relabelled.tolist()
    made.tar("a.tar", made.pairs(images[:99], labels[:99])), os.utime("a.tar.index.npz")
    with pytest.raises(DataError, match="is for a shard of"):
        open_dataset(f"{web.root}/a.tar")


@pytest.mark.parametrize("age", [0, 3600])
def test_a_stale_index_never_gives_old_labels(web, age):
    images, labels = made.glyphs(2000, 28)
    made.tar("a.tar", made.pairs(images, labels))
    assert emnist_io(["index", "a.tar"]) == 0
    date = os.path.getmtime("a.tar") - age
    relabelled = np.where(np.arange(2000) == 333, labels ^ 1, labels)
    os.utime(made.tar("a.tar", made.pairs(images, relabelled)), (date, date))
    data = open_dataset(f"{web.root}/a.tar")
    if age:
        assert data.targets.tolist() == relabelled.tolist()
        return
    for read in (lambda: data.targets, lambda: open_dataset(f"{web.root}/a.tar", fields="label")[333]):
        with pytest.raises(DataError, match="index is out of date"):
            read()


def test_hdf5_that_leads_to_other_files_is_refused_and_not_misread(web):
    made.h5("other.h5", data=IMAGES)
    with h5py.File("linked.h5", "w") as linked, h5py.File("virtual.h5", "w") as virtual:
        linked["data"], linked["images"] = IMAGES * 0, h5py.ExternalLink("other.h5", "data")
        (layout := h5py.VirtualLayout(IMAGES.shape, np.uint8))[:] = h5py.VirtualSource("other.h5", "data", IMAGES.shape)
        virtual.create_virtual_dataset("images", layout)
    for name in ("linked.h5", "virtual.h5"):
        with pytest.raises(DataError, match="images: lies in other files"):
            FrameDataset(f"{web.root}/{name}", "images")


@pytest.mark.parametrize("options", [{"processes": True}, {"processes": True, "multiprocessing_context": "spawn"}])
def test_worker_processes(web, options):
    data = open_dataset(f"{web.root}/{convert(source(), 'a.h5')}", transform=made.clone)
    made.assert_same(list(Loader(data, 8, num_workers=1, **options)), list(Loader(source(), 8)))


def test_the_commands(s3, capsys):
    convert(source(), "shards", format="tar"), s3.publish()
    url = [f"{s3.root}/shards", "--storage-options", json.dumps(s3.options)]
    for command in (["inspect"], ["verify"], ["show"], ["convert", "a.h5"]):
        assert emnist_io([command[0], *url, *command[1:]]) == 0
    made.assert_same(open_dataset("a.h5")[:], source()[:])
    assert emnist_io(["convert", "a.h5", f"{s3.root}/b.h5"]) == 1 and "URLs are only read" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:::lightning")
def test_training_keeps_no_secret(web, capsys):
    convert(source(), "train.h5"), convert(open_dataset(~IMAGES, labels=LABELS), "test.h5")
    web.fault = lambda request: None if "hush" in request.path and request.headers["Pass"] == "hush" else 403
    flags = ["--storage-options", '{"headers": {"Pass": "hush"}}', "--shuffle", "blocks", "--run-dir", "run"]
    train(["--data", f"{web.root}/train.h5?Signature=hush", "--model", "mlp", "--epochs", "1", *flags])
    printed = capsys.readouterr().out
    assert f"Test: 40 images from {web.root}/test.h5" in printed and "hush" not in printed
    assert not any(b"hush" in path.read_bytes() for path in Path("run").iterdir())
    assert "'version': 2" in repr(torch.load("run/last.ckpt"))


def test_an_index_page_loses_no_name(web):
    classes, (images, _) = ["a&b", "http_cat", "potter's wheel", "x: y"], made.glyphs(4)
    made.folder({f"{name}/0.png": made.png(image) for name, image in zip(classes, images, strict=True)})
    made.assert_reads(f"{web.root}/data", images, range(4))
    # Apache escapes less than nginx does, and has links to sort the page and to go up.
    links = ["?C=N;O=D", "/", "a&amp;b/", "http_cat/", "potter's%20wheel/", "./x:%20y/", "mailto:me@localhost"]
    Path("data/index.html").write_text("".join(f'<a href="{link}">link</a>' for link in links))
    assert open_dataset(f"{web.root}/data").classes == classes


def test_a_signed_redirect_is_followed_as_it_is_spelt(web):
    np.save("a.npy", rows := made.glyphs(4)[0])
    signed = f"{web.root.removeprefix(web.url)}/a.npy?sig=%7E%2F%3A"
    web.fault_headers = {"Location": signed}
    web.fault = lambda request: 302 if "link" in request.path else None if request.path == signed else 403
    assert np.array_equal(FrameDataset(f"{web.root}/link.npy")[:], rows)


def test_a_version_in_an_s3_url_is_honoured(s3):
    bucket, (images, labels) = s3.root.split("/")[2], made.glyphs(4)
    s3.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    first, _ = (s3.client.put_object(Bucket=bucket, Key="a.npy", Body=made.npy(x)) for x in (images, 255 - images))
    urls = [f"s3://{bucket}/a.npy?versionId={first['VersionId']}", f"s3://{bucket}/a.npy"]
    made.assert_reads(urls[0], images, labels, labels=labels, storage_options=s3.options)
    assert np.array_equal(FrameDataset(urls, storage_options=s3.options)[:], np.concatenate([images, 255 - images]))
