"""A mask moves with its image, or the user is told that it does not."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader

import made
from emnist_io import DataError, DataWarning, Loader, open_dataset
from emnist_io import transforms as T
from piping import IMAGES

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


GEOMETRY = [
    lambda t: [t.RandomCrop(10, 3), t.RandomHorizontalFlip(), t.RandomVerticalFlip(), t.Pad(2, padding_mode="reflect")],
    lambda t: [t.RandomApply([t.RandomAffine(40, (0.2, 0.2), shear=9)]), t.RandomRotation(20), t.CenterCrop(15)],
    lambda t: [t.RandomResizedCrop(9, interpolation=0), t.ToTensor(), t.Resize((11, 20), 0), t.RandomRotation(9)],
]


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
@pytest.mark.parametrize("make", GEOMETRY)
def test_a_mask_gets_the_geometry_of_its_image(tv, loader_class, make, dtype):
    data = open_dataset(
        IMAGES, masks=IMAGES[:, 0].astype(dtype), fields=("image", "mask"), transform=tv.Compose(make(tv))
    )
    for images, masks in (*loader_class(data, 16, True), *DataLoader(data, 16)):
        assert masks.numpy().dtype == dtype and torch.equal((images[:, 0] * 255).round(), masks.float())


def test_a_mask_is_never_blended_or_coloured(v2):
    from torchvision import tv_tensors

    masks = np.kron(np.random.default_rng(0).choice([10, 200], (40, 2, 3)), np.ones((6, 6))).astype(np.uint8)
    for fill, filled in [(90, 0), ({tv_tensors.Image: 90, tv_tensors.Mask: 255}, 255)]:
        moves = [v2.RandomResizedCrop(30, (0.5, 1)), v2.RandomRotation(45, "bilinear", fill=fill)]
        steps = v2.Compose([*moves, v2.ToTensor(), v2.ColorJitter((0.5, 0.5)), v2.RandomInvert(1), v2.RandomErasing(0)])
        images, moved = open_dataset(masks, masks=masks, fields=("image", "mask"), transform=steps)[:]
        assert set(moved.unique().tolist()) == {10, 200, filled}
        apart = ((1 - images[:, 0]) * 510 - torch.where(moved == filled, 90, moved)).abs()
        assert (apart > 100).float().mean() < 0.01


def test_a_mask_is_never_left_behind_silently(tv):
    def masked(transform):
        return open_dataset(IMAGES, masks=IMAGES[:, 0], fields=("image", "mask"), transform=transform)

    class Flip(tv.RandomHorizontalFlip):
        pass

    for step in (
        tv.RandomPerspective(),
        tv.Resize(5, 3),
        Flip(),
        tv.RandomChoice([tv.Pad(1)]),
        tv.RandomApply([Flip()]),
    ):
        with pytest.raises(ValueError, match="without its mask"):
            masked(step)
    with pytest.raises(ValueError, match="without its mask"):
        Loader(masked(None), batch_transform=T.Compose([T.CenterCrop(4)]), collate_fn=list)
    with pytest.raises(ValueError, match="cannot move the mask.*mode P"), pytest.warns(DataWarning):
        masked(tv.Compose([lambda picture: picture.convert("P"), tv.RandomRotation(9), tv.ToTensor()]))[0]
    with pytest.warns(DataWarning, match="stays behind"):
        masked(lambda image: image.flip(-1))
    with pytest.warns(DataWarning, match="stays behind"):
        Loader(masked(None), batch_transform=lambda images: images.flip(-1))
    Loader(masked(tv.Compose([tv.GaussianBlur(3), made.clone])), batch_transform=tv.Normalize([0], [1]))


def test_images_of_several_sizes_are_stacked_once_a_step_gives_them_one(tmp_path):
    pictures = [Image.fromarray(image[0, : 6 + n % 3, : 9 + n % 4]) for n, image in enumerate(IMAGES[:12])]
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        for number, picture in enumerate(pictures):
            picture.save(f"{folder}/{number:02}.png")
    data = open_dataset("images", masks="masks", fields=("image", "mask"))
    steps = T.Compose([T.RandomHorizontalFlip(), T.Resize((5, 7), "nearest"), T.ToTensor()])
    images, masks = next(iter(Loader(data.with_transform(steps), 12)))
    assert torch.equal((images[:, 0] * 255).round(), masks.float())
    for mask, picture in zip(masks.numpy(), pictures, strict=True):
        assert any(np.array_equal(mask, x.resize((7, 5), 0)) for x in (picture, ImageOps.mirror(picture)))
    with pytest.raises(DataError, match=r"01\.png.*00\.png"):
        list(Loader(data.with_transform(T.Pad(1)), 12))


def test_a_field_of_the_images_size_that_stays_behind_is_named():
    path = made.h5("a.h5", images=IMAGES[:, 0], depth=IMAGES[:, 0], many=IMAGES.repeat(4, 1))
    with pytest.warns(DataWarning, match="'depth'.*masks='depth'"):
        open_dataset(path, fields=("image", "depth"), transform=T.RandomHorizontalFlip())
    steps = T.Compose([T.Resize(6), T.ToTensor()])
    assert open_dataset(path, masks="many", fields=("image", "mask"), transform=steps)[0][1].shape == (4, 6, 9)
