"""No score of `python -m train` rests on an image that was trained on, and no run destroys another's."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import made
from train.__main__ import main as train
from train.data import prepare
from train.settings import parse

IMAGES, LABELS = made.glyphs(300, 8, classes=3)


def saved(name, rows):
    return made.h5(name, images=IMAGES[rows], labels=LABELS[rows])


def prepared(*flags):
    return prepare(parse(list(flags)), print)


def images_of(dataset):
    return [(dataset[n][0] * 255).round().to(torch.uint8).numpy().tobytes() for n in range(len(dataset))]


def assert_apart(data):
    assert set(images_of(data.train)).isdisjoint(images_of(data.test) + images_of(data.val))


@pytest.mark.parametrize("flag", ["--test-data", "--val-data"])
def test_data_that_overlaps_the_training_data_is_refused_under_any_name_and_format(flag):
    saved("a.h5", slice(200))
    for other in (
        "a.h5",
        made.h5("scaled.h5", x=IMAGES[:50] / 255, y=LABELS[:50]),
        made.folder(made.pairs(IMAGES[180:], LABELS[180:])),
    ):
        with pytest.raises(ValueError, match="overlaps the training data.*--copies hold-out"):
            prepared("--data", "a.h5", flag, other)
    assert_apart(prepared("--data", "a.h5", flag, "data", "--copies", "hold-out"))


def test_validation_data_must_not_overlap_the_test_data():
    with pytest.raises(ValueError, match="c.h5 overlaps the test data"):
        prepared(
            "--data",
            saved("a.h5", slice(200)),
            "--test-data",
            saved("b.h5", slice(200, 260)),
            "--val-data",
            saved("c.h5", slice(250, 300)),
        )


def test_a_stray_copy_of_a_test_image_is_left_out_of_the_training_data():
    data = prepared("--data", saved("a.h5", slice(101)), "--test-data", saved("b.h5", slice(100, 300)))
    assert_apart(data)
    assert (len(data.train) + len(data.val), len(data.test)) == (100, 200)


def test_copies_are_held_out_together():
    data = prepared("--data", saved("a.h5", np.tile(np.arange(100), 3)))
    assert_apart(data)
    assert len(data.train) + len(data.val) + len(data.test) == 300 and len(data.val) and len(data.test) >= 30


def test_copies_may_be_trained_on_instead_which_keeps_the_training_data_of_an_older_checkpoint():
    flags = "--copies", "train", "--data"
    data = prepared(*flags, saved("a.h5", np.r_[:200, :100]))
    assert_apart(data)
    assert data.train.indices == prepared(*flags, saved("b.h5", slice(300))).train.indices


def with_column(**columns):
    cells = [" ".join(map(str, image.flat)) for image in IMAGES]
    pd.DataFrame({"emotion": LABELS, "pixels": cells, **columns}).to_csv("fer.csv", index=False)
    return "fer.csv"


@pytest.mark.parametrize("more", [[], ["--format", "hdf5"]])
def test_a_split_column_is_honoured(more):
    path = with_column(Usage=["Training", "PublicTest", "PrivateTest"] * 100)
    for _ in range(2):  # The second run takes the converted copy.
        data = prepared("--data", path, *more)
        for start, part in enumerate((data.train, data.val, data.test)):
            assert images_of(part) == [image.tobytes() for image in IMAGES[start::3]]


def test_a_flag_column_is_honoured_and_a_column_that_is_not_understood_is_refused():
    assert prepared("--data", with_column(is_valid=[False, True] * 150)).val.indices == list(range(1, 300, 2))
    with pytest.raises(ValueError, match="'split'.*'0' is not train.*--split-column none"):
        prepared("--data", with_column(split=LABELS))
    assert len(prepared("--data", "fer.csv", "--split-column", "none").test) == 30


@pytest.mark.parametrize("way", ["link", "virtual"])
def test_a_converted_copy_is_not_reused_after_a_linked_file_has_changed(way):
    with h5py.File(made.h5("a.h5", labels=LABELS), "r+") as file:
        if way == "link":
            file["images"] = h5py.ExternalLink("b.h5", "x")
        else:
            layout = h5py.VirtualLayout(IMAGES.shape, np.uint8)
            layout[:] = h5py.VirtualSource("b.h5", "x", IMAGES.shape)
            file.create_virtual_dataset("images", layout)
    for images in (IMAGES, 255 - IMAGES):
        made.h5("b.h5", x=images)
        assert images_of(prepared("--data", "a.h5", "--format", "tar").whole)[0] == images[0].tobytes()


def test_the_best_checkpoint_of_another_run_is_not_overwritten():
    made.folder({"best.ckpt": b"another run's"}, "run")
    with pytest.raises(FileExistsError, match="best.ckpt exists"):
        train(["--data", saved("a.h5", slice(50)), "--run-dir", "run"])
    assert Path("run/best.ckpt").read_bytes() == b"another run's"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("epochs: 1\nseed: 2\nepochs: 3", "'epochs' is set in line 1 and again in line 3"),
        ("augment:\n- RandomRotation: {degrees: 1, degrees: 2}", "'degrees' is set"),
        ("learning_rate: -1", "above 0"),
        ("learning_rate: .nan", "above 0"),
        ("batch_size: 0", "at least 1"),
        ("batch_size: null", "needs a value"),
        ("seed: 99999999999", "below"),
        ("model: vit", "model"),
        ("augment: [RandomRotation: {degrees: -5}]", "RandomRotation"),
    ],
)
def test_a_faulty_config_is_named(text, words):
    Path("mine.yaml").write_text(text)
    with pytest.raises(ValueError, match=f"mine.yaml: .*{words}"):
        parse(["--config", "mine.yaml"])


def test_rows_that_are_marked_for_validation_must_not_be_in_the_test_files():
    with pytest.raises(ValueError, match="overlaps the validation data"):
        prepared("--data", with_column(split=["train", "val"] * 150), "--test-data", saved("b.h5", slice(1, 99, 2)))


def test_a_table_that_divides_class_folders_is_refused_until_it_can_be_followed():
    files = {f"{'ab'[n % 2]}/{n}x.png": made.png(IMAGES[n]) for n in range(30)}
    rows = [f"{name},{('train', 'val', 'test')[n % 3]}" for n, name in enumerate(files)]
    made.folder(files | {"split.csv": "\n".join(["file,split", *rows]).encode()})
    with pytest.raises(ValueError, match="split.csv seems to divide.*metadata.csv"):
        prepared("--data", "data")
    Path("data/split.csv").rename("data/metadata.csv")
    assert set(images_of(prepared("--data", "data").test)) == {image.tobytes() for image in IMAGES[2:30:3]}


@pytest.mark.filterwarnings("ignore:::lightning")
def test_a_resume_refuses_other_classes():
    train(["--data", saved("a.h5", slice(50)), "--run-dir", "run", "--model", "mlp", "--epochs", "1"])
    other = made.h5("b.h5", x=IMAGES[:50], y=np.array([b"p", b"q", b"r"])[LABELS[:50]])
    with pytest.raises(ValueError, match="other classes"):
        train(["--resume", "run/last.ckpt", "--epochs", "2", "--data", other])
