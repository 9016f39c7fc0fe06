"""A file per sample, and IDX."""

import io
import os
import struct

import numpy as np
import pytest
import torch
from PIL import Image

import made
from emnist_io import DataError, convert, open_dataset
from made import folder

IMAGES, LABELS = made.glyphs(6)


def row(image, label, sep=",", end="\n"):
    return (sep.join(map(str, [label, *image.T.reshape(-1)])) + end).encode()


CLUTTER = dict.fromkeys([".DS_Store", "README.md", "cat/._0.png", "cat/Thumbs.db", "__MACOSX/cat/0.png"], b"junk")


@pytest.mark.parametrize(("suffix", "encode"), [("png", made.png), ("npy", made.npy), ("PNG", made.png)])
def test_class_folders_are_sorted_and_clutter_is_passed_over(suffix, encode):
    folder({f"{'dog' if n < 2 else 'cat'}/{n}.{suffix}": encode(image) for n, image in enumerate(IMAGES)} | CLUTTER)
    for path in ("data", f"data/[cd]*/*.{suffix}"):
        made.assert_reads(path, IMAGES[[2, 3, 4, 5, 0, 1]], [0, 0, 0, 0, 1, 1])
    assert open_dataset("data").classes == ["cat", "dog"]


def test_numbered_folders_give_their_number():
    folder({f"{label}/{n}a.png": made.png(IMAGES[n]) for n, label in enumerate([10, 2, 3, 4, 5, 6])})
    made.assert_reads("data", IMAGES, [10, 2, 3, 4, 5, 6])


def test_images_beside_cls_files():
    made.assert_reads(folder(made.pairs(IMAGES, LABELS)), IMAGES, LABELS)
    os.remove("data/3.cls")
    with pytest.raises(DataError, match="3.png.*no .cls"):
        open_dataset("data")


def test_jpeg_matches_pillow_and_a_cut_one_is_refused():
    encoded = made.png(IMAGES[0], "JPEG")
    made.assert_reads(folder({"a/0.jpg": encoded}), np.array(Image.open(io.BytesIO(encoded)))[None], [0])
    with pytest.raises(DataError, match="1.jpg.*truncated"):
        made.read_all(folder({"a/1.jpg": encoded[:-40]}))


@pytest.mark.parametrize("ends", [["\n"] * 6, [""] * 6, ["", "\r\n", "\n\n", "\n", "", "\r"]])
def test_one_row_csv_files(ends):
    files = {f"bof_{n:07d}.csv": row(IMAGES[n], LABELS[n], end=ends[n]) for n in range(6)}
    made.assert_reads(folder(files, "emnist-balanced-train_bof"), IMAGES, LABELS, split="balanced")
    with pytest.raises(DataError, match='named much like.*split="balanced"'):
        open_dataset("emnist-balanced-train_bof")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no rows"),
        (row(IMAGES[0], 1) * 2, "has 2 rows"),
        (row(IMAGES[0], 1)[:-9], "values"),
        (row(IMAGES[0], 99), "label 99"),
        (row(IMAGES[0] + np.int64(256), 1), "value 256"),
    ],
    ids=["empty", "two rows", "short", "label", "pixel"],
)
def test_a_bad_csv_file_is_named(content, words):
    files = {f"bof_{n}.csv": content if n == 3 else row(IMAGES[n], LABELS[n]) for n in range(6)}
    with pytest.raises(DataError, match=f"bof_3.csv.*{words}"):
        open_dataset(folder(files), split="balanced")


def headed(names, values):
    return f"{','.join(names)}\n{','.join(map(str, values))}\n".encode().removeprefix(b"\n")


PIXELS = [f"pixel{n}" for n in range(16)]
VALUES = list(range(100, 116))


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (["label", *PIXELS], [*PIXELS, "label"], "1.csv, header.*unlike"),
        (["label", *PIXELS], ["label", *PIXELS[::-1]], "1.csv, header.*unlike"),
        ([], [*PIXELS, "label"], "1.csv, header.*unlike"),
        ([], ["label", *sorted(PIXELS)], "1.csv, header.*unlike"),
    ],
)
def test_one_row_files_whose_headers_tell_of_another_order_are_refused(first, second, words):
    with pytest.raises(DataError, match=words):
        open_dataset(folder({"0.csv": headed(first, [3, *VALUES]), "1.csv": headed(second, [3, *VALUES])}))


@pytest.mark.parametrize(
    ("first", "second", "shape"),
    [
        ([], ["label", *PIXELS], (4, 4)),
        (["Label", *(f" {name}" for name in PIXELS)], ["label", *PIXELS], (4, 4)),
        (["label", *(f"{y}x{x}" for y in (1, 2) for x in range(1, 9))], [], (2, 8)),
    ],
)
def test_one_row_files_with_and_without_headers(first, second, shape):
    path = folder({"0.csv": headed(first, [3, *VALUES]), "1.csv": headed(second, [4, *VALUES])})
    made.assert_reads(path, np.reshape([VALUES] * 2, (2, *shape)), [3, 4])


def test_files_larger_than_the_first_and_files_that_vanish():
    images = np.concatenate([np.zeros_like(IMAGES[:1]), IMAGES])
    data = open_dataset(
        folder({f"a/{n}.png": made.png(image) for n, image in enumerate(images)}), cache="none", dtype=torch.uint8
    )
    assert np.array_equal(data[:][0][:, 0], images)
    os.remove("data/a/2.png")
    with pytest.raises(DataError, match="2.png.*gone"):
        data[:]


def test_a_file_missing_from_our_folder_is_noticed():
    next(convert(made.h5("a.h5", x=IMAGES, y=LABELS), "out", format="files").glob("*/*.png")).unlink()
    with pytest.raises(DataError, match="has 5 samples.*says 6"):
        open_dataset("out")


def test_a_folder_of_subsets_is_not_taken_for_classes():
    with pytest.raises(DataError, match="parts of a dataset"):
        open_dataset(folder({"train/a/0.png": made.png(IMAGES[0]), "test/a/0.png": made.png(IMAGES[0])}))


def test_an_enormous_picture_is_refused_from_its_header():
    encoded = made.png(IMAGES[0])
    with pytest.raises(DataError, match="over the limit"):
        open_dataset(folder({"a/0.png": encoded[:16] + struct.pack(">II", 10**5, 10**5) + encoded[24:]}))


def test_pickles_in_npy_are_refused():
    with pytest.raises(DataError, match="object"):
        open_dataset(folder({"a/0.npy": made.npy(np.array([{}]))}))


@pytest.mark.parametrize("store", [np.asfortranarray, lambda image: image.astype(">u4")])
def test_npy_order_comes_from_the_header_even_if_the_first_image_is_blank(store):
    images = np.concatenate([np.zeros_like(IMAGES[:1]), IMAGES])
    made.assert_reads(folder({f"a/{n}.npy": made.npy(store(image)) for n, image in enumerate(images)}), images, [0] * 7)


def test_folders_with_different_classes_are_joined_by_name():
    for name, classes in (("one", "a"), ("two", "ab"), ("three", "ac")):
        folder({f"{each}/0.png": made.png(IMAGES[0]) for each in classes}, name)
    data = open_dataset(["one", "two", "three"])
    assert (data.classes, data.targets.tolist()) == (["a", "b", "c"], [0, 0, 1, 0, 2])
    with pytest.raises(DataError, match="open the folder above"):
        open_dataset("two/*")
