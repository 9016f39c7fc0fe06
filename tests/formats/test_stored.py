"""What a release wrote must open in every later one. Never regenerate these files; add a folder for a new version."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler

import made
from emnist_io import DataError, FrameDataset, Loader, load, open_dataset
from emnist_io.cli import main as emnist_io
from train.__main__ import main

V1 = made.ROOT / "tests" / "stored" / "v1"
V2 = V1.parent / "v2"


@pytest.mark.parametrize("name", ["data.h5", "lz4.h5", "shards", "files", "../v2/data.h5", "../v2/lz4.h5"])
def test_datasets(name):
    made.assert_reads(V1 / name, np.load(V1 / "images.npy"), [0, 25, 4])
    assert open_dataset(V1 / name).classes[25] == "Z"


@pytest.mark.parametrize("path", [V1 / "fields.h5", V2 / "fields.h5", V2 / "shards"])
def test_hdf5_and_shards_with_fields(path):
    data = open_dataset(path, fields=("image", "label", "mask", "age.npy", "txt", "boxes.npy", "json", "__key__"))
    image, label, mask, age, text, boxes, notes, key = data[1]
    assert (image * 255).round().tolist() == [[[4, 5], [6, 7]]] and mask.tolist() == [[1, 0], [0, 1]]
    assert (label, age.item(), text, boxes.tolist(), notes, key) == (7, 1.5, "é1", [0, 1], {"n": 1}, "s1")
    assert data[:][5][0].tolist() == [0]


@pytest.mark.parametrize("name", ["pictures.h5", "pictures"])
def test_copied_pictures_of_several_sizes(name):
    data = open_dataset(V2 / name, dtype=torch.uint8)
    assert data.classes == ["cat", "dog"] and list(data.targets) == [0, 0, 1]
    for n in range(3):
        assert np.array_equal(data[n][0].permute(1, 2, 0), np.arange(6 * (n + 2)).reshape(2, n + 2, 3) + n)


def test_hdf5_v1_with_a_note_of_its_blank_chunks():
    images = np.arange(48).reshape(3, 4, 4) * np.reshape([1, 0, 1], (3, 1, 1))
    made.assert_reads(V1 / "blank.h5", images, [0, 1, 2])
    data = (V1 / "blank.h5").read_bytes()
    start = data.index(bytes(range(32, 48)))
    with open("zeroed.h5", "wb") as file:
        file.write(data[:start] + bytes(20) + data[start + 20 :])
    with pytest.raises(DataError, match="chunk 2.*only zeros"):
        made.read_all("zeroed.h5")


def test_saved_tensors_v1():
    found = load(V1 / "saved.safetensors")
    assert found["m"].tolist() == [[0, 3], [1, 4], [2, 5]] and found["m"].stride() == (1, 3)
    assert found["t"].dense().tolist() == [[0, 0], [1, 2]] and found["z"].tolist() == [1j]
    assert found["n"].tolist() == [0, 1, 2] and found[1] == (0.5, "x", None)


@pytest.mark.parametrize("folder", [V1, V2])
def test_results_of_apply(folder):
    assert np.array_equal(FrameDataset(folder / "results.h5", "peak")[:], np.load(V1 / "images.npy").max((1, 2)))


@pytest.mark.parametrize("name", ["data.h5", "results.h5"])
def test_verify_says_what_it_cannot_see_in_version_1(capsys, name):
    for folder in (V1, V2):
        assert emnist_io(["verify", str(folder / name)]) == 0
        assert ("cannot see bytes that turned from 0x00 to 0xFF" in capsys.readouterr().out) == (folder == V1)


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_loader_state_v1(shuffle):
    saved = json.loads((V1 / "loader.json").read_text())[str(shuffle)]
    loader = Loader(open_dataset(V1 / "numbered.h5"), 4, shuffle)
    loader.load_state_dict(saved["state"])
    assert made.labels_of(loader) == saved["remaining"]


def test_loader_state_v2_and_the_order_of_blocks():
    saved, labels = json.loads((V2 / "loader.json").read_text()), np.arange(300)
    np.save("rows.npy", np.zeros((300, 64, 64), np.uint8))
    loader = Loader(open_dataset("rows.npy", labels=labels), 10, "blocks", window_mb=0.5)
    loader.load_state_dict(saved["state"])
    assert saved["state"]["version"] == 2
    assert [made.flat(made.labels_of(loader)) for _ in range(2)] == [saved["remaining"], saved["next"]]


@pytest.mark.parametrize("name", ["distributed", "list"])
def test_loader_state_v1_of_a_sampler(name):
    saved, data = json.loads((V1 / "samplers.json").read_text())[name], open_dataset(V1 / "numbered.h5")
    loader = Loader(data, 4, sampler=list(range(19, -1, -1)) if name == "list" else DistributedSampler(data, 2, 1))
    loader.load_state_dict(saved["state"])
    assert made.labels_of(loader) == saved["remaining"]


def test_loader_state_v3():
    saved = json.loads((V1.parent / "v3" / "loader.json").read_text())
    loader = Loader(open_dataset(V1 / "numbered.h5"), 4, True)
    loader.load_state_dict(saved["state"])
    assert saved["state"]["version"] == 3
    assert [made.labels_of(loader) for _ in range(2)] == [saved["remaining"], saved["next"]]


@pytest.mark.parametrize("name", ["v2/row-sums.h5", "v1/row-sums", "v2/row-sums", "v1/indexed.tar"])
def test_checksums_of_rows_and_the_published_index(web, name):
    shutil.copytree(V1.parent, "stored")
    made.assert_reads(f"{web.root}/stored/{name}", np.arange(768).reshape(3, 16, 16) % 251, [2, 0, 1])
    assert any(".index.npz" in each for each in web.requests if "GET" in each) == name.endswith(".tar")


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(("folder", "epochs"), [(V1, [2]), (V2, [1, 2])])
def test_checkpoint(folder, epochs):
    shutil.copy(folder / "last.ckpt", "last.ckpt"), shutil.copy(V1 / "tiny.h5", "tiny.h5")
    main(["--resume", "last.ckpt"])  # It has no steps left, and is only tested.
    main(["--resume", "last.ckpt", "--epochs", "2"])
    found = torch.load("last.ckpt")
    assert found["global_step"] == 2 and [row["epoch"] for row in found["history"]] == epochs
    assert ("val_accuracy" in found["history"][-1]) == (folder == V2)
