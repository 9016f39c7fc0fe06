"""Random scripts, each run under ``DataLoader`` and under ``Loader``. All that a script can see must be equal."""

import itertools
import operator
import random
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import stock
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from torch.utils import data as tud

from emnist_io import Loader, open_dataset
from emnist_io import transforms as T

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader", "ignore:Length of IterableDataset")
COUNT = stock.COUNT
BAD = 7  # the sample that raises, in the datasets that have one


class Custom(tud.Dataset):
    def __init__(self):
        self.targets = list(range(COUNT))

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        if index == BAD:
            raise OSError("unreadable")
        return torch.rand(2), self.targets[index], random.random(), np.random.rand(), f"sample {index}"


class Stream(tud.IterableDataset):
    def __len__(self):
        return COUNT

    def __iter__(self):
        worker = tud.get_worker_info()
        for index in range(worker.id, COUNT, worker.num_workers) if worker else range(COUNT):
            yield torch.rand(2), index


def jitter(image):
    """Custom code that draws, and fails on some images."""
    if image.getpixel((0, 0))[0] % 8 == 0:
        raise OSError("unreadable")
    shift = int(torch.randint(9, ()))
    return image.point(lambda value: value + shift)


def with_corrupt_file(dataset):
    Path("corrupt.png").write_bytes(b"no image")
    dataset.samples[BAD] = "corrupt.png", 0
    return dataset


def tensors():
    return tud.TensorDataset(torch.arange(2.0 * COUNT).view(-1, 2), torch.arange(COUNT))


def cropped(t, *custom):
    return t.Compose([t.CenterCrop(6), *custom, t.ToTensor(), t.Normalize([0.5], [0.25])])


def ours(t):
    images = torch.arange(COUNT * 64).view(-1, 1, 8, 8).to(torch.uint8)
    dataset = open_dataset(images, labels=np.arange(COUNT), transform=cropped(T))
    dataset.data = images
    return dataset


DATASETS = {
    "tensors": lambda t: tensors(),
    "subset": lambda t: tud.Subset(tensors(), list(range(COUNT))[::-1]),
    "concat": lambda t: tud.ConcatDataset(
        [tud.Subset(stock.dataset("MNIST", cropped(t)), range(9, 20))] * 2
        + [tud.Subset(stock.dataset("MNIST", cropped(t)), [0])]
    ),
    "MNIST": lambda t: stock.dataset("MNIST", cropped(t)),
    "CIFAR10": lambda t: stock.dataset("CIFAR10", cropped(t)),
    "custom transform": lambda t: stock.dataset("CIFAR10", cropped(t, jitter)),
    "ImageFolder": lambda t: with_corrupt_file(stock.dataset("ImageFolder", cropped(t))),
    "ours": ours,
    "custom": lambda t: Custom(),
    "iterable": lambda t: Stream(),
}


class Steered(tud.Sampler):
    """It draws for each index, and notes when it is asked."""

    def __init__(self, log):
        self.log = log
        self.indices = list(range(COUNT))

    def __len__(self):
        return 11

    def __iter__(self):
        for _ in range(11):
            self.log.append("asked")
            yield self.indices[int(torch.randint(COUNT, ()))]


class Eager(tud.Sampler):
    """A batch sampler that draws as soon as it is started."""

    def __len__(self):
        return 4

    def __iter__(self):
        return iter(np.array_split(np.random.permutation(COUNT), 4))


SAMPLERS = {
    "none": lambda data, log, g: {},
    "shuffle": lambda data, log, g: {"shuffle": True},
    "replacement": lambda data, log, g: {"sampler": tud.RandomSampler(data, True, 37, generator=g)},
    "more than all": lambda data, log, g: {"sampler": tud.RandomSampler(data, num_samples=30, generator=g)},
    "fewer": lambda data, log, g: {"sampler": tud.RandomSampler(data, num_samples=12, generator=g)},
    "subset": lambda data, log, g: {"sampler": tud.SubsetRandomSampler(list(range(3, 21)), generator=g)},
    "weighted": lambda data, log, g: {"sampler": tud.WeightedRandomSampler(torch.arange(23.0), 20, generator=g)},
    "distributed": lambda data, log, g: {"sampler": tud.DistributedSampler(data, 2, 1)},
    "list": lambda data, log, g: {"sampler": [5, -1, 5, 0, 9, BAD, 3]},
    "range": lambda data, log, g: {"sampler": range(18, COUNT + 2 * isinstance(data, tud.TensorDataset | tud.Subset))},
    "steered": lambda data, log, g: {"sampler": Steered(log)},
    "eager": lambda data, log, g: {"batch_sampler": Eager(), "batch_size": 1, "drop_last": False},
}


def drawing_collate(samples):
    return len(samples), tud.default_collate(samples[::-1]), torch.rand(())


def plain(value):
    """What a batch holds, with the class of each container."""
    if isinstance(value, torch.Tensor):
        return str(value.dtype), value.double().round(decimals=4).tolist()
    if isinstance(value, list | tuple):
        return type(value).__name__, [plain(item) for item in value]
    return value


def leaves(dataset):
    parts = [dataset.dataset] if isinstance(dataset, tud.Subset) else getattr(dataset, "datasets", None)
    return list(dict.fromkeys(leaf for part in parts for leaf in leaves(part))) if parts else [dataset]


class Script:
    """One loader, with global generators of its own."""

    def __init__(self, loader_class, transforms, dataset, sampler, has_generator, options):
        self.log = []
        self.iterators = []
        self.generator = torch.Generator().manual_seed(5) if has_generator else None
        self.seed(0)
        self.dataset = DATASETS[dataset](transforms)
        if dataset != "iterable":
            options = options | SAMPLERS[sampler](self.dataset, self.log, self.generator)
        self.loader = loader_class(self.dataset, generator=self.generator, **options)
        self.saved = self.states = self.get_states()

    def get_states(self):
        own = self.generator and self.generator.get_state()
        return torch.get_rng_state(), own, random.getstate(), np.random.get_state()

    def set_states(self, states):
        torch.set_rng_state(states[0])
        self.generator and self.generator.set_state(states[1])
        random.setstate(states[2])
        np.random.set_state(states[3])

    @contextmanager
    def running(self):
        self.set_states(self.states)
        yield
        self.states = self.get_states()

    def visible(self):
        of_torch, own, of_python, of_numpy = self.states
        generators = [state.numpy().tobytes() for state in (of_torch, own) if state is not None]
        return self.log, hash((*generators, of_python, of_numpy[1].tobytes(), of_numpy[2])), len(self.loader)

    def seed(self, seed):
        torch.manual_seed(seed), random.seed(seed), np.random.seed(seed)
        self.generator and self.generator.manual_seed(seed + 1)

    def start(self):
        self.iterators = [*self.iterators[-1:], iter(self.loader)]
        self.log.append(isinstance(self.dataset, Stream) or len(self.iterators[-1]))

    def take(self, which, steps):
        """It catches a sample's error, and goes on."""
        for _ in range(steps):
            try:
                self.log.append(plain(next(self.iterators[which])))
            except StopIteration:
                return self.log.append("end")
            except (OSError, IndexError) as error:
                self.log.append(isinstance(error.with_traceback(None), OSError))  # It would keep workers alive.

    def loop(self, steps):
        self.start()
        self.take(-1, steps)
        self.iterators.pop()

    def change_sampler(self, how):
        sampler, batch_sampler = self.loader.sampler, self.loader.batch_sampler
        if how == 0 and isinstance(batch_sampler, tud.BatchSampler):
            batch_sampler.batch_size = batch_sampler.batch_size % 7 + 1
        if how == 1 and isinstance(batch_sampler, tud.BatchSampler) and not isinstance(self.dataset, Stream):
            batch_sampler.drop_last = not batch_sampler.drop_last
        if how == 2 and isinstance(batch_sampler, tud.BatchSampler) and not isinstance(self.dataset, Stream):
            batch_sampler.sampler = tud.SubsetRandomSampler(torch.arange(2, 12))
        if how == 3 and isinstance(indices := getattr(sampler, "indices", sampler), list):
            indices.reverse()
        if how == 3 and hasattr(sampler, "set_epoch"):
            sampler.set_epoch(sampler.epoch + 1)

    def change_dataset(self, how, row):
        if how == 0 and isinstance(self.dataset, tud.Subset):
            self.dataset.indices[row] = 0
        for leaf in leaves(self.dataset)[:1]:
            labels = leaf.tensors[1] if hasattr(leaf, "tensors") else getattr(leaf, "targets", [0] * COUNT)
            pixels = leaf.tensors[0] if hasattr(leaf, "tensors") else getattr(leaf, "data", None)
            if how == 0 and hasattr(leaf, "samples"):
                leaf.samples[row] = leaf.samples[0][0], 5
            if how == 1:
                labels[row] += 1
            if how == 2 and isinstance(labels, torch.Tensor):
                labels.numpy()[row] += 1
            if how == 3 and isinstance(pixels, torch.Tensor):
                pixels[row:] += 1
            if how == 4 and hasattr(leaf, "tensors"):
                leaf.tensors = leaf.tensors[0].flip(0), leaf.tensors[1]
            if how == 4 and isinstance(pixels, np.ndarray):
                leaf.data = pixels[::-1]

    def change_transform(self, how):
        for leaf in leaves(self.dataset):
            if not hasattr(leaf, "transform"):
                continue
            crop, *_, normalize = steps = leaf.transform.transforms
            if how == 0:
                crop.size = (11 - crop.size[0],) * 2
            if how == 1 and isinstance(normalize.mean, list):
                normalize.mean[0] /= 2
            if how == 2:
                steps[-1] = type(normalize)([0.25], [2 * normalize.std[0]])
            if how == 3 and leaf is leaves(self.dataset)[0]:
                leaf.target_transform = None if leaf.target_transform else operator.neg


def machine_for(transforms, datasets, workers):
    class BothLoaders(RuleBasedStateMachine):
        @initialize(
            dataset=st.sampled_from(datasets),
            sampler=st.sampled_from(list(SAMPLERS)),
            has_generator=st.booleans(),
            batching=st.sampled_from([(4, False), (5, True), (6, False), (COUNT, False), (None, False)]),
            collate_fn=st.sampled_from([None, None, drawing_collate]),
            workers=st.sampled_from(workers),
        )
        def make(self, dataset, sampler, has_generator, batching, collate_fn, workers):
            options = {"batch_size": batching[0], "drop_last": batching[1], "collate_fn": batching[0] and collate_fn}
            self.workers = workers
            self.scripts = [
                Script(loader_class, transforms, dataset, sampler, has_generator, options | workers)
                for loader_class in (tud.DataLoader, Loader)
            ]
            self.both(Script.start)

        def both(self, action, *arguments):
            for script in self.scripts:
                script.log.clear()
                with script.running():
                    action(script, *arguments)
            theirs, ours = self.scripts
            assert ours.visible() == theirs.visible()

        def change(self, action, *arguments):
            """torch's workers keep the dataset that they began with, so with those it changes between passes."""
            if self.workers:
                self.both(lambda script: script.iterators.clear())
            self.both(action, *arguments)
            self.both(Script.take, -1, 2) if self.scripts[0].iterators else self.both(Script.start)

        @rule()
        def start(self):
            self.both(Script.start)

        @precondition(lambda self: self.scripts[0].iterators)
        @rule(which=st.sampled_from([0, -1]), steps=st.sampled_from([1, 2, 3, 50]))
        def take(self, which, steps):
            self.both(Script.take, which, steps)

        @rule(steps=st.sampled_from([1, 3, 50]))
        def peek_break_or_finish(self, steps):
            self.both(Script.loop, steps)

        @rule(seed=st.integers(0, 2))
        def reseed(self, seed):
            self.both(Script.seed, seed)

        @rule()
        def draw_and_save(self):
            self.both(lambda script: (torch.rand(3), np.random.rand(), setattr(script, "saved", script.get_states())))

        @rule()
        def restore(self):
            self.both(lambda script: script.set_states(script.saved))

        @rule(how=st.integers(0, 3))
        def change_sampler(self, how):
            self.both(Script.change_sampler, how)

        @precondition(lambda self: not self.workers.get("persistent_workers"))
        @rule(how=st.integers(0, 4), row=st.integers(0, COUNT - 1))
        def change_dataset(self, how, row):
            self.change(Script.change_dataset, how, row)

        @precondition(lambda self: not self.workers.get("persistent_workers"))
        @rule(how=st.integers(0, 3))
        def change_transform(self, how):
            self.change(Script.change_transform, how)

        def teardown(self):
            for script in getattr(self, "scripts", ()):
                vars(script).clear()

    return BothLoaders


@pytest.mark.parametrize("dataset", DATASETS)
def test_without_workers_a_script_sees_the_same(v1, dataset):
    run_state_machine_as_test(
        machine_for(v1, [dataset], [{}]), settings=settings(max_examples=25, stateful_step_count=14)
    )


@pytest.mark.parametrize("datasets", [["custom", "iterable"], ["custom transform"], ["subset", "ImageFolder"]])
def test_with_workers_a_script_sees_the_same(v1, datasets):
    workers = [
        {"num_workers": 2},
        {"num_workers": 1, "prefetch_factor": 3},
        {"num_workers": 2, "persistent_workers": True},
    ]
    run_state_machine_as_test(
        machine_for(v1, datasets, workers), settings=settings(max_examples=10, stateful_step_count=8)
    )


@pytest.mark.parametrize("count", [1, 2, 31, 32, 33, 100])
@pytest.mark.parametrize("has_generator", [False, True])
def test_the_short_cut_for_torchs_samplers_gives_their_indices_and_draws(count, has_generator):
    data = tud.TensorDataset(torch.arange(count))

    def samplers(generator):
        for replacement, wanted in itertools.product((False, True), (None, 1, 32, 64, 77, 2 * count)):
            yield tud.RandomSampler(data, replacement, wanted, generator)
        for indices in (range(count), torch.arange(count), np.arange(count)[::-2], [0, -1], []):
            yield tud.SubsetRandomSampler(indices, generator)
        yield tud.WeightedRandomSampler(torch.ones(count), count, False, generator)
        for ranks, shuffle, drop_last in itertools.product((1, 3, 7), (False, True), (False, True)):
            yield tud.DistributedSampler(data, ranks, ranks // 2, shuffle, 11, drop_last)

    def script(loader_class):
        generator = torch.manual_seed(1) and (torch.Generator().manual_seed(2) if has_generator else None)
        for sampler in samplers(generator):
            yield [batch.tolist() for (batch,) in loader_class(data, 8, sampler=sampler)]
            yield torch.rand((), generator=generator).item(), torch.rand(()).item()

    assert list(script(Loader)) == list(script(tud.DataLoader))
