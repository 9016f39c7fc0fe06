"""RandAugment and its kin, torchvision's and timm's: each result must be one of the library's, and as likely."""

import copy
import random

import numpy as np
import pytest
import torch

from emnist_io import Loader, open_dataset
from emnist_io import transforms as T
from emnist_io.transforms.adapters import timm_policies
from emnist_io.transforms.adapters.from_torchvision import read
from oracle import assert_close, assert_same_distribution, delivered, many, picture, pixels, uniform

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


def textured(channels=3, height=21, width=34):
    """It has every level from 20 to 230, so that a threshold that is off by one shows."""
    levels = np.random.default_rng(0).permutation(channels * height * width) % 211 + 20
    return levels.astype(np.uint8).reshape(channels, height, width)


def assert_same_outcomes(ours, theirs, white=255, ties=0.0, unseen=0.0):
    """Each of our results is close to one of theirs, but for a share that they were too few to show, and as often."""
    assert ours.dtype == theirs.dtype and ours.shape[1:] == theirs.shape[1:]
    (mine, my_counts), (known, counts) = (
        np.unique(results.flatten(1).numpy(), axis=0, return_counts=True) for results in (ours, theirs)
    )
    known = known.astype(np.float32)
    missed = sum(
        count
        for result, count in zip(mine, my_counts, strict=True)
        if (np.abs(known - result) > 2.001 * white / 255).mean(axis=1).min() > ties
    )
    assert missed <= unseen * len(ours)
    summaries = [
        torch.stack([x.float().mean((1, 2, 3)), x[:, 0, 3, 5].float(), x[:, 0, -2, -4].float()], 1)
        for x in (ours, theirs)
    ]
    assert_same_distribution(*((x * 255 / white + 0.3).div(16).floor() for x in summaries))


POLICIES = {
    "trivial": lambda t, **how: t.TrivialAugmentWide(7, **how),
    "rand": lambda t, **how: t.RandAugment(1, 6, **how),
    "rand at a tie": lambda t, **how: t.RandAugment(1, 20, **how),
}


def both(tv, policy, image, before=(), count=2500):
    steps = tv.Compose([*before, policy, *([] if before else [tv.PILToTensor()])])
    random.seed(0)
    torch.manual_seed(0)
    theirs = torch.stack([steps(picture(image)) for _ in range(count)])
    return delivered(image[None].repeat(count, 0), steps)[0], theirs


@pytest.mark.parametrize(
    ("name", "mode", "channels"), [("trivial", 0, 3), ("trivial", 3, 1), ("rand", 2, 3), ("rand at a tie", 0, 3)]
)
def test_a_policy_on_pil_images_gives_torchvisions_outcomes(tv, name, mode, channels):
    mode = tv.InterpolationMode({0: "nearest", 2: "bilinear", 3: "bicubic"}[mode])
    ours, theirs = both(
        tv, POLICIES[name](tv, interpolation=mode, fill=None if channels == 3 else 99), textured(channels)
    )
    assert_same_outcomes(ours, theirs, ties=0 if mode.value == "nearest" else 0.01)


@pytest.mark.parametrize("fill", [None, 99])
def test_a_policy_on_bytes_gives_torchvisions_outcomes(tv, fill):
    policy = tv.RandAugment(1, 6, interpolation=tv.InterpolationMode.BILINEAR, fill=fill)
    assert_same_outcomes(*both(tv, policy, textured(), [tv.PILToTensor()], 600))


def test_a_policy_on_floats_gives_the_outcomes_of_v2(v2):
    policy = v2.RandAugment(1, 11, interpolation=v2.InterpolationMode.BILINEAR)
    assert_same_outcomes(*both(v2, policy, textured(), [v2.ToTensor()], 600), white=1)


def test_two_operations_follow_each_other(v1):
    assert_same_outcomes(*both(v1, v1.RandAugment(), textured(1, 18, 20), count=4000), unseen=0.02)


@pytest.mark.parametrize("policy", ["imagenet", "cifar10", "svhn"])
def test_the_learned_policies_give_torchvisions_outcomes(tv, policy):
    assert_same_outcomes(*both(tv, tv.AutoAugment(tv.AutoAugmentPolicy(policy)), textured(3, 18, 20)), unseen=0.02)


def test_the_check_of_outcomes_sees_another_strength_and_other_odds(v1):
    ours, theirs = both(v1, v1.RandAugment(1, 9), textured(1), count=1500)
    for wrong in (both(v1, v1.RandAugment(1, 10), textured(1), count=1500)[0], ours[ours[:, 0, 3, 5] > 100]):
        with pytest.raises(AssertionError):
            assert_same_outcomes(wrong, theirs)


def test_a_policy_of_the_users_own_runs_as_written(v1):
    policy = v1.AutoAugment()
    data = open_dataset(textured()[None], fields="image", transform=v1.Compose([policy, v1.PILToTensor()]))
    policy.policies = [(("Invert", 1.0, None), ("Invert", 0.0, None))]
    assert "its policies have been changed" in Loader(data).explain()
    assert np.array_equal(data[0], 255 - textured())


@pytest.mark.parametrize("policy", [T.RandAugment(3, 25), T.TrivialAugmentWide(), T.AutoAugment("svhn")])
def test_a_mask_follows_the_moves_and_keeps_its_values(policy):
    """The image's two levels stay apart under any change of color, or become one."""
    mask = np.random.default_rng(0).integers(1, 3, (300, 20, 20), np.uint8)
    steps = T.Compose([policy, T.PILToTensor()])
    data = open_dataset(
        np.where(mask == 1, 70, 150).astype(np.uint8)[:, None], masks=mask, fields=("image", "mask"), transform=steps
    )
    ((images, masks),) = Loader(data, 300, seed=0)
    assert set(masks.unique().tolist()) == {0, 1, 2} and 0.2 < (masks.numpy() != mask).any((1, 2)).mean() < 0.9
    levels = [
        max(len(image[0][moved == label].unique()) for label in (1, 2))
        for image, moved in zip(images, masks, strict=True)
    ]
    assert np.mean(np.array(levels) <= 1) > 0.75  # Sharpness, which the others have had, mixes neighbors.


@pytest.fixture
def data_of(timm):
    import timm.data

    return timm.data


@pytest.mark.parametrize("name", timm_policies.OPERATIONS)
def test_each_of_timms_operations_gives_timms_outcomes(data_of, v1, name):
    hparams = {"translate_const": 9, "img_mean": (124, 116, 104), "magnitude_max": 20}
    for level in (3, 14):
        policy = data_of.auto_augment.RandAugment([data_of.auto_augment.AugmentOp(name, 0.8, level, hparams)], 1)
        assert_same_outcomes(*both(v1, policy, textured(), count=100), ties=0.01)


@pytest.mark.parametrize("config", ["rand-m9-mstd0.5-inc1", "rand-m7-n3-p0.9-mstd101-tweights", "v0", "original-mstd2"])
def test_timms_policies_draw_as_timm_does(data_of, monkeypatch, config):
    module = data_of.auto_augment
    make = module.rand_augment_transform if config.startswith("rand") else module.auto_augment_transform
    policy = make(config, {"translate_const": 100, "img_mean": (1, 2, 3)})
    operations, amounts, _ = read(policy)._make_params(uniform, 50, 200)
    theirs = copy.deepcopy(policy)
    for part in theirs.ops if config.startswith("rand") else [part for choice in theirs.policy for part in choice]:
        side = {"TranslateXRel": 200, "TranslateYRel": 50}.get(part.name, 1)
        number = timm_policies.OPERATIONS[part.name][0]
        part.aug_fn = lambda done, amount=0, n=number, side=side, **_: [*done, (n, amount * side)]
    random.seed(0)
    np.random.seed(0)

    def summary(done):
        takes_no_amount = (
            timm_policies.Operation.AUTOCONTRAST,
            timm_policies.Operation.EQUALIZE,
            timm_policies.Operation.INVERT,
        )
        done = [(n, 0 if n in takes_no_amount else round(amount, 6)) for n, amount in done if n]
        return np.ravel([*done, (0, 0), (0, 0), (0, 0)][:3])

    ours = [summary(zip(*drawn, strict=True)) for drawn in zip(operations[:8000], amounts[:8000], strict=True)]
    assert_same_distribution(ours, many(lambda: summary(theirs([]))))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interpolation": "bicubic", "crop_pct": 0.9},
        {"crop_mode": "squash"},
        {"crop_mode": "border"},
        {"input_size": (3, 12, 20)},
        {"normalize": False},
    ],
)
def test_timms_transform_for_evaluation(data_of, options):
    steps = data_of.create_transform(**{"input_size": 16} | options)
    theirs = torch.stack([steps(picture(image)) for image in pixels()])
    assert_close(delivered(pixels(), steps)[0], theirs, 255 if theirs.dtype == torch.uint8 else 1 / 0.224, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"},
        {"interpolation": "random", "re_prob": 0.9, "re_mode": "rand", "re_count": 3, "color_jitter_prob": 0.5},
        {"auto_augment": "original", "re_prob": 0.9, "re_count": 2, "grayscale_prob": 0.2, "gaussian_blur_prob": 0.3},
        {"use_prefetcher": True},
    ],
)
def test_timms_transform_for_training(data_of, options):
    steps, image = data_of.create_transform(16, is_training=True, **options), textured()
    ours = delivered(image[None].repeat(4000, 0), steps)[0]
    random.seed(0)
    np.random.seed(0)
    theirs = torch.stack([steps(picture(image)) for _ in range(1500)])

    def summary(x):
        return torch.stack(
            [x.mean((1, 2, 3)), x.std((1, 2, 3)), x[:, 0, 8, 8], x[:, 2, 0, 1], (x == 0).float().mean((1, 2, 3))], 1
        )

    assert ours.dtype == theirs.dtype
    assert_same_distribution(summary(ours.float()).round(decimals=3), summary(theirs.float()).round(decimals=3))


def test_what_we_lack_of_timm_runs_as_written(data_of):
    steps = data_of.create_transform(16, is_training=True, auto_augment="3a")
    loader = Loader(open_dataset(pixels(), fields="image", transform=steps), 12)
    assert (
        "AutoAugment: a sample at a time, on a PIL image, because we lack its operation GaussianBlur"
        in loader.explain()
    )
    assert next(iter(loader)).shape == (12, 3, 16, 16)


def test_a_change_to_timms_object_is_noticed(data_of):
    steps = data_of.create_transform(16, is_training=True, re_prob=1e-9)
    data = open_dataset(pixels(), fields="image", transform=steps)
    assert not (data[:] == 0).any()
    steps.transforms[-1].probability = 1
    assert (data[:] == 0).flatten(1).any(1).sum() > 9
