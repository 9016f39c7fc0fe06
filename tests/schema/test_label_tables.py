"""Images, and a table that names them."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import made
from emnist_io import DataError, Loader, convert, open_dataset
from hints import after_error, holds, without_labels

IMAGES = made.glyphs(12, 8)[0]
LABELS, NAMES = np.arange(12) % 3, np.array(["ant", "bee queen", "chât"])
FRAME = pd.DataFrame(
    {"file_name": [f"{n:03}.png" for n in range(12)], "label": NAMES[LABELS], "age": np.arange(12) / 2}
)
SHUFFLED = FRAME.sample(frac=1, random_state=0)


def pictures(folder="data/images"):
    return made.folder({f"{n:03}.png": made.png(image) for n, image in enumerate(IMAGES)}, folder)


SAVED = {
    "labels.csv": lambda path: SHUFFLED.to_csv(path, index=False),
    "index.csv": SHUFFLED.to_csv,
    "excel.csv": lambda path: SHUFFLED.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"),
    "wide.txt": lambda path: SHUFFLED.to_csv(path, sep="\t", encoding="utf-16", index=False),
    "labels.tsv": lambda path: SHUFFLED.to_csv(path, sep="\t", index=False, quoting=1),
    "titled.csv": lambda path: Path(path).write_text("My labels\n\n" + SHUFFLED.to_csv(index=False) + ",,\n"),
    "labels.csv.gz": lambda path: SHUFFLED.to_csv(path, index=False),
    "metadata.jsonl": lambda path: SHUFFLED.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_in_the_folder_gives_labels_and_fields(name):
    pictures(), SAVED[name](f"data/{name}")
    for path, options in (("data", {}), ("data", {"labels": name}), ("data/images", {"labels": f"data/{name}"})):
        data = open_dataset(path, fields=("image", "label", "age"), **options)
        assert holds(pickle.loads(pickle.dumps(data)), IMAGES, LABELS) and data.classes == NAMES.tolist()
        assert next(iter(Loader(data, 12)))[2].tolist() == FRAME.age.tolist()
        assert "age" in open_dataset(path, **options).fields
    assert without_labels("data/images") == {}


@pytest.mark.parametrize(
    "spelling", ["{:03}", "{}", "{}.0", "images/{:03}.png", ".\\images\\{:03}.PNG", "/old/{:03}.jpg"]
)
@pytest.mark.parametrize("header", [True, False])
def test_names_with_or_without_suffix_and_folder(spelling, header):
    table = pd.DataFrame({"id": [spelling.format(n) for n in range(12)], "breed": LABELS})[::-1]
    table.to_csv("t.csv", index=False, header=header)
    assert holds(open_dataset(pictures(), labels="t.csv"), IMAGES, LABELS)
    shard = made.tar("a.tar", [(f"{n:03}.png", made.png(image)) for n, image in enumerate(IMAGES)])
    assert holds(open_dataset(shard, labels="t.csv"), IMAGES, LABELS)


def test_names_that_repeat_in_other_folders_go_by_their_folder():
    rows = [
        f"{part}/{n:03}.png,{label + shift}"
        for part, shift in (("test", 1), ("train", 0))
        for n, label in enumerate(LABELS)
    ]
    Path("t.csv").write_text("\n".join(rows))
    assert holds(open_dataset(pictures("train"), labels="t.csv"), IMAGES, LABELS)
    Path("t.csv").write_text("\n".join(rows[:12]))
    with pytest.raises(DataError, match="no row for '000.png'"):
        open_dataset("train", labels="t.csv")


def test_files_without_a_row_and_rows_without_a_file_are_reported():
    pictures(), FRAME.drop(5).to_csv("data/labels.csv")
    for options in ({}, {"labels": "data/labels.csv"}):
        with pytest.raises(DataError, match="labels.csv: has no row for '005.png'"):
            open_dataset("data", **options)
    assert holds(open_dataset("data", labels="none"), IMAGES, [-1] * 12)
    pd.concat([FRAME, FRAME[3:4]]).to_csv("data/labels.csv")
    with pytest.raises(DataError, match="line 14: '003.png' has a row further up"):
        open_dataset("data", labels="data/labels.csv")
    pd.concat([FRAME, pd.DataFrame({"file_name": ["gone.png"], "label": ["aardvark"]})]).to_csv("data/labels.csv")
    (data,) = after_error("data", "rows for 'gone.png'").values()
    assert holds(data, IMAGES, LABELS + 1)  # The class of the missing file keeps its place.


def test_the_label_column_is_never_guessed_among_several():
    pictures(), FRAME.rename(columns={"label": "kind"}).assign(sex=LABELS // 2, fold=1).to_csv("data/t.csv")
    assert [each.targets.tolist() for each in without_labels("data").values()][:2] == [[*LABELS], [*LABELS // 2]]
    ways = after_error("data", "no column is plainly", labels="data/t.csv")
    assert [each.targets.tolist() for each in ways.values()] == [[*LABELS], [*LABELS // 2], [-1] * 12]
    assert holds(open_dataset("data", label="kind"), IMAGES, LABELS)
    assert holds(open_dataset("data", labels="sex"), IMAGES, LABELS // 2)


def test_a_named_table_also_offers_names_that_seldom_repeat():
    FRAME[["file_name"]].assign(whale=list("aabcdefghijk"), age=LABELS).to_csv("t.csv", index=False)
    offered = after_error(pictures(), "no column is plainly", labels="t.csv")
    assert [each.targets.tolist() for each in offered.values()] == [[0, *range(11)], [*LABELS], [-1] * 12]


def test_other_tables_give_no_labels():
    pictures("data"), FRAME.to_csv("data/sample_submission.csv")
    pd.DataFrame({"epoch": range(12), "class": 1}).to_csv("data/log.csv", index=False)
    FRAME[["file_name"]].assign(text=[f"a glyph {n}" for n in range(12)]).to_csv("data/metadata.csv", index=False)
    assert list(without_labels("data")) == [f'labels="{Path.cwd()}/data/metadata.csv", label="text"']
    assert open_dataset("data", fields=("image", "text"))[4][1] == "a glyph 4"


def test_one_hot_columns_a_list_of_boxes_and_a_json_object():
    pictures(), pd.get_dummies(FRAME.set_index("file_name").label, dtype=float).to_csv("hot.csv")
    Path("boxes.txt").write_text("".join(f"{x}\t{y}\t0\t{n}\t9\t9\n" for n, (x, y, _) in enumerate(FRAME.values)))
    Path("map.json").write_text(json.dumps(dict(zip(FRAME.file_name, FRAME.label, strict=True))))
    for name in ("hot.csv", "boxes.txt", "map.json"):
        data = open_dataset("data", labels=name, label="2" if name == "boxes.txt" else None)
        assert holds(data, IMAGES, LABELS) and data.classes == NAMES.tolist()


def test_class_folders_and_a_table_must_agree():
    made.folder({f"{'pq'[n // 6]}/{n:03}.png": made.png(image) for n, image in enumerate(IMAGES)})
    FRAME.to_csv("data/metadata.csv")
    by_table, by_folder = after_error("data", "give different classes").values()
    assert holds(by_table, IMAGES, LABELS) and holds(by_folder, IMAGES, np.arange(12) // 6)
    FRAME.assign(label=9 - np.arange(12) // 6).to_csv("data/metadata.csv")
    assert open_dataset("data").classes == ["p", "q"]


def test_a_folder_with_training_and_test_pictures_points_to_each():
    pictures("data/train"), made.folder({"99.png": made.png(IMAGES[0])}, "data/test"), FRAME.to_csv("data/train.csv")
    test, training, *_ = after_error("data", "parts of a dataset").values()
    assert holds(training, IMAGES, LABELS) and test.targets.tolist() == [-1]


@pytest.mark.parametrize("labels", [LABELS, NAMES[LABELS]], ids=["numbers", "names"])
@pytest.mark.parametrize("header", [False, ["label"], ["kind"]])
@pytest.mark.parametrize("index", [False, True])
def test_rows_without_names_take_their_labels_in_order(labels, header, index):
    pd.Series(labels).to_csv("y.csv", header=header, index=index)
    assert holds(open_dataset(IMAGES, labels="y.csv"), IMAGES, LABELS)
    with pytest.raises(DataError, match="rows, but there are 10"):
        open_dataset(IMAGES[:10], labels="y.csv")


def test_an_order_that_is_in_doubt_is_refused_or_follows_the_ids():
    Path("y.csv").write_text("\n".join(map(str, LABELS)))
    with pytest.raises(DataError, match="add a column of file names"):
        open_dataset(made.folder({f"{n}.png": made.png(image) for n, image in enumerate(IMAGES)}), labels="y.csv")
    pd.DataFrame({"id": range(12), "label": LABELS})[::-1].to_csv("y.csv", index=False)
    with pytest.raises(DataError, match="'id' numbers the rows, but out of order"):
        open_dataset(IMAGES, labels="y.csv")
    pd.DataFrame(IMAGES.reshape(12, -1)).add_prefix("pixel").to_csv("x.csv", index_label="id")
    assert holds(open_dataset("x.csv", labels="y.csv"), IMAGES, LABELS)


def test_a_tables_fields_are_converted_with_the_pictures():
    pictures(), SHUFFLED.to_csv("t.csv")
    copy = convert(open_dataset("data", labels="t.csv", fields=("image", "label", "age")), "a.h5")
    data = open_dataset(copy, fields=("image", "label", "age"))
    assert holds(data, IMAGES, LABELS) and data.classes == NAMES.tolist() and data[3][2] == 1.5


@pytest.mark.parametrize("name", ["images.txt", "list_eval_partition.txt", "predictions.csv", "sample_solution.csv"])
def test_a_list_that_is_not_the_labels_is_passed_over(name):
    values = range(12) if name == "images.txt" else LABELS // 2
    pictures(), FRAME[["file_name"]].assign(label=values).to_csv(f"data/{name}", header="csv" in name, index=False)
    without_labels("data")
    FRAME[["file_name"]].assign(camera=LABELS // 2).to_csv("data/metadata.csv", index=False)
    assert holds(open_dataset("data"), IMAGES, LABELS // 2)
    FRAME.to_csv("data/train.csv")
    assert holds(open_dataset("data"), IMAGES, LABELS)
    FRAME.assign(label=LABELS // 2).to_csv("data/relabelled.csv")
    relabelled, training, _ = after_error("data", "several tables").values()
    assert holds(relabelled, IMAGES, LABELS // 2) and holds(training, IMAGES, LABELS)


def test_folders_that_only_divide_the_pictures_do_not_beat_a_table():
    made.folder({f"images_00{n // 6}/images/{n:03}.png": made.png(image) for n, image in enumerate(IMAGES)})
    FRAME.rename(columns={"label": "Finding Labels"}).to_csv("data/Data_Entry.csv")
    assert holds(open_dataset("data"), IMAGES, LABELS)
    made.folder(
        {f"patient{50000 + n // 6}/{n:03}.png": made.png(image) for n, image in enumerate(IMAGES)}, "train_images"
    )
    FRAME.rename(columns={"label": "diagnosis"}).to_csv("train_images/metadata.csv")
    assert [holds(data, IMAGES, LABELS) for data in after_error("train_images", "different classes").values()] == [
        True,
        False,
    ]


def test_lists_as_celeba_and_fgvc_have_them():
    rows = [f"{n:03}.png {2 * (label > 0) - 1:2} 1" for n, label in enumerate(LABELS)]
    Path("attributes.txt").write_text("\n".join(["12", "Male Young ", *rows]))
    assert holds(open_dataset(pictures(), labels="attributes.txt", label="Male", classes=[-1, 1]), IMAGES, LABELS > 0)
    Path("variants.txt").write_text("".join(f"{n:03} {name}\n" for n, name in enumerate(FRAME.label)))
    assert holds(open_dataset("data", labels="variants.txt"), IMAGES, LABELS)


def test_an_index_that_shows_a_shuffle_is_refused():
    SHUFFLED[["label"]].to_csv("y.csv")
    with pytest.raises(DataError, match="out of order.*Sort"):
        open_dataset(IMAGES, labels="y.csv")
    SHUFFLED[["label"]].sort_index().to_csv("y.csv")
    assert holds(open_dataset(IMAGES, labels="y.csv"), IMAGES, LABELS)
