"""The rules of the manual for axes, label tables, suffixes, frames and classes."""

import io
import json
import os
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
import zarr
from PIL import Image

import made
from emnist_io import DataError, FrameDataset, convert, open_dataset
from hints import after_error, holds

IMAGES = made.glyphs(6, 8)[0]
LABELS = np.arange(6) % 2


def flat_folder():
    return made.folder({f"{number}.png": made.png(image) for number, image in enumerate(IMAGES)}, "data")


def class_folders(name, *classes):
    return made.folder({f"{each}/{each}{n}.png": made.png(IMAGES[n]) for each in classes for n in range(2)}, name)


@pytest.mark.parametrize("save", [lambda x: x, lambda x: made.h5("a.h5", x=x), lambda x: np.save("a", x) or "a.npy"])
def test_the_first_axis_counts_samples_and_two_readings_ask_for_shape(save):
    rows = made.glyphs(65, 8)[0].reshape(65, 64)
    for count in (63, 65):
        assert len(open_dataset(save(rows[:count]), fields="image")) == count
    ways = after_error(save(rows[:64]), "shape=", fields="image")
    assert [data[:].shape for data in ways.values()] == [(64, 1, 8, 8), (1, 1, 64, 64)]
    assert len(open_dataset(save(rows[:64]), labels=np.arange(64) % 2)) == 64


@pytest.mark.parametrize("shape", [(3, 64, 2), (4, 64, 2), (2, 64, 1), (16, 16, 8)])
def test_shape_always_wins(shape):
    images = np.random.default_rng(0).integers(0, 256, (5, *shape), np.uint8)
    for stored in (images, images.reshape(5, -1)):
        assert np.array_equal(open_dataset(stored, shape=shape, fields="image", dtype=torch.uint8)[:], images)


def test_two_axes_that_could_be_the_channels_ask_for_shape():
    ways = after_error(np.zeros((5, 3, 64, 2), np.uint8), "first or last axis", fields="image")
    assert [data[0].shape for data in ways.values()] == [(3, 64, 2), (2, 3, 64)]


def test_no_column_of_a_table_without_a_header_is_guessed():
    rows = [f"{n}.png  {n % 3}  {('glass', 'steel')[n % 2]}\n" for n in range(6)]
    Path(flat_folder(), "labels.csv").write_text("".join(rows))
    ways = after_error("data", 'label="2".*label="3"')
    assert [data.targets.tolist() for name, data in ways.items() if "label=" in name] == [[0, 1, 2] * 2, [0, 1] * 3]


def test_a_header_is_not_taken_for_a_missing_row():
    Path(flat_folder(), "metadata.csv").write_text("file_name,text\n" + "".join(f"{n}.png,a {n}\n" for n in range(5)))
    with pytest.raises(DataError, match="no row for '5.png'") as error:
        open_dataset("data")
    assert 'label="2"' not in str(error.value)


@pytest.mark.parametrize(
    ("above", "line"),
    [
        ("", "{}.png\t{}\t\n"),
        ("", "{}.png\t{}\t\t\r\n"),
        ("Export of 3 May\n\nfile\tkind\n", "{}.png\t{}\n"),
        ("Export, final\t\n\t\nfile\tkind\t\n", "{}.png\t{}\t\n"),
        ("Export, final\nfile;kind\n", "{}.png;{}\n"),
        ("sep=;\nfile;kind\n", "{}.png;{}\n"),
        (",kind\n", "{}.png,{}\n"),
        ("My labels, v2\n\nfile,label\n", "{}.png,{}\n"),
        ("0,1\n", "{}.png,{}\n"),
    ],
)
def test_a_table_may_have_titles_and_trailing_delimiters(above, line):
    rows = [line.format(number, ("big cat", "dog")[label]) for number, label in enumerate(LABELS)]
    Path("table.txt").write_text(above + "".join(rows))
    data = open_dataset(flat_folder(), labels="table.txt")
    assert holds(data, IMAGES, LABELS)
    assert data.classes == ["big cat", "dog"]


def test_a_table_in_another_encoding_names_the_argument():
    rows = [f"{number}.png;{('Käfer', 'Möwe')[label]}\n" for number, label in enumerate(LABELS)]
    Path(flat_folder(), "labels.csv").write_text("Datei;Größe\n" + "".join(rows), "cp1252")
    for options in ({}, {"label": "Größe"}):
        with pytest.raises(DataError, match='not UTF-8.*encoding="cp1252"'):
            open_dataset("data", **options)
    assert open_dataset("data", label="Größe", encoding="cp1252").classes == ["Käfer", "Möwe"]
    assert open_dataset(convert("data", "a.h5", text_encoding="cp1252")).classes == ["Käfer", "Möwe"]
    with pytest.raises(ValueError, match="encoding must be"):
        open_dataset("data", encoding="png")


@pytest.mark.parametrize("word", ["NA", "nan", "#N/A", "<NA>", "null"])
def test_one_set_of_words_means_a_missing_value(word):
    Path("a.csv").write_text(f"size,label\n1.5,na\n{word},{word}\n2.5,Na\n")
    assert open_dataset("a.csv", fields="size")[1].isnan()
    with pytest.raises(DataError, match="line 3: the label is missing"):
        open_dataset("a.csv", fields=("size", "label"))


@pytest.mark.parametrize("suffix", ["jfif", "jpe", "avif", "pgm", "gif", "tga", "jp2", "pcx", "TGA"])
def test_any_suffix_that_pillow_opens_is_an_image_in_a_folder_and_in_a_tar(suffix):
    class_folders("data", "ant", "cat")
    os.mkdir("data/bee")
    Image.fromarray(IMAGES[2]).save(f"data/bee/bee.{suffix}")
    with tarfile.open("data.tar", "w") as archive:
        archive.add("data")
    expected = np.array(Image.open(f"data/bee/bee.{suffix}").convert("L"))
    for path in ("data", "data.tar", convert("data", "a.h5", mode="L", fields=("image", "label"))):
        data = open_dataset(path, dtype=torch.uint8, mode=None if path == Path("a.h5") else "L")
        assert data.classes == ["ant", "bee", "cat"]
        assert np.array_equal(data[2][0][0], expected)


@pytest.mark.parametrize(("name", "content"), [("a.heic", b"heic"), ("a", made.png(IMAGES[0]))])
def test_a_class_whose_images_cannot_be_read_does_not_vanish(name, content):
    made.folder({f"bee/{name}": content, "docs/notes.txt": b"notes"}, class_folders("data", "ant", "cat"))
    with pytest.raises(DataError, match="class 'bee'"):
        open_dataset("data")


def test_a_preview_beside_the_class_folders_is_no_sample():
    made.folder({"preview.png": made.png(IMAGES[5])}, class_folders("data", "ant", "cat"))
    assert open_dataset("data").targets.tolist() == [0, 0, 1, 1]
    assert len(open_dataset("data", fields="image")) == 4
    with pytest.raises(DataError, match="preview.png.*fields="):
        convert("data", "a.h5")
    with pytest.raises(DataError, match="outside the class folders"):
        open_dataset(flat_folder())


def test_numbered_frames_come_in_numeric_order():
    os.mkdir("run"), os.mkdir("stacks")
    for number in range(12):
        tifffile.imwrite(f"run/frame_{number}.tif", np.full((4, 5), number, np.uint16))
        made.h5(f"stacks/part_{number}.h5", data=np.full((1, 4, 5), number))
    for path in ("run/frame_*.tif", ["run/frame_*.tif"], "stacks"):
        assert FrameDataset(path)[:][:, 0, 0].tolist() == list(range(12))
    assert FrameDataset(["run/frame_10.tif", "run/frame_2.tif"])[:][:, 0, 0].tolist() == [10, 2]
    with pytest.raises(DataError, match=r"FrameDataset\('.*run/\*\.tif'\)"):
        FrameDataset("run")


@pytest.mark.parametrize("name", ["dev", "eval", "holdout"])
@pytest.mark.parametrize("inner", ["", "/images"])
def test_a_folder_of_any_name_is_compared_with_the_training_folder(name, inner):
    class_folders(f"train{inner}", "ant", "bee", "cat")
    (data,) = after_error(class_folders(name + inner, "ant", "cat"), "lacks the class 'bee'").values()
    assert data.targets.tolist() == [0, 0, 2, 2]


def test_a_table_is_compared_with_the_training_data_that_is_open():
    frame = pd.DataFrame(IMAGES.reshape(6, -1)).add_prefix("pixel").assign(label=["elk", "fox", "gnu"] * 2)
    frame.to_csv("train.csv", index=False)
    frame[frame.label != "fox"].to_csv("val.csv", index=False)
    training = open_dataset("train.csv")
    (data,) = after_error("val.csv", "lacks the class 'fox'").values()
    assert data.classes == training.classes
    assert data.targets.tolist() == [0, 2, 0, 2]


@pytest.mark.parametrize(
    ("image", "boxes", "kind"),
    [
        ("images/0.png", "labels/0.txt", "YOLO"),
        ("images/train/0.png", "labels/train/0.txt", "YOLO"),
        ("JPEGImages/0.png", "Annotations/0.xml", "VOC"),
    ],
)
def test_a_detection_dataset_is_named_as_one(image, boxes, kind):
    made.folder({image: made.png(IMAGES[0]), boxes: b"0 0.5 0.5 0.1 0.1"}, "data")
    with pytest.raises(DataError, match=f"{kind} boxes.*does not read boxes"):
        open_dataset("data")


def test_a_table_of_boxes_is_named_as_one():
    rows = "".join(f"{n % 6}.png,cat,1,2,3,{n}\n" for n in range(8))
    Path("boxes.csv").write_text("filename,class,xmin,ymin,xmax,ymax\n" + rows)
    with pytest.raises(DataError, match="table of boxes"):
        open_dataset(flat_folder(), labels="boxes.csv")


def test_a_dataframe_is_refused_with_the_way_in():
    with pytest.raises(TypeError, match="no DataFrame.*to_numpy"):
        open_dataset(pd.DataFrame(IMAGES.reshape(6, -1)))


def test_a_corrupt_zarr_chunk_is_a_data_error():
    zarr.create_array("a.zarr", data=IMAGES, chunks=(2, 8, 8))
    Path("a.zarr/c/1/0/0").write_bytes(b"corrupt")
    with pytest.raises(DataError, match="rows 2:4.*chunk"):
        open_dataset(zarr.open("a.zarr"), labels=LABELS)[3]


def test_a_tiff_past_the_limit_on_pixels_is_refused():
    stream = io.BytesIO()
    tiles = (np.zeros((1024, 1024), np.uint8) for _ in range(400))
    tifffile.imwrite(stream, tiles, shape=(20_000, 20_000), dtype=np.uint8, tile=(1024, 1024), compression="zlib")
    Path("a.tif").write_bytes(stream.getvalue())
    with pytest.raises(DataError, match="over the limit"):
        open_dataset("a.tif", fields="image")


def test_json_lines_with_ever_new_keys_take_little_memory():
    def write(count):
        records = ({"file_name": f"{n}.png", "label": n % 2, f"key{n}": 1} for n in range(count))
        Path("labels.jsonl").write_text("\n".join(map(json.dumps, records)))

    paths = [f"{flat_folder()}/{number}.png" for number in range(6)]
    write(2500)
    tracemalloc.start()
    assert holds(open_dataset(paths, labels="labels.jsonl"), IMAGES, LABELS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 << 20
    write(5000)
    with pytest.raises(DataError, match="number of keys.*over the limit"):
        open_dataset(paths, labels="labels.jsonl")


@pytest.mark.parametrize(
    ("above", "line", "label", "classes"),
    [("", "{}.png,pet;{}\n", None, ["pet;0", "pet;1"]), ("6\nSmiling\n", "{}.png {}\n", "Smiling", ["0", "1"])],
)
def test_the_delimiter_is_the_one_after_the_file_names(above, line, label, classes):
    Path("table.txt").write_text(above + "".join(line.format(*pair) for pair in enumerate(LABELS)))
    data = open_dataset(flat_folder(), labels="table.txt", label=label)
    assert holds(data, IMAGES, LABELS)
    assert data.classes == classes


def test_a_list_of_checksums_gives_no_labels():
    Path(flat_folder(), "md5sums.txt").write_text("".join(f"{'abcdef'[n] * 32}  {n}.png\n" for n in range(6)))
    with pytest.raises(DataError, match="no labels"):
        open_dataset("data")


def test_named_arrays_whose_rows_could_be_images_ask_for_shape():
    made.folder({f"{name}.npy": made.npy(np.zeros((128, 100), np.uint8)) for name in ("liver", "lung")}, "scans")
    ways = after_error("scans", "shape=", fields="image")
    assert [len(data) for data in ways.values()] == [256, 2]


def test_the_advice_for_one_image_of_many_channels_gives_those_channels():
    ways = after_error(np.zeros((32, 32, 8), np.uint8), "shape=", fields="image")
    assert [data[:].shape for data in ways.values()] == [(32, 1, 32, 8), (1, 8, 32, 32)]


def test_rows_of_a_dataframe_are_compared_with_the_dataset_that_is_open():
    folder = made.folder({f"{n}.png": made.png(image) for n, image in enumerate(IMAGES)}, "train_images")
    frame = pd.DataFrame({"path": [f"{folder}/{n}.png" for n in range(6)], "label": ["oak", "pine", "yew"] * 2})
    training = open_dataset(frame.path[:3], labels=frame.label[:3])
    held_out = frame.loc[[3, 5]]
    with pytest.raises(DataError, match="lacks the class 'pine'.*classes="):
        open_dataset(held_out.path, labels=held_out.label)
    assert open_dataset(held_out.path, labels=held_out.label, classes=training.classes).targets.tolist() == [0, 2]


def test_folders_called_images_and_masks_are_classes_if_the_user_lists_them():
    files = {f"{name}/{n}.png": made.png(IMAGES[n]) for name in ("images", "masks") for n in range(2)}
    assert open_dataset(made.folder(files), classes=["images", "masks"]).targets.tolist() == [0, 0, 1, 1]
