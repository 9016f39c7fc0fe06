"""Converting destroys and drops nothing of the user's, and no message shows a URL's secret."""

import contextlib
import os
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

import made
from emnist_io import DataError, Loader, convert, open_dataset
from emnist_io.cli import main as emnist_io
from emnist_io.cli.console import run_command
from train.__main__ import main as train

IMAGES, LABELS = made.glyphs(6, 8, 3)
URL = "http://ann:hunter2@127.0.0.1:1/data.h5?token=sesame"


def source(count=6):
    return open_dataset(IMAGES[:count], labels=LABELS[:count])


def test_a_csv_is_replaced_only_if_we_wrote_it_there_and_it_is_unchanged():
    convert(source(), "ours.csv")
    assert len(open_dataset(convert(source(4), "ours.csv", overwrite=True))) == 4
    shutil.copy("ours.csv", "theirs.csv")
    with open("ours.csv", "a") as file:
        file.write("1" + ",0" * 64 + "\n")
    for name in ("ours.csv", "theirs.csv"):
        before = Path(name).read_bytes()
        with pytest.raises(FileExistsError, match="not replaced"):
            convert(source(), name, overwrite=True)
        assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file["images"].attrs.create("pixel_size", 0.1),
        lambda file: file.create_group("notes").attrs.create("by", "me"),
        lambda file: file.__setitem__("raw", h5py.ExternalLink("raw.h5", "/")),
        lambda file: file["labels"].__setitem__(0, 7),
        lambda file: file.attrs.__delitem__("crc32"),
    ],
)
def test_hdf5_that_the_user_has_changed_is_not_replaced(change):
    with h5py.File(convert(source(), "a.h5"), "r+") as file:
        change(file)
    with pytest.raises(FileExistsError, match="did not write"):
        convert(source(), "a.h5", overwrite=True)


@pytest.mark.parametrize(("format", "name"), [("files", "0000099.png"), ("tar", "shard-000001.tar")])
def test_a_file_that_the_user_has_named_like_ours_is_not_replaced(format, name):
    Path(convert(source(), "out", format=format), name).write_bytes(b"mine")
    with pytest.raises(FileExistsError, match=name):
        convert(source(), "out", format=format, overwrite=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.create_dataset("dark_frame", data=np.zeros((3, 7))),
        lambda file: file.create_dataset("dark_frame", data=1.5),
        lambda file: file.attrs.create("dark_frame", "none"),
        lambda file: file["images"].attrs.create("dark_frame", 3),
    ],
)
@pytest.mark.parametrize("is_ours", [False, True])
def test_what_convert_cannot_carry_over_is_an_error_unless_fields_chooses(change, is_ours):
    path = convert(source(), "a.h5") if is_ours else made.h5("a.h5", images=IMAGES, labels=LABELS)
    with h5py.File(path, "r+") as file:
        change(file)
    with pytest.raises(DataError, match="dark_frame.*fields="):
        convert(path, "b.h5")
    made.assert_reads(convert(path, "b.h5", fields=("image", "label")), IMAGES, LABELS)


def test_an_array_of_an_npz_that_is_no_field_is_not_dropped():
    np.savez("a.npz", images=IMAGES, labels=LABELS, mean=np.zeros(3))
    with pytest.raises(DataError, match="'mean'.*fields="):
        convert("a.npz", "b.h5")


def test_a_refusal_prints_no_escape_code():
    Path("\x1b[31m.csv").write_text("mine")
    with pytest.raises(FileExistsError) as error:
        convert(source(), "\x1b[31m.csv", overwrite=True)
    assert "\x1b" not in str(error.value)


@pytest.mark.parametrize("url", [URL, Path(URL), URL.encode()])
def test_the_error_for_a_url_in_the_place_of_a_dataset_has_no_secret(url):
    with pytest.raises(TypeError, match="127.0.0.1:1/data.h5") as error:
        Loader(url)
    assert "hunter2" not in str(error.value)
    assert "sesame" not in str(error.value)


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        (emnist_io, ["inspect", "a.h5", "--lables", URL]),
        (emnist_io, [URL]),
        (train, ["--dta", URL]),
        (train, ["--data", URL, "--print_config"]),
        (train, ["--resume", URL]),
        (train, ["--config", URL]),
        (train, ["predict", "a.png", "--checkpoint", URL]),
        (train, ["export", "--checkpoint", "a.ckpt", URL]),
    ],
)
def test_no_command_prints_a_secret(command, arguments, capsys):
    with contextlib.suppress(SystemExit):
        run_command(lambda: command(arguments))
    printed = "".join(capsys.readouterr())
    assert printed
    assert "hunter2" not in printed
    assert "sesame" not in printed


def test_a_folder_in_which_the_user_has_repainted_a_sample_is_not_replaced():
    sample = next(convert(source(), "out", format="files").glob("*/*.png"))
    sample.write_bytes(made.png(IMAGES[0] // 2))
    os.utime(sample, (time.time() + 1, time.time() + 1))
    with pytest.raises(FileExistsError, match="later change"):
        convert(source(), "out", format="files", overwrite=True)
