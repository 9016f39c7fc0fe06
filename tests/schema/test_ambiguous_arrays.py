"""Where several readings fit, none is taken silently, and every choice that is offered works."""

import gzip
import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import made
from emnist_io import DataError, FrameDataset, open_dataset
from hints import after_error, holds, without_labels

IMAGES = made.glyphs(20, 12)[0]
LABELS, NONE = np.arange(20) % 4, [-1] * 20
COLOR = np.random.default_rng(0).integers(0, 256, (20, 8, 10, 3), np.uint8)


def npz(path, **arrays):
    np.savez(path, **arrays)
    return path


every_container = pytest.mark.parametrize(
    "write", [lambda **arrays: made.h5("a.h5", **arrays), lambda **arrays: npz("a.npz", **arrays)], ids=["h5", "npz"]
)


@every_container
@pytest.mark.parametrize("name", ["image_id", "patientID", "slice_index", "dim0", "fold", "is_train", "timestamp"])
def test_an_id_an_index_or_an_axis_is_no_label(write, name):
    assert without_labels(write(images=IMAGES, **{name: LABELS})) == {}
    assert holds(open_dataset(write(images=IMAGES, class_id=LABELS, **{name: LABELS + 1})), IMAGES, LABELS)


@every_container
def test_positions_are_no_labels(write):
    assert without_labels(write(images=IMAGES, pos_x=LABELS, pos_y=LABELS)) == {}


def test_a_dimension_scale_is_no_label():
    with h5py.File(made.h5("a.h5", images=IMAGES, energy=LABELS), "r+") as file:
        file["energy"].make_scale()
    assert without_labels("a.h5") == {}


@every_container
def test_an_array_with_no_telling_name_is_offered_and_never_taken(write):
    (data,) = without_labels(write(images=IMAGES, ans=LABELS, ra=LABELS / 3 + 0.1)).values()
    assert holds(data, IMAGES, LABELS)
    ways = without_labels(write(images=IMAGES, a=LABELS, b=LABELS // 2))
    assert holds(ways['labels="a"'], IMAGES, LABELS) and holds(ways['labels="b"'], IMAGES, LABELS // 2)


@every_container
@pytest.mark.parametrize(
    "values", [IMAGES // 99, np.ones((20, 5), np.uint8), LABELS[:7]], ids=["masks", "multi", "short"]
)
def test_labels_that_do_not_fit_are_no_reason_to_take_another_array(write, values):
    ways = after_error(write(images=IMAGES, labels=values, y=LABELS, other=LABELS), "'labels'.*cannot be the labels")
    assert holds(ways.pop('labels="none"'), IMAGES, NONE)
    assert all(np.array_equal(data[:][1], values) for data in ways.values()) and len(ways) == values.ndim - 1


@every_container
def test_each_subset_in_one_file_gets_its_own_labels(write):
    arrays = {f"{part}_images": IMAGES + n for n, part in enumerate(("train", "val"))}
    ways = after_error(write(**arrays, train_labels=LABELS[:, None], val_labels=LABELS + 1), "could be the images")
    assert holds(ways['images="train_images"'], IMAGES, LABELS) and holds(
        ways['images="val_images"'], IMAGES + 1, LABELS + 1
    )


@every_container
def test_a_scan_is_not_a_set_of_images_with_many_channels(write):
    scan = IMAGES[:18].reshape(3, 6, 12, 12)
    (data,) = after_error(write(data=scan, dim0=np.arange(3)), "4D scan", labels="none").values()
    assert np.array_equal(data[:][0], scan) and data.targets.tolist() == [-1] * 3
    assert np.array_equal(open_dataset(write(data=scan, y=LABELS[:3]), dtype=torch.uint8)[:][0], scan)
    last = open_dataset(write(data=scan.transpose(0, 2, 3, 1), y=LABELS[:3]), dtype=torch.uint8)
    assert np.array_equal(last[:][0], scan)


@every_container
def test_one_image_in_a_file_is_one_sample(write):
    assert holds(open_dataset(write(data=COLOR[0]), labels="none"), COLOR[:1], [-1])
    assert holds(open_dataset(write(x=made.glyphs(1, 16)[0][0], label=7)), made.glyphs(1, 16)[0], [7])
    assert len(open_dataset(write(x=COLOR[0], y=LABELS[:8]))) == 8
    ways = after_error(write(data=IMAGES, label=3), "a stack of images or one image", fields="image")
    assert [data[:].shape for data in ways.values()] == [(20, 1, 12, 12), (1, 20, 12, 12)]
    assert open_dataset(write(data=IMAGES, label=3), shape=(20, 12, 12))[0][1] == 3


@pytest.mark.parametrize("order", ["HWCN", "HWN", "NHW", "NHWC"])
@pytest.mark.parametrize("labels", [LABELS[:, None], LABELS[None], np.eye(4)[LABELS]], ids=["column", "row", "one-hot"])
def test_matlab_files_come_out_upright(order, labels):
    images = COLOR if "C" in order else COLOR[..., 0]
    variables = {"XTrain": images if order[0] == "N" else np.moveaxis(images, 0, -1), "YTrain": labels.astype(float)}
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        for key, value in variables.items():
            file.create_dataset(key, data=value.T, compression="gzip").attrs["MATLAB_class"] = np.bytes_("double")
    data = open_dataset("a.mat")
    assert holds(data, images, LABELS) and "MATLAB" in repr(data)


def test_nexus_signals_are_followed_and_links_count_once():
    with h5py.File("a.nxs", "w") as file:
        file["entry/instrument/data"], file["entry/plot/angle"] = IMAGES, LABELS
        file["entry/plot/frames"] = file["entry/instrument/data"]
    assert np.array_equal(FrameDataset("a.nxs")[:], IMAGES)
    with h5py.File("a.nxs", "r+") as file:
        file["entry/dark"] = IMAGES[:3]
        file["entry/plot"].attrs.update(NX_class="NXdata", signal="frames", axes=["angle", ".", "."])
    assert np.array_equal(FrameDataset("a.nxs")[:], IMAGES) and holds(
        open_dataset("a.nxs", labels="none"), IMAGES, NONE
    )
    with h5py.File("a.nxs", "r+") as file:
        file["entry/other/counts"] = h5py.SoftLink("/entry/dark")
        file["entry/other"].attrs["signal"], file["entry"].attrs["default"] = "counts", "other"
        file.attrs["default"] = "entry"
    assert len(FrameDataset("a.nxs")) == 3


def idx(path, array):
    code = 8 if array.dtype == np.uint8 else 12
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    Path(path).write_bytes(gzip.compress(header + array.astype("u1" if code == 8 else ">i4").tobytes()))
    return path


def csv(path, array):
    np.savetxt(path, array.reshape(len(array), -1), "%d", ",")
    return path


def npy(path, array):
    np.save(path, array)
    return path


WRITERS = {
    "-idx.gz": lambda path, array: idx(path, array.astype(np.uint8)),
    ".h5": lambda path, array: made.h5(path, data=array),
    ".csv": csv,
    ".npy": npy,
    ".npz": lambda path, array: npz(path, arr_0=array),
}


@pytest.mark.parametrize("of_labels", WRITERS)
@pytest.mark.parametrize("of_images", WRITERS)
def test_any_format_takes_its_labels_from_a_file_of_any_format(of_images, of_labels):
    path = WRITERS[of_images](f"X_train{of_images}", IMAGES)
    for name, labels in (("y_train", LABELS), ("train_labels_old", LABELS[:5])):
        WRITERS[of_labels](name + of_labels, labels)
    assert without_labels(path) == {}
    assert holds(open_dataset(path, labels=f"y_train{of_labels}"), IMAGES, LABELS)
    with pytest.raises(DataError, match="5.*20"):
        open_dataset(path, labels=f"train_labels_old{of_labels}")


def test_several_files_take_a_list_of_label_files():
    for n, rows in enumerate((slice(8), slice(8, None))):
        npy(f"x{n}.npy", IMAGES[rows]), npy(f"y{n}.npy", np.array(["b", "a", "d", "c"])[LABELS[rows]])
    data = open_dataset(["x0.npy", "x1.npy"], labels=["y0.npy", "y1.npy"])
    assert holds(data, IMAGES, LABELS ^ 1) and data.classes == list("abcd")


def test_qmnists_first_column_is_the_label():
    wide = np.column_stack([LABELS, np.arange(140).reshape(20, 7)]).astype(np.int32)
    idx("q-labels-idx2-int.gz", wide)
    assert holds(open_dataset(idx("q-images-idx3-ubyte.gz", IMAGES)), IMAGES, LABELS)
    assert holds(open_dataset(IMAGES, labels="q-labels-idx2-int.gz"), IMAGES, LABELS)


@pytest.mark.parametrize("name", ["a.csv", "emnist-digits-test.csv", "a.h5", "rows"])
def test_floats_that_are_all_0_or_1_keep_their_scale(name):
    images = (made.glyphs(20)[0] > 0).astype(np.float32)
    if name == "rows":
        made.folder({f"{n:02}.csv": ",".join(map(str, [1, *x.flat])).encode() for n, x in enumerate(images)}, name)
    elif name.endswith("csv"):
        np.savetxt(name, made.table(images, LABELS), "%.1f", ",")
    else:
        made.h5(name, x=images)
    assert np.array_equal(open_dataset(name, transpose=False, labels="none")[:][0][:, 0], images)
    assert open_dataset(name, pixels=True, labels="none")[:][0].max() == np.float32(1 / 255)


def test_pictures_of_16_bits_that_stay_below_256_need_pixels():
    path = made.folder({f"{n:02}.png": made.png(image) for n, image in enumerate(IMAGES.astype(np.uint16))})
    ways = after_error(path, "uint16", dtype=torch.float32, fields="image")
    assert [ways[each][:].max() for each in ("pixels=True", "pixels=False")] == [1, 255]


def test_whole_numbers_that_float32_would_round_need_a_dtype():
    counts = IMAGES.astype(np.int32)
    counts[13, 2, 2] = 2**24 + 1
    ways = after_error(made.h5("a.h5", x=counts, y=LABELS), "16,777,217")
    assert np.array_equal(ways["dtype=torch.int32"][:][0][:, 0], counts)
    assert ways["dtype=torch.float32"][13][0].max() == 2**24
    assert open_dataset(made.h5("b.h5", x=counts // 2, y=LABELS))[13][0].max() == 2**23


def zipped(path, name):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(name, "")


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("a.pt", lambda path: torch.save([torch.ones(2)], path), "torch.save"),
        ("a", lambda path: torch.save([1], path, _use_new_zipfile_serialization=False), "torch.save"),
        ("data_batch_1", lambda path: Path(path).write_bytes(b"\x80\x02}q\x01(U\x04data"), "pickle"),
        ("a.mat", lambda path: Path(path).write_bytes(b"MATLAB 5.0 MAT-file".ljust(200)), "older than 7.3"),
        ("a.xlsx", lambda path: zipped(path, "[Content_Types].xml"), "spreadsheet"),
        ("a.zarr", lambda path: made.folder({".zarray": b"{}", "0.0": b"x"}, path), "Zarr"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_the_way_in(name, write, words):
    write(name)
    with pytest.raises(DataError, match=f"{words}.*does not read.*open_dataset"):
        open_dataset(name)


@every_container
@pytest.mark.parametrize("name", ["shift_y", "label_quality", "y_translation", "target_width", "num_labels"])
def test_a_name_that_only_mentions_labels_is_not_theirs(write, name):
    assert holds(open_dataset(write(images=IMAGES, digit=LABELS, **{name: LABELS // 2})), IMAGES, LABELS)
    assert list(without_labels(write(images=IMAGES, ans=LABELS, **{name: [28]}))) == ['labels="ans"']


@every_container
def test_the_id_of_what_may_be_a_class_is_offered(write):
    assert holds(without_labels(write(x=IMAGES, species_id=LABELS))['labels="species_id"'], IMAGES, LABELS)


@every_container
@pytest.mark.parametrize(
    ("name", "shape", "found"),
    [
        ("data", (28, 28), (1, 1, 28, 28)),
        ("image", (64, 64), (1, 1, 64, 64)),
        ("data", (63, 64), (63, 1, 8, 8)),
        ("img", (32, 32, 13), (1, 13, 32, 32)),
        ("images", (32, 32, 3), (1, 3, 32, 32)),
        ("images", (40, 28, 3), (40, 1, 28, 3)),
        ("data", (1000, 100, 4), (1000, 1, 100, 4)),
    ],
)
def test_one_image_or_many_by_shape_and_name(write, name, shape, found):
    assert open_dataset(write(**{name: np.zeros(shape, np.uint8)}), labels="none")[:][0].shape == found


def test_matlab_without_labels_asks_which_axis_counts_the_images():
    with h5py.File("a.mat", "w") as file:
        file.create_dataset("x", data=COLOR[..., 0].T).attrs["MATLAB_class"] = np.bytes_("uint8")
    ways = after_error("a.mat", "first axis or the last", labels="none")
    assert holds(ways["shape=(8, 10)"], COLOR[..., 0], NONE)
    assert holds(ways["shape=(20, 8)"], COLOR[..., 0].transpose(2, 0, 1), NONE[:10])


def test_booleans_are_0_and_1():
    assert np.array_equal(open_dataset(made.h5("a.h5", x=IMAGES > 0), labels="none")[:][0][:, 0], IMAGES > 0)
