"""4D data as a grid of frames, and results of several values or of varying length."""

import json

import h5py
import hdf5plugin
import numpy as np
import pytest
import torch
from PIL import Image

import made
from emnist_io import (
    DataError,
    FrameDataset,
    Loader,
    apply,
    convert,
    open_dataset,
    per_frame,
    per_stack,
    per_tile,
    save,
)
from emnist_io.cli import main as emnist_io
from emnist_io.cli import show_command
from emnist_io.formats.hdf5 import chunks

SCAN = np.random.default_rng(0).poisson(0.3, (5, 7, 12, 10)).astype(np.uint16)
BITSHUFFLE = dict(hdf5plugin.Bitshuffle())
LAYOUTS = {
    "contiguous": {},
    "a frame each": {"chunks": (1, 1, 12, 10), **BITSHUFFLE},
    "a frame each, checked": {"chunks": (1, 1, 12, 10), "fletcher32": True, **hdf5plugin.LZ4()},
    "a frame each, plain": {"chunks": (1, 1, 12, 10)},
    "whole lines": {"chunks": (2, 7, 12, 10), "fletcher32": True},
    "parts of lines": {"chunks": (1, 3, 12, 10), **BITSHUFFLE},
    "patches": {"chunks": (2, 3, 12, 10), "compression": "gzip"},
    "tiles": {"chunks": (3, 2, 5, 4), "compression": "gzip", "shuffle": True},
    "through h5py": {"chunks": (2, 2, 12, 10), "compression": "lzf"},
}


def written(layout, values=SCAN, name="a"):
    if layout in ("npy", "column-major"):
        np.save(f"{name}.npy", values if layout == "npy" else np.asfortranarray(values))
        return f"{name}.npy"
    if layout == "saved":
        save({"x": torch.from_numpy(values)}, name)
        return name
    return made.h5(f"{name}.h5", LAYOUTS[layout], data=values)


@pytest.fixture
def scan():
    return FrameDataset(written("a frame each"), frame_dims=2)


@pytest.mark.parametrize("layout", [*LAYOUTS, "npy", "column-major", "saved"])
@pytest.mark.parametrize("cache", ["auto", "none"])
def test_any_layout_gives_the_frames_in_row_major_order(layout, cache):
    data = FrameDataset(written(layout), frame_dims=2, fields=("image", "__index__"), cache=cache)
    assert data.scan_shape == (5, 7) and len(data) == 35 and np.array_equal(data[9][0], SCAN[1, 2])
    for order in (False, True, "blocks"):
        frames, indices = map(np.concatenate, zip(*Loader(data, 4, order), strict=True))
        assert sorted(indices) == list(range(35)) and np.array_equal(frames, SCAN.reshape(35, 12, 10)[indices])
    two = FrameDataset([written(layout), written(layout, SCAN[::-1].copy(), "b")], frame_dims=2, cache=cache)
    assert two.scan_shape == (10, 7) and np.array_equal(two[:], np.concatenate([SCAN, SCAN[::-1]]).reshape(70, 12, 10))


@pytest.mark.parametrize("seed", range(12))
def test_any_chunks_and_any_number_of_scan_axes(seed):
    draw = np.random.default_rng(seed)
    values = draw.integers(0, 999, shape := tuple(draw.integers(1, 6, 5)), np.int32).astype("<>"[seed % 2] + "i4")
    path = made.h5("a.h5", {"chunks": tuple(draw.integers(1, np.add(shape, 1))), "compression": "gzip"}, data=values)
    for dims in range(6):
        data = FrameDataset(path, frame_dims=dims, cache=("none", "auto")[seed % 3 == 0])
        rows = draw.integers(0, len(data), 20)
        assert data.scan_shape == (shape[: 5 - dims] or (1,))
        assert np.array_equal(data[rows], values.reshape(-1, *shape[5 - dims :])[rows])


def test_our_own_file_is_still_checked():
    path = convert(open_dataset(SCAN, shape=(7, 12, 10), pixels=False, labels="none"), "a.h5")
    assert np.array_equal(FrameDataset(path, "images", frame_dims=2)[:], SCAN.reshape(35, 12, 10))
    path.write_bytes(path.read_bytes().replace(SCAN[2, 3].tobytes(), SCAN[0, 0].tobytes()))
    with pytest.raises(DataError, match="checksum"):
        FrameDataset(path, "images", frame_dims=2)[17]


def test_a_scan_shape_for_a_flat_stack_or_a_file_for_each_frame():
    flat = FrameDataset(written("npy", SCAN.reshape(35, 12, 10)), scan_shape=(5, 7))
    files = [written("npy", frame, f"f{n}") for n, frame in enumerate(SCAN.reshape(35, 12, 10))]
    for data in (flat, FrameDataset(files, frame_dims=2, scan_shape=[5, 7])):
        assert np.array_equal(apply(data, {"x": per_stack(lambda stack: stack)})["x"], SCAN)


def test_arrays_over_the_scan_are_fields():
    path = made.h5("a.h5", data=SCAN, dose=SCAN[:, :, 0, 0] / 2, flat=np.arange(35))
    data = FrameDataset(path, "data", frame_dims=2, fields=("dose", "flat"))
    assert np.array_equal(data[:][0], SCAN[:, :, 0, 0].reshape(-1) / 2) and data[8][1] == 8
    assert FrameDataset(path, "data", frame_dims=2).fields["dose"].shape == ()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"frame_dims": 5}, DataError, "fewer axes than frame_dims=5"),
        ({"frame_dims": -1}, ValueError, "such as 2"),
        ({"scan_shape": (5, 7)}, DataError, "35 positions, but there are 5 frames.*frame_dims="),
        ({"frame_dims": 2, "scan_shape": 35}, ValueError, "such as"),
    ],
)
def test_mistakes_are_explained(options, error, words):
    with pytest.raises(error, match=words):
        FrameDataset(written("npy"), **options)


@pytest.mark.parametrize("layout", ["a frame each", "a frame each, checked", "a frame each, plain"])
def test_no_python_runs_for_each_chunk_and_damage_is_still_named(monkeypatch, layout):
    path = written(layout)
    with monkeypatch.context() as patch:
        patch.setattr(chunks.Chunks, "_decode", None)
        assert np.array_equal(FrameDataset(path, frame_dims=2)[:], SCAN.reshape(35, 12, 10))
    with h5py.File(path) as file:
        start = file["data"].id.get_chunk_info_by_coord((2, 3, 0, 0)).byte_offset
    with open(path, "rb") as file:
        whole = file.read()
    for at in range(start, start + 16) if "plain" not in layout else ():
        if at - start in range(8, 12) and "checked" not in layout:
            continue  # Another block size can fit a chunk of one block.
        with open("b.h5", "wb") as file:
            file.write(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        with pytest.raises(DataError, match=r"chunk 17 .from scan position \(2, 3\).*corrupt"):
            FrameDataset("b.h5", frame_dims=2)[:]


def test_what_looks_like_a_scan_is_refused_and_points_to_frame_dims(capsys):
    total = {"x": per_frame(lambda frame: frame.int().sum())}
    with pytest.raises(DataError, match="frame_dims=2"):
        apply(FrameDataset(path := written("contiguous")), total)
    for quiet in (FrameDataset(path, frame_dims=3), FrameDataset(written("npy", SCAN[..., :3].copy()))):
        assert apply(quiet, total)["x"].shape == (5,)
    assert emnist_io(["inspect", path]) == 0 and "frame_dims=2" in capsys.readouterr().out
    assert emnist_io(["inspect", path, "--frame-dims", "2", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["scan_shape"], found["shape"], found["advice"]) == ([5, 7], [12, 10], [])


def test_results_lie_on_the_scan_and_where_indexes_it(scan):
    def same(part, where):
        assert np.array_equal(part, SCAN[where])
        return part

    found = apply(
        scan,
        {
            "frame": per_frame(same, numpy=True),
            "stack": per_stack(same, 4, numpy=True),
            "tile": per_tile(same, (3, 8, 8), numpy=True),
            "place": per_frame(lambda frame, where: list(where[:2])),
        },
    )
    assert all(np.array_equal(found[name], SCAN) for name in ("frame", "stack", "tile"))
    assert np.array_equal(found["place"], np.indices((5, 7)).transpose(1, 2, 0))
    mask = SCAN[:, :, 0, 0] > 0
    assert np.array_equal(
        apply(scan, {"x": per_stack(same, numpy=True)}, frames=torch.from_numpy(mask))["x"], SCAN[mask]
    )
    with pytest.raises(TypeError, match=r"a mask is bool of shape \(5, 7\)"):
        apply(scan, {"x": per_frame(same)}, frames=mask.T)
    with pytest.raises(RuntimeError, match=r"failed on frame \[2, 0\]"):
        apply(scan, {"x": per_frame(lambda frame, where: 1 / (where[0] - 2))})


def test_dicts_tuples_and_means(scan):
    found = apply(
        scan,
        {
            "dict": per_frame(lambda frame: {"sum": frame.sum(), "row": frame[0]}, numpy=True),
            "tuple": per_stack(lambda stack: stack.int().flatten(1).max(1), 4),
            "tiles": per_tile(lambda tile: (tile, tile.max()), (6, 5), numpy=True),
            "mean": per_frame(lambda frame: {"frame": frame, "any": frame[0, 0].bool()}, reduce="mean"),
            "of means": per_stack(lambda stack: stack.double().mean(0, keepdim=True), 8, reduce="mean"),
        },
    )
    assert np.array_equal(found["dict"]["sum"], SCAN.sum((2, 3))) and np.array_equal(
        found["dict"]["row"], SCAN[:, :, 0]
    )
    assert np.array_equal(found["tuple"][1], SCAN.reshape(5, 7, -1).argmax(2)) and len(found["tuple"]) == 2
    assert np.array_equal(found["tiles"][0], SCAN) and found["tiles"][1].shape == (5, 7, 2, 2)
    assert np.allclose(found["mean"]["frame"], SCAN.mean((0, 1))) and np.allclose(found["of means"], SCAN.mean((0, 1)))
    assert float(found["mean"]["any"]) == pytest.approx((SCAN[:, :, 0, 0] > 0).mean())
    with pytest.raises(RuntimeError, match=r"the values \['b'\], but earlier the values \['a'\]"):
        apply(scan, {"x": per_frame(lambda frame, where: {"ab"[where[0] > 0]: 1})})


PEAKS = {
    "frame": per_frame(lambda frame: np.argwhere(frame > 2), numpy=True),
    "lists": per_frame(lambda frame: np.argwhere(frame > 2).tolist(), numpy=True),
    "stack": per_stack(lambda stack: [torch.nonzero(frame.int() > 2) for frame in stack], 3),
}


@pytest.mark.parametrize("out", [None, "out.h5"])
def test_rows_that_vary_in_length(scan, out):
    expected = [[np.argwhere(frame > 2).tolist() for frame in line] for line in SCAN]
    assert {0, 1} < {len(peaks) for line in expected for peaks in line}
    late = per_frame(lambda frame, where: frame[: 1 + (where[0] == 3)].int())
    found = apply(scan, PEAKS | {"late": late}, out=out)
    for name in PEAKS:
        assert [[peaks.tolist() for peaks in line] for line in found[name]] == expected
        assert {(peaks.shape[1:], peaks.dtype) for line in found[name] for peaks in line} == {((2,), torch.int64)}
    assert np.array_equal(found["late"][2][6], SCAN[2, 6, :1]) and np.array_equal(found["late"][3][0], SCAN[3, 0, :2])
    if out:
        with h5py.File(out) as file:
            assert np.array_equal(file["stack/rows"], np.argwhere(SCAN > 2)[:, 2:])
            assert np.array_equal(file["stack/counts"], (SCAN > 2).sum((2, 3)))
    with pytest.raises(RuntimeError, match="cannot be reduced"):
        apply(scan, {"x": per_frame(lambda frame: np.argwhere(frame > 2), numpy=True, reduce="sum")})


@pytest.mark.parametrize("compression", [None, "lz4", "bitshuffle-lz4", "zstd", "gzip"])
def test_the_file_has_the_scans_axes_and_may_be_compressed(scan, compression):
    functions = {"x": per_stack(lambda stack: {"same": stack, "sum": stack.sum((1, 2))}, 4, numpy=True)}
    found = apply(scan, functions, out="out.h5", compression=compression)["x"]
    assert found["same"].scan_shape == found["sum"].scan_shape == (5, 7) and np.array_equal(
        found["same"][9], SCAN[1, 2]
    )
    with h5py.File("out.h5") as file:
        assert np.array_equal(file["x/same"], SCAN) and np.array_equal(file["x/sum"], SCAN.sum((2, 3)))
        assert (file["x/same"].id.get_storage_size() < SCAN.nbytes) == bool(compression)
        assert file["x/same"].id.get_create_plist().get_nfilters() == 1 + bool(compression)
    assert emnist_io(["verify", "out.h5"]) == 0


def test_show_makes_single_counts_visible_and_draws_the_scan(monkeypatch):
    sparse, figures, write = np.zeros((5, 6, 400, 400), np.uint16), [], show_command.write_png
    sparse[:, :, 11, 13], sparse[:, :, 300, 300], sparse[:, :, 200] = 1, np.arange(30).reshape(5, 6) + 2, 65535
    monkeypatch.setattr(show_command, "write_png", lambda figure, *more: figures.append(figure) or write(figure, *more))
    assert emnist_io(["show", written("npy", sparse), "--count", "8"]) == 0 and Image.open("samples.png").width > 800
    first, *_, sums, mean = (axes.images[0].get_array() for axes in figures[0].axes)
    assert np.count_nonzero(first) == 2 and first[first > 0].min() > 0.2
    assert np.array_equal(sums, np.arange(30).reshape(5, 6) + 3) and mean.max() == 16.5
