"""A mask is never taken for a sample, a class or its own image."""

import glob
import os
import tarfile

import numpy as np
import pandas as pd
import pytest
import torch

import made
from emnist_io import DataError, open_dataset
from hints import after_error

IMAGES = made.glyphs(6, 8)[0]
MASKS = IMAGES // 99
WITH_MASKS = {"fields": ("image", "mask"), "dtype": torch.uint8}


def write(image_name, mask_name):
    for number, (image, mask) in enumerate(zip(IMAGES, MASKS, strict=True)):
        kind = "ab"[number // 3]
        files = {image_name.format(number, kind): made.png(image), mask_name.format(number, kind): made.png(mask)}
        made.folder(files, "data")
    return "data"


def assert_paired(data):
    images, masks = data[:]
    assert np.array_equal(images[:, 0], IMAGES)
    assert np.array_equal(masks, MASKS)


@pytest.mark.parametrize("fields", [("image", "label"), "image"])
@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [
        ("{1}/{0}.jpg", "{1}/{0}.png"),
        ("{0}.jpg", "{0}_mask.png"),
        ("{0}.png", "{0}-seg.png"),
        ("{0}_sat.png", "{0}_mask.png"),
    ],
)
def test_masks_beside_their_images_are_an_error_whose_advice_pairs_them(image_name, mask_name, fields):
    for path in (write(image_name, mask_name), "data/**/*.*"):
        (data,) = after_error(path, "may be the mask.*masks=", fields=fields).values()
        assert_paired(data)


def test_a_list_with_labels_may_have_images_that_share_a_stem():
    write("{1}/{0}.jpg", "{1}/{0}.png")
    assert open_dataset(sorted(glob.glob("data/*/*")), labels="parent").targets.tolist() == [0] * 6 + [1] * 6


@pytest.mark.parametrize("path", ["data/*.jpg", "data/*", "data"])
def test_a_mask_is_never_its_own_image(path):
    write("{0}.jpg", "{0}_mask.png")
    assert_paired(open_dataset(path, masks="data", **WITH_MASKS))
    images = sorted(glob.glob("data/*.jpg"))
    with pytest.raises(DataError, match="never its own image"):
        open_dataset(images, masks=images, **WITH_MASKS)


def test_a_folder_of_images_alone_has_no_masks():
    made.folder({f"{number}.png": made.png(image) for number, image in enumerate(IMAGES)}, "data")
    with pytest.raises(DataError, match="no image"):
        open_dataset("data", masks="data", **WITH_MASKS)


def test_images_and_masks_with_suffixes_of_their_own_are_paired():
    write("images/{0}_image.png", "masks/{0}_mask.png")
    assert len(open_dataset("data", fields="image")) == 6
    assert_paired(open_dataset("data", masks="masks", **WITH_MASKS))
    with pytest.raises(DataError, match="masks="):
        open_dataset("data")


@pytest.mark.parametrize("fields", [("image", "label"), "image"])
@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [
        ("images/a{0}.png", "masks/b{0}.png"),
        ("scans/a{0}.png", "Labels/b{0}.png"),
        ("{1}/images/{0}.png", "{1}/masks/{0}.png"),
        ("{1}/image/{0}.png", "{1}/ground_truth/{0}_mask.png"),
        ("JPEGImages/{0}.png", "SegmentationClass/{0}.png"),
    ],
)
def test_a_folder_of_masks_gives_no_samples_in_a_folder_or_a_tar(image_name, mask_name, fields):
    with tarfile.open("data.tar", "w") as archive:
        archive.add(write(image_name, mask_name))
    for path in ("data", "data/**/*.png", "data.tar"):
        with pytest.raises(DataError, match="masks="):
            open_dataset(path, fields=fields)


def test_such_a_folder_is_a_class_if_the_user_says_so():
    write("images/a{0}.png", "masks/b{0}.png")
    assert open_dataset("data", classes=["masks", "images"]).targets.tolist() == [1] * 6 + [0] * 6
    assert open_dataset("data", labels="parent").classes == ["images", "masks"]


def test_an_empty_folder_of_annotations_is_no_class():
    made.folder({"cat/0.png": made.png(IMAGES[0]), "dog/1.png": made.png(IMAGES[1])}, "data")
    os.mkdir("data/annotations")
    assert open_dataset("data").classes == ["cat", "dog"]


def test_masks_beside_their_images_in_a_tar_are_an_error():
    with tarfile.open("data.tar", "w") as archive:
        archive.add(write("{0}.png", "{0}_mask.png"))
    with pytest.raises(DataError, match="may be the mask.*masks="):
        open_dataset("data.tar", fields="image")


@pytest.mark.parametrize("container", [list, tuple, np.array, pd.Series])
@pytest.mark.parametrize("suffix", ["png", "npy"])
def test_masks_may_be_a_list_of_paths(container, suffix):
    encode = made.png if suffix == "png" else made.npy
    made.folder({f"{number}.png": made.png(image) for number, image in enumerate(IMAGES)}, "a")
    made.folder({f"{9 - number}.{suffix}": encode(mask) for number, mask in enumerate(MASKS)}, "b")
    images = sorted(glob.glob("a/*"))
    masks = container(sorted(glob.glob("b/*"), reverse=True))
    assert_paired(open_dataset(images, masks=masks, **WITH_MASKS))
    with pytest.raises(DataError, match="5 .*6 samples"):
        open_dataset(images, masks=masks[:5], **WITH_MASKS)
    with pytest.raises(DataError, match="no order"):
        open_dataset("a", masks=masks, **WITH_MASKS)


def test_the_advice_takes_an_array_beside_an_image_for_the_mask():
    for number, (image, mask) in enumerate(zip(IMAGES, MASKS, strict=True)):
        made.folder({f"{number}.png": made.png(image), f"{number}.npy": made.npy(mask)}, "data")
    (data,) = after_error("data", "masks=").values()
    assert_paired(data)
