"""Three real processes, over gloo on the loopback address, on shards of 100, 100 and 7 samples."""

import importlib.util
import itertools
import json

import pytest
import torch

import made
from emnist_io import Loader, apply, open_dataset, per_stack
from emnist_io.loading.sampling import order
from emnist_io.transforms import RandomRotation

pytestmark = pytest.mark.xdist_group("ranks")
RANKS = 3
EVERY = list(range(207))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "shards").mkdir()
    members = list(made.pairs(made.glyphs(207, 6)[0], EVERY))
    for number in range(3):
        made.tar(folder / "shards" / f"{number}.tar", members[200 * number : 200 * (number + 1)])
    alone = Loader(open_dataset(made.tar(folder / "whole.tar", members)), 10, True, seed=7)
    list(itertools.islice(alone, 5))
    (folder / "state.json").write_text(json.dumps(alone.state_dict()))
    dali = ["dali"] if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali") else []
    made.torchrun(RANKS, made.ROOT / "tests" / "on_ranks.py", *dali, cwd=folder)
    return folder, [torch.load(folder / f"rank{rank}.pt") for rank in range(RANKS)]


@pytest.fixture(params=["native", "dali"])
def ranks(run, request):
    made.require(request.param in run[1][0], "DALI")
    return [rank[request.param] for rank in run[1]]


def in_step_order(per_rank):
    """Fails unless every rank took the same number of steps, and none an empty batch."""
    assert all(batch for batches in per_rank for batch in batches)
    return made.flat(made.flat(zip(*per_rank, strict=True)))


def test_each_sample_once_in_equal_steps_with_seed_0(ranks):
    for epoch in range(2):
        assert in_step_order([rank["epochs"][epoch] for rank in ranks]) == order.permutation(207, 0, epoch).tolist()
    assert all(rank["len"] == len(rank["epochs"][0]) for rank in ranks)
    assert in_step_order([rank["tight"] for rank in ranks]) == list(range(4 * len(ranks) + 1))


def test_the_index_and_the_key_name_each_sample_on_every_rank(ranks):
    assert sorted(made.flat(rank["named"] for rank in ranks)) == [(n, n, str(n)) for n in EVERY]


def test_padding_only_where_needed_and_with_a_warning(ranks):
    assert all(rank["padded"] == [[5]] and rank["warned"] for rank in ranks)


@pytest.mark.parametrize("inject", [True, False])
def test_a_trainer_sees_each_sample_once_and_gets_the_exact_metric(ranks, inject):
    trained, validated, sums = zip(*(rank[f"fit {inject}"] for rank in ranks), strict=True)
    assert sorted(in_step_order(trained)) == in_step_order(validated) == EVERY
    assert set(sums) == {sum(EVERY)}


def test_resume_across_world_sizes(run, ranks):
    whole = order.permutation(207, 7, 0).tolist()
    assert in_step_order([rank["resumed"] for rank in ranks]) == whole[50:]
    assert all(rank["state"] == ranks[0]["state"] for rank in ranks)
    alone = Loader(open_dataset(run[0] / "whole.tar"), 9, True)
    alone.load_state_dict(ranks[0]["state"])
    assert in_step_order([rank["before"] for rank in ranks]) + made.flat(made.labels_of(alone)) == whole


def test_each_shard_is_indexed_once(run):
    assert len((run[0] / "scans.txt").read_text().splitlines()) == 3


def test_apply_equals_a_single_process(run):
    data = open_dataset(run[0] / "whole.tar")
    rows = apply(data, {"rows": per_stack(lambda stack: stack - stack[:1], 4)})["rows"]
    images = data[:][0]
    varying = torch.cat([image[0, : 1 + (n > 150)] for n, image in enumerate(images)])
    for results in (rank["apply"] for rank in run[1]):
        mean, joined, sums = results["several"]
        assert torch.allclose(mean, images.double().mean(0)) and torch.equal(joined, varying)
        assert torch.allclose(sums, images.sum((1, 2, 3)))
        assert torch.equal(results["rows"], rows) and torch.equal(results["file"], rows)
        assert torch.equal(results["sum"], data[:][0].double().sum(0)) and torch.equal(
            results["few"], data[9][0].double()
        )
        assert "'bad' failed on frame 200" in results["error"]
    assert not list(run[0].glob("*partial*"))


def test_draws_are_those_of_a_single_process(run, ranks):
    alone = Loader(open_dataset(run[0] / "whole.tar", transform=RandomRotation(180)), 207, seed=0)
    assert in_step_order([rank["turned"] for rank in ranks]) == next(iter(alone))[0].flatten(1).tolist()


def test_accelerate_is_refused_where_it_would_lose_samples_and_the_remedy_works(run):
    made.require("accelerate" in run[1][0], "Accelerate")
    ranks = [rank["accelerate"] for rank in run[1]]
    assert all(["lose" in message for message in rank["refused"]] == [True, True] for rank in ranks)
    assert sorted(in_step_order([rank["as advised"] for rank in ranks])) == EVERY
    assert set(in_step_order([rank["unsplit"] for rank in ranks])) == set(EVERY)


def test_the_data_module_trains_on_each_sample_once_and_splits_evaluation_with_no_padding(run):
    trained, validated = zip(*(rank["module"] for rank in run[1]), strict=True)
    seed = torch.empty((), dtype=torch.int64).random_(generator=torch.Generator().manual_seed(0)).item()
    assert in_step_order(trained) == order.permutation(207, seed, 0).tolist() and in_step_order(validated) == EVERY


def test_shuffling_needs_distributed_and_says_so_at_the_first_batch(run):
    for rank in run[1]:
        assert len(rank["undecided"]) == 4 and all("distributed=True" in message for message in rank["undecided"])
        assert rank["whole"][0] == rank["whole"][1] and sorted(made.flat(rank["whole"][0])) == EVERY


def test_after_a_peek_on_one_rank_a_split_loader_needs_set_epoch(run):
    refusals, epochs = zip(*(rank["after a peek"] for rank in run[1]), strict=True)
    assert "set_epoch" in refusals[0] and not any(refusals[1:])
    for number, epoch in enumerate(zip(*epochs, strict=True), 4):
        assert in_step_order(epoch) == order.permutation(207, 0, number).tolist()


def test_a_state_of_our_order_resumes_in_a_loader_that_lightning_has_split(run):
    assert in_step_order([rank["adopted"] for rank in run[1]]) == order.permutation(207, 7, 0)[50:].tolist()


def test_ranks_that_are_seeded_alike_draw_other_numbers(run):
    for drawn in zip(*(rank["drawn"] for rank in run[1]), strict=True):
        assert len(set(made.flat(drawn))) == sum(map(len, drawn))
