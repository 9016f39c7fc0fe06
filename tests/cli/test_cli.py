import json
import os
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import torch
from PIL import Image

import made
from emnist_io import FrameDataset, apply, charts, convert, open_dataset, per_frame, save
from emnist_io.cli import bench, main

IMAGES, LABELS = made.glyphs(1100)


@pytest.fixture
def source():
    return made.kaggle_csv("emnist-balanced-train.csv", IMAGES, LABELS)


def test_convert_shows_progress_and_refuses_to_overwrite(source, capsys):
    assert main(["convert", source, "a.h5", "--compression", "zstd"]) == 0
    assert "1100/1100" in capsys.readouterr().err
    made.assert_reads("a.h5", IMAGES, LABELS)
    assert main(["convert", source, "a.h5"]) == 1 and "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["inspect", "show", "bench"])
@pytest.mark.parametrize("name", ["absent.csv", "bad.csv"])
def test_errors_take_one_line(command, name, capsys):
    Path("bad.csv").write_text("1,2,3,4,5\n1,2,3\n")
    assert main([command, name]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert name in line


def test_inspect_says_what_and_why(source, capsys):
    assert main(["inspect", source, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["format"], facts["samples"], facts["split"], facts["transposed"]) == ("csv", 1100, "balanced", True)
    assert facts["class_counts"]["A"] == (LABELS == 10).sum() and any(
        "label first" in note for note in facts["detected"]
    )
    for options, words in (
        (hdf5plugin.Bitshuffle(), "direct chunk reads (bitshuffle-lz4"),
        (hdf5plugin.Blosc(), "through h5py, because"),
    ):
        assert main(["inspect", made.h5("a.h5", dict(options), frames=IMAGES.astype("i4"))]) == 0
        out = capsys.readouterr().out
        assert words in out and "int32" in out


def test_inspect_gives_the_path_as_it_is(capsys):
    assert main(["inspect", made.h5("Bob's.h5", images=IMAGES[:4], labels=LABELS[:4]), "--json"]) == 0
    assert os.path.basename(json.loads(capsys.readouterr().out)["path"]) == "Bob's.h5"


def test_show_needs_no_label_among_the_fields(source):
    assert main(["show", source, "--count", "2", "--fields", "image"]) == 0


def test_show_draws_a_picture_and_keeps_an_old_one(source):
    assert main(["show", source, "--count", "10"]) == 0
    assert np.asarray(Image.open("samples.png").convert("L")).std() > 30
    assert main(["show", source]) == 1


def faults(capsys, *arguments):
    code = main(["verify", *arguments])
    lines = capsys.readouterr().out.splitlines()[:-1]
    assert code == bool(lines)
    return lines


def test_verify_lists_each_damaged_chunk(source, capsys):
    with h5py.File(convert(source, "a.h5")) as file:
        places = [file["images"].id.get_chunk_info(number).byte_offset for number in (0, 1, 3)]
    assert not faults(capsys, "a.h5")
    for place in places:
        made.flip("a.h5", place + 5)
    assert [line.split(", ")[2][:7] for line in faults(capsys, "a.h5")] == ["chunk 0", "chunk 1", "chunk 3"]


def test_verify_reads_every_array_of_a_file(capsys):
    functions = {"rows": per_frame(torch.sum), "total": per_frame(lambda frame: frame, reduce="sum")}
    apply(FrameDataset(made.h5("a.h5", x=IMAGES, z=IMAGES), "x"), functions, out="out.h5")
    save({"a": torch.ones(3, 4), "b": torch.ones(5), "empty": torch.ones(0), "c": torch.tensor(1.0)}, "saved")
    assert not any(faults(capsys, name) for name in ("a.h5", "out.h5", "saved"))
    with h5py.File("out.h5") as file:
        places = [file[name].id.get_chunk_info(0).byte_offset for name in functions]
    for place in places:
        made.flip("out.h5", place)
    made.flip("saved", os.path.getsize("saved") - 1)
    assert [line.split(", ")[1] for line in faults(capsys, "out.h5")] == ["/rows", "/total"]
    assert len(faults(capsys, "saved")) == 1
    assert main(["inspect", "out.h5"]) == 1 and "--key" in capsys.readouterr().err


def test_verify_lists_each_bad_line(source, capsys):
    lines = Path(source).read_text().splitlines()
    lines[2], lines[700], lines[1050] = lines[2][:-2], lines[700] + "300", "99" + lines[1050]
    Path(source).write_text("\n".join(lines))
    assert [line.split(", ")[1].split(":")[0] for line in faults(capsys, source)] == ["line 3", "line 701", "line 1051"]


def test_verify_lists_each_bad_one_row_file(source, capsys):
    os.mkdir("emnist-balanced-rows")
    for number, line in enumerate(Path(source).read_text().splitlines()[:40]):
        spoilt = {0: line[:-2], 7: line + "300", 8: "", 39: "99" + line}.get(number, line)
        Path(f"emnist-balanced-rows/{number:02d}.csv").write_text(spoilt)
    listed = [line.split(".csv")[0][-2:] for line in faults(capsys, "emnist-balanced-rows", "--split", "balanced")]
    assert sorted(listed) == ["00", "07", "08", "39"]


def test_verify_lists_each_bad_shard_and_picture(source, capsys, monkeypatch):
    monkeypatch.setattr("emnist_io.formats.tar.writer.SHARD_SAMPLES", 300)
    convert(source, "shards", format="tar")
    os.remove("shards/shard-000000.tar")
    os.truncate("shards/shard-000001.tar", 5120)
    made.flip("shards/shard-000003.tar", 999)
    assert [line.split("shard-")[1][:6] for line in faults(capsys, "shards")] == ["000000", "000001", "000003"]
    pictures = sorted(convert(source, "files", format="files").glob("*/*.png"), key=lambda path: path.name)
    for number in (5, 6, 900):
        made.flip(pictures[number], 70)
    assert [line.split(":")[0][-11:-4] for line in faults(capsys, "files")] == ["0000005", "0000006", "0000900"]


def test_bench_measures_every_combination(source, capsys):
    made.require_module("nvidia.dali")
    assert main(["bench", source, "--samples", "40", "--batch-sizes", "16", "--task", "eigen"]) == 0
    rows = json.loads(Path("results/bench.json").read_text())["rows"]
    assert len(rows) == 6 * 3 + 2 and all(row["later"] > 0 and row["bytes"] > 0 for row in rows)
    cached = {row["format"] for row in rows if row["cached"]}
    assert cached == {"hdf5-lz4", "csv", "tar-png", "files-png"}
    assert not any(row["cached"] for row in rows if row["loader"] == "webdataset")
    printed = capsys.readouterr().out
    for origin in ("files", "cache"):
        best = max((row for row in rows if row["cached"] == (origin == "cache")), key=lambda row: row["later"])
        assert f"Fastest later epochs from the {origin}: {best['format']}, {best['loader']}" in printed
    assert Image.open("results/bench.png").width > 500
    assert sorted(os.listdir()) == [source, "results"]


def test_bench_with_no_cache_marks_csv_alone(source):
    flags = "--samples 40 --batch-sizes 16 --cache none --formats csv tar-png --loaders native"
    assert main(["bench", source, *flags.split()]) == 0
    rows = json.loads(Path("results/bench.json").read_text())["rows"]
    assert [(row["format"], row["loader"]) for row in rows if row["cached"]] == [("csv", "native")]


def test_bench_notices_a_loader_that_delivers_other_data(source, capsys, monkeypatch):
    real = bench.make_loader
    monkeypatch.setattr(
        bench,
        "make_loader",
        lambda kind, *more: [(x.mT, y) for x, y in real(kind, *more)] if kind == "torch" else real(kind, *more),
    )
    assert main(["bench", source, "--samples", "40", "--formats", "hdf5", "--loaders", "torch"]) == 1
    assert "checksum" in capsys.readouterr().err


def test_inspect_lists_the_fields_and_convert_writes_those_that_are_named(tmp_path, capsys):
    scans = made.Scans(9)
    flags = [str(scans.hdf5(tmp_path)[0]), "--masks", "outline", "--labels", "y"]
    assert main(["inspect", *flags, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["unused_fields"] == ["boxes", "meta/age", "meta/caption"]
    assert found["fields"]["boxes"] == {"dtype": "int32", "shape": [None], "kind": "array"}
    assert main(["inspect", flags[0], "--fields", "meta/age"]) == 0
    assert "meta/age: float32\n" in (out := capsys.readouterr().out) and "outline: uint8 6 x 8 (unused)" in out
    assert main(["convert", *flags, "shards", "--format", "tar", "--fields", "image,mask,meta/age", "--quiet"]) == 0
    assert "boxes" not in open_dataset("shards", labels="none").fields
    made.assert_same(
        open_dataset("shards", fields={"mask": "mask", "age": "meta/age"})[3], scans.sample(3, ["mask", "age"])
    )


def test_show_draws_masks_in_color(tmp_path):
    path = str(made.Scans(9).tar(tmp_path)[0])
    for name, flags in (("with.png", []), ("without.png", ["--fields", "image,label"])):
        assert main(["show", path, "-o", name, *flags]) == 0
        colorful = np.ptp(np.asarray(Image.open(name).convert("RGB")), axis=2) > 30
        assert colorful.mean() > 0.05 if name == "with.png" else not colorful.any()


def test_verify_reads_every_field_of_our_shards(capsys):
    wide = np.random.default_rng(0).random((2, 1 << 19))
    data = open_dataset(made.h5("a.h5", images=IMAGES[:2], wide=wide), images="images", fields=("image", "wide"))
    shard = convert(data, "shards", format="tar") / "shard-000000.tar"
    assert not faults(capsys, "shards")
    made.flip(shard, 6 << 20)
    assert len(faults(capsys, "shards")) == 1


def test_inspect_lists_the_fields_of_what_holds_no_images(capsys):
    Path("a.csv").write_text("name,age\nAnn,3\nBo,4\n")
    assert main(["inspect", "a.csv"]) == 1 and "  age: int64" in capsys.readouterr().out


def test_verify_compares_each_mask_with_its_image(capsys):
    files = {f"{kind}/{n}.png": made.png(IMAGES[n, : 9 + n]) for n in range(5) for kind in ("images", "masks")}
    assert not faults(capsys, made.folder(files))
    (line,) = faults(capsys, made.folder({"masks/3.png": made.png(IMAGES[0])}))
    assert "masks/3.png" in line


@pytest.mark.filterwarnings("ignore:Glyph")
def test_users_names_reach_the_terminal_as_text_and_survive_conversion(capsys):
    names = [b"\x1b[2Jwiped", b"caf\xe9", b"w" * 250, b"two\nlines"]
    for name, image in zip(names, IMAGES, strict=False):
        os.makedirs(b"caf\xe9/" + name)
        Path(os.fsdecode(b"caf\xe9/" + name + b"/\x1b]0;a\x07.png")).write_bytes(made.png(image))
    folder = os.fsdecode(b"caf\xe9")
    for command in (
        ["inspect"],
        ["inspect", "--json"],
        ["show"],
        ["verify"],
        ["convert", "\x1b[1m.h5"],
        ["convert", "out", "--format", "tar"],
    ):
        assert main([command[0], folder, *command[1:]]) == 0
    assert open_dataset("\x1b[1m.h5").classes == open_dataset("out").classes == sorted(map(os.fsdecode, names))
    next(Path(folder).glob("*wiped/*")).write_bytes(made.png(IMAGES[0])[:60])
    assert main(["verify", folder]) == main(["convert", folder, "b.h5"]) == main(["inspect", "\x1b[5m"]) == 1
    shown = "".join(capsys.readouterr())
    assert (
        "\x1b" not in shown
        and "\x07" not in shown
        and all(x in shown for x in (r"\x1b[2Jwiped", r"caf\xe9", r"two\nlines"))
    )


def test_a_very_long_class_name_is_shortened_in_a_picture():
    figure = charts.contact_sheet([torch.zeros(1, 4, 4)] * 8, ["start" + "w" * 100_000 + "end"] * 8, "t" * 100_000)
    caption = figure.axes[0].get_title()
    assert (
        len(caption) < 20
        and caption.startswith("start")
        and caption.endswith("end")
        and len(figure.get_suptitle()) < 120
    )
