"""TIFF images and stacks, with tifffile as the writer."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import made
from emnist_io import DataError, FrameDataset, Loader, open_dataset

DTYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "float16", "float32", "float64"]


def values(shape, dtype):
    random = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return (random.normal(size=shape) * 100).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def picture(path, dtype):
    return open_dataset(path, fields="image", dtype=getattr(torch, dtype))[0].numpy()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("compression", [None, "deflate"])
def test_a_picture_keeps_its_values_in_any_type_and_byte_order(dtype, byteorder, compression):
    stored = values((9, 12), dtype)
    tifffile.imwrite("a.tif", stored, byteorder=byteorder, compression=compression)
    np.testing.assert_array_equal(picture("a.tif", dtype), stored[None])


@pytest.mark.parametrize("bands", [2, 4, 13])
@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_picture_keeps_all_its_bands(bands, planes, dtype):
    stored = values((bands, 20, 24), dtype)
    laid_out = stored if planes == "separate" else stored.transpose(1, 2, 0)
    tifffile.imwrite("a.tif", laid_out, photometric="minisblack", planarconfig=planes)
    np.testing.assert_array_equal(picture("a.tif", dtype), stored)


def test_an_overview_is_no_page():
    stored = values((32, 32), "uint8")
    with tifffile.TiffWriter("a.tif") as file:
        file.write(stored)
        file.write(stored[::2, ::2], subfiletype=1)
    assert np.array_equal(open_dataset("a.tif", fields="image", dtype=torch.uint8)[:], stored[None, None])


def test_a_palette_gives_pillows_colors():
    Image.fromarray(made.photograph(16, 20)).quantize(8).save("a.tif")
    expected = np.array(Image.open("a.tif").convert("RGB"))
    np.testing.assert_array_equal(picture("a.tif", "uint8"), expected.transpose(2, 0, 1))


STACKS = {
    "plain": {},
    "big-endian": {"byteorder": ">", "bigtiff": True},
    "strips": {"compression": "lzw", "predictor": True, "rowsperstrip": 7},
    "tiles": {"compression": "zstd", "tile": (16, 16), "byteorder": ">"},
    "ImageJ, one directory": {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}},
}


@pytest.mark.parametrize("layout", STACKS)
def test_the_pages_of_a_stack_are_frames(layout):
    stored = values((7, 20, 24), "uint16")
    tifffile.imwrite("a.tif", stored, **STACKS[layout])
    frames = pickle.loads(pickle.dumps(FrameDataset("a.tif")))
    np.testing.assert_array_equal(frames[[5, 0, 5]], stored[[5, 0, 5]])
    np.testing.assert_array_equal(torch.cat(list(Loader(frames, 2, num_workers=2))), stored)
    np.testing.assert_array_equal(open_dataset("a.tif", fields="image")[:], stored[:, None])
    assert len(FrameDataset(["a.tif", "a.tif"])) == 14


@pytest.mark.parametrize("layout", STACKS)
def test_a_stack_that_is_cut_never_gives_fewer_or_other_frames(layout):
    stored = values((5, 20, 24), "uint16")
    tifffile.imwrite("a.tif", stored, **STACKS[layout])
    whole, refused = Path("a.tif").read_bytes(), 0
    for size in range(16, len(whole), len(whole) // 40):
        Path(f"{size}.tif").write_bytes(whole[:size])
        try:
            np.testing.assert_array_equal(FrameDataset(f"{size}.tif")[:], stored)
        except DataError:
            refused += 1
    assert refused >= 38


def test_pages_that_differ_are_refused():
    with tifffile.TiffWriter("a.tif") as file:
        file.write(values((8, 8), "uint8"))
        file.write(values((8, 9), "uint8"))
    with pytest.raises(DataError, match="page 1.*must be alike"):
        FrameDataset("a.tif")
