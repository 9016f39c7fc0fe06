"""Labels that the user holds: ``targets``, arrays in memory, and a DataFrame's columns."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

import made
from emnist_io import DataError, EmnistHDF5Dataset, Loader, convert, open_dataset
from emnist_io import transforms as T


def delivered(loader):
    return made.flat(made.labels_of(loader))


@pytest.mark.parametrize("cache", ["auto", "host", "device"])
def test_changing_targets_relabels_the_samples(cache):
    data = open_dataset(made.numbered("a.h5", 6), cache=cache)
    loaders = [Loader(data, 4), Loader(ConcatDataset([Subset(data, [0, 1]), Subset(data, [2, 3, 4, 5])]), 4)]
    assert [delivered(loader) for loader in loaders] == [[0, 1, 2, 3, 4, 5]] * 2
    data.targets[data.targets > 3] = 0
    assert [delivered(loader) for loader in loaders] == [[0, 1, 2, 3, 0, 0]] * 2 and data[4][1] == 0
    data.targets = [5, 4, 3, 2, 1, 0]
    data.targets[0] = 9
    data.targets += 1
    assert [delivered(loader) for loader in loaders] == [[10, 5, 4, 3, 2, 1]] * 2
    for other in (copy.deepcopy(data), pickle.loads(pickle.dumps(data))):
        other.targets[1] = 0
        assert (other[0][1], other[1][1], data[1][1]) == (10, 0, 5)


def test_persistent_workers_see_the_new_targets():
    data = open_dataset(made.numbered("a.h5", 4), transform=lambda picture: picture)
    loader = Loader(data, 2, num_workers=1, persistent_workers=True)
    assert delivered(loader) == [0, 1, 2, 3]
    data.targets[1] = 7
    assert delivered(loader) == [0, 7, 2, 3]


@pytest.mark.parametrize("targets", [[1, 2], [0.5] * 4, ["a"] * 4])
def test_targets_that_do_not_fit_are_refused(targets):
    data = open_dataset(made.numbered("a.h5", 4))
    with pytest.raises(ValueError, match="4 whole numbers.*Subset"):
        data.targets = targets
    assert data.targets.tolist() == [0, 1, 2, 3]


def test_a_subclass_may_keep_targets_of_its_own():
    class Halved(EmnistHDF5Dataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], self.targets[index]

    data = Halved(made.numbered("a.h5", 4))
    data.targets = [0.0, 0.5, 1.0, 1.5]
    assert delivered(Loader(data, 3)) == [0, 0.5, 1, 1.5]


FORMS = {
    "int64": lambda labels: labels,
    "uint8": lambda labels: labels.astype(np.uint8),
    "tensor": lambda labels: torch.tensor(labels, dtype=torch.int32),
    "floats": lambda labels: labels.astype(np.float32),
    "list": lambda labels: labels.tolist(),
    "list of floats": lambda labels: (labels * 1.0).tolist(),
    "list of text": lambda labels: np.array(list("abcde"))[labels].tolist(),
    "text": lambda labels: np.array(list("abcde"))[labels],
    "objects": lambda labels: np.array(list("abcde"), object)[labels],
}


@pytest.mark.parametrize("form", FORMS)
def test_images_and_labels_that_are_shuffled_in_place_stay_paired(form):
    numbers = np.arange(20) % 5
    images, labels = np.ones((20, 6, 7, 3), np.uint8) * numbers[:, None, None, None].astype("u1"), FORMS[form](numbers)
    data = open_dataset(images, labels=labels, dtype=torch.uint8)
    loader = Loader(data, 20)
    for seed in range(3):
        assert data.targets.tolist() == images[:, 0, 0, 0].tolist()
        order = np.random.default_rng(seed).permutation(20)
        images[:] = images[order]
        labels[:] = [labels[row] for row in order] if isinstance(labels, list) else labels[order]
        ((found, found_labels),) = loader
        assert found[:, 0, 0, 0].tolist() == found_labels.tolist() == images[:, 0, 0, 0].tolist()


def test_a_name_that_is_no_class_is_refused():
    data = open_dataset(np.zeros((2, 5, 5), np.uint8), labels=(labels := np.array(["a", "b"])))
    labels[1] = "c"
    with pytest.raises(DataError, match="'c', which is none of its classes"):
        data[1]


NAMES = ["b/10.png", "a/2.png", "b/10.mask.png", "._3.png", "a/2.png", "[x] {1,2}.png", "a/labels.png"]


@pytest.fixture
def frame():
    made.require_module("pandas")
    import pandas

    for name in NAMES:
        Path(name).parent.mkdir(exist_ok=True)
        Image.new("L", (4, 4), NAMES.index(name)).save(name, "PNG")
    columns = {"path": NAMES, "number": [3, 1, 0, 2, 1, 5, 4], "name": ["d", "b", "a", "c", "b", "f", "e"]}
    return pandas.DataFrame(columns, index=[9, 4, 7, 0, 1, 3, 2])


@pytest.mark.parametrize("paths", [lambda x: x, np.asarray, list, tuple, lambda x: x.map(Path), lambda x: x.values])
@pytest.mark.parametrize("labels", [lambda x: x.number, lambda x: x.name, lambda x: x.name.astype("category")])
def test_a_dataframes_columns_are_taken_in_its_order(frame, paths, labels):
    data = open_dataset(paths(frame.path), labels=labels(frame), dtype=torch.uint8)
    images, found = data[:]
    assert images[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 1, 5, 6] and found.tolist() == frame.number.tolist()


def test_a_missing_label_or_path_in_a_dataframe_is_an_error(frame):
    for column in ("name", "number", "path"):
        holed = frame.assign(**{column: frame[column].where(frame.number != 2)})
        with pytest.raises((DataError, TypeError), match="row 3"):
            open_dataset(holed.path, labels=holed.number if column == "number" else holed.name)


TARGETS = {
    "whole floats": np.arange(6, dtype=np.float32),
    "fractions": [0.5, 1.5, 2.0, 3.0, 4.0, 5.0],
    "one-hot": np.eye(6, dtype=np.uint8),
    "four classes": torch.rand(6, 4) < 0.5,
    "a column": np.arange(6)[:, None],
    "lists": [[0, 1, 1]] * 6,
    "with a gap in a row": np.array([[1.0, np.nan]] * 6),
}


@pytest.mark.parametrize("form", TARGETS)
def test_floats_and_rows_come_as_they_were_given(form):
    targets = TARGETS[form]
    expected = torch.as_tensor(np.asarray(targets))
    data = open_dataset(np.zeros((6, 5, 5), np.uint8), labels=targets, transform=T.RandomHorizontalFlip())
    for found in (next(iter(Loader(data, 6)))[1], torch.stack([target for _, target in data]), data.targets):
        torch.testing.assert_close(found, expected, equal_nan=True)
    with pytest.raises(DataError, match="no classes"):
        _ = data.classes
    written = open_dataset(convert(data, "a.h5"), fields="/label")
    torch.testing.assert_close(written[:], expected, equal_nan=True)


def test_a_dataframes_columns_are_targets_and_a_pair_of_axes_may_lie_on_the_image(frame):
    targets = frame[["number", "number"]] / 2
    assert np.array_equal(open_dataset(frame.path, labels=targets).targets, targets)
    with pytest.raises(ValueError, match="without the field 'label', which has two or more axes"):
        open_dataset(frame.path, labels=np.ones((len(frame), 5, 2)), transform=T.RandomHorizontalFlip())
