"""Arrays that the user holds, and that are not in memory."""

import h5py
import numpy as np
import pytest
import torch

import made
from emnist_io import DataError, FrameDataset, Loader, apply, convert, open_dataset, per_frame
from hints import holds

IMAGES, LABELS = made.glyphs(60, 8)


@pytest.fixture(params=["zarr", "h5py"])
def stored(request):
    """Stores an array in chunks of ten rows."""
    if request.param == "zarr":
        made.require_module("zarr")
        import zarr

        yield lambda name, values: zarr.create_array(f"{name}.zarr", data=values, chunks=(10, *values.shape[1:]))
        return
    with h5py.File("arrays.h5", "w") as file:
        yield lambda name, values: file.create_dataset(name, data=values, chunks=(10, *values.shape[1:]))


def test_images_labels_and_masks_may_be_such_arrays(stored):
    options = {"labels": stored("y", LABELS), "masks": stored("m", IMAGES // 99)}
    data = open_dataset(stored("x", IMAGES), fields=("image", "label", "mask"), **options)
    assert holds(data, IMAGES, LABELS) and np.array_equal(data[[41, 3, 41]][2], IMAGES[[41, 3, 41]] // 99)
    assert holds(open_dataset(convert(data, "copy.h5")), IMAGES, LABELS)


def test_frames_may_be_such_an_array(stored):
    counts = IMAGES.astype(np.int32) * 1000 - 5
    result = apply(FrameDataset(stored("x", counts)), {"sum": per_frame(torch.sum)})
    assert np.array_equal(result["sum"], counts.sum((1, 2)))


class Counting:
    """An array that can only be sliced, and notes the rows that were."""

    shape, dtype, chunks = (6000, 28, 28), np.dtype(np.uint8), (100, 28, 28)

    def __init__(self):
        self.slices = []

    def __getitem__(self, rows):
        self.slices.append((rows.start, rows.stop))
        return np.broadcast_to(np.uint8(rows.start // 100), (rows.stop - rows.start, 28, 28))


def test_only_the_chunks_that_are_needed_are_read():
    data = open_dataset(array := Counting(), fields="image", dtype=torch.uint8, cache="none")
    assert len(array.slices) <= 1 and data[4321].unique().tolist() == [43]
    assert set(array.slices) <= {(0, 100), (4300, 4400)}


def test_a_shuffle_by_blocks_reads_each_chunk_once():
    data = open_dataset(array := Counting(), fields=("image", "__index__"), dtype=torch.uint8, cache="none")
    array.slices.clear()
    images, rows = map(torch.cat, zip(*Loader(data, 64, shuffle="blocks", seed=0, num_workers=0), strict=True))
    assert torch.equal(images[:, 0, 0, 0].long(), rows // 100)
    assert rows.tolist() != sorted(rows.tolist()) == list(range(6000))
    assert len(array.slices) == len(set(array.slices))


def test_an_array_that_has_shrunk_is_an_error(stored):
    data = open_dataset(array := stored("x", IMAGES), labels=LABELS, cache="none")
    array.resize((45, 8, 8))
    with pytest.raises(DataError, match="has changed"):
        data[47]
