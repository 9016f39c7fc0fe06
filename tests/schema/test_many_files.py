"""Many small files are opened in processes, and read as one."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import made
from emnist_io import DataError, Loader, convert, open_dataset
from emnist_io.base import resources
from emnist_io.schema import many
from emnist_io.storage.mapped import MappedStore

IMAGES, LABELS = made.glyphs(400)
ENDS = [0, 7, 8 + 30, 100, 103, 250, 400]


@pytest.fixture(autouse=True)
def forks_early(monkeypatch):
    monkeypatch.setattr(many, "_LEAST_FILES", 1)
    monkeypatch.setattr(many, "_SHARE", 2)
    monkeypatch.setattr(resources, "cores", lambda: 2)


def written(ours, **layout):
    for number, rows in enumerate(map(slice, ENDS, ENDS[1:])):
        if ours:
            convert(open_dataset(IMAGES[rows], labels=LABELS[rows]), f"{number}.h5")
            continue
        with h5py.File(f"{number}.h5", "w") as file:
            chunks = {"chunks": (1 + number % 3, 28, 28)} if layout.get("fletcher32") else {}
            file.create_dataset("images", data=IMAGES[rows], **layout, **chunks)
            file["labels"] = LABELS[rows]
    return open_dataset("*.h5", fields=("image", "label", "__index__"), dtype=torch.uint8, cache="none")


@pytest.mark.parametrize("options", [{"ours": True}, {"ours": False}, {"ours": False, "fletcher32": True}])
def test_a_batch_from_many_files_is_one_read(monkeypatch, options):
    data, reads, gather = written(**options), [], MappedStore.gather
    data[:]
    monkeypatch.setattr(MappedStore, "gather", lambda *arguments: reads.append(1) or gather(*arguments))
    ((images, labels, indices),) = Loader(data, 400, True)
    assert np.array_equal(images[:, 0], IMAGES[indices]) and np.array_equal(labels, LABELS[indices])
    assert len(reads) == 1


def test_files_that_differ_in_byte_order_are_each_read_in_their_own():
    values = np.arange(4 * 5 * 6 * 6).reshape(4, 5, 6, 6) + 300
    for orders in ("><><", ">>>>"):
        for number, order in enumerate(orders):
            with h5py.File(f"{number}.h5", "w") as file:
                file["images"] = values[number].astype(f"{order}i2")
        assert np.array_equal(open_dataset("*.h5", fields="image")[:][:, 0], values.reshape(20, 6, 6))


def test_damage_is_found_in_the_right_file_even_if_it_comes_after_a_first_read():
    data, path = written(True), Path("4.h5")
    data[:]
    before, at = path.stat(), path.read_bytes().index(IMAGES[200].tobytes())
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), IMAGES[0].tobytes(), at)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for each in (data, open_dataset("*.h5")):
        with pytest.raises(DataError, match=r"4\.h5.*(checksum|changed)"):
            each[:]


def test_other_processes_open_the_files_and_an_error_is_the_usual_one(monkeypatch):
    here, opened = [], h5py.File.__init__
    monkeypatch.setattr(h5py.File, "__init__", lambda *x, **y: here.append(y.get("locking")) or opened(*x, **y))
    assert len(written(False)) == 400 and here.count(False) == 1
    with h5py.File("3.h5", "r+") as file:
        del file["labels"]
        file["labels"] = [0.5, 1, 2]
    with pytest.raises(DataError, match=r"3\.h5.*found the label 0.5"):
        open_dataset("*.h5")
