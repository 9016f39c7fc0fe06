"""``transforms=``, and Albumentations: code that sees more than the image."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Subset

import made
from emnist_io import Loader, open_dataset
from emnist_io import transforms as T
from piping import IMAGES, PLAIN

MASKS = torch.from_numpy(IMAGES[:, 0] // 16)
BOTH = ("image", "mask")


def masked(fields=BOTH, **options):
    return open_dataset(IMAGES, masks=MASKS, labels=np.arange(40), fields=fields, **options)


def mirrored(image, mask, label):
    assert (image.mode, type(mask), mask.shape, type(label)) == ("L", torch.Tensor, (12, 18), int)
    return ImageOps.mirror(image), mask.flip(-1), label + 1


@pytest.mark.parametrize("loader", [Loader, DataLoader])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_function_gets_each_field_and_returns_the_sample(loader, workers):
    data = pickle.loads(pickle.dumps(masked((*BOTH, "label"), transforms=mirrored)))
    expected = [PLAIN.flip(-1), MASKS.flip(-1), torch.arange(1, 41)]
    batches = loader(Subset(data, range(40)), 16, num_workers=workers)
    made.assert_same([torch.cat(field) for field in zip(*batches, strict=True)], expected)
    made.assert_same(data[3], (expected[0][3], expected[1][3], 4))


def test_a_dict_or_a_bare_image_is_one_argument_and_the_result_may_be_anything():
    data = masked({"x": "image", "y": "mask"}, transforms=lambda sample: sample | {"area": sample["y"].sum()})
    made.assert_same(next(iter(Loader(data, 40))), {"x": PLAIN, "y": MASKS, "area": MASKS.sum((1, 2))})
    made.assert_same(next(iter(Loader(masked("image", transforms=lambda x: (x, x)), 40))), [PLAIN, PLAIN])


def test_a_mask_that_comes_back_as_a_picture_keeps_its_values():
    def both_as_pictures(image, mask):
        return image, Image.fromarray(mask.numpy())

    made.assert_same(masked(transforms=both_as_pictures)[:], [PLAIN, MASKS])
    with pytest.raises(TypeError, match="could be the image or 'mask'"):
        masked(transforms=lambda *sample: (0, *both_as_pictures(*sample)))[0]


def test_boxes_move_with_photographs_and_stay_a_list(v2):
    from torchvision.tv_tensors import BoundingBoxes

    members = {}
    for n in range(5):
        members[f"{n}.png"] = made.png(made.photograph(20, 40 + 20 * (n % 2), n))
        members[f"{n}.boxes.npy"] = made.npy(np.float32([[0, 0, 20, 10]] * (n + 1)))

    def resized(image, boxes):
        return v2.Resize((10, 10))(image, BoundingBoxes(boxes, format="XYXY", canvas_size=image.size[::-1]))

    data = open_dataset(made.tar("a.tar", members.items()), fields=("image", "boxes.npy"), transforms=resized)
    for loader in (Loader, DataLoader):
        ((images, boxes),) = loader(data, 5)
        assert images.shape == (5, 3, 10, 10) and [len(each) for each in boxes] == [1, 2, 3, 4, 5]
        torch.testing.assert_close(
            [each[0].tolist() for each in boxes[:2]], [[0.0, 0, 5, 5], [0.0, 0, 10 / 3, 5]], check_dtype=False
        )


def test_a_function_within_a_v2_pipeline_gets_the_mask_too(v2):
    steps = v2.Compose([v2.RandomHorizontalFlip(1), lambda image, mask: (image, mask + 1)])
    made.assert_same(masked(transforms=steps)[:], [PLAIN.flip(-1), MASKS.flip(-1) + 1])


def test_an_error_names_the_sample_and_both_kinds_of_transform_are_refused():
    with pytest.raises(AttributeError, match="transforms=<lambda> raised this on sample 7.*PIL image.*ToTensor"):
        masked(transforms=lambda image, mask: (image.flip(-1), mask))[7]
    with pytest.raises(ValueError, match="either transforms="):
        masked(transforms=mirrored, transform=T.ToTensor())


@pytest.mark.parametrize("argument", ["transform", "transforms"])
@pytest.mark.parametrize("channels", [1, 3])
def test_albumentations_gives_what_it_gives_when_called_with_image_and_mask(A, argument, channels):
    images = np.concatenate([IMAGES, 255 - IMAGES, IMAGES // 2][:channels], axis=1)
    moves = [A.HorizontalFlip(p=1), A.Resize(9, 20)]
    for ending in [[], [A.Normalize(0.5, 0.2)], [A.Normalize(0.5, 0.2), A.ToTensorV2()], [A.ToTensorV2()]]:
        steps = A.Compose([*moves, *ending])
        ((ours, masks),) = Loader(open_dataset(images, masks=MASKS, fields=BOTH, **{argument: steps}), 40)
        theirs = steps(image=images[5].transpose(1, 2, 0).squeeze(), mask=MASKS[5].numpy())
        made.assert_same([ours[5], masks[5]], [torch.as_tensor(theirs["image"]), torch.as_tensor(theirs["mask"])])


def test_albumentations_stands_between_known_steps_and_takes_stored_values(A):
    steps = T.Compose([T.RandomCrop(10), A.RandomRotate90(p=1), T.RandomHorizontalFlip(), T.Normalize(0, 1 / 255)])
    images, masks = open_dataset(IMAGES, masks=IMAGES[:, 0], fields=BOTH, transform=steps)[:]
    assert torch.equal(images[:, 0].round(), masks.float())
    bands = IMAGES.repeat(5, 1) * np.float32(0.01)
    made.assert_same(
        open_dataset(bands, masks=IMAGES.repeat(2, 1), fields=BOTH, transform=A.VerticalFlip(p=1))[:],
        tuple(torch.tensor(each).flip(-2).permute(0, 2, 3, 1) for each in (bands, IMAGES.repeat(2, 1))),
    )


def test_albumentations_draws_repeat_for_a_seed_and_differ_between_workers_and_epochs(A):
    def epochs(workers):
        same = Subset(masked("image", transform=A.Compose([A.Affine(rotate=(-90, 90), p=1)])), [3] * 8)
        loader = Loader(same, 2, seed=5, num_workers=workers)
        return torch.cat([*loader, *loader])

    assert torch.equal(epochs(0), epochs(2)) and len(epochs(2).unique(dim=0)) == 16


def test_albumentations_is_refused_only_if_it_would_leave_boxes_behind(A):
    path = made.h5("a.h5", images=IMAGES[:, 0], boxes=np.ones((40, 3, 4)))
    with pytest.raises(ValueError, match="would move.*'boxes'.*transforms="):
        open_dataset(path, fields=("image", "boxes"), transform=A.Compose([A.OneOf([A.HorizontalFlip()])]))
    still = A.Compose([A.InvertImg(p=1), A.ToTensorV2()])
    assert np.array_equal(open_dataset(path, fields=("image", "boxes"), transform=still)[:][0], 255 - IMAGES)
