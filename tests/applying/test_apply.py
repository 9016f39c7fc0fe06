import os
import threading

import h5py
import hdf5plugin
import numpy as np
import pytest
import torch

import made
from emnist_io import FrameDataset, apply, load, open_dataset, per_frame, per_partition, per_stack, per_tile, save
from emnist_io.datasets.adapters.queries import pipeline_of

FRAMES = np.random.default_rng(0).integers(0, 256, (53, 10, 14), dtype=np.uint8)
TRUTH = torch.from_numpy(FRAMES)


@pytest.fixture(params=[1, 7, 1000], ids=lambda frames: f"blocks of {frames}")
def frames(request, monkeypatch):
    monkeypatch.setattr("emnist_io.applying.frame_blocks._BLOCK_BYTES", request.param * 140)
    return FrameDataset(made.h5("a.h5", {**hdf5plugin.Bitshuffle(), "chunks": (1, 10, 14)}, a=FRAMES))


def test_each_function_gets_its_own_shape_from_one_read(frames, monkeypatch):
    shapes, read, original = {}, [], pipeline_of(frames).table.columns["image"].read
    monkeypatch.setattr(
        pipeline_of(frames).table.columns["image"],
        "read",
        lambda indices, out: (read.extend(indices), original(indices, out)),
    )

    def noting(name):
        return lambda given: shapes.setdefault(name, []).append(tuple(given.shape)) or given

    results = apply(
        frames,
        {
            "frame": per_frame(noting("frame")),
            "stack": per_stack(noting("stack"), size=16),
            "other": per_stack(noting("other"), size=5),
            "auto": per_stack(noting("auto")),
            "tile": per_tile(noting("tile"), shape=(8, 8)),
            "deep": per_tile(noting("deep"), shape=(50, 10, 8)),
            "partition": per_partition(noting("partition"), memory=140 * 30 + 5),
        },
    )
    assert sorted(read) == list(range(53)) and all(torch.equal(result, TRUTH) for result in results.values())
    assert shapes["frame"] == [(10, 14)] * 53 and shapes["tile"] == [(8, 8), (8, 6), (2, 8), (2, 6)] * 53
    assert shapes["deep"] == [(50, 10, 8), (50, 10, 6), (3, 10, 8), (3, 10, 6)]
    sizes = {name: [shape[0] for shape in shapes[name]] for name in ("stack", "other", "partition")}
    assert sizes == {"stack": [16, 16, 16, 5], "other": [5] * 10 + [3], "partition": [30, 23]}


def test_reductions_do_not_overflow(frames):
    results = apply(
        frames,
        {
            "sum": per_frame(lambda frame: frame, reduce="sum"),
            "stacked": per_stack(lambda stack: stack, 8, reduce="sum"),
            "early": per_stack(lambda stack: stack.sum(0, keepdim=True), 10, reduce="sum"),
            "merge": per_frame(lambda frame: frame, reduce=lambda a, b: a + b),
            "min": per_stack(lambda stack: stack.to(torch.uint16), 4, reduce="min"),
            "max": per_frame(lambda frame: frame, reduce="max"),
            "half": per_frame(lambda frame: torch.tensor(60_000, dtype=torch.float16), reduce="sum"),
        },
    )
    assert all(torch.equal(results[name], TRUTH.sum(0)) for name in ("sum", "stacked", "early", "merge"))
    assert np.array_equal(results["min"], FRAMES.min(0)) and results["min"].dtype == torch.uint16
    assert torch.equal(results["max"], TRUTH.amax(0)) and results["half"] == 53 * 60_000
    with pytest.raises(RuntimeError, match="'big'.*does not fit int64"):
        apply(frames, {"big": per_frame(lambda frame: 2**62, reduce="sum")})


def test_a_tile_learns_where_it_lies_and_numbers_form_a_grid(frames):
    def matches(tile, where):
        return torch.equal(tile, TRUTH[where][0])

    results = apply(
        frames, {"ok": per_tile(matches, (4, 5)), "sum": per_tile(np.sum, (5, 7), numpy=True)}, frames=[7, 2, -1]
    )
    assert results["ok"].shape == (3, 3, 3) and results["ok"].all()
    assert np.array_equal(results["sum"], FRAMES[[7, 2, -1]].reshape(3, 2, 5, 2, 7).sum((2, 4)))


def test_changing_the_input_affects_nobody_else(frames):
    def through_numpy(stack):
        stack.numpy()[:] = 9
        return stack[:, 0, 0]

    vandals = {
        "a": per_frame(lambda frame: frame.zero_()),
        "b": per_stack(through_numpy, 4),
        "c": per_tile(lambda tile: tile.fill(3) or 0, (3, 3), numpy=True),
        "d": per_partition(lambda stack: stack.zero_()),
    }
    assert torch.equal(apply(frames, {**vandals, "plain": per_frame(lambda frame: frame)})["plain"], TRUTH)
    assert torch.equal(apply(frames, {"plain": per_partition(lambda stack: stack), **vandals})["plain"], TRUTH)
    assert torch.equal(frames[:], TRUTH)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (per_stack(lambda stack: stack.sum(0), 16), r"frames 0..15.*shape \(10, 14\)"),
        (
            per_stack(lambda stack: stack[:, 0] / (len(stack) - 5) if len(stack) > 5 else 1 / 0, 16),
            "frames 48..52: ZeroDivisionError",
        ),
        (per_frame(lambda frame, where: frame[:, : 1 + (where[0].start == 9)]), "frame 9.*earlier rows"),
        (per_frame(lambda frame: None), "frame 0.*NoneType"),
        (per_frame(lambda frame: open("absent")), "frame 0.*FileNotFoundError"),
        (per_tile(lambda tile: tile.sum(0), (8, 8)), r"frame 0.*tile \(0, 1\)"),
    ],
)
def test_failures_name_the_function_and_the_frames(frames, function, words):
    with pytest.raises(RuntimeError, match=f"'mine' failed on {words}"):
        apply(frames, {"fine": per_frame(torch.sum), "mine": function}, out="out.h5")
    assert os.listdir() == ["a.h5"]


def test_results_go_to_hdf5_or_to_save(frames):
    functions = {
        "fft": per_stack(lambda stack: torch.fft.fft2(stack.float()), 8),
        "total": per_frame(torch.sum, reduce="sum"),
    }
    in_memory, on_disk = apply(frames, functions), apply(frames, functions, out="out.h5")
    assert torch.equal(on_disk["fft"][:], in_memory["fft"]) and on_disk["total"] == TRUTH.sum()
    with h5py.File("out.h5") as file:
        assert np.array_equal(file["fft"], in_memory["fft"]) and file["total"][()] == FRAMES.sum()
    with pytest.raises(FileExistsError):
        apply(frames, functions, out="out.h5")
    save(in_memory, "results.safetensors")
    assert torch.equal(load("results.safetensors")["fft"], FrameDataset("results.safetensors", "fft")[:])


def test_out_may_start_with_a_tilde(frames, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    assert torch.equal(apply(frames, {"a": per_frame(lambda frame: frame)}, out="~/out.h5")["a"][:], TRUTH)
    assert sorted(os.listdir()) == ["a.h5", "out.h5"]


def test_labelled_images_and_their_transforms():
    data = open_dataset(made.numbered("a.h5", 9), transform=lambda picture: np.array(picture)[:2])
    assert torch.equal(apply(data, {"same": per_stack(lambda stack: stack, 4)})["same"], data[:][0])


@pytest.mark.parametrize(("options", "size"), [({}, 64), ({"numpy": True}, 8), ({"thread_safe": True}, 8)])
def test_auto_goes_by_the_bytes_and_copies_no_frames(monkeypatch, options, size):
    monkeypatch.delattr("emnist_io.applying.caller.Caller._assemble")
    np.save("a.npy", np.zeros((131, 100, 500), np.uint8))
    found = apply(FrameDataset("a.npy"), {"size": per_stack(lambda stack: [len(stack)] * len(stack), **options)})
    assert found["size"].tolist() == [size] * 128 + [3] * 3


def test_a_thread_safe_function_runs_under_the_callers_autocast(monkeypatch):
    monkeypatch.setattr("emnist_io.base.resources.cores", lambda: 2)
    function = per_stack(torch.nn.Linear(4, 2), 4, thread_safe=True)
    with torch.autocast("cpu"):
        assert apply(FrameDataset(np.ones((40, 4, 4), np.float32)), {"a": function})["a"].dtype == torch.bfloat16


def test_a_thread_safe_function_runs_side_by_side_and_its_results_come_in_order(monkeypatch):
    monkeypatch.setattr("emnist_io.base.resources.cores", lambda: 3)
    np.save("a.npy", np.arange(600.0).reshape(30, 4, 5))
    meeting, frames = threading.Barrier(3, timeout=60), FrameDataset("a.npy")

    def together(stack, where):
        meeting.wait()
        return {
            "first": stack.mul_(2)[:, 0, 0],
            "start": [where[0].start] * len(stack),
            "grad": [torch.is_grad_enabled()] * 2,
        }

    tiles = per_tile(torch.sum, (2, 5), thread_safe=True)
    found = apply(frames, {"a": per_stack(together, 2, thread_safe=True), "tiles": tiles})
    assert found["a"]["first"].tolist() == list(range(0, 1200, 40)) and not found["a"]["grad"].any()
    assert found["a"]["start"].tolist() == [n // 2 * 2 for n in range(30)]
    assert torch.equal(found["tiles"][..., 0], frames[:].view(30, 2, 10).sum(2))
    with pytest.raises(RuntimeError, match="'b' failed on frame 7: ZeroDivisionError"):
        apply(frames, {"b": per_frame(lambda frame: 1 / (int(frame[0, 0]) - 140), thread_safe=True)})
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("emnist-io")]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64])
def test_a_sum_does_not_depend_on_the_stack_size(dtype):
    rng = np.random.default_rng(0)
    np.save("a.npy", rng.normal(size=(40, 3, 1000)) * 10.0 ** rng.integers(-9, 4, (40, 1, 1)))
    frames = FrameDataset("a.npy")
    sums = {str(size): per_stack(lambda stack: stack.to(dtype).mT, size, reduce="sum") for size in (1, 7, 40, "auto")}
    expected = sum(frame.to(dtype).to(torch.promote_types(dtype, torch.float64)).T for frame in frames[:])
    assert all(torch.equal(found, expected) for found in apply(frames, sums).values())


def test_frames_that_a_function_keeps_stay_as_they_were(frames):
    tensors, arrays = [], []
    keepers = {
        "tensors": per_frame(lambda frame: tensors.append(frame) or 0),
        "arrays": per_frame(lambda frame: arrays.append(frame) or 0, numpy=True),
        "last": per_frame(lambda frame: frame.zero_()),
    }
    apply(frames, keepers)
    assert torch.equal(torch.stack(tensors), TRUTH) and np.array_equal(arrays, FRAMES)


def test_arrays_that_the_last_function_keeps_stay_valid_while_an_earlier_one_holds_a_stack(monkeypatch):
    monkeypatch.setattr("emnist_io.applying.frame_blocks._BLOCK_BYTES", 1 << 16)
    data, held, kept = open_dataset(made.h5("a.h5", x=np.tile(FRAMES, (40, 1, 1))), labels="none"), {}, []
    keepers = {
        "holds": per_stack(lambda stack: held.update(last=stack) or stack[:, 0, 0, 0], 8),
        "keeps": per_stack(lambda stack: kept.append(stack) or stack[:, 0, 0, 0], 8, numpy=True),
    }
    apply(data, keepers)
    assert np.array_equal(np.concatenate(kept), data[:][0])


def test_a_function_may_change_the_shape_of_its_input(frames):
    def reshaping(stack, where):
        return torch.arange(where[0].start, where[0].start + len(stack.transpose_(0, 1)[0]))

    assert apply(frames, {"a": per_stack(reshaping, 4)})["a"].tolist() == list(range(53))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.complex128])
def test_rows_of_any_dtype_are_summed(frames, dtype):
    found = apply(frames, {"a": per_stack(lambda stack: (stack % 2).to(dtype), 4, reduce="sum")})["a"]
    assert np.array_equal(found, (FRAMES % 2).sum(0))
