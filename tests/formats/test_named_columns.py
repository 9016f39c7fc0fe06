"""CSV columns by their names."""

from pathlib import Path

import numpy as np
import pytest
import torch

import made
from emnist_io import DataError, open_dataset

IMAGES, LABELS = made.glyphs(3, side=4)
PIXELS = [f"p{n}" for n in range(16)]


def written(text, encoding="utf-8"):
    Path("a.csv").write_bytes(text.encode(encoding))
    return "a.csv"


@pytest.mark.parametrize(
    "text",
    [
        'name,town,age,height\nAnn,"Graz, AT",31,1.5\nBo,Ulm,7,\n',
        "name;town;age;height\r\nAnn;Graz, AT;31;1,5\r\n\r\nBo;Ulm;7;NA\r\n;;;\r\n",
        "\ufeffPeople of 2024\n\nname\ttown\tage\theight\nAnn\tGraz, AT\t31\t1.5e0\nBo\tUlm\t7\tnan",
        '"name","town","age","height"\n"1","Ann","Graz, AT",31,1.5\n"2","Bo","Ulm",7,NA\n',
        'name, town, age, height,\nAnn, "Graz, AT", 31, 1.5,\nBo, Ulm, 7, ,\n',
    ],
    ids=["plain", "european", "title and tabs", "R", "padded"],
)
def test_a_plain_table_is_read_as_people_save_it(text):
    names, towns, ages, heights = open_dataset(written(text), fields=("name", "town", "age", "height"))[:]
    made.assert_same((names, towns, ages), (["Ann", "Bo"], ["Graz, AT", "Ulm"], torch.tensor([31, 7])))
    np.testing.assert_array_equal(heights, [1.5, np.nan])


def test_codes_stay_text_and_text_may_span_lines():
    data = open_dataset(written('zip,note,label\n01234,"a\nb",2\n99999,c,0\n'), fields=("zip", "note", "label"))
    assert data[0] == ("01234", "a\nb", 2) and len(data) == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: 3 values.*2 names"),
        ("a,b\n1,2\n3\n6,7\n", "line 3: 1 values"),
        ("a,a\n1,2\n", "two columns"),
        ("a,b\ncafé,2\n", "line 2.*not UTF-8"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 4"),
        ("a,b\n", "no field|no rows"),
        ("c,b\n1,2\n", "no field 'a'.*'c' .int64."),
    ],
)
def test_a_faulty_table_is_named(text, words):
    with pytest.raises(DataError, match=words):
        open_dataset(written(text, "latin-1"), fields="a")


def with_further(before, after, delimiter=","):
    values = {"id": "abc", "label": LABELS, "digit": LABELS, "weight": [0.5, 1, 2], "fold": [7, 8, 9]}
    rows = [[*before, *PIXELS, *after]]
    rows += [[*(values[x][n] for x in before), *IMAGES[n].flat, *(values[x][n] for x in after)] for n in range(3)]
    return written("".join(delimiter.join(map(str, row)) + "\n" for row in rows))


@pytest.mark.parametrize("delimiter", ",; ")
@pytest.mark.parametrize(
    ("before", "after"),
    [(["id", "weight", "label"], []), (["weight"], ["fold", "label", "id"]), (["label"], ["weight"])],
)
def test_further_columns_are_fields_and_never_pixels(before, after, delimiter):
    path = with_further(before, after, delimiter)
    made.assert_reads(path, IMAGES, LABELS)
    images, weights = open_dataset(path, fields=("image", "weight"), dtype=torch.uint8)[:]
    assert np.array_equal(images[:, 0], IMAGES) and weights.tolist() == [0.5, 1, 2]


def test_the_label_among_further_columns_is_never_guessed():
    path = with_further(["weight", "fold"], [])
    made.assert_reads(path, IMAGES, [-1] * 3, labels="none")
    for options in ({"label": "fold"}, {"labels": "fold"}):
        made.assert_reads(path, IMAGES, [7, 8, 9], **options)
    made.assert_reads(path, IMAGES, [-1] * 3, label="none")
    with pytest.raises(DataError, match='found the label 0.5.*fields=\\("image", "weight"\\)'):
        open_dataset(path, label="weight")
    with pytest.raises(DataError, match="one of 'label', 'digit'"):
        open_dataset(with_further(["label", "digit"], []))


def test_a_row_with_a_cell_too_many_is_named():
    lines = Path(with_further(["id", "label"], ["weight"])).read_text().splitlines()
    with pytest.raises(DataError, match="line 3"):
        open_dataset(written("\n".join([*lines[:2], "5," + lines[2], lines[3]])))


@pytest.mark.parametrize(
    ("text", "name", "values"),
    [
        (",caption\n0,a cat\n1,a dog\n", "caption", ["a cat", "a dog"]),
        ("name\nAnn Lee\nBob Ray\n", "name", ["Ann Lee", "Bob Ray"]),
        ("file\tcaption\na.png\ta cat, sitting\nb.png\ta dog, too\n", "caption", ["a cat, sitting", "a dog, too"]),
        ("country,2019,2020\nAT,1,2\nDE,3,4\n", "2020", [2, 4]),
        ("a,b\n1,2\n,\n3,4\n,\n", "a", [1, np.nan, 3]),
        ('y\n1.0\n""\n3.0\n', "y", [1, np.nan, 3]),
        ("id,b\n9007199254740993,1\n,2\n", "id", ["9007199254740993", ""]),
    ],
)
def test_headers_and_gaps_as_pandas_writes_them(text, name, values):
    np.testing.assert_array_equal(open_dataset(written(text), fields=name)[:], values)
    with pytest.raises(DataError, match=f"no field 'absent'.* {name!r}"):
        open_dataset("a.csv", fields="absent")


def test_a_plain_table_opened_as_images_points_to_fields():
    with pytest.raises(DataError, match="fields= with some of 'name', '/label'"):
        open_dataset(written("name,label\nAnn,0.5\nBo,2\n"))


def test_a_last_column_may_start_out_empty():
    rows = [",".join(map(str, [LABELS[0], *IMAGES[0].flat, "odd" * (n == 7)])) for n in range(8)]
    data = open_dataset(written("\n".join([",".join(["label", *PIXELS, "note"]), *rows])), fields=("image", "note"))
    assert data[:][1] == [""] * 7 + ["odd"]
