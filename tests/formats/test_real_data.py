import gzip
import io
import tarfile

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import made
from emnist_io import DataError, DataWarning, FrameDataset, Loader, open_dataset
from emnist_io.datasets.adapters.queries import pipeline_of
from emnist_io.emnist import splits
from emnist_io.formats.hdf5.library import datasets
from loading.backends.test_kernel import runner

pytestmark = made.needs_real_data
EMNIST, FOREIGN, HDF5 = (made.REAL / name for name in ("emnist", "foreign", "hdf5"))


@pytest.mark.parametrize(
    ("subset", "sums"), [("train", (112_800, 3_913_419_105, 1_892_776)), ("test", (4_560, 159_772_923, 104_000))]
)
def test_emnist_has_its_published_sums_and_stands_upright(subset, sums):
    images, labels = made.read_all(EMNIST / f"emnist-bymerge-{subset}.csv.gz")
    assert (len(images), images.sum(), labels.sum()) == sums
    ones = images[labels == 1].mean((0, 1))
    assert ones[:, 12:16].mean() > 2 * ones[12:16].mean()


@pytest.mark.parametrize("split", splits.SPLITS)
def test_class_names_match_nists_mappings(split):
    rows = [line.split() for line in (EMNIST / f"emnist-{split}-mapping.txt").read_text().splitlines()]
    path = made.kaggle_csv(f"emnist-{split}-train.csv", made.glyphs(len(rows))[0], [int(row[0]) for row in rows])
    data = open_dataset(path)
    assert [data.classes[label] for label in data[:][1]] == data.classes == [chr(int(row[1])) for row in rows]


def test_kaggles_letters_file_warns():
    with pytest.warns(DataWarning, match="cut short"):
        _, labels = made.read_all(EMNIST / "emnist-letters-test.csv.gz")
    assert (labels.min(), labels.max()) == (0, 18)


@pytest.mark.parametrize(
    ("name", "header", "label"), [("mnist_small.csv", 1, 0), ("mnist_5k.csv.gz", 0, -1), ("mnist_sample.csv", 0, None)]
)
def test_foreign_csv(name, header, label):
    rows = np.loadtxt(FOREIGN / name, delimiter=",", skiprows=header)
    images, labels = (rows, [-1] * len(rows)) if label is None else (np.delete(rows, label, 1), rows[:, label])
    made.assert_reads(FOREIGN / name, images.reshape(-1, 28, 28), labels, labels="none" if label is None else None)


def test_foreign_idx_hdf5_and_tar():
    images, labels = (
        gzip.decompress((FOREIGN / f"t10k-{kind}-ubyte.gz").read_bytes()) for kind in ("images-idx3", "labels-idx1")
    )
    made.assert_reads(
        FOREIGN / "t10k-images-idx3-ubyte.gz", np.frombuffer(images[16:], "u1").reshape(-1, 28, 28), list(labels[8:])
    )
    with h5py.File(FOREIGN / "usps.h5") as file:
        expected = file["test/data"][()].reshape(-1, 16, 16), file["test/target"][()]
    made.assert_reads(FOREIGN / "usps.h5", *expected, images="test/data", dtype=torch.float32)
    with h5py.File(FOREIGN / "test_catvnoncat.h5") as file:
        made.assert_reads(file.filename, file["test_set_x"][()].transpose(0, 3, 1, 2), file["test_set_y"][()])
    with tarfile.open(FOREIGN / "sample.tgz") as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    keys = [name[:-4] for name in members if name.endswith(".png")]
    pictures = np.stack([Image.open(io.BytesIO(members[key + ".png"])) for key in keys])
    made.assert_reads(FOREIGN / "sample.tgz", pictures, [int(members[key + ".cls"]) for key in keys])


@pytest.mark.parametrize(
    "path", [path for path in sorted(HDF5.glob("*.h5")) if "regression" not in path.name], ids=lambda path: path.name
)
def test_every_numeric_array_equals_h5pys(path, monkeypatch):
    # regression_0.1.3.h5 is left out because it holds strings alone.
    monkeypatch.setattr("emnist_io.codecs.gpu.opencl", lambda: runner(1))
    with h5py.File(path) as file:
        arrays = {
            key: array[()] for key, array in datasets(file).items() if array.shape and array.dtype.kind in "biufc"
        }
    assert arrays
    for key, expected in arrays.items():
        frames = FrameDataset(path, key)
        np.testing.assert_array_equal(frames[:].numpy(), expected, err_msg=key)
        if pipeline_of(frames).table.columns["image"].kernel_decodable:
            np.testing.assert_array_equal(
                next(iter(Loader(frames, len(frames), decode="opencl"))), expected, err_msg=key
            )


def test_the_master_file_opens_and_the_missing_virtual_source_is_refused():
    assert torch.equal(FrameDataset(HDF5 / "test_master.h5")[:], FrameDataset(HDF5 / "test_data_000001.h5")[:])
    with pytest.raises(DataError, match="Therm_6_2.*missing"):
        FrameDataset(HDF5 / "Therm_6_2.nxs")


def test_photographs_come_with_their_masks():
    from PIL import Image

    root = made.REAL / "photos"
    data = open_dataset(root / "images", masks=root / "masks", fields=("image", "mask", "__key__"), dtype=torch.uint8)
    assert len(data) == 100
    for image, mask, key in Loader(data, 1):
        assert np.array_equal(mask[0], Image.open(root / "masks" / key[0].replace(".jpg", ".png")))
        assert np.array_equal(image[0].permute(1, 2, 0), Image.open(root / "images" / key[0]).convert("RGB"))
