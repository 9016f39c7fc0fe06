"""How a dataset runs a pipeline: which steps take whole batches, which run as written, and what each is given."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate

from emnist_io import DataWarning, Loader, apply, open_dataset, per_frame
from emnist_io import transforms as T
from piping import IMAGES, PLAIN, augment, images_of, opened, slow_steps

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


def test_parts_of_a_concat_keep_their_own_transforms():
    for flip in (T.RandomHorizontalFlip(1), lambda image: image.flip(-1)):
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
    steps = v2.Compose([v2.ToImage(), v2.RandomRotation((45, 45), expand=True, fill=fill), *end])
    torch.testing.assert_close(opened(steps)[0][0], steps(Image.fromarray(IMAGES[0, 0])))


def test_a_fill_is_evidence_of_the_scale_that_a_pipeline_was_written_for(v2):
    scale = v2.ToDtype(torch.float32, scale=True)
    for steps in ([v2.Pad(4, 255), v2.GaussianBlur(3), scale], [v2.ToImage(), v2.Pad(4, 1.0), scale]):
        assert opened(v2.Compose(steps))[0][0][0, 0, 0] == 1
    for steps, sign in [([v2.Pad(4, 255)], "fill 255"), ([v2.ToImage(), lambda image: image / 255], "ToImage")]:
        with pytest.warns(DataWarning, match=f"floats in 0..1.*{sign}.*dtype=torch.uint8"):
            opened(v2.Compose(steps))
        assert opened(v2.Compose(steps), dtype=torch.uint8)[0][0].max() in (255, PLAIN[0].max())


@pytest.mark.parametrize(
    "for_pictures",
    [
        lambda picture: np.array(picture) / 255,
        lambda picture: torch.from_numpy(np.array(picture)).float().div_(127.5).sub_(1),
        lambda picture: (torch.tensor(np.array(picture)).flatten() / 255 - 0.13) / 0.31,
    ],
)
@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_code_that_divides_by_255_again_gives_a_warning_whose_remedy_works(v1, for_pictures):
    with pytest.warns(DataWarning, match="divide them by 255.*ToPILImage"):
        images_of(Loader(opened(for_pictures), 16))
    wanted = default_collate([for_pictures(Image.fromarray(image[0])) for image in IMAGES])
    assert torch.equal(images_of(Loader(opened(v1.Compose([v1.ToPILImage(), for_pictures])), 16)), wanted)


@pytest.mark.parametrize("for_floats", [lambda x: x * 0.1, lambda x: x * 0, lambda x: x.mean(-1) / 20, lambda x: x > 0])
def test_code_that_shrinks_floats_for_another_reason_gives_no_warning(for_floats):
    assert torch.equal(images_of(Loader(opened(for_floats), 16)), torch.stack([for_floats(x) for x in PLAIN]))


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
    assert given == ["L"] * 40 + [torch.float32] * 40 and slow_steps(opened(steps)) == ["<lambda>"] * 2


def test_what_we_cannot_do_exactly_runs_as_written(tv):
    class Louder(tv.Normalize):
        def forward(self, image):
            return super().forward(image) * 2

    class Ours(T.Pad):
        def forward(self, image):
            return ImageOps.invert(super().forward(image))

    hooked = tv.CenterCrop(9)
    hooked.register_forward_hook(lambda module, given, result: -result)
    bicubic, larger = tv.Resize(20, tv.InterpolationMode.BICUBIC), tv.RandomRotation((30, 30), expand=True)
    steps = [Ours(1), bicubic, larger, tv.ToTensor(), hooked, Louder([0.1], [2]), tv.Pad(1)]
    data, theirs = opened(tv.Compose(steps)), torch.stack([tv.Compose(steps)(Image.fromarray(x[0])) for x in IMAGES])
    assert torch.equal(images_of(Loader(data, 16)), theirs) and torch.equal(data[5][0], theirs[5])
    assert slow_steps(data) == ["Ours", "Resize", "RandomRotation", "CenterCrop", "Louder"]
    assert all(why in Loader(data).explain() for why in ("subclass of Normalize", "bicubic", "expand=True", "hook"))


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


@pytest.mark.filterwarnings("ignore:__array_wrap__")
def test_pipelines_that_were_written_for_the_datasets_tensors_still_get_those(v1, v2):
    for steps, slow in [
        (v1.Compose([v1.Pad(1, 0.5), v1.Normalize(0.2, 0.3)]), []),
        (v2.Compose([v2.Pad(1, 0.5), v2.ToDtype(torch.float32, scale=True)]), []),
        (v2.Compose([v2.ToImage(), v2.Normalize([0.2], [0.3])]), []),
        (v2.Compose([v2.ToDtype(torch.float16)]), []),
        (v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([0.2], [0.3])]), []),
        (v1.Compose([lambda image: np.transpose(image, (1, 2, 0)).numpy(), v1.ToTensor()]), ["<lambda>"]),
        (v2.Normalize([0.1, 0.2, 0.3], [1, 2, 3]), ["Normalize"]),
        (v1.Compose([v1.ToPILImage(), v1.Pad(1, 200), v1.ToTensor()]), []),
        (v1.Compose([torch.sqrt, v1.ToPILImage(), v1.Pad(1, 200), v1.ToTensor()]), ["sqrt", "ToPILImage"]),
        (v1.Compose([lambda image: image[0].numpy(), v1.ToTensor()]), ["<lambda>"]),
    ]:
        theirs = torch.stack([steps(image) for image in PLAIN]).as_subclass(torch.Tensor)
        torch.testing.assert_close(images_of(Loader(opened(steps), 16)), theirs)
        assert slow_steps(opened(steps)) == slow
    assert opened(v1.Compose([v1.ToPILImage(), v1.Pad(1)]))[0][0].size == (20, 14)


def test_an_error_in_a_users_step_reaches_the_caller():
    with pytest.raises(AttributeError, match="no_such_method"):
        opened(T.Compose([lambda picture: picture.no_such_method(), T.ToTensor()]))[0]
    faults = iter([None, ValueError("a bad sample"), None])

    def sometimes_failing(image):
        if fault := next(faults):
            raise fault
        return image

    assert torch.equal((data := opened(sometimes_failing))[0][0], PLAIN[0])
    with pytest.raises(ValueError, match="a bad sample"):  # It is not tried again on a PIL image.
        data[1]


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
            theirs = default_collate([change(y) for y in range(40)[start : start + 16]])
            assert repr(targets) == repr(theirs) and torch.equal(images, PLAIN[start : start + 16] / 2)
        assert slow_steps(data) == ["target_transform"] and repr(data[3][1]) == repr(change(3))


def test_a_task_stays_small_when_steps_enlarge_its_samples():
    enlarged = opened(T.Compose([T.Resize((700, 700)), T.ToTensor()]))
    assert Loader(enlarged)._current_runner().task_rows * 700 * 700 * 4 <= 16 << 20
