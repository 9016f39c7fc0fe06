"""Custom code sees what it sees under torchvision, and whatever has been patched runs as written."""

import functools
import io
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import stock
import torch
from PIL import Image, ImageOps, PngImagePlugin
from torch.utils.data import DataLoader, StackDataset, Subset

import made
from benchmarks import reference
from benchmarks.reference import torchvision
from emnist_io import DataError, Loader, open_dataset
from emnist_io import transforms as T
from emnist_io.codecs.image_decoder import PillowDecoder
from piping import opened, slow_steps

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


def assert_same_batches(dataset, **options):
    theirs, ours = (torch.manual_seed(0) and list(cls(dataset, 5, **options)) for cls in (DataLoader, Loader))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def encoded(picture, kind, **options):
    picture.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def folder_of(files, transform):
    return torchvision().datasets.ImageFolder(made.folder({f"a/{n}.jpg": x for n, x in enumerate(files)}), transform)


def sideways(side, kind):
    tags = Image.Exif()
    tags[0x0112] = 6
    return [encoded(Image.fromarray(made.photograph(side, side, n)), kind, exif=tags) for n in range(6)]


@pytest.mark.parametrize("side", [16, 200])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_transpose_turns_the_image(v1, side, kind):
    for before in ([], [v1.Resize(12)], [v1.RandomHorizontalFlip(1)], [made.clone, v1.CenterCrop(9)]):
        dataset = folder_of(sideways(side, kind), v1.Compose([*before, ImageOps.exif_transpose, v1.ToTensor()]))
        assert_same_batches(dataset)
        assert_same_batches(Subset(dataset, [4, 2]))  # from the cache


def test_an_image_that_exif_has_turned_is_not_turned_again():
    folder = made.folder({f"a/{n}.jpg": each for n, each in enumerate(sideways(16, "JPEG"))})
    upright = open_dataset(folder, exif=True)[:][0]
    for exif in (True, False):
        assert torch.equal(open_dataset(folder, exif=exif, transform=ImageOps.exif_transpose)[:][0], upright)
        assert torch.equal(
            open_dataset(folder, exif=exif, transforms=lambda x, _: ImageOps.exif_transpose(x))[:], upright
        )


def test_a_pngs_text_is_there_wherever_it_lies_in_the_file(v1):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("angle", "7")
    early = encoded(Image.new("RGB", (4, 4)), "PNG", pnginfo=notes)
    start = early.index(b"tEXt") - 4
    text = early[start : start + 12 + len("angle 7")]
    late = early.replace(text, b"")[:-12] + text + early[-12:]
    assert_same_batches(folder_of([early, late, made.png(np.zeros((4, 4, 3), np.uint8))], lambda x: len(x.info)))


class Turning:
    """It picks an angle for each image, and reports that later."""

    def __call__(self, image):
        self.turns = int(torch.randint(4, ()))
        image.info["turns"] = self.turns
        return image.rotate(90 * self.turns)

    def as_label(self, label):
        return self.turns if label % 2 else self.turns + 0.5

    def into_tensor(self, image):
        return image + self.turns


@pytest.mark.parametrize("name", ["CIFAR10", "ImageFolder"])
@pytest.mark.parametrize("workers", [0, 2])
def test_state_passes_from_one_piece_of_custom_code_to_the_next(tv, name, workers):
    turning = Turning()
    crop, finish = tv.CenterCrop(8), [tv.ToTensor(), tv.Normalize([0.5], [0.2])]
    pipelines = [
        ([crop, turning, *finish], turning.as_label),
        ([turning, crop, tv.ToTensor(), turning.into_tensor, finish[1]], None),
        ([turning, crop, lambda image: image.point(lambda x: x // (1 + image.info["turns"])), *finish], abs),
    ]
    for steps, target_transform in pipelines:
        dataset = stock.dataset(name, tv.Compose(steps))
        dataset.target_transform = target_transform
        assert_same_batches(dataset, num_workers=workers)


def test_large_jpegs_keep_each_samples_custom_code_together(v1):
    turning = Turning()
    dataset = folder_of(sideways(200, "JPEG"), v1.Compose([turning, v1.Resize(20), v1.ToTensor()]))
    dataset.target_transform = turning.as_label
    assert_same_batches(dataset)


def test_only_what_stands_between_custom_code_leaves_the_batch():
    calls = []

    def note(name):
        return lambda value: calls.append(name) or value

    def steps(name):
        return T.Compose([T.CenterCrop(8), T.RandomApply([note(name)], 1), T.ToTensor()])

    views = opened(T.Views([steps("a"), steps("b")]), target_transform=note("c"))
    stacked = StackDataset(opened(steps("a")), opened(steps("b"), target_transform=note("c")))
    for dataset in (views, stacked):
        calls.clear()
        list(Loader(dataset, 8))
        assert calls == ["a", "b", "c"] * 40 and not {"CenterCrop((8, 8))", "ToTensor()"} & set(slow_steps(dataset))
    between = opened(T.Compose([T.CenterCrop(8), note("a"), T.ToTensor(), note("b"), T.Normalize(1, 2)]))
    assert slow_steps(between) == ["<lambda>", "ToTensor()", "<lambda>"]


def test_a_random_transform_between_custom_code_draws_as_in_torchvision_unless_there_is_a_seed(v1):
    assert_same_batches(
        stock.dataset("MNIST", v1.Compose([made.clone, v1.RandomRotation(90), v1.ToTensor(), torch.neg]))
    )
    plain, between = (opened(T.Compose([made.clone, v1.RandomRotation(90), *x])) for x in ([], [made.clone]))
    torch.testing.assert_close(list(Loader(between, 7, seed=1)), list(Loader(plain, 7, seed=1)), atol=0, rtol=0)


def mirrored(function):
    return functools.wraps(function)(lambda *arguments, **options: ImageOps.mirror(function(*arguments, **options)))


PATCHES = {
    "pil_loader": lambda tv: (tv.datasets.folder, "pil_loader", mirrored(tv.datasets.folder.pil_loader)),
    "Image.open": lambda tv: (Image, "open", mirrored(Image.open)),
    "get_params": lambda tv: (tv.transforms.RandomCrop, "get_params", staticmethod(lambda *_: (1, 2, 8, 8))),
    "a mock": lambda tv: (tv.transforms.RandomCrop, "get_params", mock.Mock(return_value=(1, 2, 8, 8))),
    "__call__": lambda tv: (tv.transforms.ToTensor, "__call__", lambda self, image: torch.ones(image.size)),
    "Compose": lambda tv: (tv.transforms.Compose, "__call__", lambda self, image: self.transforms[-1](image)),
    "functional": lambda tv: (tv.transforms.functional, "crop", mirrored(tv.transforms.functional.crop)),
    "v2's base": lambda tv: (tv.transforms.v2.RandomHorizontalFlip.__base__, "forward", lambda self, image: image),
    "ours": lambda tv: (T.RandomVerticalFlip, "forward", lambda self, image: image),
    "Subset": lambda tv: (Subset, "__getitems__", lambda self, indices: [self[0] for _ in indices]),
}


@pytest.mark.parametrize("name", PATCHES)
def test_patched_code_runs_as_written_also_if_it_is_patched_between_epochs(v1, monkeypatch, name):
    flips = v1.v2.RandomHorizontalFlip(1), T.RandomVerticalFlip(1)
    dataset = Subset(
        stock.dataset("ImageFolder", v1.Compose([v1.RandomCrop((12, 10)), *flips, v1.ToTensor()])), range(9)
    )
    loader = Loader(dataset, 5)
    before = list(loader)
    assert "at a time" not in loader.explain()
    monkeypatch.setattr(*PATCHES[name](torchvision()))
    torch.testing.assert_close(list(loader), list(DataLoader(dataset, 5)))
    assert not torch.equal(before[0][0], next(iter(loader))[0])


def test_imagefolder_reads_whatever_pillow_reads(v1):
    picture = Image.fromarray(made.photograph(32, 32))
    bmp, png, jpeg = (encoded(picture, kind) for kind in ("BMP", "PNG", "JPEG"))
    files = [encoded(picture, kind) for kind in ("AVIF", "JPEG2000", "ICO", "TGA", "PCX")]
    files += [bmp[:6] + b"mine" + bmp[10:], png[:-16] + bytes(4) + png[-12:], jpeg[:-2] + bytes(64), jpeg]
    for transform in (v1.ToTensor(), v1.Compose([v1.Resize(20), v1.ToTensor()])):
        assert_same_batches(folder_of(files, transform))
        assert_same_batches(
            folder_of([*files, encoded(picture.resize((40, 40)), "TGA")], v1.Compose([v1.Resize(9), transform]))
        )


def test_a_loop_catches_the_errors_that_it_catches_under_dataloader(v1):
    dataset = folder_of([*sideways(16, "PNG"), b"no image"], v1.ToTensor())
    Path(dataset.samples[2][0]).unlink()
    for index, kind in [(6, Image.UnidentifiedImageError), (2, FileNotFoundError)]:
        for cls in (DataLoader, Loader):
            with pytest.raises(kind):
                list(cls(dataset, sampler=[index]))


def test_a_picture_that_decodes_to_another_shape_than_its_header_says_reaches_no_kernel(v1, monkeypatch):
    files = [encoded(Image.fromarray(made.photograph(100 + n, 300)), "TIFF") for n in range(2)]
    monkeypatch.setattr(PillowDecoder, "unturned", lambda self, data: np.zeros((300, 100, 3), np.uint8))
    with pytest.raises(DataError, match="not what its header says"):
        list(Loader(folder_of(files, v1.Compose([v1.Resize((8, 8)), v1.ToTensor()])), 2))


def test_to_tensor_follows_the_default_dtype(tv):
    loader = Loader(dataset := stock.dataset("MNIST", tv.ToTensor()), 5)
    list(loader)
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(list(loader), list(DataLoader(dataset, 5)), atol=0, rtol=0)
        assert opened(tv.ToTensor())[0][0].dtype == T.ToTensor()(Image.new("L", (2, 2))).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_grayscale_of_a_tensor_with_one_channel_is_each_versions_own(tv):
    assert_same_batches(stock.dataset("MNIST", tv.Compose([tv.ToTensor(), tv.Grayscale(3)])))


WITH_ALPHA = [
    lambda t: t.Resize((9, 20)),
    lambda t: t.Resize(7, t.InterpolationMode.BICUBIC),
    lambda t: t.RandomResizedCrop(7, (1, 1), (4 / 3, 4 / 3)),
    lambda t: t.RandomResizedCrop((120, 160), (1, 1), (4 / 3, 4 / 3)),
    lambda t: t.RandomAffine((20, 20), interpolation=t.InterpolationMode.BILINEAR, fill=99),
    lambda t: t.RandomRotation((90, 90), t.InterpolationMode.BILINEAR, expand=True),
    lambda t: t.ColorJitter((0.5, 0.5)),
    lambda t: t.ColorJitter(0, (0.5, 0.5)),
    lambda t: t.ColorJitter(0, 0, (0.5, 0.5)),
    lambda t: t.ColorJitter(hue=(0.2, 0.2)),
    lambda t: t.Grayscale(3),
    lambda t: t.RandomAdjustSharpness(2, 1),
    lambda t: t.GaussianBlur(3, 1.0),
]


@pytest.mark.parametrize("make", WITH_ALPHA)
def test_our_transforms_treat_transparency_as_torchvisions_do(v2, make):
    pixels = np.dstack([made.photograph(120, 160), np.random.choice(np.uint8([0, 128, 255]), (120, 160))])
    picture = Image.fromarray(pixels)
    expected = v2.ToTensor()(make(v2)(picture))
    folder = made.folder({"a/0.png": made.png(pixels)})
    for found in (T.ToTensor()(make(T)(picture)), open_dataset(folder, transform=make(T))[0][0]):
        assert found.shape == expected.shape and ((found - expected).abs() > 2.1 / 255).float().mean() < 0.002


def test_versions_that_give_other_results_run_as_written(v1, timm, monkeypatch):
    policy = timm.data.rand_augment_transform("rand-m9", {"translate_const": 4})
    dataset = opened(v1.Compose([v1.ElasticTransform(1.0, 1.0), policy]), np.zeros((2, 3, 12, 12), np.uint8))
    assert slow_steps(dataset) == []
    monkeypatch.setattr(torchvision(), "__version__", "0.25.0+cpu")
    monkeypatch.setattr(timm, "__version__", "0.6.13")
    assert slow_steps(opened(dataset.transform)) == ["ElasticTransform", "RandAugment"]


@pytest.mark.parametrize("weights", ["ResNet18_Weights", "EfficientNet_B0_Weights"])
def test_the_preset_of_pretrained_weights_is_batched_and_follows_its_settings(v1, weights):
    torchvision = reference.torchvision()
    preset = getattr(torchvision.models, weights).DEFAULT.transforms()
    data = torchvision.datasets.ImageFolder(made.photographs(4), preset)
    loader = Loader(data, 4)
    assert "a sample at a time" not in loader.explain() and "255" not in loader.explain()
    for preset.crop_size in ([224], [100]):
        torch.testing.assert_close(list(loader), list(torch.utils.data.DataLoader(data, 4)), rtol=0, atol=1e-5)
