"""However HDF5 lays an array out, we give h5py's values or an error that names the cause."""

import ctypes
import errno
import os
import subprocess
import sys
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import made
from emnist_io import DataError, FrameDataset, convert, open_dataset

VALUES = np.arange(8 * 6 * 4, dtype="i4").reshape(8, 6, 4) * 1001
FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "lzf"},
    *map(dict, (hdf5plugin.LZ4(), hdf5plugin.Bitshuffle(), hdf5plugin.Zstd())),
]


@st.composite
def layouts(draw):
    shape = draw(st.lists(st.integers(1, 7), min_size=1, max_size=3))
    maxshape = [draw(st.sampled_from([side, side + 5, None])) for side in shape]
    chunks = [draw(st.integers(1, most or 9)) for most in maxshape]
    written = [[slice(*sorted(draw(st.integers(0, side)) for _ in range(2))) for side in shape] for _ in range(2)]
    options = {"shuffle": draw(st.booleans()), "fletcher32": draw(st.booleans()), **draw(st.sampled_from(FILTERS))}
    options |= {
        "shape": shape,
        "maxshape": tuple(maxshape),
        "chunks": tuple(chunks),
        "fillvalue": draw(st.sampled_from([0, 7])),
    }
    return options, draw(st.sampled_from([written, [[...]]]))


@settings(max_examples=250)
@given(
    layouts(),
    st.sampled_from(["earliest", "v108", "v110", "latest"]),
    st.sampled_from(["u1", "<i2", ">f4"]),
    st.sampled_from([0, 512]),
    st.booleans(),
)
def test_any_chunked_array_gives_h5pys_values(layout, libver, dtype, user_block, shrunk):
    options, written = layout
    with h5py.File("a.h5", "w", libver=(libver, "latest"), userblock_size=user_block) as file:
        array = file.create_dataset("a", dtype=dtype, **options)
        values = np.arange(1, array.size + 1).reshape(array.shape).astype(dtype)
        for place in map(tuple, written):
            array[place] = values[place]
        array.resize([max(1, side - shrunk) for side in array.shape])
    with h5py.File("a.h5") as file:
        truth = file["a"][()]
    frames, backwards = FrameDataset("a.h5", "a", cache="none"), list(range(len(truth)))[::-1]
    assert np.array_equal(frames[:], truth) and np.array_equal(frames[backwards], truth[backwards])


@pytest.mark.parametrize("filter", ["set_shuffle", "set_deflate", "set_fletcher32"])
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_edge_chunks_that_skip_the_filters(filter, libver):
    bundled = list((Path(h5py.__file__).parents[1] / "h5py.libs").glob("libhdf5-*"))
    made.require(bundled, "The HDF5 library of h5py's wheel")
    with h5py.File("a.h5", "w", libver=libver) as file:
        plan = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        plan.set_chunk((3, 6, 3))
        getattr(plan, filter)()
        assert ctypes.CDLL(str(bundled[0])).H5Pset_chunk_opts(ctypes.c_int64(plan.id), 2) == 0  # h5py has no such call.
        array = h5py.h5d.create(file.id, b"a", h5py.h5t.NATIVE_INT32, h5py.h5s.create_simple(VALUES.shape), dcpl=plan)
        h5py.Dataset(array)[...] = VALUES
    assert np.array_equal(FrameDataset("a.h5")[:], VALUES)


def test_a_bitshuffle_header_may_leave_the_block_size_to_the_default():
    frames = np.random.default_rng(0).integers(0, 99, (2, 74, 65), np.uint16)
    with h5py.File(made.h5("a.h5", {"chunks": (1, 74, 65), **hdf5plugin.Bitshuffle()}, a=frames), "r+") as file:
        chunk = file["a"].id.read_direct_chunk((1, 0, 0))[1]
        file["a"].id.write_direct_chunk((1, 0, 0), chunk[:8] + bytes(4) + chunk[12:])
    assert np.array_equal(FrameDataset("a.h5")[:], frames)


def test_a_short_external_raw_file_is_named():
    made.h5("a.h5", {"external": [("one.raw", 8, 100), ("two.raw", 0, h5py.h5f.UNLIMITED)]}, a=VALUES)
    frames = FrameDataset("a.h5", cache="none")
    assert np.array_equal(frames[:], VALUES)
    os.truncate("two.raw", VALUES.nbytes - 101)
    for read in (lambda: frames[7], lambda: FrameDataset("a.h5")):
        with pytest.raises(DataError, match="two.raw.*truncated"):
            read()


@pytest.mark.parametrize("taken", [..., slice(0, 8)])
def test_a_short_source_of_a_virtual_dataset_is_named(taken):
    layout, source = h5py.VirtualLayout(VALUES.shape, "i4"), h5py.VirtualSource("source.h5", "a", shape=VALUES.shape)
    layout[:] = source if taken is ... else source[taken]
    with h5py.File("a.h5", "w", libver="latest") as file:
        file.create_virtual_dataset("a", layout, fillvalue=-1)
    made.h5("source.h5", a=VALUES)
    assert np.array_equal(FrameDataset("a.h5")[:], VALUES)
    made.h5("source.h5", a=VALUES[:7])
    with pytest.raises(DataError, match="source.h5.*short"):
        FrameDataset("a.h5")


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_file_that_another_process_is_writing_is_refused(libver):
    script = f"""if True:
        import h5py, os
        file = h5py.File("a.h5", "w", libver="{libver}")
        file.create_dataset("a", (4, 3, 3), "u1")[:2] = 7
        file.flush()
        input("written\\n")
        os._exit(0)"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(DataError, match="open for writing"):
            open_dataset("a.h5")
        with h5py.File("master.h5", "w") as master:
            master["images"] = h5py.ExternalLink("a.h5", "a")
        with pytest.raises(DataError, match="a.h5"):
            open_dataset("master.h5")
        writer.communicate(b"\n")
    if libver == "latest":  # Only this format notes that it was never closed.
        with pytest.raises(DataError, match="writer has the file open, or had it open.*h5clear"):
            open_dataset("a.h5")


@pytest.mark.parametrize("options", [{}, {"chunks": (2,), "compression": "gzip"}])
def test_damaged_class_names_hang_nothing_and_fail_only_when_asked_for(options):
    images, labels = made.glyphs(12, 8, 3)
    with h5py.File(made.h5("a.h5", images=images, labels=labels), "r+") as file:
        file.create_dataset("classes", data=["cat", "dog", "emu"], **options)
    assert open_dataset("a.h5").classes == ["cat", "dog", "emu"]
    data = bytearray(Path("a.h5").read_bytes())
    start = data.index(b"GCOL") + 16 + 24  # An object of no size, on which HDF5 never gets any further.
    data[start : start + 16] = bytes(16)
    Path("a.h5").write_bytes(data)
    made.assert_reads("a.h5", images, labels)
    with pytest.raises(DataError, match="class names are corrupt"):
        _ = open_dataset("a.h5").classes
    with pytest.raises(DataError, match="classes="):
        convert("a.h5", "b.h5")
    assert open_dataset(convert(open_dataset("a.h5", classes=list("abc")), "b.h5")).classes == list("abc")


def test_a_failure_of_the_system_is_not_blamed_on_the_file(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EMFILE, "Unable to open file")

    path = made.h5("a.h5", a=VALUES)
    monkeypatch.setattr(h5py.File, "__init__", refuse)
    with pytest.raises(OSError, match="Too many open files"):
        FrameDataset(path)


def test_a_short_source_of_an_unlimited_mapping_is_named():
    endless, layout = h5py.h5s.UNLIMITED, h5py.VirtualLayout((8, 2, 6, 4), "i4", (None, 2, 6, 4))
    for module in range(2):
        made.h5(f"{module}.h5", {"maxshape": (None, 6, 4)}, a=VALUES + module)
        source = h5py.VirtualSource(f"{module}.h5", "a", VALUES.shape, maxshape=(None, 6, 4))
        layout[:endless, module] = source[:endless]
    with h5py.File("a.h5", "w", libver="latest") as file:
        file.create_virtual_dataset("a", layout)
    assert np.array_equal(FrameDataset("a.h5")[:], np.stack([VALUES, VALUES + 1], 1))
    made.h5("1.h5", {"maxshape": (None, 6, 4)}, a=VALUES[:5])
    with pytest.raises(DataError, match="1.h5.*short"):
        FrameDataset("a.h5")


def test_a_virtual_dataset_does_not_get_past_our_checksums():
    layout = h5py.VirtualLayout((5, 6, 6), "u1")
    layout[:] = h5py.VirtualSource(str(convert(made.numbered("in.h5", 5), "ours.h5")), "images", (5, 6, 6))
    with h5py.File("a.h5", "w") as file:
        file.create_virtual_dataset("a", layout)
    assert np.array_equal(FrameDataset("a.h5")[:], made.glyphs(5, 6)[0])
    with h5py.File("ours.h5", "r+") as file:
        file["images"][0] = 9
    with pytest.raises(DataError, match="ours.h5.*checksums"):
        FrameDataset("a.h5")
