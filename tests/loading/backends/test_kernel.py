"""The GPU kernel: run through OpenCL, and compiled by NVRTC. tests/gpu launches it through CUDA."""

import functools

import h5py
import hdf5plugin
import imagecodecs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import made
from emnist_io import DataError, FrameDataset, Loader
from emnist_io.codecs import CodecError, chunk_blocks, gpu


@functools.cache
def runner(lanes):
    try:
        return gpu.OpenCL(lanes)
    except gpu.KernelUnavailable:
        made.require(False, "An OpenCL driver (pocl-opencl-icd)")


def reader(**options):
    """A function that reads a whole file through a loader with these options."""
    return lambda path, **more: b"".join(
        batch.cpu().numpy().tobytes() for batch in Loader(FrameDataset(path), 3, **options, **more)
    )


@pytest.fixture(params=[1, gpu.WARP])
def decoded(request, monkeypatch):
    chosen = runner(request.param)
    monkeypatch.setattr(gpu, "opencl", lambda: chosen)
    return reader(decode="opencl")


def schema(dtype, count):
    """Zeros, counts, a short pattern, and noise, which for floats includes NaNs."""
    random, size = np.random.default_rng(count), np.dtype(dtype).itemsize
    noise = random.integers(0, 256, count * size, dtype=np.uint8).view(dtype)
    rows = [np.zeros(count), random.poisson(2, count), np.arange(count) % 3]
    return np.stack([*(row.astype(dtype) for row in rows), noise])


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "f2", "u4", "i4", "f4", "u8", "i8", "f8"])
def test_bitshuffle_lz4_matches_hdf5plugin_for_every_count_mod_8(decoded, dtype):
    for count in [*range(1, 9), *range(9000, 9008)]:
        array = schema(dtype, count)
        assert (
            decoded(made.h5(f"{count}.h5", {**hdf5plugin.Bitshuffle(), "chunks": (1, count)}, a=array))
            == array.tobytes()
        )


@pytest.mark.parametrize(
    "plugin",
    [
        *(hdf5plugin.Bitshuffle(nelems=n) for n in (8, 200, 4096, 16384)),
        *(hdf5plugin.LZ4(nbytes=n) for n in (0, 100, 8192)),
    ],
)
@pytest.mark.parametrize("rows", [1, 3])
def test_block_sizes_and_edge_chunks(decoded, plugin, rows):
    array = schema("i4", 20_003)
    path = made.h5("a.h5", {**plugin, "chunks": (rows, 20_003), "fletcher32": True}, a=array)
    assert decoded(path) == array.tobytes()
    assert decoded(path, sampler=[3, 0, 0, 2]) == array[[3, 0, 0, 2]].tobytes()


def test_unwritten_and_unfiltered_chunks(decoded):
    with h5py.File("a.h5", "w") as file:
        array = file.create_dataset("a", (3, 30_000), "i4", chunks=(1, 30_000), fillvalue=9, **hdf5plugin.Bitshuffle())
        array[0] = np.arange(30_000)
        array.id.write_direct_chunk((2, 0), np.arange(30_000, dtype="i4")[::-1].tobytes(), filter_mask=1)
    with h5py.File("a.h5") as file:
        assert decoded("a.h5") == file["a"][()].tobytes()


def test_damage_gives_the_hosts_result_or_an_error(decoded):
    path = made.h5("a.h5", {**hdf5plugin.Bitshuffle(), "chunks": (1, 3000)}, a=schema("i4", 3000)[1:2])
    with h5py.File(path) as file:
        chunk = file["a"].id.get_chunk_info(0)
    refused = 0
    for at in [*range(20), *range(20, chunk.size, 11)]:
        made.flip(path, chunk.byte_offset + at)
        try:
            found = decoded(path)
        except DataError as error:
            refused += "chunk 0" in str(error)
        else:
            assert found == FrameDataset(path)[:].numpy().tobytes()
        made.flip(path, chunk.byte_offset + at)
    assert refused >= 16


@pytest.mark.parametrize("lanes", [1, gpu.WARP])
@pytest.mark.parametrize("size", [64, 40_000])  # on chip, and not
@given(block=st.binary(min_size=1, max_size=40))
def test_any_block_stays_inside_its_output(lanes, size, block):
    out = np.full(size + 512, 0xA5, np.uint8)
    table = np.array([[0, len(block), 256, size, chunk_blocks.LZ4]])
    corrupt = runner(lanes).run(
        gpu.Launch(table, np.zeros(1, int), len(block), len(out), 1), np.frombuffer(block, np.uint8).copy(), out
    )
    assert (out[:256] == 0xA5).all() and (out[-256:] == 0xA5).all()
    assert corrupt[0] or out[256:-256].tobytes() == imagecodecs.lz4_decode(block, out=size)


@given(
    st.integers(1, 80),
    st.sampled_from([0, 1, 4]),
    st.integers(0, 70),
    st.lists(st.binary(max_size=9), max_size=4),
    st.binary(max_size=5),
)
def test_the_walk_yields_only_ranges_inside_the_chunk(size, element, block, pieces, tail):
    chunk = size.to_bytes(8) + block.to_bytes(4) + b"".join(len(piece).to_bytes(4) + piece for piece in pieces) + tail
    try:
        table = chunk_blocks.walk(np.frombuffer(chunk, np.uint8).copy(), size, element)
    except CodecError:
        return
    assert (table[:, 0] + table[:, 1] <= len(chunk)).all() and table[:, 3].sum() == size
    assert np.array_equal(table[:, 2], np.cumsum(table[:, 3]) - table[:, 3])


@pytest.mark.parametrize(
    ("capability", "element", "window"), [((7, 5), 1, 8192), ((9, 0), 4, 8192), ((9, 0), 2, 32768), ((9, 0), 8, 0)]
)
def test_nvrtc_builds_the_same_source(capability, element, window):
    made.require_module("cuda.bindings")
    cubin = gpu.compile_cuda(capability, element, window)
    assert cubin.startswith(b"\x7fELF") and b"decode_blocks" in cubin


def test_decoding_that_cannot_run_fails_clearly():
    frames = FrameDataset(made.h5("a.h5", {"compression": "gzip"}, a=np.zeros((2, 4))))
    with pytest.raises(ValueError, match='needs device="cuda"'):
        Loader(frames, decode="device")
    with pytest.raises(ValueError, match="LZ4.*gzip"):
        Loader(frames, decode="opencl")
    if not torch.cuda.is_available():
        with pytest.raises(RuntimeError, match="no CUDA GPU"):
            Loader(frames, device="cuda", decode="device")
