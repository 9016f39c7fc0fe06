"""`convert` loses nothing unasked, in what it writes or in what it replaces."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

import made
from emnist_io import DataError, convert, open_dataset
from emnist_io.cli import main

IMAGES, LABELS = made.glyphs(6, 8, classes=3)
NAMES = np.array(["ant", "bee", "cat"])
both_formats = pytest.mark.parametrize("format", ["hdf5", "tar"])


def cells(path="cells.h5"):
    return made.h5(path, images=IMAGES, labels=LABELS, masks=IMAGES // 99, age=np.arange(6) / 2)


@both_formats
@pytest.mark.parametrize("source", ["tar", "folder", "npz", "parquet"])
def test_a_path_is_written_with_all_its_fields(source, format, tmp_path):
    scans = made.Scans(8)
    path, _, names = getattr(scans, source)(tmp_path)
    names = {key: name for key, name in names.items() if key != "wide age"}  # That one is in the JSON, which is kept.
    made.assert_same(open_dataset(convert(path, "copy", format=format), fields=names)[:], scans.batch(range(8), names))


_TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=12)
_FILE_NAMES = st.sampled_from([b"a", b"b c", "é".encode(), b"\xe9", b"\xff\xfe", b"x'y&z", b"0"])
_SAMPLES = st.fixed_dictionaries(
    {
        "class": st.sampled_from(["ant", "Bee queen", "蜂"]),
        "name": _FILE_NAMES,
        "side": st.integers(4, 6),
        "txt": _TEXT,
        "json": st.dictionaries(st.sampled_from("pq"), st.none() | _TEXT | st.lists(st.integers(-9, 9), max_size=2)),
    }
)


@settings(max_examples=12)
@given(st.lists(_SAMPLES, min_size=2, max_size=5), st.permutations(["hdf5", "tar"]))
def test_a_round_trip_through_both_formats_loses_nothing(tmp_path_factory, samples, formats):
    where, files = tmp_path_factory.mktemp("trip"), {}
    for n, sample in enumerate(samples):
        stem, image = f"{sample['class']}/{n}{os.fsdecode(sample['name'])}", IMAGES[n, : sample["side"]]
        files |= {f"{stem}.png": made.png(image), f"{stem}.mask.png": made.png(image // 99)}
        files |= {f"{stem}.txt": sample["txt"].encode(), f"{stem}.json": json.dumps(sample["json"]).encode()}
    path, fields = made.folder(files, where / "source"), ("image", "label", "mask", "txt", "json", "__key__")
    source = open_dataset(path, fields=fields)
    for number, format in enumerate([*formats, formats[0]]):
        copy = open_dataset(path := convert(path, where / str(number), format=format), fields=fields)
        made.assert_same(list(copy), list(source))
        assert copy.classes == source.classes


@pytest.mark.parametrize(
    ("source", "dest", "words"),
    [
        (cells, {"dest": "a.csv"}, "'mask', 'age'"),
        (lambda: made.folder(made.pairs(IMAGES, LABELS)), {"dest": "a", "format": "files"}, "the files' names"),
        (lambda: made.h5("b.h5", x=IMAGES, y=NAMES[LABELS].astype("S")), {"dest": "a.csv"}, "names of the classes"),
    ],
)
def test_what_a_format_cannot_hold_is_an_error_that_names_fields(source, dest, words, capsys):
    with pytest.raises(ValueError, match=f"cannot hold.*{words}.*fields="):
        convert(path := source(), **dest)
    assert main(["convert", path, dest["dest"], "--format", dest.get("format", "csv")]) == 1
    assert "--fields" in capsys.readouterr().err and not os.path.exists(dest["dest"])
    assert np.array_equal(made.read_all(convert(path, fields=("image", "label"), **dest))[0][:, 0], IMAGES)


def test_the_command_keeps_all_fields_too():
    assert main(["convert", cells(), "a.h5", "--quiet"]) == 0
    made.assert_same(*(open_dataset(x, fields=("mask", "age"))[:] for x in ("a.h5", "cells.h5")))


def test_a_field_that_some_samples_lack_is_an_error_that_names_fields():
    with pytest.raises(DataError, match="has no .txt.*fields="):
        convert(made.folder([*made.pairs(IMAGES, LABELS), ("0.txt", b"a")]), "a.h5")


@both_formats
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_pictures_of_one_size_keep_their_orientation(format, kind):
    sideways = Image.Exif()
    sideways[0x0112] = 3
    tagged = {
        f"a/{n:02}.png": made.png(made.photograph(8, 8, n), kind, exif=sideways if n == 1 else b"") for n in range(40)
    }
    copy = convert(made.folder(tagged), "copy", format=format)
    for exif in (False, True):
        made.assert_same(open_dataset(copy, exif=exif)[:], open_dataset("data", exif=exif)[:])
    with pytest.raises(ValueError, match="EXIF orientation.*fields="):
        convert("data", "arrays", format="tar", encoding="npy")


@pytest.mark.parametrize("name", ["boxes", "depth"])
def test_resize_refuses_a_field_that_would_no_longer_fit(name):
    path = made.h5("a.h5", images=IMAGES, labels=LABELS, **{name: np.ones((6, 4)) if name == "boxes" else IMAGES / 9})
    with pytest.raises(ValueError, match=f"resize= would not fit the field '{name}'.*fields="):
        convert(path, "b.h5", resize=4)
    assert open_dataset(convert(path, "b.h5", fields=("image", "label"), resize=4))[0][0].shape == (1, 4, 4)


@both_formats
def test_replacing_the_source_never_loses_any_of_it(format):
    path, fields = convert(cells(), "ours", format=format), ("image", "label", "mask", "age")
    whole, options = open_dataset(path, fields=fields, cache="host"), {"format": format, "overwrite": True}
    expected = whole[:]
    for source, more in (
        (open_dataset(path), {}),
        (path, {"fields": fields[:3]}),
        (path, {"resize": 4}),
        (Subset(whole, [0, 1]), {}),
        (open_dataset(IMAGES, labels="ours") if format == "hdf5" else open_dataset("ours/*.tar"), {}),
    ):
        with pytest.raises(FileExistsError, match="is not replaced"):
            convert(source, path, **options, **more)
    made.assert_same(open_dataset(convert(path, path, **options), fields=fields)[:], expected)
    twice = ConcatDataset([open_dataset(path, fields=fields)] * 2)
    assert len(open_dataset(convert(twice, path, **options))) == 12


def test_nothing_is_replaced_that_we_did_not_write():
    data = open_dataset(IMAGES, labels=LABELS)
    Path("notes.csv").write_text("a,b\n1,2\n")
    made.folder({"README.md": b"mine"}, convert(data, "shards", format="tar"))
    made.folder({"00/mine.png": made.png(IMAGES[0])}, convert(data, "files", format="files"))
    with h5py.File(convert(data, "added.h5"), "r+") as file:
        file["dark"] = np.zeros(3)
    before = {path: path.read_bytes() for path in [Path(cells()), *Path().rglob("*")] if path.is_file()}
    for dest in ("cells.h5", "notes.csv", "shards", "files", "added.h5"):
        with pytest.raises(FileExistsError, match="is not replaced"):
            convert(data, dest, format={"shards": "tar", "files": "files"}.get(dest), overwrite=True)
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for dest in ("ours.csv", "ours.csv.gz", "ours.h5"):
        convert(Subset(data, [0]), dest)
        assert torch.equal(open_dataset(convert(data, dest, overwrite=True)).targets, data.targets)


def pictures(folder="", count=6, ending=".png"):
    return {f"{folder}p{n}{ending}": made.png(IMAGES[n]) for n in range(count)}


def table(column, values):
    return "\n".join([f"file,{column}", *(f"p{n}.png,{value}" for n, value in enumerate(values))]).encode()


def groups(**attributes):
    arrays = {f"s{n}__image": IMAGES[n] for n in range(6)} | ({} if attributes else {"s3__mask": IMAGES[3]})
    with h5py.File(made.h5("a.h5", **arrays), "r+") as file:
        for group in file.values():
            group.attrs.update(attributes)
    return "a.h5"


def files_of_which_one_has_masks():
    made.h5("0.h5", images=IMAGES, labels=LABELS)
    return ["0.h5", cells("1.h5")]


def with_pickles():
    np.savez("a.npz", x=IMAGES, y=LABELS, names=np.array([None] * 6))
    return "a.npz"


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (lambda: made.folder(pictures("images/") | pictures("masks/", 5)), "masks"),
        (lambda: made.folder(pictures() | {"p3.mask.png": made.png(IMAGES[3])}), "mask.png"),
        (lambda: made.folder(pictures() | {"p3.txt": b"a"}), "txt"),
        (lambda: made.folder(pictures("images/") | pictures("labels/", ending=".txt")), "labels"),
        (
            lambda: made.folder(pictures() | {"labels.csv": table("label", LABELS), "b.csv": table("x", LABELS)}),
            "b.csv",
        ),
        (groups, "mask"),
        (lambda: groups(site=3), "site"),
        (files_of_which_one_has_masks, "age"),
        (with_pickles, "names"),
    ],
)
def test_what_goes_with_samples_and_is_no_field_is_never_dropped_unasked(source, name):
    with pytest.raises(DataError, match=f"{name}.*fields="):
        convert(path := source(), "out.h5")
    assert np.array_equal(open_dataset(convert(path, "out.h5", fields="image"), fields="image")[:6][:, 0] * 255, IMAGES)


def test_captions_without_labels_are_kept_and_a_path_takes_the_arguments_of_open_dataset():
    convert(made.folder(pictures() | {"metadata.csv": table("text", "abcdef")}), "a.h5")
    assert open_dataset("a.h5", fields="text")[:] == list("abcdef")
    convert(
        made.h5("b.h5", x=IMAGES, writer=LABELS, outline=IMAGES // 99),
        "c.h5",
        images="x",
        labels="writer",
        masks="outline",
    )
    labels, masks = open_dataset("c.h5", fields=("label", "mask"))[:]
    assert np.array_equal(labels, LABELS) and np.array_equal(masks, IMAGES // 99)


def test_pictures_are_not_replaced_by_arrays_which_have_no_tags():
    path = convert(made.folder(pictures()), "shards", format="tar", encoding="png")
    with pytest.raises(FileExistsError, match="images that this conversion changes"):
        convert(path, path, format="tar", encoding="npy", overwrite=True)
    with pytest.raises(FileExistsError, match="exif= would encode anew"):
        convert(path, path, format="tar", exif=True, overwrite=True)
