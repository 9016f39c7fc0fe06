"""`convert` of other people's datasets, and what it says of fields that a format cannot hold."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, IterableDataset, Subset, TensorDataset

import made
from emnist_io import DataError, FrameDataset, convert, open_dataset

IMAGES, LABELS = made.glyphs(50, 6, classes=3)
COLOR = np.stack([IMAGES, IMAGES // 2, 255 - IMAGES], -1)
both_formats = pytest.mark.parametrize("format", ["hdf5", "tar"])


class Theirs:
    def __init__(self, sample, **attributes):
        self.sample = sample
        vars(self).update(attributes)

    def __len__(self):
        return 50

    def __getitem__(self, index):
        return self.sample(index)


@pytest.mark.parametrize("format", ["hdf5", "tar", "files", "csv"])
def test_pictures_with_class_names_as_torchvision_gives_them(format):
    data = Theirs(lambda n: (Image.fromarray(COLOR[n]), int(LABELS[n])), classes=["ant", "bee", "cat"])
    dest = convert(Subset(data, range(9, 50)), "out", format=format)
    made.assert_reads(dest, COLOR[9:].transpose(0, 3, 1, 2), LABELS[9:])
    assert format == "csv" or open_dataset(dest).classes == data.classes


@both_formats
def test_dicts_as_hugging_face_gives_them(format):
    def sample(n):
        return {
            "img": Image.fromarray(IMAGES[n]),
            "label": int(LABELS[n]),
            "text": "é" * n,
            "tokens": [n] * (n % 3),
            "meta": {"n": n},
        }

    dest = convert(Theirs(sample, features={"label": SimpleNamespace(names=["x", "y", "z"])}), "out", format=format)
    made.assert_reads(dest, IMAGES, LABELS)
    data = open_dataset(dest, fields=("text", "tokens", "meta"))
    made.assert_same(
        data[[5, 0]], (["é" * 5, ""], [torch.tensor([5, 5]), torch.tensor([], dtype=torch.int64)], [{"n": 5}, {"n": 0}])
    )
    assert data.classes == ["x", "y", "z"]


@both_formats
def test_floats_keep_their_scale_and_other_values_are_named_by_place(format):
    images, weights = torch.tensor(IMAGES[:, None]).float(), torch.linspace(0, 1, 50)
    dest = convert(TensorDataset(images, weights, torch.tensor(LABELS)), "out", format=format)
    made.assert_same(open_dataset(dest, fields=("image", "1", "2"))[:], (images, weights, torch.tensor(LABELS)))


@both_formats
def test_a_mask_stays_with_its_image_under_a_random_transform(format):
    def sample(n):
        image = np.random.randint(0, 256, (6, 6), np.uint8)
        return torch.tensor(image), Image.fromarray(image // 9, "P")

    images, masks = open_dataset(
        convert(Theirs(sample), "out", format=format), fields=("image", "mask"), dtype=torch.uint8
    )[:]
    made.assert_same(masks, images[:, 0] // 9)


@both_formats
def test_one_late_sample_widens_its_fields(format):
    def sample(n):
        return {
            "weight": 0.5 if n == 44 else n,
            "target": {"boxes": torch.ones(2 if n == 47 else 1, 4)},
            "note": None if n == 41 else "a",
        }

    weights, boxes, notes = open_dataset(
        convert(Theirs(sample), "out", format=format), fields=("weight", "target/boxes", "note")
    )[:]
    assert weights[43:46].tolist() == [43, 0.5, 45] and [len(each) for each in boxes[46:49]] == [1, 2, 1]
    assert notes[40:42] == ["a", None] and os.listdir() == ["out"]


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        (lambda n: {"a": 1} if n < 30 else {"b": 1}, r"Sample \d+ has the fields \['b'\]"),
        (lambda n: (IMAGES[n], object()), "'1' of sample 0 is object"),
        (lambda n: (IMAGES[n] / 255 if n == 44 else IMAGES[n], 0), "image of sample 44 is float64"),
    ],
)
def test_samples_that_cannot_be_written_are_named_and_leave_nothing(sample, words):
    with pytest.raises(ValueError, match=words):
        convert(Theirs(sample), "out.h5")
    assert not os.listdir()


def test_images_of_several_sizes_go_into_hdf5():
    data = open_dataset(convert(Theirs(lambda n: (IMAGES[n, : 5 + (n != 44)], 0)), "out.h5"), dtype=torch.uint8)
    assert np.array_equal(data[44][0][0], IMAGES[44, :5]) and np.array_equal(data[0][0][0], IMAGES[0, :6])


def test_what_is_no_map_style_dataset_is_refused():
    class Stream(IterableDataset):
        def __iter__(self):
            yield 1

        def __len__(self):
            return 1

    for source in (Stream(), iter([1])):
        with pytest.raises(TypeError, match="map-style"):
            convert(source, "out.h5")


@pytest.mark.parametrize("format", ["csv", "files"])
def test_a_format_says_which_fields_it_cannot_hold(format):
    with pytest.raises(ValueError, match=f"{format} format cannot hold 'mask', the files' names.*hdf5"):
        convert(open_dataset(IMAGES, masks=IMAGES, fields=("image", "mask", "__key__")), "out", format=format)


@both_formats
def test_a_concat_of_ours_keeps_pixels_classes_and_a_renamed_index(format):
    path = made.kaggle_csv("emnist-balanced-train.csv", *made.glyphs(5))
    data = open_dataset(path, fields={"x": "image", "y": "label", "row": "__index__"}, transform=torch.neg)
    found = open_dataset(
        convert(ConcatDataset([Subset(data, [4, 2]), data]), "out", format=format), fields=("image", "row")
    )
    made.assert_same(found[:3], (open_dataset(path)[[4, 2, 0]][0], torch.tensor([4, 2, 0])))
    assert found.classes == made.BALANCED


@both_formats
def test_fields_whose_names_our_layout_uses_are_kept_apart(format):
    path = made.h5(
        "a.h5", images=COLOR, labels=LABELS / 2, label=LABELS / 4, y=LABELS, **{"A b": LABELS, "a_b": -LABELS}
    )
    fields = ("image", "label", "images", "labels", "/label", "A b", "a_b")
    data = open_dataset(path, labels="y", fields=fields)
    made.assert_same(open_dataset(convert(data, "out", format=format), fields=fields)[:], data[:])


@both_formats
def test_the_mask_and_a_field_called_masks_are_kept_apart(format):
    dest = convert([{"image": IMAGES[0], "mask": IMAGES[1], "masks": IMAGES[2]}], "out", format=format)
    np.testing.assert_array_equal(open_dataset(dest, fields=("mask", "masks"))[0], IMAGES[1:3])


@both_formats
def test_frames_keep_the_names_of_their_fields(format):
    path = made.h5("a.h5", frames=IMAGES.astype(np.int32), shot=LABELS, label=LABELS / 2)
    dest = convert(FrameDataset(path, fields=("image", "shot", "label", "__index__")), "out", format=format)
    found = open_dataset(dest, fields=("image", "shot", "/label"), dtype=torch.int32)[:]
    made.assert_same(found, (torch.tensor(IMAGES[:, None]).int(), torch.tensor(LABELS), torch.tensor(LABELS / 2)))
    with pytest.raises(DataError, match='fields=\\("image", "/label"\\)'):
        open_dataset(dest)


def test_a_concat_of_unlike_parts_is_not_written_through_its_transforms():
    with pytest.raises(ValueError, match="differ"):
        convert(
            open_dataset(IMAGES, transform=torch.neg, labels="none") + open_dataset(IMAGES[:, :3], labels="none"),
            "out",
            format="tar",
        )


def test_truth_values_paths_and_arrays_of_objects():
    samples = [(IMAGES[n] > 9, n == 1, Path("a"), np.array([np.ones(1), np.ones(2)], object)) for n in range(2)]
    image, *rest = open_dataset(convert(samples, "out.h5"), fields=("image", "label", "2", "3"))[1]
    assert np.array_equal(image[0], IMAGES[1] > 9) and rest == [1, "a", [[1], [1, 1]]]
