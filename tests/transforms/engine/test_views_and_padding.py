"""Several views of one image, and images of several sizes in one batch."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, StackDataset, Subset

import made
from emnist_io import DataError, Loader, convert, open_dataset
from emnist_io import transforms as T
from oracle import pixels

WIDTHS = [40, 17, 63, 40, 25, 90, 33]


def view(size):
    colors = [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8), T.RandomGrayscale(0.2), T.GaussianBlur(5)]
    return T.Compose([T.RandomResizedCrop(size), T.RandomHorizontalFlip(), *colors])


@pytest.fixture(params=["array", "files"])
def source(request):
    """Each image's mask has its red channel."""
    images = pixels(3, 40, 50, 10)
    if request.param == "array":
        return {"path": images, "masks": images[:, 0].copy(), "labels": np.arange(10)}
    for folder in ("images", "masks"):
        Path(folder).mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image[:, number:].transpose(1, 2, 0)).save(f"images/{number}.png")
        Image.fromarray(image[0, number:]).save(f"masks/{number}.png")
    return {"path": sorted(Path("images").iterdir()), "masks": "masks", "labels": np.arange(10), "cache": "none"}


def test_views_have_their_own_sizes_and_draws_which_repeat(source, loader_class):
    data = open_dataset(**source, transform=T.Views([big := view(24), big, view(12)]))
    loader = loader_class(data, 10, seed=1)
    assert "a sample at a time" not in loader.explain() and "view 2, image:" in loader.explain()
    ((views, labels),) = loader
    assert type(views) is list and [x.shape for x in views] == [(10, 3, 24, 24), (10, 3, 24, 24), (10, 3, 12, 12)]
    assert len(torch.cat(views[:2]).unique(dim=0)) == 20 and views[0].max() <= 1 and labels.tolist() == [*range(10)]
    for options in ({"num_workers": 0}, {"num_workers": 3}, {"num_workers": 1, "processes": True}):
        again = zip(*(batch[0] for batch in Loader(data, 3, seed=1, **options)), strict=True)
        assert all(torch.equal(torch.cat(parts), whole) for parts, whole in zip(again, views, strict=True))


def test_each_view_gives_what_its_steps_give_alone(source, v1):
    own = [
        v1.Compose([v1.Resize((9, 9)), v1.RandomInvert(1)]),
        v1.CenterCrop(8),
        v1.Compose([lambda x: x.rotate(90), v1.CenterCrop(7)]),
    ]
    for shared in ([], [T.Pad(2, 50)], [lambda x: x.crop((0, 0, 30, 20))]):
        data = open_dataset(**source, transform=v1.Compose([*shared, T.Views(own)]))
        for loader in (
            Loader(data, 10),
            DataLoader(data, 10),
            Loader(StackDataset(data), 10),
            Loader(ConcatDataset([data]), 10),
        ):
            (batch,) = loader
            views = batch[0] if len(batch) == 2 else batch[0][0]
            for found, steps in zip(views, own, strict=True):
                assert torch.equal(found, data.with_transform(v1.Compose([*shared, steps]))[:][0])
    assert type(data[0][0]) is list and data[0][0][1].shape == (3, 8, 8)


def test_a_picture_is_decoded_once_for_all_views(source):
    def decoded(transform):
        loader = Loader(open_dataset(**source, transform=transform), 5)
        list(loader)
        return loader.stats()["decoded_bytes"]

    assert decoded(T.Views([view(24), view(12), T.CenterCrop(9)])) == decoded(view(24))


def test_each_view_has_its_own_mask(source):
    steps = [T.Compose([T.RandomCrop(size), T.RandomRotation(30), T.PILToTensor()]) for size in (20, 20, 9)]
    ((images, masks),) = Loader(open_dataset(**source, fields=("image", "mask"), transform=T.Views(steps)), 10)
    assert all(torch.equal(image[:, 0], mask) for image, mask in zip(images, masks, strict=True))
    assert not torch.equal(*masks[:2])


@pytest.mark.parametrize("fields", ["image", ("label", "image"), {"x": "image"}])
def test_a_batch_transform_is_called_on_each_view_with_its_own_draws(fields):
    def noisy(images, generator):
        return images + 2 + torch.rand(images.shape, generator=generator)

    data = open_dataset(pixels(), labels=range(12), fields=fields, transform=T.Views([T.ToTensor()] * 2))
    for function in (noisy, T.Compose([T.GaussianNoise(), T.Normalize(-2, 1)])):
        (batch,) = Loader(Subset(data, range(5)), 5, batch_transform=function)
        one, other = batch if fields == "image" else batch["x" if "x" in fields else 1]
        assert one.min() >= 2 and other.min() >= 2 and not torch.equal(one, other)


def test_a_step_that_works_in_place_leaves_the_other_views(v1):
    _, other = T.Views([v1.Normalize(1, 1, inplace=True), T.CenterCrop(2)])(torch.ones(1, 2, 2))
    assert other.eq(1).all()


def test_random_order_stays_on_whole_batches_after_the_users_code(source):
    def own(image):
        return image

    own.moves_pixels = False
    order = T.RandomOrder([T.RandomRotation(90), T.RandomCrop(20)])
    data = open_dataset(**source, fields=("image", "mask"), transform=T.Compose([own, order, T.PILToTensor()]))
    (images, masks), (again, _) = (next(iter(Loader(data, 10, seed=0))) for _ in range(2))
    assert torch.equal(images, again) and torch.equal(images[:, 0], masks)


def test_albumentations_draws_anew_for_each_view(A):
    noisy = A.Compose([A.RandomBrightnessContrast(p=1)])
    ((one, other),) = Loader(open_dataset(pixels(), fields="image", transform=T.Views([noisy, noisy])), 12)
    assert not (one == other).flatten(1).all(1).any()


def test_views_before_another_step_run_as_written():
    steps = T.Compose([T.ToTensor(), T.Views([T.RandomCrop(5), T.RandomCrop(5)]), torch.stack])
    loader = Loader(open_dataset(pixels(), fields="image", transform=steps), 12)
    assert "not the last of all" in loader.explain() and next(iter(loader)).shape == (12, 2, 3, 5, 5)


@pytest.mark.parametrize(
    "step",
    [
        T.RandomPerspective(0.6, 0.7, "nearest"),
        T.ElasticTransform(30, 3, "nearest"),
        T.RandomRotation(50, expand=True),
        T.RandomResize(9, 30, "nearest"),
        T.RandomOrder([T.RandomRotation(20), T.RandomCrop(25), T.RandomChoice([T.Pad(1), T.Pad(3)])]),
    ],
    ids=lambda step: type(step).__name__,
)
def test_masks_follow(source, step):
    data = open_dataset(**source, fields=("image", "mask"), transform=T.Compose([step, T.PILToTensor()]))
    ((images, masks),) = Loader(data, 10, pad=0)
    assert torch.equal(images[:, 0], masks) and masks.any()


@pytest.fixture
def lines():
    Path("lines").mkdir()
    images = [pixels(1, 20 + number % 2, width, 1)[0] for number, width in enumerate(WIDTHS)]
    for number, image in enumerate(images):
        Image.fromarray(image[0]).save(f"lines/{number}.png")
        Path(f"lines/{number}.txt").write_text(f"line {number}")
    return images


def assert_padded(batches, samples, value):
    """``samples`` are (image, text, size), as ``data[i]`` gives them."""
    samples = list(samples)
    for images, texts, sizes in batches:
        assert list(images.shape[2:]) == sizes.amax(0).tolist() and type(texts) is list
        for image, text, (height, width) in zip(images, texts, sizes.tolist(), strict=True):
            alone, its_text, its_size = samples.pop(0)
            assert torch.equal(image[:, :height, :width], alone) and text == its_text
            assert its_size.tolist() == [height, width]
            assert (image[:, height:] == value).all() and (image[:, :, width:] == value).all()
    assert not samples


@pytest.mark.parametrize("value", [0, -1.5])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"transform": T.Compose([T.Resize(8), T.ToTensor(), T.Normalize(0.5, 0.2)])},
        {"transform": T.Compose([T.RandomInvert(1), T.ToTensor(), T.Pad(1, 0.5)]), "dtype": torch.bfloat16},
        {"transform": lambda image: image.resize((image.width // 2, 9))},
        {"transforms": lambda image, text, size: (image.resize((image.width // 2, 9)), text, size)},
    ],
)
def test_lines_are_padded_after_the_transform(lines, arguments, value):
    data = open_dataset("lines", fields=("image", "txt", "__size__"), **arguments)
    for options in ({}, {"num_workers": 1, "processes": True}):
        assert_padded(Loader(data, 3, pad=value, **options), [data[i] for i in range(7)], value)


def test_padding_needs_no_python_for_each_sample_and_works_through_dali(lines, loader_class):
    data = open_dataset(
        convert("lines", "shards", format="tar", fields=("image", "txt")), fields=("image", "txt", "__size__")
    )
    loader = loader_class(Subset(data, range(6)), 4, pad=1)
    assert "a sample at a time" not in loader.explain() and "Python" not in loader.explain()
    assert_padded(
        loader, [(torch.tensor(x) / 255, f"line {n}", torch.tensor(x.shape[1:])) for n, x in enumerate(lines[:6])], 1
    )


def test_a_picture_of_a_size_that_opening_did_not_see_is_padded_in_its_own_batch():
    Path("wide").mkdir()
    for number in range(200):
        Image.new("L", (9 if number == 101 else 4, 3), 255).save(f"wide/{number:03}.png")
    widths = [images.shape[3] for images in Loader(open_dataset("wide", fields="image"), 50, pad=0)]
    assert widths == [4, 4, 9, 4]


def test_masks_are_padded_with_zero(source):
    data = open_dataset(**source, fields={"y": "mask", "x": "image"}, transform=T.RandomResize(9, 30))
    (batch,) = Loader(data, 10, pad=2)
    assert (batch["x"] == 2).any() and not batch["y"][batch["x"][:, 0] == 2].any()


def test_the_first_value_of_any_datasets_samples_is_padded():
    ((images, labels),) = Loader([(torch.ones(1, 2, width), width) for width in (1, 3)], 2, pad=5)
    assert images[:, 0, 0].tolist() == [[1, 5, 5], [1, 1, 1]] and labels.tolist() == [1, 3]
    with pytest.raises(TypeError, match="pad= needs a .* tensor, not a PIL"):
        list(Loader([(Image.new("L", (width, 2)), width) for width in (1, 3)], 2, pad=5))


def test_mistakes_are_named(lines):
    data = open_dataset("lines", fields="image", transform=T.PILToTensor())
    for make, words in [
        (lambda: list(Loader(data, 2, pad=-1)), "pad is -1, but the image is uint8"),
        (lambda: Loader(data, 2, pad=True), "pad must be the number"),
        (lambda: Loader(data, 2, pad=0, collate_fn=list), "not for a collate_fn"),
        (lambda: open_dataset("lines", fields=("txt", "__size__")), 'must name "image" too'),
        (lambda: open_dataset("lines", fields=("image", "__size__"), transform=T.Views([T.RGB()])), "makes several"),
        (lambda: T.RandomResize(3, 99)(torch.zeros(20, 1, 5, 5)), "a size of its own"),
    ]:
        with pytest.raises(ValueError, match=words):
            make()
    with pytest.raises(DataError, match="pad="):
        list(Loader(data, 2))


@pytest.mark.parametrize("texts", [list, tuple, np.array])
def test_pad_works_on_a_stack_of_images_and_texts(texts):
    images = open_dataset(made.photographs(3), fields="image")
    stack = torch.utils.data.StackDataset(images, texts(["a", "bb", "c"]))
    ((padded, found),) = Loader(stack, 3, pad=0)
    assert list(found) == ["a", "bb", "c"] and torch.equal(padded, next(iter(Loader(images, 3, pad=0))))
    nested = torch.utils.data.StackDataset(open_dataset("data"), texts(["a", "bb", "c"]))
    assert torch.equal(next(iter(Loader(nested, 3, pad=0)))[0][0], padded)
    named = torch.utils.data.StackDataset(text=texts(["a", "bb", "c"]), line=images)
    assert torch.equal(next(iter(Loader(named, 3, pad=0)))["line"], padded)
