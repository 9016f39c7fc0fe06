"""The saved position stays right through peeks, nested passes, breaks and the user's own samplers."""

import itertools
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DistributedSampler,
    Subset,
    TensorDataset,
    random_split,
)

import made
from emnist_io import Loader, open_dataset
from emnist_io.datasets.adapters.queries import pipeline_of
from emnist_io.loading.sampling import cursor, order, sampler


@pytest.fixture
def data():
    return open_dataset(made.numbered("a.h5", 40))


def epoch(number):
    return order.permutation(40, 1, number).reshape(-1, 5).tolist()


def resumed(data, state):
    loader = Loader(data, 5, True)
    loader.load_state_dict(state)
    return loader


@pytest.mark.parametrize("look", [lambda loader: next(iter(loader)), list])
def test_the_state_follows_the_pass_that_delivered_last(data, look):
    loader = Loader(data, 5, True, seed=1)
    batches = iter(loader)
    next(batches), look(loader), next(batches)
    other = resumed(data, loader.state_dict())
    assert made.labels_of(other) == made.labels_of(batches) == epoch(0)[2:]
    assert made.labels_of(other) == made.labels_of(loader) == epoch(1)


@pytest.mark.parametrize("stop", [0, 3, 7])
def test_a_peek_after_loading_a_state_loses_nothing(data, stop):
    loader = Loader(data, 5, True, seed=1)
    list(loader), list(itertools.islice(loader, stop))
    other = resumed(data, loader.state_dict())
    assert [next(iter(other))[1].tolist() for _ in range(5)] == [epoch(1)[stop]] * 5
    assert [made.labels_of(other), made.labels_of(other)] == [epoch(1)[stop:], epoch(2)]


def test_after_loading_a_state_short_passes_move_on_or_are_refused(data):
    state = Loader(data, 5, True, seed=1).state_dict()
    single, double = resumed(data, state), resumed(data, state)
    with pytest.raises(RuntimeError, match=r"Keep one iterator.*set_epoch\(1\)"):
        for _ in range(1000):
            next(iter(single))
    single.set_epoch(1)
    assert [next(iter(single))[1].tolist() for _ in range(2)] == [epoch(1)[0], epoch(2)[0]]
    assert [made.labels_of(itertools.islice(double, 2)) for _ in range(2)] == [epoch(0)[:2], epoch(1)[:2]]


def test_after_a_break_the_state_is_that_of_the_epoch_that_was_set(data):
    loader = Loader(data, 5, True, seed=1)
    list(itertools.islice(loader, 3))
    loader.set_epoch(4)
    assert made.labels_of(resumed(data, loader.state_dict())) == made.labels_of(loader) == epoch(4)


@pytest.mark.parametrize("in_batches", [False, True])
@pytest.mark.parametrize("stop", [2, 4])
@pytest.mark.parametrize("goes_on_in", [7, 8])
def test_a_users_distributed_sampler_resumes_in_its_own_epoch(data, in_batches, stop, goes_on_in):
    def make(number):
        theirs = DistributedSampler(data, 2, 0)
        theirs.set_epoch(number)
        batched = (
            {"batch_sampler": BatchSampler(theirs, 5, False)} if in_batches else {"batch_size": 5, "sampler": theirs}
        )
        return theirs, Loader(data, **batched)

    (_, broken), (theirs, loader) = make(7), make(0)
    list(itertools.islice(broken, stop))
    loader.load_state_dict(broken.state_dict())
    assert theirs.epoch == 7
    theirs.set_epoch(goes_on_in)
    assert made.labels_of(loader) == made.labels_of(make(goes_on_in)[1])[stop if goes_on_in == 7 else 0 :]
    theirs.set_epoch(9)
    assert made.labels_of(loader) == made.labels_of(make(9)[1])


def test_another_loaders_sampler_is_only_a_sampler_and_no_index_goes_unchecked(data):
    other = Loader(data, 5, True, seed=1)
    assert [len(batch) for batch in made.labels_of(Loader(data, 16, sampler=other.sampler))] == [16, 16, 8]
    with pytest.raises(IndexError, match="out of range for 3 samples"):
        list(Loader(Subset(data, range(3)), 5, sampler=other.sampler))
    for index in (40, -41):
        with pytest.raises(IndexError, match=f"Index {index} is out of range"):
            pipeline_of(data).compute(np.array([0, index]))


@pytest.mark.parametrize("at", [0, 4])
def test_a_peek_within_a_resumed_pass_leaves_the_next_epoch_whole(data, at):
    loader, seen = Loader(data, 5, True, seed=1), []
    list(itertools.islice(loader, 3))
    other = resumed(data, loader.state_dict())
    for step, (_, labels) in enumerate(other):
        seen.append(labels.tolist())
        assert step != at or next(iter(other))
    state = other.state_dict()
    assert seen == epoch(0)[3:] and state["consumed"] == 0 and state["epoch"] == 1
    assert made.labels_of(other) == epoch(state["epoch"])


@pytest.mark.parametrize(("consumed", "number", "skipped"), [(10, 1, 2), (20, 0, 4), (20, 1, 0)])
def test_a_state_without_the_samplers_epoch_still_resumes(data, consumed, number, skipped):
    loader = Loader(data, 5, sampler=(theirs := DistributedSampler(data, 2, 0)))
    saved = loader.state_dict() | {"consumed": consumed}
    del saved["sampler_epoch"]
    loader.load_state_dict(saved)
    theirs.set_epoch(number)
    assert made.flat(made.labels_of(loader)) == list(theirs)[5 * skipped :]


def test_a_look_during_the_last_step_skips_no_epoch(data):
    loader = Loader(data, 5, True, seed=1)
    for step, _ in enumerate(loader):
        assert step < 7 or next(iter(loader))
    assert made.labels_of(loader) == epoch(1)


def test_a_state_is_right_at_every_line_as_for_a_signal_handler(data):
    loader, delivered, states = Loader(data, 5, True, seed=1, num_workers=0), [], set()
    loader.state_dict()

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.endswith(("iterator.py", "fetcher.py", cursor.__file__)):
            return None
        state = loader.state_dict()
        states.add((len(delivered), (40 * state["epoch"] + state["consumed"]) // 5))
        return trace

    sys.settrace(trace)
    try:
        for number in range(3):
            if number == 2:
                loader.set_epoch(2)
            delivered.extend(batch for batch in loader)
    finally:
        sys.settrace(None)
    # Just before a batch is handed over, it counts already.
    assert {saved - seen for seen, saved in states} == {0, 1} and (8, 8) in states


def test_a_state_from_other_rows_or_parts_is_refused(data):
    tensors = TensorDataset(torch.arange(40), torch.arange(40))
    other = open_dataset(made.h5("b.h5", images=made.glyphs(40, 4)[0], labels=np.zeros(40, np.int64)))

    def split(dataset, seed):
        return random_split(dataset, [20, 20], torch.Generator().manual_seed(seed))[0]

    pairs = [
        (lambda: ConcatDataset([data, other, data]), ConcatDataset([other, data, data])),
        (lambda: split(tensors, 0), split(tensors, 1)),
        (lambda: split(list(range(40)), 0), split(list(range(40)), 1)),
        (lambda: ConcatDataset([[1], [2, 3]]), ConcatDataset([[2, 3], [1]])),
        (lambda: tensors, TensorDataset(torch.arange(40) + 1, torch.arange(40))),
    ]
    for make, unlike in pairs:
        state = Loader(make(), 5, True).state_dict()
        resumed(make(), state)
        with pytest.raises(ValueError, match="Cannot resume: the state has rows"):
            resumed(unlike, state)
        resumed(make(), {name: value for name, value in state.items() if name != "rows"})


@pytest.mark.filterwarnings("ignore:.*repeated")
@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize(("count", "batch_size"), [(7, 1), (8, 1), (13, 2), (14, 2), (26, 4), (29, 4)])
def test_each_rank_resumes_with_its_own_last_steps(data, monkeypatch, shuffle, count, batch_size):
    for rank in range(3):
        monkeypatch.setattr(sampler, "process_group", lambda rank=rank: (rank, 3))
        loader = Loader(Subset(data, range(count)), batch_size, shuffle, seed=1, distributed=True)
        whole, states = zip(*((labels.tolist(), loader.state_dict()) for _, labels in loader), strict=True)
        for step, state in enumerate(states, 1):
            loader.load_state_dict(state)
            assert made.labels_of(loader) == list(whole[step:])
