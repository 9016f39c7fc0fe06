"""One contract for the native and the DALI loader."""

import gc
import itertools
import json
import sys
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import BatchSampler, Subset, TensorDataset

import made
from emnist_io import DataError, Loader, convert, open_dataset
from emnist_io.datasets.adapters.queries import pipeline_of
from emnist_io.loading.sampling import order
from emnist_io.storage.buffers import Buffers


@pytest.fixture
def data():
    return open_dataset(made.numbered("a.h5", 103))


def test_order_depends_on_seed_and_epoch_alone(loader_class, data):
    loader = loader_class(data, 10, True, seed=5)
    first, second = made.labels_of(loader), made.labels_of(loader)
    assert sorted(made.flat(first)) == list(range(103)) and first != second
    assert [len(batch) for batch in first] == [10] * 10 + [3] and len(loader) == 11
    other = Loader(data, 7, True, seed=5, num_workers=0, prefetch=5)
    other.set_epoch(1)
    assert made.flat(made.labels_of(other)) == made.flat(second)
    assert made.labels_of(loader_class(data, 10, True, seed=6)) != first


def test_the_sampler_has_the_epoch_and_seed_of_a_distributed_sampler(data):
    loader, other = Loader(data, 10, True, seed=5), Loader(data, 10, True, seed=6)
    loader.sampler.set_epoch(3)
    assert (loader.sampler.epoch, loader.sampler.seed) == (3, 5)
    other.sampler.epoch, other.sampler.seed = 3, 5
    assert made.labels_of(other) == made.labels_of(loader) and loader.sampler.epoch == 4


def test_images_go_with_their_labels_and_never_change(loader_class, monkeypatch):
    monkeypatch.setattr("emnist_io.storage.buffers._SMALLEST", 1)
    monkeypatch.setattr("emnist_io.loading.execution.runners.TASK_BYTES", 300)
    data = open_dataset(made.numbered("a.h5", 500))
    loader = loader_class(data, 4, True)
    kept = [
        (images[1:].numpy(), labels[1:])
        for _ in range(3)
        for step, (images, labels) in enumerate(loader)
        if step % 5 == 0
    ]
    assert all(np.array_equal(images, data[labels][0]) for images, labels in kept)


def test_dropping_a_batch_frees_its_memory_and_runs_no_python_that_could_swallow_a_ctrl_c():
    buffers, calls = Buffers(2), []
    batch = torch.from_numpy(buffers.empty((1 << 20,), np.dtype(np.uint8)))[5:]
    address, kept = batch.data_ptr() - 5, buffers.empty((1 << 20,), np.dtype(np.uint8))
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
    del batch
    sys.setprofile(None)
    assert not calls and kept.ctypes.data != address == buffers.empty((1 << 20,), np.dtype(np.uint8)).ctypes.data


def test_default_seed_follows_torch(data):
    orders = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        orders.append(made.labels_of(Loader(data, 50, True)))
    assert orders[0] == orders[1] != orders[2]


def test_drop_last_subsets_and_samplers(loader_class, data):
    assert [len(batch) for batch in made.labels_of(loader_class(data, 25, drop_last=True))] == [25] * 4
    assert made.labels_of(loader_class(Subset(Subset(data, range(10, 90)), [5, -1, 0]), 2)) == [[15, 89], [10]]
    assert made.labels_of(loader_class(Subset(data, []), 2)) == []
    assert made.labels_of(loader_class(data, 2, sampler=[9, 9, 1])) == [[9, 9], [1]]
    assert made.labels_of(loader_class(data, batch_sampler=[[1], [4, 3, 2], [0, -1]])) == [[1], [4, 3, 2], [0, 102]]
    with pytest.raises(IndexError):
        list(loader_class(data, 2, sampler=[103]))


def test_other_peoples_datasets_work():
    loader = Loader(TensorDataset(torch.zeros(9), torch.arange(9)), 4, True, seed=0)
    assert made.flat(made.labels_of(loader)) == order.permutation(9, 0, 0).tolist()


@pytest.mark.parametrize("stop", [0, 4, 11])
@pytest.mark.parametrize("shuffle", [True, False])
def test_resume_with_other_thread_count_gives_same_batches(loader_class, data, stop, shuffle):
    whole = Loader(data, 10, shuffle, seed=3)
    epochs = [made.labels_of(whole) for _ in range(3)]
    broken = loader_class(data, 10, shuffle, seed=3, num_workers=3)
    list(broken)
    list(itertools.islice(broken, stop))
    state = json.loads(json.dumps(broken.state_dict()))
    resumed = loader_class(data, 10, shuffle, num_workers=0)
    resumed.load_state_dict(state)
    assert resumed.state_dict() == state and len(resumed) == 11
    assert [made.labels_of(resumed), made.labels_of(resumed)] == [epochs[1][stop:], epochs[2]]


def test_resume_reads_only_the_remaining_samples_at_any_batch_size(data, monkeypatch):
    loader = Loader(data, 10, True, seed=3)
    seen = made.flat(made.labels_of(itertools.islice(loader, 4)))
    resumed = Loader(data, 16, True, seed=3)
    resumed.load_state_dict(loader.state_dict())
    read, original = [], pipeline_of(data).table.columns["image"].read
    monkeypatch.setattr(
        pipeline_of(data).table.columns["image"],
        "read",
        lambda indices, out: (read.extend(indices), original(indices, out)),
    )
    rest = made.flat(made.labels_of(resumed))
    assert seen + rest == order.permutation(103, 3, 0).tolist() and sorted(read) == sorted(rest)


def test_resume_with_the_users_sampler(data):
    loader = Loader(data, batch_sampler=BatchSampler(range(20), 3, False))
    list(itertools.islice(loader, 2))
    resumed = Loader(data, 5, sampler=range(20))
    resumed.load_state_dict(loader.state_dict())
    assert made.flat(made.labels_of(resumed)) == list(range(6, 20))


def test_a_state_fits_the_same_data_in_another_format(data):
    Loader(open_dataset(convert(data, "shards", format="tar")), seed=1).load_state_dict(
        state := Loader(data, seed=1).state_dict()
    )
    assert state["consumed"] == 0


def test_another_dataset_seed_shuffle_or_version_is_refused(loader_class, data):
    state = loader_class(data, 10, True, seed=3).state_dict()
    other = open_dataset(made.h5("b.h5", images=made.glyphs(103, 6, seed=1)[0], labels=np.arange(103)))
    for loader, words in [
        (loader_class(data, 10, True, seed=4), "seed 3.*has 4"),
        (loader_class(data, 10, False, seed=3), "shuffle True.*has False"),
        (loader_class(other, 10, True, seed=3), "dataset '103.*has '103"),
        (loader_class(Subset(data, range(102, -1, -1)), 10, True, seed=3), "subset"),
    ]:
        with pytest.raises(ValueError, match=words):
            loader.load_state_dict(state)
    with pytest.raises(ValueError, match="version 99"):
        loader_class(data, 10, True).load_state_dict(state | {"version": 99})


def test_augmentation_repeats_after_a_resume_and_differs_between_epochs(loader_class, data):
    def make():
        return loader_class(
            data, 10, seed=1, batch_transform=lambda images, generator: torch.rand(1, generator=generator)
        )

    def draws(batches):
        return [float(value) for value, _ in batches]

    whole, broken, resumed = make(), make(), make()
    first, second = draws(whole), draws(whole)
    assert len(set(first + second)) == 22
    list(itertools.islice(broken, 4))
    resumed.load_state_dict(broken.state_dict())
    assert draws(resumed) == first[4:]


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("emnist-io")]


def test_an_early_break_leaks_nothing_and_leaves_the_next_epoch_whole(loader_class, data):
    gc.collect()
    loader = loader_class(data, 2, True, seed=0)
    for _ in loader:
        assert loader_threads()
        break
    assert not loader_threads()
    assert made.flat(made.labels_of(loader)) == order.permutation(103, 0, 1).tolist()


def test_an_error_in_a_thread_reaches_the_caller(loader_class):
    images, labels = made.glyphs(8)
    members = list(made.pairs(images, labels))
    members[10] = "5.png", members[10][1][:60]
    loader = loader_class(open_dataset(made.tar("a.tar", members)), 2)
    for _ in range(2):
        with pytest.raises(DataError, match="5.png"):
            list(loader)
    assert not loader_threads()


def test_pin_memory_is_harmless_and_stats_count(loader_class, data):
    loader = loader_class(data, 10, pin_memory=True)
    assert all(images.is_pinned() == torch.cuda.is_available() for images, _ in loader)
    assert loader.stats()["samples"] == 103 and loader.stats()["read_seconds"] > 0


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 0}, {"shuffle": "yes"}, {"decode": "gpu"}, {"num_workers": -1}, {"shuffle": True, "sampler": [0]}],
)
def test_bad_arguments_are_named(data, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Loader(data, **options)


@given(st.integers(1, 200), st.integers(1, 9), st.integers(1, 5), st.booleans())
def test_ranks_take_equal_steps_and_each_sample_once(count, batch_size, world_size, drop_last):
    plans = [order.steps(count, batch_size, drop_last, rank, world_size) for rank in range(world_size)]
    seen = np.concatenate([plan.take(np.arange(count)) for plan in plans]).tolist()
    (steps,) = {len(plan.sizes) for plan in plans}
    assert all(1 <= size <= batch_size for plan in plans for size in plan.sizes)
    if drop_last:
        assert sorted(seen) == list(range(count - count % (batch_size * world_size)))
        return
    assert set(seen) == set(range(count)) and steps == -(-count // (batch_size * world_size))
    assert len(seen) - count == plans[0].padding == max(0, steps * world_size - count)
    for step, consumed in enumerate(plans[-1].consumed.tolist(), 1):
        rest = order.steps(count - consumed, batch_size, False, world_size - 1, world_size)
        assert rest.sizes.tolist() == plans[-1].sizes[step:].tolist()


def test_the_shuffle_is_uniform():
    counts = np.unique([order.permutation(4, 0, epoch) for epoch in range(4800)], axis=0, return_counts=True)[1]
    assert len(counts) == 24 and 150 < counts.min() and counts.max() < 250


def test_a_state_from_after_the_last_batch_gives_an_empty_pass(data):
    for options in ({"sampler": range(10)}, {"seed": 0}, {"shuffle": True}):
        loader = Loader(Subset(data, range(10)), 5, **options)
        list(itertools.islice(loader, 2))
        loader.load_state_dict(loader.state_dict())
        assert [len(list(loader)), len(list(loader))] == [0, 2]
