""".npy stacks and .npz archives."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

import made
from emnist_io import DataError, open_dataset
from emnist_io.cli import main
from hints import after_error, holds, without_labels

IMAGES, LABELS = made.glyphs(30, classes=5)


@pytest.mark.parametrize(
    "stored",
    [
        IMAGES,
        IMAGES[..., None],
        IMAGES[:, None],
        IMAGES.reshape(30, -1),
        np.asfortranarray(IMAGES),
        IMAGES.astype(">f4"),
    ],
    ids=["plain", "channels last", "channels first", "flat", "column-major", "big-endian"],
)
def test_a_stack_is_many_images(stored):
    np.save("a.npy", stored), np.savez("a.npz", stored, LABELS), np.savez_compressed("b.npz", x=stored, y=LABELS)
    pixels = None if stored.dtype == np.uint8 else True
    assert holds(open_dataset("a.npy", labels="none", pixels=pixels), IMAGES, [-1] * 30)
    assert holds(open_dataset("a.npz", pixels=pixels), IMAGES, LABELS)
    assert holds(open_dataset("b.npz", pixels=pixels), IMAGES, LABELS)


def test_a_file_for_each_class():
    for name, rows in (("x", slice(20, 30)), ("bee", slice(5)), ("cat", slice(5, 20))):
        made.folder({f"{name}.npy": made.npy(IMAGES[rows].reshape(-1, 784))})
    for path in ("data", "data/*.npy"):
        data = open_dataset(path)
        assert holds(data, IMAGES, [0] * 5 + [1] * 15 + [2] * 10) and data.classes == ["bee", "cat", "x"]


def test_numbered_files_may_be_stacks_or_samples():
    path = made.folder({f"batch{n}.npy": made.npy(IMAGES[:20] + n) for n in range(2)})
    stacked, each = after_error(path, "a stack of images or one image", labels="none").values()
    assert holds(stacked, np.concatenate([IMAGES[:20], IMAGES[:20] + 1]), [-1] * 40) and each[1][0].shape == (
        20,
        28,
        28,
    )
    bands = made.folder({f"{n}.npy": made.npy(IMAGES[:13]) for n in range(2)}, "bands")
    assert open_dataset(bands, labels="none")[:][0].shape == (2, 13, 28, 28)
    ways = without_labels(bands, shape=(28, 28))
    assert ways['classes=["0", "1"]'].targets.tolist() == [0] * 13 + [1] * 13


def test_a_folder_with_x_and_y_is_not_two_samples():
    path = made.folder({"X.npy": made.npy(IMAGES), "y.npy": made.npy(LABELS)})
    assert len(open_dataset(path, fields="image")) == 30
    assert holds(open_dataset(path, labels="y.npy"), IMAGES, LABELS)
    path = made.folder({f"x_{part}.npy": made.npy(IMAGES) for part in ("train", "test")}, "both")
    assert [len(data) for data in after_error(path, "several parts of a dataset").values()] == [30, 30]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_nothing_is_unpickled():
    trap = np.array([Trap()] * 30)
    (
        np.save("y.npy", trap),
        np.savez("a.npz", x=IMAGES, labels=trap, other=LABELS),
        np.savez("b.npz", x=IMAGES, notes=trap),
    )
    for path, options in (("y.npy", {}), (IMAGES, {"labels": "y.npy"}), ("a.npz", {}), ("b.npz", {"fields": "notes"})):
        with pytest.raises(DataError, match="pickled"):
            open_dataset(path, **options)
    assert len(open_dataset("b.npz", labels="none")) == 30 and not Path("unpickled").exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_no_flipped_byte_or_cut_of_an_archive_gives_wrong_data(save):
    save("a.npz", x=IMAGES[:6], y=LABELS[:6])
    whole, refused = Path("a.npz").read_bytes(), 0
    assert main(["verify", "a.npz"]) == 0
    for at in np.random.default_rng(0).integers(0, len(whole), 120).tolist():
        for number, data in enumerate((whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :], whole[: at + 1])):
            (path := Path(f"{at}-{number}.npz")).write_bytes(data)
            try:
                assert holds(open_dataset(path), IMAGES[:6], LABELS[:6])
            except DataError:
                refused += 1
    assert refused > 200


def test_an_archive_that_declares_too_much_is_refused_before_it_is_inflated(monkeypatch):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 28, 28)})
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(DataError, match="header declares 784,000,000,000"):
        open_dataset("a.npz")
    np.savez_compressed("b.npz", x=IMAGES * 0)
    (
        monkeypatch.setattr("emnist_io.base.limits.INFLATED_BYTES", 100),
        monkeypatch.setattr("emnist_io.base.limits.INFLATION", 2),
    )
    with pytest.raises(DataError, match="decompressed size"):
        open_dataset("b.npz")


@pytest.mark.parametrize("shape", [(6, 16, 16), (16, 64)])
def test_files_that_are_named_by_ids_are_samples(shape):
    path = made.folder({f"{name}.npy": made.npy(np.zeros(shape, np.uint8)) for name in ("00a3f1", "b7c", "9de0")})
    assert len(open_dataset(path, labels="none")) == 3


def test_stacks_that_share_a_file_of_labels_or_lie_beside_masks_are_not_classes():
    path = made.folder({"fog.npy": made.npy(IMAGES), "snow.npy": made.npy(IMAGES), "labels.npy": made.npy(LABELS)})
    assert [holds(data, IMAGES, LABELS) for data in after_error(path, "not its classes").values()] == [
        True,
        True,
        False,
    ]
    path = made.folder({"images.npy": made.npy(IMAGES), "masks.npy": made.npy(IMAGES // 99)}, "pair")
    assert holds(open_dataset(path, labels="none"), IMAGES, [-1] * 30)
    np.save("last.npy", IMAGES.transpose(1, 2, 0))
    with pytest.raises(DataError, match="moveaxis"):
        open_dataset("last.npy")
