"""torchvision is the oracle: the same result for the same parameters, and the same distribution of parameters."""

import inspect

import numpy as np
import pytest
import torch
from PIL import Image

from emnist_io import Loader, open_dataset
from emnist_io import transforms as T
from emnist_io.base import draws
from emnist_io.transforms.libraries import in_order
from emnist_io.transforms.reading import read

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")
COUNT = 12


def pixels(channels=3, height=21, width=30, count=COUNT, dtype=np.uint8):
    values = np.random.default_rng(1).random((count, channels, height, width))
    return values.astype(dtype) if np.dtype(dtype).kind == "f" else (values * np.iinfo(dtype).max).astype(dtype)


def picture(image):
    return Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))


def delivered(images, transform, **options):
    """All images through the loader, and the numbers that each step drew for them."""
    drawn, uniform = {}, draws.uniform
    loader = Loader(open_dataset(images, fields="image", transform=transform, **options), len(images), seed=3)
    assert "a sample at a time" not in loader.explain()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(draws, "uniform", lambda seeds, step, n: drawn.setdefault(step, uniform(seeds, step, n)).copy())
        (batch,) = loader
    return batch, drawn


def replayed(tv, image, transform, drawn, sample):
    """torchvision's own functions on one image, with the parameters that our steps drew for it."""
    F = tv.functional
    for number, theirs in enumerate(in_order(transform)):
        step, name = read(theirs), type(theirs).__name__
        own = drawn[number][sample : sample + 1] if number in drawn else None
        size = F.get_dimensions(image)[1:]
        if name in ("RandomAffine", "RandomRotation"):
            angle, right, down, scale, *shear = step._draw(lambda _, x=own: x.copy(), *size)[0].tolist()
            fill = (
                theirs.fill
                if isinstance(theirs.fill, list | tuple)
                else [float(theirs.fill)] * F.get_dimensions(image)[0]
            )
            options = {"interpolation": theirs.interpolation, "fill": list(fill), "center": theirs.center}
            turned = name == "RandomRotation"
            image = (
                F.rotate(image, -angle, **options)
                if turned
                else F.affine(image, angle, [right, down], scale, shear, **options)
            )
        elif name == "RandomResizedCrop":
            box = step._draw(lambda _, x=own: x.copy(), *size)[0].tolist()
            image = F.resized_crop(image, *box, list(theirs.size), theirs.interpolation, theirs.antialias)
        elif name == "RandomErasing":
            box = step._draw(lambda _, x=own: x.copy(), *size)[0][0].tolist()
            image = F.erase(image, *box, torch.tensor(step.value)[:, None, None])
        elif name == "ColorJitter":
            (order,), (factors,) = step._draw(lambda _, x=own: x.copy())
            changes = F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue
            for change in order:
                image = image if np.isnan(factors[change]) else changes[change](image, float(factors[change]))
        elif name.endswith("Flip"):
            image = (F.hflip if "Horizontal" in name else F.vflip)(image) if own[0, 0] < theirs.p else image
        elif name == "RandomCrop":
            with pytest.MonkeyPatch.context() as patch:  # It pads as it likes, and is told only where to crop.
                shares = iter(own[0])
                patch.setattr(torch, "randint", lambda low, high, size, x=shares: torch.tensor(int(next(x) * high)))
                image = theirs(image)
        else:
            image = theirs(image)
    return image


def assert_close(ours, theirs, white, ties):
    assert ours.shape == theirs.shape and ours.dtype == theirs.dtype
    apart = (ours.double() - theirs.double()).abs() > 2.001 * white / 255
    assert apart.double().mean() <= ties


def modes(tv):
    return tv.InterpolationMode.NEAREST, tv.InterpolationMode.BILINEAR


# Each case has a function of a module and of white, and the share of pixels that may lie on a boundary and so differ.
CASES = {
    "resize down": (lambda t, w: [t.Resize(9)], 0),
    "resize up": (lambda t, w: [t.Resize((40, 33))], 0),
    "resize bounded": (lambda t, w: [t.Resize(40, max_size=45)], 0),
    "resize nearest": (lambda t, w: [t.Resize((13, 47), modes(t)[0])], 0),
    "resize nearest exact": (lambda t, w: [t.Resize((13, 47), t.InterpolationMode.NEAREST_EXACT)], 0),
    "centre crop": (lambda t, w: [t.CenterCrop((10, 13))], 0),
    "centre crop pads": (lambda t, w: [t.CenterCrop((26, 25))], 0),
    "pad": (lambda t, w: [t.Pad((1, 2, 3, 4), fill=w)], 0),
    "pad crops": (lambda t, w: [t.Pad((-2, 3))], 0),
    "pads of two colours": (lambda t, w: [t.Pad(1, fill=w), t.Pad(2), t.Pad(3, padding_mode="reflect")], 0),
    **{
        f"pad {m}": (lambda t, w, m=m: [t.Pad((5, -1, 0, 7), padding_mode=m)], 0)
        for m in ("edge", "reflect", "symmetric")
    },
    "crop": (
        lambda t, w: [t.RandomCrop(16, (1, 2, 3, 4), fill=w), t.RandomHorizontalFlip(), t.RandomVerticalFlip(0.4)],
        0,
    ),
    "crop pads": (lambda t, w: [t.RandomCrop((25, 12), 1, pad_if_needed=True, padding_mode="edge")], 0),
    "flip, then crop": (lambda t, w: [t.RandomHorizontalFlip(), t.RandomCrop(20, 4), t.CenterCrop(15)], 0),
    "resized crop": (lambda t, w: [t.RandomResizedCrop((12, 17))], 0),
    "resized crop nearest": (lambda t, w: [t.RandomResizedCrop(32, interpolation=modes(t)[0])], 0.01),
    "rotation": (lambda t, w: [t.RandomRotation((10, 170), fill=w)], 0.002),
    "rotation bilinear": (lambda t, w: [t.RandomRotation(40, modes(t)[1], center=[4, 9])], 0.001),
    "affine": (lambda t, w: [t.RandomAffine(10, (0.1, 0.2), (0.7, 1.3), (-9, 5, 3, 20), center=[20, 3])], 0.002),
    "affine bilinear": (lambda t, w: [t.RandomAffine(30, (0.2, 0.1), (0.5, 2), 10, modes(t)[1], fill=w)], 0.001),
    "crop, then rotation": (lambda t, w: [t.CenterCrop(12), t.RandomRotation(45, modes(t)[1])], 0.001),
    "rotation, then crop": (lambda t, w: [t.RandomRotation(45), t.RandomCrop(15), t.Resize(10)], 0.004),
    "jitter": (lambda t, w: [t.ColorJitter(0.5, 0.5, 0.5)], 0),
    "hue": (lambda t, w: [t.ColorJitter(hue=0.5)], 0.0005),
    "all four": (lambda t, w: [t.ColorJitter(0.4, 0.4, 0.4, 0.2)], 0.0005),
    "grey": (lambda t, w: [t.Grayscale()], 0),
    "grey, three times": (lambda t, w: [t.Grayscale(3)], 0),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("case", CASES)
def test_steps_before_to_tensor_give_what_torchvision_gives_for_pil_images(tv, case, channels):
    make, ties = CASES[case]
    images, steps = pixels(channels), tv.Compose([*make(tv, 255), tv.ToTensor()])
    ours, drawn = delivered(images, steps)
    assert_close(ours, torch.stack([replayed(tv, picture(x), steps, drawn, n) for n, x in enumerate(images)]), 1, ties)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("case", CASES)
def test_steps_on_tensors_give_what_torchvision_gives(tv, case, dtype):
    (make, ties), white = CASES[case], 255 if dtype == torch.uint8 else 1
    images, steps = pixels(), tv.Compose([tv.PILToTensor() if white > 1 else tv.ToTensor(), *make(tv, white)])
    ours, drawn = delivered(images, steps)
    theirs = torch.stack([replayed(tv, picture(x), steps, drawn, n) for n, x in enumerate(images)])
    assert_close(ours, theirs, white, ties)


@pytest.mark.parametrize(
    ("stored", "dtype", "white"), [(np.uint16, torch.uint16, 65535), (np.float32, torch.float32, 1)]
)
@pytest.mark.parametrize("case", ["resize down", "crop", "resized crop", "affine", "affine bilinear"])
def test_five_channels_of_other_dtypes(v1, case, stored, dtype, white):
    (make, ties), images = CASES[case], pixels(5, dtype=stored)
    steps = v1.Compose(make(v1, white))
    ours, drawn = delivered(images, steps, dtype=dtype)
    theirs = torch.stack([replayed(v1, torch.tensor(x).float(), steps, drawn, n) for n, x in enumerate(images)])
    assert ours.dtype == dtype
    assert_close(ours.float(), theirs, white / 50, ties)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_cifar_recipe(tv, dtype):
    scaled = tv.Normalize((0.5, 0.4, 0.3), (0.2, 0.25, 0.3))
    steps = tv.Compose(
        [tv.RandomCrop(32, 4), tv.RandomHorizontalFlip(), tv.ToTensor(), scaled, tv.RandomErasing(0.8, value=(1, 2, 3))]
    )
    ours, drawn = delivered(images := pixels(3, 32, 32), steps, dtype=dtype)
    theirs = torch.stack([replayed(tv, picture(x), steps, drawn, n) for n, x in enumerate(images)])
    assert ours.dtype == dtype and (ours[:, 2] == 3).any()
    torch.testing.assert_close(ours.float(), theirs, atol=1e-6 if dtype == torch.float32 else 0.04, rtol=0)


def test_resizing_without_antialiasing(tv):
    resize = tv.Resize((7, 8), antialias=False)
    ours = delivered(pixels(), tv.Compose([tv.ToTensor(), resize]))[0]
    torch.testing.assert_close(ours, resize(torch.tensor(pixels()) / 255), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda t: [t.ToImage(), t.Pad(2, 200), t.ToDtype(torch.float32, scale=True), t.Normalize([0.2], [0.3])],
        lambda t: [t.Pad(2, 200), t.PILToTensor(), t.ConvertImageDtype(torch.float64), t.ToPureTensor()],
        lambda t: [t.ToImage(), t.ToDtype(torch.uint8, scale=True), t.CenterCrop(9), t.ToDtype(torch.float32)],
        lambda t: [t.PILToTensor()],
        lambda t: [t.ToTensor(), t.Pad(1, 0.5), t.ToDtype(torch.uint8, scale=True)],
    ],
)
def test_each_spelling_of_to_tensor_starts_from_the_stored_pixels(v2, make):
    theirs = torch.stack([v2.Compose(make(v2))(picture(image)) for image in pixels()]).as_subclass(torch.Tensor)
    torch.testing.assert_close(delivered(pixels(), v2.Compose(make(v2)))[0], theirs)


def test_a_scaling_to_dtype_uses_the_range_of_16_bits(v2):
    images, steps = pixels(1, dtype=np.uint16), v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    torch.testing.assert_close(delivered(images, steps)[0], torch.tensor(images / 65535).float())


@pytest.mark.parametrize("name", [name for name in T.__all__ if name not in ("InterpolationMode", "Compose")])
def test_arguments_and_defaults_are_torchvisions(v1, v2, name):
    def arguments(kind):
        found = inspect.signature(kind.__init__).parameters.values()
        return [(x.name, getattr(x.default, "value", x.default)) for x in found if x.kind == x.POSITIONAL_OR_KEYWORD]

    assert arguments(getattr(T, name)) == arguments(getattr(v2 if "Dtype" in name or name == "ToImage" else v1, name))


def far_apart(ours, theirs):
    """The Kolmogorov-Smirnov test, at a level that two samples of one distribution pass 9,999 times in 10,000."""
    ours, theirs, points = np.sort(ours), np.sort(theirs), np.concatenate([ours, theirs])
    gap = np.abs(
        np.searchsorted(ours, points, "right") / len(ours) - np.searchsorted(theirs, points, "right") / len(theirs)
    )
    return gap.max() > 2.23 * np.sqrt(1 / len(ours) + 1 / len(theirs))


def assert_same_distribution(ours, theirs):
    ours, theirs = (np.asarray(each, np.float64) for each in (ours, theirs))
    # Sums of pairs differ in their distribution if two parameters depend on each other in one and not in the other.
    pairs = [(a, b) for a in range(ours.shape[1]) for b in range(a + 1)]
    scale = np.maximum(theirs.std(0), 1e-9)
    assert not [
        (a, b) for a, b in pairs if far_apart(*((x / scale)[:, [a, b]].sum(1).round(6) for x in (ours, theirs)))
    ]


def uniform(count):
    return draws.uniform(draws.seeds_at(5, np.arange(40_000)), 1, count)


def many(draw):
    torch.manual_seed(0)
    return [draw() for _ in range(3000)]


def test_the_check_of_distributions_sees_a_wrong_range_and_a_shared_draw():
    right = np.random.default_rng(0).random((3000, 2))
    assert_same_distribution(uniform(2), right)
    for wrong in (uniform(2) * 0.9, uniform(1).repeat(2, 1)):
        with pytest.raises(AssertionError):
            assert_same_distribution(wrong, right)


def test_affine_parameters_have_torchvisions_distribution(v1):
    ranges = [-5.0, 20.0], (0.1, 0.3), (0.8, 1.5), [-3.0, 9.0, 0.0, 4.0]
    theirs = many(lambda: np.hstack(v1.RandomAffine.get_params(*ranges, [30, 21])))
    assert_same_distribution(T.RandomAffine(*ranges)._draw(uniform, 21, 30), theirs)
    turns = -T.RandomRotation((-5, 20))._draw(uniform, 21, 30)[:, 0]
    assert_same_distribution(turns[:, None], many(lambda: [v1.RandomRotation.get_params([-5, 20])]))


@pytest.mark.parametrize(("height", "width", "scale"), [(21, 30, (0.08, 1)), (8, 60, (0.15, 1)), (60, 8, (0.15, 1))])
def test_resized_crops_have_torchvisions_distribution(v1, height, width, scale):
    theirs = many(lambda: v1.RandomResizedCrop.get_params(torch.empty(1, height, width), scale, (3 / 4, 4 / 3)))
    assert_same_distribution(T.RandomResizedCrop(4, scale)._draw(uniform, height, width), theirs)


def test_erased_boxes_have_torchvisions_distribution(v1):
    def box(image):
        rows, columns = (np.flatnonzero(image[0].any(axis)) for axis in (1, 0))
        return [rows[0], columns[0], len(rows), len(columns)] if len(rows) else [0] * 4

    step = v1.RandomErasing(0.7, value=1)
    ours = delivered(np.zeros((6000, 1, 9, 30), np.uint8), step)[0]
    assert_same_distribution([*map(box, ours.numpy())], many(lambda: box(step(torch.zeros(1, 9, 30)).numpy())))


def test_erasing_with_noise_is_standard_normal(tv):
    noise = delivered(np.zeros((200, 3, 9, 30), np.uint8), tv.RandomErasing(1, value="random"))[0]
    assert not far_apart(noise[noise != 0].numpy(), np.random.default_rng(0).standard_normal(20_000))


def test_jitter_has_torchvisions_distribution(v1):
    step = v1.ColorJitter(0.3, 1.5, (0.5, 0.6), 0.1)
    theirs = many(lambda: np.hstack(step.get_params(step.brightness, step.contrast, step.saturation, step.hue)))
    assert_same_distribution(np.hstack(T.ColorJitter(0.3, 1.5, (0.5, 0.6), 0.1)._draw(uniform)), theirs)


def test_crops_flips_and_random_apply_have_torchvisions_distribution(tv):
    crop, flips = tv.RandomCrop((2, 3), 1), [tv.RandomHorizontalFlip(0.3), tv.RandomVerticalFlip(0.8)]
    steps = tv.Compose([crop, *flips, tv.RandomApply([tv.Normalize([-1], [1])], 0.25)])
    image = torch.arange(1, 21, dtype=torch.uint8).view(1, 4, 5)
    ours = delivered(image.expand(20_000, -1, -1, -1).contiguous(), steps)[0]
    assert_same_distribution(
        (ours * 255).round().flatten(1), many(lambda: (steps(image / 255) * 255).round().flatten().numpy())
    )
