"""What newcomers get wrong is refused in words, and never read as something else."""

import shutil

import pytest
import torch

import made
from emnist_io import (
    DataError,
    EmnistHDF5Dataset,
    FrameDataset,
    Loader,
    apply,
    convert,
    load,
    open_dataset,
    per_frame,
    per_tile,
)
from emnist_io.lightning import EmnistDataModule

IMAGES, LABELS = made.glyphs(12)
SUM = {"a": per_frame(torch.sum)}


@pytest.fixture(autouse=True)
def path(isolated):
    return made.h5("a.h5", x=IMAGES, y=LABELS)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: FrameDataset("a.h5")[0, 5], TypeError, "tuple"),
        (lambda: FrameDataset("a.h5")[()], TypeError, "tuple"),
        (lambda: open_dataset("a.h5")[0, 1], TypeError, "tuple"),
        (lambda: Loader("a.h5", 4), TypeError, "is a path"),
        (lambda: apply("a.h5", SUM), TypeError, "is a path"),
        (lambda: apply(FrameDataset("a.h5"), {"a": torch.sum}), TypeError, "Wrap the function 'a'"),
        (lambda: apply(FrameDataset("a.h5"), SUM, out="./a.h5", overwrite=True), ValueError, "own file"),
        (lambda: per_tile(torch.sum, 32), ValueError, "such as"),
        (lambda: open_dataset("a.h5", train=True), TypeError, "no argument 'train'. Pass the path"),
        (lambda: open_dataset("a.h5", shape=28), ValueError, "height, width"),
        (lambda: open_dataset("a.h5", transpose="no"), ValueError, "transpose='no'"),
        (lambda: open_dataset("a.h5", pixels="no"), ValueError, "pixels='no'"),
        (lambda: EmnistHDF5Dataset(convert("a.h5", "a.csv")), DataError, "is csv, not hdf5"),
        (lambda: torch.save({}, "a.pt") or load("a.pt"), DataError, "torch.load"),
        (lambda: EmnistDataModule("a.h5").predict_dataloader(), ValueError, "test_data"),
    ],
)
def test_a_mistake_is_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
    made.assert_reads("a.h5", IMAGES, LABELS)


def test_our_csv_stays_upright_under_an_emnist_name(path):
    renamed = shutil.copy(convert(path, "a.csv"), "emnist-balanced-train.csv")
    made.assert_reads(renamed, IMAGES, LABELS)


def test_label_none_drops_the_labels_of_hdf5_too(path):
    made.assert_reads(path, IMAGES, [-1] * 12, label="none")


def test_targets_work_in_a_subclass_and_in_inference_mode(path):
    class Relabelled(EmnistHDF5Dataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], self.targets[index]

    own, same = Relabelled(path), open_dataset(path)
    own.targets, same.targets = [7] * 12, same.targets.tolist()
    assert (own[3][1], same[3][1]) == (7, LABELS[3])
    with torch.inference_mode():
        data = open_dataset(path)
        assert data.targets.tolist() == data[:][1].tolist()
