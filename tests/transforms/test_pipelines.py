"""Transforms on the data path: their draws, their masks, the steps that run as written, and what they are given."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import ConcatDataset, DataLoader, StackDataset, Subset, default_collate

import made
from emnist_io import DataError, DataWarning, Loader, apply, open_dataset, per_frame
from emnist_io import transforms as T

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")

IMAGES = np.random.default_rng(0).integers(1, 256, (40, 1, 12, 18), np.uint8)
PLAIN = torch.tensor(IMAGES) / 255


def augment(t=T):
    steps = [t.RandomAffine(30, (0.2, 0.2), (0.8, 1.2)), t.RandomApply([t.ColorJitter(0.5)]), t.ToTensor()]
    return t.Compose([*steps, t.Normalize([0.5], [0.3]), t.RandomErasing()])


def opened(transform, images=IMAGES, **options):
    return open_dataset(images, labels=np.arange(len(images)), transform=transform, **options)


def images_of(batches):
    return torch.cat([batch[0] for batch in batches])


def slow_steps(dataset):
    return [line.split(":")[0].strip() for line in Loader(dataset).explain().splitlines() if "a sample at a" in line]


def test_draws_depend_on_seed_epoch_and_position_alone(loader_class, monkeypatch):
    whole = Loader(opened(augment()), 40, True, seed=1)
    first, second = images_of(whole), images_of(whole)
    monkeypatch.setattr("emnist_io.loading.runners.TASK_BYTES", 2000)
    for size, workers in [(1, 0), (7, 3)]:
        loader = loader_class(opened(augment()), size, True, seed=1, num_workers=workers)
        assert torch.equal(images_of(loader), first) and torch.equal(images_of(loader), second)
    broken, resumed = (loader_class(opened(augment()), size, True, seed=1) for size in (6, 11))
    list(itertools.islice(broken, 2))
    resumed.load_state_dict(broken.state_dict())
    assert torch.equal(images_of(resumed), first[12:]) and torch.equal(images_of(resumed), second)


def test_a_sample_that_is_drawn_twice_gets_two_draws():
    same = Subset(opened(augment()), [3] * 20)
    passes = [Loader(same, 8, seed=0), Loader(same, 8, seed=1), Loader(same, 8, sampler=[0] * 20, seed=0)]
    passes += [passes[0], DataLoader(same, 8), DataLoader(same, 5, num_workers=2)]
    assert len(torch.cat([images_of(each) for each in passes]).unique(dim=0)) == 120
    (((one, _), (other, _)),) = Loader(StackDataset(same, same), 20)
    assert len(torch.cat([one, other]).unique(dim=0)) == 40


def test_every_way_to_a_batch_gives_the_same_draws(tv):
    data = opened(augment(tv))
    truth, halves = images_of(Loader(opened(augment()), 9, True, seed=2)), [range(15), range(15, 40)]
    for dataset, options in [
        (data, {}),
        (data, {"collate_fn": lambda samples: default_collate(list(samples))}),
        (Subset(data, range(40)), {"collate_fn": lambda samples: default_collate(samples), "processes": True}),
        (ConcatDataset([Subset(opened(augment(tv)), half) for half in halves]), {}),
        (
            ConcatDataset([Subset(data, halves[0]), Subset(opened(tv.Compose([augment(tv), torch.clone])), halves[1])]),
            {},
        ),
    ]:
        assert torch.equal(images_of(Loader(dataset, 7, True, seed=2, **options)), truth)


def test_parts_of_a_concat_keep_their_own_transforms():
    for flip in (T.RandomHorizontalFlip(1), lambda image: image.flip(-1)):
        both = ConcatDataset([opened(flip), opened(T.Normalize(0, 2)), opened(None)])
        assert torch.equal(images_of(Loader(both, 7)), torch.cat([PLAIN.flip(-1), PLAIN / 2, PLAIN]))


def test_outside_our_loader_draws_follow_torchs_seed(v1):
    def drawn():
        torch.manual_seed(4)
        data = opened(augment(v1))
        return torch.cat([images_of(DataLoader(Subset(data, range(9)), 4)), data[:3][0], data[0][0][None]])

    assert torch.equal(drawn(), drawn()) and len(drawn().unique(dim=0)) == 13


def test_our_steps_as_batch_transform_draw_from_the_loaders_seed():
    steps = T.Compose([T.RandomRotation(90), T.RandomApply([T.RandomRotation(90)])])
    one, other = (images_of(Loader(opened(None), size, seed=3, batch_transform=steps)) for size in (5, 8))
    assert torch.equal(one, other) and not torch.equal(one, PLAIN)


def test_a_users_code_can_seed_torch_to_get_one_draw_twice(v1):
    data, turn = opened(v1.RandomRotation(90)), T.RandomRotation(90)

    def twice(draw):
        seed = int(torch.randint(1 << 30, ()))
        return [torch.manual_seed(seed) and draw() for _ in range(2)]

    class Pairs:
        def __len__(self):
            return 40

        def __getitem__(self, index):
            return twice(lambda: data[index][0]), index

    for dataset in (Pairs(), opened(lambda image: twice(lambda: turn(image)))):
        (((one, other), _),) = Loader(dataset, 40, num_workers=0)
        assert torch.equal(one, other) and not torch.equal(one, PLAIN)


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


def test_a_field_of_the_images_size_that_stays_behind_is_named():
    path = made.h5("a.h5", images=IMAGES[:, 0], depth=IMAGES[:, 0], many=IMAGES.repeat(4, 1))
    with pytest.warns(DataWarning, match="'depth'.*masks='depth'"):
        open_dataset(path, fields=("image", "depth"), transform=T.RandomHorizontalFlip())
    steps = T.Compose([T.Resize(6), T.ToTensor()])
    assert open_dataset(path, masks="many", fields=("image", "mask"), transform=steps)[0][1].shape == (4, 6, 9)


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


def test_a_random_step_of_torchvisions_as_batch_transform_warns(tv):
    for step in (
        tv.RandomAffine(9),
        tv.Compose([tv.Normalize([0], [1]), tv.ColorJitter(1)]),
        torch.nn.Sequential(tv.RandomCrop(3)),
    ):
        with pytest.warns(DataWarning, match="one draw for a whole batch.*transform="):
            Loader(opened(None), batch_transform=step)
    Loader(opened(None), batch_transform=tv.Compose([tv.Resize(4), T.RandomCrop(3)]))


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
        (lambda: T.Resize(5, "bicubic"), "interpolation must be.*bicubic"),
        (lambda: T.RandomRotation(5, expand=True), "expand=True"),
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
        (lambda: opened(T.Normalize(1, 1), dtype=torch.uint8), "Put ToTensor"),
        (lambda: opened(T.Compose([T.Pad(1, 0.5), T.ToTensor()])), "fill is 0.5.*uint8"),
        (lambda: opened(T.RandomAffine(1, center=(np.nan, 0)))[0], "infinitely far"),
        (lambda: opened([T.Pad(1)]), "Compose"),
    ],
)
def test_bad_arguments_are_named(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()
