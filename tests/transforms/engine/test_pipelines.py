"""How a dataset runs a pipeline: which steps take whole batches, which run as written, and what each is given."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate

from emnist_io import Loader, apply, open_dataset, per_frame
from emnist_io import transforms as T
from piping import IMAGES, PLAIN, augment, images_of, opened, slow_steps

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


def test_parts_of_a_concat_keep_their_own_transforms():
    for flip in (T.RandomHorizontalFlip(1), ImageOps.mirror):
        both = ConcatDataset([opened(flip), opened(T.Normalize(0, 2)), opened(None)])
        assert torch.equal(images_of(Loader(both, 7)), torch.cat([PLAIN.flip(-1), PLAIN / 2, PLAIN]))


def test_several_random_applies_of_unknown_steps_leave_every_sample_scaled(v1):
    maybe = [v1.RandomApply([step]) for step in (lambda picture: picture.copy(), v1.Lambda(lambda x: x), v1.Pad(0))]
    assert torch.equal(
        images_of(Loader(opened(v1.Compose([*maybe, v1.ToTensor(), v1.Normalize(0, 2)])), 40)), PLAIN / 2
    )


def test_v2_arguments_that_are_keyed_by_class_mean_what_they_mean_there(v2):
    from torchvision.tv_tensors import Image as Marked
    from torchvision.tv_tensors import Mask

    floats = v2.ToDtype({Marked: torch.float32, Mask: torch.int64, "others": None}, scale=True)
    fill, end = {Marked: 123, Mask: 255, "others": 0}, [floats, v2.Normalize([0.5], [0.5]), v2.ToPureTensor()]
    steps = v2.Compose([v2.ToImage(), v2.Pad(2, fill), v2.RandomRotation((90, 90), fill=None), *end])
    theirs = steps(Image.fromarray(IMAGES[0, 0]), Mask(IMAGES[0, 0].copy()))
    torch.testing.assert_close(
        open_dataset(IMAGES, masks=IMAGES[:, 0], fields=("image", "mask"), transform=steps)[0], theirs
    )
    steps = v2.Compose([v2.ToImage(), v2.RandomRotation((40, 40), expand=True, fill=fill), *end])
    torch.testing.assert_close(opened(steps)[0][0], steps(Image.fromarray(IMAGES[0, 0])))


def test_known_steps_never_call_torchvision(tv, monkeypatch):
    data = Subset(opened(augment(tv)), range(30))
    for kind in (tv.RandomAffine, tv.RandomApply, tv.ColorJitter, tv.Normalize, tv.RandomErasing, tv.ToTensor):
        monkeypatch.setattr(kind, "__call__", None)
    assert images_of(Loader(data, 8)).shape == images_of(DataLoader(data, 8)).shape == (30, 1, 12, 18)


def test_an_unknown_step_gets_a_pil_image_before_to_tensor_and_a_tensor_after(tv):
    given = []

    def noted(change):
        return lambda image: (
            given.append(image.mode if isinstance(image, Image.Image) else image.dtype) or change(image)
        )

    steps = [tv.Pad(2, 9), noted(ImageOps.invert), tv.CenterCrop(14), tv.ToTensor(), noted(torch.sqrt)]
    steps = tv.Compose([*steps, tv.RandomVerticalFlip(1), tv.Normalize([0.5], [0.2])])
    theirs = torch.stack([steps(Image.fromarray(image[0])) for image in IMAGES])
    given.clear()
    torch.testing.assert_close(images_of(Loader(opened(steps), 40)), theirs)
    assert given == ["L", torch.float32] * 40
    assert slow_steps(opened(steps)) == ["<lambda>", "CenterCrop((14, 14))", "ToTensor()", "<lambda>"]


def test_what_we_cannot_do_exactly_runs_as_written(tv):
    class Louder(tv.Normalize):
        def forward(self, image):
            return super().forward(image) * 2

    class Ours(T.Pad):
        def forward(self, image):
            return ImageOps.invert(super().forward(image))

    hooked = tv.CenterCrop(9)
    hooked.register_forward_hook(lambda module, given, result: -result)
    boxed, rubber = tv.Resize(20, tv.InterpolationMode.BOX), tv.ElasticTransform(0.0, 1.0, tv.InterpolationMode.BICUBIC)
    steps = [Ours(1), boxed, rubber, tv.ToTensor(), hooked, Louder([0.1], [2]), tv.Pad(1)]
    data, theirs = opened(tv.Compose(steps)), torch.stack([tv.Compose(steps)(Image.fromarray(x[0])) for x in IMAGES])
    assert torch.equal(images_of(Loader(data, 16)), theirs) and torch.equal(data[5][0], theirs[5])
    assert slow_steps(data)[:5] == ["Ours", "Resize", "ElasticTransform", "ToTensor()", "CenterCrop"]
    assert all(why in Loader(data).explain() for why in ("subclass of Normalize", "box", "bicubic", "hook"))


@pytest.mark.parametrize(
    "make",
    [
        lambda t: [lambda picture: np.array(picture), t.ToTensor(), t.Normalize([0.5], [0.2])],
        lambda t: [lambda picture: picture.convert("RGB"), t.Pad(1, (1, 2, 3)), t.ToTensor()],
        lambda t: [lambda picture: picture.convert("P"), t.Resize(7), t.Pad(1), t.ToTensor()],
        lambda t: [lambda picture: picture.convert("RGBA").rotate(20), t.Resize(7), t.ToTensor()],
        lambda t: [t.Pad(1, 200), t.TenCrop(8), lambda crops: torch.stack([t.ToTensor()(x) for x in crops])],
        lambda t: [ImageOps.autocontrast, type("Own", (t.ToTensor,), {})(), t.Normalize([0.5], [0.2])],
        lambda t: [t.ToTensor(), t.FiveCrop(8), torch.stack, t.Normalize([0.5], [0.2])],
        lambda t: [t.RandomApply([ImageOps.mirror, t.Pad(1)], 1), t.RandomApply([ImageOps.flip], 0), t.ToTensor()],
        lambda t: [t.ToTensor(), t.ToPILImage(), t.Pad(2, 77), ImageOps.flip, t.ToTensor(), lambda x: {"a": x}],
    ],
)
def test_steps_after_an_unknown_one_take_whatever_it_gives(v1, make):
    steps = v1.Compose(make(v1))
    ours, _ = next(iter(Loader(opened(steps), 40)))
    torch.testing.assert_close(ours, default_collate([steps(Image.fromarray(x[0])) for x in IMAGES]))


def test_a_later_change_to_a_transform_is_honoured(tv):
    data = opened(steps := tv.Compose([flip := tv.RandomHorizontalFlip(0)]))
    loader = Loader(data, 16)
    assert torch.equal(images_of(loader), PLAIN)
    flip.p = 1
    assert torch.equal(images_of(loader), PLAIN.flip(-1))
    steps.transforms.append(scaled := tv.Normalize([0.0], [1.0]))
    assert torch.equal(images_of(loader), PLAIN.flip(-1))
    scaled.std[0] = 2.0
    assert torch.equal(images_of(loader), PLAIN.flip(-1) / 2) and torch.equal(data[1][0], PLAIN[1].flip(-1) / 2)
    data.transform = None
    assert torch.equal(images_of(loader), PLAIN)


def test_with_transform_leaves_the_first_dataset_as_it_is_and_pickles():
    data = opened(None)
    other = pickle.loads(pickle.dumps(data.with_transform(T.RandomVerticalFlip(1))))
    assert torch.equal(other[:][0], PLAIN.flip(-2)) and torch.equal(data[:][0], PLAIN)
    assert other.with_transform(T.Resize(6))[:0][0].shape == (0, 1, 6, 9)
    assert torch.equal(apply(other, {"top": per_frame(lambda frame: frame[0, 0])})["top"], PLAIN[:, 0, -1])


def test_a_target_transform_leaves_the_images_in_whole_batches():
    for change in (
        lambda y: y + 1,
        lambda y: y / 2,
        str,
        lambda y: torch.eye(40)[y],
        lambda y: {"y": y, "odd": y % 2 > 0},
    ):
        data = opened(T.Normalize(0, 2), target_transform=change)
        for start, (images, targets) in zip((0, 16, 32), Loader(data, 16), strict=True):
            (theirs,) = default_collate([(change(y),) for y in range(40)[start : start + 16]])
            assert repr(targets) == repr(theirs) and torch.equal(images, PLAIN[start : start + 16] / 2)
        assert slow_steps(data) == ["target_transform"] and repr(data[3][1]) == repr(change(3))


def test_a_task_stays_small_when_steps_enlarge_its_samples():
    enlarged = opened(T.Compose([T.Resize((700, 700)), T.ToTensor()]))
    assert Loader(enlarged)._prepared().runner.task_rows * 700 * 700 * 4 <= 32 << 20
