"""Whatever the first transform is, only a few large images exist at a time, and a crop reads only what it keeps."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import made
from emnist_io import DataError, convert, open_dataset
from emnist_io import transforms as T
from emnist_io.transforms.engine import load_planning


def peak_megabytes(data):
    data[:1]
    tracemalloc.start()
    try:
        data[:]
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


FLIP, SHRINK = T.RandomHorizontalFlip(), T.Resize((16, 16))
PIPELINES = {
    "flip": T.Compose([FLIP, SHRINK]),
    "large crop": T.Compose([T.CenterCrop(900), FLIP, SHRINK]),
    "choice": T.RandomChoice([SHRINK, T.RandomCrop(16)]),
    "views": T.Compose([FLIP, T.Views([SHRINK, T.RandomCrop(16)])]),
}


@pytest.mark.parametrize("steps", PIPELINES)
@pytest.mark.parametrize("source", ["files", "arrays"])
def test_a_batch_of_large_images_and_masks_of_one_size_is_never_held_whole(steps, source):
    if source == "files":
        for name, shape in (("images", (1000, 1000, 3)), ("masks", (1000, 1000))):
            made.folder(dict.fromkeys((f"{n}.png" for n in range(48)), made.png(np.zeros(shape, np.uint8))), name)
        images, masks = "images", "masks"
    else:
        images, masks = np.zeros((48, 3, 1000, 1000), np.uint8), np.zeros((48, 1000, 1000), np.uint8)
    data = open_dataset(images, masks=masks, fields=("image", "mask"), transform=PIPELINES[steps], cache="none")
    assert peak_megabytes(data) < 36  # of 183


@pytest.mark.parametrize("source", ["one size", "several", "arrays"])
def test_strips_are_enlarged_a_few_at_a_time(source):
    strips = np.zeros((32, 20, 1500), np.uint8)
    if source != "arrays":
        strips = made.folder({f"{n}.png": made.png(x[:, n * (source == "several") :]) for n, x in enumerate(strips)})
    steps = T.Compose([T.Resize(256), T.CenterCrop(224)])
    assert peak_megabytes(open_dataset(strips, fields="image", transform=steps, dtype=torch.uint8)) < 40  # of 150


@pytest.mark.parametrize("fields", ["image", ("image", "mask")])
def test_large_images_that_opening_missed_are_decoded_a_few_at_a_time(fields):
    sides = [1000 if number % 10 in (2, 3, 4) else 8 for number in range(151)]
    for name, channels in (("images", 3), ("masks", 1)):
        files = {side: made.png(np.full((side, side, channels), side // 8, np.uint8).squeeze()) for side in (8, 1000)}
        made.folder({f"{number:03}.png": files[side] for number, side in enumerate(sides)}, name)
    masks = None if fields == "image" else "masks"
    data = open_dataset("images", masks=masks, fields=fields, transform=PIPELINES["flip"], dtype=torch.uint8)
    assert data._bare.table.fields["image"].stacks and peak_megabytes(data) < 30  # of 135
    for values in [data[:]] if fields == "image" else data[:]:
        assert values.flatten(1).amin(1).tolist() == [side // 8 for side in sides]


@pytest.mark.parametrize("source", ["memory", "npy", "h5"])
def test_a_crop_of_a_large_array_copies_only_the_crop(source):
    images = np.zeros((2, 4, 1024, 1024), np.float32)
    np.save("a.npy", images)
    path = {"memory": images, "npy": "a.npy", "h5": made.h5("a.h5", x=images)}[source]
    data = open_dataset(path, fields="image", transform=T.Compose([FLIP, T.RandomCrop(64)]), pixels=False)
    assert peak_megabytes(data) < 1


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrays")
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (5, 3, 40, 52), np.uint8)
    masks = random.integers(0, 4, (5, 40, 52), np.uint8)
    last = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
    ours = convert(open_dataset(images, masks=masks, fields=("image", "mask")), folder / "ours.h5")
    return [
        (images, {"masks": masks}),
        (last, {"masks": masks}),
        (images[:, :, ::-1], {"masks": masks[:, ::-1]}),
        (made.h5(folder / "last.h5", images=last, masks=masks), {}),
        (made.h5(folder / "turned.h5", images=last, masks=masks), {"transpose": True}),
        (made.h5(folder / "wide.h5", images=(images * 3.5).astype(">f4"), masks=masks), {}),
        (made.h5(folder / "gzip.h5", {"compression": "gzip"}, images=images, masks=masks), {}),
        (ours, {}),
    ]


STEPS = [FLIP, T.RandomVerticalFlip(), T.Pad(4, 7), T.Pad(3, 0, "reflect"), T.ToTensor(), T.RandomRotation(9)]
CROPS = [T.RandomCrop(12), T.CenterCrop((9, 60)), T.RandomCrop(10, 40), T.RandomResizedCrop(8), T.Resize(7, "nearest")]


@settings(max_examples=150)
@given(st.integers(0, 7), st.lists(st.sampled_from(STEPS), max_size=2), st.sampled_from(CROPS))
def test_reading_a_few_at_a_time_gives_the_same(sources, number, steps, crop):
    def batch(large):
        path, options = sources[number]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(load_planning, "_LARGE_ARRAY", large)
            data = open_dataset(path, fields=("image", "mask"), transform=T.Compose([*steps, crop]), **options)
        assert data._pipeline().table.lead.is_deferred == (large == 1)
        torch.manual_seed(0)
        return data[[3, 0, 4]]

    torch.testing.assert_close(batch(1), batch(1 << 30), rtol=0, atol=0)


@pytest.mark.parametrize("cache", ["auto", "none"])
def test_a_large_mask_of_another_size_than_its_image_is_refused(cache):
    made.folder({f"{n}.png": made.png(np.zeros((800, 800 + n), np.uint8)) for n in range(3)}, "images")
    made.folder({f"{n}.png": made.png(np.zeros((800, 800 + n % 2), np.uint8)) for n in range(3)}, "masks")
    data = open_dataset("images", masks="masks", fields=("image", "mask"), transform=SHRINK, cache=cache)
    made.assert_same(data[:2], data[:2])
    for _ in range(2):
        with pytest.raises(DataError, match="2.png: the mask"):
            data[:]
