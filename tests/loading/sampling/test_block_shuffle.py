"""The order of shuffle="blocks"."""

import itertools
import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import Subset, TensorDataset

import made
from emnist_io import DataWarning, Loader, convert, open_dataset
from emnist_io.loading.sampling import order, sampler
from emnist_io.transforms import RandomRotation


def wide(count, labels=None, side=32):
    """Rows of a kilobyte that take no memory."""
    images = np.broadcast_to(np.ones((1, side, side), np.uint8), (count, side, side))
    labels = np.arange(count) if labels is None else labels
    return open_dataset(images, labels=labels, fields=("image", "label", "__index__"), dtype=torch.uint8)


def on_ranks(ranks, data, batch_size, state=None, steps=None, **options):
    """Each rank's batches of indices, and the state after them."""
    found, states = [], []
    for rank in range(ranks):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sampler, "process_group", lambda rank=rank: (rank, ranks))
            loader = Loader(data, batch_size, "blocks", seed=3, distributed=True, **options)
            if state:
                loader.load_state_dict(json.loads(json.dumps(state)))
            found.append([batch[2].tolist() for batch in itertools.islice(loader, steps)])
            states.append(loader.state_dict())
    assert all(each == states[0] for each in states)
    assert len({*map(len, found)}) == 1 and all(batch for batches in found for batch in batches)
    return found, states[0]


@settings(max_examples=40)
@pytest.mark.filterwarnings("ignore::emnist_io.DataWarning")
@given(
    st.integers(1, 900),
    st.lists(st.tuples(st.integers(1, 5), st.integers(1, 40), st.integers(0, 6)), min_size=1, max_size=4),
    st.booleans(),
)
def test_each_sample_comes_once_through_any_changes_of_ranks_and_batch_size(count, legs, is_subset):
    wanted = order.permutation(2 * count, 1, 0)[:count].tolist() if is_subset else list(range(count))
    data, state, seen = Subset(wide(2 * count), wanted) if is_subset else wide(count), None, []
    for number, (ranks, batch_size, steps) in enumerate(legs):
        left = count - len(seen)
        found, state = on_ranks(
            ranks, data, batch_size, state, steps if number < len(legs) - 1 else None, window_mb=0.3
        )
        seen += made.flat(made.flat(found))
        if len(seen) >= count:
            assert len(seen) == count + order.steps(left, batch_size, False, 0, ranks).padding
            break
    assert set(seen) == set(wanted)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("drop_last", [False, True])
def test_a_resumed_epoch_is_the_same_whatever_the_window_is_now(ranks, drop_last):
    data = wide(3001)
    whole, _ = on_ranks(ranks, data, 20, window_mb=1.5, drop_last=drop_last)
    _, state = on_ranks(ranks, data, 20, steps=7, window_mb=1.5, drop_last=drop_last)
    assert on_ranks(ranks, data, 20, state, drop_last=drop_last)[0] == [batches[7:] for batches in whole]


def test_each_rank_reads_its_own_runs_a_window_at_a_time():
    shares = [np.array(made.flat(batches)) for batches in on_ranks(4, wide(40_000), 32, window_mb=4)[0]]
    for share in shares:
        assert (np.diff(np.sort(share)) > 1).sum() <= len(share) / 30  # A run has 32 KiB.
        assert (np.diff(np.sort(share[:1500])) > 32).sum() <= 66  # A window has 2 MiB.
        assert share[:64].min() < 2000 and share[:64].max() > 38_000


@pytest.mark.parametrize(("classes", "batch_size"), [(10, 16), (47, 128), (1000, 256), (1000, 1024)])
def test_sorted_classes_are_mixed_nearly_as_by_a_full_shuffle(classes, batch_size):
    labels = np.sort(np.random.default_rng(0).integers(0, classes, 400_000))

    def distinct(shuffle):
        batches = itertools.islice(Loader(wide(400_000, labels), batch_size, shuffle, seed=0).batch_sampler, 300)
        return np.mean([len(np.unique(labels[batch])) for batch in batches])

    assert distinct("blocks") >= 0.9 * distinct(True)


def test_a_window_too_small_for_sorted_classes_is_warned_of():
    with pytest.warns(DataWarning, match="class by class.*Raise window_mb"):
        Loader(wide(40_000, np.arange(40_000) // 400), 128, "blocks", window_mb=1)
    Loader(wide(40_000, np.random.default_rng(0).integers(0, 100, 40_000)), 128, "blocks", window_mb=1)


@pytest.mark.parametrize("value", [0, -1, "big", None, True, float("nan")])
def test_the_window_must_be_a_size(value):
    with pytest.raises(ValueError, match="window_mb must be"):
        Loader(wide(5), window_mb=value)


@pytest.mark.parametrize(
    "how", [{"dest": "a.csv"}, {"dest": "a.h5", "compression": "lz4"}, {"dest": "a", "format": "tar"}]
)
def test_the_order_depends_on_neither_memory_nor_cache(how, monkeypatch):
    path, found = convert(open_dataset(made.glyphs(1500)[0], labels=np.arange(1500) % 2), **how), []
    for cache, megabytes in (("auto", "0"), ("auto", "99"), ("none", "99"), ("host", "99")):
        monkeypatch.setenv("EMNIST_IO_CACHE_MB", megabytes)
        found.append(list(Loader(open_dataset(path, cache=cache), 8, "blocks", seed=1, window_mb=1).sampler))
    assert all(each == found[0] for each in found) and found[0] != order.permutation(1500, 1, 0).tolist()


def test_a_samples_draws_do_not_depend_on_the_ranks(monkeypatch):
    data = open_dataset(made.glyphs(60)[0], fields=("image", "__index__"), transform=RandomRotation(40))

    def images(rank, ranks):
        monkeypatch.setattr(sampler, "process_group", lambda: (rank, ranks))
        return {int(n): x.tolist() for batch in Loader(data, 5, "blocks", seed=1) for x, n in zip(*batch, strict=True)}

    assert images(0, 1) == images(0, 2) | images(1, 2)


def test_a_state_of_version_1_finishes_its_epoch_as_it_began_and_the_next_is_dealt():
    data = open_dataset(made.numbered("a.h5", 100))
    loader, again = Loader(data, 10, "blocks", seed=1), Loader(data, 10, "blocks")
    loader.load_state_dict(Loader(data, 10, True, seed=1).state_dict() | {"shuffle": "blocks", "consumed": 20})
    seen = made.labels_of(itertools.islice(loader, 3))
    again.load_state_dict(loader.state_dict())
    assert made.flat(seen + made.labels_of(again)) == order.permutation(100, 1, 0)[20:].tolist()
    (fresh := Loader(data, 10, "blocks", seed=1)).set_epoch(1)
    assert again.state_dict() == fresh.state_dict() and made.labels_of(again) == made.labels_of(fresh)


def test_a_state_does_not_fit_a_file_that_is_chunked_otherwise():
    images, labels = made.glyphs(40)
    first, second = (
        Loader(
            open_dataset(
                made.h5(f"{n}.h5", {"chunks": (n, 28, 28), "compression": "gzip"}, images=images, labels=labels)
            ),
            4,
            "blocks",
        )
        for n in (5, 8)
    )
    next(iter(first))
    with pytest.raises(ValueError, match="Cannot resume: the state has chunks"):
        second.load_state_dict(first.state_dict())


def test_a_dataset_of_unknown_layout_is_shuffled_whole_and_says_so(caplog):
    assert (
        made.flat(x.tolist() for x in Loader(list(range(30)), 5, "blocks", seed=1))
        == order.permutation(30, 1, 0).tolist()
    )
    assert "shuffles it as a whole" in caplog.text
    assert sorted(made.flat(x.tolist() for (x,) in Loader(TensorDataset(torch.arange(30)), 5, "blocks"))) == list(
        range(30)
    )
