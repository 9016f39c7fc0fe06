"""The validation set, the best checkpoint, the run folder, the trainer's flags and the export."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import made
from emnist_io import convert, open_dataset
from train import data, scores
from train.__main__ import main
from train.checkpoints import read_model
from train.classifier import Classifier
from train.settings import parse

pytestmark = [pytest.mark.filterwarnings("ignore:::lightning"), pytest.mark.usefixtures("no_charts")]
IMAGES, LABELS = made.glyphs(200, 12, 4)
NAMES = ["007", "1", "1e3", "no"]  # which a careless writer turns into numbers or False
QUICK = "--data", "a-train.h5", "--accelerator", "cpu", "--model", "mlp", "--batch-size", 32, "--run-dir", "run"


@pytest.fixture(autouse=True)
def files():
    for name, rows in (("a-train", slice(160)), ("a-test", slice(160, 180)), ("other", slice(180, 200))):
        convert(open_dataset(IMAGES[rows], labels=[NAMES[x] for x in LABELS[rows]]), f"{name}.h5")


def train(*arguments):
    main([*map(str, arguments), "--report", "report.json"])
    return json.loads(Path("report.json").read_text())


def prepared(*arguments):
    return data.prepare(parse(list(map(str, arguments))), lambda text: None)


def test_the_parts_are_apart_and_the_seed_moves_only_the_validation_set():
    shutil.copy("a-train.h5", "alone.h5")
    first, again, other = (prepared("--data", "alone.h5", "--val-fraction", 0.25, "--seed", n) for n in (1, 1, 2))
    assert sorted(first.train.indices + first.val.indices + first.test.indices) == list(range(160))
    assert len(first.val) == 36 and first.val.indices == again.val.indices != other.val.indices
    assert first.test.indices == other.test.indices
    given = prepared(*QUICK, "--val-data", "other.h5")
    assert len(given.train) == 160 and torch.equal(given.val[:][0], open_dataset("other.h5")[:][0])


@pytest.fixture
def scripted(monkeypatch):
    """Validation gives these accuracies, epoch by epoch. Also counts the batches that are tested."""
    tested, real = [], Classifier.on_validation_epoch_end

    def validated(self):
        with monkeypatch.context() as patch:
            accuracy = [0.5, 0.9, 0.6, 0.7, 0.8, 0.95][self.current_epoch]
            patch.setattr(scores.Answers, "summary", lambda _: {"loss": 1.0, "accuracy": accuracy})
            real(self)

    monkeypatch.setattr(Classifier, "on_validation_epoch_end", validated)
    monkeypatch.setattr(Classifier, "on_test_batch_start", lambda self, *arguments: tested.append(1))
    return tested


def test_the_test_set_is_scored_once_with_the_best_checkpoint(scripted):
    report = train(*QUICK, "--epochs", 4, "--learning-rate", 0.0005)
    assert report["best_epoch"] == 2 and scripted == [1] and torch.load("run/best.ckpt")["global_step"] == 10
    images, labels = open_dataset("a-test.h5")[:]
    best, last = (read_model(f"run/{name}.ckpt").network(images) for name in ("best", "last"))
    right = (best.argmax(1) == labels).double()
    assert report["accuracy"] == pytest.approx(right.mean()) and not torch.equal(best, last)
    by_class = [{"class": name, "samples": int((labels == n).sum())} for n, name in enumerate(NAMES)]
    assert report["class_accuracy"] == [
        x | {"accuracy": float(right[labels == n].mean())} for n, x in enumerate(by_class)
    ]
    assert sum(pair["count"] for pair in report["most_confused"]) <= (1 - right).sum()
    with open("run/metrics.csv") as file:
        rows = [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]
    assert rows == report["history"] and [row["val_accuracy"] for row in rows] == [0.5, 0.9, 0.6, 0.7]


def test_the_most_confused_pairs():
    answers = scores.Answers(np.array([0, 0, 1, 1, 1, 2]), np.array([0, 2, 0, 0, 1, 2]), np.ones(6), NAMES)
    assert [tuple(x.values()) for x in answers.most_confused()] == [("1", "007", 2), ("007", "1e3", 1)]
    assert answers.summary()["class_mean_accuracy"] == pytest.approx((1 / 2 + 1 / 3 + 1) / 3)
    assert answers.by_class()[3] == {"class": "no", "samples": 0, "accuracy": None}


def test_patience_stops_and_a_resume_keeps_the_best_wherever_it_writes(scripted, capsys):
    assert len(train(*QUICK, "--epochs", 5, "--patience", 2)["history"]) == 4
    assert "has not improved for 2 epochs" in capsys.readouterr().out
    assert len(train("--resume", "run/last.ckpt")["history"]) == 4
    shutil.move("run", "moved")
    report = train("--resume", "moved/last.ckpt", "--patience", 9, "--run-dir", "new")
    assert (len(report["history"]), report["best_epoch"], torch.load("new/best.ckpt")["global_step"]) == (5, 2, 10)
    assert train("--resume", "new/last.ckpt", "--epochs", 6)["best_epoch"] == 6
    report = train("--resume", "moved/best.ckpt", "--epochs", 3, "--run-dir", "again")
    assert [row["epoch"] for row in report["history"]] == [1, 2, 3] and report["best_epoch"] == 2


def test_balancing_unlearns_which_class_is_common():
    labels = np.arange(1200) % 10 // 9  # The images say nothing, so only the classes' frequencies can be learnt.
    convert(open_dataset(np.full((1200, 4, 4), 9, np.uint8), labels=labels), "uneven.h5")
    convert(open_dataset(np.zeros((10, 4, 4), np.uint8), labels=labels[:10]), "blank.h5")
    for name, flags, expected in (("plain", (), 0.1), ("even", ("--balance",), 0.5)):
        data = "--data", "uneven.h5", "--test-data", "blank.h5"
        train(*QUICK, *data, "--run-dir", name, "--epochs", 4, "--val-fraction", 0, *flags)
        rare = read_model(name).network(open_dataset("uneven.h5")[:1][0]).softmax(1)[0, 1]
        assert rare == pytest.approx(expected, abs=0.06)


def test_precision_compile_and_tensorboard(monkeypatch):
    made.require_module("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    kinds, real = set(), torch.compile

    def backend(graph, example):
        return lambda *inputs: kinds.add((found := graph(*inputs))[0].dtype) or found

    monkeypatch.setattr(torch, "compile", lambda function: real(function, backend=backend))
    monkeypatch.setenv("CXX", sys.executable)
    train(*QUICK, "--epochs", 1, "--precision", "bf16-mixed", "--compile", "--logger", "tensorboard")
    logged = EventAccumulator("run/tensorboard").Reload().Tags()["scalars"]
    assert torch.bfloat16 in kinds and {"val_accuracy", "throughput/samples_per_second"} <= set(logged)
    assert read_model("run").classes == NAMES


def test_mps_is_not_taken_unasked(monkeypatch):
    monkeypatch.setattr("lightning.pytorch.accelerators.MPSAccelerator.is_available", staticmethod(lambda: True))
    monkeypatch.setattr("lightning.pytorch.accelerators.CUDAAccelerator.is_available", staticmethod(lambda: False))
    from train.ocr import _accelerator

    assert _accelerator(parse([])) == "cpu" and _accelerator(parse(["--accelerator", "mps"])) == "mps"
    with pytest.raises(ValueError, match="--accelerator cuda: torch finds no such device"):
        main(["--accelerator", "cuda"])


AUGMENT = """augment:
  - Pad: {padding: 2}
  - RandomCrop: {size: 12}
  - RandomApply: {transforms: [RandomRotation: {degrees: 9}], p: 0.5}
  - RandomVerticalFlip
  - Normalize: {mean: 0.25, std: 0.5}
  - RandomErasing: {p: 0.1}
"""


@pytest.mark.parametrize("model", ["mlp", "cnn", "resnet"])
def test_exported_models_give_the_checkpoints_answers(model):
    made.require_module("onnxscript"), made.require_module("onnxruntime")
    import onnxruntime

    Path("c.yaml").write_text(AUGMENT if model == "resnet" else "{}")
    convert(open_dataset(np.pad(IMAGES, ((0, 0), (0, 8), (0, 16))), labels=[NAMES[x] for x in LABELS]), "wide.h5")
    path = "wide.h5" if model == "cnn" else "a-train.h5"
    train("--config", "c.yaml", *QUICK, "--data", path, "--model", model, "--epochs", 1)
    main(["export", "--checkpoint", "run/best.ckpt"])
    names, network = {"classes.json": ""}, read_model("run/best.ckpt").network
    program, session = (
        torch.export.load("run/model.pt2", extra_files=names),
        onnxruntime.InferenceSession("run/model.onnx"),
    )
    for count in (1, 7):
        expected = network(images := open_dataset(path)[:count][0])
        assert torch.allclose(program.module()(images), expected, atol=1e-5)
        assert np.allclose(session.run(None, {"images": images.numpy()})[0], expected, atol=1e-5)
    texts = (
        names["classes.json"],
        session.get_modelmeta().custom_metadata_map["classes"],
        Path("run/classes.json").read_text(),
    )
    assert list(map(json.loads, texts)) == [NAMES] * 3
    if model == "resnet":
        assert torch.allclose(network[0](images), (images - 0.25) / 0.5)


def test_augmentation_reaches_training_alone(monkeypatch):
    seen = {}
    for hook in ("train", "validation", "test"):
        note = lambda self, batch, *more, hook=hook: seen.setdefault(hook, batch[0]) is None or None  # noqa: E731
        monkeypatch.setattr(Classifier, f"on_{hook}_batch_start", note)
    train(*QUICK, "--epochs", 1, "--augment", "[RandomErasing: {p: 1, value: -1}]")
    assert {hook: float(images.min()) < 0 for hook, images in seen.items()} == {"train": 1, "validation": 0, "test": 0}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--augment", "[Blur]"], "'Blur' is not a transform.*RandomAffine"),
        (["--augment", "[RandomRotation: {degree: 3}]"], "RandomRotation.*degree"),
        (["--augment", "[RandomRotation: 3]"], "need names"),
        (["--augment", "[Pad: {padding: 2}]"], r"\(1, 16, 16\), but the model is tested on float32 of \(1, 12, 12\)"),
        (["--augment", "[PILToTensor, ToDtype: {dtype: float32}]"], "values up to 255"),
        (["--val-data", "a-test.h5"], "overlaps the test data"),
        (["--val-fraction", "1"], "below 1"),
        (["--val-fraction", "0", "--patience", "1"], "--patience needs validation"),
        (["--precision", "16-mixed"], "needs a GPU"),
    ],
)
def test_mistakes_are_explained(arguments, words):
    with pytest.raises(ValueError, match=words):
        train(*QUICK, *arguments)


def test_the_command_is_not_hidden_by_a_users_own_train_py():
    made.require((command := Path(sys.executable).with_name("emnist-train")).exists(), "the installed command")
    Path("train.py").write_text("raise SystemExit('mine')")
    assert "usage: emnist-train" in subprocess.run([command, "--help"], capture_output=True, text=True).stdout
