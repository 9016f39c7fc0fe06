import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import made
from emnist_io import DataError, convert, open_dataset
from emnist_io.base import limits
from emnist_io.codecs import text
from emnist_io.formats.csv import lines

IMAGES, LABELS = made.glyphs(30, side=6, classes=10)
ROWS = made.table(IMAGES, LABELS).tolist()
NAMES = ["label", *(f"pixel{n}" for n in range(36))]


def written(rows=ROWS, sep=",", end="\n", cell="{}", above=()):
    return "".join(line + end for line in (*above, *(sep.join(map(cell.format, row)) for row in rows)))


VARIANTS = {
    "header": written(above=[",".join(NAMES)]),
    "numeric header": written(above=[",".join(map(str, range(37)))]),
    "half numeric header": written(above=["label," + ",".join(map(str, range(36)))]),
    "savetxt header": written(sep=" ", above=["# " + " ".join(NAMES)]),
    "crlf": written(end="\r\n"),
    "cr": written(end="\r"),
    "no last newline": written()[:-1],
    "blank rows": "\n" + written(end="\n\n") + ",,,,\n  \n",
    "title": written(above=["My digits, 2024", "", ",".join(NAMES)]),
    "padded title": written(above=["Digits" + "," * 36]),
    "comment": written(above=["# 2024 1 2"]),
    "sep line": written(sep=";", above=["sep=;"]),
    "semicolons": written(sep=";"),
    "tabs": written(sep="\t"),
    "spaces": written(sep=" "),
    "aligned": written(sep=" ", cell="{:4}"),
    "comma and space": written(sep=", "),
    "quotes": written(cell='"{}"', above=[",".join(f'"{name}"' for name in NAMES)]),
    "floats": written(cell="{:.1f}"),
    "exponents": written(cell="{:.18e}"),
    "decimal commas": written(sep=";", cell="{},0"),
    "quoted decimal commas": written(cell='"{},0"'),
    "trailing delimiter": written(end=",\n"),
    "pandas index": written([[n, *row] for n, row in enumerate(ROWS)], above=["," + ",".join(NAMES)]),
    "bare index": written([[n * 20, *row] for n, row in enumerate(ROWS)]),
    "label last": written([[*row[1:], row[0]] for row in ROWS]),
    "named label last": written([[*row[1:], row[0]] for row in ROWS], above=[",".join([*NAMES[1:], "letter"])]),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_untidy_files_give_the_clean_result(variant, encoding, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 1001)
    Path("a.csv").write_bytes(VARIANTS[variant].encode(encoding))
    made.assert_reads("a.csv", IMAGES, LABELS)


def test_no_label_gives_minus_one():
    Path("a.csv").write_text(written([row[1:] for row in ROWS]))
    made.assert_reads("a.csv", IMAGES, [-1] * 30, labels="none")


def test_label_last_is_found_beyond_a_long_run_of_class_zero(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 500)
    labels = [0] * 15 + [3] * 15
    Path("a.csv").write_text(written([[*row[1:], label] for row, label in zip(ROWS, labels, strict=True)]))
    made.assert_reads("a.csv", IMAGES, labels)


def test_ambiguous_label_names_the_argument():
    Path("a.csv").write_text(written([[0, *row[1:]] for row in ROWS]))
    with pytest.raises(DataError, match='label="first" or label="last"'):
        open_dataset("a.csv")
    made.assert_reads("a.csv", IMAGES, [0] * 30, label="first")


def test_a_column_that_counts_up_is_not_taken_for_labels():
    Path("a.csv").write_text(written([[n, *ROWS[0][1:]] for n in range(300)]))
    with pytest.raises(DataError, match="row numbers or labels"):
        open_dataset("a.csv")
    made.assert_reads("a.csv", IMAGES[[0] * 300], range(300), label="first")
    made.assert_reads("a.csv", IMAGES[[0] * 300], [-1] * 300, label="none")


def test_other_shapes_need_shape():
    Path("a.csv").write_text(written([row[:31] for row in ROWS]))
    with pytest.raises(DataError, match="shape="):
        open_dataset("a.csv")
    made.assert_reads("a.csv", IMAGES[:, :5], LABELS, shape=(5, 6))


def test_values_that_are_not_pixels_keep_their_scale():
    Path("a.csv").write_text(written([[row[0], *(value / 256 for value in row[1:])] for row in ROWS]))
    made.assert_reads("a.csv", IMAGES / 256, LABELS, dtype=torch.float32)
    with pytest.raises(DataError, match="cannot keep"):
        open_dataset("a.csv", dtype=torch.uint8)


@pytest.mark.parametrize(("name", "line"), [("emnist-digits-train.csv", 1), ("plain.csv", 1), ("plain.csv", 400)])
@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        (300, "256", "value 256"),
        (784, "256", "value 256"),
        (1, "-1", "value -1"),
        (9, "1.5", "value 1.5"),
        (9, "nan", "value nan"),
        (9, "x", "column 10 holds 'x'"),
        (9, "", "column 10 is empty"),
        (9, "1,2", "786 values"),
        (0, "2.5", "label 2.5"),
    ],
)
def test_a_bad_value_is_named_with_its_line(name, line, column, value, words, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 100_000)
    rows = made.table(*made.glyphs(400, classes=10)).tolist()
    rows[line - 1][column] = value
    Path(name).write_text(written(rows))
    with pytest.raises(DataError, match=f"{name}, line {line}: .*{words}"):
        open_dataset(name)


def test_pixels_false_accepts_a_few_large_values():
    rows = [list(row) for row in ROWS]
    rows[3][8] = 1000
    Path("a.csv").write_text(written(rows))
    assert open_dataset("a.csv", pixels=False)[3][0][0, 1, 1] == 1000


@pytest.mark.parametrize(("split", "label"), [("digits", 10), ("letters", 0), ("balanced", 47), ("byclass", 300)])
def test_a_label_outside_the_split_is_refused(split, label):
    made.kaggle_csv(f"emnist-{split}-train.csv", made.glyphs(3)[0], [1, label, 2])
    with pytest.raises(DataError, match=f"line 2: found the label {label}"):
        open_dataset(f"emnist-{split}-train.csv")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (written()[:-30].encode(), "line 30: .*cut short"),
        (gzip.compress(written().encode())[:-20], "gzip stream is truncated"),
        (",".join(NAMES).encode(), "no rows"),
        (b"\n\n", "no rows"),
        (b"<!DOCTYPE html><html>404</html>", "web page"),
        (b"PK\x03\x04\x14\0\0\0", "zip archive"),
    ],
    ids=["cut", "cut gzip", "header alone", "blank", "html", "zip"],
)
def test_failed_downloads_are_recognized(content, words):
    Path("a.csv").write_bytes(content)
    with pytest.raises(DataError, match=words):
        open_dataset("a.csv")


def test_limits_on_line_length_and_inflation(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 10_000)
    Path("a.csv").write_bytes(b"1," * 10_000)
    with pytest.raises(DataError, match="length of a line"):
        open_dataset("a.csv")
    monkeypatch.setattr(limits, "INFLATED_BYTES", 10_000)
    monkeypatch.setattr(limits, "INFLATION", 10)
    Path("a.csv").write_bytes(gzip.compress(written([ROWS[0]] * 20_000).encode()))
    with pytest.raises(DataError, match="decompressed size"):
        open_dataset("a.csv")


CELLS = st.one_of(
    st.integers(0, 255).map(str), st.sampled_from(["0", "0", "256", "007", "", "1.0", "-3", "9" * 20, "\r", " 1"])
)


@given(st.lists(st.lists(CELLS, min_size=4, max_size=6), max_size=4), st.sampled_from(["\n", "\r\n"]))
def test_the_tuned_parser_agrees_with_python_or_declines(rows, end):
    parsed = text._parse_tuned(written(rows, end=end).encode(), text.Dialect(",", 5))
    plain = all(len(row) == 5 and all(cell.isdigit() and int(cell) < 256 for cell in row) for row in rows)
    assert parsed is not None or not plain
    if parsed is not None:
        expected = np.array([[int(cell) for cell in row] for row in rows]).reshape(-1, 5)
        assert np.array_equal(parsed.values[:, 2:4], expected[:, 2:4])
        assert np.array_equal(parsed.ends, expected[:, [0, 1, 4]])


@given(st.text('0123456789,;. \t\r\n"e-x\0', max_size=60))
def test_any_text_opens_or_raises_data_error(content):
    Path("a.csv").write_text(content, newline="")
    try:
        data = open_dataset("a.csv")
    except DataError as error:
        assert "a.csv" in str(error)
    else:
        assert len(data[:][0]) == len(data) > 0


def test_row_numbers_under_an_unknown_name_are_not_taken_for_labels():
    Path("a.csv").write_text(written([[n, *ROWS[0][1:]] for n in range(300)], above=[",".join(["row", *NAMES[1:]])]))
    made.assert_reads("a.csv", IMAGES[[0] * 300], [-1] * 300, labels="none")
    Path("a.csv").write_text(Path("a.csv").read_text().replace("row", "nr"))
    with pytest.raises(DataError, match='no labels.*label="nr"'):
        open_dataset("a.csv")
    made.assert_reads("a.csv", IMAGES[[0] * 300], [-1] * 300, label="none")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (written([["#N/A", *ROWS[0][1:]], *ROWS]), "line 1: column 1 holds '#N/A'"),
        (written([[*row[:-1], ""] for row in ROWS]), "column 37: is empty in every row"),
    ],
    ids=["error cell", "emptied column"],
)
def test_what_a_spreadsheet_spoils_is_not_read_silently(content, words):
    Path("a.csv").write_text(content)
    with pytest.raises(DataError, match=words):
        open_dataset("a.csv")


def test_a_space_after_each_comma_leaves_the_names_whole():
    names = ["label", *(f"{y}x{x}" for y in (1, 2) for x in range(1, 9))]
    Path("a.csv").write_text("".join(", ".join(map(str, row)) + "\n" for row in (names, [3, *range(100, 116)])))
    made.assert_reads("a.csv", np.arange(100, 116).reshape(1, 2, 8), [3], label="label")


@pytest.mark.parametrize(("dest", "options"), [("a.csv", {}), ("rows", {"format": "files", "encoding": "csv"})])
def test_boolean_images_read_back_as_zeros_and_ones(dest, options):
    ink = IMAGES.reshape(-1, 6, 6) > 100
    np.savez("a.npz", images=ink, labels=LABELS)
    convert("a.npz", dest, **options)
    images, labels = open_dataset(dest)[:]
    assert torch.equal(images, torch.from_numpy(ink[:, None]).float()) and labels.tolist() == LABELS.tolist()
