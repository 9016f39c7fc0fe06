"""Other people's HDF5 as labelled images."""

import h5py
import numpy as np
import pytest
import torch

import made
from emnist_io import DataError, convert, open_dataset

IMAGES, LABELS = made.glyphs(20, side=8, classes=9)


@pytest.mark.parametrize(
    "images", [IMAGES, IMAGES.reshape(20, -1), IMAGES[..., None], IMAGES[:, None], IMAGES.astype(">f8")]
)
@pytest.mark.parametrize(
    "labels", [LABELS, LABELS[:, None], LABELS[None], np.eye(9)[LABELS], LABELS.astype(np.float32)]
)
def test_layouts_are_found(images, labels):
    made.assert_reads(made.h5("a.h5", a=images, y=labels), IMAGES, LABELS)


def test_channels_last_becomes_channels_first():
    color = np.stack([IMAGES, IMAGES // 2, IMAGES // 3], axis=-1)
    made.assert_reads(made.h5("a.h5", x=color, y=LABELS), color.transpose(0, 3, 1, 2), LABELS)


def test_several_candidates_are_listed():
    path = made.h5("a.h5", train_x=IMAGES, train_y=LABELS, test_x=IMAGES[::-1], test_y=LABELS[::-1])
    with pytest.raises(DataError, match="'test_x'.*'train_x'.*images="):
        open_dataset(path)
    made.assert_reads(path, IMAGES[::-1], LABELS[::-1], images="test_x")
    with pytest.raises(DataError, match="has no 'x'.*'train_y'"):
        open_dataset(path, images="x")
    with pytest.raises(DataError, match='labels="a"; labels="b"'):
        open_dataset(made.h5("b.h5", x=IMAGES, a=LABELS, b=LABELS))


def test_labels_of_the_wrong_length_are_refused():
    with pytest.raises(DataError, match="cannot be the labels"):
        open_dataset(made.h5("a.h5", images=IMAGES, labels=LABELS[:-1]))


def test_one_late_fraction_keeps_the_scale_of_all():
    images = IMAGES.astype(np.float32)
    images[-1, 0, 0] = 0.5
    made.assert_reads(made.h5("a.h5", x=images, y=LABELS), images, LABELS, dtype=torch.float32)


def test_a_stray_value_in_the_notebook_layout_is_named():
    rows = made.table(*made.glyphs(40)).astype(np.float64)
    rows[33, 100] = 256
    with pytest.raises(DataError, match="row 33: found the value 256"):
        made.read_all(made.h5("emnist-balanced-train.h5", dataset_1=rows))


def test_host_cache_no_longer_needs_the_file(tmp_path):
    data = open_dataset(made.h5("a.h5", x=IMAGES, y=LABELS), cache="host", dtype=torch.uint8)
    (tmp_path / "a.h5").unlink()
    assert np.array_equal(data[:][0][:, 0], IMAGES)


def test_opens_while_h5py_holds_the_file():
    with h5py.File(made.h5("a.h5", x=IMAGES, y=LABELS)):
        made.assert_reads("a.h5", IMAGES, LABELS)


def test_a_newer_version_is_refused():
    with h5py.File(convert(made.h5("a.h5", x=IMAGES, y=LABELS), "b.h5"), "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(DataError, match="version is 99.*Upgrade"):
        open_dataset("b.h5")


def test_shape_never_scrambles_an_image():
    color = np.stack([IMAGES, IMAGES // 2, IMAGES // 3], axis=-1)
    made.assert_reads(made.h5("a.h5", x=color, y=LABELS), color.transpose(0, 3, 1, 2), LABELS, shape=(3, 8, 8))
    with pytest.raises(DataError, match="scramble"):
        open_dataset(made.h5("b.h5", x=IMAGES[:, :4]), shape=(8, 4))


def test_unrelated_arrays_are_not_taken_for_labels():
    made.assert_reads(
        made.h5("a.h5", x_train=IMAGES, y_train=LABELS, x_test=IMAGES),
        IMAGES,
        [-1] * 20,
        images="x_test",
        labels="none",
    )
    assert open_dataset(made.h5("b.h5", images=IMAGES, labels=[b"cat"] * 20, ids=np.arange(20))).classes == ["cat"]


def test_files_of_different_scales_are_not_mixed():
    with pytest.raises(DataError, match="b.h5.*scales differ"):
        open_dataset([made.h5("a.h5", x=IMAGES), made.h5("b.h5", x=IMAGES / 255)])
