"""Loader in the place of torch's DataLoader: its keywords, worker processes, and whatever a batch is made of."""

import collections
import dataclasses
import inspect
import itertools
import os
import random
import threading
import time

import numpy as np
import pytest
import stock
import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, Subset, default_collate, get_worker_info

import made
from emnist_io import EmnistHDF5Dataset, Loader, open_dataset
from emnist_io.loading.device import cuda
from emnist_io.loading.sampling import order
from emnist_io.transforms import Compose, RandomRotation


class Theirs:
    """Each sample says who made it, and what that process's global generators gave."""

    tag = -1

    def __len__(self):
        return 30

    def __getitem__(self, index):
        return os.getpid(), index, self.tag, torch.rand(()).item(), random.random(), np.random.rand()


def columns(batches):
    return [torch.cat(column).tolist() for column in zip(*batches, strict=True)]


@pytest.fixture
def data():
    return open_dataset(made.numbered("a.h5", 30))


def test_every_argument_of_dataloader_is_taken_in_its_place(loader_class, data):
    theirs = inspect.signature(DataLoader).parameters
    assert list(inspect.signature(Loader).parameters)[: len(theirs)] == list(theirs)
    defaults = {name: each.default for name, each in theirs.items() if name != "dataset"}
    assert made.flat(made.labels_of(loader_class(data, **defaults))) == list(range(30))


def test_a_generator_seeds_the_order(data):
    orders = [made.labels_of(Loader(data, 9, True, generator=torch.Generator().manual_seed(x))) for x in (1, 1, 2)]
    assert orders[0] == orders[1] != orders[2]


def test_without_a_batch_size_items_come_as_they_are(data):
    for options in ({}, {"sampler": BatchSampler(range(9), 4, False)}, {"collate_fn": lambda item: [item[0] + 1]}):
        ours, theirs = Loader(data, None, **options), DataLoader(data, None, **options)
        assert len(ours) == len(theirs)
        torch.testing.assert_close(list(ours), list(theirs))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"processes": True},
        {"persistent_workers": True},
        {"prefetch_factor": 3},
        {"timeout": 60},
        {"multiprocessing_context": "fork"},
    ],
)
def test_processes_run_python_code_in_our_order_and_leave_the_fast_path_alone(data, options):
    loader = Loader(Theirs(), 4, True, seed=1, num_workers=2, **options)
    first, second = columns(loader), columns(loader)
    assert [first[1], second[1]] == [order.permutation(30, 1, epoch).tolist() for epoch in (0, 1)]
    assert len(set(first[0]) - {os.getpid()}) == 2 and "2 worker processes" in loader.explain()
    assert (set(first[0]) == set(second[0])) == ("persistent_workers" in options)
    assert loader.stats()["samples"] == 60 and loader.stats()["read_seconds"] > 0
    assert "2 threads" in Loader(data.with_transform(RandomRotation(9)), num_workers=2, **options).explain()


def test_random_numbers_in_processes_repeat_for_any_workers_and_after_a_resume():
    whole, broken = (Loader(Theirs(), 4, True, seed=1, num_workers=n, processes=True) for n in (2, 1))
    first, second = columns(whole), columns(whole)
    assert len({*made.flat(first[3:]), *made.flat(second[3:])}) == 180
    assert columns(itertools.islice(broken, 3))[1:] == [column[:12] for column in first[1:]]
    resumed = Loader(Theirs(), 4, True, num_workers=2, persistent_workers=True)
    resumed.load_state_dict(broken.state_dict())
    assert columns(resumed)[1:] == [column[12:] for column in first[1:]] and columns(resumed)[1:] == second[1:]


def start_worker(number):
    get_worker_info().dataset.tag = number
    np.random.seed(7)


def test_worker_init_fn_gets_the_dataset_and_its_seeding_stands():
    first, again = (columns(Loader(Theirs(), 5, seed=0, num_workers=2, worker_init_fn=start_worker)) for _ in range(2))
    assert first[2] == ([0] * 5 + [1] * 5) * 3 and first[5][0] == np.random.RandomState(7).rand()
    assert first[1:] == again[1:] and len(set(first[3])) == 30


def test_spawned_workers_run_a_transform_with_a_python_step(data):
    data = data.with_transform(Compose([RandomRotation(90), made.NEGATED]))
    spawned = Loader(data, 8, seed=1, num_workers=1, multiprocessing_context="spawn")
    torch.testing.assert_close(list(spawned), list(Loader(data, 8, seed=1, num_workers=0)))


@pytest.mark.parametrize("processes", [True, False])
def test_a_timeout_raises_and_so_does_an_error_in_a_worker(data, processes):
    options = {"num_workers": 1, "processes": processes}
    with pytest.raises(RuntimeError, match="timed out"):
        next(iter(Loader(Subset(data.with_transform(lambda image: time.sleep(0.5)), [0]), timeout=0.05, **options)))
    with pytest.raises(ZeroDivisionError):
        list(Loader(data.with_transform(lambda image: 1 / 0), **options))
    for thread in threading.enumerate():  # The one that timed out was left behind.
        if thread.name.startswith("emnist-io"):
            thread.join()


def whereabouts(*_):
    return os.getpid(), threading.current_thread() is threading.main_thread()


USERS_CODE = {
    "transform": lambda path: (open_dataset(path, transform=Compose([RandomRotation(5), whereabouts])), {}, 0),
    "target_transform": lambda path: (open_dataset(path, target_transform=whereabouts), {}, 1),
    "transforms": lambda path: (open_dataset(path, transforms=lambda *sample: [whereabouts()]), {}, 0),
    "collate_fn": lambda path: (open_dataset(path), {"collate_fn": lambda _: default_collate([[whereabouts()]])}, 0),
    "dataset": lambda path: (type("Own", (Theirs,), {"__getitem__": lambda *_: [whereabouts()]})(), {}, 0),
}


@pytest.mark.parametrize("code", USERS_CODE)
@pytest.mark.parametrize(
    ("options", "is_this_process", "is_main_thread", "words"),
    [
        ({}, True, True, "your own thread"),
        ({"num_workers": 0}, True, True, "your own thread"),
        ({"num_workers": 2}, False, True, "2 worker processes"),
        ({"num_workers": 2, "processes": False}, True, False, "on 2 threads."),
    ],
)
def test_the_users_code_runs_where_dataloader_runs_it(data, code, options, is_this_process, is_main_thread, words):
    dataset, more, place = USERS_CODE[code]("a.h5")
    loader = Loader(dataset, 4, **options, **more)
    pids, on_main = columns(batch[place] for batch in loader)
    assert {pid == os.getpid() for pid in pids} == {is_this_process} and set(on_main) == {is_main_thread}
    assert words in loader.explain().splitlines()[-1]


@pytest.mark.parametrize("options", [{}, {"num_workers": 0}, {"num_workers": 2}])
def test_a_seeded_run_repeats_and_code_that_seeds_twice_gets_one_draw(data, options):
    def twice(picture):
        seed, results = random.getrandbits(30), []
        for _ in range(2):
            torch.manual_seed(seed)
            time.sleep(0.0005)  # Any other thread would draw now.
            results.append(torch.rand(()))
        return results

    def run():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        return columns(images for images, _ in Loader(data.with_transform(twice), 4, True, **options))

    first, second = run()
    assert first == second and len(set(first)) == 30 and run() == [first, second]


def test_the_users_code_is_called_for_a_batch_only_when_that_is_due(data):
    calls = []
    for step, _ in enumerate(Loader(data.with_transform(lambda picture: calls.append(1) or picture), 5), 1):
        assert len(calls) == 5 * step


def test_a_subclasss_getitems_is_honoured(data):
    class Doubling(EmnistHDF5Dataset):
        def __getitems__(self, indices):
            return [(image, 2 * label) for image, label in super().__getitems__(indices)]

    for dataset in (Doubling("a.h5"), Subset(Doubling("a.h5"), range(30))):
        assert made.flat(made.labels_of(Loader(dataset, 8))) == list(range(0, 60, 2))
    assert "__getitems__" in Loader(dataset).explain()


@pytest.mark.parametrize(
    "options", [{}, {"collate_fn": lambda x: [0, torch.tensor([y for _, y in x])], "persistent_workers": True}]
)
def test_a_later_change_to_a_subsets_indices_is_honoured(data, options):
    loader = Loader(subset := Subset(data, [1, 2, 3]), 2, num_workers=1, **options)
    assert made.labels_of(loader) == [[1, 2], [3]]
    subset.indices[0] = 9
    assert made.labels_of(loader) == [[9, 2], [3]]
    subset.indices = [7]
    assert made.labels_of(loader) == [[7]] and len(loader) == 1


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: torch.Tensor
    name: str = "kept"


class Pins:
    def __init__(self, x):
        self.x = x

    def pin_memory(self):
        return type(self)(-self.x)


class Moves(Pins):
    def to(self, device):
        return Moves(self.x.to(device))


Named = collections.namedtuple("Named", "x")
WRAPPERS = [lambda x: collections.UserDict(x=x), lambda x: collections.OrderedDict(x=x), Frozen, Named, Pins, Moves]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_pinning_and_moving_reach_into_any_batch(data, monkeypatch, wrap):
    def inside(**options):
        (batch,) = next(iter(Loader(data, 3, collate_fn=lambda samples: [wrap(torch.ones(len(samples)))], **options)))
        assert type(batch) is type(wrap(0))
        return batch["x"] if isinstance(batch, collections.abc.Mapping) else batch.x

    assert inside(device="meta").is_meta
    monkeypatch.setattr(cuda, "can_pin", lambda: True)
    monkeypatch.setattr(cuda, "pinned_copy", torch.neg)
    assert inside(pin_memory=True).tolist() == [-1] * 3


def test_the_attributes_are_those_of_dataloader(data):
    for options in ({}, {"shuffle": True, "num_workers": np.int64(2)}, {"batch_size": None}):
        ours, theirs = Loader[int](data, **options), DataLoader(data, **options)
        assert type(ours.sampler) is type(theirs.sampler) and type(ours.batch_sampler) is type(theirs.batch_sampler)
        names = [name for name in vars(theirs) if name[0] != "_" and "sampler" not in name]
        assert [getattr(ours, name) for name in names] == [getattr(theirs, name) for name in names]
        assert len(list(ours)) == len(iter(ours)) == 30
    assert Loader(data, seed=0, shuffle=True).sampler.data_source is data


@pytest.mark.parametrize("options", [{"persistent_workers": True}, {"prefetch_factor": 2}])
def test_options_for_workers_need_workers(data, options):
    with pytest.raises(ValueError, match="num_workers > 0"):
        Loader(data, **options)


def test_a_subset_takes_the_indices_of_pandas_as_torch_does(data):
    made.require_module("pandas")
    import pandas

    frame = pandas.DataFrame({"row": [9, 4, 7, 1]}).sort_values("row")
    for indices, rows in [(frame.index, [3, 1, 2, 0]), (frame["row"], [9, 4, 7, 1])]:
        loader = Loader(Subset(data, indices), 4)
        assert [made.labels_of(loader) for _ in range(2)] == [[rows]] * 2 and "at a time" not in loader.explain()


def test_a_collate_fn_gets_a_list_and_text_collates_to_a_tuple(data, v1):
    texts = stock.dataset("CIFAR10", v1.ToTensor())
    texts.targets = [f"class {label}" for label in texts.targets]
    assert next(iter(Loader(texts, 2)))[1] == ("class 0", "class 1")
    assert {*Loader(data, 8, collate_fn=type), *Loader(texts, 8, collate_fn=type)} == {list}


@pytest.mark.parametrize("options", [{}, {"seed": 0}, {"num_workers": 2}])
def test_a_subclass_may_keep_one_endless_iterator(data, options):
    class Repeat:
        def __init__(self, sampler):
            self.sampler = sampler

        def __iter__(self):
            while True:
                yield from self.sampler

    class Endless(Loader):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            object.__setattr__(self, "batch_sampler", Repeat(self.batch_sampler))
            self.iterator = super().__iter__()

        def __iter__(self):
            return itertools.islice(self.iterator, len(self.batch_sampler.sampler))

    loader = Endless(data, 8, True, **options)
    epochs = [made.flat(made.labels_of(loader)) for _ in range(3)]
    assert all(sorted(epoch) == list(range(30)) for epoch in epochs) and len(set(map(tuple, epochs))) == 3


def test_a_loop_runs_inside_torch_compile(data):
    @torch.compile(backend="eager")
    def total(loader):
        return sum([labels.sum() for _, labels in loader])

    assert total(Loader(data.with_transform(RandomRotation(9)), 8, True)) == sum(range(30))


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_an_iterable_dataset_gets_the_device_and_the_batch_transform(data, workers):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(Subset(data, range(30)))

    loader = Loader(Stream(), 8, batch_transform=torch.neg, **workers)
    for _ in range(2):
        assert torch.equal(torch.cat([images for images, _ in loader]), -data[:][0])
    assert loader.stats()["samples"] == 60 and "IterableDataset" in loader.explain()
    assert next(iter(Loader(Stream(), 8, device="meta")))[0].is_meta
    with pytest.raises(ValueError, match="cannot split an IterableDataset"):
        Loader(Stream(), distributed=True)


def test_explain_says_when_a_sampler_keeps_the_loader_from_reading_ahead(data):
    options = [{"sampler": [1]}, {"sampler": [1], "num_workers": 1}, {"shuffle": True}, {"seed": 0}]
    assert ["Nothing is read ahead" in Loader(data, **each).explain() for each in options] == [True] + [False] * 3
