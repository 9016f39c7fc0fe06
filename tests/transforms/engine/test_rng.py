"""What the random numbers of a step depend on."""

import itertools

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, StackDataset, Subset, default_collate

from emnist_io import Loader
from emnist_io import transforms as T
from piping import PLAIN, augment, images_of, opened

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


def test_draws_depend_on_seed_epoch_and_position_alone(loader_class, monkeypatch):
    whole = loader_class(opened(augment()), 40, True, seed=1)
    first, second = images_of(whole), images_of(whole)
    monkeypatch.setattr("emnist_io.loading.execution.runners.TASK_BYTES", 2000)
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


def test_each_transform_of_a_pipeline_draws_for_itself():
    images = images_of(Loader(opened(T.Compose([T.RandomHorizontalFlip(), T.RandomVerticalFlip()])), 40, seed=0))
    flips = [[], [-1], [-2], [-1, -2]]
    assert all((images == PLAIN.flip(axes)).flatten(1).all(1).any() for axes in flips)


def test_without_a_seed_the_draws_follow_torchs_generator():
    loader = Loader(opened(augment()), 8)
    first, second = images_of(loader), images_of(loader)
    torch.manual_seed(0)
    assert torch.equal(images_of(loader), first) and not torch.equal(first, second)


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


def test_a_random_step_of_torchvisions_as_batch_transform_is_refused(tv):
    for step in (
        tv.RandomAffine(9),
        tv.GaussianBlur(3),
        tv.Compose([tv.Normalize([0], [1]), tv.ColorJitter(1)]),
        torch.nn.Sequential(tv.RandomCrop(3)),
    ):
        with pytest.raises(ValueError, match="same random parameters for a whole batch.*transform="):
            Loader(opened(None), batch_transform=step)
    Loader(opened(None), batch_transform=tv.Compose([tv.Resize(4), tv.GaussianBlur(3, 1), T.RandomCrop(3)]))
