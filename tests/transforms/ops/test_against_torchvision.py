"""torchvision is the oracle: the same result for the same parameters, and the same distribution of parameters."""

import inspect

import numpy as np
import pytest
import torch
from PIL import Image

from emnist_io import Loader, open_dataset
from emnist_io import transforms as T
from emnist_io.base import rng
from emnist_io.transforms.adapters.from_torchvision import read
from emnist_io.transforms.adapters.libraries import BUILT_INS, flattened
from emnist_io.transforms.ops.random_color import RandomOperation
from oracle import assert_close, assert_same_distribution, delivered, far_apart, many, picture, pixels, uniform

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


def replayed(tv, image, transform, drawn, sample):
    """torchvision's own functions on one image, with the parameters that our steps drew for it."""
    F = tv.functional
    for number, theirs in enumerate(flattened(transform)):
        step, name = read(theirs), type(theirs).__name__
        own = drawn[number][sample : sample + 1] if number in drawn else None
        size = F.get_dimensions(image)[1:]
        if name in ("RandomAffine", "RandomRotation"):
            angle, right, down, scale, *shear = step._make_params(lambda _, x=own: x.copy(), *size)[0].tolist()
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
            box = step._boxes(lambda _, x=own: x.copy(), np.array([size]))[0].tolist()
            image = F.resized_crop(image, *box, list(theirs.size), theirs.interpolation, theirs.antialias)
        elif name == "RandomErasing":
            box = step._make_params(lambda _, x=own: x.copy(), *size)[0][0].tolist()
            image = F.erase(image, *box, torch.tensor(step.value)[:, None, None])
        elif name == "ColorJitter":
            (order,), (factors,) = step._make_params(lambda _, x=own: x.copy())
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
        elif name == "RandomPerspective":
            (is_changed,), (corners,) = step._make_params(lambda _, x=own: x.copy(), *size)
            start = [[0, 0], [size[1] - 1, 0], [size[1] - 1, size[0] - 1], [0, size[0] - 1]]
            fill = [float(np.ravel(theirs.fill)[0])] * F.get_dimensions(image)[0]
            image = F.perspective(image, start, corners.tolist(), theirs.interpolation, fill) if is_changed else image
        elif name == "ElasticTransform":
            noise = iter(torch.from_numpy(rng.noise(rng.as_seeds(own[:, 0]), size[0] * size[1])[0]))
            with pytest.MonkeyPatch.context() as patch:  # It blurs and scales our noise itself.
                patch.setattr(torch, "rand", lambda *_, x=noise, size=size: next(x).view(1, 1, *size))
                image = theirs(image)
        elif name == "GaussianBlur":
            image = F.gaussian_blur(image, list(theirs.kernel_size), [step._make_params(lambda _, x=own: x).item()] * 2)
        elif isinstance(step, RandomOperation):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(torch, "rand", lambda *_, x=own: torch.tensor(x[0]))
                image = theirs(image)
        else:
            image = theirs(image)
    return image


def modes(tv):
    return (
        tv.InterpolationMode.NEAREST,
        tv.InterpolationMode.BILINEAR,
        tv.InterpolationMode.BICUBIC,
        tv.InterpolationMode.LANCZOS,
    )


# Each case has a function of a module and of white, and the share of pixels that may lie on a boundary and so differ.
CASES = {
    "resize down": (lambda t, w: [t.Resize(9)], 0),
    "resize up": (lambda t, w: [t.Resize((40, 33))], 0),
    "resize bounded": (lambda t, w: [t.Resize(40, max_size=45)], 0),
    "resize nearest": (lambda t, w: [t.Resize((13, 47), modes(t)[0])], 0),
    "resize nearest exact": (lambda t, w: [t.Resize((13, 47), t.InterpolationMode.NEAREST_EXACT)], 0),
    "center crop": (lambda t, w: [t.CenterCrop((10, 13))], 0),
    "center crop pads": (lambda t, w: [t.CenterCrop((26, 25))], 0),
    "pad": (lambda t, w: [t.Pad((1, 2, 3, 4), fill=w)], 0),
    "pad crops": (lambda t, w: [t.Pad((-2, 3))], 0),
    "pads of two colors": (lambda t, w: [t.Pad(1, fill=w), t.Pad(2), t.Pad(3, padding_mode="reflect")], 0),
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
    "gray": (lambda t, w: [t.Grayscale()], 0),
    "gray, three times": (lambda t, w: [t.Grayscale(3)], 0),
    "bicubic down": (lambda t, w: [t.Resize((9, 17), modes(t)[2])], 0),
    "bicubic up": (lambda t, w: [t.Resize((47, 30), modes(t)[2])], 0),
    "bicubic without antialiasing": (lambda t, w: [t.Resize((30, 11), modes(t)[2], antialias=False)], 0),
    "bicubic crop": (lambda t, w: [t.RandomResizedCrop((35, 17), interpolation=modes(t)[2])], 0),
    "perspective": (lambda t, w: [t.RandomPerspective(0.6, 0.7, fill=w)], 0.004),
    "perspective nearest": (lambda t, w: [t.RandomPerspective(0.3, 1, modes(t)[0])], 0.004),
    "elastic": (lambda t, w: [t.ElasticTransform(40.0, 4.0, fill=w)], 0),
    "elastic by axis": (lambda t, w: [t.ElasticTransform([9.0, 30.0], [1.0, 2.5], modes(t)[0])], 0.001),
    "elastic unblurred": (lambda t, w: [t.ElasticTransform(3.0, 0.0)], 0),
    "blur": (lambda t, w: [t.GaussianBlur(23)], 0),
    "blur by axis": (lambda t, w: [t.GaussianBlur((3, 9), (1, 5))], 0),
    "gray at times": (lambda t, w: [t.RandomGrayscale(0.5)], 0),
    "invert": (lambda t, w: [t.RandomInvert()], 0),
    "solarize": (lambda t, w: [t.RandomSolarize(0.6 * w, 0.8)], 0),
    "autocontrast": (lambda t, w: [t.ColorJitter(contrast=(0.4, 0.5)), t.RandomAutocontrast(0.8)], 0),
    "sharpen": (lambda t, w: [t.RandomAdjustSharpness(2.5)], 0),
    "soften": (lambda t, w: [t.RandomAdjustSharpness(0.2, 1)], 0),
}
FOR_PIL = {
    "lanczos down": (lambda t, w: [t.Resize((9, 17), modes(t)[3])], 0),
    "lanczos crop": (lambda t, w: [t.RandomResizedCrop(40, interpolation=modes(t)[3])], 0),
    "affine bicubic": (lambda t, w: [t.RandomAffine(30, (0.2, 0.1), (0.5, 2), 10, modes(t)[2], fill=w)], 0.001),
    "perspective bicubic": (lambda t, w: [t.RandomPerspective(0.6, 1, modes(t)[2])], 0.004),
}
FOR_BYTES = {  # and in v2 for floats
    "posterize": (lambda t, w: [t.RandomPosterize(3, 0.8)], 0),
    "equalize": (lambda t, w: [t.RandomSolarize(0.5 * w, 1), t.RandomEqualize(0.8)], 0),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("case", CASES | FOR_PIL | FOR_BYTES)
def test_steps_before_to_tensor_give_what_torchvision_gives_for_pil_images(tv, case, channels):
    make, ties = (CASES | FOR_PIL | FOR_BYTES)[case]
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


@pytest.mark.parametrize("white", [255, 1])
@pytest.mark.parametrize("case", [*FOR_BYTES, "lanczos down", "lanczos crop"])
def test_steps_that_only_v2_has_for_all_tensors(v2, case, white):
    make, ties = (FOR_BYTES | FOR_PIL)[case]
    images, steps = pixels(), v2.Compose([v2.PILToTensor() if white > 1 else v2.ToTensor(), *make(v2, white)])
    ours, drawn = delivered(images, steps)
    assert_close(
        ours, torch.stack([replayed(v2, picture(x), steps, drawn, n) for n, x in enumerate(images)]), white, ties
    )


@pytest.mark.parametrize(
    ("stored", "dtype", "white"), [(np.uint16, torch.uint16, 65535), (np.float32, torch.float32, 1)]
)
@pytest.mark.parametrize(
    "case", ["resize down", "crop", "resized crop", "affine", "affine bilinear", "blur", "elastic"]
)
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


@pytest.mark.parametrize("name", [name for name in BUILT_INS if name not in ("Compose", "Views")])
def test_arguments_and_defaults_are_torchvisions(v1, v2, name):
    def arguments(kind):
        found = inspect.signature(kind.__init__).parameters.values()
        return [(x.name, getattr(x.default, "value", x.default)) for x in found if x.kind == x.POSITIONAL_OR_KEYWORD]

    assert arguments(getattr(T, name)) == arguments(
        getattr(v1 if hasattr(v1, name) and "Dtype" not in name else v2, name)
    )


def test_the_check_of_distributions_sees_a_wrong_range_and_a_shared_draw():
    right = np.random.default_rng(0).random((3000, 2))
    assert_same_distribution(uniform(2), right)
    for wrong in (uniform(2) * 0.9, uniform(1).repeat(2, 1)):
        with pytest.raises(AssertionError):
            assert_same_distribution(wrong, right)


def test_affine_parameters_have_torchvisions_distribution(v1):
    ranges = [-5.0, 20.0], (0.1, 0.3), (0.8, 1.5), [-3.0, 9.0, 0.0, 4.0]
    theirs = many(lambda: np.hstack(v1.RandomAffine.get_params(*ranges, [30, 21])))
    assert_same_distribution(T.RandomAffine(*ranges)._make_params(uniform, 21, 30), theirs)
    turns = -T.RandomRotation((-5, 20))._make_params(uniform, 21, 30)[:, 0]
    assert_same_distribution(turns[:, None], many(lambda: [v1.RandomRotation.get_params([-5, 20])]))


@pytest.mark.parametrize(("height", "width", "scale"), [(21, 30, (0.08, 1)), (8, 60, (0.15, 1)), (60, 8, (0.15, 1))])
def test_resized_crops_have_torchvisions_distribution(v1, height, width, scale):
    theirs = many(lambda: v1.RandomResizedCrop.get_params(torch.empty(1, height, width), scale, (3 / 4, 4 / 3)))
    assert_same_distribution(T.RandomResizedCrop(4, scale)._boxes(uniform, np.array([[height, width]])), theirs)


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
    assert_same_distribution(np.hstack(T.ColorJitter(0.3, 1.5, (0.5, 0.6), 0.1)._make_params(uniform)), theirs)


def test_crops_flips_and_random_apply_have_torchvisions_distribution(tv):
    crop, flips = tv.RandomCrop((2, 3), 1), [tv.RandomHorizontalFlip(0.3), tv.RandomVerticalFlip(0.8)]
    steps = tv.Compose([crop, *flips, tv.RandomApply([tv.Normalize([-1], [1])], 0.25)])
    image = torch.arange(1, 21, dtype=torch.uint8).view(1, 4, 5)
    ours = delivered(image.expand(20_000, -1, -1, -1).contiguous(), steps)[0]
    assert_same_distribution(
        (ours * 255).round().flatten(1), many(lambda: (steps(image / 255) * 255).round().flatten().numpy())
    )


def test_perspectives_and_blurs_have_torchvisions_distribution(v1):
    is_changed, corners = T.RandomPerspective(0.7, 0.3)._make_params(uniform, 21, 30)
    assert_same_distribution(
        corners.reshape(-1, 8), many(lambda: np.ravel(v1.RandomPerspective.get_params(30, 21, 0.7)[1]))
    )
    assert is_changed.mean() == pytest.approx(0.3, abs=0.01)
    assert_same_distribution(
        T.GaussianBlur(3)._make_params(uniform), many(lambda: [v1.GaussianBlur.get_params(0.1, 2)])
    )


def test_the_noise_for_pixels_is_uniform_and_independent():
    noise = rng.noise(rng.seeds_at(1, np.arange(20_000)), 3).reshape(-1, 6)
    assert_same_distribution(noise, np.random.default_rng(0).random((5000, 6)))


@pytest.mark.parametrize(
    ("dtype", "clip"), [(torch.float32, True), (torch.float32, False), (torch.uint8, True), (torch.uint8, False)]
)
def test_gaussian_noise_has_torchvisions_distribution(v2, dtype, clip):
    steps = v2.Compose([v2.ToImage(), v2.ToDtype(dtype, scale=True), v2.GaussianNoise(0.05, 0.2, clip)])
    image = np.array([[[0, 100, 250]]], np.uint8)
    ours = delivered(image[None].repeat(10_000, 0), steps)[0]
    assert ours.dtype == dtype
    assert_same_distribution(ours.flatten(1), many(lambda: steps(picture(image)).flatten().numpy()))


def test_random_choice_and_random_order_have_torchvisions_distribution(tv):
    parts = [
        tv.Normalize([1], [1]),
        tv.Normalize([0], [2]),
        tv.Compose([tv.Normalize([0], [-1]), tv.Normalize([3], [1])]),
    ]
    steps = tv.Compose(
        [tv.ToTensor(), tv.RandomOrder(parts), tv.RandomChoice(parts, [5, 1, 2]), tv.RandomChoice(parts)]
    )
    ours = delivered(np.full((10_000, 1, 1, 1), 255, np.uint8), steps)[0]
    assert_same_distribution(ours.flatten(1), many(lambda: steps(Image.new("L", (1, 1), 255)).flatten().numpy()))


@pytest.mark.parametrize("channels", [1, 3])
def test_rgb(v2, channels):
    steps = v2.Compose([v2.RGB(), v2.PILToTensor()])
    assert torch.equal(
        delivered(pixels(channels), steps)[0], torch.stack([steps(picture(x)) for x in pixels(channels)])
    )


def one_by_one(images, transform):
    loader = Loader(open_dataset(images, fields="image", transform=transform), len(images), collate_fn=list, seed=1)
    assert "a sample at a time" not in loader.explain()
    return next(iter(loader))


RANDOM_SIZES = {
    "RandomResize": lambda t: t.RandomResize(8, 14, modes(t)[2]),
    "RandomShortestSize": lambda t: t.RandomShortestSize([7, 12, 40], 33),
    "ScaleJitter": lambda t: t.ScaleJitter((20, 40), (0.3, 1.5)),
}


@pytest.mark.parametrize("name", RANDOM_SIZES)
def test_random_sizes_are_torchvisions(v2, name):
    step, image = RANDOM_SIZES[name](v2), pixels(count=1)
    ours = one_by_one(image.repeat(3000, 0), v2.Compose([step, v2.PILToTensor()]))
    assert_same_distribution([x.shape[1:] for x in ours], many(lambda: step(picture(image[0])).size[::-1]))
    for result in ours[:20]:
        theirs = v2.functional.resize(picture(image[0]), result.shape[1:], step.interpolation)
        assert_close(result, v2.functional.pil_to_tensor(theirs), 255, 0)


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize(
    ("degrees", "center"), [(33, None), (-141, None), (20, [3, 8]), (180, None), (90, None), (0, None)]
)
def test_an_expanding_rotation_gives_what_torchvision_gives(tv, degrees, center, as_tensor):
    turn = tv.RandomRotation((degrees, degrees), modes(tv)[1], expand=True, center=center, fill=9)
    steps = tv.Compose([tv.PILToTensor(), turn] if as_tensor else [turn, tv.PILToTensor()])
    for ours, image in zip(one_by_one(pixels(count=2), steps), pixels(count=2), strict=True):
        assert_close(ours, steps(picture(image)), 255, 0.001)


def test_images_of_drawn_sizes_are_batched_by_a_later_crop(v2):
    sized = [v2.RandomRotation(45, expand=True), v2.ScaleJitter((30, 30), (0.8, 2))]
    crop = v2.Compose([v2.CenterCrop(20), v2.ToTensor()])
    (batch,) = Loader(open_dataset(pixels(), fields="image", transform=v2.Compose([*sized, crop])), 12, seed=1)
    uncropped = one_by_one(pixels(), v2.Compose([*sized, v2.ToTensor()]))
    assert len({image.shape for image in uncropped}) > 6
    assert torch.equal(batch, torch.stack([v2.CenterCrop(20)(image) for image in uncropped]))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
def test_resized_pil_images_are_pillows_to_the_last_bit(mode):
    random = np.random.default_rng(0)
    for height, width, new_height, new_width in random.integers(1, 70, (60, 4)).tolist():
        image = picture(pixels(3, height, width, 1)[0])
        theirs = image.resize((new_width, new_height), Image.Resampling[mode.upper()])
        assert T.Resize((new_height, new_width), mode)(image).tobytes() == theirs.tobytes()


@pytest.mark.parametrize("scale", [4, 255])
def test_floats_outside_0_to_1_are_clipped_only_where_torchvision_clips_them(v2, scale):
    images = (pixels(dtype=np.float32) - 0.25) * scale
    for step in [
        v2.RandomGrayscale(1),
        v2.Grayscale(3),
        v2.RandomInvert(1),
        v2.RandomSolarize(0.5, 1),
        v2.RandomPosterize(3, 1),
        v2.RandomAutocontrast(1),
        v2.RandomAdjustSharpness(2, 1),
        v2.GaussianBlur(3, (1, 1)),
        v2.Resize(11, v2.InterpolationMode.BICUBIC),
        *(v2.ColorJitter(**{name: (0.3, 0.3)}) for name in ("brightness", "contrast", "saturation")),
    ]:
        assert_close(delivered(images, step)[0], torch.stack([step(torch.tensor(x)) for x in images]), 1, 0)
