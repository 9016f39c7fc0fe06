import collections
import enum
import io
import json
import os
import random
import socket
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import made
from emnist_io import DataError, FrameDataset, Symmetric, Triangular, describe, load, register_kind, save
from emnist_io.formats.saved import header
from emnist_io.persist import kinds, tensor_blocks


def saved(obj):
    stream = io.BytesIO()
    save(obj, stream)
    return stream.getvalue()


def again(obj, **options):
    return load(io.BytesIO(saved(obj)), **options)


def bits(tensor):
    return tensor.reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8).tolist()


@pytest.fixture
def small_blocks(monkeypatch):
    for module in (header, tensor_blocks):
        monkeypatch.setattr(module, "BLOCK_BYTES", 48)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", [*header._DTYPES.values(), *header._PAIRS], ids=str)
def test_every_dtype_keeps_its_bits(dtype, small_blocks):
    noise = torch.randint(2 if dtype == torch.bool else 256, (6, 8 * dtype.itemsize), dtype=torch.uint8)
    tensor = noise.view(dtype)
    save({"whole": tensor, "empty": tensor[:0], "part": tensor[1:4, 2:6]}, "a.safetensors")
    found = load("a.safetensors")
    assert found["whole"].dtype == dtype and bits(found["whole"]) == bits(tensor) and found["empty"].shape == (0, 8)
    assert bits(found["part"]) == bits(noise[1:4, 2 * dtype.itemsize : 6 * dtype.itemsize])
    assert bits(safetensors.torch.load_file("a.safetensors")["whole"]) == bits(tensor)
    assert bits(FrameDataset("a.safetensors", "whole")[[5, 0]]) == bits(noise[[5, 0]])


BASE = torch.arange(7 * 9 * 5.0).view(7, 9, 5)


@pytest.mark.parametrize(
    "tensor",
    [
        BASE[0].T,
        BASE.permute(1, 2, 0),
        BASE[::2, 3:, ::3],
        BASE[0, 0, 0],
        BASE[:, 0, 0],
        BASE[:1, :1, 0],
        BASE[0, 0].expand(4, 5),
        (BASE * 1j).conj(),
        (BASE * 1j).conj().imag,
        BASE.to(torch.complex128).transpose(0, 2),
        torch.nn.Parameter(BASE),
    ],
)
def test_views_keep_their_values(tensor, small_blocks):
    save(tensor, "a.safetensors")
    assert torch.equal(load("a.safetensors"), tensor) and torch.equal(again(tensor), tensor)


def test_column_major_is_kept_and_other_readers_get_the_right_values():
    save({"torch": BASE[0].T, "numpy": np.asfortranarray(BASE.numpy())}, "a.safetensors")
    found = load("a.safetensors")
    assert found["torch"].stride() == (1, 5) and found["numpy"].flags.f_contiguous
    assert describe("a.safetensors")["torch"].layout == "column-major"
    assert torch.equal(safetensors.torch.load_file("a.safetensors")["torch"], BASE[0].T)


def test_structures_come_back_as_they_were():
    plain = {1: (None, True, 2**70, -0.0, float("inf"), 1j, "é\ud800"), "1": [[], {}], (2, "x"): ["tensor", "a", []]}
    assert repr(again(plain)) == repr(plain)
    arrays = {"a.b": np.arange(5)[::-1], "a": {"b": np.arange(3, dtype=">i2")}, "__metadata__": np.float32(1.5)}
    found = again(arrays)
    assert found["a.b"].tolist() == [4, 3, 2, 1, 0] and found["a"]["b"].tolist() == [0, 1, 2]
    assert repr(found["__metadata__"]) == "np.float32(1.5)"


def test_model_and_optimizer_states_resume_training():
    def make():
        model = torch.nn.Sequential(torch.nn.Linear(5, 3), torch.nn.BatchNorm1d(3))
        return model, torch.optim.AdamW(model.parameters())

    def step(model, optimizer):
        optimizer.zero_grad(), model(BASE[0]).pow(3).sum().backward(), optimizer.step()

    first, second = make(), make()
    step(*first)
    states = again([each.state_dict() for each in first])
    assert isinstance(states[0], collections.OrderedDict) and states[0]._metadata == first[0].state_dict()._metadata
    for each, state in zip(second, states, strict=True):
        each.load_state_dict(state)
    step(*first), step(*second)
    assert torch.equal(first[0][0].weight, second[0][0].weight)


def test_we_open_the_librarys_files():
    safetensors.torch.save_file({"a": BASE, "b": BASE.bfloat16()}, "a.safetensors", {"format": "pt"})
    assert torch.equal(load("a.safetensors")["b"], BASE.bfloat16()) and describe("a.safetensors")["a"].shape == (
        7,
        9,
        5,
    )
    assert torch.equal(FrameDataset("a.safetensors", "a")[3], BASE[3])


@pytest.mark.parametrize("through", ["pipe", "socket"])
def test_objects_follow_each_other_in_a_stream_that_cannot_seek(through):
    ends = os.pipe() if through == "pipe" else [end.detach() for end in socket.socketpair()]
    objects = [torch.arange(3e6), {"n": 1}, BASE]

    def send():
        with open(ends[1], "wb", buffering=0) as stream:
            for obj in objects:
                save(obj, stream)

    threading.Thread(target=send, daemon=True).start()
    with open(ends[0], "rb", buffering=0) as stream:
        assert torch.equal(load(stream), objects[0]) and load(stream) == {"n": 1} and torch.equal(load(stream), BASE)
        with pytest.raises(EOFError):
            load(stream)


def test_out_is_filled_in_place_or_left_untouched(small_blocks):
    obj, big = {"a": BASE, "b": np.arange(4), "step": 7}, torch.zeros(5, 9, 14)
    out = {"a": big.permute(2, 1, 0)[::2], "b": np.zeros(4, int), "step": 0}
    for wrong in (np.zeros(5, int), np.zeros(4), None):
        with pytest.raises(ValueError, match="out="):
            again(obj, out=out | {"b": wrong})
    assert not big.any()
    found = again(obj, out=out)
    assert (
        found["a"] is out["a"]
        and torch.equal(out["a"], BASE)
        and out["b"].tolist() == [0, 1, 2, 3]
        and found["step"] == 7
    )


def test_split_saving_and_skeletons():
    obj = {"m": BASE[0].T, "name": "run"}
    save(obj, "data.bin", descriptor="about.bin")
    assert Path("about.bin").read_bytes() + Path("data.bin").read_bytes() == saved(obj)
    assert describe("about.bin")["m"].shape == (5, 9)
    skeleton = load(None, descriptor="about.bin")
    assert skeleton["name"] == "run" and skeleton["m"].stride() == (1, 5) and not skeleton["m"].any()
    load("data.bin", descriptor="about.bin", out=skeleton)
    assert torch.equal(skeleton["m"], obj["m"])
    with pytest.raises(DataError, match="descriptor="):
        load("about.bin")
    save({"m": BASE[1].T, "name": "run"}, "other.bin", descriptor=io.BytesIO())
    with pytest.raises(DataError, match="checksum"):
        load("other.bin", descriptor="about.bin")


def test_packed_matrices_take_half_the_bytes():
    matrix = torch.randn(200, 200, dtype=torch.float64)
    for dense, packed in [
        (matrix.tril(), Triangular.from_dense(matrix.tril())),
        (matrix.triu(), Triangular.from_dense(matrix.triu(), upper=True)),
        (matrix + matrix.T, Symmetric.from_dense(matrix + matrix.T)),
    ]:
        assert torch.equal(again(packed).dense(), dense) and len(saved(packed)) < 0.51 * matrix.nbytes
    for cls in (Triangular, Symmetric):
        with pytest.raises(ValueError, match="would be lost"):
            cls.from_dense(matrix)


def test_users_kinds_and_unknown_ones(monkeypatch):
    @dataclass
    class Point:
        x: int

    monkeypatch.setattr(kinds, "BY_NAME", {})
    with pytest.raises(TypeError, match="a.0: a .*Point.*register_kind"):
        saved({"a": [Point(1)]})
    register_kind("test.Point", Point, lambda point: point.x, Point)
    data = saved([Point(3)])
    assert load(io.BytesIO(data)) == [Point(3)]
    kinds.BY_NAME.clear()
    with pytest.raises(DataError, match="unknown kind 'test.Point'"):
        load(io.BytesIO(data))
    assert describe(io.BytesIO(data)) == [{"kind": "test.Point", "parts": 3}]


def test_a_kind_can_be_a_dicts_key(monkeypatch):
    Part = enum.Enum("Part", ["TRAIN", "TEST"])
    monkeypatch.setattr(kinds, "BY_NAME", {})
    register_kind("test.Part", Part, lambda part: part.name, lambda name: Part[name])
    scores = {Part.TRAIN: 1, (Part.TEST, 5): 2}
    assert again(scores) == scores
    assert describe(io.BytesIO(saved(scores))) == {"test.Part('TRAIN')": 1, ("test.Part('TEST')", 5): 2}


def test_every_flipped_byte_and_every_cut_is_reported():
    data, draw = saved({"a": BASE[0], "n": 1}), random.Random(0)
    for at in range(len(data)):
        flipped = [data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :] for mask in (0xFF, 1 << draw.randrange(8))]
        for corrupt in (*flipped, data[:at]):
            with pytest.raises(DataError):
                load(io.BytesIO(corrupt))


def test_a_flip_reaches_a_frame_dataset_too():
    save(BASE, "a.safetensors")
    made.flip("a.safetensors", os.path.getsize("a.safetensors") - 3)
    for read in (lambda: FrameDataset("a.safetensors")[0], lambda: load("a.safetensors")):
        with pytest.raises(DataError, match="a.safetensors.*checksum"):
            read()


def with_header(fields):
    text = json.dumps(fields).encode()
    return io.BytesIO(len(text).to_bytes(8, "little") + text)


def test_limits_and_newer_versions(monkeypatch):
    with pytest.raises(DataError, match="limit"):
        load(io.BytesIO(b"\xff" * 20))
    with pytest.raises(DataError, match="header declares 1,099,511,627,776"):
        load(with_header({"a": {"dtype": "U8", "shape": [2**40], "data_offsets": [0, 2**40]}}))
    deep = None
    for _ in range(100):
        deep = ["list", [deep]]
    with pytest.raises(DataError, match="nesting"):
        load(io.BytesIO(header.encode([], [deep])))
    with pytest.raises(ValueError, match="nested"):
        saved(deep)
    with monkeypatch.context() as patch:
        patch.setattr(header, "VERSION", 2)
        newer = saved(BASE)
    with pytest.raises(DataError, match="version is 2.*Upgrade"):
        load(io.BytesIO(newer))


def test_a_failed_save_keeps_the_old_file(monkeypatch):
    save(BASE, "a.safetensors")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="nothing was written"):
        save(BASE * 2, "a.safetensors")
    assert os.listdir() == ["a.safetensors"] and torch.equal(load("a.safetensors"), BASE)


WORDS = st.sampled_from(
    ["dtype", "shape", "data_offsets", "F32", "F4", "list", "dict", "tensor", "float", "kind", "__metadata__"]
)
JSON = st.recursive(
    st.none() | st.integers(-1, 2**65) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner),
)


@given(JSON)
def test_any_header_loads_or_raises_data_error(value):
    entry = {"dtype": "F32", "shape": value, "data_offsets": [0, 0]}
    for stream in (with_header(value), with_header({"a": entry}), io.BytesIO(header.encode([], [value]))):
        try:
            found = load(stream)
        except DataError as error:
            assert "the stream" in str(error)
        else:
            assert saved(found)


def test_a_tilde_names_the_same_file_in_every_check(monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    with pytest.raises(ValueError, match="same file"):
        save(torch.ones(3), "~/a", descriptor="a")
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        save(torch.ones(3), "~/pipe")
        assert load(pipe).tolist() == [1, 1, 1]


@pytest.mark.parametrize("strided", [False, True])
def test_a_tensor_that_changes_while_it_is_saved_leaves_the_old_file(monkeypatch, strided):
    tensor, encode = torch.zeros(40, 30).T if strided else torch.zeros(9), header.encode
    save({"w": tensor}, "a.safetensors")
    monkeypatch.setattr(header, "encode", lambda *arguments: (tensor.add_(1), encode(*arguments))[1])
    with pytest.raises(RuntimeError, match="'w' changed while it was being saved"):
        save({"w": tensor}, "a.safetensors")
    assert not load("a.safetensors")["w"].any() and os.listdir() == ["a.safetensors"]
