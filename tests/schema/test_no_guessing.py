"""Layouts that tempt a reader to guess. Each gives the right data, or an error whose advice does."""

import json
import os
import struct
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset

import made
from emnist_io import DataError, EmnistHDF5Dataset, FrameDataset, Loader, convert, open_dataset
from emnist_io.cli import main
from hints import after_error, followed, holds, without_labels

IMAGES = made.glyphs(12, 8)[0]
LABELS = np.arange(12) % 3


def pictures(name="data", spelling="{}.png", images=IMAGES):
    return made.folder({spelling.format(n): made.png(image) for n, image in enumerate(images)}, name)


def tree(name, *classes):
    return made.folder({f"{each}/{n}x.png": made.png(IMAGES[n]) for n, each in enumerate(classes)}, name)


def test_data_without_labels_is_an_error_except_for_the_commands_and_convert():
    assert without_labels(pictures(spelling="cat.{:02}.png")) == {}
    assert main(["inspect", "data"]) == main(["verify", "data"]) == 0
    assert holds(open_dataset(convert("data", "a.h5"), labels="none"), IMAGES, [-1] * 12)


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "empty"), (b"file,label\n0.png,a\n1.png\n", "line 3"), (b"file,label\n0.png,\xe9\n1.png,a\n", "UTF-8")],
)
def test_a_table_that_cannot_be_read_gives_its_own_error(content, words):
    made.folder({"labels.csv": content}, pictures(images=IMAGES[:2]))
    with pytest.raises(DataError, match=f"labels.csv.*{words}"):
        open_dataset("data")


def test_no_neighbor_is_opened_to_word_an_error(monkeypatch):
    made.folder({"labels.csv": b"file,label\n0.png,1\n", "y.npy": made.npy(LABELS)}, ".")
    path, opened, real = pictures(), [], os.open
    monkeypatch.setattr(os, "open", lambda name, *more, **named: opened.append(name) or real(name, *more, **named))
    with pytest.raises(DataError, match="no labels"):
        open_dataset(path)
    assert opened and not {"labels.csv", "y.npy"} & {os.path.basename(os.fsdecode(name)) for name in opened}


@pytest.mark.parametrize("name", ["writer", "age", "has_label", "operator"])
def test_a_column_with_no_telling_name_is_the_label_only_beside_file_names(name):
    pd.DataFrame(IMAGES.reshape(12, -1)).add_prefix("pixel").assign(**{name: LABELS}).to_csv("a.csv", index=False)
    pd.DataFrame({"file": [f"{n:02}.png" for n in range(12)], name: LABELS}).to_csv("metadata.csv", index=False)
    os.rename("metadata.csv", pictures(spelling="{:02}.png") + "/metadata.csv")
    for path in ("a.csv", made.h5("a.h5", images=IMAGES, **{name: LABELS})):
        assert [holds(data, IMAGES, LABELS) for data in without_labels(path).values()] == [True]
    assert holds(open_dataset("data"), IMAGES, LABELS)


def test_an_array_of_labels_needs_a_list_of_paths():
    np.save("y.npy", LABELS)
    for path in (pictures(), "data/*.png"):
        for labels in (LABELS, "y.npy"):
            with pytest.raises(DataError, match="no order.*list of paths"):
                open_dataset(path, labels=labels)
    assert holds(open_dataset([f"data/{n}.png" for n in range(12)], labels=LABELS), IMAGES, LABELS)


@pytest.mark.parametrize(
    ("inputs", "outputs", "ending"),
    [("images", "gt", ""), ("image", "mask", ""), ("img", "seg", "_mask"), ("JPEGImages", "SegmentationClass", "")],
)
def test_folders_whose_files_pair_up_are_not_classes(inputs, outputs, ending):
    pictures(f"data/{inputs}", "{:02}.png")
    pictures(f"data/{outputs}", f"{{:02}}{ending}.png", IMAGES // 99)
    with pytest.raises(DataError, match="masks=") as error:
        open_dataset("data")
    paired = next(data for advice, data in followed(error.value, "data").items() if "masks=" in advice)
    assert np.array_equal(paired[:][0][:, 0], IMAGES) and np.array_equal(paired[:][1], IMAGES // 99)


def test_classes_whose_files_only_count_are_classes():
    pictures("data/cat"), pictures("data/dog")
    assert open_dataset("data").classes == ["cat", "dog"]


def test_numbered_folders_give_their_numbers_only_if_they_leave_few_gaps():
    assert open_dataset(tree("digits", 0, 2, 3)).targets.tolist() == [0, 2, 3]
    (notes,) = after_error(tree("notes", 10, 20, 100), "may be labels, or names").values()
    assert (notes.classes, notes.targets.tolist()) == (["10", "20", "100"], [0, 2, 1])
    assert open_dataset("notes", classes=range(101)).targets.tolist() == [10, 100, 20]


@pytest.mark.parametrize("name", ["val", "test", "Validation"])
def test_a_folder_that_lacks_a_class_of_the_training_folder_is_an_error(name):
    tree("train", "ant", "bee", "cat")
    (data,) = after_error(tree(name, "ant", "cat"), "lacks the class 'bee'.*classes=").values()
    assert data.targets.tolist() == [0, 2]


def test_parts_of_a_concat_dataset_must_agree_on_the_classes():
    other = open_dataset(tree("b", "ant", "cat"))
    one = open_dataset(tree("a", "ant", "bee", "cat"))
    for use in (lambda data: list(Loader(data, 9)), lambda data: convert(data, "a.h5")):
        with pytest.raises(DataError, match="classes="):
            use(ConcatDataset([one, other]))
    aligned = ConcatDataset([one, open_dataset("b", classes=one.classes)])
    assert made.labels_of(Loader(aligned, 9)) == [[0, 1, 2, 0, 2]]


@pytest.mark.parametrize("twin", ["Café", "café ", "cafe\u0301"])
def test_folders_that_look_alike_are_an_error(twin):
    (data,) = after_error(tree("a", "café", twin), "are two classes").values()
    assert sorted(data.classes) == sorted(["café", twin])


def test_stored_labels_of_minus_one_and_one_are_two_classes():
    data = open_dataset(made.h5("a.h5", x=IMAGES, y=np.where(LABELS, 1, -1)))
    assert holds(data, IMAGES, LABELS > 0) and data.classes == ["-1", "1"]


def test_one_huge_label_does_not_make_millions_of_classes():
    with pytest.raises(DataError, match="16,777,215.*classes="):
        assert open_dataset(made.h5("a.h5", x=IMAGES[:2], y=[0, 16_777_215])).classes


@pytest.mark.parametrize("dtype", ["uint16", "int32", "int64", "float32"])
def test_the_scale_of_whole_numbers(dtype):
    def path(values):
        return made.h5(f"up_to_{values.max()}.h5", x=values.astype(dtype), y=LABELS)

    for kept in (IMAGES // 128, IMAGES.astype(int) * 2):
        assert np.array_equal(open_dataset(path(kept))[:][0][:, 0], kept)
    for brightest in (2, 63, 249, 251, 255):
        values = np.where(IMAGES == IMAGES.max(), brightest, IMAGES.clip(max=brightest))
        ways = after_error(path(values), "8-bit pixels, or low counts", dtype=None)
        assert ways["pixels=False"][:][0].max() == brightest
        assert (ways["pixels=True"][:][0].max() * 255).round() == brightest
        assert (EmnistHDF5Dataset(path(values))[:][0].max() * 255).round() == brightest


def test_a_dim_csv_is_pixels_and_bytes_need_not_be():
    np.savetxt("a.csv", made.table(IMAGES // 4, LABELS + 1), "%d", ",")
    assert holds(open_dataset("a.csv"), IMAGES // 4, LABELS + 1)
    assert holds(open_dataset(IMAGES, labels=LABELS, pixels=False, dtype=torch.uint8), IMAGES, LABELS)


def test_mode_never_turns_a_picture_white_or_black():
    deep = IMAGES[0].astype(np.uint16) * 200
    ink = np.dstack([np.zeros((8, 8, 3), np.uint8), IMAGES[0]])
    for name, stored in (("deep.png", deep), ("ink.png", ink)):
        Image.fromarray(stored).save(name)
        with pytest.raises(DataError, match=f"{name}.*mode="):
            open_dataset(name, fields="image", mode="RGB")[0]
    assert np.array_equal(open_dataset("deep.png", fields="image")[0][0], deep)
    assert np.array_equal(open_dataset("ink.png", fields="image", mode="RGBA", dtype=torch.uint8)[0][3], IMAGES[0])


def test_only_a_published_name_or_split_turns_the_images():
    images, labels = made.glyphs(12, classes=10)
    assert holds(open_dataset(made.kaggle_csv("emnist-digits-train.csv", images, labels)), images, labels)
    assert holds(open_dataset(made.h5("emnist-digits-upright.h5", x=images, y=labels)), images, labels)
    assert holds(open_dataset(convert("emnist-digits-train.csv", "emnist-digits-test.csv")), images, labels)
    folder = made.folder(made.pairs(images, labels, "{:02}"), "emnist-digits-train")
    assert holds(open_dataset(folder), images, labels)
    ways = after_error(made.kaggle_csv("emnist-digits-train (1).csv", images, labels), "EMNIST")
    assert [holds(data, images, labels) for data in ways.values()] == [True, False]


@pytest.mark.parametrize(("shape", "found"), [((3, 32, 32), (3, 1, 32, 32)), ((32, 32, 3), (1, 3, 32, 32))])
def test_an_array_is_as_many_images_in_memory_as_in_any_file(shape, found):
    array = np.zeros(shape, np.uint8)
    np.save("a.npy", array)
    for source in (array, "a.npy", made.h5("a.h5", data=array)):
        assert open_dataset(source, fields="image")[:].shape == found


def test_an_eiger_run_gives_each_frame_once_under_every_opener():
    frames = IMAGES.astype(np.uint32) * 300
    os.mkdir("run")
    with h5py.File("run/a_master.h5", "w") as master:
        for n in (1, 2):
            made.h5(f"run/a_data_{n:06}.h5", entry__data__data=frames[6 * n - 6 : 6 * n])
            master[f"entry/data/data_{n:06}"] = h5py.ExternalLink(f"a_data_{n:06}.h5", "entry/data/data")
        master["entry/data"].attrs.update(NX_class="NXdata", signal="data_000001")
        master["entry/instrument/detector/pixel_mask"] = np.zeros((8, 8), np.uint32)
    for path in ("run", "run/*.h5", "run/a_master.h5"):
        assert np.array_equal(FrameDataset(path)[:], frames)
        assert np.array_equal(open_dataset(path, fields="image")[:][:, 0], frames)
    os.remove("run/a_data_000002.h5")
    with pytest.raises(DataError, match="a_data_000002.h5"):
        FrameDataset("run/a_master.h5")


def test_coco_is_named_as_not_read():
    images = [{"id": n, "file_name": f"{n}.png"} for n in range(12)]
    document = {"images": images, "annotations": [{"image_id": 0, "category_id": 1}], "categories": [{"id": 1}]}
    Path(pictures(), "_annotations.coco.json").write_text(json.dumps(document))
    for options in ({}, {"labels": "data/_annotations.coco.json"}):
        with pytest.raises(DataError, match="COCO annotations, which emnist-io does not read"):
            open_dataset("data", **options)
    assert len(open_dataset("data", fields=("image", "__key__"))) == 12


@pytest.mark.parametrize(
    ("name", "place", "mark", "words"),
    [("a.map", 208, b"MAP ", "MRC"), ("a.nii", 344, b"n+1\0", "NIfTI"), ("IM1", 128, b"DICM", "DICOM")],
)
def test_a_binary_format_that_is_not_read_gets_a_short_error(name, place, mark, words):
    Path(name).write_bytes(struct.pack("<3i", 64, 64, 5).ljust(place, b"\0") + mark + bytes(5000))
    with pytest.raises(DataError, match=f"{words}.*open_dataset") as error:
        open_dataset(name)
    assert len(str(error.value).partition(": ")[2]) < 200


def test_digits_with_nothing_between_them_are_no_images():
    Path("bits.data").write_text(("1" + "01" * 200 + "\n") * 20)
    with pytest.raises(DataError, match="bits.data"):
        open_dataset("bits.data", fields="image")


def test_an_idx_file_that_declares_too_many_samples_is_refused():
    with open("a-images-idx3", "wb") as file:
        file.write(struct.pack(">HBB3I", 0, 8, 3, 2**31 + 1, 1, 1))
        file.truncate(16 + 2**31 + 1)
    with pytest.raises(DataError, match="over the limit"):
        open_dataset("a-images-idx3", fields="image")


@pytest.mark.parametrize("ending", ["", "\n1,2,3,4,5\n"])
def test_a_line_just_over_the_limit_is_refused(ending):
    Path("a.csv").write_text("1,2,3,4,5\n" + "1," * (32 << 20) + "1" + ending)
    with pytest.raises(DataError, match="limit"):
        open_dataset("a.csv", label="first")


def test_a_parquet_dictionary_that_decodes_past_the_limit_is_refused():
    import pyarrow.parquet

    texts = pyarrow.DictionaryArray.from_arrays(np.zeros(5000, np.int32), ["x" * (1 << 20)])
    options = {"store_schema": False, "dictionary_pagesize_limit": 4 << 20}
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), "a.parquet", **options)
    with pytest.raises(DataError, match="over the limit"):
        open_dataset("a.parquet", fields="text")[0]
