"""``errors="skip"``."""

import itertools
import warnings
from pathlib import Path

import pytest
import torch

import made
from emnist_io import DataError, DataWarning, Loader, open_dataset
from emnist_io import transforms as T
from emnist_io.loading.sampling import sampler

pytestmark = pytest.mark.filterwarnings("ignore:.*left out:emnist_io.DataWarning")
DAMAGED = [0, 8, 9, 10, 11, 22]
SOUND = [n for n in range(23) if n not in DAMAGED]


def opened():
    steps = T.Compose([T.RandomResizedCrop(16), T.ToTensor()])
    return open_dataset("data", fields=("image", "__index__"), transform=steps)


@pytest.fixture
def sound():
    """Each sample's image in a first epoch in order, from before the files are corrupt."""
    made.photographs(23)
    images = torch.cat([images for images, _ in Loader(opened(), 4, seed=1)])
    for n, path in enumerate(sorted(Path("data").glob("*/*"))):
        path.write_bytes(path.read_bytes()[: 0 if n == 9 else 900] if n in DAMAGED else path.read_bytes())
    return images


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 0},
        {"collate_fn": lambda x: torch.utils.data.default_collate(list(x))},
        {"worker_init_fn": abs},
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_damaged_pictures_are_left_out_named_once_and_counted(sound, options):
    with pytest.raises(DataError, match="00[09].jpg"):
        list(Loader(opened(), 4, **options))
    loader = Loader(opened(), 4, seed=1, errors="skip", **options)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", DataWarning)
        first, second = list(loader), list(loader)
    assert made.flat(made.labels_of(first)) == made.flat(made.labels_of(second)) == SOUND
    assert torch.equal(torch.cat([images for images, _ in first]), sound[SOUND])
    named = [str(each.message).partition(".jpg")[0][-3:] for each in seen if each.category is DataWarning]
    assert named == [f"{n:03}" for n in DAMAGED]
    assert (loader.stats()["skipped"], loader.stats()["samples"]) == (12, 34)


@pytest.mark.parametrize("taken", [1, 2, 4])
def test_a_resume_is_exact(sound, loader_class, taken):
    whole, broken, resumed = (loader_class(opened(), 3, True, seed=4, errors="skip") for _ in range(3))
    seen = list(itertools.islice(broken, taken))
    resumed.load_state_dict(broken.state_dict())
    made.assert_same(seen + list(resumed), list(whole))


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.filterwarnings("ignore:.*are repeated:emnist_io.DataWarning")
def test_ranks_take_equal_steps_with_no_empty_batch(sound, monkeypatch, batch_size):
    found = []
    for rank in range(2):
        monkeypatch.setattr(sampler, "process_group", lambda rank=rank: (rank, 2))
        found.append(made.labels_of(loader := Loader(opened(), batch_size, distributed=True, errors="skip")))
        assert len(found[-1]) == len(loader) and all(found[-1])
    assert set(made.flat(made.flat(found))) == set(SOUND)


def test_other_faults_are_not_skipped(sound):
    data = opened()
    Path("data/a/003.jpg").unlink()
    with pytest.raises(DataError, match="003.jpg.*gone"):
        list(Loader(data, 4, errors="skip"))
