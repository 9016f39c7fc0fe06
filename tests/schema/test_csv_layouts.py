"""CSV files with more in them than a numeric label and pixels in order."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import made
from emnist_io import DataError, open_dataset
from emnist_io.cli import main
from hints import after_error, holds, without_labels

IMAGES = made.glyphs(30, 8)[0]
LABELS, NAMES = np.arange(30) % 3, np.array(["ka", "kha, long", "ña"])
PIXELS = pd.DataFrame(IMAGES.reshape(30, -1)).add_prefix("pixel")


def saved(frame, **options):
    frame.to_csv("a.csv", **{"index": False, **options})
    return "a.csv"


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("scale", [1, 255])
def test_a_first_row_that_pandas_made_the_header(index, scale):
    text = io.StringIO()
    np.savetxt(text, made.table(IMAGES / scale, LABELS), "%d" if scale == 1 else "%.6f", ",")
    path = saved(pd.read_csv(io.StringIO(text.getvalue())), index=index)
    assert holds(open_dataset(path), IMAGES[1:], LABELS[1:])
    assert [name for name in open_dataset(path).fields if "__" not in name] == ["image", "label"]


def test_a_ramp_of_tenths_is_a_row():
    Path("a.csv").write_text("0,0.1,0.2,0.3\n0,0.5,0.2,0.3\n")
    assert len(open_dataset("a.csv", labels="none")) == 2


@pytest.mark.parametrize("place", [0, 20, 64])
@pytest.mark.parametrize(
    "options", [{}, {"sep": ";", "index": True}, {"quoting": 1}, {"sep": "\t", "encoding": "utf-16"}]
)
def test_text_labels_in_any_column(place, options):
    frame = PIXELS.copy()
    frame.insert(place, "character", NAMES[LABELS])
    data = open_dataset(saved(frame, **options))
    assert holds(data, IMAGES, LABELS) and data.classes == NAMES.tolist() and main(["verify", "a.csv"]) == 0


def test_text_labels_with_no_header_or_after_many_digits():
    assert holds(open_dataset(saved(PIXELS.assign(x=NAMES[LABELS]), header=False)), IMAGES, LABELS)
    labels = sorted("05A" * 10)
    assert holds(open_dataset(saved(PIXELS.assign(label=labels))), IMAGES, sorted(LABELS))
    with pytest.raises(DataError, match="line 31.*'A'"):
        open_dataset(saved(PIXELS.assign(label=[*LABELS[:29], "A"])))


def test_pixel_columns_out_of_order_are_put_in_order():
    frame = PIXELS.assign(label=LABELS)
    for columns in (sorted(frame), list(frame)[::-1]):
        assert holds(open_dataset(saved(frame[columns])), IMAGES, LABELS)
    plain = frame.rename(columns=lambda name: name.removeprefix("pixel"))
    assert holds(open_dataset(saved(plain[sorted(plain)])), IMAGES, LABELS)
    frame.columns = [*(f"x{x}y{y}" for y in range(8) for x in range(8)), "label"]
    with pytest.raises(DataError, match="do not say where each pixel belongs"):
        open_dataset(saved(frame))


def test_an_id_beside_the_pixels_is_no_label():
    assert without_labels(saved(PIXELS.assign(patient_id=LABELS))) == {}
    assert holds(without_labels(saved(PIXELS.assign(bird_id=LABELS)))['label="bird_id"'], IMAGES, LABELS)
    ways = without_labels(saved(PIXELS.assign(kind=NAMES[LABELS], shade=LABELS // 2)))
    assert holds(ways['label="kind"'], IMAGES, LABELS) and holds(ways['label="shade"'], IMAGES, LABELS // 2)


@pytest.mark.parametrize("spell", [lambda row: " ".join(map(str, row)), str], ids=["spaces", "list"])
@pytest.mark.parametrize("quoting", [0, 1])
def test_all_pixels_in_one_cell(spell, quoting):
    cells = [spell(row) for row in IMAGES.reshape(30, -1).tolist()]
    frame = pd.DataFrame({"emotion": LABELS, "pixels": cells, "Usage": ["Training", "PublicTest"] * 15})
    data = open_dataset(saved(frame, quoting=quoting), fields=("image", "label", "Usage"))
    assert holds(data, IMAGES, LABELS) and data[1][2] == "PublicTest"
    assert holds(open_dataset(saved(frame[["pixels"]], quoting=quoting), labels="none"), IMAGES, [-1] * 30)
    for cell, words in ((spell([1] * 63), "63 values"), ("", "no pixels")):
        frame.loc[7, "pixels"] = cell
        with pytest.raises(DataError, match=f"line 9: .*{words}"):
            open_dataset(saved(frame, quoting=quoting))


def test_nested_lists_give_the_images_rows():
    images = IMAGES.reshape(30, 4, 16)
    (data,) = after_error(saved(pd.DataFrame({"label": LABELS, "pixels": images.tolist()})), "inner lists").values()
    assert holds(data, images, LABELS)


def test_a_cell_longer_than_the_csv_module_allows():
    images = made.glyphs(3, 300)[0]
    frame = pd.DataFrame({"label": LABELS[:3], "pixels": [" ".join(map(str, image.flat)) for image in images]})
    assert holds(open_dataset(saved(frame)), images, LABELS[:3])


def test_the_order_of_colors_is_taken_from_smooth_images_and_else_asked_for():
    def table(images):
        return saved(pd.DataFrame(images.reshape(30, -1)).add_prefix("pixel").assign(label=LABELS))

    smooth = (np.indices((30, 8, 8, 3)).T @ [1, 2, 3, 60]).T.astype(np.uint8)
    assert holds(open_dataset(table(smooth.transpose(0, 3, 1, 2))), smooth, LABELS)
    assert holds(open_dataset(table(smooth)), smooth, LABELS)
    as_planes = smooth.reshape(30, 3, 8, 8).transpose(0, 2, 3, 1)
    assert holds(open_dataset("a.csv", shape=(3, 8, 8)), as_planes, LABELS)
    noise = np.random.default_rng(0).integers(0, 256, smooth.shape, np.uint8)
    assert [holds(x, noise, LABELS) for x in after_error(table(noise), "how the colors").values()] == [True, False]


def test_a_ramp_with_a_text_label_is_a_row_below_a_header():
    ramps = np.arange(64) + np.arange(30)[:, None]
    frame = pd.DataFrame(ramps).add_prefix("pixel").assign(label=NAMES[LABELS])
    assert holds(open_dataset(saved(frame)), ramps.reshape(30, 8, 8), LABELS)


def test_numbers_that_complete_a_header_are_not_a_row():
    saved(PIXELS.assign(label=NAMES[LABELS]), header=[*range(64), "label"])
    Path("a.csv").write_text("pixel," * 64 + "class\n" + Path("a.csv").read_text())
    assert holds(open_dataset("a.csv"), IMAGES, LABELS)


@pytest.mark.parametrize("usage", ["Training", ""])
def test_a_cell_of_pixels_that_is_hardly_longer_than_the_header(usage):
    small = IMAGES[:, 2:6, 2:6] % 10
    cells = [" ".join(map(str, image.ravel())) for image in small]
    assert holds(open_dataset(saved(pd.DataFrame({"emotion": LABELS, "pixels": cells, "Usage": usage}))), small, LABELS)


@pytest.mark.parametrize("other", ["Ña", "n\u0303a", "ña.", "ñ\uff41"])
def test_one_name_in_two_spellings_is_an_error(other):
    names = [*NAMES[LABELS[:29]], other]
    (data,) = after_error(saved(PIXELS.assign(label=names)), "are two classes").values()
    assert [data.classes[label] for label in data.targets] == names


def test_capital_and_small_letters_are_two_classes():
    assert open_dataset(saved(PIXELS.assign(label=list("aAb" * 10)))).classes == ["A", "a", "b"]


def test_a_row_of_totals_is_no_class():
    path = saved(PIXELS.assign(label=[*NAMES[LABELS[:29]], "Total"]))
    (data,) = after_error(path, "line 31.*probably no sample").values()
    assert data.classes[data.targets[-1]] == "Total"
