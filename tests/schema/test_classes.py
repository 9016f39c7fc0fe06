"""Classes from folders and names, and keeping their labels alike wherever they meet."""

import json
import os

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, Subset

import made
from emnist_io import DataError, convert, open_dataset
from emnist_io.cli import main as emnist_io
from emnist_io.lightning import EmnistDataModule
from hints import after_error, holds, without_labels
from train.__main__ import main as train
from train.data import prepare
from train.settings import parse

IMAGES = made.glyphs(6, 8)[0]


def members(*folders):
    return [(f"{folder}/{n}.png", made.png(IMAGES[n])) for n, folder in enumerate(folders)]


def tree(name, *folders):
    return made.folder(members(*folders), name)


def named(data):
    return [data.classes[label] for label in data.targets.tolist()]


def test_an_empty_class_folder_keeps_its_place():
    os.makedirs(tree("a", "ant", "cat") + "/bee/images")
    made.folder({"annotations/0.xml": b"x"}, "a")
    assert (open_dataset("a").classes, open_dataset("a").targets.tolist()) == (["ant", "bee", "cat"], [0, 2])
    os.makedirs(tree("b", "1", "3") + "/tmp"), os.makedirs("b/4")
    assert (open_dataset("b").classes, open_dataset("b").targets.tolist()) == (list("01234"), [1, 3])


def test_classes_fixes_the_list_in_every_format():
    path, wanted = tree("a", "ant", "cat"), ["cat", "bee", "ant"]
    for source in (path, convert(path, "a.h5"), made.h5("b.h5", x=IMAGES[:2], y=[b"ant", b"cat"])):
        data = open_dataset(source, classes=wanted)
        assert (data.classes, data.targets.tolist()) == (wanted, [2, 0])
        assert open_dataset(convert(data, "copy.h5", overwrite=True)).classes == wanted
        with pytest.raises(DataError, match="class 'ant', which classes= lacks"):
            open_dataset(source, classes=["cat", "bee"])
    assert named(open_dataset(IMAGES[:2], labels=[2, 0], classes=wanted)) == ["ant", "cat"]
    assert open_dataset(IMAGES[:2], labels=[7, 3], classes=[3, 7]).targets.tolist() == [1, 0]
    with pytest.raises(DataError, match="label 3, but classes= has 3 names"):
        open_dataset(IMAGES[:2], labels=[3, 0], classes=wanted)
    for wrong in ("ant", ["a", "a"], [], 3):
        with pytest.raises(ValueError, match="classes must be"):
            open_dataset(path, classes=wrong)


@pytest.mark.parametrize("pack", [lambda x: made.folder(x), lambda x: made.tar("a.tar", x)], ids=["folder", "tar"])
def test_the_top_folder_is_the_class_unless_the_parent_is_asked_for(pack):
    path = pack(members("Greek/c1", "Greek/c2", "Greek/c2", "Latin/c1"))
    assert named(open_dataset(path)) == ["Greek"] * 3 + ["Latin"]
    assert named(open_dataset(path, labels="parent")) == ["Greek/c1", "Greek/c2", "Greek/c2", "Latin/c1"]
    assert open_dataset(path, labels="parent", classes=["c2", "c1"]).targets.tolist() == [1, 0, 0, 1]


def test_subsets_and_a_lone_folder_of_images_are_not_classes():
    ways = after_error(tree("a", "test/cat", "train/cat", "train/dog"), "parts of a dataset")
    assert [named(data) for data in list(ways.values())[:3]] == [["cat"], ["cat", "dog"], ["cat", "cat", "dog"]]
    assert named(next(iter(after_error(tree("b", "all/cat", "all/dog"), "only folder").values()))) == ["cat", "dog"]
    assert open_dataset(tree("c", "images", "images"), labels="none").targets.tolist() == [-1, -1]
    assert named(open_dataset(tree("d", "bus", "tram", "train"))) == ["bus", "train", "tram"]


def test_folders_that_only_count_the_classes_of_their_root_are_not_merged():
    roots = [tree(name, "character01", "character02") for name in ("Greek", "Latin")]
    apart, merged = after_error(roots, "need not be the same classes").values()
    assert (apart.targets.tolist(), merged.targets.tolist()) == ([0, 1, 2, 3], [0, 1, 0, 1])
    for names in (("train", "val"), ("part1", "part2")):
        roots = [tree(name, "character01", "character02") for name in names]
        assert len(open_dataset(roots).classes) == len(open_dataset(roots, labels="parent").classes) == 2


@pytest.mark.parametrize("pack", [lambda x: made.folder(x), lambda x: made.tar("a.tar", x)], ids=["folder", "tar"])
def test_labels_in_json(pack):
    def with_documents(document):
        pictures = [(f"{n}.png", made.png(image)) for n, image in enumerate(IMAGES)]
        return pack(pictures + [(f"{n}.json", json.dumps(document(n)).encode()) for n in range(6)])

    assert holds(open_dataset(with_documents(lambda n: {"id": n, "label": n % 3})), IMAGES, np.arange(6) % 3)
    assert named(open_dataset(with_documents(lambda n: {"meta": {"class": "ba"[n % 2]}}))) == list("bababa")
    ways = without_labels(with_documents(lambda n: {"id": n, "breed": n // 3}))
    assert holds(ways['labels="json/breed"'], IMAGES, np.arange(6) // 3)
    with pytest.raises(DataError, match="3.json.*has no key 'label'"):
        open_dataset(with_documents(lambda n: {"label": 1} if n != 3 else {}))


def test_folders_in_shards_are_classes_only_on_evidence():
    assert named(open_dataset(made.tar("a.tar", members("train/b", "train/b", "train/a")))) == ["b", "b", "a"]
    assert (
        open_dataset(made.tar("b.tar", members("part1", "part1", "part2")), labels="none").targets.tolist() == [-1] * 3
    )
    ways = without_labels([made.tar(f"{x}.tar", members(x, x)) for x in "pq"])
    assert named(ways['labels="parent"']) == list("ppqq")


@pytest.mark.parametrize(
    ("labels", "words"), [("a,b,,a", "row 2.*missing"), ("1,2,l,1", "row 2.*nearly all are numbers")]
)
def test_a_gap_or_a_typo_does_not_become_a_class(labels, words):
    with pytest.raises(DataError, match=words):
        open_dataset(IMAGES[:4], labels=labels.split(","))


def test_the_data_module_aligns_classes_by_name_or_refuses():
    val = open_dataset(tree("val", "ant", "cat"))
    training = tree("train", "ant", "bee", "cat")
    module = EmnistDataModule(training, ConcatDataset([Subset(val, [1]), val]), val_data="val", num_workers=0)
    module.setup("fit")
    assert made.labels_of(module.val_dataloader()) == [[0, 2]] and made.labels_of(module.test_dataloader()) == [
        [2, 0, 2]
    ]
    assert val.targets.tolist() == [0, 1] and module.val_data.classes == ["ant", "bee", "cat"]
    with pytest.raises(DataError, match="class 'bat', which the training data .*train' lacks"):
        EmnistDataModule(training, tree("other", "ant", "bat")).setup("fit")


def test_training_and_test_files_on_different_scales_are_refused():
    labels = np.arange(6) % 2
    bright, dark = (
        made.h5(f"{x}.h5", x=values, y=labels)
        for x, values in (("bright", IMAGES.astype(np.int32) * 9), ("dark", IMAGES))
    )
    with pytest.raises(DataError, match="scales differ.*pixels=False"):
        EmnistDataModule(bright, dark).setup("fit")
    EmnistDataModule(*(open_dataset(path, pixels=False) for path in (bright, dark))).setup("fit")
    EmnistDataModule(made.h5("scaled.h5", x=IMAGES / 255, y=labels), dark).setup("fit")
    with pytest.raises(DataError, match="scales differ"):
        train(["--data", bright, "--test-data", dark])


def test_inspect_gives_the_stored_dtype_and_the_scale(capsys):
    assert emnist_io(["inspect", made.h5("a.h5", x=IMAGES.astype(np.float64), y=np.arange(6) % 2), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["dtype"], found["scale"]) == ("float64", "kept as stored")
    assert "pixels=True" in found["advice"][0]


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_trainer_refuses_what_it_cannot_learn_from_and_aligns_the_rest():
    for path, words in (
        (tree("one", "cat", "cat"), "nothing to learn"),
        (tree("none", "images", "images"), "no label"),
    ):
        with pytest.raises(ValueError, match=words):
            train(["--data", path])
    np.save("x_train.npy", IMAGES), np.save("y_train.npy", list("abcabc"))
    np.save("x_test.npy", ~IMAGES[:2]), np.save("y_test.npy", list("cc"))
    data = prepare(parse(["--data", "x_train.npy", "--labels", "y_train.npy", "--shape", "8", "8"]), print)
    assert data.test.targets.tolist() == [2, 2] and data.classes == list("abc")


@pytest.mark.parametrize("names", [("part_ok", "part_defect"), ("good_batch", "bad_batch"), ("background", "extra")])
def test_classes_may_have_the_words_of_parts(names):
    assert named(open_dataset(tree("a", *names))) == sorted(names)


@pytest.mark.parametrize(
    "names", [("images_background", "images_evaluation"), ("train", "dev"), ("seg_train", "seg_pred")]
)
def test_other_names_for_subsets(names):
    with pytest.raises(DataError, match="parts of a dataset"):
        open_dataset(tree("a", *(f"{name}/cat" for name in names)))


def test_numbered_buckets_and_a_table_in_a_shard_give_no_labels():
    assert list(without_labels(made.tar("a.tar", members("00000", "00000", "00001")))) == ['labels="parent"']
    without_labels(made.tar("b.tar", [*members("a"), ("y.csv", b"")]), "csv")


def prepared(*flags):
    return prepare(parse(list(flags)), print)


def test_test_data_is_never_scored_against_the_training_labels():
    for part, images, labels in (("train", IMAGES, [0, 1] * 3), ("test", ~IMAGES, [1, 0] * 3)):
        made.folder({"X.npy": made.npy(images), "y.npy": made.npy(labels)}, part)
        made.folder({f"{n}.png": made.png(image) for n, image in enumerate(images)}, f"pictures/{part}")
    assert (
        prepared("--data", "train/X.npy", "--labels", "train/y.npy", "--test-data", "test/X.npy").test.targets[0] == 1
    )
    made.folder({"labels.csv": b"id,label\n" + b"".join(b"%d,%d\n" % (n, n % 2) for n in range(6))}, "pictures")
    flags = "--data", "pictures/train", "--labels", "pictures/labels.csv"
    assert len(prepared(*flags).test) == 1  # held out
    for n in range(6):
        os.rename(f"pictures/test/{n}.png", f"pictures/test/t{n}.png")
    assert len(prepared(*flags).test) == 1


def test_classes_are_aligned_before_csv_loses_their_names():
    tree("train", "ant", "bee", "cat")
    made.folder({"ant/0.png": made.png(IMAGES[4]), "cat/0.png": made.png(IMAGES[5])}, "test")
    assert prepared("--data", "train", "--format", "csv").test.targets.tolist() == [0, 2]
