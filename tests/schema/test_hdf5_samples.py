"""HDF5 that is not a plain stack: encoded images, compound arrays, and a file or a group for each sample."""

import io

import h5py
import numpy as np
import pytest
from PIL import Image

import made
from emnist_io import DataError, Loader, open_dataset
from hints import after_error, holds, without_labels

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 6, 8, 3), np.uint8)
LABELS = np.arange(12) % 3
BLOBS = [made.png(image[:, :, :] // (n + 1)) for n, image in enumerate(IMAGES)]
DECODED = IMAGES // np.arange(1, 13, dtype=np.uint8)[:, None, None, None]


@pytest.mark.parametrize("way", ["varying", "varying chunks", "strings", "padded"])
def test_encoded_pictures(way):
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        file["labels"] = np.array(["ant", "bee", "cat"], object)[LABELS]
        if way == "strings":
            file["png"] = np.array(BLOBS)
        elif way == "padded":
            file["png"] = np.array(BLOBS, "S301").view(np.uint8).reshape(12, -1)
        else:
            options = {"chunks": (5,), "compression": "gzip"} if "chunks" in way else {}
            array = file.create_dataset("png", (12,), h5py.vlen_dtype(np.uint8), **options)
            for n in reversed(range(12)):
                array[n] = np.frombuffer(BLOBS[n], np.uint8)
    data = open_dataset("a.h5", cache="none")
    assert holds(data, DECODED, LABELS) and data.classes == ["ant", "bee", "cat"]


@pytest.mark.parametrize("encoding", ["BMP", "TIFF", "WEBP"])
def test_padded_pictures_keep_the_zeros_that_they_end_in(encoding):
    images, blobs = IMAGES.copy(), []
    images[:, [0, -1]] = 0
    for image in images:
        Image.fromarray(image).save(stream := io.BytesIO(), encoding, lossless=True)
        blobs.append(stream.getvalue())
    assert any(blob.endswith(b"\0") for blob in blobs)
    with h5py.File("a.h5", "w") as file:
        file["images"], file["labels"] = np.array(blobs, "S501").view(np.uint8).reshape(12, -1), LABELS
    assert holds(open_dataset("a.h5"), images, LABELS)


def test_a_picture_that_was_never_written_is_named():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("images", (2,), h5py.vlen_dtype(np.uint8))[0] = np.frombuffer(BLOBS[0], np.uint8)
    with pytest.raises(DataError, match="images, row 1: the image is empty"):
        open_dataset("a.h5", labels="none")[:]


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_compound_arrays(options):
    table = np.zeros(12, [("id", "i2"), ("image", "u1", (6, 8, 3)), ("label", ">i4"), ("name", "S4")])
    table["id"], table["image"], table["label"], table["name"] = np.arange(12), IMAGES, LABELS, b"abc"
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("samples", data=table, **options)
    data = open_dataset("a.h5", fields=("image", "label", "samples/name"))
    assert holds(data, IMAGES, LABELS) and data[3][2] == "abc" and ("h5py" in repr(data)) == bool(options)


def fill(group, n, way):
    image = np.frombuffer(made.png(IMAGES[n]), np.uint8) if way == "encoded" else IMAGES[n]
    group.create_dataset("image", data=image, compression="gzip" if way == "gzip" else None)
    group["outline"], group["age"], group["note"] = IMAGES[n, :, :, 0] // 99, n / 2, f"scan {n}"
    {"attribute": group.attrs, "image attribute": group["image"].attrs}.get(way, group)["label"] = LABELS[n]


@pytest.mark.parametrize("way", ["plain", "gzip", "attribute", "image attribute", "encoded"])
@pytest.mark.parametrize("path", ["groups.h5", "files/*.h5", "files"])
def test_a_group_or_a_file_for_each_sample(path, way):
    made.folder({"README": b""}, "files")
    with h5py.File("groups.h5", "w") as together:
        for n in range(12):
            with h5py.File(f"files/{n:02}.h5", "w") as file:
                fill(file, n, way), fill(together.create_group(f"scans/{n:02}"), n, way)
    data = open_dataset(path, masks="outline", fields=("image", "label", "mask", "age", "note"))
    _, _, masks, ages, notes = next(iter(Loader(data, 12)))
    assert holds(data, IMAGES, LABELS) and np.array_equal(masks, IMAGES[..., 0] // 99)
    assert ages.tolist() == [n / 2 for n in range(12)] and notes[5] == "scan 5" and "age" in data.fields
    assert open_dataset(path, fields="age")[:].tolist() == ages.tolist()


def test_groups_of_subsets_and_of_classes():
    made.h5("a.h5", **{f"{('test', 'train')[n > 2]}__{'pq'[n % 2]}__{n}__image": IMAGES[n] for n in range(7)})
    test, training = after_error("a.h5", "several parts of a dataset", labels="parent").values()
    assert holds(test, IMAGES[[0, 2, 1]], [0, 0, 1]) and len(training) == 4
    assert without_labels("a.h5", images="test/*/image")['labels="parent"'].classes == ["p", "q"]


def test_a_group_that_lacks_its_label_is_named():
    with pytest.raises(DataError, match="b: has no 'label', unlike 'a'"):
        open_dataset(made.h5("a.h5", a__image=IMAGES[0], a__label=1, b__image=IMAGES[1]))


def test_one_dark_file_does_not_change_the_scale_of_the_others():
    paths = [made.h5(f"{n}.h5", image=IMAGES[0].astype(np.uint16) * n, label=n) for n in (1, 9)]
    assert open_dataset(paths)[:][0].amax((1, 2, 3)).tolist() == [IMAGES[0].max(), int(IMAGES[0].max()) * 9]
