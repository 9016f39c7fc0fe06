"""Our step classes: called by themselves, and given bad arguments."""

import numpy as np
import pytest
import torch
from PIL import Image

from emnist_io import transforms as T
from piping import IMAGES, PLAIN, opened

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


def test_a_step_can_be_called_by_itself():
    before, picture = PLAIN.clone(), Image.fromarray(IMAGES[0, 0])
    assert torch.equal(T.Compose([T.RandomHorizontalFlip(1), T.ToTensor()])(picture), PLAIN[0].flip(-1))
    assert T.Resize(6)(picture).size == (9, 6) and T.Pad(1)(PLAIN[0, 0]).shape == (14, 20)
    assert torch.equal(T.ToTensor()(IMAGES[0].transpose(1, 2, 0)), PLAIN[0])
    assert len(T.RandomRotation(90)(PLAIN[:1].expand(9, -1, -1, -1)).unique(dim=0)) == 9
    T.Compose([T.ColorJitter(1), T.Normalize(1, 2, inplace=True)])(PLAIN), T.RandomErasing(1, inplace=True)(PLAIN)
    assert torch.equal(PLAIN, before)


@pytest.mark.parametrize("size", [(1, 1), (1, 17), (17, 1), (40, 50)])
def test_thin_and_large_images_come_through_steps_that_change_nothing(size):
    images = torch.rand(3, 2, *size)
    for step in (
        T.RandomAffine(0),
        T.RandomAffine(0, interpolation="bilinear"),
        T.Compose([T.RandomHorizontalFlip(1)] * 2),
        T.RandomResizedCrop(size, (2, 2), (size[1] / size[0],) * 2),
    ):
        torch.testing.assert_close(step(images), images)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: T.RandomRotation(5, "lanczos"), "interpolation must be.*lanczos"),
        (lambda: T.GaussianBlur(4), "odd"),
        (lambda: opened(T.GaussianBlur(25)), "blurs over 25 x 25 pixels, too many"),
        (lambda: T.RandAugment(magnitude=31), "magnitude must be within 0..30"),
        (lambda: T.RandomChoice([T.RGB()], [1, 2]), "p must have 1 values"),
        (lambda: opened(T.Compose([T.ToTensor(), T.RandomSolarize(128)])), "above white"),
        (lambda: T.RandomAffine(-5), "degrees must not be negative"),
        (lambda: T.RandomAffine(5, translate=(2, 2)), "translate"),
        (lambda: T.RandomCrop(0), "size"),
        (lambda: T.Pad(1, padding_mode="wrap"), "padding_mode"),
        (lambda: T.ColorJitter(hue=0.7), "hue"),
        (lambda: T.RandomHorizontalFlip(2), "probability"),
        (lambda: T.Normalize(0, 0), "std"),
        (lambda: opened(T.RandomCrop(13)), "pad_if_needed"),
        (lambda: opened(T.Pad(-6)), "leaves nothing"),
        (lambda: opened(T.Normalize((1, 2, 3), 1)), "3 values of mean.*1 x 12 x 18"),
        (lambda: opened(T.Compose([T.PILToTensor(), T.Normalize(1, 1)])), "Put ToTensor"),
        (lambda: opened(T.Compose([T.Pad(1, 0.5), T.ToTensor()])), "fill is 0.5.*uint8.*put ToTensor"),
        (lambda: opened(T.ToDtype(torch.float16)), "PIL image.*ToTensor.*ToImage"),
        (lambda: opened(T.RandomAffine(1, center=(np.nan, 0)))[0], "infinitely far"),
        (lambda: opened([T.Pad(1)]), "Compose"),
    ],
)
def test_bad_arguments_are_named(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()
