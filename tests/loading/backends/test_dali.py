import functools
import itertools
import sys
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import StackDataset

import made
from emnist_io import DataError, Loader, convert, open_dataset
from emnist_io import transforms as T
from emnist_io.dali import DaliLoader

IMAGES, LABELS = made.glyphs(25)


@pytest.fixture
def device():
    return "cpu"


@pytest.fixture
def source():
    made.require_module("nvidia.dali")
    return made.h5("a.h5", x=IMAGES, y=LABELS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
@pytest.mark.parametrize(
    ("format", "encoding", "words"),
    [
        ("csv", None, "no encoded"),
        ("hdf5", None, "no encoded"),
        ("tar", "npy", "no encoded"),
        ("tar", "png", "PNG on the CPU"),
        ("files", "png", "PNG on the CPU"),
        ("tar", "jpeg", "decodes JPEG"),
    ],
)
def test_batches_equal_the_native_loaders(source, format, encoding, words, dtype, device):
    data = open_dataset(convert(source, "out", format=format, encoding=encoding), dtype=dtype, transpose=True)
    loader = DaliLoader(data, 8, True, seed=1, device=device)
    assert words in loader.backend and ("CPU backend" in loader.backend) == (device == "cpu")
    for (images, labels), (expected, expected_labels) in zip(list(loader), Loader(data, 8, True, seed=1), strict=True):
        slack = (2 if dtype == torch.uint8 else 2.01 / 255) if encoding == "jpeg" else 0
        torch.testing.assert_close(images.cpu(), expected, rtol=0, atol=slack)
        assert labels.tolist() == expected_labels.tolist() and images.device.type == device


def test_color_pictures_come_out_channels_first(source):
    color = np.stack([IMAGES[:, :20], IMAGES[:, 8:], IMAGES[:, 4:24]], axis=1)
    data = open_dataset(
        convert(made.h5("b.h5", x=color), "out", format="tar", encoding="png"), dtype=torch.uint8, labels="none"
    )
    assert np.array_equal(next(iter(DaliLoader(data, 25)))[0], color)


@pytest.mark.parametrize("encoding", ["npy", "png"])
def test_augmentation_is_small_seeded_and_resumable(source, encoding):
    data = open_dataset(convert(source, "out", format="tar", encoding=encoding))
    turned = data.with_transform(T.RandomAffine(5, (0.04, 0.04), interpolation="bilinear"))
    whole, broken, resumed = (DaliLoader(turned, 5, seed=1) for _ in range(3))
    first, second = (torch.cat([images for images, _ in whole]) for _ in range(2))
    assert not torch.equal(first, second) and float(first.sum()) == pytest.approx(float(data[:][0].sum()), rel=0.05)
    list(itertools.islice(broken, 2))
    resumed.load_state_dict(broken.state_dict())
    assert torch.equal(torch.cat([images for images, _ in resumed]), first[10:])


def test_without_dali_the_error_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.dali", None)
    with pytest.raises(ImportError, match="pip install.*dali-cuda13"):
        DaliLoader(open_dataset(made.numbered("a.h5", 3)))


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.bool_])
@pytest.mark.parametrize("stacked", [False, True])
def test_a_mask_is_moved_with_its_image(source, dtype, stacked):
    masks = np.kron(np.random.default_rng(0).integers(0, 2, (25, 3, 4)), np.ones((1, 8, 8))).astype(dtype)
    opened = functools.partial(open_dataset, masks.astype(np.uint8) * 255, masks=masks)
    data = opened(fields=("mask", "image"), transform=T.RandomAffine(40, (0.15, 0.15), interpolation="bilinear"))
    loader = DaliLoader(StackDataset(torch.arange(25), data) if stacked else data, 7)
    assert "RandomAffine" in next(line for line in loader.explain().splitlines() if "in DALI" in line)
    moved, images = map(torch.cat, zip(*(batch[1] if stacked else batch for batch in loader), strict=True))
    assert moved.numpy().dtype == dtype and (moved.numpy() != masks).mean() > 0.2
    # Away from the edges of its squares, where DALI interpolates, the image has exactly the mask's values.
    sure = (images[:, 0] - 0.5).abs() > 0.26
    assert sure.float().mean() > 0.8 and torch.equal(moved[sure].bool(), images[:, 0][sure] > 0.5)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.int8, torch.float64])
def test_other_dtypes_come_through_and_are_warped_by_our_steps(source, dtype):
    top = 1e9 if dtype.is_floating_point else torch.iinfo(dtype).max
    images = (torch.rand(5, 1, 6, 6, dtype=torch.float64) * top).to(dtype)
    data = open_dataset(images, dtype=dtype, pixels=False, labels="none")
    assert next(iter(DaliLoader(data, 5)))[0].tolist() == images.tolist()
    turned = data.with_transform(T.RandomRotation(90))
    assert next(iter(DaliLoader(turned, 5, seed=1)))[0].tolist() == next(iter(Loader(turned, 5, seed=1)))[0].tolist()


def test_rotate_and_shift_point_to_random_affine(source):
    with pytest.raises(TypeError, match="RandomAffine"):
        DaliLoader(open_dataset(source), 5, rotate=5)


def test_the_users_code_follows_dali_on_the_callers_thread(source):
    def inverted(picture):
        assert threading.current_thread() is threading.main_thread()
        return picture.point(lambda level: 255 - level)

    data = open_dataset(source, transform=T.Compose([T.RandomCrop(20), inverted]))
    made.assert_same(list(DaliLoader(data, 5, seed=1, num_workers=2)), list(Loader(data, 5, seed=1)))


IMAGENET = [T.ToTensor(), T.Normalize((0.49, 0.46, 0.41), (0.23, 0.22, 0.22))]
PIPELINES = {
    "random crop": [T.RandomResizedCrop(32), T.RandomHorizontalFlip(), *IMAGENET],
    "floats first": [T.RandomResizedCrop((24, 40)), T.RandomVerticalFlip(), IMAGENET[1]],
    "middle": [T.Resize(40), T.CenterCrop(32), *IMAGENET],
    "padded": [T.RandomCrop(64, 5, pad_if_needed=True, fill=9), T.CenterCrop(70), T.PILToTensor()],
    "affine": [T.Resize((48, 40)), T.RandomAffine(30, (0.1, 0.2), (0.8, 1.2), 10, fill=99), T.ToTensor()],
    "partly": [T.RandomResizedCrop(32), T.ColorJitter(0.3), *IMAGENET],
}


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("shards", [False, True])
def test_color_photographs_get_the_native_loaders_transform_and_draws(source, name, shards, device):
    made.photographs(11, masks=True)
    Image.open("data/a/001.jpg").convert("CMYK").save("data/a/001.jpg")
    Image.open("data/a/002.jpg").convert("L").save("data/a/002.jpg")
    data = open_dataset("data", fields=("image", "mask", "label"))
    data = open_dataset(convert(data, "out", format="tar"), fields=("image", "mask", "label")) if shards else data
    data = data.with_transform(T.Compose(PIPELINES[name]))
    loader, level = DaliLoader(data, 4, True, seed=1, device=device), 1 / 255 / 0.22
    level = {"padded": 1, "affine": 1 / 255}.get(name, level)
    for (images, *rest), (expected, *expected_rest) in zip(loader, Loader(data, 4, True, seed=1), strict=True):
        assert (images.dtype, images.shape, images.device.type) == (expected.dtype, expected.shape, device)
        assert (images.cpu().float() - expected).abs().mean((1, 2, 3)).max() < 1.5 * level
        made.assert_same(rest, expected_rest)
    steps = [line for line in loader.explain().partition("mask:")[0].splitlines() if "whole batches, " in line]
    where = "in DALI, on the " + ("GPU" if device == "cuda" and name != "partly" else "CPU")
    assert [where in line for line in steps[:2]] == [True, name != "partly"] and (where in steps[-1]) == (
        name != "partly"
    )


def test_exif_and_a_step_that_dali_lacks(source):
    (tags := Image.Exif())[0x0112] = 6
    Image.open(made.photographs(4) + "/a/001.jpg").save("data/a/001.jpg", exif=tags)
    data = open_dataset("data", exif=True, transform=T.Compose([T.CenterCrop(40), T.PILToTensor()]))
    assert (next(iter(DaliLoader(data, 4)))[0].float() - data[:][0]).abs().max() <= 2
    loader = DaliLoader(data := data.with_transform(T.Resize((9, 9), "nearest")), 4)
    assert "not used" in loader.backend and torch.equal(next(iter(loader))[0], data[:][0])
    with pytest.raises(DataError, match="001.jpg.*000.jpg.*Resize"):
        DaliLoader(open_dataset("data"))


def test_a_mask_of_another_size_is_refused(source):
    made.folder({"a/001.mask.png": made.png(IMAGES[0])}, made.photographs(4, masks=True))
    with pytest.raises(DataError, match="001.mask.png"):
        list(DaliLoader(open_dataset("data", fields=("image", "mask"), transform=T.Resize((9, 9))), 4))


def test_two_batches_are_in_dali_at_once(source, monkeypatch):
    from nvidia.dali import Pipeline

    both, run = threading.Barrier(2, timeout=60), Pipeline.run
    monkeypatch.setattr(Pipeline, "run", lambda *arguments, **inputs: (both.wait(), run(*arguments, **inputs))[1])
    data = open_dataset(made.photographs(4), transform=T.Resize((1200, 1200)))
    assert len(list(DaliLoader(data, 1, num_workers=2))) == 4


def test_transparent_pictures_of_several_sizes(source):
    data = open_dataset(made.photographs(4), mode="RGBA", transform=T.Compose([T.CenterCrop(40), T.PILToTensor()]))
    assert torch.equal(next(iter(DaliLoader(data, 4)))[0], data[:][0])
