import glob
import io
import os
import random
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import made
from emnist_io import DataError, convert, open_dataset
from emnist_io.formats.tar import headers, index, writer
from emnist_io.storage import gzip_ranges
from emnist_io.storage.lookup import file_at

IMAGES, LABELS = made.glyphs(12, side=8)


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
@pytest.mark.parametrize("name", ["{}", "./v1.2/scan.{}.left", "d" * 90 + "/" + "n" * 80 + "{}", "ü{}"])
@pytest.mark.parametrize("suffix", [".tar", ".tgz"])
def test_members_are_paired_by_name_wherever_they_lie(format, name, suffix):
    members = list(made.pairs(IMAGES, LABELS, name))
    labels = members[1::2]
    random.Random(0).shuffle(labels)
    clutter = [("._0.png", b"junk"), ("README.txt", b""), ("0.json", b"{}")]
    made.assert_reads(made.tar("a" + suffix, labels[:5] + members[::2] + clutter + labels[5:], format), IMAGES, LABELS)


def test_webdatasets_own_rule_for_keys_is_understood():
    members = [
        (name.replace(".png", ".input.png").replace(".cls", ".target.cls"), data)
        for name, data in made.pairs(IMAGES, LABELS)
    ]
    made.assert_reads(made.tar("a.tar", members), IMAGES, LABELS)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda members: members[:5] + members[6:], "2.*no label"),
        (lambda members: members[:4] + members[5:], "2.*no image"),
        (lambda members: members + members[:2], "name of an earlier"),
        (lambda members: [*members[:1], ("0.cls", b"seven"), *members[2:]], "0.cls.*seven"),
        (lambda members: [("0.png", made.png(IMAGES[0, :4])), *members[1:]], "1.png.*must be alike"),
        (lambda members: [*members[:2], ("1.png", members[2][1][:-20]), *members[3:]], "1.png.*corrupt PNG"),
    ],
)
def test_broken_samples_are_named(change, words):
    with pytest.raises(DataError, match=words):
        made.read_all(made.tar("a.tar", change(list(made.pairs(IMAGES, LABELS)))))


def test_a_foreign_tar_cut_at_any_block_is_noticed():
    whole = Path(made.tar("a.tar", made.pairs(IMAGES, LABELS))).read_bytes()
    for size in [*range(512, 12 * 4 * 512 + 1024, 512), 700, 5000]:
        Path("cut.tar").write_bytes(whole[:size])
        with pytest.raises(DataError, match="truncated"):
            open_dataset("cut.tar")


def test_a_damaged_or_wiped_header_is_noticed():
    path = made.tar("a.tar", made.pairs(IMAGES, LABELS))
    made.flip(path, 2048 + 3)
    with pytest.raises(DataError, match="byte 2,048.*header"):
        open_dataset(path)
    with open(path, "r+b") as file:
        file.seek(2048)
        file.write(bytes(2048))
    with pytest.raises(DataError, match="more data follows"):
        open_dataset(path)


def test_a_huge_header_is_refused_before_it_is_read():
    info = tarfile.TarInfo("name")
    info.type, info.size = tarfile.GNUTYPE_LONGNAME, 1 << 32
    Path("a.tar").write_bytes(info.tobuf(tarfile.GNU_FORMAT) + bytes(1024))
    with pytest.raises(DataError, match="over the limit"):
        open_dataset("a.tar")


def test_the_index_is_cached_elsewhere_and_dropped_when_a_shard_changes(monkeypatch):
    made.assert_reads(made.tar("a.tar", made.pairs(IMAGES, LABELS)), IMAGES, LABELS)
    assert os.listdir() == ["a.tar"]
    with monkeypatch.context() as patch:
        patch.setattr(index, "_scan", None)
        made.assert_reads("a.tar", IMAGES, LABELS)
    before = os.stat("a.tar")
    made.tar("a.tar", made.pairs(IMAGES, LABELS[::-1]))
    os.utime("a.tar", ns=(before.st_atime_ns, before.st_mtime_ns))
    made.assert_reads("a.tar", IMAGES, LABELS[::-1])


def test_opens_with_no_cache_folder(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("EMNIST_IO_CACHE_DIR", "file/cache")
    made.assert_reads(made.tar("a.tar", made.pairs(IMAGES, LABELS)), IMAGES, LABELS)


def test_a_gzipped_shard_is_read_across_spans(monkeypatch):
    monkeypatch.setattr(gzip_ranges, "SPAN_BYTES", 700)
    data = open_dataset(made.tar("a.tgz", made.pairs(IMAGES, LABELS)), cache="none", dtype=torch.uint8)
    assert np.array_equal(data[[11, 0, 5, 6]][0][:, 0], IMAGES[[11, 0, 5, 6]])


@pytest.mark.parametrize("encoding", ["npy", "png"])
def test_webdataset_reads_ours_and_we_read_its(encoding, monkeypatch):
    made.require_module("webdataset")
    import webdataset

    monkeypatch.setattr(writer, "SHARD_SAMPLES", 5)
    convert(made.h5("a.h5", x=IMAGES, y=LABELS), "ours", format="tar", encoding=encoding)
    samples = list(webdataset.WebDataset(sorted(glob.glob("ours/*.tar")), shardshuffle=False).decode("l8"))
    assert np.array_equal([sample[encoding] for sample in samples], IMAGES)
    assert [sample["cls"] for sample in samples] == LABELS.tolist()
    os.mkdir("theirs")
    with webdataset.ShardWriter("theirs/%02d.tar", maxcount=5, verbose=0) as shards:
        for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
            shards.write({"__key__": f"s{number}", encoding: image, "cls": int(label)})
    for path in ("theirs", "theirs/*.tar", "theirs/{00..02}.tar", "ours/shard-{000000..000002}.tar"):
        made.assert_reads(path, IMAGES, LABELS)
    made.assert_reads("ours/shard-000001.tar", IMAGES[5:10], LABELS[5:10])
    os.remove("ours/index.npz")
    made.assert_reads("ours", IMAGES, LABELS)


def test_jpeg_members_are_close():
    images, labels = made.read_all(convert(made.h5("a.h5", x=IMAGES, y=LABELS), "out", format="tar", encoding="jpeg"))
    assert np.abs(images[:, 0].astype(int) - IMAGES).mean() < 3 and np.array_equal(labels, LABELS)


NAMES = st.text("ab./é -", min_size=1, max_size=130).filter(lambda name: not name.endswith("/"))


@given(
    st.lists(st.tuples(NAMES, st.binary(max_size=1100)), max_size=4),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_the_walk_agrees_with_tarfile(members, format):
    whole = Path(made.tar("a.tar", members, format)).read_bytes()
    found = [
        (name.decode(), whole[offset : offset + size]) for name, offset, size, _ in headers.members(file_at("a.tar"))
    ]
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        assert found == [(member.name, archive.extractfile(member).read()) for member in archive]


@given(st.integers(0, 5000), st.integers(1, 255))
def test_any_flip_in_a_pax_archive_opens_or_raises_data_error(at, bits):
    made.flip(made.tar("a.tar", made.pairs(IMAGES[:2], LABELS[:2], "é{}"), tarfile.PAX_FORMAT), at, bits)
    try:
        images, _ = made.read_all("a.tar")
    except DataError as error:
        assert "a.tar" in str(error)
    else:
        assert np.array_equal(images[:, 0], IMAGES[:2])
