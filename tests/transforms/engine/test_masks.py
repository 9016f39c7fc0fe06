"""A mask moves with its image, and nothing else that lies on the image is left behind."""

import functools

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, default_collate

import made
from emnist_io import DataError, Loader, open_dataset
from emnist_io import transforms as T
from piping import IMAGES

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")

MASKS = np.random.default_rng(1).integers(0, 21, (40, 12, 18), np.uint8)

GEOMETRY = [
    lambda t: [t.RandomCrop(10, 3), t.RandomHorizontalFlip(), t.RandomVerticalFlip(), t.Pad(2, padding_mode="reflect")],
    lambda t: [t.RandomApply([t.RandomAffine(40, (0.2, 0.2), shear=9)]), t.RandomRotation(20), t.CenterCrop(15)],
    lambda t: [t.RandomResizedCrop(9, interpolation=0), t.ToTensor(), t.Resize((11, 20), 0), t.RandomRotation(9)],
]


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
@pytest.mark.parametrize("make", GEOMETRY)
def test_a_mask_gets_the_geometry_of_its_image(v1, loader_class, make, dtype):
    data = open_dataset(
        IMAGES, masks=IMAGES[:, 0].astype(dtype), fields=("image", "mask"), transform=v1.Compose(make(v1))
    )
    for images, masks in (*loader_class(data, 16, True), *DataLoader(data, 16)):
        assert masks.numpy().dtype == dtype and torch.equal((images[:, 0] * 255).round(), masks.float())


def test_a_mask_is_never_blended_or_colored(v2):
    from torchvision import tv_tensors

    masks = np.kron(np.random.default_rng(0).choice([10, 200], (40, 2, 3)), np.ones((6, 6))).astype(np.uint8)
    for fill, filled in [(90, 90), ({tv_tensors.Image: 90, tv_tensors.Mask: 255}, 255)]:
        moves = [v2.RandomResizedCrop(30, (0.5, 1)), v2.RandomRotation(45, "bilinear", fill=fill)]
        steps = v2.Compose([*moves, v2.ToTensor(), v2.ColorJitter((0.5, 0.5)), v2.RandomInvert(1), v2.RandomErasing(0)])
        images, moved = open_dataset(masks, masks=masks, fields=("image", "mask"), transform=steps)[:]
        assert set(moved.unique().tolist()) == {10, 200, filled}
        apart = ((1 - images[:, 0]) * 510 - torch.where(moved == filled, 90, moved)).abs()
        assert (apart > 100).float().mean() < 0.02


def masked(transform=None, masks=MASKS, **options):
    return open_dataset(IMAGES, masks=masks, fields=("image", "mask"), transform=transform, **options)


def inverted(picture):
    return ImageOps.invert(picture)


inverted.moves_pixels = False

V2_PIPELINES = [
    lambda t: [t.Pad((1, 2, 3, 4), fill=255), t.CenterCrop((15, 30))],
    lambda t: [t.Resize((7, 31))],
    lambda t: [t.Resize((7, 31), t.InterpolationMode.NEAREST), t.RandomHorizontalFlip(1)],
    lambda t: [t.Resize((7, 31), t.InterpolationMode.NEAREST_EXACT)],
    lambda t: [t.RandomResizedCrop(7, (2, 2), (1, 1), t.InterpolationMode.NEAREST_EXACT)],
    lambda t: [t.RandomRotation((33, 33), t.InterpolationMode.BILINEAR, fill=7)],
    lambda t: [t.RandomAffine((20, 20), scale=(0.7, 0.7), fill=9), t.RandomCrop(20, (1, 4), fill=3)],
    lambda t: [t.Resize(20, t.InterpolationMode.BICUBIC), t.RandomVerticalFlip(1), t.CenterCrop(9)],
    lambda t: [t.RandomRotation((30, 30), expand=True, fill=5), t.Pad(1, padding_mode="edge")],
    lambda t: [t.RandomChoice([t.Pad(2, 8)]), t.RandomApply([t.RandomOrder([t.Resize(9)])], 1), t.GaussianBlur(3, 1)],
    lambda t: [t.RandomResize(17, 18), type("Own", (t.RandomHorizontalFlip,), {})(1)],
    lambda t: [t.ToImage(), t.Resize((5, 40)), t.Lambda(lambda x: x.flip(-2))],
]


@pytest.mark.parametrize("argument", ["transform", "transforms"])
@pytest.mark.parametrize("make", V2_PIPELINES)
def test_v2s_objects_give_v2s_masks(v2, make, argument):
    from torchvision.tv_tensors import Mask

    steps = v2.Compose([*make(v2), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    theirs = [steps(Image.fromarray(image[0]), Mask(mask)) for image, mask in zip(IMAGES, MASKS, strict=True)]
    (images, masks), (their_images, their_masks) = (
        next(iter(Loader(masked(**{argument: steps}), 40))),
        default_collate(theirs),
    )
    assert type(masks) is torch.Tensor and masks.dtype == their_masks.dtype and torch.equal(masks, their_masks)
    torch.testing.assert_close(images, their_images, atol=2.01 / 255, rtol=0)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_random_step_of_v2s_that_we_lack_moves_the_mask(v2, workers):
    steps = v2.Compose([v2.RandomCrop(10), v2.RandomPerspective(0.6, 1, v2.InterpolationMode.NEAREST), v2.Pad(1)])
    images, masks = map(torch.cat, zip(*Loader(masked(steps, IMAGES[:, 0]), 8, num_workers=workers), strict=True))
    assert ((images[:, 0] * 255).round() == masks).float().mean() > 0.97 and (masks[:, 1:-1, 1:-1] == 0).any()


def test_the_users_code_between_geometric_steps_leaves_the_mask_fitting(tv):
    steps = tv.Compose([tv.RandomCrop(10), inverted, tv.Lambda(inverted), tv.RandomHorizontalFlip()])
    steps.transforms[2].moves_pixels = False
    images, masks = masked(steps, IMAGES[:, 0])[:]
    assert torch.equal((images[:, 0] * 255).round(), masks.float())


def test_a_step_that_cannot_see_the_mask_is_refused_unless_it_moves_nothing(v1, v2):
    class Flip(v1.RandomHorizontalFlip):
        pass

    moving = [v1.AugMix(), v1.Resize(5, 4), Flip(), v1.RandomChoice([v1.AugMix()]), v2.RandomApply([Flip()])]
    for step in moving:
        with pytest.raises(ValueError, match="would move the image without its mask.*transforms="):
            masked(step)
    for step in (ImageOps.mirror, v1.Lambda(ImageOps.mirror), v2.RandomChoice([ImageOps.mirror, v2.Identity()])):
        with pytest.raises(ValueError, match="might move the image without its mask.*transforms=.*moves_pixels"):
            masked(v2.Compose([v2.Pad(1), step]))
    for step in (T.Compose([T.CenterCrop(4)]), lambda images: images.flip(-1)):
        with pytest.raises(ValueError, match="without its mask.*transforms="):
            Loader(masked(), batch_transform=step, collate_fn=list)

    def with_palette(picture):
        return picture.convert("P")

    with_palette.moves_pixels = False
    with pytest.raises(ValueError, match="cannot move the mask.*mode P"):
        masked(v1.Compose([with_palette, v1.RandomRotation(9)]))[0]
    still = v1.Compose([v1.GaussianBlur(3), made.clone, v1.Lambda(inverted)])
    _, masks = next(iter(Loader(masked(still), 40, batch_transform=v1.Normalize([0], [1]))))
    assert np.array_equal(masks, MASKS)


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


ON_THE_IMAGE = {
    "depth": IMAGES[:, 0],
    "normals": IMAGES.repeat(3, 1).transpose(0, 2, 3, 1),
    "boxes": np.ones((40, 4)),
    "target": np.ones((40, 5, 4)),
    "gtKeypoints": np.ones((40, 17, 3)),
    "roi": np.ones((40, 4), np.int32),
    "larger": IMAGES[:, 0].repeat(2, 1).repeat(2, 2),
}


@pytest.mark.parametrize("name", ON_THE_IMAGE)
def test_a_geometric_step_is_refused_beside_a_field_that_would_stay(tv, name):
    path = made.h5("a.h5", images=IMAGES[:, 0], **{name: ON_THE_IMAGE[name]})
    opened = functools.partial(open_dataset, path, images="images", fields=("image", name))
    for step in (T.RandomHorizontalFlip(), tv.RandomApply([tv.RandomPerspective()]), ImageOps.mirror):
        with pytest.raises(ValueError, match=f"without the field '{name}'.*transforms="):
            opened(transform=step)
    with pytest.raises(ValueError, match=f"without the field '{name}'.*transforms="):
        opened(transforms=tv.Compose([tv.Pad(1)]))
    with pytest.raises(ValueError, match=f"without the field '{name}'"):
        Loader(opened(), batch_transform=T.RandomHorizontalFlip())
    assert np.array_equal(opened(transform=tv.Compose([tv.ColorJitter(0.5), inverted]))[:][1], ON_THE_IMAGE[name])


def test_boxes_are_known_within_json():
    members = [
        ("0.png", made.png(IMAGES[0, 0])),
        ("0.json", b'{"a": [1, 2, 3, 4], "objects": [{"bbox": [1, 2, 3, 4]}]}'),
    ]
    for fields in (("image", "json"), {"x": "image", "box": "json/a"}):
        with pytest.raises(ValueError, match="may be boxes or points|has four numbers"):
            open_dataset(made.tar("a.tar", members), fields=fields, transform=T.Pad(1))


def test_four_columns_may_be_a_box_unless_the_transform_is_declared_to_leave_them_alone():
    path = made.h5("a.h5", images=IMAGES[:, 0], **dict.fromkeys("abcd", np.ones(40)))
    steps = T.Compose([T.RandomHorizontalFlip(1)])
    with pytest.raises(ValueError, match="'a', 'b', 'c', 'd', which may hold a box.*moves_pixels = False"):
        open_dataset(path, fields=("image", *"abcd"), transform=steps)
    steps.moves_pixels = False
    data = open_dataset(path, fields=("image", "mask", *"abcd"), masks=IMAGES[:, 0], transform=steps)
    assert np.array_equal(data[:][1], IMAGES[:, 0, :, ::-1])


def test_the_advice_for_a_pair_of_images_of_two_sizes_works(v2):
    path = made.h5("a.h5", images=IMAGES[:, 0], target=ON_THE_IMAGE["larger"])
    with pytest.raises(DataError, match="fields=.*transforms="):
        open_dataset(path, images="images", masks="target", fields=("image", "mask"))
    flip = v2.RandomHorizontalFlip()
    with pytest.raises(ValueError, match="your own function of the whole sample as transforms="):
        open_dataset(path, images="images", fields=("image", "target"), transforms=flip)

    def both(image, target):
        return flip(v2.functional.to_image(image), v2.functional.to_image(target[None]))

    images, targets = open_dataset(path, images="images", fields=("image", "target"), transforms=both)[:]
    assert torch.equal(images, targets[..., ::2, ::2]) and not np.array_equal(images, IMAGES)


def test_other_fields_and_a_mask_of_many_channels_may_stand_beside_a_geometric_step():
    others = {"age": np.ones(40), "embedding": np.ones((40, 5)), "box": np.ones(40)}
    path = made.h5("a.h5", images=IMAGES[:, 0], many=IMAGES.repeat(4, 1), **others)
    data = open_dataset(path, images="images", masks="many", fields=("image", "mask", *others), transform=T.Resize(6))
    assert data[0][1].shape == (4, 6, 9)


def test_a_fill_that_torchvision_would_ignore_is_refused(v2):
    from torchvision import tv_tensors

    def padded(fill):
        images = np.zeros((2, 8, 8), np.uint8)
        return open_dataset(images, masks=images, fields=("image", "mask"), transform=v2.Pad(1, fill))

    with pytest.raises(ValueError, match="ignores the keys.*tv_tensors.Mask"):
        padded({"image": 0, "mask": 255})
    assert padded({tv_tensors.Mask: 255, "others": 0})[0][1].unique().tolist() == [0, 255]
