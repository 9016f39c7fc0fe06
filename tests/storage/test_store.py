"""One contract for both stores."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import made
from emnist_io import DataError
from emnist_io.storage import mapped
from emnist_io.storage.lookup import file_at, identity
from emnist_io.storage.mapped import MappedStore
from emnist_io.storage.positional import PositionalStore

CONTENTS = [np.random.default_rng(size).bytes(size) for size in (100, 5000, 100)]
both = pytest.mark.parametrize("kind", [PositionalStore, MappedStore])


def opened(kind):
    for number, data in enumerate(CONTENTS):
        Path(f"{number}.bin").write_bytes(data)
    return kind([file_at(f"{number}.bin") for number in range(3)])


@both
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 10, 20, 90]), st.sampled_from([0, 3, 10]))))
def test_ranges_come_end_to_end_in_the_order_asked(kind, ranges):
    which, offsets, sizes = np.array(ranges, np.int64).reshape(-1, 3).T.copy()
    out = np.empty(sizes.sum(), np.uint8)
    opened(kind).gather(which.astype(np.int32), offsets, sizes, out)
    assert out.tobytes() == b"".join(CONTENTS[file][offset : offset + size] for file, offset, size in ranges)


@both
@pytest.mark.parametrize("size", [4, 6])
def test_ranges_that_go_end_to_end_must_fill_out_exactly(kind, size):
    with pytest.raises(ValueError, match=f"have 5 bytes, but out has {size}"):
        opened(kind).gather(np.array([2, 0], np.int32), *np.array([[5, 7], [2, 3]]), np.zeros(size, np.uint8))


@both
def test_ranges_go_where_they_are_sent_and_never_outside(kind):
    out, store, ranges = np.zeros(9, np.uint8), opened(kind), (np.array([2, 0], np.int32), *np.array([[5, 7], [2, 3]]))
    store.gather(*ranges, out, np.array([7, 1]))
    assert out.tobytes() == b"\0" + CONTENTS[0][7:10] + bytes(3) + CONTENTS[2][5:7]
    for starts in ([8, 1], [7, -1]):
        with pytest.raises(ValueError, match="do not fit"):
            store.gather(*ranges, out, np.array(starts))


@both
@pytest.mark.parametrize(("offset", "size"), [(99, 2), (-1, 1), (0, 1 << 62)])
def test_a_range_outside_its_file_is_named(kind, offset, size):
    with pytest.raises(DataError, match="2.bin, byte.*has 100 bytes"):
        opened(kind).read(2, offset, size)


@both
@pytest.mark.parametrize(
    ("change", "words"), [(lambda path: os.truncate(path, 5), "truncated"), (os.remove, "removed")]
)
def test_a_file_that_changes_between_reads_is_named(kind, change, words):
    store = opened(kind)
    store.read(1, 4500, 10)
    change("1.bin")
    with pytest.raises(DataError, match=f"1.bin.*{words}"):
        store.read(1, 4500, 10)


def test_a_file_that_cannot_be_mapped_is_read(monkeypatch):
    monkeypatch.setattr(mapped.libc, "mmap", lambda *arguments: -1)
    assert opened(MappedStore).read(1, 7, 50).tobytes() == CONTENTS[1][7:57]


def test_nothing_is_compiled_at_import_and_a_guard_that_fails_only_slows_reading():
    np.save("a.npy", np.arange(6))
    script = """
from llvmlite import binding
parse, parsed = binding.parse_assembly, []
binding.parse_assembly = lambda text, *more: parsed.append(text) or parse(text, *more)
from emnist_io import FrameDataset, Loader
from emnist_io.storage import safe_mmap
print(sum("define" in text for text in parsed))
safe_mmap._HANDLER = "no such code"
data = FrameDataset("a.npy")
data[0]  # A first small read needs no mapping.
print(data[[5, 1]].tolist())
"""
    done = made.python("-c", script)
    assert done.stdout == "0\n[5, 1]\n" and "cannot be mapped safely" in done.stderr


@pytest.mark.parametrize("target", ["nowhere", ".."])
def test_a_link_that_leads_to_no_new_file_leaves_a_folders_identity_alone(target):
    os.makedirs("data/cat")
    Path("data/cat/0.png").write_bytes(b"0")
    before = identity(["data"])
    os.symlink(target, "data/cat/.link")
    assert identity(["data"]) == before
    Path("data/cat/0.png").write_bytes(b"00")
    assert identity(["data"]) != before
