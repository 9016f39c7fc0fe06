"""A transform gets what torchvision's datasets give it, and so gives what it gives there."""

import functools
import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils.data import DataLoader, Subset

import made
from benchmarks import reference
from emnist_io import Loader, apply, open_dataset, per_frame
from emnist_io import transforms as T
from piping import IMAGES, PLAIN, images_of, opened, slow_steps

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor", "ignore:Anti-alias option")


class Wrapped:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, image):
        return self.steps(image)


def on_either(t):
    """Known steps that are exact, on PIL images and on tensors."""
    return [
        t.Pad((1, 2), fill=1),
        t.Pad(2, padding_mode="reflect"),
        t.CenterCrop((15, 19)),
        t.RandomHorizontalFlip(1),
        t.RandomVerticalFlip(1),
        t.Resize((17, 23), t.InterpolationMode.NEAREST),
        t.RandomApply([t.Pad(1)], 1),
        t.RandomApply([ImageOps.mirror], 0),
    ]


def on_pictures(t):
    functions = [ImageOps.invert, ImageOps.equalize, lambda picture: picture.filter(ImageFilter.SHARPEN)]
    functions += [lambda picture: picture.resize((21, 18)), t.Lambda(ImageOps.mirror), t.RandomSolarize(100, 1)]
    return [*functions, t.Pad(1, fill=128), t.Grayscale(3), t.Resize((20, 16), t.InterpolationMode.BICUBIC)]


def to_tensors(t):
    ways = [
        [t.ToTensor()],
        [t.PILToTensor(), t.ConvertImageDtype(torch.float32)],
        [lambda picture: np.array(picture), t.ToTensor()],
        [lambda picture: torch.from_numpy(np.array(picture) / 255).permute(2, 0, 1).float()],
        [lambda picture: torch.from_numpy(np.array(picture) > 127).permute(2, 0, 1).float()],
    ]
    if hasattr(t, "ToImage"):
        ways += [[t.ToImage(), t.ToDtype(torch.float32, scale=True)], [t.ToImage(), t.ToDtype(torch.float32)]]
        ways += [[t.ToDtype(torch.float16, scale=True), t.ToTensor()]]  # v2 passes over a PIL image.
    return ways


def on_tensors(t):
    functions = [torch.abs, lambda x: x.flip(0), lambda x: x.mul_(2), t.Lambda(lambda x: x - x.mean())]
    return [*functions, t.Normalize([104, 117, 123], [1, 1, 1]), t.Normalize([0.5], [0.2]), t.Pad(1, fill=0.5)]


def drawn_pipeline(t, seed):
    draw = random.Random(seed)
    steps = [
        *draw.choices(on_either(t) + on_pictures(t), k=draw.randint(0, 4)),
        *draw.choice(to_tensors(t)),
        *draw.choices(on_either(t) + on_tensors(t), k=draw.randint(0, 4)),
        t.CenterCrop(16),
    ]
    start = draw.randrange(len(steps))
    end = draw.randint(start, len(steps))
    if end > start:
        steps[start:end] = [draw.choice([Wrapped, lambda inner: inner])(t.Compose(steps[start:end]))]
    return draw.choice([Wrapped, *[lambda whole: whole] * 4])(t.Compose(steps))


def folder(sizes):
    files = {f"{'ab'[n % 2]}/{n}.png": made.png(made.photograph(*size, n)) for n, size in enumerate(sizes)}
    return made.folder(files)


@pytest.mark.parametrize(
    "sizes", [[(18, 22)] * 6, [(18 + n % 2, 22 + n % 3) for n in range(6)]], ids=["one", "several"]
)
def test_any_deterministic_pipeline_gives_what_image_folder_gives(tv, sizes):
    data = open_dataset(root := folder(sizes), mode="RGB")
    for seed in range(150):
        steps = drawn_pipeline(tv, seed)
        theirs = list(DataLoader(reference.torchvision().datasets.ImageFolder(root, steps), 4))
        ours = data.with_transform(steps)
        torch.testing.assert_close(list(Loader(ours, 4)), theirs, msg=lambda text, seed=seed: f"seed {seed}: {text}")
        torch.testing.assert_close(ours[1][0], theirs[0][0][1])


@pytest.mark.parametrize(
    ("channels", "dtype", "mode"),
    [
        (1, "u1", "L"),
        (3, "u1", "RGB"),
        (4, "u1", "RGBA"),
        (2, "u1", None),
        (5, "u1", None),
        (1, "u2", None),
        (3, "f8", None),
    ],
)
def test_bytes_of_1_3_or_4_channels_come_as_pil_images_and_all_else_as_stored(channels, dtype, mode):
    stored, given = (made.glyphs(6, 9)[0][:, None].repeat(channels, 1) * np.array(1 if dtype == "u1" else 9, dtype)), []
    stored = stored + 0.5 if dtype == "f8" else stored
    data = open_dataset(stored, fields="image", shape=stored.shape[1:])
    list(Loader(data.with_transform(lambda image: given.append(image) or 0), 4))
    if mode:
        assert {picture.mode for picture in given} == {mode}
        assert np.array_equal([np.atleast_3d(picture).transpose(2, 0, 1) for picture in given], stored)
    else:
        made.assert_same(torch.stack(given), torch.from_numpy(stored))
    # Known steps alone end in the dataset's tensors, and Normalize takes those.
    assert torch.equal(data.with_transform(T.RandomHorizontalFlip(1))[:], data[:].flip(-1))
    assert torch.equal(data.with_transform(T.Normalize(0, 2))[:], data[:] / 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8])
def test_a_picture_that_is_left_becomes_a_tensor_as_if_there_were_no_transform(v1, dtype):
    plain = opened(None, dtype=dtype)[:][0]
    for steps in (made.clone, v1.ToPILImage(), v1.Compose([v1.ToTensor(), v1.ToPILImage()]), v1.Pad(0)):
        made.assert_same(images_of(Loader(opened(steps, dtype=dtype), 16)), plain)
    ((views, _),) = Loader(opened(lambda picture: {"two": (picture, picture.convert("P"))}, dtype=dtype), 40)
    made.assert_same(views, {"two": [plain, plain.expand(-1, 3, -1, -1)]})


@pytest.mark.parametrize("before", [[], [made.clone]])
def test_normalize_and_random_erasing_imply_a_to_tensor(tv, before):
    for t in (tv, T):
        made.assert_same(opened(t.Compose([*before, t.Normalize([0.5], [2])]))[:][0], (PLAIN - 0.5) / 2)
        erased = opened(t.Compose([*before, t.RandomApply([t.RandomErasing(1, value=7)])]))[:][0]
        assert (erased == 7).any() and torch.equal(erased[erased != 7], PLAIN[erased != 7])
    assert torch.equal(T.Normalize(0.5, 2)(Image.fromarray(IMAGES[0, 0])), (PLAIN[0] - 0.5) / 2)


def test_a_function_after_to_image_gets_v2s_class(v2):
    steps = v2.Compose([v2.ToImage(), v2.CenterCrop(4), lambda image: type(image).__name__])
    assert opened(steps)[0][0] == steps(Image.fromarray(IMAGES[0, 0])) == "Image"


@pytest.mark.parametrize("failure", [ValueError, TypeError, AttributeError, IndexError])
@pytest.mark.parametrize("read", [lambda data: data[[1, 2, 3, 4]], lambda data: list(Loader(data, 5))])
def test_an_error_in_the_users_code_comes_once_and_names_the_sample_and_what_was_given(failure, read):
    calls = []

    def picky(picture):
        calls.append(np.array_equal(picture, IMAGES[3, 0]))
        if calls[-1]:
            raise failure("not this one")
        return picture

    with pytest.raises(failure, match="not this one") as caught:
        read(opened(T.Compose([T.Pad(0), picky, T.ToTensor()])))
    (note,) = caught.value.__notes__
    assert sum(calls) == 1 and caught.value.__context__ is None
    assert "picky" in note and "sample 3 (row 3)" in note and "a PIL image of mode L" in note


@pytest.mark.parametrize("workers", [0, 1])
def test_code_for_float_tensors_is_told_to_put_to_tensor_before_it(workers):
    folder([(9, 9), (9, 8)])
    with pytest.raises(AttributeError, match=r"(?s)0\.png.*PIL image.*put ToTensor\(\) before it"):
        list(Loader(open_dataset("data", transform=lambda image: image.flip(-1)), num_workers=workers))


def test_an_error_in_a_target_transform_names_the_sample():
    with pytest.raises(KeyError, match="target_transform raised this on sample 2"):
        opened(None, target_transform={0: 1, 1: 0}.__getitem__)[:]


def test_apply_calls_a_transform_as_the_loader_does():
    doubled = opened(lambda picture: torch.from_numpy(np.array(picture) * 2.0))
    assert apply(doubled, {"sum": per_frame(torch.sum)})["sum"].tolist() == (IMAGES.sum((1, 2, 3)) * 2).tolist()


@pytest.mark.parametrize("options", [{"is_training": False}, {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.5}])
def test_timms_pipelines_give_what_they_give_in_image_folder(timm, options):
    root, steps = (
        folder([(40 + n, 50) for n in range(12)]),
        timm.data.create_transform(32, **{"is_training": True} | options),
    )
    # Our own flip draws from the loader's seed, so it is left out of the comparison.
    steps.transforms = [step for step in steps.transforms if type(step).__name__ != "RandomHorizontalFlip"]

    def first_batch(data, loader):
        batches = iter(loader(data, 12))
        random.seed(3), np.random.seed(3), torch.manual_seed(3)
        return next(batches)[0]

    ours = open_dataset(root, transform=Wrapped(steps))
    theirs = first_batch(reference.torchvision().datasets.ImageFolder(root, steps), DataLoader)
    torch.testing.assert_close(first_batch(ours, Loader), theirs)
    unwrapped = first_batch(ours.with_transform(steps), Loader)
    assert unwrapped.shape == theirs.shape and ("re_prob" in options or (unwrapped - theirs).abs().max() < 0.04)


def test_explain_says_what_each_step_is_given(tv):
    def noted(name):
        def step(image):
            given[name] = "a PIL image" if isinstance(image, Image.Image) else "a tensor"
            return image

        step.__name__ = name
        return step

    given, steps = {}, [noted("first"), tv.Pad(1), noted("second"), tv.ToTensor(), noted("third")]
    data = opened(tv.Compose(steps))
    lines = dict(line.strip().split(": ", 1) for line in Loader(data).explain().splitlines()[1:-1])
    data[0]
    assert all(f"on {given[name]}," in lines[name] for name in ("first", "third"))
    assert "on what the transform before it returns" in lines["second"] and len(slow_steps(data)) == 5


def test_explain_names_the_stock_step_that_would_keep_the_fast_path(v1):
    class Cutout:
        def __call__(self, image):
            return image

    for code, words in [
        (ImageOps.mirror, "RandomHorizontalFlip"),
        (functools.partial(v1.functional.resize, size=4), "Resize"),
        (v1.Lambda(lambda picture: picture.rotate(90)), "RandomRotation"),
        (Cutout(), "RandomErasing"),
        (type("Own", (v1.Pad,), {})(1), "If Pad can"),
        (Wrapped(v1.Compose([v1.Pad(1), v1.ToTensor()])), "Compose"),
        (v1.Resize(4, 4), "With other arguments, Resize"),
    ]:
        assert words in Loader(opened(code)).explain()
    assert "can take its place" not in Loader(Subset(opened(ImageOps.exif_transpose), [0])).explain()


@pytest.mark.parametrize("normalizes", [False, True])
def test_values_that_were_asked_for_unscaled_are_never_scaled(v2, normalizes):
    images = np.full((2, 8, 8), 192, np.uint8)
    transforms = [v2.ToDtype(torch.float32), v2.Normalize([128], [64])][: 1 + normalizes]
    with pytest.raises(ValueError, match="given a PIL image.*ToImage"):
        open_dataset(images, fields="image", transform=v2.Compose(transforms))
    data = open_dataset(images, fields="image", transform=v2.Compose([v2.ToImage(), *transforms]))
    assert data[0].unique().tolist() == [1 if normalizes else 192]
