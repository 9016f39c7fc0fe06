"""Parquet, as Hugging Face and pandas write it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import made
from emnist_io import DataError, Loader, open_dataset
from emnist_io.datasets.adapters.queries import pipeline_of
from hints import after_error, holds

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

IMAGES, LABELS = made.glyphs(50, 8, classes=3)
PAIRS = [{"bytes": made.png(image), "path": None} for image in IMAGES]
CLASSES = ["zebra", "ant", "bee", "absent"]


def write(path, features=None, options=None, **columns):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), path, row_group_size=8, **options or {})
    return path


def test_pictures_with_hugging_faces_class_names():
    features = {"img": {"_type": "Image"}, "fine": {"_type": "ClassLabel", "names": CLASSES}}
    data = open_dataset(write("a.parquet", features, img=PAIRS, fine=LABELS, other=LABELS // 2), cache="none")
    assert holds(pickle.loads(pickle.dumps(data)), IMAGES, LABELS) and data.classes == CLASSES
    assert np.array_equal((data[[49, 0, 9, 0]][0] * 255).round()[:, 0], IMAGES[[49, 0, 9, 0]])
    features["other"] = {"_type": "ClassLabel", "names": ["p", "q"]}
    ways = after_error(write("a.parquet", features, img=PAIRS, fine=LABELS, other=LABELS // 2), "could be the labels")
    assert ways['labels="other"'].classes == ["p", "q"] == open_dataset("a.parquet", label="other").classes


@pytest.mark.parametrize(
    "columns",
    [
        {"image": [pair["bytes"] for pair in PAIRS]},
        {"image": IMAGES.tolist()},
        {"pixels": IMAGES.reshape(50, -1).tolist()},
        {f"pixel{n}": IMAGES.reshape(50, -1)[:, n] for n in sorted(range(64), key=str)},
    ],
    ids=["bytes", "nested lists", "flat lists", "a column for each pixel"],
)
def test_other_ways_to_store_images(columns):
    names = pa.array(np.array(["a", "b", "c"])[LABELS]).dictionary_encode()
    assert holds(open_dataset(write("a.parquet", id=range(50), **columns, label=names), pixels=True), IMAGES, LABELS)


def test_row_groups_are_blocks_for_the_shuffle():
    data = open_dataset(write("a.parquet", image=PAIRS, label=range(50)), cache="none")
    assert pipeline_of(data).table.lead.chunk_starts().tolist() == list(range(0, 50, 8))
    order = made.flat(made.labels_of(Loader(data, 5, shuffle="blocks")))
    assert sorted(order) == list(range(50)) != order


def test_gaps_and_lists_of_several_lengths():
    boxes = [[1, 2]] * 49 + [[3]]
    data = open_dataset(write("a.parquet", age=[None, *range(49)], boxes=boxes), fields=("age", "boxes"))
    assert data[0][0].isnan() and [each.tolist() for each in data[:][1]] == boxes
    with pytest.raises(DataError, match="image, row 9: holds no image"):
        open_dataset(write("b.parquet", image=[*PAIRS[:9], {"bytes": None, "path": "9.png"}]), labels="none")[:]
    with pytest.raises(DataError, match="label, row 49"):
        open_dataset(write("c.parquet", image=PAIRS, label=[*LABELS[:49].tolist(), None]))


def test_a_folder_of_files_is_one_dataset_unless_it_mixes_subsets():
    for n, rows in enumerate((slice(20), slice(20, None))):
        write(f"set/data/train-0000{n}-of-00002.parquet", image=PAIRS[rows], label=LABELS[rows])
    assert holds(open_dataset("set"), IMAGES, LABELS)
    write("set/data/test-00000-of-00001.parquet", image=PAIRS[:3], label=[-1] * 3)
    test, training = after_error("set", "several parts of a dataset").values()
    assert holds(training, IMAGES, LABELS) and holds(test, IMAGES[:3], [-1] * 3)


def test_damage_is_an_error_that_names_the_file():
    path = write("a.parquet", options={"write_page_checksum": True}, image=IMAGES.tolist(), label=LABELS)
    Path("cut.parquet").write_bytes(Path(path).read_bytes()[:-20])
    made.flip(path, pq.ParquetFile(path).metadata.row_group(3).column(0).data_page_offset + 200)
    for name in (path, "cut.parquet"):
        with pytest.raises(DataError, match=f"{name}: the Parquet file is truncated or corrupt"):
            open_dataset(name, dtype=torch.uint8)[:]


def test_without_pyarrow_the_error_says_how_to_install_it(monkeypatch):
    path = write("a.parquet", image=PAIRS)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(DataError, match="pip install pyarrow"):
        open_dataset(path)
