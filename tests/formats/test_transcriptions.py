"""Text beside images comes as it was typed, and a table's numbers are numbers only where that is plain."""

import csv
from pathlib import Path

import numpy as np
import pytest

import made
from emnist_io import DataError, open_dataset

IMAGES = made.glyphs(6, 8)[0]
TYPED = ['"Not yet," she said', '"a whole line"', 'it ends here"', " 1.50", "# 3; a, b", "NA"]


def lines():
    return made.folder({f"{n}.png": made.png(image) for n, image in enumerate(IMAGES)}, "lines")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("top", ["", "# The lines of page 1\n#\n", "file\ttext\n"])
def test_a_typed_list_keeps_its_quotation_marks_and_drops_its_comments(newline, top):
    rows = [f"{n}.png\t{text}\n" for n, text in enumerate(TYPED)]
    Path("list.txt").write_text(top + "".join([*rows[:3], "# page 2\n", *rows[3:]]), newline=newline)
    assert list(open_dataset(lines(), labels="list.txt", fields="text" if "text" in top else "2")) == TYPED


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_table_that_a_program_quoted_gives_the_same_text(delimiter, quoting):
    texts = [text.strip() for text in TYPED]
    with open("t.csv", "w", newline="") as file:
        rows = [("file", "text"), *((f"{n}.png", text) for n, text in enumerate(texts))]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert list(open_dataset(lines(), labels="t.csv", fields="text")) == texts


@pytest.mark.parametrize("pack", [made.folder, lambda files: made.tar("a.tar", files)], ids=["folder", "tar"])
def test_gt_files_beside_the_pictures(pack):
    files = [(f"{n}.png", made.png(image)) for n, image in enumerate(IMAGES)]
    files += [(f"{n}.gt.txt", text.encode()) for n, text in enumerate(TYPED)]
    assert open_dataset(pack(files), fields=("image", "gt.txt"))[:][1] == TYPED


def column(*cells, name="price"):
    Path("t.csv").write_text(f"file;{name}\n" + "".join(f"{n}.png;{cell}\n" for n, cell in enumerate(cells)))
    return open_dataset(lines(), labels="t.csv", fields=name)[:]


def test_numbers_that_are_quoted_or_called_text_stay_text():
    cells = ["1.50", "2", "30", "4.0", "5", "6"]
    assert column(*(f'"{cell}"' for cell in cells)) == column(*cells, name="text") == cells
    assert np.array_equal(column(*cells), np.array(cells, float))


@pytest.mark.parametrize(
    ("cell", "words"), [("1.200", "thousands or for a fraction"), ("52 000", "thousands"), ("l2", "most of its cells")]
)
def test_a_cell_that_leaves_its_column_in_doubt_is_an_error_whose_advice_works(cell, words):
    cells = ["1", "2", "3", cell, "5", "6"]
    with pytest.raises(DataError, match=f"line 5.*{words}.*in quotation marks"):
        column(*cells)
    assert column(*(f'"{cell}"' for cell in cells)) == cells


def test_a_row_of_totals_is_no_sample():
    Path("t.csv").write_text("name,price\na,1\nb,2\nTotal,3\n")
    with pytest.raises(DataError, match="line 4.*no sample"):
        open_dataset("t.csv", fields="price")
