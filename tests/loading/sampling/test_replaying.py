"""Resuming in mid-epoch with torch's samplers and with custom ones."""

import io
import itertools
import json
import random

import numpy as np
import pytest
import torch
from torch.utils import data as tud

import made
from emnist_io import DataWarning, Loader
from emnist_io.loading.sampling import passes, state
from piping import augment, images_of, opened

COUNT = 40
NUMBERS = tud.TensorDataset(torch.arange(COUNT), torch.arange(COUNT))


class Custom(tud.Sampler):
    def __init__(self, draw):
        self.draw = draw

    def __iter__(self):
        return iter(self.draw())


class KeepsItsGenerator(tud.Sampler):
    """Its state says nothing of where it is in an epoch."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)

    def __iter__(self):
        return iter(self.random.permutation(COUNT).tolist())

    def state_dict(self):
        return self.random.bit_generator.state

    def load_state_dict(self, saved):
        self.random.bit_generator.state = saved


class KeepsItsPlace(tud.Sampler):
    """As torchdata's samplers: a state that was loaded says where the next pass begins."""

    yielded = start = 0

    def __iter__(self):
        self.yielded, self.start = self.start, 0
        for index in range(COUNT - 1 - self.yielded, -1, -1):
            self.yielded += 1
            yield index

    def state_dict(self):
        return {"yielded": self.yielded}

    def load_state_dict(self, saved):
        self.start = saved["yielded"]


def seeded():
    return torch.Generator().manual_seed(4)


SAMPLERS = {
    "in order": lambda: {},
    "shuffle": lambda: {"shuffle": True},
    "shuffle, dropping the last": lambda: {"shuffle": True, "drop_last": True},
    "generator": lambda: {"shuffle": True, "generator": seeded()},
    "with replacement": lambda: {"sampler": tud.RandomSampler(NUMBERS, True, 70, seeded())},
    "subset": lambda: {"sampler": tud.SubsetRandomSampler(range(5, 35))},
    "weighted": lambda: {"sampler": tud.WeightedRandomSampler(torch.arange(40.0), 33)},
    "Python's": lambda: {"sampler": Custom(lambda: random.sample(range(COUNT), COUNT))},
    "NumPy's, for each index": lambda: {"sampler": Custom(lambda: (np.random.randint(COUNT) for _ in range(COUNT)))},
    "its generator": lambda: {"sampler": KeepsItsGenerator()},
    "its place": lambda: {"sampler": KeepsItsPlace()},
}


def reseed(seed):
    torch.manual_seed(seed), random.seed(seed), np.random.seed(seed)


def through_a_file(saved):
    torch.save(json.loads(json.dumps(saved)), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("stop", [0, 2, 5, None])
@pytest.mark.parametrize(
    ("dataset", "workers"), [(NUMBERS, 0), (NUMBERS, 2), (list(NUMBERS), 0)], ids=["0", "2", "custom"]
)
def test_a_new_process_gives_the_rest_of_the_epoch_and_the_next_one(name, stop, dataset, workers):
    broken = Loader(dataset, 6, num_workers=workers, **SAMPLERS[name]())
    list(broken)
    batches = iter(broken)
    list(itertools.islice(batches, stop))
    saved = through_a_file(broken.state_dict())
    rest = [made.labels_of(batches)] * (stop is not None) + [made.labels_of(broken)]

    reseed(99)
    resumed = Loader(dataset, 6, num_workers=workers, **SAMPLERS[name]())
    resumed.load_state_dict(saved)
    assert resumed.state_dict() == saved and saved["version"] == 3
    assert [made.labels_of(resumed) for _ in rest] == rest


@pytest.mark.parametrize("name", ["shuffle", "weighted", "NumPy's, for each index"])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_script_that_restores_its_rng_goes_on_drawing_the_same(name, workers):
    def steps(batches):
        return [(labels.tolist(), torch.rand(()).item()) for _, labels in batches]

    broken, resumed = (Loader(list(NUMBERS), 6, num_workers=workers, **SAMPLERS[name]()) for _ in range(2))
    steps(itertools.islice(batches := iter(broken), 3))
    saved, rng = broken.state_dict(), torch.get_rng_state()
    rest = steps(batches), steps(broken)
    resumed.load_state_dict(saved)
    torch.set_rng_state(rng)
    assert (steps(resumed), steps(resumed)) == rest


def test_a_state_leaves_alone_the_generators_that_its_sampler_does_not_use():
    broken, resumed = (Loader(NUMBERS, 6, **SAMPLERS["generator"]()) for _ in range(2))
    next(iter(broken))
    saved = broken.state_dict()
    reseed(5)
    resumed.load_state_dict(saved)
    list(resumed)
    drawn = torch.rand(()), random.random(), np.random.rand()
    reseed(5)
    assert drawn == (torch.rand(()), random.random(), np.random.rand())


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_augmentations_resume_too_at_any_batch_size_and_after_a_peek(workers):
    broken = Loader(opened(augment()), 6, True, **workers)
    first = images_of(broken)
    list(itertools.islice(batches := iter(broken), 2))
    resumed = Loader(opened(augment()), 11, True, **workers)
    resumed.load_state_dict(broken.state_dict())
    next(iter(resumed))
    rest = images_of(batches)
    assert torch.equal(images_of(resumed), rest) and len(torch.cat([first, rest]).unique(dim=0)) == 68


def test_a_sampler_that_cannot_be_replayed_goes_on_with_a_new_order_and_says_so():
    hidden = np.random.default_rng(0)
    broken, resumed = (Loader(NUMBERS, 5, sampler=Custom(lambda: hidden.permutation(COUNT))) for _ in range(2))
    list(itertools.islice(broken, 3))
    resumed.load_state_dict(broken.state_dict())
    with pytest.warns(DataWarning, match="cannot be replayed.*state_dict"):
        assert len(list(resumed)) == 5
    assert sorted(made.flat(made.labels_of(resumed))) == list(range(COUNT))


@pytest.mark.parametrize("are_seeded_alike", [True, False])
@pytest.mark.parametrize("has_state", [True, False])
def test_another_rank_takes_rank_0s_generators_only_if_it_was_seeded_alike(monkeypatch, are_seeded_alike, has_state):
    def loader_on(rank):
        for module in (passes, state):
            monkeypatch.setattr(module, "process_group", lambda: (rank, 2))
        reseed(seed := 0 if are_seeded_alike else rank)
        return Loader(NUMBERS, 5, sampler=KeepsItsGenerator(seed) if has_state else tud.RandomSampler(NUMBERS))

    broken = loader_on(0)
    list(broken), list(itertools.islice(batches := iter(broken), 3))
    saved, rest = broken.state_dict(), made.labels_of(batches)
    resumed = loader_on(1)
    resumed.load_state_dict(saved)
    if are_seeded_alike:
        assert made.labels_of(resumed) == rest
        return
    with pytest.warns(DataWarning, match="cannot be replayed"):
        own = made.labels_of(resumed)
    assert own != rest and len(own) == len(rest)


def test_a_state_of_torchs_order_is_refused_by_another_shuffle_or_seed_and_taken_by_a_split_loader():
    broken = Loader(NUMBERS, 5, True)
    list(itertools.islice(broken, 3))
    for options, words in [({}, "shuffle True.*has False"), ({"shuffle": True, "seed": 1}, "seed None.*has 1")]:
        with pytest.raises(ValueError, match=words):
            Loader(NUMBERS, 5, **options).load_state_dict(broken.state_dict())
    split = Loader(NUMBERS, 5, True, distributed=True)
    with pytest.warns(DataWarning, match="saved without distributed=True"):
        split.load_state_dict(broken.state_dict())
    assert [len(list(split)), len(list(split))] == [5, 8]


def test_an_iterable_dataset_starts_its_epoch_again_and_says_so():
    class Stream(tud.IterableDataset):
        def __iter__(self):
            return iter(NUMBERS)

    broken, resumed = Loader(Stream(), 5), Loader(Stream(), 5)
    list(itertools.islice(broken, 3))
    with pytest.warns(DataWarning, match="starts again"):
        resumed.load_state_dict(through_a_file(broken.state_dict()))
    assert len(list(resumed)) == 8


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_state_of_our_order_is_followed_by_an_iterator_that_was_made_before(shuffle):
    broken = Loader(NUMBERS, 5, shuffle, seed=1, distributed=True)
    list(itertools.islice(rest := iter(broken), 2))
    resumed = Loader(NUMBERS, 5, shuffle)
    batches = iter(resumed)
    resumed.load_state_dict(broken.state_dict())
    assert made.labels_of(batches) == made.labels_of(rest)
    assert made.labels_of(resumed) == made.labels_of(broken)


def test_a_sampler_that_shares_its_generator_with_the_loop_says_that_its_order_is_new():
    def endless():
        while True:
            yield from torch.randperm(COUNT).tolist()

    broken, resumed = (Loader(NUMBERS, 5, sampler=Custom(endless)) for _ in range(2))
    for _ in itertools.islice(broken, 11):
        torch.rand(9)
    resumed.load_state_dict(broken.state_dict())
    with pytest.warns(DataWarning, match="cannot be replayed"):
        next(iter(resumed))


@pytest.mark.parametrize("stop", range(7))
def test_empty_batches_are_not_repeated(stop):
    batches = [[], [0], [], [], [1, 2], [], [3]]
    broken, resumed = (Loader(NUMBERS, batch_sampler=batches, collate_fn=len) for _ in range(2))
    list(itertools.islice(rest := iter(broken), stop))
    resumed.load_state_dict(through_a_file(broken.state_dict()))
    assert list(resumed) == list(rest)


@pytest.mark.parametrize("name", ["shuffle", "generator"])
def test_persistent_workers_resume_from_the_end_of_an_epoch(name):
    broken, resumed = (Loader(NUMBERS, 5, num_workers=1, persistent_workers=True, **SAMPLERS[name]()) for _ in range(2))
    list(broken)
    saved = broken.state_dict()
    later = [made.labels_of(broken) for _ in range(2)]
    resumed.load_state_dict(saved)
    assert [made.labels_of(resumed) for _ in range(2)] == later


def test_a_sampler_that_is_never_told_its_epoch_keeps_it():
    broken, resumed = (Loader(NUMBERS, 5, sampler=tud.DistributedSampler(NUMBERS, 1, 0)) for _ in range(2))
    list(broken)
    resumed.load_state_dict(broken.state_dict())
    assert made.labels_of(resumed) == made.labels_of(broken)


def test_a_batch_that_is_a_tensor_reaches_getitems_as_one():
    class Doubles:
        def __getitems__(self, keys):
            return keys * 2

    loader = Loader(Doubles(), batch_sampler=torch.arange(4).split(2), collate_fn=torch.Tensor.tolist)
    assert list(loader) == [[0, 2], [4, 6]]


@pytest.mark.parametrize(
    "make_sampler",
    [list, torch.utils.data.SubsetRandomSampler, lambda rows: torch.utils.data.WeightedRandomSampler([1.0] * 8, 8)],
)
def test_distributed_refuses_a_sampler_that_would_give_each_rank_the_same(make_sampler, monkeypatch):
    monkeypatch.setattr("emnist_io.loading.iterator.process_group", lambda: (1, 2))
    with pytest.raises(ValueError, match="distributed=True cannot split.*Subset"):
        next(iter(Loader(torch.arange(8), 4, sampler=make_sampler(range(8)), distributed=True)))
    shard = torch.utils.data.DistributedSampler(range(8), 2, 1, shuffle=False)
    assert next(iter(Loader(torch.arange(8), 4, sampler=shard, distributed=True))).tolist() == [1, 3, 5, 7]
