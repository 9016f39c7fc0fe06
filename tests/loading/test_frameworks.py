"""Unedited scripts under the frameworks that rebuild, wrap or inspect a loader, on one rank and on two."""

import itertools

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler

import made
import scripts
from emnist_io import Loader, open_dataset
from emnist_io import transforms as T
from emnist_io.loading.sampling import order

pytestmark = [
    pytest.mark.filterwarnings(f"ignore:{each}")
    for each in ("::lightning", ".*LeafSpec", "Secure RNG", "Full backward")
]
on_two_ranks = pytest.mark.xdist_group("two ranks")
NEEDS = {
    scripts.under_accelerate: "accelerate",
    scripts.under_hugging_faces_trainer: "transformers",
    scripts.under_opacus: "opacus",
    scripts.under_ignite: "ignite",
}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    made.require_module("accelerate")
    folder = tmp_path_factory.mktemp("scripts")
    made.torchrun(2, made.ROOT / "tests" / "scripts.py", cwd=folder)
    return [torch.load(folder / f"rank{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("script", dict.fromkeys([*scripts.ON_RANKS, *NEEDS]))
def test_a_script_sees_the_same_batches_and_losses(script):
    made.require_module(NEEDS.get(script, "lightning"))
    theirs, ours = scripts.under_both(script)
    assert ours == theirs and len(ours) > 1


@on_two_ranks
@pytest.mark.parametrize("script", scripts.ON_RANKS)
def test_on_two_ranks_a_script_sees_the_same_batches_and_losses(ranks, script):
    for theirs, ours in (rank[script.__name__] for rank in ranks):
        assert ours == theirs
    assert ranks[0][script.__name__] != ranks[1][script.__name__]


@pytest.mark.parametrize("name", scripts.RESUMED)
@pytest.mark.parametrize(("step", "one_cycle"), [(3, False), (13, True), (10, False), (9, True)])
def test_lightning_resumes_torchs_samplers_in_mid_epoch(name, step, one_cycle):
    rest, resumed = scripts.resumed_under_lightning("steps", scripts.RESUMED[name], step, one_cycle=one_cycle)
    assert resumed == rest and len(rest) > 9


@pytest.mark.parametrize("step", [1, 2, 3])
def test_lightning_resumes_epochs_that_it_cuts_short(step):
    rest, resumed = scripts.resumed_under_lightning("steps", scripts.RESUMED["weighted"], step, limit_train_batches=2)
    assert resumed == rest and len(rest) == 6 - step


@pytest.mark.parametrize("step", [7, 10])
def test_lightning_resumes_a_shorter_loader_that_it_cycles(step):
    def loaders():
        return {"long": Loader(scripts.DATA, 4, True, seed=1), "short": Loader(scripts.DATA, 8, True, seed=2)}

    rest, resumed = scripts.resumed_under_lightning("steps", loaders, step)
    assert resumed == rest and len(rest) == 30 - step


@on_two_ranks
@pytest.mark.parametrize("name", [*scripts.RESUMED, "fabric"])
def test_two_ranks_resume_in_mid_epoch(ranks, name):
    for rest, resumed in (rank[name] for rank in ranks):
        assert resumed == rest and len(rest) > 2


@on_two_ranks
def test_lightning_does_not_split_a_loader_that_is_to_stay_whole(ranks):
    assert sorted(made.flat(made.flat(rank["whole"] for rank in ranks))) == list(range(40))


@pytest.mark.parametrize("options", [{"shuffle": True}, {"shuffle": True, "seed": 1}, {"sampler": "distributed"}])
def test_fabric_keeps_a_restored_position(options):
    if "sampler" in options:
        options = {"sampler": DistributedSampler(scripts.DATA, 2, 1)}
    rest, resumed = scripts.resumed_under_fabric(**options)
    assert resumed == rest and len(rest) > 2


@pytest.mark.parametrize("is_prepared", [False, True])
def test_skipping_batches_as_hugging_faces_trainer_does_stays_in_its_epoch(is_prepared):
    made.require_module("accelerate")
    from accelerate import Accelerator, skip_first_batches

    loader = Loader(scripts.DATA, 5, True, seed=1)
    rest = skip_first_batches(Accelerator(cpu=True).prepare(loader) if is_prepared else loader, 3)
    for told in (rest, rest.batch_sampler.batch_sampler):
        if hasattr(told, "set_epoch"):
            told.set_epoch(2)
    assert made.flat(made.labels_of(rest)) == order.permutation(40, 1, 2)[15:].tolist()


def rebuilt_by_accelerate(loader):
    from accelerate import Accelerator

    return Accelerator(cpu=True).prepare(loader)


def rebuilt_by_opacus(loader):
    from opacus.data_loader import DPDataLoader

    rebuilt = DPDataLoader.from_data_loader(loader)
    vars(rebuilt)["batch_sampler"] = loader.batch_sampler
    return rebuilt


def rebuilt_by_ignite(loader):
    from ignite.engine.deterministic import update_dataloader

    return update_dataloader(loader, loader.batch_sampler)


@pytest.mark.parametrize("rebuilt", [rebuilt_by_accelerate, rebuilt_by_opacus, rebuilt_by_ignite])
def test_a_rebuilt_loader_pads_and_applies_the_batch_transform_once(rebuilt):
    made.require_module(rebuilt.__name__.rpartition("_")[2])
    files = {f"{n % 2}/{n}.png": made.png(np.full((3, 2 + n), 255, np.uint8)) for n in range(6)}
    loader = Loader(open_dataset(made.folder(files)), 3, pad=0.5, batch_transform=T.Normalize(1, 0.25))
    torch.testing.assert_close(list(rebuilt(loader)), list(loader))
    assert next(iter(loader))[0].unique().tolist() == [-2, 0]


def test_a_rebuilt_loader_gives_the_batch_transform_a_generator():
    made.require_module("accelerate")
    loader = Loader(scripts.DATA, 4, batch_transform=lambda images, generator: torch.rand(1, generator=generator))
    rebuilt = rebuilt_by_accelerate(loader)
    assert len({float(drawn) for drawn, _ in itertools.chain(rebuilt, rebuilt)}) == 20
